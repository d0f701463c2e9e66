"""Resolution of the input's layout to a wide table and a Q-matrix with named items."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bayescdm.data.normalization import format_quoted_list, to_label
from bayescdm.data.q_parsing.layouts import QFields, pair_unnamed_items, parse_q_table
from bayescdm.data.q_parsing.table import QTable
from bayescdm.data.qmatrix import QMatrix, build_q, parse_q
from bayescdm.data.response_parsing import columns, survey_columns
from bayescdm.data.response_parsing.columns import WideTable
from bayescdm.data.response_parsing.inputs import Inputs
from bayescdm.data.response_parsing.long import (
    extract_q_table,
    find_q_columns,
    is_long_header,
    parse_long_table,
    pivot_long_table,
)
from bayescdm.data.response_parsing.occasion_labels import find_occasion_column, move_index_to_columns
from bayescdm.data.tables import has_header
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list


class Layout(NamedTuple):
    """A wide table with a header, and its Q-matrix."""

    wide: WideTable
    q: QMatrix
    answers: dict[int, str]  # by item index, from the Q-matrix's key column


class _ResolvedQ(NamedTuple):
    q: QMatrix
    answers: dict[int, str]
    inferences: list[str]


def resolve_layout(
    inputs: Inputs, arguments: Mapping[str, Any], ignored: Collection[str], *, from_file: bool
) -> Layout:
    """Pivot a long table, parse the Q-matrix, and name whatever one of the two tables leaves unnamed."""
    table, q_source, inferences = inputs.table, inputs.q, []
    if (occasion := arguments.get("occasion")) is not None:
        table = move_index_to_columns(table, occasion)
    flat_table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
    occasion_column = find_occasion_column(flat_table, occasion)
    header = [to_label(name) for index, name in enumerate(flat_table.columns) if index != occasion_column]
    if is_long_header(header, arguments.get("long")):
        design_names = survey_columns.find_design_names(flat_table, arguments)
        long_table = parse_long_table(
            flat_table, arguments, set(ignored).union(*design_names.values()), occasion_column
        )
        q_columns = []
        if q_source is None:
            q_columns = find_q_columns(long_table, arguments.get("attributes"))
            q_source = extract_q_table(long_table, q_columns)
            arguments, inferences = {**arguments, "attributes": q_source.header[1:]}, ["from the long table"]
        labels = [label for label in long_table.items.labels.tolist() if label not in ignored]
        resolved = _resolve_q(q_source, arguments, labels, lambda: labels, is_ordered=False)
        wide = pivot_long_table(long_table, arguments, resolved.q.items, q_columns)
        survey_columns.reject_item_names(design_names, resolved.q.items)
        wide = survey_columns.assign_design_columns(wide, design_names)
    elif q_source is None:
        raise InputError(
            f"There is no Q-matrix in {inputs.source.name}. Pass one as the second input, or add a sheet "
            "named 'Q' to a workbook."
        )
    else:
        wide = columns.assign_named_columns(
            table, arguments.get("id"), arguments.get("weights"), find_occasion_column(table, occasion)
        )
        design_names = survey_columns.find_design_names(table, arguments)
        wide = survey_columns.assign_design_columns(wide, design_names)
        header = [table.columns[index] for index in wide.unassigned_columns] if has_header(table) else []
        resolved = _resolve_q(
            q_source,
            arguments,
            header,
            lambda: columns.list_item_candidates(wide, ignored) if header else [],
            is_ordered=True,
        )
        survey_columns.reject_item_names(design_names if header else {}, resolved.q.items)
    if has_header(table):
        survey_columns.reject_item_names(
            {"occasion": [wide.table.columns[index] for index in wide.occasion_columns]}, resolved.q.items
        )
    descriptions = {**wide.inferences, "Q-matrix": "; ".join([*inferences, *resolved.inferences])}
    if not has_header(wide.table):
        wide = columns.assign_items_by_position(
            wide, resolved.q, ignored, from_file=from_file, renumber=arguments.get("id") is False
        )
        if from_file:
            descriptions["Header"] = "none; the columns follow the Q-matrix's order"
    elif ignored_items := [name for name in ignored if name in resolved.q.items]:
        raise InputError(
            Option("ignore"),
            f" names the item {format_quoted_list(ignored_items)}. Delete it from the Q-matrix instead.",
        )
    return Layout(replace(wide, inferences=descriptions), resolved.q, resolved.answers)


def _resolve_q(
    source: QMatrix | QTable,
    arguments: Mapping[str, Any],
    names: Sequence[str],
    list_candidates: Callable[[], Sequence[str]],
    *,
    is_ordered: bool,
) -> _ResolvedQ:
    """Parse the Q-matrix. ``list_candidates`` inspects every column, so it runs only for unnamed items."""
    if isinstance(source, QMatrix):
        if keyword := next((name for name in ("attributes", "q_items", "levels") if name in arguments), None):
            raise InputError(
                Option(keyword), " does not apply to a Q-matrix that is already parsed. Omit it."
            )
        return _ResolvedQ(parse_q(source, arguments.get("max_score")), {}, [])
    fields = parse_q_table(source, names, arguments.get("attributes"), arguments.get("levels"))
    inferences = fields.inferences
    if "q_items" in arguments:
        fields = _apply_item_names(fields, arguments["q_items"])
    elif not fields.has_item_names:
        build_q(fields)  # applies the limits before the columns are inspected
        items = pair_unnamed_items(fields.items, list_candidates(), is_ordered=is_ordered)
        if items != fields.items:
            inferences = [*inferences, f"rows paired with {format_quoted_list(items, 3)}"]
        fields = fields._replace(items=items)
    return _ResolvedQ(parse_q(build_q(fields), arguments.get("max_score")), fields.answers, inferences)


def _apply_item_names(fields: QFields, q_items: Any) -> QFields:
    items = tuple(map(to_label, ensure_list(q_items)))
    if fields.has_item_names:
        raise InputError(Option("q_items"), " does not apply, because the Q-matrix names its items. Omit it.")
    if len(set(items) - {""}) != len(fields.items) or len(items) != len(fields.items):
        raise InputError(
            Option("q_items"),
            f" is {format_quoted_list(items)}, but needs {len(fields.items)} distinct names, one for each "
            "item.",
        )
    return fields._replace(items=items)
