"""Gibbs moves for items whose parameters are either shared by H subgroups, or split between them.

The model has a copy of every step for each subgroup. The copies of a split item are independent draws from
the step prior, and those of a shared item are equal. An indicator is changed by a reversible jump (Green,
1995) given the profiles, whose proposals are the pseudo-priors of rule averaging. The rate of split items has
a uniform prior, and is integrated out.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import copy_vector
from bayescdm.kernels.gibbs.rule_proposals import (
    QuadraticApproximation,
    RuleCandidates,
    approximate_posterior,
    compute_log_pseudo_prior,
    compute_log_rule_prior,
    compute_probabilities,
)
from bayescdm.kernels.gibbs.rules import compute_predictors, has_tie, set_rule
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.jit import jit_helper, jit_move, jit_template
from bayescdm.kernels.special import compute_log_power
from bayescdm.kernels.steps.layout import get_step_priors


class ItemSplits(NamedTuple):
    """J items with S steps in all, before they are copied."""

    item_offsets: Ints  # (J + 1,) each item's first step
    step_index: Ints  # (S, H) the copies of each step
    rules: RuleCandidates  # one for each of the S steps, whose normalizer covers the endpoints too
    is_split: Floats  # (J,) 0 or 1


type SplitContext = tuple[GibbsContext, ItemSplits]


@jit_move
def pool_shared_counts(contexts: SplitContext, _: int, rng: np.random.Generator) -> None:
    """Move the counts of a shared item's copies to its first, which the moves of the steps then update."""
    context, (item_offsets, step_index, _rules, is_split) = contexts
    offsets, counts = context.layout.offsets, context.state.counts
    for item in range(len(is_split)):
        for step in range(item_offsets[item], 0 if is_split[item] else item_offsets[item + 1]):
            for copy in step_index[step, 1:]:
                for group in range(offsets[copy], offsets[copy + 1]):
                    for outcome in range(2):
                        counts[group - offsets[copy] + offsets[step_index[step, 0]], outcome] += counts[
                            group, outcome
                        ]
                        counts[group, outcome] = 0.0


@jit_move
def copy_shared_values(contexts: SplitContext, _: int, rng: np.random.Generator) -> None:
    """Give all copies of a shared item the parameters of its first."""
    context, (item_offsets, step_index, _rules, is_split) = contexts
    offsets, values = context.layout.offsets, context.state.steps
    for item in range(len(is_split)):
        for step in range(item_offsets[item], 0 if is_split[item] else item_offsets[item + 1]):
            first = step_index[step, 0]
            for copy in step_index[step, 1:]:
                copy_vector(values.effect_weights[first], values.effect_weights[copy])
                for group in range(offsets[copy], offsets[copy + 1]):
                    source = group - offsets[copy] + offsets[first]
                    values.probability[group] = values.probability[source]
                    values.normalized_effect[group] = values.normalized_effect[source]
                    values.logit[group] = values.logit[source]


@jit_move
def update_indicators(contexts: SplitContext, _: int, rng: np.random.Generator) -> None:
    """Propose to split each shared item, and to share each split one. The counts must not be pooled."""
    context, (item_offsets, step_index, rules, is_split) = contexts
    layout, values, n_subgroups = context.layout, context.state.steps, step_index.shape[1]
    n_items, n_split = len(is_split), 0.0
    for item in range(n_items):
        n_split += is_split[item]
    for item in range(n_items):
        steps, is_tied = range(item_offsets[item], item_offsets[item + 1]), False
        for step in steps:
            for copy in step_index[step]:
                is_tied |= has_tie(layout, values.probability, copy)
        if is_tied:
            continue
        n_split -= is_split[item]
        log_odds = math.log((n_split + 1) / (n_items - n_split))  # of a split
        predictors = np.empty(
            (len(steps), n_subgroups + 1, rules.design.shape[1])
        )  # the shared ones are last
        for step in steps:
            for index in range(n_subgroups + 1):
                is_shared = index == n_subgroups
                copies = step_index[step, :n_subgroups] if is_shared else step_index[step, index : index + 1]
                is_proposal, out = is_shared == bool(is_split[item]), predictors[step - steps.start, index]
                log_weight = _compute_log_weight(context, rules, step, copies, is_proposal, out, rng)
                log_odds += -log_weight if is_shared else log_weight
        if (-log_odds if is_split[item] else log_odds) > -rng.standard_exponential():
            is_split[item] = 1 - is_split[item]
            for step in steps:
                for index in range(n_subgroups):
                    accepted = predictors[step - steps.start, index if is_split[item] else n_subgroups]
                    set_rule(layout, values, rules, step_index[step, index], step, accepted)
        n_split += is_split[item]


@jit_template
def _compute_log_weight(
    context: GibbsContext,
    rules: RuleCandidates,
    rule: int,
    copies: Ints,
    is_proposal: bool,
    predictors: Floats,
    rng: np.random.Generator,
) -> float:
    """Return log(likelihood * prior / proposal density) of one set of parameters for these ``copies``.

    ``predictors`` receives a proposal, or else the current parameters.
    """
    layout, state, step = context.layout, context.state, copies[0]
    first, size = layout.offsets[step], layout.offsets[step + 1] - layout.offsets[step]
    counts = np.zeros((size, 2))
    for copy in copies:
        for group in range(size):
            for outcome in range(2):
                counts[group, outcome] += state.counts[layout.offsets[copy] + group, outcome]
    quadratic = _approximate_log_likelihood(counts, rules.features[rule, :, 0], rules.n_effects[rule] == 1)
    mean, factor = np.empty(size), np.empty((size, size))
    approximate_posterior(rules, rule, get_step_priors(layout, step), quadratic, mean, factor)
    copy_vector(compute_predictors(layout, state.steps, step), predictors)
    log_weight = -compute_log_pseudo_prior(rules, rule, mean, factor, predictors, is_proposal, rng)
    probability = state.proposal.probability[first : first + size]
    compute_probabilities(rules, rule, predictors, probability)
    for group in range(size):
        log_weight += compute_log_power(1 - probability[group], counts[group, 0])
        log_weight += compute_log_power(probability[group], counts[group, 1])
    return log_weight + compute_log_rule_prior(layout, state.proposal, step, rules, rule, predictors)


@jit_helper
def _approximate_log_likelihood(
    counts: Floats, feature: Floats, is_two_level: bool
) -> QuadraticApproximation:
    """Expand around each group's smoothed success rate. A two-level rule pools those with one ``feature``."""
    size = len(counts)
    estimate, information, score = np.empty(size), np.zeros((size, size)), np.empty(size)
    for group in range(size):
        successes, n_trials = 1.0, 2.0
        for other in range(size):
            if other == group or (is_two_level and feature[other] == feature[group]):
                successes += counts[other, 1]
                n_trials += counts[other, 0] + counts[other, 1]
        estimate[group] = successes / n_trials
        variance = estimate[group] * (1 - estimate[group])
        information[group, group] = (counts[group, 0] + counts[group, 1]) / variance
        score[group] = counts[group, 1] / variance
    return QuadraticApproximation(estimate, information, score)
