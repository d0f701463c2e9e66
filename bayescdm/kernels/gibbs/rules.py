"""A product-space Gibbs update of each step's rule and parameters (Carlin and Chib, 1995).

Every inactive candidate draws its predictors from a pseudo-prior, and a rule is then drawn with probability
proportional to likelihood * prior / pseudo-prior. Sampled profiles favor the rule that they were drawn under,
so they are marginalized wherever their responsibilities fit in memory.

There are two pseudo-priors. A normal approximation suits distinct probabilities. The prior itself, at fixed
endpoints, moves between DINA or DINO and the nearly tied values of the saturated rule.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector, multiply_vectors
from bayescdm.kernels.gibbs.rule_proposals import (
    FIRST_INTERMEDIATE,
    GUESS,
    MAX_SUCCESS,
    QuadraticApproximation,
    RuleCandidates,
    approximate_posterior,
    compute_effect_weight,
    compute_log_pseudo_prior,
    compute_log_rule_prior,
    compute_probabilities,
    set_increments,
)
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.jit import jit_helper, jit_move
from bayescdm.kernels.steps.layout import (
    StepKind,
    StepLayout,
    StepValues,
    apply_link,
    find_max_predecessor,
    get_step_priors,
)
from bayescdm.kernels.steps.prior import draw_intermediate_groups

_UPDATES_PER_APPROXIMATION = 2  # the normal approximations cost more than an update that uses them
_FACTORS_PER_LOG = 128
_MIN_GAP = 1e-9  # the normal approximation would almost never propose closer probabilities, or leave them


class _StepLikelihood(NamedTuple):
    """The persons' likelihoods at one step, as ``offset + sign * (probability @ membership)``."""

    offset: Floats  # (N,) 0 for a success, and otherwise 1
    sign: Floats  # (N,) 1 for a success, -1 for a failure and 0 if missing
    membership: Floats  # (groups, N) the probability of each group, given the person's other steps


class _RuleUpdate(NamedTuple):
    layout: StepLayout
    values: StepValues
    proposal: StepValues
    candidates: RuleCandidates
    rule_index: Ints
    step: int
    likelihood: _StepLikelihood


@jit_move
def update_rules(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Update each step's active candidate, together with its parameters.

    It keeps any ``responsibilities`` current, from which the profiles must then be drawn again.
    Mutates ``kind``, ``link``, ``n_effects`` and ``features`` of the layout to match the active candidates.
    The layout must therefore be the chain's own, and never a model's.
    """
    data, layout, _population, candidates, state = context
    rule_index, proposal = state.rule_index, state.proposal
    assignment, probability, group_index = state.assignment, state.steps.probability, data.latent_group_index
    joint, n_persons = state.responsibilities, len(assignment.profile_index)
    is_marginalized = len(joint) > 0
    for step in range(len(rule_index)):
        if candidates.offsets[step] == candidates.offsets[step + 1]:
            continue
        first, current = layout.offsets[step], probability[layout.offsets[step] : layout.offsets[step + 1]]
        offset, sign, membership = (
            np.empty(n_persons),
            np.empty(n_persons),
            np.zeros((len(current), n_persons)),
        )
        likelihood = _StepLikelihood(offset, sign, membership)
        for i in range(n_persons):
            pattern = np.uint64(data.pattern_index[i])
            failure, success = (
                float(data.outcomes[pattern, 2 * step]),
                float(data.outcomes[pattern, 2 * step + 1]),
            )
            offset[i], sign[i] = 1 - success, success - failure
        if is_marginalized:
            _compute_membership(joint, group_index[:, step], first, current, likelihood)
        else:
            for i in range(n_persons):
                membership[group_index[assignment.profile_index[i], step] - first, i] = 1.0
        previous = current.copy()
        update = _RuleUpdate(layout, state.steps, proposal, candidates, rule_index, step, likelihood)
        has_changed = _update_rule_from_prior(update, rng)
        if not has_tie(layout, probability, step):
            has_changed |= _update_rule_from_approximation(update, rng)
        if is_marginalized and has_changed:
            _rescale_joint(joint, group_index[:, step], first, previous, current, likelihood)


@jit_helper
def _compute_membership(
    joint: Floats, group_index: Ints, first_group: int, probability: Floats, likelihood: _StepLikelihood
) -> None:
    """Sum ``joint`` (C, N) by group into ``membership``, divide out the step's factor, and normalize."""
    offset, sign, membership = likelihood
    normalizer = np.zeros(len(offset))
    for c in range(len(joint)):
        add_scaled(joint[c], 1.0, membership[group_index[c] - first_group])
    for group in range(len(probability)):
        row, p = membership[group], probability[group]
        for i in range(len(offset)):
            row[i] /= offset[i] + sign[i] * p
            normalizer[i] += row[i]
    for i in range(len(offset)):
        normalizer[i] = 1 / normalizer[i]
    for group in range(len(probability)):
        multiply_vectors(membership[group], normalizer, membership[group])


@jit_helper
def _rescale_joint(
    joint: Floats,
    group_index: Ints,
    first_group: int,
    previous: Floats,
    current: Floats,
    likelihood: _StepLikelihood,
) -> None:
    """Update ``joint`` (C, N) from a step's previous to its current probabilities. Overwrites membership."""
    offset, sign, ratios = likelihood
    for group in range(len(previous)):
        ratio, old, new = ratios[group], previous[group], current[group]
        for i in range(len(offset)):
            ratio[i] = (offset[i] + sign[i] * new) / (offset[i] + sign[i] * old)
    for c in range(len(joint)):
        multiply_vectors(joint[c], ratios[group_index[c] - first_group], joint[c])


@jit_helper
def _marginalize_groups(membership: Floats, probability: Floats, out: Floats) -> None:
    """Set ``out = probability @ membership``."""
    out[:] = 0.0
    for group in range(len(probability)):
        add_scaled(membership[group], probability[group], out)


@jit_helper
def _compute_log_likelihood(likelihood: _StepLikelihood, probability: Floats, scratch: Floats) -> float:
    offset, sign, membership = likelihood
    _marginalize_groups(membership, probability, scratch)
    log_likelihood = 0.0
    for start in range(0, len(offset), _FACTORS_PER_LOG):
        product = 1.0
        for i in range(np.uint64(start), np.uint64(min(start + _FACTORS_PER_LOG, len(offset)))):
            product *= offset[i] + sign[i] * scratch[i]
        log_likelihood += math.log(product)
    return log_likelihood


@jit_helper
def _approximate_log_likelihood(likelihood: _StepLikelihood) -> QuadraticApproximation:
    """Return the normal equations of a weighted least squares regression of successes on membership.

    They do not depend on the step's current parameters, as a pseudo-prior requires.
    """
    offset, sign, membership = likelihood
    n_groups, n_persons = membership.shape
    estimate, precision, weighted = np.empty(n_groups), np.empty(n_persons), np.empty(n_persons)
    for group in range(n_groups):
        row, successes, n_trials = membership[group], 1.0, 2.0
        for i in range(n_persons):
            successes += row[i] * (1 - offset[i])
            n_trials += row[i] * abs(sign[i])
        estimate[group] = successes / n_trials
    _marginalize_groups(membership, estimate, precision)
    for i in range(n_persons):
        precision[i] = abs(sign[i]) / (precision[i] * (1 - precision[i]))
    information, score = np.empty((n_groups, n_groups)), np.empty(n_groups)
    for group in range(n_groups):
        row, total = membership[group], 0.0
        for i in range(n_persons):
            weighted[i] = row[i] * precision[i]
            total += weighted[i] * (1 - offset[i])
        score[group] = total
        for other in range(group + 1):
            information[group, other] = information[other, group] = compute_dot(weighted, membership[other])
    return QuadraticApproximation(estimate, information, score)


@jit_helper
def has_tie(layout: StepLayout, probability: Floats, step: int) -> bool:
    """Return whether a MONOTONE step has probabilities too close for the normal approximation."""
    is_tied = False
    for group in range(layout.offsets[step] + 1, layout.offsets[step + 1]):
        is_tied |= (
            probability[group] - probability[find_max_predecessor(layout, probability, group)] < _MIN_GAP
        )
    return is_tied and layout.kind[step] == StepKind.MONOTONE


@jit_helper
def _update_rule_from_prior(update: _RuleUpdate, rng: np.random.Generator) -> bool:
    """Draw a step's rule and intermediate groups by the Gumbel-max trick. Return whether they changed."""
    layout, values, proposal, candidates, rule_index, step, likelihood = update
    groups, scratch = slice(layout.offsets[step], layout.offsets[step + 1]), np.empty(len(likelihood.offset))
    current, max_perturbed = rule_index[step], -math.inf
    n_rules = candidates.offsets[step + 1] - candidates.offsets[step]
    copy_vector(values.probability[groups], proposal.probability[groups])
    for shift in range(n_rules):
        rule = candidates.offsets[step] + (current - candidates.offsets[step] + shift) % n_rules
        if shift:
            _set_layout(layout, candidates, step, rule)
            draw_intermediate_groups(layout, proposal, step, rng)
        log_likelihood = _compute_log_likelihood(likelihood, proposal.probability[groups], scratch)
        perturbed = log_likelihood - math.log(rng.standard_exponential())
        if perturbed > max_perturbed:
            rule_index[step], max_perturbed = rule, perturbed
            if shift:
                copy_vector(proposal.probability[groups], values.probability[groups])
                copy_vector(proposal.normalized_effect[groups], values.normalized_effect[groups])
                copy_vector(proposal.logit[groups], values.logit[groups])
                copy_vector(proposal.effect_weights[step], values.effect_weights[step])
    _set_layout(layout, candidates, step, rule_index[step])
    return bool(rule_index[step] != current)


@jit_helper
def _update_rule_from_approximation(update: _RuleUpdate, rng: np.random.Generator) -> bool:
    """Draw one step's rule and predictors by the Gumbel-max trick, and return whether they changed."""
    layout, values, proposal, candidates, rule_index, step, likelihood = update
    first, n_rules = candidates.offsets[step], candidates.offsets[step + 1] - candidates.offsets[step]
    quadratic, size = _approximate_log_likelihood(likelihood), len(likelihood.membership)
    means, factors = np.empty((n_rules, size)), np.empty((n_rules, size, size))
    for r in range(n_rules):
        approximate_posterior(
            candidates, first + r, get_step_priors(layout, step), quadratic, means[r], factors[r]
        )

    selected_predictors, predictors = compute_predictors(layout, values, step), np.empty(size)
    probability = proposal.probability[layout.offsets[step] : layout.offsets[step + 1]]
    scratch = np.empty(len(likelihood.offset))
    selected, selected_log_weight, has_changed = rule_index[step] - first, -math.inf, False
    for iteration in range(_UPDATES_PER_APPROXIMATION):
        current, max_perturbed = selected, selected_log_weight - math.log(rng.standard_exponential())
        for shift in range(
            0 if iteration == 0 else 1, n_rules
        ):  # later updates know the current rule's weight
            r, is_proposal = (current + shift) % n_rules, shift > 0
            copy_vector(selected_predictors, predictors)
            log_weight = -compute_log_pseudo_prior(
                candidates, first + r, means[r], factors[r], predictors, is_proposal, rng
            )
            compute_probabilities(candidates, first + r, predictors, probability)
            log_weight += compute_log_rule_prior(layout, proposal, step, candidates, first + r, predictors)
            log_weight += _compute_log_likelihood(likelihood, probability, scratch)
            perturbed = log_weight - math.log(rng.standard_exponential())
            if perturbed > max_perturbed:
                selected, selected_log_weight, max_perturbed = r, log_weight, perturbed
                has_changed |= is_proposal
                copy_vector(predictors, selected_predictors)
    if has_changed:
        rule_index[step] = first + selected
        set_rule(layout, values, candidates, step, rule_index[step], selected_predictors)
    return has_changed


@jit_helper
def compute_predictors(layout: StepLayout, values: StepValues, step: int) -> Floats:
    """Return a step's current parameters as the predictors of its active rule."""
    probability, link = values.probability[layout.offsets[step] : layout.offsets[step + 1]], layout.link[step]
    predictors = np.empty(len(probability))
    predictors[GUESS], predictors[MAX_SUCCESS] = (
        apply_link(link, probability[0]),
        apply_link(link, probability[-1]),
    )
    copy_vector(probability[1:-1], predictors[FIRST_INTERMEDIATE:])
    partial_sum = predictors[GUESS]
    for k in range(layout.n_effects[step] - 1):
        partial_sum += values.effect_weights[step, k] * (predictors[MAX_SUCCESS] - predictors[GUESS])
        predictors[FIRST_INTERMEDIATE + k] = partial_sum
    return predictors


@jit_helper
def _set_layout(layout: StepLayout, candidates: RuleCandidates, step: int, rule: int) -> None:
    layout.kind[step], layout.link[step] = candidates.kind[rule], candidates.link[rule]
    layout.n_effects[step] = candidates.n_effects[rule]
    for group in range(layout.offsets[step], layout.offsets[step + 1]):
        copy_vector(candidates.features[rule, group - layout.offsets[step]], layout.features[group])


@jit_helper
def set_rule(
    layout: StepLayout,
    values: StepValues,
    candidates: RuleCandidates,
    step: int,
    rule: int,
    predictors: Floats,
) -> None:
    """Write candidate ``rule`` into ``layout``, and its ``predictors`` into ``values``."""
    _set_layout(layout, candidates, step, rule)
    start, stop, n_effects = layout.offsets[step], layout.offsets[step + 1], layout.n_effects[step]
    compute_probabilities(candidates, rule, predictors, values.probability[start:stop])
    for k in range(n_effects):
        values.effect_weights[step, k] = compute_effect_weight(predictors, n_effects, k)
    for group in range(start + 1, stop - 1):
        values.normalized_effect[group] = compute_dot(
            layout.features[group, :n_effects], values.effect_weights[step]
        )
    if layout.kind[step] == StepKind.MONOTONE:
        set_increments(layout, values, step)
