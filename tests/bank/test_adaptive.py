import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayescdm as cdm
from tests.bank_cases import compute_exact_accuracy, create_posterior, enumerate_scores, list_profiles


def run_session(session, scores):
    while (item := session.select_item()) is not None:
        session.record_response(item, scores[item])
    return session


@pytest.mark.parametrize("name", ["credit", "hierarchical", "partial", "ecpe_mode", "ecpe_posterior"])
def test_mastery_equals_the_score_of_the_same_answers(request, name):
    fit = request.getfixturevalue(name)
    session = run_session(fit.start_adaptive_test(5, certainty=None), fit.model.data.responses.iloc[3])
    assert len(session.responses) == 5
    expected = fit.score(session.responses).iloc[0][list(fit.model.q.attributes)]
    np.testing.assert_allclose(session.mastery, expected.astype(float), atol=1e-10)


def test_a_split_item_is_scored_at_the_examinees_level(split):
    for level in "north", "south":
        session = split.start_adaptive_test(dif_level=level, certainty=None)
        session = split.resume_adaptive_test(session.to_json())
        run_session(session, {"I1": 1, "I2": 1, "I3": 0, "I4": 0, "I5": 1, "I6": 1})
        expected = split.score(session.responses | {"region": level})[["A1", "A2"]].iloc[0]
        np.testing.assert_allclose(session.mastery, expected, atol=1e-9)
    with pytest.raises(cdm.InputError, match="depend on 'region'"):
        split.start_adaptive_test(exclude="I2").record_response("I2", 1)
    with pytest.raises(cdm.InputError, match="is not the level of the persons"):
        split.simulate_adaptive_test(split.model.data, dif_level="north")


def test_each_item_maximizes_the_mutual_information(credit):
    profiles, posterior = list_profiles(credit)
    probabilities = {item: enumerate_scores(credit, item, profiles) for item in credit.model.q.items}
    session = credit.start_adaptive_test(certainty=None)
    for score in 1, 0, 1, 1, 0, 0, 1, 0:
        information = {
            item: stats.entropy(p @ posterior) - stats.entropy(p) @ posterior
            for item, p in probabilities.items()
        }
        item = session.select_item()
        assert item == max(information, key=information.get)
        session.record_response(item, score)
        posterior = posterior * probabilities.pop(item)[score]
        posterior /= posterior.sum()
    assert session.select_item() is None


def test_a_session_stops_as_soon_as_every_attribute_is_decided(bank):
    for _, scores in bank.model.data.responses.head(5).iterrows():
        session = bank.start_adaptive_test(certainty=0.9)
        while (item := session.select_item()) is not None:
            assert (session.mastery - 0.5).abs().min() < 0.4
            session.record_response(item, scores[item])
        assert (session.mastery - 0.5).abs().min() >= 0.4
        longer = run_session(bank.start_adaptive_test(certainty=0.9, min_items=25), scores)
        assert len(session.responses) < 25 <= len(longer.responses)


def test_an_attribute_is_not_decided_before_it_is_tested(ecpe_mode):
    session = run_session(
        ecpe_mode.start_adaptive_test(certainty=0.51), dict.fromkeys(ecpe_mode.model.q.items, 1)
    )
    assert len(session.responses) <= 3
    assert ecpe_mode.score(session.responses)["unmeasured"].item() == ""


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_skipped_item_is_no_evidence_and_counts_toward_the_length(credit, missing):
    session = credit.start_adaptive_test(2)
    prior, item = session.mastery, session.select_item()
    session.record_response(item, missing)
    assert session.mastery.equals(prior)
    assert session.select_item() not in (item, None)
    session.record_response(session.select_item(), 1)
    assert session.select_item() is None


@pytest.mark.parametrize(
    ("item", "score", "message"),
    [
        ("k", 1, "'k', which is not an item"),
        (None, 1, "None, which is not an item"),
        (["b"], 1, "which is not an item"),
        ("a", 1, "'a' already has the response 2"),
        ("b", 2, "score is 2, but item 'b' takes a whole number from 0 to 1"),
        ("c", -1, "from 0 to 3"),
        ("c", 1.5, "score is 1.5"),
        ("c", np.inf, "score is inf"),
        ("c", "1", "score is '1'"),
    ],
)
def test_an_invalid_response_leaves_the_session_unchanged(credit, item, score, message):
    session = credit.start_adaptive_test()
    session.record_response("a", 2)
    before = session.to_json(), session.select_item(), session.mastery.tolist()
    with pytest.raises(cdm.InputError, match=message):
        session.record_response(item, score)
    assert (session.to_json(), session.select_item(), session.mastery.tolist()) == before


def test_a_session_resumes_from_json_on_a_loaded_fit_without_responses(ecpe_mode, tmp_path):
    ecpe_mode.save(tmp_path / "fit.nc", responses=False)
    loaded, scores = cdm.load(tmp_path / "fit.nc"), ecpe_mode.model.data.responses.iloc[5].to_dict()
    scores["E20"] = None
    session = ecpe_mode.start_adaptive_test(np.int64(4), exclude="E12", max_exposure=0.6, random_seed=1)
    state = session.to_json()
    while (item := (resumed := loaded.resume_adaptive_test(state)).select_item()) is not None:
        resumed.record_response(item, scores[item])
        state = resumed.to_json()
    assert state == run_session(session, scores).to_json()
    assert json.loads(state)["ineligible"]
    assert "E12" not in resumed.responses
    assert len(state) < 400
    assert resumed.mastery.equals(session.mastery)


def test_an_invalid_state_is_refused(credit, hierarchical):
    text = credit.start_adaptive_test().to_json()
    with pytest.raises(cdm.InputError, match="belongs to another fit"):
        hierarchical.resume_adaptive_test(text)
    changes = (
        {"format": 2},
        {"responses": [1]},
        {"responses": [["a", 7]]},
        {"max_items": "9"},
        {"exclude": [5]},
    )
    for state in text[:-1], None, "[]", "{}", *(json.dumps(json.loads(text) | change) for change in changes):
        with pytest.raises(cdm.InputError):
            credit.resume_adaptive_test(state)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_items": 0}, "max_items is 0"),
        ({"max_items": 2, "min_items": 3}, "min_items=3 exceeds max_items=2"),
        ({"certainty": 0.5}, "certainty is 0.5"),
        ({"max_exposure": 25}, "max_exposure is 25"),
        ({"max_exposure": 0.2, "max_items": 2}, "max_exposure=0.2 cannot be met"),
        ({"exclude": list("abcdefgh")}, "names every item"),
    ],
)
def test_invalid_settings_are_refused(credit, keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        credit.start_adaptive_test(**keywords)


@pytest.mark.parametrize("name", ["credit", pytest.param("partial", marks=pytest.mark.slow), "ecpe_mode"])
def test_a_simulation_replays_the_sessions(request, name):
    fit, certainty = request.getfixturevalue(name), 0.7 if name == "partial" else 0.8
    responses = fit.model.data.responses.head(6)
    responses.iloc[::2, 2] = pd.NA
    result = fit.simulate_adaptive_test(responses, 6, certainty=certainty)
    for person, scores in responses.iterrows():
        session = fit.start_adaptive_test(6, certainty=certainty, exclude=scores.index[scores.isna()])
        assert len(run_session(session, scores).responses) == result.loc[person, "n_items"]
        np.testing.assert_allclose(result.loc[person, session.mastery.index].astype(float), session.mastery)
    assert result.exposure.sum() == pytest.approx(result["n_items"].mean())
    assert result["n_items"].min() < 6


def test_the_accuracy_of_a_simulation_agrees_with_enumeration(credit):
    result = credit.simulate_adaptive_test(max_items=3, n_persons=8000, fixed_form=list("cfb"), random_seed=1)
    is_correct = result["profile"] == result["true_profile"]
    assert result.accuracy.loc[("adaptive", 3), "profile"] == pytest.approx(is_correct.mean(), abs=0.01)
    probability = dict(zip(credit.estimates.coords["group"], credit.probabilities()["estimate"], strict=True))
    data, _ = cdm.simulate(
        credit.model.q,
        8000,
        rules="gdina",
        probability=probability,
        proportions=list_profiles(credit)[1],
        random_seed=2,
    )
    for table in result.accuracy, credit.simulate_adaptive_test(data, 3, fixed_form=list("cfb")).accuracy:
        for length in 1, 3:
            actual = table.loc[("fixed", length), ["x", "y", "z", "profile"]]
            np.testing.assert_allclose(actual, compute_exact_accuracy(credit, "cfb"[:length]), atol=0.015)


def test_ten_adaptive_items_beat_twenty_random_ones(bank):
    items = np.random.default_rng(1).choice(bank.model.q.items, 20, replace=False)
    accuracy = bank.simulate_adaptive_test(max_items=10, fixed_form=items, random_seed=1).accuracy["profile"]
    assert accuracy["adaptive", 10] > accuracy["fixed", 20] + 0.1


def test_the_default_fixed_form_is_the_assembled_one(credit):
    result = credit.simulate_adaptive_test(max_items=3, n_persons=50, random_seed=1)
    assert sorted(result.fixed_form) == credit.assemble(3).items
    assert result.fixed_form[0] == max(
        result.fixed_form, key=lambda item: compute_exact_accuracy(credit, item)[-1]
    )


def test_exposure_is_limited_in_simulations_and_sessions(ecpe_mode):
    settings = {"max_items": 4, "max_exposure": 0.3}
    exposure = ecpe_mode.simulate_adaptive_test(**settings, n_persons=10_000, random_seed=1).exposure
    assert exposure.max() == pytest.approx(0.3, abs=0.015)
    first_items = [
        ecpe_mode.start_adaptive_test(**settings, random_seed=seed).select_item() for seed in range(300)
    ]
    assert pd.Series(first_items).value_counts(normalize=True).max() == pytest.approx(0.3, abs=0.07)


def test_simulated_profiles_state_the_levels_of_ordinal_attributes():
    q = pd.DataFrame({"slope": [1, 2, 0, 1, 2] * 4, "carry": [0, 0, 1, 1, 1] * 4})
    data, truth = cdm.simulate(q, 20, levels={"slope": 3}, random_seed=1)
    fit = create_posterior(cdm.DINA(data, structure="saturated"), truth)
    result = fit.simulate_adaptive_test(n_persons=200, random_seed=1)
    assert (result["profile"] == result["true_profile"]).mean() > 0.85
    assert (result["true_profile"].str[0].astype(int) == result["slope_level"]).mean() > 0.85


def test_a_fit_with_occasions_starts_from_the_mean_of_their_distributions():
    data, truth = cdm.simulate([[1, 0], [0, 1]] * 2, 20, occasions=["pre", "post"], random_seed=1)
    fit = create_posterior(cdm.DINA(data), truth)
    expected = fit.base_rates()["estimate"].groupby("attribute").mean()
    np.testing.assert_allclose(fit.start_adaptive_test().mastery, expected)
    assert fit.simulate_adaptive_test(data, 2).index.equals(data.persons)
