"""Measure a model on labelled data."""
