"""Posteriors under a survey design: weighted sampling, and design-based widths."""
