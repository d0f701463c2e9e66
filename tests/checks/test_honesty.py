"""Figures and findings at known truths: none may claim more, or less, than the data show."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.data.screening import screen_responses
from tests.truths import Q, simulate_dina, simulate_noise

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

TESTS_DIRECTORY = Path(__file__).parents[1]


def render_report(subject, directory):
    cdm.report(subject, directory / "report.html")
    return (directory / "report.html").read_text()


def get_first_finding(fit):
    return " ".join(repr(fit).split("\n", 1)[1].split())


@pytest.mark.slow
@pytest.mark.parametrize("n_persons", [25, 100])
def test_a_modes_claimed_accuracy_is_its_actual_accuracy(n_persons):
    claimed, actual = [], []
    for seed in range(800 // n_persons):
        data, mastery = simulate_dina(n_persons, seed)
        mode = cdm.DINA(data).find_mode(random_seed=1)
        is_right = (mode.persons()[list(data.q.attributes)].to_numpy() > 0.5) == mastery
        claimed.append(mode.reliability()["accuracy"].to_numpy())
        actual.append([*is_right.mean(axis=0), is_right.all(axis=1).mean()])
    assert np.mean(claimed, axis=0)[:3].mean() == pytest.approx(np.mean(actual, axis=0)[:3].mean(), abs=0.04)
    assert np.mean(claimed, axis=0)[3] == pytest.approx(np.mean(actual, axis=0)[3], abs=0.08)


def test_aic_and_bic_count_the_identified_parameters():
    data = cdm.datasets.fraction()
    modes = {
        name: cdm.DINA(data, structure=name).find_mode(random_seed=1) for name in ("auto", "independent")
    }
    mode = modes["auto"]
    assert (mode.n_parameters, mode.n_identified) == (295, 97)
    assert mode.aic == pytest.approx(2 * 97 - 2 * mode.loglik)
    assert mode.bic == pytest.approx(np.log(536) * 97 - 2 * mode.loglik)
    assert cdm.compare(modes).index[0] == "auto"


@pytest.mark.parametrize("name", ["answered", "with_empty"])
def test_bic_counts_respondents_only(name, tmp_path):
    directory = TESTS_DIRECTORY / "data" / "cases" / "bic_counts_empty_persons"
    mode = cdm.DINA(cdm.read(directory / f"{name}.csv", directory / "q.csv")).find_mode(random_seed=1)
    mode.save(tmp_path / "mode.nc", responses=False)
    assert mode.bic == cdm.load(tmp_path / "mode.nc").bic == pytest.approx(391.039, abs=0.001)


@pytest.mark.slow
def test_proportions_sum_to_one_when_only_some_profiles_are_stored():
    data, _ = cdm.simulate(np.eye(12), 60, random_seed=1)
    fit = cdm.DINA(data).sample(10, tune=10, random_seed=1)
    table = fit.proportions()
    assert len(table) == 1025
    assert table.loc["other", "estimate"] > 0.1
    assert table["estimate"].sum() == pytest.approx(1)
    assert "other" not in repr(fit)


def test_convergence_covers_every_row_of_distribution():
    fit = cdm.DINA(simulate_dina(100, 1)[0], structure="pooled").sample(100, random_seed=1)
    for name in "intercept", "slope", "concentration":
        draws = fit.estimates.values[name].copy()
        draws[:100] += 1000
        shifted = type(fit.estimates).from_records(
            fit.model,
            {**fit.estimates.chain_values, name: draws.reshape(4, 100, *draws.shape[1:])},
            sampler="gibbs",
            seed=1,
            tune=0,
        )
        assert shifted.convergence.r_hat > 1.25 > fit.estimates.convergence.r_hat


@pytest.mark.parametrize("n_persons", [25, 400])
@pytest.mark.slow
def test_noise_rarely_counts_as_measuring_an_attribute(n_persons):
    counts = [
        len(screen_responses(simulate_noise(n_persons, seed)).unmeasured_attributes) for seed in range(200)
    ]
    assert np.mean(counts) / 3 > 0.975


def test_only_the_attribute_with_noise_items_is_unmeasured():
    q = np.repeat(np.eye(3, dtype=int), [5, 5, 5], axis=0)
    scores = simulate_dina(300, 1, q=q)[0].scores.copy()
    scores[:, 10:] = simulate_noise(300, 1, q).scores[:, 10:]
    fit = cdm.DINA(cdm.Assessment(scores, q)).find_mode(random_seed=1)
    assert get_first_finding(fit).startswith("The responses do not show that the test measures A3.")


def test_a_reversed_item_leads_the_summary_the_command_and_a_saved_fit(tmp_path, capsys):
    data, _ = simulate_dina(500, 1)
    data.responses.assign(I2=1 - data.responses["I2"]).to_csv(tmp_path / "responses.csv", index=False)
    data.q.to_frame().to_csv(tmp_path / "q.csv", index=False)
    files = [str(tmp_path / name) for name in ("responses.csv", "q.csv")]
    for command in (
        ["fit", "--mode", "--no-save-responses", "--out", str(tmp_path)],
        ["compare", "--mode"],
        ["select"],
    ):
        main([*command, *files])
        assert "Check the key of I2." in "".join(capsys.readouterr().out.splitlines()[:2])
    assert get_first_finding(cdm.load(tmp_path / "fit.nc")).startswith("Check the key of I2.")


def test_an_unidentified_design_and_a_dominant_weight_lead_the_summary():
    mode = cdm.DINA(cdm.datasets.fraction()).find_mode(starts=1, random_seed=1)
    assert get_first_finding(mode).startswith(
        "The design may not identify the model. The 256 profiles form only 58"
    )
    data, _ = simulate_dina(300, 1)
    weighted = cdm.Assessment(data.responses, Q, weights=[1e6] + [1] * 299)
    assert get_first_finding(cdm.DINA(weighted).find_mode()).startswith("The effective sample size is 1.")
    assert get_first_finding(cdm.DINA(data).find_mode()).startswith("The fit converged.")


def test_an_identified_general_design_without_single_attribute_items_has_no_gaps():
    table = cdm.GDINA(
        cdm.simulate([[1, 1, 0], [0, 1, 1], [1, 0, 1]] * 4, 500, rules="acdm", random_seed=1)[0]
    ).check()
    assert table.loc["identifiable", "passed"]
    assert pd.isna(table.loc["complete", "passed"])
    assert table.attrs["passed"] is True


def test_easy_items_with_large_logit_effects_are_not_weak(tmp_path):
    guess, slip = np.full((2, len(Q)), 0.15)
    guess[:3], slip[:3] = [0.85, 0.88, 0.5], [*special.expit(-special.logit([0.85, 0.88]) - [2.3, 3.0]), 0.42]
    data, _ = cdm.simulate(Q, 5000, guess=guess, slip=slip, random_seed=1)
    assert "1 of 20 items is weak: I3." in render_report(cdm.DINA(data).find_mode(random_seed=1), tmp_path)


def test_a_reliability_of_one_half_is_not_called_reliable():
    data, _ = simulate_dina(2000, 1, q=[*np.repeat(np.eye(2, dtype=int), 2, axis=0).tolist(), [1, 1]])
    table = cdm.DINA(data).find_mode(random_seed=1).reliability()
    assert table["accuracy"][:2].min() > 0.8
    assert 0.5 < table["reliability"].min() < 0.7
    assert table.attrs["passed"] is False


def test_a_shuffled_q_matrix_is_not_said_to_misfit_slightly():
    data, _ = simulate_dina(500, 1, error_rate=0.33)
    shuffled = cdm.Assessment(data.scores, np.random.default_rng(1).permutation(Q))
    table = cdm.DINA(shuffled).find_mode(random_seed=1).model_fit()
    assert table["rmsea"] < 0.05
    assert table.attrs["passed"] is False
    assert "small" not in table.attrs["verdict"]


def test_a_rule_that_is_rejected_only_for_a_backward_step_is_named():
    backward = {"I13|00": 0.45, "I13|10": 0.1, "I13|01": 0.1}
    data, _ = cdm.simulate(
        Q,
        2000,
        rules={"I14": "acdm"} | {f"I{j}": "dina" for j in (13, *range(15, 21))},
        probability=backward,
        random_seed=1,
    )
    text = " ".join(repr(cdm.select_rules(cdm.GDINA(data), random_seed=1)).split())
    assert "Rejected only because the item runs backward: dina at I13." in text
    assert "Tested: dina, dino and acdm." in text


def test_a_format_1_posterior_still_describes_its_uniform_prior(tmp_path):
    fit = cdm.load(TESTS_DIRECTORY / "reference" / "saved" / "v1_averaged.nc")
    fit.save(tmp_path / "resaved.nc")
    page = render_report(cdm.load(tmp_path / "resaved.nc"), tmp_path)
    assert "other probabilities uniform" in page
    assert "multivariate t(4)" not in page
    assert "multivariate t(4)" in render_report(fit.model.sample(20, random_seed=1), tmp_path)
