"""Reading of repeated measurements: one table with a column of occasions, or one table per occasion."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayescdm.data.coding import Coding
from bayescdm.data.normalization import format_quoted_list, match_names, to_label
from bayescdm.data.occasion_order import sort_occasions
from bayescdm.data.occasions import Occasions, Panel
from bayescdm.data.person_data import build_person_data, carry_constant_values
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.response_parsing.occasion_labels import (
    DEFAULT_COLUMN,
    link_ids,
    parse_occasion_labels,
    parse_occasions,
)
from bayescdm.data.response_parsing.persons import ROW_NUMBERS
from bayescdm.data.responses import ParsedResponses, ReadKeywords, parse_table, validate_keywords
from bayescdm.data.tables import Source, is_path
from bayescdm.errors import InputError, Option

_SURVEY_KEYWORDS = ("weights", "strata", "psu", "replicate_weights")


def parse_responses(
    responses: Source,
    q: QMatrix | Source | None,
    coding: Coding,
    *,
    allow_subset: bool,
    known_occasions: Occasions | None = None,
    **keywords: Unpack[ReadKeywords],
) -> ParsedResponses:
    """Score one table, or one per occasion. Keywords override ``coding``.

    With ``allow_subset``, an item may have no column, and there may be a single occasion. The result has the
    ``known_occasions`` of a fit, if there are any.
    """
    arguments = validate_keywords(keywords)
    if known_occasions:
        column = to_label(arguments.get("occasion", known_occasions.column))
        arguments["occasion"] = known_occasions._replace(column=column)
    try:
        if _is_table_collection(responses):
            parsed = _parse_tables(responses, q, coding, arguments, allow_subset=allow_subset)
        elif "occasion_order" in arguments and "occasion" not in arguments:
            raise InputError(
                Option("occasion_order"), " has no effect without ", Option("occasion"), ". Pass both."
            )
        else:
            parsed = parse_table(responses, q, coding, arguments, allow_subset=allow_subset)
    except MemoryError as error:  # the estimates that are checked in advance cannot foresee every table
        raise InputError(
            "The responses do not fit in the available memory. Read the persons in batches."
        ) from error
    if not parsed.occasions:
        return parsed
    panel = Panel.from_labels(parsed.occasions, parsed.persons)
    if not allow_subset:
        _require_repeated_persons(panel)
    person_data, carried = carry_constant_values(parsed.person_data, panel.person_index)
    inferences = {"Carried to a person's other occasions": format_quoted_list(carried)} if carried else {}
    return parsed._replace(
        person_data=person_data,
        inferences={**parsed.inferences, **inferences},
        occasions=known_occasions or parsed.occasions,
    )


def _is_table_collection(responses: Any) -> bool:
    """Return whether a list or dict holds tables. It may also be one table, or one person's answers."""
    if not isinstance(responses, list | tuple | Mapping) or not responses:
        return False
    return all(map(_is_table, responses.values() if isinstance(responses, Mapping) else responses))


def _is_table(value: Any) -> bool:
    if isinstance(value, str):  # an answer such as "B" or "1.5" has no suffix that starts with a letter
        return Path(value).suffix[1:2].isalpha() and len(Path(value).suffix) > 2
    return is_path(value) or len(getattr(value, "shape", ())) == 2


def _require_repeated_persons(panel: Panel) -> None:
    column, labels = panel.occasions
    if len(labels) < 2:
        raise InputError(
            f"The responses have only the occasion {labels[0]!r}. Add the others, or pass one table without ",
            Option("occasion"),
            ".",
        )
    if len(panel.ids) == len(panel.person_index):
        first, second = (panel.ids[panel.person_index[panel.occasion_index == t][0]] for t in (0, 1))
        raise InputError(
            f"No id occurs at two occasions: {labels[0]!r} has ids such as {to_label(first)!r}, and "
            f"{labels[1]!r} such as {to_label(second)!r}. Select the column that identifies a person at "
            "every occasion with ",
            Option("id"),
            f". If the persons do differ, read one table and make {column!r} the model's ",
            Option("subgroup"),
            ".",
        )


def _label_tables(responses: Any, arguments: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Return each table's label, and the labels in the order of time."""
    order, known = arguments.get("occasion_order"), arguments.get("occasion")
    if isinstance(responses, Mapping):
        labels = parse_occasion_labels(list(responses), "The list of the tables' keys")
        return labels, order or sort_occasions(labels) or labels
    if order and len(order) != len(responses):
        raise InputError(
            Option("occasion_order"),
            f" has {len(order)} labels for {len(responses)} tables. Give one label for each table.",
        )
    if not order and isinstance(known, Occasions) and len(known.labels) == len(responses):
        order = list(known.labels)
    order = order or [str(number) for number in range(1, len(responses) + 1)]
    return order, order


def _parse_tables(
    responses: Any,
    q: QMatrix | Source | None,
    coding: Coding,
    arguments: Mapping[str, Any],
    *,
    allow_subset: bool,
) -> ParsedResponses:
    if keyword := next(filter(arguments.__contains__, _SURVEY_KEYWORDS), None):
        raise InputError(Option(keyword), " does not apply to repeated measurements. Omit it.")
    labels, order = _label_tables(responses, arguments)
    occasion = arguments.get("occasion", DEFAULT_COLUMN)
    column = occasion.column if isinstance(occasion, Occasions) else to_label(occasion)
    table_arguments = {name: value for name, value in arguments.items() if not name.startswith("occasion")}
    coding, parts = replace(coding, ignore=(*coding.ignore, column)), {}
    for label, source in zip(
        labels, responses.values() if isinstance(responses, Mapping) else responses, strict=True
    ):
        try:
            parts[label] = parse_table(source, q, coding, table_arguments, allow_subset=True, is_part=True)
        except InputError as error:
            location = Path(source).name if is_path(source) else f"the table of occasion {label!r}"
            raise InputError(f"In {location}: ", *error.args) from error
    _validate_parts(parts, arguments, allow_subset=allow_subset)

    person_data = _stack_person_data([part.person_data for part in parts.values()])
    cells = pd.Series(np.repeat(labels, [len(part.persons) for part in parts.values()]), name=column)
    order_arguments = {**arguments, "occasion_order": order}
    if (index := match_names([column], list(person_data.columns))[0]) is not None:
        column_cells = person_data.pop(person_data.columns[index]).rename(column)
        if "occasion" in arguments and not isinstance(responses, Mapping) and column_cells.notna().all():
            cells, order_arguments = column_cells, dict(arguments)
    occasions, codes = parse_occasions(cells, np.arange(len(cells)) + 1, order_arguments)
    first, *others = parts.values()
    ids, merges = link_ids(
        first.persons.append([part.persons for part in others]).rename(first.persons.names[0]),
        codes,
        arguments.get("merge_ids"),
    )
    persons = occasions.label_rows(ids, codes)
    return first._replace(
        scores=np.concatenate([part.scores for part in parts.values()]),
        persons=persons,
        coding=_merge_codings([part.coding for part in parts.values()]),
        ignored_columns=tuple(
            dict.fromkeys(name for part in parts.values() for name in part.ignored_columns if name != column)
        ),
        person_data=build_person_data(person_data, list(person_data.columns), persons),
        inferences=_merge_inferences(parts) | merges,
        occasions=occasions,
    )


def _validate_parts(
    parts: Mapping[str, ParsedResponses], arguments: Mapping[str, Any], *, allow_subset: bool
) -> None:
    (first_label, first), *others = parts.items()
    for label, part in others:
        if part.q != first.q:
            raise InputError(
                f"The occasions {first_label!r} and {label!r} have different Q-matrices. Pass one Q-matrix "
                "that names the items of all occasions."
            )
    is_answered = np.any([(part.scores >= 0).any(axis=0) for part in parts.values()], axis=0)
    if not (allow_subset or is_answered.all()):
        unanswered = np.array(first.q.items)[~is_answered]
        raise InputError(
            f"No occasion has a response to item {format_quoted_list(unanswered)}. "
            "Use one name in the responses and the Q-matrix, or delete the item from the Q-matrix."
        )
    numbered = [label for label, part in parts.items() if _has_row_numbers(part)]
    sizes = {len(part.persons) for part in parts.values()}
    if others and numbered and (arguments.get("id") is not False or len(sizes) > 1):
        raise InputError(
            f"The table of occasion {numbered[0]!r} has no ids. Name their column with ",
            Option("id"),
            ". If all tables have the same persons in the same rows, pass ",
            Option("id", False),
            ".",
        )


def _has_row_numbers(part: ParsedResponses) -> bool:
    is_positional = not part.persons.name and pd.api.types.is_integer_dtype(part.persons)
    return is_positional or part.inferences.get("Ids") == ROW_NUMBERS


def _stack_person_data(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the tables, whose columns are matched by name as items are."""
    names: list[str] = []
    renamed = []
    for table in tables:
        matches = match_names(table.columns, names)
        header = [name if i is None else names[i] for name, i in zip(table.columns, matches, strict=True)]
        renamed.append(table.set_axis(header, axis=1) if len(set(header)) == len(header) else table)
        names = list(dict.fromkeys([*names, *renamed[-1].columns]))
    return pd.concat([table.reset_index(drop=True) for table in renamed], ignore_index=True)


def _merge_codings(codings: Sequence[Coding]) -> Coding:
    key: dict[str, Any] = {}
    for item, answers in (entry for coding in codings for entry in coding.key):
        if key.setdefault(item, answers) != answers:
            raise InputError(
                f"The answer keys of two occasions differ for item {item!r}. If its options were reordered, "
                "recode one table. If these are different items, give them different names."
            )
    return replace(codings[0], key=key, ignore=list(dict.fromkeys(n for c in codings for n in c.ignore)))


def _merge_inferences(parts: Mapping[str, ParsedResponses]) -> dict[str, str]:
    """State an inference once if all tables share it, and otherwise by occasion."""
    merged = {}
    for title in dict.fromkeys(title for part in parts.values() for title in part.inferences):
        texts = {label: part.inferences[title] for label, part in parts.items() if title in part.inferences}
        is_shared = len(texts) == len(parts) and len(set(texts.values())) == 1
        entries = [text if is_shared else f"{text} at {label!r}" for label, text in texts.items()]
        merged[title] = "; ".join(dict.fromkeys(entries))
    return merged
