"""Weighted posteriors from samplers that take no weights.

Gibbs and HMC sample each person's attributes, so they cannot raise a likelihood to a fractional power. They
can take a person a whole number of times. So the exponents are rounded, such that the rounding errors cancel.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import require_at_most
from bayescdm.errors import InputError, Option
from bayescdm.inference.dispatch import Algorithm, select_algorithm
from bayescdm.inference.mcmc.draws import Draws, SamplerConfig
from bayescdm.inference.survey.likelihood import compute_exponents, index_subgroups, iter_log_likelihoods
from bayescdm.inference.survey.rescaling import rescale_draws
from bayescdm.progress import track_progress
from bayescdm.spec.model import Model
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES

type Sampler = Callable[[Model, SamplerConfig], Draws]

_PILOT_DRAWS = 500
# The Monte Carlo error of a rescaled SD grows with the ratio of parameters to draws.
_DRAWS_PER_PARAMETER, _MAX_MIN_DRAWS = 25, 2000  # in all chains, and per chain
_SIZE_WEIGHT = 0.2  # of one person too many, relative to a typical person's log-likelihoods
_MAX_CANDIDATES = 10_000  # persons whose rounding the search can reverse
_INTEGER_TOLERANCE = 1e-9
_STREAM = 1  # the seed's own stream would repeat the uniforms of data that were simulated with it


def sample_weighted(model: Model, algorithms: Sequence[Algorithm[Sampler]], config: SamplerConfig) -> Draws:
    """Sample the weighted posterior with the first of ``algorithms`` that applies, and rescale its draws."""
    _require_support(model, config)
    exponents, rng = compute_exponents(model), np.random.default_rng([config.seed, _STREAM])
    counts: Ints = np.floor(exponents + rng.random(len(exponents))).astype(np.int64)
    expanded = _repeat_persons(model, counts)
    sampler = select_algorithm(algorithms, expanded)
    if any(entry.supports_weights for entry in algorithms if entry.implementation is sampler):
        return rescale_draws(sampler(model, config))
    if np.abs(counts - exponents).max() > _INTEGER_TOLERANCE:
        with track_progress("Rounding the weights"):
            pilot = sampler(expanded, replace(config, draws=_PILOT_DRAWS, chains=1, progressbar=False))
            counts = balance_counts(counts, exponents, _compute_features(replace(pilot, model=model)), rng)
        expanded = _repeat_persons(model, counts)
    min_draws = min(_DRAWS_PER_PARAMETER * model.measurement.n_parameters // config.chains, _MAX_MIN_DRAWS)
    draws = sampler(expanded, replace(config, min_draws=min_draws))
    return rescale_draws(replace(draws, model=model, unscaled_diagnostics=draws.convergence.table), counts)


def balance_counts(counts: Ints, exponents: Floats, features: Floats, rng: np.random.Generator) -> Ints:
    """Reverse roundings of ``exponents``, the best first, to shorten ``(counts - exponents) @ features``."""
    fractional = np.flatnonzero(np.abs(counts - exponents) > _INTEGER_TOLERANCE)
    persons = rng.permutation(fractional)[:_MAX_CANDIDATES]
    counts, residual = counts.copy(), (counts - exponents).astype(features.dtype) @ features
    rows, steps = features[persons], np.where(counts > exponents, -1, 1)[persons]
    squares = np.einsum("nd,nd->n", rows, rows)
    for _ in persons:
        changes = 2 * steps * (rows @ residual) + squares
        if changes[best := changes.argmin()] >= 0:
            break
        counts[persons[best]] += steps[best]
        residual += steps[best] * rows[best]
        steps[best] *= -1
    return counts


def _compute_features(pilot: Draws) -> Floats:
    """Return the (N, draws) centered log-likelihoods, then columns that hold each subgroup's size."""
    by_draw = np.vstack([batch for _, batch in iter_log_likelihoods(pilot, np.arange(len(pilot)))])
    by_draw -= by_draw.mean(axis=0)
    rows, subgroups = by_draw.T[pilot.model.encoded.pattern_index], index_subgroups(pilot.model)
    indicators = np.eye(subgroups.max() + 1, dtype=rows.dtype)[subgroups]
    return np.hstack([rows, indicators * np.linalg.norm(rows, axis=1).mean() * _SIZE_WEIGHT])


def _repeat_persons(model: Model, counts: Ints) -> Model:
    data, rows = model.data, np.repeat(np.arange(len(counts)), counts)
    person_data = data.person_data.iloc[rows].reset_index(drop=True)
    return model.with_data(Assessment.from_scores(data.scores[rows], data.q, person_data=person_data))


def _require_support(model: Model, config: SamplerConfig) -> None:
    if model.measurement.candidates:
        raise InputError(
            "Rule averaging does not apply with survey weights or a survey design: their sum of "
            "log-likelihoods is not a likelihood. Name one rule for each step, or use select_rules()."
        )
    if config.keep_mastery:
        raise InputError(
            Option("keep_mastery"),
            " does not apply with survey weights or a survey design. Use plausible_values() instead.",
        )
    remedy = "Use the mode, or remove profiles with ", Option("hierarchy"), "."
    n_profiles = len(model.spec.coords.get("profile", ()))
    require_at_most(n_profiles, MAX_STORED_PROFILES, "profiles for a weighted posterior", *remedy)
