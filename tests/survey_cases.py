"""Survey samples from a known population, whose profiles are thresholded normals."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, special

Q = pd.DataFrame(
    np.vstack([np.eye(3)] * 3 + [1 - np.eye(3)]).astype(int), [f"E{j}" for j in range(1, 13)], list("abc")
).rename_axis("item")
GUESS, SLIP = 0.2, 0.15
CLUSTERS = {"weights": "weight", "strata": "zone", "psu": "half"}

_THRESHOLDS = np.array([-0.3, 0.0, 0.3])
_SUBGROUP_SHIFT = 0.4  # in SDs, for half of the population
_CORRELATION = 0.5
_SCHOOL_VARIANCE = 0.2  # of each normal, in a cluster sample


class Truth(NamedTuple):
    base_rates: np.ndarray
    differences: np.ndarray  # subgroup 1 minus subgroup 0


_RATES = special.ndtr(np.array([[0], [_SUBGROUP_SHIFT]]) - _THRESHOLDS)
TRUTH = Truth(_RATES.mean(axis=0), _RATES[1] - _RATES[0])


def _simulate_persons(school_effects, school_variance, rng):
    size = len(school_effects)
    subgroup = rng.integers(2, size=size)
    normals = (
        school_effects[:, None]
        + np.sqrt(_CORRELATION - school_variance) * rng.normal(size=(size, 1))
        + np.sqrt(1 - _CORRELATION) * rng.normal(size=(size, 3))
    )
    profiles = normals + _SUBGROUP_SHIFT * subgroup[:, None] > _THRESHOLDS
    is_master = profiles @ Q.to_numpy().T == Q.to_numpy().sum(axis=1)
    scores = rng.random(is_master.shape) < np.where(is_master, 1 - SLIP, GUESS)
    return pd.DataFrame(scores.astype(int), columns=list(Q.index)).assign(subgroup=subgroup)


def simulate_informative_sample(seed, n_persons=1500):
    """Persons with at most half of the items correct are sampled 4 times as often."""
    rng = np.random.default_rng(seed)
    table = _simulate_persons(np.zeros(4 * n_persons), 0, rng)
    weights = np.where(table[Q.index].sum(axis=1) <= 6, 1.0, 4.0)
    return table.assign(weight=weights)[rng.random(len(table)) < 1 / weights].iloc[:n_persons]


def simulate_cluster_sample(seed, n_strata=30, school_size=25):
    """Two schools per stratum. Schools below the average are sampled 3 times as often."""
    rng = np.random.default_rng(seed)
    is_low = rng.random(2 * n_strata) < 0.75
    effects = np.sqrt(_SCHOOL_VARIANCE) * np.abs(rng.normal(size=len(is_low))) * np.where(is_low, -1, 1)
    school = np.arange(len(is_low)).repeat(school_size)
    return _simulate_persons(effects[school], _SCHOOL_VARIANCE, rng).assign(
        weight=np.where(is_low, 1.0, 3.0)[school], zone=school // 2, half=school % 2
    )


def create_replicates(table, method, rho=0.5):
    """Create the paired jackknife's or Fay's replicate weights of a cluster sample, as R1, R2, ..."""
    n_strata, sign = table["zone"].max() + 1, 2 * table[["half"]].to_numpy() - 1
    hadamard = linalg.hadamard(2 ** int(n_strata).bit_length())[1:]
    changes = np.eye(n_strata) if method == "jackknife" else (1 - rho) * hadamard
    weights = table[["weight"]].to_numpy() * (1 + sign * changes[table["zone"]])
    return pd.DataFrame(weights, table.index).rename(columns=lambda index: f"R{index + 1}")


def list_estimates(fit):
    """Return the base rates, guesses and slips, and their standard errors."""
    rates, items = fit.base_rates(), fit.items()
    return (
        np.concatenate([rates["estimate"], items["guess"], items["slip"]]),
        np.concatenate([rates["sd"], items["guess_sd"], items["slip_sd"]]),
    )
