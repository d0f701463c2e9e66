import json

import pytest

from tests.mode_cases import REFERENCE_DIRECTORY, find_unconstrained_mode

DATASETS = ("ecpe", "seq_k5")


@pytest.fixture(scope="session")
def unconstrained_modes():
    """The saturated maximum likelihood fits, for which `r_statistics` has R GDINA's results."""
    return {name: find_unconstrained_mode(name) for name in DATASETS}


@pytest.fixture(scope="session")
def r_statistics():
    return {
        name: json.loads((REFERENCE_DIRECTORY / f"gdina/{name}_fit.json").read_text()) for name in DATASETS
    }
