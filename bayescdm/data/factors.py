"""Columns of ``person_data`` as levels or as numbers."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.normalization import (
    find_closest_name,
    format_quoted_list,
    is_number,
    match_names,
    normalize_cell,
    sort_naturally,
    to_label,
    to_labels,
)
from bayescdm.data.weights import parse_weights
from bayescdm.errors import InputError
from bayescdm.text import format_count

MIN_LEVEL_SIZE = 5  # persons; the results of a smaller set describe its members


def get_person_column(data: Assessment, name: object) -> pd.Series:
    """Return the column of ``person_data`` that ``name`` matches, under its own name as text."""
    names = list(map(str, data.person_data.columns))
    if not isinstance(name, str):
        raise InputError(
            f"A column of person_data is selected by its name, such as 'gender', not by a "
            f"{type(name).__name__}. Add the values to the responses as a column."
        )
    if (index := match_names([name], names)[0]) is not None:
        return data.person_data.iloc[:, index].rename(names[index])
    closest = find_closest_name(name, names)
    if closest:
        remedy = f"Did you mean {closest!r}?"
    elif names:
        remedy = f"They have {format_quoted_list(names, 12)}."
    else:
        remedy = "They have no columns beside items and ids."
    raise InputError(f"The data have no person column {name!r}. {remedy}")


def _tokenize_column(column: pd.Series) -> tuple[Ints, list[str]]:
    """Return each cell's index among the distinct labels, and those labels."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, list(map(to_label, values.tolist()))


def _to_level_key(label: str) -> str:
    """Levels that differ only in letter case or spacing are one. A missing value has the key ""."""
    return " ".join(label.casefold().split()) if normalize_cell(label) else ""


def find_missing_values(column: pd.Series) -> Bools:
    """Return which cells are blank, or have a marker such as NA."""
    if pd.api.types.is_numeric_dtype(column):
        return column.isna().to_numpy()
    codes, labels = _tokenize_column(column)
    return np.array([not normalize_cell(label) for label in labels], bool)[codes]


def require_complete(column: pd.Series) -> None:
    """Raise `InputError`, naming the persons, if ``column`` has a missing value."""
    if (is_missing := find_missing_values(column)).any():
        raise InputError(
            f"{column.name!r} is missing for {format_count(int(is_missing.sum()), 'person')}: "
            f"{format_quoted_list(column.index[is_missing])}. Fill in a value or a level such as 'unknown', "
            "or remove these persons."
        )


def parse_numeric_column(column: pd.Series) -> Floats | None:
    """Return the numbers of a complete column, or None if its cells are labels, as 'girl' and '007' are."""
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return None
    if pd.api.types.is_datetime64_any_dtype(column):
        raise InputError(f"{column.name!r} contains dates. Convert them to numbers, such as ages in years.")
    if not pd.api.types.is_numeric_dtype(column):
        labels = to_labels(column)
        is_numeric = labels.map(lambda label: is_number(normalize_cell(label)))
        if is_numeric.mean() < 0.5 or labels.str.match(r"0\d").any():
            return None
    try:
        numbers = parse_weights(column)
    except InputError:
        raise InputError(
            f"The numbers in {column.name!r} could contain decimal commas or thousands separators. Format "
            "the column with neither."
        ) from None
    if len(invalid := column[~np.isfinite(numbers)]):
        raise InputError(
            f"{column.name!r} is numeric, but person {str(invalid.index[0])!r} has {str(invalid.iloc[0])!r}. "
            "Correct the value, or make the column categorical."
        )
    return numbers


def _order_levels(column: pd.Series, labels: Iterable[str]) -> list[str]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return sorted(labels, key=to_labels(column.cat.categories.to_series()).tolist().index)
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return sorted(labels, key=float)
    label_by_key = {_to_level_key(label): label for label in labels}
    return [label_by_key[key] for key in sort_naturally(label_by_key)]


class Factor(NamedTuple):
    """A column's levels, in the order of its categories or else sorted, and their numbers of persons."""

    column: str
    levels: tuple[str, ...]
    sizes: tuple[int, ...]

    @classmethod
    def from_column(cls, column: pd.Series) -> Self:
        """Find the levels of a column without missing values. Each takes its most frequent spelling."""
        require_complete(column)
        codes, labels = _tokenize_column(column)
        counts, label_by_key, size_by_key = np.bincount(codes), dict[str, str](), dict[str, int]()
        for index in np.argsort(-counts, kind="stable"):
            key = _to_level_key(labels[index])
            label_by_key.setdefault(key, labels[index])
            size_by_key[key] = size_by_key.get(key, 0) + int(counts[index])
        levels = _order_levels(column, label_by_key.values())
        return cls(
            str(column.name), tuple(levels), tuple(size_by_key[_to_level_key(level)] for level in levels)
        )

    def encode_column(self, column: pd.Series) -> Ints:
        """Return each person's index in ``levels``."""
        require_complete(column)
        codes, labels = _tokenize_column(column)
        keys = pd.Index(list(map(_to_level_key, self.levels)))
        index = keys.get_indexer(pd.Index(list(map(_to_level_key, labels))))[codes]
        if len(unknown := column[index < 0]):
            raise InputError(
                f"Person {str(unknown.index[0])!r} has {str(unknown.iloc[0])!r} in {self.column!r}, but the "
                f"fit knows only {format_quoted_list(self.levels)}. Correct the value, or score with the "
                "whole population's distribution, which is the default."
            )
        return index.astype(np.int64)

    def require_min_size(self) -> None:
        """Raise `InputError` unless there are several levels, each with ``MIN_LEVEL_SIZE`` persons."""
        if len(self.levels) < 2:
            raise InputError(f"Every person has the same value in {self.column!r}. Leave that column out.")
        small = [level for level, size in zip(self.levels, self.sizes, strict=True) if size < MIN_LEVEL_SIZE]
        if small:
            raise InputError(
                f"{self.column!r} has fewer than {MIN_LEVEL_SIZE} persons at "
                f"{format_count(len(small), 'level')}: {format_quoted_list(small)}. Correct any misspelling, "
                "or merge small levels. Many small sets, such as classes, are clusters: pass cluster=."
            )
