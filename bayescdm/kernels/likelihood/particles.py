"""Degrees of mastery over T occasions, integrated by a bootstrap particle filter (Gordon et al., 1993).

    probit[t] = mean[t] + residual[t],  residual[t] = slope[t] * residual[t - 1] + factor[t] @ noise[t]

``noise`` is standard normal. Particles are stored as float32 in B blocks of L, one in each lane.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.hmc.likelihood import (
    PolynomialTerms,
    approximate_normal_cdf,
    compute_step_likelihood,
)
from bayescdm.kernels.intrinsics import borrow_arrays
from bayescdm.kernels.jit import jit_inline, jit_kernel
from bayescdm.kernels.simd.float32 import N_LANES, VectorPointer, fill_lanes, view_vectors
from bayescdm.kernels.simd.vectors import Vector, split_exponent

_STEPS_PER_EXPONENT = 5  # the product of this many of the smallest likelihoods is a normal float32
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_HALVINGS = 0.5 ** np.arange(64)  # a particle whose weight is further below the largest is negligible


class StateSpace(NamedTuple):
    """The model of N persons at one set of parameter values."""

    terms: PolynomialTerms
    coefficients: Floats  # of the terms
    signs: Ints  # (N, T, S) int8: 1 success, -1 failure, 0 missing
    mean: Floats  # (N, T, K)
    slope: Floats  # (T, K), with zeros at the first occasion
    factor: Floats  # (T, K, K) lower triangular


class Particles(NamedTuple):
    """The buffers of a filter with M = B L particles."""

    residual: Floats  # (T, B, K, L) float32
    likelihood: Floats  # (B, 2, L) float32: the mantissas, then the binary exponents
    ancestors: Ints  # (T, M + 1) int32: each particle's index at the previous occasion
    cumulative_weight: Floats  # (M,)


def count_workspace_vectors(space: StateSpace) -> int:
    """Return a sufficient length for the ``workspace`` of the kernels."""
    return 2 * len(space.slope[0]) + len(space.terms.parent)


@jit_inline
def _advance_block(
    space: StateSpace,
    person: int,
    t: int,
    noise: VectorPointer,
    residual: VectorPointer,
    scratch: VectorPointer,
) -> tuple[Vector, Vector]:
    """Advance ``residual`` to occasion ``t``, and return the mantissa and the exponent of its likelihood."""
    size = space.slope.shape[1]
    mastery, products = scratch, scratch + size
    for k in range(size):
        total = residual[k] * space.slope[t, k]
        for j in range(k + 1):
            total += noise[j] * space.factor[t, k, j]
        residual[k] = total
        mastery[k], _ = approximate_normal_cdf(total + space.mean[person, t, k])
    products[0] = 1
    for index in range(1, len(space.terms.parent)):
        products[index] = products[space.terms.parent[index]] * mastery[space.terms.attribute[index]]
    mantissa, total_exponent = fill_lanes(1), fill_lanes(0)
    n_steps = space.signs.shape[2]
    for start in range(0, n_steps, _STEPS_PER_EXPONENT):
        for step in range(np.uint64(start), np.uint64(min(start + _STEPS_PER_EXPONENT, n_steps))):
            sign = space.signs[person, t, step]
            if sign:
                mantissa *= compute_step_likelihood(space.terms, space.coefficients, products, step, sign)
        mantissa, exponent = split_exponent(mantissa)
        total_exponent += exponent
    return mantissa, total_exponent


@jit_inline
def _accumulate_weights(likelihood: Floats, cumulative: Floats) -> float:
    """Set the ``cumulative`` weights, up to a factor, and return the log of the mean likelihood."""
    largest, total = -(2**30), 0.0
    for block in range(len(likelihood)):
        for lane in range(N_LANES):
            largest = max(largest, int(likelihood[block, 1, lane]))
    for block in range(len(likelihood)):
        for lane in range(N_LANES):
            n_halvings = min(largest - int(likelihood[block, 1, lane]), len(_HALVINGS) - 1)
            total += likelihood[block, 0, lane] * _HALVINGS[np.uint64(n_halvings)]
            cumulative[np.uint64(block * N_LANES + lane)] = total
    return math.log(total / len(cumulative)) + largest * math.log(2)


@jit_inline
def _resample(cumulative: Floats, uniform: float, ancestors: Ints) -> None:
    """Set the first M ``ancestors`` by systematic resampling, without unpredictable branches."""
    count = len(cumulative)
    for index in range(count):
        ancestors[index] = 0
    scale = count / cumulative[count - 1]
    for index in range(np.uint64(count - 1)):  # the next particle's offspring start where this one's end
        ancestors[np.uint64(min(int(cumulative[index] * scale + uniform), count))] = np.int32(index) + 1
    latest = ancestors[0]
    for index in range(np.uint64(count)):
        ancestors[index] = latest = max(latest, ancestors[index])


@jit_inline
def _trace_paths(particles: Particles, uniform: float, paths: Floats) -> None:
    """Set the (T, K, P) ``paths`` to the ancestry of a stratified sample of the last particles."""
    (residual, _, ancestors, cumulative), (n_occasions, size, n_paths) = particles, paths.shape
    width, index, last = np.uint64(N_LANES), 0, len(cumulative) - 1
    for path in range(n_paths):
        # A constant stride through Sobol points would select them all from one small interval.
        offset = uniform + path * _GOLDEN_RATIO
        threshold = (path + offset - int(offset)) / n_paths * cumulative[last]
        while index < last and cumulative[np.uint64(index)] < threshold:
            index += 1
        source = np.uint64(index)
        for t in range(n_occasions - 1, -1, -1):
            for k in range(size):
                paths[t, k, path] = residual[t, source // width, k, source % width]
            source = np.uint64(ancestors[t, source])


@jit_inline
def _gather_block(source: Floats, indices: Ints, target: Floats) -> None:
    """Copy the first L of ``indices`` from the (B, K, L) ``source`` to the (K, L) ``target``."""
    width = np.uint64(N_LANES)
    for k in range(np.uint64(len(target))):
        for lane in range(width):
            index = np.uint64(indices[lane])
            target[k, lane] = source[index // width, k, index % width]


@jit_kernel
def filter_paths(
    space: StateSpace, noise: Floats, uniforms: Floats, particles: Particles, workspace: Floats, paths: Floats
) -> Floats:
    """Return the (N,) log-likelihoods, and set (N, T, K, P) ``paths`` to P posterior draws of the residuals.

    All persons share the float32 ``noise`` (T, B, K, L). The (N, T) ``uniforms`` are those of resampling.
    """
    log_likelihoods = np.zeros(len(paths))
    space, particles = borrow_arrays((space, particles))
    residual, likelihood, ancestors, cumulative = particles
    n_occasions, n_blocks, size, _ = residual.shape
    for person in range(len(paths)):
        for t in range(n_occasions):
            for block in range(n_blocks):
                offset = (t * n_blocks + block) * size
                state = view_vectors(residual) + offset
                for k in range(size):
                    state[k] = 0
                if t:
                    _gather_block(residual[t - 1], ancestors[t, block * N_LANES :], residual[t, block])
                view_vectors(likelihood)[2 * block], view_vectors(likelihood)[2 * block + 1] = _advance_block(
                    space, person, t, view_vectors(noise) + offset, state, view_vectors(workspace)
                )
            log_likelihoods[person] += _accumulate_weights(likelihood, cumulative)
            if t < n_occasions - 1:
                _resample(cumulative, uniforms[person, t], ancestors[t + 1])
        _trace_paths(particles, uniforms[person, n_occasions - 1], paths[person])
    return log_likelihoods


@jit_kernel
def evaluate_paths(space: StateSpace, noise: Floats, workspace: Floats, likelihood: Floats) -> None:
    """Set the float32 ``likelihood`` (2, N, B, L) of each person's own ``noise`` (N, B, T, K, L).

    A likelihood is its first entry times 2 to the power of its second.
    """
    (n_persons, n_blocks, n_occasions, size, _), residual = noise.shape, view_vectors(workspace)
    for person in range(n_persons):
        for block in range(person * n_blocks, (person + 1) * n_blocks):
            product, total_exponent = fill_lanes(1), fill_lanes(0)
            for k in range(size):
                residual[k] = 0
            for t in range(n_occasions):
                own_noise = view_vectors(noise) + (block * n_occasions + t) * size
                mantissa, exponent = _advance_block(space, person, t, own_noise, residual, residual + size)
                product *= mantissa
                total_exponent += exponent
            view_vectors(likelihood)[block] = product
            view_vectors(likelihood)[n_persons * n_blocks + block] = total_exponent
