import pandas as pd
import pytest

from bayescdm.data.reading import read
from bayescdm.errors import InputError, Option

LONG = "person,item,score\na,E1,1\na,E2,0\nb,E3,1\n"
LOG = "person,item,score,attempt\na,E1,1,2\na,E1,0,1\na,E2,1,1\na,E3,0,1\nb,E1,1,1\nb,E2,0,1\n"


@pytest.mark.parametrize(
    ("text", "alternative"),
    [
        ("id,item,value,got\na,E1,1,0\na,E2,1,1\nb,E1,1,1\nb,E3,1,0\n", "got"),
        ("id,item,correct,pick\na,E1,A,B\na,E2,B,B\nb,E1,A,A\nb,E3,C,A\n", "pick"),
        ("id,item,points,points earned\na,E1,1,0\na,E2,1,1\nb,E1,0,0\nb,E3,1,0\n", "points earned"),
    ],
)
def test_a_second_candidate_for_the_score_needs_a_choice(write_file, get_options, q, text, alternative):
    assert get_options(read, write_file(text), q)[0] == Option("long", ("id", "item", alternative))


def test_other_columns_do_not_make_a_varying_score_ambiguous(write_file, q):
    text = "id,item,correct,hint,selected\na,E1,1,0,A\na,E2,0,1,C\nb,E1,0,1,B\nb,E3,1,0,C\n"
    assert read(write_file(text), q).scores.tolist() == [[1, 0, -1], [0, -1, 1]]


@pytest.mark.parametrize(
    "ids", [("007", "7"), ("Ann  Lee", "ann lee"), ("Zoe\u0308", "Zo\u00eb"), ("7", "7.0")]
)
def test_variants_of_an_id_need_a_choice(write_file, q, ids):
    path = write_file("person,item,score\n{0},E1,1\n{1},E2,0\n{0},E3,1\n".format(*ids))
    with pytest.raises(InputError, match="merge_ids="):
        read(path, q)
    assert read(path, q, merge_ids=True).responses.T.to_dict("list") == {min(ids): [1, 0, 1]}


def test_unnamed_items_are_paired_by_number_or_by_keyword(write_file):
    rows = [[1, 0], [0, 1], [1, 1]]
    assert read(write_file("id,item,score\na,t3,1\na,t1,0\na,t2,1\n"), rows).q.items == ("t1", "t2", "t3")
    for items in ["sum", "area", "ratio"], ["40", "12", "7"]:
        frame = pd.DataFrame({"id": "a", "item": items, "score": [1, 0, 0]})
        with pytest.raises(InputError, match="q_items="):
            read(frame, rows)
        assert read(frame, rows, q_items=items[::-1]).scores.tolist() == [[0, 0, 1]]
    with pytest.raises(InputError, match="3 distinct names"):
        read(frame, rows, q_items=["7", "7", "12"])


def test_a_column_that_contradicts_row_order_needs_a_choice(write_file, get_options, q):
    path = write_file(LOG)
    assert get_options(read, path, q, attempt="first") == [
        Option("attempt_order", "attempt"),
        Option("attempt_order", False),
    ]
    data = read(path, q, attempt="first", attempt_order="attempt")
    assert data.scores[0, 0] == 0
    assert "the first by 'attempt' (1 of 6 rows dropped)" in repr(data)
    assert read(path, q, attempt="first", attempt_order=False).scores[0, 0] == 1


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        (
            LOG.replace("a,E1,1,2", "a,E1,1,1"),
            {"attempt": "last", "attempt_order": "attempt"},
            "same 'attempt'",
        ),
        (
            LOG.replace("a,E1,1,2", "a,E1,1,3/1/24"),
            {"attempt": "last", "attempt_order": "attempt"},
            "ISO 8601",
        ),
        (LOG, {"attempt": "best"}, "first, last"),
        (LOG, {"attempt_order": "attempt"}, "without attempt="),
    ],
)
def test_invalid_attempt_keywords_are_rejected(write_file, q, text, keywords, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text), q, **keywords)


@pytest.mark.parametrize(
    ("row", "keywords"), [("Total,,2", {}), (",Total,2", {}), ("Yht,,2", {"ignore_rows": "Yht"})]
)
def test_a_totals_row_is_excluded(write_file, q, row, keywords):
    assert read(write_file(LONG + row), q, **keywords).scores.tolist() == [[1, 0, -1], [-1, -1, 1]]


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("id,item,resp,Qmatrix__a,Qmatrix__b\nx,t10,1,1,1\nx,t2,0,1,0\ny,t2,1,1.0,0\n", {}),
        ("id,item,resp,skills\nx,t10,1,a;b\nx,t2,0,a\ny,t2,1,a\n", {}),
        ("id,item,resp,skill_name\nx,t10,1,b\nx,t10,1,a\nx,t2,0,a\ny,t2,1,a\n", {"attempt": "first"}),
        ("id,item,resp,a,b,new\nx,t10,1,1,1,0\nx,t2,0,1,0,1\ny,t2,1,1,0,1\n", {"attributes": ["a", "b"]}),
        ("id,item,resp,topic\nx,t10,1,a|b\nx,t2,0,a\ny,t2,1,a\n", {"attributes": "topic"}),
    ],
)
def test_a_long_table_can_contain_its_q_matrix(write_file, text, keywords):
    data = read(write_file(text), **keywords)
    assert (data.q.items, data.q.attributes) == (("t2", "t10"), ("a", "b"))
    assert (data.q.required.tolist(), data.scores.tolist()) == ([[1, 0], [1, 1]], [[0, 1], [1, -1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,item,resp,a,b\nx,t1,1,1,1\nx,t2,0,1,0\ny,t2,1,1,0\n", r"attributes=\['a', 'b'\]"),
        ("id,item,resp,Qmatrix__a,Qmatrix__b\nx,t1,1,1,1\ny,t1,0,1,0\n", "'t1' have different values"),
        (LONG, "no Q-matrix"),
        ("id,E1\na,1\n", "no Q-matrix"),
    ],
)
def test_an_absent_or_ambiguous_q_matrix_is_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text))
