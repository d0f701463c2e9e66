"""The items that a user names, and their indices in the fitted Q-matrix, where a split item has copies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayescdm.arrays import Bools, Ints
from bayescdm.data.normalization import find_closest_name, format_quoted_list, match_names, to_label
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.splitting import get_source_q, get_split
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list

type ItemNames = str | Iterable[str]


@dataclass(frozen=True, eq=False)
class ItemPool:
    """The items of ``q`` as persons at ``dif_level`` take them. Indices are into ``q.items``."""

    q: QMatrix
    dif_level: str | None
    level_index: int

    @classmethod
    def from_level(cls, q: QMatrix, dif_level: object = None) -> Self:
        """Validate ``dif_level``."""
        if dif_level is None:
            return cls(q, None, 0)
        if not (split := get_split(q)):
            raise InputError(
                Option("dif_level", dif_level), " applies only to a fit with ", Option("dif"), ". Omit it."
            )
        levels = list(split.factor.levels)
        if (index := match_names([dif_level], levels)[0]) is None:
            raise InputError(
                Option("dif_level", dif_level),
                f" is not a level of {split.factor.column!r}. Choose from {format_quoted_list(levels)}.",
            )
        return cls(q, levels[index], index)

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        split = get_split(self.q)
        indices = split.item_index[self.level_index].tolist() if split else range(len(self.q.items))
        return dict(zip(get_source_q(self.q).items, indices, strict=True))

    @cached_property
    def _name_by_index(self) -> dict[int, str]:
        return {index: name for name, index in self._index_by_name.items()}

    @cached_property
    def items(self) -> Ints:
        """The indices of all items, with one copy of each that is split."""
        return np.array(list(self._name_by_index))

    def get_names(self, items: Ints | Sequence[int]) -> list[str]:
        """Return the names of ``items``, without the level of a copy."""
        return [self._name_by_index[item] for item in items]

    def find_items(self, names: ItemNames | None, argument: str) -> Ints:
        """Convert the distinct ``names`` in an ``argument`` to indices."""
        indices: dict[int, None] = {}
        for name in [] if names is None else ensure_list(names):
            if (index := self.find_item(name, argument)) in indices:
                raise InputError(Option(argument), f" names {name!r} twice. Remove one entry.")
            indices[index] = None
        return np.array(list(indices), np.int64)

    def find_item(self, name: object, argument: str) -> int:
        """Convert one name to its index. An exact match does not search the names."""
        if isinstance(name, str) and name in self._index_by_name:
            return self._index_by_name[name]
        names = list(self._index_by_name)
        if (position := match_names([name], names)[0]) is None:
            closest = find_closest_name(to_label(name), names)
            remedy = f"Did you mean {closest!r}?" if closest else f"Use names such as {names[0]!r}."
            raise InputError(Option(argument), f" names {name!r}, which is not an item. {remedy}")
        return self._index_by_name[names[position]]

    def find_form(self, names: ItemNames | None, argument: str = "items") -> Ints:
        """Like `find_items`, for at least one item that will be administered. None selects all."""
        if not len(items := self.items if names is None else self.find_items(names, argument)):
            raise InputError(Option(argument), " is empty. Name at least one item.")
        self.require_level(items)
        return items

    def find_available(self, exclude: ItemNames | None) -> Bools:
        """Return the (J,) mask of the items that may be selected."""
        is_available = np.zeros(len(self.q.items), bool)
        is_available[self.items] = True
        is_available[self.find_items(exclude, "exclude")] = False
        if not is_available.any():
            raise InputError(Option("exclude"), " names every item. Leave some to select from.")
        self.require_level(np.flatnonzero(is_available))
        return is_available

    def require_level(self, items: Ints) -> None:
        """Raise `InputError` if one of ``items`` is split, and no level selects its copy."""
        if self.dif_level is not None or not (split := get_split(self.q)):
            return
        if names := self.get_names(items[split.is_split[split.source_item[items]]]):
            raise InputError(
                f"The parameters of {format_quoted_list(names)} depend on {split.factor.column!r}. Pass the "
                "examinees' level, such as ",
                Option("dif_level", split.factor.levels[0]),
                ", or exclude these items.",
            )
