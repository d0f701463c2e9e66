"""Samplers, optimizers and covariance estimators."""
