import numpy as np
import pytest
from scipy import special

import bayescdm as cdm
from tests.mode_cases import estimate_jacobian
from tests.partial_cases import COLUMNS, simulate_data

Q = np.tile(np.eye(2, dtype=int), (6, 1))
CASES = {
    "subgroup": (COLUMNS["subgroup"], {}),
    "both": (COLUMNS["subgroup"] | COLUMNS["covariates"], {}),
    "weighted": (COLUMNS["subgroup"] | COLUMNS["covariates"], {"weights": "weight"}),
    "covariates": (COLUMNS["covariates"], {}),
}


class Reference:
    """The objective on Gauss-Hermite nodes around each person's own mean.

    A vector holds the probabilities, the means, the covariances' lower triangles and the coefficients.
    """

    def __init__(self, model):
        rows, self.structural, self.data = model.structural.rows, model.structural, model.data
        self.subgroup, self.terms = rows.subgroup[rows.row_index], rows.terms[rows.row_index]
        self.weights = np.ones(len(self.terms)) if model.data.weights is None else model.data.weights
        points, weights = np.polynomial.hermite_e.hermegauss(20)
        self.nodes = np.stack(np.meshgrid(points, points)).reshape(2, -1)
        self.node_weights = np.outer(weights, weights).ravel() / weights.sum() ** 2

    def pack(self, values):
        """Convert values, or the rows of a covariance factor, which have a leading axis."""
        cov, mu = (self.structural.get_copies(values, name, 1) for name in ("cov", "mu"))
        parts = values["probability"], mu, cov[..., *np.tril_indices(2)], values.get("coefficient", mu[:, :0])
        return np.hstack([part.reshape(len(mu), -1) for part in parts])

    def describe_persons(self, vector):
        probability, mu, cov, coefficient = np.split(
            vector, 24 + (self.subgroup.max() + 1) * np.array([0, 2, 5])
        )
        mean = mu.reshape(-1, 2)[self.subgroup] + self.terms @ coefficient.reshape(-1, 2)
        factor = np.linalg.cholesky(cov.reshape(-1, 3)[:, [[0, 1], [1, 2]]])[self.subgroup]
        return probability.reshape(-1, 2), mean, factor

    def compute_log_likelihoods(self, vector):
        probability, mean, factor = self.describe_persons(vector)
        mastery, likelihood = special.ndtr(mean[..., None] + factor @ self.nodes), 1
        for item, (low, high) in enumerate(probability):
            intercept, slope = np.where(
                self.data.scores[:, item], [[low], [high - low]], [[1 - low], [low - high]]
            )
            likelihood = likelihood * (intercept[:, None] + slope[:, None] * mastery[:, item % 2])
        return np.log(likelihood @ self.node_weights)

    def compute_log_prior(self, vector):
        return -(vector[len(vector) - 2 * self.terms.shape[1] :] ** 2).sum() / 2 / 1.5**2

    def evaluate(self, vector):
        return self.weights @ self.compute_log_likelihoods(vector) + self.compute_log_prior(vector)

    def compute_base_rates(self, vector):
        _, mean, factor = self.describe_persons(vector)
        rates = special.ndtr(mean / np.sqrt(1 + (factor**2).sum(axis=2)))
        shares = (self.subgroup == np.unique(self.subgroup)[:, None]) * self.weights
        return (shares @ rates / shares.sum(axis=1, keepdims=True)).ravel()


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[] if name == "both" else pytest.mark.slow) for name in CASES],
)
def mode(request):
    columns, keywords = CASES[request.param]
    return cdm.CAPDINA(simulate_data(Q, (500, 500), seed=2, **keywords), **columns).find_mode(starts=1)


def test_the_mode_and_its_covariance_agree_with_each_persons_own_quadrature(mode):
    reference, estimates = Reference(mode.model), mode.estimates
    vector, weights = reference.pack(estimates.values)[0], reference.weights
    assert mode.converged
    assert estimates.log_likelihood == pytest.approx(
        weights @ reference.compute_log_likelihoods(vector), abs=0.05
    )

    factor = estimates.covariance_factor
    rates = factor.get("subgroup_base_rate", factor["base_rate"])[
        : len(vector)
    ]  # a design appends other rows
    for combination in np.random.default_rng(0).normal(size=(4, len(vector))):
        combination /= np.linalg.norm(combination)
        direction = combination @ reference.pack(factor)[: len(vector)]  # one standard error long

        def differentiate(function, direction=direction):
            return (function(vector + 1e-4 * direction) - function(vector - 1e-4 * direction)) / 2e-4

        scores = differentiate(reference.compute_log_likelihoods)
        assert abs(weights @ scores + differentiate(reference.compute_log_prior)) < 0.03
        expected = differentiate(reference.compute_base_rates)
        assert np.tensordot(combination, rates, 1).ravel() == pytest.approx(expected, abs=1e-6)
        if mode.model.data.weights is None:
            assert estimates.estimator.name == "opg-complete"
            assert scores @ scores - 2 * reference.compute_log_prior(direction) == pytest.approx(1, rel=0.02)
    assert factor.keys() == estimates.values.keys()


@pytest.mark.slow
def test_the_observed_information_is_the_hessian_of_the_objective(mode):
    """The covariance V is the inverse of -H, or with weights a sandwich: H @ V @ H is -H, or the middle."""
    reference, is_weighted = Reference(mode.model), mode.model.data.weights is not None
    estimates = mode.with_covariance("sandwich-complete" if is_weighted else "louis-complete").estimates
    vector, rows = reference.pack(estimates.values)[0], reference.pack(estimates.covariance_factor)
    direction = np.random.default_rng(0).normal(size=len(rows)) @ rows
    upper, lower = (
        estimate_jacobian(reference.evaluate, vector + h * direction, 1e-4) for h in (1e-3, -1e-3)
    )
    hessian_product = (upper - lower) / 2e-3
    if is_weighted:
        scores = estimate_jacobian(reference.compute_log_likelihoods, vector) * reference.weights
        expected = ((direction @ scores) ** 2).sum()
    else:
        expected = -direction @ hessian_product
    assert ((rows @ hessian_product) ** 2).sum() == pytest.approx(expected, rel=0.02)


def test_the_true_model_passes_m2(mode):
    assert mode.check("model_fit").attrs["passed"]


def test_clusters_have_no_mode():
    with pytest.raises(cdm.InputError, match="no mode"):
        cdm.CAPDINA(simulate_data(), cluster="school").find_mode()
