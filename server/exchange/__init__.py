"""Records from other programs into a station, and out again. The formats are in `core.formats`."""
