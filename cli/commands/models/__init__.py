"""List, prepare and import model bundles."""
