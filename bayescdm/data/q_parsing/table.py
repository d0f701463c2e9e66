"""The cells of a Q-matrix table: its header, orientation, and item and step columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayescdm.arrays import Bools
from bayescdm.data import limits, patterns
from bayescdm.data.formats.header import Rows, find_header_row
from bayescdm.data.normalization import (
    find_matching_names,
    is_named_like,
    is_running_number,
    match_names,
    normalize_cell,
    normalize_name,
    to_label,
    to_labels,
)
from bayescdm.data.tables import has_custom_index, has_header
from bayescdm.errors import InputError

_CHECK_MARKS = (
    "\N{CHECK MARK}\N{HEAVY CHECK MARK}\N{WHITE HEAVY CHECK MARK}\N{SQUARE ROOT}\N{BULLET}\N{BLACK CIRCLE}"
)
# Each notation has its tokens for "required", then its tokens for "not required".
NOTATIONS = {
    "1 and 0": ({"1"}, {"0"}),
    "true and false": ({"true"}, {"false"}),
    "yes and no": ({"yes", "y"}, {"no", "n"}),
    "check marks": ({"x", "\N{MULTIPLICATION SIGN}", *_CHECK_MARKS}, set[str]()),
}
TRUE_TOKENS = frozenset(token for tokens, _ in NOTATIONS.values() for token in tokens)
FALSE_TOKENS = frozenset(token for _, tokens in NOTATIONS.values() for token in tokens)
BOOLEAN_TOKENS = TRUE_TOKENS | FALSE_TOKENS | {""}

_ATTRIBUTE_HEADER = r"(attribute|skill)s?(id|name)?"
_ITEM_TEXT_HEADER = r"question|task"  # these head either the names or the wording of the items


@dataclass(frozen=True)
class QTable:
    """A Q-matrix table as text.

    Parameters
    ----------
    header : list of str
        The column names.
    labels : (R, C) object array
        The cells as typed.
    has_header : bool
        False if the column names were generated.
    """

    header: list[str]
    labels: NDArray[np.object_]
    has_header: bool = True

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Convert a loaded table. A custom index becomes the first columns, and empty rows are dropped."""
        header = list(frame.columns) if has_header(frame) else _generate_header(frame)
        is_generated = not has_header(frame)
        if has_custom_index(frame):
            header = [*map(to_label, frame.index.names), *header]
            frame = frame.reset_index(allow_duplicates=True)
        _validate_item_count(frame, header)
        labels = np.frompyfunc(to_label, 1, 1)(frame.to_numpy(dtype=object))
        if not (labels := labels[(labels != "").any(axis=1)]).size:
            raise InputError("The Q-matrix is empty. It needs one row per item and one column per attribute.")
        return cls(header, labels, not is_generated)

    @cached_property
    def tokens(self) -> NDArray[np.object_]:
        """The normalized cells."""
        index, labels = pd.factorize(self.labels.ravel())
        # An emoji's variation selector does not change its meaning.
        tokens = np.array([normalize_cell(label).removesuffix("\ufe0f") for label in labels], dtype=object)
        return tokens[index].reshape(self.labels.shape)

    @cached_property
    def is_boolean(self) -> Bools:
        """Whether each cell is empty or a token of some notation."""
        return pd.Index(self.tokens.ravel(), dtype=object).isin(BOOLEAN_TOKENS).reshape(self.labels.shape)

    @cached_property
    def step_column(self) -> int | None:
        """The index of the column of step numbers."""
        return next(iter(find_matching_names(self.header, patterns.STEP_HEADER)), None)

    def collect_names(self) -> set[str]:
        """Return the normalized names that could be items, in either orientation."""
        columns = [
            index
            for index in np.flatnonzero(~self.is_boolean.all(axis=0)).tolist()
            if index != self.step_column
        ] + find_matching_names(self.header[:1], patterns.ITEM_HEADER)
        return set(map(normalize_name, {*self.header, *self.labels[:, columns].ravel()})) - {""}

    def is_transposed(self, response_columns: Sequence[str]) -> bool:
        """Return whether the table has one column per item."""
        if len(self.header) < 2 or (self.header[0] and self.is_boolean[:, 0].all()):
            return False
        header_match = _compute_match_rate(self.header[1:], response_columns)
        column_match = _compute_match_rate(self.labels[:, 0].tolist(), response_columns)
        if find_matching_names(self.header[1:], patterns.ITEM_HEADER) or column_match > header_match:
            return False
        return header_match > max(column_match, 0.5) or is_named_like(self.header[0], _ATTRIBUTE_HEADER)

    def transpose(self) -> Self:
        """Return the table with one row per item."""
        labels = np.vstack([np.array(self.header[1:], dtype=object), self.labels[:, 1:]]).T
        return type(self)(["item", *self.labels[:, 0]], labels)

    def find_item_column(self, response_columns: Sequence[str]) -> int | None:
        """Return the index of the column of item names, or None if the table names no items."""
        header, is_boolean = self.header, self.is_boolean
        named = find_matching_names(header, patterns.ITEM_HEADER)
        # A Boolean column with one invalid value is still an attribute, not a column of names.
        has_names = ~is_boolean.all(axis=0) & (
            (is_boolean.mean(axis=0) <= 0.5) | (self.step_column is not None)
        )
        starts_with_counter = is_running_number(self.labels[:, 0].tolist())
        has_names[0] |= not header[0] or 0 in named or (starts_with_counter and not is_boolean[:, 0].all())
        has_names[named] |= ~is_boolean[:, named].all(axis=0)
        candidates = [index for index in np.flatnonzero(has_names).tolist() if index != self.step_column]
        rates = [
            _compute_match_rate(self.labels[:, index].tolist(), response_columns) for index in candidates
        ]
        if max(rates, default=0) > 0.5:
            candidates = [index for index, rate in zip(candidates, rates, strict=True) if rate == max(rates)]
        else:
            follows_row_names = not header[0] and starts_with_counter
            candidates = [index for index in candidates if index in named or index <= follows_row_names]

        def rank_column(index: int) -> tuple[bool, bool, bool]:
            is_counter = is_running_number(self.labels[:, index].tolist())
            is_item_text = is_named_like(header[index], _ITEM_TEXT_HEADER)
            return index in named and not is_item_text, not is_counter, not is_item_text

        return max(candidates, key=rank_column, default=None)


def find_q_header(rows: Rows, header: bool | None) -> int | None:
    """Return the index of a Q-matrix's header row, or None if its first row contains requirements."""
    index = find_header_row(rows)
    if header is not None:
        return index if header else None
    first, *others = rows[index] or [""]
    tokens = {normalize_cell(cell) for cell in others} - {""}
    is_flag = normalize_cell(first) in ("0", "1", "true", "false") or (not first and tokens == {"1"})
    is_item = bool(first and tokens) and not is_named_like(
        first, f"{patterns.ITEM_HEADER}|{_ATTRIBUTE_HEADER}"
    )
    # A header with an unnamed column can be narrower than the first row of requirements.
    is_below_header = any(
        sum(map(bool, row)) > max(1, len(rows[index]) / 2)
        for row in rows[:index]
        if not {"0", "1"} & set(row)
    )
    is_data = tokens <= {"0", "1", "true", "false"} and (is_flag or is_item)
    return None if is_data and not is_below_header else index


def _generate_header(frame: pd.DataFrame) -> list[str]:
    """Name the attributes A1, A2, ..., after a first column of item names if there is one."""
    header: list[str] = []
    if frame.size and isinstance(frame.iloc[0, 0], str):
        tokens = [normalize_cell(cell) for cell in frame[0].iloc[: limits.MAX_ITEMS]]
        n_boolean = sum(token in BOOLEAN_TOKENS for token in tokens)
        if n_boolean < len(tokens) and is_running_number(tokens):
            header = [""]
        elif n_boolean <= len(tokens) / 2:
            header = ["item"]
    return header + [f"A{k + 1}" for k in range(frame.shape[1] - len(header))]


def _validate_item_count(frame: pd.DataFrame, header: list[str]) -> None:
    """Apply the item limit before any per-cell work, and before the responses are read."""
    # This many columns are the items of a transposed matrix, after one column of attribute names.
    limits.require_at_most(len(set(header)) - 1, limits.MAX_ITEMS, "items", "Analyze subsets of the items.")
    if len(frame) > limits.MAX_ITEMS:
        column = next(iter(find_matching_names(header, patterns.ITEM_HEADER)), 0)
        names = to_labels(frame.iloc[:, column]).unique()
        is_unnamed = len(names) <= len(BOOLEAN_TOKENS) and set(map(normalize_cell, names)) <= BOOLEAN_TOKENS
        n_items = len(frame) if is_unnamed else int((names != "").sum())
        limits.require_at_most(n_items, limits.MAX_ITEMS, "items", "Analyze subsets of the items.")


def _compute_match_rate(names: Sequence[str], response_columns: Sequence[str]) -> float:
    distinct_names = set(names) - {""}
    if not (distinct_names and response_columns):
        return 0.0
    return float(np.mean([index is not None for index in match_names(distinct_names, response_columns)]))
