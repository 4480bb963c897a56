"""Camera geometry, clocks, and scores into probabilities."""
