"""Following animals from frame to frame."""
