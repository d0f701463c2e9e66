from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from bayescdm.inference.optimization.binary import BinaryObjective
from bayescdm.inference.optimization.search import create_optimum
from bayescdm.multiple_testing import adjust_p_values
from tests.mode_cases import (
    REFERENCE_DIRECTORY,
    Q,
    create_binary_model,
    find_unconstrained_mode,
    load_dataset,
    simulate_data,
)

WALD_TESTS = [
    f"wald-{kind}-{scope}" for kind in ("opg", "louis", "sandwich") for scope in ("complete", "incomplete")
]
REDUCED_RULES = ("dina", "dino", "acdm", "llm", "rrum")


@cache
def find_small_mode(n_persons=1500):
    return create_binary_model(simulate_data(n_persons)).find_mode(prior=False, random_seed=1)


@pytest.mark.parametrize("name", ["ecpe", "seq_k5"])
@pytest.mark.parametrize("prior", [False, True])
def test_statistics_match_r_gdina(name, prior):
    mode = create_binary_model(load_dataset(name)).find_mode(prior=prior, random_seed=1)
    reference = pd.read_csv(REFERENCE_DIRECTORY / "gdina" / f"{name}_tests.csv").rename(
        columns={"statistic": "r"}
    )
    table = cdm.select_rules(mode, test="all").table
    merged = table.merge(reference)
    # R keeps probabilities 0.0001 from 0 and 1, which shifts every statistic a little and those of that
    # step more. Its refits of ECPE stop before they converge.
    tolerance = np.where(merged["note"].str.contains("boundary"), 0.01, 0.0025)
    tolerance[(merged["test"] == "lr") & (name == "ecpe")] = 0.2
    assert len(merged) == len(reference) == len(table) / 2
    np.testing.assert_array_less(np.abs(merged["statistic"] - merged["r"]), tolerance)
    assert table["p_value"].to_numpy() == pytest.approx(stats.chi2.sf(table["statistic"], table["df"]))


def test_the_default_recovers_the_true_rules():
    selection = cdm.select_rules(create_binary_model(load_dataset("seq_k5")).find_mode(random_seed=1))
    truth = pd.read_csv(REFERENCE_DIRECTORY / "simulated" / "seq_k5_true_rules.csv")
    assert len(selection.decisions.merge(truth)) == len(truth)
    assert not selection.decisions["undecided"].any()
    assert list(selection.model.rules.values()) == list(selection.decisions["rule"])
    scores = pd.DataFrame(selection.model.data.scores, columns=selection.model.q.items)
    assert selection.table.query("item == 'I15'")["attempts"].tolist() == [(scores["I15"] >= 2).sum()] * 3
    comparison = selection.comparison
    assert comparison["df"] == 173 - selection.chosen.n_parameters
    assert comparison["p_value"] > 0.05
    assert comparison["bic_chosen"] == pytest.approx(
        selection.chosen.n_parameters * np.log(2000) - 2 * selection.chosen.loglik
    )
    refit = selection.model.find_mode(prior=False, random_seed=1)
    assert comparison["statistic"] == pytest.approx(
        2 * (find_unconstrained_mode("seq_k5").loglik - refit.loglik), abs=0.01
    )


def test_lr_equals_an_independent_fit_of_each_reduced_model():
    mode = find_small_mode()
    for row in cdm.select_rules(mode, rules=REDUCED_RULES).table.itertuples():
        reduced = create_binary_model(mode.model.data, {(row.item, row.step): row.rule}).find_mode(
            prior=False, starts=1
        )
        assert row.statistic == pytest.approx(2 * (mode.loglik - reduced.loglik), abs=0.002)
        assert row.df == mode.n_parameters - reduced.n_parameters


@pytest.mark.parametrize(
    ("rule", "link", "inverse_derivative"),
    [("llm", lambda p: np.log(p / (1 - p)), lambda p: p * (1 - p)), ("rrum", np.log, lambda p: p)],
)
def test_wald_on_a_link_is_the_squared_z_of_the_interaction(rule, link, inverse_derivative):
    mode = find_small_mode()
    is_in_step = mode.model.measurement.latent_groups.step_index == Q.step_labels.index("I11")
    p, signs = mode.estimates.values["probability"][0, is_in_step], np.array([1, -1, -1, 1])
    table = cdm.select_rules(mode, test=WALD_TESTS, rules=rule).table.query("item == 'I11'")
    for test, statistic in zip(table["test"], table["statistic"], strict=True):
        factor = mode.with_covariance(test.removeprefix("wald-")).estimates.covariance_factor["probability"][
            :, is_in_step
        ]
        assert statistic == pytest.approx(
            (signs @ link(p)) ** 2 / ((factor @ (signs / inverse_derivative(p))) ** 2).sum(), abs=1e-3
        )


def test_a_hierarchy_lowers_the_degrees_of_freedom():
    model = create_binary_model(simulate_data(1500, ordered=True), hierarchy=(("a", "b"),))
    table = (
        cdm.select_rules(model.find_mode(random_seed=1))
        .table.set_index(["item", "step", "rule"])
        .sort_index()
    )
    assert table.loc[("I10", 1), "df"].to_dict() == {"acdm": 0, "dina": 1, "dino": 1}
    assert table.loc[("I13", 1), "df"].to_dict() == {"acdm": 2, "dina": 4, "dino": 4}
    assert table.loc[table["df"] == 0, "p_value"].isna().all()
    assert "hierarchy" in table.loc[("I10", 1, "acdm"), "note"]


def test_a_group_without_data_gives_no_statistic_and_keeps_gdina():
    scores = simulate_data(800).scores.copy()
    scores[:, 12] = -1
    selection = cdm.select_rules(
        create_binary_model(cdm.Assessment.from_scores(scores, Q)).find_mode(random_seed=1), test="all"
    )
    is_unobserved = selection.table["item"] == "I13"
    assert (selection.table["statistic"].isna() == is_unobserved).all()
    assert selection.table.loc[is_unobserved, "note"].str.contains("no attempt by anyone").all()
    assert set(selection.decisions.iloc[-1][["rule", "lr", "two-step-lr", *WALD_TESTS]]) == {"gdina"}


def test_a_local_optimum_is_escaped_and_an_indefinite_matrix_gives_no_statistic():
    objective = BinaryObjective(create_binary_model(load_dataset("fraction")), prior=False)
    start = create_binary_model(load_dataset("fraction"), "dino").find_mode(starts=1).estimates.get_draw(0)
    mode = cdm.Mode(create_optimum(objective, objective.refine_optimum(objective.pack(start)), 1, 1, 0))
    selection = cdm.select_rules(mode, test=["lr", "wald-louis-complete"], rules="dina")
    lr, wald = (selection.table.query("test == @test") for test in selection.result.tests)
    assert selection.saturated.loglik > mode.loglik + 10
    assert selection.saturated.loglik >= selection.chosen.loglik - 0.01
    assert ((lr["statistic"] >= 0) | lr["note"].str.contains("no attempt by anyone")).all()
    assert wald["statistic"].isna().all()
    assert wald["note"].str.contains("not positive definite").any()


def test_boundaries_and_nonmonotone_steps_are_noted():
    notes = cdm.select_rules(
        create_binary_model(load_dataset("ecpe")).find_mode(random_seed=1)
    ).decisions.set_index("item")["note"]
    assert list(notes.index[notes.str.contains("boundary")]) == ["E12"]
    assert "pattern 10 is 0.35 below 00" in notes["E1"]


def test_both_decision_rules_follow_the_table():
    for decide, order in ("simplest", ["df", "p_value"]), ("largest-p", ["p_value"]):
        selection = cdm.select_rules(
            find_small_mode(300), test=["two-step-lr", "lr"], decide=decide, adjust="holm"
        )
        decisions = selection.decisions.set_index(["item", "step"])
        for (item, step, test), rows in selection.table.groupby(["item", "step", "test"]):
            retained = rows[rows["p_adjusted"] >= 0.05].sort_values(order)["rule"].tolist()
            assert decisions.loc[(item, step), test] == ["gdina", *retained][-1]
            if test == "two-step-lr":
                assert decisions.loc[(item, step), "undecided"] == (len(retained) > 1)
        assert decisions["undecided"].any()
        assert decisions["rule"].equals(decisions["two-step-lr"])


def test_additive_rules_do_not_contradict_each_other():
    selection = cdm.select_rules(find_small_mode(), rules=("acdm", "llm"))
    assert (selection.table["p_value"] > 0.05).sum() > 5
    assert not selection.decisions["undecided"].any()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_adjustments_equal_their_definitions(p_values):
    p, size = np.array(p_values), len(p_values)
    holm = [max((p >= other).sum() * other for other in p[p <= value]) for value in p]
    bh = np.array([min(size / (p <= other).sum() * other for other in p[p >= value]) for value in p])
    expected = {"bonferroni": p * size, "holm": holm, "bh": bh, "by": bh * (1 / np.arange(1, size + 1)).sum()}
    for method, values in expected.items():
        assert adjust_p_values(np.append(np.nan, p), method) == pytest.approx(
            [np.nan, *np.minimum(values, 1)], nan_ok=True
        )


def test_a_reduced_mode_leads_to_the_saturated_one_on_any_number_of_cores():
    model = create_binary_model(
        simulate_data(1500), "dina", priors=cdm.Priors(slip=(2, 8)), structure="higher-order"
    )
    serial, parallel = (cdm.select_rules(model.find_mode(random_seed=1), cores=cores) for cores in (1, 2))
    pd.testing.assert_frame_equal(serial.table, parallel.table, check_exact=True)
    assert set(serial.saturated.model.rules.values()) == {"gdina"}
    assert (serial.model.priors, serial.model.structure) == (model.priors, model.structure)


def test_weighted_data_allow_only_the_sandwich_tests():
    mode = create_binary_model(simulate_data(1500, weights=np.arange(1500) % 5 + 1)).find_mode(random_seed=1)
    selection = cdm.select_rules(mode)
    assert selection.result.tests == ("wald-sandwich-complete",)
    assert selection.table["statistic"].notna().all()
    assert selection.comparison[["statistic", "p_value", "aic_chosen", "bic_saturated"]].isna().all()
    assert cdm.select_rules(mode, test="all").result.tests == (
        "wald-sandwich-complete",
        "wald-sandwich-incomplete",
    )
    for test in "lr", "two-step-lr", "wald-opg-complete":
        with pytest.raises(cdm.InputError, match="weighted"):
            cdm.select_rules(mode, test=test)


def test_one_attribute_leaves_nothing_to_test():
    selection = cdm.select_rules(
        create_binary_model(simulate_data(200, q=parse_q([[1]] * 4))).find_mode(random_seed=1), test="all"
    )
    assert selection.table.empty
    assert list(selection.model.rules.values()) == ["gdina"] * 4


@pytest.mark.parametrize(
    "keywords",
    [
        {"test": "wald"},
        {"test": []},
        {"rules": ["gdina"]},
        {"rules": []},
        {"alpha": 5},
        {"adjust": "sidak"},
        {"decide": "aic"},
    ],
    ids=str,
)
def test_invalid_options_are_named(keywords):
    with pytest.raises(cdm.InputError, match=f"{next(iter(keywords))}( is|= called)"):
        cdm.select_rules(find_small_mode(), **keywords)


def test_partial_mastery_is_rejected():
    data = simulate_data(100, q=parse_q([[1]] * 4))
    with pytest.raises(cdm.InputError, match="binary attributes"):
        cdm.select_rules(cdm.CAPDINA(data).find_mode(starts=1))


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_the_tests_have_their_nominal_level(weighted):
    tables = []
    for seed in range(200):
        weights = np.random.default_rng(seed + 1000).lognormal(0, 0.6, 3000) if weighted else None
        mode = create_binary_model(simulate_data(3000, seed, weights=weights)).find_mode(starts=1)
        tables.append(cdm.select_rules(mode, test="all", rules="acdm", cores=1).table)
    table = pd.concat(tables)
    rejected = (table["p_value"] < 0.05).groupby(table["test"]).mean()
    assert rejected.drop("two-step-lr", errors="ignore").between(0.03, 0.075).all(), rejected
