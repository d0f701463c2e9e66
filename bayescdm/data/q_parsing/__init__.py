"""The layouts of a Q-matrix."""
