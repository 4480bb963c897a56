"""Telling individuals apart."""
