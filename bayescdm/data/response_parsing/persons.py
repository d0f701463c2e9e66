"""Selection of the rows of a wide table that are persons, and of their ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Ints
from bayescdm.data.normalization import DECLARED_MISSING, to_labels
from bayescdm.data.occasions import Occasions
from bayescdm.data.response_parsing.attempts import select_attempts
from bayescdm.data.response_parsing.columns import WideTable
from bayescdm.data.response_parsing.ids import merge_id_variants, validate_ids
from bayescdm.data.response_parsing.occasion_labels import RowOccasions, link_ids, parse_occasions
from bayescdm.data.response_parsing.rows import RowLabels
from bayescdm.data.tables import has_custom_index
from bayescdm.errors import InputError, Option

ROW_NUMBERS = "row numbers"


class Persons(NamedTuple):
    """The persons of a wide table."""

    ids: pd.Index
    rows: Ints  # each person's row in the table
    inferences: dict[str, str]
    occasions: Occasions | None = None  # with them, ``ids`` has the id and the occasion


def build_row_labels(table: pd.DataFrame, id_column: int | None, other_columns: list[int]) -> RowLabels:
    """Collect the cells that identify each row. A custom index serves as the ids."""
    ids = None if id_column is None else table.iloc[:, id_column]
    if ids is None and has_custom_index(table) and table.index.nlevels == 1:
        ids = table.index.to_series()
    return RowLabels(ids, [table.iloc[:, index] for index in other_columns if index != id_column])


def identify_persons(
    wide: WideTable, id_column: int | None, is_person: Bools, arguments: Mapping[str, Any], *, from_file: bool
) -> Persons:
    """Return the ids of the rows in ``is_person``, after the selection among repeated attempts."""
    table, rows, row_occasions = wide.table, np.flatnonzero(is_person), None
    if wide.occasion_column is not None:
        if wide.occasion_column == id_column:
            raise InputError(Option("occasion"), " names the column of ids. Name the column of occasions.")
        row_occasions = parse_occasions(table.iloc[rows, wide.occasion_column], rows + 1, arguments)
    if id_column is not None:
        cells, name = table.iloc[rows, id_column], table.columns[id_column]
        cells = to_labels(cells).replace(DECLARED_MISSING, "") if from_file else cells
        ids, location = pd.Index(cells, name=name or "person"), f"column {name or id_column + 1!r}"
    elif has_custom_index(table) and arguments.get("id") is not False:
        ids, location = table.index if is_person.all() else table.index[rows], "the index"
        if from_file and ids.nlevels == 1:
            ids = pd.Index(to_labels(ids.to_series()), name=ids.name or "person")
    elif "attempt" in arguments:
        raise InputError(Option("attempt"), " needs person ids. Name their column with ", Option("id"), ".")
    else:
        return _number_rows(len(table), rows, row_occasions, from_file=from_file)
    inferences = {} if wide.is_pivoted or id_column is None else {"Ids": location}
    occasions, occasion_index = row_occasions or (None, np.zeros(len(rows), np.int64))
    if occasions:
        ids, merges = link_ids(ids, occasion_index, arguments.get("merge_ids"))
        inferences |= merges
    elif arguments.get("merge_ids") and not wide.is_pivoted and ids.nlevels == 1:
        codes, labels = pd.factorize(to_labels(ids.to_series()))
        person_index, labels = merge_id_variants(labels, True)
        ids = labels[person_index[codes]].rename(ids.name)
    if "attempt" in arguments:
        groups = ids.factorize(use_na_sentinel=False)[0] + len(ids) * occasion_index
        # Rows without an id are not attempts of one person, so they stay and are reported below.
        is_anonymous = (to_labels(pd.Series(ids.to_flat_index())) == "").to_numpy()
        groups = np.where(is_anonymous, -1 - np.arange(len(ids)), groups)
        if pd.Index(groups).has_duplicates:
            is_selected, inferences["Repeated attempts"] = select_attempts(
                table.iloc[rows],
                groups,
                arguments["attempt"],
                arguments.get("attempt_order"),
                wide.occasion_column,
            )
            ids, rows, occasion_index = ids[is_selected], rows[is_selected], occasion_index[is_selected]
    if not occasions:
        validate_ids(ids, rows + 1, location)
        return Persons(ids, rows, inferences)
    for index, label in enumerate(occasions.labels):
        validate_ids(ids[occasion_index == index], rows[occasion_index == index] + 1, location, label)
    return Persons(occasions.label_rows(ids, occasion_index), rows, inferences, occasions)


def _number_rows(n_rows: int, rows: Ints, row_occasions: RowOccasions | None, *, from_file: bool) -> Persons:
    ids = pd.RangeIndex(n_rows) if len(rows) == n_rows else pd.Index(rows)
    persons = Persons(ids, rows, {})
    if from_file:
        persons = Persons(pd.RangeIndex(1, len(rows) + 1, name="person"), rows, {"Ids": ROW_NUMBERS})
    if not row_occasions:
        return persons
    occasions, codes = row_occasions
    if np.ptp(codes):
        raise InputError(
            "Occasions need person ids, to link each person's rows. Name their column with ",
            Option("id"),
            ".",
        )
    return persons._replace(ids=occasions.label_rows(persons.ids, codes), occasions=occasions)
