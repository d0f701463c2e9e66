import pickle

import pytest

from bayescdm.data.limits import require_at_most
from bayescdm.data.reading import read
from bayescdm.errors import InputError, Option


def format_flag(option):
    return f"--{option.name} {option.value}" if option.has_value else f"--{option.name}"


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("missing"), "missing="),
        (Option("missing", 9), "missing=9"),
        (Option("omitted", ""), "omitted=''"),
        (Option("id", None), "id=None"),
    ],
)
def test_an_option_prints_as_python(option, expected):
    assert str(option) == expected


def test_an_error_keeps_its_options_when_pickled():
    error = pickle.loads(pickle.dumps(InputError("Pass ", Option("missing", 9), " or ", Option("key"), ".")))
    assert str(error) == "Pass missing=9 or key=."
    assert error.format_message(format_flag) == "Pass --missing 9 or --key."


def test_quoted_values_are_not_formatted_as_options(q):
    with pytest.raises(InputError) as error:
        read({"E1": ["key=1"], "E2": [0], "E3": [1]}, q)
    message = error.value.format_message(format_flag)
    assert "has 'key=1'" in message
    assert "--missing key=1" in message


def test_a_limit_forwards_the_options_of_its_remedy():
    with pytest.raises(InputError) as error:
        require_at_most(3, 2, "draws", "Lower ", Option("draws"), ".")
    assert error.value.format_message(format_flag) == "There are 3 draws, and the limit is 2. Lower --draws."
