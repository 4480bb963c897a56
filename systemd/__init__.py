"""Units that keep the daemons running."""
