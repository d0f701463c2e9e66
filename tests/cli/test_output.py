import io
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from filelock import FileLock

import bayescdm as cdm
from bayescdm.cli import commands, main

FIT = ["fit", "responses.csv", "q.csv", "--mode", "--seed", "1", "--out", "out"]
SKILLS = ["ułamki", "=carry"]


@pytest.fixture(autouse=True)
def _create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cdm, "report", lambda _, path, **__: path.write_text("report"))  # plots take seconds
    data, _ = cdm.simulate(pd.DataFrame([[1, 0], [0, 1]] * 4, columns=SKILLS), 400, random_seed=1)
    responses = data.responses.reset_index(drop=True)
    responses.iloc[0], responses.iloc[1] = [0, 1] * 4, [1, None] * 4
    persons = {"id": [f"{i:03}" for i in range(400)], "name": ["Zoë", "=1+1"] * 200, "class": "7b"}
    pd.DataFrame(persons).join(responses).to_csv("responses.csv", index=False)
    data.q.to_frame().to_csv("q.csv", index=False)


def read_outputs():
    return {path.name: path.read_bytes() for path in Path("out").iterdir() if not path.name.startswith(".")}


def test_overwriting_removes_the_older_runs_files_and_no_others():
    assert main([*FIT, "--feedback", "--xlsx"]) == 0
    Path("out/notes.txt").write_text("mine")
    assert main([*FIT, "--overwrite", "--model", "dina"]) == 0
    assert set(read_outputs()) == {"fit.nc", "items.csv", "persons.csv", "report.html", "notes.txt"}


def test_an_edited_or_unrecorded_result_is_neither_removed_nor_left_beside_new_ones(capsys):
    assert main([*FIT, "--feedback"]) == 0
    Path("out/feedback.html").write_text("with my comments")
    expected = read_outputs()
    assert main([*FIT, "--overwrite"]) == 2
    assert "move that file" in capsys.readouterr().err
    assert read_outputs() == expected


def test_another_commands_results_are_not_mixed_in(capsys):
    assert main(FIT) == 0
    expected = read_outputs()
    assert main(["score", "out/fit.nc", "responses.csv", "--out", "out", "--overwrite"]) == 2
    assert "results of bayescdm fit" in capsys.readouterr().err
    assert read_outputs() == expected


def test_an_interruption_at_any_move_restores_the_older_run_and_never_mixes_runs(monkeypatch):
    assert main([*FIT, "--feedback"]) == 0
    expected, replace = read_outputs(), Path.replace
    for interrupted_call in range(100):
        calls = []

        def replace_or_interrupt(source, target, calls=calls, interrupted_call=interrupted_call):
            outputs = read_outputs()  # what a kill at this moment would leave
            assert len({outputs[name] == expected[name] for name in outputs.keys() - {"report.html"}}) <= 1
            calls.append(source)
            if len(calls) == interrupted_call + 1:
                raise KeyboardInterrupt
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", replace_or_interrupt)
        Path("fewer.csv").write_text("".join(Path("responses.csv").read_text().splitlines(True)[:-1]))
        if main(["fit", "fewer.csv", *FIT[2:], "--overwrite"]) == 0:
            break
        assert read_outputs() == expected
    assert 10 < interrupted_call < 99
    assert "feedback.html" not in read_outputs()


def test_a_concurrent_run_is_rejected_and_a_killed_ones_files_are_discarded(capsys):
    Path("out/.bayescdm-staging").mkdir(parents=True)
    Path("out/.bayescdm-staging/feedback.html").write_text("partial")
    with FileLock("out/.bayescdm-lock"):
        assert main(FIT) == 2
    assert "Another run is writing" in capsys.readouterr().err
    assert main(FIT) == 0
    assert not list(Path("out").rglob("feedback.html"))


def test_the_person_table_suits_a_spreadsheet():
    assert main([*FIT, "--xlsx"]) == 0
    assert Path("out/persons.csv").read_bytes().startswith(b"\xef\xbb\xbfid,name,class,mastered,")
    table = pd.read_csv("out/persons.csv", dtype=str, keep_default_na=False)
    words = ["name", "mastered", "not_yet", "not_enough_evidence"]
    assert table[words][:2].to_numpy().tolist() == [
        ["Zoë", "'=carry", "ułamki", ""],
        ["'=1+1", "ułamki", "", "'=carry"],
    ]
    assert table.loc[0, ["profile", "profile_skills"]].tolist() == ["01", "'=carry"]
    assert table["ułamki"].str.len().max() == len("0.123")

    sheet = openpyxl.load_workbook("out/persons.xlsx")["persons"]
    assert [cell.value for cell in sheet[3][:4]] == ["001", "=1+1", "7b", "ułamki"]
    assert {cell.data_type for row in sheet for cell in row} <= {"s", "n", "inlineStr"}
    assert sheet.cell(2, table.columns.get_loc("profile") + 1).value == "01"
    assert "Zoë".encode() not in Path("out/fit.nc").read_bytes()


def test_a_class_gets_feedback_from_a_fit_without_persons():
    assert main([*FIT, "--no-save-responses", "--feedback"]) == 0
    assert cdm.load("out/fit.nc").model.data.n_persons == 0
    assert main(["score", "out/fit.nc", "responses.csv", "--feedback", "--out", "class"]) == 0
    for name in "feedback.html", "persons.csv":
        assert Path("class", name).read_bytes() == Path("out", name).read_bytes()


def test_too_many_sheets_are_rejected_before_the_fit(monkeypatch, capsys):
    monkeypatch.setattr(commands, "MAX_SHEETS", 10)
    assert main([*FIT, "--feedback"]) == 2
    assert "converged" not in capsys.readouterr().out


def test_output_in_a_legacy_encoding_escapes_what_it_cannot_encode(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(FIT) == 0
    assert rb"u\u0142amki" in stream.buffer.getvalue()
