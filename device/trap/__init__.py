"""The camera-trap profile."""
