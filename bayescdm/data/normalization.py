"""Normalization of cells, as names and as values."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.text import format_list

# Marks a response that stays missing under omitted="": a declared code, or an absent row of a long table.
DECLARED_MISSING = "<missing>"

_MISSING_TOKENS = frozenset({"", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "#null!"})
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")


def to_label(cell: Any) -> str:
    """Convert a cell to a name: stripped text, an integral float without ".0", and "" for NA."""
    if isinstance(cell, str):
        return str(cell).strip()
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip()


def to_labels(column: pd.Series) -> pd.Series:
    """Apply `to_label` to a column."""
    if column.dtype != object and pd.api.types.is_string_dtype(column):
        return column.astype("str").fillna("").str.strip()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return column.astype("str")
    return column.astype(object).map(to_label).astype("str")


def normalize_cell(cell: Any) -> str:
    """Return a cell's canonical token: "1" for 1.0 and "1,0", "a" for " A", and "" for a missing value."""
    text = unicodedata.normalize("NFKC", to_label(cell)).casefold().replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(text):
        return to_label(float(text.replace(",", ".")))
    return "" if text in _MISSING_TOKENS else text


def is_number(token: str) -> bool:
    """Return whether a normalized token is a finite number."""
    return bool(_NUMBER.fullmatch(token))


def normalize_name(name: Any) -> str:
    """Remove letter case, whitespace and underscores from a name, but keep "1_1" distinct from "11"."""
    text = unicodedata.normalize("NFKC", to_label(name)).casefold()
    return re.sub(r"[\s_\u200b\ufeff]+", "", re.sub(r"(?<=\d)[\s_]+(?=\d)", "/", text))


def match_names(names: Iterable[Any], valid_names: Sequence[str]) -> list[int | None]:
    """Return each name's index in ``valid_names``: the exact match, or else the unique normalized match."""
    exact_index = {name: index for index, name in enumerate(valid_names)}
    normalized_index: dict[str, int | None] = {}
    for name, index in exact_index.items():
        normalized_index[normalize_name(name)] = None if normalize_name(name) in normalized_index else index
    return [exact_index.get(to_label(name), normalized_index.get(normalize_name(name))) for name in names]


def to_role_key(name: Any) -> str:
    """Normalize a name and remove its punctuation, for matching against a pattern."""
    return re.sub(r"\W", "", normalize_name(name))


def is_named_like(name: Any, pattern: str) -> bool:
    """Return whether a name matches a lower-case regular expression, ignoring punctuation."""
    return bool(re.fullmatch(pattern, to_role_key(name)))


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names with their numbers in numeric order, so that "t2" precedes "t10"."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda match: match[0].zfill(20), name), name))


def is_running_number(labels: Sequence[str]) -> bool:
    """Return whether the labels are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(all(label == str(index) for index, label in enumerate(labels, start)) for start in (0, 1))


def find_matching_names(names: Iterable[str], pattern: str) -> list[int]:
    """Return the indices of the names that match a lower-case regular expression, ignoring punctuation."""
    return [index for index, name in enumerate(names) if is_named_like(name, pattern)]


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Find the valid name that ``name`` may be a misspelling of.

    Parameters
    ----------
    name : str
        The name that matched nothing.
    valid_names : iterable of str
        The candidates.

    Returns
    -------
    str or None
        The most similar candidate, or None if none is similar.

    Examples
    --------
    >>> find_closest_name("cary", ["add", "carry"])
    'carry'
    """
    name_by_key = {normalize_name(candidate): candidate for candidate in valid_names}
    return next(map(name_by_key.get, difflib.get_close_matches(normalize_name(name), name_by_key, n=1)), None)


def format_quoted_list(names: Iterable[Any], max_count: int = 6) -> str:
    """Quote and join the first names, for a message.

    Parameters
    ----------
    names : iterable
        The names. Each is truncated to 60 characters.
    max_count : int, default 6
        The number of names to show before the rest are counted.

    Returns
    -------
    str
        The list in English.

    Examples
    --------
    >>> format_quoted_list(["E1", "E2"])
    "'E1' and 'E2'"
    """
    return format_list((repr(to_label(name)[:60]) for name in names), max_count)
