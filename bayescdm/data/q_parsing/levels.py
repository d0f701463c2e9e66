"""Q-matrix columns whose entries are the level that each step requires."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.data import limits, patterns
from bayescdm.data.levels import MAX_LEVELS, name_indicator
from bayescdm.data.normalization import format_quoted_list, is_named_like, normalize_cell
from bayescdm.data.q_parsing.attributes import find_level_columns, is_metadata_header
from bayescdm.data.q_parsing.table import FALSE_TOKENS, QTable
from bayescdm.data.tables import find_column
from bayescdm.errors import InputError, Option

type LevelCounts = int | Mapping[str, int]


def expand_levels(table: QTable, levels: Any, columns: list[int] | None) -> tuple[QTable, list[int] | None]:
    """Replace each ordinal column by its indicators, also among the attribute ``columns``, if given."""
    counts = _resolve_counts(table, levels, columns)
    limits.require_at_most(
        sum(count - 1 for count in counts.values()),
        limits.MAX_ATTRIBUTES,
        "levels above 0 in all attributes together",
        "Merge adjacent levels, or fit subsets of the attributes with their items.",
    )
    header, cells, sources = [], [], []
    for index, name in enumerate(table.header):
        is_ordinal = counts.get(index, 2) > 2
        expanded = (
            _expand_column(table, index, counts[index]) if is_ordinal else {name: table.labels[:, index]}
        )
        header += list(expanded)
        cells += list(expanded.values())
        sources += [index] * len(expanded)
    selected = columns and [new for old in columns for new, source in enumerate(sources) if source == old]
    return QTable(header, np.column_stack(cells), table.has_header), selected


def _resolve_counts(table: QTable, levels: Any, columns: list[int] | None) -> dict[int, int]:
    """Return the number of levels by column index."""
    if not isinstance(levels, Mapping | pd.Series):
        count = _parse_count(levels, "")
        candidates = columns or [
            index
            for index, name in enumerate(table.header)
            if name and not is_metadata_header(name) and not is_named_like(name, patterns.ITEM_HEADER)
        ]
        return dict.fromkeys(
            find_level_columns(table, [i for i in candidates if i != table.step_column]), count
        )
    frame = pd.DataFrame(columns=table.header)
    return {
        find_column(frame, name, "levels"): _parse_count(count, f" for {name!r}")
        for name, count in levels.items()
    }


def _parse_count(value: Any, scope: str) -> int:
    token = normalize_cell(value)
    if not token.isdecimal() or not 2 <= int(token) <= MAX_LEVELS:
        raise InputError(
            Option("levels"),
            f" is {value!r}{scope}, but must be a number of levels from 2 to {MAX_LEVELS}, which counts "
            "level 0. For the levels 0, 1 and 2, pass ",
            Option("levels", {"slope": 3}),
            ".",
        )
    return int(token)


def _expand_column(table: QTable, index: int, count: int) -> dict[str, Any]:
    name, tokens = table.header[index], table.tokens[:, index]
    scope = f" gives {name!r} the {count} levels 0 to {count - 1}"
    if len(rows := np.flatnonzero(~np.isin(tokens, ["", *map(str, range(count))]))):
        raise InputError(
            Option("levels"),
            f"{scope}, but row {rows[0] + 1} of the Q-matrix has {table.labels[rows[0], index][:40]!r}. "
            "Correct the entry, or the number of levels, which counts level 0.",
        )
    if unused := [level for level in range(1, count) if str(level) not in tokens]:
        raise InputError(
            Option("levels"),
            f"{scope}, but no item requires level {format_quoted_list(unused)}, so the responses cannot tell "
            "it from the level below. Lower the number of levels, and number them without gaps.",
        )
    # Other levels are written as this matrix writes "not required": 0, or else an empty cell.
    has_zeros = "0" in tokens or ("" not in tokens and np.isin(table.tokens, list(FALSE_TOKENS)).any())
    unrequired = np.where((tokens != "") & has_zeros, "0", "")
    return {
        name_indicator(name, level): np.where(tokens == str(level), "1", unrequired).astype(object)
        for level in range(1, count)
    }
