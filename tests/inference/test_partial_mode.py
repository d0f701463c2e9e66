import numpy as np
import pytest
from scipy import optimize, special

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from tests import oracle
from tests.mode_cases import (
    ReferenceObjective,
    compute_person_log_likelihoods,
    create_binary_model,
    estimate_curvature,
    estimate_jacobian,
    load_dataset,
    simulate_data,
)

Q = parse_q([[1, 0], [0, 1]] * 5 + [[1, 1]] * 4, max_score={"I1": 2, "I11": 2})
MIXED_RULES = {"I11": "dina", "I12": "llm", "I13": "acdm"}


class PartialMasteryReference(ReferenceObjective):
    """The vector holds the rules' coefficients, then mu and the Cholesky factor."""

    def __init__(self, model):
        super().__init__(create_binary_model(model.data, model.rules))
        self.partial_model = model

    def pack(self, values):
        steps = super().pack(values | {"proportions": np.ones(1)})
        return np.concatenate([steps, values["mu"], np.linalg.cholesky(values["cov"])[np.tril_indices(2)]])

    def unpack(self, vector):
        factor = np.array([[vector[-3], 0], vector[-2:]])
        return super().unpack(vector) | {
            "mu": vector[-5:-3],
            "cov": factor @ factor.T,
            "proportions": np.ones(1),
        }

    def compute_log_likelihoods(self, vector):
        return compute_person_log_likelihoods(self.partial_model, self.unpack(vector), 1024)

    def evaluate(self, vector):
        return self.compute_log_likelihoods(vector).sum()


@pytest.fixture(scope="module")
def mode():
    return cdm.CAPGDINA(simulate_data(1500, q=Q, partial=True, low=0.2, high=0.85), MIXED_RULES).find_mode(
        random_seed=1
    )


def test_the_log_likelihood_equals_a_fine_grid(mode):
    values, axis = mode.estimates.get_draw(0), np.linspace(-6, 6, 121)
    nodes = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    mastery = special.ndtr(values["mu"] + nodes @ np.linalg.cholesky(values["cov"]).T)
    success_probability = mode.model.measurement.polynomials.evaluate(values["probability"], mastery)
    outcomes = Q.compute_outcomes(mode.model.data.scores)
    likelihood = oracle.compute_likelihoods(outcomes, success_probability)
    assert mode.converged
    assert mode.loglik == pytest.approx(
        np.log(likelihood @ special.softmax(-(nodes**2).sum(1) / 2)).sum(), abs=0.01
    )


@pytest.mark.slow
def test_a_general_optimizer_cannot_improve_the_mode(mode):
    reference = PartialMasteryReference(mode.model)
    start = reference.pack(mode.estimates.get_draw(0))
    constraints = {"type": "ineq", "fun": reference.compute_slack}
    result = optimize.minimize(
        lambda vector: -reference.evaluate(vector),
        start,
        method="SLSQP",
        constraints=constraints,
        options={"maxiter": 4},
    )
    assert reference.compute_slack(start).min() > -1e-9
    assert -result.fun < reference.evaluate(start) + 0.005


def test_standard_errors_agree_with_finite_differences(mode):
    reference = PartialMasteryReference(mode.model)
    vector = reference.pack(mode.estimates.get_draw(0))

    assert np.abs(mode.estimates.values["probability"] - 0.5).max() < 0.499

    def flatten_values(x):
        values = reference.unpack(x)
        cov = values["cov"]
        return np.hstack(
            [values["probability"], values["mu"], cov.ravel(), cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])]
        )

    def flatten_covariance_factor(estimator):
        rows = mode.with_covariance(estimator).estimates.covariance_factor
        return np.hstack(
            [rows["probability"], rows["mu"], rows["cov"].reshape(-1, 4), rows["corr"][:, 0, 1:]]
        )

    jacobian = estimate_jacobian(flatten_values, vector)
    scores = estimate_jacobian(reference.compute_log_likelihoods, vector, 1e-7)
    rows = flatten_covariance_factor("opg-complete")
    np.testing.assert_allclose(
        rows.T @ rows, jacobian.T @ np.linalg.inv(scores @ scores.T) @ jacobian, rtol=2e-3, atol=1e-5
    )

    # The curvature is 1 along any unit-norm combination of the rows of a factor of the inverse Hessian.
    for weights in np.random.default_rng(0).normal(size=(6, len(vector))):
        direction = (
            weights
            / np.linalg.norm(weights)
            @ flatten_covariance_factor("louis-complete")
            @ np.linalg.pinv(jacobian)
        )
        assert estimate_curvature(reference.evaluate, vector, direction, 0.002) == pytest.approx(1, rel=0.005)


def test_binary_data_put_each_sd_at_max_sd():
    data = simulate_data(1500, q=Q, low=0.05, high=0.95)
    mode = cdm.CAPGDINA(data, "acdm", priors=cdm.Priors(max_sd=4)).find_mode(starts=1)
    sd = np.sqrt(np.diagonal(mode.estimates.values["cov"][0]))
    assert mode.converged
    assert sd == pytest.approx([4, 4], abs=1e-3)
    assert (sd <= 4).all()
    assert np.isfinite(mode.estimates.covariance_factor["cov"]).all()
    assert cdm.CAPGDINA(data, "acdm").find_mode(starts=1).loglik > mode.loglik


def test_cap_dina_recovers_its_simulated_parameters():
    mode = cdm.CAPGDINA(load_dataset("cap_k3"), "dina").find_mode(random_seed=1)
    values, rows = mode.estimates.get_draw(0), mode.estimates.covariance_factor
    truth = {"guess": 0.1, "slip": 0.1, "mu": 0.0, "cov": 0.8 + 0.2 * np.eye(3)}
    assert (mode.n_starts, mode.n_best) == (4, 4)
    for name, expected in truth.items():
        assert (np.abs(values[name] - expected) < 3.5 * np.linalg.norm(rows[name], axis=0)).all()
