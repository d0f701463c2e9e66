"""Delimited and space-aligned text files."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow
import pyarrow.csv
import webencodings

from bayescdm.data.formats.header import (
    N_PREVIEW_ROWS,
    find_first_data_row,
    find_header_row,
    is_response_like,
)
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.limits import require_memory
from bayescdm.data.normalization import to_label
from bayescdm.errors import InputError, Option

_CHUNK_BYTES = 1 << 22
_MEMORY_PER_CHARACTER = 8  # copies of the text, and Arrow's four-byte offset for each cell
_ALIGNED = "aligned"  # the pseudo-delimiter for runs of spaces and tabs


class _Preview(NamedTuple):
    """A file's first lines, split at one delimiter."""

    delimiter: str
    rows: list[list[str]]
    line_counts: list[int]  # the number of lines that precede each row, then the total


class _Layout(NamedTuple):
    """Where a table's body starts, and its columns."""

    header: list[str] | None
    n_columns: int
    first_row: int


def read_text(path: Path, options: LoadOptions) -> pd.DataFrame:
    """Read a text file, which may be compressed. Every cell is text."""
    with pyarrow.input_stream(path) as stream:
        chunks = _decode_stream(stream, options)
        first_chunk = next(chunks, "")
        if "\0" in first_chunk:
            raise UnicodeError("it contains NUL characters")
        if not first_chunk.strip():
            raise InputError(f"{path.name} is empty. It needs a header row, then the data.")
        lines = list(islice(io.StringIO(first_chunk, newline=""), N_PREVIEW_ROWS))
        preview = max((_split_lines(lines, name) for name in (*",;\t| ", _ALIGNED)), key=_rank_delimiter)
        layout = _infer_layout(preview.rows, options.find_header(preview.rows))
        body_start = sum(map(len, lines[: preview.line_counts[layout.first_row]]))
        body = _join_chunks(chain([first_chunk[body_start:]], chunks), path, layout, options)
    if preview.delimiter == _ALIGNED:
        table = _parse_body(_collapse_whitespace(body), " ", layout.n_columns, path)
    else:
        table = _parse_body(body, preview.delimiter, layout.n_columns, path)
    return table.set_axis(layout.header or pd.RangeIndex(layout.n_columns), axis=1)


def _decode_stream(stream: Any, options: LoadOptions) -> Iterator[str]:
    try:
        codec = codecs.lookup(options.encoding or "utf-8")
    except LookupError:
        raise InputError(
            Option(options.encoding_keyword, options.encoding),
            " is not a known encoding. Use a Python codec name, such as 'cp1252'.",
        ) from None
    # "utf-16" names no byte order, so it describes only the files that have a byte-order mark.
    default = webencodings.UTF8 if codec.name == "utf-16" else webencodings.Encoding(codec.name, codec)
    chunks: Iterator[str]
    chunks, _ = webencodings.iter_decode(iter(lambda: stream.read(_CHUNK_BYTES), b""), default, "strict")
    return chunks


def _join_chunks(chunks: Iterator[str], path: Path, layout: _Layout, options: LoadOptions) -> str:
    """Join the chunks, checking the limits after each, because a small compressed file can be huge."""
    parts, n_rows, n_characters = [], 0, 0
    for chunk in chunks:
        parts.append(chunk)
        n_rows += chunk.count("\n") or chunk.count("\r")
        n_characters += len(chunk)
        options.validate_row_count(path.name, layout.header or (), n_rows)
        require_memory(
            _MEMORY_PER_CHARACTER * n_characters, f"Reading {path.name}", "Split the file by persons."
        )
    return "".join(parts)


def _collapse_whitespace(text: str) -> str:
    """Strip each line, and replace each unquoted run of whitespace with one space."""
    split_line = re.compile(r'(?:"[^"]*"|\S)+').findall if '"' in text else str.split
    return "".join(" ".join(split_line(line)) + "\n" for line in io.StringIO(text, newline=""))


def _split_lines(lines: list[str], delimiter: str) -> _Preview:
    if delimiter == _ALIGNED:
        reader = csv.reader(map(_collapse_whitespace, lines), delimiter=" ")
    else:
        reader = csv.reader(lines, delimiter=delimiter)
    rows, line_counts = [], [0]
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            line_counts.append(reader.line_num)
    except csv.Error:  # with the wrong delimiter, a whole line is one oversized cell
        return _Preview(delimiter, [[""]], [0, 0])
    return _Preview(delimiter, rows, line_counts)


def _rank_delimiter(preview: _Preview) -> tuple[int, bool, int]:
    """Return a sort key: the rows of the expected width, a preference against spaces, and the width."""
    header_row = find_header_row(preview.rows)
    layout = _infer_layout(preview.rows, header_row)
    first_row, body = preview.rows[header_row], [row for row in preview.rows[layout.first_row :] if any(row)]
    n_matching_rows = sum(len(row) == layout.n_columns for row in body)
    is_space = preview.delimiter in (" ", _ALIGNED)
    # Spaces also occur inside names, so they are the delimiter only if they split most rows evenly.
    if layout.n_columns < 2 or (
        is_space and (2 * n_matching_rows < len(body) or set(",;|") & set("".join(first_row)))
    ):
        return 0, not is_space, 0
    if preview.delimiter == " " and not all(first_row[1:]):  # padding, not empty cells
        return 0, False, 0
    values = " ".join(first_row).split()
    if preview.delimiter == "\t" and len(values) > len(first_row) and all(map(is_response_like, values)):
        return 0, False, 0  # columns aligned with both tabs and spaces
    # Cells that still contain a delimiter show that "1,0;0,0" was split at its decimal commas.
    n_names = sum(not set(cell) & set(";\t|") for cell in first_row if cell)
    return 1 + n_matching_rows, not is_space, n_names


def _infer_layout(rows: list[list[str]], header_row: int | None) -> _Layout:
    first_row = 0 if header_row is None else header_row + 1
    body = [row for row in rows[first_row:] if any(row)]
    width = Counter(map(len, body)).most_common(1)[0][0] if body else len(rows[header_row or 0])
    if header_row is None:
        return _Layout(None, width, find_first_data_row(rows, width))
    header = rows[header_row]
    if width == len(header) + 1 and any(row[-1] for row in body if len(row) == width):
        header = ["", *header]  # R's write.table writes no header for the row names
    elif not any(cell for row in [header, *body] for cell in row[min(width, len(header)) :]):
        header = (header + [""] * width)[:width]  # trailing delimiters
    return _Layout(header, len(header), first_row)


def _parse_body(body: str, delimiter: str, n_columns: int, path: Path) -> pd.DataFrame:
    columns = [str(index) for index in range(n_columns)]
    if not body or body.isspace():
        return pd.DataFrame(columns=columns)
    invalid_rows = []

    def handle_invalid_row(row: Any) -> str:
        if not row.text.strip(f'{delimiter} \t"\x1a'):
            return "skip"
        invalid_rows.append(row)
        return "error"

    try:
        cells = pyarrow.csv.read_csv(
            pyarrow.py_buffer(body.encode()),
            pyarrow.csv.ReadOptions(column_names=columns, use_threads=False, block_size=2 * _CHUNK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pyarrow.string())),
        )
    except pyarrow.ArrowInvalid:
        if not invalid_rows:
            raise
        raise InputError(
            f"{path.name}: data row {invalid_rows[0].number} ({invalid_rows[0].text[:40]!r}) has "
            f"{invalid_rows[0].actual_columns} cells, not {n_columns}. Give it one cell per column, quote "
            f"any text that contains {delimiter!r}, or delete the row if it is a comment."
        ) from None
    table: pd.DataFrame = cells.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
    if '"' in body and len(table):
        _validate_quotes(table, body, delimiter, path)
    return table


def _validate_quotes(table: pd.DataFrame, body: str, delimiter: str, path: Path) -> None:
    """Reject an unbalanced quotation mark, such as a ditto mark, that merges several rows into one cell."""
    last_cell = to_label(table.iloc[-1, -1])
    if "\n" in last_cell and not body.rstrip().endswith('"'):
        raise InputError(
            f"{path.name}: the quotation mark before {last_cell[:40]!r} is never closed. Close it."
        )
    if (body.count("\n") or body.count("\r")) + (body[-1] not in "\r\n") <= len(table):
        return  # no cell contains a line break
    for index, (_, column) in enumerate(table.items()):
        for row, cell in column[column.str.contains("[\r\n]")].items():
            lines = [line.split(delimiter) for line in re.split(r"[\r\n]+", cell)]
            completes_both_rows = (len(lines[0]), len(lines[-1])) == (table.shape[1] - index, index + 1)
            if completes_both_rows and any(part and is_response_like(part) for part in lines[0] + lines[-1]):
                raise InputError(
                    f"{path.name}: a quotation mark in data row {int(str(row)) + 1}, column {index + 1} "
                    f"merges {len(lines)} rows into one cell ({cell[:40]!r}). Replace a ditto mark with the "
                    "value that it repeats, or close the quotation in the same row."
                )
