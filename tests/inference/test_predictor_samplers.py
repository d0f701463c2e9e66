"""Each sampler gives the same posterior for models with person columns and split items."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayescdm as cdm

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")]

Q = pd.DataFrame(
    [
        ["A", 1, 1, 0],
        ["B", 1, 0, 1],
        ["C", 1, 1, 1],
        ["D", 1, 1, 0],
        ["D", 2, 0, 1],
        ["E", 1, 1, 0],
        ["F", 1, 0, 1],
        ["G", 1, 1, 0],
        ["H", 1, 0, 1],
    ],
    columns=["item", "step", "add", "carry"],
)
COLUMNS = {"subgroup": "gender", "covariates": ["age"], "cluster": "school"}


def simulate_data(is_partial):
    rng = np.random.default_rng(1)
    columns = {"gender": ["boy", "girl"] * 100, "age": rng.normal(size=200), "school": np.arange(200) // 20}
    keywords = {"person_data": pd.DataFrame(columns), "coefficients": {"age": 0.7}, **COLUMNS}
    return cdm.simulate(Q, rules="acdm", partial_mastery=is_partial, random_seed=1, **keywords)[0]


def assert_same_posterior(actual, expected):
    for tabulate in (cdm.Fit.contrasts, cdm.Fit.coefficients, cdm.Fit.probabilities):
        first, second = tabulate(actual), tabulate(expected)
        assert ((first["estimate"] - second["estimate"]).abs() < 0.3 * second["sd"]).all()
        np.testing.assert_allclose(first["sd"], second["sd"], rtol=0.3)


def test_a_pymc_trace_of_all_columns_and_a_split_item_agrees_with_gibbs():
    data = simulate_data(False)
    model = cdm.GDINA(data, "acdm", dif=["D"], **COLUMNS)
    idata = pm.sample(500, tune=400, chains=2, cores=1, model=model.build(), random_seed=1)
    assert_same_posterior(cdm.Posterior.from_idata(model, idata), model.sample(random_seed=1))
    with pytest.raises(cdm.InputError, match="other structural parameters"):
        cdm.Posterior.from_idata(cdm.GDINA(data, "acdm", dif=["D"], subgroup="gender"), idata)


def test_nuts_agrees_with_hmc_under_partial_mastery():
    model = cdm.CAPGDINA(simulate_data(True), "acdm", dif=["D"], subgroup="gender", covariates=["age"])
    actual = model.sample(500, tune=400, chains=2, cores=1, sampler="nuts", random_seed=1)
    assert_same_posterior(actual, model.sample(random_seed=1))
