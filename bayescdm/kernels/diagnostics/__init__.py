"""Statistics for convergence diagnostics and posterior predictive checks."""
