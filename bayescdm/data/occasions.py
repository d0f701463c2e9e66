"""Repeated measurements: each row of an assessment is one person at one occasion."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayescdm.arrays import Ints
from bayescdm.data.normalization import format_quoted_list
from bayescdm.errors import InputError


class Occasions(NamedTuple):
    """The T occasions of a study, in the order of time. It holds nothing about persons."""

    column: str
    labels: tuple[str, ...]

    @property
    def table_labels(self) -> pd.Index:
        """The labels for a table: integers or ordered categories, so that sorting keeps their order."""
        if all(label.isdecimal() and label == str(int(label)) for label in self.labels):
            numbers = pd.Index(list(map(int, self.labels)), name="occasion")
            if numbers.is_monotonic_increasing:
                return numbers
        return pd.CategoricalIndex(self.labels, self.labels, ordered=True, name="occasion")

    def label_rows(self, ids: pd.Index, occasion_index: Ints) -> pd.MultiIndex:
        """Create the row labels of an assessment, from each row's id and its index in ``labels``."""
        person_index, persons = pd.factorize(ids.to_flat_index())
        levels: list[Any] = [persons, self.table_labels]
        codes: list[Any] = [person_index, occasion_index]
        return pd.MultiIndex(levels, codes, names=[ids.name or "person", "occasion"])


class Panel(NamedTuple):
    """The person and the occasion of each of an assessment's R rows. A person may miss occasions."""

    occasions: Occasions
    ids: pd.Index  # (N,) in the order of their first rows
    person_index: Ints  # (R,)
    occasion_index: Ints  # (R,)

    @classmethod
    def from_labels(cls, occasions: Occasions, rows: pd.Index) -> Self:
        """Read the result of `Occasions.label_rows`, or a selection of it."""
        if not isinstance(rows, pd.MultiIndex) or rows.nlevels != 2:
            raise InputError("With occasions, persons must be a MultiIndex of the id and the occasion.")
        if rows.has_duplicates:
            raise InputError(
                f"Two rows have the same id and occasion: {format_quoted_list(rows[rows.duplicated()])}."
            )
        person_index, ids = pd.factorize(rows.get_level_values(0))
        occasion_index = pd.Index(occasions.labels).get_indexer(rows.levels[1].astype(str))[rows.codes[1]]
        if (occasion_index < 0).any():
            raise InputError(
                f"The occasion {str(rows[int(occasion_index.argmin())][1])!r} is not one of "
                f"{format_quoted_list(occasions.labels)}."
            )
        return cls(
            occasions,
            ids.rename(rows.names[0]),
            person_index.astype(np.int64),
            occasion_index.astype(np.int64),
        )

    @property
    def row_index(self) -> Ints:
        """(N, T): each person's row at each occasion, or -1 if they missed it."""
        rows = np.full((len(self.ids), len(self.occasions.labels)), -1)
        rows[self.person_index, self.occasion_index] = np.arange(len(self.person_index))
        return rows

    @property
    def previous_row(self) -> Ints:
        """(R,): the row of the last occasion before it that the same person attended, or -1."""
        order, previous = (
            np.lexsort([self.occasion_index, self.person_index]),
            np.full(len(self.person_index), -1),
        )
        previous[order[1:]] = np.where(np.diff(self.person_index[order]) == 0, order[:-1], -1)
        return previous
