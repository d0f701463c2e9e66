"""Files that contain several tables, embedded answer keys, and Stata and R files."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from bayescdm.data.qmatrix import parse_q
from bayescdm.data.reading import read, read_new_responses
from bayescdm.errors import InputError, Option

R_FILES = Path(__file__).with_name("cases") / "r_files"
Q = "item,add,carry\nE1,1,0\nE2,0,1\nE3,1,1"
SCORED = "id,E1,E2,E3\nann,1,0,1\nbo,0,1,"
ANSWERS = "id,E1,E2,E3\nann,A,C,C\nbo,D,B,"
KEY = "item,key\nE1,A\nE2,B\nE3,C"
LONG = "id,item,score\nann,E1,1\nann,E2,0\nann,E3,1\nbo,E1,0\nbo,E2,1"
NOTES = "Author,A. Lee\nTerm,Spring\nRoom,12"


def assert_matches_reference(data):
    assert data.responses.fillna(-1).T.to_dict("list") == {"ann": [1, 0, 1], "bo": [0, 1, -1]}
    assert (data.q.attributes, data.q.required.tolist()) == (("add", "carry"), [[1, 0], [0, 1], [1, 1]])


@pytest.mark.parametrize(
    "sheets",
    [
        {"Responses": SCORED, "Q-matrix": Q},
        {"Sheet1": Q, "Sheet2": SCORED, "Sheet3": ""},
        {"About": NOTES, "Daten": SCORED, "Zuordnung": Q.replace("item", "Aufgabe")},
        {"Key": KEY, "Q": Q, "Class 7": ANSWERS},
        {"Sheet1": ANSWERS, "Sheet2": KEY, "Sheet3": Q},
        {"Data": ANSWERS, "Q": Q, "Answer key": "E1,E2,E3\nA,B,C"},
        {"Data": ANSWERS, "Q": Q, "Key": "E1,A\nE2,B\nE3,C"},
        {"Data": ANSWERS, "Q": Q, "Key": "A\nB\nC"},
        {"Data": ANSWERS, "Items": "item,key,add,carry\nE1,A,1,0\nE2,B,0,1\nE3,C,1,1"},
        {"Data": ANSWERS + "\nKEY,A,B,C", "Q": Q},
        {"Data": SCORED, "Q": Q, "Key": KEY},
        {"Data": SCORED, "Q": Q, "Key": "code,meaning\n1,right\n0,wrong"},
        {"Data": SCORED, "Q": ",E1,E2,E3\nadd,1,0,1\ncarry,0,1,1"},
        {"Log": LONG, "Tags": "item,skill\nE1,add\nE2,carry\nE3,add\nE3,carry"},
        {
            "About": NOTES,
            "Log": "id,item,score,skills\nann,E1,1,add\nann,E2,0,carry\nann,E3,1,add;carry\n"
            "bo,E1,0,add\nbo,E2,1,carry",
        },
    ],
)
def test_a_workbook_is_named_once(write_workbook, sheets):
    assert_matches_reference(read(write_workbook(sheets)))


def test_the_inferred_sheets_are_printed_and_the_key_is_kept(write_workbook):
    path = write_workbook({"Key": KEY, "Q": Q, "Class 7": ANSWERS})
    data = read(path)
    assert "Sheets: Q-matrix 'Q', responses 'Class 7'" in repr(data)
    assert "Answer key: sheet 'Key'" in repr(data)
    assert_matches_reference(read_new_responses(path, data.q, data.coding))


def test_a_key_sheet_can_be_selected(write_workbook, write_file, q):
    path = write_workbook({"Data": ANSWERS, "Q": Q, "Form A": KEY, "Form B": KEY.replace("A", "D")})
    with pytest.raises(InputError, match="key="):
        read(path)
    assert_matches_reference(read(path, key_sheet="Form A"))
    assert_matches_reference(read(write_file(ANSWERS), q, key=path, key_sheet="Form A"))
    with pytest.raises(InputError, match="key_sheet='Form C' names no sheet"):
        read(path, key_sheet="Form C")


def test_cells_that_could_be_scores_or_answers_need_a_choice(write_workbook, get_options):
    path = write_workbook({"Data": SCORED, "Q": Q, "Key": "item,key\nE1,1\nE2,0\nE3,1"})
    assert get_options(read, path) == [Option("key", False), Option("key_sheet", "Key")]
    assert_matches_reference(read(path, key=False))
    assert read(path, key_sheet="Key").scores.tolist() == [[1, 1, 1], [0, 0, -1]]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"Data": ANSWERS + "\nKEY,A,B,D", "Q": Q, "Key": KEY}, "sheet 'Key' and in row 3 .* differ"),
        ({"Data": ANSWERS, "Q": Q, "Key": KEY.replace("E3", "E4")}, "'E4'"),
        ({"Pre": SCORED, "Post": SCORED, "Q": Q}, "'Pre' and 'Post'.* sheet="),
        ({"Data": SCORED}, "no Q-matrix"),
        ({"Data": SCORED, "About": NOTES}, "q_sheet="),
    ],
)
def test_an_ambiguous_or_incomplete_workbook_is_rejected(write_workbook, sheets, message):
    with pytest.raises(InputError, match=message):
        read(write_workbook(sheets))


def test_merged_titles_headers_and_cells(write_workbook, q):
    text = "Spring test\nid,class,Part 1\n,,E1,E2,E3\nann,7a,1,0,1\nbo,,0,1,"
    data = read(write_workbook({"Data": text}, ["A1:E1", "A2:A3", "B2:B3", "C2:E2", "B4:B5"]), q)
    assert_matches_reference(data)
    assert data.person_data["class"].tolist() == ["7a", "7a"]
    path = write_workbook({"Q": "item,a,b\nE1,x,\nE2,,x"}, ["B2:C2"])
    assert parse_q(path).required.tolist() == [[1, 1], [0, 1]]


def test_distant_formatted_cells_in_every_row_are_ignored(write_workbook, q):
    workbook = openpyxl.load_workbook(path := write_workbook({"Data": SCORED}))
    for row in range(1, 2_000):
        workbook.active.cell(row, 16_384).number_format = "0.00"
    workbook.save(path)
    assert_matches_reference(read(path, q))


@pytest.mark.parametrize("name", ["tables.RData", "list.rds"])
def test_an_r_file_is_named_once(name):
    assert_matches_reference(read(R_FILES / name))


@pytest.mark.parametrize("name", ["frame.rds", "matrix.rds", "tibble.rds"])
def test_r_data_frames_and_matrices_are_read(q, name):
    assert_matches_reference(read(R_FILES / name, q))


@pytest.mark.parametrize("name", ["column_names.rds", "no_names.rds"])
def test_r_matrices_without_row_names_are_numbered(q, name):
    data = read(R_FILES / name, q)
    assert (list(data.persons), data.scores.tolist()) == ([1, 2], [[1, 0, 1], [0, 1, -1]])


def test_stata_files_give_values_not_labels(tmp_path, q):
    frame = pd.DataFrame({"id": ["ann", "bo"], "E1": [1, 0], "E2": [0, 1], "E3": [1, np.nan]})
    frame.to_stata(tmp_path / "r.dta", write_index=False, value_labels={"E1": {0: "wrong", 1: "right"}})
    assert_matches_reference(read(tmp_path / "r.dta", q))


def test_statas_extended_missing_values_are_declared_codes(tmp_path, q):
    frame = pd.DataFrame({"id": [1, 2], "E1": ["a", 1], "E2": [np.nan, 1], "E3": [1, 0], "age": [7, "b"]})
    pyreadstat.write_dta(
        frame, str(path := tmp_path / "r.dta"), missing_user_values={"E1": ["a"], "age": ["b"]}
    )
    for omitted, expected in (None, [-1, -1, 1]), ("", [-1, 0, 1]), (".a", [0, -1, 1]):
        data = read(path, q, omitted=omitted)
        assert data.scores[0].tolist() == expected
        assert data.person_data["age"].fillna(-1).tolist() == [7, -1]
