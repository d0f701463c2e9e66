"""The likelihood that is factorized on a separator, against enumeration of the profiles."""

import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.comparison.pointwise import compute_pointwise_log_likelihood
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.optimization.binary import BinaryObjective
from bayescdm.kernels.em.acceleration import maximize_objective
from bayescdm.scoring.posteriors import find_model_separator
from tests import oracle

IDENTITY = np.eye(10)
Q = np.vstack([IDENTITY, IDENTITY + np.roll(IDENTITY, 1, axis=1), IDENTITY[0] + IDENTITY[5]])


@pytest.fixture(scope="module", params=[None, [("A2", "A8")]], ids=["all profiles", "hierarchy"])
def model(request):
    responses = cdm.simulate(Q, 395, guess=0.2, slip=0.2, random_seed=1)[0].responses
    responses = responses.mask(np.random.default_rng(1).random(responses.shape) < 0.2)
    responses.iloc[1] = responses.iloc[0]
    return cdm.GDINA(cdm.Assessment(responses, Q), structure="higher-order", hierarchy=request.param)


def test_scores_and_log_likelihoods_equal_enumeration(model):
    rng, measurement, structural = np.random.default_rng(1), model.measurement, model.structural
    draws = [measurement.draw_prior(rng) | structural.draw_prior(rng) for _ in range(17)]
    values = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
    estimates = Draws(model=model, values=values, seed=0, sampler="gibbs", n_chains=1, tune=0)
    outcomes, rows = model.q.compute_outcomes(model.data.scores), slice(None, None, 11)
    success_probability = values["probability"][:, measurement.latent_groups.index_by_profile.T]
    joint = oracle.compute_likelihoods(outcomes[rows], success_probability) * values["proportions"][:, None]
    posterior = joint / joint.sum(axis=2, keepdims=True)
    moments = (posterior @ np.array(list(map(structural.compute_trait_moments, draws)))).mean(axis=0)

    assert find_model_separator(model)
    assert compute_pointwise_log_likelihood(estimates)[:, rows] == pytest.approx(np.log(joint.sum(axis=2)))
    persons = cdm.Posterior(estimates).persons().iloc[rows]
    assert persons.iloc[:, :10].to_numpy() == pytest.approx(
        posterior.mean(axis=0) @ model.spec.space.profiles
    )
    assert persons["profile_probability"].to_numpy() == pytest.approx(posterior.mean(axis=0).max(axis=1))
    assert persons["theta"].to_numpy() == pytest.approx(moments[:, 0])
    assert persons["theta_sd"].to_numpy() ** 2 == pytest.approx(moments[:, 1] - moments[:, 0] ** 2)


def test_em_takes_the_steps_of_the_plain_likelihood(model):
    objective = BinaryObjective(model, prior=True)
    start = objective.create_start(np.linspace(0.2, 0.8, len(objective.pseudo_counts)), None)
    actual, expected = (
        maximize_objective(problem, start, 1e-8, 4)
        for problem in (objective.problem, objective.problem._replace(factorization=None))
    )
    assert objective.problem.factorization
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert actual.parameters == pytest.approx(expected.parameters, abs=1e-6)
