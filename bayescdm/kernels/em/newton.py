"""The M-step of one additive step: a binomial GLM, fitted by an active-set Newton method.

    link(probability) = coefficients[0] + features @ coefficients[1:]

``features`` is (groups, R), and ``counts`` (groups, 2) holds failures and successes.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import copy_vector
from bayescdm.kernels.jit import jit_helper
from bayescdm.kernels.steps.layout import LinkCode, differentiate_inverse_link, invert_link
from bayescdm.kernels.steps.prior import add_coefficient_prior_derivatives, compute_log_coefficient_prior
from bayescdm.kernels.tolerances import ROUNDING_ERROR

_MAX_ITERATIONS, _MAX_HALVINGS = 100, 60
_MAX_STEP = 4.0  # in any one coefficient
_MAX_PREDICTOR = 34.0  # the inverse logit of a larger one could round to 1
_OBJECTIVE_NOISE = 1e-11  # the line search attributes a smaller decrease to rounding
_DECREMENT_TOLERANCE = 1e-8  # convergence is quadratic, so the step after this decrement gains nothing


class NewtonWorkspace(NamedTuple):
    """Scratch buffers for up to R + 1 coefficients."""

    gradient: Floats  # (R + 1,), as are the next two
    direction: Floats
    trial: Floats
    information: Floats  # (R + 1, R + 1)


@jit_helper
def _compute_objective(
    features: Floats,
    link: int,
    counts: Floats,
    weight_power: float,
    coefficients: Floats,
    probability: Floats,
) -> float:
    """Set ``probability`` from ``coefficients``, and return the objective, which is -inf outside (0, 1)."""
    objective = compute_log_coefficient_prior(coefficients, weight_power) if weight_power else 0.0
    for group in range(len(counts)):
        predictor = coefficients[0]
        for k in range(1, len(coefficients)):
            predictor += coefficients[k] * features[group, k - 1]
        p = probability[group] = invert_link(link, min(predictor, _MAX_PREDICTOR))
        if not 0 < p < 1:
            return -math.inf
        objective += counts[group, 0] * math.log(1 - p) + counts[group, 1] * math.log(p)
    return objective


@jit_helper
def fit_additive_step(
    features: Floats,
    link: int,
    counts: Floats,
    is_ordered: bool,
    weight_power: float,
    coefficients: Floats,
    probability: Floats,
    workspace: NewtonWorkspace,
) -> None:
    """Maximize the objective in ``coefficients``, in place, and set ``probability`` to the fitted values.

    If ``is_ordered``, the effects are nonnegative. ``weight_power`` is the exponent of the effect weights.
    """
    size, (gradient, direction, trial, information) = len(coefficients), workspace
    trial = trial[:size]
    objective = _compute_objective(features, link, counts, weight_power, coefficients, probability)
    for _ in range(_MAX_ITERATIONS):
        _compute_derivatives(features, link, counts, probability, size, workspace)
        if weight_power:
            add_coefficient_prior_derivatives(coefficients, weight_power, gradient, information)
        for k in range(1, size):
            if is_ordered and coefficients[k] == 0 and gradient[k] <= 0:
                information[k, k] = math.inf
        is_infeasible = True
        while is_infeasible:
            _solve_cholesky(information, gradient, direction, size)
            is_infeasible = False
            for k in range(1, size):
                if is_ordered and coefficients[k] == 0 and direction[k] < 0:
                    information[k, k], is_infeasible = math.inf, True

        step_size, decrement, blocking_index = 1.0, 0.0, -1
        for k in range(size):
            decrement += gradient[k] * direction[k]
            if abs(direction[k]) * step_size > _MAX_STEP:
                step_size, blocking_index = _MAX_STEP / abs(direction[k]), -1
            if is_ordered and k > 0 and coefficients[k] + step_size * direction[k] < 0:
                step_size, blocking_index = -coefficients[k] / direction[k], k
        for _ in range(_MAX_HALVINGS):
            for k in range(size):
                trial[k] = 0.0 if k == blocking_index else coefficients[k] + step_size * direction[k]
                trial[k] = max(trial[k], 0.0) if is_ordered and k > 0 else trial[k]
            trial_objective = _compute_objective(features, link, counts, weight_power, trial, probability)
            if trial_objective >= objective - _OBJECTIVE_NOISE:
                break
            step_size, blocking_index = step_size / 2, -1
        else:
            _compute_objective(features, link, counts, weight_power, coefficients, probability)
            return
        copy_vector(trial, coefficients)
        objective = trial_objective
        if decrement < _DECREMENT_TOLERANCE:
            return


@jit_helper
def _compute_derivatives(
    features: Floats, link: int, counts: Floats, probability: Floats, size: int, workspace: NewtonWorkspace
) -> None:
    """Set the log-likelihood's gradient and the upper triangle of its information. Overwrites direction."""
    gradient, design_row, information = workspace.gradient, workspace.direction, workspace.information
    for j in range(size):
        gradient[j] = 0.0
        for k in range(size):
            information[j, k] = 0.0
    for group in range(len(counts)):
        failures, successes, p = counts[group, 0], counts[group, 1], probability[group]
        score = (successes / p - failures / (1 - p)) * differentiate_inverse_link(link, p)
        if link == LinkCode.IDENTITY:
            weight = successes / p**2 + failures / (1 - p) ** 2
        else:
            weight = (
                (successes + failures) * p * (1 - p)
                if link == LinkCode.LOGIT
                else failures * p / (1 - p) ** 2
            )
        for j in range(size):
            design_row[j] = features[group, j - 1] if j else 1.0
            gradient[j] += score * design_row[j]
            for k in range(j + 1):
                information[k, j] += weight * design_row[j] * design_row[k]


@jit_helper
def _solve_cholesky(matrix: Floats, right_side: Floats, out: Floats, size: int) -> None:
    """Solve ``matrix @ out = right_side`` from the upper triangle, and overwrite the lower with the factor.

    An infinite diagonal entry fixes its unknown at 0.
    """
    inverse_diagonal = np.empty(size)
    for j in range(size):
        pivot, out[j] = matrix[j, j], right_side[j]
        for k in range(j):
            entry = matrix[k, j]
            for m in range(k):
                entry -= matrix[j, m] * matrix[k, m]
            matrix[j, k] = entry * inverse_diagonal[k]
            pivot -= matrix[j, k] ** 2
            out[j] -= matrix[j, k] * out[k]
        inverse_diagonal[j] = 1 / math.sqrt(max(pivot, ROUNDING_ERROR * matrix[j, j]))
        out[j] *= inverse_diagonal[j]
    for j in range(size - 1, -1, -1):
        for k in range(j + 1, size):
            out[j] -= matrix[k, j] * out[k]
        out[j] *= inverse_diagonal[j]
