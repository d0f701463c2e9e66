"""Markov chain Monte Carlo on the Numba kernels, and convergence diagnostics."""
