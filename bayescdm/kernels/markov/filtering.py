"""The forward and backward passes of one person (Baum et al., 1970), and backward sampling."""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.gibbs.profiles import draw_categorical
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.likelihood.patterns import Patterns
from bayescdm.kernels.likelihood.tables import compute_joint, tabulate_nodes
from bayescdm.kernels.markov.operators import (
    BACKWARD,
    FORWARD,
    Operators,
    Transitions,
    apply_operator,
    compute_odds,
    create_operators,
    multiply_lanes,
)
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.steps.layout import gather_step_probabilities
from bayescdm.kernels.tolerances import TINY


class Paths(NamedTuple):
    """The responses and covariates of N persons at T occasions."""

    patterns: Patterns
    pattern_index: Ints  # (N, T), and -1 at an occasion that the person missed
    terms: Floats  # (U, T, R) the distinct values
    term_index: Ints  # (N,)
    persons: Ints  # those to process, in an order that keeps equal terms adjacent
    latent_group_index: Ints  # (W, S)


class Messages(NamedTuple):
    """(T, W) arrays of one person. With M the operator, P(a, b) at t is source[a] * M[a, b] * target[b]."""

    tilted: Floats  # the column weights, times the odds from the covariates
    inverse_normalizer: Floats  # of each row of the matrix
    source: Floats
    target: Floats  # after the forward pass, without the later occasions
    posterior: Floats  # after the forward pass, given the responses so far, and not normalized
    scratch: Floats


class Filter(NamedTuple):
    """What the passes need of one set of parameter values."""

    operators: Operators
    coefficient: Floats
    node_table: Floats
    messages: Messages
    scales: Floats  # (T,) the factor that normalizes each filtered posterior
    current_terms: Ints  # (1,) the row of ``terms`` that ``tilted`` is for


@jit_helper
def create_filter(paths: Paths, probability: Floats, transitions: Transitions) -> Filter:
    """Prepare the passes, given the (G,) success ``probability`` of the latent groups."""
    n_occasions, _, width = transitions.weights.shape
    success_probability = gather_step_probabilities(probability, paths.latent_group_index)
    arrays = allocate_aligned(6 * n_occasions, width).reshape(6, n_occasions, width)
    return Filter(
        create_operators(transitions),
        transitions.coefficient,
        tabulate_nodes(paths.patterns, success_probability, 0, width),
        Messages(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], arrays[5]),
        np.empty(n_occasions),
        np.full(1, -1),
    )


@jit_inline
def _tilt_weights(state: Filter, terms: Floats) -> None:
    """Set ``tilted`` and ``inverse_normalizer`` for the (T, R) ``terms``."""
    for t in range(len(terms)):
        tilted, inverse = state.messages.tilted[t], state.messages.inverse_normalizer[t]
        for c in range(SIMD_WIDTH):
            tilted[c] = 1.0
        for k in range(state.coefficient.shape[2]):
            odds = compute_odds(terms[t], state.coefficient[t], k)
            for c in range(1 << k):
                tilted[np.uint64(c + (1 << k))] = tilted[np.uint64(c)] * odds
        total = sum_lanes(multiply_lanes(tilted, state.operators.column_weights[t], 1.0, tilted))
        apply_operator(state.operators, t, BACKWARD, tilted, inverse)
        for c in range(len(inverse)):
            inverse[c] = 1 / (inverse[c] if t else total) if inverse[c] > TINY or not t else 0.0


@jit_inline
def run_forward(paths: Paths, state: Filter, person: int, n_occasions: int, with_value: bool) -> float:
    """Filter the first ``n_occasions``. Return the log-likelihood, or 0 unless ``with_value``."""
    messages, log_likelihood = state.messages, 0.0
    if state.current_terms[0] != paths.term_index[person]:
        state.current_terms[0] = paths.term_index[person]
        _tilt_weights(state, paths.terms[paths.term_index[person]])
    for t in range(n_occasions):
        pattern, weights, posterior = (
            paths.pattern_index[person, t],
            messages.tilted[t],
            messages.posterior[t],
        )
        if pattern >= 0:
            log_likelihood += compute_joint(
                paths.patterns, pattern, state.node_table, weights, messages.target[t]
            )[1]
        else:
            for c in range(len(weights)):
                messages.target[t, c] = weights[c]
        if t:
            previous, inverse = messages.posterior[t - 1], messages.inverse_normalizer[t]
            multiply_lanes(previous, inverse, state.scales[t - 1], messages.source[t])
            apply_operator(state.operators, t, FORWARD, messages.source[t], posterior)
        predicted = posterior if t else messages.inverse_normalizer[0]
        total = max(sum_lanes(multiply_lanes(predicted, messages.target[t], 1.0, posterior)), TINY)
        state.scales[t] = 1 / total
        log_likelihood += math.log(total) if with_value else 0.0
    return log_likelihood


@jit_inline
def run_backward(state: Filter) -> None:
    """Complete ``target`` and ``posterior``, after `run_forward` over all occasions."""
    messages, future = state.messages, state.messages.scratch[0]
    for c in range(len(future)):
        future[c] = 1.0
    for t in range(len(state.scales) - 1, -1, -1):
        multiply_lanes(messages.posterior[t], future, state.scales[t], messages.posterior[t])
        multiply_lanes(messages.target[t], future, state.scales[t], messages.target[t])
        if t:
            apply_operator(state.operators, t, BACKWARD, messages.target[t], future)
            multiply_lanes(future, messages.inverse_normalizer[t], 1.0, future)


@jit_inline
def draw_path(state: Filter, n_occasions: int, path: Ints, rng: np.random.Generator) -> None:
    """Draw the profile codes ``path[:n_occasions]``, after `run_forward` over those occasions."""
    operators, weights = state.operators, state.messages.scratch[0]
    size, source = operators.dense.shape[2], state.messages.source
    for t in range(n_occasions - 1, -1, -1):
        lane_sums, c = broadcast_scalar(0.0), 0
        while c < len(weights):
            if t == n_occasions - 1:
                entries = load_vector(state.messages.posterior[t], c)
            else:
                low, lost = path[t + 1] & (size - 1), c & ~path[t + 1] & -size
                offset = ((2 * (t + 1) + BACKWARD) * size + low) * size + (c & (size - 1))
                entries = load_vector(source[t + 1], c) * load_vector(operators.dense, offset)
                entries *= operators.loss_products[t + 1, np.uint64(lost)]
            store_vector(weights, c, entries)
            lane_sums += entries
            c += SIMD_WIDTH
        path[t] = draw_categorical(lane_sums, weights, rng)
