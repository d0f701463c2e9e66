"""The prior of the Gaussian copula probit(mastery) ~ Normal(mu, factor @ factor.T), and its transform.

The unconstrained vector holds K values of asinh(mu / sd), K of logit(sd / max_sd), and the inverse hyperbolic
tangents of the K (K - 1) / 2 canonical partial correlations. The data identify mu / sd, which determines the
proportion of masters, far better than a large sd.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.jit import jit_helper, jit_kernel
from bayescdm.kernels.special import compute_expit

_MAX_ATTEMPTS = 100_000


class CopulaPrior(NamedTuple):
    """mu ~ MvStudentT(mu_df, 0, mu_scale^2 I) and cov ~ InverseWishart(cov_scale I, cov_df), sd < max_sd."""

    n_attributes: int
    mu_scale: float
    mu_df: float
    cov_scale: float
    cov_df: float
    max_sd: float


@jit_kernel
def draw_covariance_factor(rng: np.random.Generator, scale: Floats, df: float, max_sd: float) -> Floats:
    """Draw the Cholesky factor (K, K) of InverseWishart(diag(scale), df), truncated to every sd < max_sd.

    The factor is the inverse of a Bartlett factor with its chi-squared variables in reverse order. Truncation
    is by rejection, and the result is all NaN if 100,000 attempts are rejected.
    """
    size = len(scale)
    for _ in range(_MAX_ATTEMPTS):
        factor, max_variance = np.zeros((size, size)), 0.0
        for k in range(size):
            factor[k, k] = 1.0
            for m in range(k):
                normal = rng.standard_normal()
                for j in range(m + 1):
                    factor[k, j] -= normal * factor[m, j] / math.sqrt(scale[m])
            row_scale, variance = math.sqrt(scale[k] / rng.chisquare(df - size + 1 + k)), 0.0
            for j in range(k + 1):
                factor[k, j] *= row_scale
                variance += factor[k, j] ** 2
            max_variance = max(max_variance, variance)
        if max_variance < max_sd**2:
            return factor
    return np.full((size, size), np.nan)


@jit_helper
def constrain_copula(prior: CopulaPrior, unconstrained: Floats) -> tuple[Floats, Floats]:
    """Return mu (K,) and the lower Cholesky factor (K, K) of the covariance."""
    size = prior.n_attributes
    mu, factor = np.empty(size), np.zeros((size, size))
    index = 2 * size
    for k in range(size):
        remaining_norm = prior.max_sd * compute_expit(unconstrained[size + k])
        mu[k] = remaining_norm * math.sinh(unconstrained[k])
        for j in range(k):
            exponential = math.exp(unconstrained[index])
            remaining_norm *= 2 / (exponential + 1 / exponential)  # 1 / cosh
            factor[k, j] = remaining_norm * (exponential - 1 / exponential) / 2  # sinh
            index += 1
        factor[k, k] = remaining_norm
    return mu, factor


@jit_helper
def invert_factor(factor: Floats) -> tuple[Floats, Floats]:
    """Return the inverses of the lower triangular ``factor`` and of ``factor @ factor.T``."""
    size = len(factor)
    inverse, precision = np.zeros((size, size)), np.zeros((size, size))
    for k in range(size):
        inverse[k, k] = 1 / factor[k, k]
        for j in range(k):
            for m in range(j, k):
                inverse[k, j] -= factor[k, m] * inverse[m, j] * inverse[k, k]
        for i in range(k + 1):
            for j in range(k + 1):
                precision[i, j] += inverse[k, i] * inverse[k, j]
    return inverse, precision


@jit_helper
def propagate_copula_gradient(
    prior: CopulaPrior, unconstrained: Floats, mu: Floats, factor: Floats, d_mu: Floats, d_factor: Floats
) -> tuple[float, Floats]:
    """Return the log prior density of ``unconstrained``, log Jacobian included, and a gradient in it.

    The gradient is that of this density plus the pullback of ``d_mu`` and ``d_factor``. Both are overwritten.
    """
    size, gradient = prior.n_attributes, np.empty(len(unconstrained))
    log_prior = _add_prior_gradient(prior, mu, factor, d_mu, d_factor)
    start = 2 * size
    for k in range(size):
        fraction, location = compute_expit(unconstrained[size + k]), unconstrained[k]
        sd = prior.max_sd * fraction
        d_log_norm = d_factor[k, k] * factor[k, k]  # in the log norm of the entries after column j
        squared_norm = factor[k, k] ** 2
        for j in range(k - 1, -1, -1):
            squared_sech = squared_norm / (squared_norm + factor[k, j] ** 2)
            squared_norm += factor[k, j] ** 2
            gradient[start + j] = (
                d_factor[k, j] * squared_norm * squared_sech - factor[k, j] * (d_log_norm + (size - j))
            ) / math.sqrt(squared_norm)
            log_prior += (size - j) / 2 * math.log(squared_sech)
            d_log_norm += d_factor[k, j] * factor[k, j]
        start += k
        log_prior += (size + 2) * math.log(fraction) + math.log1p(-fraction) + math.log(math.cosh(location))
        gradient[k] = d_mu[k] * sd * math.cosh(location) + math.tanh(location)
        d_log_sd = d_log_norm + d_mu[k] * mu[k] + (size + 2)
        gradient[size + k] = d_log_sd * (1 - fraction) - fraction
    return log_prior, gradient


@jit_helper
def _add_prior_gradient(
    prior: CopulaPrior, mu: Floats, factor: Floats, d_mu: Floats, d_factor: Floats
) -> float:
    """Return the log density of mu and the covariance, and add its gradient to ``d_mu`` and ``d_factor``."""
    size = prior.n_attributes
    sum_squares = prior.mu_df * prior.mu_scale**2
    for k in range(size):
        sum_squares += mu[k] ** 2
    log_density = -(prior.mu_df + size) / 2 * math.log(sum_squares)

    inverse, precision = invert_factor(factor)
    power = prior.cov_df + size + 1
    for k in range(size):
        log_density -= power * math.log(factor[k, k]) + prior.cov_scale * precision[k, k] / 2
        d_mu[k] -= (prior.mu_df + size) * mu[k] / sum_squares
        d_factor[k, k] -= power / factor[k, k]
        for j in range(k + 1):
            for m in range(j + 1):
                d_factor[k, j] += prior.cov_scale * precision[k, m] * inverse[j, m]
    return log_density
