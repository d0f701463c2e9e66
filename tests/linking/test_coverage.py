"""The figures of docs/linking.md. Run with ``-s`` to print them."""

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from tests.linking_cases import LATER_RATES, TRUE_GAP, Design, simulate_cohorts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")]


def fit_model(model, kind, seed):
    if kind == "mode":
        return model.find_mode(starts=1, random_seed=seed, cores=1)
    return model.sample(1000, chains=1, random_seed=seed, cores=1)


def summarize_replication(fit):
    gap, rates, is_drifted = fit.cohort_gap(), fit.base_rates(), fit.check("anchors")["drifted"]
    return {
        **dict(gap["estimate"] - TRUE_GAP),
        "coverage": ((gap["lower"] <= TRUE_GAP) & (gap["upper"] >= TRUE_GAP)).mean(),
        "rate coverage": ((rates["lower"] <= LATER_RATES) & (rates["upper"] >= LATER_RATES)).mean(),
        "I1 flagged": is_drifted.iloc[0],
        "others flagged": is_drifted.iloc[1:].any(),
        "any flagged": is_drifted.any(),
    }


def run_replications(design, earlier_kind, kinds, n_replications=100, drift="auto"):
    """Return the mean results for each kind of linked fit. The columns a, b and c are the gap's bias."""
    create_model, rows = cdm.CAPGDINA if design.is_partial else cdm.GDINA, []
    for seed in range(n_replications):
        first, second = simulate_cohorts(design, seed)
        earlier = fit_model(create_model(first, design.rule), earlier_kind, seed)
        model = create_model(second, design.rule, anchor=earlier, drift=drift)
        rows += [{"kind": kind, **summarize_replication(fit_model(model, kind, seed))} for kind in kinds]
    results = pd.DataFrame(rows).groupby("kind").mean()
    print(f"\n{design}, from a {earlier_kind}, drift={drift!r}\n{results.round(3).to_string()}")
    return results


def assert_gap_is_accurate(results):
    assert (np.abs(results[["a", "b", "c"]]) < 0.02).all(axis=None)
    assert results["coverage"].between(0.9, 0.98).all()


@pytest.mark.parametrize("kind", ["mode", "posterior"])
@pytest.mark.parametrize(
    "design",
    [Design(), Design("gdina", n_unique=6, error_range=(0.15, 0.3)), Design("gdina", (300, 100))],
    ids=["dina", "weak", "small"],
)
def test_the_gap_is_unbiased_and_covered_with_few_false_flags(design, kind):
    results = run_replications(design, kind, [kind])
    assert_gap_is_accurate(results)
    assert (results["any flagged"] <= 0.1).all()  # .05, plus 2.3 Monte Carlo errors


def test_the_gap_in_partial_mastery_is_unbiased_and_covered():
    design = Design(n_anchors=9, n_unique=6, is_partial=True)
    assert_gap_is_accurate(run_replications(design, "mode", ["mode", "posterior"], 30))


@pytest.mark.parametrize(("drift", "min_power"), [(0.05, 0.1), (0.1, 0.7), (0.2, 0.98)])
def test_a_planted_drift_does_not_bias_the_gap(drift, min_power):
    results = run_replications(Design(n_unique=6, drift=drift), "mode", ["mode"])
    assert_gap_is_accurate(results)
    assert (results["I1 flagged"] >= min_power).all()


def test_a_planted_drift_that_is_kept_biases_the_gap():
    results = run_replications(Design(n_unique=6, drift=0.2), "mode", ["mode"], drift="none")
    assert results.loc["mode", "a"] > 0.03
