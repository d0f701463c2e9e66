from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescdm as cdm
from bayescdm.inference.mcmc.adaptation import SiteEstimator
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.mcmc.hmc import HMCChain
from bayescdm.inference.mcmc.hmc_model import HMCModel, rank_attributes
from bayescdm.inference.mcmc.hmc_transition import HMCState
from bayescdm.kernels.hmc.copula import constrain_copula, propagate_copula_gradient
from bayescdm.kernels.hmc.persons import D_LATENT, D_LIKELIHOOD, D_WHITENED, LATENT, WHITENED
from bayescdm.kernels.steps.transforms import constrain_steps, propagate_step_gradient
from tests import oracle
from tests.mode_cases import REFERENCE_DIRECTORY, estimate_jacobian, load_dataset

Q = np.array([[1, 0, 0], [0, 1, 1], [1, 1, 1], [1, 1, 0], [1, 1, 1], [1, 0, 1], [1, 1, 1]])
MIXED_RULES = ["dina", "dino", "gdina", "acdm", "llm", "rrum", "dina"]
N_COPULA_PARAMETERS = 9  # 3 means and the 6 entries of a Cholesky factor

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")


def interpolate_probability(probability, mastery):
    """Map (..., groups) ``probability`` and (..., persons, required) ``mastery`` to (..., persons)."""
    profiles = oracle.enumerate_profiles(mastery.shape[-1])
    membership = np.where(profiles, mastery[..., None, :], 1 - mastery[..., None, :]).prod(axis=-1)
    return (membership * probability[..., None, :]).sum(axis=-1)


def arrange_by_person(blocks):
    """Convert (blocks, K, L) values to (padded persons, K)."""
    return blocks.mT.reshape(-1, blocks.shape[1]).astype(float)


@pytest.fixture(params=[True, False], ids=["monotone", "unconstrained"])
def case(request):
    """A model, its density data, and a state with random parameters and sites."""
    rng = np.random.default_rng(1)
    scores = np.where(rng.random((150, len(Q))) < 0.2, np.nan, rng.integers(2, size=(150, len(Q))))
    scores[:100, 1] = np.nan  # some blocks skip this step
    priors = cdm.Priors(guess=(2, 5), slip=(2, 3), group=(2, 2), shares=2, mu_df=3, cov_scale=2)
    model = cdm.CAPGDINA(cdm.Assessment(scores, Q), MIXED_RULES, priors=priors, monotone=request.param)
    data = HMCModel(model).data
    state = HMCState(data, rng.normal(0, 0.5, N_COPULA_PARAMETERS + model.measurement.n_parameters), rng)
    shape = state.position.persons.shape[1:]
    sites = rng.exponential(size=shape), rng.normal(size=shape), np.array([[0.1, 0.3, 1]])
    state.set_sites(*sites)
    return SimpleNamespace(model=model, data=data, state=state, sites=sites)


def differentiate_density(state, parameters, index, step):
    """Estimate the derivative in ``parameters[index]``, an entry of the state's position."""
    value, log_densities = parameters[index], []
    for offset in step, -step, 0:
        parameters[index] = value + offset
        state.update_density()
        log_densities.append(state.log_density)
    return (log_densities[0] - log_densities[1]) / (2 * step)


def test_the_gradient_equals_finite_differences(case):
    state, (global_parameters, global_gradient, persons, *_) = case.state, case.state.position
    expected = [differentiate_density(state, global_parameters, i, 3e-3) for i in range(len(global_gradient))]
    assert global_gradient == pytest.approx(expected, abs=0.03, rel=1e-3)
    indices = list(np.ndindex(persons.shape[1:]))[::17]
    expected = [differentiate_density(state, persons[WHITENED], index, 3e-3) for index in indices]
    assert persons[D_WHITENED].ravel()[::17] == pytest.approx(expected, abs=0.02, rel=1e-3)


def test_changing_the_sites_keeps_every_mastery(case):
    expected, (precision, shift, half_weight_offset) = case.state.position.persons[LATENT].copy(), case.sites
    case.state.set_sites(5 * precision, -shift, 2 * half_weight_offset)
    assert case.state.position.persons[LATENT] == pytest.approx(expected, abs=1e-4)


def test_the_sites_of_a_gaussian_likelihood_are_estimated_exactly(case):
    position, (precision, shift, _) = case.state.position, case.sites
    estimator, rng = SiteEstimator(position), np.random.default_rng(1)
    for _ in range(100):
        latent = rng.normal(shift / (1 + precision), (1 + precision) ** -0.5)
        d_likelihood = shift - precision * latent
        position.persons[[LATENT, D_LIKELIHOOD, D_LATENT]] = latent, d_likelihood, d_likelihood - latent
        estimator.add_draw(position)
    assert np.array(estimator.estimate_sites()[:2]) == pytest.approx(np.array([precision, shift]), abs=1e-3)


def test_the_increments_have_the_gradient_and_the_density_of_a_multivariate_t():
    layout = cdm.CAPGDINA(cdm.Assessment([[1, 0]], [[1] * 4, [1, 1, 0, 0]])).measurement.layout
    rng, profiles = np.random.default_rng(1), oracle.enumerate_profiles(4)
    logits, d_probability = rng.normal(size=20), rng.normal(size=20)

    def evaluate_objective(logits):
        constrained, d_logits = constrain_steps(layout, logits), np.empty(20)
        log_prior = propagate_step_gradient(layout, constrained, d_probability, d_logits)
        value = log_prior + d_probability @ constrained.probability
        return SimpleNamespace(value=value, gradient=d_logits, log_prior=log_prior, steps=constrained)

    result = evaluate_objective(logits)
    assert result.gradient == pytest.approx(
        estimate_jacobian(lambda x: evaluate_objective(x).value, logits), abs=1e-5
    )
    expected = oracle.accumulate_increments(profiles, logits[None, 2:16])[0]
    assert result.steps.normalized_effect[:16] == pytest.approx(expected)
    saturating = np.r_[logits[:2], rng.normal(0, 60, 14), logits[16:]]  # increments that round to 0 and 1
    log_density = oracle.create_increment_prior(profiles).logpdf([saturating[2:16], logits[2:16]])
    assert evaluate_objective(saturating).log_prior - result.log_prior == pytest.approx(
        -np.diff(log_density)[0]
    )


def test_the_density_is_the_formula_times_the_jacobian_of_the_transport_map(case):
    model, state, position = case.model, case.state, case.state.position
    outcomes = model.encoded.outcomes[np.sort(model.encoded.pattern_index)]
    copula_vector, step_vector = np.split(position.global_parameters, [N_COPULA_PARAMETERS])

    def estimate_log_jacobian():
        """The map is linear and triangular, so unit steps give the diagonal of its Jacobian."""
        latent, log_jacobian = position.persons[LATENT].copy(), 0
        for k in range(3):
            position.persons[WHITENED, :, k] += 1
            state.update_density()
            log_jacobian += np.log((position.persons[LATENT] - latent)[:, k], dtype=float).sum()
            position.persons[WHITENED, :, k] -= 1
        return log_jacobian

    def evaluate_formula():
        mu, factor = constrain_copula(case.data.prior, copula_vector)
        sd, latent = np.linalg.norm(factor, axis=1), arrange_by_person(position.persons[LATENT])
        mastery = special.ndtr(mu + sd * latent)[: len(outcomes), rank_attributes(model)]
        probability = constrain_steps(case.data.layout, step_vector).probability
        steps = zip(model.measurement.latent_groups, model.q.required, strict=True)
        p = np.column_stack(
            [interpolate_probability(probability[rows], mastery[:, row]) for (rows, _), row in steps]
        )
        return (
            np.log(np.where(outcomes == 1, p, 1 - p))[outcomes >= 0].sum()
            + stats.multivariate_normal(cov=factor @ factor.T / np.outer(sd, sd)).logpdf(latent).sum()
            + propagate_copula_gradient(
                case.data.prior, copula_vector, mu, factor, np.zeros(3), np.zeros((3, 3))
            )[0]
            + estimate_log_jacobian()
        )

    differences, rng = [], np.random.default_rng(2)
    for _ in range(3):
        copula_vector[:] = rng.normal(0, 0.7, N_COPULA_PARAMETERS)
        position.persons[WHITENED] = rng.normal(size=position.persons.shape[1:])
        state.update_density()
        differences.append(state.log_density - evaluate_formula())
    assert np.ptp(differences) < 3e-3


def test_a_small_problem_gives_the_exact_posterior():
    rng, n_draws, q = np.random.default_rng(1), 200_000, Q[:4, ::-1].astype(bool)  # reordered for the kernels
    scores = np.array([[1, 1, 1, 1], [0, 0, 0, np.nan], [1, 0, 0, 1], [1, 1, 1, 1]])
    shapes = {"guess": (1, 3), "slip": (1.5, 4)}
    cov = stats.invwishart(4, np.eye(3)).rvs(n_draws, rng)
    cov = cov[np.diagonal(cov, axis1=1, axis2=2).max(axis=1) < 4]
    mu = stats.multivariate_t(np.zeros(3), df=8).rvs(len(cov), rng)
    mastery = special.ndtr(mu[:, None] + rng.normal(size=(len(cov), 4, 3)) @ np.linalg.cholesky(cov).mT)
    steps = [
        oracle.draw_step(rule, oracle.enumerate_profiles(row.sum()), len(cov), rng, **shapes)
        for rule, row in zip(MIXED_RULES, q, strict=False)
    ]
    p = np.stack(
        [interpolate_probability(step, mastery[..., row]) for step, row in zip(steps, q, strict=True)],
        axis=-1,
    )
    weights = np.where(np.isnan(scores), 1, np.where(scores == 1, p, 1 - p)).prod(axis=(1, 2))

    rules = {f"I{index}": rule for index, rule in enumerate(MIXED_RULES[:4], 1)}
    priors = cdm.Priors(**shapes, mu_df=8, cov_df=4, max_sd=2)
    model = cdm.CAPGDINA(cdm.Assessment(scores, q), rules, priors=priors)
    draws = model.sample(2000, random_seed=1, keep_mastery=True).estimates
    chains = draws.chain_values | draws.person_values
    for name, expected in {"mu": mu, "cov": cov, "probability": np.hstack(steps), "mastery": mastery}.items():
        assert oracle.compute_max_z_score(chains[name], expected, weights / weights.sum()) < 4.5, name


@pytest.mark.slow
def test_mixed_rules_with_partial_credit_are_recovered():
    required = np.vstack([np.eye(3)] * 6 + [Q[[1, 3, 5]]] * 2)
    q = pd.DataFrame(required, columns=list("abc"))
    q.insert(0, "item", np.tile(np.arange(12), 2))
    q.insert(1, "step", np.repeat([1, 2], 12))
    rules = {(str(6 + index), 2): rule for index, rule in enumerate(MIXED_RULES[:6])}
    cov = 0.5 + 1.5 * np.eye(3)
    data, truth = cdm.simulate(q, 2000, rules=rules, mu=[-0.3, 0, 0.3], cov=cov, random_seed=1)
    fit = cdm.CAPGDINA(data, rules).sample(random_seed=1)
    assert fit.converged
    for name in "probability", "mu", "cov":
        draws = fit.estimates.values[name]
        assert np.abs((draws.mean(axis=0) - truth.values[name]) / draws.std(axis=0)).max() < 3.5, name
    assert np.abs(fit.estimates.point_estimate["probability"] - truth.probability).mean() < 0.04
    assert (fit.persons()[list("abc")] - truth.mastery).abs().to_numpy().mean() < 0.16


def test_mastery_draws_are_stored_only_on_request():
    data, _ = cdm.simulate(Q, 50, partial_mastery=True, random_seed=1)
    default, with_mastery = (
        cdm.CAPDINA(data).sample(10, tune=10, random_seed=1, keep_mastery=keep) for keep in (False, True)
    )
    assert "mastery" not in default.idata.posterior
    assert with_mastery.idata.posterior["mastery"].dims == ("chain", "draw", "person", "attribute")
    assert with_mastery.summary().equals(default.summary())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cap_k3", "cap_k5", "ecpe"])
def test_the_posterior_matches_plain_pymc(name):
    fit = cdm.CAPDINA(load_dataset(name)).sample(random_seed=1)
    reference = pd.read_csv(REFERENCE_DIRECTORY / "posterior" / f"{name}_cap-dina.csv")
    summary = fit.summary().loc[reference["variable"] + "[" + reference["label"].str.replace(":", ", ") + "]"]
    means = np.concatenate(
        [fit.estimates.values[variable].mean(axis=0).ravel() for variable in ("guess", "slip", "mu", "cov")]
    )
    error = np.hypot(reference["mcse"].to_numpy(), summary["sd"] / np.sqrt(summary["ess_bulk"]))
    assert fit.converged
    assert (np.abs(means - reference["mean"].to_numpy()) / error).max() < 4
    if name == "ecpe":
        deviances = [fit.dic().deviance, fit.waic().deviance, fit.loo().deviance]
        assert deviances == pytest.approx([85295.6, 85297.0, 2 * 42648.7], abs=3)


def test_the_first_transitions_do_not_move_a_chain_into_a_tail():
    model = cdm.CAPDINA(cdm.datasets.ecpe())
    kernel_model = HMCModel(model)
    for rng in np.random.default_rng(4).spawn(8):
        chain = HMCChain(kernel_model, SamplerConfig(seed=1), rng)
        assert np.abs(chain.draw(30, 1)["mu"]).max() < 10


@pytest.mark.slow
@pytest.mark.parametrize("cov_scale", [1e-3, 1])
def test_perfectly_correlated_attributes_do_not_diverge_in_float32(cov_scale):
    data, _ = cdm.simulate(np.ones((9, 1), int), 300, mu=0, cov=[[9]], random_seed=1)
    assessment = cdm.Assessment(data.scores, np.tile(np.eye(3, dtype=int), (3, 1)))
    draws = (
        cdm.CAPDINA(assessment, priors=cdm.Priors(cov_scale=cov_scale)).sample(200, random_seed=1).estimates
    )
    assert draws.stats["diverging"].mean() < 0.01
    assert draws.stats["n_steps"].mean() < 200
    assert draws.values["corr"].mean() > 0.9
