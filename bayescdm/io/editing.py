"""Edits of a fit's ``idata``: additions are kept, and changes to the fit's own variables are reported."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, override

import xarray as xr

from bayescdm.text import format_list

type Groups = Mapping[str, xr.Dataset]  # by path, without the leading slash

# az.plot_prior_posterior creates a dimension "group", and fails if the posterior or the prior has one.
GROUP_ALIAS = "latent_group"

_LIBRARY_DIRECTORIES = (str(Path(xr.__file__).parent), str(Path(__file__).parents[1]))


class FitTree(xr.DataTree):  # type: ignore[no-untyped-call]
    """A `DataTree` that warns when a variable of its fit is replaced. A copy belongs to no fit."""

    @classmethod
    def from_groups(cls, groups: Groups) -> Self:
        """Create the tree of a fit. Its arrays are read-only views of the fit's."""
        tree = cls.from_dict({name: _create_read_only_view(dataset) for name, dataset in groups.items()})
        tree._original, tree._reported = groups, set()
        return tree

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or hasattr(type(self), name):
            super().__setattr__(name, value)
            if name in ("dataset", "ds"):
                self._report_changes()
        else:  # DataTree would set a Python attribute, which neither ArviZ nor a saved file sees
            self[name] = value

    @override
    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, FitTree(value) if isinstance(value, xr.Dataset) else value)
        self._report_changes()

    @override
    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        self._report_changes()

    @override
    def update(self, other: Any) -> None:
        super().update(other)
        self._report_changes()

    def _report_changes(self) -> None:
        root = self.root
        if original := vars(root).get("_original"):
            changed = list_changed_variables(root, original)
            warn_of_changes([path for path in changed if path not in root._reported])
            root._reported = set(changed)


def _create_read_only_view(dataset: xr.Dataset) -> xr.Dataset:
    views = {name: array.to_numpy().view() for name, array in dataset.data_vars.items()}
    for view in views.values():
        view.flags.writeable = False
    return dataset.copy(data=views)


def apply_group_alias(dataset: xr.Dataset) -> xr.Dataset:
    """Rename any dimension ``group`` to `GROUP_ALIAS`."""
    return dataset.rename(group=GROUP_ALIAS) if "group" in dataset.dims else dataset


def split_groups(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the dataset of every node, with the root's under ``""``."""
    return {node.path[1:]: node.to_dataset(inherit=False) for node in tree.subtree}


def list_changed_variables(tree: xr.DataTree, original: Groups) -> list[str]:
    """List the variables of ``original`` that ``tree`` lacks, or has with other values or labels."""
    groups = {path: apply_group_alias(dataset) for path, dataset in split_groups(tree).items()}
    original = {path: apply_group_alias(dataset) for path, dataset in original.items()}
    return [
        f"{path}/{name}"
        for path, dataset in original.items()
        for name in dataset.data_vars
        if name not in groups.get(path, ()) or not groups[path][name].equals(dataset[name])
    ]


def warn_of_changes(paths: list[str]) -> None:
    """Warn that the fit ignores the changes to these variables, if there are any."""
    if paths:
        warnings.warn(
            f"fit.idata no longer has the fit's own {format_list(paths, 4)}. Its tables, scores, reports and "
            "saved files still use the original values. Edit fit.idata.copy() instead.",
            skip_file_prefixes=_LIBRARY_DIRECTORIES,
        )


def extract_additions(tree: xr.DataTree, original: Groups) -> dict[str, xr.Dataset]:
    """Return the variables and attributes that ``tree`` has beyond ``original``, by group."""
    additions = {}
    for path, dataset in split_groups(tree).items():
        own = original.get(path, xr.Dataset())
        added = dataset[[name for name in dataset.data_vars if name not in own]]
        added.attrs = {name: value for name, value in dataset.attrs.items() if name not in own.attrs}
        # Where the group itself was subset, which has been reported, its additions no longer align.
        is_aligned = all(index.equals(own.indexes.get(dim, index)) for dim, index in added.indexes.items())
        if is_aligned and (added.data_vars or added.attrs):
            additions[path] = added
    return additions


def merge_additions(groups: Groups, additions: Groups) -> dict[str, xr.Dataset]:
    """Return ``groups`` with the variables and attributes of ``additions``, and with their `GROUP_ALIAS`."""
    if any(GROUP_ALIAS in added.dims for added in additions.values()):
        groups = {**groups, "posterior": apply_group_alias(groups["posterior"])}
    return dict(groups) | {
        path: groups[path].assign(added.data_vars).assign_attrs(added.attrs) if path in groups else added
        for path, added in additions.items()
    }


def insert_additions(tree: xr.DataTree, additions: Groups) -> None:
    """Add the variables and attributes of ``additions`` to ``tree``."""
    groups = merge_additions(split_groups(tree), additions)
    for path in dict.fromkeys(["posterior", *additions]):
        if f"/{path}" in tree.groups:
            tree[f"/{path}"].dataset = groups[path]
        else:
            tree[path] = groups[path]
