"""The marginal likelihood of a finite mixture of Bernoulli products, and its E-step.

    L[i] = sum_c class_priors[prior_index[i], c] * prod_s p[s, c] ** y[i, s] * (1 - p[s, c]) ** (1 - y[i, s])

The product runs over the observed outcomes y of pattern i. ``success_probability`` p is (S, C), and
``class_priors`` is (U, C). If U is 1, that prior is broadcast and ``prior_index`` is not read. A class is an
attribute profile or a quadrature node.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import allocate_aligned, copy_vector
from bayescdm.kernels.jit import jit_helper, jit_kernel
from bayescdm.kernels.likelihood.patterns import UNROLL, Patterns
from bayescdm.kernels.likelihood.tables import (
    compute_joint,
    get_prior_offset,
    propagate_node_counts,
    tabulate_nodes,
    tabulate_priors,
)
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.tolerances import MIN_FACTOR, MIN_PRODUCT, TINY

_LIKELIHOOD_TILE_SIZE = 64  # classes per tile, so that the node table stays in cache
_MAX_TABLE_SIZE = 1 << 20  # entries of a node table, above which the E-step is tiled
_MIN_TILE_SIZE = 256  # classes per tile of the E-step


class ExpectedCounts(NamedTuple):
    """The log-likelihood and the expected sufficient statistics of the complete data.

    The gradient of the log-likelihood is ``successes / p - failures / (1 - p)`` in the success probabilities,
    and ``class_counts / class_priors`` in the class priors.
    """

    log_likelihood: float
    outcome_counts: Floats  # (S, 2, C) failures and successes
    class_counts: Floats  # (U, C) persons, by prior index


@jit_kernel
def compute_log_likelihoods(patterns: Patterns, success_probability: Floats, class_priors: Floats) -> Floats:
    """Return log L of each pattern, shape (P,), by a streaming log-sum-exp over tiles of classes."""
    n_patterns, n_classes = len(patterns.offsets) - 1, class_priors.shape[1]
    totals, log_scales = np.zeros(n_patterns), np.zeros(n_patterns)
    for start in range(0, n_classes, _LIKELIHOOD_TILE_SIZE):
        stop = min(start + _LIKELIHOOD_TILE_SIZE, n_classes)
        node_table = tabulate_nodes(patterns, success_probability, start, stop)
        prior_table = tabulate_priors(patterns, class_priors, start, stop)
        joint = allocate_aligned(1, node_table.shape[1])[0]
        for i in range(n_patterns):
            lane_sums, log_scale = compute_joint(patterns, i, node_table, prior_table, joint)
            total = sum_lanes(lane_sums)
            if log_scale == log_scales[i]:
                totals[i] += total
            elif total > 0 and (totals[i] == 0 or log_scale > log_scales[i]):
                totals[i] = total + totals[i] * math.exp(min(log_scales[i] - log_scale, 0.0))
                log_scales[i] = log_scale
            elif total > 0:
                totals[i] += total * math.exp(log_scale - log_scales[i])
    for i in range(n_patterns):
        log_scales[i] += math.log(totals[i])
    return log_scales


@jit_kernel
def accumulate_expected_counts(
    patterns: Patterns, pattern_counts: Floats, success_probability: Floats, class_priors: Floats
) -> ExpectedCounts:
    """Run the E-step in one pass, counting each pattern ``pattern_counts`` (P,) times.

    Memory is proportional to tree nodes * C. ``compute_expected_counts`` bounds it.
    """
    n_priors, n_classes = class_priors.shape
    node_table = tabulate_nodes(patterns, success_probability, 0, n_classes)
    prior_table, width = tabulate_priors(patterns, class_priors, 0, n_classes), node_table.shape[1]
    node_counts, class_counts = allocate_aligned(len(node_table), width), np.zeros((n_priors, width))
    joint = allocate_aligned(1, width)[0]
    node_counts[:] = 0.0
    log_likelihood, product = 0.0, 1.0
    for i in range(len(pattern_counts)):
        lane_sums, log_scale = compute_joint(patterns, i, node_table, prior_table, joint)
        total = max(sum_lanes(lane_sums), TINY)
        log_likelihood += pattern_counts[i] * log_scale
        if pattern_counts[i] == 1 and total > MIN_FACTOR:  # one logarithm serves many patterns
            product *= total
            if product < MIN_PRODUCT:
                log_likelihood += math.log(product)
                product = 1.0
        else:
            log_likelihood += pattern_counts[i] * math.log(total)
        scale = broadcast_scalar(pattern_counts[i] / total)
        prior_offset = get_prior_offset(patterns, i, prior_table, width)
        nodes, stop = patterns.nodes, patterns.offsets[i + 1]
        for start in range(patterns.offsets[i], stop, UNROLL):
            j = np.uint64(start)
            terminals = (nodes[j], nodes[j + np.uint64(1)], nodes[j + np.uint64(2)], nodes[j + np.uint64(3)])
            c = 0
            while c < width:
                expected = load_vector(joint, c) * scale
                for index in range(UNROLL):
                    offset = terminals[index] * width + c
                    store_vector(node_counts, offset, load_vector(node_counts, offset) + expected)
                if start + UNROLL == stop:
                    offset = prior_offset + c
                    store_vector(class_counts, offset, load_vector(class_counts, offset) + expected)
                c += SIMD_WIDTH
    outcome_counts = propagate_node_counts(patterns, node_counts, len(success_probability))[:, :, :n_classes]
    return ExpectedCounts(
        log_likelihood + math.log(product), outcome_counts, _copy_columns(class_counts, 0, n_classes)
    )


@jit_kernel
def compute_expected_counts(
    patterns: Patterns, pattern_counts: Floats, success_probability: Floats, class_priors: Floats
) -> ExpectedCounts:
    """Run the E-step for any number of classes, counting each pattern ``pattern_counts`` (P,) times.

    Many classes are split into tiles, among which a pattern's count is divided by its responsibilities.
    """
    n_classes, tile_size = class_priors.shape[1], max(_MIN_TILE_SIZE, _MAX_TABLE_SIZE // len(patterns.parent))
    if n_classes <= tile_size:
        return accumulate_expected_counts(patterns, pattern_counts, success_probability, class_priors)
    tile_size = max(_MIN_TILE_SIZE, tile_size // 128 * SIMD_WIDTH)
    n_tiles, n_patterns = -(-n_classes // tile_size), len(pattern_counts)
    tile_weights = np.empty((n_tiles, n_patterns))  # log-likelihoods, then pattern counts
    for tile in range(n_tiles):
        start = tile * tile_size
        tile_log_likelihoods = compute_log_likelihoods(
            patterns,
            _copy_columns(success_probability, start, tile_size),
            _copy_columns(class_priors, start, tile_size),
        )
        copy_vector(tile_log_likelihoods, tile_weights[tile])
    log_likelihood = 0.0
    for i in range(n_patterns):
        log_scale, total = -1 / TINY, 0.0
        for tile in range(n_tiles):
            log_scale = max(log_scale, tile_weights[tile, i])
        for tile in range(n_tiles):
            tile_weights[tile, i] = math.exp(tile_weights[tile, i] - log_scale)
            total += tile_weights[tile, i]
        for tile in range(n_tiles):
            tile_weights[tile, i] *= pattern_counts[i] / total
        log_likelihood += pattern_counts[i] * (log_scale + math.log(total))
    outcome_counts = np.empty((len(success_probability), 2, n_classes))
    class_counts = np.empty((len(class_priors), n_classes))
    for tile in range(n_tiles):
        start = tile * tile_size
        _, tile_outcome_counts, tile_class_counts = accumulate_expected_counts(
            patterns,
            tile_weights[tile],
            _copy_columns(success_probability, start, tile_size),
            _copy_columns(class_priors, start, tile_size),
        )
        for c in range(tile_class_counts.shape[1]):
            for row in range(len(class_priors)):
                class_counts[row, start + c] = tile_class_counts[row, c]
            for step in range(len(success_probability)):
                outcome_counts[step, 0, start + c] = tile_outcome_counts[step, 0, c]
                outcome_counts[step, 1, start + c] = tile_outcome_counts[step, 1, c]
    # The slice gives outcome_counts the same Numba type as in the untiled branch.
    return ExpectedCounts(log_likelihood, outcome_counts[:, :, :n_classes], class_counts)


@jit_helper
def _copy_columns(matrix: Floats, start: int, max_columns: int) -> Floats:
    """Return a contiguous copy of ``matrix[:, start : start + max_columns]``."""
    result = np.empty((len(matrix), min(max_columns, matrix.shape[1] - start)))
    for row in range(len(matrix)):
        copy_vector(matrix[row, start : start + max_columns], result[row])
    return result


@jit_kernel
def add_posteriors(
    patterns: Patterns, success_probability: Floats, class_priors: Floats, out: Floats
) -> None:
    """Add each pattern's posterior class probabilities to ``out`` (P, C)."""
    n_classes = class_priors.shape[1]
    node_table = tabulate_nodes(patterns, success_probability, 0, n_classes)
    prior_table = tabulate_priors(patterns, class_priors, 0, n_classes)
    joint = allocate_aligned(1, node_table.shape[1])[0]
    for i in range(len(out)):
        lane_sums, _ = compute_joint(patterns, i, node_table, prior_table, joint)
        scale = 1 / max(sum_lanes(lane_sums), TINY)
        for c in range(n_classes):
            out[i, c] += scale * joint[c]
