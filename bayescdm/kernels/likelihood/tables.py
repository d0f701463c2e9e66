"""SIMD operations on the prefix tree of the response patterns.

Every table pads its class axis with zeros to a ``width`` that is a multiple of ``SIMD_WIDTH``.
"""

import math
from typing import Any

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.likelihood.patterns import UNROLL, Patterns
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.tolerances import TINY

_RESCALE_THRESHOLD = 1e-60  # a smaller joint probability could underflow within the next UNROLL nodes


@jit_inline
def compute_padded_width(n_classes: int) -> int:
    """Round ``n_classes`` up to a whole number of vector lanes."""
    return (n_classes + SIMD_WIDTH - 1) // SIMD_WIDTH * SIMD_WIDTH


@jit_helper
def tabulate_priors(patterns: Patterns, class_priors: Floats, start: int, stop: int) -> Floats:
    """Return ``class_priors[:, start:stop]``, padded and flattened to (U * width,).

    Unless U is 1, raises ValueError if a prior index is out of range, because the SIMD loops check no bounds.
    """
    n_priors, width, is_valid = len(class_priors), compute_padded_width(stop - start), True
    for i in range(len(patterns.prior_index) if n_priors != 1 else 0):
        is_valid &= (patterns.prior_index[i] >= 0) & (patterns.prior_index[i] < n_priors)
    if not is_valid:
        raise ValueError("patterns.prior_index has an entry that is not a row index of class_priors.")
    prior_table: Floats = allocate_aligned(1, n_priors * width)[0]
    prior_table[:] = 0.0
    for row in range(n_priors):
        for c in range(start, stop):
            prior_table[np.uint64(row * width + c - start)] = class_priors[row, np.uint64(c)]
    return prior_table


@jit_inline
def get_prior_offset(patterns: Patterns, pattern: int, prior_table: Floats, width: int) -> int:
    """Return the start of a pattern's prior in ``prior_table``. A single prior applies to every pattern."""
    return patterns.prior_index[np.uint64(pattern)] * width if len(prior_table) > width else 0


@jit_helper
def tabulate_nodes(patterns: Patterns, success_probability: Floats, start: int, stop: int) -> Floats:
    """Return the likelihood of each tree node in the classes ``start:stop``, shape (tree nodes, width)."""
    width = compute_padded_width(stop - start)
    factors = np.zeros((2 * len(success_probability), width))
    for step in range(len(success_probability)):
        for c in range(stop - start):
            factors[2 * step, c] = 1 - success_probability[step, np.uint64(start + c)]
            factors[2 * step + 1, c] = success_probability[step, np.uint64(start + c)]
    node_table: Floats = allocate_aligned(len(patterns.parent), width)
    node_table[0] = 1.0
    for node in range(1, len(node_table)):
        parent, factor = patterns.parent[node] * width, patterns.factor[node] * width
        for c in range(0, width, SIMD_WIDTH):
            likelihood = load_vector(node_table, parent + c) * load_vector(factors, factor + c)
            store_vector(node_table, node * width + c, likelihood)
    return node_table


@jit_inline
def _multiply_nodes(
    patterns: Patterns, start: int, node_table: Floats, scale: float, source: Floats, offset: int, out: Floats
) -> Any:
    """Set ``out`` to ``scale * source[offset:]`` times UNROLL nodes from ``start``. Return its lane sums."""
    width, nodes, index = node_table.shape[1], patterns.nodes, np.uint64(start)
    first, second = nodes[index] * width, nodes[index + np.uint64(1)] * width
    third, fourth = nodes[index + np.uint64(2)] * width, nodes[index + np.uint64(3)] * width
    lane_sums, c = broadcast_scalar(0.0), 0
    while c < width:
        left = load_vector(node_table, first + c) * load_vector(node_table, second + c)
        right = load_vector(node_table, third + c) * load_vector(node_table, fourth + c)
        product = left * right * (load_vector(source, offset + c) * broadcast_scalar(scale))
        store_vector(out, c, product)
        lane_sums = lane_sums + product
        c += SIMD_WIDTH
    return lane_sums


@jit_inline
def compute_joint(
    patterns: Patterns, pattern: int, node_table: Floats, prior_table: Floats, out: Floats
) -> tuple[Any, float]:
    """Set ``out`` (width,) to one pattern's prior * likelihood / exp(log_scale) in each class.

    Returns the lane sums of ``out``, and ``log_scale``, which prevents underflow.
    """
    start, stop = patterns.offsets[np.uint64(pattern)], patterns.offsets[np.uint64(pattern + 1)]
    prior_offset = get_prior_offset(patterns, pattern, prior_table, node_table.shape[1])
    lane_sums, log_scale = (
        _multiply_nodes(patterns, start, node_table, 1.0, prior_table, prior_offset, out),
        0.0,
    )
    while start + UNROLL < stop:
        start += UNROLL
        total, scale = sum_lanes(lane_sums), 1.0
        if TINY < total < _RESCALE_THRESHOLD:
            scale = 1 / total
            log_scale += math.log(total)
        lane_sums = _multiply_nodes(patterns, start, node_table, scale, out, 0, out)
    return lane_sums, log_scale


@jit_helper
def propagate_node_counts(patterns: Patterns, node_counts: Floats, n_steps: int) -> Floats:
    """Propagate counts at terminal nodes to the root, and return the outcome counts (S, 2, width).

    ``node_counts`` (tree nodes, width) is overwritten.
    """
    width = node_counts.shape[1]
    outcome_counts = np.zeros((n_steps, 2, width))
    for node in range(len(node_counts) - 1, 0, -1):
        parent, factor = patterns.parent[node] * width, patterns.factor[node] * width
        for c in range(0, width, SIMD_WIDTH):
            counts = load_vector(node_counts, node * width + c)
            store_vector(node_counts, parent + c, load_vector(node_counts, parent + c) + counts)
            store_vector(outcome_counts, factor + c, load_vector(outcome_counts, factor + c) + counts)
    return outcome_counts
