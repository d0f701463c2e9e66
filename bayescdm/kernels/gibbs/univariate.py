"""An update of one step's parameters along a direction, given the outcome counts of its groups."""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.gibbs.slice_sampling import propose_overrelaxed, sample_slice
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.special import compute_expit, compute_log_power
from bayescdm.kernels.steps.layout import (
    LinkCode,
    StepPriors,
    apply_link,
    differentiate_inverse_link,
    invert_link,
)
from bayescdm.kernels.steps.prior import (
    compute_log_effect_weight_prior,
    compute_log_endpoint_prior,
    get_endpoint_shapes,
)
from bayescdm.kernels.tolerances import TINY

ZERO_PAIR = (0.0, 0.0)

_MAX_LOGIT = 27.0  # about logit(1 - PROBABILITY_EPSILON)
_MIN_PRECISION = 1e-9  # keeps the normal approximation proper when no group depends on the displacement
_SLICE_PROBABILITY = 0.1  # of slice sampling, which mixes even where the approximation is poor


class UnivariateConditional(NamedTuple):
    """The full conditional of a displacement t that adds ``t * direction`` to some groups' ``predictor``."""

    priors: StepPriors
    link: int
    counts: Floats  # (groups, 2)
    predictor: Floats  # on the link scale; entries beyond len(counts) are ignored
    direction: Floats
    endpoints: tuple[float, float]  # the predictors of guess and max_success
    endpoint_direction: tuple[float, float]
    effect_weights: tuple[float, float]  # the weights that gain and lose t, or ZERO_PAIR


class _BoundedConditional(NamedTuple):
    conditional: UnivariateConditional
    lower: float
    upper: float


@jit_inline
def _compute_log_density(displacement: float, conditional: UnivariateConditional) -> float:
    priors, link, counts, log_density = conditional.priors, conditional.link, conditional.counts, 0.0
    if conditional.effect_weights != ZERO_PAIR:
        target_weight, source_weight = conditional.effect_weights
        weight_product = (target_weight + displacement) * (source_weight - displacement)
        log_density = compute_log_effect_weight_prior(priors, weight_product)
    for group in range(len(counts)):
        if conditional.direction[group]:
            p = invert_link(link, conditional.predictor[group] + displacement * conditional.direction[group])
            log_density += compute_log_power(1 - p, counts[group, 0])
            log_density += compute_log_power(p, counts[group, 1])
    if conditional.endpoint_direction != ZERO_PAIR:
        endpoints, direction = conditional.endpoints, conditional.endpoint_direction
        guess = invert_link(link, endpoints[0] + displacement * direction[0])
        max_success = invert_link(link, endpoints[1] + displacement * direction[1])
        log_density += compute_log_endpoint_prior(priors, guess, max_success)
        jacobian = differentiate_inverse_link(link, guess) * differentiate_inverse_link(link, max_success)
        log_density += math.log(jacobian) if link != LinkCode.IDENTITY else 0.0
    return log_density


@jit_inline
def _compute_logit_log_density(logit: float, bounded: _BoundedConditional) -> float:
    """Return the log density of logit((t - lower) / (upper - lower)), which has no spike at a bound."""
    fraction = compute_expit(logit)
    displacement = bounded.lower + (bounded.upper - bounded.lower) * fraction
    return _compute_log_density(displacement, bounded.conditional) + math.log(fraction * (1 - fraction))


@jit_inline
def _approximate_normal(
    conditional: UnivariateConditional, lower: float, upper: float
) -> tuple[float, float]:
    """Return the mean and SD of a normal approximation to the displacement, by Fisher scoring.

    Scoring starts from the observed proportions, so the approximation is independent of the current state.
    """
    link, counts, mean, precision = conditional.link, conditional.counts, 0.0, 0.0
    for iteration in range(3 if len(counts) > 2 else 1):
        score = precision = _MIN_PRECISION
        for group in range(len(counts)):
            predictor, direction = conditional.predictor[group], conditional.direction[group]
            n_trials = counts[group, 0] + counts[group, 1]
            observed = fitted = (counts[group, 1] + 1) / (n_trials + 2)
            if iteration:
                p = invert_link(link, predictor + min(max(mean, lower), upper) * direction)
                fitted = (p * n_trials + 1) / (n_trials + 2)
            derivative = differentiate_inverse_link(link, fitted)
            weight = (n_trials + 3 / len(counts)) * derivative**2 / (fitted * (1 - fitted))
            working_response = apply_link(link, fitted) + (observed - fitted) / derivative
            score += weight * direction * (working_response - predictor)
            precision += weight * direction**2
        for endpoint in range(2):
            if conditional.endpoint_direction[endpoint]:
                a, b = get_endpoint_shapes(conditional.priors, endpoint)
                p = a / (a + b)
                weight = max(a + b - 2, 0.0) * differentiate_inverse_link(link, p) ** 2 / (p * (1 - p))
                score += weight * (apply_link(link, p) - conditional.endpoints[endpoint])
                precision += weight
        mean = score / precision
    return mean, 1 / math.sqrt(precision)


@jit_helper
def draw_displacement(
    conditional: UnivariateConditional, lower: float, upper: float, overrelax: bool, rng: np.random.Generator
) -> float:
    """Return a displacement in (lower, upper) from a transition that leaves ``conditional`` invariant.

    The transition is usually overrelaxed if ``overrelax`` is true, and is otherwise slice sampling.
    """
    mean, sd = _approximate_normal(conditional, lower, upper)
    # The normal approximation ignores the bounds, and the skewness near 0 and 1.
    is_skewed = conditional.endpoint_direction != ZERO_PAIR or conditional.effect_weights != ZERO_PAIR
    min_margin = 2 * sd if is_skewed else -2 * sd
    if (
        not (overrelax and lower + min_margin < mean < upper - min_margin)
        or rng.random() < _SLICE_PROBABILITY
    ):
        width = 9 * sd / max(min(mean - lower, upper - mean), sd)
        logit = min(max(math.log(max(-lower, TINY) / max(upper, TINY)), -_MAX_LOGIT), _MAX_LOGIT)
        bounded = _BoundedConditional(conditional, lower, upper)
        logit = sample_slice(
            _compute_logit_log_density, bounded, logit, (-_MAX_LOGIT, _MAX_LOGIT), width, rng
        )
        return lower + (upper - lower) * compute_expit(logit)
    proposal, log_threshold = propose_overrelaxed(0.0, (lower, upper), mean, sd, rng)
    if (
        lower < proposal < upper
        and _compute_log_density(proposal, conditional) - _compute_log_density(0.0, conditional)
        > log_threshold
    ):
        return proposal
    return 0.0
