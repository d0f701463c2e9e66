"""The part of an EM iteration in which R covariate terms act on the log odds of K attributes.

    prior[u, c] is proportional to baseline[subgroup of u, c] * exp(terms[u] @ coefficient @ profiles[c])

The gradient in the log baseline is ``observed - expected``: the sums of the posteriors and of the priors.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_helper
from bayescdm.kernels.likelihood.patterns import Patterns
from bayescdm.kernels.likelihood.softmax import accumulate_softmax_counts
from bayescdm.kernels.steps.layout import aggregate_counts, gather_step_probabilities
from bayescdm.kernels.tolerances import TINY

MAX_COEFFICIENT = 30.0  # without the prior, the supremum of the likelihood can lie at infinity

_MIN_VARIANCE = 1e-3  # of an attribute that nearly everyone has, or lacks


class Regression(NamedTuple):
    """U rows of predictors in H subgroups, and C profiles.

    ``patterns`` has H more steps than the test. Each person passes their subgroup's with probability 1, so
    its outcome counts are that subgroup's profile counts.
    """

    patterns: Patterns
    design: Floats  # (U, H + R) subgroup indicators, then orthogonal terms
    sums_of_squares: Floats  # (R,) of the terms, over the persons
    precision: float  # of the coefficients' Normal prior, or 0
    profiles: Floats  # (C, K)
    latent_group_index: Ints  # (C, S)
    class_fraction: Floats  # (C,) each profile's fraction of its class's proportion


class RegressionCounts(NamedTuple):
    """The result of the E-step."""

    log_likelihood: float
    outcome_counts: Floats  # (G, 2)
    observed: Floats  # (H, C)
    expected: Floats  # (H, C)
    gradient: Floats  # (R, C) in the log odds of the profiles


@jit_helper
def run_regression_e_step(
    regression: Regression, pattern_counts: Floats, probability: Floats, baseline: Floats, coefficient: Floats
) -> RegressionCounts:
    """Run the E-step at the (H, C) ``baseline`` and the flat (R, K) ``coefficient``."""
    (n_subgroups, n_profiles), n_attributes = baseline.shape, regression.profiles.shape[1]
    steps = gather_step_probabilities(probability, regression.latent_group_index)
    success = np.ones((len(steps) + n_subgroups, n_profiles))
    log_odds = np.zeros((regression.design.shape[1], n_profiles))
    for c in range(n_profiles):
        for step in range(len(steps)):
            success[step, c] = steps[step, c]
        for subgroup in range(n_subgroups):
            log_odds[subgroup, c] = math.log(max(baseline[subgroup, c], TINY))
        for term in range(len(log_odds) - n_subgroups):
            for k in range(n_attributes):
                effect = coefficient[term * n_attributes + k] * regression.profiles[c, k]
                log_odds[n_subgroups + term, c] += effect
    log_likelihood, outcome_counts, gradient = accumulate_softmax_counts(
        regression.patterns, pattern_counts, success, regression.design, log_odds
    )
    observed, expected = np.empty(baseline.shape), np.empty(baseline.shape)
    for subgroup in range(n_subgroups):
        for c in range(n_profiles):
            observed[subgroup, c] = outcome_counts[len(steps) + subgroup, 1, c]
            expected[subgroup, c] = max(observed[subgroup, c] - gradient[subgroup, c], TINY)
    counts = aggregate_counts(outcome_counts[: len(steps)], regression.latent_group_index, len(probability))
    return RegressionCounts(log_likelihood, counts, observed, expected, gradient[n_subgroups:])


@jit_helper
def compute_attribute_covariance(profiles: Floats, counts: Floats) -> Floats:
    """Return the (K, K) covariance of the attributes, pooled within the rows of the (H, C) ``counts``."""
    n_attributes, total = profiles.shape[1], 0.0
    covariance = np.zeros((n_attributes, n_attributes))
    for row in range(len(counts)):
        sums, size = np.zeros(n_attributes), TINY
        for c in range(len(profiles)):
            size += counts[row, c]
            for k in range(n_attributes):
                sums[k] += counts[row, c] * profiles[c, k]
                for other in range(n_attributes):
                    covariance[k, other] += counts[row, c] * profiles[c, k] * profiles[c, other]
        total += size
        for k in range(n_attributes):
            for other in range(n_attributes):
                covariance[k, other] -= sums[k] * sums[other] / size
    for k in range(n_attributes):
        for other in range(n_attributes):
            covariance[k, other] /= total
        covariance[k, k] = max(covariance[k, k], _MIN_VARIANCE)
    return covariance


@jit_helper
def update_coefficients(
    regression: Regression,
    gradient: Floats,
    covariance: Floats,
    coefficient: Floats,
    target: Floats,
    information: Floats,
) -> float:
    """Take a diagonal Newton step in the flat (R, K) ``coefficient``, and return its log prior.

    The row sums of ``abs(covariance)`` bound the curvature, so correlated attributes do not overshoot.
    """
    n_attributes, log_prior = len(covariance), 0.0
    for index in range(len(coefficient)):
        term, k = index // n_attributes, index % n_attributes
        score, curvature = -regression.precision * coefficient[index], regression.precision
        for c in range(len(regression.profiles)):
            score += gradient[term, c] * regression.profiles[c, k]
        for other in range(n_attributes):
            curvature += regression.sums_of_squares[term] * abs(covariance[k, other])
        step = min(max(score / curvature, -1.0), 1.0)
        target[index] = min(max(coefficient[index] + step, -MAX_COEFFICIENT), MAX_COEFFICIENT)
        information[index] = curvature
        log_prior -= regression.precision * coefficient[index] ** 2 / 2
    return log_prior
