import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.checks import reliability
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.spec.simulation import draw_scores


@pytest.mark.parametrize("name", ["ecpe", "seq_k5"])
def test_accuracy_matches_r(name, unconstrained_modes, r_statistics, monkeypatch):
    monkeypatch.setattr(
        Optimum, "as_posterior", property(lambda mode: mode)
    )  # R takes the parameters as known
    expected = [*r_statistics[name]["accuracy"], r_statistics[name]["accuracy_profile"]]
    assert list(unconstrained_modes[name].reliability()["accuracy"]) == pytest.approx(expected, rel=0.01)


def test_consistency_matches_measr():
    table = cdm.GDINA(cdm.datasets.ecpe()).find_mode(random_seed=1).reliability()
    assert list(table["consistency"][:3]) == pytest.approx([0.834, 0.806, 0.856], abs=0.004)


@pytest.mark.parametrize("n_attributes", [2, 9])
def test_accuracy_and_consistency_match_the_truth_and_a_simulated_retest(n_attributes):
    q = np.tile(np.eye(n_attributes, dtype=int), (3, 1))
    data, truth = cdm.simulate(q, 3000, guess=0.15, slip=0.15, structure="independent", random_seed=1)
    fit = cdm.DINA(data, structure="independent").find_mode(starts=1, random_seed=1)
    true_mastery = truth.mastery.to_numpy()
    retest = draw_scores(data.q, 0.15 + 0.7 * true_mastery @ q.T, np.random.default_rng(2))
    first, second = (
        persons.iloc[:, :n_attributes].to_numpy() > 0.5
        for persons in (fit.persons(), fit.score(cdm.Assessment.from_scores(retest, data.q)))
    )
    table = fit.reliability()
    for name, is_equal in {"accuracy": first == true_mastery, "consistency": first == second}.items():
        assert list(table[name]) == pytest.approx(
            [*is_equal.mean(axis=0), is_equal.all(axis=1).mean()], abs=0.03
        )


def test_partial_mastery_reliability_is_the_squared_correlation_with_the_truth():
    data, truth = cdm.simulate([[1, 0]] * 15 + [[0, 1]] * 4, 2000, partial_mastery=True, random_seed=1)
    fit = cdm.CAPDINA(data).find_mode(starts=1, random_seed=1)
    table, expected = fit.reliability(), fit.persons()[["A1", "A2"]].corrwith(truth.mastery) ** 2
    assert list(table["reliability"]) == pytest.approx(list(expected), abs=0.05)
    assert "below 0.7 for A2." in table.attrs["verdict"]


def test_high_accuracy_from_an_extreme_base_rate_fails():
    q = [[1, 0]] * 6 + [[0, 1]] * 3
    rng = np.random.default_rng(1)
    mastered = (rng.random((4000, 2)) < [0.5, 0.9]) @ np.transpose(q)
    discrimination = np.array([0.8] * 6 + [0.4] * 3)
    scores = rng.random(mastered.shape) < 0.5 + discrimination * (mastered - 0.5)
    table = cdm.DINA(cdm.Assessment(scores.astype(int), q)).find_mode(random_seed=1).reliability()
    assert table.loc["A2", "accuracy"] > 0.8
    assert table.attrs["passed"] is False
    assert "for A2, which is below 0.7" in table.attrs["verdict"]


@pytest.mark.slow
def test_the_factorized_likelihood_gives_the_same_reliability(monkeypatch):
    identity = np.eye(10, dtype=int)
    q = np.vstack([identity, identity | np.roll(identity, 1, axis=1)])
    data, _ = cdm.simulate(q, 300, guess=0.15, slip=0.15, random_seed=1)
    mode = cdm.DINA(data, structure="independent").find_mode(starts=1, random_seed=1)
    monkeypatch.setattr(reliability, "count_simulated_persons", lambda _: 1000)
    assert reliability.find_model_separator(mode.model)
    assert mode.estimates.as_posterior is not mode.estimates
    factorized = mode.reliability()

    # Accuracy is the posterior probability of the mode's classifications.
    posterior = cdm.Posterior(mode.estimates.as_posterior).persons().iloc[:, :10].to_numpy()
    accuracy = np.where(mode.persons().iloc[:, :10] > 0.5, posterior, 1 - posterior).mean(axis=0)
    assert list(factorized["accuracy"][:10]) == pytest.approx(list(accuracy))
    monkeypatch.setattr(reliability, "find_model_separator", lambda _: None)
    np.testing.assert_allclose(factorized, mode.reliability(), atol=1e-9)
