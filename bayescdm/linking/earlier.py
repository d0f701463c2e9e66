"""An earlier fit's estimates of the shared items, as the values of a mode and as pseudo-counts."""

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.inference.covariance.derivatives import UNIFORM_PRECISION
from bayescdm.inference.covariance.estimators import MAX_NARROW_PARAMETERS
from bayescdm.inference.optimization.objective import create_constraints
from bayescdm.kernels.em.iteration import update_group_probabilities
from bayescdm.kernels.em.m_step import initialize_coefficients
from bayescdm.kernels.steps.layout import StepLayout
from bayescdm.linking.matching import Match
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.measurement.anchors import EarlierEstimates
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.parameters import Values
from bayescdm.tables import compute_deviations, tabulate_probabilities

_MAX_ESTIMATED_SD = 0.2  # the default prior alone gives guess an SD of .22, and slip one of .29
_MIN_VARIANCE = 1e-10  # keeps the pseudo-counts finite
_DRAWS_PER_GROUP = 4  # with fewer, the covariances between steps are mostly Monte Carlo error


def find_estimated_items(earlier: Estimates) -> Bools:
    """Return which items of ``earlier`` its responses informed: at each step, in its guess or its slip."""
    groups, sd = earlier.model.measurement.latent_groups, tabulate_probabilities(earlier)["sd"].to_numpy()
    is_estimated = np.fmin(sd[groups.no_mastery_index], sd[groups.full_mastery_index]) < _MAX_ESTIMATED_SD
    return np.asarray(np.bincount(groups.q.step_item, ~is_estimated) == 0)


def summarize_earlier_fit(
    earlier: Estimates, measurement: MeasurementModel, match: Match
) -> EarlierEstimates:
    """Summarize the shared items in the order of ``measurement``, and the base rates."""
    groups, size = measurement.latent_groups, len(match.group_index)
    is_shared = match.is_shared[groups.q.step_item[groups.step_index]]

    def select_entries(values: Values) -> Floats:
        rates = earlier.model.structural.compute_base_rates(values)
        rates = rates.reshape(len(rates), -1, len(earlier.model.q.attributes))[:, -1]  # the last occasion
        return np.hstack([values["probability"][:, match.group_index], rates[:, match.attribute_index]])

    mean, deviations = (
        select_entries(earlier.values).mean(axis=0),
        compute_deviations(earlier, select_entries),
    )
    is_unidentified = np.isnan(deviations).any(axis=0)
    deviations[:, is_unidentified] = 0
    covariance = deviations.T @ deviations
    covariance[np.diag_indices(len(mean))] += np.where(is_unidentified, 1 / UNIFORM_PRECISION, _MIN_VARIANCE)
    block = np.append(groups.step_index[is_shared], np.full(len(match.attribute_index), -1))
    if not _has_joint_covariance(earlier, size):
        covariance *= block[:, None] == block

    # At 0 or 1, a single response would determine a person's latent group.
    margin = np.sqrt(np.diagonal(covariance)[:size]).clip(max=0.5)
    probability = mean[:size].clip(margin, 1 - margin)
    counts = compute_matching_counts(probability, covariance[:size, :size], block[:size])
    trials = np.zeros((len(groups), 2))
    trials[is_shared] = np.column_stack([1 - probability, probability]) * (counts.sum(axis=1)[:, None] + 1)
    held = fit_rule_probabilities(measurement.build_layout(match.rules), trials, is_ordered=False)
    return EarlierEstimates(mean, covariance, counts, held[is_shared], earlier.provenance.n_persons)


def _has_joint_covariance(earlier: Estimates, n_groups: int) -> bool:
    """Return whether the covariances between steps, and with the base rates, are known."""
    if earlier.covariance_factor:
        return earlier.model.measurement.n_parameters <= MAX_NARROW_PARAMETERS
    return len(earlier) >= _DRAWS_PER_GROUP * n_groups


def compute_matching_counts(mean: Floats, covariance: Floats, step_index: Ints) -> Floats:
    """Compute the (A, 2) failures and successes that give latent groups this mean and these variances.

    They are those of the matching Beta distribution, divided by the sum of the group's squared correlations
    within its step. So the n groups that a rule ties each get 1 / n of their common evidence, and those that
    the prior nearly ties do not count theirs twice.
    """
    variance = np.diagonal(covariance)
    redundancy = (covariance**2 / variance * (step_index[:, None] == step_index)).sum(axis=1) / variance
    shapes = np.column_stack([1 - mean, mean]) * (mean * (1 - mean) / variance - 1)[:, None]
    return np.asarray((shapes - 1).clip(0) / redundancy[:, None])


def fit_rule_probabilities(layout: StepLayout, counts: Floats, is_ordered: bool) -> Floats:
    """Return the (G,) probabilities that maximize the likelihood of (G, 2) ``counts`` under the rules."""
    target, information = np.empty((2, counts.size))
    update_group_probabilities(
        create_constraints(layout, is_ordered),
        counts.copy(),
        np.zeros_like(counts),
        0.0,
        initialize_coefficients(layout),
        target,
        information,
    )
    return np.asarray(target[1::2] ** 2)
