"""The reliability of the persons' scores. A mode's are judged under the posterior of the parameters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.checks.common import (
    MIN_PROBABILITY,
    apply_missing_mask,
    compute_point_mixture,
    count_simulated_persons,
    create_rng,
    find_respondents,
    get_sampling_weights,
    require_responses,
)
from bayescdm.checks.result import CheckResult, Status
from bayescdm.kernels.likelihood.separator import Separator
from bayescdm.kernels.tolerances import TINY
from bayescdm.progress import track_progress
from bayescdm.scoring.binary import BinaryScorer
from bayescdm.scoring.persons import create_scorer, score_fitted_persons
from bayescdm.scoring.posteriors import (
    TIE_TOLERANCE,
    PatternBlock,
    compute_block_size,
    draw_support_points,
    find_model_separator,
    select_modal_points,
)
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Mixture, Model
from bayescdm.spec.simulation import draw_scores
from bayescdm.text import format_list
from bayescdm.validation import Seed

MIN_ACCURACY, MIN_RELIABILITY = 0.8, 0.7  # conventional thresholds

# Pairs include each person with themselves, which inflates consistency unless persons far outnumber profiles.
_MAX_PROFILES_PER_PERSON, _MAX_PAIRED_PROFILES = 0.02, 1024
_MAX_OUTCOMES = 2**21  # persons times steps in a block


class _PointModel(NamedTuple):
    """A binary model at its point estimate. With many profiles, its likelihood is factorized."""

    mixture: Mixture
    probability: Floats  # (G,)
    separator: Separator | None

    @classmethod
    def from_estimates(cls, estimates: Estimates, model: Model) -> Self:
        probability = np.clip(estimates.point_estimate["probability"], MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return cls(compute_point_mixture(estimates, model), probability, find_model_separator(model))

    def compute_posteriors(self, block: PatternBlock) -> Floats:
        if not self.separator:
            mixture, prior_index = self.mixture.select_priors(block.prior_index)
            return mixture.compute_posteriors(block.patterns._replace(prior_index=prior_index))
        class_priors = list(self.mixture.support.class_priors)
        return self.separator.sum_posteriors(block.outcomes, [self.probability], class_priors)

    def classify_patterns(self, block: PatternBlock) -> Ints:
        """Return each attribute's classification, then the modal profile."""
        posterior = self.compute_posteriors(block)
        is_mastered = posterior @ self.mixture.support.attributes > 0.5 + TIE_TOLERANCE
        return np.column_stack([is_mastered, select_modal_points(posterior)])


def check_reliability(estimates: Estimates, random_seed: Seed = None) -> CheckResult:
    """Tabulate each attribute's reliability, over the persons with a response."""
    data = require_responses(estimates, "reliability")
    persons = find_respondents(data)
    weights = get_sampling_weights(data)[persons]
    check = _check_classifications if estimates.model.spec.space.is_discrete else _check_degrees
    with track_progress("Estimating reliability"):
        return check(estimates, persons, weights / weights.sum(), create_rng(estimates, random_seed))


def _compute_reliability(
    scores: Floats, mean: Floats, variance: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the share of variance that ``scores`` explain, and their mean squared error.

    ``mean`` and ``variance`` are each person's posterior moments.
    """
    error = weights @ (variance + (scores - mean) ** 2)
    total = weights @ (variance + (mean - weights @ mean) ** 2)
    return np.maximum(total - error, 0) / np.maximum(total, TINY), error


def _check_degrees(
    estimates: Estimates, persons: Ints, weights: Floats, _: np.random.Generator
) -> CheckResult:
    attributes = pd.Index(estimates.model.q.attributes, name="attribute")
    scores = score_fitted_persons(estimates)[attributes].to_numpy()[persons]
    posterior = score_fitted_persons(estimates.as_posterior).iloc[persons]
    mean, sd = posterior[attributes].to_numpy(), posterior[attributes + "_sd"].to_numpy()
    return judge_degrees(attributes, *_compute_reliability(scores, mean, sd**2, weights))


def judge_degrees(attributes: pd.Index, reliability: Floats, error: Floats) -> CheckResult:
    """Tabulate and judge the (K,) reliability and mean squared ``error`` of the degrees of mastery."""
    table = pd.DataFrame({"reliability": reliability, "sem": np.sqrt(error)}, attributes)
    message = f"The mastery scores have a reliability of {_format_range(reliability)}."
    if len(low := attributes[reliability < MIN_RELIABILITY]):
        message += f" Reliability is below {MIN_RELIABILITY} for {format_list(low)}."
    return CheckResult(table, Status(low.empty), message, "" if low.empty else "low_reliability")


def _check_classifications(
    estimates: Estimates, persons: Ints, weights: Floats, rng: np.random.Generator
) -> CheckResult:
    scorer = cast(BinaryScorer, create_scorer(estimates))
    model, posterior = scorer.model, estimates.as_posterior
    attributes, scores = pd.Index(model.q.attributes), score_fitted_persons(estimates).iloc[persons]
    estimate = p = scores[attributes].to_numpy()
    profile_probability = scores["profile_probability"].to_numpy()
    assumed, truth = (
        _PointModel.from_estimates(estimates, model),
        _PointModel.from_estimates(posterior, model),
    )
    if posterior is not estimates:
        summary = _score_under_posterior(posterior, assumed, scorer)[persons]
        p, profile_probability = summary[:, :-1], summary[:, -1]
    max_profiles = min(_MAX_PROFILES_PER_PERSON / float(weights @ weights), _MAX_PAIRED_PROFILES)
    if assumed.mixture.n_points <= max_profiles:
        consistency = _compute_paired_consistency(model, assumed, truth, persons, weights)
    else:
        size = count_simulated_persons(assumed.mixture)  # by systematic resampling
        resampled = persons[np.searchsorted(weights.cumsum()[:-1], (np.arange(size) + rng.random()) / size)]
        consistency = _simulate_retest_consistency(model, assumed, truth, resampled, rng)
    accuracy = weights @ np.where(estimate > 0.5, p, 1 - p)
    reliability, _ = _compute_reliability(estimate, p, p * (1 - p), weights)
    return judge_classifications(
        attributes, accuracy, float(weights @ profile_probability), consistency, reliability
    )


def judge_classifications(
    attributes: pd.Index, accuracy: Floats, profile_accuracy: float, consistency: Floats, reliability: Floats
) -> CheckResult:
    """Tabulate and judge the (K,) statistics. ``consistency`` also has a last entry for the profile."""
    columns = {
        "accuracy": [*accuracy, profile_accuracy],
        "consistency": consistency,
        "reliability": [*reliability, np.nan],
    }
    table = pd.DataFrame(columns, pd.Index([*attributes, "profile"], name="attribute"))

    message = (
        f"Classification accuracy is {_format_range(accuracy)} by attribute, and {profile_accuracy:.2f} for "
        "the whole profile."
    )
    if len(inaccurate := attributes[accuracy < MIN_ACCURACY]):
        message += f" Accuracy is below {MIN_ACCURACY} for {format_list(inaccurate)}."
    # With a base rate of .9, classifying everyone as a master has an accuracy of .9 and measures nothing.
    if len(unreliable := attributes[(accuracy >= MIN_ACCURACY) & (reliability < MIN_RELIABILITY)]):
        message += (
            f" Reliability is {_format_range(reliability[attributes.isin(unreliable)])} for "
            f"{format_list(unreliable)}, which is below {MIN_RELIABILITY}."
        )
    reason = "low_accuracy" if len(inaccurate) else "low_reliability" if len(unreliable) else ""
    return CheckResult(table, Status(not reason), message, reason)


def _score_under_posterior(posterior: Estimates, assumed: _PointModel, scorer: BinaryScorer) -> Floats:
    """Compute each person's probability of each attribute, then of their modal profile under ``assumed``."""

    def summarize_block(probability: Floats, block: PatternBlock) -> Floats:
        modal = select_modal_points(assumed.compute_posteriors(block))
        mastery = np.minimum(probability @ assumed.mixture.support.attributes, 1)
        return np.column_stack([mastery, probability[np.arange(len(modal)), modal]])

    return replace(scorer, estimates=posterior).map_posteriors(summarize_block)


def _compute_paired_consistency(
    model: Model, assumed: _PointModel, truth: _PointModel, persons: Ints, weights: Floats
) -> Floats:
    """Compute how often two persons with one profile are classified alike (Johnson & Sinharay, 2018)."""
    n_profiles = assumed.mixture.n_points
    joints = [np.zeros((size, n_profiles)) for size in [2] * len(model.q.attributes) + [n_profiles]]
    for rows, block in _iter_blocks(model, persons):
        posterior = truth.compute_posteriors(block) * weights[rows, None]
        for joint, decision in zip(joints, assumed.classify_patterns(block).T, strict=True):
            np.add.at(joint, decision, posterior)
    return np.array([(joint**2 / (joint.sum(axis=0) + TINY)).sum() for joint in joints])


def _simulate_retest_consistency(
    model: Model, assumed: _PointModel, truth: _PointModel, persons: Ints, rng: np.random.Generator
) -> Floats:
    """Readminister each person's items, with a profile drawn from their posterior. Persons may repeat."""
    q, n_equal = model.q, np.zeros(len(model.q.attributes) + 1)
    for rows, block in _iter_blocks(model, persons):
        _, first_index, inverse = np.unique(persons[rows], return_index=True, return_inverse=True)
        distinct = PatternBlock(block.outcomes[first_index], block.prior_index[first_index])
        profiles = draw_support_points(truth.compute_posteriors(distinct)[inverse], rng)
        scores = draw_scores(q, truth.mixture.success_probability.T[profiles], rng)
        outcomes = q.compute_outcomes(apply_missing_mask(scores, model.data.scores[persons[rows]]))
        retest = assumed.classify_patterns(PatternBlock(outcomes, block.prior_index))
        n_equal += (assumed.classify_patterns(distinct)[inverse] == retest).sum(axis=0)
    return n_equal / len(persons)


def _iter_blocks(model: Model, persons: Ints) -> Iterator[tuple[slice, PatternBlock]]:
    """Yield each slice of ``persons``, and its patterns."""
    size = min(compute_block_size(model.spec.space.n_profiles), _MAX_OUTCOMES // len(model.q.required))
    starts = range(0, len(persons), size)
    with track_progress("Estimating consistency", len(starts)) as progress:
        for start in progress.count_items(starts):
            block = persons[rows := slice(start, start + size)]
            yield (
                rows,
                PatternBlock(model.q.compute_outcomes(model.data.scores[block]), model.prior_index[block]),
            )


def _format_range(values: Floats) -> str:
    return " to ".join(dict.fromkeys(f"{value:.2f}" for value in (values.min(), values.max())))
