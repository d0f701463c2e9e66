from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.sampling import sample_posterior
from bayescdm.spec.model import Model
from bayescdm.studies import calibration
from bayescdm.validation import resolve_seed

DINA_CONDITION = {"rule": "dina", "structure": "saturated"}


def bind_missing_responses(spec):
    q = spec.measurement.latent_groups.q
    return Model(spec, cdm.Assessment.from_scores(np.full((1, len(q.items)), -1), q))


def find_nonuniform_parameters(monkeypatch, inject_fault, n_replications):
    """Return the parameters that fail calibration when a short chain samples ``inject_fault(model)``."""

    def sample_model(model, rng):
        config = SamplerConfig(seed=resolve_seed(rng), draws=400, tune=100, chains=1, cores=1)
        return sample_posterior(inject_fault(model), "auto", config)

    monkeypatch.setattr(calibration, "sample_model", sample_model)
    study = cdm.run_study("calibration", where=DINA_CONDITION, replications=n_replications, workers=1)
    return set(study.summary.loc[~study.summary["uniform"], "parameter"])


def draw_prior_probabilities(rule):
    spec, rng = calibration.create_condition_spec(rule, "saturated"), np.random.default_rng(1)
    return spec, np.array([spec.draw_prior(rng)["probability"] for _ in range(1000)])


@pytest.mark.slow
def test_correct_sampler_passes(monkeypatch):
    assert not find_nonuniform_parameters(monkeypatch, lambda model: model, 50)


@pytest.mark.slow
def test_sampler_that_ignores_data_fails_only_on_log_likelihood(monkeypatch):
    parameters = find_nonuniform_parameters(monkeypatch, lambda model: bind_missing_responses(model.spec), 50)
    assert parameters == {"loglik"}


@pytest.mark.slow
def test_sampler_that_omits_truncation_normalizer_fails(monkeypatch):
    def omit_normalizer(model):
        # Without the factor 1 / (1 - slip), slip's prior is Beta(1, 2).
        measurement = replace(model.measurement, priors=cdm.Priors(slip=(1, 2)))
        return Model(replace(model.spec, measurement=measurement), model.data)

    assert "slip" in find_nonuniform_parameters(monkeypatch, omit_normalizer, 200)


@pytest.mark.slow
@pytest.mark.parametrize(
    "condition", calibration.CALIBRATION.conditions, ids=lambda condition: "-".join(condition.values())
)
def test_every_model_is_calibrated(condition):
    study = cdm.run_study("calibration", where=condition, replications=100, workers=1)
    assert study.summary["uniform"].all()


def test_uniformity_test_has_nominal_size_on_dependent_ranks_and_detects_wrong_dispersion():
    rng = np.random.default_rng(1)

    def simulate_p_value(scale):
        z = (rng.normal(size=(200, 1)) + rng.normal(size=(200, 8))) / np.sqrt(2)
        return calibration.compute_uniformity_p_value(np.minimum(100 * ndtr(scale * z), 99))

    null_p_values = np.array([simulate_p_value(1) for _ in range(2000)])
    assert 0.035 < (null_p_values < 0.05).mean() < 0.07
    assert (null_p_values < 0.005).mean() < 0.012
    assert max(simulate_p_value(0.75), simulate_p_value(1.3)) < 1e-4


def test_uniformity_is_undetermined_below_min_replications(tmp_path):
    study = cdm.run_study("calibration", where=DINA_CONDITION, replications=2, workers=1, out=tmp_path)
    assert study.summary["uniform"].isna().all()
    assert "No verdict on dina (saturated)" in (tmp_path / "report.html").read_text()


def test_prior_draws_of_steps_have_analytic_means():
    spec, probability = draw_prior_probabilities("acdm")
    latent_groups = spec.measurement.latent_groups
    assert probability[:, latent_groups.full_mastery_index].mean() == pytest.approx(1 / 2, abs=0.01)
    assert probability[:, latent_groups.no_mastery_index].mean() == pytest.approx(1 / 4, abs=0.01)
    assert probability[:, -7].mean() == pytest.approx(1 / 4 + 1 / 4 / 3, abs=0.02)  # one attribute of three


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["independent", "pooled", "copula"])
def test_prior_draws_match_sampler_without_responses(structure):
    spec, rng = calibration.create_condition_spec("dina", structure), np.random.default_rng(1)
    prior_draws = [spec.draw_prior(rng) for _ in range(6000)]
    config = SamplerConfig(seed=1, draws=30_000, chains=1)
    sampled_values = sample_posterior(bind_missing_responses(spec), "auto", config).values
    for name in prior_draws[0]:
        prior_values = np.array([draw[name] for draw in prior_draws])
        for quantile_level in 0.2, 0.5, 0.8:
            is_below = sampled_values[name] < np.quantile(prior_values, quantile_level, axis=0)
            assert is_below.mean() == pytest.approx(quantile_level, abs=0.03), name


@pytest.mark.slow
def test_monotone_prior_draws_match_rejection_sampling():
    _, probability = draw_prior_probabilities("gdina")
    last_step = probability[:, -8:]
    effects = (last_step - last_step[:, :1]) / (last_step[:, -1:] - last_step[:, :1])
    proposals = np.random.default_rng(2).random((100_000, 8))
    proposals[:, 0], proposals[:, 7] = 0, 1
    constraints = [proposals[:, code] <= proposals[:, code | bit] for code in range(8) for bit in (1, 2, 4)]
    accepted = proposals[np.all(constraints, axis=0)]
    assert effects.mean(axis=0) == pytest.approx(accepted.mean(axis=0), abs=0.02)


@pytest.mark.parametrize("n_parameters", [1, 3])
def test_the_uniformity_test_holds_a_small_level_with_few_replications(n_parameters):
    ranks = np.random.default_rng(1).integers(100, size=(4000, 60, n_parameters))
    assert np.mean([calibration.compute_uniformity_p_value(sample) < 0.001 for sample in ranks]) < 0.002
