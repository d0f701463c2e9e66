"""A linear transport map from whitened parameters to standardized probits, for a block of persons.

The standardized probits, ``latent``, have the prior Normal(0, inverse(precision)). A Gaussian *site* for each
person and attribute, exp(site_shift * latent - site_precision * latent^2 / 2), approximates the likelihood.
With S the lower Cholesky factor of inverse(precision + diag(site_precision)),

    latent = S @ (S.T @ site_shift + whitened)

makes ``whitened`` nearly standard normal at any correlations. Zero sites give the non-centered
parameterization, and precise ones the centered. The posterior is the same for any sites.

Matrices of vectors are stored by rows, with K entries to a row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.hmc.likelihood import compute_log_product
from bayescdm.kernels.jit import jit_inline
from bayescdm.kernels.simd.float32 import VectorPointer, add_to_sum, fill_lanes
from bayescdm.kernels.simd.vectors import clip_below, split_exponent, sum_lanes

SITE_WEIGHT_POWER = 3  # keeps the weight near 1 in the bulk of the posterior
_MIN_PIVOT = 1e-12  # keeps the map finite where rounding makes the precision singular


class TransportBuffers(NamedTuple):
    """The intermediate values of one block."""

    factor: VectorPointer  # (K, K) S
    latent: VectorPointer  # (K,)
    scratch_vector: VectorPointer  # (K,)
    scratch_matrix: VectorPointer  # (K, K)
    d_sites: VectorPointer  # (2, K) the gradient in the weighted sites


@jit_inline
def compute_site_weight(mu: Any, sd: Any, half_weight_offset: Any) -> Any:
    """Return the weight of an attribute's sites: 1 / 2 where its squared offset is ``half_weight_offset``.

    As the base rate nears 0 or 1 the likelihood becomes flat, and fixed sites would trap a chain in that
    tail.
    """
    return 1 / (1 + (compute_squared_offset(mu, sd) / half_weight_offset) ** SITE_WEIGHT_POWER)


@jit_inline
def compute_squared_offset(mu: Any, sd: Any) -> Any:
    """Return the squared probit of an attribute's base rate."""
    return mu * mu / (1 + sd * sd)


@jit_inline
def apply_transport(
    precision: Floats,
    site_weight: Floats,
    sites: VectorPointer,
    whitened: VectorPointer,
    buffers: TransportBuffers,
) -> None:
    """Set ``factor`` and ``latent``. ``sites`` has K precisions, then K shifts, to be weighted."""
    size, (factor, latent, row, _, _) = len(precision), buffers
    for k in range(size - 1, -1, -1):  # each column of S follows from the later ones
        pivot = site_weight[k] * sites[k] + precision[k, k]
        for j in range(k + 1, size):
            total = fill_lanes(0)
            for m in range(j, size):
                total += factor[m * size + j] * precision[np.uint64(k), np.uint64(m)]
            row[j] = total
            pivot -= total * total
        diagonal = factor[k * size + k] = 1 / math.sqrt(clip_below(_MIN_PIVOT, pivot))
        coordinate = whitened[k] + diagonal * sites[size + k] * site_weight[k]
        for j in range(k + 1, size):
            total = fill_lanes(0)
            for m in range(k + 1, j + 1):
                total -= factor[j * size + m] * row[m]
            total *= diagonal
            factor[j * size + k] = total
            coordinate += total * sites[size + j] * site_weight[j]
        latent[k] = 0
        for j in range(k, size):
            latent[j] += factor[j * size + k] * coordinate


@jit_inline
def add_latent_prior(
    inverse_factor: Floats, buffers: TransportBuffers, d_latent: VectorPointer, with_density: bool
) -> float:
    """Add the gradient of the prior, with precision ``inverse_factor.T @ inverse_factor``, to ``d_latent``.

    Return the prior's exponent plus the map's log Jacobian, or 0 unless ``with_density`` is true.
    """
    size = len(inverse_factor)
    sum_squares, mantissa, total_exponent = fill_lanes(0), fill_lanes(1), fill_lanes(0)
    for k in range(size):
        residual = fill_lanes(0)
        for j in range(k + 1):
            residual += inverse_factor[k, j] * buffers.latent[j]
        for j in range(k + 1):
            d_latent[j] -= inverse_factor[k, j] * residual
        if with_density:
            sum_squares += residual * residual
            mantissa, exponent = split_exponent(mantissa * buffers.factor[k * size + k])
            total_exponent += exponent
    return compute_log_product(mantissa, total_exponent) - sum_lanes(sum_squares) / 2 if with_density else 0.0


@jit_inline
def differentiate_transport(
    size: int,
    sites: VectorPointer,
    whitened: VectorPointer,
    buffers: TransportBuffers,
    d_latent: VectorPointer,
    d_whitened: VectorPointer,
    sums: VectorPointer,
    sum_offset: int,
    with_sites: bool,
) -> None:
    """Set ``d_whitened`` to the pullback of ``d_latent``, and add to K + K * K ``sums`` at ``sum_offset``.

    With the terms of `add_latent_prior`, the gradient in the precision is the symmetric part of

        -latent @ (latent / 2 + S @ d_whitened).T - S @ (I / 2 - tril(whitened @ d_whitened.T)) @ S.T,

    where tril halves the diagonal. The sums accumulate the gradient in the site weights, then -2 times that
    in the lower triangle of the precision. ``buffers.d_sites`` is set only if ``with_sites`` is true.
    """
    factor, latent, partner, product, d_sites = buffers
    for j in range(size):
        total = fill_lanes(0)
        for k in range(j, size):
            total += factor[k * size + j] * d_latent[k]
        d_whitened[j] = total
    for k in range(size):
        suffix_sum, total = fill_lanes(0), 0.5 * latent[k]
        for j in range(k, -1, -1):
            half = 0.5 * factor[k * size + j]
            suffix_sum += half * whitened[j]
            product[k * size + j] = half - d_whitened[j] * suffix_sum
            suffix_sum += half * whitened[j]
            total += factor[k * size + j] * d_whitened[j]
        partner[k] = total
        for j in range(k + 1):
            left, right = latent[k] * partner[j], latent[j] * total
            for m in range(j + 1):
                left += factor[k * size + m] * product[j * size + m]
                right += factor[j * size + m] * product[k * size + m]
            add_to_sum(sums, sum_offset + (1 + k) * size + j, left + right)
        d_site_precision, d_site_shift = 0.5 * latent[k] * latent[k] - left, total - 0.5 * latent[k]
        if with_sites:
            d_sites[k], d_sites[size + k] = d_site_precision, d_site_shift
        add_to_sum(sums, sum_offset + k, d_site_precision * sites[k] + d_site_shift * sites[size + k])
