"""Conversion of raw input to scores, ids, weights and person data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayescdm.data import patterns
from bayescdm.data.coding import EMPTY_CELL, INVALID_CELL, Coding, parse_points
from bayescdm.data.keys import parse_key, read_key_sheet
from bayescdm.data.normalization import format_quoted_list, is_named_like, match_names, normalize_cell
from bayescdm.data.occasions import Occasions
from bayescdm.data.person_data import build_person_data
from bayescdm.data.qmatrix import MaxScore, QMatrix
from bayescdm.data.response_parsing import columns, invalid_scores
from bayescdm.data.response_parsing.columns import WideTable
from bayescdm.data.response_parsing.ids import infer_id_column
from bayescdm.data.response_parsing.inputs import Inputs, load_inputs
from bayescdm.data.response_parsing.invalid_scores import ScoredTable
from bayescdm.data.response_parsing.layout import resolve_layout
from bayescdm.data.response_parsing.occasion_labels import factorize_occasions, parse_occasion_labels
from bayescdm.data.response_parsing.persons import build_row_labels, identify_persons
from bayescdm.data.response_parsing.rows import find_nonperson_rows
from bayescdm.data.response_parsing.scoring import (
    EmbeddedKey,
    apply_embedded_key,
    score_columns,
    select_rows,
)
from bayescdm.data.response_parsing.survey_columns import parse_design
from bayescdm.data.sheets import find_key_sheet
from bayescdm.data.survey import SurveyDesign
from bayescdm.data.tables import Source, find_nonempty_rows, has_custom_index, is_path
from bayescdm.data.weights import align_weights
from bayescdm.errors import InputError, Option
from bayescdm.validation import resolve_choice


class ReadKeywords(TypedDict, total=False):
    """The keywords of `Assessment`, which documents them."""

    id: str | int | bool | None
    weights: str | ArrayLike | None
    strata: str | int | None
    psu: str | int | None
    replicate_weights: str | Sequence[str | int] | None
    replicate_method: Literal["jackknife", "fay", "bootstrap"] | None
    fay_rho: float | None
    replicate_scale: float | None
    missing: Any
    omitted: Any
    key: Any
    options: Any
    max_score: MaxScore | None
    points: float | Mapping[Any, float] | Sequence[float] | None
    ignore: str | Sequence[str | int] | bool | None
    ignore_rows: str | Sequence[str] | Literal[False] | None
    long: Sequence[str | int] | bool | None
    attempt: Literal["first", "last"] | None
    attempt_order: str | Literal[False] | None
    merge_ids: bool | None
    occasion: str | int | None
    occasion_order: Sequence[Any] | None
    attributes: str | Sequence[str] | None
    levels: int | Mapping[str, int] | None
    q_items: Sequence[str] | None
    header: bool | None
    q_header: bool | None
    encoding: str | None
    q_encoding: str | None
    sheet: str | None
    q_sheet: str | None
    key_sheet: str | None


class ParsedResponses(NamedTuple):
    """The fields of an `Assessment`, before validation."""

    scores: NDArray[np.int8]
    q: QMatrix
    persons: pd.Index
    weights: Any
    coding: Coding
    ignored_columns: tuple[str, ...]
    person_data: pd.DataFrame
    inferences: Mapping[str, str]
    design: SurveyDesign | None = None  # its weights replace ``weights``
    occasions: Occasions | None = None  # with them, ``persons`` is from `Occasions.label_rows`


class _RowRoles(NamedTuple):
    """The id column, and the label of each row that is not a person."""

    id_column: int | None
    nonperson_rows: dict[int, str]
    is_person: NDArray[np.bool_]


def parse_table(
    responses: Source,
    q: QMatrix | Source | None,
    coding: Coding,
    arguments: Mapping[str, Any],
    *,
    allow_subset: bool,
    is_part: bool = False,
) -> ParsedResponses:
    """Score one table. ``is_part`` means that there are others, which may have the rows to ignore."""
    from_file = is_path(responses)
    coding = replace(
        coding, **{name: arguments[name] for name in ("missing", "omitted", "options") if name in arguments}
    )
    if not isinstance(arguments.get("ignore", False), bool):
        coding = replace(coding, ignore=coding.ignore + Coding(ignore=arguments["ignore"]).ignore)
    inputs = load_inputs(responses, q, arguments, coding.omitted)
    wide, q, q_answers = resolve_layout(inputs, arguments, coding.ignore, from_file=from_file)
    coding = _apply_scoring_keywords(coding, q, inputs, arguments)
    table, sheets = wide.table, inputs.sheets

    column_by_item = columns.match_item_columns(wide, q, dict(coding.key), allow_subset=allow_subset)
    design_columns = set[int]().union(*wide.design_columns.values()) - {wide.id_column}
    extra_columns = sorted(
        {*wide.unassigned_columns, *wide.person_columns} - {*column_by_item.values(), *design_columns}
    )
    scored = score_columns({item: table.iloc[:, index] for item, index in column_by_item.items()}, q, coding)
    roles = _assign_row_roles(wide, scored, column_by_item, extra_columns, arguments, is_part=is_part)
    keys = []
    if not (coding.key or coding.points or "key" in arguments):
        keys = _collect_embedded_keys(inputs, scored, roles, q_answers, arguments.get("encoding"))
    scored, key = apply_embedded_key(select_rows(scored, roles.is_person), keys)
    if arguments.get("ignore") is not True:
        suspects = _find_score_columns(wide, column_by_item, scored)
        absent_items = [item for index, item in enumerate(q.items) if index not in column_by_item]
        columns.validate_extra_columns(
            [table.columns[i] for i in suspects], absent_items, q, is_long=wide.is_pivoted
        )

    extra_columns = [index for index in extra_columns if index != roles.id_column]
    rows, labels = np.flatnonzero(roles.is_person), build_row_labels(table, roles.id_column, extra_columns)
    ignored_rows = dict.fromkeys([*wide.dropped_rows, *roles.nonperson_rows.values()])
    invalid_scores.reject_invalid_rows(scored, rows, labels, ignored_rows)
    persons = identify_persons(wide, roles.id_column, roles.is_person, arguments, from_file=from_file)
    scored = select_rows(scored, np.isin(rows, persons.rows))
    invalid_scores.reject_invalid_cells(scored, persons.ids, has_occasions=bool(persons.occasions))
    scores = scored.scores
    scores[scores == EMPTY_CELL] = 0 if "" in coding.omitted else -1
    if np.isscalar(arguments.get("max_score")):
        invalid_scores.validate_score_coverage(scored)

    names = [name or f"column {index + 1}" for index, name in enumerate(table.columns)]
    ignored_columns = (*wide.dropped_columns, *(names[index] for index in extra_columns))
    non_items = (
        *ignored_columns,
        *(names[index] for index in sorted({*design_columns, *wide.occasion_columns})),
    )
    person_columns = sorted(
        {*extra_columns, *design_columns} - {*wide.design_columns.get("replicate_weights", ())}
    )
    weights = _select_weights(wide, arguments.get("weights"), persons.rows, persons.ids, from_file=from_file)
    descriptions = {
        "Sheets": ", ".join(
            f"{role} {name!r}" for role, name in sheets.items() if len(inputs.source.sheets) > 1
        ),
        **wide.inferences,
        **persons.inferences,
        "Answer key": key.location if key else "",
        "Ignored rows": format_quoted_list(ignored_rows),
    }
    return ParsedResponses(
        scores=scores.T,
        q=q,
        persons=persons.ids,
        weights=weights,
        coding=replace(scored.coding, ignore=[name for name in non_items if name not in q.items]),
        ignored_columns=ignored_columns,
        person_data=build_person_data(
            table.iloc[:, person_columns].iloc[persons.rows], [names[i] for i in person_columns], persons.ids
        ),
        inferences={title: text for title, text in descriptions.items() if text},
        design=parse_design(wide, persons.rows, persons.ids, weights, arguments),
        occasions=persons.occasions,
    )


def validate_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that are not None."""
    if unknown := sorted(keywords.keys() - ReadKeywords.__optional_keys__):
        raise TypeError(
            f"Unknown keyword {format_quoted_list(unknown)}. Choose from "
            f"{', '.join(ReadKeywords.__annotations__)}."
        )
    arguments = {name: value for name, value in keywords.items() if value is not None}
    for name in "header", "q_header", "merge_ids":
        if not isinstance(arguments.get(name, False), bool):
            raise InputError(Option(name), f" is {arguments[name]!r}, but must be True or False.")
    if arguments.get("ignore_rows") is True:
        raise InputError(Option("ignore_rows"), " is True, but must be a list of row labels or False.")
    if not isinstance(occasion := arguments.get("occasion", ""), str | int) or isinstance(occasion, bool):
        raise InputError(
            Option("occasion"),
            f" must name one column of the responses, but is a {type(occasion).__name__}. To list the "
            "occasions, pass ",
            Option("occasion_order"),
            ".",
        )
    if "occasion_order" in arguments:
        arguments["occasion_order"] = parse_occasion_labels(
            arguments["occasion_order"], Option("occasion_order")
        )
    if "attempt" in arguments:
        arguments["attempt"] = resolve_choice("attempt", arguments["attempt"], ("first", "last"))
    elif "attempt_order" in arguments:
        raise InputError(
            Option("attempt_order"), " has no effect without ", Option("attempt"), ". Pass both."
        )
    return arguments


def _apply_scoring_keywords(
    coding: Coding, q: QMatrix, inputs: Inputs, arguments: Mapping[str, Any]
) -> Coding:
    if "key" in arguments:
        coding = replace(
            coding, key=parse_key(arguments["key"], q, arguments.get("encoding"), arguments.get("key_sheet"))
        )
    elif "key" in inputs.sheets:
        if not inputs.sheets["key"]:
            raise InputError(
                Option("key_sheet"), " needs a workbook, as the responses or as ", Option("key"), "."
            )
        coding = replace(
            coding, key=read_key_sheet(inputs.source, inputs.sheets["key"], q, arguments.get("encoding"))
        )
    if "points" in arguments:
        coding = replace(coding, points=parse_points(arguments["points"], q, dict(coding.key)))
    return coding


def _find_score_columns(wide: WideTable, column_by_item: Mapping[int, int], scored: ScoredTable) -> list[int]:
    """Return the unexplained columns whose cells are mostly valid responses."""
    header, q, coding = list(wide.table.columns), scored.q, scored.coding
    item_headers = {header[index] for index in column_by_item.values()}
    extra_columns = sorted(set(wide.unassigned_columns) - set(column_by_item.values()))
    candidates = [
        index
        for index, match in zip(
            extra_columns, match_names([header[i] for i in extra_columns], coding.ignore), strict=True
        )
        if match is None
        and not columns.is_id_header(header[index])
        and not columns.is_answer_column(header[index], item_headers)
    ]
    valid_tokens = set().union(*map(coding.build_score_map, q.items, q.max_scores)) if candidates else set()
    return [
        i
        for i in candidates
        if columns.is_score_column(columns.sample_tokens(wide.table.iloc[:, i]), valid_tokens)
    ]


def _assign_row_roles(
    wide: WideTable,
    scored: ScoredTable,
    column_by_item: Mapping[int, int],
    extra_columns: list[int],
    arguments: Mapping[str, Any],
    *,
    is_part: bool,
) -> _RowRoles:
    table, id_column, candidates = wide.table, wide.id_column, []
    first_item_column = min(column_by_item.values())
    if id_column is None and arguments.get("id") is not False:
        excluded = {*_find_score_columns(wide, column_by_item, scored), *wide.person_columns}
        item_headers = set(table.columns[list(column_by_item.values())])
        candidates = [
            i
            for i in extra_columns
            if i not in excluded and not columns.is_answer_column(table.columns[i], item_headers)
        ]
        id_column = infer_id_column(_select_one_occasion(table, wide), candidates, first_item_column)
    scores = (
        scored.scores if len(column_by_item) == len(scored.scores) else scored.scores[sorted(column_by_item)]
    )
    nonperson_rows = find_nonperson_rows(
        build_row_labels(table, id_column, [*extra_columns, *wide.occasion_columns]),
        scores,
        arguments.get("ignore_rows"),
        wide.dropped_rows,
        allow_absent=is_part,
    )
    is_person = np.isin(np.arange(len(table)), list(nonperson_rows), invert=True)
    is_empty = (scores == EMPTY_CELL).all(axis=0)
    other_columns = sorted(set(range(table.shape[1])) - set(column_by_item.values()))
    is_empty[is_empty] = ~find_nonempty_rows(table.iloc[:, other_columns][is_empty])
    if candidates and (nonperson_rows or is_empty.any()):  # those rows distort the counts of distinct values
        remainder = table[is_person & ~is_empty]
        remainder = remainder.reset_index(drop=True) if not has_custom_index(table) else remainder
        id_column = infer_id_column(_select_one_occasion(remainder, wide), candidates, first_item_column)
    if id_column is not None:  # without ids, an empty row is a person with no responses
        is_person &= ~is_empty
    if not is_person.any():
        raise InputError("The responses have no rows that are persons. Add one row per person.")
    return _RowRoles(id_column, nonperson_rows, is_person)


def _select_one_occasion(table: pd.DataFrame, wide: WideTable) -> pd.DataFrame:
    """Return the rows of the largest occasion, in which ids are unique."""
    if wide.occasion_column is None or not len(table):
        return table
    codes, _ = factorize_occasions(table.iloc[:, wide.occasion_column])
    rows: pd.DataFrame = table[codes + 1 == np.bincount(codes + 1).argmax()]
    return rows if has_custom_index(table) else rows.reset_index(drop=True)


def _collect_embedded_keys(
    inputs: Inputs, scored: ScoredTable, roles: _RowRoles, q_answers: Mapping[int, str], encoding: str | None
) -> list[EmbeddedKey]:
    """Return the answer keys in a key sheet, a key column of the Q-matrix, and a key row."""
    q, keys = scored.q, []
    if (sheet := find_key_sheet(inputs.source, list(inputs.sheets.values()))) is not None:
        try:
            answers = read_key_sheet(inputs.source, sheet, q, encoding)
            keys.append(EmbeddedKey(answers, f"sheet {sheet!r}", Option("key_sheet", sheet)))
        except InputError:  # a sheet named "Key" may be a legend, which matters only if the cells need a key
            if (scored.scores[:, roles.is_person] == INVALID_CELL).mean() > 0.5:
                raise
    cells_by_location = {"the Q-matrix": q_answers}
    for row, label in roles.nonperson_rows.items():
        if is_named_like(label, patterns.KEY_ROW):
            cells = {item: column.iloc[row] for item, column in scored.columns.items()}
            cells_by_location[f"row {row + 1} ({label!r})"] = cells
    for location, cells_by_item in cells_by_location.items():
        key = {
            q.items[j]: cell
            for j, cell in cells_by_item.items()
            if q.max_scores[j] == 1 and normalize_cell(cell)
        }
        if key:
            keys.append(EmbeddedKey(parse_key(key, q), location, Option("key")))
    return keys


def _select_weights(
    wide: WideTable, weights: Any, rows: NDArray[Any], ids: pd.Index, *, from_file: bool
) -> Any:
    """Return the weights of the persons in ``rows``, from a column, a Series by id, or an array."""
    if wide.weight_column is not None:
        return wide.table.iloc[rows, wide.weight_column]
    is_by_id = isinstance(weights, pd.Series) and has_custom_index(weights.to_frame())
    if is_by_id and (from_file or not weights.index.equals(wide.table.index)):
        return align_weights(weights, ids.get_level_values(0) if wide.occasion_columns else ids)
    if weights is not None and np.shape(weights) == (len(wide.table),):
        return np.asarray(weights)[rows]
    return weights
