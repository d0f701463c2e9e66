"""Conversion of estimates to the labelled tree of arrays that ArviZ reads."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayescdm.inference.mcmc.draws import Draws, Records
from bayescdm.io.survey import encode_design
from bayescdm.spec.estimates import Estimates


def encode_ids(ids: pd.Index, native_kinds: str) -> Any:
    """Return ``ids`` as an array: unchanged if their dtype is of ``native_kinds``, and otherwise as text."""
    array = ids.to_numpy()
    return array if array.dtype.kind in native_kinds else np.array(list(map(str, array)), dtype=object)


def _encode_persons(estimates: Estimates) -> Any:
    return encode_ids(estimates.model.data.persons.to_flat_index(), "iuf")


def create_dataset(
    estimates: Estimates,
    values: Records,
    leading_dims: tuple[str, ...] = ("chain", "draw"),
    ids: pd.Index | None = None,
    **dims: tuple[str, ...],
) -> xr.Dataset:
    """Label ``values`` along every dimension. ``dims`` has those of variables that are not parameters.

    ``ids`` labels the persons, if they are not the rows of the data.
    """
    model = estimates.model
    dims |= {p.name: p.dims for p in (*model.spec.parameters.values(), *model.structural.person_parameters)}
    dataset = xr.Dataset(
        {name: ((*leading_dims, *dims.get(name, ())), array) for name, array in values.items()}
    )
    coords: dict[str, Any] = estimates.coords | {"item": list(model.q.items)}
    coords |= {dim: np.arange(dataset.sizes[dim]) for dim in leading_dims}
    if "person" in dataset.dims:
        coords["person"] = (
            _encode_persons(estimates) if ids is None else encode_ids(ids.to_flat_index(), "iuf")
        )
    return dataset.assign_coords({dim: coords[str(dim)] for dim in dataset.dims})


def convert_data(estimates: Estimates) -> dict[str, xr.Dataset]:
    """Convert the responses, with -1 for missing, and any survey design."""
    data, groups = estimates.model.data, {}
    if data.n_persons:
        groups["observed_data"] = create_dataset(
            estimates, {"responses": data.scores}, (), responses=("person", "item")
        )
    if data.weights is not None:
        groups["constant_data"] = create_dataset(
            estimates, {"weights": data.weights}, (), weights=("person",)
        ).assign(encode_design(data.design))
    return groups


def convert_parameters(draws: Draws) -> xr.Dataset:
    """Convert the draws of the public parameters, of any person parameters and of any extra variables."""
    values = {name: draws.chain_values[name] for name in draws.public_values}
    dataset = create_dataset(draws, {**values, **draws.person_values})
    if (extra := draws.extra_variables) is None:
        return dataset
    labels = {
        dim: encode_ids(index.to_flat_index(), "iufM")
        for dim, index in extra.indexes.items()
        if dim in extra.dims
    }
    labels |= dict(dataset.indexes)
    if "person" in extra.dims:
        labels["person"] = _encode_persons(draws)
    return dataset.assign({name: array.variable for name, array in extra.items()}).assign_coords(labels)


def convert_draws(draws: Draws) -> dict[str, xr.Dataset]:
    """Convert the draws, and any sampler statistics."""
    posterior = convert_parameters(draws)
    posterior.attrs.update(
        inference_library="bayescdm", sampler=draws.sampler, tuning_steps=draws.tune, thin=draws.thin
    )
    return {"posterior": posterior} | (
        {"sample_stats": create_dataset(draws, draws.stats)} if draws.stats else {}
    )


def convert_fit(draws: Draws) -> dict[str, xr.Dataset]:
    """Convert a posterior and its data, without copying their arrays."""
    return convert_draws(draws) | convert_data(draws)


def drop_person_variables(dataset: xr.Dataset, estimates: Estimates) -> xr.Dataset:
    """Drop the variables with an entry per person, whatever a user has named that dimension."""
    other_dims = {"chain", "draw", "item", *estimates.coords}
    n_persons = estimates.provenance.n_persons
    return dataset.drop_dims(
        [
            dim
            for dim, size in dataset.sizes.items()
            if dim == "person" or (size == n_persons and dim not in other_dims)
        ]
    )
