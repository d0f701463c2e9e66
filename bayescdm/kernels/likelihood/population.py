"""The distribution of attribute profiles: a Dirichlet centered on a higher-order model.

    proportions ~ Dirichlet(concentration * mean)
    mean[profile] = E prod_k P(state of attribute k | ability),    ability ~ Normal(0, 1)
    logit P(attribute k is mastered | ability) = intercept[k] + slope * ability

Every attribute structure is a special case. An attribute with an unmastered prerequisite contributes no
factor. ``mean`` is thus a mixture likelihood, with attributes as steps and ability nodes as classes.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_helper, jit_kernel
from bayescdm.kernels.likelihood.mixture import compute_log_likelihoods
from bayescdm.kernels.likelihood.patterns import Patterns
from bayescdm.kernels.tolerances import ROUNDING_ERROR

_MAX_LOG_ODDS = 300.0  # of each of two factors, whose product stays finite


class Population(NamedTuple):
    """C profiles of K attributes. A prior standard deviation of 0 marks a fixed parameter."""

    patterns: Patterns  # the encoding of ``states``
    states: Ints  # (C, K) 1 mastered, 0 not mastered, -1 a prerequisite is not mastered
    neighbors: Ints  # (C, K) the profile with that attribute flipped, or -1
    minimal_profiles: Ints  # (K,) the profile of an attribute and its prerequisites alone
    uniform_base_rates: Floats  # (K,) if all profiles are equally likely
    abilities: Floats  # quadrature nodes; the single node 0 if there is no slope
    ability_weights: Floats
    intercept_sd: float  # if 0, the mean is uniform over the profiles
    slope_sd: float
    concentration: float  # the fixed value or the prior median; if inf, the proportions equal the mean
    concentration_sd: float


@jit_helper
def compute_odds_multipliers(abilities: Floats, slope: float) -> Floats:
    """Return the factor by which each ability raises the odds of mastery."""
    multipliers = np.empty(len(abilities))
    for node in range(len(abilities)):
        multipliers[node] = math.exp(min(slope * abilities[node], _MAX_LOG_ODDS))
    return multipliers


@jit_kernel
def compute_mastery_given_ability(abilities: Floats, intercept: Floats, slope: float) -> Floats:
    """Return P(mastered | ability, prerequisites mastered), shape (K, ability nodes)."""
    mastery, multipliers = (
        np.empty((len(intercept), len(abilities))),
        compute_odds_multipliers(abilities, slope),
    )
    for k in range(len(intercept)):
        base_odds = math.exp(min(intercept[k], _MAX_LOG_ODDS))
        for node in range(len(abilities)):
            odds = base_odds * multipliers[node]
            mastery[k, node] = min(odds / (1 + odds), 1 - ROUNDING_ERROR)
    return mastery


@jit_kernel
def compute_mean_proportions(population: Population, intercept: Floats, slope: float) -> Floats:
    """Return the mean of the profile proportions, shape (C,), by quadrature over the ability."""
    if population.intercept_sd == 0:
        return np.full(len(population.states), 1 / len(population.states))
    mastery = compute_mastery_given_ability(population.abilities, intercept, slope)
    mean = compute_log_likelihoods(population.patterns, mastery, population.ability_weights[None])
    for c in range(len(mean)):
        mean[c] = np.exp(mean[c])
    return mean
