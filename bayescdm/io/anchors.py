"""The saved form of a model's anchors. It holds nothing about any person."""

import xarray as xr

from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.measurement.anchors import Anchors, DriftTests, EarlierEstimates

ANCHOR_GROUP = "anchors"


def encode_anchors(anchors: Anchors | None) -> dict[str, xr.Dataset]:
    """Encode the netCDF group of any anchors."""
    if not anchors:
        return {}
    earlier, tests = anchors.earlier, anchors.drift_tests
    variables = {
        "mean": ("estimate", earlier.mean),
        "covariance": (("estimate", "other_estimate"), earlier.covariance),
        "counts": (("shared_group", "outcome"), earlier.counts),
        "held_probability": ("shared_group", earlier.held_probability),
        "n_persons": ((), earlier.n_persons),
        "shared": ("item", anchors.is_shared),
        "freed": ("item", anchors.is_freed),
        "statistic": ("item", tests.statistic),
        "df": ("item", tests.df),
        "effect_size": ("item", tests.effect_size),
        "change": ("item", tests.change),
    }
    return {ANCHOR_GROUP: xr.Dataset(variables)}


def decode_anchors(tree: xr.DataTree, groups: LatentGroups) -> Anchors | None:
    """Invert `encode_anchors`."""
    if ANCHOR_GROUP not in tree.children:
        return None
    arrays = {str(name): array.to_numpy() for name, array in tree[ANCHOR_GROUP].data_vars.items()}
    return Anchors(
        groups=groups,
        earlier=EarlierEstimates(
            arrays["mean"],
            arrays["covariance"],
            arrays["counts"],
            arrays["held_probability"],
            int(arrays["n_persons"]),
        ),
        is_shared=arrays["shared"],
        is_freed=arrays["freed"],
        drift_tests=DriftTests(arrays["statistic"], arrays["df"], arrays["effect_size"], arrays["change"]),
    )
