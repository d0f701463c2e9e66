"""The groups that ArviZ reads for prior and predictive checks."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayescdm.arrays import Ints
from bayescdm.checks.common import iter_replicates
from bayescdm.data.limits import require_memory
from bayescdm.errors import InputError
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.io.datatree import convert_parameters, create_dataset
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.progress import track_progress
from bayescdm.spec.measurement.log_prior import compute_step_log_priors

_BLOCK_RESPONSES = 2**21
_REMEDY = "Ask for fewer with draws=."


def create_log_prior(draws: Draws) -> xr.Dataset:
    """Create the (chain, draw) log density of each built-in top-level prior, and of each of the user's."""
    model = draws.model
    if draws.provenance.monotone_prior != "increments" and StepKind.MONOTONE in model.measurement.layout.kind:
        raise InputError(
            "This fit was sampled under an earlier release's prior for gdina steps. Sample again."
        )
    builtin = compute_step_log_priors(model.measurement, draws.values["probability"])
    builtin |= model.structural.compute_log_priors(draws.values)
    log_priors = {
        name: log_prior.reshape(draws.n_chains, draws.n_draws)
        for name, log_prior in builtin.items()
        if name not in model.spec.replaced_variables
    }
    variables = {
        name: (("chain", "draw"), array) for name, array in (log_priors | dict(draws.user_log_priors)).items()
    }
    return xr.Dataset(variables, {"chain": np.arange(draws.n_chains), "draw": np.arange(draws.n_draws)})


def draw_prior(draws: Draws, count: int, rng: np.random.Generator) -> Draws | None:
    """Return one chain of at least ``count`` draws from the prior, or None if it cannot be sampled."""
    if stored := draws.prior_draws:
        if count > len(stored):
            raise InputError(
                f"draws={count} exceeds the {len(stored)} draws from the prior that from_idata() stored. "
                "For more, call pm.sample_prior_predictive() on the built model."
            )
        return stored
    spec = draws.model.spec
    if spec.user_priors or spec.measurement.anchors:
        return None
    size = 24 * count * (spec.space.n_profiles + len(spec.measurement.latent_groups))
    require_memory(size, f"Keeping {count:,} draws from the prior", _REMEDY)
    with track_progress("Drawing from the prior", count) as progress:
        points = [spec.draw_prior(rng) for _ in progress.count_items(range(count))]
    records = {name: np.array([point[name] for point in points])[None] for name in points[0]}
    return Draws.from_records(draws.model, records, sampler="prior", seed=draws.seed, tune=0)


def convert_prior(prior: Draws, count: int, posterior: Draws) -> xr.Dataset:
    """Convert the first ``count`` draws of ``prior``, for the profiles that ``posterior`` stores."""
    if (stored := posterior.stored_profiles) is not None:
        parameters = prior.model.spec.parameters
        values = {
            name: x[..., stored] if "profile" in parameters[name].dims else x
            for name, x in prior.values.items()
        }
        prior = replace(prior, values=values, stored_profiles=stored)
    return convert_parameters(prior).isel(draw=slice(count))


def create_replicates(draws: Draws, positions: Ints, rng: np.random.Generator) -> xr.Dataset:
    """Simulate all persons' responses, under the draws at these ``positions`` of each chain."""
    model, data = draws.model, draws.require_data("a replicate")
    shape, persons = (draws.n_chains, len(positions)), np.arange(data.n_rows)
    n_replicates = shape[0] * shape[1]
    require_memory(3 * n_replicates * data.scores.size, f"Keeping {n_replicates:,} replicates", _REMEDY)
    scores = np.empty((*shape, *data.scores.shape), np.int8)
    with track_progress("Simulating replicates", n_replicates) as progress:
        for chain, column in progress.count_items(np.ndindex(shape)):
            values = draws.get_draw(chain * draws.n_draws + positions[column])
            for block, replicate in iter_replicates(model, values, persons, rng, _BLOCK_RESPONSES):
                scores[chain, column, block] = replicate
    dataset = create_dataset(draws, {"responses": scores}, responses=("person", "item"))
    return dataset.assign(total_score=compute_total_scores(dataset["responses"])).assign_coords(
        draw=positions
    )


def compute_total_scores(responses: xr.DataArray) -> xr.DataArray:
    """Sum each person's scores over the items that are not missing."""
    return responses.clip(min=0).reduce(np.sum, "item", dtype=np.int32)
