"""Information criteria, and comparisons of fits."""
