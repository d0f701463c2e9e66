"""Data from fixed truths, some of them outside every fitted model."""

import numpy as np
from scipy import special

import bayescdm as cdm

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [0, 1, 1], [1, 0, 1]] * 2 + [[1, 1, 1]] * 2)


def simulate_noise(n_persons, seed, q=Q):
    return cdm.Assessment(np.random.default_rng(seed).integers(2, size=(n_persons, len(q))), q)


def simulate_rasch(n_persons, seed, q=Q):
    rng = np.random.default_rng(seed)
    probability = special.expit(rng.normal(0, 1.3, (n_persons, 1)) - np.linspace(-1, 1, len(q)))
    return cdm.Assessment((rng.random(probability.shape) < probability).astype(int), q)


def simulate_dina(n_persons, seed, error_rate=0.2, q=Q):
    """Return the data and the (persons, attributes) true mastery."""
    data, truth = cdm.simulate(q, n_persons, guess=error_rate, slip=error_rate, random_seed=seed)
    return data, truth.mastery.to_numpy() > 0.5
