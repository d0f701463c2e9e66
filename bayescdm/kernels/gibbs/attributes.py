"""Gibbs updates of one attribute of one person at a time, where profiles are too many to enumerate."""

import math

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.gibbs.profiles import assign_profile, find_occupied_profiles
from bayescdm.kernels.gibbs.proportions import compute_profile_means
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_move
from bayescdm.kernels.likelihood.tables import compute_padded_width
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, load_vector, store_vector
from bayescdm.kernels.special import compute_expit


@jit_helper
def compute_log_mastery_ratios(
    context: GibbsContext, attribute: int, outcomes: Ints, rows: Ints, profiles: Ints
) -> Floats:
    """Return the log-likelihood ratio of mastering ``attribute`` for each of these ``rows`` of ``outcomes``.

    The other attributes are as in ``profiles``. The result is padded with zeros to whole vectors.
    """
    data, layout, probability = context.data, context.layout, context.state.steps.probability
    ratios, terms = np.zeros(compute_padded_width(len(rows))), np.zeros((len(probability), 2))
    for usage in range(data.usage_offsets[attribute], data.usage_offsets[attribute + 1]):
        step, k = data.usages[usage, 0], data.usages[usage, 1]
        for lower in range(layout.offsets[step], layout.offsets[step + 1]):
            upper = layout.successors[lower, k]
            if upper >= 0:
                terms[lower, 0] = terms[upper, 0] = math.log(
                    (1 - probability[upper]) / (1 - probability[lower])
                )
                terms[lower, 1] = terms[upper, 1] = math.log(probability[upper] / probability[lower])
        failures, successes = np.uint64(2 * step), np.uint64(2 * step + 1)
        for index in range(len(rows)):
            row = np.uint64(rows[index])
            group = np.uint64(data.latent_group_index[np.uint64(profiles[index]), np.uint64(step)])
            ratios[index] += (
                outcomes[row, failures] * terms[group, 0] + outcomes[row, successes] * terms[group, 1]
            )
    return ratios


@jit_inline
def convert_to_probabilities(log_odds: Floats) -> None:
    """Apply the logistic function in place, to an array of whole vectors."""
    for start in range(0, len(log_odds), SIMD_WIDTH):
        store_vector(log_odds, start, compute_expit(load_vector(log_odds, start)))


@jit_move
def update_person_attribute(context: GibbsContext, k: int, rng: np.random.Generator) -> None:
    """Draw attribute ``k`` of each person in turn, under the Polya urn of a finite concentration."""
    data, population, state = context.data, context.population, context.state
    assignment, counts = state.assignment, state.assignment.profile_counts
    concentration = math.exp(state.hyperparameters.log_concentration[0])
    profiles, occupied_index = find_occupied_profiles(assignment)
    pairs = np.empty(2 * len(profiles), np.int64)
    for index in range(len(profiles)):
        current, flipped = profiles[index], population.neighbors[profiles[index], k]
        pairs[2 * index], pairs[2 * index + 1] = current, flipped if flipped >= 0 else current
    means = compute_profile_means(population, state.hyperparameters, pairs)
    evidence = compute_log_mastery_ratios(
        context, k, data.outcomes, data.pattern_index, assignment.profile_index
    )
    convert_to_probabilities(evidence)
    for i in range(len(occupied_index)):
        pair = np.uint64(2 * occupied_index[i])
        current, flipped = np.uint64(pairs[pair]), np.uint64(pairs[pair + np.uint64(1)])
        likelihood = evidence[i] if population.states[current, k] > 0 else 1 - evidence[i]
        current_weight = (concentration * means[pair] + (counts[current] - 1)) * likelihood
        flipped_weight = (concentration * means[pair + np.uint64(1)] + counts[flipped]) * (1 - likelihood)
        if rng.random() * (current_weight + flipped_weight) < flipped_weight:
            assign_profile(assignment, i, int(flipped))
