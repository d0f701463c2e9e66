"""The responses as an observed distribution: a row of scores for each person, with -1 for missing."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Constant
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.weights import compute_design_effect
from bayescdm.distributions.mixture import build_log_likelihoods, build_total_log_likelihood
from bayescdm.kernels.likelihood.patterns import merge_responses


def add_marginal_responses(
    data: Assessment, prior_index: Ints, success_probability: TensorVariable, class_priors: TensorVariable
) -> None:
    """Add ``responses``, summed over C support points with (S, C) probabilities and (U, C) priors."""
    q = data.q
    # A scalar index broadcasts, so that with one class prior logp accepts any number of persons.
    prior_row = prior_index if prior_index.any() else 0

    def draw(probability: Any, priors: Any, is_observed: Any, size: Any) -> TensorVariable:
        probability, priors = (matrix.reshape(matrix.shape[-2:]) for matrix in (probability, priors))
        point = pm.Categorical.dist(priors[prior_row], shape=is_observed.shape[:-1])
        return draw_scores(q, probability.T[point], is_observed)

    def compute_logp(scores: Any, probability: Any, priors: Any, is_observed: Any) -> TensorVariable:
        if isinstance(scores, Constant) and scores.ndim == 2 and is_in_range(q, scores.data).all():
            responses = merge_responses(q.compute_outcomes(scores.data), np.full(len(scores.data), prior_row))
            return build_log_likelihoods(responses, probability, priors)
        # Symbolic scores cannot be encoded for the kernel.
        joint = compute_joint_logp(q, scores, probability) + pt.log(priors)[prior_row]
        return pt.switch(is_in_range(q, scores), pt.logsumexp(joint, axis=-1), -np.inf)

    add_observed(data, (success_probability, class_priors), "(s,c),(u,c)", draw, compute_logp)
    if data.weights is not None:
        # Weights that sum to the sample size would imply the precision of an unweighted sample.
        exponents = data.weights / compute_design_effect(data.weights)
        # A separate term keeps ``responses`` equal to each person's unweighted likelihood.
        excess = merge_responses(q.compute_outcomes(data.scores), prior_index, exponents - 1)
        pm.Potential("survey_weights", build_total_log_likelihood(excess, success_probability, class_priors))


def add_conditional_responses(data: Assessment, success_probability: TensorVariable) -> None:
    """Add ``responses``, given each person's (N, S) success probabilities."""
    q = data.q

    def draw(probability: Any, is_observed: Any, size: Any) -> TensorVariable:
        return draw_scores(q, probability, is_observed)

    def compute_logp(scores: Any, probability: Any, is_observed: Any) -> TensorVariable:
        is_passed, is_failed = _split_outcomes(q, scores)
        by_step = pt.log(pt.switch(is_passed, probability, pt.switch(is_failed, 1 - probability, 1)))
        return pt.switch(is_in_range(q, scores), by_step.sum(axis=-1), -np.inf)

    add_observed(data, (success_probability,), "(s)", draw, compute_logp)


def add_observed(
    data: Assessment,
    parameters: tuple[TensorVariable, ...],
    signature: str,
    draw: Callable[..., TensorVariable],
    logp: Callable[..., TensorVariable],
) -> None:
    """Add the observed variable. ``draw`` and ``logp`` also take the mask of observed responses."""
    pm.CustomDist(
        "responses",
        *parameters,
        data.scores >= 0,
        dist=draw,
        logp=logp,
        signature=f"{signature},(j)->(j)",
        observed=data.scores,
        dims=("person", "item"),
    )


def _split_outcomes(q: QMatrix, scores: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Return whether each step was passed, and whether it was failed."""
    item_scores = scores[..., q.step_item]
    return item_scores >= q.step_number, pt.eq(item_scores, q.step_number - 1)


def compute_joint_logp(q: QMatrix, scores: TensorVariable, probability: TensorVariable) -> TensorVariable:
    """Build each row's log-likelihood at C support points, from (S, C) success probabilities."""
    is_passed, is_failed = _split_outcomes(q, scores)
    return is_passed @ pt.log(probability) + is_failed @ pt.log1p(-probability)


def is_in_range(q: QMatrix, scores: Any) -> Any:
    """Return whether each row has only valid scores."""
    return ((scores >= -1) & (scores <= q.max_scores)).all(axis=-1)


def draw_scores(q: QMatrix, probability: TensorVariable, is_observed: TensorVariable) -> TensorVariable:
    """A score counts the steps passed before the first failure."""
    is_passed = pm.Uniform.dist(shape=probability.shape) < probability
    first_steps = np.flatnonzero(q.step_number == 1)
    score = pt.zeros(is_observed.shape, dtype="int8")
    for n_earlier in range(q.max_scores.max()):
        step = first_steps + np.minimum(n_earlier, q.max_scores - 1)
        score += pt.eq(score, n_earlier) & is_passed[..., step] & (n_earlier < q.max_scores)
    return pt.switch(is_observed, score, -1)
