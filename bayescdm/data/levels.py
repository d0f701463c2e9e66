"""Ordinal attributes. One with the levels 0 to L is a chain of L binary indicators, "slope>=1" to "slope>=L".

The indicators are the attributes of the Q-matrix and of the latent space, so every model and sampler applies
unchanged. Their names alone record the chain, and so carry it into saved fits, subsets of items and tables.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from bayescdm.arrays import Bools, Ints

MAX_LEVELS = 10  # a profile has one digit for each attribute

_INDICATOR_NAME = re.compile(r"(.+)>=([1-9])", re.DOTALL)


def name_indicator(attribute: str, level: int) -> str:
    """Name the binary attribute that states that a person has at least this level."""
    return f"{attribute}>={level}"


def label_digits(digits: Any) -> list[str]:
    """Convert rows of levels or of mastery indicators to strings such as ``"101"``."""
    characters = np.ascontiguousarray(digits, dtype=np.uint32) + np.uint32(ord("0"))
    return list(characters.view(f"U{characters.shape[1]}").ravel().tolist())


@dataclass(frozen=True, eq=False)
class Levels:
    """The A attributes behind K binary indicators. A binary attribute is its own only indicator."""

    indicators: tuple[str, ...]
    names: tuple[str, ...]
    attribute_index: Ints  # (K,) in ``names``
    level: Ints  # (K,) from 1

    @classmethod
    def from_indicators(cls, indicators: Iterable[str]) -> Self:
        """Find the chains among these names. A chain has at least two indicators, and no gap."""
        indicators = tuple(indicators)
        matches = list(map(_INDICATOR_NAME.fullmatch, indicators))
        pairs = [(name, 1) for name in indicators]
        for attribute in {match[1] for match in matches if match} - set(indicators):
            chain = {k: int(match[2]) for k, match in enumerate(matches) if match and match[1] == attribute}
            if len(chain) > 1 and sorted(chain.values()) == list(range(1, len(chain) + 1)):
                pairs = [(attribute, chain[k]) if k in chain else pair for k, pair in enumerate(pairs)]
        names = tuple(dict.fromkeys(name for name, _ in pairs))
        index = np.array([names.index(name) for name, _ in pairs])
        return cls(indicators, names, index, np.array([level for _, level in pairs]))

    @cached_property
    def chains(self) -> dict[str, Ints]:
        """The indices of each ordinal attribute's indicators, from level 1 up."""
        members = (np.flatnonzero(self.attribute_index == index) for index in range(len(self.names)))
        return {
            name: chain[np.argsort(self.level[chain])]
            for name, chain in zip(self.names, members, strict=True)
            if len(chain) > 1
        }

    @property
    def hierarchy(self) -> tuple[tuple[str, str], ...]:
        """The pairs that make each level require the one below it."""
        pairs = (pair for chain in self.chains.values() for pair in pairwise(chain))
        return tuple((self.indicators[lower], self.indicators[upper]) for lower, upper in pairs)

    @property
    def descriptions(self) -> list[str]:
        """The names of the attributes, with the range of each ordinal one."""
        return [
            f"{name} (levels 0 to {len(self.chains[name])})" if name in self.chains else name
            for name in self.names
        ]

    @cached_property
    def is_above(self) -> Bools:
        """(K, K): whether the row is a higher level of the same attribute than the column."""
        is_same = self.attribute_index[:, None] == self.attribute_index
        return np.asarray(is_same & (self.level[:, None] > self.level))

    def compute_levels(self, indicators: Any) -> Ints:
        """Convert (..., K) indicators to (..., A) levels: the highest one that is set, or 0."""
        values = np.asarray(indicators, bool) * self.level.astype(np.int8)
        columns = [values[..., self.attribute_index == a].max(axis=-1) for a in range(len(self.names))]
        return np.stack(columns, axis=-1).astype(np.int64)

    def label_profiles(self, indicators: Any) -> list[str]:
        """Convert (N, K) indicators to strings with each attribute's level, such as ``"201"``."""
        return label_digits(self.compute_levels(indicators) if self.chains else indicators)

    def parse_profiles(self, labels: Iterable[str]) -> Bools:
        """Invert `label_profiles`."""
        digits = np.frombuffer("".join(labels).encode(), np.uint8).reshape(-1, len(self.names)) - ord("0")
        return np.asarray(digits[:, self.attribute_index] >= self.level)

    def select_highest(self, mask: Bools) -> Bools:
        """Keep only the highest of each attribute's levels in a (..., K) mask."""
        return np.asarray(mask & ~(mask @ self.is_above))

    def select_lowest(self, mask: Bools) -> Bools:
        """Keep only the lowest of each attribute's levels in a (..., K) mask."""
        return np.asarray(mask & ~(mask @ self.is_above.T))
