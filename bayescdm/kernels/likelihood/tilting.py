"""Class priors that a linear predictor tilts, computed for one block of rows at a time in SIMD lanes.

    prior[u, c] is proportional to proportions[subgroup[u], c] * exp(profiles[c] @ eta[u])
    eta[u] = terms[u] @ coefficient + cluster_effect[cluster[u]]

A profile's *tilt*, exp(profiles[c] @ eta[u]), is its parent's times the odds of the one attribute that it
adds. So a row costs K exponentials, and no array of rows by profiles is formed.
"""

import math
from typing import NamedTuple

import numpy as np

import bayescdm.kernels.simd.elementary  # noqa: F401  (``math.exp`` then accepts vectors)
from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel
from bayescdm.kernels.simd.blocks import (
    BLOCK_WIDTH,
    add_to_block,
    allocate_blocks,
    fill_block,
    load_block,
    store_block,
)
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, load_vector, store_vector
from bayescdm.kernels.simd.vectors import Vector, clip_above, sum_lanes

_MAX_LOG_ODDS = 60.0  # so that the tilt of ten attributes is finite
_MAX_EXPONENTIATED_RUNS = 3  # in a block


class TiltDesign(NamedTuple):
    """Rows in B blocks of L lanes, and a spanning tree of C profiles. A block lies within one subgroup."""

    row_index: Ints  # (B, L) each lane's row, or -1 for padding
    weights: Floats  # (B, L) 0 for padding
    terms: Floats  # (B, R, L)
    run_offsets: Ints  # (B + 1,) into the runs of lanes that share a cluster
    run_cluster: Ints  # (runs,)
    run_mask: Floats  # (runs, L) 1 in the run's lanes, and otherwise 0
    subgroup: Ints  # (B,)
    segment: Ints  # (B,) the set of rows to which `sum_class_priors` adds the block
    parent: Ints  # (C,) an earlier profile; the first profile has no attribute
    attribute: Ints  # (C,) the attribute that the parent lacks


class TiltParameters(NamedTuple):
    """The parameters of the class priors, or a gradient in them."""

    proportions: Floats  # (G, C), on any scale; a gradient is in their logarithms
    coefficient: Floats  # (R, K)
    cluster_effect: Floats  # (J, K), with no rows if there are no clusters


def _copy_aligned(array: Floats | Bools) -> Floats:
    aligned: Floats = allocate_aligned(array.size // BLOCK_WIDTH, BLOCK_WIDTH).reshape(array.shape)
    aligned[:] = array
    return aligned


def create_tilt_design(
    profiles: Bools, subgroup: Ints, cluster: Ints, terms: Floats, weights: Floats, segment: Ints
) -> TiltDesign:
    """Arrange U rows in blocks, sorted by ``subgroup``, ``segment`` and ``cluster``."""
    order = np.lexsort([cluster, segment, subgroup])
    is_start = np.append(True, (np.diff(subgroup[order]) != 0) | (np.diff(segment[order]) != 0))
    starts, part_index = np.flatnonzero(is_start), is_start.cumsum() - 1
    block_offsets = np.append(0, (-(-np.bincount(part_index) // BLOCK_WIDTH)).cumsum())
    rows = np.full((block_offsets[-1], BLOCK_WIDTH), -1)
    rows.flat[BLOCK_WIDTH * block_offsets[part_index] + np.arange(len(order)) - starts[part_index]] = order

    run_block, run_lane = np.nonzero(np.diff(cluster[rows], prepend=-1))
    lanes = np.arange(BLOCK_WIDTH)
    run_stop = np.append(run_lane[1:], 0)
    run_mask = (lanes >= run_lane[:, None]) & (lanes <= (run_stop[:, None] - 1) % BLOCK_WIDTH)

    bits = 1 << np.arange(profiles.shape[1])
    codes = profiles @ bits
    attribute = (profiles & np.isin(codes[:, None] - bits, codes)).argmax(axis=1)
    return TiltDesign(
        rows,
        _copy_aligned(np.where(rows < 0, 0.0, weights[rows])),
        _copy_aligned(terms[rows].mT),
        np.searchsorted(run_block, np.arange(len(rows) + 1)),
        cluster[rows][run_block, run_lane],
        _copy_aligned(run_mask),
        subgroup[rows[:, 0]],
        segment[rows[:, 0]],
        np.searchsorted(codes, codes - bits[attribute]),
        attribute,
    )


@jit_inline
def compute_tilts(
    design: TiltDesign, block: int, parameters: TiltParameters, odds: Floats, tilts: Floats
) -> None:
    """Set one block's (K, L) ``odds`` and (C, L) ``tilts``."""
    coefficient, effects = parameters.coefficient, parameters.cluster_effect
    n_terms, n_attributes = coefficient.shape
    start, stop = design.run_offsets[block], design.run_offsets[block + 1] if len(effects) else 0
    # Without terms, one exponential serves a whole run. That pays unless the runs are short.
    is_by_lane = n_terms > 0 or stop - start > _MAX_EXPONENTIATED_RUNS
    for k in range(n_attributes):
        eta = fill_block(0.0)
        for run in range(start, stop):
            effect = effects[np.uint64(design.run_cluster[run]), k]
            entry = effect if is_by_lane else math.exp(min(effect, _MAX_LOG_ODDS))
            eta += load_block(design.run_mask, run) * entry
        for term in range(n_terms):
            eta += load_block(design.terms, block * n_terms + term) * coefficient[term, k]
        store_block(odds, k, clip_above(_MAX_LOG_ODDS, eta) if is_by_lane else eta)
    for k in range(n_attributes if is_by_lane else 0):
        for lane in range(0, BLOCK_WIDTH, SIMD_WIDTH):
            offset = k * BLOCK_WIDTH + lane
            store_vector(odds, offset, math.exp(load_vector(odds, offset)))
    store_block(tilts, 0, fill_block(1.0))
    for c in range(1, len(tilts)):
        parent = load_block(tilts, design.parent[c])
        store_block(tilts, c, parent * load_block(odds, design.attribute[c]))


@jit_inline
def sum_tilts(tilts: Floats, proportions: Floats, subgroup: int) -> Vector:
    """Return the normalizers of a block's class priors."""
    total = fill_block(0.0)
    for c in range(len(tilts)):
        total += load_block(tilts, c) * proportions[np.uint64(subgroup), c]
    return total


@jit_inline
def _sum_by_attribute(design: TiltDesign, by_profile: Floats, by_attribute: Floats) -> None:
    """Set ``by_attribute`` (K, L) to ``profiles.T @ by_profile``, which is overwritten."""
    for k in range(len(by_attribute)):
        store_block(by_attribute, k, fill_block(0.0))
    for c in range(len(by_profile) - 1, 0, -1):
        subtree_total = load_block(by_profile, c)
        add_to_block(by_attribute, design.attribute[c], subtree_total)
        add_to_block(by_profile, design.parent[c], subtree_total)


@jit_inline
def _reduce_lanes(lanes: Floats, out: Floats) -> None:
    """Set the matrix ``out`` to the sums of the (out.size, L) ``lanes``."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = sum_lanes(load_block(lanes, row * out.shape[1] + column))


@jit_inline
def _add_segment(design: TiltDesign, sums: Floats, by_profile: Floats, by_attribute: Floats) -> None:
    """Add the (C, L) ``sums`` to the totals, and set them to 0."""
    for c in range(len(sums)):
        total, ancestor = sum_lanes(load_block(sums, c)), c
        store_block(sums, c, fill_block(0.0))
        by_profile[c] += total
        while ancestor:
            by_attribute[design.attribute[ancestor]] += total
            ancestor = design.parent[ancestor]


@jit_kernel
def sum_class_priors(
    design: TiltDesign, n_segments: int, proportions: Floats, coefficient: Floats, cluster_effect: Floats
) -> tuple[Floats, Floats]:
    """Sum the rows' weighted priors under D draws of the `TiltParameters`.

    ``proportions`` is (D, V, G, C), for V variants that share each draw's tilts. Returns the (D, V, C) totals
    by profile, and the (D, V, n_segments, K) totals of masters.
    """
    (n_draws, n_variants, _, n_profiles), n_attributes = proportions.shape, coefficient.shape[2]
    by_profile = np.zeros((n_draws, n_variants, n_profiles))
    by_segment = np.zeros((n_draws, n_variants, n_segments, n_attributes))
    odds, tilts = allocate_blocks(n_attributes), allocate_blocks(n_profiles)
    sums, n_blocks = allocate_blocks(n_variants * n_profiles), len(design.subgroup)
    for draw in range(n_draws):
        parameters = TiltParameters(proportions[draw, 0], coefficient[draw], cluster_effect[draw])
        for block in range(n_blocks):
            compute_tilts(design, block, parameters, odds, tilts)
            subgroup, segment = design.subgroup[block], design.segment[block]
            for variant in range(n_variants):
                variant_weights, offset = proportions[draw, variant], variant * n_profiles
                scale = load_block(design.weights, block) / sum_tilts(tilts, variant_weights, subgroup)
                for c in range(n_profiles):
                    add_to_block(
                        sums,
                        offset + c,
                        load_block(tilts, c) * scale * variant_weights[np.uint64(subgroup), c],
                    )
                if block == n_blocks - 1 or design.segment[block + 1] != segment:
                    totals = by_profile[draw, variant], by_segment[draw, variant, segment]
                    _add_segment(design, sums[offset : offset + n_profiles], totals[0], totals[1])
    return by_profile, by_segment


@jit_helper
def differentiate_tilted_likelihood(
    design: TiltDesign, likelihood: Floats, parameters: TiltParameters, with_value: bool
) -> tuple[float, TiltParameters]:
    """Return sum_u weights[u] * log(prior[u] @ likelihood[u]), or 0 unless ``with_value``, and its gradient.

    ``likelihood`` is (B, C, L), and positive in the padding. The gradient needs only posteriors less priors.
    """
    (n_subgroups, n_profiles), (n_terms, n_attributes) = (
        parameters.proportions.shape,
        parameters.coefficient.shape,
    )
    n_clusters = len(parameters.cluster_effect)
    gradient = TiltParameters(
        np.empty((n_subgroups, n_profiles)),
        np.empty((n_terms, n_attributes)),
        np.zeros((n_clusters, n_attributes)),
    )
    odds, tilts = allocate_blocks(n_attributes), allocate_blocks(n_profiles)
    profile_sums, term_sums = (
        allocate_blocks(n_subgroups * n_profiles),
        allocate_blocks(n_terms * n_attributes),
    )
    ratios, value = allocate_blocks(1), 0.0
    for block in range(len(design.subgroup)):
        compute_tilts(design, block, parameters, odds, tilts)
        subgroup, offset = design.subgroup[block], block * n_profiles
        normalizer, marginal = fill_block(0.0), fill_block(0.0)
        for c in range(n_profiles):
            prior = load_block(tilts, c) * parameters.proportions[np.uint64(subgroup), c]
            store_block(tilts, c, prior)
            normalizer += prior
            marginal += prior * load_block(likelihood, offset + c)
        weights = load_block(design.weights, block)
        if with_value:
            store_block(ratios, 0, marginal / normalizer)
            for lane in range(0, BLOCK_WIDTH, SIMD_WIDTH):
                store_vector(ratios, lane, math.log(load_vector(ratios, lane)))
            value += sum_lanes(weights * load_block(ratios, 0))
        posterior_scale, prior_scale = weights / marginal, weights / normalizer
        for c in range(n_profiles):
            scale = load_block(likelihood, offset + c) * posterior_scale - prior_scale
            residual = load_block(tilts, c) * scale
            store_block(tilts, c, residual)
            add_to_block(profile_sums, subgroup * n_profiles + c, residual)
        _sum_by_attribute(design, tilts, odds)
        for k in range(n_attributes):
            d_eta = load_block(odds, k)
            for term in range(n_terms):
                terms = load_block(design.terms, block * n_terms + term)
                add_to_block(term_sums, term * n_attributes + k, terms * d_eta)
            for run in range(design.run_offsets[block], design.run_offsets[block + 1] if n_clusters else 0):
                total = sum_lanes(load_block(design.run_mask, run) * d_eta)
                gradient.cluster_effect[np.uint64(design.run_cluster[run]), k] += total
    _reduce_lanes(profile_sums, gradient.proportions)
    _reduce_lanes(term_sums, gradient.coefficient)
    return value, gradient
