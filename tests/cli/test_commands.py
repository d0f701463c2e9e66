import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.cli.arguments import build_parser, format_option
from bayescdm.data.responses import ReadKeywords
from bayescdm.errors import Option

INPUT_FILES = ["responses.csv", "q.csv"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, _ = cdm.simulate(np.vstack([np.eye(2)] * 3 + [np.ones((2, 2))]), 400, rules="dino", random_seed=1)
    ids = ["=1+1", "007", *(f"p{index}" for index in range(398))]
    data.responses.set_axis(pd.Index(ids, name="id")).to_csv("responses.csv")
    data.q.to_frame().to_csv("q.csv", index=False)
    return cdm.read(*INPUT_FILES)


def test_fit_output_matches_python_api_and_score_reproduces_it(data, tmp_path, capsys):
    assert main(["fit", *INPUT_FILES, "--model", "dino", "--seed", "3", "--out", "fit"]) == 0
    assert "The fit converged" in capsys.readouterr().out
    assert {file.name for file in (tmp_path / "fit").glob("[!.]*")} == {
        "fit.nc",
        "items.csv",
        "persons.csv",
        "report.html",
    }
    fit = cdm.GDINA(data, "dino").sample(random_seed=3)
    person_scores = pd.read_csv("fit/persons.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(pd.read_csv("fit/items.csv"), fit.items())
    assert person_scores["A1"].to_numpy() == pytest.approx(fit.persons()["A1"], abs=0.0005)
    assert person_scores["id"][:2].tolist() == ["'=1+1", "007"]

    assert main(["score", "fit/fit.nc", "responses.csv", "--out", "scored"]) == 0
    assert (tmp_path / "scored/persons.csv").read_text() == (tmp_path / "fit/persons.csv").read_text()


@pytest.mark.slow
def test_rule_probabilities_are_written_by_fit_and_select(tmp_path):
    assert main(["fit", *INPUT_FILES, "--model", "auto", "--seed", "1", "--out", "fit"]) == 0
    assert main(["select", *INPUT_FILES, "--probabilities", "--seed", "1", "--out", "select"]) == 0
    for output_directory in "fit", "select":
        table = pd.read_csv(tmp_path / output_directory / "rule_probabilities.csv")
        assert table.query("probability > 0.5")["rule"].tolist() == ["dino", "dino"]


def test_compare_ranks_true_model_first(capsys):
    assert (
        main(["compare", *INPUT_FILES, "--model", "dina", "--model", "dino", "--seed", "1", "--out", "out"])
        == 0
    )
    assert "DINO is clearly best" in capsys.readouterr().out
    assert pd.read_csv("out/comparison.csv")["model"].tolist() == ["DINO", "DINA"]


def test_selected_rules_can_be_fitted(capsys):
    assert main(["select", *INPUT_FILES, "--seed", "1", "--out", "out"]) == 0
    assert pd.read_csv("out/rules.csv")["rule"].tolist()[-2:] == ["dino", "dino"]
    capsys.readouterr()
    assert main(["fit", *INPUT_FILES, "--rules", "out/rules.csv", "--mode"]) == 0
    assert capsys.readouterr().out.startswith("DINO mode")


def test_unconverged_fit_exits_3_and_writes_no_file_without_out(tmp_path, capsys):
    assert main(["fit", *INPUT_FILES, "--draws", "20"]) == 3
    assert "did not converge" in capsys.readouterr().out
    assert {file.name for file in tmp_path.iterdir()} == set(INPUT_FILES)


def test_unsafe_output_directory_is_rejected_before_sampling(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cdm.GDINA, "sample", lambda *_, **__: pytest.fail("sampled"))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/items.csv").write_text("existing")
    assert main(["fit", *INPUT_FILES, "--out", "out"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "out/items.csv").read_text() == "existing"
    assert main(["fit", *INPUT_FILES, "--out", "q.csv/inside"]) == 2
    (tmp_path / "responses.csv").rename("persons.csv")
    assert main(["fit", "persons.csv", "q.csv", "--out", ".", "--overwrite"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit"], "one file with both"),
        (["fit", "absent.csv", "q.csv"], "absent.csv"),
        (["fit", *INPUT_FILES, "--model", "rasch"], "no model called"),
        (["fit", *INPUT_FILES, "--model", "cap-dina", "--structure", "pooled"], "binary attributes"),
        (["fit", *INPUT_FILES, "--rules", "q.csv"], "rule"),
        (["compare", *INPUT_FILES, "--model", "dina"], "twice"),
        (["score", "q.csv", "responses.csv"], "not a saved fit"),
        (["fit", *INPUT_FILES, "--feedback"], "requires --out"),
        (["fit", *INPUT_FILES, "--mode", "--draws", "9"], "--draws does not apply with --mode"),
        (["fit", *INPUT_FILES, "--id", "name"], "--id names 'name'"),
        (["study", "selection", "--out", "out", "--replications", "0"], "Set --replications above 0"),
    ],
)
def test_invalid_input_exits_2_with_message(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_invalid_score_error_suggests_missing_option(data, capsys):
    responses = data.responses
    responses.iloc[5, 2] = 9
    responses.to_csv("responses.csv")
    assert main(["fit", *INPUT_FILES, "--mode"]) == 2
    assert "pass --missing 9, or --omitted 9 to" in capsys.readouterr().err
    assert main(["fit", *INPUT_FILES, "--mode", "--missing", "9,99"]) == 0


@pytest.mark.parametrize(
    ("option", "expected_text", "parsed_value"),
    [
        (Option("missing", 9), "--missing 9", ["9"]),
        (Option("missing", -9), "--missing -9", ["-9"]),
        (Option("omitted", "no answer"), "--omitted 'no answer'", ["no answer"]),
        (Option("long", ("A", "B", "C")), "--long A B C", ["A", "B", "C"]),
        (Option("long", False), "--no-long", False),
        (Option("id", False), "--no-id", False),
        (Option("key", False), "--no-key", False),
        (Option("header", True), "--header", True),
        (Option("q_header", False), "--no-q-header", False),
        (Option("merge_ids", True), "--merge-ids", True),
        (Option("attempt", "last"), "--attempt last", "last"),
        (Option("attempt_order", False), "--no-attempt-order", False),
        (Option("points", {"E1": 2.5}), "--points E1=2.5", {"E1": 2.5}),
        (
            Option("ignore_rows", ["Total", "Mean, all"]),
            """--ignore-rows 'Total,"Mean, all"'""",
            ["Total", "Mean, all"],
        ),
        (Option("ignore", ["E29", "E30"]), "--ignore E29,E30", ["E29", "E30"]),
        (Option("ignore", True), "--ignore-all", True),
        (Option("max_score", {"I5": 2, "I9": 3}), "--max-score I5=2,I9=3", {"I5": 2, "I9": 3}),
        (Option("random_seed", 0), "--seed 0", 0),
    ],
)
def test_formatted_option_is_accepted_by_parser(option, expected_text, parsed_value):
    assert format_option(option) == expected_text
    arguments = build_parser().parse_args(["fit", *shlex.split(expected_text)])
    assert vars(arguments)[option.name] == parsed_value


def test_every_reading_keyword_has_an_option():
    assert set(ReadKeywords.__annotations__) <= set(vars(build_parser().parse_args(["fit"])))


def test_one_workbook_and_a_file_without_a_header_are_read(data, capsys):
    with pd.ExcelWriter("book.xlsx") as writer:
        data.responses.to_excel(writer, sheet_name="Responses")
        data.q.to_frame().to_excel(writer, sheet_name="Q", index=False)
    data.responses.assign(extra=1).to_csv("bare.csv", header=False)
    outputs = []
    for files in (
        INPUT_FILES,
        ["book.xlsx"],
        ["bare.csv", "q.csv", "--no-header", "--id", "0", "--ignore", "9"],
    ):
        assert main(["fit", *files, "--mode", "--seed", "1"]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] == outputs[2]


def test_extra_column_error_suggests_options_that_resolve_it(data, capsys):
    data.responses.assign(I9=data.scores[:, 0]).to_csv("responses.csv")
    assert main(["fit", *INPUT_FILES, "--mode"]) == 2
    assert "--ignore I9 (--ignore-all excludes" in capsys.readouterr().err
    assert main(["fit", *INPUT_FILES, "--mode", "--ignore", "I9"]) == 0
    assert main(["fit", *INPUT_FILES, "--mode", "--ignore-all", "--no-long"]) == 0


def test_no_key_scores_responses_that_are_already_scored(data, tmp_path):
    data.responses.map({0: "B", 1: "A"}.get).to_csv("answers.csv")
    pd.DataFrame({"item": data.q.items, "answer": "A"}).to_csv("key.csv", index=False)
    assert main(["fit", "answers.csv", "q.csv", "--key", "key.csv", "--mode", "--out", "fit"]) == 0
    assert main(["score", "fit/fit.nc", "responses.csv"]) == 2
    assert main(["score", "fit/fit.nc", "responses.csv", "--no-key", "--out", "scored"]) == 0
    assert (tmp_path / "scored/persons.csv").read_text() == (tmp_path / "fit/persons.csv").read_text()


def test_rows_without_ids_are_numbered_in_person_column(data):
    data.responses.to_csv("responses.csv", index=False)
    assert main(["fit", *INPUT_FILES, "--mode", "--out", "fit"]) == 0
    assert main(["score", "fit/fit.nc", "responses.csv", "--out", "scored"]) == 0
    for path in "fit/persons.csv", "scored/persons.csv":
        assert pd.read_csv(path)["person"].tolist() == list(range(1, 401))


def test_import_and_help_load_no_large_library():
    code = "import sys, bayescdm.cli; bayescdm.cli.build_parser().format_help(); print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "bayescdm.cli" in module_names
    assert not {"pymc", "arviz", "numba", "matplotlib", "pandas"} & set(module_names)
