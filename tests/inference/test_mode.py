import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import parse_q
from bayescdm.errors import InputError
from bayescdm.inference.optimization import search
from bayescdm.spec.model_spec import FAMILIES
from bayescdm.spec.priors import Priors
from bayescdm.spec.rules import RULES
from tests import oracle
from tests.mode_cases import (
    MIXED_RULES,
    REFERENCE_DIRECTORY,
    Q,
    ReferenceObjective,
    compute_person_log_likelihoods,
    create_binary_model,
    load_dataset,
    simulate_data,
)

GDINA_FITS = pd.read_csv(REFERENCE_DIRECTORY / "gdina" / "fits.csv").query("data not in ('timss07', 'mcmi')")
INFORMATIVE_PRIORS = Priors(guess=(2, 6), slip=(3, 9), group=(2, 3), shares=2.5, proportions=3)


@pytest.mark.parametrize("row", list(GDINA_FITS.itertuples()), ids=lambda row: f"{row.data}-{row.rule}")
def test_the_likelihood_and_the_parameter_count_match_r_gdina(row):
    mode = create_binary_model(load_dataset(row.data), row.rule).find_mode(prior=False, random_seed=1)
    min_loglik_if_multimodal = {("fraction", "gdina"): -4153, ("seq_k7", "gdina"): -15243}
    assert mode.converged
    assert mode.n_parameters == row.n_parameters
    assert mode.loglik >= min_loglik_if_multimodal.get((row.data, row.rule), row.loglik_best - 0.01)
    assert mode.loglik == pytest.approx(
        compute_person_log_likelihoods(mode.model, mode.estimates.get_draw(0)).sum(), abs=1e-6
    )


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"monotone": False},
        {"rules": "dino"},
        {"rules": "acdm"},
        {"rules": MIXED_RULES},
        {"rules": MIXED_RULES, "priors": INFORMATIVE_PRIORS, "monotone": False},
        {"rules": MIXED_RULES, "priors": INFORMATIVE_PRIORS, "structure": "pooled"},
        {"structure": "independent"},
        {"structure": "higher-order", "hierarchy": (("a", "b"),)},
        {"rules": "acdm", "hierarchy": (("a", "b"), ("b", "c"))},
    ],
    ids=str,
)
def test_a_general_optimizer_cannot_improve_the_mode(keywords):
    # Few persons and weak items, so that many constraints bind.
    data = simulate_data(120, low=0.3, high=0.7, weights=np.random.default_rng(0).uniform(0.5, 2, 120))
    mode = create_binary_model(data, **keywords).find_mode(starts=2, random_seed=1)
    reference = ReferenceObjective(mode.model)
    start = reference.pack(mode.estimates.get_draw(0))
    assert reference.compute_slack(start).min() > -1e-9
    assert reference.evaluate(start) == pytest.approx(mode.estimates.log_objective, abs=1e-5)

    feasible_objectives = [mode.estimates.log_objective]

    def record_if_feasible(vector):
        if reference.compute_slack(vector).min() > -1e-7:
            feasible_objectives.append(reference.evaluate(vector))

    constraints = {"type": "ineq", "fun": reference.compute_slack}
    with np.errstate(invalid="ignore"):
        result = optimize.minimize(
            lambda vector: -reference.evaluate(vector),
            start,
            method="SLSQP",
            constraints=constraints,
            callback=record_if_feasible,
            options={"maxiter": 12, "ftol": 1e-9},
        )
    record_if_feasible(result.x)
    assert len(feasible_objectives) > 1
    assert max(feasible_objectives) < mode.estimates.log_objective + 1e-3


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    rules=st.lists(st.sampled_from(list(RULES)), min_size=len(Q.required), max_size=len(Q.required)),
    structure=st.sampled_from(list(FAMILIES["binary"].structures)),
    n_persons=st.sampled_from([1, 5, 40, 300]),
    noise=st.sampled_from([0.0, 0.2, 0.5, 0.8]),
    monotone=st.booleans(),
)
def test_any_model_gives_a_feasible_mode_with_standard_errors(rules, structure, n_persons, noise, monotone):
    model = create_binary_model(
        simulate_data(n_persons, low=noise, high=1 - noise), rules, structure, monotone=monotone
    )
    mode = model.find_mode(starts=2, random_seed=0)
    reference, values = ReferenceObjective(model), mode.estimates.get_draw(0)
    assert mode.converged
    assert mode.loglik == pytest.approx(compute_person_log_likelihoods(model, values).sum(), abs=1e-4)
    assert (values["guess"] <= 1 - values["slip"] + 1e-12).all()
    assert reference.compute_slack(reference.pack(values)).min() > -1e-3
    standard_errors = np.linalg.norm(mode.estimates.covariance_factor["probability"], axis=0)
    assert np.nanmax(standard_errors) < 1


def test_the_result_depends_on_the_seed_and_not_on_the_cores():
    model = create_binary_model(load_dataset("fraction"))
    serial, parallel, other_seed = (
        model.find_mode(starts=3, random_seed=seed, cores=cores) for seed, cores in [(3, 1), (3, 2), (4, 1)]
    )
    np.testing.assert_array_equal(
        serial.estimates.values["probability"], parallel.estimates.values["probability"]
    )
    assert (serial.n_starts, serial.n_best) == (3, 1)
    assert serial.loglik != other_seed.loglik
    names = "log_likelihood", "log_objective", "converged", "prior", "n_starts", "n_best", "seed"
    json.dumps([getattr(serial.estimates, name) for name in names])  # NumPy booleans and integers raise


def test_more_starts_are_tried_when_they_disagree():
    unimodal, multimodal = (
        create_binary_model(load_dataset(name), "acdm").find_mode(random_seed=1)
        for name in ("ecpe", "seq_k7")
    )
    assert (unimodal.n_starts, unimodal.n_best) == (4, 4)
    assert multimodal.n_starts > 4


def test_equivalent_profiles_have_equal_proportions():
    model = create_binary_model(load_dataset("fraction"), "dina", "pooled")
    proportions = model.find_mode(random_seed=1).estimates.values["proportions"][0]
    representatives, class_index = model.measurement.equivalence_classes
    np.testing.assert_array_equal(proportions, proportions[representatives][class_index])
    assert (len(representatives), proportions.sum()) == (58, pytest.approx(1))


def test_an_integer_weight_equals_repeating_the_person():
    repeat_counts = np.arange(300) % 3 + 1
    weighted = simulate_data(300, weights=repeat_counts)
    repeated = Assessment.from_scores(weighted.scores.repeat(repeat_counts, axis=0), Q)
    first, second = (
        create_binary_model(data, MIXED_RULES).find_mode(starts=1) for data in (weighted, repeated)
    )
    assert 2 * first.loglik == pytest.approx(second.loglik, abs=1e-4)
    assert first.estimates.values["probability"] == pytest.approx(
        second.estimates.values["probability"], abs=1e-3
    )


def test_constant_and_all_missing_items_do_not_stop_the_fit():
    scores = simulate_data(400).scores.copy()
    scores[:, 1], scores[:, 12], scores[0] = 1, -1, -1
    mode = create_binary_model(Assessment.from_scores(scores, Q)).find_mode(random_seed=1)
    passed_step, missing_step = (Q.step_labels.index(label) for label in ("I2", "I13"))
    assert mode.converged
    assert mode.estimates.values["guess"][0, passed_step] == pytest.approx(1)
    assert np.flatnonzero(np.isnan(mode.estimates.covariance_factor["guess"]).any(axis=0)).tolist() == [
        missing_step
    ]


@pytest.mark.parametrize(("n_persons", "is_factorized"), [(60, False), (100, True)])
def test_no_profile_outside_the_active_set_would_raise_the_likelihood(n_persons, is_factorized):
    q = parse_q(np.tile(np.eye(12, dtype=int), (2, 1)))
    model = create_binary_model(simulate_data(n_persons, q=q), "dina")
    mode = model.find_mode(starts=1)
    assert bool(mode.estimates.objective.problem.factorization) == is_factorized
    mixture, outcomes = mode.estimates.compute_mixture(0), q.compute_outcomes(model.data.scores)
    likelihood = oracle.compute_likelihoods(outcomes, mixture.success_probability)
    class_prior = mixture.support.class_priors[0]
    assert mode.converged
    assert mode.loglik == pytest.approx(np.log(likelihood @ class_prior).sum(), abs=1e-6)
    assert (likelihood.T / (likelihood @ class_prior)).mean(axis=1).max() < 1.005


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["saturated", "higher-order"])
def test_sixteen_attributes_are_fitted(structure):
    q = parse_q(np.tile(np.eye(16, dtype=int), (3, 1)))
    mode = create_binary_model(simulate_data(150, q=q, low=0.05, high=0.95), "dina", structure).find_mode(
        starts=1
    )
    assert mode.converged
    assert mode.estimates.values["base_rate"][0] == pytest.approx(np.full(16, 0.5), abs=0.15)


@pytest.mark.parametrize("priors", [{"slip": (0.5, 2)}, {"shares": 0.5}, {"proportions": 0.1}])
def test_a_prior_with_no_mode_is_rejected(priors):
    model = create_binary_model(simulate_data(50), "acdm", priors=Priors(**priors))
    with pytest.raises(InputError, match=f"{next(iter(priors))}=.*no mode"):
        model.find_mode()
    assert model.find_mode(prior=False, starts=1).converged


@pytest.mark.parametrize("keywords", [{"starts": 0}, {"starts": 2.5}, {"cores": 0}, {"prior": Priors()}])
def test_invalid_options_are_named_in_the_error(keywords):
    with pytest.raises(InputError, match=next(iter(keywords))):
        create_binary_model(simulate_data(50)).find_mode(**keywords)


def test_priors_passed_as_prior_are_redirected_to_the_model():
    with pytest.raises(InputError, match=r"True or False.*priors="):
        create_binary_model(simulate_data(50)).find_mode(prior=Priors())


def test_the_cost_of_isotonic_regression_limits_the_number_of_starts(monkeypatch):
    noise = np.random.default_rng(1).integers(2, size=(12, 6))
    model = create_binary_model(Assessment(noise, np.ones((6, 5))))
    assert model.find_mode(random_seed=1).n_starts > 4
    monkeypatch.setattr(search, "_MAX_MULTIPLICATIONS", 3e6)  # far above the cost of the E-steps alone
    assert model.find_mode(random_seed=1).n_starts == 4
