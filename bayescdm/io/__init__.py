"""Saved fits, ArviZ conversion, and atomic file output."""
