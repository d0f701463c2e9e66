"""Expected scores and attribute correlations, against enumeration of the profiles and the scores."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayescdm as cdm
from bayescdm.correlations import solve_tetrachoric
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.spec.model import Model
from bayescdm.spec.structural.dirichlet import DirichletStructure
from tests import oracle

Q = pd.DataFrame(
    {
        "item": list("aaabbcdefg"),
        "step": [1, 2, 3, 1, 2, 1, 1, 1, 1, 1],
        "x": [1, 0, 1, 0, 1, 1, 1, 0, 0, 1],
        "y": [0, 1, 1, 1, 0, 0, 0, 1, 1, 1],
    }
)


def simulate_incomplete_data(q=Q, n_persons=200, **truth):
    responses = cdm.simulate(q, n_persons, random_seed=1, **truth)[0].responses
    responses = responses.mask(np.random.default_rng(1).random(responses.shape) < 0.3)
    responses.iloc[0] = pd.NA
    return cdm.Assessment(responses, q)


def draw_from_prior(model, n_draws=6):
    """Prior draws differ widely, so averaging in the wrong order would show."""
    rng = np.random.default_rng(1)
    draws = [model.spec.draw_prior(rng) for _ in range(n_draws)]
    records = {name: np.array([[draw[name] for draw in draws]]) for name in draws[0]}
    return cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="gibbs", tune=0))


def enumerate_predictions(data, success_probability, class_prior):
    """Sum over classes and scores, given (D, S, C) probabilities and priors that broadcast to (D, N, C)."""
    q = data.q
    joint = oracle.compute_likelihoods(q.compute_outcomes(data.scores), success_probability) * class_prior
    expected = np.zeros((len(joint), joint.shape[2], len(q.items)))
    for item, max_score in enumerate(q.max_scores):
        for score in range(1, max_score + 1):
            outcomes = q.compute_outcomes(np.where(np.arange(len(q.items)) == item, score, -1)[None])
            expected[..., item] += score * oracle.compute_likelihoods(outcomes, success_probability)[:, 0]
    return (joint / joint.sum(axis=2, keepdims=True) @ expected).mean(axis=0)


def get_success_probability(fit):
    return fit.estimates.values["probability"][:, fit.model.measurement.latent_groups.index_by_profile.T]


def solve_with_scipy(proportions, profiles):
    """Find the tetrachoric correlation of the two columns of ``profiles``."""
    thresholds, both = special.ndtri(proportions @ profiles), proportions @ profiles.all(axis=1)
    return optimize.brentq(
        lambda r: stats.multivariate_normal.cdf(thresholds, cov=[[1, r], [r, 1]]) - both, -0.9999, 0.9999
    )


@pytest.fixture(scope="module")
def data():
    return simulate_incomplete_data(proportions=[0.35, 0.1, 0.2, 0.35])


@pytest.fixture(scope="module")
def posterior(data):
    return draw_from_prior(cdm.GDINA(data, structure="saturated"))


@pytest.fixture(scope="module")
def mode(data):
    return cdm.GDINA(data).find_mode(random_seed=1, cores=1)


@pytest.mark.parametrize("name", ["posterior", "mode"])
def test_predictions_equal_enumeration(request, name, data):
    fit = request.getfixturevalue(name)
    success_probability = get_success_probability(fit).clip(1e-15, 1 - 1e-15)
    expected = enumerate_predictions(data, success_probability, fit.estimates.values["proportions"][:, None])
    predictions = fit.predict()
    assert predictions.index.equals(data.persons)
    assert list(predictions.columns) == list("abcdefg")
    np.testing.assert_allclose(predictions, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["posterior", "mode"])
def test_a_fit_without_responses_predicts_new_persons_and_has_correlations(request, name, data, tmp_path):
    fit = request.getfixturevalue(name)
    fit.save(tmp_path / "fit.nc", responses=False)
    loaded = cdm.load(tmp_path / "fit.nc")
    new = data.responses.iloc[9:3:-1, ::-1]
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict().iloc[9:3:-1])
    pd.testing.assert_frame_equal(loaded.correlations(), fit.correlations(), atol=1e-6)
    with pytest.raises(cdm.InputError, match="without its responses"):
        loaded.predict()


def test_partial_mastery_predictions_equal_a_sum_over_a_fine_grid(data):
    model, mu, cov = cdm.CAPDINA(data), np.array([0.3, -0.4]), np.array([[1.5, 0.6], [0.6, 0.8]])
    values = model.measurement.draw_prior(np.random.default_rng(1)) | {"mu": mu, "cov": cov}
    records = {name: value[None, None] for name, value in values.items()}
    fit = cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="hmc", tune=0))
    probits = np.stack(np.meshgrid(*[np.linspace(-6, 6, 61)] * 2), axis=-1).reshape(-1, 2)
    capability = (special.ndtr(probits) ** Q[["x", "y"]].to_numpy()[:, None]).prod(axis=2)
    guess, slip = (fit.items()[[name]].to_numpy() for name in ("guess", "slip"))
    expected = enumerate_predictions(
        data, (guess + (1 - slip - guess) * capability)[None], stats.multivariate_normal.pdf(probits, mu, cov)
    )
    np.testing.assert_allclose(fit.predict(), expected, atol=2e-3)
    assert fit.correlations().iloc[0, :3].tolist() == ["x", "y", pytest.approx(0.6 / 1.2**0.5)]


def test_predictions_over_many_profiles_are_near_enumeration():
    data = simulate_incomplete_data(np.tile(np.eye(11), (2, 1)), 40)
    fit = draw_from_prior(cdm.DINA(data, structure="independent"))
    values = fit.estimates.values
    # Draws with an SD of about .03, as a posterior from a few hundred persons has.
    values = {name: 0.88 * draws[:1] + 0.12 * draws for name, draws in values.items()}
    fit = cdm.Posterior(replace(fit.estimates, values=values))
    expected = enumerate_predictions(data, get_success_probability(fit), values["proportions"][:, None])
    np.testing.assert_allclose(fit.predict(), expected, atol=0.01)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReversedStructure(DirichletStructure):
    """Every third person has the proportions in reverse order."""

    def compute_prior_index(self, data):
        return (np.arange(data.n_persons) % 3 == 0).astype(np.int64)

    def compute_class_priors(self, values):
        return np.array([values["proportions"], values["proportions"][::-1]])


def test_predictions_and_correlations_use_each_persons_prior(posterior, data):
    spec = posterior.model.spec
    structural = ReversedStructure("reversed", spec.space, spec.structural.priors, 0, has_dirichlet=True)
    fit = cdm.Posterior(replace(posterior.estimates, model=Model(replace(spec, structural=structural), data)))
    proportions = fit.estimates.values["proportions"][:, None]
    priors = np.where(np.arange(data.n_persons)[:, None] % 3 == 0, proportions[..., ::-1], proportions)
    expected = enumerate_predictions(data, get_success_probability(fit), priors)
    np.testing.assert_allclose(fit.predict(), expected, atol=1e-9)
    draws = [solve_with_scipy(prior, oracle.enumerate_profiles(2)) for prior in priors.mean(axis=1)]
    assert fit.correlations()["estimate"].item() == pytest.approx(np.mean(draws), abs=1e-4)


def test_posterior_correlations_summarize_each_draws_tetrachoric_correlation():
    fit = draw_from_prior(cdm.DINA(simulate_incomplete_data(np.eye(3), 20), structure="saturated"))
    table, profiles = fit.correlations(prob=0.5), oracle.enumerate_profiles(3)
    assert list(table["attribute"] + table["other_attribute"]) == ["A1A2", "A1A3", "A2A3"]
    for row, pair in zip(table.itertuples(), [[0, 1], [0, 2], [1, 2]], strict=True):
        draws = [solve_with_scipy(draw, profiles[:, pair]) for draw in fit.estimates.values["proportions"]]
        expected = [np.mean(draws), np.std(draws, ddof=1), *np.quantile(draws, [0.25, 0.75])]
        assert [row.estimate, row.sd, row.lower, row.upper] == pytest.approx(expected, abs=1e-4)


def test_with_known_profiles_a_mode_has_pearsons_standard_error():
    counts, profiles = np.array([700, 300, 300, 700]), oracle.enumerate_profiles(2)
    q = np.tile(np.eye(2, dtype=int), (12, 1))
    is_error = np.random.default_rng(1).random((counts.sum(), len(q))) < 0.05
    data = cdm.Assessment(profiles.repeat(counts, axis=0) @ q.T ^ is_error, q)
    [row] = cdm.DINA(data).find_mode(random_seed=1, cores=1).correlations().itertuples()
    # With both base rates at one half, r = sin(pi * (agreement - 1/2)), and agreement is binomial.
    angle = np.pi * (0.7 - 0.5)
    assert row.estimate == pytest.approx(np.sin(angle), abs=1e-3)
    assert row.sd == pytest.approx(np.pi * np.cos(angle) * np.sqrt(0.7 * 0.3 / counts.sum()), rel=0.02)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-1.5, 1.5), st.floats(-1.5, 1.5), st.floats(-0.7, 0.7))
def test_the_tetrachoric_correlation_inverts_the_bivariate_normal(h, k, correlation):
    both = stats.multivariate_normal.cdf([h, k], cov=[[1, correlation], [correlation, 1]])
    actual = solve_tetrachoric(special.ndtr([h]), special.ndtr([k]), np.array([both]))
    assert actual.item() == pytest.approx(correlation, abs=1e-4)


def test_a_prerequisite_correlates_at_one_and_one_attribute_has_no_pairs(data):
    chain = draw_from_prior(cdm.DINA(data, hierarchy=[("x", "y")], structure="saturated"))
    assert chain.correlations().iloc[0, 2:].tolist() == [1, 0, 1, 1]
    single = draw_from_prior(cdm.DINA(simulate_incomplete_data([[1]] * 3, 20)))
    assert single.correlations().shape == (0, 6)
