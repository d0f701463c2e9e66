"""Anchors: the items whose parameters an earlier fit has estimated, which link two cohorts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.spec.latent_groups import LatentGroups


class EarlierEstimates(NamedTuple):
    """An earlier fit's estimates of the A latent groups of the shared items, and of its K base rates."""

    mean: Floats  # (A + K,)
    covariance: Floats  # (A + K, A + K)
    counts: Floats  # (A, 2) the failures and successes whose likelihood approximates them in a posterior
    held_probability: Floats  # (A,) their values in a mode
    n_persons: int


class DriftTests(NamedTuple):
    """A comparison of each of J items between the cohorts. The entries of an untested item are NaN."""

    statistic: Floats
    df: Floats
    effect_size: Floats  # the mean absolute difference in success probability, at the step with the largest
    change: Floats  # the mean signed difference at that step

    @classmethod
    def allocate(cls, n_items: int) -> "DriftTests":
        """Return the record in which no item is tested."""
        return cls(*np.full((len(cls._fields), n_items), np.nan))


@dataclass(frozen=True, eq=False, kw_only=True)
class Anchors:
    """The link of J items with G latent groups to an earlier fit.

    Attributes
    ----------
    is_shared
        (J,): the items that ``earlier`` covers.
    is_freed
        (J,): the items of the earlier fit that have parameters of their own, as new items do.
    is_held
        Whether a mode holds the anchors. Otherwise their pseudo-counts enter its objective.
    """

    groups: LatentGroups
    earlier: EarlierEstimates
    is_shared: Bools
    is_freed: Bools
    drift_tests: DriftTests
    is_held: bool = True

    @property
    def is_anchor(self) -> Bools:
        """(J,): the shared items that are not freed."""
        return self.is_shared & ~self.is_freed

    @property
    def step_mask(self) -> Bools:
        """(S,): the steps of the anchors."""
        return self.is_anchor[self.groups.q.step_item]

    @cached_property
    def group_index(self) -> Ints:
        """The indices of the anchors' latent groups among all G."""
        return np.flatnonzero(self.step_mask[self.groups.step_index])

    @cached_property
    def earlier_index(self) -> Ints:
        """The indices of the anchors' latent groups in ``earlier``."""
        item_index = self.groups.q.step_item[self.groups.step_index]
        return np.flatnonzero(self.is_anchor[item_index[self.is_shared[item_index]]])

    def list_items(self, mask: Bools) -> list[str]:
        """Return the names of the items in the (J,) ``mask``."""
        return [self.groups.q.items[item] for item in np.flatnonzero(mask)]

    def expand_groups(self, by_earlier_group: Floats) -> Floats:
        """Convert rows in the order of ``earlier`` to G rows, which are 0 except at the anchors."""
        expanded = np.zeros((len(self.groups), *by_earlier_group.shape[1:]))
        expanded[self.group_index] = by_earlier_group[self.earlier_index]
        return expanded

    def factorize_covariance(self) -> Floats:
        """Return a (G, R) factor of the covariance of the anchors' earlier estimates."""
        index = self.earlier_index
        variances, axes = np.linalg.eigh(self.earlier.covariance[np.ix_(index, index)])
        is_kept = variances > np.finfo(float).eps * len(variances) * variances.max()
        factor = np.zeros((len(self.groups), is_kept.sum()))
        factor[self.group_index] = axes[:, is_kept] * np.sqrt(variances[is_kept])
        return factor
