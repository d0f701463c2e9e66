import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescdm.data.limits import require_memory
from bayescdm.data.qmatrix import QMatrix, parse_q
from bayescdm.data.reading import read
from bayescdm.errors import InputError

RESPONSES = pd.DataFrame({"id": ["a"], "E1": [1], "E2": [0], "E3": [1]})
DICHOTOMOUS_Q = QMatrix(("E1", "E2", "E3"), ("add", "carry"), [0, 1, 2], [[1, 0], [0, 1], [1, 1]])
SEQUENTIAL_Q = QMatrix(("E1", "E2", "E3"), ("add", "carry"), [0, 1, 1, 2], [[1, 0], [0, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("item,add,carry\nE1,1,\nE2,,1\nE3,1,1\n", DICHOTOMOUS_Q),
        ("item,add,carry\nE1,x,\nE2,,X\n,,\nE3,x,x\n", DICHOTOMOUS_Q),
        ("My Q-matrix\nitem;add;carry\nE1;1,0;0,0\nE2;FALSE;TRUE\nE3;1;1\n", DICHOTOMOUS_Q),
        (",add,carry\nE1,1,0\nE2,0,1\nE3,1,1\n", DICHOTOMOUS_Q),
        (",add,carry\n1,1,0\n2,0,1\n3,1,1\n", DICHOTOMOUS_Q),
        (",code,add,carry\n1,E1,1,0\n2,E2,0,1\n3,E3,1,1\n", DICHOTOMOUS_Q),
        ("add carry\nE1 1 0\nE2 0 1\nE3 1 1\n", DICHOTOMOUS_Q),
        ("add,carry\n1,0\n0,1\n1,1\n", DICHOTOMOUS_Q),
        ("add,carry,item\n1,0,E1\n0,1,E2\n1,1,E3\n", DICHOTOMOUS_Q),
        (",E1,E2,E3\nadd,1,0,1\ncarry,0,1,1\n", DICHOTOMOUS_Q),
        ("item,E1,E2,E3\nadd,1,,1\ncarry,,1,1\n", DICHOTOMOUS_Q),
        ("item,Category,add,carry\nE1,1,1,0\nE2,2,1,0\nE3,1,1,1\nE2,1,0,1\n", SEQUENTIAL_Q),
        ("item,step,add,carry\nE1,1,1,0\nE2,1,0,1\n,2,1,0\nE3,,1,1\n", SEQUENTIAL_Q),
        ("item,E1,E2,E2,E3\nstep,1,1,2,1\nadd,1,0,1,1\ncarry,0,1,0,1\n", SEQUENTIAL_Q),
        ("Item,Cat,add,carry\n1,1,1,0\n2,1,0,1\n2,2,1,0\n3,1,1,1\n", SEQUENTIAL_Q),
        (",Item,Cat,add,carry\n1,1,1,1,0\n2,2,1,0,1\n3,2,2,1,0\n4,3,1,1,1\n", SEQUENTIAL_Q),
    ],
)
def test_layouts_give_the_same_matrix(write_file, text, expected):
    assert read(RESPONSES, write_file(text)).q == expected


def test_frames_and_arrays_give_the_same_matrix():
    frame = DICHOTOMOUS_Q.to_frame().drop(columns="step")
    indexed = frame.set_index("item")
    for q in frame, indexed, indexed.rename_axis(None).astype(bool), frame.set_axis([4, 6, 9]), indexed.T:
        assert read(RESPONSES, q).q == DICHOTOMOUS_Q
    assert parse_q(DICHOTOMOUS_Q.required).items == ("I1", "I2", "I3")
    assert read(RESPONSES, DICHOTOMOUS_Q.required).q.items == DICHOTOMOUS_Q.items


def test_a_free_text_column_is_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="'text'"):
        assert (
            parse_q(DICHOTOMOUS_Q.to_frame().assign(text=["What is 1 + 1?", "", "And 9 + 9?"]))
            == DICHOTOMOUS_Q
        )


def test_unnamed_items_reject_an_ambiguous_pairing(write_file):
    with pytest.raises(InputError, match="out of order"):
        read(RESPONSES[["E2", "E1", "E3"]], DICHOTOMOUS_Q.required)
    with pytest.raises(InputError, match="4 that could be items"):
        read(RESPONSES.assign(sex=1), DICHOTOMOUS_Q.required)
    with pytest.raises(InputError, match="no column for item '1'"):
        read(RESPONSES, write_file("item,a\n1,1\n2,1\n3,1\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,a,b\nE1,1,1\nE2,0,0", "no attribute for 'E2'"),
        ("item,a,b\nE1,1,0\nE2,1,0", "requires 'b'"),
        ("item,a,b\nE1,1,2\nE2,1,1", "'2' for item 'E1' under 'b'"),
        ("item,a,b\nE1,1,0\nE2,,1", "an empty cell for item 'E2' under 'a'"),
        ("item,a\nE1,1\nE1,1", "'E1' has 2 rows"),
        ("item,step,a\nE1,1,1\nE1,3,1", "'E1' the steps '1' and '3'"),
        ("item,a,step\nE1,1,0\nE2,1,1", "rename the column 'step'"),
        ("item,a,a\nE1,1,1", "more than one attribute named 'a'"),
        ("item,a,profile\nE1,1,1", "'profile'. Rename"),
        ("item,a,item\nE1,1,1", "'item'. Rename"),
        ("item,step,a\nE,1,1\nE,2,1\nE:1,1,1", "more than one step named 'E:1'"),
        ("item,a\nE1,1\n,1", "Row 2 .* no item name"),
        ("item,,b\nE1,1,0\nE2,0,1", "Column 2 .* no name"),
        ("item\nE1\nE2", "no attributes"),
        ("item,a\n", "empty"),
    ],
)
def test_errors_name_the_location_and_the_remedy(write_file, text, message):
    with pytest.raises(InputError, match=message):
        parse_q(write_file(text))


@pytest.mark.parametrize(
    ("q", "max_score", "message"),
    [
        (np.eye(17), None, "17 attributes.*limit is 16. Merge"),
        (np.ones((2, 11)), None, "11 attributes required by 'I1'"),
        (np.ones((10_001, 1)), None, "10,001 items"),
        (np.ones((201, 1)), 100, "20,100 steps"),
        (np.eye(2), 10**9, "steps in item 'I1'"),
        (np.eye(2), 0, "integer of at least 1"),
        (np.eye(2), [2, 1.5], "1.5 for item 'I2'"),
        (SEQUENTIAL_Q, 3, "'E2' has 2 steps"),
    ],
)
def test_limits_and_invalid_max_scores_are_rejected(q, max_score, message):
    with pytest.raises(InputError, match=message):
        parse_q(q, max_score)


def test_an_operation_that_exceeds_memory_is_rejected():
    with pytest.raises(InputError, match=r"Sampling needs about .* Use fewer"):
        require_memory(1e18, "Sampling", "Use fewer draws.")


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    max_scores=st.lists(st.integers(1, 4), min_size=1, max_size=6),
    n_attributes=st.integers(1, 4),
    seed=st.integers(0, 99),
)
def test_outcomes_follow_the_definition_and_frames_round_trip(max_scores, n_attributes, seed):
    rng = np.random.default_rng(seed)
    required = rng.random((len(max_scores), n_attributes)) < 0.5
    required[0] = required[:, 0] = True
    q = parse_q(required, max_scores)
    scores = rng.integers(-1, np.add(max_scores, 1), (9, len(max_scores)))
    expected = [
        [
            1 if score >= step else 0 if score == step - 1 else -1
            for score, max_score in zip(row, max_scores, strict=True)
            for step in range(1, max_score + 1)
        ]
        for row in scores
    ]
    outcomes = q.compute_outcomes(np.asfortranarray(scores))
    assert (outcomes.tolist(), outcomes.dtype, outcomes.flags.c_contiguous) == (expected, np.int8, True)
    assert parse_q(q.to_frame()) == q


def test_unnamed_items_skip_columns_of_text():
    data = read(RESPONSES.assign(school="North", notes=[["late"]]), DICHOTOMOUS_Q.required)
    assert (data.q.items, data.ignored_columns) == (DICHOTOMOUS_Q.items, ("school", "notes"))


def test_an_attribute_may_be_named_like_the_item_column(write_file):
    assert parse_q(write_file("name,items,task\nE1,1,0\nE2,0,1\n")).attributes == ("items", "task")
