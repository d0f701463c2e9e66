"""Diagnosis of cells that are not valid scores. Each remedy fits the observed values."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayescdm.arrays import Ints
from bayescdm.data.coding import INVALID_CELL, Coding, normalize_score
from bayescdm.data.limits import MAX_STEPS_PER_ITEM
from bayescdm.data.normalization import format_quoted_list, is_number, normalize_cell, to_label
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.response_parsing.rows import RowLabels
from bayescdm.errors import InputError, Option

type Message = list[str | Option]

_MIN_RESPONSES_FOR_SCORE_CHECK = 50  # with fewer responses, a valid score can be absent by chance
_MISSING_CODE = re.compile(r"-\d+|[6-9]|9+[5-9]|([5-8])\1+")
_MAX_DENOMINATOR = 12
_ROUNDING_TOLERANCE = 0.0051  # exports round fractions such as 1/3 to two decimals


@dataclass(frozen=True)
class ScoredTable:
    """Raw item columns and their scores.

    Parameters
    ----------
    columns : dict
        The raw cells of each item that has a column, by item index.
    scores : (J, N) int8 array
        The result of `Coding.score_column` for each item.
    q : QMatrix
        The Q-matrix.
    coding : Coding
        The coding that produced the scores.
    """

    columns: Mapping[int, pd.Series]
    scores: NDArray[np.int8]
    q: QMatrix
    coding: Coding

    def get_values(self, item: int) -> set[str]:
        """Return an item's distinct numeric tokens, apart from declared codes."""
        tokens = map(normalize_score, self.columns[item].dropna().unique().tolist())
        return set(filter(is_number, tokens)) - {*self.coding.missing, *self.coding.omitted}


def reject_invalid_rows(
    table: ScoredTable, row_indices: Ints, labels: RowLabels, ignored_labels: Iterable[str]
) -> None:
    """Reject a row whose invalid values occur in no other row, such as totals under an unknown label.

    ``row_indices`` maps the rows of ``table`` to those of ``labels``.
    """
    is_invalid = table.scores == INVALID_CELL
    n_invalid = is_invalid.sum(axis=0)
    if not n_invalid.any() or not (n_invalid == 0).any():
        return
    rows = np.flatnonzero(
        (n_invalid > (table.scores >= 0).sum(axis=0)) & (n_invalid >= min(2, len(table.columns)))
    )
    if not 0 < len(rows) <= max(1, min(len(n_invalid) // 4, 10)):  # many such rows are persons
        return
    is_other = np.isin(np.arange(len(n_invalid)), rows, invert=True)
    for row in rows.tolist():
        items = np.flatnonzero(is_invalid[:, row]).tolist()
        cells = [to_label(table.columns[item].iloc[row]) for item in items]
        tokens = set(map(normalize_cell, cells))
        other_cells = (
            cell for item in items for cell in table.columns[item][is_invalid[item] & is_other].unique()
        )
        sums = table.scores[items].clip(0).sum(axis=1)
        is_total = [*map(normalize_cell, cells)] == sums.astype(str).tolist()
        next_scores = set((table.q.max_scores[items] + 1).astype(str))
        if not is_total and all(_MISSING_CODE.fullmatch(token) or token in next_scores for token in tokens):
            continue  # a person with missing codes or partial credit
        if not tokens.isdisjoint(map(normalize_cell, other_cells)):
            continue
        label = labels.get_label(row_indices[row])
        message: Message = [
            f"Row {row_indices[row] + 1} of the responses ({label[:60]!r}) has the invalid values "
            f"{format_quoted_list(cells, 3)}. If it contains totals, averages or labels, delete it"
        ]
        if label:
            message += [" or pass ", Option("ignore_rows", sorted({*ignored_labels, label}))]
        if len(tokens) == 1 and not is_number(min(tokens)):
            message += [". If it is a person who did not respond, pass ", Option("missing", cells[0])]
        raise InputError(*message, ".")


def reject_invalid_cells(table: ScoredTable, person_ids: pd.Index, *, has_occasions: bool) -> None:
    """Reject the first invalid cell."""
    is_invalid = table.scores == INVALID_CELL
    if not is_invalid.any():
        return
    item = int(is_invalid.any(axis=1).argmax())
    rows = np.flatnonzero(is_invalid[item])
    value = to_label(table.columns[item].iloc[rows[0]])[:40]
    count = f" (one of {rows.size:,} invalid cells)" if rows.size > 1 else ""
    person = repr(to_label(person_ids[rows[0]]))
    if has_occasions:
        person = "{!r} at occasion {!r}".format(*map(to_label, person_ids[rows[0]]))
    raise InputError(
        f"Person {person} has {value!r} for item {table.q.items[item]!r}{count}. ",
        *_build_remedy(table, item, value),
    )


def validate_score_coverage(table: ScoredTable) -> None:
    """Require every score to occur, because a scalar max_score would accept an invalid 2 in a 0/1 item."""
    for index, (item, max_score) in enumerate(zip(table.q.items, table.q.max_scores.tolist(), strict=True)):
        column = table.scores[index]
        counts = np.bincount(column[column >= 0], minlength=max_score + 1)
        if max_score == 1 or counts.sum() < _MIN_RESPONSES_FOR_SCORE_CHECK or counts[1:].all():
            continue
        frequencies = ", ".join(f"{count:,} scored {score}" for score, count in enumerate(counts) if count)
        remedy: Message = [
            "Set it only for the items that have every score, and list any code for no response in ",
            Option("missing"),
            ".",
        ]
        if not counts[1:-1].any() and counts[-1]:
            remedy = [
                "If the items are scored 0 or full points, replace it with ",
                Option("points", _collect_points(table)),
                ".",
            ]
        raise InputError(
            Option("max_score", max_score),
            f" gives every item the scores 0 to {max_score}, but on item {item!r} {frequencies}. ",
            *remedy,
        )


def _build_remedy(table: ScoredTable, item: int, value: str) -> Message:
    name, coding, token = table.q.items[item], table.coding, normalize_score(value)
    code = int(token) if token.removeprefix("-").isdecimal() else token if token == "--" else value
    declaration: Message = [
        "If it means no response, pass ",
        Option("missing", code),
        ", or ",
        Option("omitted", code),
        " to score it 0.",
    ]
    if name in dict(coding.key):
        remedy: Message = [f"The valid options are {format_quoted_list(sorted(coding.valid_options))}. "]
        if all(table.get_values(index) <= {"0", "1"} for index in table.columns) and token in ("0", "1"):
            return [*remedy, "If the file is already scored, pass ", Option("key", False), "."]
        return [
            *remedy,
            *declaration,
            " If it is an incorrect answer, list every option in ",
            Option("options"),
            ".",
        ]
    if points := dict(coding.points).get(name):
        remedy = [f"The valid values are 0 and {points}. "]
        if is_number(token) and not _MISSING_CODE.fullmatch(token):
            return [
                *remedy,
                "Set each item's value in ",
                Option("points"),
                ", and omit partial-credit items from it.",
            ]
        return [*remedy, *declaration]
    remedy = [f"The valid scores are integers from 0 to {table.q.max_scores[item]}. "]
    if token == "-":
        return [*remedy, "Moodle exports '-' for an unanswered question. ", *declaration]
    if re.fullmatch(r"[\d.,]+ ?(/ ?[\d.,]+|%)", token):
        return [
            *remedy,
            "If it is a score, convert the column to integers. If it is an answer, pass ",
            Option("key"),
            ".",
        ]
    if not is_number(token):
        if token.startswith(("=", "#")):
            return (
                [*remedy, "Recalculate or correct the spreadsheet formula."]
                if token[1:]
                else [*remedy, *declaration]
            )
        if value.isalpha() and not (table.scores[item] >= 0).any():
            return [*remedy, "If it is the selected option, pass ", Option("key"), "."]
        return [*remedy, *declaration]
    return [*remedy, *_build_numeric_remedy(table, item, token, declaration)]


def _build_numeric_remedy(table: ScoredTable, item: int, token: str, declaration: Message) -> Message:
    name, values = table.q.items[item], table.get_values(item)
    has_unit_scores = bool((table.scores == 1).any())
    if token.startswith("-") and not token[1:].isdecimal():
        return [
            "If it is a penalty for an incorrect answer, pass ",
            Option("omitted", float(token)),
            " to score it 0.",
        ]
    is_contiguous = (
        token.isdecimal()
        and int(token) <= MAX_STEPS_PER_ITEM
        and all(str(s) in values for s in range(1, int(token)))
    )
    if (
        _MISSING_CODE.fullmatch(token)
        and not (is_contiguous and int(token) > 1)
        and (has_unit_scores or token.startswith("-"))
    ):
        return declaration
    values = {
        value
        for value in values
        if value == token or not _MISSING_CODE.fullmatch(value) or (is_contiguous and len(value) == 1)
    }
    if values == {"0", token} or (values == {token} and not has_unit_scores):
        return [
            f"The item has only {format_quoted_list(sorted(values))}, so it has one step. If {token} is the "
            "value of a correct response, pass ",
            Option("points", _collect_points(table)),
            ".",
            *([" ", *declaration] if has_unit_scores or _MISSING_CODE.fullmatch(token) else []),
        ]
    unit = _find_common_unit(values)
    max_score = round(max(map(float, values)) / unit) if unit else None
    if unit is None or max_score is None or max_score > MAX_STEPS_PER_ITEM:
        return ["Correct the cell, or rescale the item to ordered whole scores 0, 1, 2, ..."]
    if unit != 1 and len(values) > 1:
        operation = f"dividing by {unit}" if unit.denominator == 1 else f"multiplying by {1 / unit}"
        return [
            f"For partial credit, rescale the item to whole scores by {operation}, and pass ",
            Option("max_score", {name: max_score}),
            ".",
        ]
    if not token.isdecimal():
        return ["For partial credit, rescale the item to whole scores."]
    if len(values) > 1 and not (table.scores == 0).any():
        return [
            "No response is 0. If the values are the selected options, pass ",
            Option("key"),
            ". If they are scores that start at 1, subtract 1.",
        ]
    if max_score > len(values) + 1:
        return [
            "Correct the cell, or delete the row if it is not a person.",
            *([" ", *declaration] if max_score < 100 else []),
        ]
    return [
        "If it is partial credit, add steps to the Q-matrix or pass ",
        Option("max_score", _collect_max_scores(table) | {name: max_score}),
        ". ",
        *declaration,
    ]


def _collect_max_scores(table: ScoredTable) -> dict[str, int]:
    """Return the ``max_score`` argument for the items that have steps, or every score up to 2 or more."""
    max_scores = {}
    for item in table.columns:
        values, n_steps = table.get_values(item), int(table.q.max_scores[item])
        if n_steps == 1:
            n_steps = next(score for score in itertools.count(1) if str(score) not in values) - 1
        if n_steps > 1:
            max_scores[table.q.items[item]] = n_steps
    return max_scores


def _collect_points(table: ScoredTable) -> float | dict[str, float]:
    """Return the ``points`` argument for the items that have one positive value other than 1."""
    points: dict[str, float] = {}
    has_other_values = False
    for item in table.columns:
        values = table.get_values(item) - {"0"}
        values = {value for value in values if not _MISSING_CODE.fullmatch(value)} or values
        if len(values) == 1 and (value := min(values)) != "1" and not value.startswith("-"):
            points[table.q.items[item]] = int(value) if value.isdecimal() else float(value)
        elif values:
            has_other_values = True
    return points if has_other_values or len(set(points.values())) != 1 else min(points.values())


def _find_common_unit(values: set[str]) -> Fraction | None:
    """Return the largest fraction that divides every value, or None if they are not simple fractions."""
    fractions = {float(value): Fraction(float(value)).limit_denominator(_MAX_DENOMINATOR) for value in values}
    if any(abs(value - fraction) > _ROUNDING_TOLERANCE for value, fraction in fractions.items()):
        return None
    denominator = math.lcm(*(fraction.denominator for fraction in fractions.values()))
    return Fraction(math.gcd(*(int(f * denominator) for f in fractions.values())), denominator) or None
