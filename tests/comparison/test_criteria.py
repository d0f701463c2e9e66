from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from bayescdm.comparison import criteria
from bayescdm.inference.mcmc.draws import Draws
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

Q = np.vstack([np.eye(2), np.eye(2), np.ones((4, 2))])


@pytest.fixture(scope="module")
def fits():
    responses = cdm.simulate(Q, 400, rules="dino", random_seed=1)[0].responses
    data = cdm.Assessment(responses.mask(np.random.default_rng(1).random(responses.shape) < 0.1), Q)
    return {rule: cdm.GDINA(data, rule).sample(400, random_seed=1) for rule in ("dina", "dino", "gdina")}


def test_ecpe_matches_the_reference(ecpe_posterior):
    fit = ecpe_posterior
    actual = [fit.dic().deviance, fit.waic().deviance, fit.loo().deviance]
    assert actual == pytest.approx([85806.0, 85808.6, 2 * 42904.5], abs=3)
    assert [fit.dic().p, fit.loo().p] == pytest.approx([60.9, 63.6], abs=2)


def test_thinned_draws_give_the_criteria_of_all_draws(ecpe_posterior, monkeypatch):
    monkeypatch.setattr(criteria, "_MIN_THINNED_PERSONS", 0)
    actual, expected = (
        criteria.compute_criteria(replace(ecpe_posterior.estimates))["loo"],
        ecpe_posterior.loo(),
    )
    assert actual.elpd == pytest.approx(expected.elpd, abs=0.5)
    # Without the control variate, the root mean square error is sqrt(p / persons / 250), or 0.009.
    assert 0 < np.std(actual.elpd_i - expected.elpd_i) < 0.003
    assert actual.n_high_k == 0


def test_the_log_likelihood_and_the_criteria_equal_enumeration(fits):
    fit = fits["gdina"]
    model, values = fit.model, fit.estimates.values
    outcomes = model.q.compute_outcomes(model.data.scores)
    group_index = model.measurement.latent_groups.index_by_profile.T
    conditional = oracle.compute_likelihoods(outcomes, values["probability"][:, group_index])
    joint = conditional * values["proportions"][:, None]
    loglik = np.log(joint.sum(axis=2))
    plug_in = oracle.compute_likelihoods(outcomes, values["probability"].mean(axis=0)[group_index])
    at_mean = np.log(plug_in @ values["proportions"].mean(axis=0)).sum()

    np.testing.assert_allclose(
        fit.add_log_likelihood().log_likelihood["responses"].values.reshape(loglik.shape), loglik
    )
    assert fit.dic().deviance == pytest.approx(-4 * loglik.sum(axis=1).mean() + 2 * at_mean)
    assert fit.waic().elpd == pytest.approx(
        (np.log(np.exp(loglik).mean(axis=0)) - loglik.var(axis=0, ddof=1)).sum()
    )
    mean_deviance = (
        -2 * (joint / joint.sum(axis=2, keepdims=True) * np.log(conditional)).sum(axis=(1, 2)).mean()
    )
    assert fit.conditional_dic().deviance - fit.conditional_dic().p == pytest.approx(mean_deviance, abs=1)


def test_the_comparison_equals_arviz(fits):
    actual = cdm.compare(fits)
    expected = az.compare({name: fit.add_log_likelihood() for name, fit in fits.items()}, round_to="none")
    assert list(actual.index) == list(expected.index)
    for column, arviz_column in {
        "elpd_loo": "elpd",
        "p_loo": "p",
        "se": "se",
        "dse": "dse",
        "weight": "weight",
    }.items():
        assert actual[column].to_numpy() == pytest.approx(expected[arviz_column].to_numpy(), abs=0.05), column


def test_the_verdict_says_whether_the_best_is_clearly_best(fits):
    assert (
        cdm.compare({name: fits[name] for name in ("dina", "dino")})
        .attrs["verdict"]
        .startswith("dino is clearly best")
    )
    repeated = fits["dino"].model.sample(random_seed=2)
    assert "not clearly" in cdm.compare({"a": repeated, "b": fits["dino"]}).attrs["verdict"]


def test_persons_are_matched_by_id_and_other_responses_are_rejected(fits):
    fit = fits["dino"]
    responses, q = fit.model.data.responses, fit.model.data.q
    shuffled = cdm.GDINA(cdm.Assessment(responses[::-1], q), "dino").sample(random_seed=1)
    assert cdm.compare({"a": fit, "b": shuffled})["dse"].max() < 0.5
    assert (
        cdm.agreement(
            {"a": fit.model.find_mode(random_seed=1), "b": shuffled.model.find_mode(random_seed=1)}
        )["profile"].item()
        == 1
    )
    for changed in (responses[1:], responses.fillna(0)):
        with pytest.raises(cdm.InputError, match="same responses"):
            cdm.compare({"a": fit, "b": cdm.DINA(cdm.Assessment(changed, q)).sample(50, random_seed=1)})
    with pytest.raises(cdm.InputError, match="is a mode"):
        cdm.compare({"a": fit, "b": fit.model.find_mode(random_seed=1)})


def test_weighted_fits_are_not_ranked(fits):
    data = fits["dina"].model.data
    weighted = cdm.Assessment(data.responses, data.q, weights=np.linspace(1, 2, data.n_persons))
    modes = {rule: cdm.GDINA(weighted, rule).find_mode(starts=1) for rule in ("dina", "dino")}
    with pytest.raises(cdm.InputError, match="does not apply with survey weights"):
        cdm.compare(modes)


def test_a_person_with_no_responses_has_an_elpd_of_zero():
    responses = cdm.simulate(Q, 100, random_seed=1)[0].responses
    responses.iloc[3] = pd.NA
    assert cdm.DINA(cdm.Assessment(responses, Q)).sample(random_seed=1).loo().elpd_i.iloc[3] == pytest.approx(
        0
    )


@pytest.mark.parametrize("sd", [1, 3, 10])
@pytest.mark.parametrize("n_attributes", [1, 3, 5, pytest.param(8, marks=pytest.mark.slow)])
def test_integration_is_accurate_and_states_its_error(n_attributes, sd):
    """With one factor behind the attributes and one attribute per item, the integral is exact on a grid."""
    cov, q = sd**2 * (0.6 + 0.4 * np.eye(n_attributes)), np.tile(np.eye(n_attributes), (4, 1))
    data, truth = cdm.simulate(q, 500, mu=0.2 * sd, cov=cov, guess=0.15, slip=0.15, random_seed=1)
    grid = np.linspace(-6, 6, 601)
    weights = special.softmax(-(grid**2) / 2)
    success = 0.15 + 0.7 * special.ndtr(sd * (0.2 + np.sqrt(0.6) * grid[:, None] + np.sqrt(0.4) * grid))
    conditional = np.array([success**score * (1 - success) ** (4 - score) @ weights for score in range(5)])
    exact = -2 * np.log(conditional[data.scores @ q.astype(int)].prod(axis=1) @ weights).sum()
    values = {name: np.repeat(value[None], 50, axis=0) for name, value in truth.values.items()}
    draws = Draws(model=cdm.CAPDINA(data), values=values, seed=0, sampler="hmc", n_chains=1, tune=0)
    loo = cdm.Posterior(draws).loo()
    assert abs(loo.deviance - exact) < min(1.5, 0.05 + 4 * loo.integration_error)
