import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.cli import main
from tests.linking_cases import TRUE_GAP, Design, simulate_cohorts

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")


def get_q_table(data):
    return pd.DataFrame(data.q.required.astype(int), data.q.items, data.q.attributes)


def test_the_order_of_items_and_attributes_does_not_matter():
    first, second = simulate_cohorts(Design("gdina", n_unique=6), 1)
    responses = first.responses
    responses.loc[responses["I1"] == 1, "I4"] = 1  # its groups 10 and 01 then differ
    earlier = cdm.GDINA(cdm.Assessment(responses, first.q)).find_mode(random_seed=1)
    reordered = cdm.Assessment(second.responses, get_q_table(second).iloc[::-1, [2, 1, 0]])
    expected, actual = (
        cdm.GDINA(data, anchor=earlier, drift="none").find_mode(random_seed=1) for data in (second, reordered)
    )
    assert actual.loglik == pytest.approx(expected.loglik)
    pd.testing.assert_frame_equal(actual.cohort_gap().iloc[::-1], expected.cohort_gap(), atol=1e-4)


def test_incompatible_fits_are_refused(cohorts, earlier):
    data, q = cohorts[1], get_q_table(cohorts[1])
    changed_q = q.copy()
    changed_q.loc["I4", "c"] = 1
    partial_credit = data.responses.assign(I2=data.responses["I2"] + data.responses["I5"])
    renamed = cdm.Assessment(data.responses.add_prefix("new"), q.rename(index="new{}".format))
    unanswered = data.responses.assign(I1=np.nan, I4=np.nan, I6=np.nan)
    cases = {
        "shares no item": lambda: cdm.DINA(renamed, anchor=earlier),
        "'I4' requires a, b and c, but a and b": lambda: cdm.DINA(
            cdm.Assessment(data.responses, changed_q), anchor=earlier
        ),
        "'I2' has 2 steps, but 1": lambda: cdm.DINA(
            cdm.Assessment(partial_credit, q, max_score={"I2": 2}), anchor=earlier
        ),
        "'I4' has the rule gdina, but dina": lambda: cdm.GDINA(data, anchor=earlier),
        "binary mastery, and this model has partial": lambda: cdm.CAPDINA(data, anchor=earlier),
        "measures 'c', so": lambda: cdm.DINA(data, anchor=earlier, drift=["I3", "I5", "I6"]),
        "measures 'a', so": lambda: cdm.DINA(cdm.Assessment(unanswered, q), anchor=earlier),
        "the hierarchy of anchor": lambda: cdm.DINA(
            data, anchor=cdm.DINA(data, hierarchy=[("a", "b")]).find_mode(starts=1)
        ),
        "drift names the item 'I99'": lambda: cdm.DINA(data, anchor=earlier, drift=["I99"]),
        "requires anchor=": lambda: cdm.DINA(data, drift=["I1"]),
        "anchor is a DINA, not a fit": lambda: cdm.DINA(data, anchor=cdm.DINA(data)),
        "There is no file": lambda: cdm.DINA(data, anchor="absent.nc"),
        "Create the model with anchor=": earlier.cohort_gap,
        "Anchors keep the rules": lambda: cdm.select_rules(cdm.DINA(data, anchor=earlier)),
    }
    for message, call in cases.items():
        with pytest.raises(cdm.InputError, match=message):
            call()


@pytest.mark.slow
def test_an_item_that_the_earlier_cohort_did_not_answer_is_new(cohorts):
    first = cdm.Assessment(cohorts[0].responses.assign(I4=np.nan), cohorts[0].q)
    for earlier in cdm.DINA(first).find_mode(random_seed=1), cdm.DINA(first).sample(500, random_seed=1):
        mode = cdm.DINA(cohorts[1], anchor=earlier).find_mode(random_seed=1)
        assert mode.check("anchors").index.tolist() == ["I1", "I2", "I3", "I5", "I6"]


def test_an_estimate_of_zero_is_held_one_standard_error_from_it():
    q = np.ones((6, 1))
    first, _ = cdm.simulate(q, 200, guess=[0, *[0.1] * 5], random_seed=1)
    earlier = cdm.DINA(first).find_mode(random_seed=1).items().iloc[0]
    assert earlier["guess"] < 1e-6
    mode = cdm.DINA(first, anchor=cdm.DINA(first).find_mode(random_seed=1)).find_mode(random_seed=1)
    assert mode.items().loc[0, "guess"] == pytest.approx(earlier["guess_sd"], rel=1e-3)


@pytest.mark.slow
def test_anchors_keep_their_rules_and_priors_while_new_items_average_over_rules(cohorts, earlier):
    model = cdm.GDINA(cohorts[1], "auto", anchor=earlier, priors=cdm.Priors(slip=(500, 500)))
    fit = model.sample(300, chains=1, random_seed=1)
    assert set(fit.rule_probabilities()["item"]) == {"I16", "I17", "I18"}
    assert fit.rules["I4", 1] == "dina"
    assert fit.items()["slip"][:6].max() < 0.3 < fit.items()["slip"][6:].min()


@pytest.mark.slow
def test_partial_credit_subgroups_and_covariates_are_linked():
    q = cdm.Assessment(np.zeros((1, 9)), [[1, 0], [0, 1], [1, 1]] * 3, max_score={"I3": 2, "I4": 3}).q
    (first, _), (second, _) = (
        cdm.simulate(q, 1500, proportions=proportions, random_seed=seed)
        for seed, proportions in enumerate([[0.4, 0.1, 0.1, 0.4], [0.2, 0.1, 0.1, 0.6]])
    )
    earlier = cdm.DINA(first).find_mode(random_seed=1)
    data = cdm.Assessment(second.responses.assign(form=["x", "y"] * 750, age=np.arange(1500) % 7), q)
    models = [
        cdm.DINA(data, anchor=earlier, subgroup="form", dif=["I1"]),
        cdm.DINA(data, anchor=earlier, covariates=["age"]),
    ]
    for fit in *(model.find_mode(random_seed=1) for model in models), models[0].sample(300, random_seed=1):
        assert fit.cohort_gap()["estimate"].to_numpy() == pytest.approx([0.2, 0.2], abs=0.05)
        assert fit.check("anchors").loc["I4", "df"] == 6
        assert fit.contrasts()["sd"].between(0.005, 0.04).all()


@pytest.mark.slow
def test_occasions_are_linked_as_the_new_or_the_earlier_cohort(earlier):
    before, after = (data.responses for data in simulate_cohorts(Design(n_unique=6), 5))
    before = before.drop(columns=["I4", "I5", "I6"])  # these anchors are taken only when mastery is higher
    q = (
        pd.concat(map(get_q_table, simulate_cohorts(Design(n_unique=6), 5)))
        .groupby(level=0, sort=False)
        .first()
    )
    responses = pd.concat([before.assign(wave=1), after.assign(wave=2)]).rename_axis("id").reset_index()
    model = cdm.DINA(cdm.Assessment(responses, q, occasion="wave"), anchor=earlier)
    for fit in model.find_mode(random_seed=1), model.sample(500, chains=1, random_seed=1):
        gap = fit.cohort_gap()
        assert not fit.check("anchors")["drifted"].any()
        assert (abs(gap["estimate"] - np.append(np.zeros(3), TRUE_GAP)) < 3 * gap["sd"]).all()
        assert gap["sd"].between(0.02, 0.035).all()
        later = cdm.DINA(simulate_cohorts(Design(n_unique=6), 6)[1], anchor=fit).find_mode(random_seed=1)
        assert later.cohort_gap()["estimate"].abs().max() < 0.07


@pytest.mark.slow
def test_partial_mastery_holds_its_anchors():
    first, second = simulate_cohorts(Design(sizes=(400, 200), n_anchors=9, n_unique=0, is_partial=True), 1)
    items = ["I1", "I4", "I7", "I2", "I8"]
    first, second = (
        cdm.Assessment(x.responses[items], get_q_table(x).loc[items, ["a", "b"]]) for x in (first, second)
    )
    earlier = cdm.CAPDINA(first).find_mode(starts=1, random_seed=1)
    mode = cdm.CAPDINA(second, anchor=earlier, drift="none").find_mode(starts=1, random_seed=1)
    assert mode.n_parameters == 5
    assert mode.items()["guess_sd"].to_numpy() == pytest.approx(earlier.items()["guess_sd"], rel=1e-4)
    assert (abs(mode.cohort_gap()["estimate"] - TRUE_GAP[:2]) < 3 * mode.cohort_gap()["sd"]).all()


def test_m2_does_not_take_the_anchors_for_known(cohorts, earlier):
    linked, plain = (
        cdm.DINA(cohorts[1], anchor=x).find_mode(random_seed=1).model_fit() for x in (earlier, None)
    )
    assert linked["df"] == plain["df"]
    assert linked["m2"] == pytest.approx(plain["m2"], rel=0.15)


def test_the_prior_of_a_linked_posterior_is_evaluated_but_not_simulated(cohorts, earlier):
    fit = cdm.DINA(cohorts[1], anchor=earlier).sample(50, chains=1, random_seed=1)
    with pytest.warns(UserWarning, match="or anchors"):
        idata = fit.add_prior()
    p, (failures, successes) = (
        fit.estimates.values["probability"],
        fit.model.measurement.layout.anchor_counts.T,
    )
    assert idata.log_prior["anchors"].to_numpy()[0] == pytest.approx(
        np.log1p(-p) @ failures + np.log(p) @ successes
    )


@pytest.mark.parametrize("is_mode", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_fits_without_responses_link_and_keep_their_link(cohorts, tmp_path, is_mode):
    def fit_and_save(model, name):
        fit = model.find_mode(random_seed=1) if is_mode else model.sample(200, random_seed=1)
        fit.save(tmp_path / name, responses=False)
        return fit

    earlier = fit_and_save(cdm.DINA(cohorts[0]), "earlier.nc")
    expected = fit_and_save(cdm.DINA(cohorts[1], anchor=earlier, drift="I2"), "expected.nc")
    fit_and_save(cdm.DINA(cohorts[1], anchor=tmp_path / "earlier.nc", drift="I2"), "later.nc")
    loaded = cdm.load(tmp_path / "later.nc")
    pd.testing.assert_frame_equal(loaded.cohort_gap(), expected.cohort_gap())
    pd.testing.assert_frame_equal(loaded.check("anchors"), expected.check("anchors"))
    assert "freed for drift: I2" in repr(loaded)
    backward = cdm.DINA(cohorts[0], anchor=loaded).find_mode(random_seed=1).cohort_gap()
    assert backward["estimate"].to_numpy() == pytest.approx(-loaded.cohort_gap()["estimate"], abs=0.02)


@pytest.mark.slow
def test_the_command_line_writes_the_gap_the_tests_and_the_methods(earlier, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    _, data = simulate_cohorts(Design(n_unique=6, drift=0.35), 1)
    data.responses.to_csv("responses.csv")
    data.q.to_frame().to_csv("q.csv", index=False)
    earlier.save("earlier.nc", responses=False)
    command = ["fit", "responses.csv", "q.csv", "--model", "dina", "--mode", "--anchor", "earlier.nc"]
    assert main([*command, "--out", "linked"]) == 0
    expected = cdm.DINA(data, anchor=earlier).find_mode().cohort_gap()
    assert pd.read_csv("linked/cohort_gap.csv", index_col=0).to_numpy() == pytest.approx(
        expected.to_numpy(), abs=1e-4
    )
    assert pd.read_csv("linked/anchors.csv").query("drifted")["item"].tolist() == ["I1"]
    page = (tmp_path / "linked/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("The earlier cohort", "I1 drifted", "held at the earlier estimates"))
    assert "in doubt" not in capsys.readouterr().out
    assert main([*command, "--drift", "none"]) == 0
    assert "in doubt" in capsys.readouterr().out
