"""Label a few frames with a model's help."""
