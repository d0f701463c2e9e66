"""Atomic file output, and CSV and xlsx output that is safe from formula injection."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

MAX_XLSX_ROWS = 2**20 - 1  # below the header

_MAX_COLUMN_WIDTH = 40  # characters
# Spreadsheets may split a line at semicolons or tabs, whatever the file's delimiter is.
_FORMULA_START = r"((?:^|[;\t\n])[\s\"]*)([=+\-@])"
_PLAIN_NUMBER = r"-?\d+(?:\.\d+)?(?:e[+-]?\d+)?"


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` when the block exits without an exception.

    Parameters
    ----------
    path : path-like
        The destination. An existing file keeps its permissions.

    Yields
    ------
    Path
        The temporary path to write to, in the destination's directory.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory, write_atomically(f"{directory}/a.txt") as path:
    ...     path.write_text("whole")
    5
    """
    target_path = Path(path).expanduser().resolve()
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}{target_path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_csv(
    frame: pd.DataFrame, path: str | os.PathLike[str], *, index: bool | None = None, encoding: str = "utf-8"
) -> None:
    """Write a table atomically, with an apostrophe before any text that would start a formula.

    Parameters
    ----------
    frame : DataFrame
        The table.
    path : path-like
        The destination.
    index : bool, optional
        Whether to write the index. By default it is written unless it is an unnamed ``RangeIndex``.
    encoding : str, default "utf-8"
        Excel reads UTF-8 only with the byte-order mark of ``"utf-8-sig"``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_csv(pd.DataFrame({"id": ["=1+1"], "x": [-2]}), f"{directory}/a.csv")
    ...     Path(directory, "a.csv").read_text().split()
    ['id,x', "'=1+1,-2"]
    """
    table = _reset_index(frame, index)
    header = _escape_formulas(pd.Series(table.columns, dtype=object)).tolist()
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else _escape_formulas(column)
        for _, column in table.items()
    ]
    with write_atomically(path) as temporary_path:
        pd.concat(columns, axis=1).to_csv(temporary_path, header=header, index=False, encoding=encoding)


def write_xlsx(frame: pd.DataFrame, path: str | os.PathLike[str], sheet_name: str) -> None:
    """Write a table atomically as a workbook, in which all text stays text."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook, table = openpyxl.Workbook(write_only=True), _reset_index(frame, None)
    sheet = workbook.create_sheet(sheet_name)
    sheet.freeze_panes = "B2"
    for index, (name, column) in enumerate(table.items(), 1):
        width = max(len(str(name)), column.astype("str").str.len().fillna(0).max())
        sheet.column_dimensions[openpyxl.utils.get_column_letter(index)].width = min(
            width + 2, _MAX_COLUMN_WIDTH
        )

    def create_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\N{REPLACEMENT CHARACTER}", value))
        cell.data_type = "s"  # openpyxl would infer a formula from a leading "="
        return cell

    for row in [table.columns, *table.astype(object).where(table.notna(), None).to_numpy()]:
        sheet.append(list(map(create_cell, row)))
    with write_atomically(path) as temporary_path:
        workbook.save(temporary_path)


def _reset_index(frame: pd.DataFrame, keep: bool | None) -> pd.DataFrame:
    if keep is None:
        keep = not (isinstance(frame.index, pd.RangeIndex) and frame.index.name is None)
    return frame.reset_index(allow_duplicates=True) if keep else frame.reset_index(drop=True)


def _escape_formulas(column: pd.Series) -> pd.Series:
    text = column.astype("str").str.replace(r"\r\n?", "\n", regex=True)  # a bare CR would not be quoted
    return text.where(
        text.str.fullmatch(_PLAIN_NUMBER), text.str.replace(_FORMULA_START, r"\1'\2", regex=True)
    )
