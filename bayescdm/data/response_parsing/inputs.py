"""Loading of the response table and the Q-matrix table, which may share a file."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bayescdm.data import patterns
from bayescdm.data.formats.header import Rows, find_header_row, is_response_like
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.normalization import (
    find_matching_names,
    format_quoted_list,
    is_running_number,
    normalize_cell,
    normalize_name,
)
from bayescdm.data.q_parsing.table import QTable
from bayescdm.data.qmatrix import QMatrix, build_q_options
from bayescdm.data.response_parsing.long import is_long_header
from bayescdm.data.sheets import find_q_sheet, find_response_sheet
from bayescdm.data.tables import Source, TableSource, is_path, open_source
from bayescdm.errors import InputError, Option


class Inputs(NamedTuple):
    """The loaded tables. ``q`` is None if the responses must contain the Q-matrix."""

    table: pd.DataFrame
    q: QMatrix | QTable | None
    source: TableSource
    sheets: dict[str, str]  # the sheets of ``source`` that are in use, by role


def load_inputs(
    responses: Source,
    q: QMatrix | Source | None,
    arguments: Mapping[str, Any],
    omitted_codes: Collection[str],
) -> Inputs:
    """Load the Q-matrix table, whose item names then locate the responses' sheet and header."""
    encoding, long = arguments.get("encoding"), arguments.get("long")
    is_long = partial(is_long_header, long=long)
    source = open_source(responses, LoadOptions(encoding, is_long_header=is_long))
    sheets = {
        role: source.resolve_sheet(arguments[keyword], keyword)
        for role, keyword in (("responses", "sheet"), ("key", "key_sheet"))
        if keyword in arguments and (role == "responses" or "key" not in arguments)
    }
    q_table: QMatrix | QTable | None = q if isinstance(q, QMatrix) else None
    if q_table is None:
        options = build_q_options(arguments.get("q_encoding", encoding), arguments.get("q_header"))
        is_shared = q is None or _is_same_file(responses, q)
        q_source = source if is_shared else open_source(q, options)
        if "q_sheet" in arguments:
            sheet: str | None = q_source.resolve_sheet(arguments["q_sheet"], "q_sheet")
        else:
            sheet = find_q_sheet(
                q_source, list(sheets.values()) if is_shared else (), is_required=not is_shared
            )
        if sheet is not None:
            q_table = QTable.from_frame(q_source.load_table(sheet, options))
        if sheet and is_shared:
            sheets["Q-matrix"] = sheet
    if isinstance(q_table, QMatrix):
        item_names = set(map(normalize_name, q_table.items))
    else:
        item_names = q_table.collect_names() if q_table else set()
    if "responses" not in sheets:
        sheets["responses"] = find_response_sheet(source, list(sheets.values()), item_names)
    find_header = partial(find_response_header, header=arguments.get("header"), item_names=item_names)
    options = LoadOptions(
        encoding, find_header=find_header, is_long_header=is_long, omitted_codes=omitted_codes
    )
    table = source.load_table(sheets["responses"], options)
    if not len(table):
        raise InputError(
            "The responses have no rows below the header. Add one row per person, or pass ",
            Option("header", False),
            " if the first row contains responses.",
        )
    return Inputs(table, q_table, source, sheets)


def find_response_header(rows: Rows, header: bool | None, item_names: Collection[str]) -> int | None:
    """Return the index of the responses' header row, or None if the first row contains responses."""
    if header is False:
        return None
    index = find_header_row(rows)
    # Of two header rows, the one that names the items is the header.
    n_matches = [
        sum(normalize_name(cell) in item_names and not is_response_like(cell) for cell in set(row))
        for row in rows[: index + 3]
    ]
    if max(n_matches) > max(1, n_matches[index]):
        return n_matches.index(max(n_matches))
    if header or n_matches[index] or _is_header(rows[index], rows[index + 1 :], item_names):
        return index
    return None


def _is_header(row: Sequence[str], body: Rows, item_names: Collection[str]) -> bool:
    cells = [cell for cell in row if normalize_cell(cell)]
    values = [cell for cell in cells if is_response_like(cell)]
    n_names = len(cells) - len(values)
    if find_matching_names(cells, patterns.PERSON_HEADER) or (n_names and 2 * n_names >= len(row)):
        return True
    if len(set(values)) < len(values) or not values:
        return False
    if all(normalize_name(value) in item_names for value in values):
        return True
    # Distinct numbers or letters are item names unless they also occur as responses.
    tokens = [normalize_cell(value) for value in values]
    body_tokens = set(map(normalize_cell, {cell for other in body for cell in other})) | {"0", "1"}
    n_unseen = sum(token not in body_tokens for token in tokens)
    is_sequence = len(tokens) > 1 and (
        is_running_number(tokens) or "abcdefghijklmnopqrstuvwxyz".startswith("".join(tokens))
    )
    if is_sequence and not n_unseen:
        raise InputError(
            f"The first row of the responses ({format_quoted_list(cells)}) could be item names or a person's "
            "responses. Pass ",
            Option("header", True),
            " or ",
            Option("header", False),
            ".",
        )
    return is_sequence or n_unseen > 1


def _is_same_file(first: Any, second: Any) -> bool:
    return (
        is_path(first)
        and is_path(second)
        and Path(first).expanduser().resolve() == Path(second).expanduser().resolve()
    )
