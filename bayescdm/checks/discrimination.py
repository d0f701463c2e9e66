"""The G-DINA discrimination index (GDI; de la Torre and Chiu, 2016).

It is the variance of a step's success rate over the latent groups of a set of attributes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.checks.common import MIN_VARIANCE, compute_point_mixture, compute_population_prior
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.latent_groups import compute_membership
from bayescdm.spec.structural.base import LatentSupport

type AttributeSet = tuple[int, ...]

_MAX_CANDIDATE_SIZE = 6  # unless the step requires more; larger sets mostly fit noise

_MAX_EXHAUSTIVE = 8  # with more attributes, the search is greedy
_MIN_GDI = 1e-9  # a smaller index is rounding error
_GDI_DECIMALS = 12  # indices that agree to this many decimals tie
_PSEUDO_COUNT = 1e-10  # gives an empty support point the step's overall success rate


@dataclass(frozen=True, eq=False)
class StepDiscrimination:
    """One step's success rate at each support point, as the persons' posteriors give it."""

    support: LatentSupport
    class_prior: Floats
    success_rate: Floats
    current: AttributeSet
    _cache: dict[AttributeSet, float] = field(default_factory=dict)

    @cached_property
    def _profile_columns(self) -> Ints:
        return np.array(self.support.attributes.T, np.int16, order="C")

    def compute_gdi(self, attributes: AttributeSet) -> float:
        """Compute the variance that ``attributes`` explain."""
        if attributes not in self._cache:
            self._cache[attributes] = self._compute_gdi(attributes)
        return self._cache[attributes]

    def _compute_gdi(self, attributes: AttributeSet) -> float:
        prior = self.class_prior
        weighted = prior * (self.success_rate - self.success_rate @ prior)
        if self.support.probits is None:  # membership is 0 or 1, so the least squares are group means
            group = sum(self._profile_columns[attribute] << bit for bit, attribute in enumerate(attributes))
            return float((np.bincount(group, weighted) ** 2 / (np.bincount(group, prior) + TINY)).sum())
        membership = compute_membership(self.support.attributes.T[list(attributes)])
        sums = membership @ weighted
        return float(sums @ np.linalg.lstsq((membership * prior) @ membership.T, sums, rcond=MIN_VARIANCE)[0])

    @cached_property
    def best_by_size(self) -> list[AttributeSet]:
        """The set of each size with the highest index."""
        attributes, best = range(self.support.attributes.shape[1]), list[AttributeSet]()
        for size in range(1, min(len(attributes), max(_MAX_CANDIDATE_SIZE, len(self.current))) + 1):
            candidates = [self.current] if len(self.current) == size else []  # first, so that it wins a tie
            if len(attributes) <= _MAX_EXHAUSTIVE or size == 1:
                candidates += combinations(attributes, size)
            else:
                candidates += [add_attribute(best[-1], k) for k in attributes if k not in best[-1]]
            best.append(
                max(candidates, key=lambda candidate: round(self.compute_gdi(candidate), _GDI_DECIMALS))
            )
        return best

    def compute_pvaf(self, attributes: AttributeSet) -> float:
        """Compute the proportion of variance accounted for, or NaN if there is no variance."""
        max_gdi = max(map(self.compute_gdi, self.best_by_size))
        return min(self.compute_gdi(attributes) / max_gdi, 1.0) if max_gdi > _MIN_GDI else np.nan


def add_attribute(attributes: AttributeSet, attribute: int) -> AttributeSet:
    """Return the sorted union."""
    return tuple(sorted((*attributes, attribute)))


def iter_discriminations(estimates: Estimates) -> Iterator[StepDiscrimination]:
    """Yield each step's discrimination at the point estimate."""
    mixture, encoded = compute_point_mixture(estimates), estimates.model.encoded
    counts = mixture.compute_expected_counts(encoded.patterns, encoded.pattern_counts).outcome_counts
    class_prior = compute_population_prior(estimates, mixture)
    for (n_failures, n_successes), required in zip(counts, estimates.model.q.required, strict=True):
        n_trials = n_failures + n_successes
        overall_rate = n_successes.sum() / max(n_trials.sum(), TINY)
        rate = (n_successes + _PSEUDO_COUNT * overall_rate) / (n_trials + _PSEUDO_COUNT)
        yield StepDiscrimination(mixture.support, class_prior, rate, tuple(np.flatnonzero(required).tolist()))
