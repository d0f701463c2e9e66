"""Latent groups: the profiles reduced to the attributes that each step requires."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.qmatrix import QMatrix
from bayescdm.spec.space import LatentSpace, decode_profiles, encode_profiles, find_neighbors, label_profiles


def compute_membership(mastery: Floats) -> Floats:
    """Convert (R, C) degrees of mastery to the (2 ** R, C) membership probabilities of the latent groups."""
    membership, size = np.ones((2 ** len(mastery), mastery.shape[1])), 1
    for degree in mastery:
        np.multiply(membership[:size], degree, out=membership[size : 2 * size])
        membership[:size] *= 1 - degree
        size *= 2
    return membership


class _Reduction(NamedTuple):
    """The latent groups of one row of a Q-matrix."""

    profiles: Bools
    group_index: Ints  # (C,) each profile's latent group
    neighbors: Ints


# Steps repeat rows, and tests of DIF create hundreds of models on one space.
_REDUCTIONS = WeakKeyDictionary[LatentSpace, dict[bytes, _Reduction]]()


def _reduce_profiles(space: LatentSpace, required: Bools) -> _Reduction:
    codes = encode_profiles(space.profiles[:, required])
    is_permitted = np.bincount(codes) > 0
    profiles = decode_profiles(np.flatnonzero(is_permitted), int(required.sum()))
    return _Reduction(
        profiles, (np.cumsum(is_permitted) - 1).astype(np.int16)[codes], find_neighbors(profiles)
    )


@dataclass(frozen=True, eq=False)
class LatentGroups:
    """The G permitted latent groups of S steps, each of which requires at most R attributes.

    Within a step they are ordered from no mastery to full mastery.
    """

    q: QMatrix
    space: LatentSpace

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __iter__(self) -> Iterator[tuple[slice, Bools]]:
        """Yield each step's slice of the G latent groups, and its reduced profiles."""
        for offset, profiles in zip(self.offsets[:-1].tolist(), self.reduced_profiles, strict=True):
            yield slice(offset, offset + len(profiles)), profiles

    @cached_property
    def _reductions(self) -> list[_Reduction]:
        cached = _REDUCTIONS.setdefault(self.space, {})
        for required in self.q.required:
            if required.tobytes() not in cached:
                cached[required.tobytes()] = _reduce_profiles(self.space, required)
        return [cached[required.tobytes()] for required in self.q.required]

    @cached_property
    def reduced_profiles(self) -> tuple[Bools, ...]:
        """For each step, the (latent groups, required attributes) mastery indicators."""
        return tuple(reduction.profiles for reduction in self._reductions)

    @cached_property
    def index_by_profile(self) -> Ints:
        """(C, S): the latent group of each profile at each step."""
        by_step = np.array([reduction.group_index for reduction in self._reductions], np.int32)
        return np.add(by_step.T, self.offsets[:-1], dtype=np.int32, order="C")

    @cached_property
    def offsets(self) -> Ints:
        """(S + 1,): the index of each step's first latent group."""
        return np.cumsum([0, *map(len, self.reduced_profiles)])

    @property
    def sizes(self) -> Ints:
        """(S,): the number of latent groups of each step."""
        return np.diff(self.offsets)

    @property
    def no_mastery_index(self) -> Ints:
        """(S,): the latent group whose success probability is guess."""
        return self.offsets[:-1]

    @property
    def full_mastery_index(self) -> Ints:
        """(S,): the latent group whose success probability is 1 - slip."""
        return self.offsets[1:] - 1

    @cached_property
    def step_index(self) -> Ints:
        """(G,): the step of each latent group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def is_intermediate(self) -> Bools:
        """(G,): whether a latent group has some of its step's attributes, but not all."""
        return ~np.isin(np.arange(len(self)), [self.no_mastery_index, self.full_mastery_index])

    @cached_property
    def attribute_matrix(self) -> Floats:
        """(G, R): the reduced profiles, padded with zeros."""
        matrix = np.zeros((len(self), self.q.required.sum(axis=1).max()))
        for rows, profiles in self:
            matrix[rows, : profiles.shape[1]] = profiles
        return matrix

    @property
    def n_missing(self) -> Floats:
        """(G,): the number of its step's attributes that each latent group lacks."""
        n_mastered: Floats = self.attribute_matrix.sum(axis=1)
        return n_mastered[self.full_mastery_index][self.step_index] - n_mastered

    @cached_property
    def profile_labels(self) -> list[str]:
        """The reduced profiles as strings, such as ``"10"``."""
        return [label for profiles in self.reduced_profiles for label in label_profiles(profiles)]

    @cached_property
    def labels(self) -> list[str]:
        """The step and reduced profile of each latent group, such as ``"E1|10"``."""
        pairs = zip(self.step_index, self.profile_labels, strict=True)
        return [f"{self.q.step_labels[step]}|{label}" for step, label in pairs]

    @cached_property
    def covers(self) -> tuple[Ints, Ints]:
        """The (G, R) predecessors and successors in the lattice of each step, with -1 for none."""
        neighbors = np.full(self.attribute_matrix.shape, -1)
        for (rows, profiles), reduction in zip(self, self._reductions, strict=True):
            neighbors[rows, : profiles.shape[1]] = reduction.neighbors
        neighbors += (neighbors >= 0) * self.no_mastery_index[self.step_index, None]
        return np.where(self.attribute_matrix, neighbors, -1), np.where(self.attribute_matrix, -1, neighbors)

    def normalize_effects(self, features: Floats, effects: Floats) -> tuple[Floats, Floats]:
        """Scale the (S, R) ``effects`` of (G, R) ``features`` to a total of 1 per step.

        Returns each latent group's (G,) normalized effect, and the (S, R) effect weights.
        """
        effect_weights = effects * features[self.full_mastery_index]
        effect_weights /= effect_weights.sum(axis=1, keepdims=True)
        normalized_effect = (features * effect_weights[self.step_index]).sum(axis=1)
        normalized_effect[self.full_mastery_index] = 1
        return normalized_effect, effect_weights
