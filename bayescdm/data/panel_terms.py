"""The predictors of persons who are measured repeatedly. A subgroup is one more covariate."""

from typing import NamedTuple, Self

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import get_person_column
from bayescdm.data.occasions import Panel
from bayescdm.data.predictors import Covariate, Predictors


def merge_subgroup(predictors: Predictors) -> Predictors:
    """Return the predictors with any subgroup as their first covariate."""
    if not (factor := predictors.subgroup):
        return predictors
    centers = tuple(size / sum(factor.sizes) for size in factor.sizes[1:])
    return Predictors(covariates=(Covariate(factor.column, factor, centers), *predictors.covariates))


class PanelTerms(NamedTuple):
    """The U distinct histories of R terms among the N persons of a panel."""

    panel: Panel
    terms: Floats  # (U, T, R)
    term_index: Ints  # (N,)

    @classmethod
    def from_data(cls, data: Assessment, predictors: Predictors) -> Self:
        """Code the covariates. A missed occasion has the person's last values, or else their first."""
        assert data.panel
        rows = data.panel.row_index
        columns = [part.encode_column(get_person_column(data, part.column)) for part in predictors.covariates]
        occasion_index = np.where(rows >= 0, np.arange(rows.shape[1]), (rows >= 0).argmax(axis=1)[:, None])
        nearest = np.take_along_axis(rows, np.maximum.accumulate(occasion_index, axis=1), axis=1)
        histories = np.hstack([np.empty((data.n_rows, 0)), *columns])[nearest]
        if not columns:
            return cls(data.panel, histories[:1].copy(), np.zeros(len(rows), np.int64))
        terms, term_index = np.unique(histories, axis=0, return_inverse=True)
        return cls(data.panel, np.ascontiguousarray(terms), term_index.astype(np.int64))
