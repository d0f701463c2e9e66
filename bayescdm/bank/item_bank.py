"""The probability of each score on each item, over the whole population's distribution of attributes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.checks.common import MIN_PROBABILITY
from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.estimates import Estimates, cache_on_estimates
from bayescdm.spec.model import Model
from bayescdm.spec.space import encode_profiles

MASTERY_CUTOFF = 0.5  # a degree above this is classified as mastery, as in the `profile` of a score

_N_NODES = 2048  # quadrature nodes, where they only rank the items


@dataclass(frozen=True, eq=False)
class ItemBank:
    """J items with R possible scores in all, on C support points.

    The parameters are at their point estimate. A success probability is linear in them, so for a posterior it
    is the posterior predictive probability of a person at that support point.
    """

    q: QMatrix
    attributes: Floats  # (C, K)
    prior: Floats  # (C,)
    score_probability: Floats  # (R, C): score h of item j is row offsets[j] + h

    @cached_property
    def offsets(self) -> Ints:
        """(J,): the row of each item's score 0."""
        return compute_score_offsets(self.q)

    @cached_property
    def log_score_probability(self) -> Floats:
        """(R, C): the logarithm of ``score_probability``."""
        return np.log(np.maximum(self.score_probability, TINY))

    @cached_property
    def log_prior(self) -> Floats:
        """(C,): the logarithm of ``prior``."""
        return np.log(np.maximum(self.prior, TINY))

    @cached_property
    def is_mastered(self) -> Bools:
        """(C, K): the classification of each support point."""
        return self.attributes > MASTERY_CUTOFF

    @cached_property
    def profile_codes(self) -> Ints:
        """(C,): the code of each row of `is_mastered`."""
        return encode_profiles(self.is_mastered)

    @cached_property
    def item_attributes(self) -> Bools:
        """(J, K): whether any step of an item requires an attribute."""
        return np.logical_or.reduceat(self.q.required, np.flatnonzero(self.q.step_number == 1))

    @cached_property
    def _conditional_entropy(self) -> Floats:
        return self.compute_entropies(self.score_probability.T)

    def find_rows(self, items: Ints) -> tuple[Ints, Ints]:
        """Return the rows of all scores of ``items``, and the index among them of each item's first."""
        sizes = self.q.max_scores[items] + 1
        starts = sizes.cumsum() - sizes
        return np.repeat(self.offsets[items] - starts, sizes) + np.arange(sizes.sum()), starts

    def compute_entropies(self, probability: Floats) -> Floats:
        """Convert (N, R) score probabilities to (N, J) entropies, in bits."""
        terms = np.log2(np.maximum(probability, TINY))
        terms *= probability
        if len(self.score_probability) == 2 * len(self.offsets):  # several times faster than reduceat
            return -(terms[:, ::2] + terms[:, 1::2])
        return -np.add.reduceat(terms, self.offsets, axis=1)

    def compute_mutual_information(self, posterior: Floats) -> Floats:
        """Compute the (N, J) mutual information of scores and support points, under (N, C) ``posterior``."""
        predicted = posterior @ self.score_probability.T
        return np.maximum(self.compute_entropies(predicted) - posterior @ self._conditional_entropy, 0)

    def compute_log_joints(self, items: Ints, scores: Ints) -> Floats:
        """Compute the (N, C) log prior plus log-likelihood of (N, items) ``scores``, with -1 for missing."""
        (rows, _), sizes = self.find_rows(items), self.q.max_scores[items] + 1
        indicators = 1.0 * (scores.repeat(sizes, axis=1) == rows - self.offsets[items].repeat(sizes))
        return np.asarray(self.log_prior + indicators @ self.log_score_probability[rows])

    def compute_posteriors(self, items: Ints, scores: Ints) -> Floats:
        """Compute the (N, C) posteriors, for the arguments of `compute_log_joints`."""
        return special.softmax(self.compute_log_joints(items, scores), axis=1)

    def draw_points(self, n_persons: int, rng: np.random.Generator) -> Ints:
        """Draw support points from the prior, by systematic sampling, in random order."""
        quantiles = (rng.permutation(n_persons) + rng.random()) / n_persons
        return np.searchsorted(self.prior.cumsum()[:-1], quantiles)

    def draw_item_scores(self, item: int, points: Ints, rng: np.random.Generator) -> Ints:
        """Draw a score on one item for a person at each of the support ``points``."""
        start = self.offsets[item]
        cumulative = self.score_probability[start : start + self.q.max_scores[item], points].cumsum(axis=0)
        return np.asarray((cumulative <= rng.random(len(points))).sum(axis=0, dtype=np.int8))

    def draw_scores(self, points: Ints, rng: np.random.Generator) -> Ints:
        """Like `draw_item_scores`, for all J items."""
        return np.column_stack(
            [self.draw_item_scores(item, points, rng) for item in range(len(self.offsets))]
        )


def compute_score_offsets(q: QMatrix) -> Ints:
    """Return the (J,) row of each item's score 0, among the scores of all items."""
    return np.flatnonzero(q.step_number == 1) + np.arange(len(q.items))


def compute_reach_probability(q: QMatrix, success_probability: Floats) -> Floats:
    """Compute the probability of attempting each step, from (S, C) success probabilities."""
    reach = np.ones_like(success_probability)
    for number in range(2, q.step_number.max() + 1):
        previous = np.flatnonzero(q.step_number == number) - 1
        reach[previous + 1] = reach[previous] * success_probability[previous]
    return reach


def compute_score_probability(q: QMatrix, success_probability: Floats) -> Floats:
    """Convert (S, C) success probabilities to (R, C) score probabilities, which are all positive."""
    success = np.clip(success_probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    reach, last_steps = compute_reach_probability(q, success), q.max_scores.cumsum() - 1
    probability = np.empty((len(success) + len(q.items), success.shape[1]))
    probability[np.arange(len(success)) + q.step_item] = reach * (1 - success)
    probability[compute_score_offsets(q) + q.max_scores] = reach[last_steps] * success[last_steps]
    return probability


@cache_on_estimates
def marginalize_estimates(estimates: Estimates) -> Estimates:
    """Return the same values under the model in which everyone has the whole population's distribution."""
    model = estimates.model
    try:
        structural = model.structural.marginalize()
    except InputError:
        raise InputError(
            "In this fit each person has their own mu, so the population's distribution of mastery is "
            "unknown. Fit the model with covariates= instead of a mu that varies by person."
        ) from None
    no_persons = Assessment.from_scores(np.empty((0, len(model.q.items)), np.int8), model.q)
    return replace(estimates, model=Model(replace(model.spec, structural=structural), no_persons))


def create_bank(estimates: Estimates, n_nodes: int) -> ItemBank:
    """Evaluate the items. Only a continuous space uses ``n_nodes``."""
    model = marginalize_estimates(estimates).model
    support, success_probability = model.compute_mixture(estimates.point_estimate, n_nodes)
    prior = support.class_priors[0] / support.class_priors[0].sum()
    return ItemBank(
        model.q, support.attributes, prior, compute_score_probability(model.q, success_probability)
    )


@cache_on_estimates
def get_bank(estimates: Estimates) -> ItemBank:
    """Return the bank on which items are selected."""
    return create_bank(estimates, _N_NODES)


def compute_profile_probability(estimates: Estimates, profiles: Ints | slice = slice(None)) -> Floats:
    """Compute the (R, profiles) score probabilities. Under partial mastery, profiles are the vertices."""
    group_index = estimates.model.measurement.latent_groups.index_by_profile[profiles]
    return compute_score_probability(
        estimates.model.q, estimates.point_estimate["probability"][group_index.T]
    )
