"""Bias and coverage over repeated panels. Run with ``pytest -m slow -s`` to see the figures."""

import pandas as pd
import pytest

import bayescdm as cdm
from tests.growth_cases import compute_true_learning, read_panel, simulate_panel

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")]


@pytest.mark.parametrize(
    ("method", "transitions", "dropout"),
    [
        ("sample", "attribute", 0),
        ("sample", "attribute", 0.3),
        ("sample", "saturated", 0.3),
        ("find_mode", "attribute", 0.3),
    ],
)
def test_learning_and_an_intervention_are_recovered(method, transitions, dropout):
    (learning, effect), tables = compute_true_learning(), []
    for seed in range(100):
        data = read_panel(simulate_panel(1000, seed, dropout).responses)
        model = cdm.DINA(data, subgroup="arm", transitions=transitions)
        keywords = {"draws": 500, "chains": 1} if method == "sample" else {"starts": 1}
        fit = getattr(model, method)(random_seed=seed, cores=1, **keywords)
        tables += [
            fit.transitions().assign(truth=[*learning, 0, 0, 0]),
            fit.contrasts("arm", of="learning").assign(truth=effect, kind="effect"),
        ]
    table = pd.concat(tables, ignore_index=True)
    bias = (table["estimate"] - table["truth"]).groupby([table["kind"], table["attribute"]]).mean().unstack()
    coverage = table["truth"].between(table["lower"], table["upper"]).groupby(table["kind"]).mean()
    print(f"\n{method}, {transitions}, dropout {dropout}\n{bias.assign(coverage=coverage).round(3)}")
    assert bias.loc["forgetting"].max() < 0.04
    assert bias.drop("forgetting").abs().max(axis=None) < 0.02
    assert coverage.drop("forgetting").between(0.9, 0.98).all()
