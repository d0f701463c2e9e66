import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.person_specific import COEFFICIENTS, PersonSpecificProportions
from tests.subgroup_cases import ATTRIBUTES


def compute_slope(values, x):
    """The slope of the mean attribute on ``x``, over all draws."""
    return np.polyfit(x, np.reshape(values, (-1, len(x), 3)).mean(axis=(0, 2)), 1)[0]


def select_persons(data, rows, **columns):
    return data.responses.join(data.person_data).assign(**columns).iloc[rows].reset_index(drop=True)


@pytest.mark.parametrize("is_new", [False, True])
def test_conditioning_removes_the_attenuation_of_a_slope(sample, mode, is_new):
    age, responses = (
        sample.data.person_data["age"],
        select_persons(sample.data, slice(None)) if is_new else None,
    )
    expected = compute_slope(sample.attributes, age)
    conditioned, plain = (
        mode.plausible_values(5, responses, condition_on=choice, random_seed=1) for choice in (True, False)
    )
    assert compute_slope(conditioned[ATTRIBUTES].to_numpy(), age) == pytest.approx(expected, rel=0.03)
    assert compute_slope(plain[ATTRIBUTES].to_numpy(), age) < 0.95 * expected
    assert set(conditioned.attrs["conditioned_on"]) == {"gender", "age", "language", "school"}
    assert "Conditioned on gender" in conditioned._repr_html_()
    assert "Conditioned on no person column" in repr(plain)


def test_unusable_columns_are_skipped_and_untidy_ones_are_used(sample, mode):
    data, rng = sample.data, np.random.default_rng(0)
    total, age = data.scores.sum(axis=1), data.person_data["age"]
    skipped = {
        "ids or free text": {
            "comment": [f"text {row}" for row in range(1200)],
            "seat": rng.permutation(1200),
        },
        "survey design": {"TOTWGT": rng.uniform(1, 3, 1200), "jk_zone": rng.integers(9, size=1200)},
        "constant": {"year": 2011, "empty": np.nan},
        "neither numbers nor levels": {"date": pd.date_range("2020-01-01", periods=1200)},
        "a function of the responses": {
            "percent": 100 * total / 18,
            "mark": np.array(list("CAB"))[np.searchsorted([7, 12], total)],
            "passed_part": data.scores[:, :7].sum(axis=1) > 3,
            "earlier_score": mode.persons()["carry"],
        },
    }
    used = {
        "months": 12 * age,
        "income": rng.lognormal(size=1200).round(2),
        "district": rng.integers(25, size=1200),
    }
    columns = data.person_data.assign(
        **used, **{name: x for group in skipped.values() for name, x in group.items()}
    )
    columns.loc[::7, ["gender", "income", "school"]] = np.nan
    table = mode.plausible_values(1, cdm.Assessment.from_scores(data.scores, data.q, person_data=columns))
    assert table.attrs["skipped"] == {name: reason for reason, group in skipped.items() for name in group}
    assert set(table.attrs["conditioned_on"]) == {*data.person_data, *used}
    assert compute_slope(table[ATTRIBUTES].to_numpy(), age) == pytest.approx(
        compute_slope(sample.attributes, age), rel=0.1
    )


def test_a_selection_of_columns_adds_to_the_models_own(mode, named):
    assert mode.plausible_values(1, condition_on="age").attrs["conditioned_on"] == ["age"]
    assert named.plausible_values(1, condition_on=False).attrs["conditioned_on"] == [
        "gender",
        "age",
        "language",
        "school",
    ]
    assert mode.plausible_values(1, random_seed=1).equals(mode.plausible_values(1, random_seed=1))
    for choice, message in ("height", "no person column 'height'"), (3, "condition_on has the type int"):
        with pytest.raises(cdm.InputError, match=message):
            mode.plausible_values(condition_on=choice)


def test_a_few_new_persons_use_only_the_models_own_columns(sample, mode, named):
    few = select_persons(sample.data, slice(8))
    assert mode.plausible_values(1, few).attrs["skipped"]["age"] == "fewer than 50 persons"
    assert len(named.plausible_values(1, few).attrs["conditioned_on"]) == 4
    table = named.plausible_values(1, few.assign(school="new"))
    assert not table.attrs["conditioned_on"]
    assert "does not know" in table.attrs["skipped"]["school"]


def test_a_column_that_determines_the_booklet_is_used(sample, mode):
    grade = np.arange(1200) % 2
    scores = np.where(np.arange(18) < 9 * grade[:, None], -1, sample.data.scores)
    columns = pd.DataFrame({"grade": grade, "points": scores.clip(0).sum(axis=1)})
    table = mode.plausible_values(1, cdm.Assessment.from_scores(scores, sample.data.q, person_data=columns))
    assert table.attrs["conditioned_on"] == ["grade"]


def test_noise_columns_leave_weakly_measured_attributes_as_they_are():
    data, rng = cdm.datasets.fraction(), np.random.default_rng(0)
    columns = pd.DataFrame({"g": rng.integers(2, size=536), "x": rng.normal(size=536)})
    model = cdm.DINA(cdm.Assessment.from_scores(data.scores, data.q, person_data=columns))
    fit, names = model.find_mode(starts=1, cores=1, random_seed=1), list(data.q.attributes)
    rates, shares = fit.base_rates()["estimate"], columns["g"].value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(shares.to_numpy() @ fit.base_rates(by="g")["estimate"].unstack(), rates)
    assert (fit.plausible_values(10, random_seed=1)[names].mean() - rates).abs().median() < 0.02


def test_a_users_own_priors_count_as_predictors(sample, mode):
    """The prior that was specified in PyMC depends on age, which is not among the conditioning columns."""
    data, population = sample.data, mode.model.structural
    age, profiles = data.person_data["age"].to_numpy(), population.space.profiles
    design = PersonDesign.from_data(np.column_stack([np.ones(1200), age - 10]), np.arange(1200), data)
    structural = PersonSpecificProportions(
        population.name, population.space, population.priors, 1200, population=population, design=design
    )
    values = {name: mode.estimates.values[name][0] for name in ("probability", "proportions")}
    values[COEFFICIENTS] = np.array([np.log(values["proportions"]), 0.5 * profiles.sum(axis=1)])
    records = {name: np.broadcast_to(value, (1, 4, *value.shape)) for name, value in values.items()}
    model = mode.model.with_structure(structural)
    fit = cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="pymc", tune=0))
    drawn = fit.plausible_values(condition_on="gender", random_seed=1)[ATTRIBUTES].to_numpy()
    assert compute_slope(drawn, age) == pytest.approx(compute_slope(sample.attributes, age), rel=0.03)
    np.testing.assert_allclose(fit.contrasts("gender")["estimate"], mode.contrasts("gender")["estimate"])
