import os
import warnings

import pytest
from threadpoolctl import threadpool_limits

import bayescdm as cdm


@pytest.fixture(autouse=True, scope="session")
def _limit_blas_threads():
    """Tests already run on every core, and spinning BLAS threads would slow them several times."""
    import scipy.linalg  # noqa: F401

    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def _compile_in_parallel():
    """In a fresh clone, two workers would otherwise spend their first minutes compiling the same kernels."""
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker in ("gw0", "gw1"):
        data, _ = cdm.simulate([[1, 0], [0, 1], [1, 1]], 50, random_seed=1)
        with warnings.catch_warnings(action="ignore", category=cdm.ConvergenceWarning):
            if worker == "gw0":
                cdm.GDINA(data).sample(4, tune=1)
                cdm.GDINA(data, "auto").sample(4, tune=1)
            else:
                cdm.select_rules(cdm.GDINA(data), test="all")
                cdm.CAPDINA(data).sample(4, tune=1)


@pytest.fixture(scope="session")
def ecpe_posterior():
    return cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)


@pytest.fixture(scope="session")
def ecpe_mode():
    return cdm.DINA(cdm.datasets.ecpe()).find_mode(random_seed=1)


@pytest.fixture(scope="session")
def growth_fit():
    data, _ = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 4, 600, occasions=["pre", "post"], random_seed=1)
    return cdm.DINA(data).sample(random_seed=1)


@pytest.fixture(autouse=True)
def _prepare_doctest(request):
    """A method's example continues from its class's, and writes to a temporary directory."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        if request.node.name.startswith(("bayescdm.bank.", "bayescdm.results.", "bayescdm.comparison.")):
            posterior, mode = map(request.getfixturevalue, ("ecpe_posterior", "ecpe_mode"))
            fit = posterior if request.node.name.startswith("bayescdm.results.plots") else mode
            request.node.dtest.globs.update(cdm=cdm, fit=fit, mode=mode, posterior=posterior)
            if "growth_fit" in request.node.dtest.docstring:
                request.node.dtest.globs["growth_fit"] = request.getfixturevalue("growth_fit")
