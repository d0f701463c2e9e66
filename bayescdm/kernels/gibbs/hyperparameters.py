"""Random-walk Metropolis updates of the hyperparameters, with abilities and proportions marginalized.

The counts n of the profiles are Dirichlet-multinomial. With the rising factorial (x)_n, their likelihood is

    prod_c (concentration * mean[c])_n[c] / (concentration)_N

or prod_c mean[c] ** n[c] for an infinite concentration. Given the ``exposure`` of a regression, it is

    prod_c (concentration * mean[c])_n[c] / (1 + exposure[c] / concentration) ** (concentration * mean[c])
           / (concentration + exposure[c]) ** n[c]
"""

import math

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import compute_dot, copy_vector
from bayescdm.kernels.gibbs.profiles import find_occupied_profiles
from bayescdm.kernels.gibbs.proportions import compute_profile_means
from bayescdm.kernels.gibbs.state import GibbsContext, Hyperparameters
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_move

_LOGISTIC_SD = 1.7  # a base rate is approximately Phi(intercept / hypot(slope, _LOGISTIC_SD))
_SLOPE_MOVE, _INTERCEPT_MOVE, _SMALL_CONCENTRATION_MOVE, _LARGE_CONCENTRATION_MOVE = range(4)


@jit_inline
def _compute_log_rising_factorial(alpha: float, n: float) -> float:
    """Return log(alpha (alpha + 1) ... (alpha + n - 1)), for n >= 1."""
    if n > 8:
        return math.lgamma(alpha + n) - math.lgamma(alpha)
    product = alpha
    for increment in range(1, int(n)):
        product *= alpha + increment
    return math.log(product)


@jit_helper
def _compute_log_density(
    context: GibbsContext, hyperparameters: Hyperparameters, profiles: Ints, means: Floats
) -> float:
    """Return the log prior plus the log-likelihood of the counts, given the ``means`` of ``profiles``."""
    population, prior, exposure = context.population, context.state.intercept_prior, context.state.exposure
    counts = context.state.assignment.profile_counts
    intercept, slope, log_concentration = hyperparameters
    concentration = math.exp(log_concentration[0])
    log_density = n_persons = 0.0
    for index in range(len(profiles)):
        n = counts[profiles[index]]
        n_persons += n
        if concentration == math.inf:
            log_density += n * math.log(means[index])
        elif n:
            log_density += _compute_log_rising_factorial(concentration * means[index], n)
    for c in range(len(exposure)):
        log_density -= (concentration * means[c] + counts[c]) * math.log1p(exposure[c] / concentration)
    for k in range(len(intercept)):
        cross_term = compute_dot(prior.cross_precision[k], prior.all_intercepts)
        log_density -= intercept[k] * (compute_dot(prior.precision[k], intercept) / 2 + cross_term)
    if population.slope_sd:
        log_density -= 0.5 * (slope[0] / population.slope_sd) ** 2
    if population.concentration_sd:
        deviation = log_concentration[0] - math.log(population.concentration)
        log_density -= 0.5 * (deviation / population.concentration_sd) ** 2
        log_density -= (
            n_persons * log_concentration[0]
            if len(exposure)
            else _compute_log_rising_factorial(concentration, n_persons)
        )
    return log_density


@jit_move
def update_hyperparameters(context: GibbsContext, n_single: int, rng: np.random.Generator) -> None:
    """Update the slope at nearly fixed base rates, a common shift of the intercepts and the concentration.

    With a concentration, the first ``n_single`` intercepts are then updated one at a time.
    """
    assignment, population, current = (
        context.state.assignment,
        context.population,
        context.state.hyperparameters,
    )
    exposure = context.state.exposure
    profiles = np.arange(len(exposure)) if len(exposure) else find_occupied_profiles(assignment)[0]
    n_attributes, n_persons = len(current.intercept), len(assignment.profile_index)
    means = compute_profile_means(population, current, profiles)
    log_density = _compute_log_density(context, current, profiles, means)
    last_move = _LARGE_CONCENTRATION_MOVE + n_single if population.concentration_sd else _INTERCEPT_MOVE
    for move in range(_SLOPE_MOVE if population.slope_sd else _INTERCEPT_MOVE, last_move + 1):
        intercept, slope = current.intercept.copy(), current.slope.copy()
        log_concentration, log_jacobian = current.log_concentration.copy(), 0.0
        increment = rng.standard_normal() * 4 / math.sqrt(n_persons) / math.sqrt(0.01 + rng.random())
        if move == _SLOPE_MOVE:
            slope[0] = abs(slope[0] + increment * 2)
            scale = math.hypot(slope[0], _LOGISTIC_SD) / math.hypot(current.slope[0], _LOGISTIC_SD)
            log_jacobian = n_attributes * math.log(scale)
            for k in range(n_attributes):
                intercept[k] *= scale
        elif move == _INTERCEPT_MOVE:
            for k in range(n_attributes):
                intercept[k] += increment
        elif move > _LARGE_CONCENTRATION_MOVE:
            concentration = math.exp(log_concentration[0])
            n_tables = 1 + concentration * math.log1p(n_persons / concentration)  # about, in the CRP
            intercept[move - _LARGE_CONCENTRATION_MOVE - 1] += rng.standard_normal() * 8 / math.sqrt(n_tables)
        else:
            log_concentration[0] += rng.standard_normal() * (
                0.4 if move == _SMALL_CONCENTRATION_MOVE else 1.5
            )
        proposal = Hyperparameters(intercept, slope, log_concentration)
        has_same_means = _SMALL_CONCENTRATION_MOVE <= move <= _LARGE_CONCENTRATION_MOVE
        proposal_means = means if has_same_means else compute_profile_means(population, proposal, profiles)
        proposal_log_density = _compute_log_density(context, proposal, profiles, proposal_means)
        if proposal_log_density + log_jacobian - log_density > -rng.standard_exponential():
            log_density, means = proposal_log_density, proposal_means
            copy_vector(intercept, current.intercept)
            current.slope[0], current.log_concentration[0] = slope[0], log_concentration[0]
