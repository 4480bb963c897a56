"""Finding animals in a picture."""
