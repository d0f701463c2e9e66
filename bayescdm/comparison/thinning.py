"""A subset of the draws whose Monte Carlo error is near that of all, for a nearly normal posterior.

A person's log-likelihood is then nearly linear in the parameters, and the sum over persons is nearly the
squared Mahalanobis distance from the mean. A control variate removes the subset's error in the linear term,
and stratification on that distance removes its error in the quadratic one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.parameters import Values

_RANK_TOLERANCE = 1e-10  # an eigenvalue of the draws' correlation matrix below this is zero


class MeanShift(NamedTuple):
    """The control variate: add the log-likelihood at ``target``, and subtract that at ``source``."""

    source: Values  # the mean of the subset
    target: Values  # the mean of all draws
    variance_ratio: float  # all draws vary more about their mean than the subset does about its own

    def correct_draws(self, by_draw: Floats, compute_log_likelihoods: Callable[[Values], Floats]) -> None:
        """Correct the subset's (draws, P) log-likelihoods, in place."""
        mean = by_draw.mean(axis=0)
        curvature_term = (mean - compute_log_likelihoods(self.source)) * self.variance_ratio
        by_draw -= mean
        by_draw *= math.sqrt(self.variance_ratio)
        by_draw += compute_log_likelihoods(self.target) + curvature_term


def thin_draws(estimates: Estimates, draws: Ints, size: int) -> tuple[Ints, MeanShift]:
    """Select ``size`` of ``draws``, at evenly spaced ranks of their Mahalanobis distance."""
    parameters = estimates.model.spec.parameters
    matrix = np.hstack(
        [
            values[draws].reshape(len(draws), -1)
            for name, values in estimates.values.items()
            if not parameters[name].is_derived
        ]
    )
    matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
    matrix = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    left, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    distance = (left[:, singular_values**2 > _RANK_TOLERANCE * len(draws)] ** 2).sum(axis=1)
    ranks = ((np.arange(size) + 0.5) * len(draws) / size).astype(int)
    subset = np.sort(draws[np.argsort(distance, kind="stable")[ranks]])
    means = {
        name: np.array([values[subset].mean(axis=0), values[draws].mean(axis=0)])
        for name, values in estimates.values.items()
    }
    source, target = map(replace(estimates, values=means).get_draw, (0, 1))
    return subset, MeanShift(source, target, (1 - 1 / len(draws)) / (1 - 1 / size))
