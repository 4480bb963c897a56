"""The operant box: who did what, as it happens."""
