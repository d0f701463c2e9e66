"""Plots, feedback and predictions of a fit in which each person has their own prior."""

import numpy as np
import pytest
from scipy import special

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.person_specific import COEFFICIENTS, PersonSpecificProportions
from tests import oracle


@pytest.fixture(scope="module")
def priors_and_fit(mode, data):
    """Four draws of the mode's items, with a covariate that shifts the log odds of each profile."""
    rng, population = np.random.default_rng(1), mode.model.structural
    matrix, prior_index = rng.normal(size=(data.n_persons, 2)), rng.permutation(data.n_persons)
    structural = PersonSpecificProportions(
        population.name,
        population.space,
        population.priors,
        data.n_persons,
        population=population,
        design=PersonDesign.from_data(matrix, prior_index, data),
    )
    coefficients = rng.normal(size=(2, 8))
    priors = special.softmax(matrix[prior_index] @ coefficients, axis=1)
    probability = mode.estimates.values["probability"][0].clip(1e-6, 1 - 1e-6)
    values = {"probability": probability, "proportions": priors.mean(axis=0), COEFFICIENTS: coefficients}
    records = {name: np.broadcast_to(value, (1, 4, *value.shape)) for name, value in values.items()}
    model = mode.model.with_structure(structural)
    return priors, cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="pymc", tune=0))


def test_predictions_and_accuracy_equal_enumeration(priors_and_fit, data):
    priors, fit = priors_and_fit
    group_index = fit.model.measurement.latent_groups.index_by_profile
    success_probability = fit.estimates.values["probability"][0][group_index]
    joint = priors * oracle.compute_likelihoods(data.scores, success_probability.T)
    posterior = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(fit.predict(), posterior @ success_probability, atol=1e-9)
    table = np.eye(8)[posterior.argmax(axis=1)].T @ posterior / len(posterior)
    row = fit.reliability().loc["profile"]
    assert row["accuracy"] == pytest.approx(np.trace(table))
    assert row["consistency"] == pytest.approx((table**2 / table.sum(axis=0)).sum(), abs=0.01)  # simulated


def test_selected_persons_keep_their_priors(priors_and_fit, data, render_page):
    _, fit = priors_and_fit
    expected = fit.persons().loc["pupil-7", list(data.q.attributes)].to_numpy(float)
    np.testing.assert_allclose(fit.plot.person("pupil-7").axes[0].lines[1].get_xdata(), expected)
    assert "pupil-9" in render_page(fit, cdm.feedback, ids=["pupil-9", "pupil-7"]).text
    with pytest.raises(cdm.InputError, match="that of a new person is unknown"):
        fit.plot.person("pupil-7", data.responses.head(10))
