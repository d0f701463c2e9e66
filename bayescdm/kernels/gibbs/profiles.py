"""Collapsed Gibbs updates of the persons' profiles, and the sufficient statistics of an assignment.

With proportions ~ Dirichlet(alpha) integrated out, a person's profile follows a Polya urn:

    P(profile c | the other persons) is proportional to (alpha[c] + profile_counts[c]) * likelihood[c]

An empty profile thus stays reachable, which it would not under a sampled proportion near 0.
"""

import math
from typing import Any

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import add_scaled, allocate_aligned, copy_vector
from bayescdm.kernels.gibbs.proportions import compute_profile_means, draw_mean_profile, draw_proportions
from bayescdm.kernels.gibbs.state import Assignment, GibbsContext, GibbsData
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_move, jit_template
from bayescdm.kernels.likelihood.population import compute_mastery_given_ability
from bayescdm.kernels.likelihood.tables import (
    compute_joint,
    compute_padded_width,
    propagate_node_counts,
    tabulate_nodes,
    tabulate_priors,
)
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, draw_lane, extract_lane
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.steps.layout import aggregate_counts, gather_step_probabilities

MAX_ENUMERATED_PROFILES = 512  # with more, the attributes of a person are drawn one at a time

_MAX_CANDIDATES = 256


@jit_inline
def draw_categorical(lane_sums: Any, weights: Floats, rng: np.random.Generator) -> int:
    """Draw an index in proportion to padded ``weights``: a lane by ``lane_sums``, then an entry in it."""
    lane: int = draw_lane(lane_sums, rng.random())
    if len(weights) == SIMD_WIDTH:
        return lane
    threshold, prefix_sum, index = extract_lane(lane_sums, lane) * rng.random(), 0.0, lane
    for c in range(lane, len(weights) - SIMD_WIDTH, SIMD_WIDTH):
        prefix_sum += weights[np.uint64(c)]
        index += SIMD_WIDTH * (prefix_sum < threshold)
    return index


@jit_helper
def update_profiles(
    data: GibbsData,
    assignment: Assignment,
    success_probability: Floats,
    alpha: Floats,
    count_weight: float,
    empty_weight: Floats,
    rng: np.random.Generator,
) -> None:
    """Draw each person's profile under the prior weights ``alpha + count_weight * profile_counts``.

    A profile with no other person has the weight ``empty_weight``. ``success_probability`` is (S, C).
    """
    (profile_index, counts), n_profiles = assignment, len(alpha)
    node_table = tabulate_nodes(data.patterns, success_probability, 0, n_profiles)
    urn = tabulate_priors(data.patterns, alpha[None], 0, n_profiles)
    joint = allocate_aligned(1, len(urn))[0]
    for c in range(n_profiles):
        urn[c] = alpha[c] + count_weight * counts[c] if counts[c] else empty_weight[c]
    for i in range(len(profile_index)):
        old = np.uint64(profile_index[i])
        counts[old] -= 1
        urn[old] = alpha[old] + count_weight * counts[old] if counts[old] else empty_weight[old]
        lane_sums, _ = compute_joint(data.patterns, data.pattern_index[i], node_table, urn, joint)
        new = np.uint64(min(draw_categorical(lane_sums, joint, rng), n_profiles - 1))
        counts[new] += 1
        urn[new] = alpha[new] + count_weight * counts[new]
        profile_index[i] = new


@jit_template
def draw_all_profiles(context: GibbsContext, rng: np.random.Generator) -> None:
    """Draw each person's profile among all profiles."""
    data, state, has_urn = context.data, context.state, context.population.concentration < math.inf
    success_probability = gather_step_probabilities(state.steps.probability, data.latent_group_index)
    update_profiles(data, state.assignment, success_probability, state.alpha, 1.0 * has_urn, state.alpha, rng)


@jit_move
def update_all_profiles(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Run `draw_all_profiles`."""
    draw_all_profiles(context, rng)


@jit_move
def update_among_candidates(context: GibbsContext, rate: int, rng: np.random.Generator) -> None:
    """Draw each person's profile among the occupied ones and some random ones, unless those are too many.

    A sparse Dirichlet concentrates persons in a few distant profiles, which single-attribute flips do not
    connect. The random candidates are a Poisson(``rate``) number of draws from the mean proportions, so an
    empty profile is one with probability q = 1 - exp(-rate * mean). Given the candidates, its weight in the
    urn is alpha / q. Compare algorithm 8 of Neal (2000).
    """
    data, population, state = context.data, context.population, context.state
    assignment, hyperparameters = state.assignment, state.hyperparameters
    occupied, candidate_index = find_occupied_profiles(assignment)
    mastery = compute_mastery_given_ability(
        population.abilities, hyperparameters.intercept, hyperparameters.slope[0]
    )
    profiles, n_profiles = np.empty(max(len(occupied), _MAX_CANDIDATES) + 1, np.int64), len(occupied)
    copy_vector(occupied, profiles)
    arrival_time = rng.standard_exponential()
    while arrival_time < rate and n_profiles <= _MAX_CANDIDATES:
        profile = profiles[n_profiles] = draw_mean_profile(population, mastery, rng)
        is_new = assignment.profile_counts[profile] == 0
        for index in range(len(occupied), n_profiles):
            is_new &= profiles[index] != profile
        n_profiles += is_new
        arrival_time += rng.standard_exponential()
    if n_profiles > _MAX_CANDIDATES:
        return
    profiles, concentration = profiles[:n_profiles], math.exp(hyperparameters.log_concentration[0])
    alpha = compute_profile_means(population, hyperparameters, profiles)
    counts, empty_weight = np.empty(n_profiles), np.empty(n_profiles)
    for index in range(n_profiles):
        empty_weight[index] = concentration * alpha[index] / -math.expm1(-rate * alpha[index])
        alpha[index] *= concentration
        counts[index] = assignment.profile_counts[profiles[index]]
    success_probability = gather_step_probabilities(state.steps.probability, _gather_groups(data, profiles))
    update_profiles(
        data, Assignment(candidate_index, counts), success_probability, alpha, 1.0, empty_weight, rng
    )
    for i in range(len(candidate_index)):
        assign_profile(assignment, i, profiles[candidate_index[i]])


@jit_helper
def compute_responsibilities(data: GibbsData, success_probability: Floats, proportions: Floats) -> Floats:
    """Return each person's posterior profile probabilities, shape (C, N)."""
    n_profiles, n_persons = len(proportions), len(data.pattern_index)
    node_table = tabulate_nodes(data.patterns, success_probability, 0, n_profiles)
    prior_table = tabulate_priors(data.patterns, proportions[None], 0, n_profiles)
    responsibilities, joint = np.empty((n_profiles, n_persons)), allocate_aligned(1, len(prior_table))[0]
    for i in range(n_persons):
        lane_sums, _ = compute_joint(data.patterns, data.pattern_index[i], node_table, prior_table, joint)
        scale = 1 / sum_lanes(lane_sums)
        for c in range(n_profiles):
            responsibilities[c, i] = scale * joint[c]
    return responsibilities


@jit_move
def store_responsibilities(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Draw the proportions, and set this subgroup's columns of ``responsibilities``."""
    data, state, proportions = context.data, context.state, context.state.alpha
    if context.population.concentration < math.inf:
        proportions = draw_proportions(proportions, state.assignment.profile_counts, rng)
    success_probability = gather_step_probabilities(state.steps.probability, data.latent_group_index)
    responsibilities = compute_responsibilities(data, success_probability, proportions)
    for c in range(len(proportions)):
        copy_vector(responsibilities[c], state.responsibilities[c, state.first_person :])


@jit_move
def draw_from_responsibilities(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Draw each person's profile in proportion to ``responsibilities``."""
    state, totals = context.state, np.zeros(len(context.data.pattern_index))
    for row in state.responsibilities:
        add_scaled(row[state.first_person :], 1.0, totals)
    proportions = np.ones(len(state.responsibilities))
    draw_by_inversion(state.responsibilities, state.first_person, proportions, totals, state.assignment, rng)


@jit_helper
def draw_by_inversion(
    likelihood: Floats,
    first_person: int,
    proportions: Floats,
    totals: Floats,
    assignment: Assignment,
    rng: np.random.Generator,
) -> None:
    """Draw profiles with the weights ``proportions[c] * likelihood[c, first_person + i]``.

    ``totals`` has each person's sum of them, and is overwritten. Counting the prefix sums below a uniform
    fraction of the total is vectorized over persons.
    """
    profile_index, profile_counts = assignment
    for i in range(len(totals)):
        totals[i] *= -rng.random()
        profile_index[i] = 0
    for c in range(len(proportions) - 1):
        row, proportion = likelihood[c, first_person:], proportions[c]
        for i in range(len(totals)):
            totals[i] += proportion * row[i]
            profile_index[i] += totals[i] < 0
    profile_counts[:] = 0.0
    for i in range(len(totals)):
        profile_counts[np.uint64(profile_index[i])] += 1


@jit_inline
def assign_profile(assignment: Assignment, person: int, profile: int) -> None:
    """Move ``person`` to ``profile``, and update the profile counts."""
    assignment.profile_counts[assignment.profile_index[person]] -= 1
    assignment.profile_counts[profile] += 1
    assignment.profile_index[person] = profile


@jit_helper
def find_occupied_profiles(assignment: Assignment) -> tuple[Ints, Ints]:
    """Return the profiles that have at least one person, and each person's index among them."""
    ranks = np.zeros(len(assignment.profile_counts), np.int32)  # 1 + the index, or 0 if unoccupied
    profiles, occupied_index = (
        np.empty(len(ranks), np.int64),
        np.empty(len(assignment.profile_index), np.int64),
    )
    n_occupied = 0
    for i in range(len(occupied_index)):
        profile = np.uint64(assignment.profile_index[i])
        if ranks[profile] == 0:
            profiles[n_occupied] = profile
            n_occupied += 1
            ranks[profile] = n_occupied
        occupied_index[i] = ranks[profile] - 1
    return profiles[:n_occupied], occupied_index


@jit_move
def count_outcomes(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Set the ``counts`` of all latent groups: the persons' outcomes plus the layout's ``anchor_counts``."""
    data, assignment, counts = context.data, context.state.assignment, context.state.counts
    profiles, occupied_index = find_occupied_profiles(assignment)
    patterns, offsets = data.patterns, data.patterns.offsets
    node_counts = np.zeros((len(patterns.parent), compute_padded_width(len(profiles))))
    for i in range(len(occupied_index)):
        pattern, column = np.uint64(data.pattern_index[i]), np.uint64(occupied_index[i])
        for index in range(np.uint64(offsets[pattern]), np.uint64(offsets[pattern + np.uint64(1)])):
            node_counts[np.uint64(patterns.nodes[index]), column] += 1
    outcome_counts = propagate_node_counts(patterns, node_counts, data.latent_group_index.shape[1])
    group_counts = aggregate_counts(outcome_counts, _gather_groups(data, profiles), len(counts))
    for group in range(len(counts)):
        for outcome in range(2):
            counts[group, outcome] = (
                group_counts[group, outcome] + context.layout.anchor_counts[group, outcome]
            )


@jit_helper
def _gather_groups(data: GibbsData, profiles: Ints) -> Ints:
    """Return ``data.latent_group_index[profiles]``."""
    latent_group_index = np.empty((len(profiles), data.latent_group_index.shape[1]), np.int32)
    for index in range(len(profiles)):
        copy_vector(data.latent_group_index[profiles[index]], latent_group_index[index])
    return latent_group_index
