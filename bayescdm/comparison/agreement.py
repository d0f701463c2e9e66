"""The alignment of fits of the same responses, and the agreement of their classifications."""

import itertools
from collections.abc import Mapping
from typing import override

import numpy as np
import pandas as pd

from bayescdm.arrays import Ints
from bayescdm.data.splitting import merge_copies
from bayescdm.display import PivotedTable
from bayescdm.errors import InputError
from bayescdm.scoring.persons import score_fitted_persons
from bayescdm.scoring.posteriors import TIE_TOLERANCE
from bayescdm.spec.estimates import Estimates


class AgreementTable(PivotedTable):
    """A row per pair of fits, shown as a symmetric matrix for each column."""

    _LAYOUT = ("first", "second", "attribute", "profile")
    _CAPTION = "Shown as matrices. The table has a row per pair, and the columns attribute and profile."

    @override
    def pivot_wide(self) -> pd.DataFrame:
        names = list(dict.fromkeys(itertools.chain.from_iterable(self.index)))
        cells = {(name, name): (1.0, 1.0) for name in names}
        for (first, second), row in zip(self.index, self.itertuples(index=False), strict=True):
            cells[first, second] = cells[second, first] = row
        matrices = np.array([[cells.get((one, other), (np.nan,) * 2) for other in names] for one in names])
        labels = list(map(str, names))
        columns = pd.MultiIndex.from_product([self.columns, labels])
        return pd.DataFrame(np.hstack([matrices[..., 0], matrices[..., 1]]), labels, columns)


def align_persons(fits: Mapping[str, Estimates]) -> dict[str, Ints]:
    """For each fit, find the rows that put its persons in the first fit's order. Responses must be equal."""
    if len(fits) < 2:
        raise InputError("Give at least two fits by name, such as {'DINA': fit, 'CAP-DINA': other}.")
    (first_name, first), *_ = fits.items()
    reference, rows_by_fit = merge_copies(first.require_data("a comparison")), {}
    for name, estimates in fits.items():
        data = merge_copies(estimates.require_data("a comparison"))
        rows = rows_by_fit[name] = pd.Index(data.persons.map(str)).get_indexer(reference.persons.map(str))
        columns = pd.Index(data.q.items).get_indexer(pd.Index(reference.q.items))
        if data.occasions != reference.occasions:
            raise InputError(
                f"{name!r} has other occasions than {first_name!r}. Read both with the same occasion=."
            )
        has_same_labels = data.scores.shape == reference.scores.shape and min(rows.min(), columns.min()) >= 0
        if not (has_same_labels and np.array_equal(data.scores[np.ix_(rows, columns)], reference.scores)):
            raise InputError(
                f"{name!r} was fitted to other {'scores' if has_same_labels else 'persons or items'} than "
                f"{first_name!r}. Fit both to the same responses."
            )
    return rows_by_fit


def tabulate_agreement(fits: Mapping[str, Estimates]) -> AgreementTable:
    """Tabulate, for each pair of fits, the proportions of equal attribute decisions and of equal profiles."""
    rows_by_fit, reference = align_persons(fits), next(iter(fits.values())).model
    decisions, records = {}, []
    for name, estimates in fits.items():
        if set(estimates.model.q.attributes) != set(reference.q.attributes):
            raise InputError(
                f"{name!r} has other attributes than {', '.join(reference.q.attributes)}, so their "
                "classifications cannot be compared."
            )
        scores = score_fitted_persons(estimates)[list(reference.q.attributes)].to_numpy()
        decisions[name] = scores[rows_by_fit[name]] > 0.5 + TIE_TOLERANCE
    for first, second in itertools.combinations(fits, 2):
        is_equal = decisions[first] == decisions[second]
        by_person = [is_equal.mean(axis=1), is_equal.all(axis=1)]
        records.append((first, second, *np.average(by_person, axis=1, weights=reference.data.weights)))
    table = pd.DataFrame(records, columns=["first", "second", "attribute", "profile"])
    return AgreementTable(table.set_index(["first", "second"]))
