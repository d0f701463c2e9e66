"""PyMC's own tools on built models: predictive draws, log-likelihoods and extensions."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import rewrite_graph
from scipy import special, stats

import bayescdm as cdm
from bayescdm.kernels.hmc.copula import draw_covariance_factor
from tests import oracle
from tests.mode_cases import create_binary_model

MIN_P_VALUE = 1e-4
DIMS = {
    "guess": ("step",),
    "slip": ("step",),
    "probability": ("group",),
    "proportions": ("profile",),
    "base_rate": ("attribute",),
    "intercept": ("attribute",),
    "slope": (),
    "concentration": (),
    "mu": ("attribute",),
    "cov": ("attribute", "other_attribute"),
    "corr": ("attribute", "other_attribute"),
    "mastery": ("person", "attribute"),
}


def sample_prior(pymc_model, n_draws, mode):
    tree = pm.sample_prior_predictive(n_draws, model=pymc_model, random_seed=1, compile_kwargs={"mode": mode})
    return {name: array[0] for group in ("prior", "prior_predictive") for name, array in tree[group].items()}


def assert_score_distribution(model, scores, success_probability, weights):
    """Compare (draws, N, J) ``scores`` with (draws, S, C) success probabilities and (draws, C) weights."""
    is_observed = model.data.scores >= 0
    assert ((scores >= 0) == is_observed).all()
    for item in range(len(model.q.items)):
        survival = success_probability[:, model.q.step_item == item].cumprod(axis=1)
        for score, expected in enumerate(np.einsum("dsc,dc->sd", survival, weights), start=1):
            residuals = (scores[:, is_observed[:, item], item] >= score).mean(axis=1) - expected
            for contrast in (1, expected - expected.mean()):
                assert stats.ttest_1samp(residuals * contrast, 0).pvalue > MIN_P_VALUE


def assert_dims_and_coords(model, draws):
    assert model.spec.parameters.keys() <= draws.keys()
    for name in DIMS.keys() & draws.keys():
        assert draws[name].dims == ("draw", *DIMS[name])
        for dim in model.spec.coords.keys() & set(DIMS[name]):
            assert draws[name][dim].values.tolist() == model.spec.coords[dim]


@pytest.mark.slow
def test_prior_draws_of_a_binary_model_follow_the_stated_prior(data, rules, python_mode):
    priors = cdm.Priors(slip=(2, 5), guess=(2, 3))
    model = create_binary_model(data, rules, priors=priors, structure="pooled")
    draws = sample_prior(model.build(), 400, python_mode)
    assert_dims_and_coords(model, draws)
    guess, slip, probability, proportions = (
        draws[name].values for name in ("guess", "slip", "probability", "proportions")
    )
    assert stats.kstest(slip.ravel(), stats.beta(2, 5).cdf).pvalue > MIN_P_VALUE
    truncated = stats.beta.cdf(guess, 2, 3) / stats.beta.cdf(1 - slip, 2, 3)
    assert stats.kstest(truncated.ravel(), "uniform").pvalue > MIN_P_VALUE
    predecessors = model.measurement.layout.predecessors
    group, column = np.nonzero(predecessors >= 0)
    assert (probability[:, group] >= probability[:, predecessors[group, column]] - 1e-12).all()

    # A Dirichlet's margins are Beta, and this one's mean is the probability of mastering the first attribute.
    intercept, slope, concentration = (draws[name].values for name in ("intercept", "slope", "concentration"))
    ability = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    mean = special.expit(intercept[:, :1] + slope[:, None] * ability).mean(axis=1)
    uniform = stats.beta.cdf(draws["base_rate"][:, 0], concentration * mean, concentration * (1 - mean))
    assert stats.kstest(uniform[concentration > 1], "uniform").pvalue > MIN_P_VALUE
    assert_score_distribution(
        model,
        draws["responses"].values,
        probability[:, model.measurement.latent_groups.index_by_profile.T],
        proportions,
    )


@pytest.mark.slow
def test_prior_draws_of_partial_mastery_follow_the_stated_prior(data, rules, python_mode):
    model = cdm.CAPGDINA(data, rules, priors=cdm.Priors(mu_df=5, mu_scale=0.5, max_sd=1.5))
    draws = sample_prior(model.build(), 400, python_mode)
    assert_dims_and_coords(model, draws)
    sd = np.sqrt(np.diagonal(draws["cov"].values, axis1=1, axis2=2))
    assert sd.max() < 1.5
    assert stats.kstest(draws["mu"][:, 0], stats.t(5, scale=0.5).cdf).pvalue > MIN_P_VALUE
    standardized = (special.ndtri(draws["mastery"].values) - draws["mu"].values[:, None]) / sd[:, None]
    assert stats.kstest(standardized[..., -1].ravel(), "norm").pvalue > MIN_P_VALUE
    success_probability = np.array(
        list(
            map(model.measurement.polynomials.evaluate, draws["probability"].values, draws["mastery"].values)
        )
    )
    assert_score_distribution(
        model, draws["responses"].values, success_probability, np.full((400, 12), 1 / 12)
    )


@pytest.mark.slow
def test_both_prior_draws_of_a_monotone_step_match_scipy():
    model, rng = cdm.GDINA(cdm.Assessment([[1, 0]], [[1, 1, 1], [1, 1, 0]])), np.random.default_rng(0)
    expected = oracle.draw_step("gdina", oracle.enumerate_profiles(3), 20_000, rng)
    kernel_draws = np.array([model.measurement.draw_prior(rng)["probability"] for _ in range(3000)])
    for actual in kernel_draws, pm.draw(model.build()["probability"], 3000, random_seed=1):
        for direction in [*np.eye(8), *np.diff(np.eye(8), axis=0)]:
            samples = ((draws[:, :8] @ direction).round(9) for draws in (actual, expected))
            assert stats.ks_2samp(*samples).pvalue > MIN_P_VALUE


def test_covariances_are_inverse_wishart_below_max_sd():
    rng, scale = np.random.default_rng(0), np.array([2.0, 1.0, 0.5])
    factors = np.array([draw_covariance_factor(rng, scale, 3.5, 2.0) for _ in range(4000)])
    expected = stats.invwishart.rvs(3.5, np.diag(scale), size=8000, random_state=rng)
    expected = expected[np.diagonal(expected, axis1=1, axis2=2).max(axis=1) < 4]
    assert stats.ks_2samp(factors @ factors.mT, expected).pvalue.min() > MIN_P_VALUE


@pytest.mark.parametrize("backend", ["py", pytest.param("NUMBA", marks=pytest.mark.slow)])
def test_a_max_sd_that_rejects_every_covariance_raises(data, backend, python_mode):
    model = cdm.CAPDINA(data, priors=cdm.Priors(max_sd=0.01))
    with pytest.raises(cdm.InputError, match="max_sd"):
        pm.draw(model.build()["cov"], mode=python_mode if backend == "py" else backend, random_seed=1)
    with pytest.raises(cdm.InputError, match="max_sd"):
        model.spec.draw_prior(np.random.default_rng(1))


def test_density_and_gradient_share_one_likelihood_op(data, rules):
    pymc_model = create_binary_model(data, rules).build()
    logp = rewrite_graph(pymc_model.logp(), include=["canonicalize", "stabilize"])
    graph = pytensor.graph.FunctionGraph(outputs=[logp, *pt.grad(logp, pymc_model.value_vars)])
    assert sum(type(node.op).__module__.endswith("mixture") for node in graph.apply_nodes) == 1


def run_extended_workflow(model):
    """Add variables, sample, and check what PyMC computes from the draws."""
    with model.build() as pymc_model:
        offset = pm.Normal("offset", 0, 1)
        pm.Normal(
            "earlier_guess",
            offset + pymc_model["guess"],
            0.1,
            observed=np.full(len(model.rules), 3.0),
            dims="step",
        )
        tree = pm.sample(40, tune=100, chains=1, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(tree, progressbar=False)
        pm.sample_posterior_predictive(tree, extend_inferencedata=True, random_seed=1, progressbar=False)
    posterior = tree["posterior"].to_dataset().isel(chain=0, draw=-1)
    assert 2 < posterior["offset"] < 3.2
    assert tree["log_likelihood"]["responses"].dims == ("chain", "draw", "person")
    assert tree["posterior_predictive"]["responses"].dims == ("chain", "draw", "person", "item")
    assert ((tree["posterior_predictive"]["responses"].values >= 0) == (model.data.scores >= 0)).all()

    outcomes = model.q.compute_outcomes(model.data.scores)[..., None]
    probability = posterior["probability"].values
    if isinstance(model, cdm.GDINA):
        success_probability = probability[model.measurement.latent_groups.index_by_profile.T]
        weights = posterior["proportions"].values
    else:
        success_probability = model.measurement.compute_person_probability(
            probability, posterior["mastery"].values
        )[..., None]
        weights = np.ones(1)
    expected = (
        np.select([outcomes == 1, outcomes == 0], [success_probability, 1 - success_probability], 1).prod(
            axis=1
        )
        @ weights
    )
    np.testing.assert_allclose(tree["log_likelihood"]["responses"][0, -1], np.log(expected), atol=1e-9)
    return pymc_model


@pytest.mark.slow
def test_a_user_extends_a_model_and_runs_the_whole_workflow(data):
    run_extended_workflow(create_binary_model(data, "dina"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("partial", [False, True])
def test_the_whole_workflow_compiles(data, rules, partial):
    binary_model = create_binary_model(data, rules, structure="pooled", priors=cdm.Priors(guess=(2, 3)))
    model = cdm.CAPGDINA(data, rules) if partial else binary_model
    draws = sample_prior(run_extended_workflow(model), 50, None)
    assert_dims_and_coords(model, draws)
    assert np.isfinite(draws["probability"]).all()
