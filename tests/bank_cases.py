"""Item banks with known parameters."""

from functools import cache

import numpy as np

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import Draws


def simulate_bank(n_items, n_attributes, n_persons, seed=1, **keywords):
    """Simulate items that require one to three attributes, with guess and slip from .05 to .3."""
    rng = np.random.default_rng(seed)
    ranks = rng.permuted(np.tile(np.arange(n_attributes), (n_items, 1)), axis=1)
    required = ranks < rng.integers(1, 4, (n_items, 1))
    required[:n_attributes] = np.eye(n_attributes)
    guess, slip = rng.uniform(0.05, 0.3, (2, n_items))
    return cdm.simulate(required.astype(int), n_persons, guess=guess, slip=slip, random_seed=seed, **keywords)


def create_posterior(model, truth, n_draws=8, noise=0.03):
    """Create a posterior without a sampler: the true values, with noise on the success probabilities."""
    records = {
        name: np.tile(value, (2, n_draws // 2, *[1] * value.ndim)) for name, value in truth.values.items()
    }
    jitter = np.random.default_rng(1).uniform(-noise, noise, records["probability"].shape)
    records["probability"] = (records["probability"] + jitter).clip(0.01, 0.99)
    return cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="gibbs", tune=0))


@cache
def _get_tables(fit):
    return fit.probabilities(), fit.model.q.to_frame()


def enumerate_scores(fit, item, attributes):
    """Compute one item's (scores, points) probabilities from the public table, by the definition."""
    table, q = (frame[frame["item"] == item] for frame in _get_tables(fit))
    reach, rows = np.ones(len(attributes)), []
    for step, required in zip(q["step"], q.to_numpy()[:, 2:].astype(bool), strict=True):
        success = 0
        for group, estimate in table.loc[table["step"] == step, ["group", "estimate"]].to_numpy():
            is_mastered, degrees = np.array(list(group)) == "1", attributes[:, required]
            success += estimate * np.where(is_mastered, degrees, 1 - degrees).prod(axis=1)
        rows.append(reach * (1 - success))
        reach = reach * success
    return np.array([*rows, reach])


def list_profiles(fit):
    """Return the (C, K) profiles and their proportions."""
    proportions = fit.proportions()["estimate"]
    return np.array([list(label) for label in proportions.index], float), proportions.to_numpy()


@cache
def _tabulate_fit(fit):
    profiles, proportions = list_profiles(fit)
    return profiles, proportions, cache(lambda item: enumerate_scores(fit, item, profiles))


def compute_exact_accuracy(fit, items):
    """Compute each attribute's accuracy, then the profile's, by enumerating the response patterns."""
    profiles, joint, probabilities = _tabulate_fit(fit)
    for item in items:
        joint = (joint.reshape(-1, 1, len(profiles)) * probabilities(item)).reshape(-1, len(profiles))
    by_attribute = np.maximum(joint @ profiles, joint @ (1 - profiles)).sum(axis=0)
    return np.append(by_attribute, joint.max(axis=1).sum())
