import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from tests.bank_cases import create_posterior, simulate_bank
from tests.dif_cases import simulate_subgroups

# Items a, c and f have partial credit.
STEP_Q = pd.DataFrame(
    {
        "item": list("aabcccdeffgh"),
        "step": [1, 2, 1, 1, 2, 3, 1, 1, 1, 2, 1, 1],
        "x": [1, 0, 0, 1, 0, 1, 1, 0, 0, 1, 0, 1],
        "y": [0, 1, 1, 0, 1, 1, 0, 0, 1, 0, 1, 1],
        "z": [0, 0, 0, 1, 1, 1, 0, 1, 0, 1, 1, 0],
    }
)


def create_step_fit(model_class, hierarchy=None, **keywords):
    guess, slip = np.random.default_rng(1).uniform(0.06, 0.3, (2, len(STEP_Q)))
    options = {"hierarchy": hierarchy} if hierarchy else {}
    data, truth = cdm.simulate(
        STEP_Q, 30, rules="gdina", guess=guess, slip=slip, random_seed=1, **options, **keywords
    )
    return create_posterior(model_class(data, **options), truth)


def create_binary_model(data, **keywords):
    return cdm.GDINA(data, structure="saturated", **keywords)


@pytest.fixture(scope="session")
def credit():
    return create_step_fit(create_binary_model, proportions=np.array([5, 1, 2, 2, 1, 1, 2, 6]) / 20)


@pytest.fixture(scope="session")
def hierarchical():
    return create_step_fit(create_binary_model, [("x", "y"), ("y", "z")])


@pytest.fixture(scope="session")
def partial():
    return create_step_fit(cdm.CAPGDINA, mu=[0.3, 0, -0.3], cov=1.5 * np.eye(3) + 1)


@pytest.fixture(scope="session")
def bank():
    """150 items and 5 attributes."""
    data, truth = simulate_bank(150, 5, 30)
    return create_posterior(cdm.DINA(data, structure="saturated"), truth, 4)


@pytest.fixture(scope="session")
def split():
    """A mode with subgroups, in which I2 is far easier in the south."""
    data = simulate_subgroups(parse_q(np.tile(np.eye(2), (3, 1))), [500, 500], 1, shifts={1: 0.35})
    return cdm.DINA(data, subgroup="region", dif=["I2"]).find_mode(starts=1, random_seed=1, cores=1)
