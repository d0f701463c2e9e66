"""Special functions. Calling SciPy's from Numba would disable the disk cache."""

import math

import bayescdm.kernels.simd.elementary  # noqa: F401  (``math.exp`` and ``math.log`` then accept vectors)
from bayescdm.kernels.jit import jit_helper, jit_inline

_SERIES_TOLERANCE = 1e-16  # a relatively smaller term does not change a float64 sum


@jit_inline
def compute_expit(value: float) -> float:
    """Return the logistic function of a scalar or a vector."""
    return 1 / (1 + math.exp(-value))


@jit_inline
def compute_log_power(base: float, exponent: float) -> float:
    """Return log(base ** exponent), skipping the logarithm for the exponent 0 of a flat prior or no data."""
    return exponent * math.log(base) if exponent != 0 else 0.0


@jit_inline
def compute_log_beta(a: float, b: float) -> float:
    """Return the logarithm of the beta function."""
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@jit_inline
def compute_log_beta_cdf(x: float, a: float, b: float) -> float:
    """Return log P(Beta(a, b) < x), the logarithm of the regularized incomplete beta function."""
    if b == 1:
        return a * math.log(x)
    if x < (a + 1) / (a + b + 2):
        return _compute_log_beta_tail(x, a, b)
    return math.log1p(-math.exp(_compute_log_beta_tail(1 - x, b, a)))


@jit_helper
def _compute_log_beta_tail(x: float, a: float, b: float) -> float:
    """Sum the hypergeometric series of the lower tail, whose terms decrease while ``x`` is below the mean."""
    term = series = 1.0
    n = 0
    while term > _SERIES_TOLERANCE * series:
        term *= x * (a + b + n) / (a + 1 + n)
        series += term
        n += 1
    return a * math.log(x) + b * math.log1p(-x) - compute_log_beta(a, b) + math.log(series / a)
