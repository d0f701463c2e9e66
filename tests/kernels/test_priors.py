import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from bayescdm.kernels.hmc.copula import draw_covariance_factor
from bayescdm.kernels.special import compute_log_beta_cdf
from bayescdm.kernels.steps import prior
from bayescdm.kernels.steps.layout import StepPriors
from tests import oracle
from tests.kernels.layouts import build_layout, enumerate_profiles

PRIORS = StepPriors(guess=(2.0, 5.0), slip=(3.0, 8.0), group=(1.5, 4.0), effect_weights=2.5)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.floats(0.001, 0.999), st.floats(0.1, 80), st.floats(0.1, 80))
def test_the_beta_cdf_equals_scipy(x, a, b):
    assert compute_log_beta_cdf(x, a, b) == pytest.approx(stats.beta.logcdf(x, a, b), abs=1e-9)


@pytest.mark.parametrize("priors", [PRIORS, PRIORS._replace(guess=(3.0, 1.0))])
@pytest.mark.parametrize("endpoints", [(0.05, 0.1), (0.3, 0.9)])
def test_the_endpoint_prior_and_its_gradient_equal_scipy(priors, endpoints):
    def compute_expected(guess, max_success):
        truncated = stats.beta.logpdf(guess, *priors.guess) - stats.beta.logcdf(max_success, *priors.guess)
        normalizer = special.betaln(*priors.guess) + special.betaln(*priors.slip)
        return truncated + stats.beta.logpdf(1 - max_success, *priors.slip) + normalizer

    assert prior.compute_log_endpoint_prior(priors, *endpoints) == pytest.approx(compute_expected(*endpoints))
    differences = [
        compute_expected(*endpoints + h) - compute_expected(*endpoints - h) for h in 1e-6 * np.eye(2)
    ]
    assert prior.differentiate_endpoint_prior(priors, *endpoints) == pytest.approx(
        np.divide(differences, 2e-6)
    )


def test_the_normalizer_completes_the_density_of_each_kind_of_step():
    layout = build_layout(["acdm", "unconstrained", "gdina"], enumerate_profiles(3), PRIORS)
    linear, unconstrained, monotone = (prior.compute_log_normalizer(layout, step) for step in range(3))
    weights, probability = np.array([0.2, 0.3, 0.5]), np.linspace(0.1, 0.9, 6)
    linear += prior.compute_log_effect_weight_prior(PRIORS, weights.prod())
    unconstrained += sum(prior.evaluate_group_prior(PRIORS, p)[0] for p in probability)
    assert linear == pytest.approx(stats.dirichlet.logpdf(weights, [PRIORS.effect_weights] * 3))
    assert unconstrained == pytest.approx(stats.beta.logpdf(probability, *PRIORS.group).sum())
    logits = np.linspace(-7, 2, 6)
    monotone += prior.compute_log_increment_prior(*prior.sum_increment_residuals(layout, 2, logits), 6)
    assert monotone == pytest.approx(oracle.create_increment_prior(enumerate_profiles(3)).logpdf(logits))


def test_the_mode_prior_equals_the_untruncated_densities_up_to_a_constant():
    layout = build_layout(["llm", "unconstrained", "gdina"], enumerate_profiles(2), PRIORS)
    pseudo_counts, rng, differences = prior.compute_pseudo_counts(layout), np.random.default_rng(0), []
    for _ in range(5):
        probability, weights = np.sort(rng.random((3, 4))), rng.dirichlet([1, 1])
        low, high = special.logit(probability[0, [0, 3]])
        probability[0, 1:3] = special.expit(low + weights * (high - low))
        expected = (
            stats.beta.logpdf(probability[:, 0], *PRIORS.guess).sum()
            + stats.beta.logpdf(1 - probability[:, 3], *PRIORS.slip).sum()
            + stats.beta.logpdf(probability[1, 1:3], *PRIORS.group).sum()
            + stats.dirichlet.logpdf(weights, [PRIORS.effect_weights] * 2)
        )
        actual = prior.compute_log_mode_prior(
            layout, pseudo_counts, PRIORS.effect_weights - 1, probability.ravel()
        )
        differences.append(actual - expected)
    assert np.ptp(differences) < 1e-9


def test_the_covariance_factor_is_nan_if_every_attempt_is_rejected():
    rng, scale = np.random.default_rng(0), np.ones(3)
    assert np.linalg.norm(draw_covariance_factor(rng, scale, 3.5, 2.0), axis=1).max() < 2
    assert np.isnan(draw_covariance_factor(rng, scale, 3.5, 0.01)).all()
