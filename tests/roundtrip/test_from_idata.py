"""Imported traces, against enumeration and Gauss-Hermite quadrature from the definition of each model."""

import pickle

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayescdm as cdm
from bayescdm.inference.pymc.factorization import TOLERANCE, RowFactorizer
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import tabulate_verdicts

PROFILES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def stack_draws(idata):
    posterior = idata.posterior.to_dataset().stack(sample=("chain", "draw")).transpose("sample", ...)
    return {name: array.to_numpy() for name, array in posterior.items()}


def compute_likelihoods(data, draws, attributes):
    """Return the (draws, persons, points) DINA likelihoods at (draws, persons, points, K) attributes."""
    capability = np.where(data.q.required, attributes[..., None, :], 1).prod(axis=-1)
    slip, guess = (draws[name][:, None, None] for name in ("slip", "guess"))
    p, scores = guess + capability * (1 - slip - guess), data.scores[:, None]
    return np.where(scores < 0, 1, np.where(scores == 1, p, 1 - p)).prod(axis=-1)


@pytest.fixture(scope="module")
def binary(small_data, covariate, sample_trace, import_trace):
    """The fit, its trace's draws, and the (draws, persons, profiles) priors."""

    def create_slip():
        return pm.Beta("slip", 2, pm.Gamma("b", 8, 1), dims="step")

    def create_proportions():
        baseline = pm.Dirichlet("baseline", np.ones(4), dims="profile")
        effect = pm.Normal("effect", 1, 1, dims="attribute")
        return pm.math.softmax(pm.math.log(baseline) + covariate[:, None] * (PROFILES @ effect), axis=1)

    model = cdm.DINA(small_data)
    with model.build(slip=create_slip, proportions=create_proportions) as built:
        pm.Deterministic("score", built["effect"][0] * covariate)  # its dimension has no name
    idata = sample_trace(built, draws=25, chains=2)
    draws = stack_draws(idata)
    priors = draws["baseline"][:, None] * np.exp(covariate[:, None] * (draws["effect"] @ PROFILES.T)[:, None])
    return import_trace(model, idata), draws, priors / priors.sum(axis=2, keepdims=True)


def test_scores_and_criteria_use_each_persons_prior(binary, small_data):
    fit, draws, priors = binary
    joint = priors * compute_likelihoods(small_data, draws, PROFILES[None, None])
    likelihood = joint.sum(axis=2)
    expected = (joint / likelihood[..., None]).mean(axis=0) @ PROFILES
    np.testing.assert_allclose(fit.persons()[["A1", "A2"]], expected, atol=1e-9)
    waic = np.log(likelihood.mean(axis=0)) - np.log(likelihood).var(axis=0, ddof=1)
    np.testing.assert_allclose(fit.waic().elpd_i, waic, atol=1e-9)
    expected_loo = az.loo(az.from_dict({"log_likelihood": {"y": np.log(likelihood)[None]}}), reff=1)
    assert fit.loo().elpd == pytest.approx(expected_loo.elpd, abs=0.05)
    np.testing.assert_allclose(fit.proportions()["estimate"], priors.mean(axis=(0, 1)))
    np.testing.assert_allclose(fit.base_rates()["estimate"], priors.mean(axis=(0, 1)) @ PROFILES)


def test_replicates_use_each_persons_prior(binary):
    fit, _, priors = binary
    structural, rng = fit.model.structural, np.random.default_rng(1)
    attributes = structural.draw_attributes(
        fit.estimates.get_draw(7), fit.model.prior_index.repeat(2000), rng
    )
    np.testing.assert_allclose(attributes.reshape(40, 2000, 2).mean(axis=1), priors[7] @ PROFILES, atol=0.045)


def test_new_persons_are_refused_even_under_the_fitted_ids(binary, small_data):
    fit = binary[0]
    assert fit.score(small_data).equals(fit.persons())
    with pytest.raises(cdm.InputError, match="that of a new person is unknown"):
        fit.score(small_data.responses.fillna(1))


def test_extra_variables_are_summarized_and_monitored(binary):
    fit, draws, _ = binary
    summary = fit.summary()
    assert summary.loc["effect[A2]", "estimate"] == pytest.approx(draws["effect"][:, 1].mean())
    assert summary.loc["b", "r_hat"] == pytest.approx(az.rhat(draws["b"].reshape(2, -1)))
    assert {"b", "score[39]"} <= set(fit.estimates.convergence.monitored.index)
    assert not summary.index.str.startswith("design").any()
    assert fit.diagnostics()[["sampler", "random_seed"]].tolist() == ["pymc-nuts", None]


def test_the_log_prior_has_the_users_terms(binary):
    fit, draws, _ = binary
    log_prior = fit.add_prior(10).log_prior
    assert set(log_prior) == {"b", "slip", "guess", "baseline", "effect"}
    expected = stats.beta.logpdf(draws["slip"], 2, draws["b"][:, None]).sum(axis=1)
    np.testing.assert_allclose(log_prior["slip"].to_numpy().ravel(), expected)
    assert fit.idata.prior["effect"].shape == (1, 10, 2)
    with pytest.raises(cdm.InputError, match="draws=11 exceeds the 10 draws"):
        fit.add_prior(11)


def test_the_fit_is_saved_and_reported(binary, tmp_path):
    fit = cdm.Posterior(binary[0].estimates)
    fit.save(tmp_path / "fit.nc")
    for copy in cdm.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit)):
        assert copy.summary().equals(fit.summary())
        assert copy.persons().equals(fit.persons())
        assert copy.add_prior(10).identical(fit.add_prior(10))
    cdm.report(cdm.load(tmp_path / "fit.nc"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The priors of slip and proportions were the user" in page
    assert "slip ~ Beta given b" in page
    assert "slip ~ Beta(1, 1)" not in page
    assert "guess ~ Beta(1, 1)" in page


def test_a_file_without_responses_has_no_entry_per_person(binary, tmp_path):
    fit = cdm.Posterior(binary[0].estimates)
    fit.add_prior(10)
    fit.save(tmp_path / "fit.nc", responses=False)
    assert not any(40 in node.sizes.values() for node in az.from_netcdf(tmp_path / "fit.nc").subtree)
    assert cdm.load(tmp_path / "fit.nc").base_rates().equals(fit.base_rates())


def test_what_requires_the_builtin_priors_is_refused(binary):
    fit = binary[0]
    for call in fit.prior_influence, fit.model.sample, fit.model.find_mode, fit.model.build:
        with pytest.raises(cdm.InputError, match="requires the built-in priors"):
            call()
    assert fit.model.structure == "custom"
    assert fit.checks().loc["prior_influence", "verdict"].startswith("Skipped")


@pytest.mark.slow
def test_partial_mastery_integrates_over_each_persons_prior(
    small_data, covariate, sample_trace, import_trace, tmp_path
):
    def create_mu():
        return pm.Normal("intercept", shape=2) + covariate[:, None] * pm.Normal("effect", 1, 0.3, shape=2)

    def create_cov():
        return pm.Gamma("variance", 9, 9) * np.array([[1, 0.5], [0.5, 1]])

    model = cdm.CAPDINA(small_data)
    idata = sample_trace(model.build(mu=create_mu, cov=create_cov))
    fit, draws = import_trace(model, idata), stack_draws(idata)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    grid, weights = np.dstack(np.meshgrid(nodes, nodes)).reshape(-1, 2), np.outer(weights, weights).ravel()
    means = draws["intercept"][:, None] + covariate[:, None] * draws["effect"][:, None]
    mastery = special.ndtr(means[:, :, None] + (grid @ np.linalg.cholesky(draws["cov"]).mT)[:, None])
    weights /= weights.sum()
    joint = weights * compute_likelihoods(small_data, draws, mastery)
    expected = np.einsum("dnc,dnck->nk", joint / joint.sum(axis=2, keepdims=True), mastery) / len(joint)
    np.testing.assert_allclose(fit.persons()[["A1", "A2"]], expected, atol=0.002)
    log_likelihood = fit.add_log_likelihood().log_likelihood["responses"][0]
    np.testing.assert_allclose(log_likelihood, np.log(joint.sum(axis=2)), atol=0.005)
    np.testing.assert_allclose(fit.base_rates()["estimate"], (weights @ mastery).mean(axis=(0, 1)), atol=1e-5)
    total_cov = draws["cov"][0] + np.cov(means[0].T, ddof=0)
    np.testing.assert_allclose(fit.idata.posterior["cov"][0, 0], total_cov)
    assert not {"z", "mastery"} & set(fit.idata.posterior)
    assert np.isfinite(tabulate_verdicts(create_scorer(fit.estimates))["log_bayes_factor"]).all()
    assert "mu varies by person" in fit.model_fit()["note"]
    fit.save(tmp_path / "fit.nc")
    assert cdm.load(tmp_path / "fit.nc").persons().equals(fit.persons())


@pytest.mark.parametrize(("link", "max_rank"), [(np.asarray, 2), (np.tanh, 40)])
def test_the_factorization_reproduces_every_draw(link, max_rank):
    rng = np.random.default_rng(1)
    covariate = rng.normal(size=100).repeat(3)
    draws = link(rng.normal(size=(60, 1, 2)) + covariate[:, None] * rng.normal(0, 0.5, (60, 1, 2)))
    factorizer = RowFactorizer(300, 60)
    for batch in np.split(draws, 12):
        factorizer.add_draws(batch)
    design, row_index, coefficients = factorizer.get_factorization()
    assert np.abs(design[row_index] @ coefficients - draws).max() <= TOLERANCE
    assert design.shape[1] <= max_rank


@pytest.mark.slow
@pytest.mark.parametrize(("nuts_sampler", "sampler"), [("nutpie", "nutpie"), ("pymc", "pymc-nuts")])
def test_the_round_trip_equals_sample_within_monte_carlo_error(nuts_sampler, sampler):
    data, _ = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 4, 400, guess=0.2, slip=0.15, random_seed=1)
    model = cdm.GDINA(data, {"I3": "dina", "I6": "acdm", "I9": "dina"})
    idata = pm.sample(
        3000,
        model=model.build(),
        nuts_sampler=nuts_sampler,
        tune=500,
        target_accept=0.95,  # the default explores the tail of a gdina step's guess slowly
        chains=4,
        cores=1,
        random_seed=1,
        quiet=True,
    )
    fit, expected = cdm.Posterior.from_idata(model, idata), model.sample(2000, random_seed=1)
    assert fit.diagnostics()[["sampler", "converged"]].tolist() == [sampler, True]
    actual_table, expected_table = fit.summary(), expected.summary()
    assert actual_table.index.equals(expected_table.index)
    error = np.sqrt(sum(table["sd"] ** 2 / table["ess_bulk"] for table in (actual_table, expected_table)))
    assert ((actual_table["estimate"] - expected_table["estimate"]).abs() < 4 * error).all()
    np.testing.assert_allclose(actual_table["sd"], expected_table["sd"], rtol=0.12)
    np.testing.assert_allclose(fit.persons()[["A1", "A2"]], expected.persons()[["A1", "A2"]], atol=0.03)
    assert fit.loo().elpd == pytest.approx(expected.loo().elpd, abs=0.75)
    assert fit.prior_influence().index.equals(expected.prior_influence().index)
