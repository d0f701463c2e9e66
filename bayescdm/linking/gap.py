"""The difference in base rates between a linked cohort and the earlier one.

An error in the anchors' estimates moves both cohorts' base rates in the same direction, and largely cancels
in their difference. So the earlier rates are written as their regression on the anchors, plus a residual.
"""

import numpy as np
import pandas as pd
from scipy import special

from bayescdm import tables
from bayescdm.arrays import Floats
from bayescdm.display import annotate_table
from bayescdm.errors import InputError, Option
from bayescdm.linking.drift import find_drifted_items
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.measurement.anchors import Anchors
from bayescdm.spec.parameters import Values
from bayescdm.text import format_list

_RIDGE = (
    0.01  # on the diagonal of the anchors' correlation matrix, which is singular where a rule ties groups
)
_STREAM = 3  # independent of the sampler's, and of those of the survey corrections
_BOUNDS = (-1.0, 1.0)


def require_anchors(estimates: Estimates, purpose: str) -> Anchors:
    """Return the model's anchors, or raise `InputError`."""
    if not (anchors := estimates.model.measurement.anchors):
        raise InputError(
            f"{purpose} requires a link to an earlier fit. Create the model with ", Option("anchor"), "."
        )
    return anchors


def _regress_earlier_rates(anchors: Anchors) -> tuple[Floats, Floats]:
    """Return the (anchors' groups, K) slopes of the earlier base rates, and their (K,) residual SDs."""
    index, covariance = anchors.earlier_index, anchors.earlier.covariance
    rates = slice(len(anchors.earlier.counts), None)
    within, cross = covariance[np.ix_(index, index)], covariance[index, rates]
    slopes = np.linalg.solve(within + _RIDGE * np.diag(np.diagonal(within)), cross)
    explained = (slopes * (2 * cross - within @ slopes)).sum(axis=0)
    return slopes, np.sqrt((np.diagonal(covariance)[rates] - explained).clip(0))


def tabulate_gap(estimates: Estimates, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate each base rate less the earlier cohort's."""
    anchors = require_anchors(estimates, "cohort_gap()")
    (slopes, residual_sd), mean = _regress_earlier_rates(anchors), anchors.earlier.mean
    index = tables.tabulate_base_rates(estimates.drop_standard_errors()).index
    residuals = np.zeros((1, len(residual_sd)))
    if len(estimates) > 1:
        normals = np.random.default_rng([estimates.seed, _STREAM]).standard_normal(
            (len(estimates), len(residual_sd))
        )
        residuals = residual_sd * (normals - normals.mean(axis=0)) / normals.std(axis=0)

    def compute_gap(values: Values) -> Floats:
        errors = values["probability"][:, anchors.group_index] - mean[anchors.earlier_index]
        earlier_rates = mean[-len(residual_sd) :] + errors @ slopes + residuals
        rates = estimates.model.structural.compute_base_rates(values)
        return rates.reshape(len(rates), -1) - np.tile(earlier_rates, len(index) // len(residual_sd))

    table = tables.summarize_quantity(estimates, compute_gap, prob, _BOUNDS).set_axis(index)
    if estimates.covariance_factor:
        table["sd"] = np.hypot(table["sd"], np.resize(residual_sd, len(index)))
        for name, level in zip(("lower", "upper"), tables.compute_quantile_levels(prob), strict=True):
            table[name] = (table["estimate"] + special.ndtri(level) * table["sd"]).clip(*_BOUNDS)
    note = "This cohort minus the earlier one."
    if kept := anchors.list_items(find_drifted_items(anchors.drift_tests) & anchors.is_anchor):
        note += f" Do not rely on it: the anchors include {format_list(kept, 8)}, which drifted."
    return annotate_table(table, note)
