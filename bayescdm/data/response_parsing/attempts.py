"""Selection of one row among a person's repeated attempts."""

from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Ints
from bayescdm.data.normalization import find_matching_names, to_labels
from bayescdm.data.tables import find_column
from bayescdm.errors import InputError, Option

ATTEMPT_REMEDY = (
    "If the rows are repeated attempts, pass ",
    Option("attempt", "first"),
    " or ",
    Option("attempt", "last"),
    ".",
)

OCCASION_REMEDY = (" If they are separate occasions, name that column with ", Option("occasion"), ".")

_ORDER_HEADER = (
    r"attempt(no|nr|number)?|order(id)?|occasion|wave|timestamp|date(time)?|time"
    r"|(start|end|submit|submitted|recorded|created|started|completed)(at|on|date|time)"
)


def select_attempts(
    table: pd.DataFrame, groups: Ints, attempt: str, order_column: Any, occasion_column: int | None
) -> tuple[Bools, str]:
    """Return a mask of the first or last row of each group, and a description of the selection.

    ``order_column`` names the column that orders the attempts. False selects row order. None selects row
    order unless a column of times or attempt numbers contradicts it. The groups are within occasions.
    """
    is_selected = _select_rows(groups, np.arange(len(groups)), attempt)
    description = f"the {attempt} by row order"
    if order_column is None:
        for index in sorted(set(find_matching_names(table.columns, _ORDER_HEADER)) - {occasion_column}):
            order = _parse_order(table.iloc[:, index])
            if order is None or (_select_rows(groups, order, attempt) != is_selected).any():
                raise InputError(
                    f"The {attempt} attempt could be defined by row order or by the column "
                    f"{table.columns[index]!r}. Pass ",
                    Option("attempt_order", table.columns[index]),
                    ", or ",
                    Option("attempt_order", False),
                    " for row order.",
                )
    elif order_column is not False:
        if (order := _parse_order(table.iloc[:, find_column(table, order_column, "attempt_order")])) is None:
            raise InputError(
                Option("attempt_order", order_column),
                " needs a number or an ISO 8601 time, such as 2024-03-01 10:00, in every row. Convert the "
                "column, or sort the rows and pass ",
                Option("attempt_order", False),
                ".",
            )
        is_selected = _select_rows(groups, order, attempt)
        if (is_tied := is_selected != _select_rows(groups[::-1], order[::-1], attempt)[::-1]).any():
            raise InputError(
                f"Two attempts have the same {order_column!r}, one of them in row {is_tied.argmax() + 1}. "
                "Select another column, or sort the rows and pass ",
                Option("attempt_order", False),
                ".",
            )
        description = f"the {attempt} by {order_column!r}"
    return is_selected, f"{description} ({np.count_nonzero(~is_selected):,} of {len(groups):,} rows dropped)"


def _select_rows(groups: Ints, order: Ints, attempt: str) -> Bools:
    rows = np.argsort(order, kind="stable")
    is_selected = np.empty(len(groups), dtype=bool)
    is_selected[rows] = ~pd.Index(groups[rows]).duplicated("first" if attempt == "first" else "last")
    return is_selected


def _parse_order(column: pd.Series) -> Ints | None:
    """Return each row's rank, or None unless every cell is a number or every cell is an ISO 8601 time."""
    labels = to_labels(column)
    values: pd.Series = pd.to_numeric(labels, errors="coerce")
    if values.isna().any():
        values = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True)
    return None if values.isna().any() else pd.factorize(values, sort=True)[0]
