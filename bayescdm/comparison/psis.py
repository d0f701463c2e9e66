"""Leave-one-out by Pareto-smoothed importance sampling (Vehtari et al., 2017), vectorized over persons.

ArviZ smooths one person at a time, which takes ten times as long. A test checks that the two are equal.
"""

import math

import numpy as np
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.kernels.tolerances import TINY

_PRIOR_SHAPE, _PRIOR_DRAWS = 0.5, 10  # the shape is shrunk toward this value, with this many pseudo-draws
_MIN_RELATIVE_EXCESS = 1e-12  # a ratio closer to the cutoff differs from it by rounding error


def compute_psis_loo(log_likelihood: Floats) -> tuple[Floats, Floats]:
    """Compute each row's elpd and Pareto k, from (persons, draws) log-likelihoods."""
    n_draws, minimum = log_likelihood.shape[1], log_likelihood.min(axis=1)
    n_tail = int(min(n_draws / 5, 3 * math.sqrt(n_draws)))
    ratios = np.partition(np.exp(minimum[:, None] - log_likelihood), -n_tail - 1, axis=1)
    body, tail = ratios[:, :-n_tail], np.maximum(np.sort(ratios[:, -n_tail:], axis=1), TINY)
    cutoff, shape = body[:, -1:], np.zeros(len(ratios))
    # A person with no responses has a constant row, and no tail to smooth.
    has_tail = tail[:, int(n_tail / 4 - 0.5)] > cutoff[:, 0] * (1 + _MIN_RELATIVE_EXCESS) + TINY
    shape[has_tail], scale = _fit_pareto((tail - cutoff)[has_tail])
    exponential_quantiles = -np.log1p(-np.arange(0.5, n_tail) / n_tail)
    quantiles = (
        scale[:, None] * exponential_quantiles * special.exprel(shape[has_tail, None] * exponential_quantiles)
    )
    smoothed = tail.copy()
    smoothed[has_tail] = np.minimum(cutoff[has_tail] + quantiles, 1)
    shape[~has_tail & (cutoff[:, 0] < 0.5)] = np.inf  # the ratios of all but a few draws have underflowed
    # Outside the tail, a ratio times its likelihood is the same for every draw.
    numerator = n_draws - n_tail + (smoothed / tail).sum(axis=1)
    return minimum + np.log(numerator / (body.sum(axis=1) + smoothed.sum(axis=1))), shape


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Estimate the generalized Pareto shape and scale of each sorted row, on Zhang and Stephens's grid."""
    size = excess.shape[1]
    n_grid = 30 + math.isqrt(size)
    spacing = 1 - np.sqrt(n_grid / np.arange(0.5, n_grid))
    grid = 1 / excess[:, -1] + spacing[:, None] / (3 * excess[:, int(size / 4 - 0.5)])

    def estimate_shape(rate: Floats) -> Floats:
        return np.asarray(np.log1p(-rate[:, None] * excess).mean(axis=1))

    shapes = np.array([estimate_shape(rate) for rate in grid])
    rate = (grid * special.softmax(size * (np.log(-grid / shapes) - shapes), axis=0)).sum(axis=0)
    shape = estimate_shape(rate)
    return (size * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (size + _PRIOR_DRAWS), -shape / rate
