"""The roles of a wide table's columns: ids, weights, items, or person data."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from bayescdm.data import patterns
from bayescdm.data.normalization import (
    DECLARED_MISSING,
    find_closest_name,
    format_quoted_list,
    is_named_like,
    match_names,
    normalize_cell,
    normalize_name,
    to_label,
)
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.response_parsing.ids import is_id_like
from bayescdm.data.tables import find_column, find_nonempty_rows
from bayescdm.errors import InputError, Option

_N_SAMPLE_ROWS = 2_000  # rows from which a column's role is inferred
_N_PREVIEW_ROWS = 250  # rows that distinguish a column of responses from a column of names
_SCORE_SUFFIX = " [Score]"  # Google Forms exports each question's answer, and its score under this suffix
LONG_OPTION = Option("long", ("person", "item", "score"))


@dataclass(frozen=True)
class WideTable:
    """A table with one row per person, and the column roles that are known before items are matched.

    Parameters
    ----------
    table : DataFrame
        The cells.
    id_column, weight_column, occasion_column : int, optional
        The indices of the ids, of the weights and of the occasions.
    person_columns : tuple of int
        The indices of other columns that are known not to be items.
    design_columns : dict
        The indices of the columns that state a survey design, by keyword.
    dropped_columns : tuple of str
        The names of a long table's columns that vary within persons.
    dropped_rows : tuple of str
        The labels of a long table's summary rows.
    is_pivoted : bool
        Whether the input was a long table.
    inferences : dict
        The printed description of each inference so far, by title.
    """

    table: pd.DataFrame
    id_column: int | None = None
    weight_column: int | None = None
    occasion_column: int | None = None
    person_columns: tuple[int, ...] = ()
    design_columns: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dropped_columns: tuple[str, ...] = ()
    dropped_rows: tuple[str, ...] = ()
    is_pivoted: bool = False
    inferences: Mapping[str, str] = field(default_factory=dict)

    @property
    def occasion_columns(self) -> list[int]:
        """The index of the occasions, in a list that is empty without them."""
        return [] if self.occasion_column is None else [self.occasion_column]

    @property
    def unassigned_columns(self) -> list[int]:
        """The indices of the columns that could be items."""
        assigned = {self.id_column, self.weight_column, self.occasion_column, *self.person_columns}.union(
            *self.design_columns.values()
        )
        return [index for index in range(self.table.shape[1]) if index not in assigned]


def assign_named_columns(
    table: pd.DataFrame, id: Any, weights: Any, occasion_column: int | None
) -> WideTable:
    """Find the columns that ``id`` and ``weights`` name."""
    is_column = id is not None and not isinstance(id, bool) and id not in table.index.names
    return WideTable(
        table,
        id_column=find_column(table, id, "id") if is_column else None,
        weight_column=find_column(table, weights, "weights") if isinstance(weights, str | int) else None,
        occasion_column=occasion_column,
    )


def list_item_candidates(wide: WideTable, ignored: Collection[str]) -> list[str]:
    """Return the names of the columns that could be the items of a Q-matrix that names none."""
    preview = wide.table.iloc[:_N_PREVIEW_ROWS]
    return [
        name
        for index in wide.unassigned_columns
        if not is_id_header(name := preview.columns[index])
        and name not in ignored
        and is_item_candidate(sample_tokens(preview.iloc[:, index]))
    ]


def assign_items_by_position(
    wide: WideTable, q: QMatrix, ignored: Collection[str], *, from_file: bool, renumber: bool
) -> WideTable:
    """Name the columns of a table without a header after the Q-matrix's items, in order."""
    table = wide.table
    person_columns = [index for index in wide.unassigned_columns if str(index) in ignored]
    columns = [index for index in wide.unassigned_columns if index not in person_columns]
    id_column = wide.id_column
    is_last_column_extra = len(columns) > len(q.items) and columns[-1] == table.shape[1] - 1
    if is_last_column_extra and from_file and not find_nonempty_rows(table.iloc[:, -1:]).any():
        table = table.iloc[:, : columns.pop()]  # a trailing delimiter
    if from_file and not renumber and id_column is None and len(columns) == len(q.items) + 1:
        scores = {str(score) for score in range(q.max_scores.max() + 1)}
        candidates = [
            index
            for index in columns
            if is_id_like(table.iloc[:, index]) and not set(sample_tokens(table.iloc[:, index])) <= scores
        ]
        if len(candidates) == 1:
            id_column = columns.pop(columns.index(candidates[0]))
    if len(columns) != len(q.items):
        raise InputError(
            f"The responses have {len(columns)} unnamed columns, and the Q-matrix has {len(q.items)} items. "
            "Provide one column per item in the Q-matrix's order, or a header of item names. ",
            Option("id"),
            " and ",
            Option("ignore"),
            " select other columns by index, from 0. If a file's first row is a header, pass ",
            Option("header", True),
            " or ",
            Option("q_header", True),
            ".",
        )
    item_by_column = dict(zip(columns, q.items, strict=True))
    return replace(
        wide,
        table=table.set_axis([item_by_column.get(index, "") for index in range(table.shape[1])], axis=1),
        id_column=id_column,
        person_columns=tuple(person_columns),
    )


def match_item_columns(
    wide: WideTable, q: QMatrix, keyed_items: Collection[str], *, allow_subset: bool
) -> dict[int, int]:
    """Map the index of each item that has a column to that column's index."""
    header, candidates = list(wide.table.columns), wide.unassigned_columns
    column_by_item: dict[int, int] = {}
    for column, item in zip(candidates, match_names([header[i] for i in candidates], q.items), strict=True):
        if item in column_by_item:
            raise InputError(
                f"{header[column_by_item[item]]!r} and {header[column]!r} in the responses are both item "
                f"{q.items[item]!r}. Use one name for each item, and one column in a wide table."
            )
        if item is not None:
            column_by_item[item] = column
    score_columns = [
        i for i in candidates if header[i].endswith(_SCORE_SUFFIX) and i not in column_by_item.values()
    ]
    questions = [header[index].removesuffix(_SCORE_SUFFIX) for index in score_columns]
    for column, item in zip(score_columns, match_names(questions, q.items), strict=True):
        if item is not None and q.items[item] not in keyed_items:
            column_by_item[item] = column
    absent_items = [item for index, item in enumerate(q.items) if index not in column_by_item]
    if not column_by_item or (absent_items and not allow_subset):
        extra_names = [header[index] for index in sorted(set(candidates) - set(column_by_item.values()))]
        raise _build_absent_item_error(absent_items, extra_names, has_match=bool(column_by_item))
    return dict(sorted(column_by_item.items()))


def is_answer_column(name: str, item_headers: Collection[str]) -> bool:
    """Return whether a column contains the answers whose scores are in an item's column."""
    return name + _SCORE_SUFFIX in item_headers


def is_id_header(name: str) -> bool:
    """Return whether a header denotes ids, or is the empty header of row names."""
    return not name or is_named_like(name, patterns.PERSON_HEADER)


def is_score_column(tokens: list[str], valid_tokens: set[str]) -> bool:
    """Return whether most of a column's non-missing cells are valid responses."""
    return sum(token in valid_tokens for token in tokens) > len(tokens) / 2


def is_item_candidate(tokens: list[str]) -> bool:
    """Return whether a column could be an item of any test, unlike a column of names or long numbers."""
    return sum(len(token) <= 2 or token in ("true", "false", "yes") for token in tokens) >= len(tokens) / 2


def sample_tokens(column: pd.Series) -> list[str]:
    """Return the normalized tokens of the first non-missing cells."""
    cells = column[column.notna() & ~column.isin(["", DECLARED_MISSING])].iloc[:_N_SAMPLE_ROWS]
    labels = [to_label(cell) for cell in cells.tolist()]
    token_by_label = {label: normalize_cell(label) for label in set(labels)}
    return [token for label in labels if (token := token_by_label[label])]


def validate_extra_columns(
    score_columns: list[str], absent_items: list[str], q: QMatrix, *, is_long: bool
) -> None:
    """Reject an extra column of scores that is named like an item: it is an error, not a covariate."""
    item_patterns = {_mask_numbers(item) for item in q.items}
    for name in score_columns:
        same_numbers = (
            item for item in absent_items if _extract_numbers(name) == _extract_numbers(item) != []
        )
        intended_item = next(same_numbers, None) or find_closest_name(name, absent_items)
        if intended_item or is_long or _mask_numbers(name) in item_patterns:
            remedy = f"Rename it if it is {intended_item!r}" if intended_item else "Add it to the Q-matrix"
            raise InputError(
                f"The responses have scores under {name!r}, which is not an item of the Q-matrix. {remedy}, "
                "or exclude it with ",
                Option("ignore", [name]),
                " (",
                Option("ignore", True),
                " excludes every extra column).",
            )
    if absent_items and score_columns:
        warnings.warn(
            f"{format_quoted_list(score_columns)} could be scores but matched no item, and "
            f"{format_quoted_list(absent_items)} had no column. Rename any that is an item, or pass the "
            "others to the ignore option.",
            stacklevel=2,
        )


def _extract_numbers(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def _mask_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", normalize_name(name))


def _build_absent_item_error(
    absent_items: list[str], extra_names: list[str], *, has_match: bool
) -> InputError:
    problem = f"The responses have no column for item {format_quoted_list(absent_items)}."
    if not has_match:
        return InputError(
            f"{problem} They have {format_quoted_list(extra_names)}. Use the Q-matrix's item names. If the "
            "first row contains responses, pass ",
            Option("header", False),
            ". For a long table, pass its column names, as in ",
            LONG_OPTION,
            "; ",
            Option("long", False),
            " disables that layout.",
        )
    if closest := find_closest_name(absent_items[0], extra_names):
        return InputError(f"{problem} If {closest!r} is {absent_items[0]!r}, use one name in both tables.")
    return InputError(
        f"{problem} Add a column (empty if the item was not administered), or delete it from the Q-matrix."
    )
