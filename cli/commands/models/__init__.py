"""Prepare and import model bundles."""
