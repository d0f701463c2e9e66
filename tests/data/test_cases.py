"""Small files in the forms that platforms and researchers export."""

from pathlib import Path

import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from bayescdm.data.reading import read
from bayescdm.errors import InputError, Option

CASES = Path(__file__).with_name("cases")
SCORES = [[1, 0, 1], [0, 1, 0], [1, 1, 1], [0, 0, 0]]
IDS = ["ann", "bo", "cy", "di"]


def read_export(responses="responses.csv", q="q.csv", **keywords):
    return read(CASES / "exports" / responses, CASES / "exports" / q, **keywords)


def read_case(directory, responses, q="q.csv", **keywords):
    return read(CASES / directory / responses, CASES / directory / q, **keywords)


def test_an_unnamed_q_matrix_follows_a_logs_item_numbers():
    shuffled, ordered = (read_case("unnamed_q_shuffled_log", name) for name in ("log.csv", "log_sorted.csv"))
    assert shuffled.q == ordered.q
    assert shuffled.q.items == tuple("012345")
    assert shuffled.responses.equals(ordered.responses)


def test_an_unnamed_q_matrix_gives_the_reference_log_likelihood():
    mode = cdm.DINA(read_case("unnamed_q_shuffled_log", "log.csv")).find_mode(random_seed=1)
    assert mode.loglik == pytest.approx(-164.812, abs=0.001)


@pytest.mark.parametrize(
    ("name", "keywords", "long", "expected"),
    [
        ("long_points_is_maximum.csv", {}, ("student", "question", "earned"), [[0, 0, 1]]),
        ("long_answer_is_key.csv", {"key": "ABC"}, ("person", "item", "selected"), [[0, 0, 0]]),
    ],
)
def test_an_item_property_is_not_read_as_the_score(get_options, name, keywords, long, expected):
    assert get_options(read_export, name, **keywords)[0] == Option("long", long)
    assert read_export(name, long=long, **keywords).scores.tolist() == expected


def test_ids_that_differ_in_case_need_a_choice():
    with pytest.raises(InputError, match=r"'Ann' and 'ann'.*merge_ids=True.*merge_ids=False"):
        read_export("long_case_variant_ids.csv")
    assert read_export("long_case_variant_ids.csv", merge_ids=True).scores.tolist() == [[1, 0, 1]]
    assert read_export("long_case_variant_ids.csv", merge_ids=False).n_persons == 2


@pytest.mark.parametrize("name", ["q_points_column.csv", "q_total_column_simple.csv", "q_yes_no_column.csv"])
def test_an_ambiguous_q_column_needs_a_choice(get_options, name):
    assert get_options(read_export, q=name) == [Option("attributes", ["add", "carry"])]
    assert read_export(q=name, attributes=["add", "carry"]).q.attributes == ("add", "carry")


@pytest.mark.parametrize(
    "name", ["max_score_column", "check_marks", "y_n", "number_before_item", "key_column"]
)
def test_q_variants_equal_the_plain_matrix(name):
    data = read_export(q=f"q_{name}.csv")
    assert (data.q, data.scores.tolist()) == (parse_q(CASES / "exports/q.csv"), SCORES)


def test_ditto_marks_are_rejected_with_their_row():
    with pytest.raises(InputError, match=r"row 2, column 2.*ditto"):
        read_export("ditto_marks.csv")


@pytest.mark.parametrize(
    ("name", "keywords", "ids", "ignored_row"),
    [
        ("canvas.csv", {}, ["11", "12"], "Points Possible"),
        ("key_row.csv", {}, IDS, "KEY"),
        ("total_row_large.csv", {}, IDS, "Total"),
        ("qualtrics.csv", {}, ["R_1a", "R_2b"], "Response ID"),
        ("moodle.csv", {"q": "moodle_q.csv", "omitted": "-"}, ["11", "12"], "Overall average"),
        ("footer_note.csv", {"ignore_rows": ["Exported 2024-03-01"]}, IDS, "Exported 2024-03-01"),
    ],
)
def test_rows_that_are_not_persons_are_excluded_and_printed(name, keywords, ids, ignored_row):
    data = read_export(name, **keywords)
    assert (list(data.persons), data.scores.tolist()) == (ids, SCORES[: len(ids)])
    assert f"Ignored rows: {ignored_row!r}" in repr(data)


def test_a_footer_needs_a_choice(get_options):
    expected = [Option("ignore_rows", ["Exported 2024-03-01"]), Option("ignore_rows", False)]
    assert get_options(read_export, "footer_note.csv") == expected


def test_moodles_dash_is_explained():
    with pytest.raises(InputError, match=r"Moodle.*missing='-'.*omitted='-'"):
        read_export("moodle.csv", "moodle_q.csv")


def test_a_merged_cell_applies_to_every_step():
    assert read_export(q="q_merged_cells.xlsx").q.required[-2:].tolist() == [[True, False], [True, True]]


def test_declared_missing_codes_stay_missing_when_empty_cells_score_zero():
    scores = read_export("declared_missing.sav", omitted="").scores
    assert scores.tolist() == [[1, 0, 1], [-1, -1, 1], [0, 1, -1], [1, 1, 0]]


def test_a_byte_order_mark_overrides_the_encoding():
    data = read_export("cp1252.csv", "q_utf8_bom.csv", encoding="cp1252")
    assert (data.persons[0], data.q.attributes) == ("José", ("Größe", "carry"))


@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_utf16_is_read_with_a_utf8_q_matrix(encoding):
    data = read_export("utf16.csv", encoding=encoding)
    assert (data.persons[0], data.scores.tolist()) == ("José", SCORES)


def test_google_forms_ids_are_not_timestamps():
    assert list(read_export("google_forms.csv", key="ABC").persons) == ["a@example.org", "b@example.org"]


@pytest.mark.parametrize("q", ["google_forms_scores_q.csv", "q.csv"])
def test_google_forms_scores_are_read(q):
    data = read_export("google_forms_scores.csv", q)
    assert (list(data.persons), data.scores.tolist()) == ([1], [[1, 0, 1]])


def test_a_distant_formatted_cell_is_ignored():
    assert read_export("formatted_far_cell.xlsx", "two_items_q.csv").scores.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("directory", "responses", "q"),
    [
        ("headerless_files", "data.txt", "q.txt"),
        ("headerless_files", "data.txt", "q_with_header.csv"),
        ("mplus_aligned_columns", "data.dat", "q.csv"),
    ],
)
def test_files_without_a_header_are_read(directory, responses, q):
    data = read_case(directory, responses, q)
    assert np.array_equal(data.scores, np.loadtxt(CASES / directory / responses))
    assert data.q.required.tolist() == [[1, 0]] * 3 + [[0, 1]] * 3
    assert "Header: none" in repr(data)


def test_an_aligned_file_with_a_header_is_read():
    expected = np.loadtxt(CASES / "mplus_aligned_columns/data.dat")
    expected[2, 1] = -1
    assert np.array_equal(read_case("mplus_aligned_columns", "with_header.dat", missing="*").scores, expected)


@pytest.mark.parametrize(
    ("q", "attributes"), [("q_lists.csv", ("1", "2")), ("q_pairs.csv", ("slope", "area"))]
)
def test_skill_lists_and_pairs_are_read(q, attributes):
    data = read_case("q_as_skill_lists", "responses.csv", q)
    assert data.q.attributes == attributes
    assert data.q.required.tolist() == [[1, 0], [1, 0], [1, 1], [0, 1], [0, 1], [0, 1]]


def test_a_long_table_can_contain_its_q_matrix():
    data = read(CASES / "irw_single_table/table.csv")
    assert (data.scores.shape, data.q.attributes, data.ignored_columns) == ((12, 6), ("slope", "area"), ())


@pytest.mark.parametrize("keywords", [{}, {"max_score": 3}])
def test_points_are_not_mistaken_for_steps(get_options, keywords):
    options = get_options(read_case, "points_not_steps", "points.csv", **keywords)
    assert [option for option in options if option != Option("max_score", 3) or not keywords] == [
        Option("points", 3)
    ]


def test_points_give_the_reference_aic():
    data = read_case("points_not_steps", "points.csv", points=3)
    mode = cdm.DINA(data).find_mode(random_seed=1)
    assert (len(data.q.step_item), mode.n_parameters) == (6, 15)
    assert mode.aic == pytest.approx(359.624, abs=0.002)


def test_fractions_are_to_be_rescaled():
    with pytest.raises(InputError, match=r"whole scores by multiplying by 4.*max_score=\{'t6': 4\}") as error:
        read_case("points_not_steps", "fractions.csv")
    assert "missing" not in str(error.value)


def test_a_keyword_selects_among_repeated_attempts(get_options):
    expected = [Option("attempt", "first"), Option("attempt", "last"), Option("occasion")]
    assert get_options(read_case, "repeated_attempts", "log.csv") == expected
    first, last = (read_case("repeated_attempts", "log.csv", attempt=name) for name in ("first", "last"))
    assert (first.scores[:, 0].tolist(), last.scores[:, 0].tolist()) == ([1, 1, 1, 1], [0, 0, 1, 1])
