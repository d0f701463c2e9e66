"""A bijection from the unit hypercube to the constrained step parameters, for gradient-based methods.

A step's *unit parameters* are ``max_success``, then ``guess / max_success``, then by its kind:

- LINEAR: the stick-breaking fractions of the effect weights.
- MONOTONE: the increments of the intermediate groups.
- UNCONSTRAINED: each intermediate group's probability.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.special import compute_expit
from bayescdm.kernels.steps.layout import (
    StepKind,
    StepLayout,
    apply_increment,
    apply_link,
    differentiate_inverse_link,
    find_max_predecessor,
    get_step_priors,
    invert_link,
)
from bayescdm.kernels.steps.prior import (
    add_anchor_gradient,
    add_increment_prior_gradient,
    compute_log_endpoint_prior,
    differentiate_endpoint_prior,
    evaluate_group_prior,
    evaluate_stick_breaking_prior,
)


class ConstrainedSteps(NamedTuple):
    """A point of the unit hypercube and the step parameters that it maps to."""

    logits: Floats
    unit_parameters: Floats
    probability: Floats  # (G,)
    normalized_effect: Floats  # (G,)


@jit_inline
def count_unit_parameters(layout: StepLayout, step: int) -> int:
    """Return the number of free parameters of ``step``."""
    if layout.kind[step] == StepKind.LINEAR:
        return int(layout.n_effects[step]) + 1
    return int(layout.offsets[step + 1] - layout.offsets[step])


@jit_helper
def constrain_steps(layout: StepLayout, logits: Floats) -> ConstrainedSteps:
    """Map the ``logits`` of all steps' unit parameters to probabilities and normalized effects."""
    unit = np.empty(len(logits))
    for index in range(len(unit)):
        unit[index] = compute_expit(logits[index])
    probability, effect = np.empty(layout.offsets[-1]), np.zeros(layout.offsets[-1])
    start = 0
    for step in range(len(layout.kind)):
        first, last = layout.offsets[step], layout.offsets[step + 1] - 1
        kind, link, n_effects = layout.kind[step], layout.link[step], layout.n_effects[step]
        max_success, guess = unit[start], unit[start] * unit[start + 1]
        probability[first], probability[last], effect[last] = guess, max_success, 1.0
        low, high = apply_link(link, guess), apply_link(link, max_success)
        for group in range(first + 1, last):
            index = start + 1 + group - first
            if kind == StepKind.LINEAR:
                remainder = layout.features[group, n_effects - 1]
                for k in range(n_effects - 2, -1, -1):
                    remainder += unit[start + 2 + k] * (layout.features[group, k] - remainder)
                effect[group] = remainder
            elif kind == StepKind.MONOTONE:
                effect[group] = apply_increment(layout, effect, group, unit[index])
            predictor = low + effect[group] * (high - low)
            probability[group] = (
                unit[index] if kind == StepKind.UNCONSTRAINED else invert_link(link, predictor)
            )
        start += count_unit_parameters(layout, step)
    return ConstrainedSteps(logits, unit, probability, effect)


@jit_helper
def propagate_step_gradient(
    layout: StepLayout, constrained: ConstrainedSteps, d_probability: Floats, d_logits: Floats
) -> float:
    """Return the log prior density of the logits, log Jacobian included, and backpropagate to them.

    ``d_logits`` is set to the gradient of that density plus the pullback of ``d_probability`` (G,), to
    which the anchors' gradient is added in place.
    """
    anchor_term = add_anchor_gradient(layout, constrained.probability, d_probability)
    log_prior, d_unit = _propagate_to_unit_parameters(layout, constrained, d_probability)
    unit, stop = constrained.unit_parameters, 0
    for step in range(len(layout.kind)):
        start, stop = stop, stop + count_unit_parameters(layout, step)
        first_increment = start + 2 if layout.kind[step] == StepKind.MONOTONE else stop
        for index in range(start, stop):
            jacobian = unit[index] * (1 - unit[index])
            d_logits[index] = d_unit[index] * jacobian
            if index < first_increment:  # the prior of the increments is already on the logit scale
                log_prior += math.log(jacobian)
                d_logits[index] += 1 - 2 * unit[index]
        increments = slice(first_increment, stop)
        log_prior += add_increment_prior_gradient(
            layout, step, constrained.logits[increments], d_logits[increments]
        )
    return log_prior + anchor_term


@jit_helper
def _propagate_to_unit_parameters(
    layout: StepLayout, constrained: ConstrainedSteps, d_probability: Floats
) -> tuple[float, Floats]:
    """Return the log prior of all but the increments, and its gradient plus that of ``d_probability``."""
    _, unit, probability, effect = constrained
    d_unit, d_effect = np.zeros(len(unit)), np.zeros(len(effect))
    log_prior, start = 0.0, 0
    for step in range(len(layout.kind)):
        first, last = layout.offsets[step], layout.offsets[step + 1] - 1
        kind, link, n_effects = layout.kind[step], layout.link[step], layout.n_effects[step]
        priors, guess, max_success = get_step_priors(layout, step), probability[first], probability[last]
        total_effect = apply_link(link, max_success) - apply_link(link, guess)
        d_guess, d_max_success = d_probability[first], d_probability[last]
        stop = start + count_unit_parameters(layout, step)
        for group in range(last - 1, first, -1):
            index = start + 1 + group - first
            if kind == StepKind.UNCONSTRAINED:
                log_density, derivative = evaluate_group_prior(priors, unit[index])
                log_prior += log_density
                d_unit[index] = d_probability[group] + derivative
                continue
            d_predictor = d_probability[group] * differentiate_inverse_link(link, probability[group])
            d_low = d_predictor * (1 - effect[group])
            d_high = d_predictor * effect[group]
            d_guess += d_low / differentiate_inverse_link(link, guess)
            d_max_success += d_high / differentiate_inverse_link(link, max_success)
            d_effect[group] += d_predictor * total_effect
            if kind == StepKind.MONOTONE:
                predecessor = find_max_predecessor(layout, effect, group)
                d_unit[index] = d_effect[group] * (1 - effect[predecessor])
                d_effect[predecessor] += d_effect[group] * (1 - unit[index])
            elif n_effects > 1:
                fractions = unit[start + 2 : stop]
                _propagate_to_fractions(
                    layout.features[group], fractions, d_effect[group], d_unit[start + 2 :]
                )
        for k in range(n_effects - 1):
            log_density, derivative = evaluate_stick_breaking_prior(
                priors, unit[start + 2 + k], n_effects - 1 - k
            )
            log_prior += log_density
            d_unit[start + 2 + k] += derivative
        log_prior += compute_log_endpoint_prior(priors, guess, max_success) + math.log(max_success)
        d_guess_prior, d_max_success_prior = differentiate_endpoint_prior(priors, guess, max_success)
        d_guess += d_guess_prior
        d_max_success += d_max_success_prior + 1 / max_success
        d_unit[start], d_unit[start + 1] = d_max_success + d_guess * unit[start + 1], d_guess * max_success
        start = stop
    return log_prior, d_unit


@jit_helper
def _propagate_to_fractions(
    features: Floats, fractions: Floats, d_effect: float, d_fractions: Floats
) -> None:
    """Add the pullback of one group's ``d_effect`` to the gradient of the stick-breaking fractions."""
    remainder = features[len(fractions)]
    for k in range(len(fractions) - 1, -1, -1):
        stick_length = 1.0
        for j in range(k):
            stick_length *= 1 - fractions[j]
        d_fractions[k] += d_effect * stick_length * (features[k] - remainder)
        remainder += fractions[k] * (features[k] - remainder)
