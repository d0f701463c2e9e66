"""Hypothesis tests that select a rule for each step."""
