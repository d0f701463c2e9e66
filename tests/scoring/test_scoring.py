import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescdm as cdm
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

Q = pd.DataFrame(
    {
        "item": list("aabcdefg"),
        "step": [1, 2, 1, 1, 1, 1, 1, 1],
        "x": [1, 0, 1, 1, 1, 0, 0, 1],
        "y": [0, 1, 1, 0, 0, 1, 1, 1],
    }
)


def simulate_incomplete_data(**truth):
    responses = cdm.simulate(Q, 300, random_seed=1, **truth)[0].responses
    responses = responses.mask(np.random.default_rng(1).random(responses.shape) < 0.2)
    responses.iloc[0] = pd.NA
    return cdm.Assessment(responses.set_axis([f"p{i}" for i in range(300, 0, -1)]), Q)


@pytest.fixture(scope="module")
def fit():
    return cdm.GDINA(simulate_incomplete_data(), structure="higher-order").sample(100, random_seed=1)


@pytest.fixture(scope="module")
def partial():
    return cdm.CAPDINA(simulate_incomplete_data(mu=0.3, cov=[[1, 0.5], [0.5, 1]])).find_mode(random_seed=1)


def enumerate_likelihoods(fit):
    """Return the (draws, persons, profiles) likelihoods."""
    model, group_index = fit.model, fit.model.measurement.latent_groups.index_by_profile.T
    success_probability = fit.estimates.values["probability"][:, group_index]
    return oracle.compute_likelihoods(model.q.compute_outcomes(model.data.scores), success_probability)


def test_persons_average_exact_conditional_probabilities(fit):
    joint = enumerate_likelihoods(fit) * fit.estimates.values["proportions"][:, None]
    posterior = (joint / joint.sum(axis=2, keepdims=True)).mean(axis=0)
    persons = fit.persons()
    assert persons.index.equals(fit.model.data.persons)
    assert persons[["x", "y"]].to_numpy() == pytest.approx(posterior @ oracle.enumerate_profiles(2))
    assert (
        persons["profile"].tolist() == np.array(["00", "10", "01", "11"])[posterior.argmax(axis=1)].tolist()
    )
    assert persons["profile_probability"].to_numpy() == pytest.approx(posterior.max(axis=1))


def test_abilities_equal_a_sum_over_a_fine_grid(fit):
    values, theta = fit.estimates.values, np.linspace(-6, 6, 121)
    profiles = oracle.enumerate_profiles(2)
    mastery = special.expit(values["intercept"][:, :, None] + values["slope"][:, None, None] * theta)
    joint = (
        enumerate_likelihoods(fit)
        @ oracle.compute_likelihoods(profiles, mastery.clip(1e-15, 1 - 1e-15))
        * stats.norm.pdf(theta)
    )
    assert fit.persons()["theta"].to_numpy() == pytest.approx(
        (joint @ theta / joint.sum(axis=2)).mean(axis=0), abs=2e-3
    )


@pytest.mark.parametrize("name", ["fit", "partial"])
def test_a_person_with_no_responses_gets_the_base_rates(name, request):
    fit = request.getfixturevalue(name)
    person = fit.persons().iloc[0]
    assert person[["x", "y"]].tolist() == pytest.approx(fit.base_rates()["estimate"].tolist(), abs=1e-3)
    assert (person["n_responses"], person["unmeasured"]) == (0, "x, y")


@pytest.mark.parametrize("name", ["fit", "partial"])
def test_a_score_does_not_depend_on_order_or_other_persons(name, request):
    fit = request.getfixturevalue(name)
    responses = fit.model.data.responses
    pd.testing.assert_frame_equal(fit.score(responses), fit.persons())
    pd.testing.assert_frame_equal(fit.score(responses.iloc[40:20:-1, ::-1]), fit.persons().iloc[40:20:-1])
    masked = responses.assign(a=pd.NA, c=pd.NA)
    pd.testing.assert_frame_equal(fit.score(responses.drop(columns=["a", "c"])), fit.score(masked))


def test_a_step_that_was_not_attempted_measures_nothing(fit):
    assert fit.score(pd.DataFrame({"a": [0, 1]}))["unmeasured"].tolist() == ["y", ""]


def test_ties_are_shown_and_never_broken_at_random():
    data, _ = cdm.simulate([[1, 0]] * 4 + [[1, 1]] * 4, 500, random_seed=1)
    first, second = (cdm.DINA(data).find_mode(random_seed=seed).persons() for seed in (1, 2))
    assert first["profile"].equals(second["profile"])
    assert first.groupby("profile")["tied_profiles"].max().to_dict() == {"00": 1, "10": 0, "11": 0}


def test_mastery_summaries_equal_those_on_a_fine_grid(partial):
    model, values = partial.model, partial.estimates.get_draw(0)
    axis = np.linspace(-9, 9, 361)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    eta = np.stack([special.ndtr(grid[:, row]).prod(axis=1) for row in model.q.required])
    success_probability = (
        values["guess"][:, None] + eta * (1 - values["slip"] - values["guess"])[:, None]
    ).clip(1e-12, 1 - 1e-12)
    joint = oracle.compute_likelihoods(model.q.compute_outcomes(model.data.scores[:30]), success_probability)
    joint *= stats.multivariate_normal(values["mu"], values["cov"]).pdf(grid)
    marginal = joint.reshape(30, len(axis), -1).sum(axis=2) / joint.sum(axis=1, keepdims=True)
    degree, cdf = special.ndtr(axis), marginal.cumsum(axis=1) - marginal / 2

    actual = partial.mastery(cutoff=0.8, prob=0.9).xs("x", level="attribute")[:30]
    assert actual["mean"].to_numpy() == pytest.approx(marginal @ degree, abs=0.002)
    assert actual["sd"].to_numpy() == pytest.approx(
        np.sqrt(marginal @ degree**2 - (marginal @ degree) ** 2), abs=0.002
    )
    assert actual["mode"].to_numpy() == pytest.approx(degree[marginal.argmax(axis=1)], abs=0.03)
    assert actual["lower"].tolist() == pytest.approx([np.interp(0.05, row, degree) for row in cdf], abs=0.005)
    assert actual["p_above"].tolist() == pytest.approx(
        [1 - np.interp(0.8, degree, row) for row in cdf], abs=0.005
    )


@pytest.mark.parametrize("name", ["fit", "partial"])
def test_plausible_values_average_to_the_scores(name, request):
    fit = request.getfixturevalue(name)
    draws = fit.plausible_values(100, random_seed=1)[["x", "y"]]
    difference = draws.groupby(level=1, sort=False).mean() - fit.persons()[["x", "y"]]
    assert difference.abs().to_numpy().max() < 0.2
    assert difference.mean().abs().max() < 0.01


def test_effects_add_up_to_the_probabilities_on_their_link(ecpe_posterior):
    draws = special.logit(ecpe_posterior.idata.posterior["probability"].sel(group=["E1|00", "E1|11"]).values)
    effects = ecpe_posterior.effects("logit").query("item == 'E1'")["estimate"]
    assert effects.tolist() == pytest.approx([draws[..., 0].mean(), 0, 0, np.diff(draws).mean()], abs=1e-9)


def test_binary_data_are_reported_as_effectively_binary(partial):
    data, _ = cdm.simulate(np.tile(np.eye(2), (8, 1)), 600, random_seed=1)
    assert cdm.CAPDINA(data).sample(60, tune=150, chains=2, random_seed=1).effectively_binary == ("A1", "A2")
    assert partial.effectively_binary == ()


def test_every_call_on_new_responses_takes_the_reading_keywords():
    data, _ = cdm.simulate([[1]] * 4, 100, partial_mastery=True, random_seed=1)
    mode, coded = cdm.CAPDINA(data).find_mode(random_seed=1), [[1, 9, 0, 1]]
    with_nan = [[1, np.nan, 0, 1]]
    assert mode.mastery(coded, missing=9).equals(mode.mastery(with_nan))
    draws = mode.plausible_values(2, coded, missing=9, random_seed=1)
    assert draws.equals(mode.plausible_values(2, with_nan, random_seed=1))
    for call in lambda: mode.plausible_values(None), lambda: mode.ppc(draws=None):
        with pytest.raises(cdm.InputError, match="is None"):
            call()
