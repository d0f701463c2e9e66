"""Rows of a response table that are not persons: totals, keys, maxima, extra headers and comments."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayescdm.data import patterns
from bayescdm.data.coding import EMPTY_CELL, INVALID_CELL
from bayescdm.data.normalization import format_quoted_list, is_named_like, to_label, to_labels, to_role_key
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list

_QUALTRICS_ROW = r"importid.*"
_ITEM_METADATA_ROW = f"{patterns.KEY_ROW}|{patterns.MAXIMUM_ROW}|{_QUALTRICS_ROW}"
_EXTREME_ROW = r"max|min"  # also given names
_SURNAMES = ("Key", "Sum", "Mean")
_COMMENT_FEATURES = (r"[:*#=`\N{COPYRIGHT SIGN}]", r"\d.*\s|\s.*\d|\d[-/.]\d+[-/.]\d", r"[^\W\d_]")
_COMMENT_CONTENT = r"[^\W\d_]{4}|\d\d[-/.]\d\d?[-/.]\d\d|```"  # a word, a date or a code fence, unlike "12b"
_MIN_EXTRA_COMMENT_WORDS = 2  # a person's name is seldom this much longer than every other name
_N_SAMPLE_ROWS = 2_000  # rows that show the form of the persons' labels


@dataclass(frozen=True)
class RowLabels:
    """The cells outside the item columns, which identify each row.

    Parameters
    ----------
    ids : Series, optional
        The id cells.
    other_columns : sequence of Series
        The other columns that are not items.
    """

    ids: pd.Series | None
    other_columns: Sequence[pd.Series]

    @cached_property
    def text_columns(self) -> list[pd.Series]:
        """The ids, if any, and the other non-numeric columns, as labels."""
        others = [column for column in self.other_columns if not pd.api.types.is_numeric_dtype(column)]
        return [to_labels(column) for column in (others if self.ids is None else [self.ids, *others])]

    def get_id(self, row: int) -> str:
        """Return a row's id, or "" if it has none."""
        return "" if self.ids is None else to_label(self.ids.iloc[row])

    def get_label(self, row: int) -> str:
        """Return a row's id, or else its first cell with a letter, or else ""."""
        cells = (str(column.iloc[row]) for column in self.text_columns)
        return self.get_id(row) or next((cell for cell in cells if any(map(str.isalpha, cell))), "")


def find_nonperson_rows(
    labels: RowLabels,
    scores: NDArray[np.int8],
    ignore_rows: Any,
    dropped_labels: Collection[str],
    *,
    allow_absent: bool,
) -> dict[int, str]:
    """Return the label of each row that is not a person, by row index.

    ``scores`` is (J, N), with ``EMPTY_CELL`` and ``INVALID_CELL``. ``ignore_rows`` replaces the inference.
    ``dropped_labels`` are those of the rows that were dropped before a long table was pivoted.
    With ``allow_absent``, ``ignore_rows`` may list labels that no row has.
    """
    if ignore_rows is not None:
        listed = set() if ignore_rows is False else set(map(to_label, ensure_list(ignore_rows)))
        return _find_listed_rows(labels, sorted(listed - set(dropped_labels)), allow_absent=allow_absent)
    certain, ambiguous = _classify_labelled_rows(labels, scores)
    ambiguous |= {
        row: label for row, label in _find_comment_rows(labels, scores).items() if row not in certain
    }
    if ambiguous:
        row, label = min(ambiguous.items())
        raise InputError(
            f"Row {row + 1} of the responses ({label[:60]!r}) could be a person, or a summary or comment. "
            "Pass ",
            Option("ignore_rows", sorted({*dropped_labels, *certain.values(), *ambiguous.values()})),
            " to exclude it, or ",
            Option("ignore_rows", sorted({*dropped_labels, *certain.values()}) or False),
            " if it is a person.",
        )
    return certain


def _find_listed_rows(labels: RowLabels, listed: list[str], *, allow_absent: bool) -> dict[int, str]:
    label_by_row = {}
    for position, column in enumerate(labels.text_columns):
        is_id = position == 0 and labels.ids is not None
        for row in np.flatnonzero(column.isin(listed)).tolist():
            # A number selects only an id, because other columns contain numbers by coincidence.
            if is_id or any(map(str.isalpha, column.iloc[row])):
                label_by_row[row] = column.iloc[row]
    if not allow_absent and (unknown := sorted(set(listed) - set(label_by_row.values()))):
        raise InputError(
            Option("ignore_rows"), f" lists {format_quoted_list(unknown)}, but no row has that id or label."
        )
    return label_by_row


def _classify_labelled_rows(
    labels: RowLabels, scores: NDArray[np.int8]
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the rows whose label shows that they are not persons, and those for which it is ambiguous."""
    certain, ambiguous = {}, {}
    for position, column in enumerate(labels.text_columns):
        is_id, header_key = position == 0 and labels.ids is not None, to_role_key(column.name or "")
        pattern = "|".join(
            filter(None, [_ITEM_METADATA_ROW, patterns.STATISTIC_ROW, _EXTREME_ROW, header_key])
        )
        keys = column.str.lower().str.replace(r"[ -/:-@\[-`{-~]+", "", regex=True)  # ASCII punctuation
        rows = np.flatnonzero(keys.str.fullmatch(pattern))
        matches = column.iloc[rows]
        # A label that several rows share is a category, such as the ability level "Average".
        is_category = matches.duplicated(keep=False).to_numpy() & (not is_id)
        for row, label, is_shared in zip(rows.tolist(), matches, is_category, strict=True):
            has_other_id = not is_id and bool(labels.get_id(row))
            is_metadata = is_named_like(label, _ITEM_METADATA_ROW)
            if (is_shared and (has_other_id or labels.ids is None)) or (
                has_other_id and (not is_metadata or label in _SURNAMES)
            ):
                continue
            cells = scores[:, row]
            is_invalid = np.count_nonzero(cells == INVALID_CELL) > np.count_nonzero(cells >= 0)
            if to_role_key(label) == header_key:
                if is_invalid or not (cells >= 0).any():
                    certain[row] = label
            elif is_named_like(label, _EXTREME_ROW):
                if _is_extreme_row(scores, row, label):
                    ambiguous[row] = label
            elif is_invalid or (
                not has_other_id and label not in _SURNAMES and (is_metadata or labels.ids is not None)
            ):
                certain[row] = label
            else:
                ambiguous[row] = label
    return certain, {row: label for row, label in ambiguous.items() if row not in certain}


def _is_extreme_row(scores: NDArray[np.int8], row: int, label: str) -> bool:
    """Return whether a row labelled Max has every item's highest score, or one labelled Min its lowest."""
    if is_named_like(label, "max"):
        return bool((scores[:, row] == scores.max(axis=1)).all() and (scores[:, row] >= 0).all())
    return bool(
        (scores[:, row] == scores.min(axis=1, where=scores >= 0, initial=np.iinfo(np.int8).max)).all()
    )


def _find_comment_rows(labels: RowLabels, scores: NDArray[np.int8]) -> dict[int, str]:
    """Return the rows that have one text cell, unlike any respondent's in that column, and nothing else."""
    is_empty = (scores == EMPTY_CELL).all(axis=0)
    if not is_empty.any() or is_empty.all() or not labels.text_columns:
        return {}
    rows = np.flatnonzero(is_empty)
    cells = np.column_stack([column.iloc[rows].to_numpy(dtype=object) for column in labels.text_columns])
    has_one_cell = (cells != "").sum(axis=1) == 1
    comments = {}
    for position, column in enumerate(labels.text_columns):
        if not (candidates := np.flatnonzero(has_one_cell & (cells[:, position] != ""))).size:
            continue
        others = column[~is_empty].iloc[:_N_SAMPLE_ROWS].tolist()
        max_words = max(len(label.split()) for label in others)
        features = [
            feature for feature in _COMMENT_FEATURES if not any(re.search(feature, label) for label in others)
        ]
        for index in candidates:
            label = cells[index, position]
            is_long = len(label.split()) >= max_words + _MIN_EXTRA_COMMENT_WORDS
            is_atypical = is_long or any(re.search(feature, label) for feature in features)
            if is_atypical and re.search(_COMMENT_CONTENT, label):
                comments[int(rows[index])] = label
    return comments
