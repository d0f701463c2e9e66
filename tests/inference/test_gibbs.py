from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.inference.mcmc import gibbs, gibbs_state, schedule
from bayescdm.inference.mcmc.gibbs import GibbsChain
from bayescdm.inference.mcmc.schedule import Move, Schedule, list_moves, list_step_moves
from bayescdm.kernels.gibbs import crp_tables, hyperparameters, profiles, proportions
from tests import oracle
from tests.mode_cases import REFERENCE_DIRECTORY

RULES = ("gdina", "dina", "dino", "acdm", "llm", "rrum")
STRUCTURES = ("saturated", "independent", "higher-order", "pooled")
Q = np.array([[1, 0, 0], [0, 1, 1], [1, 1, 1], [0, 1, 0]])
SCORES = np.array(
    [[1, 1, 1, 1], [1, 1, 1, np.nan], [0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 1, 1]]
)

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")


def assert_exact_posterior(
    scores, q, rules, structure, hierarchy=(), monotone=True, n_prior_draws=100_000, draws=6000, **priors
):
    data = cdm.Assessment(scores, q)
    names = [(data.q.attributes[a], data.q.attributes[b]) for a, b in hierarchy]
    model = cdm.GDINA(
        data, rules, structure=structure, hierarchy=names, monotone=monotone, priors=cdm.Priors(**priors)
    )
    chains = model.sample(draws, random_seed=1).estimates.chain_values
    expected, weights = oracle.sample_binary_posterior(
        data.q.compute_outcomes(data.scores),
        data.q.required,
        list(model.rules.values()),
        structure,
        n_prior_draws,
        np.random.default_rng(2),
        hierarchy,
        monotone=monotone,
        **priors,
    )
    for name in expected.keys() - ({"proportions"} if q.shape[1] > 4 else set()):
        transform = np.log if name == "concentration" else np.asarray
        assert (
            oracle.compute_max_z_score(transform(chains[name]), transform(expected[name]), weights) < 4.5
        ), name


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_gives_the_exact_posterior(rule):
    assert_exact_posterior(SCORES, Q, rule, "saturated")


@pytest.mark.slow
def test_gdina_without_monotonicity_gives_the_exact_posterior():
    assert_exact_posterior(SCORES, Q, "gdina", "saturated", monotone=False)


def test_mixed_rules_and_other_priors_give_the_exact_posterior():
    assert_exact_posterior(
        SCORES,
        Q,
        {"I1": "dina", "I3": "llm", "I4": "dino"},
        "saturated",
        guess=(2, 3),
        slip=(1.5, 4),
        shares=3,
    )


@pytest.mark.parametrize("hierarchy", [pytest.param((), marks=pytest.mark.slow), ((0, 1), (0, 2))])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_gives_the_exact_posterior(structure, hierarchy):
    assert_exact_posterior(
        SCORES, Q, ["dina", "acdm", "gdina", "dina"], structure, hierarchy, guess=(1, 4), slip=(1, 4)
    )


@pytest.mark.parametrize(
    ("n_attributes", "structure"),
    [
        (7, "saturated"),
        (10, "saturated"),
        pytest.param(10, "higher-order", marks=pytest.mark.slow),
        pytest.param(11, "pooled", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_many_attributes_give_the_exact_posterior(n_attributes, structure):
    q = np.zeros((4, n_attributes), int)
    q[:, :3], q[1, 3:6], q[2, 6:] = Q, 1, 1
    rules = ["dina", "acdm", "dino", "dina"]
    assert_exact_posterior(
        SCORES[:5], q, rules, structure, n_prior_draws=4000, draws=1000, guess=(2, 8), slip=(2, 8)
    )


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
def test_missing_responses_return_the_prior(structure):
    assert_exact_posterior(
        np.full((12, 4), np.nan), Q, {"I2": "rrum", "I4": "dino"}, structure, n_prior_draws=40_000
    )


@pytest.mark.parametrize(
    "keywords",
    [
        {"structure": "saturated"},
        {"structure": "pooled", "guess": (2, 5), "slip": (1.5, 4), "shares": 3},
        {"structure": "higher-order", "hierarchy": ((0, 1),)},
        {"structure": "saturated", "monotone": False},
    ],
)
def test_rule_averaging_gives_the_exact_posterior(keywords):
    assert_exact_posterior(SCORES, Q, "auto", **keywords)


@pytest.mark.slow
def test_rule_averaging_with_too_many_profiles_to_sum_gives_the_exact_posterior():
    q = np.zeros((5, 10), int)
    q[:4, :3], q[4, 3:] = Q, 1
    scores = np.column_stack([SCORES, SCORES[:, 0]])[:5]
    rules = {"I2": "auto", "I3": ["dina", "dino", "rrum"], "I5": "dino"}
    assert_exact_posterior(
        scores, q, rules, "saturated", n_prior_draws=6000, draws=2000, guess=(2, 8), slip=(2, 8)
    )


def test_ecpe_matches_plain_pymc():
    reference = pd.read_csv(REFERENCE_DIRECTORY / "posterior" / "ecpe_dina.csv")
    fit = cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)
    names = reference["variable"] + "[" + reference["label"].str.removeprefix("p") + "]"
    actual = fit.summary().loc[names].reset_index()
    error = np.hypot(reference["mcse"], actual["sd"] / np.sqrt(actual["ess_bulk"]))
    assert fit.converged
    assert ((actual["estimate"] - reference["mean"]).abs() / error).max() < 4
    assert actual["sd"].to_numpy() == pytest.approx(reference["sd"], rel=0.2)


def test_every_pair_of_groups_is_ordered_in_every_draw():
    data, _ = cdm.simulate(np.vstack([np.eye(4), np.ones((2, 4))]), 200, random_seed=1)
    posterior = cdm.GDINA(data).sample(200, random_seed=1).idata.posterior
    probability, profiles = posterior["probability"].values[..., -16:], oracle.enumerate_profiles(4)
    lower, upper = np.nonzero((profiles[:, None] <= profiles).all(axis=2))
    assert (probability[..., lower] <= probability[..., upper]).all()


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["dina", "dino"])
def test_many_groups_near_one_endpoint_do_not_bias_the_other(rule):
    q = np.vstack([np.tile(np.eye(5), (3, 1)), np.ones(5)])
    data, _ = cdm.simulate(q, 1000, rules=rule, random_seed=1)
    saturated, generating = (cdm.GDINA(data, rules).sample(random_seed=1) for rules in ("gdina", rule))
    assert saturated.converged
    for name in "guess", "slip":
        assert saturated.items()[name].iloc[-1] == pytest.approx(generating.items()[name].iloc[-1], abs=0.05)


def test_a_reverse_keyed_item_still_mixes():
    data, _ = cdm.simulate(np.ones((8, 1)), 2000, random_seed=1)
    scores = data.responses.astype(int)
    scores.iloc[:, 0] = 1 - scores.iloc[:, 0]
    fit = cdm.DINA(cdm.Assessment(scores, data.q)).sample(random_seed=1)
    assert fit.converged
    assert 0 < fit.items()["discrimination"][0] < 0.01


def test_a_test_long_enough_to_underflow_recovers_every_profile():
    data, truth = cdm.simulate(np.tile(np.eye(2), (1000, 1)), 40, guess=0.3, slip=0.3, random_seed=1)
    fit = cdm.DINA(data).sample(20, tune=40, random_seed=1)
    assert fit.persons()["profile"].tolist() == truth.profiles.tolist()


def test_above_1024_profiles_only_the_most_frequent_are_stored():
    data, truth = cdm.simulate(
        np.tile(np.eye(11), (3, 1)), 150, structure="higher-order", slope=4, random_seed=1
    )
    fit = cdm.DINA(data).sample(20, tune=100, chains=2, random_seed=1)
    assert len(fit.proportions().drop("other")) == 1024
    assert set(fit.proportions()["estimate"].drop("other").nlargest(2).index) == {"0" * 11, "1" * 11}
    assert fit.estimates.get_draw(3)["proportions"].sum() == pytest.approx(1)
    assert ((fit.persons()[list(data.q.attributes)] > 0.5) == truth.mastery).to_numpy().mean() > 0.96


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "structure"), [*((rule, "saturated") for rule in RULES), *(("dina", s) for s in STRUCTURES[1:])]
)
def test_gibbs_and_nuts_agree(rules, structure):
    q = np.vstack([np.eye(3), np.eye(3), oracle.enumerate_profiles(3)[1:]])
    data, _ = cdm.simulate(
        q, 400, rules=rules, guess=0.15, slip=0.15, structure="higher-order", random_seed=1
    )
    model = cdm.GDINA(data, rules, structure=structure)
    gibbs, nuts = (model.sample(random_seed=1, sampler=sampler) for sampler in ("gibbs", "nuts"))
    actual, expected = gibbs.summary(), nuts.summary()
    error = np.hypot(*(table["sd"] / np.sqrt(table["ess_bulk"]) for table in (actual, expected)))
    assert gibbs.converged
    assert nuts.converged
    assert ((actual["estimate"] - expected["estimate"]).abs() / error).max() < 4.5


@pytest.mark.slow
@pytest.mark.parametrize("hierarchy", [(), ((0, 1),)])
def test_repeated_updates_of_an_attribute_give_the_exact_posterior(hierarchy, monkeypatch):
    def run_warm_up(chain, n_iterations, original=GibbsChain.run_warm_up):
        chain._set_moves(
            list_moves(chain._model, chain._structure, Schedule(True, slow_attributes=frozenset({0, 2})))
        )
        original(chain, n_iterations)

    monkeypatch.setattr(GibbsChain, "run_warm_up", run_warm_up)
    assert_exact_posterior(SCORES, Q, ["dina", "acdm", "gdina", "dina"], "pooled", hierarchy)


@pytest.mark.parametrize(
    ("structure", "hierarchy"), [("pooled", ()), ("pooled", ((2, 0),)), ("saturated", ((2, 0),))]
)
@pytest.mark.slow
def test_moves_among_random_candidates_alone_give_the_exact_posterior(structure, hierarchy, monkeypatch):
    def list_candidate_moves(model, structure, _):
        moves = [Move(profiles.update_among_candidates, 2), Move(profiles.count_outcomes)]
        if structure.has_intercepts:
            moves += [
                Move(crp_tables.draw_crp_tables),
                *(Move(crp_tables.update_table_attribute, k) for k in range(3)),
            ]
            moves += [Move(crp_tables.assign_table_profiles), Move(hyperparameters.update_hyperparameters)]
            moves += [Move(proportions.update_alpha)]
        return [*moves, *list_step_moves(model.measurement), Move(proportions.draw_stored_proportions)]

    monkeypatch.setattr(gibbs, "list_moves", list_candidate_moves)
    assert_exact_posterior(SCORES, Q, "dina", structure, hierarchy, guess=(1, 6), slip=(1, 6))


@pytest.mark.slow
@pytest.mark.parametrize("structure", STRUCTURES)
def test_base_rates_include_the_profiles_that_are_not_stored(structure, monkeypatch):
    hierarchy = [("A3", "A1")]
    model = cdm.DINA(cdm.Assessment(SCORES, Q), structure=structure, hierarchy=hierarchy)
    expected = model.sample(6000, random_seed=1).estimates
    for module in gibbs, gibbs_state, schedule:
        monkeypatch.setattr(module, "MAX_STORED_PROFILES", 2)
    monkeypatch.setattr(schedule, "MAX_ENUMERATED_PROFILES", 2)
    monkeypatch.setattr(schedule, "_MAX_TRANSFER_PROFILES", 2)
    actual = model.sample(3000, random_seed=1).estimates
    assert actual.values["proportions"].shape[1] == 2
    for statistic in np.mean, np.std:
        rates, proportions = (
            statistic(expected.values[name], axis=0) for name in ("base_rate", "proportions")
        )
        assert statistic(actual.values["base_rate"], axis=0) == pytest.approx(rates, abs=0.012)
        assert statistic(actual.values["proportions"], axis=0) == pytest.approx(
            proportions[actual.stored_profiles], abs=0.012
        )


@pytest.mark.slow
def test_tables_too_large_for_one_row_match_the_saturated_posterior():
    # 3,000 persons outweigh either prior, and a concentration near 4 leaves tables of hundreds.
    data, _ = cdm.simulate(np.tile(np.eye(2), (4, 1)), 3000, random_seed=1)
    pooled, saturated = (
        cdm.DINA(data, structure=name).sample(random_seed=1).summary() for name in ("pooled", "saturated")
    )
    columns = ["estimate", "sd"]
    assert pooled.loc[saturated.index, columns].to_numpy() == pytest.approx(
        saturated[columns].to_numpy(), abs=0.002
    )


def test_the_schedule_adapts_only_to_what_mixes_far_slower():
    model = cdm.DINA(cdm.simulate(np.tile(np.eye(3), (4, 1)), 100, random_seed=1)[0], structure="saturated")
    draws, schedule = model.sample(300, random_seed=1).estimates, Schedule.from_sample_size(100_000)
    assert schedule.adapt(draws) == Schedule(False, rule_period=6)
    rates = draws.values["base_rate"].copy()
    rates[:, 1].sort()
    assert schedule.adapt(replace(draws, values={**draws.values, "base_rate": rates})) == Schedule(
        True, rule_period=6, slow_attributes=frozenset({1})
    )


def test_a_large_samples_schedule_gives_the_exact_posterior(monkeypatch):
    monkeypatch.setattr(Schedule, "from_sample_size", lambda _: Schedule(has_transfers=False))
    assert_exact_posterior(SCORES, Q, "gdina", "saturated")
