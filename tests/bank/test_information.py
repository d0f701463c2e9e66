import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescdm as cdm
from bayescdm.reporting.sections.information import build_sections
from tests.bank_cases import create_posterior, enumerate_scores, list_profiles

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"


def compute_fisher_matrix(fit, item, mastery, delta=1e-5):
    """The covariance of the score function, by central differences of the scores' log probabilities."""
    shifts = delta * np.eye(len(mastery))
    upper, lower = (np.log(enumerate_scores(fit, item, mastery + sign * shifts)) for sign in (1, -1))
    gradient = (upper - lower) / (2 * delta)
    return gradient.T @ (enumerate_scores(fit, item, mastery[None]) * gradient)


def test_cdi_matches_r_cdm(ecpe_mode):
    """The reference is `cdi.kli` of CDM 8.2-6, at R GDINA's estimates.

    Its overall index weights by the Hamming distance, so its KLI array was averaged with the inverse.
    It adds 1e-7 to each probability, which matters for E12, where one is 1e-4.
    """
    expected = pd.read_csv(REFERENCE_DIRECTORY / "cdm/ecpe_cdi.csv", index_col="item")
    probability = pd.read_csv(REFERENCE_DIRECTORY / "gdina/ecpe_steps.csv")["probability"].to_numpy()
    estimates = ecpe_mode.estimates
    fit = cdm.Mode(replace(estimates, values={**estimates.values, "probability": probability[None]}))
    np.testing.assert_allclose(
        fit.information("cdi"), expected.drop(columns="glob_item_disc"), rtol=2e-4, atol=2e-6
    )


@pytest.mark.parametrize("name", ["credit", "hierarchical"])
def test_cdi_and_mutual_information_equal_their_definitions(request, name):
    fit = request.getfixturevalue(name)
    (profiles, proportions), cdi, mutual = list_profiles(fit), fit.information("cdi"), fit.information()
    first, second = np.array(list(itertools.permutations(range(len(profiles)), 2))).T
    differs = profiles[first] != profiles[second]
    weights = [1 / differs.sum(axis=1), *(differs.T & (differs.sum(axis=1) == 1))]
    for item in fit.model.q.items:
        probability = enumerate_scores(fit, item, profiles)
        divergence = stats.entropy(probability[:, first], probability[:, second])
        np.testing.assert_allclose(
            cdi.loc[item], [np.average(divergence, weights=w) for w in weights], atol=1e-12
        )
        joint = probability * proportions
        tables = [joint, *(joint @ np.column_stack([column, 1 - column]) for column in profiles.T)]
        expected = [special.rel_entr(t, np.outer(t.sum(axis=1), t.sum(axis=0))).sum() for t in tables]
        np.testing.assert_allclose(mutual.loc[item] * np.log(2), expected, atol=1e-12)


def test_mutual_information_under_partial_mastery_equals_monte_carlo(partial):
    mastery = special.ndtr(
        np.random.default_rng(1).multivariate_normal([0.3, 0, -0.3], 1.5 * np.eye(3) + 1, 50_000)
    )
    probability = enumerate_scores(partial, "c", mastery)
    expected = stats.entropy(probability.mean(axis=1), base=2) - stats.entropy(probability, base=2).mean()
    assert partial.information().loc["c", "overall"] == pytest.approx(expected, abs=0.005)


def test_fisher_information_equals_finite_differences(partial):
    mastery = np.array([0.2, 0.55, 0.9])
    expected = np.array(
        [np.diag(compute_fisher_matrix(partial, item, mastery)) for item in partial.model.q.items]
    )
    table = partial.information("fisher", mastery=mastery)
    np.testing.assert_allclose(table, np.column_stack([expected.sum(axis=1), expected]), rtol=1e-6, atol=1e-9)


def test_standard_errors_invert_the_information_matrix(partial):
    matrix = sum(compute_fisher_matrix(partial, item, np.array([0.2, 0.35, 0.9])) for item in "acf")
    row = partial.information_curves(list("acf"), mastery={"x": 0.2, "z": 0.9}).loc[("y", 0.35)]
    assert row.tolist() == pytest.approx([matrix[1, 1], np.sqrt(np.linalg.inv(matrix)[1, 1])], rel=1e-6)


def test_an_attribute_that_the_items_cannot_separate_has_an_infinite_standard_error(partial):
    errors = partial.information_curves(["d", "g"])["standard_error"].xs(0.5, level="degree")
    assert np.isinf(errors).to_dict() == {"x": False, "y": True, "z": True}


def test_fisher_information_is_at_the_mean_mastery_by_default(partial):
    expected = partial.information("fisher", mastery=partial.base_rates()["estimate"])
    np.testing.assert_allclose(partial.information("fisher"), expected, rtol=0.01)


def test_a_split_item_has_a_row_for_each_copy_under_the_whole_population(split):
    profiles, proportions = list_profiles(split)
    for item in "I2 (north)", "I2 (south)":
        probability = enumerate_scores(split, item, profiles).clip(1e-6)
        expected = (
            stats.entropy(probability @ proportions, base=2)
            - stats.entropy(probability, base=2) @ proportions
        )
        assert split.information().loc[item, "overall"] == pytest.approx(expected, abs=1e-4)


def test_an_attribute_named_overall_keeps_its_column():
    data, truth = cdm.simulate(pd.DataFrame({"item": ["a", "b"], "overall": [1, 1]}), 5, random_seed=1)
    fit = create_posterior(cdm.DINA(data, structure="saturated"), truth)
    assert list(fit.information()) == ["profile", "overall"]


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("credit", {"kind": "fisher"}, "requires partial mastery"),
        ("credit", {"kind": "kl"}, "Choose from mutual, cdi, fisher"),
        ("partial", {"mastery": 0.5}, "applies to kind='fisher'"),
        ("partial", {"kind": "fisher", "mastery": 1.5}, "contains 1.5"),
        ("partial", {"kind": "fisher", "mastery": {"w": 0.5}}, "names 'w'"),
    ],
)
def test_invalid_arguments_are_refused(request, name, keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        request.getfixturevalue(name).information(**keywords)


def test_the_heat_map_lists_the_named_items_by_information(credit):
    [axes] = credit.plot.information(["b", "c", "e"], kind="cdi").axes
    expected = credit.information("cdi").loc[["b", "c", "e"]].sort_values("overall", ascending=False)
    assert [label.get_text() for label in axes.get_yticklabels()] == list(expected.index)
    np.testing.assert_allclose(axes.collections[0].get_array(), expected)


def test_the_report_names_the_most_informative_items_and_plots_the_standard_errors(partial):
    [section] = build_sections(partial.estimates)
    first, second, third = partial.information()["overall"].nlargest(3).index
    assert f"tell most are {first}, {second} and {third}." in section.blocks[0]
    [axes] = section.blocks[-1].figures[0].axes
    np.testing.assert_allclose(
        axes.lines[1].get_ydata(), partial.information_curves().loc["y", "standard_error"]
    )
