"""The normalized effects of monotone steps, from multivariate t logits of their increments."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Ints
from bayescdm.kernels.steps.layout import StepLayout
from bayescdm.kernels.steps.prior import INCREMENT_DF, INCREMENT_SHARED_SCALE, compute_log_normalizer


def add_monotone_effects(layout: StepLayout, groups: Ints, dims: str) -> TensorVariable:
    """Add ``increment_logit`` and ``height``, the normalized effects of these intermediate ``groups``."""
    logit = _add_logits(layout, groups, dims)
    local_index = np.full(layout.offsets[-1] + 1, -1)  # -1 selects the depth 0 of a step's first group
    local_index[groups] = np.arange(len(groups))
    predecessors = local_index[layout.predecessors[groups]]
    # On the scale of depth = -log(1 - effect), an increment adds to the largest predecessor.
    depth = increment = pt.softplus(logit)
    for _ in range(round(math.exp(-layout.logit_center[groups].min())) - 1):  # once per level of the lattice
        depth = increment + pt.concatenate([depth, pt.zeros(1)])[predecessors].max(axis=-1)
    return pm.Deterministic("height", -pt.expm1(-depth), dims=dims)


def _add_logits(layout: StepLayout, groups: Ints, dims: str) -> TensorVariable:
    """Add all steps' logits as one vector. ``pm.MvStudentT`` would need a variable and a solve per size."""
    steps, block, sizes = np.unique(
        np.searchsorted(layout.offsets, groups) - 1, return_inverse=True, return_counts=True
    )
    shrinkage = 1 / (sizes + INCREMENT_SHARED_SCALE**-2)
    log_normalizer = sum(compute_log_normalizer(layout, step) for step in steps)

    def draw(center: TensorVariable, size: Any) -> TensorVariable:
        shared = pm.Normal.dist(0, INCREMENT_SHARED_SCALE, shape=len(sizes))
        precision = pm.Gamma.dist(INCREMENT_DF / 2, INCREMENT_DF / 2, shape=len(sizes))
        return center + (shared[block] + pm.Normal.dist(shape=len(block))) / pt.sqrt(precision)[block]

    def compute_logp(value: TensorVariable, center: TensorVariable) -> TensorVariable:
        total, total_square = (pt.zeros(len(sizes))[block].inc((value - center) ** power) for power in (1, 2))
        distance = (total_square - shrinkage * total**2) / INCREMENT_DF
        return log_normalizer - pt.sum((INCREMENT_DF + sizes) / 2 * pt.log1p(distance))

    return pm.CustomDist(
        "increment_logit",
        layout.logit_center[groups],
        dist=draw,
        logp=compute_logp,
        support_point=lambda variable, size, center: center,
        signature="(h)->(h)",
        dims=dims,
    )
