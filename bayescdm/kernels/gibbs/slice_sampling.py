"""Univariate MCMC updates: slice sampling and Metropolized overrelaxation.

Profiles and parameters are strongly dependent, so alternating independent draws mix by a slow random walk.
Overrelaxation (Adler, 1981) suppresses it by moving a value at the quantile u to about 1 - u.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayescdm.kernels.jit import jit_inline, jit_template
from bayescdm.kernels.simd.float64 import (
    SIMD_WIDTH,
    append_lane,
    broadcast_scalar,
    extract_lane,
    find_positive_lane,
)
from bayescdm.kernels.simd.vectors import Vector

_OVERRELAXATION_JITTER = 0.4  # in quantiles; an exact reflection would conserve the distance from the center
_MAX_WIDTH_FACTOR = 1000  # of a slice sampler's initial interval, relative to ``width``
_MAX_SHRINKAGE_STEPS = 100


@jit_inline
def _compute_centered_cdf(value: float, center: float, scale: float) -> float:
    """Return 2 F - 1 for Student's t with 2 degrees of freedom: it has heavy tails and an algebraic F."""
    return (value - center) / math.sqrt(2 * scale**2 + (value - center) ** 2)


@jit_inline
def propose_overrelaxed(
    current: float, bounds: tuple[float, float], center: float, scale: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Reflect the quantile of ``current`` under a Student's t approximation truncated to ``bounds``.

    Returns the proposal, and the increase in log density above which Metropolis-Hastings accepts it.
    """
    low, high = (
        _compute_centered_cdf(bounds[0], center, scale),
        _compute_centered_cdf(bounds[1], center, scale),
    )
    old = _compute_centered_cdf(current, center, scale)
    jittered = (old - low) / (high - low) + _OVERRELAXATION_JITTER * (2 * rng.random() - 1)
    new = low + (high - low) * abs(1 - abs(jittered))  # reflection at 0 and 1 preserves uniformity
    ratio = (1 - new**2) / (1 - old**2)
    return center + scale * new * math.sqrt(2 / (1 - new**2)), math.log(
        rng.random() * ratio * math.sqrt(ratio)
    )


@jit_inline
def _draw_interval(
    current: float, bounds: tuple[float, float], width: float, rng: np.random.Generator
) -> tuple[float, float]:
    """Draw an interval around ``current``. Its heavy-tailed width allows long jumps without stepping out."""
    interval_width = width / (1 / _MAX_WIDTH_FACTOR + rng.random())
    left = current - interval_width * rng.random()
    return max(left, bounds[0]), min(left + interval_width, bounds[1])


@jit_template
def sample_slice(
    compute_log_density: Callable[..., float],
    args: Any,
    current: float,
    bounds: tuple[float, float],
    width: float,
    rng: np.random.Generator,
) -> float:
    """Update ``current`` by slice sampling (Neal, 2003) from ``compute_log_density(x, args)`` in ``bounds``.

    With a suitable ``width``, an update takes about three evaluations.
    """
    log_threshold = compute_log_density(current, args) + math.log(rng.random())
    low, high = _draw_interval(current, bounds, width, rng)
    result = current
    for _ in range(_MAX_SHRINKAGE_STEPS):
        proposal = low + (high - low) * rng.random()
        if bounds[0] < proposal < bounds[1] and compute_log_density(proposal, args) > log_threshold:
            result = proposal
            break
        if proposal < current:
            low = proposal
        else:
            high = proposal
    return result


@jit_template
def sample_slice_in_lanes(
    compute_log_densities: Callable[..., Vector],
    args: Any,
    current: float,
    bounds: tuple[float, float],
    width: float,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Run `sample_slice` on a function of vectors. Return the result, and its lane in the last evaluation.

    The proposals that follow rejections do not depend on the density, so they are evaluated together, with
    ``current`` in lane 0. One evaluation then suffices even for a ``width`` of about 30 SDs.
    """
    depth, lane = rng.standard_exponential(), 0
    low, high = _draw_interval(current, bounds, width, rng)
    points = broadcast_scalar(current)
    for _ in range(_MAX_SHRINKAGE_STEPS):
        points = broadcast_scalar(current)
        for _ in range(SIMD_WIDTH - 1):
            proposal = low + (high - low) * rng.random()
            points = append_lane(points, proposal)
            low, high = proposal if proposal < current else low, high if proposal < current else proposal
        log_densities = compute_log_densities(points, args)
        accepted = find_positive_lane(
            append_lane(log_densities - extract_lane(log_densities, 0) + depth, 0.0)
        )
        if accepted < SIMD_WIDTH:
            lane = accepted + 1
            break
    return extract_lane(points, lane), lane
