"""Parquet, SPSS, Stata and R data files, which store their column names and types."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.limits import require_memory
from bayescdm.data.normalization import DECLARED_MISSING, normalize_cell
from bayescdm.errors import InputError

_MEMORY_PER_CELL = 16  # eight bytes in the library's buffer, and eight in the DataFrame


def read_parquet(path: Path, options: LoadOptions) -> pd.DataFrame:
    """Read a Parquet file, with its stored index."""
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    _validate_size(path, metadata.schema.names, metadata.num_rows, options)
    return pd.read_parquet(path)


def read_spss(path: Path, options: LoadOptions) -> pd.DataFrame:
    """Read an SPSS file's values, not their labels."""
    import pyreadstat

    table, metadata = _read_with_metadata(pyreadstat.read_sav, path, options)
    for name, ranges in metadata.missing_ranges.items():
        values = table[name].dropna().unique()
        codes = [value for value in values if any(bounds["lo"] <= value <= bounds["hi"] for bounds in ranges)]
        table[name] = _mask_declared_codes(table[name], codes, options)
    return table


def read_stata(path: Path, options: LoadOptions) -> pd.DataFrame:
    """Read a Stata file's values, not their labels. The codes ``.a`` to ``.z`` are declared missing."""
    import pyreadstat

    table, metadata = _read_with_metadata(pyreadstat.read_dta, path, options)
    for name, letters in metadata.missing_user_values.items():
        codes = {letter: f".{letter}" for letter in letters}
        table[name] = _mask_declared_codes(table[name].replace(codes), list(codes.values()), options)
    return table


def read_r_tables(path: Path, encoding: str | None) -> dict[str, pd.DataFrame]:
    """Return the data frames and matrices of an R data file by name. A list's elements are ``list$name``."""
    import rdata

    # rdata warns about classes such as tibble, and converts them as their base class.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        content = rdata.read_rds(path, default_encoding=encoding or "utf-8")  # also parses .RData
    if not (tables := _collect_r_tables(content, "")):
        raise InputError(f"{path.name} contains no data frame or matrix. Save one with saveRDS() or save().")
    return tables


def _collect_r_tables(value: Any, name: str) -> dict[str, pd.DataFrame]:
    if isinstance(value, Mapping):
        return {
            path: table
            for key, element in value.items()
            for path, table in _collect_r_tables(element, f"{name}${key}" if name else str(key)).items()
        }
    if getattr(value, "ndim", None) != 2:
        return {}
    table = pd.DataFrame(value) if isinstance(value, pd.DataFrame | np.ndarray) else value.to_pandas()
    has_default_row_names = table.index.equals(pd.RangeIndex(1, len(table) + 1))
    return {name: table.reset_index(drop=True) if has_default_row_names else table.rename_axis(None)}


def _read_with_metadata(read_file: Any, path: Path, options: LoadOptions) -> tuple[pd.DataFrame, Any]:
    _, metadata = read_file(str(path), encoding=options.encoding, metadataonly=True)
    _validate_size(path, metadata.column_names, metadata.number_rows or 0, options)
    table, metadata = read_file(str(path), encoding=options.encoding, user_missing=True)
    return table, metadata


def _validate_size(path: Path, header: list[str], n_rows: int, options: LoadOptions) -> None:
    options.validate_row_count(path.name, header, n_rows)
    require_memory(
        _MEMORY_PER_CELL * n_rows * len(header), f"Reading {path.name}", "Split the file by persons."
    )


def _mask_declared_codes(column: pd.Series, codes: list[Any], options: LoadOptions) -> pd.Series:
    is_missing = column.isin([code for code in codes if normalize_cell(code) not in options.omitted_codes])
    if "" in options.omitted_codes:  # NaN would score 0
        return column.astype(object).mask(is_missing, DECLARED_MISSING)
    return column.mask(is_missing).infer_objects()
