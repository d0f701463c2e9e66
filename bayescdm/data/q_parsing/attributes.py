"""Separation of a Q-matrix's attribute columns from its item metadata."""

import warnings
from collections.abc import Sequence

import numpy as np

from bayescdm.arrays import Bools
from bayescdm.data import patterns
from bayescdm.data.levels import MAX_LEVELS
from bayescdm.data.normalization import format_quoted_list, is_named_like, is_number, is_running_number
from bayescdm.data.q_parsing.table import BOOLEAN_TOKENS, FALSE_TOKENS, NOTATIONS, TRUE_TOKENS, QTable
from bayescdm.errors import InputError, Option

_MAX_SCORE_HEADER = (
    r"max(imum)?(score|points?|marks?)?|(points|marks)(possible|available)|(total|score)(points|marks|score)"
    r"|(n|num|numberof)(attribute|skill|step)s"
)
# These are also plausible attribute names, so the values decide.
_QUANTITY_HEADER = (
    r"points?|pts|marks?|score|value|weight|(row)?(total|sum)|count|n|k|punkte|puntos|summe|gesamt"
    r"|no|nr|number|index|order|position|grade|year|level|dok|difficulty|booklet|block|form|version|page|part"
)
_FLAG_HEADER = (
    r"(is)?(released?|anchor|linking|trend|active|included?|excluded?|used?|keep|drop(ped)?|scored|pilot"
    r"|fieldtest|reversed?|checked|reviewed|secure|public|calculator(allowed)?|multiplechoice)(item)?"
    r"|(answer|scoring)?keys?|answer|correct(answer)?"
)
_MAX_TOKEN_LENGTH = 3  # longer text is a description, not an unknown notation


def select_attribute_columns(table: QTable, columns: list[int]) -> list[int]:
    """Return the attributes among ``columns``, and reject a column that could be an attribute or metadata."""
    free_text = [index for index in columns if _is_free_text(table, index)]
    attributes = [index for index in columns if index not in free_text and not _is_metadata(table, index)]
    if not attributes:
        raise InputError(
            "The Q-matrix has no attributes. Add a 0/1 column for each, or a column named 'skills' that "
            "lists each item's skills."
        )
    if unexplained := [table.header[index] for index in free_text if not _is_metadata(table, index)]:
        warnings.warn(
            f"Ignored free-text columns of the Q-matrix: {format_quoted_list(unexplained)}.", stacklevel=2
        )
    if len(attributes) > 1 and table.is_boolean[:, attributes].all():
        _reject_ambiguous_columns(table, attributes)
    return attributes


def parse_requirements(table: QTable, columns: list[int], row_names: Sequence[str]) -> Bools:
    """Return whether each row requires each attribute."""
    names, tokens = [table.header[index] for index in columns], table.tokens[:, columns]
    if "" in names:
        raise InputError(
            f"Column {columns[names.index('')] + 1} of the Q-matrix has no name. Name each attribute in the "
            "header, or pass ",
            Option("q_header", False),
            " if the file has no header.",
        )
    is_valid = table.is_boolean[:, columns]
    # An empty cell means 0 only in a matrix without explicit zeros; otherwise it is an omission.
    if FALSE_TOKENS & set(tokens[is_valid]):
        is_valid = is_valid & (tokens != "")
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        label = table.labels[row, columns[column]]
        counts = {
            table.header[index]: max(int(token or 0) for token in table.tokens[:, index]) + 1
            for index in find_level_columns(table, columns)
        }
        level_remedy = (
            " If the entries are the levels that items require, pass ",
            Option("levels", counts),
            ".",
        )
        raise InputError(
            f"The Q-matrix has {repr(label[:40]) if label else 'an empty cell'} for item {row_names[row]!r} "
            f"under {names[column]!r}. Enter 1 if the item requires that attribute and 0 if not. Delete a "
            "row that is not an item. If the column is not an attribute, list those that are in ",
            Option("attributes"),
            ".",
            *(level_remedy if names[column] in counts else ()),
        )
    return np.isin(tokens, list(TRUE_TOKENS))


def find_level_columns(table: QTable, columns: list[int]) -> list[int]:
    """Return the ``columns`` whose entries are single digits, some above 1, and are no running number."""
    return [
        index
        for index in columns
        if set(table.tokens[:, index]) <= {"", *map(str, range(MAX_LEVELS))}
        and not table.is_boolean[:, index].all()
        and not (len(table.labels) > 3 and is_running_number(table.labels[:, index].tolist()))
    ]


def is_metadata_header(name: str) -> bool:
    """Return whether a column name is typical of item metadata."""
    return is_named_like(name, f"{_MAX_SCORE_HEADER}|{_QUANTITY_HEADER}|{_FLAG_HEADER}")


def _is_free_text(table: QTable, index: int) -> bool:
    tokens = set(table.tokens[:, index]) - {""}
    if not tokens or tokens & BOOLEAN_TOKENS:
        return False
    is_category = len(tokens) > 1 and all(token.isalpha() for token in tokens)
    return is_category or max(map(len, tokens)) > _MAX_TOKEN_LENGTH


def _is_metadata(table: QTable, index: int) -> bool:
    """Return whether a column's name and values together rule out an attribute."""
    name, tokens = table.header[index], table.tokens[:, index]
    values = set(tokens)
    if is_named_like(name, patterns.KEY_HEADER):
        return not values <= {"0", "1", "x", ""}
    if is_named_like(name, _MAX_SCORE_HEADER):
        return "0" not in values and "" not in values
    if not all(map(is_number, values)) or values <= {"0", "1"}:
        return False
    is_counter = len(values) == len(tokens) > 3 and all(value.isdecimal() for value in values)
    return is_counter or ("0" not in values and (name == "#" or is_named_like(name, _QUANTITY_HEADER)))


def _reject_ambiguous_columns(table: QTable, columns: list[int]) -> None:
    notations = {
        index: {
            name for name, tokens in NOTATIONS.items() if set(table.tokens[:, index]) & set().union(*tokens)
        }
        for index in columns
    }
    main_notation = max(NOTATIONS, key=lambda name: sum(name in found for found in notations.values()))
    reasons = {}
    for index in columns:
        name, is_constant = table.header[index], set(table.tokens[:, index]) == {"1"}
        if notations[index] and main_notation not in notations[index]:
            reasons[name] = f"it uses {min(notations[index])}, and other columns use {main_notation}"
        elif is_constant and is_named_like(name, _QUANTITY_HEADER):
            reasons[name] = "it is 1 for every item, as points or a row total would be"
        elif is_named_like(name, _FLAG_HEADER):
            reasons[name] = "its name suggests metadata"
    if reasons:
        names = [table.header[index] for index in columns]
        name, reason = next(iter(reasons.items()))
        raise InputError(
            f"The Q-matrix column {name!r} could be an attribute or item metadata: {reason}. Pass ",
            Option("attributes", [name for name in names if name not in reasons]),
            f" to exclude {format_quoted_list(reasons)}, or list every column that is an attribute.",
        )
