"""`rules="auto"`. test_gibbs.py compares its whole posterior with an exact one."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from tests import oracle

Q = [[1, 0], [0, 1]] * 4 + [[1, 1]] * 3
TRUE_RULES = {"I9": "dina", "I10": "dino", "I11": "acdm"}


@pytest.fixture(scope="module")
def data():
    return cdm.simulate(Q, 600, rules=TRUE_RULES, random_seed=1)[0]


@pytest.fixture(scope="module")
def fit(data):
    return cdm.GDINA(data, ["dina", "dino", "acdm"]).sample(random_seed=1)


@pytest.mark.slow
def test_rule_probabilities_match_enumeration_of_profiles_and_rules():
    scores = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 1], [0, 0, 0], [1, 0, 1], [0, 0, 0]])
    q, names = np.array([[1, 0], [0, 1], [1, 1]]), ["gdina", "dina", "dino", "acdm"]
    # Every integrand is a polynomial of low degree, so this quadrature is exact but for gdina's two effects.
    nodes, weights = special.roots_sh_legendre(4)
    max_probability, guess_ratio, first, _ = (axis.ravel() for axis in np.meshgrid(*[nodes] * 3, range(200)))
    grid_weights = np.prod(np.meshgrid(*[weights] * 3, np.full(200, 1 / 200)), axis=0).ravel()
    prior = oracle.create_increment_prior(oracle.enumerate_profiles(2))
    increments = special.expit(prior.rvs(len(first), random_state=1).T)

    @cache
    def compute_evidence(rule, groups, item):
        effects = np.array(np.broadcast_arrays(*effects_by_rule[rule], max_probability))[list(groups)]
        is_passed = scores[:, item]
        p = max_probability * (guess_ratio + effects * (1 - guess_ratio))
        return np.where(is_passed[:, None], p, 1 - p).prod(axis=0) @ grid_weights

    effects_by_rule = [(0, *increments, 1), (0, 0, 0, 1), (0, 1, 1, 1), (0, first, 1 - first, 1)]
    expected = np.zeros(len(names))
    for profiles in map(np.array, itertools.product(range(4), repeat=len(scores))):
        common_factor = special.factorial(np.bincount(profiles)).prod()
        for item, is_mastered in enumerate([profiles % 2, profiles // 2]):
            common_factor *= compute_evidence(1, tuple(3 * is_mastered), item)
        expected += [common_factor * compute_evidence(rule, tuple(profiles), 2) for rule in range(len(names))]

    model = cdm.GDINA(cdm.Assessment(scores, q), set(names), structure="saturated")
    table = model.sample(20_000, random_seed=1).rule_probabilities()
    assert list(table["rule"]) == names
    assert table["probability"].to_numpy() == pytest.approx(expected / expected.sum(), abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize(("n_attributes", "monotone"), [(3, False), (4, True)])
def test_with_no_responses_every_rule_is_equally_likely(n_attributes, monotone):
    all_missing = cdm.Assessment(np.full((3, 1), np.nan), np.ones((1, n_attributes)))
    model = cdm.GDINA(all_missing, "auto", monotone=monotone, priors=cdm.Priors(group=(2, 3)))
    table = model.sample(20_000, random_seed=1).rule_probabilities()
    assert table["probability"].to_numpy() == pytest.approx(np.full(6, 1 / 6), abs=0.02)


@pytest.mark.slow
def test_the_saturated_rule_is_weighed_correctly_against_dina_near_a_tie():
    # Easy single items reveal the profiles, so each rule's evidence is a mean over its prior.
    profiles, rng = oracle.enumerate_profiles(3), np.random.default_rng(1)
    groups = np.repeat(np.arange(8), 10)
    is_passed = np.tile(np.arange(10), 8) < np.array([2, 2, 3, 4, 2, 2, 4, 9])[groups]
    data = cdm.Assessment(
        np.column_stack([np.tile(profiles[groups], 5), is_passed]), [*np.eye(3)] * 5 + [[1, 1, 1]]
    )
    names, n_passed = ["gdina", "dina", "acdm", "rrum"], np.bincount(groups, is_passed)
    draws = [oracle.draw_step(name, profiles, 400_000, rng) for name in names]
    evidence = np.array([(p**n_passed * (1 - p) ** (10 - n_passed)).prod(axis=1).mean() for p in draws])
    table = cdm.GDINA(data, set(names)).sample(4000, random_seed=1).rule_probabilities()
    assert table["probability"].to_numpy() == pytest.approx(evidence / evidence.sum(), abs=0.025)


def test_true_rules_are_recovered_and_can_be_fitted(fit):
    assert fit.converged
    assert {item: fit.rules[item, 1] for item in TRUE_RULES} == TRUE_RULES
    assert list(fit.items()["rule"][-3:]) == list(TRUE_RULES.values())
    assert fit.rule_probabilities().groupby("item")["probability"].sum().to_numpy() == pytest.approx(1)
    assert cdm.GDINA(fit.model.data, fit.rules).find_mode(random_seed=1).n_parameters == 26


def test_the_draws_do_not_depend_on_the_cores(fit):
    serial = fit.model.sample(random_seed=1, cores=1)
    pd.testing.assert_frame_equal(serial.summary(), fit.summary())


def test_chains_that_disagree_on_a_rule_have_not_converged(fit):
    rule = fit.estimates.values["rule"].copy()
    rule[: fit.estimates.n_draws, :3] = [0, 1, 0]
    draws = replace(fit.estimates, values={**fit.estimates.values, "rule": rule})
    assert not draws.converged
    assert "rule[I9|dino]" in draws.message


@pytest.mark.slow
def test_reports_show_the_probabilities(fit, tmp_path):
    cdm.report(fit, tmp_path / "fit.html")
    cdm.report(cdm.select_rules(fit), tmp_path / "selection.html")
    assert "Rule probabilities" in (tmp_path / "fit.html").read_text()
    assert "dino (1.00)" in (tmp_path / "selection.html").read_text()


def test_calls_that_require_fixed_rules_reject_candidates(fit, data):
    weighted = cdm.Assessment(data.responses, Q, weights=np.linspace(1, 2, 600))
    for call in (
        fit.model.build,
        fit.model.find_mode,
        lambda: fit.model.sample(sampler="nuts"),
        cdm.GDINA(weighted, "auto").sample,
        lambda: cdm.CAPGDINA(data, "auto"),
        lambda: cdm.simulate(Q, rules="auto"),
    ):
        with pytest.raises(cdm.InputError, match="rule for each step"):
            call()


def test_a_list_is_candidates_or_a_rule_for_each_step_and_is_rejected_if_ambiguous():
    data = cdm.Assessment(np.eye(3), [[1, 1], [1, 1], [1, 0]])
    assert list(cdm.GDINA(data, ["dino", "dina"]).rules.values()) == [("dina", "dino")] * 2 + ["dina"]
    assert list(cdm.GDINA(data, ["dino", "dina", "dina"]).rules.values()) == ["dino", "dina", "dina"]
    with pytest.raises(cdm.InputError, match="Pass a set"):
        cdm.GDINA(data, ["dino", "dina", "acdm"])


def test_a_step_with_too_many_groups_keeps_gdina_or_is_rejected():
    data = cdm.Assessment(np.eye(3), [[1] * 6, [1, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0]])
    assert cdm.GDINA(data, "auto").measurement.rule_labels == ("gdina", "auto", "gdina")
    with pytest.raises(cdm.InputError, match="64 groups"):
        cdm.GDINA(data, ["dina", "dino"])
