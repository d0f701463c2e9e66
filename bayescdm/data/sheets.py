"""Selection of the sheets that contain the responses, the Q-matrix and the answer key."""

from collections.abc import Collection

import pandas as pd

from bayescdm.data import patterns
from bayescdm.data.formats.header import N_PREVIEW_ROWS
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.normalization import (
    find_matching_names,
    format_quoted_list,
    is_named_like,
    normalize_name,
    to_labels,
)
from bayescdm.data.tables import TableSource, has_custom_index
from bayescdm.errors import InputError, Option


def find_q_sheet(source: TableSource, excluded: Collection[str | None], *, is_required: bool) -> str | None:
    """Return the Q-matrix's sheet, by its name or else by its content. None means that there is none."""
    if len(source.visible_sheets) == 1:
        return source.visible_sheets[0] if is_required else None
    if len(named := _match_sheet_names(source, patterns.Q_SHEET, excluded)) == 1:
        return named[0]
    tables = _preview_tables(source, ())
    candidates = [name for name in tables if name not in excluded and not _is_key_sheet(name, tables[name])]
    matches = named or [name for name in candidates if _is_q_table(name, tables)]
    if len(matches) == 1 or (is_required and len(matches := matches or candidates) == 1):
        return matches[0]
    if not (matches or is_required) and (len(tables) == 1 or any(map(_is_long_table, tables.values()))):
        return None
    raise _build_sheet_error(source, matches or candidates, "the Q-matrix", "q_sheet")


def find_key_sheet(source: TableSource, excluded: Collection[str | None]) -> str | None:
    """Return the only sheet that is named like an answer key, or has only item and key columns."""
    if not any(name not in excluded for name in source.visible_sheets):
        return None
    matches = _match_sheet_names(source, patterns.KEY_SHEET, excluded) or [
        name for name, table in _preview_tables(source, excluded).items() if _is_key_sheet(name, table)
    ]
    return matches[0] if len(matches) == 1 else None


def find_response_sheet(
    source: TableSource, excluded: Collection[str | None], item_names: Collection[str]
) -> str:
    """Return the only sheet with a table, or else the only one that contains the items."""
    if len(sheets := [name for name in source.visible_sheets if name not in excluded]) == 1:
        return sheets[0]
    tables = _preview_tables(source, excluded)
    candidates = [name for name in tables if not _is_key_sheet(name, tables[name])] or list(tables)
    matches = [
        name
        for name in candidates
        if not _match_sheet_names(source, patterns.Q_SHEET, set(source.sheets) - {name})
        and not _is_q_table(name, tables)
        and (_is_long_table(tables[name]) or not _get_header_names(tables[name]).isdisjoint(item_names))
    ]
    if len(matches := matches or candidates) == 1:
        return matches[0]
    raise _build_sheet_error(source, matches, "the responses", "sheet")


def find_only_sheet(source: TableSource, description: str, keyword: str) -> str:
    """Return the only sheet with a table."""
    if len(sheets := source.visible_sheets) == 1 or len(sheets := list(_preview_tables(source, ()))) == 1:
        return sheets[0]
    raise _build_sheet_error(source, sheets, description, keyword)


def _match_sheet_names(source: TableSource, pattern: str, excluded: Collection[str | None]) -> list[str]:
    sheets = (name for name in source.visible_sheets if name not in excluded)
    return [name for name in sheets if is_named_like(name.rpartition("$")[2], pattern)]


def _preview_tables(source: TableSource, excluded: Collection[str | None]) -> dict[str, pd.DataFrame]:
    """Return the first rows of each visible sheet that has a table, or else of the longest sheet."""
    previews = {}
    for name in source.visible_sheets:
        if name not in excluded and not (table := source.load_table(name, LoadOptions())).empty:
            previews[name] = table.head(N_PREVIEW_ROWS)
    tables = {
        name: table
        for name, table in previews.items()
        if ((table.to_numpy(dtype=object, na_value="") != "").sum(axis=1) > 1).any()
    }
    return tables or {
        name: previews[name] for name in sorted(previews, key=lambda name: len(previews[name]))[-1:]
    }


def _get_header_names(table: pd.DataFrame) -> set[str]:
    return set(map(normalize_name, table.columns)) - {"", "0", "1"}


def _is_long_table(table: pd.DataFrame) -> bool:
    return all(
        find_matching_names(table.columns, p)
        for p in (patterns.PERSON_HEADER, patterns.ITEM_HEADER, patterns.SCORE_HEADER)
    )


def _is_key_sheet(name: str, table: pd.DataFrame) -> bool:
    is_key_table = table.shape[1] == 2 and bool(find_matching_names(table.columns, patterns.KEY_HEADER))
    return is_key_table or is_named_like(name.rpartition("$")[2], patterns.KEY_SHEET)


def _is_q_table(name: str, tables: dict[str, pd.DataFrame]) -> bool:
    """Return whether a table has an item column, or its row names are another table's column names."""
    table = tables[name]
    if _is_long_table(table):
        return False
    if find_matching_names(table.columns, patterns.ITEM_HEADER):
        return True
    first_column = table.index.to_series() if has_custom_index(table) else table.iloc[:, 0]
    row_names = set(map(normalize_name, to_labels(first_column)))
    headers = (_get_header_names(other) for other_name, other in tables.items() if other_name != name)
    return any(len(row_names & header) > len(row_names) / 2 for header in headers)


def _build_sheet_error(
    source: TableSource, sheets: Collection[str], description: str, keyword: str
) -> InputError:
    if not sheets:
        return InputError(f"{source.name} has no sheet for {description}. Add one, or pass a separate file.")
    return InputError(
        f"The sheets {format_quoted_list(sheets)} of {source.name} could each contain {description}. Select "
        "one with ",
        Option(keyword),
        ".",
    )
