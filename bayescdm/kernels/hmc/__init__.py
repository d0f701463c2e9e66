"""Hamiltonian Monte Carlo for partial mastery."""
