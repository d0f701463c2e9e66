"""Each check detects its fault, and has about the nominal false positive rate."""

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.checks.q_validation import tabulate_mesas
from bayescdm.data.qmatrix import parse_q
from tests.checks import rates

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")


def fit_scenario(scenario):
    return rates.fit_scenario(scenario, np.random.default_rng(1))


@pytest.mark.parametrize("method", ["pvaf", "wald"])
@pytest.mark.parametrize("partial", [False, True])
def test_a_missing_and_a_spurious_q_entry_are_corrected(method, partial):
    data, _ = cdm.simulate(rates.Q, 3000, partial_mastery=partial, random_seed=1)
    misspecified = rates.Q.copy()
    misspecified[9, 1], misspecified[0, 2] = 0, 1
    model = (cdm.CAPGDINA if partial else cdm.GDINA)(
        cdm.Assessment.from_scores(data.scores, parse_q(misspecified))
    )
    fit = model.find_mode(starts=1, random_seed=1)
    table = fit.validate_q(method=method)
    assert table.query("changed")[["item", "add", "drop"]].to_numpy().tolist() == [
        ["I1", "", "A3"],
        ["I10", "A2", ""],
    ]
    mesas = pd.concat(tabulate_mesas(fit.estimates, table, list(table.index)))
    assert list(mesas.query("suggested")["candidate"]) == ["100", "110"]


def test_pvaf_is_the_variance_of_the_latent_groups_success_rates():
    fit = fit_scenario("wrong Q entry")
    (support, success), scores = fit.estimates.compute_mixture(0), fit.model.data.scores
    [class_prior], is_master = support.class_priors, support.attributes[:, 0]
    joint = np.where(scores[..., None], success, 1 - success).prod(axis=1) * class_prior
    posterior = joint / joint.sum(axis=1, keepdims=True)
    rate = scores[:, 9] @ posterior / posterior.sum(axis=0)
    centered = rate - rate @ class_prior
    between = sum(
        (centered @ (class_prior * mask)) ** 2 / (class_prior @ mask) for mask in (is_master, 1 - is_master)
    )
    assert fit.validate_q()["pvaf_current"][9] == pytest.approx(between / (centered**2 @ class_prior))


def test_a_dependent_pair_is_named():
    fit = fit_scenario("dependent pair")
    table, items = fit.ppc(draws=100), fit.item_fit()
    assert list(table.loc[table["z"].idxmax(), ["item", "other_item"]]) == ["I1", "I2"]
    assert list(items.loc[["I1", "I2"], "worst_pair"]) == ["I2", "I1"]
    assert [check.attrs["passed"] for check in (table, items, fit.model_fit())] == [False] * 3


@pytest.mark.parametrize("check", ["model_fit", "item_fit", "ppc"])
def test_missingness_that_depends_on_responses_makes_a_check_inconclusive(check):
    table = getattr(fit_scenario("routing"), check)()
    assert table.attrs["passed"] is None
    assert "missing responses depends on their other responses" in table.attrs["verdict"]


def test_responses_missing_completely_at_random_get_no_note():
    assert fit_scenario("missing").model_fit()["note"] == ""


def test_a_wrong_rule_shows_in_its_item():
    items = fit_scenario("wrong rule").item_fit()
    assert items["p_value"].idxmin() == "I10"
    assert items.attrs["passed"] is False


def test_random_responders_are_flagged():
    data, _ = cdm.simulate(np.tile(rates.Q, (2, 1)), 1000, random_seed=1)
    scores = data.scores.copy()
    scores[:50] = np.random.default_rng(1).integers(2, size=(50, 30))
    table = cdm.DINA(cdm.Assessment.from_scores(scores, data.q)).find_mode(random_seed=1).person_fit()
    assert table["flagged"][:50].mean() > 0.7
    assert table["flagged"][50:].mean() < 0.015
    assert table.attrs["passed"] is False


@pytest.mark.parametrize(
    ("scenario", "n_runs"),
    [
        ("missing", 20),
        *(pytest.param(scenario, 100, marks=pytest.mark.slow) for scenario in rates.NULL_SCENARIOS),
    ],
)
@pytest.mark.slow
def test_false_positive_rates_are_near_their_nominal_level(scenario, n_runs):
    runs = [
        rates.run_checks(rates.fit_scenario(scenario, np.random.default_rng(seed))) for seed in range(n_runs)
    ]
    rate = pd.DataFrame(runs).mean()
    assert rate.filter(["M2", "items", "persons", "wald", "ppc"]).max() <= 0.05 + 3 * (0.0475 / n_runs) ** 0.5
    assert 0.025 < rate["each item"] < 0.08
    assert 0.006 < rate["each person"] < 0.013
