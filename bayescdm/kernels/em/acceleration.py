"""Quasi-Newton acceleration of EM, by projected limited-memory BFGS (L-BFGS).

    gradient = information * (EM target - parameters)

approximates the projected gradient. L-BFGS starts from the complete-data information and estimates the
missing information. A trial point is projected onto the constraints and costs one E-step. If it lowers the
objective, the step is shortened, and finally replaced by the EM step.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector
from bayescdm.kernels.em.iteration import (
    MIN_PROPORTION,
    EMProblem,
    count_sqrt_parameters,
    project_parameters,
    run_em_step,
)
from bayescdm.kernels.em.iteration import OptimizeResult as OptimizeResult
from bayescdm.kernels.em.m_step import initialize_coefficients
from bayescdm.kernels.intrinsics import borrow_arrays
from bayescdm.kernels.jit import jit_kernel, jit_template

_HISTORY_SIZE = 20
_MIN_CURVATURE = 1e-14  # a smaller s @ y is rounding error
_INITIAL_INFORMATION = 400.0  # of 100 trials per group, for the first projection
_PLAIN_ITERATIONS = 2  # far from an optimum, the EM step is better than the quasi-Newton step
_CONVERGED_ITERATIONS = 3  # consecutive ones within the tolerance; one far within it counts twice
_MAX_STALLED_ITERATIONS = 20  # without improvement, regardless of the predicted improvement


class _Iterate(NamedTuple):
    parameters: Floats
    target: Floats  # the next EM iterate
    information: Floats  # the diagonal of the complete-data information
    gradient: Floats


@jit_kernel
def _compute_direction(
    gradient: Floats, information: Floats, s_history: Floats, y_history: Floats, n_pairs: int, out: Floats
) -> None:
    """Run the L-BFGS two-loop recursion. Pair n is in row ``n % _HISTORY_SIZE``, scaled to s @ y = 1."""
    alphas = np.empty(_HISTORY_SIZE)
    copy_vector(gradient, out)
    for pair in range(n_pairs - 1, max(n_pairs - _HISTORY_SIZE, 0) - 1, -1):
        row = pair % _HISTORY_SIZE
        alphas[row] = compute_dot(s_history[row], out)
        add_scaled(y_history[row], -alphas[row], out)
    squared_norm = 0.0
    for i in range(len(out)):
        squared_norm += y_history[(n_pairs - 1) % _HISTORY_SIZE, i] ** 2 / information[i]
    scale = min(max(1 / squared_norm, 1.0), 100.0) if n_pairs else 1.0
    for i in range(len(out)):
        out[i] *= scale / information[i]
    for pair in range(max(n_pairs - _HISTORY_SIZE, 0), n_pairs):
        row = pair % _HISTORY_SIZE
        add_scaled(s_history[row], alphas[row] - compute_dot(y_history[row], out), out)


@jit_kernel
def _store_curvature_pair(
    old: _Iterate, new: _Iterate, s_history: Floats, y_history: Floats, row: int
) -> bool:
    """Store the step s and the gradient decrease y in ``row`` if s @ y > 0, and return whether it is."""
    curvature = 0.0
    for i in range(len(old.parameters)):
        curvature += (new.parameters[i] - old.parameters[i]) * (old.gradient[i] - new.gradient[i])
    if not curvature > _MIN_CURVATURE:
        return False
    scale = 1 / math.sqrt(curvature)
    for i in range(len(old.parameters)):
        s_history[row, i] = scale * (new.parameters[i] - old.parameters[i])
        y_history[row, i] = scale * (old.gradient[i] - new.gradient[i])
    return True


@jit_kernel
def _update_gradient(iterate: _Iterate, n_sqrt: int) -> None:
    parameters, target, information, gradient = iterate
    for i in range(len(parameters)):
        gradient[i] = information[i] * (target[i] - parameters[i])
        if (
            i < n_sqrt
            and gradient[i] < 0
            and parameters[i] ** 2 < 10 * MIN_PROPORTION * (1 + 4 / information[i])
        ):
            gradient[i] = 0.0  # the lower bound is active


@jit_kernel
def _propose_step(iterate: _Iterate, direction: Floats, step_size: float, n_sqrt: int, out: Floats) -> float:
    """Set ``out`` to the trial point along ``direction``, and return the predicted improvement.

    EM multiplies an expected count by 1 + growth, so a count near 0 needs very many iterations. The curvature
    of the log-likelihood in a count below 1 is at most about 1, so ``growth`` is added to it instead.
    """
    parameters, target, information, gradient = iterate
    predicted_improvement = 0.0
    for i in range(len(out)):
        out[i] = parameters[i] + step_size * direction[i]
        predicted_improvement += gradient[i] * direction[i] / 2
        proportion, n_trials = parameters[i] ** 2, information[i] / 4
        if i < n_sqrt and gradient[i] > 0 and n_trials > 1 and proportion * n_trials < 0.1:
            growth = min((target[i] / parameters[i]) ** 2 - 1, 0.1)
            out[i] = max(abs(out[i]), math.sqrt(proportion + min(step_size, 1.0) * growth / n_trials))
            predicted_improvement += growth**2 / 2
    return predicted_improvement


@jit_template
def run_accelerated_em(
    project: Callable[..., None],
    em_step: Callable[..., tuple[float, float]],
    problem: Any,
    coefficients: Floats,
    n_sqrt: int,
    start: Floats,
    tolerance: float,
    max_iterations: int,
) -> OptimizeResult:
    """Iterate from ``start`` until the actual and predicted improvements are below ``tolerance``, or stall.

    ``project`` and ``em_step`` have the signatures of ``project_parameters`` and ``run_em_step``. The first
    ``n_sqrt`` parameters are square roots of probabilities. The result has ``converged`` false if
    ``max_iterations`` was reached. With Python callbacks, call ``run_accelerated_em.py_func``.
    """
    size = len(start)
    s_history, y_history = np.zeros((_HISTORY_SIZE, size)), np.zeros((_HISTORY_SIZE, size))
    current = _Iterate(np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size))
    trial, direction = _Iterate(start.copy(), np.zeros(size), np.zeros(size), np.zeros(size)), np.zeros(size)
    current.information[:] = _INITIAL_INFORMATION
    objective = log_likelihood = best_objective = -math.inf
    step_size, is_plain = 1.0, False
    n_pairs = n_converged = last_improvement = 0
    for iteration in range(1, max_iterations):
        project(problem, trial.parameters, current.information, coefficients)
        trial_objective, trial_log_likelihood = em_step(
            problem, trial.parameters, coefficients, trial.target, trial.information
        )
        _update_gradient(trial, n_sqrt)
        is_initial = iteration <= _PLAIN_ITERATIONS
        is_concave = not is_initial and _store_curvature_pair(
            current, trial, s_history, y_history, n_pairs % _HISTORY_SIZE
        )
        n_pairs += is_concave
        improvement = trial_objective - objective
        if is_plain or improvement >= 0:
            current, trial, objective, log_likelihood = trial, current, trial_objective, trial_log_likelihood
            step_size, is_plain = 1.0 if is_concave else min(max(step_size, 1.0) * 3, 1e3), is_initial
        else:
            step_size = min(step_size, 3.0) * 0.3
            is_plain = step_size < 0.05
        if is_plain:
            step_size, n_pairs = 1.0, 0
        _compute_direction(current.gradient, current.information, s_history, y_history, n_pairs, direction)
        predicted = _propose_step(current, direction, step_size, 0 if is_plain else n_sqrt, trial.parameters)

        scaled_change = max(abs(improvement), predicted / 10) / tolerance
        n_converged = n_converged + 1 + (scaled_change < 0.03) if scaled_change < 1 else 0
        if objective > best_objective + tolerance:
            best_objective, last_improvement = objective, iteration
        if n_converged >= _CONVERGED_ITERATIONS or iteration - last_improvement == _MAX_STALLED_ITERATIONS:
            return OptimizeResult(current.parameters, objective, log_likelihood, True, iteration)
    return OptimizeResult(current.parameters, objective, log_likelihood, False, max_iterations)


@jit_kernel
def maximize_objective(
    problem: EMProblem, start: Floats, tolerance: float, max_iterations: int
) -> OptimizeResult:
    """Run accelerated EM for binary attributes, from the parameter vector ``start`` to a local maximum."""
    problem = borrow_arrays(problem)
    coefficients, n_sqrt = initialize_coefficients(problem.constraints.layout), count_sqrt_parameters(problem)
    return run_accelerated_em(
        project_parameters, run_em_step, problem, coefficients, n_sqrt, start, tolerance, max_iterations
    )
