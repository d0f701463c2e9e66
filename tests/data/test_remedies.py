"""Following a message's first suggestion gives the right model."""

import json

import pandas as pd
import pytest

from bayescdm.data.reading import read, read_new_responses
from bayescdm.errors import InputError, Option


def build_responses(*columns):
    return pd.DataFrame(dict(zip(["E1", "E2", "E3"], columns, strict=True)))


@pytest.mark.parametrize(
    ("columns", "option", "max_scores"),
    [
        (([0, 2, 2], [2, 0, 0], [2, 2, 0]), Option("points", 2), [1, 1, 1]),
        (([0, 5, 5], [1, 0, 0], [2.5, 2.5, 0]), Option("points", {"E1": 5, "E3": 2.5}), [1, 1, 1]),
        (([0, 0.5, 0.5], [0.5, 0, 0], [0, 0, 0]), Option("points", 0.5), [1, 1, 1]),
        (([0, 1, 2, 2], [1, 0, 0, 1], [0, 1, 2, 3]), Option("max_score", {"E1": 2, "E3": 3}), [2, 1, 3]),
        (([0, 9, 0], [1, 0, 0], [1, 1, 9]), Option("missing", 9), [1, 1, 1]),
        (([9, 0, 1], [9, 1, 0], [9, 1, 1]), Option("missing", 9), [1, 1, 1]),
        (([0, -0.25, 1], [1, 0, 0], [1, 1, -0.25]), Option("omitted", -0.25), [1, 1, 1]),
    ],
)
def test_the_first_remedy_gives_the_right_steps(get_options, q, columns, option, max_scores):
    responses = build_responses(*columns)
    assert get_options(read, responses, q)[0] == option
    assert read(responses, q, **{option.name: option.value}).q.max_scores.tolist() == max_scores


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([0, 0.5, 1], r"multiplying by 2.*\{'E1': 2\}"),
        ([0, 0.33, 0.67], r"multiplying by 3.*\{'E1': 2\}"),
        ([0, 5, 10], r"dividing by 5.*\{'E1': 2\}"),
        ([0.137, 0.52, 0.981], "rescale"),
        ([0, 1, 412], "Correct the cell"),
        (["1/2", "2/2", "0/2"], "convert the column"),
        ([0, 1, "#DIV/0!"], "formula"),
    ],
)
def test_scores_on_another_scale_are_not_called_missing(q, column, message):
    with pytest.raises(InputError, match=message) as error:
        read(build_responses(column, [1, 0, 1], [0, 1, 1]), q)
    assert "missing=" not in str(error.value)


def test_a_person_with_several_missing_codes_is_not_called_a_total(get_options, q):
    assert get_options(read, build_responses([1, 8, 1], [0, 9, 1], [1, 9, 1]), q)[0] == Option("missing", 8)


def test_numbered_options_are_not_called_partial_credit(get_options, q):
    assert get_options(read, build_responses([1, 2, 3, 4], [2, 2, 1, 4], [3, 1, 1, 2]), q) == [Option("key")]


def test_points_apply_to_new_examinees_and_reject_other_values(q):
    data = read(build_responses([0, 2], [3, 0], [1, 0]), q, points={"E1": 2, "E2": 3})
    assert data.scores.tolist() == [[0, 1, 1], [1, 0, 0]]
    saved = json.loads(json.dumps(data.coding.to_dict()))
    assert read_new_responses([2, 3, 0], data.q, saved).scores.tolist() == [[1, 1, 0]]
    with pytest.raises(InputError, match="valid values are 0 and 3"):
        read_new_responses([2, 2, 0], data.q, saved)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"points": 0}, "positive number"), ({"points": {"E1": 2}, "max_score": 2}, "several steps")],
)
def test_invalid_points_are_rejected(q, keywords, message):
    with pytest.raises(InputError, match=message):
        read([[0, 0, 0]], q, **keywords)


def test_an_unused_intermediate_score_is_printed(q):
    data = read(build_responses([0, 3], [1, 0], [1, 0]), q, max_score={"E1": 3})
    assert "Items with an unused intermediate score: 'E1'" in repr(data)
