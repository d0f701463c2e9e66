"""Parsing, validation and scaling of sampling weights."""

from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data.normalization import to_label, to_labels
from bayescdm.errors import InputError, Option

# Weights whose mean is 1 up to rounding are not scaled again, so that a saved fit loads bit for bit.
_SCALED_MEAN_TOLERANCE = 1e-13


def scale_weights(weights: Any, person_ids: pd.Index) -> Floats:
    """Validate one weight per person, and scale the weights to sum to the number of persons."""
    if np.shape(weights) != (len(person_ids),):
        raise InputError(
            Option("weights"),
            f" has shape {np.shape(weights)}, but must be a column name or one number for each of "
            f"{len(person_ids):,} persons.",
        )
    values = parse_weights(cells := pd.Series(weights))
    if (invalid_rows := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))).size:
        raise InputError(
            f"Person {to_label(person_ids[invalid_rows[0]])!r} has the weight "
            f"{to_label(cells.iloc[invalid_rows[0]])!r}. Every weight must be a finite number of at least 0."
        )
    if not len(values) or np.isclose(values.mean(), 1, rtol=_SCALED_MEAN_TOLERANCE, atol=0):
        return values
    if not values.any():
        raise InputError("Every weight is 0. Pass positive weights, or omit ", Option("weights"), ".")
    relative_weights = values / values.max()
    return np.asarray(relative_weights / relative_weights.mean())


def compute_design_effect(weights: Floats) -> float:
    """Compute Kish's design effect.

    Parameters
    ----------
    weights : (N,) float array
        The sampling weights, on any scale.

    Returns
    -------
    float
        The factor by which unequal weights inflate the variance of a mean.

    Examples
    --------
    >>> compute_design_effect(np.array([1.0, 3.0]))
    1.25
    """
    return float((weights**2).mean() / weights.mean() ** 2)


def align_weights(weights: pd.Series, person_ids: pd.Index) -> pd.Series:
    """Reorder a Series, which is indexed by id, to match ``person_ids``."""
    weight_ids, expected_ids = (pd.Index(to_labels(ids.to_series())) for ids in (weights.index, person_ids))
    if not weight_ids.is_unique or not expected_ids.isin(weight_ids).all():
        raise InputError(
            "The index of ",
            Option("weights"),
            " must contain each person's id once. Correct the index, or pass an array in row order.",
        )
    return weights.take(weight_ids.get_indexer(expected_ids))


def parse_weights(column: pd.Series) -> Floats:
    """Parse numbers formatted as 1,234.5 or as 1.234,5, whichever fits the column. Other text becomes NaN."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    text = to_labels(column).str.replace("[ '\u00a0\u202f]", "", regex=True)
    with_point = _parse_numbers(text, decimal=".", thousands=",")
    if not text.str.contains(r",|\..*\.").any():
        return with_point
    with_comma = _parse_numbers(text, decimal=",", thousands=".")
    ratio = with_point[with_comma != 0] / with_comma[with_comma != 0]
    if np.isfinite(ratio).all() and not np.allclose(ratio, ratio[:1]):  # scaling cancels a common factor
        raise InputError(
            f"The weight {text[text.str.contains(',')].iloc[0]!r} could contain a decimal comma or a "
            "thousands separator. Format the column with neither, or pass the numbers as ",
            Option("weights"),
            ".",
        )
    return min(with_point, with_comma, key=lambda values: np.isnan(values).sum())


def _parse_numbers(text: pd.Series, *, decimal: str, thousands: str) -> Floats:
    is_grouped = text.str.fullmatch(rf"[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?")
    ungrouped = text.str.replace(thousands, "").where(is_grouped | ~text.str.contains(thousands, regex=False))
    return pd.to_numeric(ungrouped.str.replace(decimal, "."), errors="coerce").to_numpy(dtype=float)


def scale_to_effective_size(weights: Floats | None, index: Ints) -> Floats:
    """Scale the weights of each set of persons in ``index`` to sum to its effective sample size (Kish's)."""
    return np.ones(len(index)) if weights is None else weights * compute_effective_scales(weights, index)


def compute_effective_scales(weights: Floats, index: Ints) -> Floats:
    """Compute the (N,) factors of `scale_to_effective_size`, which are 0 in a set without weight."""
    totals, squares = np.bincount(index, weights), np.bincount(index, weights**2)
    return np.asarray((totals / np.where(squares > 0, squares, 1))[index])
