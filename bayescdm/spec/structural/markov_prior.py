"""The normal prior of the log weights of a Markov chain of profiles.

It is a log-linear model whose terms of higher order have smaller SDs. So a rare profile, or a rare pair of
successive profiles, is shrunk toward what the simpler terms imply, and not toward a uniform distribution.
"""

import itertools
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Floats

# Of the log odds ratio between having an attribute at one occasion and at the next.
PERSISTENCE_MEAN, PERSISTENCE_SD = 2.0, 2.5

_COMMON_ASSOCIATION_SD = 4.0  # of the sum of one attribute's log odds ratios with all others
_PAIR_SD = 1.5  # of the same sum, where each pair has its own
_COUNT_SD = 0.7  # of each number of mastered attributes
_RESIDUAL_SD = 0.7  # of each profile, or pair of profiles


class WeightPrior(NamedTuple):
    """Each row's log ratios to its last profile, which has every attribute and is always possible."""

    is_possible: Bools  # (A, C): A is 1, or C if each previous profile has its own row
    mean: Floats  # (F,) of the entries that are `is_free`
    cov: Floats  # (F, F)

    @property
    def is_free(self) -> Bools:
        """(A, C): the entries that have a log ratio."""
        is_free = self.is_possible.copy()
        is_free[:, -1] = False
        return is_free

    def compute_weights(self, log_ratios: Floats) -> Floats:
        """Convert (F,) log ratios to (A, C) rows that sum to 1."""
        weights = self.is_possible.astype(np.float64)
        weights[self.is_free] = np.exp(log_ratios)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def compute_log_density(self, weights: Floats) -> Floats:
        """Compute the log density of the log ratios of (draws, A, C) ``weights``, up to a constant."""
        deviations = np.log((weights / weights[..., -1:])[:, self.is_free]) - self.mean
        return np.asarray(-(deviations * np.linalg.solve(self.cov, deviations.T).T).sum(axis=1) / 2)


def _build_features(profiles: Bools, main_sd: float) -> Floats:
    """Return (C, features), scaled so that their coefficients are independent and standard normal."""
    centered, n_others = profiles - 0.5, max(profiles.shape[1] - 1, 1)
    first, second = np.triu_indices(profiles.shape[1], 1)
    pairs = centered[:, first] * centered[:, second]
    return np.column_stack(
        [
            main_sd * centered * 0.75**0.5,
            main_sd * centered.sum(axis=1) / 2,
            _COMMON_ASSOCIATION_SD / n_others * pairs.sum(axis=1),
            _PAIR_SD / n_others**0.5 * pairs,
            _COUNT_SD * (profiles.sum(axis=1)[:, None] == np.arange(profiles.shape[1] + 1)),
        ]
    )


def create_profile_prior(profiles: Bools, main_sd: float) -> WeightPrior:
    """Create the prior of one row of weights. ``main_sd`` is that of an attribute's log odds."""
    features = _build_features(profiles, main_sd)
    contrasts = features[:-1] - features[-1]
    cov = contrasts @ contrasts.T + _RESIDUAL_SD**2 * (1 + np.eye(len(contrasts)))
    return WeightPrior(np.ones((1, len(profiles)), bool), np.zeros(len(contrasts)), cov)


def create_matrix_prior(profiles: Bools, main_sd: float, has_forgetting: bool) -> WeightPrior:
    """Create the prior of a saturated matrix, which is centered on that of attribute-wise transitions."""
    is_lost = profiles[:, None] & ~profiles
    is_possible = has_forgetting | ~is_lost.any(axis=2)
    previous, current = np.nonzero(is_possible[:, :-1])
    size, lacks = profiles.shape[1], 1.0 * ~profiles[current]
    effects = [
        (profiles[previous, j] - 0.5) * lacks[:, k] * _PAIR_SD / size**0.5
        for j, k in itertools.permutations(range(size), 2)
    ]
    features = np.column_stack([PERSISTENCE_SD * is_lost[previous, current], *effects])
    residual = _RESIDUAL_SD**2 * (previous[:, None] == previous) * (1 + (current[:, None] == current))
    cov = create_profile_prior(profiles, main_sd).cov[np.ix_(current, current)] + features @ features.T
    return WeightPrior(
        is_possible, -PERSISTENCE_MEAN * is_lost[previous, current].sum(axis=1), cov + residual
    )
