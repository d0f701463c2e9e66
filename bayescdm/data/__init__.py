"""Responses and Q-matrices: parsing, validation and the bundled data sets."""
