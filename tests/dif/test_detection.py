"""The likelihood-ratio and Wald tests of DIF, and what is made of their table."""

import pickle

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.data.qmatrix import parse_q
from tests.dif_cases import PLANTED_ITEMS, simulate_subgroups
from tests.mode_cases import MIXED_RULES, REFERENCE_DIRECTORY, Q, load_dataset


@pytest.fixture(scope="module")
def mode():
    return cdm.DINA(load_dataset("dif")).find_mode(prior=False, starts=1)


@pytest.fixture(scope="module")
def table(mode):
    return cdm.detect_dif(mode, "group")


@pytest.mark.parametrize(("method", "name"), [("lr", "lr-others-anchored"), ("wald", "wald-no-anchors")])
def test_statistics_equal_those_of_r_gdina(mode, method, name):
    expected = pd.read_csv(REFERENCE_DIRECTORY / "gdina" / "dif_tests.csv").query("test == @name")
    actual = cdm.detect_dif(mode, "group", method, purify=False)
    assert actual["statistic"].to_numpy() == pytest.approx(
        expected["statistic"].to_numpy(), rel=0.02, abs=0.1
    )
    assert actual["df"].tolist() == expected["df"].tolist()
    assert actual.attrs["flagged"] == PLANTED_ITEMS


def test_purified_statistics_and_effect_sizes_are_those_of_the_flagged_items_model(table):
    free, restricted = (
        cdm.DINA(load_dataset("dif"), subgroup="group", dif=items).find_mode(prior=False, starts=1)
        for items in (PLANTED_ITEMS, PLANTED_ITEMS[1:])
    )
    row, copies = (
        table.set_index("item").loc["I3"],
        free.items().set_index("item").loc[["I3 (focal)", "I3 (reference)"]],
    )
    assert table.attrs["flagged"] == PLANTED_ITEMS
    assert row["statistic"] == pytest.approx(2 * (free.loglik - restricted.loglik), abs=0.01)
    rate, (guess, slip) = free.base_rates().loc["A3", "estimate"], copies[["guess", "slip"]].diff().iloc[1]
    assert row["effect_size"] == pytest.approx(rate * abs(slip) + (1 - rate) * abs(guess), abs=1e-3)
    assert row["favors"] == ("reference" if (1 - rate) * guess > rate * slip else "focal")
    pd.testing.assert_frame_equal(cdm.detect_dif(free), table, atol=0.01)


@pytest.mark.parametrize("method", ["lr", "wald"])
def test_one_step_of_a_partial_credit_item_is_found_among_three_subgroups(method):
    data = simulate_subgroups(Q, [1000] * 3, 0, is_additive=True, shifts={1: -0.25})
    scores = data.scores.copy()
    scores[1000:, 1] = scores[2000:, 2] = -1
    data = cdm.Assessment.from_scores(scores, Q, person_data=data.person_data)
    table = cdm.detect_dif(
        cdm.GDINA(data, MIXED_RULES | {("I10", 1): "acdm"}).find_mode(starts=1), "region", method, alpha=0.001
    )
    assert table.attrs["flagged"] == ["I1"]
    assert table.drop_duplicates("item")["df"].tolist() == [8, 0, 2, 4, 4, 4, 4, 4, 4, 12, 6, 6, 16]
    assert table["effect_size"][0] < 0.08 < 0.18 < table["effect_size"][1]
    assert table.loc[table["item"] == "I2", ["p_value", "effect_size"]].isna().all(axis=None)


def test_weights_select_the_wald_test_with_a_sandwich():
    data = simulate_subgroups(Q, [800] * 2, 1, shifts={3: -0.25})
    copied = {
        "scores": np.tile(data.scores, (2, 1)),
        "person_data": pd.concat([data.person_data] * 2, ignore_index=True),
    }
    weights = np.random.default_rng(0).uniform(0.5, 2, 1600)
    # Persons with a weight of nearly 0 add nothing, although they double the sum of the scaled weights.
    modes = [
        cdm.DINA(cdm.Assessment.from_scores(q=Q, **keywords)).find_mode(starts=1)
        for keywords in (
            {"scores": data.scores, "person_data": data.person_data, "weights": weights},
            copied | {"weights": np.append(weights, weights * 1e-9)},
        )
    ]
    table, padded = (cdm.detect_dif(mode, "region") for mode in modes)
    assert (table.attrs["method"], table.attrs["flagged"]) == ("wald", ["I3"])
    assert padded["statistic"].to_numpy() == pytest.approx(table["statistic"].to_numpy(), rel=0.02, abs=0.05)
    for method in "lr", "posterior":
        with pytest.raises(cdm.InputError, match="Use method='wald'"):
            cdm.detect_dif(modes[0], "region", method)


def test_bad_arguments_are_refused(mode, table, tmp_path):
    cases = {
        "Name a column": (),
        "no person column 'sex'": ("sex",),
        "no method called 'mh'": ("group", "mh"),
    }
    for message, arguments in cases.items():
        with pytest.raises(cdm.InputError, match=message):
            cdm.detect_dif(mode, *arguments)
    with pytest.raises(cdm.InputError, match="fewer than 10 persons at 'south'"):
        cdm.detect_dif(cdm.DINA(simulate_subgroups(Q, [100, 9], 0)).find_mode(starts=1), "region")
    with pytest.raises(cdm.InputError, match="not the table that detect_dif"):
        cdm.report(table.head(), tmp_path / "report.html")


def test_the_report_names_the_flagged_items(table, tmp_path):
    cdm.report(pickle.loads(pickle.dumps(table)), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "5 of 30 items work differently by group: I3, I8, I13, I18 and I23." in page
    assert "I23 differs by 15 percentage points." in page


def test_the_command_writes_the_table_and_names_the_options_that_split_the_items(tmp_path, capsys):
    files = [str(REFERENCE_DIRECTORY / "simulated" / f"dif_{name}.csv") for name in ("responses", "q")]
    assert (
        main(
            [
                "dif",
                *files,
                "--subgroup",
                "group",
                "--model",
                "dina",
                "--method",
                "wald",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    assert pd.read_csv(tmp_path / "dif.csv").query("flagged")["item"].tolist() == PLANTED_ITEMS
    options = capsys.readouterr().out.partition("parameters, pass ")[2].partition(" to bayescdm")[0].split()
    assert main(["fit", *files, "--model", "dina", "--mode", *options]) == 0
    assert "separate parameters for each level of group: I3, I8" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("method", ["lr", "wald"])
def test_an_item_is_found_under_partial_mastery(method):
    data = simulate_subgroups(parse_q([[1, 0], [0, 1], [1, 1]] * 3), [700] * 2, 0, shifts={0: -0.25})
    mode = cdm.CAPDINA(data).find_mode(starts=1)
    assert cdm.detect_dif(mode, "region", method, alpha=0.001).attrs["flagged"] == ["I1"]
    with pytest.raises(cdm.InputError, match=r"partial mastery\. Use method='lr'"):
        cdm.detect_dif(mode, "region", "posterior")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "is_weighted", "n_samples"),
    [("lr", False, 150), ("wald", False, 200), ("wald", True, 100), ("posterior", False, 40)],
)
def test_unequal_base_rates_are_seldom_taken_for_dif(method, is_weighted, n_samples):
    n_flagged = 0
    for seed in range(100, 100 + n_samples):
        weights = np.random.default_rng(seed).uniform(0.3, 3, 1000) if is_weighted else None
        mode = cdm.DINA(simulate_subgroups(Q, [500] * 2, seed, weights=weights)).find_mode(
            starts=1, random_seed=seed
        )
        n_flagged += cdm.detect_dif(mode, "region", method, cores=1)["flagged"].any()
    assert n_flagged <= 0.07 * n_samples
