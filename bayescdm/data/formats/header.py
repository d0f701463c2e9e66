"""Location of the header row in a text file or worksheet."""

import re
from collections.abc import Sequence

import numpy as np

from bayescdm.data.normalization import is_number, normalize_cell

type Rows = Sequence[Sequence[str]]

N_PREVIEW_ROWS = 100  # rows from which the header and the delimiter are inferred


def find_header_row(rows: Rows) -> int:
    """Find the header below any title: the first row with the most cells, or with the most distinct names."""
    # R and pandas leave the header of the row names empty.
    cells = [[cell for i, cell in enumerate(row) if cell or (i == 0 and any(row))] for row in rows]
    n_names = [len(set(row) - {"0", "1"}) for row in cells]
    widest_row = int(np.argmax([len(row) for row in cells]))
    return min(int(np.argmax(n_names)), widest_row) if max(n_names) > 1 else widest_row


def find_first_data_row(rows: Rows, n_columns: int) -> int:
    """Find the first row below any title, in a table that has no header."""
    has_text = [not all(map(is_response_like, set(row))) for row in rows]
    # Where rows contain names, a name without responses is a person and not a title.
    has_names = 2 * sum(has_text) > sum(map(any, rows))
    for index, row in enumerate(rows):
        is_sparse = not has_names and 2 * sum(map(bool, row)) <= n_columns
        if any(row) and not (has_text[index] and (len(row) != n_columns or is_sparse)):
            return index
    return 0


def is_response_like(cell: str) -> bool:
    """Return whether a cell has the form of a response: a number, one character, a Boolean or missing."""
    token = normalize_cell(cell)
    return len(token) <= 1 or is_number(token) or bool(re.fullmatch("true|false|yes|no", token))
