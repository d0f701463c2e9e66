"""Measurement models: the distribution of responses given attributes."""
