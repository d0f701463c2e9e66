"""One examinee's posterior, updated item by item on the draws and nodes that `Fit.score` uses."""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.bank.item_bank import MASTERY_CUTOFF, marginalize_estimates
from bayescdm.data.assessment import Assessment
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON, TINY
from bayescdm.scoring.base import Scorer
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.estimates import Estimates, cache_on_estimates
from bayescdm.spec.latent_groups import compute_membership


class _Draws(NamedTuple):
    """D draws, on C support points that they share (U = 1) or that each has for itself (U = D)."""

    probability: Floats  # (D, G)
    priors: Floats  # (D, C)
    attributes: Floats  # (K, U * C)
    is_mastered: Floats  # (K, U * C)


def create_population_scorer(estimates: Estimates, scores: Ints) -> Scorer:
    """Create the scorer of (N, J) ``scores`` on the items of the fitted Q-matrix."""
    return create_scorer(marginalize_estimates(estimates), Assessment.from_scores(scores, estimates.model.q))


@cache_on_estimates
def _stack_draws(estimates: Estimates) -> _Draws:
    scorer = create_population_scorer(estimates, np.empty((0, len(estimates.model.q.items)), np.int8))
    indices = np.resize(estimates.select_draws(scorer.n_draws), scorer.n_draws)
    supports = [
        scorer.model.structural.compute_support(estimates.get_draw(index), scorer.n_points, seed)
        for seed, index in enumerate(indices.tolist())
    ]
    distinct = supports[:1] if estimates.model.spec.space.is_discrete else supports
    attributes = np.ascontiguousarray(np.vstack([support.attributes for support in distinct]).T)
    return _Draws(
        estimates.values["probability"][indices].clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON),
        np.array([support.class_priors[0] for support in supports]),
        attributes,
        1.0 * (attributes > MASTERY_CUTOFF),
    )


class PersonPosterior:
    """The mean over draws of the posterior at each. Scores are pending until a result needs them."""

    def __init__(self, estimates: Estimates) -> None:
        self._model, self._draws = estimates.model, _stack_draws(estimates)
        self._weights = self._draws.priors  # shared by all sessions, so never changed in place
        self._pending: list[tuple[int, bool]] = []  # steps and their outcomes

    def record_score(self, item: int, score: int) -> int:
        """Condition on a score, which is -1 for a skipped item. Return the number of steps that it adds."""
        steps = np.flatnonzero(self._model.q.step_item == item)[: score + 1]
        self._pending += [(step, number < score) for number, step in enumerate(steps.tolist())]
        return len(steps)

    def apply_outcomes(self, count: int) -> None:
        """Update the weights by the first ``count`` pending steps."""
        for _ in range(count):
            weights = self._compute_likelihood(*self._pending[0])
            weights *= self._weights
            weights /= np.maximum(weights.sum(axis=1, keepdims=True), TINY)
            self._weights = weights
            self._pending.pop(0)

    def compute_means(self) -> Floats:
        """Compute the (K,) posterior means of the attributes."""
        return self._compute_expectations(self._draws.attributes)

    def compute_mastery_probability(self) -> Floats:
        """Compute the (K,) posterior probabilities of being classified as a master."""
        return self._compute_expectations(self._draws.is_mastered)

    def _compute_expectations(self, features: Floats) -> Floats:
        self.apply_outcomes(len(self._pending))
        weights = self._weights.reshape(-1, features.shape[1]).sum(axis=0)
        return np.asarray(np.minimum(features @ weights / weights.sum(), 1))

    def _compute_likelihood(self, step: int, is_passed: bool) -> Floats:
        """Compute the (D, C) probability of a step's outcome."""
        groups, draws = self._model.measurement.latent_groups, self._draws
        by_group = draws.probability[:, groups.offsets[step] : groups.offsets[step + 1]]
        by_group = by_group if is_passed else 1 - by_group
        if self._model.spec.space.is_discrete:
            return np.asarray(by_group.take(groups.index_by_profile[:, step] - groups.offsets[step], axis=1))
        mastery = np.split(draws.attributes[self._model.q.required[step]], len(by_group), axis=1)
        return np.array(
            [row @ compute_membership(degrees) for row, degrees in zip(by_group, mastery, strict=True)]
        )
