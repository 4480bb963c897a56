"""Building and training bundles: the only place that imports torch."""
