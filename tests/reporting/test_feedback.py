import re

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm


def extract_verdicts(page):
    sheets = page.source.split('class="sheet')[1:]
    return np.array([re.findall(r'class="badge (\w+)"', sheet) for sheet in sheets])


def compute_expected_verdicts(probability, certainty):
    return np.select([probability >= certainty, probability <= 1 - certainty], ["yes", "no"], "unsure")


@pytest.mark.parametrize("certainty", [0.8, 0.95])
def test_mastery_is_stated_only_with_enough_evidence(posterior, data, render_page, certainty):
    actual = extract_verdicts(render_page(posterior, cdm.feedback, certainty=certainty))
    np.testing.assert_array_equal(
        actual, compute_expected_verdicts(posterior.persons()[list(data.q.attributes)], certainty)
    )
    assert set(actual.ravel()) == {"yes", "no", "unsure"}


def test_partial_mastery_is_classified_against_the_cutoff(partial, data, render_page):
    page = render_page(partial, cdm.feedback, ids=data.persons[:30], cutoff=0.7)
    probability = partial.mastery(data.responses[:30], cutoff=0.7)["p_above"].to_numpy().reshape(30, 3)
    np.testing.assert_array_equal(extract_verdicts(page), compute_expected_verdicts(probability, 0.8))
    assert page.text.count("Do not rely on these results") == 1 + 30


def test_a_skill_without_answers_gets_no_verdict(posterior, render_page):
    responses = pd.DataFrame({"id": ["<i>Zoë</i>"], "分数": 1, "Q0": 1, "Q5": 1})
    page = render_page(posterior, cdm.feedback, responses=responses, names={"a & b": "<Adding>"})
    assert extract_verdicts(page).tolist() == [["untested", "yes", "untested"]]
    for text in "<i>Zoë</i>", "Doing well in: <Adding>.", "Questions right: 3 of 3":
        assert text in page.text
    assert "pupil-" not in page.source


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"certainty": 0.5}, "certainty is 0.5"),
        ({"ids": ["unknown"]}, "no person 'unknown'"),
        ({"names": {"typo": "x"}}, "'typo', which is not an attribute"),
        ({"missing": 9}, "Pass responses="),
    ],
)
def test_invalid_options_are_explained(posterior, render_page, options, message):
    with pytest.raises(cdm.InputError, match=message):
        render_page(posterior, cdm.feedback, **options)


def test_too_many_sheets_are_rejected(posterior, larger_data, render_page):
    with pytest.raises(cdm.InputError, match="8,000 feedback sheets"):
        render_page(posterior, cdm.feedback, responses=larger_data)
