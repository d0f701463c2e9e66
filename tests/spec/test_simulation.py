import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescdm as cdm

N_PERSONS = 60_000
Q = pd.DataFrame({"item": ["a", "a", "b"], "step": [1, 2, 1], "x": [1, 0, 1], "y": [0, 1, 1]})


@pytest.mark.parametrize(
    ("rule", "intermediate"),
    [("dina", 0.1), ("dino", 0.8), ("acdm", 0.45), ("llm", 0.4), ("rrum", np.sqrt(0.08))],
)
def test_success_proportions_follow_the_rule(rule, intermediate):
    data, truth = cdm.simulate(Q, N_PERSONS, rules=rule, guess=0.1, slip=0.2, random_seed=1)
    success_proportions = data.responses["b"].groupby(truth.profiles).mean()
    assert success_proportions.to_dict() == pytest.approx(
        {"00": 0.1, "01": intermediate, "10": intermediate, "11": 0.8}, abs=0.015
    )


def test_a_step_is_attempted_only_after_the_previous_is_passed():
    data, _ = cdm.simulate(Q, N_PERSONS, guess=0.3, slip=0.2, proportions={"01": 1}, random_seed=1)
    assert np.bincount(data.scores[:, 0]) / N_PERSONS == pytest.approx([0.7, 0.3 * 0.2, 0.3 * 0.8], abs=0.01)


def test_a_structure_and_a_hierarchy_determine_the_profile_proportions():
    _, truth = cdm.simulate(
        Q, N_PERSONS, structure="independent", intercept=[1, -1], hierarchy=[("x", "y")], random_seed=1
    )
    x, y = special.expit([1, -1])
    expected = {"00": 1 - x, "10": x * (1 - y), "11": x * y}
    assert truth.profiles.value_counts(normalize=True).to_dict() == pytest.approx(expected, abs=0.01)


def test_partial_mastery_has_the_stated_copula_and_success_proportion():
    cov = [[1, 0.9], [0.9, 2]]
    data, truth = cdm.simulate(Q, N_PERSONS, mu=[0.5, -0.5], cov=cov, random_seed=1)
    probit = stats.norm.ppf(truth.mastery)
    assert probit.mean(axis=0) == pytest.approx([0.5, -0.5], abs=0.02)
    assert np.cov(probit.T) == pytest.approx(np.array(cov), abs=0.04)
    assert data.scores[:, 1].mean() == pytest.approx(0.1 + 0.8 * truth.mastery.prod(axis=1).mean(), abs=0.006)


@pytest.mark.parametrize(
    "keywords",
    [
        {"guess": 0.7, "slip": 0.5},
        {"guess": [0.1, 0.2]},
        {"proportions": [0.5, 0.1, 0.1, 0.1]},
        {"proportions": {"111": 1}},
        {"cov": [[1, 2], [2, 1]]},
        {"mu": 0, "structure": "pooled"},
        {"slope": 2},
        {"n_persons": 0},
    ],
)
def test_invalid_true_values_are_rejected(keywords):
    with pytest.raises(cdm.InputError):
        cdm.simulate(Q, **keywords)
