"""Files without a header, aligned columns, quotation marks and encodings."""

import codecs

import pytest

from bayescdm.data.qmatrix import parse_q
from bayescdm.data.reading import read, read_new_responses
from bayescdm.errors import InputError, Option

SCORES = [[1, -1, 1], [0, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "1,,1\n0,1,0\n1,1,1\n",
        "1,,1,\n0,1,0,\n1,1,1,\n",
        "1 NA 1\n0 1 0\n1 1 1\n",
        "  1   .   1\r\n  0   1   0\r\n  1   1   1\r\n",
        "1\t .  1\n0\t 1  0\n1\t 1  1\n",
        "1,0;;1,0\n0,0;1,0;0,0\n1,0;1,0;1,0\n",
        "1.0e+00 nan 1.0e+00\n0.0e+00 1.0e+00 0.0e+00\n1.0e+00 1.0e+00 1.0e+00\n",
        "TRUE,NA,TRUE\nFALSE,TRUE,FALSE\nTRUE,TRUE,TRUE\n",
        "Spring test\n\n1,,1\n0,1,0\n1,1,1\n",
        "Spring test,,\n,,\n1,,1\n0,1,0\n1,1,1\n",
    ],
)
def test_no_person_is_lost_from_a_file_without_a_header(write_file, q, text):
    assert read(write_file(text), q).scores.tolist() == SCORES


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("ann,1,,1\nbo,0,1,0\ncy,1,1,1\n", ["ann", "bo", "cy"]),
        ("1 1 . 1\n2 0 1 0\n3 1 1 1\n", ["1", "2", "3"]),
        (" 1 . 1  101\n 0 1 0  102\n 1 1 1   99\n", ["101", "102", "99"]),
        ('"Ann Lee"  1  .  1\n"Bo"       0  1  0\n"Cy  Ray"  1  1  1\n', ["Ann Lee", "Bo", "Cy  Ray"]),
    ],
)
def test_the_only_extra_column_of_unique_values_is_the_id(write_file, q, text, ids):
    data = read(write_file(text), q)
    assert (list(data.persons), data.scores.tolist()) == (ids, SCORES)


def test_other_columns_without_a_header_are_selected_by_index(write_file, q):
    path = write_file("7,1,1,,1\n8,0,0,1,0\n9,1,1,1,1\n")
    with pytest.raises(InputError, match=r"5 unnamed columns.*id=.*ignore="):
        read(path, q)
    data = read(path, q, id=0, ignore=[1])
    assert (list(data.persons), data.scores.tolist()) == (["7", "8", "9"], SCORES)
    assert data.person_data.to_dict("list") == {"column 2": [1, 0, 1]}


def test_a_worksheet_may_have_no_header(write_workbook, q):
    assert read(write_workbook({"data": "1,,1\n0,1,0\n1,1,1"}), q).scores.tolist() == SCORES


def test_answers_and_new_examinees_may_have_no_header(write_file, q):
    data = read(write_file("A,B,A\nB,B,C\n"), q, key="ABC")
    assert data.scores.tolist() == [[1, 1, 0], [0, 1, 1]]
    assert read_new_responses(write_file("C,C,C\n"), data.q, data.coding).scores.tolist() == [[0, 0, 1]]


def test_a_long_table_without_a_header_is_selected_by_index(write_file, q):
    data = read(write_file("a,E1,1\na,E2,0\nb,E3,1\n"), q, header=False, long=(0, 1, 2))
    assert data.scores.tolist() == [[1, 0, -1], [-1, -1, 1]]


@pytest.mark.parametrize("header", ["1,2,3", "0,1,2", "101,102,205", "A,B,C"])
def test_item_names_that_are_not_responses_are_a_header(write_file, header):
    data = read(write_file(header + "\n1,0,1\n0,1,1\n"), [[1]] * 3)
    assert (data.q.items, data.n_persons) == (tuple(header.split(",")), 2)


@pytest.mark.parametrize(
    ("text", "keywords"),
    [("0,1,2\n2,1,0\n1,2,2\n", {"max_score": 2}), ("A,B,C\nC,A,B\nA,A,A\n", {"key": "ABC"})],
)
def test_a_first_row_that_could_be_either_needs_a_choice(write_file, get_options, text, keywords):
    path, q = write_file(text), [[1]] * 3
    assert get_options(read, path, q, **keywords) == [Option("header", True), Option("header", False)]
    assert [read(path, q, header=value, **keywords).n_persons for value in (True, False)] == [2, 3]


def test_header_does_not_take_a_row_number(write_file, q):
    with pytest.raises(InputError, match="header= is 0, but must be True or False"):
        read(write_file("E1,E2,E3\n1,0,1\n"), q, header=0)


def test_the_row_that_names_the_items_is_the_header(write_file, q):
    assert read(write_file("Who,Part 1,Part 1,Part 2\nid,E1,E2,E3\na,1,0,1\n"), q).scores.tolist() == [
        [1, 0, 1]
    ]


def test_a_short_row_is_not_dropped_as_a_title(write_file, q):
    with pytest.raises(InputError, match=r"row 1 .* 2 cells, not 3"):
        read(write_file("1,0\n0,1,0\n1,1,1\n"), q)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("E1,1,0\nE2,0,1\nE3,1,1\n", ("E1", "E2", "E3")),
        ("  1  0\n  0  1\n  1  1\n", ("I1", "I2", "I3")),
        ("1,\n,1\n1,1\n", ("I1", "I2", "I3")),
        ("1 1 0\n2 0 1\n3 1 1\n", ("1", "2", "3")),
    ],
)
def test_a_q_matrix_may_have_no_header(write_file, text, items):
    q = parse_q(write_file(text))
    assert (q.items, q.attributes, q.required.tolist()) == (items, ("A1", "A2"), [[1, 0], [0, 1], [1, 1]])


def test_q_header_overrides_the_inference(write_file):
    responses, q = write_file("E1,E2,E3\n1,0,1\n"), write_file("0,1\n1,0\n0,1\n1,1\n")
    with pytest.raises(InputError, match="q_header=True"):
        read(responses, q)
    assert read(responses, q, q_header=True).q.attributes == ("0", "1")


@pytest.mark.parametrize(
    "text",
    [
        'id,E1,E2,E3,school\na,1,0,1,North\nb,0,1,0,"\nc,1,1,1,"\n',
        'school;id;E1;E2;E3\r\nNorth;a;1;0;1\r\n";b;0;1;0\r\n";c;1;1;1\r\n',
        'id,note,E1,E2,E3\na,"late,1,0,1\nb,,0,1,0\nc,5 ft 2",1,1,1\n',
        'person,item,score\na,E1,1\n",E2,0\n",E3,1\n',
    ],
)
def test_quotation_marks_never_merge_rows(write_file, q, text):
    with pytest.raises(InputError, match="quotation mark"):
        read(write_file(text), q)


def test_a_quoted_comment_may_contain_line_breaks(write_file, q):
    data = read(write_file('id,note,E1,E2,E3\na,"late, tired\nleft early, too",1,0,1\n'), q)
    assert data.person_data["note"].tolist() == ["late, tired\nleft early, too"]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_a_byte_order_mark_decides_the_encoding(tmp_path, q, mark, encoding):
    (path := tmp_path / "r.csv").write_bytes(mark + "id,E1,E2,E3\nŁucja,1,0,1\n".encode(encoding))
    assert read(path, q).persons[0] == read(path, q, encoding="cp1252").persons[0] == "Łucja"


def test_the_q_matrix_can_have_its_own_encoding(write_file):
    responses, q = write_file("id,E1\nZoë,1\n"), write_file("item,Größe\nE1,1\n", encoding="cp1252")
    with pytest.raises(InputError, match="q_encoding='cp1252'"):
        read(responses, q)
    data = read(responses, q, q_encoding="cp1252")
    assert (data.persons[0], data.q.attributes) == ("Zoë", ("Größe",))
    with pytest.raises(InputError, match="not a known encoding"):
        read(responses, q, q_encoding="windows")
