"""The prior and the Carlin-Chib pseudo-prior of a step's parameters under each candidate rule.

Every rule is parameterized by ordered *predictors* on its link scale: those of guess and max_success, then
the intermediate ones. Under the saturated rule these belong to the intermediate groups. Under an additive
rule they are the partial sums of the effects.

    link(probability) = design @ predictors
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.kernels.arrays import compute_dot
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.special import compute_expit, compute_log_power
from bayescdm.kernels.steps.layout import (
    LinkCode,
    StepKind,
    StepLayout,
    StepPriors,
    StepValues,
    apply_link,
    differentiate_inverse_link,
    find_max_predecessor,
    get_step_priors,
    invert_link,
)
from bayescdm.kernels.steps.prior import (
    compute_log_effect_weight_prior,
    compute_log_endpoint_prior,
    compute_log_increment_prior,
    compute_log_normalizer,
    evaluate_group_prior,
    get_endpoint_shapes,
    sum_increment_residuals,
)
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON, TINY

GUESS, MAX_SUCCESS, FIRST_INTERMEDIATE = range(3)  # indices of the predictors

_LOGISTIC_SCALE = 0.6  # in standard deviations: slightly overdispersed relative to the normal approximation
_LINEARIZATION_MARGIN = 0.001  # a link is linearized at least this far from 0 and 1
_MIN_VARIANCE = 1e-12  # rounding can make a conditional variance negative
_MIN_Z_SCORE = -20.0  # keeps both terms of the inverse Mills ratio from underflowing


class RuleCandidates(NamedTuple):
    """M candidate rules of S steps. A step has at most H groups, H predictors and R features."""

    offsets: Ints  # (S + 1,) the index of each step's first candidate; a step with a fixed rule has none
    kind: Ints  # (M,) as in StepLayout, like the next three
    link: Ints  # (M,)
    n_effects: Ints  # (M,)
    features: Floats  # (M, H, R)
    n_predictors: Ints  # (M,)
    design: Floats  # (M, H, H) groups by predictors
    order_constraints: Bools  # (M, H, H) true at (i, j) if predictor j directly succeeds predictor i
    log_normalizer: Floats  # (M,) of the prior of the intermediate predictors


class QuadraticApproximation(NamedTuple):
    """The log-likelihood of a step's probabilities p, as ``score @ p - p @ information @ p / 2``."""

    initial_estimate: Floats  # (groups,)
    information: Floats  # (groups, groups)
    score: Floats  # (groups,)


def tabulate_rule_candidates(
    layouts: Sequence[StepLayout], steps: Sequence[int], default: StepLayout
) -> RuleCandidates:
    """Tabulate M candidates, where candidate m is the rule that step ``steps[m]`` has in ``layouts[m]``.

    ``steps`` must be ascending, and the layouts must have the latent groups of ``default``.
    """
    n_candidates, size = len(steps), np.diff(default.offsets)[list(steps)].max(initial=0)
    kind, link, n_effects, n_predictors = np.zeros((4, n_candidates), np.int64)
    features = np.zeros((n_candidates, size, default.features.shape[1]))
    design, order = np.zeros((n_candidates, size, size)), np.zeros((n_candidates, size, size), bool)
    for m, (layout, step) in enumerate(zip(layouts, steps, strict=True)):
        groups = np.arange(layout.offsets[step], layout.offsets[step + 1])
        kind[m], link[m], n_effects[m] = layout.kind[step], layout.link[step], layout.n_effects[step]
        features[m, : len(groups)] = layout.features[groups]
        step_design, step_order = _build_design(layout, step, groups)
        n = n_predictors[m] = len(step_order)
        design[m, : len(groups), :n], order[m, :n, :n] = step_design, step_order
    offsets = np.searchsorted(steps, np.arange(len(default.offsets)))
    log_normalizer = np.array(list(map(compute_log_normalizer, layouts, steps)), float)
    return RuleCandidates(
        offsets, kind, link, n_effects, features, n_predictors, design, order, log_normalizer
    )


def _build_design(layout: StepLayout, step: int, groups: Ints) -> tuple[Floats, Bools]:
    """Return the design matrix and the order constraints of one step's predictors."""
    design: Floats = np.eye(len(groups))
    order = (layout.successors[groups, None] == groups[:, None]).any(axis=2)
    if layout.kind[step] == StepKind.LINEAR:  # an effect is the difference of two consecutive predictors
        design = -np.diff(layout.features[groups, : layout.n_effects[step]], axis=1, prepend=1, append=0)
        order = np.eye(design.shape[1], k=1, dtype=bool)
    elif layout.kind[step] == StepKind.UNCONSTRAINED:
        order = np.eye(len(groups), k=len(groups) - 1, dtype=bool)
    permutation = np.argsort([GUESS, *range(FIRST_INTERMEDIATE, len(order)), MAX_SUCCESS])
    return design[:, permutation], order[np.ix_(permutation, permutation)]


@jit_helper
def compute_probabilities(candidates: RuleCandidates, rule: int, predictors: Floats, out: Floats) -> None:
    """Set ``out`` to the success probabilities of the groups under candidate ``rule``."""
    link, size = candidates.link[rule], candidates.n_predictors[rule]
    for group in range(len(out)):
        out[group] = invert_link(link, compute_dot(candidates.design[rule, group, :size], predictors))


@jit_inline
def compute_effect_weight(predictors: Floats, n_effects: int, k: int) -> float:
    """Return effect ``k`` of a LINEAR rule as a fraction of the total effect."""
    lower = predictors[FIRST_INTERMEDIATE + k - 1] if k else predictors[GUESS]
    upper = predictors[FIRST_INTERMEDIATE + k] if k < n_effects - 1 else predictors[MAX_SUCCESS]
    return float((upper - lower) / (predictors[MAX_SUCCESS] - predictors[GUESS]))


@jit_helper
def set_increments(layout: StepLayout, values: StepValues, step: int) -> float:
    """Set a MONOTONE step's effects and logits from its probabilities.

    Returns log |d logits / d intermediate probabilities|.
    """
    first, last, probability = layout.offsets[step], layout.offsets[step + 1] - 1, values.probability
    log_jacobian = 0.0
    for group in range(first + 1, last):
        lower = probability[find_max_predecessor(layout, probability, group)]
        below, above = (
            max(probability[group] - lower, TINY),
            max(probability[last] - probability[group], TINY),
        )
        values.logit[group] = math.log(below / above)
        values.normalized_effect[group] = (probability[group] - probability[first]) / (
            probability[last] - probability[first]
        )
        log_jacobian += math.log(1 / below + 1 / above)
    return log_jacobian


@jit_helper
def compute_log_rule_prior(
    layout: StepLayout,
    proposal: StepValues,
    step: int,
    candidates: RuleCandidates,
    rule: int,
    predictors: Floats,
) -> float:
    """Return the log prior density of ``predictors``, up to a constant that is common to all rules.

    ``proposal`` holds their probabilities, and receives their increments.
    """
    priors, link, n_effects = get_step_priors(layout, step), candidates.link[rule], candidates.n_effects[rule]
    guess, max_success = invert_link(link, predictors[GUESS]), invert_link(link, predictors[MAX_SUCCESS])
    log_prior: float = candidates.log_normalizer[rule] + compute_log_endpoint_prior(
        priors, guess, max_success
    )
    log_prior += math.log(
        differentiate_inverse_link(link, guess) * differentiate_inverse_link(link, max_success)
    )
    intermediate = predictors[FIRST_INTERMEDIATE : candidates.n_predictors[rule]]
    if candidates.kind[rule] == StepKind.UNCONSTRAINED:
        for index in range(len(intermediate)):
            log_prior += evaluate_group_prior(priors, intermediate[index])[0]
    elif candidates.kind[rule] == StepKind.MONOTONE:
        log_prior += set_increments(layout, proposal, step)
        logits = proposal.logit[layout.offsets[step] + 1 : layout.offsets[step + 1] - 1]
        total, total_square = sum_increment_residuals(layout, step, logits)
        log_prior += compute_log_increment_prior(total, total_square, len(logits))
    else:  # the Jacobian from the effect weights
        log_prior -= compute_log_power(predictors[MAX_SUCCESS] - predictors[GUESS], len(intermediate))
    for k in range(n_effects):
        log_prior += compute_log_effect_weight_prior(priors, compute_effect_weight(predictors, n_effects, k))
    return log_prior


@jit_helper
def approximate_posterior(
    candidates: RuleCandidates,
    rule: int,
    priors: StepPriors,
    quadratic: QuadraticApproximation,
    mean: Floats,
    cholesky_factor: Floats,
) -> None:
    """Set ``mean`` and ``cholesky_factor`` to a normal approximation of the predictors' posterior.

    Fisher scoring gives a Laplace approximation, and moment matching then imposes each order constraint.
    """
    estimate, information, score = quadratic
    size, n_groups, link = candidates.n_predictors[rule], len(score), candidates.link[rule]
    fitted, jacobian, column = np.empty(n_groups), np.empty((size, n_groups)), np.empty(n_groups)
    covariance, gradient = np.empty((size, size)), np.empty(size)
    minimum, maximum = apply_link(link, _LINEARIZATION_MARGIN), apply_link(link, 1 - _LINEARIZATION_MARGIN)
    mean[GUESS], mean[MAX_SUCCESS] = apply_link(link, estimate[0]), apply_link(link, estimate[-1])
    for j in range(FIRST_INTERMEDIATE, size):
        mean[j] = mean[GUESS] + (mean[MAX_SUCCESS] - mean[GUESS]) * (j - 1) / (size - 1)
    for _ in range(1 if link == LinkCode.IDENTITY else 4):
        for j in range(size):
            mean[j] = min(max(mean[j], minimum), maximum)
        compute_probabilities(candidates, rule, mean, fitted)
        for j in range(size):
            for group in range(n_groups):
                derivative = differentiate_inverse_link(link, fitted[group])
                jacobian[j, group] = candidates.design[rule, group, j] * derivative
        for j in range(size):  # ``covariance`` holds the precision until it is inverted
            for group in range(n_groups):
                column[group] = compute_dot(information[group], jacobian[j])
            for k in range(size):
                covariance[j, k] = compute_dot(column, jacobian[k])
            # Beta(a, b) acts as a successes and b failures.
            a, b = get_endpoint_shapes(priors, j) if j < FIRST_INTERMEDIATE else (1.0, 1.0)
            p = invert_link(link, mean[j])
            derivative = differentiate_inverse_link(link, p)
            weight = derivative / (p * (1 - p))
            covariance[j, j] += (a + b) * weight * derivative
            gradient[j] = (
                compute_dot(jacobian[j], score) - compute_dot(column, fitted) + (a - (a + b) * p) * weight
            )
        _invert_matrix(covariance)
        for j in range(size):
            mean[j] += min(max(compute_dot(covariance[j], gradient), -1.0), 1.0)
    for lower in range(size):
        for upper in range(size):
            if candidates.order_constraints[rule, lower, upper]:
                _match_truncated_moments(mean, covariance, lower, upper, gradient)
    for j in range(size):
        for k in range(j + 1):
            residual = covariance[j, k] - compute_dot(cholesky_factor[j, :k], cholesky_factor[k, :k])
            cholesky_factor[j, k] = (
                residual / cholesky_factor[k, k] if k < j else math.sqrt(max(residual, _MIN_VARIANCE))
            )


@jit_helper
def _invert_matrix(matrix: Floats) -> None:
    """Invert a small positive definite matrix in place by Gauss-Jordan elimination, avoiding LAPACK calls."""
    for pivot in range(len(matrix)):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(len(matrix)):
            matrix[pivot, column] *= scale
        for row in range(len(matrix)):
            if row != pivot:
                multiplier, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(len(matrix)):
                    matrix[row, column] -= multiplier * matrix[pivot, column]


@jit_helper
def _match_truncated_moments(
    mean: Floats, covariance: Floats, lower: int, upper: int, scratch: Floats
) -> None:
    """Replace the moments of a normal x by those of its truncation to ``x[lower] < x[upper]``."""
    variance = covariance[upper, upper] + covariance[lower, lower] - 2 * covariance[upper, lower]
    sd = math.sqrt(max(variance, _MIN_VARIANCE))
    z = max((mean[upper] - mean[lower]) / sd, _MIN_Z_SCORE)
    inverse_mills_ratio = math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / math.sqrt(2))
    for j in range(len(covariance)):
        scratch[j] = (covariance[j, upper] - covariance[j, lower]) / sd
    for j in range(len(covariance)):
        mean[j] += inverse_mills_ratio * scratch[j]
        for k in range(len(covariance)):
            covariance[j, k] -= inverse_mills_ratio * (inverse_mills_ratio + z) * scratch[j] * scratch[k]


@jit_helper
def compute_log_pseudo_prior(
    candidates: RuleCandidates,
    rule: int,
    mean: Floats,
    cholesky_factor: Floats,
    predictors: Floats,
    redraw: bool,
    rng: np.random.Generator,
) -> float:
    """Return the pseudo-prior's log density at ``predictors``, first drawing them from it if ``redraw``.

    Each predictor is logistic around its conditional normal mean, truncated by its order constraints.
    """
    size, link = candidates.n_predictors[rule], candidates.link[rule]
    minimum, maximum = apply_link(link, PROBABILITY_EPSILON), apply_link(link, 1 - PROBABILITY_EPSILON)
    standardized, log_density = np.empty(size), 0.0
    for j in range(size):
        lower = predictors[GUESS] if j == MAX_SUCCESS else minimum
        is_bounded = j >= FIRST_INTERMEDIATE and candidates.kind[rule] != StepKind.UNCONSTRAINED
        upper = predictors[MAX_SUCCESS] if is_bounded else maximum
        for k in range(j):
            if candidates.order_constraints[rule, k, j]:
                lower = max(lower, predictors[k])
        conditional_mean = mean[j] + compute_dot(cholesky_factor[j, :j], standardized)
        scale = _LOGISTIC_SCALE * cholesky_factor[j, j]
        center = min(max(conditional_mean, lower - 3 * scale), upper + 3 * scale)
        lower_cdf, upper_cdf = (
            compute_expit((lower - center) / scale),
            compute_expit((upper - center) / scale),
        )
        if redraw:
            quantile = lower_cdf + (upper_cdf - lower_cdf) * rng.random()
            predictors[j] = center + scale * math.log(quantile / (1 - quantile))
        distance = abs(predictors[j] - center) / scale
        log_density -= distance + math.log((1 + math.exp(-distance)) ** 2 * scale * (upper_cdf - lower_cdf))
        standardized[j] = (predictors[j] - conditional_mean) / cholesky_factor[j, j]
    return log_density
