"""The log-likelihood of one occasion's transitions, given everyone's profile before and at it.

Its D *log parameters* are the logarithms of the occasion's ``weights`` and ``loss_odds``, then its flat
``coefficient``. The likelihood is an exponential family in them, and so is log-concave.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import compute_dot, copy_vector
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel
from bayescdm.kernels.markov.operators import Transitions, compute_odds, multiply_lanes
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.tolerances import TINY

_DIFFERENCE_STEP = 1e-5


class TransitionCounts(NamedTuple):
    """The sufficient statistics of T occasions."""

    previous: Floats  # (T, U, W) the persons, by their terms and their previous profile
    observed: Floats  # (T, D)


@jit_inline
def count_transition(
    counts: TransitionCounts, shape: Transitions, t: int, terms: Floats, row: int, previous: int, current: int
) -> None:
    """Add one person, whose (R,) ``terms`` are in this ``row`` of the distinct ones."""
    (_, n_rows, width), n_attributes = shape.weights.shape, shape.loss_odds.shape[1]
    observed, offset = counts.observed[t], n_rows * width
    counts.previous[t, np.uint64(row), np.uint64(previous)] += 1
    observed[np.uint64((previous & (n_rows - 1)) * width + current)] += 1
    for k in range(n_attributes if previous & ~current else 0):
        observed[np.uint64(offset + k)] += (previous & ~current) >> k & 1
    for term in range(len(terms)):
        for k in range(n_attributes):
            observed[np.uint64(offset + (term + 1) * n_attributes + k)] += terms[term] * (current >> k & 1)


@jit_inline
def set_transitions(log_parameters: Floats, t: int, transitions: Transitions) -> None:
    """Set the parameters of occasion ``t``."""
    weights, loss_odds, coefficient = (
        transitions.weights[t],
        transitions.loss_odds[t],
        transitions.coefficient[t],
    )
    for row in range(len(weights)):
        for c in range(weights.shape[1]):
            weights[row, c] = math.exp(log_parameters[row * weights.shape[1] + c])
    for k in range(len(loss_odds)):
        loss_odds[k] = math.exp(log_parameters[weights.size + k])
    for term in range(len(coefficient)):
        for k in range(len(loss_odds)):
            coefficient[term, k] = log_parameters[weights.size + (term + 1) * len(loss_odds) + k]


@jit_helper
def differentiate_transitions(
    counts: TransitionCounts,
    terms: Floats,
    t: int,
    log_parameters: Floats,
    transitions: Transitions,
    with_value: bool,
    gradient: Floats,
) -> float:
    """Set ``gradient``, and occasion ``t`` of ``transitions``. Return the value, if ``with_value``."""
    set_transitions(log_parameters, t, transitions)
    weights, loss_odds = transitions.weights[t], transitions.loss_odds[t]
    (n_rows, width), n_attributes = weights.shape, len(loss_odds)
    expected, odds, d_log_odds = np.zeros(width), np.empty(n_attributes), np.empty(n_attributes)
    copy_vector(counts.observed[t], gradient)
    log_likelihood = compute_dot(gradient, log_parameters)
    for row in range(len(terms)):
        for k in range(n_attributes):
            odds[k], d_log_odds[k] = compute_odds(terms[row, t], transitions.coefficient[t], k), 0.0
        for previous in range(width if t else 1):
            n_persons = counts.previous[t, row, previous]
            if not n_persons:
                continue
            expected[0] = 1.0
            for k in range(n_attributes):
                half, lack = np.uint64(1 << k), loss_odds[k] if previous >> k & 1 else 1.0
                for c in range(half):
                    expected[half + c], expected[c] = expected[c] * odds[k], expected[c] * lack
            start = previous & (n_rows - 1)
            normalizer = max(sum_lanes(multiply_lanes(expected, weights[start], 1.0, expected)), TINY)
            log_likelihood -= n_persons * math.log(normalizer) if with_value else 0.0
            scale, d_weights = n_persons / normalizer, gradient[start * width :]
            for c in range(width):
                d_weights[c] -= scale * expected[c]
            for k in range(n_attributes - 1, -1, -1):  # sum out one attribute at a time
                half, n_masters = np.uint64(1 << k), 0.0
                for c in range(half):
                    n_masters += expected[half + c]
                    expected[c] += expected[half + c]
                d_log_odds[k] -= scale * n_masters
                gradient[weights.size + k] -= (previous >> k & 1) * (n_persons - scale * n_masters)
        for term in range(terms.shape[2]):
            for k in range(n_attributes):
                gradient[weights.size + (term + 1) * n_attributes + k] += terms[row, t, term] * d_log_odds[k]
    return log_likelihood


@jit_kernel
def add_information(
    counts: TransitionCounts, terms: Floats, log_parameters: Floats, scratch: Transitions, out: Floats
) -> None:
    """Add the negative Hessians at the (T, D) ``log_parameters`` to ``out`` (T, D, D), by differences."""
    size = log_parameters.shape[1]
    gradients = np.empty((2, size))
    for t in range(len(out)):
        for index in range(-1, size):  # the first pass has no displacement
            displaced = log_parameters[t].copy()
            displaced[index] += _DIFFERENCE_STEP * (index >= 0)
            differentiate_transitions(counts, terms, t, displaced, scratch, False, gradients[int(index >= 0)])
            for column in range(size if index >= 0 else 0):
                out[t, index, column] += (gradients[0, column] - gradients[1, column]) / _DIFFERENCE_STEP
