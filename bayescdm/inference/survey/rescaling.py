"""Rescales the draws of a weighted posterior to the covariance that the survey design implies.

The derivative of a posterior mean in a person's exponent is the posterior covariance of that parameter with
their log-likelihood (the Bayesian infinitesimal jackknife). In coordinates whose posterior covariance is I,
these influence values give two matrices: D, the design-based covariance of the mean, and H, the share of the
precision that the responses supply. The draws are mapped linearly to the covariance D + (I - H), whose second
term keeps the prior's uncertainty where the responses say little.

Each step is one block of coordinates, and the structural model is another. Monte Carlo error in the influence
values would inflate D and H by about parameters / effective draws, so both are products of two independent
estimates, one from each half of the chains.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.limits import require_memory
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.survey.composition import add_composition_error
from bayescdm.inference.survey.coordinates import Coordinates, unconstrain_parameter, unconstrain_step
from bayescdm.inference.survey.likelihood import (
    compute_exponents,
    compute_weight_scales,
    iter_log_likelihoods,
)
from bayescdm.progress import track_progress
from bayescdm.spec.parameters import ParameterSpec, Values

_MAX_DRAWS, _MAX_QUADRATURE_DRAWS = 8000, 2000  # at which the log-likelihoods are evaluated
_MAX_TARGET_ENTRIES = 256  # of a user's variable; a larger one only follows the others
_MIN_EIGENVALUE = 1e-3  # of a block's correlation matrix; below it, a direction only reflects curvature
_MIN_VARIANCE_RATIO = 0.01  # of the rescaled draws to the sampled ones
_MIN_SD = 1e-9  # an entry below this is constant but for rounding


def rescale_draws(
    draws: Draws, counts: Ints | None = None, extra: Mapping[str, Coordinates] | None = None
) -> Draws:
    """Give weighted ``draws`` design-based widths. Their diagnostics stay those of the sampled chains.

    ``counts`` (N,) are the rounded exponents under which they were sampled, if any. ``extra`` has the
    coordinates of the ``extra_variables`` that are rescaled too.
    """
    model, extra = draws.model, extra or {}
    diagnostics = (
        draws.convergence.table if draws.unscaled_diagnostics is None else draws.unscaled_diagnostics
    )
    with track_progress("Applying the survey design"):
        steps = [
            unconstrain_step(model.measurement, step, draws.values["probability"][:, rows])
            for step, (rows, _) in enumerate(model.measurement.latent_groups)
        ]
        free = {
            p.name: unconstrain_parameter(p, draws.values[p.name], model.structural.priors.max_sd)
            for p in model.structural.parameters
            if not p.is_derived
        }
        blocks = [_whiten_columns(step.values) for step in steps]
        blocks.append(_whiten_columns(_collect_targets(draws, extra)))
        *step_changes, change = _compute_changes(draws, blocks, counts)
        probability = np.hstack(list(map(_apply_change, steps, blocks, step_changes)))
        values = {name: _apply_change(part, blocks[-1], change) for name, part in free.items()}
        values |= {
            p.name: _apply_formula(p, values)
            for p in model.structural.parameters
            if p.name in free and p.formula
        }
        values = model.spec.add_derived_values({"probability": probability, **values})
        variables = draws.extra_variables and draws.extra_variables.copy()
        for name, part in extra.items():
            assert variables is not None
            changed = _apply_change(part, blocks[-1], change)
            variables[name] = variables[name].copy(data=changed.reshape(variables[name].shape))
        return add_composition_error(
            replace(draws, values=values, extra_variables=variables, unscaled_diagnostics=diagnostics)
        )


def _collect_targets(draws: Draws, extra: Mapping[str, Coordinates]) -> Floats:
    """Return the (draws, entries) structural quantities whose covariance is matched."""
    structural = draws.model.structural
    columns = [structural.compute_base_rates(draws.values)]
    for parameter in structural.parameters:
        if not parameter.is_internal:
            array = draws.values[parameter.name]
            columns.append(
                parameter.flatten_draws(draws.values)[:, parameter.monitor(array.mean(axis=0)).ravel()]
            )
    columns += [
        part.values.reshape(len(draws), -1)
        for part in extra.values()
        if part.values[0].size <= _MAX_TARGET_ENTRIES
    ]
    return np.hstack(columns)


def _whiten_columns(columns: Floats) -> Floats:
    """Return (draws, directions) linear combinations with mean 0 and covariance I."""
    sd = columns.std(axis=0)
    standardized = ((columns - columns.mean(axis=0)) / np.maximum(sd, _MIN_SD))[:, sd > _MIN_SD]
    variances, axes = np.linalg.eigh(standardized.T @ standardized / len(columns))
    is_kept = variances > _MIN_EIGENVALUE
    return np.asarray(standardized @ (axes[:, is_kept] / np.sqrt(variances[is_kept])))


def _estimate_influence(draws: Draws, whitened: Floats) -> Floats:
    """Return two independent (patterns, directions) covariances of the log-likelihoods with ``whitened``."""
    shape = 2, len(draws.model.encoded.pattern_counts), whitened.shape[1]
    require_memory(6 * int(np.prod(shape)), "Applying the survey design", "Use find_mode() instead.")
    influence = np.zeros(shape, np.float32)
    selected = draws.select_draws(_MAX_DRAWS if draws.model.spec.space.is_discrete else _MAX_QUADRATURE_DRAWS)
    for total, index in zip(influence, np.array_split(selected, 2), strict=True):
        centered = ((whitened[index] - whitened[index].mean(axis=0)) / (len(index) - 1)).astype(np.float32)
        for batch, log_likelihoods in iter_log_likelihoods(draws, index):
            total += log_likelihoods.T @ centered[batch]
    return influence


def _compute_changes(draws: Draws, blocks: list[Floats], counts: Ints | None) -> list[Floats]:
    """Compute what is added to each block of whitened coordinates."""
    model, design, pattern_index = draws.model, draws.model.data.design, draws.model.encoded.pattern_index
    assert design is not None
    exponents = compute_exponents(model)
    pattern_counts = np.bincount(pattern_index, exponents if counts is None else counts)
    rounding_errors = np.bincount(pattern_index, exponents) - pattern_counts
    scales = np.bincount(pattern_index, compute_weight_scales(model)) / np.bincount(pattern_index)
    offsets = np.cumsum([block.shape[1] for block in blocks])[:-1]
    influence = np.split(_estimate_influence(draws, np.hstack(blocks)), offsets, axis=2)
    changes = []
    for block, (first, second) in zip(blocks, influence, strict=True):
        factor = design.compute_covariance_factor(np.hstack([first, second]) * scales[:, None], pattern_index)
        design_cov = factor[: block.shape[1]] @ factor[block.shape[1] :].T
        identity = np.eye(block.shape[1])
        prior_cov = _map_eigenvalues(identity - (first.T * pattern_counts) @ second, lambda x: x.clip(0))
        root = _map_eigenvalues(design_cov + prior_cov, lambda x: np.sqrt(x.clip(_MIN_VARIANCE_RATIO)))
        changes.append(block @ (root - identity) + rounding_errors @ (first + second) / 2)
    return changes


def _map_eigenvalues(matrix: Floats, function: Any) -> Floats:
    """Apply ``function`` to the eigenvalues of the symmetric part of ``matrix``."""
    eigenvalues, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return np.asarray((axes * function(eigenvalues)) @ axes.T)


def _apply_change(coordinates: Coordinates, block: Floats, change: Floats) -> Floats:
    """Move ``coordinates`` by their regression on the whitened ``block``, and constrain them."""
    flat = coordinates.values.reshape(len(block), -1)
    moved = flat + change @ (block.T @ flat / len(block))
    return coordinates.constrain(moved.reshape(coordinates.values.shape))


def _apply_formula(parameter: ParameterSpec, values: Values) -> Floats:
    """Recompute a parameter for each draw, and for each subgroup if it is one of their copies."""
    assert parameter.formula
    prefix = "".join(parameter.name.rpartition("_")[:2])
    inputs = {name.removeprefix(prefix): x for name, x in values.items() if name.startswith(prefix)}
    shape = values[parameter.name].shape
    rows = [
        parameter.formula({name: x[index] for name, x in inputs.items()}) for index in np.ndindex(shape[:-1])
    ]
    return np.reshape(rows, shape)
