"""The expected accuracy and reliability of a form in the population.

Persons are scored under the fit, and respond as its posterior predicts, so a small sample's mode is not taken
for the truth. The expectation is a sum over all response patterns if they are few, and a simulation if not.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.bank.item_bank import MASTERY_CUTOFF, ItemBank, create_bank
from bayescdm.checks.common import create_rng
from bayescdm.checks.reliability import judge_classifications, judge_degrees
from bayescdm.checks.result import CheckResult
from bayescdm.kernels.tolerances import TINY
from bayescdm.progress import track_progress
from bayescdm.scoring.posteriors import TIE_TOLERANCE, select_modal_points
from bayescdm.spec.estimates import Estimates
from bayescdm.validation import Seed

_BLOCK_ENTRIES, _MAX_BLOCK_PATTERNS = 2**19, 512  # entries are patterns times support points


class Precision(NamedTuple):
    """The size of an evaluation. Fewer persons are simulated where there are more support points."""

    n_nodes: int
    max_entries: int  # persons times support points
    min_persons: int
    max_persons: int


SEARCH_PRECISION = Precision(512, 2**19, 1024, 4096)  # compares forms on the same simulated persons
REPORT_PRECISION = Precision(8192, 2**25, 2048, 32_768)


class PatternBlock(NamedTuple):
    """N response patterns on a form, each about to be extended by the R possible scores of further items."""

    assumed_posterior: Floats  # (N, C) under the fit
    true_joint: Floats  # (N, C) the probability of each pattern and support point; all blocks sum to 1
    assumed_probability: Floats  # (R, C)
    true_probability: Floats  # (R, C)

    def sum_assumed(self, features: Floats) -> Floats:
        """Sum (C, F) ``features`` over the assumed posterior, jointly with each score: (N, R, F)."""
        return _sum_features(self.assumed_posterior, self.assumed_probability, features)

    def sum_true(self, features: Floats) -> Floats:
        """Like `sum_assumed`, over the true joint distribution."""
        return _sum_features(self.true_joint, self.true_probability, features)


type Metric = Callable[[PatternBlock], Floats]  # (R, F) terms, which are summed over blocks and scores


def _sum_features(weights: Floats, probability: Floats, features: Floats) -> Floats:
    products = (probability[:, None] * features.T).reshape(-1, len(features))
    return (weights @ products.T).reshape(len(weights), len(probability), -1)


@dataclass(frozen=True, eq=False)
class FormEvaluator:
    """Evaluates forms on common random numbers: a simulated score depends only on the person and the item."""

    assumed: ItemBank
    truth: ItemBank
    n_persons: int
    seed: int
    _score_cache: dict[int, Ints] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_estimates(cls, estimates: Estimates, precision: Precision, rng: np.random.Generator) -> Self:
        """Create the banks of the fit and of its posterior."""
        assumed, posterior = create_bank(estimates, precision.n_nodes), estimates.as_posterior
        truth = assumed if posterior is estimates else create_bank(posterior, precision.n_nodes)
        n_persons = precision.max_entries // len(truth.prior)
        n_persons = min(max(n_persons, precision.min_persons), precision.max_persons)
        return cls(assumed, truth, n_persons, int(rng.integers(2**31)))

    def count_patterns(self, items: Ints) -> int:
        """Count the possible response patterns on ``items``."""
        return math.prod((self.truth.q.max_scores[items] + 1).tolist())

    def evaluate_additions(self, items: Ints, candidates: Ints, metrics: Sequence[Metric]) -> list[Floats]:
        """Compute each metric's (candidates, F) values for ``items`` plus one candidate.

        The sum over a candidate's scores is exact, so differences between candidates have little noise.
        """
        rows, starts = self.truth.find_rows(candidates)
        probabilities = self.assumed.score_probability[rows], self.truth.score_probability[rows]
        blocks = (PatternBlock(*weights, *probabilities) for weights in self._iter_weights(items))
        terms = [[metric(block) for metric in metrics] for block in blocks]
        return [np.add.reduceat(np.sum(summands, axis=0), starts) for summands in zip(*terms, strict=True)]

    def evaluate_form(self, items: Ints, metrics: Sequence[Metric]) -> list[Floats]:
        """Compute each metric's (F,) values. They do not depend on the order of ``items``."""
        items = np.sort(items)
        return [values[0] for values in self.evaluate_additions(items[:-1], items[-1:], metrics)]

    def sum_correct_attributes(self, block: PatternBlock) -> Floats:
        """The `Metric` of each attribute's classification accuracy."""
        margin = block.sum_true(2.0 * self.truth.is_mastered - 1)  # the masters less the others
        if self._is_bayes_rule:
            np.abs(margin, out=margin)
        else:
            is_master = block.sum_assumed(self.assumed.attributes - MASTERY_CUTOFF - TIE_TOLERANCE) > 0
            margin *= 2.0 * is_master - 1
        total = block.true_probability @ block.true_joint.sum(axis=0)
        return np.asarray(total[:, None] + margin.sum(axis=0)) / 2

    def sum_correct_profiles(self, block: PatternBlock) -> Floats:
        """The `Metric` of the modal profile's accuracy, for binary attributes."""
        if self._is_bayes_rule:  # a maximum across rows is several times faster than argmax
            joint = np.ascontiguousarray(block.true_joint.T)
            return np.array([[(joint * row[:, None]).max(axis=0).sum()] for row in block.true_probability])
        persons, totals = np.arange(len(block.true_joint)), []
        for assumed, truth in zip(block.assumed_probability, block.true_probability, strict=True):
            modal = (block.assumed_posterior * assumed).argmax(axis=1)
            totals.append(block.true_joint[persons, modal] @ truth[modal])
        return np.array(totals)[:, None]

    def sum_squared_errors(self, block: PatternBlock) -> Floats:
        """The `Metric` of the mean squared error of each attribute's posterior mean."""
        assumed = block.sum_assumed(np.column_stack([self.assumed.attributes, self._ones]))
        truth = block.sum_true(np.column_stack([self.truth.attributes, self._ones]))
        estimate = assumed[..., :-1] / np.maximum(assumed[..., -1:], TINY)
        squares = (block.true_probability * block.true_joint.sum(axis=0)) @ self.truth.attributes**2
        deviation = estimate * truth[..., -1:] - 2 * truth[..., :-1]
        return np.asarray(squares + np.einsum("nrk,nrk->rk", estimate, deviation))

    def compute_reliability(self, squared_error: Floats) -> Floats:
        """Convert (..., K) mean squared errors to the explained share of each attribute's variance."""
        prior, attributes = self.truth.prior, self.truth.attributes
        variance = prior @ (attributes - prior @ attributes) ** 2
        return np.asarray(np.maximum(variance - squared_error, 0) / np.maximum(variance, TINY))

    def simulate_consistency(self, items: Ints) -> Floats:
        """Simulate how often a retest gives the same class: by attribute, then for the profile."""
        items, rng = np.sort(items), np.random.default_rng([self.seed, 0, 1])
        retest = np.column_stack([self.truth.draw_item_scores(item, self._points, rng) for item in items])
        first, second = (
            np.vstack([self._classify_patterns(items, block) for block in self._split_patterns(scores)])
            for scores in (self._simulate_scores(items), retest)
        )
        return np.asarray((first == second).mean(axis=0))

    @cached_property
    def _is_bayes_rule(self) -> bool:
        """Whether persons are classified by their true posterior probabilities, which halves the work."""
        return self.truth is self.assumed and np.array_equal(self.truth.attributes, self.truth.is_mastered)

    @property
    def _ones(self) -> Floats:
        return np.ones(len(self.truth.prior))

    @cached_property
    def _points(self) -> Ints:
        return self.truth.draw_points(self.n_persons, np.random.default_rng(self.seed))

    def _simulate_scores(self, items: Ints) -> Ints:
        for item in set(items.tolist()) - self._score_cache.keys():
            rng = np.random.default_rng([self.seed, item + 1])
            self._score_cache[item] = self.truth.draw_item_scores(item, self._points, rng)
        return np.column_stack([self._score_cache[item] for item in items])

    def _split_patterns(self, scores: Ints) -> list[Ints]:
        size = min(max(_BLOCK_ENTRIES // len(self.truth.prior), 1), _MAX_BLOCK_PATTERNS)
        return np.split(scores, range(size, len(scores), size))

    def _classify_patterns(self, items: Ints, scores: Ints) -> Ints:
        posterior = self.assumed.compute_posteriors(items, scores)
        is_master = posterior @ self.assumed.attributes > MASTERY_CUTOFF + TIE_TOLERANCE
        return np.column_stack([is_master, select_modal_points(posterior)])

    def _iter_weights(self, items: Ints) -> Iterator[tuple[Floats, Floats]]:
        """Yield blocks of the assumed posteriors and the true joint probabilities."""
        n_patterns = self.count_patterns(items)
        if is_exact := n_patterns <= self.n_persons:
            sizes = self.truth.q.max_scores[items] + 1
            patterns = np.arange(n_patterns)[:, None] // (sizes.cumprod() // sizes) % sizes
        else:
            patterns = self._simulate_scores(items)
        for scores in self._split_patterns(patterns):
            posterior = self.assumed.compute_posteriors(items, scores)
            if is_exact:
                yield posterior, np.exp(self.truth.compute_log_joints(items, scores))
            elif self.truth is self.assumed:
                yield posterior, posterior / self.n_persons
            else:
                yield posterior, self.truth.compute_posteriors(items, scores) / self.n_persons


def create_report_evaluator(estimates: Estimates, random_seed: Seed) -> FormEvaluator:
    """Create the evaluator of the published figures."""
    return FormEvaluator.from_estimates(estimates, REPORT_PRECISION, create_rng(estimates, random_seed))


@track_progress("Estimating reliability")
def check_form(estimates: Estimates, evaluator: FormEvaluator, items: Ints) -> CheckResult:
    """Tabulate the reliability of the form that consists of ``items``."""
    attributes = pd.Index(estimates.model.q.attributes, name="attribute")
    metrics = [evaluator.sum_correct_attributes, evaluator.sum_squared_errors]
    if not estimates.model.spec.space.is_discrete:
        accuracy, error = evaluator.evaluate_form(items, metrics)
        result = judge_degrees(attributes, evaluator.compute_reliability(error), error)
        result.table["accuracy"] = accuracy
        return result
    accuracy, error, profile = evaluator.evaluate_form(items, [*metrics, evaluator.sum_correct_profiles])
    consistency = evaluator.simulate_consistency(items)
    return judge_classifications(
        attributes, accuracy, profile[0], consistency, evaluator.compute_reliability(error)
    )
