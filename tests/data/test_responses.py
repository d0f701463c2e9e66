import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayescdm import datasets
from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import parse_q
from bayescdm.data.reading import read, read_new_responses
from bayescdm.errors import InputError

HEADER = "id,E1,E2,E3\n"
LONG = "person,item,score\na,E1,1\na,E2,0\nb,E3,1\n"
SIMULATED = Path(__file__).parents[1] / "reference" / "simulated"


@pytest.mark.parametrize(
    ("text", "keywords", "message"),
    [
        (HEADER + "a,1,0,1\nb,1,9,0", {}, "'b' has '9' for item 'E2'.*missing=9"),
        (HEADER + "a,1,99,1", {"missing": 9}, "missing=99"),
        (HEADER + "a,1,-1,1", {}, "missing=-1"),
        (HEADER + "a,1,257,1", {}, "'257'"),
        (HEADER + "a,1,0.5,1", {}, "integers from 0 to 1"),
        (HEADER + "a,1,2,1", {}, "max_score="),
        (HEADER + "a,1,9,1", {"max_score": 2}, "from 0 to 2.*missing=9"),
        (HEADER + "a,1,0,1", {"missing": 1}, "missing= lists '1', which is a valid"),
        (HEADER + "a,1,0,1", {"missing": 9, "omitted": "9.0"}, "both"),
        (HEADER + "a,A,B,C", {}, "key="),
        (HEADER + "a,A,X,C", {"key": "ABC"}, "'X' for item 'E2'.*options="),
        (HEADER + "a,1,9,3", {"key": [1, 2, 3]}, "missing=9"),
        (HEADER + "a,1,0,1", {"key": "ABC"}, "already scored"),
        (HEADER + "a,A,B,C", {"key": "AB"}, "each of the 3 items"),
        (HEADER + "a,A,B,C", {"key": {"E4": "A"}}, "key= names 'E4'"),
        (HEADER + "a,1,0,1\nb,1,0,1\na,0,0,0", {}, "'a' in column 'id' is repeated, in rows 1 and 3"),
        ("name,E1,E2,E3\na,1,0,1\nb,1,0,1\na,0,0,0", {}, "repeated"),
        (HEADER + "a,1,0,1\n,1,0,1", {}, "Row 2 .* no id"),
        (HEADER + "a,1,0,1", {"id": "pupil"}, "id= names 'pupil'"),
        (HEADER + "a,1,0,1", {"ignore": "E1"}, "ignore= names the item"),
        ("id,E1,E2\na,1,0", {}, "no column for item 'E3'"),
        ("id,E1,E2,E33\na,1,0,1", {}, "If 'E33' is 'E3'"),
        ("id,E1,E2,E3,E4\na,1,0,1,1", {}, "'E4', which is not an item.*ignore="),
        ("E0,E1,E2,E3\n0,1,0,1\n1,1,1,1", {}, "'E0', which is not an item"),
        ("id,E1,E2,E3,e2\na,1,0,1,1", {}, "'E2' and 'e2' .* both item 'E2'"),
        ("id,E1,E2,E3,E2\na,1,0,1,1", {}, "both item 'E2'"),
        (LONG + "a,E1,0", {}, "'a' has more than one row for item 'E1'"),
        (LONG + "a,bonus,0", {}, "'bonus', which is not an item"),
        (LONG + "b,,0", {}, "Row 4 .* no 'item'"),
        ("person,item,answer,score\na,E1,B,1", {}, "long="),
        ("id,E1,E2,E3,w\na,1,0,1,-2", {"weights": "w"}, "'a' has the weight '-2'"),
        ("id,E1,E2,E3,w\na,1,0,1,", {"weights": "w"}, "'a' has the weight ''"),
        ("id,E1,E2,E3,w\na,1,0,1,0", {"weights": "w"}, "Every weight is 0"),
        ("id;E1;E2;E3;w\na;1;0;1;1,234\nb;1;0;1;987", {"weights": "w"}, "decimal comma or"),
        (HEADER + "a,1,0,1", {"weights": [1, 2]}, "each of 1 persons"),
        ("id,item,score,w\na,E1,1,1\na,E2,1,2", {"weights": "w"}, "different weights"),
    ],
)
def test_errors_name_the_location_and_the_remedy(write_file, q, text, keywords, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text), q, **keywords)


@pytest.mark.parametrize(
    ("text", "keywords", "scores"),
    [
        (HEADER + "a,9,99.0,1", {"missing": [9, 99]}, [[-1, -1, 1]]),
        (HEADER + "a,8,9,-", {"omitted": [8, "-"], "missing": "9"}, [[0, -1, 0]]),
        (HEADER + "a,,NA,1", {"omitted": ""}, [[0, 0, 1]]),
        (LONG + "b,E1,", {"omitted": ""}, [[1, 0, -1], [0, -1, 1]]),
        (HEADER + "a,a,D,\nb,B,b,*", {"key": "ABC", "omitted": "*"}, [[1, 0, -1], [0, 1, 0]]),
        (HEADER + "a,C,2,0", {"key": {"e1": ["A", "C"]}, "max_score": {"E2": 2}}, [[1, 2, 0]]),
        (HEADER + "a,1,4,3", {"key": [1, 2, 3]}, [[1, 0, 1]]),
        (HEADER + "a,Yes,no,YES", {"key": ["yes"] * 3}, [[1, 0, 1]]),
        (HEADER + "a,A,H,C", {"key": "ABC", "options": list("ABCDEFGH")}, [[1, 0, 1]]),
        ("id,E1,E2,E3,E4\na,1,0,1,1", {"ignore": ["E4"]}, [[1, 0, 1]]),
        ("id,E1,E2,E3,E4\na,1,0,1,1", {"ignore": True}, [[1, 0, 1]]),
        ("x,y,z\n1,E1,a\n0,E2,a\n1,E3,a", {"long": ("z", "y", "x")}, [[1, 0, 1]]),
    ],
)
def test_codes_become_scores(write_file, q, text, keywords, scores):
    assert read(write_file(text), q, **keywords).scores.tolist() == scores


@pytest.mark.parametrize("key", ["item,key\nE3,C\nE1,A\nE2,B\n", "E3,E1,E2\nC,A,B\n"])
def test_a_key_can_be_a_file(write_file, q, key):
    assert read(write_file(HEADER + "a,A,C,C"), q, key=str(write_file(key))).scores.tolist() == [[1, 0, 1]]


def test_a_scalar_max_score_does_not_accept_an_invalid_code(q):
    scores = np.random.default_rng(0).integers(0, 4, (200, 3))
    assert Assessment(scores, q, max_score=3).q.max_scores.tolist() == [3, 3, 3]
    scores[:, 1] %= 2
    scores[5, 1] = 3
    with pytest.raises(InputError, match=r"'E2' .* 1 scored 3"):
        Assessment(scores, q, max_score=3)


def test_names_that_look_like_numbers_are_matched_as_text(write_file):
    q = write_file("task,a\n00592,1\n592,1\nitem.1,1\n1,1\n")
    data = read(write_file("student,1,item.1,592,00592\n5,1,,0,1\n"), q)
    assert (data.q.items, data.scores.tolist()) == (("00592", "592", "item.1", "1"), [[1, 0, -1, 1]])


def test_extra_columns_are_listed_and_not_used_as_ids(write_file, q):
    data = read(write_file("gender,school,E1,E2,E3,age\n0,N,1,0,1,11\n1,N,0,0,1,12\n1,S,1,1,1,13\n"), q)
    assert (list(data.persons), data.ignored_columns) == ([1, 2, 3], ("gender", "school", "age"))
    assert "Other columns: 'gender', 'school' and 'age'" in repr(data)


def test_empty_persons_are_kept_and_uninformative_items_are_listed(write_file, q):
    data = read(write_file(HEADER + "a,1,,1\nb,,,\nc,1,,0\n"), q)
    assert data.scores[1].tolist() == [-1, -1, -1]
    for line in "Persons with no responses: 'b'", "Items with no responses: 'E2'", "constant score: 'E1'":
        assert line in repr(data)
    assert read(write_file("E1,E2,E3\n1,0,1\n,,\n\n1,1,1\n,,\n"), q).scores[:, 0].tolist() == [1, -1, 1]


def test_a_frame_keeps_its_index_and_is_not_mutated(q):
    frame = pd.DataFrame({"age": [7, 8], "E3": [True, False], "E1": [1, None], "E2": ["0", "1"]}, [40, 30])
    original = frame.copy()
    data = Assessment(frame, q, weights=pd.Series({30: 3.0, 40: 1.0}))
    assert (list(data.persons), data.weights.tolist()) == ([40, 30], [0.5, 1.5])
    assert data.scores.tolist() == [[1, 0, 1], [-1, 1, 0]]
    pd.testing.assert_frame_equal(frame, original)
    nested = frame.set_index("age", append=True)
    pd.testing.assert_index_equal(Assessment(nested, q).persons, nested.index)
    with pytest.raises(InputError, match=r"repeated.*id=False"):
        Assessment(pd.concat([frame, frame]), q)
    assert Assessment(pd.concat([frame, frame]), q, id=False).n_persons == 4


def test_a_long_frame_may_have_persons_and_items_in_its_index(write_file, q):
    frame = pd.read_csv(write_file(LONG)).set_index(["person", "item"])
    assert Assessment(frame, q).scores.tolist() == [[1, 0, -1], [-1, -1, 1]]


def test_arrays_are_matched_by_position_and_shape(q):
    assert Assessment(np.array([[1, np.nan, 0]]), q).scores.tolist() == [[1, -1, 0]]
    assert Assessment(np.ma.masked_equal([[1, 9, 0]], 9), q).scores.tolist() == [[1, -1, 0]]
    with pytest.raises(InputError, match="4 unnamed columns"):
        Assessment([[1, 1, 0, 1]], q)
    with pytest.raises(InputError, match="equal length"):
        Assessment([[1, 1, 0], [1]], q)


@pytest.mark.parametrize(
    "pair", [("1500", "500"), ("1,5", "0,5"), ("1,500.0", "500"), ("1.500", "500,0"), ("1 500", "5e2")]
)
def test_weights_sum_to_the_number_of_persons(write_file, q, pair):
    data = read(write_file("w;E1;E2;E3\n{};1;0;1\n{};0;0;1\n".format(*pair)), q, weights="w")
    assert data.weights == pytest.approx([1.5, 0.5])
    assert data.ignored_columns == ()


def test_an_assessment_is_immutable(write_file, q):
    data = read(write_file(HEADER + "a,1,,0"), q)
    with pytest.raises(AttributeError):
        data.q = None
    with pytest.raises(ValueError, match="read-only"):
        data.scores[0, 0] = 0
    assert data.responses.isna().to_numpy().tolist() == [[False, True, False]]
    assert pickle.loads(pickle.dumps(data)).scores.tolist() == [[1, -1, 0]]


def test_from_scores_accepts_zero_persons_and_rejects_invalid_scores(q):
    q = parse_q(q)
    empty = Assessment.from_scores(np.empty((0, 3), np.int8), q)
    assert "0 persons" in repr(empty)
    assert empty.responses.shape == (0, 3)
    with pytest.raises(InputError, match="number of steps"):
        Assessment.from_scores([[0, 2, 0]], q)


def test_an_unknown_keyword_is_rejected(q):
    with pytest.raises(TypeError, match="'mising'"):
        read([[1, 0, 1]], q, mising=9)


def test_new_examinees_may_take_any_items_in_any_order(write_file, q):
    q = parse_q(q)
    for new in (
        write_file("E3,id,E1\n0,z,1\n"),
        {"E3": 0, "E1": 1},
        pd.Series({"e3": 0, "e1": 1}),
        [1, None, 0],
    ):
        assert read_new_responses(new, q).scores.tolist() == [[1, -1, 0]]
    subset = Assessment(pd.DataFrame({"E3": [0], "E1": [1]}, ["z"]), [[1], [1]])
    assert read_new_responses(subset, q).responses.loc["z"].fillna(-1).tolist() == [1, -1, 0]
    assert read_new_responses(write_file("E2\n1\n0\n"), q).scores[:, 1].tolist() == [1, 0]


def test_new_files_are_scored_with_the_saved_coding(write_file, q):
    data = read(write_file("id,sex,E1,E2,E3\na,1,A,B,C"), q, key="ABC", missing=9, omitted="-")
    saved = json.loads(json.dumps(data.coding.to_dict()))
    new = read_new_responses(write_file("id,sex,E2,E3\nx,0,B,9\ny,1,-,A"), data.q, saved)
    assert new.scores.tolist() == [[-1, 1, -1], [-1, 0, 0]]
    assert new.coding == data.coding
    assert read_new_responses(data.responses, data.q, saved, key={}).scores.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("header", ["E22,E1", "Item2,E1", "E02,E1", "E2.,E1"])
def test_a_misspelled_item_is_not_treated_as_missing(write_file, q, header):
    with pytest.raises(InputError, match="Rename it if it is 'E2'"):
        read_new_responses(write_file(header + "\n1,0\n"), parse_q(q))


def test_an_unmatched_score_column_with_absent_items_warns(write_file, q):
    with pytest.warns(UserWarning, match="'second' could be scores"):
        read_new_responses(write_file("E1,second\n1,0\n"), parse_q(q))


def test_partial_credit_files_match_pandas_read_csv():
    data = read(SIMULATED / "seq_k5_responses.csv", SIMULATED / "seq_k5_q.csv")
    assert np.array_equal(data.scores, pd.read_csv(SIMULATED / "seq_k5_responses.csv", index_col=0))
    assert data.q.to_frame().equals(pd.read_csv(SIMULATED / "seq_k5_q.csv"))


def test_bundled_data_have_their_published_sizes():
    ecpe, fraction = datasets.ecpe(), datasets.fraction()
    assert (ecpe.scores.shape, ecpe.q.required.shape) == ((2922, 28), (28, 3))
    assert (fraction.scores.shape, fraction.q.required.shape) == ((536, 20), (20, 8))


def test_new_examinees_reject_max_score(q):
    with pytest.raises(InputError, match="max_score= does not apply"):
        read_new_responses([2, 0, 1], parse_q(q), max_score=2)
