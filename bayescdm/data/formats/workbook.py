"""Excel workbooks, read as sparse cells so that a distant formatted cell costs nothing."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from numpy.typing import NDArray
from openpyxl.cell.read_only import ReadOnlyCell

# The public read-only interface pads every row and hides merged ranges, so pyproject.toml bounds the version.
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from bayescdm.data.formats.header import N_PREVIEW_ROWS, find_first_data_row
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.limits import require_memory
from bayescdm.data.normalization import to_label

_MEMORY_PER_XML_BYTE = 3  # a cell takes about 30 bytes of XML, and about 90 while it is parsed
_MEMORY_PER_CELL = 32  # the dense grid and its conversion to a DataFrame


class _CellParser(WorkSheetParser):  # type: ignore[misc]
    def parse_cell(self, element: Any) -> dict[str, Any]:
        """Keep a formula without a cached value as text, so that it is not read as a missing response."""
        cell: dict[str, Any] = super().parse_cell(element)
        if cell["value"] is None and cell["data_type"] == "n" and element.find(FORMULA_TAG) is not None:
            cell["value"] = f"={element.findtext(FORMULA_TAG)}"
        return cell


class Workbook:
    """An open workbook. Each worksheet is parsed at most once.

    Parameters
    ----------
    path : Path
        The xlsx file.
    """

    def __init__(self, path: Path) -> None:
        content = io.BytesIO(path.read_bytes())
        n_bytes = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        require_memory(_MEMORY_PER_XML_BYTE * n_bytes, f"Reading {path.name}", "Save the sheets as CSV.")
        self._workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        self._grids: dict[str, tuple[NDArray[np.object_], list[tuple[slice, slice]]]] = {}
        self.sheets = [sheet.title for sheet in self._workbook.worksheets]
        self.visible_sheets = [name for name in self.sheets if self._workbook[name].sheet_state == "visible"]

    def read_sheet(self, sheet: str, options: LoadOptions) -> pd.DataFrame:
        """Read a worksheet as text. A merged cell's value applies to every cell that it covers."""
        if sheet not in self._grids:
            self._grids[sheet] = self._parse_sheet(sheet)
        grid, merged_ranges = self._grids[sheet]
        if not grid.size:
            return pd.DataFrame()
        grid = grid.copy()
        for rows, columns in merged_ranges:
            grid[rows, columns.start] = grid[rows.start, columns.start]
        preview = grid[:N_PREVIEW_ROWS].tolist()
        header_row = options.find_header(preview)
        # Ranges are filled across only now, because a merged title would be as wide as the header.
        for rows, columns in merged_ranges:
            grid[rows, columns] = grid[rows.start, columns.start]
        if header_row is None:
            return pd.DataFrame(grid[find_first_data_row(preview, grid.shape[1]) :], dtype="str")
        return pd.DataFrame(grid[header_row + 1 :], columns=grid[header_row].tolist(), dtype="str")

    def _parse_sheet(self, sheet: str) -> tuple[NDArray[np.object_], list[tuple[slice, slice]]]:
        """Return the labels of the used columns from the first to the last used row, and merged ranges."""
        worksheet = self._workbook[sheet]
        with worksheet._get_source() as source:
            parser = _CellParser(
                source,
                worksheet._shared_strings,
                data_only=True,
                epoch=self._workbook.epoch,
                date_formats=self._workbook._date_formats,
                timedelta_formats=self._workbook._timedelta_formats,
            )
            cells = np.fromiter(
                _iter_cells(parser, worksheet), [("row", "i4"), ("column", "i4"), ("label", "O")]
            )
        if not cells.size:
            return np.empty((0, 0), dtype=object), []
        first_row = cells["row"].min()
        used_columns, column_index = np.unique(cells["column"], return_inverse=True)
        shape = int(cells["row"].max() - first_row + 1), len(used_columns)
        require_memory(
            _MEMORY_PER_CELL * shape[0] * shape[1],
            f"Reading {shape[0]:,} rows of sheet {sheet!r}",
            "Delete any cell that is far below the table.",
        )
        grid = np.full(shape, "", dtype=object)
        grid[cells["row"] - first_row, column_index] = cells["label"]
        merged_ranges = [
            (
                slice(area.min_row - first_row, area.max_row - first_row + 1),
                slice(*np.searchsorted(used_columns, [area.min_col, area.max_col + 1])),
            )
            for area in (parser.merged_cells.mergeCell if parser.merged_cells else ())
            if 0 <= area.min_row - first_row < len(grid) and area.min_col in used_columns
        ]
        return grid, merged_ranges


def _iter_cells(parser: _CellParser, worksheet: Any) -> Iterator[tuple[int, int, str]]:
    """Yield the row, column and displayed text of each non-empty cell."""
    width_by_style: dict[int, int] = {}
    for _, cells in parser.parse():
        for cell in cells:
            if cell["value"] is None or not (label := to_label(cell["value"])):
                continue
            if (style := cell["style_id"]) not in width_by_style:
                number_format = ReadOnlyCell(worksheet, **cell).number_format
                width_by_style[style] = (
                    len(number_format) if set(number_format) == {"0"} else 0
                )  # as in 00000
            yield (
                cell["row"],
                cell["column"],
                label.zfill(width_by_style[style]) if label.isdigit() else label,
            )
