"""The occasion of each row, and the links between the rows of one person."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescdm.arrays import Ints
from bayescdm.data.normalization import (
    DECLARED_MISSING,
    find_closest_name,
    format_quoted_list,
    is_number,
    match_names,
    normalize_cell,
    normalize_name,
    to_label,
    to_labels,
)
from bayescdm.data.occasion_order import sort_occasions
from bayescdm.data.occasions import Occasions
from bayescdm.data.response_parsing.ids import merge_id_variants
from bayescdm.data.tables import find_column
from bayescdm.errors import InputError, Option

DEFAULT_COLUMN = "occasion"


class RowOccasions(NamedTuple):
    """The occasions, and each row's index in their labels."""

    occasions: Occasions
    codes: Ints


def find_occasion_column(table: pd.DataFrame, occasion: Any) -> int | None:
    """Return the index of the column that ``occasion`` names. It may be the `Occasions` of a fit."""
    if occasion is None:
        return None
    if not isinstance(occasion, Occasions):
        return find_column(table, occasion, "occasion")
    for name in occasion.column, DEFAULT_COLUMN:
        if match_names([name], list(map(to_label, table.columns))) != [None]:
            return find_column(table, name, "occasion")
    raise InputError(
        f"The fit has the occasions {format_quoted_list(occasion.labels)}, but the responses have no column "
        f"{occasion.column!r}. Add it, name another with ",
        Option("occasion"),
        f", or label the table, as in {{{occasion.labels[-1]!r}: responses}} (on the command line, "
        f"{occasion.labels[-1]}=FILE).",
    )


def move_index_to_columns(table: pd.DataFrame, occasion: Any) -> pd.DataFrame:
    """Make an index level of occasions a column, and drop an unnamed integer index, which holds no ids."""
    names = [occasion.column, DEFAULT_COLUMN] if isinstance(occasion, Occasions) else [occasion]
    for name in names:
        if name in table.index.names and name not in table.columns:
            table = table.reset_index(name)
    is_positional = not any(table.index.names) and pd.api.types.is_integer_dtype(table.index)
    return table.reset_index(drop=True) if is_positional else table


def factorize_occasions(cells: pd.Series) -> tuple[Ints, list[str]]:
    """Return each cell's index among the distinct occasions, or -1 if it is blank, and their labels."""
    cell_index, values = pd.factorize(to_labels(cells) if cells.dtype == object else cells)
    labels = list(map(_to_occasion_label, values.tolist()))
    keys = pd.Series([_to_occasion_key(label) or None for label in labels], dtype=object)
    key_index = pd.factorize(keys)[0]
    first_spellings = np.flatnonzero(~keys.duplicated() & keys.notna())
    return np.append(key_index, -1)[cell_index], [labels[index] for index in first_spellings]


def reject_blank_occasions(codes: Ints, row_numbers: Ints, column: str) -> None:
    """Raise `InputError` if `factorize_occasions` found a blank cell."""
    if (codes < 0).any():
        raise InputError(
            f"Row {row_numbers[codes.argmin()]} of the responses has no occasion in column {column!r}. Add "
            "it, or delete the row."
        )


def parse_occasions(cells: pd.Series, row_numbers: Ints, arguments: Mapping[str, Any]) -> RowOccasions:
    """Put the occasions of a column in order, or match them to those of a fit."""
    column, known = to_label(cells.name) or DEFAULT_COLUMN, arguments.get("occasion")
    codes, labels = factorize_occasions(cells)
    reject_blank_occasions(codes, row_numbers, column)
    if isinstance(known, Occasions):
        index = _match_labels(labels, known.labels, ["the fit has only"], ["Use the fit's labels."])
        return RowOccasions(known, index[codes])
    order = arguments.get("occasion_order") or _infer_order(cells, labels, column)
    rank = _match_labels(
        labels, order, [Option("occasion_order"), " lists only"], ["Correct the value, or list it."]
    )
    used, index = np.unique(rank, return_inverse=True)
    return RowOccasions(Occasions(column, tuple(order[i] for i in used)), index[codes])


def parse_occasion_labels(values: Any, subject: str | Option) -> list[str]:
    """Validate a sequence of labels that the caller gave."""
    if isinstance(values, str | set | frozenset) or np.ndim(np.array(values, dtype=object)) != 1:
        raise InputError(subject, f" is {values!r}, but must be a list of labels in the order of time.")
    labels = list(map(_to_occasion_label, values))
    if not labels or len(set(map(_to_occasion_key, labels)) - {""}) < len(labels):
        raise InputError(subject, f" is {labels!r}, but must have distinct labels that are not blank.")
    return labels


def link_ids(ids: pd.Index, occasion_index: Ints, merge_ids: bool | None) -> tuple[pd.Index, dict[str, str]]:
    """Give each person's rows one id, and describe any merge.

    Spreadsheets turn 007 into 7, so equal numbers are one person unless they share an occasion.
    """
    if pd.api.types.is_numeric_dtype(ids) or ids.nlevels > 1:
        return ids, {}
    codes, labels = pd.factorize(to_labels(ids.to_series()))
    person_index, merged = merge_id_variants(labels, merge_ids is not False)
    has_variants = np.bincount(person_index)[person_index] > 1
    if merge_ids is None and has_variants.any():
        spellings = pd.DataFrame({"label": codes, "occasion": occasion_index}).drop_duplicates()
        shares_occasion = spellings.assign(label=person_index[spellings["label"]]).duplicated().any()
        if shares_occasion or not all(map(is_number, labels[has_variants])):
            merge_id_variants(labels, None)  # raises the error that asks for merge_ids=
    examples = labels[person_index == person_index[has_variants.argmax()]]
    inferences = {"Merged ids": f"such as {format_quoted_list(examples)}"} if has_variants.any() else {}
    return merged[person_index[codes]].rename(ids.name), inferences


def _to_occasion_label(cell: Any) -> str:
    token = normalize_cell(cell)
    if not token or token == DECLARED_MISSING:
        return ""
    return token if is_number(token) else re.sub(r"[ T]00:00:00$", "", to_label(cell))


def _to_occasion_key(label: str) -> str:
    """Labels that differ only in letter case, spacing or a hyphen between letters are one occasion."""
    return re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", "", normalize_name(label))


def _match_labels(
    labels: Sequence[str], valid: Sequence[str], source: list[str | Option], remedy: list[str]
) -> Ints:
    index = pd.Index(list(map(_to_occasion_key, valid))).get_indexer(pd.Index(map(_to_occasion_key, labels)))
    if (index < 0).any():
        label = labels[int(index.argmin())]
        closest = find_closest_name(label, valid)
        raise InputError(
            f"The responses have the occasion {label!r}, but ",
            *source,
            f" {format_quoted_list(valid, 12)}. ",
            *([f"Did you mean {closest!r}? "] if closest else []),
            *remedy,
        )
    return index.astype(np.int64)


def _infer_order(cells: pd.Series, labels: list[str], column: str) -> list[str]:
    order = sort_occasions(labels)
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        categories = factorize_occasions(cells.cat.remove_unused_categories().cat.categories.to_series())[1]
        # pandas and R sort the categories alphabetically unless they are listed.
        is_default = categories in (sorted(categories), sorted(categories, key=str.casefold))
        order = None if is_default and order not in (None, categories) else categories
    if order is None:
        raise InputError(
            f"The order in time of the occasions {format_quoted_list(labels, 12)} in column {column!r} is "
            "unknown. List them from first to last, as in ",
            Option("occasion_order", labels[:12]),
            ".",
        )
    return order
