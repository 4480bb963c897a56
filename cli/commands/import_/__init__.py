"""Bring records into a station."""
