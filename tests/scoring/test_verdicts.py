import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayescdm as cdm
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import tabulate_verdicts
from tests import oracle
from tests.truths import Q, simulate_dina, simulate_noise

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

METHODS = {
    "posterior": lambda model: model.sample(200, random_seed=1),
    "mode": lambda model: model.find_mode(random_seed=1),
}


def get_verdicts(fit, responses=None):
    return tabulate_verdicts(create_scorer(fit.estimates, responses))


@pytest.fixture(scope="module")
def good_fit():
    return cdm.DINA(simulate_dina(1000, 1)[0]).find_mode(random_seed=1)


@pytest.mark.parametrize("method", METHODS)
def test_noise_gets_almost_no_firm_verdict(method):
    verdicts = pd.concat(
        get_verdicts(METHODS[method](cdm.DINA(simulate_noise(100, seed)))) for seed in range(8)
    )
    assert verdicts["verdict"].isin(["yes", "no"]).mean() < 0.05
    assert (verdicts["withheld"] == "unmeasured").mean() > 0.9


def test_noise_gets_no_firm_verdict_under_partial_mastery():
    fit = cdm.CAPDINA(simulate_noise(100, 0)).sample(50, tune=100, random_seed=1)
    assert set(get_verdicts(fit)["verdict"]) == {"unsure"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_persons", [25, 300])
@pytest.mark.slow
def test_firm_verdicts_of_a_good_test_are_kept_and_right(method, n_persons):
    tables = []
    for seed in range(300 // n_persons):
        data, mastery = simulate_dina(n_persons, seed, error_rate=0.1)
        tables.append(get_verdicts(METHODS[method](cdm.DINA(data))).assign(is_master=mastery.ravel()))
    table = pd.concat(tables)
    firm = table[table["verdict"].isin(["yes", "no"])]
    assert len(firm) > 0.9 * ((table["probability"] - 0.5).abs() >= 0.3).sum()
    assert ((firm["verdict"] == "yes") == firm["is_master"]).mean() > 0.95


def test_on_fraction_no_verdict_contradicts_the_answers_or_breaks_a_tie():
    data = cdm.datasets.fraction()
    fit = cdm.DINA(data).sample(100, random_seed=1)
    table, profiles = get_verdicts(fit), oracle.enumerate_profiles(8)
    assert table.query("probability >= 0.8 and passed == 0")["verdict"].unique().tolist() == ["unsure"]
    assert table.query("verdict == 'no' and passed == attempted").empty

    def compute_ideal_responses(rows):
        return (rows[:, None] >= data.q.required).all(axis=2)

    modal = np.array([list(map(int, profile)) for profile in fit.persons()["profile"]])
    is_equivalent = (compute_ideal_responses(modal)[:, None] == compute_ideal_responses(profiles)).all(axis=2)
    is_tied = (is_equivalent[..., None] & (profiles != modal[:, None])).any(axis=1).ravel()
    assert is_tied.sum() > 500
    assert set(table["verdict"][is_tied]) == {"unsure"}
    assert table["verdict"][~is_tied].isin(["yes", "no"]).mean() > 0.7


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1, np.nan]), min_size=len(Q), max_size=len(Q)))
def test_the_bayes_factor_equals_enumeration(good_fit, responses):
    items, profiles, y = good_fit.items(), oracle.enumerate_profiles(3), np.array(responses)
    p = np.where((profiles[:, None] >= Q).all(axis=2), 1 - items["slip"], items["guess"])
    likelihood = np.where(y == 1, p, np.where(y == 0, 1 - p, 1)).prod(axis=1)
    table = get_verdicts(good_fit, y[None])
    expected = np.log(likelihood @ profiles / (likelihood @ (1 - profiles)))
    assert table["log_bayes_factor"].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert (expected[table["verdict"] == "yes"] > 0).all()
    assert (expected[table["verdict"] == "no"] < 0).all()


@pytest.mark.parametrize("model_type", [cdm.DINA, cdm.CAPDINA])
def test_a_small_mode_gives_the_same_verdicts_after_saving_without_responses(model_type, tmp_path):
    data, _ = simulate_dina(40, 1, error_rate=0.1)
    mode = model_type(data).find_mode(starts=1, random_seed=1)
    mode.save(tmp_path / "first.nc", responses=False)
    cdm.load(tmp_path / "first.nc").save(tmp_path / "second.nc")
    pd.testing.assert_frame_equal(get_verdicts(cdm.load(tmp_path / "second.nc"), data), get_verdicts(mode))


def test_sheets_and_plots_say_why_a_result_is_withheld(tmp_path):
    fit = cdm.DINA(simulate_noise(60, 0)).find_mode(random_seed=1)
    cdm.feedback(fit, tmp_path / "sheets.html", names={"A1": "Adding"})
    page = (tmp_path / "sheets.html").read_text()
    assert "does not show that it measures Adding, A2 and A3" in page
    assert "Chance that it is mastered" not in page
    assert "Doing well in" not in page
    assert [text.get_text() for text in fit.plot.person(0).axes[0].texts] == ["not measured"] * 3
    assert fit.plot.persons().axes[0].images[0].get_array().mask.all()
