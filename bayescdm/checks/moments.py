"""The items' mean scores and mean products, as observed and as the model expects them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats
from bayescdm.checks.common import MIN_PROBABILITY, MIN_VARIANCE, find_first_steps, get_sampling_weights
from bayescdm.checks.result import CheckResult, Status
from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.weights import compute_design_effect
from bayescdm.kernels.tolerances import TINY

MIN_PERSONS = 20  # a mean of fewer is too far from normal to test
MCAR_NOTE = (
    "Who has missing responses depends on their other responses, and that alone would make a correct model "
    "seem to misfit."
)

_MCAR_LEVEL = 0.001
_BLOCK_RESPONSES = 2**19


def report_misfit(table: Any, message: str, violates_mcar: bool) -> CheckResult:
    """Return a failure, unless the missingness would make a correct model fail too."""
    if violates_mcar:
        return CheckResult(
            table, Status.INCONCLUSIVE, f"This check cannot judge these data. {MCAR_NOTE}", "not_mcar"
        )
    return CheckResult(table, Status.FAILED, message, "misfit")


@dataclass(frozen=True, eq=False)
class ItemMoments:
    """The moments of J items' scores at C support points, from the (S, C) success probabilities."""

    q: QMatrix
    success_probability: Floats

    @property
    def _clipped_probability(self) -> Floats:
        return np.clip(self.success_probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY)

    @cached_property
    def _survival(self) -> Floats:
        """(S, C): the probability of a score of at least each step's number."""
        survival = self._clipped_probability
        for step in np.flatnonzero(self.q.step_number > 1):
            survival[step] *= survival[step - 1]
        return survival

    @cached_property
    def mean(self) -> Floats:
        """(J, C)."""
        return np.add.reduceat(self._survival, find_first_steps(self.q))

    @cached_property
    def variance(self) -> Floats:
        """(J, C)."""
        mean_square = np.add.reduceat(
            self._survival * (2 * self.q.step_number[:, None] - 1), find_first_steps(self.q)
        )
        return np.asarray(mean_square - self.mean**2)

    @cached_property
    def mean_derivative(self) -> Floats:
        """(S, C): the derivative of its item's mean in each step's probability."""
        tail_sum = self._survival.copy()
        for step in np.flatnonzero(self.q.step_number > 1)[::-1]:
            tail_sum[step - 1] += tail_sum[step]
        return np.asarray(tail_sum / self._clipped_probability)

    def compute_correlations(self, class_prior: Floats) -> Floats:
        """Compute the (J, J) marginal correlations."""
        centered = self.mean - (self.mean @ class_prior)[:, None]
        variance = centered**2 @ class_prior + self.variance @ class_prior
        standardized = centered * np.sqrt(class_prior / variance[:, None])
        correlations: Floats = standardized @ standardized.T
        np.fill_diagonal(correlations, 1)
        return correlations


@dataclass(frozen=True, eq=False)
class ObservedMoments:
    """(J, J) weighted means over the persons who responded to both the row's item and the column's."""

    n_persons: Floats
    total_weight: Floats
    mean: Floats  # of the row's item
    variance: Floats
    mean_product: Floats
    design_effect: float

    @classmethod
    def from_data(cls, data: Assessment) -> Self:
        """Accumulate the moments in blocks of persons."""
        weights = get_sampling_weights(data)
        sums, size = defaultdict[str, Any](float), max(_BLOCK_RESPONSES // len(data.q.items), 1)
        # If no response is missing, one column of indicators stands for all.
        columns = slice(1 if data.scores.min(initial=0) >= 0 else None)
        for start in range(0, data.n_rows, size):
            block, weight = data.scores[start : start + size], weights[start : start + size]
            observed, scores = (block[:, columns] >= 0).astype(float), np.maximum(block, 0).astype(float)
            sums["count"] += (weight > 0) * observed.T @ observed
            sums["weight"] += weight * observed.T @ observed
            sums["score"] += weight * scores.T @ observed
            sums["square"] += weight * scores.T**2 @ observed
            sums["product"] += weight * scores.T @ scores
        divisor = np.maximum(sums["weight"], TINY)
        for name in "score", "square", "product":
            sums[name] /= divisor
        shape = sums["product"].shape
        return cls(
            n_persons=np.broadcast_to(sums["count"], shape),
            total_weight=np.broadcast_to(sums["weight"], shape),
            mean=np.broadcast_to(sums["score"], shape),
            variance=np.broadcast_to(sums["square"] - sums["score"] ** 2, shape),
            mean_product=sums["product"],
            design_effect=compute_design_effect(weights),
        )

    @cached_property
    def is_usable(self) -> Bools:
        """The pairs, and on the diagonal the items, that have enough persons and whose items vary."""
        is_varying = np.diagonal(self.variance) > MIN_VARIANCE
        return np.asarray((self.n_persons >= MIN_PERSONS) & is_varying & is_varying[:, None])

    @cached_property
    def violates_mcar(self) -> bool:
        """Whether responding to one item predicts the score on another."""
        n_both, n_row = self.n_persons, np.diagonal(self.n_persons)[:, None]
        row, column = np.nonzero(self.is_usable & (n_row - n_both >= MIN_PERSONS))
        difference = self.mean[row, column] - self.mean[row, row]
        variance = self.variance[row, row] * (1 / n_both[row, column] - 1 / n_both[row, row])
        p_values = special.chdtrc(1, difference**2 / (variance * self.design_effect))
        return bool((p_values * len(row) < _MCAR_LEVEL).any())

    def compute_correlations(self) -> Floats:
        """Compute the (J, J) correlations, with NaN on the diagonal and for pairs that have none."""
        is_varying = self.variance > MIN_VARIANCE
        is_defined = self.is_usable & is_varying & is_varying.T & ~np.eye(len(is_varying), dtype=bool)
        correlations = np.full(is_defined.shape, np.nan)
        for item, mask in enumerate(is_defined):  # by row, since temporaries of (J, J) are large
            covariance = self.mean_product[item, mask] - self.mean[item, mask] * self.mean[mask, item]
            correlations[item, mask] = covariance / np.sqrt(
                self.variance[item, mask] * self.variance[mask, item]
            )
        return correlations
