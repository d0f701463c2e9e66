"""Long tables, which have one row per person and item."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Ints
from bayescdm.data import limits, patterns
from bayescdm.data.normalization import (
    DECLARED_MISSING,
    find_matching_names,
    format_quoted_list,
    is_named_like,
    match_names,
    normalize_cell,
    sort_naturally,
    to_label,
    to_labels,
)
from bayescdm.data.q_parsing.lists import find_skill_columns
from bayescdm.data.q_parsing.table import BOOLEAN_TOKENS, QTable
from bayescdm.data.response_parsing.attempts import ATTEMPT_REMEDY, OCCASION_REMEDY, select_attempts
from bayescdm.data.response_parsing.columns import LONG_OPTION, WideTable, is_item_candidate, sample_tokens
from bayescdm.data.response_parsing.ids import merge_id_variants
from bayescdm.data.response_parsing.occasion_labels import factorize_occasions, reject_blank_occasions
from bayescdm.data.tables import find_column
from bayescdm.data.weights import parse_weights
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list

_LONG_ITEM_HEADER = patterns.ITEM_HEADER + "|variable"
_UNAMBIGUOUS_SCORE_HEADER = r"(item)?(score|response|resp)"
_ITEM_PROPERTY_HEADER = r"(item)?(points|answer|value)"  # these may also be an item's maximum or its key
_PERSON_RESPONSE_HEADER = (
    r"(points|marks)?(earned|awarded|obtained|received)(points|marks)?"
    r"|(selected|chosen|given|submitted|student)(answer|option|response)|selected|chosen|given|choice"
)
_Q_PREFIX = re.compile(r"q[_ -]?matrix[_.: ]+(?=.)", re.IGNORECASE)


class LongColumns(NamedTuple):
    """The column indices of a long table."""

    person: int
    item: int
    score: int


class Factor(NamedTuple):
    """A column as distinct labels, and each row's index among them."""

    codes: Ints
    labels: pd.Index


class LongTable(NamedTuple):
    """A long table in which every row has a person and an item."""

    table: pd.DataFrame
    columns: LongColumns
    persons: Factor  # with occasions, each person has one label per occasion
    items: Factor
    dropped_rows: tuple[str, ...]  # the labels of the summary rows
    occasion_column: int | None


def is_long_header(header: Sequence[str], long: Any) -> bool:
    """Return whether the ``long`` keyword, or else the header, denotes a long table."""
    if long is not None:
        return long is not False
    has_score = len(header) == 3 or find_matching_names(header, patterns.SCORE_HEADER)
    return bool(has_score and find_matching_names(header, _LONG_ITEM_HEADER))


def parse_long_table(
    table: pd.DataFrame, arguments: Mapping[str, Any], ignored: Collection[str], occasion_column: int | None
) -> LongTable:
    """Identify the columns, persons and items of a long table."""
    columns = _find_long_columns(table, arguments.get("long"), arguments.get("id"), occasion_column)
    dropped_rows: list[str] = []
    persons, items = (_factorize_labels(table.iloc[:, index]) for index in (columns.person, columns.item))
    is_incomplete = (persons.labels == "")[persons.codes] | (items.labels == "")[items.codes]
    if is_incomplete.any():
        dropped_rows = _validate_incomplete_rows(table, is_incomplete, columns, arguments.get("ignore_rows"))
        if not len(table := table[~is_incomplete]):
            raise InputError("The responses have no rows. Add one row per person and item.")
        persons, items = (_factorize_labels(table.iloc[:, index]) for index in (columns.person, columns.item))
    person_index, person_ids = merge_id_variants(persons.labels, arguments.get("merge_ids"))
    limits.require_at_most(
        len(person_ids), limits.MAX_PERSONS, "persons", "Fit a sample, and score in batches."
    )
    persons = Factor(person_index[persons.codes], person_ids)
    if occasion_column is not None:
        if occasion_column in columns:
            raise InputError(
                Option("occasion"), " names the person, item or score column. Name the column of occasions."
            )
        name = to_label(table.columns[occasion_column])
        occasion_index, labels = factorize_occasions(table.iloc[:, occasion_column])
        reject_blank_occasions(occasion_index, np.flatnonzero(~is_incomplete) + 1, name)
        codes, pairs = pd.factorize(persons.codes * len(labels) + occasion_index)
        persons, ignored = Factor(codes, person_ids[pairs // len(labels)]), [*ignored, name]
    long_table = LongTable(table, columns, persons, items, tuple(dropped_rows), occasion_column)
    if isinstance(arguments.get("long", True), bool):
        weights = arguments.get("weights")
        _reject_ambiguous_score_column(
            long_table, [*ignored, weights] if isinstance(weights, str) else list(ignored)
        )
    return long_table


def extract_q_table(long_table: LongTable, columns: list[int]) -> QTable:
    """Return the Q-matrix in the given columns of a long table, with its items sorted."""
    table, items = long_table.table, long_table.items
    limits.require_at_most(len(items.labels), limits.MAX_ITEMS, "items", "Analyze subsets of the items.")
    names = [_Q_PREFIX.sub("", to_label(table.columns[index]), count=1) for index in columns]
    factors = [_factorize_labels(table.iloc[:, index]) for index in columns]
    rows = np.flatnonzero(~pd.DataFrame(dict(enumerate(f.codes for f in (items, *factors)))).duplicated())
    rank = pd.Index(sort_naturally(items.labels)).get_indexer(items.labels)
    rows = rows[np.argsort(rank[items.codes[rows]], kind="stable")]
    q_table = QTable(
        ["item", *names],
        np.column_stack([f.labels.to_numpy(object)[f.codes[rows]] for f in (items, *factors)]),
    )
    if find_skill_columns(q_table, list(range(1, len(q_table.header)))):
        return q_table
    distinct = pd.DataFrame(q_table.tokens).assign(item=q_table.labels[:, 0]).drop_duplicates()
    if (is_repeated := distinct["item"].duplicated()).any():
        raise InputError(
            f"The rows of item {distinct['item'][is_repeated].iloc[0]!r} have different values under "
            f"{format_quoted_list(table.columns[columns])}. Give each item one set of attributes."
        )
    return QTable(q_table.header, q_table.labels[distinct.index])


def pivot_long_table(
    long_table: LongTable, arguments: Mapping[str, Any], q_items: Sequence[str], q_columns: Sequence[int]
) -> WideTable:
    """Pivot to one row per person: the id, the columns that are constant within persons, then the items."""
    table, columns, persons, items, dropped_rows, occasion_column = long_table
    occasion_columns = [] if occasion_column is None else [occasion_column]
    inferences = {"Long table": "person {!r}, item {!r}, score {!r}".format(*table.columns[list(columns)])}
    n_persons, n_items = len(persons.labels), len(items.labels)
    limits.require_memory(
        8 * n_persons * n_items, "A table of persons by items", "Check ", Option("long"), "."
    )
    cells = _factorize_labels(table.iloc[:, columns.score])
    labels = cells.labels.append(pd.Index([DECLARED_MISSING])).unique()
    grid = np.full((n_items, n_persons), -1, dtype=np.min_scalar_type(-len(labels) - 1))
    grid[items.codes, persons.codes] = cells.codes
    if np.count_nonzero(grid >= 0) < len(table):
        pairs = persons.codes * n_items + items.codes
        if "attempt" not in arguments:
            row = int(pd.Index(pairs).duplicated().argmax())
            scope = "".join(f" at occasion {to_label(table.iloc[row, i])!r}" for i in occasion_columns)
            raise InputError(
                f"Person {persons.labels[persons.codes[row]]!r} has more than one row for item "
                f"{items.labels[items.codes[row]]!r}{scope}. ",
                *ATTEMPT_REMEDY,
                *(() if scope else OCCASION_REMEDY),
            )
        rows, description = select_attempts(
            table, pairs, arguments["attempt"], arguments.get("attempt_order"), occasion_column
        )
        grid[items.codes[rows], persons.codes[rows]] = cells.codes[rows]
        inferences["Repeated attempts"] = description
    grid[grid < 0] = labels.get_loc(DECLARED_MISSING)

    weights = arguments.get("weights")
    weight_column = find_column(table, weights, "weights") if isinstance(weights, str) else None
    person_columns = (
        [] if weight_column is None else [_collapse_weights(table.iloc[:, weight_column], persons)]
    )
    dropped_columns = []
    for index, (name, column) in enumerate(table.items()):
        if index not in (*columns, weight_column, occasion_column, *q_columns) and to_label(name):
            if (values := _collapse_column(column, persons)) is None or match_names([name], q_items) != [
                None
            ]:
                dropped_columns.append(to_label(name))
            else:
                person_columns.append(values)
    ids = _collapse_ids(table.iloc[:, columns.person], persons, is_merged=bool(arguments.get("merge_ids")))
    dtype = pd.CategoricalDtype(labels)
    responses = {
        item: pd.Categorical.from_codes(row, dtype=dtype)
        for item, row in zip(items.labels, grid, strict=True)
    }
    occasions = [
        table.iloc[:, i][~pd.Index(persons.codes).duplicated()].reset_index(drop=True)
        for i in occasion_columns
    ]
    wide = pd.concat([ids, *person_columns, *occasions, pd.DataFrame(responses)], axis=1)
    return WideTable(
        wide.set_axis([to_label(name) for name in wide.columns], axis=1),
        id_column=0,
        weight_column=None if weight_column is None else 1,
        occasion_column=1 + len(person_columns) if occasions else None,
        person_columns=tuple(range(1 + (weight_column is not None), 1 + len(person_columns))),
        dropped_columns=tuple(dropped_columns),
        dropped_rows=dropped_rows,
        is_pivoted=True,
        inferences=inferences,
    )


def _find_long_columns(table: pd.DataFrame, long: Any, id: Any, occasion_column: int | None) -> LongColumns:
    if long is not None and long is not True:
        if isinstance(long, str) or not isinstance(long, Collection) or len(long) != 3:
            raise InputError(Option("long"), f" is {long!r}, but must name three columns: ", LONG_OPTION, ".")
        return LongColumns(*(find_column(table, name, "long") for name in long))
    header = ["" if index == occasion_column else to_label(name) for index, name in enumerate(table.columns)]
    item, score = (
        find_matching_names(header, pattern) for pattern in (_LONG_ITEM_HEADER, patterns.SCORE_HEADER)
    )
    remaining = [index for index, name in enumerate(header) if name and index not in item + score]
    if id is None or isinstance(id, bool):
        person = find_matching_names(header, patterns.PERSON_HEADER) or remaining
    else:
        person = [find_column(table, id, "id")]
    candidates = {"person": person, "item": item, "score": score or [i for i in remaining if i not in person]}
    for role, indices in candidates.items():
        if len(indices) != 1:
            raise InputError(
                f"The responses appear to be a long table, but the {role} column could be any of "
                f"{format_quoted_list([header[index] for index in indices] or table.columns, 12)}. Name the "
                "columns, as in ",
                LONG_OPTION,
                ", or pass ",
                Option("long", False),
                " if there is one row per person.",
            )
    return LongColumns(*(indices[0] for indices in candidates.values()))


def _factorize_labels(column: pd.Series) -> Factor:
    column = to_labels(column) if column.dtype == object else column  # a cell may be an unhashable list
    cell_index, cells = pd.factorize(column, use_na_sentinel=False)
    label_index, labels = pd.factorize(to_labels(pd.Series(cells)))
    return Factor(label_index[cell_index], labels)


def _validate_incomplete_rows(
    table: pd.DataFrame, is_incomplete: Bools, columns: LongColumns, ignore_rows: Any
) -> list[str]:
    """Return the labels of the summary rows. Any other non-empty row needs a person and an item."""
    ignored_labels = [to_label(label) for label in ensure_list(ignore_rows or ())]
    distinct = table[is_incomplete].apply(to_labels).set_axis(np.flatnonzero(is_incomplete)).drop_duplicates()
    summary_labels = []
    for row, cells in zip(distinct.index, distinct.to_numpy().tolist(), strict=True):
        is_summary = [
            cell in ignored_labels or (ignore_rows is None and is_named_like(cell, patterns.STATISTIC_ROW))
            for cell in cells
        ]
        if any(is_summary):
            summary_labels.append(cells[is_summary.index(True)])
        elif any(cells):
            name = table.columns[columns.item if cells[columns.person] else columns.person]
            raise InputError(
                f"Row {row + 1} of the responses ({format_quoted_list(filter(None, cells))}) has no "
                f"{name!r}. Add the value, or delete the row if it is not a response."
            )
    return summary_labels


def _is_constant_within(codes: Ints, groups: Factor) -> bool:
    representative = np.empty(len(groups.labels), dtype=codes.dtype)
    representative[groups.codes] = codes
    return bool((representative[groups.codes] == codes).all())


def _reject_ambiguous_score_column(long_table: LongTable, ignored: Sequence[Any]) -> None:
    """Reject a score column that could be the items' key or maximum, if another could be the score."""
    table, columns = long_table.table, long_table.columns
    header = [to_label(name) for name in table.columns]
    others = [
        index
        for index, name in enumerate(header)
        if index not in columns
        and name
        and not _Q_PREFIX.match(name)
        and match_names([name], ignored) == [None]
    ]
    name = header[columns.score]
    # With one row per item, every column is constant within items, so only the name is evidence.
    if not others or (
        len(table) == len(long_table.items.labels) and is_named_like(name, _UNAMBIGUOUS_SCORE_HEADER)
    ):
        return
    alternatives = [index for index in others if is_named_like(header[index], _PERSON_RESPONSE_HEADER)]
    if _is_constant_within(_factorize_labels(table.iloc[:, columns.score]).codes, long_table.items):
        alternatives = alternatives or [
            index
            for index in others
            if (tokens := sample_tokens(table.iloc[:, index])) and is_item_candidate(tokens)
        ]
    elif not is_named_like(name, _ITEM_PROPERTY_HEADER):
        return
    if alternatives:
        person, item, alternative = header[columns.person], header[columns.item], header[alternatives[0]]
        raise InputError(
            f"The responses could be under {alternative!r} or under {name!r}, which may be each item's key "
            "or maximum. Pass ",
            Option("long", (person, item, alternative)),
            " or ",
            Option("long", (person, item, name)),
            ".",
        )


def find_q_columns(long_table: LongTable, attributes: Any) -> list[int]:
    """Return the indices of a long table's attribute columns, or of its column of skill names."""
    table = long_table.table
    header = [to_label(name) for name in table.columns]
    if attributes is not None:
        stripped = pd.DataFrame(columns=[_Q_PREFIX.sub("", name, count=1) for name in header])
        return [
            find_column(table if name in header else stripped, name, "attributes")
            for name in ensure_list(attributes)
        ]
    if columns := [index for index, name in enumerate(header) if _Q_PREFIX.match(name)]:
        return columns
    if len(columns := find_matching_names(header, patterns.SKILL_HEADER)) == 1:
        return columns
    factors = {
        i: _factorize_labels(table.iloc[:, i]) for i in range(len(header)) if i not in long_table.columns
    }
    candidates = columns or [
        index
        for index, factor in factors.items()
        if all(normalize_cell(label) in BOOLEAN_TOKENS for label in factor.labels)
        and _is_constant_within(factor.codes, long_table.items)
    ]
    if not candidates:
        raise InputError(
            "There is no Q-matrix. Pass one as the second input, or name the long table's attribute columns "
            "or its skill column in ",
            Option("attributes"),
            ".",
        )
    raise InputError(
        f"The columns {format_quoted_list(header[index] for index in candidates)} could be the Q-matrix or "
        "other item metadata. List those that define the attributes, as in ",
        Option("attributes", [header[index] for index in (columns[-1:] or candidates)]),
        ", or pass a Q-matrix as the second input.",
    )


def _find_representative_rows(persons: Factor, is_filled: Bools) -> Ints:
    """Return one row of each person, a filled one where there is one."""
    rows = np.empty(len(persons.labels), dtype=np.intp)
    rows[persons.codes] = np.arange(len(is_filled))
    rows[persons.codes[is_filled]] = np.flatnonzero(is_filled)
    return rows


def _collapse_column(column: pd.Series, persons: Factor) -> pd.Series | None:
    """Return each person's value, or None if some person's non-empty cells differ."""
    codes, labels = _factorize_labels(column)
    is_filled = (labels != "")[codes]
    rows = _find_representative_rows(persons, is_filled)
    is_constant = (codes == codes[rows][persons.codes])[is_filled].all()
    return column.iloc[rows].reset_index(drop=True) if is_constant else None


def _collapse_ids(column: pd.Series, persons: Factor, *, is_merged: bool) -> pd.Series:
    if is_merged:
        return pd.Series(persons.labels, name=column.name)
    return column.iloc[_find_representative_rows(persons, np.zeros(len(column), dtype=bool))].reset_index(
        drop=True
    )


def _collapse_weights(column: pd.Series, persons: Factor) -> pd.Series:
    weights = parse_weights(column)
    rows = _find_representative_rows(persons, np.isfinite(weights))
    if not (is_equal := np.isclose(weights, weights[rows][persons.codes], equal_nan=True)).all():
        raise InputError(
            f"Person {persons.labels[persons.codes[is_equal.argmin()]]!r} has different weights. Use one "
            "weight per person."
        )
    return column.iloc[rows].reset_index(drop=True)
