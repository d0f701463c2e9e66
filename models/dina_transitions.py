"""DINA over several occasions in plain PyMC, with the paths of profiles summed out by the forward pass."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def compute_weight_cov(profiles: np.ndarray) -> np.ndarray:
    """The prior covariance of the log weights of the profiles, less that of the last."""
    size, centered = profiles.shape[1], profiles - 0.5
    pairs = np.array([x * y for x, y in itertools.combinations(centered.T, 2)]).reshape(-1, len(profiles))
    counts, n_others = profiles.sum(axis=1), max(size - 1, 1)
    cov = (
        centered @ (3 * np.eye(size) + 1) @ centered.T  # main effects, which share a part
        + pairs.T @ (1.5**2 / n_others * np.eye(len(pairs)) + (4 / n_others) ** 2) @ pairs
        + 0.7**2 * (counts[:, None] == counts)
        + 0.7**2 * np.eye(len(profiles))
    )
    return cov[:-1, :-1] - cov[:-1, -1:] - cov[-1:, :-1] + cov[-1, -1]


def build(responses: np.ndarray, q: np.ndarray, covariates: np.ndarray | None = None) -> pm.Model:
    """``responses`` is (persons, occasions, items), with -1 or NaN for missing. ``q`` is (items, attributes).

    ``covariates`` is (persons, occasions, terms), centered.
    """
    (n_persons, n_occasions, n_items), n_attributes = responses.shape, q.shape[1]
    profiles = np.arange(2**n_attributes)[:, None] >> np.arange(n_attributes) & 1
    is_capable = (profiles >= q[:, None]).all(axis=2)  # (items, profiles)
    is_correct, is_incorrect = (responses == 1).astype(float), (responses == 0).astype(float)
    mean, factor = np.zeros(len(profiles) - 1), np.linalg.cholesky(compute_weight_cov(profiles))

    with pm.Model() as model:
        slip = pm.Beta("slip", 1, 1, shape=n_items)
        guess = pm.Uniform("guess", 0, 1 - slip)  # Beta(1, 1), truncated
        log_ratios = pm.MvNormal("log_ratios", mean, chol=factor, shape=(n_occasions, len(mean)))
        persistence = pm.Normal("persistence", 2, 2.5, shape=(n_occasions - 1, n_attributes))
        if covariates is not None:
            coefficient = pm.Normal(
                "coefficient", 0, 1.5, shape=(n_occasions, covariates.shape[2], n_attributes)
            )

        p = pt.where(is_capable, 1 - slip[:, None], guess[:, None])
        filtered, log_likelihood = np.ones((n_persons, 1)), 0
        for t in range(n_occasions):
            log_weights = pt.concatenate([log_ratios[t], [0]])[None, None]  # (persons, previous, profiles)
            if t:
                log_weights += pt.dot(profiles * persistence[t - 1], profiles.T)
            if covariates is not None:
                log_weights += (covariates[:, t] @ coefficient[t] @ profiles.T)[:, None]
            matrix = pt.special.softmax(log_weights, axis=2)
            predicted = (
                filtered @ matrix[0] if covariates is None else (filtered[..., None] * matrix).sum(axis=1)
            )
            joint = is_correct[:, t] @ pt.log(p) + is_incorrect[:, t] @ pt.log1p(-p) + pt.log(predicted)
            filtered, log_likelihood = (
                pt.special.softmax(joint, axis=1),
                log_likelihood + pt.logsumexp(joint, axis=1),
            )
        pm.Potential("responses", log_likelihood)
    return model
