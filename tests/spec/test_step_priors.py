"""Priors that differ by item or step reach every algorithm."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayescdm as cdm

Q = pd.DataFrame({"item": list("ABCC"), "step": [1, 1, 1, 2], "x": [1, 1, 0, 1], "y": [0, 1, 1, 1]})
PRIORS = cdm.Priors(
    slip={("C", 2): (3, 30), "C": (8, 20)}, guess={"A": (10, 40), "C:1": (4, 30)}, group={"B": (30, 10)}
)
SLIP_SHAPES = np.array([(1, 1), (1, 1), (8, 20), (3, 30)]).T
GUESS_SHAPES = np.array([(10, 40), (1, 1), (4, 30), (1, 1)]).T
NO_RESPONSES = cdm.Assessment(pd.DataFrame(np.nan, range(3), list("ABC")), Q)


def compute_prior_means():
    """Integrate the truncated guess prior over slip, by the midpoint rule."""
    upper = 1 - stats.beta.ppf((np.arange(4000)[:, None] + 0.5) / 4000, *SLIP_SHAPES)
    a, b = GUESS_SHAPES
    guess = a / (a + b) * stats.beta.cdf(upper, a + 1, b) / stats.beta.cdf(upper, a, b)
    return {"slip": 1 - upper.mean(axis=0), "guess": guess.mean(axis=0)}


@pytest.mark.parametrize(
    ("model_class", "rules", "sampler"),
    [
        (cdm.GDINA, "gdina", "gibbs"),
        (cdm.GDINA, "auto", "gibbs"),
        pytest.param(cdm.CAPGDINA, "acdm", "auto", marks=pytest.mark.filterwarnings("ignore:Not converged")),
        pytest.param(cdm.GDINA, "gdina", "nuts", marks=pytest.mark.slow),
    ],
)
def test_without_responses_each_step_has_its_own_prior(model_class, rules, sampler):
    model = model_class(NO_RESPONSES, rules, priors=PRIORS, monotone=False)
    values = model.sample(2000, random_seed=1, sampler=sampler).estimates.values
    for name, expected in compute_prior_means().items():
        assert values[name].mean(axis=0) == pytest.approx(expected, abs=0.02)
    if rules == "gdina":
        assert values["probability"][:, [3, 4, 9, 10]].mean(axis=0) == pytest.approx(
            [0.75, 0.75, 0.5, 0.5], abs=0.02
        )


def test_prior_draws_and_prior_sds_follow_each_step():
    measurement, rng = cdm.DINA(NO_RESPONSES, priors=PRIORS).measurement, np.random.default_rng(1)
    draws = np.array([measurement.draw_prior(rng)["probability"] for _ in range(1500)])
    for name, expected in compute_prior_means().items():
        values = measurement.derive_values({"probability": draws})[name]
        assert values.mean(axis=0) == pytest.approx(expected, abs=0.025)
    sds = measurement.estimate_prior_sds(rng)[measurement.latent_groups.full_mastery_index]
    assert sds == pytest.approx(stats.beta.std(*SLIP_SHAPES), rel=0.01)


def test_a_mode_adds_the_pseudo_counts_of_that_item_alone():
    # Thirty error-free items reveal the attribute, so the mode of the other two is a Beta mode.
    is_master, is_passed = np.repeat([0, 1], 50), np.r_[np.arange(50) < 10, np.arange(50) < 40]
    data = cdm.Assessment(np.column_stack([is_passed] * 2 + [is_master] * 30), np.ones((32, 1)))
    priors = cdm.Priors(slip={"I1": (21, 31)}, guess={"I2": (2, 50)})
    values = cdm.DINA(data, priors=priors).find_mode(random_seed=1).estimates.point_estimate
    assert values["slip"][:2] == pytest.approx([30 / 100, 10 / 50], abs=1e-3)
    assert values["guess"][:2] == pytest.approx([10 / 50, 11 / 100], abs=1e-3)


@pytest.mark.parametrize(("guess", "slip"), [((2, 2), (1, 1)), ((3, 7), (7, 3)), ({"A": (2, 8)}, (1, 1))])
def test_pymc_starts_inside_the_support_where_the_prior_means_sum_to_one(guess, slip):
    built = cdm.DINA(NO_RESPONSES, priors=cdm.Priors(guess=guess, slip=slip), structure="saturated").build()
    assert np.abs(built.initial_point()["guess_interval__"]).max() < 1


def test_the_priors_are_printed_and_saved(tmp_path):
    model = cdm.DINA(cdm.simulate(Q, 100, random_seed=1)[0], priors=PRIORS)
    assert "slip ~ Beta(1, 1) (but Beta(8, 20) for C:1 and Beta(3, 30) for C:2)" in repr(model)
    model.find_mode(random_seed=1).save(tmp_path / "fit.nc")
    assert cdm.load(tmp_path / "fit.nc").model.priors == PRIORS
    assert "<i>" not in cdm.Priors(slip={"<i>": (1, 2)})._repr_html_()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"slip": {"D": (2, 5)}}, "slip prior names the item 'D'"),
        ({"guess": {("C", 3): (2, 5)}}, "whose steps are 1 to 2"),
        ({"guess": {("C", "last"): (2, 5)}}, "an item or a pair"),
        ({"slip": {"A": 0.2}}, r"slip\['A'\]=0.2"),
        ({"shares": {"A": 2}}, "Only slip, guess and group"),
    ],
)
def test_an_invalid_entry_is_named(keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.DINA(NO_RESPONSES, priors=cdm.Priors(**keywords))
