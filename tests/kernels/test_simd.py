"""Vector arithmetic against NumPy."""

import math

import numba
import numpy as np
import pytest
from scipy import stats

from bayescdm.kernels.gibbs.slice_sampling import sample_slice_in_lanes
from bayescdm.kernels.jit import jit_inline
from bayescdm.kernels.simd.elementary import MAX_EXPONENT
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, load_vector, store_vector


@numba.njit
def compute_log_and_exp(values):
    logs, exps = np.empty_like(values), np.empty_like(values)
    for start in range(0, len(values), SIMD_WIDTH):
        store_vector(logs, start, math.log(load_vector(values, start)))
        store_vector(exps, start, math.exp(load_vector(values, start)))
    return logs, exps


def test_log_and_exp_match_numpy():
    rng = np.random.default_rng(1)
    exponents = np.r_[rng.uniform(-MAX_EXPONENT, MAX_EXPONENT, 4000), rng.normal(size=4000), np.zeros(8)]
    assert compute_log_and_exp(exponents)[1] == pytest.approx(np.exp(exponents), rel=1e-13, abs=0)
    assert compute_log_and_exp(np.exp(exponents))[0] == pytest.approx(exponents, rel=1e-14, abs=3e-14)


def test_log_propagates_overflow_and_exp_saturates():
    logs, exps = compute_log_and_exp(np.resize([np.inf, np.nan, -np.inf, -1e4], SIMD_WIDTH))
    assert np.isnan(logs[:2]).all()
    assert np.log(exps[:4]) == pytest.approx(
        [MAX_EXPONENT, np.nan, -MAX_EXPONENT, -MAX_EXPONENT], nan_ok=True
    )


@jit_inline
def compute_gamma_log_densities(points, shape):
    return (shape - 1) * math.log(points) - points


@numba.njit
def run_slice_chain(n_draws, width, rng):
    draws = np.ones(n_draws)
    for index in range(1, n_draws):
        draws[index], _ = sample_slice_in_lanes(
            compute_gamma_log_densities, 2.0, draws[index - 1], (0.0, 1e6), width, rng
        )
    return draws


@pytest.mark.parametrize("width", [1.0, 30.0, 1e5])
def test_slice_sampling_in_lanes_has_the_target_distribution(width):
    draws = run_slice_chain(400_000, width, np.random.default_rng(1))[::40]
    assert stats.kstest(draws, stats.gamma(2).cdf).pvalue > 0.01
