import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayescdm as cdm
from bayescdm.inference.optimization.optimum import create_objective
from tests import oracle

ECPE = cdm.datasets.ecpe()
LINEAR_HIERARCHY = [("lexical", "cohesive"), ("cohesive", "morphosyntactic")]


@pytest.mark.parametrize(
    ("rules", "keywords", "expected"),
    [
        ("gdina", {}, 81),
        ("dina", {}, 63),
        ("acdm", {}, 72),
        ({"E1": "dino", ("E3", 1): "llm"}, {}, 78),
        ("dina", {"structure": "independent"}, 56 + 3),
        ("dina", {"structure": "higher-order"}, 56 + 4),
        ("dina", {"structure": "pooled"}, 63),
        ("gdina", {"hierarchy": LINEAR_HIERARCHY}, 19 * 2 + 9 * 3 + 3),
    ],
)
def test_parameter_counts(rules, keywords, expected):
    assert create_objective(cdm.GDINA(ECPE, rules, **keywords), prior=True).n_parameters == expected


def test_equivalent_profiles_add_no_identified_parameter():
    objective = create_objective(cdm.DINA(cdm.datasets.fraction()), prior=True)
    assert (objective.n_parameters, objective.n_identified) == (295, 97)


@pytest.mark.parametrize(("n_persons", "expected"), [(399, "pooled"), (400, "saturated")])
def test_auto_is_saturated_while_profiles_are_two_percent_of_persons(n_persons, expected):
    assert cdm.DINA(cdm.simulate(np.eye(3), n_persons, random_seed=1)[0]).structure == expected


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 4)).filter(lambda pair: pair[0] < pair[1])))
def test_a_hierarchy_keeps_exactly_the_profiles_and_groups_that_satisfy_it(pairs):
    data, _ = cdm.simulate(np.vstack([np.eye(5), [1, 0, 1, 0, 1]]), 5, random_seed=1)
    spec = cdm.GDINA(data, hierarchy=[(f"A{a + 1}", f"A{b + 1}") for a, b in pairs]).spec
    profiles = oracle.enumerate_profiles(5, pairs)
    assert np.array_equal(spec.space.profiles, profiles)
    reduced_profiles = spec.measurement.latent_groups.reduced_profiles[-1]
    assert {tuple(group) for group in reduced_profiles} == {tuple(row) for row in profiles[:, ::2]}


def test_partial_mastery_gives_the_worked_example():
    data, truth = cdm.simulate(np.vstack([[1, 0, 1, 0, 1], np.eye(5)]), 5, guess=0.1, slip=0.2, random_seed=1)
    probability = cdm.CAPDINA(data).measurement.compute_person_probability(
        truth.values["probability"], np.array([[0.9, 0.1, 0.8, 0.7, 0.1]])
    )
    assert probability[0, 0] == pytest.approx(0.1504)


def test_a_rule_for_one_step_overrides_its_items():
    q = {"item": ["a", "a", "b"], "step": [1, 2, 1], "x": [1, 1, 1], "y": [1, 1, 0]}
    data, _ = cdm.simulate(pd.DataFrame(q), 5, random_seed=1)
    model = cdm.GDINA(data, {("a", 2): "A-CDM", "a": "dino"})
    assert model.rules == {("a", 1): "dino", ("a", 2): "acdm", ("b", 1): "gdina"}


def test_printing_a_model_shows_its_data_rules_structure_and_priors():
    text = repr(cdm.GDINA(ECPE, {"E1": "dina"}, priors=cdm.Priors(slip=(2, 10)), hierarchy=LINEAR_HIERARCHY))
    for expected in (
        "2,922 persons",
        "dina (1 item)",
        "saturated",
        "cohesive needs lexical",
        "slip ~ Beta(2, 10)",
    ):
        assert expected in text


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rules": "lcdm"}, "no rule called 'lcdm'"),
        ({"rules": {"E99": "dina"}}, "'E99', which is not in the Q-matrix"),
        ({"rules": {("E1", 2): "dina"}}, "step 2 of item 'E1'"),
        ({"rules": ["dina"] * 5}, "28 steps"),
        ({"structure": "loglinear"}, "no structure called"),
        ({"hierarchy": [("lexical", "syntax")]}, "'syntax', which is not an attribute"),
        ({"hierarchy": [*LINEAR_HIERARCHY, ("morphosyntactic", "lexical")]}, "cycle"),
        ({"hierarchy": [("lexical", "lexical")]}, "cycle"),
        ({"hierarchy": ("lexical", "cohesive")}, "not a pair"),
        ({"priors": {"slip": (2, 10)}}, "cdm.Priors"),
        ({"monotone": "no"}, "True or False"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.GDINA(ECPE, **keywords)


@pytest.mark.parametrize("keywords", [{"slip": 2}, {"guess": (0, 1)}, {"max_sd": np.inf}, {"shares": "1"}])
def test_invalid_priors_are_rejected(keywords):
    with pytest.raises(cdm.InputError, match=next(iter(keywords))):
        cdm.Priors(**keywords)
