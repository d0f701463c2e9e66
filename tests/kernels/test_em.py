import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from bayescdm.kernels.em.acceleration import run_accelerated_em
from bayescdm.kernels.em.isotonic import fit_isotonic
from tests.kernels.layouts import build_layout, enumerate_profiles


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    n_attributes=st.integers(2, 6),
    seed=st.integers(0, 10**6),
    has_hierarchy=st.booleans(),
    has_ties=st.booleans(),
)
def test_isotonic_regression_satisfies_the_kkt_conditions(n_attributes, seed, has_hierarchy, has_ties):
    rng, profiles = (
        np.random.default_rng(seed),
        enumerate_profiles(n_attributes, [(1, 0)] if has_hierarchy else []),
    )
    layout, n_groups = build_layout(["gdina"] * 2, profiles), 2 * len(profiles)
    counts = rng.integers(1, 4, (n_groups, 2)) * 1.0 if has_ties else rng.lognormal(0, 2, (n_groups, 2))
    n_trials = counts.sum(axis=1)
    observed = counts[:, 1] / n_trials
    fitted = observed.copy()
    fit_isotonic(layout.predecessors, layout.successors, counts, fitted)

    upper, attribute = np.nonzero(layout.predecessors >= 0)
    constraints = np.eye(n_groups)[upper] - np.eye(n_groups)[layout.predecessors[upper, attribute]]
    # The gradient is a nonnegative combination of the active constraints.
    multiplier_bounds = [(0, 0 if slack > 1e-12 else None) for slack in constraints @ fitted]
    assert optimize.linprog(
        np.ones(len(constraints)),
        A_eq=constraints.T,
        b_eq=n_trials * (fitted - observed),
        bounds=multiplier_bounds,
    ).success
    assert (constraints @ fitted >= 0).all()


def test_acceleration_with_python_callbacks_reports_whether_it_converged():
    optimum, curvature = np.array([1.0, -2.0, 3.0]), np.array([0.9, 0.1, 0.01])

    def run_em_step(_, parameters, __, target, information):
        target[:], information[:] = parameters + curvature * (optimum - parameters), 1.0
        objective = -curvature @ (parameters - optimum) ** 2 / 2
        return objective, objective - 5

    converged, truncated = (
        run_accelerated_em.py_func(
            lambda *_: None, run_em_step, None, None, 0, np.zeros(3), 1e-10, max_iterations
        )
        for max_iterations in (100, 4)
    )
    assert converged.converged
    assert converged.n_iterations < 100  # plain EM needs about 1,000
    assert converged.parameters == pytest.approx(optimum, abs=1e-3)
    assert (converged.objective, converged.log_likelihood) == pytest.approx((0, -5), abs=1e-8)
    assert (truncated.converged, truncated.n_iterations) == (False, 4)
