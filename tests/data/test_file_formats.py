import gzip
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescdm.data.reading import read
from bayescdm.errors import InputError

REFERENCE_CSV = "id,E1,E2,E3\n007,1,0,1\nNA,0,,1\n12,1,1,0\n"
IDS = ["007", "NA", "12"]
SCORES = [[1, 0, 1], [0, -1, 1], [1, 1, 0]]
FRAME = pd.DataFrame({"id": IDS, "E1": [1, 0, 1], "E2": [0, np.nan, 1], "E3": [1, 1, 0]})

DIALECTS = {
    "reference": REFERENCE_CSV,
    "semicolons": REFERENCE_CSV.replace(",", ";"),
    "tabs": REFERENCE_CSV.replace(",", "\t"),
    "byte-order mark": "\ufeff" + REFERENCE_CSV,
    "CRLF line endings": REFERENCE_CSV.replace("\n", "\r\n"),
    "CR line endings": REFERENCE_CSV.replace("\n", "\r"),
    "spaces after commas": REFERENCE_CSV.replace(",", ", "),
    "delimiter line": "sep=;\n" + REFERENCE_CSV.replace(",", ";"),
    "title": "Results, spring; class 4\n\n" + REFERENCE_CSV,
    "padded title": "Results,,,\nDate,2024-05-01,,\n,,,\n" + REFERENCE_CSV,
    "empty rows": REFERENCE_CSV.replace("\nNA", "\n\n,,,\n  \nNA") + ",,,\n\n",
    "delimiter after every line": REFERENCE_CSV.replace("\n", ",\n"),
    "delimiter after the header": REFERENCE_CSV.replace("E3", "E3,"),
    "delimiter after the rows": "id,E1,E2,E3\n007,1,0,1,\nNA,0,,1,\n12,1,1,0,\n",
    "decimal points": "id,E1,E2,E3\n007,1.0,0.0,1.0\nNA,0.0,NaN,1.0\n12,1.0,1.0,0.0",
    "decimal commas": "id;E1;E2;E3\n007;1,0;0,0;1,0\nNA;0,0;.;1,0\n12;1,0;1,0;0,0\n",
    "logicals": "id,E1,E2,E3\n007,TRUE,FALSE,True\nNA,false,NA,TRUE\n12,TRUE,TRUE,FALSE\n",
    "case and spaces": REFERENCE_CSV.replace("E1,E2,E3", " e1,E 2,e_3 "),
    "other order": "E3,E1,id,E2\n1,1,007,0\n1,0,NA,\n0,1,12,1\n",
    "write.csv": '"","E1","E2","E3"\n"007",1,0,1\n"NA",0,NA,1\n"12",1,1,0\n',
    "write.csv with ids": '"","code","E1","E2","E3"\n"1","007",1,0,1\n"2","NA",0,NA,1\n"3","12",1,1,0\n',
    "write.table": '"E1" "E2" "E3"\n"007" 1 0 1\n"NA" 0 NA 1\n"12" 1 1 0\n',
    "school first": "school_id,student,E1,E2,E3\n1,007,1,0,1\n2,NA,0,,1\n3,12,1,1,0\n",
    "long": "person,item,score\n007,E1,1\n007,E2,0\nNA,E3,1\n007,E3,1\nNA,E1,0\n12,E2,1\n12,E1,1\n12,E3,0\n",
}


def assert_matches_reference(data):
    assert (list(data.persons), data.scores.tolist()) == (IDS, SCORES)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects_read_like_the_reference_file(write_file, q, dialect):
    assert_matches_reference(read(write_file(DIALECTS[dialect]), q))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("r.xlsx", lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1)),
        ("r.sav", lambda path: pyreadstat.write_sav(FRAME, str(path))),
        ("r.parquet", FRAME.to_parquet),
        ("indexed.parquet", FRAME.set_index("id").to_parquet),
        ("r.csv.gz", lambda path: path.write_bytes(gzip.compress(REFERENCE_CSV.encode()))),
    ],
)
def test_formats_read_like_the_reference_file(tmp_path, q, name, write):
    write(tmp_path / name)
    assert_matches_reference(read(tmp_path / name, q))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    ids=st.lists(st.text('01aé ,;"\t.', min_size=1).map(str.strip).filter(bool), min_size=1, unique=True),
    delimiter=st.sampled_from(",;\t"),
    seed=st.integers(0, 1000),
)
def test_random_tables_round_trip_through_csv(tmp_path_factory, ids, delimiter, seed):
    rng = np.random.default_rng(seed)
    items = [str(j) for j in range(1, rng.integers(2, 6))]
    scores = rng.integers(-1, 4, (len(ids), len(items)))
    frame = pd.DataFrame(scores, pd.Index(ids, name="id"), items).mask(scores < 0)
    path = tmp_path_factory.mktemp("table") / "r.csv"
    frame[rng.permutation(items)].to_csv(path, sep=delimiter)
    data = read(path, pd.DataFrame({"item": items, "a": 1}), max_score=dict.fromkeys(items, 3))
    assert (list(data.persons), data.scores.tolist()) == (ids, scores.tolist())


def test_spss_missing_values_stay_missing_unless_omitted(tmp_path, q):
    frame = pd.DataFrame({"id": [1.0, 2.0], "E1": [9, 1], "E2": [98, 0], "E3": [1, 1]})
    ranges = {"E1": [9], "E2": [{"lo": 90, "hi": 99}]}
    pyreadstat.write_sav(frame, str(tmp_path / "r.sav"), missing_ranges=ranges)
    data = read(tmp_path / "r.sav", q)
    assert (list(data.persons), data.scores[0].tolist()) == (["1", "2"], [-1, -1, 1])
    assert read(tmp_path / "r.sav", q, omitted=9).scores[0].tolist() == [0, -1, 1]


def test_sheets_can_be_selected_by_name(tmp_path, q):
    path = tmp_path / "both.xlsx"
    with pd.ExcelWriter(path) as workbook:
        FRAME.to_excel(workbook, sheet_name="scores", index=False)
        FRAME.assign(E1=0).to_excel(workbook, sheet_name="retest", index=False)
        pd.read_csv(q).to_excel(workbook, sheet_name="draft", index=False)
        pd.read_csv(q).to_excel(workbook, sheet_name="final", index=False)
    with pytest.raises(InputError, match=r"'scores' and 'retest'.* sheet="):
        read(path, q)
    with pytest.raises(InputError, match=r"'draft' and 'final'.*q_sheet="):
        read(path, path, sheet="scores")
    assert_matches_reference(read(path, path, sheet="scores", q_sheet="final"))


def test_workbook_cells_are_read_as_displayed(tmp_path, q):
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "E1", "E2", "E3"])
    workbook.active.append([7, "=0+1", None, False])
    workbook.active["A2"].number_format = "000"
    workbook.save(tmp_path / "uncalculated.xlsx")
    with pytest.raises(InputError, match=r"'007' has '=0\+1' for item 'E1'"):
        read(tmp_path / "uncalculated.xlsx", q)
    with (
        zipfile.ZipFile(tmp_path / "uncalculated.xlsx") as source,
        zipfile.ZipFile(tmp_path / "r.xlsx", "w") as target,
    ):
        for name in source.namelist():
            part = source.read(name)
            for empty in b"<v/>", b"<v />", b"<v></v>":
                part = part.replace(empty, b"<v>1</v>")
            target.writestr(name, part)
    assert read(tmp_path / "r.xlsx", q).scores.tolist() == [[1, -1, 0]]


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "utf-16-le"])
def test_the_encoding_is_not_inferred(write_file, q, encoding):
    path = write_file(REFERENCE_CSV.replace("007", "Zoë"), encoding=encoding)
    with pytest.raises(InputError, match="encoding="):
        read(path, q)
    assert read(path, pd.read_csv(q), encoding=encoding).persons[0] == "Zoë"


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("", ".csv", "empty"),
        ("id,E1,E2,E3\n", ".csv", "no rows"),
        (REFERENCE_CSV + "13,1,1\n", ".csv", "row 4 .*'13,1,1'.* 3 cells, not 4"),
        (REFERENCE_CSV + "13,1,1,0,1\n", ".csv", "row 4 .* 5 cells, not 4"),
        ('id,E1,E2,E3,note\na,1,1,1,"oops\nb,0,0,0,\n', ".csv", "never closed"),
        ("1,0\n0,0\n", ".csv", "2 unnamed columns"),
        ("x1,x2,x3\n0,0,1\n", ".csv", "Use the Q-matrix's item names"),
        (REFERENCE_CSV, ".dta", "Cannot parse"),
        (REFERENCE_CSV, ".rds", "Cannot parse"),
        (REFERENCE_CSV, ".xlsx", "Cannot parse"),
        (REFERENCE_CSV, ".sav", "Cannot parse"),
        (REFERENCE_CSV, ".parquet", "Cannot parse"),
        (REFERENCE_CSV, ".xls", "Save it as"),
    ],
)
def test_malformed_files_are_rejected_with_the_cause(write_file, q, text, suffix, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text, suffix), q)


def test_a_nonexistent_file_is_named(tmp_path, q):
    with pytest.raises(InputError, match=r"no file .*nonexistent\.csv"):
        read(tmp_path / "nonexistent.csv", q)


def test_importing_the_readers_defers_slow_imports():
    slow_imports = {"openpyxl", "pyreadstat", "rdata", "numba", "pymc", "arviz", "scipy", "matplotlib"}
    script = "import bayescdm.datasets, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not slow_imports & set(loaded.split())
