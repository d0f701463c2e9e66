import numpy as np
import pytensor
import pytest
from pytensor.compile.mode import Mode
from scipy import special

import bayescdm as cdm
from bayescdm.inference.mcmc import hmc_transition
from bayescdm.inference.mcmc.hmc_model import HMCModel, StoredPosition
from bayescdm.inference.mcmc.hmc_transition import HMCState
from bayescdm.kernels.hmc.persons import LATENT, WHITENED
from models import cap_dina_regression
from tests import oracle
from tests.inference.test_hmc import Q as ORDERED_Q
from tests.inference.test_hmc import differentiate_density
from tests.mode_cases import estimate_jacobian
from tests.partial_cases import COLUMNS, simulate_data

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")


def create_state(model, rng):
    start = model.draw_start(rng)
    return HMCState(model.data, start + rng.normal(0, 0.2, len(start)), rng)


def get_values(model, state):
    stored = StoredPosition(*(array[None] for array in model.copy_parameters(state.position)))
    return {name: draws[0] for name, draws in model.convert_draws(stored).items()}


@pytest.mark.parametrize("name", COLUMNS)
def test_the_gradient_equals_finite_differences(name):
    rng = np.random.default_rng(1)
    state = create_state(HMCModel(cdm.CAPDINA(simulate_data(ORDERED_Q), **COLUMNS[name])), rng)
    parameters, gradient, persons, _, copulas, _ = state.position
    shape, latent = persons.shape[1:], persons[LATENT].copy()
    state.set_sites(
        rng.exponential(size=shape), rng.normal(size=shape), rng.uniform(0.1, 1, copulas.mu.shape)
    )
    assert persons[LATENT] == pytest.approx(latent, abs=1e-4)
    expected = [differentiate_density(state, parameters, index, 3e-3) for index in range(len(gradient))]
    assert gradient == pytest.approx(expected, abs=0.03, rel=1e-3)


def compute_free_variables(values):
    """Convert to the free variables of the plain model and of ``build()``, with subgroup 1 as the largest."""
    factors, lower = np.linalg.cholesky(values["subgroup_cov"]), np.tril_indices(3, -1)
    sds, bartlett = np.linalg.norm(factors, axis=2), np.linalg.solve(factors[1], factors[[0, 2]])
    probits = values["subgroup_mu"] / np.hypot(1, sds)
    mu = np.average(probits, axis=0, weights=[30, 70, 20]) * np.hypot(1, sds[1])
    deviation = np.linalg.solve(np.linalg.cholesky(0.75**2 + 0.25 * np.eye(3)), (probits - probits.mean(0)).T)
    diagonals, below = 13 * np.diagonal(bartlett, axis1=1, axis2=2) ** 2, bartlett[:, *lower]
    corr_factor = np.linalg.cholesky(values["cluster_corr"])
    remaining_norm = np.sqrt(corr_factor**2 @ np.tri(3))
    return values | {
        "cluster_standard": np.linalg.solve(
            corr_factor, (values["cluster_effect"] / values["cluster_sd"]).T
        ).T,
        **{"mu": mu, "sd": sds[1], "corr_factor": factors[1] / sds[1, :, None], "deviation": deviation},
        **{"diagonal_0": diagonals[0], "diagonal_2": diagonals[1], "lower_0": below[0], "lower_2": below[1]},
        **{"cluster_corr_factor": corr_factor, "common_mu": mu, "common_cov_factor": factors[1]},
        **{"subgroup_bartlett_diagonal": diagonals, "subgroup_bartlett_lower": below * 13**0.5},
        "subgroup_deviation": deviation,
        "cluster_partial_corr": (1 + corr_factor[lower] / remaining_norm[lower]) / 2,
    }


def assert_density_equals_pymc(model, state, build, to_free_variables, z, rng):
    """Compare at three random points, up to a constant and the Jacobian between the parameterizations."""
    with pytensor.config.change_flags(cxx=""):
        built, mode = build(model.model), Mode("py", None)
        variables, transforms = built.free_RVs, built.rvs_to_transforms
        outputs = [transforms[x].forward(x, *x.owner.inputs) if transforms[x] else x + 0 for x in variables]
        unconstrain = pytensor.function(variables, outputs, mode=mode)
        compute_logp = pytensor.function([built.rvs_to_values[x] for x in variables], built.logp(), mode=mode)

    def convert_point(parameters):
        state.position.global_parameters[:] = parameters
        state.update_density()
        values = get_values(model, state)
        free = to_free_variables(values | model.model.measurement.derive_values(values)) | {"z": z}
        return unconstrain(*(free[variable.name] for variable in variables))

    def flatten_point(parameters):
        pairs = zip(variables, convert_point(parameters), strict=True)
        return np.concatenate([value.ravel() for variable, value in pairs if variable.name != "z"])

    differences = []
    for parameters in (model.draw_start(rng) + rng.normal(0, 0.2, len(model.initial_sds)) for _ in range(3)):
        log_jacobian = np.linalg.slogdet(estimate_jacobian(flatten_point, parameters)).logabsdet
        differences.append(compute_logp(*convert_point(parameters)) + log_jacobian - state.log_density)
    assert np.ptp(differences) < 3e-3


def build_plain_model(model):
    rows = model.structural.rows
    columns = (column[rows.row_index] for column in (rows.subgroup, rows.terms, rows.cluster))
    return cap_dina_regression.build(model.data.scores, ORDERED_Q, *columns)


@pytest.mark.parametrize(
    "build", [build_plain_model, pytest.param(cdm.CAPDINA.build, marks=pytest.mark.slow)]
)
def test_the_density_is_that_of_pymc_times_a_jacobian(build):
    """Without sites, the whitened parameters are PyMC's ``z``."""
    model = HMCModel(cdm.CAPDINA(simulate_data(ORDERED_Q), **COLUMNS["all"]))
    rng = np.random.default_rng(1)
    state = create_state(model, rng)
    z = state.position.persons[WHITENED].mT.reshape(-1, 3)[model.lane_index].astype(float)
    assert_density_equals_pymc(model, state, build, compute_free_variables, z, rng)


@pytest.mark.slow
def test_without_responses_the_chains_sample_the_prior(monkeypatch):
    monkeypatch.setattr(hmc_transition, "_MAX_ADDED_DENSE", 8)  # the effects have a diagonal mass matrix
    data, rng = simulate_data(), np.random.default_rng(1)
    blank = cdm.Assessment.from_scores(np.full_like(data.scores, -1), data.q, person_data=data.person_data)
    priors = cdm.Priors(mu_df=9, cov_df=9, cov_scale=7, coefficient_sd=0.5, cluster_sd=0.4)
    model = cdm.CAPDINA(blank, priors=priors, **COLUMNS["all"])
    chains = model.sample(400, random_seed=1).estimates.chain_values
    draws = [model.structural.draw_prior(rng) for _ in range(3000)]
    for name in draws[0]:
        expected, actual = np.array([draw[name] for draw in draws]), chains[name]
        if name == "cluster_corr":
            expected, actual = expected[:, 0, 1:], actual[..., 0, 1:]
        for transform in np.tanh, lambda x: np.tanh(x) ** 2:
            weights = np.full(len(draws), 1 / len(draws))
            assert oracle.compute_max_z_score(transform(actual), transform(expected), weights) < 4.5, name


@pytest.mark.slow
def test_stored_mastery_has_the_scores_of_each_persons_own_prior():
    model = cdm.CAPDINA(simulate_data(), priors=cdm.Priors(max_sd=2), **COLUMNS["all"])
    fit = model.sample(200, tune=150, random_seed=1, keep_mastery=True)
    means = fit.estimates.person_values["mastery"].mean(axis=(0, 1))
    assert np.abs(means - fit.persons(conditional=True)[["a", "b"]]).to_numpy().mean() < 0.015
    assert np.abs(means - fit.persons()[["a", "b"]]).to_numpy().mean() > 0.05


@pytest.mark.slow
def test_subgroups_and_coefficients_are_recovered():
    data = simulate_data(np.tile(np.eye(2, dtype=int), (8, 1)), (500, 1000, 500))
    fit = cdm.CAPDINA(data, **COLUMNS["all"]).sample(random_seed=1)
    rates = special.ndtr(0.7 * (np.arange(3) - 0.5) / np.sqrt(2 + 2 * 0.49))
    assert fit.converged
    for name, expected in {"subgroup_base_rate": rates[:, None], "coefficient": [[0.7], [0]]}.items():
        draws = fit.estimates.values[name]
        assert np.abs((draws.mean(axis=0) - expected) / draws.std(axis=0)).max() < 3.5, name
