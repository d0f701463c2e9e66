from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import bayescdm as cdm
from bayescdm.inference.optimization.search import find_optimum
from bayescdm.kernels.steps.transforms import constrain_steps, propagate_step_gradient
from bayescdm.spec.rules import RULES
from tests import oracle
from tests.linking_cases import Design, simulate_cohorts
from tests.mode_cases import estimate_jacobian

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.ConvergenceWarning")


def select_anchor_rows(fit, n_anchors=6):
    table = fit.probabilities()
    return table[table["item"].isin([f"I{item + 1}" for item in range(n_anchors)])]


@pytest.mark.parametrize("rule", RULES)
def test_a_mode_holds_the_anchors_with_their_errors_and_does_not_count_them(rule):
    first, second = simulate_cohorts(Design(rule, n_unique=6), 2)
    earlier = cdm.GDINA(first, rule).find_mode(random_seed=1)
    mode = cdm.GDINA(second, rule, anchor=earlier, drift="none").find_mode(random_seed=1)
    for column in "estimate", "sd":
        expected = select_anchor_rows(earlier)[column].to_numpy()
        assert select_anchor_rows(mode)[column].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert mode.n_parameters == 7 + 3 * 2 + 3 * {"gdina": 4, "dina": 2, "dino": 2}.get(rule, 3)
    assert mode.aic == pytest.approx(2 * (mode.n_parameters - mode.loglik))


def test_a_mode_maximizes_the_enumerated_likelihood_of_the_free_parameters(cohorts, earlier):
    data, profiles = cohorts[1], oracle.enumerate_profiles(3)
    is_master = (profiles >= data.q.required[:, None]).all(axis=2)
    held = earlier.items()[["guess", "slip"]].to_numpy()[:6]

    def compute_loss(vector):
        guess, slip = np.vstack([held, special.expit(vector[:12]).reshape(6, 2)]).T[..., None]
        likelihoods = oracle.compute_likelihoods(data.scores, np.where(is_master, 1 - slip, guess))
        return -np.log(likelihoods @ special.softmax(np.append(vector[12:], 0))).sum()

    result = optimize.minimize(compute_loss, np.r_[np.full(12, -1.5), np.zeros(7)], method="L-BFGS-B")
    mode = cdm.DINA(data, anchor=earlier).find_mode(random_seed=1)
    assert mode.loglik == pytest.approx(-result.fun, abs=1e-3)
    expected = special.softmax(np.append(result.x[12:], 0)) @ profiles
    assert mode.base_rates()["estimate"].to_numpy() == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_the_carried_error_of_a_mode_is_that_of_refits_at_moved_anchors():
    first, data = simulate_cohorts(Design(sizes=(30_000, 30_000), n_unique=3), 1)  # so the OPG is the Hessian
    earlier = cdm.DINA(first).find_mode(starts=1, random_seed=1)
    model = cdm.DINA(data, anchor=earlier, drift="none")
    anchors, mode = model.measurement.anchors, model.find_mode(random_seed=1)

    def refit(**changes):
        moved = model.with_anchors(replace(anchors, earlier=anchors.earlier._replace(**changes)))
        return cdm.Mode(find_optimum(moved, starts=1, random_seed=1)).base_rates()

    rows = earlier.estimates.covariance_factor["probability"][:, anchors.group_index]
    changes = [
        (refit(held_probability=anchors.earlier.held_probability + row / 10) - mode.base_rates())["estimate"]
        * 10
        for row in rows
    ]
    conditional_sd = refit(covariance=anchors.earlier.covariance * 1e-8)["sd"]
    carried_sd = np.sqrt(mode.base_rates()["sd"] ** 2 - conditional_sd**2)
    assert carried_sd.to_numpy() == pytest.approx(np.linalg.norm(changes, axis=0), rel=0.1)


@pytest.mark.parametrize("rule", ["gdina", "dina", pytest.param("llm", marks=pytest.mark.slow)])
def test_without_responses_a_posterior_reproduces_the_earlier_one(rule):
    data, _ = simulate_cohorts(Design(rule, n_anchors=12, n_unique=0), 3)
    earlier = cdm.GDINA(data, rule).sample(1000, chains=1, random_seed=1)
    blank = cdm.Assessment.from_scores(np.full((5, 12), -1), data.q)
    actual = cdm.GDINA(blank, rule, anchor=earlier).sample(2000, chains=1, random_seed=1).probabilities()
    expected = earlier.probabilities()
    assert ((actual["estimate"] - expected["estimate"]).abs() < 0.4 * expected["sd"]).all()
    assert (actual["sd"] / expected["sd"]).between(0.75, 1.3).all()


@pytest.mark.parametrize("structure", ["saturated", pytest.param("independent", marks=pytest.mark.slow)])
def test_gibbs_agrees_with_importance_sampling(structure):
    q, rules = np.array([[1, 0], [0, 1], [1, 1], [1, 1], [1, 1]]), ["dina", "dina", "gdina", "llm", "dino"]
    first, _ = cdm.simulate(np.vstack([q[:4], np.eye(2), np.eye(2)]), 24, guess=0.2, slip=0.2, random_seed=1)
    earlier = cdm.GDINA(first, {"I4": "llm"}).sample(1000, chains=1, random_seed=1)
    scores = np.random.default_rng(1).integers(2, size=(4, 5))
    names = ["I1", "I2", "I3", "I4", "new"]
    data = cdm.Assessment(pd.DataFrame(scores, columns=names), pd.DataFrame(q, names, ["A1", "A2"]))
    model = cdm.GDINA(data, rules, structure=structure, anchor=earlier, drift=["I1"])
    counts = model.measurement.layout.anchor_counts
    assert counts.sum() > 10

    rng = np.random.default_rng(2)
    reference, weights = oracle.sample_binary_posterior(scores, q == 1, rules, structure, 50_000, rng)
    p = reference["probability"]
    weights *= np.exp(np.log1p(-p) @ counts[:, 0] + np.log(p) @ counts[:, 1])
    chains = model.sample(2000, random_seed=1).estimates.chain_values
    for name in "probability", "base_rate":
        assert oracle.compute_max_z_score(chains[name], reference[name], weights / weights.sum()) < 4


@pytest.mark.slow
def test_the_gap_agrees_with_one_fit_of_both_cohorts(cohorts, earlier):
    responses = pd.concat(
        [data.responses.assign(cohort=name) for data, name in zip(cohorts, "xy", strict=True)]
    )
    q = pd.concat([data.q.to_frame() for data in cohorts]).drop_duplicates("item")
    both = cdm.DINA(cdm.Assessment(responses.reset_index(drop=True), q), subgroup="cohort")
    expected = both.find_mode(random_seed=1).contrasts()
    for anchor in earlier, cdm.DINA(cohorts[0]).sample(2000, chains=1, random_seed=1):
        model = cdm.DINA(cohorts[1], anchor=anchor)
        # Only a posterior lets the new responses improve the anchors, as the fit of both cohorts does.
        fits = {0.015: model.find_mode(random_seed=1), 0.0075: model.sample(2000, chains=1, random_seed=1)}
        for tolerance, fit in fits.items():
            gap = fit.cohort_gap()
            assert gap["estimate"].to_numpy() == pytest.approx(expected["estimate"], abs=tolerance)
            assert gap["sd"].to_numpy() == pytest.approx(expected["sd"], rel=0.12)
            assert (gap["upper"] - gap["lower"]).to_numpy() == pytest.approx(3.92 * gap["sd"], rel=0.08)


def test_the_anchors_error_cancels_between_two_cohorts_that_are_known_exactly():
    data, _ = simulate_cohorts(Design(n_anchors=9, n_unique=0, error_range=(0.25, 0.3)), 1)
    earlier = cdm.DINA(data).find_mode(random_seed=1)
    mode = cdm.DINA(data, anchor=earlier).find_mode(random_seed=1)
    assert mode.cohort_gap()["estimate"].abs().max() < 0.01
    assert (
        mode.cohort_gap()["sd"] < 0.7 * np.hypot(mode.base_rates()["sd"], earlier.base_rates()["sd"])
    ).all()


def test_the_gradient_kernel_and_pymc_add_the_likelihood_of_the_pseudo_counts(cohorts, earlier):
    model = cdm.DINA(cohorts[1], anchor=earlier)
    layouts = model.measurement.layout, cdm.DINA(cohorts[1]).measurement.layout
    logits, (failures, successes) = np.random.default_rng(1).normal(size=24), layouts[0].anchor_counts.T

    def compute_expected(p):
        return failures @ np.log1p(-p) + successes @ np.log(p)

    def evaluate_prior(layout, logits):
        gradient = np.empty(24)
        return propagate_step_gradient(
            layout, constrain_steps(layout, logits), np.zeros(36), gradient
        ), gradient

    (linked, gradient), (plain, _) = (evaluate_prior(layout, logits) for layout in layouts)
    assert linked - plain == pytest.approx(compute_expected(constrain_steps(layouts[0], logits).probability))
    assert gradient == pytest.approx(
        estimate_jacobian(lambda x: evaluate_prior(layouts[0], x)[0], logits), abs=1e-3
    )
    built, p = model.build(), np.linspace(0.1, 0.9, 36)
    actual = built["anchors"].eval({built["probability"]: p}, mode="FAST_COMPILE")
    assert actual == pytest.approx(compute_expected(p))


@pytest.mark.slow
@pytest.mark.parametrize("is_partial", [False, True])
def test_nuts_agrees_with_the_default_sampler(is_partial):
    first, second = simulate_cohorts(Design("gdina", (1000, 150), 12, 3, is_partial=is_partial), 1)
    create_model = cdm.CAPGDINA if is_partial else cdm.GDINA
    model = create_model(second, anchor=create_model(first).find_mode(starts=1, random_seed=1), drift="none")
    actual, expected = (
        model.sample(1500, chains=2, sampler=sampler, random_seed=1, cores=1) for sampler in ("auto", "nuts")
    )
    for name in "probabilities", "cohort_gap":
        left, right = getattr(actual, name)(), getattr(expected, name)()
        assert ((left["estimate"] - right["estimate"]).abs() < 0.25 * right["sd"]).all()
        assert (left["sd"] / right["sd"]).between(0.8, 1.25).all()
