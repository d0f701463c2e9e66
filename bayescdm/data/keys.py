"""Parsing of answer keys."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd

from bayescdm.data import patterns
from bayescdm.data.coding import normalize_codes
from bayescdm.data.formats.header import Rows, find_header_row, is_response_like
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.normalization import find_matching_names, match_names, to_labels
from bayescdm.data.qmatrix import QMatrix, index_by_item
from bayescdm.data.sheets import find_key_sheet, find_only_sheet
from bayescdm.data.tables import TableSource, find_nonempty_rows, open_source
from bayescdm.errors import InputError, Option

type AnswerKey = dict[str, tuple[str, ...]]


def parse_key(key: Any, q: QMatrix, encoding: str | None = None, sheet: str | None = None) -> AnswerKey:
    """Return the correct answers by item, from a dict, a sequence in item order, or a table."""
    if isinstance(key, PathLike | pd.DataFrame) or (isinstance(key, str) and "." in key):
        source = open_source(key, LoadOptions(encoding))
        if sheet is not None:
            sheet = source.resolve_sheet(sheet, "key_sheet")
        elif len(source.visible_sheets) == 1 or (sheet := find_key_sheet(source, ())) is None:
            sheet = find_only_sheet(source, "the answer key", "key_sheet")
        return read_key_sheet(source, sheet, q, encoding)
    answers_by_item = {}
    for item_index, value in index_by_item({} if key is False else key, q.items, "key").items():
        item, answers = q.items[item_index], normalize_codes(value)
        if "" in answers or not answers:
            raise InputError(Option("key"), f" has no answer for item {item!r}. Add one, or omit the item.")
        if q.max_scores[item_index] > 1:
            raise InputError(
                Option("key"),
                f" scores 0 or 1, but item {item!r} has {q.max_scores[item_index]} steps. Omit that item "
                "from the key.",
            )
        answers_by_item[item] = answers
    return answers_by_item


def read_key_sheet(source: TableSource, sheet: str, q: QMatrix, encoding: str | None) -> AnswerKey:
    """Read a key with one column per item, or one row per item."""
    options = LoadOptions(encoding, find_header=partial(_find_key_header, items=q.items))
    table = source.load_table(sheet, options).loc[find_nonempty_rows]
    item_columns = [i for i, index in enumerate(match_names(table.columns, q.items)) if index is not None]
    if len(table) == 1 and item_columns:
        has_row_label = 0 not in item_columns and bool(
            find_matching_names(table.iloc[0, :1], patterns.KEY_ROW)
        )
        return parse_key(table.iloc[0, int(has_row_label) :], q)
    if table.empty:
        raise InputError(f"The answer key in {source.name} is empty. Add one row per item.")
    if table.shape[1] == 1:
        return parse_key(table.iloc[:, 0], q)
    key_columns = find_matching_names(table.columns, patterns.KEY_HEADER)
    if table.shape[1] > 2 and len(key_columns) != 1:
        raise InputError(
            "The table for ",
            Option("key"),
            f" has {table.shape[1]} columns. Keep only the item and its correct answer, or name the column "
            "of answers 'key'.",
        )
    key_column = key_columns[-1] if key_columns else 1
    item_column = next(iter(find_matching_names(table.columns, patterns.ITEM_HEADER)), int(key_column == 0))
    answers = pd.Series(table.iloc[:, key_column].array, to_labels(table.iloc[:, item_column]))
    # A general item table leaves the key empty for items that are already scored.
    return parse_key(answers[to_labels(answers) != ""] if table.shape[1] > 2 else answers, q)


def _find_key_header(rows: Rows, items: Sequence[str]) -> int | None:
    index = find_header_row(rows)
    matches = [match is not None for match in match_names(rows[index], items)]
    is_single_answer = len(matches) == 1 and not matches[0] and is_response_like(rows[index][0])
    return None if matches == [True, False] or is_single_answer else index
