"""Person columns as the predictors of a latent regression. Unlike a model's, they may have missing values."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data.factors import Factor, find_missing_values, parse_numeric_column
from bayescdm.data.normalization import is_named_like

MAX_FIXED_LEVELS = 20  # a column with more has random effects, whose spread is estimated
MISSING_LEVEL = "(missing)"

# Numbers under these names are labels.
_CODE_HEADER = (
    r"(id)?(school|class(room)?|teacher|district|region|state|country|site|cluster|booklet|form|section)"
    r"(id|no|nr|number|code)?|(cnt)?schid|id.*|.*(id|code)"
)


class Levels(NamedTuple):
    """A column's levels, and each person's index in them. Missing values are the last level."""

    factor: Factor
    codes: Ints

    @property
    def indicators(self) -> Floats:
        """(N, levels): 1 at each person's level."""
        return np.asarray(np.eye(len(self.factor.levels))[self.codes])


def encode_levels(column: pd.Series) -> Levels:
    """Read any column as levels."""
    is_missing = find_missing_values(column)
    factor = Factor.from_column(column[~is_missing])
    index = np.full(len(column), len(factor.levels))
    index[~is_missing] = factor.encode_column(column[~is_missing])
    if is_missing.any():
        factor = Factor(
            factor.column, (*factor.levels, MISSING_LEVEL), (*factor.sizes, int(is_missing.sum()))
        )
    return Levels(factor, index)


def parse_numbers(column: pd.Series) -> Floats | None:
    """Return the measurements, with NaN where missing, or None for labels, codes or only two values."""
    is_missing = find_missing_values(column)
    observed = parse_numeric_column(column[~is_missing])
    if observed is None or len(np.unique(observed)) <= 2:
        return None
    if is_named_like(column.name, _CODE_HEADER) and (observed % 1 == 0).all():
        return None
    numbers = np.full(len(column), np.nan)
    numbers[~is_missing] = observed
    return numbers


def standardize_numbers(numbers: Floats, weights: Floats | None) -> Floats:
    """Return (N, 1 or 2) terms: the standardized numbers, and an indicator of any that are missing."""
    is_missing = np.isnan(numbers)
    weights = ~is_missing * (1.0 if weights is None else weights)
    deviations = np.where(is_missing, 0, numbers - np.average(np.nan_to_num(numbers), weights=weights))
    standardized = deviations / (np.sqrt(np.average(deviations**2, weights=weights)) or 1)
    return np.column_stack([standardized, is_missing] if is_missing.any() else [standardized])
