"""Partial-mastery models with subgroups, covariates and clusters, and data that NumPy simulates from them."""

import numpy as np
import pandas as pd
from scipy import special

import bayescdm as cdm

COLUMNS = {
    "subgroup": {"subgroup": "region"},
    "covariates": {"covariates": ["age", "track"]},
    "cluster": {"cluster": "school"},
    "all": {"subgroup": "region", "covariates": ["age", "track"], "cluster": "school"},
}
Q = np.array([[1, 0], [0, 1], [0, 1], [1, 1]])  # the kernels of HMC reverse these attributes


def simulate_data(q=Q, sizes=(30, 70, 20), seed=1, **keywords):
    """Return responses whose probits depend on region and age. ``keywords`` go to ``read``."""
    rng, n_persons = np.random.default_rng(seed), sum(sizes)
    region, age = rng.permutation(np.repeat(np.arange(len(sizes)), sizes)), rng.normal(size=n_persons)
    residual = rng.normal(size=(n_persons, q.shape[1])) + 0.7 * rng.normal(size=(n_persons, 1))
    mastery = special.ndtr(0.7 * (region - 0.5 + age)[:, None] + residual)
    success = 0.1 + 0.8 * np.where(q, mastery[:, None], 1).prod(axis=2)
    items = [f"I{index}" for index in range(len(q))]
    frame = pd.DataFrame(1 * (rng.random(success.shape) < success), columns=items).assign(
        region=np.array(["east", "north", "west"])[region],
        age=10 + age,
        track=rng.choice(["arts", "science"], n_persons),
        school=[f"s{index % 6}" for index in range(n_persons)],
        weight=rng.uniform(0.5, 2, n_persons),
    )
    return cdm.read(frame, pd.DataFrame(q, items, list("abcd")[: q.shape[1]]), **keywords)
