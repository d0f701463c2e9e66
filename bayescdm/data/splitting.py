"""Items that are split into one copy for each level of a person column, such as each subgroup.

A copy is an ordinary item that is missing for the persons of the other levels. So every model, sampler and
table applies unchanged, and only reading, saving and descriptions need the functions here.
"""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import Factor, get_person_column
from bayescdm.data.normalization import find_closest_name, format_quoted_list, match_names
from bayescdm.data.occasions import Occasions, Panel
from bayescdm.data.qmatrix import QMatrix, copy_read_only
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list

MIN_SPLIT_SIZE = 10  # persons; the copies of a smaller level would reveal its members' responses


@dataclass(frozen=True, eq=False)
class ItemSplit:
    """Some of the J items of ``source``, split over the H levels of ``factor``. Copies are adjacent."""

    source: QMatrix
    factor: Factor
    is_split: Bools  # (J,)

    @property
    def items(self) -> list[str]:
        """The names of the items that are split."""
        return [item for item, is_split in zip(self.source.items, self.is_split, strict=True) if is_split]

    @cached_property
    def source_item(self) -> Ints:
        """For each item of `q`, its index in ``source``."""
        return np.repeat(np.arange(len(self.is_split)), np.where(self.is_split, len(self.factor.levels), 1))

    @cached_property
    def item_index(self) -> Ints:
        """(H, J): the item of `q` that each level takes."""
        first = np.searchsorted(self.source_item, np.arange(len(self.is_split)))
        return first + np.arange(len(self.factor.levels))[:, None] * self.is_split

    @cached_property
    def step_index(self) -> Ints:
        """(H, S): the step of `q` that each level takes, for each step of ``source``."""
        first = np.searchsorted(self.q.step_item, self.item_index)
        return np.asarray(first[:, self.source.step_item] + self.source.step_number - 1)

    @cached_property
    def source_step(self) -> Ints:
        """For each step of `q`, its index in ``source``."""
        steps = np.empty(len(self.q.required), np.int64)
        steps[self.step_index] = np.arange(len(self.source.required))
        return steps

    def list_copies(self, item: int) -> list[str]:
        """Name the copies of an item of ``source``, as ``"I3 (girl)"``. A shared item is its only copy."""
        name = self.source.items[item]
        return [f"{name} ({level})" for level in self.factor.levels] if self.is_split[item] else [name]

    @cached_property
    def q(self) -> QMatrix:
        """The Q-matrix of the copies and the shared items."""
        source, sizes = self.source, self.source.max_scores[self.source_item]
        names = [name for item in range(len(source.items)) for name in self.list_copies(item)]
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise InputError(
                f"An item and a copy of a split item are both named {duplicate!r}. Rename the item."
            )
        step_item = np.repeat(np.arange(len(names)), sizes)
        offsets = np.searchsorted(source.step_item, self.source_item) - (sizes.cumsum() - sizes)
        required = source.required[np.arange(len(step_item)) + offsets[step_item]]
        return _SplitQMatrix(
            tuple(names), source.attributes, step_item, required, source, self.factor, self.is_split
        )

    def split_scores(self, data: Assessment, level_index: Ints) -> Assessment:
        """Move the scores on ``source`` to the copies of the persons' levels (N,)."""
        scores = data.scores[:, self.source_item]
        for level, items in enumerate(self.item_index[:, self.is_split]):
            scores[np.ix_(level_index != level, items)] = -1
        return _replace_scores(data, scores, self.q)

    def find_levels(self, data: Assessment) -> Ints:
        """Return each person's index in the levels, or -1 if the column is absent, blank or has another."""
        level_index = np.full(data.n_rows, -1)
        with suppress(InputError):
            column = get_person_column(data, self.factor.column)
            codes, _ = column.factorize(use_na_sentinel=False)
            for code, person in enumerate(np.unique(codes, return_index=True)[1]):
                with suppress(InputError):
                    level_index[codes == code] = self.factor.encode_column(column.iloc[[person]])[0]
        return level_index


@dataclass(frozen=True, eq=False, repr=False)
class _SplitQMatrix(QMatrix):
    """A Q-matrix that records its origin, and so carries it wherever the data or the model go."""

    source: QMatrix
    factor: Factor
    is_split: Bools


def get_split(q: QMatrix) -> ItemSplit | None:
    """Return the split that made ``q``, if one did."""
    return ItemSplit(q.source, q.factor, q.is_split) if isinstance(q, _SplitQMatrix) else None


def get_source_q(q: QMatrix) -> QMatrix:
    """Return the Q-matrix of the items as they were given."""
    return split.source if (split := get_split(q)) else q


def find_copies(q: QMatrix) -> Bools:
    """Return which items of ``q`` are copies."""
    return split.is_split[split.source_item] if (split := get_split(q)) else np.zeros(len(q.items), bool)


def find_repeated_steps(q: QMatrix) -> Bools:
    """Return which steps of ``q`` belong to a copy other than an item's first."""
    split, steps = get_split(q), np.arange(len(q.required))
    return np.asarray(steps != (split.step_index[0, split.source_step] if split else steps))


def require_splittable(factor: Factor) -> None:
    """Raise `InputError` if a level is too small to have item parameters of its own."""
    if small := [
        level for level, size in zip(factor.levels, factor.sizes, strict=True) if size < MIN_SPLIT_SIZE
    ]:
        raise InputError(
            f"{factor.column!r} has fewer than {MIN_SPLIT_SIZE} persons at {format_quoted_list(small)}, "
            "which is too few for separate item parameters. Merge small levels, or remove these persons."
        )


def select_split_factor(
    subgroup: Factor | None, occasions: Occasions | None, panel: Panel | None = None
) -> Factor | None:
    """Return what ``dif=`` splits items by: any occasions, and otherwise the ``subgroup``."""
    if not occasions:
        return subgroup
    sizes = np.full(len(occasions.labels), MIN_SPLIT_SIZE)  # a saved fit's were checked when it was made
    if panel:
        sizes = np.bincount(panel.occasion_index, minlength=len(sizes))
    return Factor(occasions.column, occasions.labels, tuple(sizes.tolist()))


def parse_dif(q: QMatrix, subgroup: Factor | None, dif: str | Iterable[str] | None) -> ItemSplit | None:
    """Validate the ``dif`` argument of a model constructor."""
    names = [] if dif is None else ensure_list(dif)
    if not names:
        return None
    if subgroup is None:
        raise InputError(
            Option("dif"), " names items that differ by subgroup, so it requires ", Option("subgroup"), "."
        )
    require_splittable(subgroup)
    is_split = np.zeros(len(q.items), bool)
    for name in names:
        if (index := match_names([name], q.items)[0]) is None:
            closest = find_closest_name(str(name), q.items)
            remedy = f"Did you mean {closest!r}?" if closest else f"Use names such as {q.items[0]!r}."
            raise InputError(Option("dif"), f" names {name!r}, which is not an item. {remedy}")
        is_split[index] = True
    return ItemSplit(q, subgroup, is_split)


def split_responses(data: Assessment, q: QMatrix) -> Assessment:
    """Arrange responses to the source of ``q`` by its items. Only who answered a split item needs a level."""
    if not (split := get_split(q)):
        return data
    level_index, column = split.find_levels(data), split.factor.column
    if (is_unplaced := (level_index < 0) & (data.scores[:, split.is_split] >= 0).any(axis=1)).any():
        raise InputError(
            f"The parameters of {format_quoted_list(split.items)} depend on {column!r}, which is absent, "
            f"blank or not one of {format_quoted_list(split.factor.levels)} for the persons "
            f"{format_quoted_list(data.persons[is_unplaced])}. Add that column to the responses, or leave "
            "these items blank."
        )
    return split.split_scores(data, level_index)


def merge_copies(data: Assessment) -> Assessment:
    """Invert `split_responses`."""
    if not (split := get_split(data.q)):
        return data
    return _replace_scores(data, np.maximum.reduceat(data.scores, split.item_index[0], axis=1), split.source)


def blank_copies(data: Assessment) -> Assessment:
    """Return the responses with every copy missing."""
    is_copy = find_copies(data.q)
    return (
        _replace_scores(data, np.where(is_copy, np.int8(-1), data.scores), data.q) if is_copy.any() else data
    )


def select_level_copies(data: Assessment, by_item: Floats) -> Floats:
    """Reduce values by person and item to the source's items, with NaN where a person has no copy."""
    if not (split := get_split(data.q)):
        return by_item
    level_index = split.find_levels(data)
    values = np.take_along_axis(by_item, split.item_index[level_index], axis=1)
    return np.where((level_index < 0)[:, None] & split.is_split, np.nan, values)


def _replace_scores(data: Assessment, scores: Ints, q: QMatrix) -> Assessment:
    """Keep the weights, the survey design and the person columns without validating them again."""
    replaced = copy(data)
    object.__setattr__(replaced, "scores", copy_read_only(scores, np.int8))
    object.__setattr__(replaced, "q", q)
    return replaced
