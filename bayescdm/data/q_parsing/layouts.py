"""Extraction of items, steps and requirements from any layout of a Q-matrix."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Ints
from bayescdm.data import patterns
from bayescdm.data.normalization import (
    find_matching_names,
    format_quoted_list,
    is_running_number,
    match_names,
    sort_naturally,
)
from bayescdm.data.q_parsing.attributes import parse_requirements, select_attribute_columns
from bayescdm.data.q_parsing.levels import expand_levels
from bayescdm.data.q_parsing.lists import expand_skill_lists, find_skill_columns
from bayescdm.data.q_parsing.table import TRUE_TOKENS, QTable
from bayescdm.data.tables import find_column
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list


class QFields(NamedTuple):
    """The fields of a `QMatrix` before validation, and what else its table implied."""

    items: tuple[str, ...]
    attributes: tuple[str, ...]
    step_item: Ints
    required: Bools
    has_item_names: bool
    answers: dict[int, str]  # by item index, from a key column
    inferences: list[str]


def parse_q_table(
    table: QTable, response_columns: Sequence[str], attributes: Any = None, levels: Any = None
) -> QFields:
    """Extract the fields of a `QMatrix`. ``attributes`` optionally names the attribute columns."""
    inferences = [] if table.has_header else ["no header"]
    is_list = bool(find_skill_columns(table, None)) if attributes is None and levels is None else False
    if not is_list and table.is_transposed(response_columns):
        table = table.transpose()
        inferences.append("one column per item")
    columns = None if attributes is None else _find_attribute_columns(table, attributes)
    if levels is not None:
        table, columns = expand_levels(table, levels, columns)
    skill_columns = find_skill_columns(table, columns)
    item_column = _find_item_column(table, response_columns, columns or skill_columns)
    answers = _extract_answers(table, item_column, columns or skill_columns)
    if skill_columns:
        if item_column is None:
            raise InputError("The Q-matrix lists skills but names no items. Add a column named 'item'.")
        inferences.append(f"skills listed under {format_quoted_list(table.header[i] for i in skill_columns)}")
        table = expand_skill_lists(table, item_column, skill_columns)
        item_column, columns = 0, list(range(2, len(table.header)))
    if item_column is not None and (total_rows := _find_total_rows(table, item_column)):
        inferences.append(f"ignored row {format_quoted_list(table.labels[total_rows, item_column])}")
        table = QTable(table.header, np.delete(table.labels, total_rows, axis=0))

    header = table.header
    step_column = None if columns and table.step_column in columns else table.step_column
    if item_column is None and step_column is not None:
        raise InputError(f"The Q-matrix has a {header[step_column]!r} column but no item names. Add them.")
    steps = (
        ["1"] * len(table.labels) if step_column is None else [s or "1" for s in table.tokens[:, step_column]]
    )
    names = _extract_row_names(table, item_column, steps)
    others = [i for i, name in enumerate(header) if i not in (item_column, step_column) and (name or i > 0)]
    columns = columns or select_attribute_columns(table, others)
    if ignored := [header[index] for index in others if index not in columns]:
        inferences.append(f"ignored {format_quoted_list(ignored)}")
    step_item, items = pd.factorize(np.array(names, dtype=object))[0], tuple(dict.fromkeys(names))
    order = _sort_steps(items, step_item, steps, None if step_column is None else header[step_column])
    # Row names from R or pandas, and the Item column of R GDINA's Qc-matrix, are only a running number.
    is_unnamed = item_column is None or (
        is_running_number(items) and bool(not header[item_column] or find_matching_names(header, "cat"))
    )
    return QFields(
        items=items,
        attributes=tuple(header[index] for index in columns),
        step_item=step_item[order],
        required=parse_requirements(table, columns, names)[order],
        has_item_names=not is_unnamed,
        answers={index: answers[item] for index, item in enumerate(items) if item in answers},
        inferences=inferences,
    )


def pair_unnamed_items(items: tuple[str, ...], names: Sequence[str], *, is_ordered: bool) -> tuple[str, ...]:
    """Name a Q-matrix's unnamed items after the responses' items, if only one pairing is sensible.

    ``is_ordered`` is true for the columns of a wide table, and false for the item labels of a long table.
    """
    if not names or None not in match_names(items, names):
        return items
    remedy = ("Add the item names as its first column, or list them in row order in ", Option("q_items"), ".")
    if len(names) != len(items):
        hint: list[str | Option] = (
            ["Exclude other columns with ", Option("ignore"), ". "] if len(names) > len(items) else []
        )
        if len(items) == len(names) + 1:
            hint = ["If its first row is a header, pass ", Option("q_header", True), ". "]
        raise InputError(
            f"The Q-matrix does not name its {len(items)} items, and the responses have {len(names)} that "
            f"could be items ({format_quoted_list(names)}). ",
            *hint,
            *remedy,
        )
    ordered_names = list(names) if is_ordered else sort_naturally(names)
    numbers = [int(match[1]) for name in ordered_names if (match := re.search(r"(\d+)$", name))]
    is_numbered = len(numbers) == len(names) and is_running_number([str(n) for n in sorted(numbers)])
    if is_numbered and numbers != sorted(numbers):
        raise InputError(
            "The Q-matrix does not name its items, and the responses' items are out of order "
            f"({format_quoted_list(ordered_names)}), so its rows could follow their positions or their "
            "numbers. ",
            *remedy,
        )
    if not (is_ordered or is_numbered or len(names) == 1):
        raise InputError(
            "The Q-matrix does not name its items, and a long table does not order them: its rows could "
            f"follow the sorted names ({format_quoted_list(ordered_names)}) or any other order. ",
            *remedy,
        )
    return tuple(ordered_names)


def _find_attribute_columns(table: QTable, attributes: Any) -> list[int]:
    frame = pd.DataFrame(columns=table.header)
    if not (columns := [find_column(frame, name, "attributes") for name in ensure_list(attributes)]):
        raise InputError(Option("attributes"), " is empty. List at least one column, or omit it.")
    return columns


def _find_item_column(table: QTable, response_columns: Sequence[str], excluded: list[int]) -> int | None:
    if not excluded:
        return table.find_item_column(response_columns)
    if not (columns := [index for index in range(len(table.header)) if index not in excluded]):
        return None
    remainder = QTable([table.header[index] for index in columns], table.labels[:, columns])
    index = remainder.find_item_column(response_columns)
    return None if index is None else columns[index]


def _extract_answers(table: QTable, item_column: int | None, excluded: list[int]) -> dict[str, str]:
    """Return the correct answer of each item that has one in a key column."""
    columns = [
        index
        for index in find_matching_names(table.header, patterns.KEY_HEADER)
        if index not in (item_column, *excluded) and not set(table.tokens[:, index]) <= {"0", "1", "x", ""}
    ]
    if item_column is None or len(columns) != 1:
        return {}
    return dict(table.labels[table.tokens[:, columns[0]] != ""][:, [item_column, columns[0]]].tolist())


def _find_total_rows(table: QTable, item_column: int) -> list[int]:
    """Return the rows that are labelled as a total and contain the column sums of the other rows."""
    total_rows = []
    for row in find_matching_names(table.labels[:, item_column], patterns.STATISTIC_ROW):
        others = np.delete(table.tokens, row, axis=0)
        columns = np.flatnonzero(np.delete(table.is_boolean, row, axis=0).all(axis=0))
        sums = np.isin(others[:, columns], list(TRUE_TOKENS)).sum(axis=0)
        matches = table.tokens[row, columns] == sums.astype(str)
        if len(others) > 1 and matches.any() and (matches | (table.tokens[row, columns] == "")).all():
            total_rows.append(row)
    return total_rows


def _extract_row_names(table: QTable, item_column: int | None, steps: list[str]) -> list[str]:
    if item_column is None:
        return [f"I{j + 1}" for j in range(len(steps))]
    names: list[str] = table.labels[:, item_column].tolist()
    for row, name in enumerate(names):
        if not name and (row == 0 or steps[row] == "1"):
            raise InputError(f"Row {row + 1} of the Q-matrix has no item name. Add one, or delete the row.")
        names[row] = name or names[row - 1]  # an item may be named once for all its steps
    return names


def _sort_steps(items: Sequence[str], step_item: Ints, steps: list[str], step_header: str | None) -> Ints:
    """Return the row order by item and step, and validate each item's step numbers."""
    order = np.lexsort(np.array([[float(step) if step.isdecimal() else 0 for step in steps], step_item]))
    for item, rows in zip(items, np.split(order, np.cumsum(np.bincount(step_item))[:-1]), strict=True):
        if (numbers := [steps[row] for row in rows]) == [str(h + 1) for h in range(len(rows))]:
            continue
        if step_header is None:
            raise InputError(
                f"Item {item!r} has {len(rows)} rows in the Q-matrix. If they list its attributes, merge "
                "them into one row. If they are the steps of a partial-credit item, number them in a "
                "'step' column."
            )
        raise InputError(
            f"The Q-matrix gives item {item!r} the steps {format_quoted_list(numbers)}. Number each item's "
            f"steps 1, 2, ... once each, or rename the column {step_header!r} if it does not contain steps."
        )
    return order
