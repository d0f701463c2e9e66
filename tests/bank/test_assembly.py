import itertools

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.bank import search
from bayescdm.cli import main
from tests.bank_cases import (
    compute_exact_accuracy,
    create_posterior,
    enumerate_scores,
    list_profiles,
    simulate_bank,
)


@pytest.fixture(scope="module")
def exact_accuracy(credit):
    """By form of up to four items: each attribute's accuracy, then the profile's."""
    forms = (form for size in (1, 2, 3, 4) for form in itertools.combinations(credit.model.q.items, size))
    return {form: compute_exact_accuracy(credit, form) for form in forms}


@pytest.fixture(params=["enumeration", "exchange"])
def _search_method(request, monkeypatch):
    if request.param == "exchange":
        monkeypatch.setattr(search, "_MAX_ENUMERATED_FORMS", 0)


def count_items_by_attribute(fit, items):
    return fit.model.q.to_frame().groupby("item").max().loc[list(items)].drop(columns="step").sum()


@pytest.mark.parametrize("name", ["credit", "hierarchical"])
def test_the_accuracy_of_a_short_form_is_exact(request, name):
    fit = request.getfixturevalue(name)
    table = fit.reliability(items=["f", "a", "c", "e"])
    np.testing.assert_allclose(table["accuracy"], compute_exact_accuracy(fit, "acef"))


def test_consistency_and_reliability_equal_their_definitions(credit):
    profiles, proportions = list_profiles(credit)
    first, second = (enumerate_scores(credit, item, profiles) for item in "ac")
    likelihood = (first[:, None] * second).reshape(-1, len(profiles))
    marginal, base_rates = likelihood @ proportions, proportions @ profiles
    posterior = likelihood * proportions @ profiles / marginal[:, None]
    positive_rate = likelihood.T @ (posterior > 0.5)
    table = credit.reliability(items=["a", "c"])[:-1]
    consistency = proportions @ (positive_rate**2 + (1 - positive_rate) ** 2)
    np.testing.assert_allclose(table["consistency"], consistency, atol=0.008)
    explained = marginal @ (posterior - base_rates) ** 2
    np.testing.assert_allclose(table["reliability"], explained / (base_rates * (1 - base_rates)))


@pytest.mark.slow
def test_the_simulated_accuracy_of_a_long_form_is_close_to_the_exact_one(bank):
    items = list(bank.model.q.items[:17])
    np.testing.assert_allclose(
        bank.reliability(items=items)["accuracy"], compute_exact_accuracy(bank, items), atol=0.004
    )


def test_reliability_under_partial_mastery_equals_that_of_simulated_scores(partial):
    probability = dict(
        zip(partial.estimates.coords["group"], partial.probabilities()["estimate"], strict=True)
    )
    population = {"mu": [0.3, 0, -0.3], "cov": 1.5 * np.eye(3) + 1}
    data, truth = cdm.simulate(
        partial.model.q, 20_000, rules="gdina", probability=probability, **population, random_seed=2
    )
    scores, table = (
        partial.score(data.responses[list("acf")])[list("xyz")],
        partial.reliability(items=list("acf")),
    )
    error = ((scores - truth.mastery) ** 2).mean()
    np.testing.assert_allclose(table["sem"], np.sqrt(error), atol=0.005)
    np.testing.assert_allclose(table["reliability"], 1 - error / truth.mastery.var(), atol=0.02)
    np.testing.assert_allclose(table["accuracy"], ((scores > 0.5) == (truth.mastery > 0.5)).mean(), atol=0.01)


def test_a_small_samples_mode_is_judged_under_the_posterior():
    data, _ = simulate_bank(8, 2, 25)
    mode, items = cdm.DINA(data).find_mode(random_seed=1, cores=1), list(data.q.items[:6])
    posterior = cdm.Posterior(mode.estimates.as_posterior)
    profiles, proportions = list_profiles(posterior)
    patterns = np.array(list(itertools.product([0, 1], repeat=len(items))))
    likelihood = np.prod(
        [enumerate_scores(posterior, item, profiles)[x] for item, x in zip(items, patterns.T, strict=True)],
        axis=0,
    )
    is_master = mode.score(pd.DataFrame(patterns, columns=items))[["A1", "A2"]].to_numpy() > 0.5
    expected = np.einsum("pc,c,pck->k", likelihood, proportions, is_master[:, None] == profiles)
    np.testing.assert_allclose(mode.reliability(items=items)["accuracy"][:-1], expected, atol=0.002)


@pytest.mark.usefixtures("_search_method")
@pytest.mark.parametrize("n_items", [1, 3, 4])
def test_the_best_form_equals_exhaustive_search(credit, exact_accuracy, n_items):
    expected = max(
        (form for form in exact_accuracy if len(form) == n_items), key=lambda form: exact_accuracy[form][-1]
    )
    form = credit.assemble(n_items)
    assert tuple(form.items) == expected
    np.testing.assert_allclose(form.accuracy, exact_accuracy[expected][:-1])


@pytest.mark.usefixtures("_search_method")
def test_the_best_constrained_form_equals_exhaustive_search(credit, exact_accuracy):
    feasible = [
        form
        for form in exact_accuracy
        if len(form) == 4
        and "d" in form
        and "a" not in form
        and count_items_by_attribute(credit, form)["z"] >= 3
    ]
    form = credit.assemble(4, require="d", exclude=["a"], min_per_attribute={"z": 3})
    assert tuple(form.items) == max(feasible, key=lambda form: exact_accuracy[form][-1])


@pytest.mark.usefixtures("_search_method")
def test_the_shortest_form_equals_exhaustive_search(credit, exact_accuracy):
    limit = max(accuracy[:-1].min() for form, accuracy in exact_accuracy.items() if len(form) == 3)
    for target, expected_length in (limit - 1e-6, 3), (limit + 1e-6, 4):
        form = credit.assemble(accuracy=target)
        assert len(form.items) == expected_length
        assert form.accuracy.min() >= target


@pytest.mark.usefixtures("_search_method")
def test_parallel_forms_maximize_the_worst_accuracy(credit, exact_accuracy):
    values = {form: accuracy[-1] for form, accuracy in exact_accuracy.items() if len(form) == 3}
    pairs = [pair for pair in itertools.combinations(values, 2) if set(pair[0]).isdisjoint(pair[1])]
    forms = [tuple(form.items) for form in credit.assemble(3, n_forms=2)]
    assert set(forms[0]).isdisjoint(forms[1])
    assert min(map(values.get, forms)) == max(min(map(values.get, pair)) for pair in pairs)


def test_parallel_forms_share_only_the_required_items(bank):
    forms = bank.assemble(4, n_forms=2, require="I1", min_per_attribute=2)
    counts = pd.Series([item for form in forms for item in form.items]).value_counts()
    assert counts[counts > 1].to_dict() == {"I1": 2}
    assert all(count_items_by_attribute(bank, form.items).min() >= 2 for form in forms)


def test_a_form_under_partial_mastery_maximizes_the_mean_reliability(partial):
    forms = itertools.combinations("abcef", 2)
    expected = max(forms, key=lambda form: partial.reliability(items=form)["reliability"].mean())
    assert tuple(partial.assemble(2, exclude=list("dgh")).items) == expected


@pytest.mark.slow
def test_assembled_items_beat_random_ones_by_ten_points(bank):
    rng = np.random.default_rng(1)
    tables = [bank.reliability(items=rng.choice(bank.model.q.items, 20, replace=False)) for _ in range(10)]
    random_accuracy = np.mean([table.loc["profile", "accuracy"] for table in tables])
    assert bank.assemble(20).reliability.loc["profile", "accuracy"] > random_accuracy + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_exchanges_equal_enumeration_on_random_banks(seed, monkeypatch):
    data, truth = simulate_bank(14, 3 + seed % 2, 30, seed, rules="gdina")
    fit = create_posterior(cdm.GDINA(data, structure="saturated"), truth)
    expected = fit.assemble(5).items
    monkeypatch.setattr(search, "_MAX_ENUMERATED_FORMS", 0)
    assert fit.assemble(5).items == expected


def test_a_split_item_requires_a_level_or_exclusion(split):
    for call in lambda: split.assemble(2), lambda: split.reliability(items=["I1", "I2"]):
        with pytest.raises(cdm.InputError, match=r"'I2' depend on 'region'.*dif_level='north'"):
            call()
    assert "I2" not in split.assemble(5, exclude="I2").items
    table = split.reliability(items=["I1", "I2"], dif_level="south")
    np.testing.assert_allclose(
        table["accuracy"], compute_exact_accuracy(split, ["I1", "I2 (south)"]), atol=1e-5
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "Pass either a length"),
        ({"n_items": 2, "accuracy": 0.8}, "Pass either a length"),
        ({"n_items": 0}, "n_items is 0"),
        ({"accuracy": 90}, "accuracy is 90"),
        ({"n_items": 9}, "at most 8 of the 8 available items, not 9"),
        ({"n_items": 3, "n_forms": 3}, "Each of 3 forms without overlap can have at most 2"),
        ({"accuracy": 0.6, "n_forms": 9}, "n_forms=9 exceeds the 8 available items"),
        ({"n_items": 1, "require": ["a", "b"]}, "less than the 2 items in require="),
        ({"n_items": 2, "require": "a", "exclude": "a"}, "both name 'a'"),
        ({"n_items": 2, "require": ["a", "a"]}, "names 'a' twice"),
        ({"n_items": 2, "exclude": "k"}, "exclude= names 'k', which is not an item"),
        ({"n_items": 2, "min_per_attribute": 1.5}, "contains 1.5"),
        ({"n_items": 7, "min_per_attribute": {"z": 5}}, "is 5 for 'z', but each form can have at most 4"),
        ({"n_items": 2, "min_per_attribute": 3}, "Forms of 2 items cannot meet"),
        ({"accuracy": 0.999}, "out of reach: all 8 available items"),
        ({"accuracy": 0.85, "n_forms": 4}, "out of reach: 4 forms of 2 items"),
        ({"n_items": 2, "dif_level": "north"}, "applies only to a fit with dif="),
    ],
)
def test_invalid_arguments_are_refused(credit, keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        credit.assemble(**keywords)


def test_the_command_assembles_from_a_fit_without_responses(ecpe_mode, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ecpe_mode.save("fit.nc", responses=False)
    options = "--n-items 2 --n-forms 2 --exclude E12,E20 --min-per-attribute cohesive=1 --out forms"
    assert main(["assemble", "fit.nc", *options.split()]) == 0
    forms = ecpe_mode.assemble(2, n_forms=2, exclude=["E12", "E20"], min_per_attribute={"cohesive": 1})
    assert pd.read_csv("forms/forms.csv").groupby("form")["item"].agg(list).tolist() == [
        form.items for form in forms
    ]
    written = pd.read_csv("forms/reliability.csv", index_col=["form", "attribute"])
    np.testing.assert_allclose(written.loc[2], ecpe_mode.reliability(items=forms[1]))
    assert main(["assemble", "fit.nc"]) == 2
    assert "--n-items 12" in capsys.readouterr().err
