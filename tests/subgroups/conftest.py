import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import Draws
from tests.subgroup_cases import simulate_sample

N_PERSONS = 1200


@pytest.fixture(scope="session")
def sample():
    """Gender, age and school have effects. The school "tiny" has 2 persons, and the language "rare" 6."""
    rng = np.random.default_rng(3)
    school = np.append(rng.integers(30, size=N_PERSONS - 2), [30, 30])
    columns = {
        "gender": rng.choice(["boy", "girl"], N_PERSONS),
        "age": rng.normal(10, 2, N_PERSONS),
        "school": np.where(school == 30, "tiny", np.char.add("S", school.astype(str))),
        "language": np.repeat(["rare", "second", "north", "south"], [6, 94, 500, 600]),
    }
    shifts = 0.6 * (columns["gender"] == "girl") + (columns["age"] - 10) / 2 + rng.normal(0, 0.5, 31)[school]
    return simulate_sample(shifts[:, None] - 0.3, columns, rng)


@pytest.fixture(scope="session")
def mode(sample):
    return cdm.DINA(sample.data).find_mode(starts=1, cores=1, random_seed=1)


@pytest.fixture(scope="session")
def named(sample):
    """Prior draws as the posterior of a model that names every column. They need no sampler."""
    model = cdm.DINA(sample.data, subgroup="gender", covariates=["age", "language"], cluster="school")
    rng = np.random.default_rng(1)
    draws = pd.DataFrame([model.spec.draw_prior(rng) for _ in range(40)])
    records = {name: np.array(np.split(np.stack(draws[name]), 2)) for name in draws}
    return cdm.Posterior(Draws.from_records(model, records, seed=0, sampler="gibbs", tune=0))
