"""The latent regression, against finite differences of a likelihood that is summed by enumeration."""

import itertools

import numpy as np
import pytest
from scipy import linalg, special

from bayescdm.scoring.persons import create_scorer
from bayescdm.subgroups import tilting
from bayescdm.subgroups.regression import LatentRegression
from bayescdm.subgroups.tilting import Design


def compute_log_likelihood(regression, vector):
    design, values, size = regression.design, regression.values, len(regression.prior_sds)
    mixture = regression.model.compute_mixture(values)
    profiles, base = mixture.support.attributes, mixture.support.class_priors[0]
    linear = 2 * (profiles - base @ profiles)
    products = [linear[:, a] * linear[:, b] for a, b in itertools.combinations_with_replacement(range(3), 2)]
    eta = design.terms @ vector[: size - 6].reshape(-1, 3) + vector[size:].reshape(-1, 3)[design.cluster]
    priors = special.softmax(np.log(base) + eta @ linear.T + vector[size - 6 : size] @ products, axis=1)
    scores, p = regression.model.data.scores, mixture.success_probability
    likelihoods = np.exp(scores @ np.log(p) + (1 - scores) @ np.log(1 - p))
    return regression.weights @ np.log((priors * likelihoods).sum(axis=1))


def compute_gradient(function, vector):
    return (
        np.array([function(vector + step) - function(vector - step) for step in 1e-4 * np.eye(len(vector))])
        / 2e-4
    )


@pytest.fixture
def regression(mode, monkeypatch):
    monkeypatch.setattr(tilting, "_MAX_BLOCK_SIZE", 250)  # so that clusters span blocks
    people, rng = mode.model.data.person_data, np.random.default_rng(0)
    design = Design.create(people[["age"]].to_numpy().round() / 2 - 5, np.arange(len(people)) % 3)
    return LatentRegression.from_scorer(
        create_scorer(mode.estimates), design, rng.uniform(0.5, 1.5, len(people))
    )


def test_derivatives_match_finite_differences(regression):
    point = regression.mode.coefficients
    vector, derivatives = np.append(*point), regression._compute_derivatives(point)

    def compute_total(x):
        return compute_log_likelihood(regression, x)

    assert derivatives.log_likelihood == pytest.approx(compute_total(vector))
    np.testing.assert_allclose(
        np.append(*derivatives.gradient), compute_gradient(compute_total, vector), atol=1e-4
    )
    np.testing.assert_allclose(
        regression.compute_person_scores().sum(axis=0), derivatives.gradient.fixed, atol=1e-8
    )
    cross = np.vstack(derivatives.cross_information)
    information = np.block(
        [
            [derivatives.fixed_information, cross.T],
            [cross, linalg.block_diag(*derivatives.cluster_information)],
        ]
    )
    direction = 1e-4 * np.random.default_rng(1).normal(size=len(vector))
    change = compute_gradient(compute_total, vector - direction) - compute_gradient(
        compute_total, vector + direction
    )
    np.testing.assert_allclose(information @ direction, change / 2, atol=1e-5)


def test_item_step_predicts_the_mode_under_other_item_parameters(regression):
    probability = regression.values["probability"] + 0.01
    [step] = regression.compute_item_steps(probability[None])
    values = {**regression.values, "probability": probability}
    refitted = LatentRegression(regression.model, values, regression.design, regression.weights)
    change = refitted.mode.coefficients.fixed - regression.mode.coefficients.fixed
    assert np.linalg.norm(step.fixed - change) < 0.25 * np.linalg.norm(change)
