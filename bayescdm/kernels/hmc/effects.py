"""The effects of covariates and clusters: their prior, their transform and the persons' offsets.

    offset[person] = terms[person] @ coefficient + cluster_effect[cluster of person]

The unconstrained vector holds the (R, K) coefficients, the vector of `constrain_cluster_factor`, and the
(J, K) standard normal variables of the non-centered cluster effects. The coefficients and the cluster SDs are
in units of the persons' residual SD, because the data identify those ratios far better than that SD.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import copy_vector
from bayescdm.kernels.hmc.cluster_factor import constrain_cluster_factor, propagate_cluster_gradient
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.simd.float32 import N_LANES, fill_lanes, view_vectors
from bayescdm.kernels.simd.vectors import sum_lanes


class EffectDesign(NamedTuple):
    """The persons' predictors in blocks, and the prior SDs."""

    terms: Floats  # (blocks, R, L) float32
    cluster: Ints  # (blocks, L) uint32, or no blocks without clusters
    n_clusters: int
    coefficient_sd: float
    cluster_sd: float
    is_relative: bool = False  # whether ``coefficient_sd`` is in units of the residual SD


class ClusterValues(NamedTuple):
    """The intermediate values of `constrain_effects`."""

    unconstrained: Floats  # on the probit scale
    factor: Floats  # (K, K)


@jit_helper
def constrain_effects(n_terms: int, log_sd: Floats, unconstrained: Floats, effects: Floats) -> ClusterValues:
    """Set the (R + J, K) ``effects``: the coefficients, then the cluster effects."""
    size = len(log_sd)
    cluster_vector, index = np.zeros(size * (size + 1) // 2), n_terms * size
    if len(effects) > n_terms:
        copy_vector(unconstrained[index : index + len(cluster_vector)], cluster_vector)
    for k in range(size):
        cluster_vector[k] += log_sd[k]
        for row in range(n_terms):
            effects[row, k] = unconstrained[row * size + k] * math.exp(log_sd[k])
    factor = constrain_cluster_factor(cluster_vector, size)
    for row in range(n_terms, len(effects)):
        start = len(cluster_vector) + row * size
        for k in range(size):
            total = 0.0
            for j in range(k + 1):
                total += factor[k, j] * unconstrained[start + j]
            effects[row, k] = total
    return ClusterValues(cluster_vector, factor)


@jit_inline
def set_offsets(design: EffectDesign, effects: Floats, offsets: Floats) -> None:
    """Set the float32 ``offsets`` (blocks, K, L)."""
    (n_blocks, n_terms, _), size = design.terms.shape, effects.shape[1]
    for block in range(n_blocks):
        for k in range(size):
            total = fill_lanes(0)
            for row in range(n_terms):
                total += view_vectors(design.terms)[block * n_terms + row] * effects[row, k]
            view_vectors(offsets)[block * size + k] = total
    for block in range(len(design.cluster)):
        for k in range(size):
            for lane in range(N_LANES):
                offsets[block, k, lane] += effects[np.uint64(n_terms) + design.cluster[block, lane], k]


@jit_inline
def _propagate_offsets(design: EffectDesign, d_offsets: Floats, d_effects: Floats) -> None:
    (n_blocks, n_terms, _), size = design.terms.shape, d_effects.shape[1]
    for row in range(n_terms):
        for k in range(size):
            total = fill_lanes(0)
            for block in range(n_blocks):
                terms = view_vectors(design.terms)[block * n_terms + row]
                total += terms * view_vectors(d_offsets)[block * size + k]
            d_effects[row, k] = sum_lanes(total)
    for block in range(len(design.cluster)):
        for k in range(size):
            for lane in range(N_LANES):
                d_effects[np.uint64(n_terms) + design.cluster[block, lane], k] += d_offsets[block, k, lane]


@jit_helper
def propagate_effect_gradient(
    design: EffectDesign,
    unconstrained: Floats,
    effects: Floats,
    clusters: ClusterValues,
    log_sd: Floats,
    d_offsets: Floats,
    d_log_sd: Floats,
    gradient: Floats,
) -> float:
    """Return the log prior density of ``unconstrained``, log Jacobian included, and set ``gradient``.

    The gradient is that of this density plus the pullback of ``d_offsets``, the rest of which is added to
    ``d_log_sd``.
    """
    n_terms, size, log_prior = design.terms.shape[1], len(log_sd), 0.0
    d_effects, d_factor = np.zeros((len(effects), size)), np.zeros((size, size))
    _propagate_offsets(design, d_offsets, d_effects)
    for k in range(size):
        prior_sd = design.coefficient_sd * (math.exp(log_sd[k]) if design.is_relative else 1.0)
        for row in range(n_terms):
            d_prior = -effects[row, k] / prior_sd**2
            log_prior += d_prior * effects[row, k] / 2 + (0.0 if design.is_relative else log_sd[k])
            gradient[row * size + k] = (d_effects[row, k] + d_prior) * math.exp(log_sd[k])
            if design.is_relative:
                d_log_sd[k] += d_effects[row, k] * effects[row, k]
            else:
                d_log_sd[k] += (d_effects[row, k] + d_prior) * effects[row, k] + 1
    if len(effects) == n_terms:
        return log_prior
    for row in range(n_terms, len(effects)):
        start = len(clusters.unconstrained) + row * size
        for j in range(size):
            standard = unconstrained[start + j]
            log_prior -= standard * standard / 2
            total = -standard
            for k in range(j, size):
                total += clusters.factor[k, j] * d_effects[row, k]
                d_factor[k, j] += d_effects[row, k] * standard
            gradient[start + j] = total
    log_prior += propagate_cluster_gradient(
        design.cluster_sd, clusters.unconstrained, clusters.factor, d_factor, gradient[n_terms * size :]
    )
    for k in range(size):
        d_log_sd[k] += gradient[n_terms * size + k]
    return log_prior
