"""The posterior probability of DIF, against enumeration and importance sampling."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from bayescdm.dif.split_models import SplitModels
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.mcmc.item_splits import INDICATOR, sample_item_splits
from tests import oracle
from tests.dif_cases import PLANTED_ITEMS, simulate_subgroups
from tests.mode_cases import load_dataset


def sample_indicators(model, n_draws):
    models = SplitModels(model, np.zeros(0))
    split = models.create_split(range(models.n_items))
    draws = sample_item_splits(models.create_model(split), split, SamplerConfig(seed=1, draws=n_draws))
    return draws.chain_values[INDICATOR], draws.chain_values["probability"][
        ..., models.index_latent_groups(split)
    ]


def integrate_step(successes, trials, guess_shapes, slip_shapes):
    """Integrate a one-attribute step over its prior by quadrature, for counts of shape (..., 2 classes)."""
    nodes, weights = np.polynomial.legendre.leggauss(60)
    upper, failures = (nodes + 1) / 2, trials - successes
    a, b = guess_shapes[0] + successes[..., :1], guess_shapes[1] + failures[..., :1]
    guess = special.betainc(a, b, upper) * special.beta(a, b) / special.beta(*guess_shapes)
    masters = upper ** successes[..., 1:] * (1 - upper) ** failures[..., 1:]
    density = stats.beta.pdf(1 - upper, *slip_shapes) / stats.beta.cdf(upper, *guess_shapes)
    return (guess * masters * density) @ weights / 2


@pytest.mark.slow
def test_probabilities_equal_those_by_enumeration():
    scores = np.array([7, 7, 3, 5, 1, 6, 4, 0, 0, 2])[:, None] >> np.arange(3) & 1
    region, shapes = np.arange(10) // 5, {"guess": (2, 4), "slip": (1.5, 3)}
    data = cdm.Assessment.from_scores(
        scores, parse_q([[1]] * 3), person_data=pd.DataFrame({"region": region})
    )
    model = cdm.DINA(data, subgroup="region", structure="saturated", priors=cdm.Priors(**shapes))

    is_in_class = oracle.enumerate_profiles(10)[..., None] == (0, 1)  # every assignment of the persons
    cells = is_in_class[:, :, None] * (region[:, None] == (0, 1))[..., None] * 1.0
    trials, successes = cells.sum(axis=1)[:, None], np.einsum("anhc,nj->ajhc", cells, scores)
    prior = special.beta(1 + trials[:, 0, :, 0], 1 + trials[:, 0, :, 1]).prod(axis=1)
    split = integrate_step(successes, trials, *shapes.values()).prod(axis=2)
    shared = integrate_step(successes.sum(axis=2), trials.sum(axis=2), *shapes.values())
    indicators = np.array(list(itertools.product([0, 1], repeat=3)))
    evidence = np.array(
        [
            special.beta(1 + z.sum(), 4 - z.sum()) * prior @ np.where(z, split, shared).prod(axis=1)
            for z in indicators
        ]
    )
    expected = evidence @ indicators / evidence.sum()
    assert np.ptp(expected) > 0.1
    assert sample_indicators(model, 10_000)[0].mean(axis=(0, 1)) == pytest.approx(expected, abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "structure", "monotone"),
    [(["gdina", "dino", "llm"], "saturated", True), (["gdina", "acdm", "rrum"], "independent", False)],
)
def test_every_rule_and_partial_credit_match_importance_sampling(rules, structure, monotone):
    q, rng, n_draws = parse_q([[1, 1], [1, 1]], max_score={"I2": 2}), np.random.default_rng(0), 200_000
    data = simulate_subgroups(q, [5] * 3, 3, is_additive=True, shifts={0: 0.6})
    model = cdm.GDINA(
        data,
        dict(zip(q.step_keys, rules, strict=True)),
        subgroup="region",
        structure=structure,
        monotone=monotone,
    )

    profiles, is_split = oracle.enumerate_profiles(2), rng.random((n_draws, 2)) < rng.random((n_draws, 1))
    steps = np.stack([oracle.draw_step(rule, profiles, 3 * n_draws, rng, monotone) for rule in rules], 1)
    steps = steps.reshape(3, n_draws, 3, 4).clip(1e-12, 1 - 1e-12)
    steps = np.where(is_split[:, q.step_item, None], steps, steps[0])
    if structure == "saturated":
        proportions = rng.dirichlet(np.ones(4), (3, n_draws))
    else:
        intercept = rng.multivariate_normal(np.zeros(6), model.structural.intercept_cov, n_draws)
        proportions = special.softmax(intercept.reshape(-1, 3, 2).swapaxes(0, 1) @ profiles.T, axis=2)
    weights = np.ones(n_draws)
    for outcomes, own_steps, own_proportions in zip(
        np.split(q.compute_outcomes(data.scores), 3), steps, proportions, strict=True
    ):
        weights *= np.einsum(
            "dnc,dc->dn", oracle.compute_likelihoods(outcomes, own_steps), own_proportions
        ).prod(axis=1)

    indicators, probability = sample_indicators(model, 5000)
    assert oracle.compute_max_z_score(indicators, is_split * 1.0, weights / weights.sum()) < 4
    assert oracle.compute_max_z_score(probability, steps.swapaxes(0, 1), weights / weights.sum()) < 4.5


@pytest.mark.slow
def test_a_posterior_finds_the_planted_items():
    table = cdm.detect_dif(cdm.DINA(load_dataset("dif")).sample(random_seed=1), "group")
    assert table.attrs["converged"]
    assert table.attrs["flagged"] == PLANTED_ITEMS
    assert table.loc[~table["flagged"], "probability"].max() < 0.2
