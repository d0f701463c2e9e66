"""One EM iteration for binary attributes.

The vector ``parameters`` starts with sqrt(1 - p) and sqrt(p) of each group's success probability p. The
*structural* parameters of each subgroup follow: the square roots of the class proportions or, if the
concentration is infinite, the K intercepts and the slope. Any coefficients of covariates come last. On the
square-root scale, 0 and 1 are regular points and the complete-data information is diagonal. ``target`` and
``information`` have the shape of ``parameters``.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.em.m_step import Constraints, fit_probabilities, initialize_coefficients
from bayescdm.kernels.em.regression import (
    MAX_COEFFICIENT,
    Regression,
    compute_attribute_covariance,
    run_regression_e_step,
    update_coefficients,
)
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel, jit_template
from bayescdm.kernels.likelihood.mixture import accumulate_expected_counts, compute_expected_counts
from bayescdm.kernels.likelihood.patterns import Patterns
from bayescdm.kernels.likelihood.population import (
    Population,
    compute_mastery_given_ability,
    compute_mean_proportions,
)
from bayescdm.kernels.likelihood.separator import Factorization, run_factorized_e_step
from bayescdm.kernels.special import compute_log_power
from bayescdm.kernels.steps.layout import aggregate_counts, gather_step_probabilities
from bayescdm.kernels.steps.prior import compute_log_mode_prior
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON, TINY

MAX_INTERCEPT, MAX_SLOPE = 30.0, 10.0  # the supremum of the likelihood can lie at infinity in either

# 0 is a fixed point of EM, so iterates keep this distance from it. The EM target may go down to
# PROBABILITY_EPSILON, and so gives the sign of the gradient at this bound.
MIN_PROPORTION = 1e-10

_MIN_TRIALS = 0.01  # gives an empty group positive information


class EMProblem(NamedTuple):
    """The log-likelihood plus log prior of G groups, and of C profiles in D equivalence classes."""

    patterns: Patterns  # without covariates, the prior index is the subgroup
    pattern_counts: Floats  # (P,)
    constraints: Constraints
    latent_group_index: Ints  # (D, S) each class's group at each step
    class_index: Ints  # (C,) each profile's class
    population: Population
    pseudo_counts: Floats  # (G, 2) the Beta priors, as failures and successes
    class_pseudo_counts: Floats  # (D,) the Dirichlet prior of the proportions, as persons
    effect_weight_power: float  # the Dirichlet concentration of the effect weights, minus 1
    n_subgroups: int  # H
    # Numba compiles only the E-step that the types of these two select.
    factorization: Factorization | None  # for one population
    regression: Regression | None


class OptimizeResult(NamedTuple):
    """The last iterate of an optimization."""

    parameters: Floats
    objective: float
    log_likelihood: float
    converged: bool
    n_iterations: int


class _EStep(NamedTuple):
    log_likelihood: float
    outcome_counts: Floats  # (G, 2)
    class_counts: Floats  # (H, D)


@jit_inline
def _has_dirichlet(problem: EMProblem) -> bool:
    return problem.population.concentration < math.inf


@jit_inline
def _get_subgroup_offset(problem: EMProblem, subgroup: int) -> int:
    """Return the index of a subgroup's first structural parameter."""
    size = (
        len(problem.class_pseudo_counts)
        if _has_dirichlet(problem)
        else problem.population.states.shape[1] + 1
    )
    return problem.pseudo_counts.size + subgroup * size


@jit_inline
def count_sqrt_parameters(problem: EMProblem) -> int:
    """Return the number of leading parameters that are square roots of probabilities."""
    return _get_subgroup_offset(problem, problem.n_subgroups if _has_dirichlet(problem) else 0)


@jit_inline
def _store_sqrt_probabilities(probability: Floats, parameters: Floats) -> None:
    for group in range(len(probability)):
        parameters[2 * group] = math.sqrt(1 - probability[group])
        parameters[2 * group + 1] = math.sqrt(probability[group])


@jit_helper
def _run_e_step(
    problem: EMProblem,
    factorization: Factorization | None,
    regression: Regression | None,
    probability: Floats,
    proportions: Floats,
    exposure: Floats,
    regression_vectors: tuple[Floats, Floats, Floats],
) -> tuple[float, _EStep]:
    """Return the log prior of any covariates' coefficients, and the E-step at the (H, D) ``proportions``."""
    if regression is not None:
        return _run_regression_step(
            problem, regression, probability, proportions, exposure, regression_vectors
        )
    if factorization is not None:
        log_likelihood, counts, class_counts = run_factorized_e_step(
            factorization, problem.pattern_counts, probability, proportions[0]
        )
        return 0.0, _EStep(log_likelihood, counts, class_counts.reshape(proportions.shape))
    success_probability = gather_step_probabilities(probability, problem.latent_group_index)
    expected = compute_expected_counts(
        problem.patterns, problem.pattern_counts, success_probability, proportions
    )
    counts = aggregate_counts(expected.outcome_counts, problem.latent_group_index, len(probability))
    return 0.0, _EStep(expected.log_likelihood, counts, expected.class_counts)


@jit_helper
def _run_regression_step(
    problem: EMProblem,
    regression: Regression,
    probability: Floats,
    proportions: Floats,
    exposure: Floats,
    vectors: tuple[Floats, Floats, Floats],
) -> tuple[float, _EStep]:
    """Run the E-step, and update the coefficients. ``vectors`` are their values, target and information.

    Free proportions take a step of iterative scaling, for which this sets each class's ``exposure``: its
    expected count over its proportion. Intercepts get class counts whose score is the gradient.
    """
    class_index, (n_subgroups, n_classes) = problem.class_index, proportions.shape
    baseline, class_counts = np.empty((n_subgroups, len(class_index))), np.zeros((n_subgroups, n_classes))
    for subgroup in range(n_subgroups):
        for c in range(len(class_index)):
            baseline[subgroup, c] = proportions[subgroup, class_index[c]] * regression.class_fraction[c]
    log_likelihood, counts, observed, expected, gradient = run_regression_e_step(
        regression, problem.pattern_counts, probability, baseline, vectors[0]
    )
    covariance = compute_attribute_covariance(regression.profiles, expected)
    log_prior = update_coefficients(regression, gradient, covariance, vectors[0], vectors[1], vectors[2])
    for subgroup in range(n_subgroups):
        size, inflation, rows = 0.0, 1.0, slice(subgroup, subgroup + 1)
        for c in range(len(class_index)):
            size += expected[subgroup, c]
            class_counts[subgroup, class_index[c]] += observed[subgroup, c]
            exposure[subgroup, class_index[c]] += expected[subgroup, c] / max(
                proportions[subgroup, class_index[c]], TINY
            )
        if _has_dirichlet(problem):
            continue
        # Counts that are proportional to the baseline add information, and no score.
        expected_covariance = compute_attribute_covariance(regression.profiles, expected[rows])
        baseline_covariance = compute_attribute_covariance(regression.profiles, baseline[rows])
        for k in range(len(covariance)):
            inflation = max(inflation, expected_covariance[k, k] / baseline_covariance[k, k])
        for c in range(len(class_index)):
            class_counts[subgroup, class_index[c]] += (
                inflation * size * baseline[subgroup, c] - expected[subgroup, c]
            )
    return log_prior, _EStep(log_likelihood, counts, class_counts)


@jit_helper
def run_em_step(
    problem: EMProblem, parameters: Floats, coefficients: Floats, target: Floats, information: Floats
) -> tuple[float, float]:
    """Return the objective and the log-likelihood at ``parameters``.

    Sets ``target`` to the next EM iterate, and ``information`` to the complete-data information's diagonal.
    """
    constraints, pseudo_counts, power = (
        problem.constraints,
        problem.pseudo_counts,
        problem.effect_weight_power,
    )
    n_subgroups, n_classes, class_index = (
        problem.n_subgroups,
        len(problem.class_pseudo_counts),
        problem.class_index,
    )
    probability, proportions = np.empty(len(pseudo_counts)), np.zeros((n_subgroups, n_classes))
    exposure, profile_mass = np.zeros((n_subgroups, n_classes)), np.empty((n_subgroups, len(class_index)))
    for group in range(len(probability)):
        probability[group] = parameters[2 * group + 1] ** 2
    log_prior = compute_log_mode_prior(constraints.layout, pseudo_counts, power, probability)
    for subgroup in range(n_subgroups):
        start, stop = _get_subgroup_offset(problem, subgroup), _get_subgroup_offset(problem, subgroup + 1)
        if _has_dirichlet(problem):
            for d in range(n_classes):
                proportions[subgroup, d] = parameters[start + d] ** 2
                log_prior += compute_log_power(proportions[subgroup, d], problem.class_pseudo_counts[d])
        else:
            mean = compute_mean_proportions(
                problem.population, parameters[start : stop - 1], parameters[stop - 1]
            )
            for c in range(len(mean)):
                profile_mass[subgroup, c] = mean[c]
                proportions[subgroup, class_index[c]] += mean[c]

    stop = _get_subgroup_offset(problem, n_subgroups)
    coefficient_log_prior, (log_likelihood, counts, class_counts) = _run_e_step(
        problem,
        problem.factorization,
        problem.regression,
        probability,
        proportions,
        exposure,
        (parameters[stop:], target[stop:], information[stop:]),
    )
    update_group_probabilities(constraints, counts, pseudo_counts, power, coefficients, target, information)

    for subgroup in range(n_subgroups):
        start, stop = _get_subgroup_offset(problem, subgroup), _get_subgroup_offset(problem, subgroup + 1)
        if _has_dirichlet(problem):
            size = n_pseudo = 0.0
            for d in range(n_classes):
                size += class_counts[subgroup, d]
                n_pseudo += problem.class_pseudo_counts[d]
            for d in range(n_classes):
                count = max(class_counts[subgroup, d] + problem.class_pseudo_counts[d], PROBABILITY_EPSILON)
                total = max((exposure[subgroup, d] or size) + n_pseudo, _MIN_TRIALS)
                target[start + d], information[start + d] = math.sqrt(count / total), 4 * total
        else:
            for c in range(len(class_index)):  # from proportions to expected counts
                profile_mass[subgroup, c] *= class_counts[subgroup, class_index[c]] / max(
                    proportions[subgroup, class_index[c]], TINY
                )
            _update_structure(
                problem.population,
                profile_mass[subgroup],
                parameters[start:stop],
                target[start:stop],
                information[start:stop],
            )
    return log_prior + coefficient_log_prior + log_likelihood, log_likelihood


@jit_kernel
def update_group_probabilities(
    constraints: Constraints,
    counts: Floats,
    pseudo_counts: Floats,
    effect_weight_power: float,
    coefficients: Floats,
    target: Floats,
    information: Floats,
) -> None:
    """Set the first 2 G entries of ``target`` and ``information`` by an M-step.

    ``counts`` (G, 2) holds the expected failures and successes, and is overwritten.
    """
    for group in range(len(counts)):
        counts[group, 0] += pseudo_counts[group, 0]
        counts[group, 1] += pseudo_counts[group, 1]
        n_trials = counts[group, 0] + counts[group, 1] + _MIN_TRIALS
        information[2 * group] = information[2 * group + 1] = 4 * n_trials
    probability = np.empty(len(counts))
    fit_probabilities(
        constraints, counts, PROBABILITY_EPSILON, effect_weight_power, coefficients.copy(), probability
    )
    _store_sqrt_probabilities(probability, target)


@jit_template
def _update_structure(
    population: Population, profile_counts: Floats, structural: Floats, target: Floats, information: Floats
) -> None:
    """Take a diagonal Newton step in the intercepts and the slope, with the ability as missing data."""
    abilities = population.abilities
    mastery = compute_mastery_given_ability(abilities, structural[:-1], structural[-1])
    counts = accumulate_expected_counts(
        population.patterns, profile_counts, mastery, population.ability_weights[None]
    ).outcome_counts
    for k in range(len(structural)):  # ``target`` accumulates the score first
        target[k], information[k] = 0.0, MIN_PROPORTION
    for k in range(len(mastery)):
        for node in range(len(abilities)):
            n_trials, p = counts[k, 0, node] + counts[k, 1, node], mastery[k, node]
            target[k] += counts[k, 1, node] - n_trials * p
            target[-1] += (counts[k, 1, node] - n_trials * p) * abilities[node]
            information[k] += n_trials * p * (1 - p)
            information[-1] += n_trials * p * (1 - p) * abilities[node] ** 2
    for k in range(len(structural)):
        information[k] = max(information[k], MIN_PROPORTION)
        target[k] = structural[k] + min(max(target[k] / information[k], -1.0), 1.0)
    _clip_structure(target)


@jit_inline
def _clip_structure(structural: Floats) -> None:
    for k in range(len(structural) - 1):
        structural[k] = min(max(structural[k], -MAX_INTERCEPT), MAX_INTERCEPT)
    structural[-1] = min(abs(structural[-1]), MAX_SLOPE)


@jit_kernel
def project_group_probabilities(
    constraints: Constraints,
    effect_weight_power: float,
    parameters: Floats,
    information: Floats,
    coefficients: Floats,
) -> None:
    """Project the first 2 G ``parameters`` onto the constraints, in Kullback-Leibler divergence.

    The projection is an M-step on counts in the proportions of ``parameters``, weighted by ``information``.
    """
    n_groups = len(constraints.predecessors)
    counts, probability = np.empty((n_groups, 2)), np.empty(n_groups)
    for group in range(n_groups):
        failure, success = parameters[2 * group] ** 2, parameters[2 * group + 1] ** 2
        n_trials = information[2 * group] / 4 / (failure + success)
        counts[group, 0], counts[group, 1] = n_trials * failure, n_trials * success
    barrier_power = min(effect_weight_power, MIN_PROPORTION)  # only keeps the effects positive
    fit_probabilities(constraints, counts, MIN_PROPORTION, barrier_power, coefficients, probability)
    _store_sqrt_probabilities(probability, parameters)


@jit_template
def project_parameters(
    problem: EMProblem, parameters: Floats, information: Floats, coefficients: Floats
) -> None:
    """Project ``parameters`` onto the feasible set, in place."""
    project_group_probabilities(
        problem.constraints, problem.effect_weight_power, parameters, information, coefficients
    )
    for subgroup in range(problem.n_subgroups):
        start, stop = _get_subgroup_offset(problem, subgroup), _get_subgroup_offset(problem, subgroup + 1)
        if not _has_dirichlet(problem):
            _clip_structure(parameters[start:stop])
            continue
        total = 0.0
        for index in range(start, stop):
            parameters[index] = max(parameters[index] ** 2, 4 * MIN_PROPORTION / information[index])
            total += parameters[index]
        for index in range(start, stop):
            parameters[index] = math.sqrt(parameters[index] / total)
    for index in range(_get_subgroup_offset(problem, problem.n_subgroups), len(parameters)):
        parameters[index] = min(max(parameters[index], -MAX_COEFFICIENT), MAX_COEFFICIENT)


@jit_kernel
def run_restricted_step(problem: EMProblem, start: Floats, trial_counts: Floats) -> OptimizeResult:
    """Project the probabilities in ``start`` onto the rules, weighted by ``trial_counts`` (G,), then run EM.

    The result has the objective and log-likelihood of the projection, and the parameters one iteration later.
    """
    parameters, target, information = start.copy(), np.empty(len(start)), np.empty(len(start))
    for group in range(len(trial_counts)):
        information[2 * group] = information[2 * group + 1] = 4 * max(trial_counts[group], _MIN_TRIALS)
    coefficients = initialize_coefficients(problem.constraints.layout)
    project_group_probabilities(
        problem.constraints, problem.effect_weight_power, parameters, information, coefficients
    )
    objective, log_likelihood = run_em_step(problem, parameters, coefficients, target, information)
    return OptimizeResult(target, objective, log_likelihood, True, 1)
