import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayescdm as cdm
from bayescdm.checks.identifiability import has_generic_partition
from bayescdm.data.qmatrix import parse_q

IDENTITY_ROWS = [[1, 0], [0, 1]]


def check_design(q, rules="dina", **keywords):
    data, _ = cdm.simulate(q, 100, random_seed=1)
    return cdm.GDINA(data, rules, **keywords).check()


def get_failures(table):
    return set(table.index[~table["passed"].fillna(True)])


def test_fraction_under_dina_has_58_classes():
    table = cdm.DINA(cdm.datasets.fraction()).check()
    assert table.attrs["n_classes"] == 58
    assert "58 distinguishable classes" in table.loc["distinguishable", "detail"]
    assert table.attrs["passed"] is False


@pytest.mark.parametrize(
    ("q", "rules", "expected"),
    [
        (IDENTITY_ROWS * 3, "dina", set()),
        (IDENTITY_ROWS * 2, "dina", {"enough steps", "identifiable"}),
        (IDENTITY_ROWS + [[1, 1]] * 4, "dina", {"identifiable"}),
        (IDENTITY_ROWS + [[1, 1]] * 4, "dino", {"identifiable"}),
        (IDENTITY_ROWS + [[1, 1]] * 4, "gdina", set()),
        (IDENTITY_ROWS + [[1, 1]] * 2, "gdina", {"identifiable"}),
        ([[1, 0]] * 3 + [[1, 1]] * 3, "dina", {"complete", "identifiable", "distinguishable"}),
        ([[1, 0]] * 3 + [[1, 1]] * 3, "gdina", set()),
        ([[1]] * 3, "gdina", set()),
    ],
)
def test_each_condition_fails_where_it_should(q, rules, expected):
    assert get_failures(check_design(q, rules)) == expected


def test_a_hierarchy_exempts_prerequisites_from_completeness():
    table = check_design([[1, 0]] * 3 + [[1, 1]] * 3, hierarchy=[("A1", "A2")])
    assert not get_failures(table)
    assert table["passed"].isna()["identifiable"]


def test_unobserved_and_constant_items_are_named_and_identify_nothing():
    scores = np.random.default_rng(1).integers(2, size=(50, 6))
    scores[:, 0], scores[:, 5] = 1, -1
    q = parse_q([[1, 0]] * 2 + [[1, 1]] * 3 + [[0, 1]])
    table = cdm.DINA(cdm.Assessment.from_scores(scores, q)).check()
    assert get_failures(table) == {
        "complete",
        "identifiable",
        "distinguishable",
        "seen",
        "varied",
        "measured",
    }
    assert "I6" in table.loc["seen", "detail"]
    assert "I1" in table.loc["varied", "detail"]
    assert table.attrs["n_classes"] == 3


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(1, 7), min_size=6, max_size=8))
def test_the_general_conditions_agree_with_enumeration(codes):
    required = (np.array(codes)[:, None] >> np.arange(3) & 1).astype(bool)
    pairs_by_attribute = [itertools.combinations(np.flatnonzero(column), 2) for column in required.T]
    expected = any(
        len(set(np.ravel(pairs))) == 6 and np.delete(required, np.ravel(pairs), axis=0).any(axis=0).all()
        for pairs in itertools.product(*pairs_by_attribute)
    )
    assert has_generic_partition(required, np.ones(len(codes), bool)) == expected


def test_one_items_steps_do_not_count_as_three_items():
    """Four outcomes cannot identify a base rate and six probabilities."""
    table = check_design(parse_q([[1]], max_score=3))
    assert table["passed"].isna()["identifiable"]
    assert "overstates their information" in table.loc["identifiable", "detail"]
    assert check_design(parse_q([[1]] * 3, max_score=3)).loc["identifiable", "passed"]
    assert "identifiable" in get_failures(check_design(parse_q([[1]], max_score=2)))


@pytest.mark.parametrize("seed", range(3))
def test_only_the_reverse_keyed_item_is_named(seed):
    data, _ = cdm.simulate([*np.eye(3)] * 3 + [[1, 1, 1]], 500, guess=0.15, slip=0.15, random_seed=seed)
    scores = data.responses.astype(float).mask(np.random.default_rng(seed).random((500, 10)) < 0.1)
    assert cdm.DINA(cdm.Assessment(scores, data.q)).check().loc["forward", "passed"]
    table = cdm.DINA(cdm.Assessment(scores.assign(I2=1 - scores["I2"]), data.q)).check()
    assert "do worse on I2. Check the key." in table.attrs["verdict"]
