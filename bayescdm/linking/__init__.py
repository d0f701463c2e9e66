"""Linking a new cohort and test form to an earlier fit, through the items that both have."""
