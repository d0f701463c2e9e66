"""The weighted sums of base rates under partial mastery, for persons with their own probit means.

    base rate of row u = Phi((mu[subgroup[u]] + eta[u]) * inverse_scale[subgroup[u]])
    eta[u] = terms[u] @ coefficient + cluster_effect[cluster[u]]

Every parameter has a last axis of E entries, one for each pair of a draw and an attribute.
"""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.hmc.likelihood import approximate_normal_cdf
from bayescdm.kernels.jit import jit_kernel
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, load_vector, store_vector


class ProbitRows(NamedTuple):
    """U rows of predictors."""

    subgroup: Ints  # (U,)
    cluster: Ints  # (U,)
    terms: Floats  # (U, R)
    weights: Floats  # (U,)
    segment: Ints  # (U,) the sum to which each row is added


class ProbitParameters(NamedTuple):
    """The (draws, rows, K) arguments of `sum_base_rates`, or their (rows, E) form in the kernel."""

    mu: Floats  # a row per subgroup
    inverse_scale: Floats  # 1 / sqrt(1 + residual variance), a row per subgroup
    coefficient: Floats  # a row per term
    cluster_effect: Floats  # a row per cluster


def sum_base_rates(rows: ProbitRows, parameters: ProbitParameters) -> Floats:
    """Return the (draws, segments, K) weighted sums. Each base rate is accurate to 1e-6."""
    n_draws, _, size = parameters.mu.shape
    n_entries = n_draws * size

    def arrange_entries(array: Floats) -> Floats:
        entries = np.zeros((array.shape[1], n_entries + -n_entries % SIMD_WIDTH))
        entries[:, :n_entries] = array.swapaxes(0, 1).reshape(array.shape[1], n_entries)
        return entries

    totals = arrange_entries(np.zeros((n_draws, rows.segment.max() + 1, size)))
    _add_base_rates(
        ProbitRows._make(np.array(array, order="C") for array in rows),
        ProbitParameters(*map(arrange_entries, parameters)),
        totals,
    )
    return np.ascontiguousarray(totals[:, :n_entries].reshape(-1, n_draws, size).swapaxes(0, 1))


@jit_kernel
def _add_base_rates(rows: ProbitRows, parameters: ProbitParameters, totals: Floats) -> None:
    width = totals.shape[1]
    for entry in range(0, width, SIMD_WIDTH):
        for row in range(len(rows.weights)):
            subgroup_offset = rows.subgroup[row] * width + entry
            mean = load_vector(parameters.mu, subgroup_offset)
            mean += load_vector(parameters.cluster_effect, rows.cluster[row] * width + entry)
            for term in range(rows.terms.shape[1]):
                mean += rows.terms[row, term] * load_vector(parameters.coefficient, term * width + entry)
            rate, _ = approximate_normal_cdf(mean * load_vector(parameters.inverse_scale, subgroup_offset))
            offset = rows.segment[row] * width + entry
            store_vector(totals, offset, load_vector(totals, offset) + rows.weights[row] * rate)
