from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.inference.survey import coordinates
from bayescdm.inference.survey.rescaling import rescale_draws
from bayescdm.inference.survey.sampling import balance_counts
from bayescdm.spec.rules import RULES
from tests.survey_cases import (
    CLUSTERS,
    Q,
    list_estimates,
    simulate_cluster_sample,
    simulate_informative_sample,
)

CLUSTER_TABLE = simulate_cluster_sample(0)
CLUSTER_DATA = cdm.read(CLUSTER_TABLE, Q, **CLUSTERS)


@pytest.fixture(scope="module")
def posterior():
    return cdm.DINA(CLUSTER_DATA).sample(random_seed=1)


def assert_agreement(fit, reference, max_shift, rtol):
    (estimate, sd), (expected, expected_sd) = list_estimates(fit), list_estimates(reference)
    assert np.abs((estimate - expected) / expected_sd).max() < max_shift
    np.testing.assert_allclose(sd, expected_sd, rtol=rtol)
    assert np.mean(sd / expected_sd) == pytest.approx(1, abs=rtol / 3)


def test_cluster_sample_has_the_widths_of_the_sandwich(posterior):
    assert posterior.converged
    assert_agreement(posterior, posterior.model.find_mode(random_seed=1), 0.4, 0.25)
    unclustered = cdm.DINA(cdm.read(CLUSTER_TABLE, Q, weights="weight")).find_mode(random_seed=1)
    assert (posterior.base_rates()["sd"] > 1.3 * unclustered.base_rates()["sd"]).all()


def test_informative_weights_have_the_widths_of_the_sandwich():
    model = cdm.DINA(cdm.read(simulate_informative_sample(0), Q, weights="weight"))
    assert_agreement(model.sample(random_seed=1), model.find_mode(random_seed=1), 0.4, 0.2)


def test_balancing_cancels_rounding_errors():
    rng = np.random.default_rng(0)
    exponents, features = rng.uniform(0, 3, 2000), rng.normal(size=(2000, 10))
    initial = np.floor(exponents + rng.random(2000)).astype(int)
    counts = balance_counts(initial, exponents, features, rng)
    assert np.abs(counts - exponents).max() < 1
    before, after = (np.linalg.norm((x - exponents) @ features) for x in (initial, counts))
    assert after < before / 10


@pytest.mark.parametrize("hierarchy", [None, [("A1", "A2")]])
@pytest.mark.parametrize(("rule", "monotone"), [*((rule, True) for rule in RULES), ("gdina", False)])
def test_any_step_coordinates_keep_the_constraints(rule, monotone, hierarchy):
    data, rng = cdm.Assessment([[0, 1], [1, 0]], [[1, 1, 1], [0, 0, 1]]), np.random.default_rng(0)
    measurement = cdm.GDINA(data, rules=rule, monotone=monotone, hierarchy=hierarchy).measurement
    draws = np.array([measurement.draw_prior(rng)["probability"] for _ in range(30)])
    for step, (rows, profiles) in enumerate(measurement.latent_groups):
        values, constrain = coordinates.unconstrain_step(measurement, step, draws[:, rows])
        np.testing.assert_allclose(constrain(values), draws[:, rows], atol=1e-7)
        p = constrain(values + rng.normal(size=values.shape))
        assert ((p > 0) & (p < 1)).all()
        assert (p[:, 0] < p[:, -1]).all()
        lower, upper = np.nonzero((profiles[:, None] <= profiles).all(axis=2))
        assert not monotone or (p[:, lower] <= p[:, upper] + 1e-12).all()
        design, predictor = RULES[rule].build_design(profiles), RULES[rule].link.apply(p).T
        np.testing.assert_allclose(design @ np.linalg.pinv(design) @ predictor, predictor, atol=1e-7)


def test_any_covariance_coordinates_keep_the_constraints():
    structural, rng = cdm.CAPDINA(CLUSTER_DATA).structural, np.random.default_rng(0)
    draws, max_sd = np.array([structural.draw_prior(rng)["cov"] for _ in range(50)]), structural.priors.max_sd
    values, constrain = coordinates.unconstrain_parameter(structural.parameters[1], draws, max_sd)
    np.testing.assert_allclose(constrain(values), draws, rtol=1e-6, atol=1e-9)
    cov = constrain(values + rng.normal(size=values.shape))
    assert (np.linalg.eigvalsh(cov) > 0).all()
    assert (np.diagonal(cov, axis1=1, axis2=2) <= max_sd**2).all()


@pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")
def test_derived_values_follow_the_rescaled_parameters():
    model = cdm.DINA(CLUSTER_DATA, structure="higher-order")
    values = model.sample(draws=50, tune=20, random_seed=1).estimates.values
    expected = model.structural.compute_mean({name: values[name][5] for name in ("intercept", "slope")})
    np.testing.assert_allclose(values["proportions"][5], expected)
    np.testing.assert_allclose(values["base_rate"], values["proportions"] @ model.spec.space.profiles)
    np.testing.assert_array_equal(values["guess"][:, 0], values["probability"][:, 0])


def test_rescaling_cannot_hide_chains_that_disagree(posterior):
    values = {name: array.copy() for name, array in posterior.estimates.values.items()}
    values["probability"][: posterior.estimates.n_draws, 0] += 0.05
    sampled = replace(posterior.estimates, values=values, unscaled_diagnostics=None)
    rescaled = rescale_draws(sampled)
    assert not rescaled.converged
    pd.testing.assert_frame_equal(rescaled.convergence.table, sampled.convergence.table)


@pytest.mark.parametrize("responses", [True, False])
def test_saved_posterior_is_not_rescaled_again(posterior, responses, tmp_path):
    posterior.save(tmp_path / "fit.nc", responses=responses)
    loaded = cdm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), posterior.summary())
    assert loaded.estimates.message == posterior.estimates.message


def test_oversampled_subgroup_is_not_outweighed_by_the_prior():
    table = CLUSTER_TABLE.assign(weight=np.where(CLUSTER_TABLE["subgroup"], 1, 100))
    weighted, unweighted = (
        cdm.DINA(cdm.read(table, Q, **CLUSTERS | {"weights": weights}), subgroup="subgroup").sample(
            random_seed=1
        )
        for weights in ("weight", None)
    )
    rates = weighted.base_rates(by="subgroup")
    np.testing.assert_allclose(rates, unweighted.base_rates(by="subgroup"), atol=0.015)
    np.testing.assert_allclose(weighted.base_rates(), rates.iloc[:3], atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["saturated", "independent"])
def test_covariates_have_the_widths_of_the_sandwich(structure):
    totals = CLUSTER_TABLE[Q.index].sum(axis=1)
    table = CLUSTER_TABLE.assign(level=totals.groupby(np.arange(len(totals)) // 25).transform("mean"))
    model = cdm.DINA(
        cdm.read(table, Q, **CLUSTERS), subgroup="subgroup", covariates="level", structure=structure
    )
    posterior, mode = model.sample(draws=1500, random_seed=1), model.find_mode(random_seed=1)
    assert_agreement(posterior, mode, 0.5, 0.25)
    np.testing.assert_allclose(posterior.coefficients()["sd"], mode.coefficients()["sd"], rtol=0.25)


@pytest.mark.slow
def test_partial_mastery_has_the_widths_of_its_psus():
    data, _ = cdm.simulate(Q, 400, partial_mastery=True, guess=0.15, slip=0.15, random_seed=1)
    table = data.responses.assign(person=range(400), subgroup=np.arange(400) % 2)
    copies = pd.concat([table] * 2, ignore_index=True).assign(weight=np.repeat([1, 50], 400))
    expected, actual = (
        cdm.CAPDINA(data, subgroup="subgroup").sample(random_seed=1)
        for data in (
            cdm.read(table, Q, id=False),
            cdm.read(copies, Q, id=False, weights="weight", psu="person"),
        )
    )
    assert_agreement(actual, expected, 0.4, 0.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cdm.DINA(CLUSTER_DATA, cluster="zone").sample(), "cluster='zone' does not apply.*psu="),
        (lambda: cdm.GDINA(CLUSTER_DATA, rules="auto").sample(), "Rule averaging does not apply"),
        (lambda: cdm.CAPDINA(CLUSTER_DATA).sample(keep_mastery=True), "keep_mastery= does not apply"),
    ],
)
def test_unsupported_models_are_rejected(call, message):
    with pytest.raises(cdm.InputError, match=message):
        call()


@pytest.mark.slow
def test_rounded_weights_give_the_posterior_of_the_exact_ones(posterior):
    exact = posterior.model.sample(sampler="nuts", draws=1000, random_seed=1)
    (estimate, sd), (expected, expected_sd) = list_estimates(posterior), list_estimates(exact)
    assert np.abs((estimate - expected) / expected_sd).max() < 0.2
    assert np.median(sd / expected_sd) == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_imported_trace_and_its_added_variables_are_rescaled(posterior):
    import pymc as pm

    def create_proportions():
        return pm.Deterministic("p", pm.math.softmax(pm.ZeroSumNormal("logits", 2, dims="profile")))

    def create_slip():
        return pm.Beta("slip", 1, pm.Gamma("b", 4, 1), dims="step")

    with posterior.model.build(proportions=create_proportions, slip=create_slip) as built:
        pm.Deterministic("rate", built["base_rate"][0])
        idata = pm.sample(1000, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    fit = cdm.Posterior.from_idata(posterior.model, idata)
    assert_agreement(fit, posterior, 0.5, 0.3)
    summary = fit.summary()
    assert summary.loc["rate", "sd"] == pytest.approx(fit.base_rates()["sd"].iloc[0], rel=0.05)
    assert summary.loc["rate", "sd"] > 1.3 * idata.posterior["rate"].std()
    assert summary.loc["b", "lower"] > 0
