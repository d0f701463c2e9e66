"""Likelihoods, posteriors and samples of the paths of ``paths.persons``, of whom there are n."""

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.kernels.arrays import add_scaled, copy_vector
from bayescdm.kernels.jit import jit_inline, jit_kernel
from bayescdm.kernels.markov.filtering import (
    Filter,
    Paths,
    create_filter,
    draw_path,
    run_backward,
    run_forward,
)
from bayescdm.kernels.markov.operators import (
    FORWARD,
    Transitions,
    apply_operator,
    multiply_lanes,
    select_draw,
)
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.tolerances import TINY


@jit_kernel
def compute_messages(paths: Paths, probability: Floats, transitions: Transitions, out: Floats) -> Floats:
    """Return the (n,) log-likelihoods. Set ``out`` (5, T, n, W), unless it is empty, to the `Messages`."""
    state, log_likelihoods = create_filter(paths, probability, transitions), np.empty(len(paths.persons))
    for index, person in enumerate(paths.persons):
        log_likelihoods[index] = run_forward(paths, state, person, len(state.scales), True)
        if len(out):
            run_backward(state)
        for field in range(len(out)):
            for t in range(len(state.scales)):
                copy_vector(state.messages[field][t], out[field, t, index])
    return log_likelihoods


@jit_inline
def _add_retention(
    state: Filter, k: int, is_reference: Bools, weight: float, work: Floats, out: Floats
) -> None:
    """Add to ``out`` (T,) the probability of having ``k`` both at t and at the last reference before it."""
    messages, has_attribute, had_attribute, joint = state.messages, work[0], work[1], work[2]
    for c in range(len(joint)):
        has_attribute[c] = had_attribute[c] = c >> k & 1
    for t in range(1, len(out)):
        multiply_lanes(messages.source[t], had_attribute, 1.0, had_attribute)
        apply_operator(state.operators, t, FORWARD, had_attribute, joint)
        multiply_lanes(joint, messages.target[t], 1.0, joint)
        out[t] += weight * sum_lanes(multiply_lanes(joint, has_attribute, 1.0, had_attribute))
        if is_reference[t]:
            copy_vector(has_attribute, had_attribute)
            continue
        for c in range(len(joint)):  # the past is independent of the future, given the present
            had_attribute[c] = joint[c] / max(messages.posterior[t, c], TINY)


@jit_kernel
def add_summaries(
    paths: Paths,
    probability: Floats,
    draws: Transitions,
    weights: Floats,
    is_reference: Bools,
    posterior: Floats,
    retention: Floats,
) -> None:
    """Add the persons' posteriors under D draws to ``posterior`` (D, n, T, W), times ``weights`` (N,).

    Either of the first two axes may have the size 1, and is then summed over. ``retention`` (D, n, K, T),
    unless it is empty, gets the probability of having an attribute both at an occasion and at the last one
    before it that ``is_reference`` (N, T).
    """
    work = np.empty((3, posterior.shape[3]))
    for draw in range(len(draws.weights)):
        state, row = create_filter(paths, probability[draw], select_draw(draws, draw)), draw % len(posterior)
        for index, person in enumerate(paths.persons):
            run_forward(paths, state, person, len(state.scales), False)
            run_backward(state)
            column = index if posterior.shape[1] > 1 else 0
            for t in range(len(state.scales)):
                add_scaled(state.messages.posterior[t], weights[person], posterior[row, column, t])
            for k in range(retention.shape[2]):
                _add_retention(
                    state, k, is_reference[person], weights[person], work, retention[row, column, k]
                )


@jit_kernel
def draw_paths(paths: Paths, probability: Floats, transitions: Transitions, rng: np.random.Generator) -> Ints:
    """Draw the (N, T) profile codes from their posterior."""
    state, codes = (
        create_filter(paths, probability, transitions),
        np.zeros(paths.pattern_index.shape, np.int64),
    )
    for person in paths.persons:
        run_forward(paths, state, person, len(state.scales), False)
        draw_path(state, len(state.scales), codes[person], rng)
    return codes
