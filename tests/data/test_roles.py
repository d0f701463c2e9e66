"""Which rows are persons, which column is the id, and the other columns' data."""

import numpy as np
import pandas as pd
import pytest

from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import parse_q
from bayescdm.data.reading import read, read_new_responses
from bayescdm.errors import InputError, Option

TABLE = "id,E1,E2,E3\nann,1,0,1\nbo,0,1,0\ncy,1,1,0\ndi,1,1,1\n"
IDS = ["ann", "bo", "cy", "di"]


@pytest.mark.parametrize(
    "row",
    [
        "Total,3,3,2",
        "TOTAL:,1,1,1",
        "Mean,0.75,0.75,0.5",
        "Class average,75%,75%,50%",
        "Summe,3,3,2",
        "Max score,1,1,1",
        "Answer Key,A,C,B",
        "id,E1,E2,E3",
    ],
)
@pytest.mark.parametrize("omitted", [None, ""])
def test_labelled_summary_rows_are_excluded(write_file, q, row, omitted):
    for text in TABLE + row, TABLE.replace("ann,", f"{row}\nann,"):
        assert list(read(write_file(text), q, omitted=omitted).persons) == IDS


@pytest.mark.parametrize(
    "row",
    ["Source: school office,,,", "* absent pupils removed,,,", "End of report,,,", "Key,1,0,1", "Max,1,1,1"],
)
@pytest.mark.parametrize("omitted", [None, ""])
def test_an_ambiguous_row_needs_a_choice(write_file, get_options, q, row, omitted):
    path = write_file(TABLE + row + "\nTotal,4,4,4")
    exclude, include = (option.value for option in get_options(read, path, q, omitted=omitted))
    assert list(read(path, q, ignore_rows=exclude, key=False).persons) == IDS
    assert list(read(path, q, ignore_rows=include).persons) == [*IDS, row.split(",")[0]]


@pytest.mark.parametrize("row", ["Max,1,0,1", "Min,0,1,0", "Mary Ann,,,", "eve2,,,", "O'Neil-Smith,,,"])
def test_persons_with_unusual_names_are_kept(write_file, q, row):
    assert read(write_file(TABLE + row), q).n_persons == 5


@pytest.mark.parametrize(
    "text",
    [
        "id,level,E1,E2,E3\n1,High,1,1,1\n2,Average,1,0,1\n3,Low,0,0,0\n",
        "level,E1,E2,E3\nAverage,1,1,1\nAverage,1,0,1\nAverage,0,0,0\n",
        "id,surname,E1,E2,E3\n1,Key,1,1,1\n2,Sum,1,0,1\n3,Lee,0,0,0\n",
    ],
)
def test_a_category_or_surname_is_not_a_summary_label(write_file, q, text):
    assert read(write_file(text), q).n_persons == 3


@pytest.mark.parametrize("row", ["Yhteensä,412,388,290", "Yhteensä,3,3,2", "Keskiarvo,0.75,0.75,0.5"])
def test_totals_under_an_unknown_label_are_named_as_the_cause(write_file, get_options, q, row):
    path, label = write_file(TABLE + row), row.split(",")[0]
    assert get_options(read, path, q) == [Option("ignore_rows", [label])]
    assert list(read(path, q, ignore_rows=[label]).persons) == IDS


def test_totals_without_a_label_are_named_by_row(write_file, q):
    with pytest.raises(InputError, match=r"Row 5 .*totals"):
        read(write_file(TABLE + ",412,388,290"), q)


def test_ignore_rows_must_match_a_row(write_file, q):
    with pytest.raises(InputError, match="'Totl', but no row"):
        read(write_file(TABLE + "Total,1,1,1"), q, ignore_rows="Totl")


def test_a_frames_summary_row_is_dropped_with_its_weight(write_file, q):
    frame = pd.read_csv(write_file(TABLE + "Total,3,3,2"), index_col=0)
    data = read(frame, q, weights=[1, 1, 3, 3, 8])
    assert (list(data.persons), data.weights.tolist()) == (IDS, [0.5, 0.5, 1.5, 1.5])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Last name": ["Lee", "Ray"], "First name": ["Ann", "Bo"]}, [1, 2]),
        ({"Surname": ["Lee", "Ray"], "ID number": ["", ""], "Email address": ["a@x", "b@x"]}, ["a@x", "b@x"]),
        ({"Zeitstempel": ["01.03.2024 10:00:01", "01.03.2024 10:00:09"]}, [1, 2]),
        (
            {"Submitted": ["1 March 2024 10:00 AM", "1 March 2024 10:05 AM"], "Name": ["Ann", "Bo"]},
            ["Ann", "Bo"],
        ),
        ({"Score": ["2 / 3", "1 / 3"], "Duration (in seconds)": [310, 295]}, [1, 2]),
        ({"IPAddress": ["x.1", "x.2"], "ResponseId": ["R_1", "R_2"]}, ["R_1", "R_2"]),
        ({"Student": ["Ann", "Bo"], "Student ID": ["07", "08"]}, ["07", "08"]),
        ({"Schülerin": ["Ann", "Bo"]}, ["Ann", "Bo"]),
    ],
)
def test_ids_are_never_timestamps_or_surnames(write_file, q, columns, expected):
    frame = pd.DataFrame(columns).assign(E1=[1, 0], E2=[0, 1], E3=[1, 1])
    assert list(read(write_file(frame.to_csv(index=False)), q).persons) == expected


def test_a_form_submitted_twice_needs_a_choice(write_file, q):
    path = write_file(
        "Timestamp,Email Address,E1,E2,E3\n2024-03-02 10:00,a@x,1,1,1\n2024-03-01 10:00,a@x,0,0,0\n"
        "2024-03-01 11:00,b@x,0,1,0\n"
    )
    with pytest.raises(InputError, match=r"'a@x'.*repeated.*attempt='first'"):
        read(path, q)
    data = read(path, q, attempt="last", attempt_order="Timestamp")
    assert data.responses.T.to_dict("list") == {"a@x": [1, 1, 1], "b@x": [0, 1, 0]}
    with pytest.raises(InputError, match="needs person ids"):
        read(path, q, attempt="last", id=False)


def test_person_data_is_numeric_only_where_nothing_is_lost(write_file, q):
    text = (
        "id,name,class,zip,age,science,phone,card,w,E1,E2,E3\n"
        "a,NA,7E1,01234,11,-0.5,+4912,1234567890123456789,1,1,0,1\n"
        "b,,7,98765,12,NA,+4913,1234567890123456788,3,0,0,1\n"
    )
    data = read(write_file(text), q, weights="w")
    expected = {
        "name": ["NA", None],
        "class": ["7E1", "7"],
        "zip": ["01234", "98765"],
        "age": [11, 12],
        "science": [-0.5, np.nan],
        "phone": ["+4912", "+4913"],
        "card": ["1234567890123456789", "1234567890123456788"],
    }
    pd.testing.assert_frame_equal(data.person_data, pd.DataFrame(expected, index=data.persons))


def test_person_data_keeps_a_frames_types(q):
    extras = pd.DataFrame(
        {"level": pd.Categorical(["b", "a"], ["b", "a"]), "is_new": [True, False]}, [40, 30]
    )
    pd.testing.assert_frame_equal(read(extras.assign(E1=1, E2=0, E3=1), q).person_data, extras)


def test_person_data_of_a_long_table_has_the_constant_columns(write_file, q):
    text = "person,item,score,class,seconds\na,E1,1,7a,10\na,E2,0,,12\nb,E3,1,7b,9\nb,E1,0,7b,9\n"
    data = read(write_file(text), q)
    assert data.person_data.to_dict() == {"class": {"a": "7a", "b": "7b"}}
    assert set(data.ignored_columns) == {"class", "seconds"}


def test_new_examinees_have_person_data(write_file, q):
    path = write_file("id,class,E1\nz,7a,1\n")
    for source in path, read(path, pd.DataFrame({"item": ["E1"], "add": [1]})):
        assert read_new_responses(source, parse_q(q)).person_data.to_dict() == {"class": {"z": "7a"}}


def test_from_scores_aligns_person_data(q):
    q, scores = parse_q(q), [[1, 0, 1], [0, 0, 1]]
    assert Assessment.from_scores(scores, q, ["a", "b"]).person_data.index.tolist() == ["a", "b"]
    for frame in pd.DataFrame({"age": [7, 8]}), pd.DataFrame({"age": [9, 8, 7]}, ["c", "b", "a"]):
        data = Assessment.from_scores(scores, q, ["a", "b"], person_data=frame)
        assert data.person_data["age"].to_dict() == {"a": 7, "b": 8}
    with pytest.raises(InputError, match="person_data has 1 rows"):
        Assessment.from_scores(scores, q, person_data=pd.DataFrame({"age": [7]}))
