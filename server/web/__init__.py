"""The station's web app: a JSON API under /api, and the pages in static/ that use it."""
