import csv

import pandas as pd
import pytest

from bayescdm.io.writing import write_atomically, write_csv


def read_rows(path, delimiter=","):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t=1", "\r=1", "a;=1", "a\n=1"])
def test_text_never_becomes_a_formula(tmp_path, text):
    frame = pd.DataFrame({text: [text], "kind": pd.Categorical([text])}, pd.Index([text], name=text))
    write_csv(frame, tmp_path / "out.csv")
    assert [len(row) for row in read_rows(tmp_path / "out.csv")] == [3, 3]
    for delimiter in ",;\t":
        cells = [cell.strip() for row in read_rows(tmp_path / "out.csv", delimiter) for cell in row]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_numbers_and_plain_text_are_not_escaped(tmp_path):
    frame = pd.DataFrame({"id": ["007", "-3", None], "x": [-0.5, 2, None], "mixed": [-1e-9, "a-b", None]})
    write_csv(frame, tmp_path / "out.csv")
    expected = [["id", "x", "mixed"], ["007", "-0.5", "-1e-09"], ["-3", "2.0", "a-b"], ["", "", ""]]
    assert read_rows(tmp_path / "out.csv") == expected


def test_a_failed_write_keeps_the_old_file_and_removes_the_temporary_file(tmp_path):
    path = tmp_path / "fit.nc"
    path.write_text("old")

    def interrupt_write():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_written_file_has_default_permissions(tmp_path):
    (tmp_path / "plain").write_text("")
    with write_atomically(tmp_path / "new") as temporary_path:
        temporary_path.write_text("new")
    assert (tmp_path / "new").read_text() == "new"
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
