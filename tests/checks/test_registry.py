import pickle

import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.checks.registry import CHECKS
from bayescdm.checks.result import CheckResult, Status


@pytest.fixture(scope="module")
def mode():
    data, _ = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 3, 300, random_seed=1)
    return cdm.DINA(data).find_mode(random_seed=1)


def test_the_overview_repeats_each_method_and_says_why_it_skips_one(mode):
    overview = mode.model.find_mode(prior=False, random_seed=1).checks()
    assert overview["passed"].isna().tolist() == [False] * 8 + [True]
    assert "prior=False" in overview.loc["prior_influence", "verdict"]
    for name, verdict in mode.checks()["verdict"].drop("design").items():
        assert getattr(mode, name)().attrs["verdict"] == verdict


def test_mutating_a_table_does_not_change_the_cached_result(mode):
    table = mode.check("ppc")
    table["z"], table.attrs["verdict"] = 0, ""
    assert mode.check("ppc").equals(mode.ppc())
    assert mode.checks().loc["ppc", "verdict"]


def test_a_checked_fit_can_be_pickled(mode):
    expected = mode.checks()
    assert pickle.loads(pickle.dumps(mode)).checks().equals(expected)


def test_a_registered_check_runs_once_and_is_reported_without_its_persons(mode, monkeypatch, tmp_path):
    calls = []

    def check_easiness(estimates):
        calls.append(estimates)
        table = estimates.model.data.responses.mean().to_frame("pass rate")
        return CheckResult(table, Status.FAILED, "Some items are too easy.", "too_easy")

    def check_effort(estimates):
        table = pd.DataFrame({"private column": 1}, estimates.model.data.persons)
        return CheckResult(table, Status.PASSED, "All tried.")

    monkeypatch.setitem(CHECKS, "easiness", check_easiness)
    monkeypatch.setitem(CHECKS, "effort", check_effort)

    cdm.report(mode, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert mode.check("easiness")["pass rate"].equals(mode.model.data.responses.mean())
    assert mode.checks().index[-2:].tolist() == ["easiness", "effort"]
    assert all(text in page for text in ("Some items are too easy.", "pass rate", "All tried."))
    assert "The easiness check fails." in page
    assert "The effort check passes." in page
    assert "private column" not in page
    assert len(calls) == 1


def test_a_partial_mastery_fit_can_be_pickled():
    data, _ = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 2, 50, partial_mastery=True, random_seed=1)
    mode = cdm.CAPDINA(data).find_mode(starts=1, random_seed=1)
    assert pickle.loads(pickle.dumps(mode)).summary().equals(mode.summary())
