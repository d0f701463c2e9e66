"""The layout and link functions of the success probabilities of every step's latent groups.

A step's latent groups are contiguous, from no mastery to full mastery of its required attributes. Those two
are the *endpoints*, with success probabilities ``guess`` and ``max_success`` = 1 - slip, and the others are
*intermediate*. On the link scale,

    link(probability) = link(guess) + normalized_effect * total_effect
    total_effect = link(max_success) - link(guess)

In a MONOTONE step, a group's *increment* is the fraction of the distance from its largest predecessor to 1:

    normalized_effect = lower + (1 - lower) * increment
"""

import math
from copy import deepcopy
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel


class LinkCode(IntEnum):
    """The link function of a step."""

    IDENTITY = 0
    LOGIT = 1
    LOG = 2


class StepKind(IntEnum):
    """The parameterization of a step's intermediate groups."""

    LINEAR = 0  # normalized_effect = features @ effect_weights, with weights that sum to 1
    MONOTONE = 1  # one normalized effect per group, nondecreasing in each attribute
    UNCONSTRAINED = 2  # one probability per group


class StepPriors(NamedTuple):
    """One step's shapes of each Beta prior, and the Dirichlet concentration of its effect weights."""

    guess: tuple[float, float]
    slip: tuple[float, float]
    group: tuple[float, float]
    effect_weights: float


class StepLayout(NamedTuple):
    """S steps with G latent groups in total."""

    offsets: Ints  # (S + 1,) the index of each step's first group
    kind: Ints  # (S,) a StepKind
    link: Ints  # (S,) a LinkCode
    n_effects: Ints  # (S,) the number of columns of ``features`` that a LINEAR step uses, and otherwise 0
    features: Floats  # (G, R)
    predecessors: Ints  # (G, R) the group with that attribute removed, or -1
    successors: Ints  # (G, R) the group with that attribute added, or -1
    logit_center: Floats  # (G,) the logit of a group's increment when all attributes have equal effects
    prior_shapes: Floats  # (S, 3, 2) of the Beta priors of guess, slip and UNCONSTRAINED groups
    effect_concentration: float  # of the Dirichlet prior of the effect weights
    anchor_counts: Floats  # (G, 2) the failures and successes that stand for an earlier fit, or 0
    held_probability: Floats  # (G,) the positive value at which a mode holds a step's groups, or 0


class StepValues(NamedTuple):
    """The parameters of the steps."""

    probability: Floats  # (G,)
    normalized_effect: Floats  # (G,)
    effect_weights: Floats  # (S, R)
    logit: Floats  # (G,) of the increments of a MONOTONE step's intermediate groups

    @classmethod
    def allocate(cls, layout: StepLayout) -> "StepValues":
        """Return zeros in the shapes of ``layout``."""
        probability, effect, logit = np.zeros((3, len(layout.features)))
        return cls(probability, effect, np.zeros((len(layout.kind), layout.features.shape[1])), logit)


def copy_step_layout(layout: StepLayout) -> StepLayout:
    """Return a writable copy that shares no array with ``layout``, for ``update_rules`` to mutate."""
    return deepcopy(layout)


@jit_inline
def get_step_priors(layout: StepLayout, step: int) -> StepPriors:
    """Return the hyperparameters of one step."""
    shapes = layout.prior_shapes
    return StepPriors(
        (shapes[step, 0, 0], shapes[step, 0, 1]),
        (shapes[step, 1, 0], shapes[step, 1, 1]),
        (shapes[step, 2, 0], shapes[step, 2, 1]),
        layout.effect_concentration,
    )


@jit_inline
def apply_link(link: int, probability: float) -> float:
    """Map a probability to the scale of ``link``."""
    if link == LinkCode.IDENTITY:
        return probability
    return math.log(probability / (1 - probability) if link == LinkCode.LOGIT else probability)


@jit_inline
def invert_link(link: int, predictor: float) -> float:
    """Map a predictor on the scale of ``link`` to a probability."""
    if link == LinkCode.IDENTITY:
        return predictor
    return 1 / (1 + math.exp(-predictor)) if link == LinkCode.LOGIT else math.exp(predictor)


@jit_inline
def differentiate_inverse_link(link: int, probability: float) -> float:
    """Return d probability / d link(probability)."""
    if link == LinkCode.IDENTITY:
        return 1.0
    return probability * (1 - probability) if link == LinkCode.LOGIT else probability


@jit_inline
def find_max_predecessor(layout: StepLayout, effect: Floats, group: int) -> int:
    """Return the predecessor of ``group`` with the largest ``effect`` (G,)."""
    argmax = -1
    for k in range(layout.predecessors.shape[1]):
        predecessor = layout.predecessors[group, k]
        if predecessor >= 0 and (argmax < 0 or effect[predecessor] > effect[argmax]):
            argmax = predecessor
    return argmax


@jit_inline
def apply_increment(layout: StepLayout, effect: Floats, group: int, increment: float) -> float:
    """Return the normalized effect of ``group``, given its predecessors' in ``effect`` (G,)."""
    lower = effect[find_max_predecessor(layout, effect, group)]
    return float(lower + (1 - lower) * increment)


@jit_kernel
def gather_step_probabilities(probability: Floats, latent_group_index: Ints) -> Floats:
    """Return ``probability[latent_group_index.T]``, shape (S, C), from arrays of shapes (G,) and (C, S)."""
    success_probability = np.empty((latent_group_index.shape[1], len(latent_group_index)))
    for step in range(len(success_probability)):
        for c in range(len(latent_group_index)):
            success_probability[step, c] = probability[np.uint64(latent_group_index[c, step])]
    return success_probability


@jit_helper
def aggregate_counts(outcome_counts: Floats, latent_group_index: Ints, n_groups: int) -> Floats:
    """Sum ``outcome_counts`` (S, 2, C) by ``latent_group_index`` (C, S) into shape (G, 2)."""
    group_counts = np.zeros((n_groups, 2))
    for c in range(len(latent_group_index)):
        for step in range(len(outcome_counts)):
            group = np.uint64(latent_group_index[c, step])
            group_counts[group, 0] += outcome_counts[step, 0, c]
            group_counts[group, 1] += outcome_counts[step, 1, c]
    return group_counts
