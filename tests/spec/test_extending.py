from functools import partial

import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.spec.model_spec import FAMILIES
from bayescdm.spec.rules import IDENTITY, RULES, Rule
from bayescdm.spec.structural.dirichlet import DirichletStructure


def test_a_new_dirichlet_structure_is_one_registry_entry(monkeypatch):
    factory = partial(DirichletStructure, has_intercepts=True, has_dirichlet=True)
    monkeypatch.setitem(FAMILIES["binary"].structures, "near-independent", factory)
    model = cdm.DINA(cdm.Assessment(np.full((12, 3), np.nan), np.eye(3)), structure="near-independent")
    draws = model.sample(4000, random_seed=1).estimates.values
    log_concentration = np.log(draws["concentration"])
    assert (log_concentration.mean(), log_concentration.std()) == pytest.approx((np.log(8), 2), abs=0.15)
    assert draws["intercept"].std() == pytest.approx(2, abs=0.15)


def test_a_new_rule_is_one_registry_entry(monkeypatch):
    rule = Rule("majority", IDENTITY, lambda profiles: profiles.mean(axis=1)[:, None] > 0.5)
    monkeypatch.setitem(RULES, rule.name, rule)
    q = np.vstack([np.tile(np.eye(3), (3, 1)), np.ones(3)])
    data, truth = cdm.simulate(q, 800, rules=rule.name, random_seed=1)
    assert truth.probability[-8:].tolist() == pytest.approx([0.1, 0.1, 0.1, 0.9, 0.1, 0.9, 0.9, 0.9])
    assert cdm.GDINA(data, "auto").sample(random_seed=1).rules["I10", 1] == rule.name
    assert cdm.select_rules(cdm.GDINA(data), rules=["dina", rule.name]).rules["I10", 1] == rule.name
