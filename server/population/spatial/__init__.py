"""Spatially explicit capture-recapture: density from where animals were caught."""
