"""Saved fits: one netCDF file that ArviZ opens too, with the model as JSON and no pickle.

The file ends with the SHA-256 digest of all that precedes it, which HDF5 ignores. It is verified first,
because HDF5 can loop forever on a damaged file, or return wrong data.
"""

import hashlib
import io
import json
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from bayescdm.errors import InputError
from bayescdm.io import schema
from bayescdm.io.datatree import convert_data, drop_person_variables, encode_ids
from bayescdm.io.editing import GROUP_ALIAS, Groups, merge_additions
from bayescdm.io.predictors import drop_small_clusters, encode_person_data
from bayescdm.io.writing import write_atomically
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

_ADDED_GROUPS = ("log_likelihood",)  # of ``idata``, in a file that does not list its additions

_FORMAT_ATTRIBUTE = "bayescdm_format"
# It precedes the digest and names an attribute, so a file that has lost either still differs from format 1.
_CHECKSUM_MARKER = "bayescdm_sha256"
_DIGEST_SIZE = hashlib.sha256().digest_size
_RESERVED_GROUPS = (
    "anchors",
    "ids",
    "person_data",
    "person_design",
    "stored_prior",
    "unscaled_diagnostics",
    "user_log_prior",
)
_RESERVED_ATTRIBUTES = ("model", "fit", _FORMAT_ATTRIBUTE, _CHECKSUM_MARKER)
_IMPERSONAL_GROUPS = ("prior", "log_prior")  # the additions that are saved without the responses too


class SavedFit(NamedTuple):
    """The estimates, and the variables and attributes that were added to ``idata``, by group."""

    estimates: Estimates
    added_groups: Groups


@track_progress("Saving")
def save_fit(fit: SavedFit, path: str | os.PathLike[str], include_persons: bool, include_key: bool) -> None:
    """Write a fit atomically. It replaces only another saved fit."""
    estimates, file = fit.estimates, Path(path).expanduser()
    if file.is_file() and file.stat().st_size and _FORMAT_ATTRIBUTE.encode() not in file.read_bytes():
        raise InputError(f"{file} exists and is not a saved fit. Choose another name, such as 'fit.nc'.")
    if not include_persons:
        estimates = drop_small_clusters(estimates)
    (groups, metadata), ids = (
        schema.encode_estimates(estimates, include_persons),
        estimates.model.data.persons,
    )
    if include_persons and len(ids):
        metadata["id_names"] = list(ids.names)
        levels = {
            str(level): ("row", encode_ids(ids.get_level_values(level), "iufM"))
            for level in range(ids.nlevels)
        }
        groups |= {
            **convert_data(estimates),
            "ids": xr.Dataset(levels),
            **encode_person_data(estimates.model),
        }
    if additions := _select_additions(fit, include_persons):
        metadata["added"] = {
            group: {"variables": list(dataset.data_vars), "attributes": list(dataset.attrs)}
            for group, dataset in additions.items()
        }
    tree = xr.DataTree.from_dict(
        {f"/{name}": dataset for name, dataset in merge_additions(groups, additions).items()}
    )
    for name, value in {"model": schema.encode_model(estimates.model, include_key), "fit": metadata}.items():
        tree.attrs[name] = json.dumps(value, default=lambda array: array.tolist())
    tree.attrs |= {_FORMAT_ATTRIBUTE: schema.FORMAT_VERSION, _CHECKSUM_MARKER: "the last 32 bytes"}
    # The file is built in memory: HDF5 cannot recover from a full disk.
    try:
        content = bytes(tree.to_netcdf(engine="h5netcdf")) + _CHECKSUM_MARKER.encode()
    except (TypeError, ValueError, NotImplementedError) as error:
        if not additions:
            raise
        raise InputError(
            f"netCDF cannot store an addition to fit.idata ({error}). Convert or delete it."
        ) from None
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content + hashlib.sha256(content).digest())


def _select_additions(fit: SavedFit, include_persons: bool) -> Groups:
    additions = fit.added_groups
    reserved = [group for group in additions if group.partition("/")[0] in _RESERVED_GROUPS]
    reserved += [name for name in additions.get("", xr.Dataset()).attrs if name in _RESERVED_ATTRIBUTES]
    if reserved:
        raise InputError(f"fit.idata has {reserved[0]!r}, a name that the saved format uses. Rename it.")
    if include_persons:
        return additions
    impersonal = {
        group: drop_person_variables(dataset, fit.estimates) for group, dataset in additions.items()
    }
    omitted = [
        f"{group}/{name}"
        for group, dataset in impersonal.items()
        if group not in _IMPERSONAL_GROUPS
        for name in dataset
    ]
    if omitted:
        warnings.warn(
            f"With responses=False the file omits {format_list(omitted, 4)} of fit.idata, which could "
            "describe persons.",
            stacklevel=5,
        )
    return {group: impersonal[group] for group in _IMPERSONAL_GROUPS if group in impersonal}


def _remove_additions(tree: xr.DataTree, metadata: schema.Json) -> Groups:
    """Remove from ``tree`` what was added to ``idata``, and return it."""
    unlisted = {
        name: {"variables": list(tree[name].data_vars), "attributes": []}
        for name in _ADDED_GROUPS
        if name in tree
    }
    additions = {}
    for group, names in metadata.get("added", unlisted).items():
        node = tree[f"/{group}"]
        assert isinstance(node, xr.DataTree)
        dataset = node.to_dataset(inherit=False)
        additions[group] = dataset[names["variables"]]
        additions[group].attrs = {name: dataset.attrs[name] for name in names["attributes"]}
        node.dataset = dataset.drop_vars(names["variables"])
    if GROUP_ALIAS in tree["posterior"].dims:
        tree["posterior"].dataset = tree["posterior"].to_dataset().rename({GROUP_ALIAS: "group"})
    return additions


@track_progress("Loading")
def load_fit(path: str | os.PathLike[str]) -> SavedFit:
    """Read a fit of this or any earlier format."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the path.")
    content = file.read_bytes()
    is_verified = hashlib.sha256(memoryview(content)[:-_DIGEST_SIZE]).digest() == content[-_DIGEST_SIZE:]
    damaged = InputError(
        f"{file.name} is truncated, damaged, or was changed after saving. Save or copy it again."
    )
    if not is_verified and _CHECKSUM_MARKER.encode() in content:
        raise damaged
    try:
        tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
    except Exception as error:  # HDF5 reports damage through many exception types
        raise InputError(
            f"{file.name} is not a saved fit, or is truncated or damaged ({error}). Save or copy it again."
        ) from None
    if (version := tree.attrs.get(_FORMAT_ATTRIBUTE)) is None:
        raise InputError(f"{file.name} is a netCDF file, but not a fit that bayescdm saved. Use fit.save().")
    if version > schema.FORMAT_VERSION:
        raise InputError(
            f"{file.name} has format {version}, and this bayescdm reads up to {schema.FORMAT_VERSION}. "
            "Upgrade bayescdm."
        )
    if version > 1 and not is_verified:
        raise damaged
    try:
        metadata = json.loads(tree.attrs["fit"])
        additions = _remove_additions(tree, metadata)
        model = schema.decode_model(json.loads(tree.attrs["model"]), tree, metadata)
        estimates = schema.decode_estimates(model, tree, metadata)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file.name} lacks part of a fit, or was changed after saving ({error!r})."
        ) from None
    return SavedFit(estimates, additions)
