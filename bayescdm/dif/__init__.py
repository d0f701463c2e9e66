"""Differential item functioning: which items work differently in subgroups."""
