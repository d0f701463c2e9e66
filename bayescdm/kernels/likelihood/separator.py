"""The likelihood over many profiles, factorized on a vertex separator of the Q-matrix's attribute graph.

The attributes are partitioned into A, B and the separator X, so that no step requires attributes of both A
and B. A pattern's likelihood is then the product of two *factors*, each over far fewer *cells* than profiles:

    L[i] = sum over a, b, x of prior[a, b, x] * first[i, a, x] * second[i, b, x]

The sums are exact. They are matrix products with x in the vector lanes, so x is split into (block, lane). A
factor has the layout (blocks, A or B, lanes), and a *grid* over all profiles (blocks, A, B, lanes).
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.kernels.arrays import add_scaled, allocate_aligned, compute_dot
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel
from bayescdm.kernels.likelihood.patterns import UNROLL, Patterns, encode_patterns
from bayescdm.kernels.likelihood.tables import compute_joint, propagate_node_counts, tabulate_nodes
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import sum_lanes
from bayescdm.kernels.steps.layout import aggregate_counts, gather_step_probabilities
from bayescdm.kernels.tolerances import TINY

_LANE_BITS = SIMD_WIDTH.bit_length() - 1
_MIN_CLASSES, _MIN_ENTRIES = 512, 2**18  # classes, and patterns times classes, that repay the compilation
_MAX_GRID_RATIO = 4  # grid entries per class
_DRAWS_PER_PASS = 16  # over the posteriors, which exceed the cache
_TILE_SIZE = 16  # patterns that share one pass over the prior; even


class Factor(NamedTuple):
    """The steps of one factor."""

    patterns: Patterns
    latent_group_index: Ints  # (cells, steps)


class Factorization(NamedTuple):
    """P patterns over C classes."""

    first: Factor
    second: Factor
    grid_index: Ints  # (C,)
    n_blocks: int


class Separator(NamedTuple):
    """A `Factorization` without its patterns."""

    steps: tuple[Ints, ...]  # of each factor
    latent_group_index: tuple[Ints, ...]
    grid_index: Ints
    n_blocks: int

    def encode_outcomes(self, outcomes: Ints) -> Factorization:
        """Encode the (P, S) ``outcomes``."""
        first, second = (
            Factor(encode_patterns(outcomes[:, steps]), index)
            for steps, index in zip(self.steps, self.latent_group_index, strict=True)
        )
        return Factorization(first, second, self.grid_index, self.n_blocks)

    def sum_posteriors(self, outcomes: Ints, probability: list[Floats], class_prior: list[Floats]) -> Floats:
        """Sum the (P, C) posteriors over draws of ``probability`` (G,) and ``class_prior`` (C,)."""
        factorization = self.encode_outcomes(outcomes)
        first, second = map(len, self.latent_group_index)
        grids = np.zeros((len(outcomes), first * second // (self.n_blocks * SIMD_WIDTH)))
        for start in range(0, len(probability), _DRAWS_PER_PASS):
            draws = slice(start, start + _DRAWS_PER_PASS)
            _add_posteriors(factorization, np.array(probability[draws]), np.array(class_prior[draws]), grids)
        return grids.take(self.grid_index, axis=1)


def find_separator(
    required: Bools, profiles: Bools, latent_group_index: Ints, n_patterns: int
) -> Separator | None:
    """Find the separator with the fewest cells by enumeration, or None if a plain pass is as fast.

    ``required`` is (S, K). The C classes have ``profiles`` (C, K) and ``latent_group_index`` (C, S).
    """
    n_classes, n_attributes = profiles.shape
    if n_classes < max(_MIN_CLASSES, _MIN_ENTRIES / max(n_patterns, 1), 2**n_attributes / _MAX_GRID_RATIO):
        return None
    bits, neighborhoods = 1 << np.arange(n_attributes), np.zeros(1, np.int64)  # of every A, as bit masks
    for neighbors in (required.T @ required) @ bits | bits:
        neighborhoods = np.append(neighborhoods, neighborhoods | neighbors)
    n_first = np.bitwise_count(np.arange(len(neighborhoods))).astype(int)
    n_second = n_attributes - np.maximum(np.bitwise_count(neighborhoods), n_first + _LANE_BITS)
    n_cells = 2.0 ** (n_attributes - n_first) + 2.0 ** (n_attributes - n_second)
    if n_cells[best := n_cells.argmin()] > n_classes / 2:
        return None
    first, second = np.flatnonzero(best & bits), np.flatnonzero(~neighborhoods[best] & bits)[: n_second[best]]
    lanes, blocks = np.split(np.setdiff1d(np.arange(n_attributes), [*first, *second]), [_LANE_BITS])

    def encode_cells(*attributes: Ints) -> Ints:
        order = np.concatenate([lanes, *attributes, blocks])
        return np.asarray(profiles[:, order] @ bits[: len(order)])

    # Steps within the separator balance the factors, which keeps both prefix trees small.
    is_first, is_shared = required[:, first].any(axis=1), ~required[:, [*first, *second]].any(axis=1)
    is_first |= is_shared & (is_shared.cumsum() <= len(required) // 2 - is_first.sum())
    steps, indices = (np.flatnonzero(is_first), np.flatnonzero(~is_first)), []
    for attributes, columns in zip((first, second), steps, strict=True):
        # A cell without a class has a prior of 0, so any class can stand for it.
        representatives = np.zeros(SIMD_WIDTH << len(attributes) + len(blocks), np.int64)
        representatives[encode_cells(attributes)] = np.arange(n_classes)
        indices.append(latent_group_index[np.ix_(representatives, columns)])
    return Separator(steps, tuple(indices), encode_cells(second, first), 1 << len(blocks))


class _Tile(NamedTuple):
    """One factor of ``_TILE_SIZE`` patterns."""

    node_table: Floats  # (tree nodes, cells)
    ones: Floats  # (cells,)
    likelihood: Floats  # (patterns, cells + padding)
    message: Floats  # the prior times the other factor, summed into this one's cells


@jit_inline
def _fill_zeros(array: Floats) -> None:
    for offset in range(0, array.size, SIMD_WIDTH):
        store_vector(array, offset, broadcast_scalar(0.0))


@jit_helper
def _allocate_tile(factor: Factor, probability: Floats) -> _Tile:
    n_cells = len(factor.latent_group_index)
    success_probability = gather_step_probabilities(probability, factor.latent_group_index)
    width = n_cells + SIMD_WIDTH  # rows that are a power of 2 apart would share their cache sets
    likelihood = allocate_aligned(_TILE_SIZE, width)
    _fill_zeros(likelihood)
    return _Tile(
        tabulate_nodes(factor.patterns, success_probability, 0, n_cells),
        np.ones(n_cells),
        likelihood,
        allocate_aligned(_TILE_SIZE, width),
    )


@jit_helper
def _allocate_grid(factorization: Factorization) -> Floats:
    """Return zeros of shape (blocks * A, B * lanes)."""
    first, second, _, n_blocks = factorization
    grid: Floats = allocate_aligned(
        len(first.latent_group_index) // SIMD_WIDTH, len(second.latent_group_index) // n_blocks
    )
    _fill_zeros(grid)
    return grid


@jit_helper
def _scatter_prior(factorization: Factorization, class_prior: Floats) -> Floats:
    grid = _allocate_grid(factorization)
    entries = grid.reshape(grid.size)
    for c in range(len(class_prior)):
        entries[np.uint64(factorization.grid_index[c])] = class_prior[c]
    return grid


@jit_inline
def _add_products(
    shape: tuple[int, int, int, int],
    left: Floats,
    left_strides: tuple[int, int, int],
    right: Floats,
    right_strides: tuple[int, int, int],
    out: Floats,
    out_strides: tuple[int, int],
) -> None:
    """Set ``out[block, i, j] += sum over k of left[block, i, k] * right[block, j, k]`` in each lane.

    ``shape`` bounds (block, i, j, k), with even bounds on i and j. Strides count array entries.
    """
    for block in range(shape[0]):
        for j in range(0, shape[2], 2):
            for i in range(0, shape[1], 2):
                left_offset = block * left_strides[0] + i * left_strides[1]
                right_offset = block * right_strides[0] + j * right_strides[1]
                top = block * out_strides[0] + i * out_strides[1] + j * SIMD_WIDTH
                bottom = top + out_strides[1]
                sum_00, sum_01 = load_vector(out, top), load_vector(out, top + SIMD_WIDTH)
                sum_10, sum_11 = load_vector(out, bottom), load_vector(out, bottom + SIMD_WIDTH)
                for _ in range(shape[3]):
                    left_0 = load_vector(left, left_offset)
                    left_1 = load_vector(left, left_offset + left_strides[1])
                    right_0 = load_vector(right, right_offset)
                    right_1 = load_vector(right, right_offset + right_strides[1])
                    sum_00, sum_01 = sum_00 + left_0 * right_0, sum_01 + left_0 * right_1
                    sum_10, sum_11 = sum_10 + left_1 * right_0, sum_11 + left_1 * right_1
                    left_offset += left_strides[2]
                    right_offset += right_strides[2]
                store_vector(out, top, sum_00)
                store_vector(out, top + SIMD_WIDTH, sum_01)
                store_vector(out, bottom, sum_10)
                store_vector(out, bottom + SIMD_WIDTH, sum_11)


@jit_inline
def _pass_message(source: _Tile, prior: Floats, target: _Tile, n_blocks: int) -> None:
    """Set ``target.message``, from a ``prior`` with the layout (blocks, target, source, lanes)."""
    source_size, target_size = len(source.ones) // n_blocks, len(target.ones) // n_blocks
    _fill_zeros(target.message)
    _add_products(
        (n_blocks, _TILE_SIZE, target_size // SIMD_WIDTH, source_size // SIMD_WIDTH),
        source.likelihood,
        (source_size, source.likelihood.shape[1], SIMD_WIDTH),
        prior,
        (prior.size // n_blocks, source_size, SIMD_WIDTH),
        target.message,
        (target_size, target.message.shape[1]),
    )


@jit_inline
def _evaluate_tile(
    factorization: Factorization, start: int, prior: Floats, first: _Tile, second: _Tile, out: Floats
) -> None:
    """Set ``out`` (P,) to log L for the patterns from ``start``.

    The tiles' likelihoods are scaled so that their product with ``prior`` is the posterior.
    """
    n_rows = min(_TILE_SIZE, len(out) - start)
    for row in range(n_rows):
        out[start + row] = 0.0
    for factor, tile in (factorization.first, first), (factorization.second, second):
        patterns, (node_table, ones, rows, _) = factor.patterns, tile
        for row in range(n_rows):
            out[start + row] += compute_joint(patterns, start + row, node_table, ones, rows[row])[1]
    _pass_message(second, prior, first, factorization.n_blocks)
    for row in range(n_rows):
        likelihood, message, lane_sums = first.likelihood[row], first.message[row], broadcast_scalar(0.0)
        for offset in range(0, len(message), SIMD_WIDTH):
            lane_sums = lane_sums + load_vector(likelihood, offset) * load_vector(message, offset)
        total = max(sum_lanes(lane_sums), TINY)
        out[start + row] += math.log(total)
        _scale_vector(likelihood, 1 / total)


@jit_inline
def _scale_vector(vector: Floats, scale: float) -> None:
    for offset in range(0, len(vector), SIMD_WIDTH):
        store_vector(vector, offset, load_vector(vector, offset) * broadcast_scalar(scale))


@jit_inline
def _add_node_counts(patterns: Patterns, start: int, tile: _Tile, node_counts: Floats) -> None:
    """Add the expected counts of the patterns from ``start`` to their terminal nodes."""
    (_, _, likelihood, message), width = tile, node_counts.shape[1]
    offsets, nodes = patterns.offsets, patterns.nodes
    for row in range(min(_TILE_SIZE, len(offsets) - 1 - start)):
        row_offset = row * likelihood.shape[1]
        for index in range(offsets[start + row], offsets[start + row + 1], UNROLL):
            terminals = (nodes[index], nodes[index + 1], nodes[index + 2], nodes[index + 3])
            for c in range(0, width, SIMD_WIDTH):
                counts = load_vector(likelihood, row_offset + c) * load_vector(message, row_offset + c)
                for terminal in range(UNROLL):
                    offset = terminals[terminal] * width + c
                    store_vector(node_counts, offset, load_vector(node_counts, offset) + counts)


@jit_helper
def run_factorized_e_step(
    factorization: Factorization, pattern_counts: Floats, probability: Floats, class_prior: Floats
) -> tuple[float, Floats, Floats]:
    """Return the log-likelihood, the latent groups' (G, 2) outcome counts and the (C,) class counts."""
    factors, n_blocks = (factorization.first, factorization.second), factorization.n_blocks
    first, second = _allocate_tile(factors[0], probability), _allocate_tile(factors[1], probability)
    first_size, second_size = len(first.ones) // n_blocks, len(second.ones) // n_blocks
    prior, gradient = _scatter_prior(factorization, class_prior), _allocate_grid(factorization)
    transposed_prior, block_size = _allocate_grid(factorization), prior.size // n_blocks
    for block_offset in range(0, prior.size, block_size):
        for a in range(0, first_size, SIMD_WIDTH):
            for b in range(0, second_size, SIMD_WIDTH):
                entry = load_vector(prior, block_offset + a * second_size // SIMD_WIDTH + b)
                store_vector(transposed_prior, block_offset + b * first_size // SIMD_WIDTH + a, entry)
    node_counts = (
        allocate_aligned(len(first.node_table), len(first.ones)),
        allocate_aligned(len(second.node_table), len(second.ones)),
    )
    for counts in node_counts:
        _fill_zeros(counts)

    log_likelihoods = np.empty(len(pattern_counts))
    for start in range(0, len(pattern_counts), _TILE_SIZE):
        _evaluate_tile(factorization, start, prior, first, second, log_likelihoods)
        n_rows = min(_TILE_SIZE, len(pattern_counts) - start)
        for row in range(n_rows):
            if pattern_counts[start + row] != 1:
                _scale_vector(first.likelihood[row], pattern_counts[start + row])
        _pass_message(first, transposed_prior, second, n_blocks)
        _add_products(
            (n_blocks, first_size // SIMD_WIDTH, second_size // SIMD_WIDTH, n_rows),
            first.likelihood,
            (first_size, SIMD_WIDTH, first.likelihood.shape[1]),
            second.likelihood,
            (second_size, SIMD_WIDTH, second.likelihood.shape[1]),
            gradient,
            (block_size, second_size),
        )
        _add_node_counts(factors[0].patterns, start, first, node_counts[0])
        _add_node_counts(factors[1].patterns, start, second, node_counts[1])

    group_counts, class_counts = np.zeros((len(probability), 2)), np.empty(len(class_prior))
    for side in range(2):
        patterns, index = factors[side]
        outcome_counts = propagate_node_counts(patterns, node_counts[side], index.shape[1])
        counts = aggregate_counts(outcome_counts, index, len(probability))
        add_scaled(counts.reshape(counts.size), 1.0, group_counts.reshape(counts.size))
    entries = gradient.reshape(gradient.size)
    for c in range(len(class_prior)):
        class_counts[c] = class_prior[c] * entries[np.uint64(factorization.grid_index[c])]
    return compute_dot(pattern_counts, log_likelihoods), group_counts, class_counts


@jit_kernel
def compute_factorized_log_likelihoods(
    factorization: Factorization, probability: Floats, class_prior: Floats
) -> Floats:
    """Return log L of each pattern, shape (P,), from the latent groups' ``probability`` (G,)."""
    first = _allocate_tile(factorization.first, probability)
    second = _allocate_tile(factorization.second, probability)
    prior = _scatter_prior(factorization, class_prior)
    log_likelihoods = np.empty(len(factorization.first.patterns.prior_index))
    for start in range(0, len(log_likelihoods), _TILE_SIZE):
        _evaluate_tile(factorization, start, prior, first, second, log_likelihoods)
    return log_likelihoods


@jit_inline
def _interleave_draw(source: Floats, offset: int, length: int, draw: int, row: int, out: Floats) -> None:
    """Copy ``length`` entries from ``source.flat[offset]`` to ``out[row, :, draw]``."""
    _, n_vectors, n_draws, _ = out.shape
    for vector in range(length // SIMD_WIDTH):
        out_offset = ((row * n_vectors + vector) * n_draws + draw) * SIMD_WIDTH
        store_vector(out, out_offset, load_vector(source, offset + vector * SIMD_WIDTH))


@jit_helper
def _allocate_draws(n_rows: int, n_entries: int, n_draws: int) -> Floats:
    buffer: Floats = allocate_aligned(n_rows, n_entries * n_draws)
    return buffer.reshape(n_rows, n_entries // SIMD_WIDTH, n_draws, SIMD_WIDTH)


@jit_kernel
def _add_posteriors(
    factorization: Factorization, probability: Floats, class_prior: Floats, out: Floats
) -> None:
    """Add each pattern's posteriors under D draws to its grid in ``out`` (P, 2 ** K).

    ``probability`` is (D, G) and ``class_prior`` is (D, C). The draws share one pass over ``out``.
    """
    (n_patterns, grid_size), n_draws, n_blocks = out.shape, len(probability), factorization.n_blocks
    n_first = len(factorization.first.latent_group_index)
    n_second = len(factorization.second.latent_group_index)
    firsts, seconds = (
        _allocate_draws(n_patterns, n_first, n_draws),
        _allocate_draws(n_patterns, n_second, n_draws),
    )
    priors, log_likelihoods = _allocate_draws(1, grid_size, n_draws), np.empty(n_patterns)
    for draw in range(n_draws):
        first = _allocate_tile(factorization.first, probability[draw])
        second = _allocate_tile(factorization.second, probability[draw])
        prior = _scatter_prior(factorization, class_prior[draw])
        _interleave_draw(prior, 0, grid_size, draw, 0, priors)
        for start in range(0, n_patterns, _TILE_SIZE):
            _evaluate_tile(factorization, start, prior, first, second, log_likelihoods)
            for row in range(min(_TILE_SIZE, n_patterns - start)):
                for source, target in (first.likelihood, firsts), (second.likelihood, seconds):
                    width = source.shape[1]
                    _interleave_draw(source, row * width, width - SIMD_WIDTH, draw, start + row, target)

    stride, n_a, n_b = n_draws * SIMD_WIDTH, firsts.shape[1] // n_blocks, seconds.shape[1] // n_blocks
    for block in range(n_blocks):
        for start in range(0, n_patterns, _TILE_SIZE // 2):
            for a in range(block * n_a, (block + 1) * n_a):
                for i in range(start, min(start + _TILE_SIZE // 2, n_patterns)):
                    first_offset = (i * firsts.shape[1] + a) * stride
                    for b in range(n_b):
                        second_offset = (i * seconds.shape[1] + block * n_b + b) * stride
                        prior_offset, total = (a * n_b + b) * stride, broadcast_scalar(0.0)
                        for d in range(0, stride, SIMD_WIDTH):
                            likelihood = load_vector(firsts, first_offset + d) * load_vector(
                                seconds, second_offset + d
                            )
                            total = total + likelihood * load_vector(priors, prior_offset + d)
                        offset = i * grid_size + (a * n_b + b) * SIMD_WIDTH
                        store_vector(out, offset, load_vector(out, offset) + total)
