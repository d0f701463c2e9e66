"""Scoring of item columns, with an answer key from the input files where one applies."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools
from bayescdm.data import limits
from bayescdm.data.coding import INVALID_CELL, Coding
from bayescdm.data.keys import AnswerKey
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.response_parsing.invalid_scores import ScoredTable
from bayescdm.errors import InputError, Option


class EmbeddedKey(NamedTuple):
    """An answer key that the input files contain."""

    answers: AnswerKey
    location: str
    option: Option  # the keyword that applies it explicitly


def score_columns(columns: Mapping[int, pd.Series], q: QMatrix, coding: Coding) -> ScoredTable:
    """Score the item columns. An item without a column is missing."""
    n_rows = len(next(iter(columns.values())))
    limits.require_memory(3 * n_rows * len(q.items), "Storing the scores", "Read the persons in batches.")
    scores = np.full((len(q.items), n_rows), -1, dtype=np.int8)
    for item, column in columns.items():
        scores[item] = coding.score_column(column, q.items[item], q.max_scores[item])
    return ScoredTable(columns, scores, q, coding)


def select_rows(table: ScoredTable, is_selected: Bools) -> ScoredTable:
    """Return the table with only the selected rows."""
    if is_selected.all():
        return table
    rows = np.flatnonzero(is_selected)
    columns = {item: column.take(rows) for item, column in table.columns.items()}
    return replace(table, columns=columns, scores=table.scores[:, rows])


def apply_embedded_key(table: ScoredTable, keys: list[EmbeddedKey]) -> tuple[ScoredTable, EmbeddedKey | None]:
    """Score the table with an embedded key if the cells are answers. Scores are left unchanged."""
    if not keys:
        return table, None
    keyed = score_columns(table.columns, table.q, replace(table.coding, key=keys[0].answers))
    n_invalid, n_invalid_keyed = (np.count_nonzero(t.scores == INVALID_CELL) for t in (table, keyed))
    if n_invalid_keyed > n_invalid or np.array_equal(keyed.scores, table.scores):
        return table, None
    if n_invalid_keyed == n_invalid:
        raise InputError(
            f"The cells could be scores, or answers to score with the key in {keys[0].location}. Pass ",
            Option("key", False),
            " for scores, or ",
            keys[0].option,
            " for answers.",
        )
    if other := next((key for key in keys if key.answers != keys[0].answers), None):
        raise InputError(
            f"The answer keys in {keys[0].location} and in {other.location} differ. Pass the correct one as ",
            Option("key"),
            ".",
        )
    return keyed, keys[0]
