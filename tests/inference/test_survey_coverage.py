"""Bias and coverage over repeated survey samples. Run with ``pytest -m slow -s`` to see the tables."""

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.tables import summarize_quantity
from tests import survey_cases as cases

SAMPLES = {
    "informative": lambda seed: cdm.read(cases.simulate_informative_sample(seed), cases.Q, weights="weight"),
    "cluster": lambda seed: cdm.read(cases.simulate_cluster_sample(seed), cases.Q, **cases.CLUSTERS),
}
QUANTITIES = {
    "base_rate": (lambda values: values["base_rate"], cases.TRUTH.base_rates),
    "guess": (lambda values: values["guess"], cases.GUESS),
    "slip": (lambda values: values["slip"], cases.SLIP),
    "difference": (
        lambda values: np.diff(values["subgroup_base_rate"], axis=1)[:, 0],
        cases.TRUTH.differences,
    ),
}


def tabulate_errors(estimates):
    tables = {}
    for name, (quantity, truth) in QUANTITIES.items():
        table = summarize_quantity(estimates, quantity, bounds=(-1, 1))
        is_covered = (table["lower"] <= truth) & (truth <= table["upper"])
        tables[name] = table.assign(error=table["estimate"] - truth, is_covered=is_covered)
    return pd.concat(tables, names=["quantity", "entry"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize(("method", "n_replications"), [("find_mode", 400), ("sample", 80)])
def test_estimates_are_unbiased_and_intervals_cover(sample, method, n_replications):
    def replicate(seed):
        model = cdm.DINA(SAMPLES[sample](seed), subgroup="subgroup")
        return tabulate_errors(getattr(model, method)(random_seed=seed, cores=1).estimates)

    entries = pd.concat(map(replicate, range(n_replications))).groupby(["quantity", "entry"])
    summary = pd.DataFrame(
        {
            "max_bias": entries["error"].mean().abs().groupby("quantity").max(),
            "coverage": entries["is_covered"].mean().groupby("quantity").mean(),
            "reported_sd": entries["sd"].mean().groupby("quantity").mean(),
            "actual_sd": entries["error"].std().groupby("quantity").mean(),
        }
    )
    print(f"\n{sample}, {method}, {n_replications} samples\n{summary.round(3)}")
    assert (summary["max_bias"] < 0.02).all()
    assert summary["coverage"].between(0.9, 0.98).all()
