import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayescdm as cdm
from tests.survey_cases import CLUSTERS, Q, create_replicates, simulate_cluster_sample

TABLE = simulate_cluster_sample(0, n_strata=6, school_size=5)
JACKKNIFE = TABLE.join(create_replicates(TABLE, "jackknife"))
REPLICATES = {"weights": "weight", "replicate_weights": "R*", "replicate_method": "jackknife"}
ROWS = np.random.default_rng(0).normal(1, size=(len(TABLE), 8))


def compute_covariance(data, rows=ROWS, row_index=None):
    factor = data.design.compute_covariance_factor(rows, row_index)
    return factor @ factor.T


def compute_totals(data, keys):
    centered = ROWS - np.average(ROWS, axis=0, weights=data.weights)
    return pd.DataFrame(centered * data.weights[:, None]).groupby(keys).sum()


@pytest.mark.parametrize("has_psu", [True, False])
def test_covariance_sums_over_strata(has_psu):
    rng = np.random.default_rng(1)
    table = TABLE.assign(zone=rng.choice(list("xyz"), 60), half=rng.integers(4, size=60))
    table.loc[0, "zone"] = "single"
    data = cdm.read(table, Q, **CLUSTERS | {"psu": "half" if has_psu else None})
    totals = compute_totals(data, [table["zone"], table["half"] if has_psu else table.index])
    expected = sum(
        len(units) * np.cov(units.T) if len(units) > 1 else units.T @ units
        for _, units in totals.groupby(level=0)
    )
    np.testing.assert_allclose(compute_covariance(data), expected * stats.t.var(len(totals) - 4))
    assert "in 4 strata (1 with a single unit" in repr(data)


@pytest.mark.parametrize("keywords", [{"weights": "weight"}, CLUSTERS, REPLICATES])
def test_persons_can_share_rows(keywords):
    data, row_index = cdm.read(JACKKNIFE, Q, **keywords), np.arange(60) % 7
    np.testing.assert_allclose(
        compute_covariance(data, ROWS[:7], row_index), compute_covariance(data, ROWS[row_index])
    )


def test_weights_alone_enter_squared():
    data = cdm.read(TABLE, Q, weights="weight")
    totals = compute_totals(data, TABLE.index)
    np.testing.assert_allclose(compute_covariance(data), totals.T @ totals)


@pytest.mark.parametrize(("method", "rho"), [("jackknife", None), ("fay", None), ("fay", 0.0), ("fay", 0.7)])
def test_replicates_equal_the_strata_from_which_they_are_made(method, rho):
    replicates = 7 * create_replicates(TABLE, method, 0.5 if rho is None else rho)
    data = cdm.read(TABLE.join(replicates), Q, **REPLICATES | {"replicate_method": method, "fay_rho": rho})
    expected = compute_covariance(cdm.read(TABLE, Q, **CLUSTERS))
    actual = compute_covariance(data) * (replicates.mean(axis=None) / 7 / TABLE["weight"].mean()) ** 2
    np.testing.assert_allclose(actual, expected)
    assert data.design.degrees_of_freedom == 6


def test_bootstrap_replicates_approach_the_same_covariance():
    table = simulate_cluster_sample(0, n_strata=6, school_size=5)
    selected = np.random.default_rng(0).integers(2, size=(6, 1000))[table["zone"]] == table[["half"]].values
    replicates = pd.DataFrame(2 * selected * table[["weight"]].values).add_prefix("R")
    data = cdm.read(table.join(replicates), Q, **REPLICATES | {"replicate_method": "bootstrap"})
    expected = compute_covariance(cdm.read(table, Q, **CLUSTERS))
    np.testing.assert_allclose(compute_covariance(data).diagonal(), expected.diagonal(), rtol=0.15)


def test_wald_statistic_has_the_p_value_of_hotellings_test():
    table = TABLE.assign(school=np.arange(60) // 5)
    design = cdm.read(table, Q, psu="school").design
    rows = ROWS[:, :3] - 0.8
    factor, means = design.compute_covariance_factor(rows / 60), rows.reshape(12, 5, 3).mean(axis=1)
    statistic = rows.mean(axis=0) @ np.linalg.solve(factor @ factor.T, rows.mean(axis=0))
    t_squared = 12 * means.mean(axis=0) @ np.linalg.solve(np.cov(means.T), means.mean(axis=0))
    assert stats.chi2.sf(design.correct_wald_statistic(statistic, 3), 3) == pytest.approx(
        stats.f.sf(t_squared * 9 / 33, 3, 9)
    )
    assert np.isnan(design.correct_wald_statistic(statistic, 12))


@pytest.mark.parametrize("keywords", [CLUSTERS, REPLICATES])
def test_long_and_wide_files_give_one_design(keywords, tmp_path):
    wide = JACKKNIFE.rename_axis("id").reset_index()
    long = wide.melt(wide.columns.difference(Q.index), var_name="item", value_name="score")
    expected = cdm.read(JACKKNIFE, Q, **keywords)
    for table in wide, long:
        table.to_csv(tmp_path / "table.csv", index=False)
        data = cdm.read(tmp_path / "table.csv", Q, **keywords)
        np.testing.assert_allclose(compute_covariance(data), compute_covariance(expected))
        assert ("R1" in data.person_data, "zone" in data.person_data) == (keywords is CLUSTERS, True)


def test_design_columns_are_not_taken_for_items():
    names = {f"R{index}": f"E{12 + index}" for index in range(1, 7)}
    table = TABLE.assign(weight=0.5)
    table = table.join(create_replicates(table, "jackknife").rename(columns=names))
    table = table.drop(columns=["subgroup", "zone", "half"])
    keywords = REPLICATES | {"replicate_weights": list(names.values())}
    for q in Q, Q.to_numpy():
        data = cdm.read(table, q, **keywords)
        assert (data.scores.shape, data.ignored_columns) == ((60, 12), ())
    assert "6 replicate weights (jackknife" in repr(data)
    assert set(names.values()) <= set(data.coding.ignore)
    unnamed = cdm.read(TABLE[["zone", "half", *Q.index]].to_numpy(), Q, strata=0, psu=1)
    assert (unnamed.scores == data.scores).all()
    assert (unnamed.weights == 1).all()
    assert unnamed.design.degrees_of_freedom == 6


def replace_cell(column, value):
    table = JACKKNIFE.astype({column: object})
    table.loc[7, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (replace_cell("zone", None), CLUSTERS, "'zone' of strata= is missing for person '7'"),
        (replace_cell("half", "NA"), CLUSTERS, "'half' of psu= is missing for person '7'"),
        (replace_cell("R2", None), REPLICATES, "Person '7' has '' under 'R2'"),
        (replace_cell("R2", -1), REPLICATES, "Person '7' has '-1' under 'R2'"),
        (JACKKNIFE.assign(R2=0), REPLICATES, "Every weight under 'R2' is 0"),
        (TABLE, {"psu": "half"}, "has 2 primary sampling units.*require 3 degrees of freedom"),
        (TABLE, {"psu": "zone", "strata": "zone"}, "minus the number of strata is 0"),
        (TABLE, {"psu": "school"}, "psu= names 'school', but the columns are"),
        (TABLE, {"psu": "E1"}, "lists among its items"),
        (TABLE, {"psu": np.arange(60)}, "must name one column"),
        (JACKKNIFE, REPLICATES | {"replicate_weights": "E*"}, "lists among its items"),
        (JACKKNIFE, REPLICATES | {"replicate_weights": []}, "must name columns"),
        (JACKKNIFE, REPLICATES | {"replicate_weights": ["R*", "R1"]}, "'R1' twice"),
        (JACKKNIFE, REPLICATES | {"replicate_weights": ["R*", "weight"]}, "includes 'weight'"),
        (JACKKNIFE, REPLICATES | {"replicate_weights": ["R1", "R2"]}, "have the rank 2"),
        (JACKKNIFE, REPLICATES | {"weights": None}, "requires weights="),
        (JACKKNIFE, REPLICATES | {"replicate_method": None}, "requires replicate_method="),
        (JACKKNIFE, REPLICATES | {"replicate_method": "brr"}, "Choose from jackknife, fay, bootstrap"),
        (JACKKNIFE, REPLICATES | {"replicate_method": "bootstrap"}, "imply about 1"),
        (JACKKNIFE, REPLICATES | {"fay_rho": 0.3}, "applies only with"),
        (JACKKNIFE, REPLICATES | {"replicate_method": "fay", "fay_rho": 1}, "below 1"),
        (JACKKNIFE, REPLICATES | {"replicate_scale": 0}, "positive number"),
        (JACKKNIFE, REPLICATES | {"psu": "half"}, "replaces psu="),
        (TABLE, {"replicate_method": "fay"}, "requires replicate_weights="),
        (TABLE.join(create_replicates(TABLE.assign(weight=1), "jackknife")), REPLICATES, "to be factors"),
        (
            pd.DataFrame({"id": 1, "item": Q.index, "score": 1, "school": range(12)}),
            {"psu": "school"},
            "differs among a person's rows",
        ),
    ],
)
def test_invalid_designs_are_rejected(table, keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.read(table, Q, **keywords)


def test_both_halves_of_a_paired_jackknife_require_their_scale():
    complements = create_replicates(TABLE.assign(half=1 - TABLE["half"]), "jackknife").add_suffix("b")
    with pytest.raises(cdm.InputError, match=r"imply about 0\.5.*replicate_scale="):
        cdm.read(JACKKNIFE.join(complements), Q, **REPLICATES)
    data = cdm.read(JACKKNIFE.join(complements), Q, **REPLICATES, replicate_scale=0.5)
    np.testing.assert_allclose(compute_covariance(data), compute_covariance(cdm.read(TABLE, Q, **CLUSTERS)))
