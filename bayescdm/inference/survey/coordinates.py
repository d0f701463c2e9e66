"""Unconstrained coordinates of draws. Any real coordinates map back to values that keep their constraints.

Probabilities and proportions take square-root scales. On a logarithmic one, an entry near 0 would have a long
tail, which a linear map would carry to large values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.parameters import POSITIVE, UNBOUNDED, UNIT_INTERVAL, Bounds, ParameterSpec
from bayescdm.spec.rules import RULES
from bayescdm.spec.structural.copula import COVARIANCE_JITTER

_MATRIX_DIMS = ("attribute", "other_attribute")
_EPSILON = 1e-15  # keeps a probability inside (0, 1)


class Coordinates(NamedTuple):
    """The coordinates of some draws, and the map from others of that shape to draws."""

    values: Floats  # (draws, ...)
    constrain: Callable[[Floats], Floats]


def unconstrain_interval(draws: Floats, bounds: Bounds = UNIT_INTERVAL) -> Coordinates:
    """Transform entries that lie within ``bounds``."""
    if bounds == UNBOUNDED:
        return Coordinates(draws, np.asarray)
    if bounds == POSITIVE:
        return Coordinates(np.log(np.maximum(draws, TINY)), np.exp)
    lower, width = bounds[0], bounds[1] - bounds[0]
    return Coordinates(
        np.arcsin(np.sqrt(np.clip((draws - lower) / width, 0, 1))),
        lambda angles: lower + width * np.clip(np.sin(angles) ** 2, _EPSILON, 1 - _EPSILON),
    )


def unconstrain_simplex(draws: Floats) -> Coordinates:
    """Transform proportions that sum to 1 along the last axis."""
    return Coordinates(np.sqrt(np.maximum(draws, 0)), lambda roots: _normalize_rows(roots) ** 2)


def unconstrain_parameter(parameter: ParameterSpec, draws: Floats, max_sd: float) -> Coordinates:
    """Transform a structural parameter. Its dimensions tell proportions and covariances from other arrays."""
    if parameter.dims[-1:] == ("profile",) and parameter.bounds != UNBOUNDED:
        return unconstrain_simplex(draws)
    if parameter.dims[-2:] == _MATRIX_DIMS:
        return _unconstrain_covariance(draws, max_sd)
    return unconstrain_interval(draws, parameter.bounds)


def unconstrain_variable(draws: Floats, transform: str) -> Coordinates:
    """Transform a variable by the name of its PyMC ``transform``. An interval's bounds are inferred."""
    if transform == "simplex":
        return unconstrain_simplex(draws)
    if transform not in ("log", "logodds", "interval") or draws.min() < 0:
        return unconstrain_interval(draws, UNBOUNDED)
    return unconstrain_interval(draws, POSITIVE if transform == "log" or draws.max() > 1 else UNIT_INTERVAL)


def unconstrain_step(measurement: MeasurementModel, step: int, probability: Floats) -> Coordinates:
    """Transform one step's (draws, latent groups) probabilities: its endpoints, then what lies between."""
    layout, is_ordered = measurement.layout, probability[:, 0] <= probability[:, -1]
    endpoints = unconstrain_interval(probability[:, [0, -1]])
    if layout.kind[step] == StepKind.UNCONSTRAINED:
        inner = unconstrain_interval(probability[:, 1:-1])
    else:
        link = RULES[measurement.rules[step]].link
        predictor = link.apply(np.clip(probability, _EPSILON, 1 - _EPSILON))
        span = predictor[:, -1:] - predictor[:, :1]
        effects = (predictor - predictor[:, :1]) / np.where(span == 0, 1, span)
        unconstrain = _unconstrain_shares if layout.kind[step] == StepKind.LINEAR else _unconstrain_increments
        inner = unconstrain(measurement, step, effects)

    def constrain(coordinates: Floats) -> Floats:
        ends, between = endpoints.constrain(coordinates[:, :2]), inner.constrain(coordinates[:, 2:])
        ends[is_ordered] = np.sort(ends[is_ordered])
        if layout.kind[step] != StepKind.UNCONSTRAINED:
            low, high = np.hsplit(link.apply(ends), 2)
            between = link.invert((1 - between) * low + between * high)[:, 1:-1]
        return np.hstack([ends[:, :1], between, ends[:, 1:]])

    return Coordinates(np.hstack([endpoints.values, inner.values]), constrain)


def _unconstrain_shares(measurement: MeasurementModel, step: int, effects: Floats) -> Coordinates:
    layout = measurement.layout
    features = layout.features[layout.offsets[step] : layout.offsets[step + 1], : layout.n_effects[step]]
    shares = unconstrain_simplex(
        effects @ np.linalg.pinv(features).T if features.shape[1] > 1 else effects[:, :1] + 1
    )
    return Coordinates(shares.values, lambda roots: shares.constrain(roots) @ features.T)


def _unconstrain_increments(measurement: MeasurementModel, step: int, effects: Floats) -> Coordinates:
    """An intermediate latent group covers a fraction of the distance from its highest predecessor to 1."""
    first, stop = measurement.layout.offsets[step : step + 2]
    predecessors = [row[row >= 0] - first for row in measurement.layout.predecessors[first + 1 : stop - 1]]
    lower = np.zeros((len(effects), len(predecessors)))
    for column, index in enumerate(predecessors):
        lower[:, column] = effects[:, index].max(axis=1, initial=0)
    increments = unconstrain_interval((effects[:, 1:-1] - lower) / np.maximum(1 - lower, _EPSILON))

    def constrain(angles: Floats) -> Floats:
        result, fractions = effects.copy(), increments.constrain(angles)
        for column, index in enumerate(predecessors):
            floor = result[:, index].max(axis=1, initial=0)
            result[:, column + 1] = floor + fractions[:, column] * (1 - floor)
        return result

    return Coordinates(increments.values, constrain)


def _unconstrain_covariance(draws: Floats, max_sd: float) -> Coordinates:
    """Store the correlations' Cholesky factor, with the log SDs as one more column."""
    sd = np.sqrt(np.diagonal(draws, axis1=-2, axis2=-1))[..., None]
    factor = np.linalg.cholesky(draws / sd / sd.mT + COVARIANCE_JITTER * np.eye(draws.shape[-1]))
    bound = np.log(max_sd) if sd.max() <= max_sd else np.inf  # a user's prior need not have one

    def constrain(coordinates: Floats) -> Floats:
        log_sd = coordinates[..., -1:]
        rows = _normalize_rows(coordinates[..., :-1]) * np.exp(np.minimum(log_sd, 2 * bound - log_sd))
        return np.asarray(rows @ rows.mT)

    return Coordinates(np.concatenate([factor, np.log(sd)], axis=-1), constrain)


def _normalize_rows(array: Floats) -> Floats:
    return np.asarray(array / np.linalg.norm(array, axis=-1, keepdims=True))
