import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from bayescdm.kernels.likelihood import mixture
from bayescdm.kernels.likelihood.mixture import (
    add_posteriors,
    compute_expected_counts,
    compute_log_likelihoods,
)
from bayescdm.kernels.likelihood.patterns import encode_patterns, find_distinct_rows, merge_responses


def simulate_outcomes(rng, n_persons, n_steps, missing_rate):
    shape = n_persons, n_steps
    return np.where(rng.random(shape) < missing_rate, -1, rng.integers(2, size=shape)).astype(np.int8)


def assert_matches_enumeration(outcomes, prior_index, n_priors, n_classes, rng):
    probability = rng.uniform(0.01, 0.99, (outcomes.shape[1], n_classes))
    class_priors = rng.dirichlet(np.ones(n_classes), n_priors)
    weights = rng.choice([1.0, 1.0, 2.5], len(outcomes))
    log_joint = (outcomes == 1) @ np.log(probability) + (outcomes == 0) @ np.log1p(-probability)
    log_joint += np.log(class_priors[prior_index])
    log_likelihoods, posterior = special.logsumexp(log_joint, axis=1), special.softmax(log_joint, axis=1)

    patterns, pattern_counts, pattern_index, _ = merge_responses(outcomes, prior_index, weights)
    counts = compute_expected_counts(patterns, pattern_counts, probability, class_priors)
    actual_posterior = np.zeros((len(pattern_counts), n_classes))
    add_posteriors(patterns, probability, class_priors, actual_posterior)
    actual_log_likelihoods = compute_log_likelihoods(patterns, probability, class_priors)

    assert_allclose(actual_log_likelihoods[pattern_index], log_likelihoods, atol=1e-9)
    assert_allclose(actual_posterior[pattern_index], posterior, atol=1e-9)
    assert_allclose(counts.log_likelihood, weights @ log_likelihoods, atol=1e-7)
    assert_allclose(counts.class_counts, np.eye(n_priors)[prior_index].T * weights @ posterior, atol=1e-8)
    for outcome in (0, 1):
        expected = (outcomes == outcome).T * weights @ posterior
        assert_allclose(counts.outcome_counts[:, outcome], expected, atol=1e-8)
    return counts, (patterns, pattern_counts, probability, class_priors)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    n_persons=st.sampled_from([1, 7, 300]),
    n_steps=st.sampled_from([1, 5, 40, 1200]),
    n_classes=st.sampled_from([1, 2, 8, 13, 200]),
    n_priors=st.sampled_from([1, 3, 50]),
    missing_rate=st.sampled_from([0, 0.3, 0.9, 1]),
    seed=st.integers(0, 99),
)
def test_the_likelihood_pass_equals_enumeration(n_persons, n_steps, n_classes, n_priors, missing_rate, seed):
    rng = np.random.default_rng(seed)
    outcomes = simulate_outcomes(rng, n_persons, n_steps, missing_rate)
    assert_matches_enumeration(outcomes, rng.integers(n_priors, size=n_persons), n_priors, n_classes, rng)


@pytest.mark.parametrize("n_priors", [1, 4])
def test_the_tiled_e_step_equals_enumeration_and_the_untiled_one(n_priors):
    rng, n_classes = np.random.default_rng(0), 3001
    outcomes, prior_index = simulate_outcomes(rng, 500, 60, 0.2), rng.integers(n_priors, size=500)
    tiled, arguments = assert_matches_enumeration(outcomes, prior_index, n_priors, n_classes, rng)
    assert n_classes * len(arguments[0].parent) > mixture._MAX_TABLE_SIZE
    for actual, expected in zip(tiled, mixture.accumulate_expected_counts(*arguments), strict=True):
        assert_allclose(actual, expected, rtol=1e-9)


def test_persons_merge_only_if_outcomes_and_prior_index_are_equal():
    outcomes = np.array([[1, 0], [0, -1], [1, 0], [1, 0]], np.int8)
    responses = merge_responses(outcomes, np.array([2, 0, 0, 2]), np.array([1.0, 2.0, 4.0, 8.0]))
    assert responses.outcomes.tolist() == [[0, -1], [1, 0], [1, 0]]
    assert responses.patterns.prior_index.tolist() == [0, 0, 2]
    assert responses.pattern_counts.tolist() == [2, 4, 9]
    assert responses.pattern_index.tolist() == [2, 0, 1, 2]


def test_one_prior_keeps_the_order_of_the_distinct_rows():
    outcomes = simulate_outcomes(np.random.default_rng(0), 300, 4, 0.3)
    responses = merge_responses(outcomes, np.zeros(300, np.int64))
    assert_array_equal(responses.pattern_index, find_distinct_rows(outcomes)[1])
    for actual, expected in zip(responses.patterns, encode_patterns(responses.outcomes), strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("prior_index", [-1, 2])
def test_a_prior_index_out_of_range_raises(prior_index):
    patterns = encode_patterns(np.array([[0], [1]], np.int8), np.array([0, prior_index]))
    with pytest.raises(ValueError, match="prior_index"):
        compute_expected_counts(patterns, np.ones(2), np.full((1, 2), 0.5), np.full((2, 2), 0.5))
