"""The input columns that describe persons, such as name, class and school."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescdm.arrays import Ints
from bayescdm.data.normalization import DECLARED_MISSING, normalize_cell, to_labels
from bayescdm.data.tables import has_custom_index
from bayescdm.errors import InputError

# No leading zero, and at most the 15 integer digits that a float stores exactly.
_PLAIN_NUMBER = r"-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][+-][0-9]{1,2})?"


def build_person_data(columns: pd.DataFrame, names: Sequence[str], person_ids: pd.Index) -> pd.DataFrame:
    """Convert raw columns to typed columns with unique names, indexed by ``person_ids``."""
    arrays, name_counts = {}, Counter[str]()
    for name, (_, column) in zip(names, columns.items(), strict=True):
        name_counts[name] += 1
        arrays[name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"] = _convert_column(
            column
        ).array
    return pd.DataFrame(arrays, index=person_ids)


def align_person_data(person_data: pd.DataFrame | None, person_ids: pd.Index) -> pd.DataFrame:
    """Index a table by ``person_ids``: by its own index, or in row order if it has the default index."""
    if person_data is None:
        return pd.DataFrame(index=person_ids)
    is_in_row_order = person_data.index.equals(person_ids) or not has_custom_index(person_data)
    if is_in_row_order and len(person_data) == len(person_ids):
        return person_data.set_axis(person_ids)
    if is_in_row_order or not person_data.index.is_unique or not person_ids.isin(person_data.index).all():
        raise InputError(
            f"person_data has {len(person_data):,} rows, but needs one for each of the {len(person_ids):,} "
            "persons, indexed by id or in row order."
        )
    return person_data.reindex(person_ids)


def carry_constant_values(person_data: pd.DataFrame, person_index: Ints) -> tuple[pd.DataFrame, list[str]]:
    """Fill a person's blank cells in each column that varies within no person. Return those columns too."""
    carried = {}
    for name, column in person_data.items():
        codes, values = pd.factorize(column)
        is_filled = np.array([*(bool(normalize_cell(value)) for value in values.tolist()), False])[codes]
        source_row = np.full(person_index.max() + 1, -1)
        source_row[person_index[is_filled]] = np.flatnonzero(is_filled)
        rows = np.where(source_row[person_index] < 0, np.arange(len(codes)), source_row[person_index])
        if (codes[rows] == codes)[is_filled].all() and (is_filled[rows] != is_filled).any():
            filled = column.iloc[rows]
            if filled.dtype.kind == "f" and (filled % 1 == 0).all() and filled.abs().max() < 2**53:
                filled = filled.astype("int64")  # only the blanks had made them floats
            carried[str(name)] = filled.array
    return person_data.assign(**carried), list(carried)


def _convert_column(column: pd.Series) -> pd.Series:
    """Convert text to numbers if that loses nothing. Columns of other types are unchanged."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical and DECLARED_MISSING not in column.cat.categories:
        return column
    if not (is_categorical or column.dtype == object or pd.api.types.is_string_dtype(column)):
        return column
    labels = to_labels(column).replace(DECLARED_MISSING, "")
    is_numeric = labels.str.fullmatch(_PLAIN_NUMBER)
    if is_numeric.any() and not any(map(normalize_cell, labels[~is_numeric].unique())):
        has_fractions = not is_numeric.all() or labels.str.contains("[.eE]").any()
        return labels.where(is_numeric).astype("float64" if has_fractions else "int64")
    return labels.mask(labels == "")
