"""Metropolis-within-Gibbs updates of the step parameters, given the outcome ``counts`` (G, 2) of the groups.

Each update is univariate: of increments, of an endpoint at fixed normalized effects, or of a transfer between
two effect weights. ``predictor`` and ``direction`` are scratch buffers of length G.
"""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.gibbs.increments import allocate_increment_buffers, update_increments
from bayescdm.kernels.gibbs.state import GibbsContext, GibbsData
from bayescdm.kernels.gibbs.univariate import ZERO_PAIR, UnivariateConditional, draw_displacement
from bayescdm.kernels.jit import jit_inline, jit_move
from bayescdm.kernels.steps.layout import (
    StepKind,
    StepLayout,
    StepValues,
    apply_link,
    get_step_priors,
    invert_link,
)
from bayescdm.kernels.steps.prior import draw_group_probability
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON

ALL_STEPS = -1  # in place of an attribute

_GROUPS_PER_SWEEP = 64  # a step with more groups updates its increments in a random subset of the sweeps


@jit_inline
def _count_steps(context: GibbsContext, attribute: int) -> int:
    offsets = context.data.usage_offsets
    return (
        len(context.layout.kind)
        if attribute == ALL_STEPS
        else int(offsets[attribute + 1] - offsets[attribute])
    )


@jit_inline
def _get_step(data: GibbsData, attribute: int, index: int) -> int:
    return index if attribute == ALL_STEPS else int(data.usages[data.usage_offsets[attribute] + index, 0])


@jit_move
def update_monotone_steps(context: GibbsContext, attribute: int, rng: np.random.Generator) -> None:
    """Update the normalized effects of the MONOTONE steps that require ``attribute``."""
    layout, values, counts = context.layout, context.state.steps, context.state.counts
    buffers = allocate_increment_buffers(len(counts))
    for index in range(_count_steps(context, attribute)):
        step = _get_step(context.data, attribute, index)
        n_groups = layout.offsets[step + 1] - layout.offsets[step]
        if layout.kind[step] == StepKind.MONOTONE and rng.random() * n_groups < _GROUPS_PER_SWEEP:
            update_increments(layout, values, step, counts, buffers, rng)


@jit_move
def update_additive_steps(context: GibbsContext, attribute: int, rng: np.random.Generator) -> None:
    """Update the normalized effects of the additive steps that require ``attribute``."""
    layout, values, counts = context.layout, context.state.steps, context.state.counts
    predictor, direction = np.empty(len(counts)), np.empty(len(counts))
    for index in range(_count_steps(context, attribute)):
        step = _get_step(context.data, attribute, index)
        if layout.n_effects[step] > 1:
            low = apply_link(layout.link[step], values.probability[layout.offsets[step]])
            high = apply_link(layout.link[step], values.probability[layout.offsets[step + 1] - 1])
            _update_effect_weights(layout, values, step, (low, high), counts, predictor, direction, rng)


@jit_move
def update_unconstrained_steps(context: GibbsContext, attribute: int, rng: np.random.Generator) -> None:
    """Draw the intermediate probabilities of the UNCONSTRAINED steps that require ``attribute``."""
    layout, probability, counts = context.layout, context.state.steps.probability, context.state.counts
    for index in range(_count_steps(context, attribute)):
        step = _get_step(context.data, attribute, index)
        if layout.kind[step] == StepKind.UNCONSTRAINED:
            priors = get_step_priors(layout, step)
            for group in range(layout.offsets[step] + 1, layout.offsets[step + 1] - 1):
                probability[group] = draw_group_probability(priors, counts[group, 0], counts[group, 1], rng)


@jit_move
def update_endpoints(context: GibbsContext, attribute: int, rng: np.random.Generator) -> None:
    """Update guess and slip of the steps that require ``attribute``, and set all their probabilities.

    It must follow the other moves of the steps, which leave the intermediate probabilities stale.
    """
    layout, values, counts = context.layout, context.state.steps, context.state.counts
    predictor, direction = np.empty(len(counts)), np.empty(len(counts))
    endpoint_counts, endpoint_effects = np.empty((2, 2)), np.empty(2)
    endpoint_effects[0], endpoint_effects[1] = 0.0, 1.0
    for index in range(_count_steps(context, attribute)):
        step = _get_step(context.data, attribute, index)
        groups, link = slice(layout.offsets[step], layout.offsets[step + 1]), layout.link[step]
        probability, effect = values.probability[groups], values.normalized_effect[groups]
        step_counts, is_unconstrained = counts[groups], layout.kind[step] == StepKind.UNCONSTRAINED
        endpoints = (apply_link(link, probability[0]), apply_link(link, probability[-1]))
        tied_effects, tied_counts = effect, step_counts
        if is_unconstrained or layout.n_effects[step] == 1:
            _aggregate_endpoint_counts(step_counts, effect, is_unconstrained, endpoint_counts)
            tied_effects, tied_counts = endpoint_effects, endpoint_counts
        low, high = _update_endpoints(
            layout, step, endpoints, tied_effects, tied_counts, predictor, direction, rng
        )
        for group in range(1, 0 if is_unconstrained else len(probability) - 1):
            probability[group] = invert_link(link, low + effect[group] * (high - low))
        probability[0], probability[-1] = invert_link(link, low), invert_link(link, high)


@jit_inline
def _aggregate_endpoint_counts(counts: Floats, effect: Floats, endpoints_only: bool, out: Floats) -> None:
    """Sum into ``out`` (2, 2) the counts of the groups whose probability is guess, and max_success."""
    for outcome in range(2):
        out[0, outcome], out[1, outcome] = counts[0, outcome], counts[-1, outcome]
        for group in range(1, 0 if endpoints_only else len(counts) - 1):
            out[int(effect[group] > 0), outcome] += counts[group, outcome]


@jit_inline
def _are_endpoints_separated(counts: Floats) -> bool:
    """Return whether the endpoints' success proportions differ enough for their order to be inactive."""
    n_lower, n_upper = counts[0, 0] + counts[0, 1] + 1, counts[-1, 0] + counts[-1, 1] + 1
    difference = (counts[-1, 1] + 0.5) / n_upper - (counts[0, 1] + 0.5) / n_lower
    return bool(difference > len(counts) / 2 * math.sqrt(0.5 / n_lower + 0.5 / n_upper))


@jit_inline
def _update_endpoints(
    layout: StepLayout,
    step: int,
    endpoints: tuple[float, float],
    effect: Floats,
    counts: Floats,
    predictor: Floats,
    direction: Floats,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Update each endpoint's predictor at fixed normalized effects, then both unless they are separated."""
    priors, link = get_step_priors(layout, step), layout.link[step]
    minimum, maximum = apply_link(link, PROBABILITY_EPSILON), apply_link(link, 1 - PROBABILITY_EPSILON)
    low, high = endpoints
    for low_rate, high_rate in ((0.0, 1.0), (1.0, 0.0), (1.0, 1.0)):
        is_joint = low_rate == high_rate
        if is_joint and _are_endpoints_separated(counts):
            continue
        for group in range(len(effect)):
            predictor[group] = low + effect[group] * (high - low)
            direction[group] = low_rate + effect[group] * (high_rate - low_rate)
        conditional = UnivariateConditional(
            priors, link, counts, predictor, direction, (low, high), (low_rate, high_rate), ZERO_PAIR
        )
        lower, upper = minimum - low if low_rate else low - high, maximum - high if high_rate else high - low
        displacement = draw_displacement(conditional, lower, upper, not is_joint, rng)
        low, high = low + displacement * low_rate, high + displacement * high_rate
    return low, high


@jit_inline
def _update_effect_weights(
    layout: StepLayout,
    values: StepValues,
    step: int,
    endpoints: tuple[float, float],
    counts: Floats,
    predictor: Floats,
    direction: Floats,
    rng: np.random.Generator,
) -> None:
    """Transfer mass between each effect weight of an additive rule and the next one, cyclically."""
    groups, n_effects = slice(layout.offsets[step], layout.offsets[step + 1]), layout.n_effects[step]
    link, total_effect, weights = layout.link[step], endpoints[1] - endpoints[0], values.effect_weights[step]
    effect, features = values.normalized_effect[groups], layout.features[groups]
    for target in range(n_effects if n_effects > 2 else 1):
        source = (target + 1) % n_effects
        for group in range(len(effect)):
            predictor[group] = endpoints[0] + effect[group] * total_effect
            direction[group] = (features[group, target] - features[group, source]) * total_effect
        pair = weights[target], weights[source]
        conditional = UnivariateConditional(
            get_step_priors(layout, step),
            link,
            counts[groups],
            predictor,
            direction,
            endpoints,
            ZERO_PAIR,
            pair,
        )
        displacement = draw_displacement(conditional, -weights[target], weights[source], True, rng)
        weights[target] += displacement
        weights[source] -= displacement
        for group in range(len(effect)):
            effect[group] += displacement * (features[group, target] - features[group, source])
