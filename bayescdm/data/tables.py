"""Loading of files, DataFrames and arrays as tables of uninterpreted cells."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescdm.arrays import Bools
from bayescdm.data.formats import binary
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.normalization import format_quoted_list, match_names, to_label, to_labels
from bayescdm.errors import InputError, Option

type Source = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Any] | ArrayLike

_SINGLE_TABLE_READERS = {
    ".parquet": binary.read_parquet,
    ".pq": binary.read_parquet,
    ".sav": binary.read_spss,
    ".zsav": binary.read_spss,
    ".dta": binary.read_stata,
}
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".json", ".zip", ".sas7bdat")


@dataclass(frozen=True)
class TableSource:
    """A file or an in-memory table. Worksheets and the objects of an R data file are both called sheets.

    Parameters
    ----------
    name : str
        The file name, for messages.
    read_sheet : callable
        Reads a sheet by name.
    sheets, visible_sheets : sequence of str
        The sheet names. A source without sheets has the single name "".
    """

    name: str
    read_sheet: Callable[[str, LoadOptions], pd.DataFrame]
    sheets: Sequence[str] = ("",)
    visible_sheets: Sequence[str] = ("",)

    def resolve_sheet(self, sheet: str, keyword: str) -> str:
        """Return the sheet that a keyword names."""
        if list(self.sheets) == [""]:
            return ""
        if (index := match_names([sheet], self.sheets)[0]) is None:
            raise InputError(
                Option(keyword, sheet),
                f" names no sheet of {self.name}. Choose from {format_quoted_list(self.sheets)}.",
            )
        return self.sheets[index]

    def load_table(self, sheet: str, options: LoadOptions) -> pd.DataFrame:
        """Load a sheet. Its column labels are text, or a RangeIndex if it has no header."""
        with _translate_errors(self.name, options):
            return _normalize_header(self.read_sheet(sheet, options))


def open_source(source: Any, options: LoadOptions) -> TableSource:
    """Open a path or an in-memory table. A file's suffix selects the reader."""
    if not is_path(source):
        frame = _convert_to_frame(source)
        options.validate_row_count(
            "The table", [*map(to_label, [*frame.index.names, *frame.columns])], len(frame)
        )
        return TableSource("the table", lambda *_: frame)
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"There is no file {str(path)!r}. Check the file name and the directory.")
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path.name} has an unsupported format. Save it as CSV or xlsx.")
    if suffix in _SINGLE_TABLE_READERS:
        return TableSource(path.name, lambda _, options: _SINGLE_TABLE_READERS[suffix](path, options))
    with _translate_errors(path.name, options):
        if suffix in (".rds", ".rda", ".rdata"):
            tables = binary.read_r_tables(path, options.encoding)
            return TableSource(path.name, lambda sheet, _: tables[sheet], list(tables), list(tables))
        if suffix in (".xlsx", ".xlsm"):
            from bayescdm.data.formats.workbook import Workbook

            workbook = Workbook(path)
            return TableSource(
                path.name,
                lambda sheet, options: _trim_rows(workbook.read_sheet(sheet, options)),
                workbook.sheets,
                workbook.visible_sheets,
            )
    from bayescdm.data.formats.text import read_text

    return TableSource(path.name, lambda _, options: _trim_rows(read_text(path, options)))


def is_path(source: object) -> bool:
    """Return whether ``source`` is a file path."""
    return isinstance(source, str | os.PathLike)


def has_header(table: pd.DataFrame) -> bool:
    """Return whether a loaded table has column names."""
    return not isinstance(table.columns, pd.RangeIndex)


def has_custom_index(table: pd.DataFrame) -> bool:
    """Return whether the index differs from the unnamed default 0, 1, 2, ..."""
    return any(table.index.names) or not table.index.equals(pd.RangeIndex(len(table)))


def find_nonempty_rows(table: pd.DataFrame) -> Bools:
    """Return a mask of the rows that have at least one non-empty cell."""
    empty_rows = np.arange(len(table))
    for _, column in table.items():
        empty_rows = empty_rows[(to_labels(column.iloc[empty_rows]) == "").to_numpy()]
        if not empty_rows.size:
            break
    return np.isin(np.arange(len(table)), empty_rows, invert=True)


def find_column(table: pd.DataFrame, name: Any, keyword: str) -> int:
    """Return the index of the column that a keyword names."""
    header = [to_label(column) for column in table.columns]
    if (index := match_names([name], header)[0]) is None:
        raise InputError(
            Option(keyword), f" names {name!r}, but the columns are {format_quoted_list(header, 12)}."
        )
    if header.count(header[index]) > 1:
        raise InputError(Option(keyword), f" names {name!r}, and several columns have that name. Rename one.")
    return index


@contextmanager
def _translate_errors(name: str, options: LoadOptions) -> Iterator[None]:
    try:
        yield
    except (InputError, ImportError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {options.encoding or 'UTF-8'} text ({error}). Pass its encoding, such as ",
            Option(options.encoding_keyword, "utf-8" if options.encoding else "cp1252"),
            ", or save it as CSV UTF-8.",
        ) from error
    except Exception as error:  # each format's library raises different types for a corrupt file
        raise InputError(f"Cannot parse {name}: {error}. Export the file again.") from error


def _convert_to_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame | pd.Series):
        return source if isinstance(source, pd.DataFrame) else source.to_frame().T
    if hasattr(source, "to_pandas"):  # Polars, Arrow and xarray
        return _convert_to_frame(source.to_pandas())
    try:
        if isinstance(source, Mapping):
            return pd.DataFrame(dict(source) if any(map(np.ndim, source.values())) else [dict(source)])
        if isinstance(source, list | tuple):
            if source and isinstance(source[0], Mapping):
                return pd.DataFrame(source)
            source = np.array(source, dtype=object)
        if np.ndim(source) == 0 or (np.ndim(source) == 1 and any(map(np.ndim, source))):
            raise ValueError("it needs rows of equal length")
        return pd.DataFrame(np.atleast_2d(source))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"This {type(source).__name__} is not a table ({error}). Pass a path, DataFrame or 2-D array."
        ) from error


def _trim_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the empty rows before and after the data."""
    rows = np.flatnonzero(find_nonempty_rows(table))
    if rows.size and rows[-1] - rows[0] + 1 == len(table):
        return table
    return table.iloc[slice(rows[0], rows[-1] + 1) if rows.size else slice(0)].reset_index(drop=True)


def _normalize_header(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the column labels to text, and drop columns that have neither a name nor a value."""
    if table.columns.equals(pd.RangeIndex(table.shape[1])):
        return table.set_axis(pd.RangeIndex(table.shape[1]), axis=1)
    names = [re.sub(r"^Unnamed: \d+$", "", to_label(name)) for name in table.columns]
    indices = [i for i, name in enumerate(names) if name or find_nonempty_rows(table.iloc[:, [i]]).any()]
    table = table.set_axis(names, axis=1)
    return table if len(indices) == len(names) else table.iloc[:, indices]
