"""Gibbs updates of a Markov chain of profiles: the paths given the parameters, and the reverse."""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector
from bayescdm.kernels.gibbs.leapfrog import WITH_VALUE, Trajectory, run_trajectory
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.jit import jit_inline, jit_move
from bayescdm.kernels.markov.complete_data import (
    TransitionCounts,
    count_transition,
    differentiate_transitions,
    set_transitions,
)
from bayescdm.kernels.markov.filtering import Paths, create_filter, draw_path, run_forward
from bayescdm.kernels.markov.operators import Transitions

_DURATION = 2.5  # over-relaxes the parameters, which the sampled paths would otherwise hold back


class TransitionSampler(NamedTuple):
    """Each occasion's D log parameters are ``prior_mean + position @ basis``, for F free coordinates.

    The basis makes the prior independent, and the posterior given the paths about standard normal.
    """

    paths: Paths
    row_index: Ints  # (N, T) in the state's assignment, or -1
    n_occasions: Ints  # (N,) up to the last one attended; later ones are summed out
    profile_index: Ints  # (W,) by code
    counts: TransitionCounts
    transitions: Transitions  # scratch space
    log_parameters: Floats  # (T, D)
    prior_mean: Floats  # (T, D)
    n_free: Ints  # (T,) the leading coordinates that are in use
    basis: Floats  # (T, F, D)
    prior_precision: Floats  # (T, F)
    trajectories: Trajectory  # each array has a leading axis of occasions
    work: Floats  # (2, D) the log parameters that were evaluated last, and their gradient


type TransitionContext = tuple[GibbsContext, TransitionSampler]


@jit_move
def update_paths(contexts: TransitionContext, _: int, rng: np.random.Generator) -> None:
    """Draw each person's profiles by forward filtering and backward sampling, and count the transitions."""
    context, sampler = contexts
    paths, counts, transitions = sampler.paths, sampler.counts, sampler.transitions
    for t in range(len(sampler.log_parameters)):
        set_transitions(sampler.log_parameters[t], t, transitions)
    state = create_filter(paths, context.state.steps.probability, transitions)
    path, assignment = np.empty(len(state.scales), np.int64), context.state.assignment
    counts.previous[:] = 0.0
    counts.observed[:] = 0.0
    assignment.profile_counts[:] = 0.0
    for person in paths.persons:
        n_occasions, row = sampler.n_occasions[person], paths.term_index[person]
        run_forward(paths, state, person, n_occasions, False)
        draw_path(state, n_occasions, path, rng)
        for t in range(n_occasions):
            count_transition(
                counts, transitions, t, paths.terms[row, t], row, path[t - 1] if t else 0, path[t]
            )
            if sampler.row_index[person, t] >= 0:
                profile = assignment.profile_index[sampler.row_index[person, t]] = sampler.profile_index[
                    path[t]
                ]
                assignment.profile_counts[profile] += 1


@jit_move
def evaluate_transition_density(contexts: TransitionContext, argument: int, rng: np.random.Generator) -> None:
    """Evaluate the position of occasion ``argument // 2``, given the paths."""
    sampler, t = contexts[1], argument // 2
    position = sampler.trajectories.position[t, : sampler.n_free[t]]
    basis, precision = sampler.basis[t], sampler.prior_precision[t]
    log_parameters, gradient = sampler.work[0], sampler.work[1]
    copy_vector(sampler.prior_mean[t], log_parameters)
    for index in range(len(position)):
        add_scaled(basis[index], position[index], log_parameters)
    log_density = differentiate_transitions(
        sampler.counts,
        sampler.paths.terms,
        t,
        log_parameters,
        sampler.transitions,
        argument & WITH_VALUE > 0,
        gradient,
    )
    for index in range(len(position)):
        d_prior = -precision[index] * position[index]
        sampler.trajectories.gradient[t, index] = compute_dot(basis[index], gradient) + d_prior
        log_density += d_prior * position[index] / 2
    sampler.trajectories.log_density[t, 0] = log_density


@jit_inline
def _advance(_: int, source: Floats, scale: float, target: Floats) -> None:
    add_scaled(source, scale, target)


@jit_move
def update_transitions(contexts: TransitionContext, is_adapting: int, rng: np.random.Generator) -> None:
    """Run one trajectory for each occasion. Given the paths, their parameters are independent."""
    sampler = contexts[1]
    position, gradient, log_density, step_size, n_adaptations, address = sampler.trajectories
    for t, size in enumerate(sampler.n_free):
        state = Trajectory(
            position[t, :size], gradient[t, :size], log_density[t], step_size[t], n_adaptations[t], address[t]
        )
        if run_trajectory(_advance, _advance, 0, state, contexts, 2 * t, _DURATION, is_adapting, rng):
            copy_vector(sampler.work[0], sampler.log_parameters[t])
