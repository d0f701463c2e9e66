"""Adjustment of p-values for multiple tests."""

from collections.abc import Callable

import numpy as np
import scipy  # loads the slow scipy.stats on first use

from bayescdm.arrays import Floats

# Each takes p-values in ascending order.
ADJUSTMENTS: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda p: p,
    "bonferroni": lambda p: p * len(p),
    "holm": lambda p: np.maximum.accumulate(p * np.arange(len(p), 0, -1)),
    "bh": lambda p: scipy.stats.false_discovery_control(p, method="bh"),
    "by": lambda p: scipy.stats.false_discovery_control(p, method="by"),
}


def adjust_p_values(p_values: Floats, method: str) -> Floats:
    """Adjust each p-value for all the others that are not NaN."""
    order, adjusted = np.argsort(p_values)[: np.isfinite(p_values).sum()], np.array(p_values)
    adjusted[order] = np.minimum(ADJUSTMENTS[method](p_values[order]), 1)
    return adjusted
