"""Partial mastery over occasions, against finite differences, plain PyMC and Gauss-Hermite quadrature."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from bayescdm.comparison.pointwise import compute_pointwise_log_likelihood
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.mcmc.hmc_occasions import OccasionHMCModel
from bayescdm.kernels.hmc.persons import LATENT, WHITENED
from bayescdm.results.posterior import Posterior
from models import cap_dina_growth
from tests import oracle
from tests.growth.test_paths import create_panel
from tests.inference.test_conditional_hmc import assert_density_equals_pymc, create_state
from tests.inference.test_hmc import differentiate_density

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

Q = np.array([[1, 0], [1, 0], [0, 1], [1, 1]])  # the kernels of HMC keep this order of attributes


def select_rows(data, is_kept):
    return cdm.Assessment.from_scores(
        data.scores[is_kept],
        data.q,
        data.persons[is_kept],
        person_data=data.person_data[is_kept].reset_index(drop=True),
        occasions=data.occasions,
    )


def simulate_panel(q, n_persons, seed=1, **keywords):
    """Three occasions with a covariate. A fifth of the later rows are missing."""
    rng = np.random.default_rng(seed)
    keywords |= {"person_data": pd.DataFrame({"x": rng.normal(size=n_persons)}), "covariates": ["x"]}
    data, truth = cdm.simulate(q, partial_mastery=True, occasions=3, random_seed=seed, **keywords)
    return select_rows(data, (rng.random(data.n_rows) < 0.8) | (data.panel.occasion_index == 0)), truth


def test_the_gradient_equals_finite_differences():
    rng = np.random.default_rng(1)
    state = create_state(OccasionHMCModel(cdm.CAPGDINA(create_panel(2, 3, 70, rng), covariates=["x"])), rng)
    parameters, gradient, persons, _, copulas, _ = state.position
    shape, latent = persons.shape[1:], persons[LATENT].copy()
    state.set_sites(
        rng.exponential(size=shape), rng.normal(size=shape), rng.uniform(0.1, 1, copulas.mu.shape)
    )
    assert persons[LATENT] == pytest.approx(latent, abs=1e-4)
    expected = [differentiate_density(state, parameters, index, 3e-3) for index in range(len(gradient))]
    assert gradient == pytest.approx(expected, abs=0.03, rel=1e-3)
    for index in itertools.product(range(shape[0]), range(2), [3]):
        expected = differentiate_density(state, persons[WHITENED], index, 2e-2)
        assert persons[WHITENED + 1][index] == pytest.approx(expected, abs=0.02)


def compute_free_variables(values):
    """Convert to the free variables of the plain model and of ``build()``."""
    sd = values["sd"]
    factors = sd[..., None] * np.linalg.cholesky(values["innovation_corr"])
    bartlett, probits = np.linalg.solve(factors[0], factors[1:]), values["mu"] / np.hypot(1, sd)
    mu = probits.mean(axis=0) * np.hypot(1, sd[0])
    deviation = np.linalg.solve(np.linalg.cholesky(0.75**2 + 0.25 * np.eye(2)), (probits - probits.mean(0)).T)
    diagonals, below = 12 * np.diagonal(bartlett, axis1=1, axis2=2) ** 2, bartlett[:, 1, :1]
    return values | {
        **{"mu": mu, "sd": sd[0], "corr_factor": factors[0] / sd[0, :, None], "deviation": deviation},
        **{"diagonal_1": diagonals[0], "diagonal_2": diagonals[1], "lower_1": below[0], "lower_2": below[1]},
        **{"common_mu": mu, "common_cov_factor": factors[0], "occasion_deviation": deviation},
        **{"occasion_bartlett_diagonal": diagonals, "occasion_bartlett_lower": below * 12**0.5},
    }


def build_plain_model(model):
    (panel, terms, term_index), scores = model.structural.persons, model.data.scores
    rows = panel.row_index.T
    responses = np.where(rows[..., None] < 0, -1, scores[rows])
    return cap_dina_growth.build(responses, Q, terms[term_index].swapaxes(0, 1))


@pytest.mark.parametrize(
    "build", [build_plain_model, pytest.param(cdm.CAPDINA.build, marks=pytest.mark.slow)]
)
def test_the_density_is_that_of_pymc_times_a_jacobian(build):
    """Without sites, the whitened parameters are PyMC's ``z``."""
    model = OccasionHMCModel(cdm.CAPDINA(simulate_panel(Q, 70)[0], covariates=["x"]))
    rng = np.random.default_rng(1)
    state, first_rows = create_state(model, rng), model.model.data.panel.row_index[:, 0]
    z = state.position.persons[WHITENED].mT.reshape(3, -1, 2)[:, model.lane_index[first_rows]].astype(float)
    assert_density_equals_pymc(model, state, build, compute_free_variables, z, rng)


def integrate_paths(model, values, n_nodes):
    """Return the (N, nodes, T, K) mastery, the nodes' weights, and the (N, nodes) likelihoods."""
    data, (n_occasions, size), (_, terms, term_index) = (
        model.data,
        values["mu"].shape,
        model.structural.persons,
    )
    points, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    grid = np.indices([n_nodes] * n_occasions * size).reshape(n_occasions, size, -1)
    latent = np.linalg.cholesky(values["innovation_corr"]) @ points[grid]
    for t, autocorrelation in enumerate(values["autocorrelation"][..., None]):
        latent[t + 1] = autocorrelation * latent[t] + np.sqrt(1 - autocorrelation**2) * latent[t + 1]
    means = values["mu"] + terms[term_index] * values["coefficient"][:, 0]
    mastery = special.ndtr(means[:, None] + values["sd"] * latent.transpose(2, 0, 1))
    likelihood, outcomes = np.ones(mastery.shape[:2]), data.q.compute_outcomes(data.scores)
    for row_outcomes, person, t in zip(outcomes, *data.panel[2:], strict=True):
        for outcome, required, (rows, profiles) in zip(
            row_outcomes, data.q.required, model.measurement.latent_groups, strict=False
        ):
            degrees = mastery[person, :, t][:, None, required]
            success = np.where(profiles, degrees, 1 - degrees).prod(axis=2) @ values["probability"][rows]
            likelihood[person] *= 1 if outcome < 0 else success if outcome else 1 - success
    return mastery, (weights / weights.sum())[grid].prod(axis=(0, 1)), likelihood


def create_fit(model, points):
    records = {name: np.array([[point[name] for point in points]]) for name in points[0]}
    return Posterior(Draws.from_records(model, records, sampler="hmc", seed=0, tune=0))


@pytest.mark.parametrize(("shape", "n_nodes"), [((1, 3), 30), ((2, 2), 12)])
def test_likelihoods_scores_and_rates_equal_quadrature(shape, n_nodes):
    rng, priors = np.random.default_rng(3), cdm.Priors(mu_df=20, cov_df=20, cov_scale=20, coefficient_sd=0.5)
    data = create_panel(*shape, 6, rng)
    model, panel, attributes = (
        cdm.CAPGDINA(data, covariates=["x"], priors=priors),
        data.panel,
        data.q.attributes,
    )
    values = model.spec.draw_prior(rng)
    values["probability"] = cdm.simulate(data.q, 1, rules="gdina", random_seed=1)[1].values["probability"]
    points = [
        values | {name: values[name] * rng.uniform(0.85, 1) for name in values.keys() - {"innovation_corr"}}
    ] * 2
    points += [values] * 2
    actual = compute_pointwise_log_likelihood(create_fit(model, points).estimates)
    for index in 0, -1:
        mastery, weights, likelihood = integrate_paths(model, points[index], n_nodes)
        np.testing.assert_allclose(actual[index], np.log(likelihood @ weights), atol=0.015)

    fit, posterior = create_fit(model, [values] * 4), likelihood * weights / (likelihood @ weights)[:, None]
    means = np.einsum("nc,nctk->ntk", posterior, mastery)[*panel[2:]]
    np.testing.assert_allclose(fit.persons(conditional=True)[list(attributes)], means, atol=0.01)
    np.testing.assert_allclose(fit.mastery(conditional=True)["mean"], means.ravel(), atol=0.01)
    rates = np.tensordot(weights, mastery.mean(axis=0), 1)
    np.testing.assert_allclose(fit.base_rates()["estimate"], rates.ravel(), atol=1e-3)
    probits = special.ndtri(mastery).clip(-9, 9).reshape(-1, shape[1], shape[0])
    cov = np.cov(probits[:, -1].T, aweights=np.tile(weights, len(mastery)), bias=True)
    np.testing.assert_allclose(fit.estimates.values["cov"][0, -1], cov, atol=1e-3)


def test_learning_predictions_and_plausible_values_equal_rejection_sampling():
    keywords = {"occasions": 3, "mu": [-0.5, 0, 0.4], "cov": [[2, 1], [1, 1]], "autocorrelation": [0.8, 0.4]}
    population, truth = cdm.simulate(Q[1:3], 200_000, random_seed=1, **keywords)
    scores = population.scores.reshape(-1, 3, 2)
    is_match = (scores[:, 0] == [0, 1]).all(axis=1) & (scores[:, 2] == [1, 0]).all(axis=1)
    accepted = truth.mastery.to_numpy().reshape(-1, 3, 2)[is_match][:, [0, 2]]
    rows = (3 * np.flatnonzero(is_match)[:300, None] + [0, 2]).ravel()  # everyone misses the second occasion
    data = select_rows(population, np.isin(np.arange(population.n_rows), rows))
    fit = create_fit(
        cdm.CAPDINA(select_rows(population, np.arange(population.n_rows) < 9)), [truth.values] * 4
    )
    person = select_rows(data, np.arange(data.n_rows) < 2)

    earlier, later = accepted.swapaxes(0, 1) > 0.6
    learning = fit.learning(person, cutoff=0.6)
    np.testing.assert_allclose(learning["learned"], (later & ~earlier).mean(axis=0), atol=0.03)
    np.testing.assert_allclose(learning["forgotten"], (earlier & ~later).mean(axis=0), atol=0.03)
    np.testing.assert_allclose(fit.predict(person), 0.1 + 0.8 * accepted.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(
        fit.mastery(person)["upper"], np.quantile(accepted, 0.975, axis=0).ravel(), atol=0.03
    )
    draws = create_fit(cdm.CAPDINA(data), [truth.values] * 4).plausible_values(3, random_seed=1)
    expected = np.cov(accepted.reshape(-1, 4).T)
    np.testing.assert_allclose(np.cov(draws.to_numpy().reshape(-1, 4).T), expected, atol=0.012)


def test_a_fit_recovers_growth_and_scores_equal_its_sampled_mastery():
    q = np.tile(Q[:, ::-1], (4, 1))
    data, truth = simulate_panel(q, 300, autocorrelation=[0.9, 0.2], coefficients={"x": [0.8, 0]})
    model = cdm.CAPDINA(data, covariates=["x"], dif=[data.q.items[0]])
    fit = model.sample(100, tune=150, chains=2, random_seed=1, keep_mastery=True)
    for name in "base_rate", "autocorrelation", "coefficient":
        draws = fit.estimates.values[name]
        assert (np.abs(draws.mean(axis=0) - truth.values[name]) < 4 * draws.std(axis=0)).all(), name
    some = select_rows(data, data.panel.person_index < 10)
    scores = fit.score(some, conditional=True)
    sampled = fit.idata.posterior["mastery"].mean(["chain", "draw"])[: some.n_rows]
    assert np.abs(scores[list(data.q.attributes)].to_numpy() - sampled.to_numpy()).mean() < 0.02


def test_a_fit_without_responses_scores_each_person_alike(tmp_path):
    data, _ = simulate_panel(Q, 12)
    fit = cdm.CAPDINA(data, covariates=["x"]).sample(10, tune=10, chains=1, random_seed=1)
    fit.save(tmp_path / "fit.nc", responses=False)
    loaded = cdm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.growth(), fit.growth())
    fewer = select_rows(data, data.panel.person_index < 3)
    pd.testing.assert_frame_equal(loaded.score(fewer), fit.persons().iloc[: fewer.n_rows])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"occasions": 13}, "13 occasions .* limit is 12"),
        ({"q": np.eye(9, dtype=int)}, "9 attributes .* limit is 8"),
        ({"learning": 0.2}, "learning= does not apply"),
        ({"mu": [0, 1, 2]}, "an entry for each of 1, 2"),
        ({"mu": {"1": 0, "3": 1}}, "an entry for each of 1, 2"),
        ({"autocorrelation": 1.5}, "from -1 to 1"),
        ({"partial_mastery": False, "autocorrelation": 0.5}, "autocorrelation= does not apply"),
    ],
)
def test_invalid_simulations_are_rejected(keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.simulate(**{"q": Q, "n_persons": 5, "partial_mastery": True, "occasions": 2} | keywords)


def test_a_mode_and_a_test_of_drift_are_refused():
    data, truth = simulate_panel(Q, 10)
    model = cdm.CAPDINA(data, covariates=["x"])
    with pytest.raises(cdm.InputError, match="Sample the posterior"):
        model.find_mode()
    with pytest.raises(cdm.InputError, match="partial mastery over occasions has none"):
        cdm.detect_dif(create_fit(model, [truth.values] * 4))


@pytest.mark.slow
def test_without_responses_the_chains_sample_the_prior():
    data, rng = simulate_panel(Q, 60)[0], np.random.default_rng(1)
    blank = cdm.Assessment.from_scores(
        np.full_like(data.scores, -1),
        data.q,
        data.persons,
        person_data=data.person_data,
        occasions=data.occasions,
    )
    model = cdm.CAPDINA(blank, priors=cdm.Priors(mu_df=9, cov_df=9, cov_scale=7), covariates=["x"])
    chains = model.sample(400, random_seed=1).estimates.chain_values
    draws = [model.structural.draw_prior(rng) for _ in range(3000)]
    for name in draws[0]:
        expected, actual = np.array([draw[name] for draw in draws]), chains[name]
        if name == "innovation_corr":
            expected, actual = expected[..., 0, 1], actual[..., 0, 1]
        for transform in np.tanh, lambda x: np.tanh(x) ** 2:
            weights = np.full(len(draws), 1 / len(draws))
            assert oracle.compute_max_z_score(transform(actual), transform(expected), weights) < 4.5, name


@pytest.mark.slow
def test_nuts_equals_hmc():
    data, _ = simulate_panel(np.tile(Q[:, ::-1], (3, 1)), 100)
    model = cdm.CAPDINA(data, covariates=["x"], priors=cdm.Priors(max_sd=3))
    hmc, nuts = (model.sample(500, sampler=name, random_seed=1).estimates.values for name in ("hmc", "nuts"))
    for name, draws in hmc.items():
        difference = np.abs(draws.mean(axis=0) - nuts[name].mean(axis=0))
        assert (difference <= 0.25 * draws.std(axis=0) + 1e-9).all(), name
