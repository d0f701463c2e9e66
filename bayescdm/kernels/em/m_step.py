"""The constrained M-step of the success probabilities."""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.em.isotonic import fit_isotonic
from bayescdm.kernels.em.newton import NewtonWorkspace, fit_additive_step
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel
from bayescdm.kernels.steps.layout import StepKind, StepLayout, apply_link


class Constraints(NamedTuple):
    """Each step's rule and, if ``is_ordered``, the order constraints of the prior."""

    layout: StepLayout
    is_ordered: bool
    predecessors: Ints  # as in ``layout``, but -1 throughout a step that is not MONOTONE
    successors: Ints


@jit_kernel
def initialize_coefficients(layout: StepLayout) -> Floats:
    """Return each step's intercept and effects, shape (S, R + 1), as a feasible start for Newton's method."""
    coefficients = np.zeros((len(layout.kind), layout.features.shape[1] + 1))
    for step in range(len(layout.kind)):
        low, high = apply_link(layout.link[step], 0.25), apply_link(layout.link[step], 0.75)
        coefficients[step, 0] = low
        for k in range(layout.n_effects[step]):
            coefficients[step, k + 1] = (high - low) / layout.n_effects[step]
    return coefficients


@jit_helper
def fit_probabilities(
    constraints: Constraints,
    counts: Floats,
    min_proportion: float,
    effect_weight_power: float,
    coefficients: Floats,
    probability: Floats,
) -> None:
    """Set ``probability`` (G,) to the constrained maximizer p of the complete-data objective.

        sum(failures * log(1 - p) + successes * log(p)) + effect_weight_power * sum(log(effect_weights))

    ``counts`` (G, 2) is first raised in place to ``min_proportion`` of each group's trials, which keeps p
    inside (0, 1). Additive steps start from their ``coefficients`` (S, R + 1) and update them. A step
    with a ``held_probability`` takes that.
    """
    layout, is_ordered, size = constraints.layout, constraints.is_ordered, coefficients.shape[1]
    for group in range(len(counts)):
        min_count = min_proportion * (1 + counts[group, 0] + counts[group, 1])
        counts[group, 0], counts[group, 1] = (
            max(counts[group, 0], min_count),
            max(counts[group, 1], min_count),
        )
        probability[group] = counts[group, 1] / (counts[group, 0] + counts[group, 1])
    if is_ordered:
        fit_isotonic(constraints.predecessors, constraints.successors, counts, probability)
    workspace = NewtonWorkspace(np.empty(size), np.empty(size), np.empty(size), np.empty((size, size)))
    for step in range(len(layout.kind)):
        first, last = layout.offsets[step], layout.offsets[step + 1] - 1
        if layout.held_probability[first]:
            for group in range(first, last + 1):
                probability[group] = layout.held_probability[group]
        elif layout.n_effects[step] > 1:
            fit_additive_step(
                layout.features[first : last + 1],
                layout.link[step],
                counts[first : last + 1],
                is_ordered,
                effect_weight_power,
                coefficients[step, : layout.n_effects[step] + 1],
                probability[first : last + 1],
                workspace,
            )
        elif layout.kind[step] == StepKind.LINEAR:
            low_successes = low_trials = high_successes = high_trials = 0.0
            for group in range(first, last + 1):
                feature, n_trials = layout.features[group, 0], counts[group, 0] + counts[group, 1]
                low_successes += (1 - feature) * counts[group, 1]
                low_trials += (1 - feature) * n_trials
                high_successes += feature * counts[group, 1]
                high_trials += feature * n_trials
            guess, max_success = _fit_endpoints(
                low_successes, low_trials, high_successes, high_trials, is_ordered
            )
            for group in range(first, last + 1):
                probability[group] = max_success if layout.features[group, 0] else guess
        elif layout.kind[step] == StepKind.UNCONSTRAINED:
            low_trials, high_trials = counts[first, 0] + counts[first, 1], counts[last, 0] + counts[last, 1]
            probability[first], probability[last] = _fit_endpoints(
                counts[first, 1], low_trials, counts[last, 1], high_trials, is_ordered
            )


@jit_inline
def _fit_endpoints(
    low_successes: float, low_trials: float, high_successes: float, high_trials: float, is_ordered: bool
) -> tuple[float, float]:
    """Return guess and max_success, pooled if they violate their order constraint."""
    guess, max_success = low_successes / low_trials, high_successes / high_trials
    if is_ordered and guess > max_success:
        guess = max_success = (low_successes + high_successes) / (low_trials + high_trials)
    return guess, max_success
