"""The density of the parameters of tilted class priors, given the steps and the clusters' covariance.

The profiles are summed out: sampled ones would determine the coefficients far better than the responses do.
The vector ``position`` has, in this order:

- the coefficients;
- for each subgroup, the displacement of its log proportions along ``basis`` or, if it has no Dirichlet, its
  intercepts and the logarithm of any slope;
- the (K, J) cluster effects, reflected as in ``clusters.py``. The rest is *shared*.
"""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector
from bayescdm.kernels.gibbs.clusters import reflect_vectors
from bayescdm.kernels.gibbs.leapfrog import WITH_VALUE
from bayescdm.kernels.gibbs.regression import (
    EffectSampler,
    Regression,
    RegressionContext,
)
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_move
from bayescdm.kernels.likelihood.mixture import accumulate_expected_counts
from bayescdm.kernels.likelihood.population import (
    Population,
    compute_mastery_given_ability,
    compute_mean_proportions,
)
from bayescdm.kernels.likelihood.tilting import differentiate_tilted_likelihood

WITH_CLUSTER_PRIOR = 2  # a flag of `evaluate_density`, beside ``WITH_VALUE``


@jit_inline
def _locate_structure(sampler: EffectSampler) -> tuple[int, int]:
    """Return the start of the subgroups' entries of ``position``, and the number for each."""
    start = sampler.proposal.coefficient.size
    return start, (len(sampler.preconditioner.shared) - start) // len(sampler.proposal.proportions)


@jit_helper
def _displace_proportions(regression: Regression, sampler: EffectSampler) -> float:
    """Set the proposal's proportions. Return their Dirichlet density as log ratios, and set its gradient."""
    (start, size), basis, log_prior = _locate_structure(sampler), sampler.priors.basis, 0.0
    for subgroup, proportions in enumerate(sampler.proposal.proportions):
        alpha, offset = regression.subgroups.alpha[subgroup], start + subgroup * size
        scale, log_ratios, total = _compute_scale(regression, sampler, subgroup), np.zeros(len(alpha)), 0.0
        for index in range(size):
            add_scaled(basis[index], scale * sampler.trajectory.position[offset + index], log_ratios)
        for c in range(len(alpha)):
            proportions[c] = regression.parameters.proportions[subgroup, c] * math.exp(log_ratios[c])
            total += proportions[c]
        for c in range(len(alpha)):
            proportions[c] /= total
        log_prior += compute_dot(alpha, log_ratios) - alpha.sum() * math.log(total)
    return log_prior


@jit_inline
def _compute_scale(regression: Regression, sampler: EffectSampler, subgroup: int) -> float:
    """Scale the basis, so that one preconditioner suits every concentration."""
    concentration = math.exp(regression.subgroups.log_concentration[subgroup])
    return 1 / math.sqrt(1 + concentration / sampler.priors.half_scale_concentration[subgroup])


@jit_helper
def _propagate_to_displacements(
    regression: Regression, sampler: EffectSampler, d_log_proportions: Floats
) -> None:
    start, size = _locate_structure(sampler)
    for subgroup, gradient in enumerate(d_log_proportions):
        alpha, scale = regression.subgroups.alpha[subgroup], _compute_scale(regression, sampler, subgroup)
        add_scaled(alpha, 1.0, gradient)
        add_scaled(sampler.proposal.proportions[subgroup], -alpha.sum(), gradient)
        for index in range(size):
            total = compute_dot(gradient, sampler.priors.basis[index])
            sampler.trajectory.gradient[start + subgroup * size + index] = scale * total


@jit_helper
def _get_hyperparameters(
    population: Population, sampler: EffectSampler, subgroup: int
) -> tuple[Floats, float]:
    """Return a subgroup's intercepts and slope at ``position``."""
    start, size = _locate_structure(sampler)
    entries = sampler.trajectory.position[start + subgroup * size : start + (subgroup + 1) * size]
    return entries[: population.states.shape[1]], math.exp(entries[-1]) if population.slope_sd else 0.0


@jit_helper
def _propagate_to_hyperparameters(
    population: Population, sampler: EffectSampler, d_log_proportions: Floats
) -> float:
    """Set the gradient in the intercepts and log slopes, and return their log prior."""
    (start, size), abilities, log_prior = _locate_structure(sampler), population.abilities, 0.0
    n_attributes, precision = population.states.shape[1], sampler.priors.intercept_precision
    for subgroup in range(len(d_log_proportions)):
        intercept, slope = _get_hyperparameters(population, sampler, subgroup)
        mastery, d_slope = compute_mastery_given_ability(abilities, intercept, slope), 0.0
        # The E-step is linear in its counts, so it also propagates a gradient.
        counts = accumulate_expected_counts(
            population.patterns, d_log_proportions[subgroup], mastery, population.ability_weights[None]
        ).outcome_counts
        for k in range(n_attributes):
            d_intercept = 0.0
            for index in range(len(precision)):
                entry = sampler.trajectory.position[
                    start + index // n_attributes * size + index % n_attributes
                ]
                d_intercept -= precision[subgroup * n_attributes + k, index] * entry
            log_prior += d_intercept * intercept[k] / 2
            for node in range(len(abilities)):
                residual = counts[k, 1, node] - (counts[k, 0, node] + counts[k, 1, node]) * mastery[k, node]
                d_intercept, d_slope = d_intercept + residual, d_slope + residual * abilities[node]
            sampler.trajectory.gradient[start + subgroup * size + k] = d_intercept
        if population.slope_sd:
            square = (slope / population.slope_sd) ** 2
            sampler.trajectory.gradient[start + subgroup * size + n_attributes] = d_slope * slope + 1 - square
            log_prior += math.log(slope) - square / 2
    return log_prior


@jit_move
def evaluate_density(contexts: RegressionContext, flags: int, rng: np.random.Generator) -> None:
    """Set ``proposal``, ``gradient`` and, under ``WITH_VALUE``, ``log_density`` from ``position``."""
    context, (regression, sampler) = contexts
    population, proposal = context.population, sampler.proposal
    position, gradient, precision = (
        sampler.trajectory.position,
        sampler.trajectory.gradient,
        sampler.clusters.precision,
    )
    (n_clusters, size), n_coefficients = proposal.cluster_effect.shape, proposal.coefficient.size
    n_shared, log_prior = len(sampler.preconditioner.shared), 0.0
    for index in range(n_coefficients):
        proposal.coefficient[index // size, index % size] = position[index]
    effects = position[n_shared:].copy()
    reflect_vectors(effects, size)
    for k in range(size):
        copy_vector(effects[k * n_clusters : (k + 1) * n_clusters], proposal.cluster_effect[:, k])
    if population.concentration < math.inf:
        log_prior += _displace_proportions(regression, sampler)
    else:
        for subgroup, proportions in enumerate(proposal.proportions):
            intercept, slope = _get_hyperparameters(population, sampler, subgroup)
            copy_vector(compute_mean_proportions(population, intercept, slope), proportions)

    log_likelihood, derivative = differentiate_tilted_likelihood(
        regression.design, regression.likelihood, proposal, flags & WITH_VALUE > 0
    )

    if population.concentration < math.inf:
        _propagate_to_displacements(regression, sampler, derivative.proportions)
    else:
        log_prior += _propagate_to_hyperparameters(population, sampler, derivative.proportions)
    for index in range(n_coefficients):
        d_prior = -position[index] / sampler.priors.coefficient_sd**2
        gradient[index] = derivative.coefficient[index // size, index % size] + d_prior
        log_prior += d_prior * position[index] / 2
    for k in range(size):
        copy_vector(derivative.cluster_effect[:, k], gradient[n_shared + k * n_clusters :])
    reflect_vectors(gradient[n_shared:], size)
    for k in range(len(precision) if flags & WITH_CLUSTER_PRIOR else 0):
        rows = slice(n_shared + k * n_clusters, n_shared + (k + 1) * n_clusters)
        for m in range(size):
            other = position[n_shared + m * n_clusters :]
            add_scaled(other, -precision[k, m], gradient[rows])
            log_prior -= precision[k, m] * compute_dot(position[rows], other) / 2
    sampler.trajectory.log_density[0] = log_likelihood + log_prior


@jit_helper
def accept_proposal(population: Population, regression: Regression, sampler: EffectSampler) -> None:
    """Make the state that of ``position``, which was evaluated last."""
    for index in range(len(regression.parameters)):
        source, target = sampler.proposal[index], regression.parameters[index]
        for row in range(len(source)):
            copy_vector(source[row], target[row])
    start, size = _locate_structure(sampler)
    for subgroup in range(len(sampler.proposal.proportions)):
        if population.concentration < math.inf:
            sampler.trajectory.position[start + subgroup * size : start + (subgroup + 1) * size] = 0.0
        else:
            intercept, regression.subgroups.slope[subgroup] = _get_hyperparameters(
                population, sampler, subgroup
            )
            copy_vector(intercept, regression.subgroups.intercept[subgroup])
