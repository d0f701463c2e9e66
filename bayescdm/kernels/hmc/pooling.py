"""The joint prior of the subgroups' copulas, and its transform.

The unconstrained vector has K (K + 3) / 2 entries for each subgroup but the reference. The first K are the
differences from the reference in the probits of the base rates, divided by sd / sqrt(1 + sd^2), so that the
data identify them whatever the reference's sd. The rest is the lower triangle, by row, of the Bartlett factor
that multiplies the reference's Cholesky factor, with logarithms on the diagonal.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import compute_dot
from bayescdm.kernels.jit import jit_helper, jit_inline


class PoolingPrior(NamedTuple):
    """The distribution of G subgroups' copies, given mu and cov from a `CopulaPrior`.

    With scale(cov) = sqrt(1 + diag(cov)),

        cov[reference] = cov,  and any other cov[g] ~ Wishart(cov / wishart_df, wishart_df)
        mu[g] / scale(cov[g]) = mu / scale(cov) + deviation[g] - shares @ deviation
        deviation[g] ~ MVN(0, common_sd^2 + specific_sd^2 I)

    The left side of the second line holds the probits of the base rates. A small subgroup is therefore
    centered on the others, and not on a base rate of one half. With one subgroup this is the `CopulaPrior`.
    """

    shares: Floats  # (G,) of the persons
    reference: int  # the largest subgroup
    common_sd: float
    specific_sd: float
    wishart_df: float


class Copulas(NamedTuple):
    """The subgroups' parameters, or a gradient in them."""

    mu: Floats  # (G, K)
    factor: Floats  # (G, K, K) the lower Cholesky factors of the covariances


class CommonCopula(NamedTuple):
    """The parameters that have the `CopulaPrior`, or a gradient in them."""

    mu: Floats  # (K,)
    factor: Floats  # (K, K)
    log_sd: Floats  # (K,) of the rows of the factor


class PoolingValues(NamedTuple):
    """The intermediate values of `constrain_copies`."""

    differences: Floats  # (G, K) in the probits of the base rates
    bartlett: Floats  # (G, K, K)


@jit_inline
def _get_start(pooling: PoolingPrior, subgroup: int, size: int) -> int:
    return (subgroup - (subgroup > pooling.reference)) * (size * (size + 3) // 2)


@jit_helper
def constrain_copies(
    pooling: PoolingPrior, common: CommonCopula, unconstrained: Floats, copulas: Copulas
) -> PoolingValues:
    """Set ``copulas``, but for the upper triangles."""
    n_subgroups, size = copulas.mu.shape
    differences, bartlett = np.zeros((n_subgroups, size)), np.zeros((n_subgroups, size, size))
    for k in range(size):
        sd = math.exp(common.log_sd[k])
        scale, mean_difference = math.sqrt(1 + sd * sd), 0.0
        for g in range(n_subgroups):
            bartlett[g, k, k] = 1
            if g != pooling.reference:
                start = _get_start(pooling, g, size)
                differences[g, k] = unconstrained[start + k] * sd / scale
                mean_difference += pooling.shares[g] * differences[g, k]
                start += size + k * (k + 1) // 2
                for j in range(k):
                    bartlett[g, k, j] = unconstrained[start + j]
                bartlett[g, k, k] = math.exp(unconstrained[start + k])
        for g in range(n_subgroups):
            variance = 0.0
            for j in range(k + 1):
                entry = 0.0
                for m in range(j, k + 1):
                    entry += common.factor[k, m] * bartlett[g, m, j]
                copulas.factor[g, k, j] = entry
                variance += entry * entry
            probit = common.mu[k] / scale + differences[g, k] - mean_difference
            copulas.mu[g, k] = probit * math.sqrt(1 + variance)
    return PoolingValues(differences, bartlett)


@jit_helper
def propagate_pooling_gradient(
    pooling: PoolingPrior,
    common: CommonCopula,
    values: PoolingValues,
    copulas: Copulas,
    d_copulas: Copulas,
    d_common: CommonCopula,
    gradient: Floats,
) -> float:
    """Return the log prior density of the unconstrained vector, log Jacobian included.

    Set the start of ``gradient`` to the gradient of this density plus the pullback of ``d_copulas``, which is
    overwritten. Afterwards ``d_common.mu`` and ``d_common.factor`` are total gradients.
    """
    log_prior = _propagate_means(pooling, common, values.differences, copulas, d_copulas, d_common, gradient)
    log_prior += _propagate_factors(
        pooling, common.factor, values.bartlett, d_copulas.factor, d_common.factor, gradient
    )
    for k in range(len(common.mu)):
        for j in range(k + 1):
            d_common.factor[k, j] += (
                d_common.log_sd[k] * common.factor[k, j] * math.exp(-2 * common.log_sd[k])
            )
    return log_prior


@jit_inline
def _propagate_means(
    pooling: PoolingPrior,
    common: CommonCopula,
    differences: Floats,
    copulas: Copulas,
    d_copulas: Copulas,
    d_common: CommonCopula,
    gradient: Floats,
) -> float:
    """Do the part of the differences, and add the pullback of ``d_copulas.mu`` to ``d_copulas.factor``."""
    n_subgroups, size = differences.shape
    # The precision of a deviation is (I - common_fraction) / specific_sd^2.
    common_fraction = pooling.common_sd**2 / (pooling.specific_sd**2 + size * pooling.common_sd**2)
    grand_total = log_prior = 0.0
    for g in range(n_subgroups):
        for k in range(size):
            grand_total += differences[g, k]
    for k in range(size):
        variance = math.exp(2 * common.log_sd[k])
        scale, column_total, d_total = math.sqrt(1 + variance), 0.0, 0.0
        for g in range(n_subgroups):
            copy_variance = compute_dot(copulas.factor[g, k], copulas.factor[g, k])
            d_log_scale = d_copulas.mu[g, k] * copulas.mu[g, k]
            for j in range(k + 1):
                d_copulas.factor[g, k, j] += d_log_scale * copulas.factor[g, k, j] / (1 + copy_variance)
            d_copulas.mu[g, k] *= math.sqrt(1 + copy_variance)  # now in the probit of the base rate
            d_total += d_copulas.mu[g, k]
            column_total += differences[g, k]
        d_common.mu[k] += d_total / scale
        d_common.log_sd[k] -= d_total * common.mu[k] * variance / scale**3
        for g in range(n_subgroups):
            if g != pooling.reference:
                row_total = -grand_total / n_subgroups
                for j in range(size):
                    row_total += differences[g, j]
                d_prior = common_fraction * row_total - differences[g, k] + column_total / n_subgroups
                d_prior /= pooling.specific_sd**2
                log_prior += d_prior * differences[g, k] / 2 + common.log_sd[k] - math.log(scale)
                d_difference = d_copulas.mu[g, k] - pooling.shares[g] * d_total + d_prior
                gradient[_get_start(pooling, g, size) + k] = d_difference * math.sqrt(variance) / scale
                d_common.log_sd[k] += (d_difference * differences[g, k] + 1) / (1 + variance)
    return log_prior


@jit_inline
def _propagate_factors(
    pooling: PoolingPrior,
    factor: Floats,
    bartlett: Floats,
    d_copies: Floats,
    d_factor: Floats,
    gradient: Floats,
) -> float:
    """Do the part of the Bartlett factors, given the (G, K, K) gradient ``d_copies`` in the products."""
    size, df, log_prior = len(factor), pooling.wishart_df, 0.0
    for g in range(len(bartlett)):
        index = _get_start(pooling, g, size) + size
        for k in range(size):
            for j in range(k + 1):
                for m in range(j + 1):
                    d_factor[k, j] += d_copies[g, k, m] * bartlett[g, j, m]
                if g != pooling.reference:
                    entry = bartlett[g, k, j]
                    d_entry = -df * entry
                    for m in range(k, size):
                        d_entry += factor[m, k] * d_copies[g, m, j]
                    log_prior += ((df - k) * math.log(entry) if j == k else 0.0) - df * entry * entry / 2
                    gradient[index] = d_entry * entry + df - k if j == k else d_entry
                    index += 1
    return log_prior
