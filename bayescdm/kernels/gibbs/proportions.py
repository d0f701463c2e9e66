"""The profile proportions: their Dirichlet parameters, and draws from their full conditional."""

import math

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import copy_vector, multiply_vectors
from bayescdm.kernels.gibbs.state import GibbsContext, Hyperparameters
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_move
from bayescdm.kernels.likelihood.population import (
    Population,
    compute_mastery_given_ability,
)
from bayescdm.kernels.likelihood.tables import compute_joint, tabulate_nodes, tabulate_priors
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.tolerances import MIN_PRODUCT

_MIN_BETA_SHAPE = 1e-9  # a shape must be positive even if no profile contributes to it


@jit_move
def update_alpha(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Set ``alpha`` of the stored profiles from the hyperparameters."""
    population, state, hyperparameters = context.population, context.state, context.state.hyperparameters
    means = compute_profile_means(population, hyperparameters, state.stored_profiles)
    scale = math.exp(hyperparameters.log_concentration[0]) if population.concentration < math.inf else 1.0
    for index in range(len(means)):
        state.alpha[state.stored_profiles[index]] = max(means[index] * scale, MIN_PRODUCT)


@jit_helper
def tabulate_abilities(population: Population, hyperparameters: Hyperparameters) -> tuple[Floats, Floats]:
    """Return the node table and prior table from which ``compute_joint`` gives P(profile, ability)."""
    patterns, abilities = population.patterns, population.abilities
    mastery = compute_mastery_given_ability(abilities, hyperparameters.intercept, hyperparameters.slope[0])
    return (
        tabulate_nodes(patterns, mastery, 0, len(abilities)),
        tabulate_priors(patterns, population.ability_weights[None], 0, len(abilities)),
    )


@jit_helper
def compute_profile_means(population: Population, hyperparameters: Hyperparameters, profiles: Ints) -> Floats:
    """Return ``compute_mean_proportions(...)[profiles]`` without evaluating the other profiles."""
    if population.intercept_sd == 0:
        return np.full(len(profiles), 1 / len(population.states))
    node_table, prior_table = tabulate_abilities(population, hyperparameters)
    means, joint = np.empty(len(profiles)), np.empty(len(prior_table))
    for index in range(len(profiles)):
        lane_sums, log_scale = compute_joint(
            population.patterns, profiles[index], node_table, prior_table, joint
        )
        means[index] = max(sum_lanes(lane_sums) * (math.exp(log_scale) if log_scale else 1.0), MIN_PRODUCT)
    return means


@jit_helper
def draw_mean_profile(population: Population, mastery: Floats, rng: np.random.Generator) -> int:
    """Draw a profile from the mean proportions, given the result of ``compute_mastery_given_ability``."""
    if population.intercept_sd == 0:
        return int(rng.random() * len(population.states))
    node, remainder = 0, rng.random() - population.ability_weights[0]
    while remainder > 0 and node < len(population.abilities) - 1:
        node += 1
        remainder -= population.ability_weights[node]
    profile, drawn, previous = 0, 0, -1  # ``drawn`` has a bit for each attribute
    while drawn != previous:  # mastering a prerequisite can unblock an earlier attribute
        previous = drawn
        for k in range(len(mastery)):
            if population.states[profile, k] == 0 and not drawn >> k & 1:
                drawn |= 1 << k
                profile = population.neighbors[profile, k] if rng.random() < mastery[k, node] else profile
    return profile


@jit_helper
def draw_proportions(alpha: Floats, profile_counts: Floats, rng: np.random.Generator) -> Floats:
    """Draw from Dirichlet(alpha + profile_counts)."""
    proportions = np.empty(len(alpha))
    for c in range(len(alpha)):
        proportions[c] = rng.standard_gamma(alpha[c] + profile_counts[c])
    total = proportions.sum()
    for c in range(len(alpha)):
        proportions[c] /= total
    return proportions


@jit_move
def draw_remainder(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Draw the unnormalized mass of the profiles that are not stored, and its part with each attribute.

    By the aggregation property of the Dirichlet they count as one profile. Its parameter is that of all
    profiles less that of the stored ones, so their own ``alpha`` is never computed.
    """
    population, state = context.population, context.state
    states, (profile_index, counts), has_dirichlet = (
        population.states,
        state.assignment,
        population.concentration < math.inf,
    )
    shape = math.exp(state.hyperparameters.log_concentration[0]) if has_dirichlet else 1.0
    mastered = _compute_mean_base_rates(population, state.hyperparameters)
    for k in range(len(mastered)):
        mastered[k] *= shape
    for i in range(len(profile_index) * has_dirichlet):
        shape += 1
        _add_to_mastered(states[profile_index[i]], 1.0, mastered)
    for profile in state.stored_profiles:
        stored_shape = state.alpha[profile] + counts[profile] * has_dirichlet
        shape = max(shape - stored_shape, 0.0)
        _add_to_mastered(states[profile], -stored_shape, mastered)
    mass = state.remainder[0] = rng.standard_gamma(shape) if has_dirichlet else shape
    for k in range(len(mastered)):
        a = min(max(mastered[k], 0.0), shape)
        state.remainder_mastered[k] = (
            mass * rng.beta(a + _MIN_BETA_SHAPE, shape - a + _MIN_BETA_SHAPE) if has_dirichlet else a
        )


@jit_helper
def _compute_mean_base_rates(population: Population, hyperparameters: Hyperparameters) -> Floats:
    """Return the (K,) base rates of the mean proportions."""
    rates = population.uniform_base_rates.copy()
    mastery = compute_mastery_given_ability(
        population.abilities, hyperparameters.intercept, hyperparameters.slope[0]
    )
    for k in range(len(rates) if population.intercept_sd else 0):
        joint = population.ability_weights.copy()
        for other in range(len(rates)):
            if population.states[population.minimal_profiles[k], other] > 0:
                multiply_vectors(joint, mastery[other], joint)
        rates[k] = joint.sum()
    return rates


@jit_move
def draw_stored_proportions(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Draw the state's ``proportions`` and ``base_rate``.

    The proportions are Dirichlet(alpha + profile_counts), or ``alpha`` if the concentration is infinite. Any
    ``exposure`` adds to the rates of the Gamma variables that they normalize.
    """
    population, state = context.population, context.state
    proportions, base_rate = state.proportions, state.base_rate
    total = state.remainder[0]
    copy_vector(state.remainder_mastered, base_rate)
    for index in range(len(proportions)):
        profile = state.stored_profiles[index]
        mass = state.alpha[profile]
        if population.concentration < math.inf:
            mass = rng.standard_gamma(mass + state.assignment.profile_counts[profile])
        if len(state.exposure):
            mass /= math.exp(state.hyperparameters.log_concentration[0]) + state.exposure[profile]
        proportions[index], total = mass, total + mass
        _add_to_mastered(population.states[profile], mass, base_rate)
    for k in range(len(base_rate)):
        base_rate[k] /= total
    for index in range(len(proportions)):
        proportions[index] /= total


@jit_inline
def _add_to_mastered(states: Ints, mass: float, totals: Floats) -> None:
    for k in range(len(totals)):
        totals[k] += mass * (states[k] > 0)
