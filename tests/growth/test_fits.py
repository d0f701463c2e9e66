"""What a user does with a fit of several occasions."""

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import tabulate_verdicts
from tests.growth_cases import Q, read_panel, simulate_panel

ATTRIBUTES = list(Q.columns)


@pytest.fixture(scope="module")
def panel():
    return simulate_panel(800, 1, dropout=0.2)


@pytest.fixture(scope="module")
def data(panel):
    return read_panel(panel.responses)


@pytest.fixture(scope="module")
def posterior(data):
    return cdm.DINA(data, subgroup="arm").sample(250, chains=2, random_seed=1)


@pytest.fixture(scope="module")
def mode(data):
    return cdm.DINA(data, subgroup="arm").find_mode(random_seed=1, starts=1)


pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")


def test_rates_follow_the_samples_profiles_in_the_order_of_time(panel, posterior):
    rates = posterior.base_rates()["estimate"].unstack()
    assert rates.index.tolist() == rates.sort_index().index.tolist() == ["pre", "post"]
    np.testing.assert_allclose(rates, panel.profiles.mean(axis=1), atol=0.04)
    treated = posterior.base_rates(by="arm").loc["treated", "estimate"].unstack()
    np.testing.assert_allclose(treated, panel.profiles[:, panel.is_treated].mean(axis=1), atol=0.05)
    np.testing.assert_allclose(posterior.growth()["estimate"], rates.diff().iloc[1])


def test_contrasts_are_differences_of_the_levels_tables(posterior):
    by_level = (
        posterior.transitions(by="arm").query("kind == 'learning'").groupby("level")["estimate"].agg(list)
    )
    expected = np.subtract(by_level["treated"], by_level["control"])
    np.testing.assert_allclose(posterior.contrasts("arm", of="learning")["estimate"], expected)
    coefficients = posterior.coefficients().set_index(["occasion", "attribute"])["estimate"]
    stored = posterior.idata.posterior["coefficient"].sel(occasion="post", attribute="carry").mean()
    assert coefficients["post", "carry"] == pytest.approx(float(stored))


def test_a_modes_standard_errors_agree_with_the_posterior(mode, posterior):
    for tabulate in (cdm.Fit.base_rates, cdm.Fit.items, lambda fit: fit.contrasts(of="learning")):
        actual, expected = (tabulate(fit).filter(regex="sd$").to_numpy() for fit in (mode, posterior))
        np.testing.assert_allclose(actual, expected, rtol=0.35)


def test_the_same_answers_get_the_same_scores_in_every_subgroup(panel, posterior):
    responses = panel.responses.query("id == 2")
    twins = pd.concat([responses.assign(id=0, arm="treated"), responses.assign(id=1, arm="control")])
    scores = posterior.score(twins)[ATTRIBUTES]
    np.testing.assert_allclose(scores.loc[0], scores.loc[1])
    np.testing.assert_allclose(scores.loc[0], posterior.persons().loc[2, ATTRIBUTES].astype(float))
    conditional = posterior.score(twins, conditional=True)["add"]
    assert conditional[0, "post"] != pytest.approx(conditional[1, "post"], abs=1e-9)


def test_persons_probabilities_of_learning_are_calibrated(panel, posterior):
    learned = posterior.learning()["learned"].droplevel("occasion").unstack()[ATTRIBUTES]
    truth = (panel.profiles[1] & ~panel.profiles[0])[learned.index]
    assert abs(learned.to_numpy().mean() - truth.mean()) < 0.02
    assert truth[learned > 0.9].mean() > 0.9
    assert truth[learned < 0.1].mean() < 0.05


@pytest.mark.parametrize("responses", [True, False])
@pytest.mark.parametrize("name", ["posterior", "mode"])
def test_a_saved_fit_gives_the_same_results(panel, name, responses, request, tmp_path):
    fit, new = request.getfixturevalue(name), panel.responses.query("id < 9")
    fit.save(tmp_path / "fit.nc", responses=responses)
    loaded = cdm.load(tmp_path / "fit.nc")
    calls = [
        cdm.Fit.transitions,
        cdm.Fit.correlations,
        lambda x: x.contrasts(of="growth"),
        lambda x: x.learning(new),
    ]
    for tabulate in calls + [cdm.Fit.persons] * responses:
        pd.testing.assert_frame_equal(tabulate(loaded), tabulate(fit))
    assert "pre to post" in repr(loaded)


def test_criteria_are_by_person_and_prefer_the_true_restriction(data, posterior):
    assert posterior.loo().elpd_i.index.equals(data.person_ids)
    assert posterior.add_log_likelihood().log_likelihood["responses"].shape == (2, 250, 800)
    modes = {name: cdm.DINA(data, forgetting=name == "free").find_mode(starts=1) for name in ("free", "kept")}
    assert modes["free"].n_parameters == 36 + 7 + 7 + 3 == modes["kept"].n_parameters + 3
    assert modes["kept"].bic < modes["free"].bic
    assert modes["kept"].bic == pytest.approx(np.log(800) * 50 - 2 * modes["kept"].estimates.log_likelihood)


def test_a_drifting_item_is_found_and_freed(panel):
    responses = panel.responses.copy()
    responses.loc[(responses["wave"] == "post") & (responses["id"] % 3 == 0), "I4"] = 1  # it was leaked
    data = read_panel(responses)
    assert cdm.detect_dif(cdm.DINA(data).find_mode(starts=1)).attrs["flagged"] == ["I4"]
    guess = cdm.DINA(data, dif=["I4"]).find_mode(starts=1).items().set_index("item")["guess"]
    np.testing.assert_allclose(guess[["I4 (pre)", "I4 (post)"]], [0.2, 0.2 + 0.8 / 3], atol=0.06)


def test_checks_run_or_say_why_not(posterior):
    table = posterior.checks()
    skipped = table[table["verdict"].str.contains("a person's occasions are not")]
    assert set(skipped.index) == {"model_fit", "item_fit", "dimensionality", "validate_q"}
    assert table.loc[["design", "ppc", "person_fit", "prior_influence"], "passed"].all()


def test_feedback_claims_only_changes_that_both_occasions_support(panel, posterior, tmp_path):
    responses = panel.responses.query("id < 4").drop_duplicates("id").drop(columns=Q.index)
    rows = [
        responses.assign(wave=wave, **dict.fromkeys(Q.index, scores))
        for wave, scores in {"pre": [0, 1, np.nan, 1], "post": [1, 1, 1, 0]}.items()
    ]
    new = pd.concat(rows).assign(id=["gained", "kept", "untested", "lost"] * 2)
    cdm.feedback(posterior, tmp_path / "feedback.html", responses=new)
    _, gained, kept, untested, lost = (tmp_path / "feedback.html").read_text().split('<section class="sheet')
    assert "New since last time:</strong> add, carry and borrow" in gained
    assert all("New since" not in sheet for sheet in (kept, untested, lost))
    assert "Last time (pre): not tested" in untested
    assert len(tabulate_verdicts(create_scorer(posterior.estimates, new))) == 8 * 3


def test_the_command_line_writes_the_growth_tables(panel, tmp_path, capsys):
    paths = [tmp_path / name for name in ("pre.csv", "post.csv", "q.csv")]
    for path in paths[:2]:
        panel.responses.query("wave == @path.stem").drop(columns="wave").to_csv(path, index=False)
    Q.rename_axis("item").to_csv(paths[2])
    options = f"--model dina --mode --subgroup arm --no-forgetting --feedback --out {tmp_path / 'out'}"
    assert main(["fit", *map(str, paths), *options.split()]) == 0
    transitions = pd.read_csv(tmp_path / "out" / "transitions.csv").groupby("kind")["estimate"].max()
    assert transitions["forgetting"] == 0 < transitions["learning"]
    assert set(pd.read_csv(tmp_path / "out" / "growth_contrasts.csv")["kind"]) == {"growth", "learning"}
    assert "Growth by arm" in (tmp_path / "out" / "report.html").read_text()
    assert "Differences in the rate of learning" in capsys.readouterr().out


def test_simulated_persons_change_at_the_given_rates():
    _, truth = cdm.simulate(Q, 20_000, occasions=3, learning=[0.1, 0.3, 0.5], forgetting=0.2, random_seed=1)
    _, earlier, later = truth.mastery.to_numpy(bool).reshape(-1, 3, 3).swapaxes(0, 1)
    np.testing.assert_allclose(
        (later & ~earlier).sum(axis=0) / (~earlier).sum(axis=0), [0.1, 0.3, 0.5], atol=0.02
    )
    np.testing.assert_allclose((earlier & ~later).sum(axis=0) / earlier.sum(axis=0), 0.2, atol=0.02)
    np.testing.assert_allclose(truth.values["forgetting"], 0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data, _: cdm.DINA(data, cluster="arm"), "not available with occasions"),
        (lambda data, _: cdm.DINA(data, structure="independent"), "does not apply with occasions"),
        (lambda data, _: cdm.DINA(data, subgroup="wave"), "is the occasion"),
        (lambda data, _: cdm.DINA(data, transitions="free"), "attribute.*saturated"),
        (lambda *_: cdm.DINA(cdm.datasets.ecpe(), forgetting=False), "requires several occasions"),
        (
            lambda *_: cdm.DINA(cdm.simulate(np.eye(6), 9, occasions=2)[0], transitions="saturated"),
            "limit is 5",
        ),
        (lambda _, fit: fit.base_rates(by="age"), "subgroup='age'"),
        (lambda _, fit: fit.plausible_values(condition_on=["age"]), "covariates="),
        (lambda _, fit: cdm.detect_dif(fit, "arm"), "between the occasions"),
        (lambda _, fit: cdm.select_rules(fit), "rules='auto'"),
        (lambda _, fit: fit.plot.profiles(), "one occasion"),
    ],
)
def test_what_does_not_apply_is_refused(data, mode, call, message):
    with pytest.raises(cdm.InputError, match=message):
        call(data, mode)


def test_a_subgroup_that_changes_is_refused_and_sizes_count_persons(panel, data):
    assert cdm.DINA(data, subgroup="arm").structural.get_predictors().subgroup.sizes == (400, 400)
    responses = panel.responses.copy()
    responses.loc[0, "arm"] = {"control": "treated", "treated": "control"}[responses.loc[0, "arm"]]
    with pytest.raises(cdm.InputError, match="changes between occasions"):
        cdm.DINA(read_panel(responses), subgroup="arm")
