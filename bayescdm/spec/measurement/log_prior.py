"""The log prior of draws of the step parameters, in the parameterization of the PyMC model."""

import numpy as np
from scipy import special, stats

from bayescdm.arrays import Floats
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.kernels.steps.prior import INCREMENT_DF, INCREMENT_SHARED_SCALE
from bayescdm.kernels.tolerances import ROUNDING_ERROR
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.rules import RULES


def compute_step_log_priors(measurement: MeasurementModel, probability: Floats) -> dict[str, Floats]:
    """Compute the (draws,) log densities of ``slip``, ``guess`` and any other parameters of the rules.

    A step that averages over rules contributes only its slip and guess: the others change in number.
    """
    groups, (guess_shapes, slip_shapes, _) = (
        measurement.latent_groups,
        measurement.prior_shapes.transpose(1, 2, 0),
    )
    guess, max_success = (
        _clip_to_interior(probability[:, index])
        for index in (groups.no_mastery_index, groups.full_mastery_index)
    )
    truncation = stats.beta.logcdf(max_success, *guess_shapes)
    log_priors = {
        "slip": stats.beta.logpdf(1 - max_success, *slip_shapes).sum(axis=1),
        "guess": (stats.beta.logpdf(guess, *guess_shapes) - truncation).sum(axis=1),
    }
    for step, (rows, _) in enumerate(groups):
        if measurement.layout.n_effects[step] != 1 and len(measurement.rule_options[step]) == 1:
            name, log_prior = _compute_rule_log_prior(measurement, step, rows, probability[:, rows])
            log_priors[name] = log_priors.get(name, 0) + log_prior
    if measurement.anchors:
        outcomes = np.stack([1 - probability, probability], axis=-1)
        log_priors["anchors"] = special.xlogy(measurement.layout.anchor_counts, outcomes).sum(axis=(1, 2))
    return log_priors


def _clip_to_interior(values: Floats) -> Floats:
    return np.clip(values, ROUNDING_ERROR, 1 - ROUNDING_ERROR)


def _compute_rule_log_prior(
    measurement: MeasurementModel, step: int, rows: slice, probability: Floats
) -> tuple[str, Floats]:
    """Recover the parameters of the intermediate groups from a step's (draws, groups) ``probability``."""
    layout, probability = measurement.layout, _clip_to_interior(probability)
    if layout.kind[step] == StepKind.UNCONSTRAINED:
        shapes = measurement.prior_shapes[step, 2]
        return "inner_probability", stats.beta.logpdf(probability[:, 1:-1], *shapes).sum(axis=1)
    predictor = RULES[measurement.rules[step]].link.apply(probability)
    gap = predictor[:, -1:] - predictor[:, :1]
    effect = (predictor - predictor[:, :1]) / np.where(gap == 0, 1, gap)
    if n_effects := layout.n_effects[step]:
        shares = _clip_to_interior(effect @ np.linalg.pinv(layout.features[rows, :n_effects]).T)
        concentrations = np.full(n_effects, layout.effect_concentration)
        shares /= shares.sum(axis=1, keepdims=True)
        return "shares", np.atleast_1d(stats.dirichlet.logpdf(shares.T, concentrations))
    predecessors = np.maximum(layout.predecessors[rows][1:-1] - rows.start, 0)  # group 0 has the effect 0
    lower = effect[:, predecessors].max(axis=2)
    increment = _clip_to_interior((effect[:, 1:-1] - lower) / np.maximum(1 - lower, ROUNDING_ERROR))
    center = layout.logit_center[rows][1:-1]
    prior = stats.multivariate_t(center, np.eye(len(center)) + INCREMENT_SHARED_SCALE**2, INCREMENT_DF)
    return "increment_logit", np.atleast_1d(prior.logpdf(special.logit(increment)))
