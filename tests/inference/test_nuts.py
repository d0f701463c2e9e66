import _thread
import signal
import threading
import time
from dataclasses import fields
from functools import cache

import numba
import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.inference.pymc import build, nuts
from bayescdm.inference.pymc import cache as model_cache
from bayescdm.inference.pymc.compiled import compile_model
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import ModelSpec
from bayescdm.spec.structural.dirichlet import DirichletStructure
from tests.mode_cases import REFERENCE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")


def sample_nuts(model, random_seed=1, **keywords):
    return model.sample(sampler="nuts", random_seed=random_seed, **keywords).estimates


@pytest.fixture(scope="module", autouse=True)
def _compile_each_model_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nuts, "compile_model", cache(nuts.compile_model))
        yield


@pytest.fixture(scope="module")
def model():
    """One attribute and four weighted items, few enough parameters for importance sampling."""
    rng = np.random.default_rng(0)
    scores = rng.random((12, 4)) < np.where(rng.random((12, 1)) < 0.5, 0.85, 0.2)
    data = cdm.Assessment(scores.astype(int), [[1]] * 4, weights=rng.gamma(2, size=12))
    return cdm.DINA(data, structure="saturated")


@pytest.fixture(scope="module")
def draws(model):
    return sample_nuts(model)


@pytest.mark.slow
def test_the_weighted_posterior_equals_importance_sampling_from_the_prior(model, draws):
    rng = np.random.default_rng(1)
    slip, base_rate = rng.random((400_000, 4)), rng.random((400_000, 1))
    guess, y = rng.random(slip.shape) * (1 - slip), model.data.scores.T
    master, nonmaster = (np.exp(np.log(p) @ y + np.log1p(-p) @ (1 - y)) for p in (1 - slip, guess))
    exponents = model.data.weights * model.data.weights.sum() / (model.data.weights**2).sum()
    weights = np.exp(np.log(base_rate * master + (1 - base_rate) * nonmaster) @ exponents)
    assert draws.converged
    for name, prior in {"guess": guess, "slip": slip, "base_rate": base_rate}.items():
        np.testing.assert_allclose(
            draws.values[name].mean(axis=0), weights @ prior / weights.sum(), atol=0.025
        )


def test_weighted_posterior_sds_equal_sandwich_standard_errors():
    data, _ = cdm.simulate([[1]] * 6, 4000, guess=0.2, slip=0.2, random_seed=1)
    weights = np.random.default_rng(2).choice([1, 9], 4000, p=[0.85, 0.15])  # a design effect of 2.7
    model = cdm.DINA(cdm.Assessment(data.responses, data.q, weights=weights))
    ratio = model.sample(random_seed=1).summary()["sd"] / model.find_mode(random_seed=1).summary()["sd"]
    assert ratio.to_numpy() == pytest.approx(1, abs=0.15)


def test_statistics_have_arviz_names(draws):
    assert {"diverging", "tree_depth", "reached_max_treedepth", "step_size", "energy", "lp"} <= set(
        draws.stats
    )
    for values in draws.stats.values():
        assert values.shape == (draws.n_chains, draws.n_draws)
        assert np.isfinite(values).all()
    assert draws.stats["diverging"].dtype == bool


def test_the_draws_depend_only_on_the_seed(model, draws):
    for cores in (1, 4):
        repeated = sample_nuts(model, cores=cores)
        np.testing.assert_array_equal(repeated.chain_values["probability"], draws.chain_values["probability"])
    # The rescaling of weighted draws depends on their number, and the chains' energies do not.
    short, other_seed = (sample_nuts(model, seed, draws=20).stats["energy"] for seed in (1, 2))
    np.testing.assert_array_equal(short, draws.stats["energy"][:, :20])
    assert len({*short[:, -1], *other_seed[:, -1]}) == 8


def test_sampling_continues_until_convergence_or_max_draws(model, monkeypatch):
    monkeypatch.setattr(nuts, "INITIAL_DRAWS", 20)
    extended = sample_nuts(model)
    assert extended.converged
    assert 20 < extended.n_draws < nuts.MAX_DRAWS
    monkeypatch.setattr(nuts, "MAX_DRAWS", 30)
    capped = sample_nuts(model)
    assert (capped.n_chains, capped.n_draws) == (4, 30)
    assert not capped.converged


def test_the_shortest_run_tunes_once_and_shows_progress(model, capsys):
    with pytest.raises(cdm.InputError, match="tune is 0"):
        sample_nuts(model, tune=0)
    draws = sample_nuts(model, tune=1, draws=4, chains=1, progressbar=True)
    assert (draws.n_chains, draws.n_draws) == (1, 4)
    assert "Sampling" in capsys.readouterr().err


@pytest.mark.usefixtures("draws")
def test_ctrl_c_raises_and_leaves_no_chain_running(model, monkeypatch):
    chains, advance_chains = [], nuts._advance_chains

    def advance_and_interrupt(running, *arguments):
        chains[:] = running
        if len(running) > 1:
            threading.Timer(0.2, _thread.interrupt_main).start()
        advance_chains(running, *arguments)

    monkeypatch.setattr(nuts, "_advance_chains", advance_and_interrupt)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    with pytest.raises(KeyboardInterrupt):
        sample_nuts(model, draws=200_000, cores=2)
    time.sleep(0.1)
    n_iterations = [chain.n_iterations for chain in chains]
    time.sleep(0.2)
    assert [chain.n_iterations for chain in chains] == n_iterations
    assert max(n_iterations) < 200_000


@pytest.mark.usefixtures("draws")
def test_a_cached_model_gives_the_same_draws_without_pymc(model, monkeypatch):
    expected = sample_nuts(model, draws=20).values["probability"]
    monkeypatch.setattr(nuts, "compile_model", compile_model)
    monkeypatch.setattr(build, "build_pymc_model", None)
    np.testing.assert_array_equal(
        sample_nuts(cdm.DINA(model.data, structure="saturated"), draws=20).values["probability"], expected
    )


def test_the_cache_key_covers_the_model_and_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(model_cache, "MAX_CACHED_MODELS", 3)
    scores, q = np.array([[1, 0, 1], [0, 0, 1]]), np.array([[1, 0], [0, 1], [1, 1]])
    data = cdm.Assessment(scores, q)
    models = [
        cdm.DINA(data),
        cdm.DINA(cdm.Assessment(1 - scores, q)),
        cdm.DINA(cdm.Assessment(scores, q[::-1])),
        cdm.DINA(cdm.Assessment(scores, q, weights=[1, 2])),
        cdm.DINA(data, structure="independent"),
        cdm.DINA(data, priors=cdm.Priors(intercept_sd=1)),
        cdm.DINA(data, hierarchy=[("A1", "A2")]),
        cdm.GDINA(data),
        cdm.GDINA(data, monotone=False),
        cdm.CAPDINA(data),
    ]
    directories = [model_cache.create_cache_directory(model, ("probability",)) for model in models]
    assert len(set(directories) - {None}) == len(models)
    assert model_cache.create_cache_directory(cdm.DINA(data), ("probability",)) == directories[0]
    assert model_cache.create_cache_directory(models[0], ("proportions",)) not in directories
    assert len(list(directories[0].parent.iterdir())) == 3


def test_a_custom_structure_or_an_unwritable_directory_disables_the_cache(model, tmp_path, monkeypatch):
    class CustomStructure(DirichletStructure):
        pass

    structure = CustomStructure(
        **{f.name: getattr(model.structural, f.name) for f in fields(model.structural)}
    )
    assert (
        model_cache.create_cache_directory(Model(ModelSpec(model.measurement, structure), model.data), ())
        is None
    )
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    assert model_cache.create_cache_directory(model, ()) is None


def test_too_many_profiles_and_too_many_draws_are_rejected():
    data = cdm.Assessment(np.ones((2, 11), int), np.eye(11, dtype=int))
    with pytest.raises(cdm.InputError, match=r"2,048 profiles.*gibbs"):
        sample_nuts(cdm.DINA(data, structure="saturated"))
    with pytest.raises(cdm.InputError, match="leave out keep_mastery"):
        sample_nuts(cdm.CAPDINA(data), draws=10**10, keep_mastery=True)


@pytest.mark.slow
def test_mastery_is_stored_only_on_request(model, monkeypatch):
    partial_model = cdm.CAPDINA(cdm.Assessment(model.data.scores, [[1, 0], [0, 1], [1, 1], [1, 1]]))
    n_stored, start_sampler = [], nuts._Chain._start_sampler

    def record_and_start(chain):
        n_stored.append(chain._compiled.n_stored)
        return start_sampler(chain)

    monkeypatch.setattr(nuts._Chain, "_start_sampler", record_and_start)
    default, with_mastery = (
        sample_nuts(partial_model, draws=20, chains=1, keep_mastery=keep) for keep in (False, True)
    )
    assert n_stored == [12 + 2 + 4, 12 + 2 + 4 + 24]
    assert "mastery" not in default.values | default.person_values
    assert with_mastery.person_values["mastery"].shape == (1, 20, 12, 2)
    np.testing.assert_array_equal(default.values["corr"], with_mastery.values["corr"])


@pytest.mark.slow
def test_with_no_responses_the_posterior_is_the_pooled_prior():
    data = cdm.Assessment(np.full((50, 2), np.nan), [[1, 1, 1], [1, 1, 0]])
    draws = sample_nuts(cdm.GDINA(data, {"I2": "llm"}, structure="pooled"), draws=3000).values
    log_concentration = np.log(draws["concentration"])
    assert (log_concentration.mean(), log_concentration.std()) == pytest.approx((np.log(8), 2), abs=0.35)
    assert draws["slope"].mean() == pytest.approx(2 * np.sqrt(2 / np.pi), abs=0.2)
    assert draws["slip"].mean() == pytest.approx(1 / 2, abs=0.02)
    assert draws["guess"].mean() == pytest.approx(1 / 4, abs=0.02)


@pytest.mark.slow
def test_ecpe_agrees_with_plain_pymc():
    draws = sample_nuts(cdm.DINA(cdm.datasets.ecpe()))
    assert draws.converged
    reference = pd.read_csv(REFERENCE_DIRECTORY / "posterior" / "ecpe_dina.csv")
    for name in ("guess", "slip"):
        expected = reference[reference["variable"] == name]
        labels = [f"{name}[{label}]" for label in expected["label"]]
        ess = draws.convergence.table.loc[labels, "ess_bulk"].to_numpy()
        error = np.sqrt(expected["mcse"] ** 2 + expected["sd"] ** 2 / ess)
        assert (abs(draws.values[name].mean(axis=0) - expected["mean"]) < 4 * error).all()
