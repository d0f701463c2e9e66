import csv
import itertools

import openpyxl
import pytest

from bayescdm.errors import InputError, Option


@pytest.fixture
def write_file(tmp_path):
    """Write text to a new file and return its path."""
    counter = itertools.count()

    def write_text(text, suffix=".csv", encoding="utf-8"):
        path = tmp_path / f"file{next(counter)}{suffix}"
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.fixture
def q(write_file):
    return write_file("item,add,carry\nE1,1,0\nE2,0,1\nE3,1,1\n")


@pytest.fixture
def write_workbook(tmp_path):
    """Write a workbook from a dict of sheet names and CSV-like text, and return its path."""

    def write_sheets(sheets, merged=()):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, text in sheets.items():
            worksheet = workbook.create_sheet(name)
            for row in csv.reader(text.splitlines()):
                worksheet.append([int(cell) if cell.isdigit() else cell or None for cell in row])
        for cell_range in merged:
            workbook.worksheets[0].merge_cells(cell_range)
        workbook.save(path := tmp_path / f"book{len(list(tmp_path.iterdir()))}.xlsx")
        return path

    return write_sheets


@pytest.fixture
def get_options():
    """Call a function that must raise InputError, and return the options that its message suggests."""

    def call(function, *args, **keywords):
        with pytest.raises(InputError) as error:
            function(*args, **keywords)
        return [part for part in error.value.args if isinstance(part, Option)]

    return call
