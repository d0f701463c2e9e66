"""The person columns on which plausible values are conditioned."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data import patterns
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import MIN_LEVEL_SIZE, find_missing_values
from bayescdm.data.limits import MAX_TERMS, require_at_most
from bayescdm.data.normalization import is_named_like
from bayescdm.errors import InputError
from bayescdm.kernels.likelihood.patterns import find_distinct_rows
from bayescdm.subgroups.columns import (
    MAX_FIXED_LEVELS,
    Levels,
    encode_levels,
    parse_numbers,
    standardize_numbers,
)

_DESIGN_HEADER = (
    r".*(weight|wgt)\d*|wt\d*|w?f(stu)?wt|w?fstu?r(wt)?\d+|(jk|brr|repwt).*|rep(licate)?\d+"
    r"|.*(stratum|strata|psu)(id)?"
)
_MIN_MEAN_LEVEL_SIZE = 2  # persons; labels that are rarer are ids or free text
_MIN_EXPLAINED = 0.9  # of a column's variance by the responses; a measure with errors of its own stays below
_MIN_PERSONS_PER_TERM = 5
_MAX_REQUIRED_TERMS = 4 * MAX_TERMS
_SCREENED_PERSONS, _MAX_SCREENED_ITEMS = 4000, 400


@dataclass(eq=False)
class Conditioning:
    """Collects the terms of a latent regression, a column at a time.

    Attributes
    ----------
    cluster
        Each person's level of the one column that has random effects.
    skipped
        The reason why each other column is not used.
    """

    data: Assessment
    columns: list[str] = field(default_factory=list)
    terms: list[Floats] = field(default_factory=list)
    cluster: Ints | None = None
    skipped: dict[str, str] = field(default_factory=dict)

    def add_columns(self, columns: list[pd.Series], required: Collection[str], cluster: str | None) -> None:
        """Add the usable ``columns``. The ``required`` ones are not screened, and have priority."""
        many_levels = []
        for column in sorted(columns, key=lambda column: column.name not in required):
            name, is_required = str(column.name), column.name in required
            try:
                numbers = None if name == cluster else parse_numbers(column)
            except InputError:
                if is_required:
                    raise
                self.skipped[name] = "neither numbers nor levels"
                continue
            # A number with few values also gets indicators, since it may be a code, or act nonlinearly.
            levels = encode_levels(column) if numbers is None or column.nunique() < MAX_FIXED_LEVELS else None
            if not is_required and (reason := self._screen_column(column, levels, numbers)):
                self.skipped[name] = reason
            elif levels and (name == cluster or len(levels.factor.levels) > MAX_FIXED_LEVELS):
                many_levels.append(
                    (name != cluster, not is_required, -len(levels.factor.levels), name, levels)
                )
            else:
                self._add_terms(name, levels, numbers, is_required)
        for *_, name, levels in sorted(many_levels):
            if self.cluster is None:
                self.cluster = levels.codes
                self.columns.append(name)
            else:
                self._add_terms(name, levels, None, name in required)

    def _add_terms(self, name: str, levels: Levels | None, numbers: Floats | None, is_required: bool) -> None:
        parts = [] if numbers is None else [standardize_numbers(numbers, self.data.weights)]
        n_levels = len(levels.factor.levels) if levels else 0
        n_terms = sum(part.shape[1] for part in self.terms + parts) + n_levels
        if is_required:
            remedy = "Name fewer columns with many levels in condition_on=."
            require_at_most(n_terms, _MAX_REQUIRED_TERMS, f"conditioning terms with {name!r}", remedy)
        elif n_terms > min(MAX_TERMS, self.data.n_rows / _MIN_PERSONS_PER_TERM):
            self.skipped[name] = "too many terms"
            return
        if levels:
            indicators = levels.indicators[:, int(n_levels == 2) :]
            parts.append(indicators - indicators.mean(axis=0))
        self.terms += parts
        self.columns.append(name)

    def _screen_column(self, column: pd.Series, levels: Levels | None, numbers: Floats | None) -> str:
        """Return why ``column`` is not usable, or ""."""
        if levels and len(column) - max(levels.factor.sizes) < MIN_LEVEL_SIZE:
            return "constant"
        if is_named_like(column.name, _DESIGN_HEADER):
            return "survey design"
        is_observed = ~find_missing_values(column)
        is_unique = _MIN_MEAN_LEVEL_SIZE * column[is_observed].nunique() > is_observed.sum()
        if is_unique and (numbers is None or _is_serial_number(column, numbers[is_observed])):
            return "ids or free text"
        if numbers is None:  # levels in the order of their mean score, so that grades become a step function
            assert levels
            means = np.bincount(levels.codes, self._mean_scores) / levels.factor.sizes
            numbers = np.where(is_observed, means.argsort().argsort()[levels.codes], np.nan)
        return "a function of the responses" if self._is_determined(numbers) else ""

    @cached_property
    def _mean_scores(self) -> Floats:
        scores = self.data.scores
        return np.asarray(scores.clip(0).sum(axis=1) / np.maximum((scores >= 0).sum(axis=1), 1))

    def _is_determined(self, numbers: Floats) -> bool:
        """Return whether ``numbers`` are nearly a function of the total, or of any weighted sum of scores."""
        persons = np.flatnonzero(~np.isnan(numbers))
        persons = persons[:: -(-len(persons) // _SCREENED_PERSONS)]
        values, scores, q = numbers[persons], self.data.scores[persons], self.data.q
        points, is_answered = scores.clip(0).astype(np.float64), scores >= 0
        keys = [points.sum(axis=1), self._mean_scores[persons]]
        regressors = [np.ones(len(persons)), *keys, points[:, q.step_item] @ q.required]
        if points.shape[1] <= min(len(persons) / 4, _MAX_SCREENED_ITEMS):
            regressors.append(points)
        basis, singular_values, _ = np.linalg.svd(np.column_stack(regressors), full_matrices=False)
        basis = basis[:, singular_values > 1e-8 * singular_values[0]]
        leverage = np.minimum((basis**2).sum(axis=1), 0.99)
        keys.append(
            values - (values - basis @ (values @ basis)) / (1 - leverage)
        )  # leave-one-out predictions
        # Neighbors in a key's order differ only by what it leaves unexplained. Ties are shuffled.
        order = np.random.default_rng(0).permutation(len(persons))

        def compute_residual_variance(key: Floats | Ints) -> float:
            return float(np.mean(np.diff(values[order[key[order].argsort(kind="stable")]]) ** 2) / 2)

        # What the booklet explains, such as the grade for which it was written, is not due to the scores.
        variance = min(float(values.var()), compute_residual_variance(find_distinct_rows(1 * is_answered)[1]))
        return bool(min(map(compute_residual_variance, keys)) < (1 - _MIN_EXPLAINED) * variance)


def _is_serial_number(column: pd.Series, numbers: Floats) -> bool:
    """Return whether mostly distinct ``numbers`` identify persons: by their name, order or lack of gaps."""
    if (numbers % 1).any():
        return False
    is_serial = (np.diff(numbers) > 0).all() or np.ptp(numbers) + 1 == len(np.unique(numbers)) == len(numbers)
    return bool(is_serial or is_named_like(column.name, patterns.PERSON_HEADER))
