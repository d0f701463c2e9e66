import pytest

import bayescdm as cdm
from tests.linking_cases import Design, simulate_cohorts


@pytest.fixture(scope="module")
def cohorts():
    return simulate_cohorts(Design(n_unique=6), 1)


@pytest.fixture(scope="module")
def earlier(cohorts):
    return cdm.DINA(cohorts[0]).find_mode(random_seed=1)
