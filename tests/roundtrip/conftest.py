"""Short traces from interpreted graphs. Exact comparisons hold for any draws, and compiling is slow."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.compile.mode import Mode

import bayescdm as cdm

Q = np.array([[1, 0], [0, 1], [1, 1]] * 2)
N_PERSONS = 40


@pytest.fixture(scope="session")
def small_data():
    data, _ = cdm.simulate(Q, N_PERSONS, guess=0.2, slip=0.2, random_seed=1)
    scores = np.where(np.random.default_rng(1).random(data.scores.shape) < 0.1, -1, data.scores)
    return cdm.Assessment.from_scores(scores, data.q, [f"p{index}" for index in range(N_PERSONS)])


@pytest.fixture(scope="session")
def covariate():
    return np.random.default_rng(2).normal(size=N_PERSONS)


@pytest.fixture(scope="session")
def sample_trace():
    def sample_interpreted(built, draws=4, chains=1, create_step=None):
        options = {"compile_kwargs": {"mode": Mode("py", None)}}
        with pytensor.config.change_flags(cxx=""), warnings.catch_warnings(action="ignore"), built:
            step = (
                create_step(**options) if create_step else pm.NUTS(max_treedepth=1, step_scale=0.2, **options)
            )
            return pm.sample(
                draws,
                tune=0,
                chains=chains,
                cores=1,
                step=step,
                random_seed=1,
                quiet=True,
                compute_convergence_checks=False,
                **options,
            )

    return sample_interpreted


@pytest.fixture(scope="session")
def import_trace():
    def import_interpreted(model, idata, n_prior_draws=10, **keywords):
        with (
            pytest.MonkeyPatch.context() as patch,
            pytensor.config.change_flags(cxx="", mode=Mode("py", None)),
        ):
            patch.setattr("bayescdm.inference.pymc.traces.N_PRIOR_DRAWS", n_prior_draws)
            with pytest.warns(cdm.ConvergenceWarning):
                return cdm.Posterior.from_idata(model, idata, **keywords)

    return import_interpreted
