from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.scoring.partial_mastery import PartialMasteryScorer
from tests.partial_cases import COLUMNS, simulate_data

PRIORS = cdm.Priors(mu_df=9, mu_scale=0.6, cov_df=7, cov_scale=5, coefficient_sd=0.4, cluster_sd=0.4)


@pytest.fixture(params=COLUMNS)
def model(request):
    return cdm.CAPDINA(simulate_data(weights="weight"), priors=PRIORS, **COLUMNS[request.param])


def draw_values(model, seed=1):
    return model.spec.add_derived_values(model.spec.draw_prior(np.random.default_rng(seed)))


def describe_persons(model, values):
    """Return each person's mean and covariance, from the columns of ``person_data``."""
    frame, weights, coords = model.data.person_data, model.data.weights, model.spec.coords
    if "subgroup" in coords:
        index = frame["region"].map(coords["subgroup"].index).to_numpy()
        mean, cov = values["subgroup_mu"][index], values["subgroup_cov"][index]
    else:
        mean, cov = np.tile(values["baseline_mu"], (len(frame), 1)), [values["baseline_cov"]] * len(frame)
    if "term" in coords:
        terms = np.column_stack([frame["age"], frame["track"] == "science"])
        terms -= np.average(terms, axis=0, weights=weights)
        terms[:, 0] /= np.average(terms[:, 0] ** 2, weights=weights) ** 0.5
        mean = mean + terms @ values["coefficient"]
    if "cluster" in coords:
        mean = mean + values["cluster_effect"][frame["school"].map(coords["cluster"].index)]
    return mean, np.array(cov)


def compute_rates(mean, cov):
    return special.ndtr(mean / np.sqrt(1 + np.diagonal(cov, axis1=1, axis2=2)))


def test_the_population_parameters_average_over_the_weighted_persons(model):
    values, weights = draw_values(model), model.data.weights / model.data.weights.sum()
    mean, cov = describe_persons(model, values)
    assert values["mu"] == pytest.approx(weights @ mean)
    expected = np.cov(mean.T, aweights=weights, ddof=0) + np.tensordot(weights, cov, 1)
    assert values["cov"] == pytest.approx(expected)
    assert values["corr"][0, 1] == pytest.approx(expected[0, 1] / np.diagonal(expected).prod() ** 0.5)
    rates = compute_rates(mean, cov)
    assert values["base_rate"] == pytest.approx(weights @ rates, abs=1e-6)
    for dim, column in {"subgroup": "region", "cluster": "school"}.items():
        for index, level in enumerate(model.spec.coords.get(dim, ())):
            expected = np.average(rates, axis=0, weights=weights * (model.data.person_data[column] == level))
            assert values[f"{dim}_base_rate"][index] == pytest.approx(expected, abs=1e-6)
    if "coefficient" in values:
        expected = weights @ compute_rates(mean + values["coefficient"][0] / 2, cov)
        assert values["adjusted_base_rate"][1] == pytest.approx(expected, abs=1e-6)


def integrate_on_own_nodes(model, values):
    """Return each person's log-likelihood, by Gauss-Hermite quadrature around their own mean."""
    points, weights = np.polynomial.hermite_e.hermegauss(40)
    nodes, weights = np.stack(np.meshgrid(points, points)).reshape(2, -1), np.outer(weights, weights).ravel()
    mean, cov = describe_persons(model, values)
    mastery = special.ndtr(mean[..., None] + np.linalg.cholesky(cov) @ nodes)
    eta = np.where(model.q.required[..., None], mastery[:, None], 1).prod(axis=2)
    success = values["guess"][:, None] + (1 - values["slip"] - values["guess"])[:, None] * eta
    likelihoods = np.where(model.data.scores[..., None], success, 1 - success).prod(axis=1)
    return np.log(likelihoods @ weights / weights.sum())


@pytest.mark.parametrize("is_singular", [False, True])
def test_shared_nodes_give_the_likelihood_under_each_persons_own_prior(model, is_singular):
    values, encoded = draw_values(model), model.encoded
    if is_singular:  # as at a mode
        cov = model.structural.get_copies(values, "cov")
        cov[0] = 1 + 1e-9 * np.eye(2)
        values = model.spec.add_derived_values({k: x for k, x in values.items() if k != "base_rate"})
    actual = model.compute_mixture(values, 8192).compute_log_likelihoods(encoded.patterns)
    error = actual[encoded.pattern_index] - integrate_on_own_nodes(model, values)
    assert np.abs(error).max() < (0.03 if is_singular else 0.005)


def test_simulated_mastery_has_each_persons_distribution(model):
    values, rng = draw_values(model), np.random.default_rng(1)
    mastery = model.structural.draw_attributes(values, np.tile(model.prior_index, 100), rng)
    mean, cov = describe_persons(model, values)
    residuals = special.ndtri(mastery).reshape(100, -1, 2) - mean
    standard = np.linalg.solve(np.linalg.cholesky(cov), residuals[..., None]).reshape(-1, 2)
    assert standard.T @ standard / len(standard) == pytest.approx(np.eye(2), abs=0.05)


def test_the_log_prior_of_the_subgroups_is_the_density_of_its_formula():
    structural = cdm.CAPDINA(simulate_data(), subgroup="region", priors=PRIORS).structural
    rng, differences = np.random.default_rng(1), []
    contrasts = np.kron([[1, -1, 0], [0, -1, 1]], np.eye(2))
    deviation_cov = np.kron(np.eye(3), 0.45**2 + 0.3**2 * np.eye(2))
    for values in (structural.draw_prior(rng) for _ in range(4)):
        cov = values["subgroup_cov"]
        scales = np.sqrt(1 + np.diagonal(cov, axis1=1, axis2=2))
        probits = values["subgroup_mu"] / scales
        expected = (
            stats.invwishart(7, 5 * np.eye(2)).logpdf(cov[1])
            + sum(stats.wishart(12, cov[1] / 12).logpdf(cov[index]) for index in (0, 2))
            + stats.multivariate_t(shape=0.36 * np.eye(2), df=9).logpdf(
                np.average(probits, axis=0, weights=[30, 70, 20]) * scales[1]
            )
            + stats.multivariate_normal(cov=contrasts @ deviation_cov @ contrasts.T).logpdf(
                contrasts @ probits.ravel()
            )
            - np.log(scales[[0, 2]]).sum()
        )
        actual = structural.compute_log_priors({name: x[None] for name, x in values.items()})
        differences.append(sum(actual.values())[0] - expected)
    assert np.ptp(differences) < 1e-6


@pytest.fixture
def fit(monkeypatch):
    """Draws from the prior, which are enough for scoring and saving."""
    monkeypatch.setattr(PartialMasteryScorer, "n_draws", 8)
    model, rng = cdm.CAPDINA(simulate_data(), priors=PRIORS, **COLUMNS["all"]), np.random.default_rng(1)
    draws = [model.spec.draw_prior(rng) for _ in range(8)]
    records = {name: np.array([draw[name] for draw in draws])[None] for name in draws[0]}
    return cdm.Posterior(Draws.from_records(model, records, sampler="hmc", seed=1, tune=0))


def test_equal_answers_get_equal_scores_unless_conditional(fit):
    patterns = fit.model.data.scores @ [1, 2, 4, 8]
    assert (fit.persons().groupby(patterns)["a"].nunique() == 1).all()
    assert fit.persons(conditional=True).groupby(patterns)["a"].std().median() > 0.01


def test_a_conditional_support_does_not_depend_on_the_other_persons(fit):
    structural, values = fit.model.structural, fit.estimates.get_draw(0)
    selected = replace(structural, rows=structural.rows.select_rows(np.array([3, 110])))
    expected = structural.compute_support(values, 64, 0).class_priors[[3, 110]]
    assert selected.compute_support(values, 64, 0).class_priors == pytest.approx(expected)


@pytest.mark.parametrize("responses", [True, False])
def test_a_saved_fit_gives_the_same_tables_and_scores(fit, responses, tmp_path):
    fit.save(tmp_path / "fit.nc", responses=responses)
    loaded = cdm.load(tmp_path / "fit.nc")
    assert loaded.distribution().equals(fit.distribution())
    assert loaded.base_rates().equals(fit.base_rates())
    for conditional in False, True:
        scores = loaded.score(fit.model.data, conditional=conditional)
        assert scores["b"].to_numpy() == pytest.approx(fit.persons(conditional=conditional)["b"].to_numpy())
