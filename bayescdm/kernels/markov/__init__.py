"""Profiles that form a Markov chain over occasions."""
