"""Structural models: the distribution of attributes in the population."""
