"""Skill lists, item-skill pairs and item metadata in a Q-matrix."""

import pandas as pd
import pytest

from bayescdm.data.qmatrix import QMatrix, parse_q
from bayescdm.data.reading import read
from bayescdm.errors import InputError, Option

RESPONSES = pd.DataFrame({"id": ["a"], "E1": [1], "E2": [0], "E3": [1]})
EXPECTED = QMatrix(("E1", "E2", "E3"), ("add", "carry"), [0, 1, 2], [[1, 0], [0, 1], [1, 1]])


def write_q(write_file, **columns):
    return write_file(EXPECTED.to_frame().drop(columns="step").assign(**columns).to_csv(index=False))


@pytest.mark.parametrize(
    "text",
    [
        'item,skills\nE1,add\nE2,carry\nE3,"carry, add"\n',
        "item,Skills\nE1,add\nE2,carry\nE3,add;carry\n",
        "item;KC\nE1;add\nE2;carry\nE3;add~~carry\n",
        "item,attributes\nE1,['add']\nE2,['carry']\nE3,\"['add', 'carry']\"\n",
        "item,skills,points\nE1,add,1\nE2,carry,2\nE3,add|carry,1\n",
        "item,skill 1,skill 2\nE1,add,\nE2,carry,\nE3,carry,add\n",
        "skill,item\nadd,E1\ncarry,E2\ncarry,E3\nadd,E3\nadd,E3\n",
        "item,skill,required\nE1,add,1\nE1,carry,0\nE2,add,0\nE2,carry,1\nE3,add,1\nE3,carry,1\n",
        "carry,add,name\n0,1,E1\n1,0,E2\n1,1,E3\n",
        "item,add,carry\nE1,\u2714\ufe0f,\nE2,,\u2713\nE3,\u2705,\u2713\n",
        "item,add,carry\nE1,1,0\nE2,0,1\nE3,1,1\nTotal,2,2\n",
        "#,name,add,carry\n1,E1,1,0\n2,E2,0,1\n3,E3,1,1\n",
    ],
)
def test_layouts_give_the_same_matrix(write_file, text):
    q = read(RESPONSES, write_file(text)).q
    pd.testing.assert_frame_equal(q.to_frame(), EXPECTED.to_frame(), check_like=True)


def test_a_frame_can_contain_python_lists():
    frame = pd.DataFrame({"item": EXPECTED.items, "skills": [["add"], ["carry"], ["add", "carry"]]})
    assert parse_q(frame) == EXPECTED


@pytest.mark.parametrize(
    ("text", "attributes"),
    [
        ("item,skills\nE1,10\nE2,2\nE3,2 10\n", ("2", "10")),
        ("item,skill_id\nE1,0\nE2,1\nE3,1\n", ("0", "1")),
        ('item,skill\nE1,"ratio, rate"\nE2,area\nE2,"ratio, rate"\n', ("ratio, rate", "area")),
        ("item,skill\nE1,Area\nE2,area.\nE3,slope\n", ("Area", "slope")),
        ("item,skill\nE1,de\u0301bit\nE2,d\u00e9bit\n", ("d\u00e9bit",)),
        ("item,skill\nE1,1\nE2,1\n", ("skill",)),
        ("item,number,points,sum\nE1,1,0,0\nE2,0,1,1\nE3,1,1,0\n", ("number", "points", "sum")),
        ("item,x,solution\nE1,1,0\nE2,0,1\n", ("x", "solution")),
        ("item,x,y\nE1,1,0\nE2,0,1\n", ("x", "y")),
    ],
)
def test_attribute_names(write_file, text, attributes):
    assert parse_q(write_file(text)).attributes == attributes


def test_a_descriptive_skill_column_does_not_replace_the_matrix(write_file):
    with pytest.warns(UserWarning, match="'skill'"):
        q = parse_q(write_file("item,skill,number,weight\nE1,Counting,1,0\nE2,Measuring,0,1\n"))
    assert q.attributes == ("number", "weight")


def test_each_step_can_list_its_skills(write_file):
    q = parse_q(write_file("item,step,skill\nE1,2,carry\nE1,1,add\nE1,2,add\n"))
    assert (q.step_labels, q.required.tolist()) == (("E1:1", "E1:2"), [[1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,attributes\nE1,10\nE2,01\nE3,11\n", "0/1 requirements"),
        ('item,skills\nE1,"[1, 0]"\nE2,"[0, 1]"\n', "0/1 requirements"),
        ('item,skill\nE1,"ratio, rate"\nE2,area\n', "one skill or 2"),
        ("item,skills\nE1,add\nE2,\n", "no attribute for 'E2'"),
        ("item,skills,points\nE1,add,1\nE2,carry,1\n", r"'points'.*attributes=\['skills'\]"),
        ("item,skill_id,skill_name\nE1,7,add\nE2,8,carry\n", r"attributes=\['skill_name'\]"),
        ("item,skill1,skill2\nE1,2,0\nE2,1,2\n", "'2' for item 'E1' under 'skill1'"),
        ("item,number,data\nE1,1,0\nE2,2,1\nE3,0,1\n", "'2' for item 'E2' under 'number'"),
    ],
)
def test_ambiguous_or_invalid_entries_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        parse_q(write_file(text))


@pytest.mark.parametrize(
    "column",
    [
        {"Total": [1, 1, 2]},
        {"Max points": 1},
        {"grade": [4, 4, 5]},
        {"difficulty": [0.5, 0.25, 1]},
        {"Answer": ["Y", "N", "Y"]},
    ],
)
def test_metadata_that_cannot_be_an_attribute_is_excluded_and_printed(write_file, column):
    data = read(RESPONSES, write_q(write_file, **column))
    assert data.q == EXPECTED
    assert f"Q-matrix: ignored {min(column)!r}" in repr(data)


@pytest.mark.parametrize(
    "column",
    [{"Marks": 1}, {"weight": 1}, {"anchor": [1, 0, 0]}, {"key": [1, 0, 1]}, {"new": [True, False, True]}],
)
def test_metadata_that_could_be_an_attribute_needs_a_choice(write_file, get_options, column):
    path = write_q(write_file, **column)
    assert get_options(read, RESPONSES, path) == [Option("attributes", ["add", "carry"])]
    assert read(RESPONSES, path, attributes=["add", "carry"]).q == EXPECTED
    assert len(read(RESPONSES, path, attributes=["add", "carry", *column]).q.attributes) == 3


def test_unnamed_items_out_of_order_are_named_by_keyword():
    responses = pd.DataFrame({"i2": [1], "i0": [0], "i1": [0]})
    with pytest.raises(InputError, match=r"out of order.*q_items="):
        read(responses, EXPECTED.required)
    assert read(responses, EXPECTED.required, q_items=["i0", "i1", "i2"]).scores.tolist() == [[0, 0, 1]]
