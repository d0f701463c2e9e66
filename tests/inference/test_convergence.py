import os
import signal
import threading
from dataclasses import replace

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import bayescdm as cdm
from bayescdm.inference.mcmc.convergence import compute_rhat_ess
from bayescdm.inference.mcmc.gibbs import GibbsChain

Q = np.vstack([np.eye(2), np.eye(2), np.ones((2, 2))])


@pytest.fixture(scope="module")
def data():
    return cdm.simulate(Q, 300, guess=0.25, slip=0.25, random_seed=1)[0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(2, 5),
    st.integers(10, 200),
    st.floats(-0.8, 0.99),
    st.sampled_from([1, 12]),
    st.integers(0, 99),
)
def test_rhat_and_ess_equal_arviz(n_chains, half_length, autocorrelation, decimals, seed):
    noise = np.random.default_rng(seed).normal(size=(n_chains, 2 * half_length))
    draws = lfilter([1], [1, -autocorrelation], noise).round(decimals)
    expected = [az.rhat(draws), az.ess(draws, method="bulk"), az.ess(draws, method="tail", prob=(0.05, 0.95))]
    assert compute_rhat_ess(draws[None])[0] == pytest.approx(np.array(expected), rel=1e-6)


def test_a_default_run_meets_the_limits_by_arviz(data):
    fit = cdm.GDINA(data).sample(random_seed=1)
    table = az.summary(fit.idata, round_to="none")
    assert fit.converged
    assert table["r_hat"].max() <= 1.01
    assert table[["ess_bulk", "ess_tail"]].min().min() >= 400


@pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")
@pytest.mark.parametrize(("model_class", "draws"), [(cdm.GDINA, None), (cdm.CAPDINA, 20)])
def test_a_seed_gives_the_same_draws_on_any_number_of_cores(data, model_class, draws):
    serial, parallel, other_seed = (
        model_class(data).sample(draws, tune=60, cores=cores, random_seed=seed).idata.posterior["guess"]
        for cores, seed in ((1, 5), (3, 5), (1, 6))
    )
    assert serial.equals(parallel)
    assert not serial.equals(other_seed)
    assert not np.array_equal(serial[0], serial[1])


def test_an_unseeded_run_can_be_repeated(data):
    fit = cdm.DINA(data).sample()
    assert cdm.DINA(data).sample(random_seed=fit.diagnostics()["random_seed"]).summary().equals(fit.summary())


def test_a_short_run_warns_and_names_parameters(data):
    with pytest.warns(cdm.ConvergenceWarning, match=r"the worst: \w+\[.*too short"):
        fit = cdm.DINA(data).sample(30, random_seed=1)
    assert not fit.converged
    assert fit.idata.posterior.sizes["draw"] == 30


def test_sampling_stops_at_max_iterations(data, monkeypatch):
    monkeypatch.setattr(GibbsChain, "max_iterations", 9000)
    monkeypatch.setattr("bayescdm.inference.mcmc.convergence.MIN_ESS", 10**6)
    with pytest.warns(cdm.ConvergenceWarning):
        draws = cdm.DINA(data).sample(random_seed=1).estimates
    assert draws.n_draws <= 2000
    assert draws.tune + draws.thin * draws.n_draws == pytest.approx(9050, abs=draws.thin)


def test_chains_in_different_modes_are_named_as_the_cause(data):
    draws = cdm.DINA(data).sample(random_seed=1).estimates
    guess = draws.values["guess"].copy()
    guess[: draws.n_draws, 2] += 0.5
    shifted = replace(draws, values=draws.values | {"guess": guess})
    assert not shifted.converged
    assert "the worst: guess[I3]" in shifted.message
    assert "different modes" in shifted.message


def test_many_divergences_are_not_convergence(data):
    draws = cdm.DINA(data).sample(random_seed=1).estimates
    diverging = np.random.default_rng(1).random((draws.n_chains, draws.n_draws)) < 0.05
    assert not replace(draws, stats={"diverging": diverging}).converged


def test_ctrl_c_stops_every_chain(data):
    cdm.DINA(data).sample(random_seed=1)
    existing_threads = set(threading.enumerate())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        cdm.DINA(data).sample(tune=10**9)
    assert not [
        thread for thread in set(threading.enumerate()) - existing_threads if "ThreadPool" in thread.name
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 0},
        {"draws": 2.5},
        {"chains": 0},
        {"random_seed": -1},
        {"sampler": "stan"},
        {"draws": 10**11},
    ],
)
def test_invalid_options_are_rejected(data, options):
    with pytest.raises(cdm.InputError):
        cdm.DINA(data).sample(**options)
