"""The saved form of a model's predictors, and of the person columns that they name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayescdm.data.factors import MIN_LEVEL_SIZE, Factor, get_person_column, parse_numeric_column
from bayescdm.data.predictors import Covariate, Predictors
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model


def _encode_factor(factor: Factor | None) -> dict[str, Any] | None:
    return {"column": factor.column, "levels": factor.levels, "sizes": factor.sizes} if factor else None


def _decode_factor(encoded: Mapping[str, Any] | None) -> Factor | None:
    return Factor(encoded["column"], tuple(encoded["levels"]), tuple(encoded["sizes"])) if encoded else None


def encode_predictors(predictors: Predictors) -> dict[str, Any]:
    """Encode the ``predictors`` entry of the ``model`` attribute."""
    return {
        "subgroup": _encode_factor(predictors.subgroup),
        "covariates": [
            {"column": column, "factor": _encode_factor(factor), "centers": centers, "scale": scale}
            for column, factor, centers, scale in predictors.covariates
        ],
        "cluster": _encode_factor(predictors.cluster),
    }


def decode_predictors(encoded: Mapping[str, Any]) -> Predictors:
    """Invert `encode_predictors`."""
    return Predictors(
        _decode_factor(encoded.get("subgroup")),
        tuple(
            Covariate(
                entry["column"], _decode_factor(entry["factor"]), tuple(entry["centers"]), entry["scale"]
            )
            for entry in encoded.get("covariates", ())
        ),
        _decode_factor(encoded.get("cluster")),
    )


def _list_factors(predictors: Predictors) -> dict[str, Factor]:
    factors = (predictors.subgroup, *(part.factor for part in predictors.covariates), predictors.cluster)
    return {factor.column: factor for factor in factors if factor}


def encode_person_data(model: Model) -> dict[str, xr.Dataset]:
    """Encode the columns that the model uses, and no others: numbers, or indices of levels."""
    predictors, arrays = model.structural.get_predictors(), {}
    factors = _list_factors(predictors)
    for index, name in enumerate(predictors.columns):  # a column's name need not be valid in netCDF
        column = get_person_column(model.data, name)
        values = factors[name].encode_column(column) if name in factors else parse_numeric_column(column)
        arrays[str(index)] = ("row", values)
    return {"person_data": xr.Dataset(arrays)} if arrays else {}


def decode_person_data(predictors: Predictors, dataset: xr.Dataset) -> pd.DataFrame:
    """Invert `encode_person_data`. Levels become categories."""
    factors = _list_factors(predictors)
    arrays = {name: dataset[str(index)].to_numpy() for index, name in enumerate(predictors.columns)}
    return pd.DataFrame(
        {
            name: pd.Categorical.from_codes(x, pd.Index(factors[name].levels)) if name in factors else x
            for name, x in arrays.items()
        }
    )


def drop_small_clusters(estimates: Estimates) -> Estimates:
    """Remove the clusters whose results would describe single persons, for a file without persons."""
    model, predictors = estimates.model, estimates.model.structural.get_predictors()
    if not (cluster := predictors.cluster) or min(cluster.sizes, default=MIN_LEVEL_SIZE) >= MIN_LEVEL_SIZE:
        return estimates
    kept = np.flatnonzero(np.array(cluster.sizes) >= MIN_LEVEL_SIZE)
    levels, sizes = tuple(cluster.levels[j] for j in kept), tuple(cluster.sizes[j] for j in kept)
    changes: dict[str, Any] = {
        "predictors": replace(predictors, cluster=Factor(cluster.column, levels, sizes)),
        "rows": None,
    }
    values = {
        name: draws[:, kept] if "cluster" in model.spec.parameters[name].dims else draws
        for name, draws in estimates.values.items()
    }
    assert isinstance(estimates, Draws)  # clusters have no mode
    return replace(
        estimates,
        model=model.with_structure(replace(model.structural, **changes)),
        values=values,
        prior_draws=None,
        extra_variables=estimates.extra_variables
        and estimates.extra_variables.drop_dims("cluster", errors="ignore"),
    )
