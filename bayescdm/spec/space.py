"""The latent space: the attributes, their hierarchy, and the profiles that it permits."""

import graphlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bayescdm.arrays import Bools, Ints
from bayescdm.data.levels import Levels, label_digits
from bayescdm.errors import InputError

type Hierarchy = tuple[tuple[str, str], ...]
type Mastery = Literal["binary", "partial"]


def decode_profiles(codes: Ints, n_attributes: int) -> Bools:
    """Convert integer codes to rows of mastery indicators. The first attribute is the lowest bit."""
    return (codes[:, None] >> np.arange(n_attributes) & 1).astype(bool)


def encode_profiles(profiles: Bools) -> Ints:
    """Invert `decode_profiles`."""
    return profiles @ (1 << np.arange(profiles.shape[-1]))


def label_profiles(profiles: Bools) -> list[str]:
    """Convert rows of mastery indicators to strings such as ``"101"``, with a digit for each indicator."""
    return label_digits(profiles)


def find_neighbors(profiles: Bools) -> Ints:
    """For each row and column, find the row that differs in that column alone, or -1."""
    codes, n_attributes = encode_profiles(profiles), profiles.shape[1]
    row_by_code = np.full(1 << n_attributes, -1)
    row_by_code[codes] = np.arange(len(codes))
    return row_by_code.take(codes[:, None] ^ (1 << np.arange(n_attributes)))


def parse_hierarchy(pairs: Iterable[Iterable[str]] | None, attributes: tuple[str, ...]) -> Hierarchy:
    """Validate (prerequisite, dependent) pairs, which must form no cycle, and add those of the levels."""
    hierarchy, levels = [], Levels.from_indicators(attributes)
    sorter = graphlib.TopologicalSorter[str]()
    for pair in (*levels.hierarchy, *(() if pairs is None else pairs)):
        names = tuple(map(str, pair)) if isinstance(pair, Iterable) and not isinstance(pair, str) else ()
        if len(names) != 2:
            raise InputError(
                f"hierarchy contains {pair!r}, which is not a pair. Write [('a', 'b')] if b requires a."
            )
        if ordinal := [name for name in names if name in levels.chains]:
            raise InputError(
                f"hierarchy names {ordinal[0]!r}, which has several levels. Name one of them, such as "
                f"{attributes[levels.chains[ordinal[0]][-1]]!r}."
            )
        if unknown := [name for name in names if name not in attributes]:
            raise InputError(
                f"hierarchy names {unknown[0]!r}, which is not an attribute. "
                f"Choose from {', '.join(attributes)}."
            )
        sorter.add(names[1], names[0])
        hierarchy.append((names[0], names[1]))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise InputError(f"hierarchy has the cycle {cycle}. Remove one of its pairs.") from None
    return tuple(dict.fromkeys(hierarchy))


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """K attributes and their C permitted profiles, in the order of their codes.

    Under partial mastery the space is the unit cube, and the profiles are its vertices.
    """

    attributes: tuple[str, ...]
    mastery: Mastery = "binary"
    hierarchy: Hierarchy = ()

    @property
    def is_discrete(self) -> bool:
        """Whether the profiles are the whole space, so that sums over them are exact."""
        return self.mastery == "binary"

    @property
    def effect_scale(self) -> str:
        """What the effects of covariates are added to."""
        return "log odds of mastery" if self.is_discrete else "probit of mastery"

    @property
    def n_profiles(self) -> int:
        """The number of permitted profiles, C."""
        return len(self.states)

    @cached_property
    def states(self) -> Ints:
        """(C, K): 1 mastered, 0 not mastered, -1 blocked by a prerequisite that is not mastered."""
        profiles = decode_profiles(np.arange(1 << len(self.attributes)), len(self.attributes))
        is_blocked, index = np.zeros_like(profiles), self.attributes.index
        for prerequisite, dependent in self.hierarchy:
            is_blocked[:, index(dependent)] |= ~profiles[:, index(prerequisite)]
        return np.where(is_blocked, -1, profiles).astype(np.int8)[~(profiles & is_blocked).any(axis=1)]

    @cached_property
    def profiles(self) -> Bools:
        """(C, K) mastery indicators."""
        return self.states > 0

    @cached_property
    def profile_labels(self) -> list[str]:
        """Strings such as ``"101"``. An ordinal attribute's digit is its level."""
        return Levels.from_indicators(self.attributes).label_profiles(self.profiles)
