"""The prior of the cluster effects' covariance, half-normal SDs and LKJ(1) correlations, and its transform.

The unconstrained vector holds K values of log(sd), then the inverse hyperbolic tangents of the K (K - 1) / 2
canonical partial correlations, by row. Under LKJ(1), one in column j has the density sech ** (K - j) on that
scale (Lewandowski, Kurowicka and Joe, 2009).
"""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.jit import jit_helper


@jit_helper
def constrain_cluster_factor(unconstrained: Floats, size: int) -> Floats:
    """Return the lower Cholesky factor (K, K) of the covariance."""
    factor, index = np.zeros((size, size)), size
    for k in range(size):
        remaining_norm = math.exp(unconstrained[k])
        for j in range(k):
            factor[k, j] = remaining_norm * math.tanh(unconstrained[index])
            remaining_norm /= math.cosh(unconstrained[index])
            index += 1
        factor[k, k] = remaining_norm
    return factor


@jit_helper
def propagate_cluster_gradient(
    prior_sd: float, unconstrained: Floats, factor: Floats, d_factor: Floats, gradient: Floats
) -> float:
    """Return the log prior density of ``unconstrained``, log Jacobian included.

    Set the start of ``gradient`` to the gradient of this density plus the pullback of ``d_factor``.
    """
    size = start = len(factor)
    log_prior = 0.0
    for k in range(size):
        d_log_norm, norm = d_factor[k, k] * factor[k, k], factor[k, k]  # of the entries after column j
        for j in range(k - 1, -1, -1):
            cosh, tanh = math.cosh(unconstrained[start + j]), math.tanh(unconstrained[start + j])
            gradient[start + j] = d_factor[k, j] * norm / cosh - tanh * (d_log_norm + (size - j))
            log_prior -= (size - j) * math.log(cosh)
            d_log_norm, norm = d_log_norm + d_factor[k, j] * factor[k, j], norm * cosh
        start += k
        gradient[k] = d_log_norm + 1 - (norm / prior_sd) ** 2
        log_prior += unconstrained[k] - (norm / prior_sd) ** 2 / 2
    return log_prior
