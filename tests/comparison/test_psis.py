import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from bayescdm.comparison.psis import compute_psis_loo


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(50, 2000), st.floats(0.01, 4), st.integers(0, 1000))
def test_elpd_and_pareto_k_equal_arviz(n_draws, scale, seed):
    loglik = -20 + scale * np.random.default_rng(seed).standard_t(6, (5, n_draws))
    log_weights, shape = array_stats.psislw(loglik)
    elpd, pareto_k = compute_psis_loo(loglik)
    assert elpd == pytest.approx(special.logsumexp(log_weights + loglik, axis=1), abs=1e-8)
    assert pareto_k == pytest.approx(shape, abs=1e-8)


def test_a_constant_row_keeps_its_value_and_one_dominant_draw_is_flagged():
    loglik = np.full((2, 100), -3.0)
    loglik[1, 0] = -2000
    elpd, pareto_k = compute_psis_loo(loglik)
    assert (elpd[0], pareto_k[0], pareto_k[1]) == (-3, 0, np.inf)
    assert -2000 <= elpd[1] < -1990
