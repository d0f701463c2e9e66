"""Weighted residuals, whose cross products give the missing information in Louis's identity."""

import math

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_kernel


@jit_kernel
def compute_weighted_residuals(
    outcomes: Ints, success_probability: Floats, expected_counts: Floats, out: Floats
) -> None:
    """Set ``out`` (S + 1, P) to the weighted residuals of ``outcomes`` (S, P) in one class.

    Row s is sqrt(expected_counts) * (outcomes[s] - success_probability[s]), or 0 for a missing outcome. The
    last row is sqrt(expected_counts). ``success_probability`` is (S,) and ``expected_counts`` is (P,).
    """
    sqrt_counts = out[len(success_probability)]
    for i in range(len(expected_counts)):
        sqrt_counts[i] = math.sqrt(expected_counts[i])
    for step in range(len(success_probability)):
        outcome, residuals, p = outcomes[step], out[step], success_probability[step]
        for i in range(len(expected_counts)):
            residuals[i] = sqrt_counts[i] * (np.float64(outcome[i] > 0) - p * np.float64(outcome[i] >= 0))
