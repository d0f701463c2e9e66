"""The columns that state a survey design: strata, primary sampling units and replicate weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data.normalization import (
    DECLARED_MISSING,
    format_quoted_list,
    match_names,
    normalize_cell,
    to_label,
    to_labels,
)
from bayescdm.data.qmatrix import copy_read_only
from bayescdm.data.response_parsing.columns import WideTable
from bayescdm.data.survey import MIN_DEGREES_OF_FREEDOM, ClusterDesign, ReplicateDesign, SurveyDesign
from bayescdm.data.tables import find_column
from bayescdm.data.weights import parse_weights, scale_weights
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list, resolve_choice

REPLICATE_METHODS = ("jackknife", "fay", "bootstrap")

_DEFAULT_FAY_RHO = 0.5
_MAX_SCALE_RATIO = 1.6  # between a method's scale and the one that the weights imply; 2 is a common mistake

type DesignNames = Mapping[str, Sequence[str]]  # by keyword


def find_design_names(table: pd.DataFrame, arguments: Mapping[str, Any]) -> DesignNames:
    """Validate the design's keywords, and return the names of the columns that each selects."""
    _validate_combination(arguments)
    header, names = [to_label(name) for name in table.columns], dict[str, list[str]]()
    for keyword in filter(arguments.__contains__, ("strata", "psu", "replicate_weights")):
        value, is_list = arguments[keyword], keyword == "replicate_weights"
        requested = ensure_list(value) if is_list else [value]
        if not requested or not all(isinstance(name, str | int | np.integer) for name in requested):
            raise InputError(
                Option(keyword),
                f" must name {'columns' if is_list else 'one column'} of the responses, but is a "
                f"{type(value).__name__} of other values. Add those to the table, and pass the name.",
            )
        names[keyword] = []
        for name in requested:
            is_pattern = is_list and "*" in str(name)
            matches = [label for label in header if is_pattern and fnmatchcase(label, name)]
            names[keyword] += [
                header[index] for index in _find_columns(table, header, matches or [name], keyword)
            ]
    if (replicates := pd.Index(names.get("replicate_weights", []))).has_duplicates:
        raise InputError(
            Option("replicate_weights"),
            f" names {replicates[replicates.duplicated()][0]!r} twice. List each column once.",
        )
    return names


def assign_design_columns(wide: WideTable, names: DesignNames) -> WideTable:
    """Give the named columns their roles, so that none is taken for an item or an id."""
    header, columns = [to_label(name) for name in wide.table.columns], {}
    for keyword, labels in names.items():
        if varying := [label for label in labels if label in wide.dropped_columns]:
            raise InputError(
                Option(keyword),
                f" names {varying[0]!r}, which differs among a person's rows. Use one value per person.",
            )
        columns[keyword] = _find_columns(wide.table, header, labels, keyword)
    if wide.weight_column in columns.get("replicate_weights", ()):
        raise InputError(
            Option("replicate_weights"),
            f" includes {to_label(wide.table.columns[wide.weight_column])!r}, the column of ",
            Option("weights"),
            ". List only the replicates.",
        )
    return replace(wide, design_columns=columns)


def reject_item_names(names: DesignNames, items: Sequence[str]) -> None:
    """Raise `InputError` if a design column is an item of the Q-matrix."""
    for keyword, labels in names.items():
        if matches := [items[index] for index in match_names(labels, items) if index is not None]:
            raise InputError(
                Option(keyword),
                f" names {format_quoted_list(matches)}, which the Q-matrix lists among its items. Name other "
                "columns.",
            )


def parse_design(
    wide: WideTable, rows: Ints, ids: pd.Index, weights: Any, arguments: Mapping[str, Any]
) -> SurveyDesign | None:
    """Create the design of the persons in ``rows``, if any column states one. The default weight is 1."""
    if not wide.design_columns:
        return None
    tables = {keyword: wide.table.iloc[rows, list(index)] for keyword, index in wide.design_columns.items()}
    scaled = copy_read_only(np.ones(len(ids)) if weights is None else scale_weights(weights, ids), np.float64)
    design: SurveyDesign
    if "replicate_weights" in tables:
        design = _parse_replicates(tables["replicate_weights"], scaled, ids, arguments)
        cause = "the replicate weights have the rank", Option("replicate_weights")
    else:
        codes = {keyword: _encode_labels(table.iloc[:, 0], keyword, ids) for keyword, table in tables.items()}
        stratum_index = codes.get("strata", np.zeros(len(ids), np.int64))
        psu_keys = stratum_index * len(ids) + codes.get("psu", np.arange(len(ids)))
        design = ClusterDesign(scaled, stratum_index, np.unique(psu_keys, return_inverse=True)[1])
        cause = "the number of units minus the number of strata is", Option(list(tables)[-1])
    if design.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        raise InputError(
            f"The survey design has {design.description}. Standard errors require {MIN_DEGREES_OF_FREEDOM} "
            f"degrees of freedom, but {cause[0]} {design.degrees_of_freedom}. Check ",
            cause[1],
            ", or leave it out.",
        )
    return design


def _find_columns(
    table: pd.DataFrame, header: list[str], names: Sequence[Any], keyword: str
) -> tuple[int, ...]:
    # find_column normalizes the whole header, which is too slow for hundreds of replicates.
    return tuple(
        header.index(name) if header.count(name) == 1 else find_column(table, name, keyword) for name in names
    )


def _validate_combination(arguments: Mapping[str, Any]) -> None:
    requirements = {
        "replicate_method": ["replicate_weights"],
        "replicate_scale": ["replicate_weights"],
        "fay_rho": ["replicate_weights"],
        "replicate_weights": ["weights", "replicate_method"],
    }
    for keyword, required in requirements.items():
        if keyword in arguments and (absent := [name for name in required if name not in arguments]):
            choices = f" ({', '.join(REPLICATE_METHODS)})" * (absent[0] == "replicate_method")
            raise InputError(Option(keyword), " requires ", Option(absent[0]), f"{choices}. Pass both.")
    conflicts = ("replicate_weights", "strata"), ("replicate_weights", "psu"), ("replicate_scale", "fay_rho")
    for first, second in conflicts:
        if first in arguments and second in arguments:
            raise InputError(Option(first), " replaces ", Option(second), ". Pass only one of them.")


def _encode_labels(column: pd.Series, keyword: str, ids: pd.Index) -> Ints:
    codes, labels = pd.factorize(to_labels(column))
    is_missing = np.array([label == DECLARED_MISSING or not normalize_cell(label) for label in labels])[codes]
    if is_missing.any():
        raise InputError(
            f"The column {to_label(column.name)!r} of ",
            Option(keyword),
            f" is missing for person {format_quoted_list(map(to_label, ids[is_missing]))}. Give every person "
            "a value, or remove those rows.",
        )
    return np.asarray(codes, np.int64)


def _parse_replicates(
    table: pd.DataFrame, weights: Floats, ids: pd.Index, arguments: Mapping[str, Any]
) -> ReplicateDesign:
    values = np.column_stack([parse_weights(column) for _, column in table.items()])
    if len(invalid := np.argwhere(~(np.isfinite(values) & (values >= 0)))):
        row, column = invalid[0].tolist()
        raise InputError(
            f"Person {to_label(ids[row])!r} has {to_label(table.iloc[row, column])!r} under "
            f"{to_label(table.columns[column])!r}. Every value of ",
            Option("replicate_weights"),
            " must be a finite number of at least 0.",
        )
    if not (is_used := values.any(axis=0)).all():
        raise InputError(
            f"Every weight under {to_label(table.columns[int(is_used.argmin())])!r} is 0. Remove it from ",
            Option("replicate_weights"),
            ".",
        )
    values /= values.mean()
    mean_weights = values.mean(axis=1)
    if np.linalg.norm(mean_weights - 1) < np.linalg.norm(mean_weights - weights) / 2:
        raise InputError(
            "The columns of ",
            Option("replicate_weights"),
            " do not vary with the weights, so they appear to be factors. Multiply each by the weights.",
        )
    method = resolve_choice("replicate_method", arguments["replicate_method"], REPLICATE_METHODS)
    scale = _resolve_scale(method, values.shape[1], arguments)
    design = ReplicateDesign(weights, copy_read_only(values, np.float64), method, scale)
    # Under any method, the scale times the sum of a person's squared changes is near their squared weight.
    ratio = scale * ((values - weights[:, None]) ** 2).sum() / (weights**2).sum()
    is_checked = "replicate_scale" not in arguments and design.degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM
    if is_checked and not 1 / _MAX_SCALE_RATIO < ratio < _MAX_SCALE_RATIO:
        raise InputError(
            Option("replicate_method", method),
            f" multiplies the sum of squares by {scale:.3g}, but these {values.shape[1]:,} replicate weights "
            f"imply about {scale / ratio:.2g}. Check the method and that every replicate is listed, or pass "
            "the factor that the survey's manual gives as ",
            Option("replicate_scale"),
            ".",
        )
    return design


def _resolve_scale(method: str, n_replicates: int, arguments: Mapping[str, Any]) -> float:
    rho = arguments.get("fay_rho", _DEFAULT_FAY_RHO)
    if "fay_rho" in arguments and method != "fay":
        raise InputError(Option("fay_rho"), " applies only with ", Option("replicate_method", "fay"), ".")
    if not (isinstance(rho, Real) and 0 <= float(rho) < 1):
        raise InputError(Option("fay_rho"), f" is {rho!r}, but must be at least 0 and below 1.")
    scales = {
        "jackknife": 1,
        "fay": 1 / (n_replicates * (1 - float(rho)) ** 2),
        "bootstrap": 1 / n_replicates,
    }
    scale = arguments.get("replicate_scale", scales[method])
    if not (isinstance(scale, Real) and 0 < float(scale) < np.inf):
        raise InputError(Option("replicate_scale"), f" is {scale!r}, but must be a positive number.")
    return float(scale)
