"""The saved form of a survey design, and of the diagnostics of draws that it has rescaled."""

from typing import Any

import pandas as pd
import xarray as xr

from bayescdm.data.survey import ClusterDesign, ReplicateDesign, SurveyDesign
from bayescdm.inference.mcmc.draws import Draws

DIAGNOSTICS_GROUP = "unscaled_diagnostics"


def encode_design(design: SurveyDesign | None) -> dict[str, Any]:
    """Return what a design has beyond its weights. Strata and PSUs are stored as indices, without labels."""
    match design:
        case ClusterDesign():
            return {
                "stratum_index": ("person", design.stratum_index),
                "psu_index": ("person", design.psu_index),
            }
        case ReplicateDesign():
            attributes = {"method": design.method, "scale": design.scale}
            return {"replicate_weights": (("person", "replicate"), design.replicate_weights, attributes)}
    return {}


def decode_design(tree: xr.DataTree) -> SurveyDesign | None:
    """Invert `encode_design`."""
    group: Any = tree.children.get("constant_data", {})
    if "weights" not in group:
        return None
    weights = group["weights"].to_numpy()
    if "replicate_weights" in group and "method" in (replicates := group["replicate_weights"]).attrs:
        return ReplicateDesign(weights, replicates.to_numpy(), replicates.method, float(replicates.scale))
    if "psu_index" in group:
        return ClusterDesign(weights, group["stratum_index"].to_numpy(), group["psu_index"].to_numpy())
    return SurveyDesign(weights)


def encode_diagnostics(draws: Draws, include_persons: bool) -> dict[str, xr.Dataset]:
    """Encode any `Draws.unscaled_diagnostics`. The labels of a user's variables can be ids of persons."""
    if (table := draws.unscaled_diagnostics) is None:
        return {}
    if not include_persons:
        table = table.iloc[: sum(array[0].size for array in draws.public_values.values())]
    return {DIAGNOSTICS_GROUP: xr.Dataset.from_dataframe(table.set_axis(table.index.astype(object)))}


def decode_diagnostics(tree: xr.DataTree) -> pd.DataFrame | None:
    """Invert `encode_diagnostics`."""
    return tree[DIAGNOSTICS_GROUP].to_dataset().to_dataframe() if DIAGNOSTICS_GROUP in tree else None
