"""The person columns on which the distribution of attributes depends: subgroup, covariates and cluster."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import Factor, get_person_column, parse_numeric_column, require_complete
from bayescdm.data.limits import MAX_SUBGROUPS, MAX_TERMS, require_at_most
from bayescdm.data.normalization import format_quoted_list
from bayescdm.data.occasions import Panel
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list

_MIN_EIGENVALUE = 1e-6  # of the terms' correlation matrix; copies that were rounded fall below it
_MIN_LOADING = 0.05  # of a term that takes part in a linear dependence


class Covariate(NamedTuple):
    """A numeric column, which has one standardized term, or a factor, which has centered indicators.

    A factor's first level is its reference, and has no indicator.
    """

    column: str
    factor: Factor | None
    centers: tuple[float, ...]
    scale: float = 1.0

    @classmethod
    def from_column(cls, column: pd.Series, weights: Floats | None = None) -> Self:
        """Describe a column. One with two values is a factor, even if they are numbers."""
        require_complete(column)
        numbers = parse_numeric_column(column)
        if numbers is not None and len(np.unique(numbers)) > 2:
            center = float(np.average(numbers, weights=weights))
            sd = float(np.sqrt(np.average((numbers - center) ** 2, weights=weights)))
            return cls(str(column.name), None, (center,), sd or 1.0)
        factor = Factor.from_column(column)
        factor.require_min_size()
        totals = np.bincount(factor.encode_column(column), weights)
        return cls(factor.column, factor, tuple((totals[1:] / totals.sum()).tolist()))

    @property
    def terms(self) -> list[str]:
        """The labels of the terms."""
        return self.setting_labels[1:] if self.factor else [self.column]

    @property
    def setting_labels(self) -> list[str]:
        """What a contrast compares: the levels, or half an SD below and above each person's value."""
        if self.factor:
            return [f"{self.column}={level}" for level in self.factor.levels]
        return [f"{self.column} - sd/2", f"{self.column} + sd/2"]

    @property
    def setting_terms(self) -> Floats:
        """(settings, terms): the values that replace a factor's terms, or that are added to a number's."""
        if self.factor:
            return np.asarray(np.eye(len(self.factor.levels))[:, 1:] - self.centers)
        return np.array([[-0.5], [0.5]])

    def encode_column(self, column: pd.Series) -> Floats:
        """Return the (N, terms) values."""
        if self.factor:
            return self.setting_terms[self.factor.encode_column(column)]
        require_complete(column)
        if (numbers := parse_numeric_column(column)) is None:
            raise InputError(f"{self.column!r} was numeric in the fit, but here it has labels. Give numbers.")
        return (numbers[:, None] - self.centers[0]) / self.scale


class PersonRows(NamedTuple):
    """The U distinct values of the predictors among N persons, sorted by subgroup and then by cluster."""

    subgroup: Ints  # (U,) 0 without subgroups
    cluster: Ints  # (U,) 0 without clusters
    terms: Floats  # (U, R)
    weights: Floats  # (U,) the number of persons, or the sum of their sampling weights
    row_index: Ints  # (N,)

    def select_rows(self, rows: Ints) -> "PersonRows":
        """Return only these rows, without their persons."""
        return PersonRows(
            self.subgroup[rows], self.cluster[rows], self.terms[rows], self.weights[rows], rows[:0]
        )


@dataclass(frozen=True)
class Predictors:
    """How the named columns are coded. It holds nothing about single persons."""

    subgroup: Factor | None = None
    covariates: tuple[Covariate, ...] = ()
    cluster: Factor | None = None

    @classmethod
    def from_data(
        cls,
        data: Assessment,
        subgroup: str | None = None,
        covariates: str | Iterable[str] | None = None,
        cluster: str | None = None,
    ) -> Self:
        """Validate the arguments of a model constructor against ``data``."""
        is_list = not isinstance(covariates, pd.DataFrame | None)
        names = ensure_list(covariates) if is_list else [] if covariates is None else [covariates]
        predictors = cls(
            None if subgroup is None else _create_subgroups(get_person_column(data, subgroup)),
            tuple(Covariate.from_column(get_person_column(data, name), data.weights) for name in names),
            None if cluster is None else _create_clusters(get_person_column(data, cluster)),
        )
        if repeated := [name for name, count in Counter(predictors.columns).items() if count > 1]:
            raise InputError(f"The model names the column {repeated[0]!r} twice. Give each column one role.")
        require_at_most(len(predictors.terms), MAX_TERMS, "covariate terms", "Merge levels, or use fewer.")
        if predictors.covariates:
            predictors._require_full_rank(predictors.encode_persons(data))
        return predictors._count_persons(data, data.panel) if data.panel else predictors

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [part.column for part in (self.subgroup, *self.covariates, self.cluster) if part]

    @property
    def terms(self) -> list[str]:
        """The labels of the R terms of all covariates."""
        return [term for covariate in self.covariates for term in covariate.terms]

    @property
    def term_slices(self) -> list[slice]:
        """Each covariate's entries of `terms`."""
        sizes = (len(covariate.terms) for covariate in self.covariates)
        return list(starmap(slice, pairwise(accumulate(sizes, initial=0))))

    @property
    def has_linear_predictor(self) -> bool:
        """Whether there are covariates or clusters."""
        return bool(self.covariates or self.cluster)

    def encode_persons(self, data: Assessment) -> PersonRows:
        """Find the distinct rows of the persons in ``data``."""
        indices = [
            factor.encode_column(get_person_column(data, factor.column)) if factor else np.zeros(data.n_rows)
            for factor in (self.subgroup, self.cluster)
        ]
        terms = [part.encode_column(get_person_column(data, part.column)) for part in self.covariates]
        table = pd.DataFrame(np.column_stack([*indices, *terms]))
        row_index = table.groupby(list(table)).ngroup().to_numpy(np.int64)
        rows = table.to_numpy()[np.unique(row_index, return_index=True)[1]]
        subgroup, cluster = rows[:, :2].T.astype(np.int64, order="C")
        weights = np.bincount(row_index, data.weights).astype(np.float64)
        return PersonRows(subgroup, cluster, np.ascontiguousarray(rows[:, 2:]), weights, row_index)

    def _count_persons(self, data: Assessment, panel: Panel) -> Self:
        """Validate predictors that were found by row, and count the distinct persons at each level."""
        if (column := panel.occasions.column) in self.columns:
            raise InputError(
                f"{column!r} is the occasion, which the model already uses. Leave that column out."
            )
        if self.cluster:
            raise InputError(
                Option("cluster"),
                " is not available with occasions. Pass the column as ",
                Option("subgroup"),
                ", which gives each level its own growth.",
            )

        def recount(factor: Factor) -> Factor:
            level_index = factor.encode_column(get_person_column(data, factor.column))
            persons, levels = np.unique([panel.person_index, level_index], axis=1)
            if factor is self.subgroup and len(changed := persons[1:][np.diff(persons) == 0]):
                raise InputError(
                    f"{factor.column!r} changes between occasions for "
                    f"{format_quoted_list(panel.ids[changed])}. "
                    "Correct the values, or pass the column in ",
                    Option("covariates"),
                    ", which may change.",
                )
            counted = factor._replace(sizes=tuple(np.bincount(levels).tolist()))
            counted.require_min_size()
            return counted

        return replace(
            self,
            subgroup=self.subgroup and recount(self.subgroup),
            covariates=tuple(
                part._replace(factor=part.factor and recount(part.factor)) for part in self.covariates
            ),
        )

    def _require_full_rank(self, rows: PersonRows) -> None:
        indicators = rows.subgroup[:, None] == np.arange(1, rows.subgroup.max() + 1)
        columns = [part.column for part in self.covariates for _ in part.terms]
        columns += [self.subgroup.column] * indicators.shape[1] if self.subgroup else []
        cov = np.atleast_2d(np.cov(np.hstack([rows.terms, indicators]).T, aweights=rows.weights, ddof=0))
        sd = np.sqrt(np.maximum(np.diagonal(cov), _MIN_EIGENVALUE**2))
        eigenvalues, eigenvectors = np.linalg.eigh(cov / sd / sd[:, None])
        if eigenvalues[0] < _MIN_EIGENVALUE:
            dependent = dict.fromkeys(np.array(columns)[np.abs(eigenvectors[:, 0]) > _MIN_LOADING])
            raise InputError(
                f"{format_quoted_list(dependent)} are collinear: one follows from the rest, so their effects "
                "cannot be separated. Remove one from ",
                Option("covariates"),
                ".",
            )


def _create_subgroups(column: pd.Series) -> Factor:
    factor = Factor.from_column(column)
    require_at_most(
        len(factor.levels),
        MAX_SUBGROUPS,
        f"levels of {factor.column!r}",
        "Pass a measurement in ",
        Option("covariates"),
        ", and schools or classes as ",
        Option("cluster"),
        ".",
    )
    factor.require_min_size()
    return factor


def _create_clusters(column: pd.Series) -> Factor:
    factor = Factor.from_column(column)
    if len(factor.levels) < 2 or max(factor.sizes) < 2:
        raise InputError(
            Option("cluster"),
            f" requires several clusters with several persons each, but {factor.column!r} has "
            f"{len(factor.levels):,} for {len(column):,} persons. Name the column of schools or classes.",
        )
    return factor
