"""The insect trap profile."""
