"""Rule selection: test the saturated model's steps, decide, refit and compare."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import cast

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.errors import InputError, Option
from bayescdm.inference.covariance.estimators import (
    ESTIMATORS,
    estimate_covariance,
    estimate_default_covariance,
)
from bayescdm.inference.optimization.binary import COARSE_TOLERANCE, BinaryObjective, maximize
from bayescdm.inference.optimization.optimum import Optimum, create_objective
from bayescdm.inference.optimization.search import create_optimum, find_optimum, run_multistart
from bayescdm.kernels.em.acceleration import OptimizeResult
from bayescdm.multiple_testing import ADJUSTMENTS
from bayescdm.selection.decisions import PREFERENCES, Decision, DecisionRule, apply_decision_rule
from bayescdm.selection.rule_tests import (
    LR,
    NESTING_TOLERANCE,
    TWO_STEP_LR,
    Hypothesis,
    SaturatedFit,
    SkipReason,
    Statistic,
    build_restricted_problem,
    list_hypotheses,
    refit_until_nested,
)
from bayescdm.selection.tables import RuleTests, compare_nested
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.rules import RULES, SATURATED
from bayescdm.threads import map_threads
from bayescdm.validation import ensure_list, require_count, require_proportion, resolve_choice

DEFAULT_RULES = ("dina", "dino", "acdm")
WALD_TESTS = {f"wald-{name}": estimator for name, estimator in ESTIMATORS.items()}
ALL_TESTS = (
    LR,
    TWO_STEP_LR,
    *(name for name, estimator in WALD_TESTS.items() if estimator.scope in ("complete", "incomplete")),
)

_N_CHOSEN_STARTS = 4  # the first is the saturated mode
_MAX_ROUNDS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleSelection:
    """The tests, their decisions, and the two modes.

    Attributes
    ----------
    table, decisions
        From `RuleTests.tabulate_statistics` and `RuleTests.tabulate_decisions`.
    tests
        The tests that were run. The first decides.
    comparison
        From `compare_nested`.
    skip_reasons
        Every reason for which a test has no statistic.
    backward_rejections
        The hypotheses that the deciding test rejects only because their step runs backward.
    posterior
        A fit that averages over rules, whose probabilities are shown beside the tests.
    """

    table: pd.DataFrame
    decisions: pd.DataFrame
    tests: tuple[str, ...]
    decision_rule: DecisionRule
    saturated: Optimum
    chosen: Optimum
    comparison: "pd.Series[float]"
    skip_reasons: frozenset[SkipReason]
    backward_rejections: list[Hypothesis]
    posterior: Estimates | None = None


def create_saturated_model(model: Model) -> Model:
    """Return ``model`` with the saturated rule at every step. It must have binary attributes."""
    if not model.spec.space.is_discrete:
        raise InputError(
            "Rules are selected with binary attributes, but this model has partial mastery. Select them "
            "under GDINA, and give the chosen rules to CAPGDINA."
        )
    if model.measurement.anchors:
        raise InputError(
            "Anchors keep the rules of the earlier fit, and select_rules() would change them. Select the "
            "rules without anchor=, or average over the new items' rules with rules='auto'."
        )
    return model.with_rules([SATURATED.name] * len(model.measurement.rules))


def run_selection(
    optimum: Optimum,
    *,
    test: object = None,
    rules: object = DEFAULT_RULES,
    alpha: float = 0.05,
    adjust: str | None = None,
    decide: str = "simplest",
    cores: int | None = None,
) -> RuleSelection:
    """Run ``select_rules`` from a mode. If its model is not saturated, that mode is found first."""
    optimum.require_one_occasion("A test of rules", "Sample the model with rules='auto' instead.")
    model = create_saturated_model(optimum.model)
    tests, candidates = _resolve_tests(test, optimum.provenance.is_weighted), _resolve_rules(rules)
    require_proportion("alpha", alpha, 0.05)
    require_count("cores", cores, 1, optional=True)
    decision_rule = DecisionRule(
        float(alpha),
        resolve_choice("choice for adjust=", "none" if adjust is None else adjust, ADJUSTMENTS),
        resolve_choice("choice for decide=", decide, PREFERENCES),
    )
    n_steps, objective = (
        len(model.measurement.rules),
        cast(BinaryObjective, create_objective(model, optimum.prior)),
    )
    # Only additive rules add a prior (on the effect weights), and they sort last.
    create_objective(model.with_rules([candidates[-1]] * n_steps), optimum.prior).require_mode()

    saturated, hypotheses = optimum, list_hypotheses(model.measurement.latent_groups, candidates)
    if optimum.model.measurement.rules != model.measurement.rules:
        saturated = find_optimum(model, prior=optimum.prior, random_seed=optimum.seed, cores=cores)
        saturated = _select_higher_optimum(saturated, objective, objective.pack(optimum.get_draw(0)))
    start = objective.pack(saturated.get_draw(0))
    # The chosen model is nested too, so it can reveal a higher saturated mode. The tests are then repeated.
    for _ in range(_MAX_ROUNDS):
        fit, refits = refit_until_nested(SaturatedFit.from_start(objective, start), hypotheses, tests, cores)
        names = tests or (f"wald-{estimate_default_covariance(fit.information).estimator.name}",)
        decisions = {
            name: apply_decision_rule(
                decision_rule, n_steps, hypotheses, _run_test(name, fit, hypotheses, refits)
            )
            for name in names
        }
        chosen_rules = decisions[names[0]].rules
        chosen_objective = create_objective(model.with_rules(chosen_rules), optimum.prior)
        unconstrained_values = objective.unpack(fit.result.parameters)
        chosen = run_multistart(chosen_objective, _N_CHOSEN_STARTS, optimum.seed, cores, unconstrained_values)
        start = objective.pack(chosen.get_draw(0))
        nested = maximize(
            build_restricted_problem(objective, dict(enumerate(chosen_rules))), start, COARSE_TOLERANCE
        )
        for value, vector in (fit.result.objective, fit.result.parameters), (nested.objective, start):
            if value > saturated.log_objective + NESTING_TOLERANCE:
                saturated = _select_higher_optimum(saturated, objective, vector)
        if max(nested.objective, saturated.log_objective) <= fit.result.objective + NESTING_TOLERANCE:
            break
        start = (
            nested.parameters
            if nested.objective > saturated.log_objective
            else objective.pack(saturated.get_draw(0))
        )

    warnings = {
        hypothesis.step: fit.list_warnings(hypothesis.step) for hypothesis in hypotheses[:: len(candidates)]
    }
    results = RuleTests(model, hypotheses, decisions, warnings)
    return RuleSelection(
        table=results.tabulate_statistics(),
        decisions=results.tabulate_decisions(),
        tests=names,
        decision_rule=decision_rule,
        saturated=saturated,
        chosen=chosen,
        comparison=compare_nested(saturated, chosen, fit.compute_likelihood_ratio(nested).value),
        backward_rejections=_find_backward_rejections(
            fit, hypotheses, decisions[names[0]], decision_rule, cores
        ),
        skip_reasons=frozenset(
            s.skip_reason for d in decisions.values() for s in d.statistics if s.skip_reason
        ),
    )


def _find_backward_rejections(
    fit: SaturatedFit, hypotheses: list[Hypothesis], decision: Decision, rule: DecisionRule, cores: int | None
) -> list[Hypothesis]:
    """Decide again, with each statistic less the deviance that its step gains by running backward."""
    is_rejected = decision.p_adjusted < rule.alpha
    steps = [
        step
        for step in dict.fromkeys(h.step for h in compress(hypotheses, is_rejected))
        if fit.describe_reversal(step)
    ]
    if not steps:
        return []
    baseline, *objectives = map_threads(fit.maximize_ordered, [None, *steps], cores)
    gains = {step: 2 * (baseline - objective) for step, objective in zip(steps, objectives, strict=True)}
    statistics = [
        Statistic(np.maximum(statistic.value - gains.get(hypothesis.step, 0), 0))
        for hypothesis, statistic in zip(hypotheses, decision.statistics, strict=True)
    ]
    is_retained = (
        apply_decision_rule(rule, len(decision.rules), hypotheses, statistics).p_adjusted >= rule.alpha
    )
    return [h for h in compress(hypotheses, is_rejected & is_retained) if h.step in gains]


def _resolve_tests(test: object, is_weighted: bool) -> tuple[str, ...]:
    """Return the tests to run. None are named if the default covariance is to select a Wald test."""
    if test is None:
        return () if is_weighted else (LR,)
    known = [LR, TWO_STEP_LR, *WALD_TESTS]
    valid = (
        [name for name, estimator in WALD_TESTS.items() if estimator.is_sandwich] if is_weighted else known
    )
    names = [
        resolve_choice("choice for test=", name, [*known, "all"]) for name in ensure_list(test) or [test]
    ]
    all_valid = [name for name in ALL_TESTS if name in valid]
    if invalid := [name for name in names if name not in (*valid, "all")]:
        raise InputError(
            f"The {invalid[0]} test does not apply to weighted data. Use {' or '.join(all_valid)}, or omit ",
            Option("test"),
            ".",
        )
    return tuple(dict.fromkeys(entry for name in names for entry in (all_valid if name == "all" else [name])))


def _resolve_rules(rules: object) -> tuple[str, ...]:
    names = {resolve_choice("rule", name, RULES) for name in ensure_list(rules)}
    if not names or SATURATED.name in names:
        reduced = ", ".join(name for name in RULES if name != SATURATED.name)
        raise InputError(
            f"rules is {rules!r}, but must list the reduced rules to test. Choose from {reduced}."
        )
    return tuple(name for name in RULES if name in names)


def _select_higher_optimum(optimum: Optimum, objective: BinaryObjective, start: Floats) -> Optimum:
    """Return the higher of ``optimum`` and the mode that is reached from ``start``."""
    result = objective.optimize_coarse(start)
    if result.objective <= optimum.log_objective + NESTING_TOLERANCE:
        return optimum
    return create_optimum(
        objective, objective.refine_optimum(result.parameters), optimum.n_starts + 1, 1, optimum.seed
    )


def _run_test(
    name: str, fit: SaturatedFit, hypotheses: list[Hypothesis], refits: Mapping[int, OptimizeResult]
) -> list[Statistic]:
    covariance = (
        estimate_covariance(fit.information, WALD_TESTS[name]) if name in WALD_TESTS and hypotheses else None
    )

    def compute_statistic(index: int, hypothesis: Hypothesis) -> Statistic:
        if name in WALD_TESTS:
            return fit.compute_wald(hypothesis, covariance)
        return fit.compute_likelihood_ratio(refits[index] if name == LR else fit.refit_step(hypothesis))

    return [fit.get_skipped_statistic(h) or compute_statistic(index, h) for index, h in enumerate(hypotheses)]
