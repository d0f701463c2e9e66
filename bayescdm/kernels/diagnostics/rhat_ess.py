"""Rank-normalized split R-hat and effective sample size (Vehtari et al., 2021), equal to ArviZ's.

The stopping rule evaluates them several times on hundreds of parameters. Importing ArviZ and calling it once
takes longer than a complete fit of ECPE.
"""

import math

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_helper, jit_kernel

_MIN_VARIANCE = 1e-20  # of normal scores or indicators; draws with a smaller one are constant
_TAIL_LEVELS = (0.05, 0.95)


@jit_helper
def _normalize_ranks(values: Floats, order: Ints, normal_scores: Floats) -> Floats:
    """Return the normal score of each value's rank, given their sort ``order``. Ties get the mid-rank."""
    result = np.empty(len(values))
    first = 0
    while first < len(order):
        last = first
        while last + 1 < len(order) and values[order[last + 1]] == values[order[first]]:
            last += 1
        for rank in range(first, last + 1):
            result[order[rank]] = normal_scores[first + last]
        first = last + 1
    return result


@jit_helper
def _center_chains(chains: Floats) -> tuple[float, float]:
    """Center each row in place. Return the mean within-chain variance and the variance of the means."""
    n_chains, n_draws = chains.shape
    sum_squares = sum_means = sum_squared_means = 0.0
    for chain in range(n_chains):
        mean = chains[chain].mean()
        sum_means += mean
        sum_squared_means += mean * mean
        for draw in range(n_draws):
            chains[chain, draw] -= mean
            sum_squares += chains[chain, draw] ** 2
    between_variance = (sum_squared_means - sum_means**2 / n_chains) / (n_chains - 1)
    return sum_squares / (n_chains * (n_draws - 1)), between_variance


@jit_helper
def _compute_autocovariance(centered_chains: Floats, lag: int) -> float:
    covariance = 0.0
    for chain in range(len(centered_chains)):
        values, lagged_values = centered_chains[chain], centered_chains[chain, lag:]
        for draw in range(len(lagged_values)):
            covariance += values[draw] * lagged_values[draw]
    return covariance / centered_chains.size


@jit_helper
def _estimate_rhat_ess(values: Floats, n_split_chains: int) -> tuple[float, float]:
    """Return R-hat, and the ESS by Geyer's initial monotone sequence estimator. Overwrites ``values``."""
    chains = values.reshape(n_split_chains, -1)
    n_draws = chains.shape[1]
    within_variance, between_variance = _center_chains(chains)
    variance = within_variance * (n_draws - 1) / n_draws + between_variance
    if variance < _MIN_VARIANCE:
        return 1.0, float(values.size)
    rho_even, rho_odd = 1.0, 1 - (within_variance - _compute_autocovariance(chains, 1)) / variance
    lag, pair_sum, total = 2, math.inf, 0.0
    while lag < n_draws - 2 and rho_even + rho_odd > 0:
        pair_sum = min(pair_sum, rho_even + rho_odd)
        total += pair_sum
        rho_even = 1 - (within_variance - _compute_autocovariance(chains, lag)) / variance
        rho_odd = 1 - (within_variance - _compute_autocovariance(chains, lag + 1)) / variance
        lag += 2
    autocorrelation_time = 2 * total - 1 + (rho_even if rho_even > 0 or rho_even + rho_odd >= 0 else 0.0)
    ess = values.size / max(autocorrelation_time, 1 / math.log10(values.size))
    return math.sqrt(variance / within_variance), ess


@jit_kernel
def compute_rhat_ess(draws: Floats, sort_order: Ints, normal_scores: Floats, n_split_chains: int) -> Floats:
    """Return the R-hat, bulk ESS and tail ESS of each parameter, shape (parameters, 3).

    Each row of ``draws`` concatenates ``n_split_chains`` half chains, and ``sort_order`` holds its argsort.
    ``normal_scores[2 * r]`` is the normal score of the zero-based rank r.
    """
    n_parameters, size = draws.shape
    result = np.empty((n_parameters, 3))
    transformed, folded_order = np.empty(size), np.empty(size, np.int64)
    for parameter in range(n_parameters):
        values, order = draws[parameter], sort_order[parameter]
        rhat, bulk_ess = _estimate_rhat_ess(_normalize_ranks(values, order, normal_scores), n_split_chains)

        median = (values[order[size // 2 - 1]] + values[order[size // 2]]) / 2
        for draw in range(size):
            transformed[draw] = abs(values[draw] - median)
        low, high = size // 2 - 1, size // 2
        for rank in range(size):  # merging outward from the median sorts the distances from it
            if high == size or (low >= 0 and transformed[order[low]] <= transformed[order[high]]):
                folded_order[rank] = order[low]
                low -= 1
            else:
                folded_order[rank] = order[high]
                high += 1
        folded_scores = _normalize_ranks(transformed, folded_order, normal_scores)
        rhat = max(rhat, _estimate_rhat_ess(folded_scores, n_split_chains)[0])

        tail_ess = math.inf
        for quantile_level in _TAIL_LEVELS:
            quantile = values[order[int(quantile_level * (size - 1))]]
            for draw in range(size):
                transformed[draw] = values[draw] <= quantile
            tail_ess = min(tail_ess, _estimate_rhat_ess(transformed, n_split_chains)[1])
        result[parameter, 0], result[parameter, 1], result[parameter, 2] = rhat, bulk_ess, tail_ess
    return result
