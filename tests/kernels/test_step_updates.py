"""The step updates on fixed counts, large enough for overrelaxation, against importance sampling."""

import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.mcmc.gibbs import GibbsChain
from bayescdm.inference.mcmc.schedule import list_step_moves
from tests import oracle
from tests.kernels.layouts import enumerate_profiles

COUNTS = {
    "increasing": [[24, 6], [16, 14], [12, 18], [5, 25]],
    "constant": [[14, 12], [13, 14], [14, 13], [13, 13]],
    "near the boundary": [[25, 0], [0, 0], [3, 9], [1, 24]],
}


def sample_probabilities(rule, n_attributes, counts, n_draws, hierarchy=(), **priors):
    """Run only the moves of the steps, so that the counts stay fixed."""
    model = cdm.GDINA(
        cdm.Assessment([[1]], [[1] * n_attributes]),
        rule.replace("unconstrained", "gdina"),
        monotone=rule != "unconstrained",
        structure="saturated",
        hierarchy=[(f"A{a + 1}", f"A{b + 1}") for a, b in hierarchy],
        priors=cdm.Priors(**priors),
    )
    config, rng = SamplerConfig(seed=1), np.random.default_rng(1)
    chain = GibbsChain(model, config, GibbsChain.create_inputs(model), rng)
    chain._set_moves(list_step_moves(model.measurement))
    chain._state.contexts[0].state.counts[:] = counts
    chain.run_warm_up(100)
    return chain.draw(n_draws, 1)["probability"][None]


def assert_matches_posterior(draws, prior_draws, counts):
    weights = (prior_draws ** counts[:, 1] * (1 - prior_draws) ** counts[:, 0]).prod(axis=1)
    assert oracle.compute_max_z_score(draws, prior_draws, weights / weights.sum()) < 4.5


@pytest.mark.parametrize("case", COUNTS)
@pytest.mark.parametrize("rule", ["gdina", "unconstrained", "dina", "dino", "acdm", "llm", "rrum"])
def test_the_updates_leave_the_posterior_invariant(rule, case):
    counts, rng, profiles = np.array(COUNTS[case], float), np.random.default_rng(1), enumerate_profiles(2)
    priors = {"guess": (1.5, 2.0), "slip": (1.0, 2.0), "shares": 2.0}
    draws = sample_probabilities(rule, 2, counts, 10_000, **priors)
    oracle_rule, is_monotone = rule.replace("unconstrained", "gdina"), rule != "unconstrained"
    prior_draws = oracle.draw_step(oracle_rule, profiles, 200_000, rng, is_monotone, **priors)
    assert_matches_posterior(draws, prior_draws, counts)


@pytest.mark.parametrize("n_trials", [0, 2, 6])
@pytest.mark.parametrize(("n_attributes", "hierarchy"), [(3, []), (4, []), (4, [(0, 1), (2, 3)])])
def test_the_updates_of_wide_steps_leave_the_posterior_invariant(n_attributes, hierarchy, n_trials):
    rng, profiles = np.random.default_rng(1), enumerate_profiles(n_attributes, hierarchy)
    successes = n_trials * (0.2 + 0.6 * profiles[:, :2].all(axis=1))
    counts = np.column_stack([n_trials - successes, successes])
    draws = sample_probabilities("gdina", n_attributes, counts, 20_000, hierarchy)
    assert_matches_posterior(draws, oracle.draw_step("gdina", profiles, 200_000, rng), counts)
