import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.subgroups import differences
from tests.subgroup_cases import ATTRIBUTES, REQUIRED, Q, simulate_sample


def compute_sample_rates(sample, column):
    return pd.DataFrame(sample.attributes).groupby(sample.data.person_data[column].to_numpy()).mean()


def fit_mode(data):
    return cdm.DINA(data).find_mode(starts=1, cores=1, random_seed=1)


def test_rates_by_an_unnamed_column_match_the_persons_attributes(sample, mode):
    table, expected = mode.base_rates(by="Gender"), compute_sample_rates(sample, "gender")
    assert table.index.tolist() == [(level, name) for level in ("boy", "girl") for name in ATTRIBUTES]
    np.testing.assert_allclose(table["estimate"], expected.to_numpy().ravel(), atol=0.04)
    contrasts = mode.contrasts("gender", reference="girl")
    assert contrasts.columns.tolist() == ["attribute", "level", "reference", *table.columns]
    np.testing.assert_allclose(contrasts["estimate"], table["estimate"]["boy"] - table["estimate"]["girl"])
    assert (contrasts["upper"] < 0).all()
    assert mode.base_rates(0.5, by="gender")["lower"].gt(table["lower"]).all()


@pytest.mark.parametrize("is_weighted", [False, True])
def test_errors_of_observed_attributes_are_those_of_proportions(is_weighted):
    """With nearly error-free responses, the reference is the textbook variance of a (cluster) mean."""
    rng, school = np.random.default_rng(2), np.arange(2000) // 40
    attributes = rng.normal(size=(50, 1))[school] + rng.normal(size=(2000, 3)) > 0
    scores = (attributes @ REQUIRED.T == REQUIRED.sum(axis=1)) ^ (rng.random((2000, 18)) < 0.01)
    weights = rng.uniform(0.3, 3, 2000) if is_weighted else np.ones(2000)
    table = pd.DataFrame(1 * scores, columns=Q["item"].tolist()).assign(
        half=school % 2, w=weights, school=school
    )
    design = {"weights": "w", "psu": "school"} if is_weighted else {}
    result = (
        fit_mode(cdm.Assessment(table, Q, id=False, ignore=True, **design)).base_rates(by="half").loc["1"]
    )
    own = weights * (school % 2) / (weights @ (school % 2))
    influence = pd.DataFrame(own[:, None] * (attributes - own @ attributes))
    totals = influence.groupby(school).sum() if is_weighted else influence
    np.testing.assert_allclose(result["estimate"], own @ attributes, atol=0.003)
    np.testing.assert_allclose(result["sd"], np.sqrt((totals**2).sum()), rtol=0.08)


def test_schools_are_shrunken_and_follow_their_persons_attributes(sample, mode):
    table, truth = mode.base_rates(by="school"), compute_sample_rates(sample, "school")
    estimates = table["estimate"].unstack().loc[truth.index, ATTRIBUTES].to_numpy()
    assert "shrunken" in repr(table)
    assert estimates.std(axis=0).max() < truth.std().min()
    assert np.corrcoef(estimates.mean(axis=1), truth.mean(axis=1))[0, 1] > 0.8
    assert table.loc["tiny", "sd"].min() > table["sd"].drop("tiny").max()
    assert set(mode.contrasts("school")["reference"]) == {"(all)"}


def test_a_number_gives_a_contrast_per_sd_on_any_scale_and_with_missing_values(mode):
    age = mode.model.data.person_data["age"]
    table = mode.contrasts("age")
    assert table["estimate"].between(0.22, 0.32).all()  # the true slope is about .26
    np.testing.assert_allclose(mode.contrasts(12 * age + 1)["estimate"], table["estimate"], atol=1e-6)
    np.testing.assert_allclose(
        mode.contrasts(age.mask(age.index % 5 == 0))["estimate"], table["estimate"], atol=0.02
    )
    assert mode.base_rates(by=pd.qcut(age, 3))["estimate"].xs("add", level=1).is_monotonic_increasing


def test_missing_labels_and_a_level_of_one_get_rows(mode):
    column = mode.model.data.person_data["gender"].mask(np.arange(1200) < 40).mask(np.arange(1200) == 50, "x")
    table = mode.base_rates(by=column)
    assert list(table.attrs["sizes"].items())[2:] == [("x", 1), ("(missing)", 40)]
    assert (table.loc["x", "upper"] - table.loc["x", "lower"]).min() > 0.6


def test_results_are_memoized_and_repeatable(sample, mode, monkeypatch):
    table = mode.base_rates(by="gender")
    assert fit_mode(sample.data).base_rates(by="gender").equals(table)
    monkeypatch.setattr(differences, "estimate_level_rates", None)
    assert len(mode.contrasts("gender")) == 3


@pytest.mark.slow
def test_partial_mastery_rates_match_the_persons_degrees():
    x = np.arange(600) % 2
    sample = simulate_sample(0.8 * x[:, None], {"x": x}, np.random.default_rng(1), is_partial=True)
    fit = cdm.CAPDINA(sample.data).find_mode(starts=1, cores=1, random_seed=1)
    expected = compute_sample_rates(sample, "x").diff().iloc[1]
    assert fit.contrasts("x")["estimate"].mean() == pytest.approx(expected.mean(), abs=0.04)


def test_named_columns_are_read_from_the_draws_even_without_responses(named, tmp_path):
    values, table = (
        named.estimates.values,
        named.contrasts().set_index(["column", "level", "attribute"]).sort_index(),
    )
    rates, adjusted = values["subgroup_base_rate"][..., 0], values["adjusted_base_rate"][..., 0]
    expected = {
        ("gender", "girl"): rates[:, 1] - rates[:, 0],
        ("age", "+0.5 SD"): adjusted[:, 1] - adjusted[:, 0],
        ("language", "rare"): adjusted[:, 3] - adjusted[:, 2],
        ("school", "S0"): values["cluster_base_rate"][:, 0, 0] - values["base_rate"][:, 0],
    }
    for key, draws in expected.items():
        row = table.loc[(*key, "add"), ["estimate", "lower"]]
        assert row.tolist() == pytest.approx([draws.mean(), np.quantile(draws, 0.025)])
    named.save(tmp_path / "fit.nc", responses=False)
    loaded = cdm.load(tmp_path / "fit.nc")
    assert loaded.base_rates(by="gender").equals(named.base_rates(by="gender"))
    assert "adjusted for gender, language and school" in loaded.contrasts("age").attrs["note"]
    with pytest.raises(cdm.InputError, match="saved without its responses"):
        loaded.contrasts("height")


def test_coefficients_include_the_cluster_sds(named):
    table, values = named.coefficients(), named.estimates.values
    rows = table.query("attribute == 'carry'").set_index("term")["estimate"]
    assert rows.index.tolist() == ["age", "language=rare", "language=second", "language=south", "sd(school)"]
    expected = np.column_stack([values["coefficient"][..., 1], values["cluster_sd"][:, 1]]).mean(axis=0)
    np.testing.assert_allclose(rows, expected)
    assert "age is per SD" in table.attrs["note"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.base_rates(by="gendr"), "Did you mean 'gender'"),
        (lambda fit: fit.base_rates("gender"), "pass by='gender'"),
        (lambda fit: fit.base_rates(by="age"), "See contrasts"),
        (lambda fit: fit.base_rates(by=["gender"]), "not by a list"),
        (lambda fit: fit.base_rates(by=pd.Series(["a"] * 1200)), "the same value"),
        (lambda fit: fit.base_rates(by=pd.Series(["a", "b"])), "has 2 rows"),
        (lambda fit: fit.base_rates(2, by="gender"), "prob"),
        (lambda fit: fit.contrasts("gender", reference="x"), "not a level of 'gender'"),
        (lambda fit: fit.contrasts(), "names no person column"),
        (lambda fit: fit.coefficients(), "has no coefficients"),
    ],
)
def test_bad_arguments_are_rejected(mode, call, message):
    with pytest.raises(cdm.InputError, match=message):
        call(mode)
