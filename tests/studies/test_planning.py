import numpy as np
import pytest
from scipy import stats

import bayescdm as cdm

Q = [[1]] * 5


def test_accuracy_and_error_match_closed_forms():
    table = cdm.plan(Q, [500, 8000], guess=0.2, slip=0.2, replications=30)
    accuracy, slip_rmse = table.loc["profile_accuracy", 8000], table.loc["slip_rmse", "estimate"]
    expected_accuracy = stats.binom.sf(2, 5, 0.8)  # of a majority vote over five items
    assert abs(accuracy["estimate"] - expected_accuracy) < 3 * accuracy["mc_error"]
    assert accuracy["mc_error"] == pytest.approx(
        np.sqrt(expected_accuracy * (1 - expected_accuracy) / 8000 / 30), rel=0.4
    )
    assert slip_rmse[500] / slip_rmse[8000] == pytest.approx(4, rel=0.25)


def test_fit_supplies_parameters_and_missingness_patterns():
    data, _ = cdm.simulate(Q, 5000, guess=0.2, slip=0.2, random_seed=1)
    is_observed = np.random.default_rng(1).random(data.scores.shape).argsort(axis=1) < 3
    booklets = cdm.Assessment.from_scores(np.where(is_observed, data.scores, -1), data.q)
    table = cdm.plan(cdm.DINA(booklets).find_mode(random_seed=1), 4000, replications=5)
    assert table.loc[("attribute_accuracy", 4000), "estimate"] == pytest.approx(
        stats.binom.sf(1, 3, 0.8), abs=0.015
    )


def test_posterior_can_be_refitted_by_sampling():
    data, _ = cdm.simulate(Q, 500, random_seed=1)
    table = cdm.plan(cdm.DINA(data).sample(random_seed=1), 300, replications=2, method="sample")
    assert table.loc[("attribute_accuracy", 300), "estimate"] > 0.97
    assert not table[["failed", "unconverged"]].to_numpy().any()


def test_partial_mastery_reports_mastery_rmse():
    table = cdm.plan([[1]] * 10, 400, replications=2, partial_mastery=True)
    assert 0.1 < table.loc[("mastery_rmse", 400), "estimate"] < 12**-0.5  # the prior SD of uniform mastery


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n_persons": []}, "n_persons"),
        ({"n_persons": [100, 0.5]}, "n_persons is 0.5"),
        ({"replications": 1}, "at least 2"),
        ({"method": "em"}, "Choose from"),
        ({"guess": 0.95}, "sum at most 1"),
    ],
)
def test_invalid_input_raises_input_error(keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.plan(Q, **keywords)
