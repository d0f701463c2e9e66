"""Posterior modes by accelerated EM."""
