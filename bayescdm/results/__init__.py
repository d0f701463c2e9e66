"""The public result classes."""
