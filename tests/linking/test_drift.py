import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from tests.linking_cases import TRUE_GAP, Design, simulate_cohorts


@pytest.fixture(scope="module")
def drifted():
    return simulate_cohorts(Design(n_unique=6, drift=0.35), 1)[1]


def test_a_drifted_anchor_is_named_and_freed_by_default(earlier, drifted):
    mode = cdm.DINA(drifted, anchor=earlier).find_mode(random_seed=1)
    table = mode.check("anchors")
    assert table.index[table["drifted"]].tolist() == table.index[~table["anchor"]].tolist() == ["I1"]
    assert table.loc["I1", "change"] > 0.15
    assert table.attrs["passed"]
    assert "I1 drifted" in repr(mode)
    assert mode.cohort_gap()["estimate"].to_numpy() == pytest.approx(TRUE_GAP, abs=0.06)
    named = cdm.DINA(drifted, anchor=earlier, drift=["I1"]).find_mode(random_seed=1)
    assert (named.loglik, named.n_parameters) == pytest.approx((mode.loglik, 21))


def test_a_drifted_anchor_that_is_kept_fails_the_check(earlier, drifted):
    mode = cdm.DINA(drifted, anchor=earlier, drift="none").find_mode(random_seed=1)
    assert mode.cohort_gap().loc["a", "lower"] > TRUE_GAP[0]
    assert "Do not rely on it: the anchors include I1" in mode.cohort_gap().attrs["note"]
    assert not mode.checks().loc["anchors", "passed"]
    assert "in doubt" in repr(mode)


def test_the_statistic_is_near_that_of_both_cohorts_responses():
    first, second = simulate_cohorts(Design(n_anchors=18, n_unique=0, drift=0.08), 4)
    responses = pd.concat([first.responses.assign(cohort="x"), second.responses.assign(cohort="y")])
    both = cdm.Assessment(responses.reset_index(drop=True), first.q)
    expected = cdm.detect_dif(cdm.DINA(both).find_mode(random_seed=1), "cohort")["statistic"]
    model = cdm.DINA(second, anchor=cdm.DINA(first).find_mode(random_seed=1))
    actual = model.find_mode(random_seed=1).check("anchors")["statistic"]
    assert np.sqrt(actual.to_numpy()) == pytest.approx(np.sqrt(expected), abs=0.35)


def test_unequal_weights_discount_the_new_cohort(earlier, drifted):
    weights = np.random.default_rng(1).lognormal(0, 1, drifted.n_persons)
    plain, weighted = (
        cdm.DINA(data, anchor=earlier).find_mode(random_seed=1).check("anchors").loc["I1", "statistic"]
        for data in (drifted, cdm.Assessment(drifted.responses, drifted.q, weights=weights))
    )
    assert 0.3 * plain < weighted < 0.8 * plain


def corrupt_items(data, items):
    responses = data.responses
    responses.loc[responses.index[::2], items] = 1
    return cdm.Assessment(responses, data.q)


def test_drift_in_every_anchor_of_an_attribute_is_an_error(cohorts, earlier):
    with pytest.raises(cdm.InputError, match=r"Every anchor that measures 'a' has drifted.*drift='none'"):
        cdm.DINA(corrupt_items(cohorts[1], ["I1", "I4", "I6"]), anchor=earlier)


def test_drift_in_half_of_the_anchors_fails_the_check(cohorts, earlier):
    mode = cdm.DINA(corrupt_items(cohorts[1], ["I4", "I5", "I6"]), anchor=earlier).find_mode(random_seed=1)
    assert mode.check("anchors").attrs["passed"] is False
    assert "I4, I5 and I6 drifted" in repr(mode)
