"""The prior of the step parameters, stated once for all kernels.

    slip ~ Beta(priors.slip)
    guess ~ Beta(priors.guess), truncated to (0, 1 - slip)
    LINEAR:         effect_weights ~ Dirichlet(priors.effect_weights)
    UNCONSTRAINED:  each intermediate probability ~ Beta(priors.group)
    MONOTONE:       logit(increments) ~ multivariate t with INCREMENT_DF degrees of freedom, location
                    ``logit_center`` and scale matrix I + INCREMENT_SHARED_SCALE ** 2

The shared term lets all of a step's increments be near 0 (DINA) or near 1 (DINO), and the heavy tails let
some be near each. A prior without mass near such ties biases guess and slip by several posterior SDs.

The prior of an anchor is that density times the binomial likelihood of its ``anchor_counts``.

Log densities omit their normalizers. ``compute_log_normalizer`` returns the part that depends on the rule.
An ``evaluate_`` function returns a log density and its derivative.
"""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import copy_vector
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel
from bayescdm.kernels.special import compute_expit, compute_log_beta, compute_log_beta_cdf, compute_log_power
from bayescdm.kernels.steps.layout import (
    StepKind,
    StepLayout,
    StepPriors,
    StepValues,
    apply_increment,
    apply_link,
    get_step_priors,
    invert_link,
)
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON, TINY

INCREMENT_DF, INCREMENT_SHARED_SCALE = 4.0, 5.0


@jit_inline
def _evaluate_beta(x: float, a: float, b: float) -> tuple[float, float]:
    derivative = ((a - 1) / x if a != 1 else 0.0) - ((b - 1) / (1 - x) if b != 1 else 0.0)
    return compute_log_power(x, a - 1) + compute_log_power(1 - x, b - 1), derivative


# Endpoints


@jit_inline
def get_endpoint_shapes(priors: StepPriors, endpoint: int) -> tuple[float, float]:
    """Return the Beta shapes of ``guess`` (endpoint 0) or of ``max_success`` (endpoint 1)."""
    return (priors.slip[1], priors.slip[0]) if endpoint else priors.guess


@jit_inline
def compute_log_endpoint_prior(priors: StepPriors, guess: float, max_success: float) -> float:
    """Return the joint log density of the endpoints, for ``guess < max_success``."""
    return (
        compute_log_power(guess, priors.guess[0] - 1)
        + compute_log_power(1 - guess, priors.guess[1] - 1)
        + compute_log_power(1 - max_success, priors.slip[0] - 1)
        + compute_log_power(max_success, priors.slip[1] - 1)
        - compute_log_beta_cdf(max_success, priors.guess[0], priors.guess[1])
    )


@jit_inline
def differentiate_endpoint_prior(priors: StepPriors, guess: float, max_success: float) -> tuple[float, float]:
    """Return the gradient of ``compute_log_endpoint_prior`` in ``guess`` and ``max_success``."""
    a, b = priors.guess
    d_truncation = a / max_success
    if b != 1:
        log_density = _evaluate_beta(max_success, a, b)[0] - compute_log_beta(a, b)
        d_truncation = math.exp(log_density - compute_log_beta_cdf(max_success, a, b))
    d_guess = _evaluate_beta(guess, a, b)[1]
    return d_guess, _evaluate_beta(max_success, priors.slip[1], priors.slip[0])[1] - d_truncation


# Effect weights of LINEAR steps


@jit_inline
def compute_log_effect_weight_prior(priors: StepPriors, weight_product: float) -> float:
    """Return the Dirichlet log density terms of one or more effect weights, given their product."""
    return compute_log_power(weight_product, priors.effect_weights - 1)


@jit_inline
def evaluate_stick_breaking_prior(
    priors: StepPriors, fraction: float, n_remaining: int
) -> tuple[float, float]:
    """Evaluate the Beta prior of a stick-breaking fraction that precedes ``n_remaining`` effect weights."""
    return _evaluate_beta(fraction, priors.effect_weights, priors.effect_weights * n_remaining)


@jit_inline
def compute_log_coefficient_prior(coefficients: Floats, effect_weight_power: float) -> float:
    """Return ``effect_weight_power * sum(log(effects / sum(effects)))``, for effects ``coefficients[1:]``."""
    total_effect = log_product = 0.0
    for k in range(1, len(coefficients)):
        total_effect += coefficients[k]
        log_product += math.log(coefficients[k])
    return effect_weight_power * (log_product - (len(coefficients) - 1) * math.log(total_effect))


@jit_inline
def add_coefficient_prior_derivatives(
    coefficients: Floats, effect_weight_power: float, gradient: Floats, information: Floats
) -> None:
    """Add the gradient of ``compute_log_coefficient_prior``, and the negative Hessian of its concave part."""
    size, total_effect = len(coefficients), 0.0
    for k in range(1, size):
        total_effect += coefficients[k]
    for k in range(1, size):
        gradient[k] += effect_weight_power * (1 / coefficients[k] - (size - 1) / total_effect)
        information[k, k] += effect_weight_power / coefficients[k] ** 2


# Intermediate groups of UNCONSTRAINED steps


@jit_inline
def evaluate_group_prior(priors: StepPriors, probability: float) -> tuple[float, float]:
    """Evaluate the Beta prior of one group's probability."""
    return _evaluate_beta(probability, priors.group[0], priors.group[1])


@jit_inline
def draw_group_probability(
    priors: StepPriors, failures: float, successes: float, rng: np.random.Generator
) -> float:
    """Draw one group's probability from its conjugate Beta posterior."""
    probability = rng.beta(priors.group[0] + successes, priors.group[1] + failures)
    return min(max(probability, PROBABILITY_EPSILON), 1 - PROBABILITY_EPSILON)


# Increments of MONOTONE steps


@jit_inline
def sum_increment_residuals(layout: StepLayout, step: int, logits: Floats) -> tuple[float, float]:
    """Return the sum of a step's ``logits - logit_center``, and the sum of their squares."""
    total = total_square = 0.0
    for index in range(len(logits)):
        residual = logits[index] - layout.logit_center[layout.offsets[step] + 1 + index]
        total, total_square = total + residual, total_square + residual**2
    return total, total_square


@jit_inline
def _estimate_shared_term(total: float, size: int) -> float:
    return total / (size + 1 / INCREMENT_SHARED_SCALE**2)


@jit_inline
def compute_log_increment_prior(total: float, total_square: float, size: int) -> float:
    """Return the log density of ``size`` logits, given their ``sum_increment_residuals``."""
    distance = total_square - total * _estimate_shared_term(total, size)
    return -(INCREMENT_DF + size) / 2 * math.log(1 + distance / INCREMENT_DF)


@jit_inline
def add_increment_prior_gradient(layout: StepLayout, step: int, logits: Floats, gradient: Floats) -> float:
    """Add the gradient of the log density of a step's ``logits`` to ``gradient``, and return that density."""
    total, total_square = sum_increment_residuals(layout, step, logits)
    shared = _estimate_shared_term(total, len(logits))
    precision = (INCREMENT_DF + len(logits)) / (INCREMENT_DF + total_square - total * shared)
    for index in range(len(logits)):
        residual = logits[index] - layout.logit_center[layout.offsets[step] + 1 + index]
        gradient[index] -= precision * (residual - shared)
    return compute_log_increment_prior(total, total_square, len(logits))


# Anchors


@jit_inline
def add_anchor_gradient(layout: StepLayout, probability: Floats, gradient: Floats) -> float:
    """Add the (G,) gradient of the log-likelihood of ``anchor_counts``, and return that log-likelihood."""
    total = 0.0
    for group in range(len(probability)):
        failures, successes = layout.anchor_counts[group, 0], layout.anchor_counts[group, 1]
        log_density, derivative = _evaluate_beta(probability[group], successes + 1, failures + 1)
        total += log_density
        gradient[group] += derivative
    return total


# Draws


@jit_kernel
def draw_probabilities(
    layout: StepLayout, values: StepValues, endpoints: Floats, rng: np.random.Generator
) -> Floats:
    """Draw (D, G) probabilities from the prior, given (D, S, 2) ``endpoints``. Overwrites ``values``."""
    draws = np.empty((len(endpoints), len(values.probability)))
    for draw in range(len(endpoints)):
        for step in range(len(layout.kind)):
            values.probability[layout.offsets[step]] = endpoints[draw, step, 0]
            values.probability[layout.offsets[step + 1] - 1] = endpoints[draw, step, 1]
            draw_intermediate_groups(layout, values, step, rng)
        copy_vector(values.probability, draws[draw])
    return draws


@jit_helper
def draw_intermediate_groups(
    layout: StepLayout, values: StepValues, step: int, rng: np.random.Generator
) -> None:
    """Draw a step's ``values`` from the prior, given the probabilities of its endpoints."""
    first, last = layout.offsets[step], layout.offsets[step + 1] - 1
    kind, link, n_effects = layout.kind[step], layout.link[step], layout.n_effects[step]
    probability, effect, weights = values.probability, values.normalized_effect, values.effect_weights[step]
    low, high = apply_link(link, probability[first]), apply_link(link, probability[last])
    effect[first], effect[last], shared, scale, total_weight = 0.0, 1.0, 0.0, 0.0, 0.0
    if kind == StepKind.MONOTONE:
        shared = INCREMENT_SHARED_SCALE * rng.standard_normal()
        scale = math.sqrt(INCREMENT_DF / 2 / rng.standard_gamma(INCREMENT_DF / 2))
    for k in range(n_effects):
        weights[k] = max(rng.standard_gamma(layout.effect_concentration), TINY)
        total_weight += weights[k]
    for k in range(n_effects):
        weights[k] /= total_weight
    for group in range(first + 1, last):
        effect[group] = 0.0
        for k in range(n_effects):
            effect[group] += layout.features[group, k] * weights[k]
        if kind == StepKind.MONOTONE:
            values.logit[group] = layout.logit_center[group] + scale * (shared + rng.standard_normal())
            effect[group] = apply_increment(layout, effect, group, compute_expit(values.logit[group]))
        probability[group] = invert_link(link, low + effect[group] * (high - low))
        if kind == StepKind.UNCONSTRAINED:
            probability[group] = draw_group_probability(get_step_priors(layout, step), 0.0, 0.0, rng)


# Normalizers


def compute_log_normalizer(layout: StepLayout, step: int) -> float:
    """Return the constant that normalizes the log prior of a step's intermediate parameters."""
    priors, n_effects = get_step_priors(layout, step), int(layout.n_effects[step])
    size = int(layout.offsets[step + 1] - layout.offsets[step]) - 2
    if layout.kind[step] == StepKind.LINEAR:
        return math.lgamma(n_effects * priors.effect_weights) - n_effects * math.lgamma(priors.effect_weights)
    if layout.kind[step] == StepKind.UNCONSTRAINED:
        return -size * compute_log_beta(*priors.group)
    log_determinant = size * math.log(INCREMENT_DF * math.pi) + math.log1p(size * INCREMENT_SHARED_SCALE**2)
    return math.lgamma((INCREMENT_DF + size) / 2) - math.lgamma(INCREMENT_DF / 2) - log_determinant / 2


# The prior term of a mode's objective


def compute_pseudo_counts(layout: StepLayout) -> Floats:
    """Return the Beta priors, and the anchors that are not held, as (G, 2) failures and successes."""
    guess, slip, group = layout.prior_shapes.swapaxes(0, 1)
    is_unconstrained = layout.kind[:, None] == StepKind.UNCONSTRAINED
    shapes = np.where(is_unconstrained, group, 1.0).repeat(np.diff(layout.offsets), axis=0)
    shapes[layout.offsets[:-1]], shapes[layout.offsets[1:] - 1] = guess, slip[:, ::-1]
    return np.asarray(shapes[:, ::-1] - 1 + layout.anchor_counts * (layout.held_probability == 0)[:, None])


@jit_kernel
def compute_log_mode_prior(
    layout: StepLayout, pseudo_counts: Floats, effect_weight_power: float, probability: Floats
) -> float:
    """Return the Beta and Dirichlet log densities at ``probability`` (G,), without the truncation term.

        sum(failures * log(1 - p) + successes * log(p)) + effect_weight_power * sum(log(effect_weights))

    ``pseudo_counts`` (G, 2) holds the failures and successes. ``effect_weight_power`` is the Dirichlet
    concentration minus 1. Both are 0 for maximum likelihood.
    """
    log_prior = 0.0
    for group in range(len(probability)):
        log_prior += compute_log_power(1 - probability[group], pseudo_counts[group, 0])
        log_prior += compute_log_power(probability[group], pseudo_counts[group, 1])
    for step in range(len(layout.kind) if effect_weight_power else 0):
        link, first, last = layout.link[step], layout.offsets[step], layout.offsets[step + 1] - 1
        total_effect = apply_link(link, probability[last]) - apply_link(link, probability[first])
        for k in range(layout.n_effects[step] if layout.n_effects[step] > 1 else 0):
            group = first
            while layout.successors[group, k] < 0:
                group += 1
            successor = layout.successors[group, k]
            effect = apply_link(link, probability[successor]) - apply_link(link, probability[group])
            log_prior += effect_weight_power * math.log(max(effect, TINY) / max(total_effect, TINY))
    return log_prior
