"""The E-step of a mixture whose class priors are a multinomial logistic regression on the persons' terms.

    class_priors[u] = softmax(design[u] @ coefficients)

The priors are computed a block of patterns at a time, so no array of persons by classes is formed.
"""

import math
from typing import NamedTuple

import numpy as np

import bayescdm.kernels.simd.elementary  # noqa: F401  (``math.exp`` then accepts vectors)
from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.jit import jit_inline, jit_kernel
from bayescdm.kernels.likelihood.patterns import UNROLL, Patterns
from bayescdm.kernels.likelihood.tables import compute_joint, propagate_node_counts, tabulate_nodes
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.tolerances import MIN_FACTOR, MIN_PRODUCT, TINY

_BLOCK_ENTRIES = 512  # patterns times classes, so that their priors stay in the L1 cache
_MAX_PREDICTOR = 100.0  # in absolute value; above it, rows are shifted by their maxima
_MIN_PREDICTOR = -345.0  # a weight of 1e-150, whose products do not become subnormal


class SoftmaxCounts(NamedTuple):
    """The log-likelihood, the expected outcomes, and the gradient in the coefficients."""

    log_likelihood: float
    outcome_counts: Floats  # (S, 2, C) failures and successes
    d_coefficients: Floats  # (R, C): design' @ (posteriors - priors)


@jit_inline
def _compute_predictors(terms: Floats, start: int, size: int, coefficients: Floats, out: Floats) -> None:
    """Set the flat (size, width) ``out`` to ``terms[:, start : start + size].T @ coefficients``."""
    n_terms, width = coefficients.shape
    for index in range(size * width):
        out[index] = 0.0
    for term in range(n_terms):
        for c in range(0, width, SIMD_WIDTH):
            coefficient = load_vector(coefficients, term * width + c)
            for j in range(size):
                change = coefficient * broadcast_scalar(terms[term, np.uint64(start + j)])
                store_vector(out, j * width + c, load_vector(out, j * width + c) + change)


@jit_inline
def _subtract_maxima(predictors: Floats, size: int, width: int) -> None:
    for offset in range(0, size * width, width):
        maximum = 0.0  # that of class 0, and of the padding
        for c in range(offset, offset + width):
            maximum = max(maximum, predictors[c])
        for c in range(offset, offset + width):
            predictors[c] = max(predictors[c] - maximum, _MIN_PREDICTOR)


@jit_inline
def _compute_weights(predictors: Floats, size: int, is_class: Floats, norms: Floats) -> None:
    """Convert each row of the flat ``predictors`` to weights in place, and store their sum in ``norms``."""
    width = len(is_class)
    for j in range(size):
        norms[j] = 0.0
    for c in range(0, width, SIMD_WIDTH):
        mask = load_vector(is_class, c)
        for j in range(size):
            weights = math.exp(load_vector(predictors, j * width + c)) * mask
            store_vector(predictors, j * width + c, weights)
            norms[j] += sum_lanes(weights)


@jit_inline
def _add_gradient(terms: Floats, start: int, size: int, residuals: Floats, gradient: Floats) -> None:
    """Add ``terms[:, start : start + size]`` times the flat (size, width) ``residuals`` to ``gradient``."""
    n_terms, width = gradient.shape
    for term in range(n_terms):
        for c in range(0, width, SIMD_WIDTH):
            total = load_vector(gradient, term * width + c)
            for j in range(size):
                value = broadcast_scalar(terms[term, np.uint64(start + j)])
                total = total + value * load_vector(residuals, j * width + c)
            store_vector(gradient, term * width + c, total)


@jit_kernel
def accumulate_softmax_counts(
    patterns: Patterns,
    pattern_counts: Floats,
    success_probability: Floats,
    design: Floats,
    coefficients: Floats,
) -> SoftmaxCounts:
    """Run the E-step in one pass, for (U, R) ``design`` and (R, C) ``coefficients``."""
    (n_terms, n_classes), n_patterns = coefficients.shape, len(pattern_counts)
    node_table = tabulate_nodes(patterns, success_probability, 0, n_classes)
    width = node_table.shape[1]
    block_size = max(2, _BLOCK_ENTRIES // width)
    block_rows, is_valid = np.empty(n_patterns, np.int64), True
    for start in range(0, n_patterns, block_size):
        for j in range(min(block_size, n_patterns - start)):
            row = patterns.prior_index[np.uint64(start + j)]
            block_rows[np.uint64(start + j)], is_valid = j, is_valid & (row >= 0) & (row < len(design))
    if not is_valid:
        raise ValueError("patterns.prior_index has an entry that is not a row index of design.")
    blocked = Patterns(patterns.parent, patterns.factor, patterns.offsets, patterns.nodes, block_rows)

    terms, contrasts = np.empty((n_terms, n_patterns)), np.zeros((n_terms, width))
    for term in range(n_terms):
        for pattern in range(n_patterns):
            terms[term, pattern] = design[np.uint64(patterns.prior_index[pattern]), term]
        for c in range(n_classes):
            contrasts[term, c] = coefficients[term, c] - coefficients[term, 0]

    gradient, node_counts = np.zeros((n_terms, width)), allocate_aligned(len(node_table), width)
    weights, joint = allocate_aligned(1, block_size * width)[0], allocate_aligned(1, width)[0]
    is_class, norms = np.zeros(width), np.empty(block_size)
    node_counts[:], is_class[:n_classes] = 0.0, 1.0
    log_likelihood, product = 0.0, 1.0
    for start in range(0, n_patterns, block_size):
        size, n_extreme = min(block_size, n_patterns - start), 0
        _compute_predictors(terms, start, size, contrasts, weights)
        for index in range(size * width):
            n_extreme += abs(weights[index]) > _MAX_PREDICTOR
        if n_extreme:
            _subtract_maxima(weights, size, width)
        _compute_weights(weights, size, is_class, norms)
        for j in range(size):
            i = np.uint64(start + j)
            lane_sums, log_scale = compute_joint(blocked, start + j, node_table, weights, joint)
            count, total, inverse_norm = pattern_counts[i], max(sum_lanes(lane_sums), TINY), 1 / norms[j]
            likelihood = total * inverse_norm
            log_likelihood += count * log_scale
            if count == 1 and likelihood > MIN_FACTOR:  # one logarithm serves many patterns
                product *= likelihood
                if product < MIN_PRODUCT:
                    log_likelihood, product = log_likelihood + math.log(product), 1.0
            else:
                log_likelihood += count * math.log(likelihood)
            joint_scale, prior_scale = (
                broadcast_scalar(count / total),
                broadcast_scalar(-count * inverse_norm),
            )
            c = 0
            while c < width:
                expected, first = load_vector(joint, c) * joint_scale, patterns.offsets[i]
                while first < patterns.offsets[i + np.uint64(1)]:
                    for index in range(UNROLL):
                        offset = patterns.nodes[np.uint64(first + index)] * width + c
                        store_vector(node_counts, offset, load_vector(node_counts, offset) + expected)
                    first += UNROLL
                residual = expected + load_vector(weights, j * width + c) * prior_scale
                store_vector(weights, j * width + c, residual)
                c += SIMD_WIDTH
        _add_gradient(terms, start, size, weights, gradient)
    outcome_counts = propagate_node_counts(patterns, node_counts, len(success_probability))
    return SoftmaxCounts(
        log_likelihood + math.log(product), outcome_counts[:, :, :n_classes], gradient[:, :n_classes].copy()
    )
