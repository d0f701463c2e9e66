import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayescdm as cdm
from bayescdm.checks.stepwise import StepRegression
from tests.survey_cases import CLUSTERS, Q, create_replicates, list_estimates, simulate_cluster_sample


def test_linearized_replicates_agree_with_refitting():
    table = simulate_cluster_sample(1, n_strata=15, school_size=60)
    replicates = create_replicates(table, "fay", rho=0.9)
    data = cdm.read(
        table.join(replicates),
        Q,
        weights="weight",
        replicate_weights=list(replicates),
        replicate_method="fay",
        fay_rho=0.9,
    )
    estimate, sd = list_estimates(cdm.DINA(data).find_mode(starts=1).with_covariance("sandwich-complete"))
    refits = [
        list_estimates(cdm.DINA(cdm.read(table, Q, weights=weights.to_numpy())).find_mode(starts=1))[0]
        for _, weights in replicates.items()
    ]
    expected = np.sqrt(((refits - estimate) ** 2).mean(axis=0) / 0.1**2 * stats.t.var(15))
    np.testing.assert_allclose(sd, expected, rtol=0.05)


@pytest.mark.parametrize("covariance", ["sandwich-complete", "sandwich-incomplete"])
def test_copies_within_a_psu_add_no_information(covariance):
    table = simulate_cluster_sample(2, n_strata=10).assign(person=range(500))
    fits = [
        cdm.DINA(data).find_mode(prior=False, random_seed=1).with_covariance(covariance)
        for data in (
            cdm.read(table, Q, weights="weight"),
            cdm.read(pd.concat([table] * 3, ignore_index=True), Q, id=False, weights="weight", psu="person"),
        )
    ]
    np.testing.assert_allclose(*map(list_estimates, fits), rtol=0.01)


def test_copies_within_a_psu_add_no_evidence_to_checks():
    table = simulate_cluster_sample(2, n_strata=20).assign(person=range(1000))
    copies = pd.concat([table] * 4, ignore_index=True)
    original, copied = (
        cdm.DINA(cdm.read(rows, Q, id=False, weights="weight", **keywords)).find_mode(random_seed=1)
        for rows, keywords in ((table, {}), (copies, {"psu": "person"}))
    )
    for name in "m2", "rmsea_upper":
        assert copied.model_fit()[name] == pytest.approx(original.model_fit()[name], rel=0.1)
    np.testing.assert_allclose(copied.item_fit()["statistic"], original.item_fit()["statistic"], rtol=0.25)

    def compute_z_scores(fit):
        model, mixture = fit.model, fit.estimates.compute_mixture(0)
        posterior = mixture.compute_posteriors(model.encoded.patterns)[model.encoded.pattern_index]
        regression = StepRegression.from_step(model, mixture, 0, np.arange(len(posterior)), posterior)
        return stats.norm.isf(list(regression.compute_p_values((0, 1)).values()))

    np.testing.assert_allclose(compute_z_scores(copied), compute_z_scores(original), rtol=0.15, atol=0.15)


def test_base_rates_include_the_sampling_error_of_a_covariate():
    table = simulate_cluster_sample(5, n_strata=50)
    table["level"] = table[Q.index].sum(axis=1).groupby([table["zone"], table["half"]]).transform("mean")
    data = cdm.read(table, Q, **CLUSTERS)
    expected = cdm.DINA(data).find_mode(random_seed=1).base_rates()["sd"]
    fit = cdm.DINA(data, covariates="level").find_mode(random_seed=1)
    np.testing.assert_allclose(fit.base_rates()["sd"], expected, rtol=0.15)


def test_wald_tests_are_skipped_beyond_the_degrees_of_freedom():
    q = pd.concat([Q, pd.DataFrame(1, ["E13"], Q.columns)]).rename_axis("item")
    table = simulate_cluster_sample(3, n_strata=4, school_size=200)
    table["E13"] = table["E12"].sample(frac=1, random_state=0).to_numpy()
    tests = cdm.select_rules(cdm.GDINA(cdm.read(table, q, **CLUSTERS)), rules=["dina"], random_seed=1).table
    assert tests["statistic"].isna().tolist() == [False, False, False, True]
    assert "fewer degrees of freedom than the 6 restrictions" in tests["note"].iloc[-1]


@pytest.mark.parametrize("method", [None, "jackknife"])
def test_design_is_saved_only_with_the_responses(method, tmp_path):
    table = simulate_cluster_sample(4, n_strata=5)
    keywords = {"weights": "weight", "replicate_weights": "R*", "replicate_method": method}
    data = cdm.read(
        table.join(create_replicates(table, "jackknife")), Q, **(keywords if method else CLUSTERS)
    )
    fit = cdm.DINA(data).find_mode(random_seed=1)
    for responses in True, False:
        fit.save(tmp_path / "fit.nc", responses=responses)
        loaded = cdm.load(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(loaded.base_rates(), fit.base_rates())
        assert loaded.estimates.provenance.survey_design == data.design.description
        assert data.design.is_equal(loaded.model.data.design) == responses
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert not any(len(table) in node.sizes.values() for node in tree.subtree)
