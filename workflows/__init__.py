"""Whole jobs: the Python API."""
