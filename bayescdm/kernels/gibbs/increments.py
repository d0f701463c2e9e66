"""Slice updates of a MONOTONE step's increments, given the outcome ``counts`` (G, 2) of the groups.

An increment moves its group and every group above it. Updates of single probabilities would not mix, because
tied groups bound each other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.gibbs.slice_sampling import sample_slice_in_lanes
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import Vector, clip_below
from bayescdm.kernels.special import compute_expit
from bayescdm.kernels.steps.layout import StepLayout, StepValues
from bayescdm.kernels.steps.prior import compute_log_increment_prior, sum_increment_residuals

_SINGLE_WIDTH, _SHIFT_WIDTH, _LOG_SCALE_WIDTH = 10.0, 15.0, 4.0  # of the slice intervals
_MAX_DISPLACEMENT = 500.0  # keeps exp(displacement) finite


class IncrementBuffers(NamedTuple):
    """Scratch arrays of length G."""

    groups: Ints
    mastered: Ints  # a bit for each required attribute that the group has
    direction: Floats
    fraction: Floats  # (G, lanes) expit of the increment's logit
    effect: Floats  # (G, lanes)


class _Move(NamedTuple):
    """A displacement t that adds ``t * direction`` to the logits or, to scale, ``expm1(t) * direction``."""

    layout: StepLayout
    values: StepValues
    counts: Floats
    buffers: IncrementBuffers
    step: int
    n_groups: int  # the leading entries of ``buffers.groups`` that it affects, predecessors first
    n_scaled: int  # the dimension of the subspace that it scales, or 0
    residual_sums: tuple[float, float]


@jit_helper
def allocate_increment_buffers(n_groups: int) -> IncrementBuffers:
    """Allocate the buffers of ``update_increments``."""
    return IncrementBuffers(
        np.empty(n_groups, np.int64),
        np.zeros(n_groups, np.int64),
        np.zeros(n_groups),
        allocate_aligned(n_groups, SIMD_WIDTH),
        allocate_aligned(n_groups, SIMD_WIDTH),
    )


@jit_inline
def _compute_log_densities(displacement: Vector, move: _Move) -> Vector:
    """Return the log conditional densities up to a constant, and set the lanes of the buffers."""
    layout, values, counts, buffers = move.layout, move.values, move.counts, move.buffers
    first, last = layout.offsets[move.step], layout.offsets[move.step + 1] - 1
    guess, total_effect = values.probability[first], values.probability[last] - values.probability[first]
    distance: Vector = math.exp(displacement) - 1 if move.n_scaled else displacement
    total, total_square = broadcast_scalar(move.residual_sums[0]), broadcast_scalar(move.residual_sums[1])
    log_density = move.n_scaled * displacement
    for index in range(move.n_groups):
        group = np.uint64(buffers.groups[index])
        offset = buffers.groups[index] * SIMD_WIDTH
        if buffers.direction[group]:
            change = distance * buffers.direction[group]
            total += change
            total_square += change * (change + 2 * (values.logit[group] - layout.logit_center[group]))
            store_vector(buffers.fraction, offset, compute_expit(values.logit[group] + change))
        lower = broadcast_scalar(0.0)
        for k in range(layout.predecessors.shape[1]):
            lower = clip_below(
                lower, load_vector(buffers.effect, max(layout.predecessors[group, k], first) * SIMD_WIDTH)
            )
        effect = lower + (1 - lower) * load_vector(buffers.fraction, offset)
        store_vector(buffers.effect, offset, effect)
        if counts[group, 0] + counts[group, 1]:
            probability = guess + effect * total_effect
            log_density += counts[group, 0] * math.log(1 - probability) + counts[group, 1] * math.log(
                probability
            )
    return log_density + compute_log_increment_prior(total, total_square, last - first - 1)


@jit_inline
def _apply_move(move: _Move, width: float, rng: np.random.Generator) -> tuple[float, float]:
    """Draw and apply the displacement, and return the new sums of the residuals and of their squares."""
    values, buffers, (total, total_square) = move.values, move.buffers, move.residual_sums
    displacement, lane = sample_slice_in_lanes(
        _compute_log_densities, move, 0.0, (-_MAX_DISPLACEMENT, _MAX_DISPLACEMENT), width, rng
    )
    distance = math.exp(displacement) - 1 if move.n_scaled else displacement
    for index in range(move.n_groups):
        group = np.uint64(buffers.groups[index])
        change, buffers.direction[group] = distance * buffers.direction[group], 0.0
        total += change
        total_square += change * (change + 2 * (values.logit[group] - move.layout.logit_center[group]))
        values.logit[group] += change
        values.normalized_effect[group] = buffers.effect[group, np.uint64(lane)]
        _fill_lanes(buffers, group, buffers.fraction[group, np.uint64(lane)], values.normalized_effect[group])
    return total, total_square


@jit_inline
def _fill_lanes(buffers: IncrementBuffers, group: Any, fraction: float, effect: float) -> None:
    store_vector(buffers.fraction, np.int64(group) * SIMD_WIDTH, broadcast_scalar(fraction))
    store_vector(buffers.effect, np.int64(group) * SIMD_WIDTH, broadcast_scalar(effect))


@jit_inline
def _list_upper_set(root: int, last: int, buffers: IncrementBuffers) -> int:
    """Write ``root`` and the intermediate groups above it to ``groups``, and return their count."""
    n_groups, mastered = 0, buffers.mastered[root]
    for group in range(np.uint64(root), np.uint64(last)):
        buffers.groups[np.uint64(n_groups)] = group
        n_groups += buffers.mastered[group] & mastered == mastered
    return n_groups


@jit_inline
def update_increments(
    layout: StepLayout,
    values: StepValues,
    step: int,
    counts: Floats,
    buffers: IncrementBuffers,
    rng: np.random.Generator,
) -> None:
    """Update each increment of a step, then shift all of them, then rescale them.

    The joint updates move a step between near-DINA, additive and near-DINO values.
    """
    first, last = layout.offsets[step], layout.offsets[step + 1] - 1
    size = last - first - 1
    sums = sum_increment_residuals(layout, step, values.logit[first + 1 : last])
    _fill_lanes(buffers, first, 0.0, 0.0)
    for group in range(first + 1, last):
        _fill_lanes(buffers, group, compute_expit(values.logit[group]), values.normalized_effect[group])
        for k in range(layout.predecessors.shape[1]):
            if layout.predecessors[group, k] >= 0:
                buffers.mastered[group] = buffers.mastered[layout.predecessors[group, k]] | 1 << k
    for update in range(size + 2):
        n_groups, n_scaled, width, pivot = size, 0, _SHIFT_WIDTH, 0.0
        if update < size:
            n_groups, width = _list_upper_set(first + 1 + update, last, buffers), _SINGLE_WIDTH
            buffers.direction[first + 1 + update] = 1.0
        elif update > size:  # about the prior's center, or about the residuals' mean
            is_about_mean = size > 2 and rng.random() < 0.5
            n_scaled, width, pivot = size - is_about_mean, _LOG_SCALE_WIDTH, is_about_mean * sums[0] / size
        for group in range(first + 1, last if update >= size else 0):
            buffers.groups[group - first - 1] = group
            residual = values.logit[group] - layout.logit_center[group]
            buffers.direction[group] = residual - pivot if n_scaled else 1.0
        sums = _apply_move(_Move(layout, values, counts, buffers, step, n_groups, n_scaled, sums), width, rng)
