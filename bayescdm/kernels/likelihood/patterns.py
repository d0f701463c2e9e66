"""Response patterns encoded as paths in prefix trees.

The steps are partitioned into chunks. Within a chunk, the observed outcomes form a prefix tree, in which a
node extends its parent by one step's success or failure. A pattern ends at one node in each chunk where it
has an observed outcome, so its likelihood is the product of the likelihoods of a few nodes.
"""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_kernel

UNROLL = 4  # nodes multiplied per loop; a pattern is padded to a multiple with the root, of likelihood 1
_MAX_NODES = 768  # per chunk, so that the node likelihoods stay in cache
_MAX_DEPTH = 12  # observed steps per chunk, so that a product of UNROLL nodes cannot underflow
_NODE_COST = 3  # a tree node is written, cleared and read, whereas an entry of ``nodes`` is only read


class Patterns(NamedTuple):
    """P response patterns as paths in a prefix tree whose root is node 0."""

    parent: Ints  # (tree nodes,)
    factor: Ints  # (tree nodes,) 2 * step + outcome
    offsets: Ints  # (P + 1,) the start of each pattern in ``nodes``
    nodes: Ints  # the terminal nodes of the patterns
    prior_index: Ints  # (P,) int64, each pattern's row of ``class_priors``


class Responses(NamedTuple):
    """N persons, merged into P distinct pairs of outcomes and prior index."""

    patterns: Patterns
    pattern_counts: Floats  # (P,) the number of persons, or the sum of their sampling weights
    pattern_index: Ints  # (N,) each person's pattern
    outcomes: Ints  # (P, S)


def find_distinct_rows(matrix: Ints) -> tuple[Ints, Ints]:
    """Return the first index of each distinct row of ``matrix``, and the inverse map, as ``np.unique``."""
    matrix = np.ascontiguousarray(matrix)
    keys = matrix.view(np.dtype((np.void, matrix.shape[1] * matrix.itemsize))).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def merge_responses(outcomes: Ints, prior_index: Ints, sampling_weights: Floats | None = None) -> Responses:
    """Merge the persons with equal ``outcomes`` (N, S) and ``prior_index`` (N,), and encode the patterns.

    Patterns are sorted by the bytes of their outcomes, then by prior index.
    """
    keys = find_distinct_rows(outcomes)[1] * (int(prior_index.max(initial=0)) + 1) + prior_index
    _, first_index, pattern_index = np.unique(keys, return_index=True, return_inverse=True)
    pattern_counts = np.bincount(pattern_index, sampling_weights, len(first_index)).astype(np.float64)
    distinct_outcomes = outcomes[first_index]
    patterns = encode_patterns(distinct_outcomes, prior_index[first_index])
    return Responses(patterns, pattern_counts, pattern_index, distinct_outcomes)


def encode_patterns(outcomes: Ints, prior_index: Ints | None = None) -> Patterns:
    """Encode ``outcomes`` (P, S) with the chunk size that minimizes the cost of a likelihood pass.

    ``prior_index`` (P,) defaults to zeros.
    """
    step_outcomes = np.array(outcomes.T, dtype=np.int8, order="C")
    prior_rows = np.full(len(outcomes), 0 if prior_index is None else prior_index, np.int64)
    candidates = (_build_prefix_tree(step_outcomes, prior_rows, ratio) for ratio in (4, 12, 32))
    return min(candidates, key=lambda patterns: len(patterns.nodes) + _NODE_COST * len(patterns.parent))


@jit_kernel
def _build_prefix_tree(outcomes: Ints, prior_index: Ints, min_patterns_per_node: int) -> Patterns:
    """Encode ``outcomes`` (S, P), closing a chunk when it has fewer than ``min_patterns_per_node``."""
    n_steps, n_patterns = outcomes.shape
    parent, factor = [0], [0]
    terminal_patterns, terminal_nodes = [np.int32(0)][:0], [np.int32(0)][:0]
    current_node = np.zeros(n_patterns, np.int64)  # relative to chunk_offset
    depth = np.zeros(n_patterns, np.int64)
    child = np.zeros((3 * _MAX_NODES + 3, 2), np.int64)
    n_terminals = np.zeros(n_patterns, np.int64)
    chunk_offset = n_active = max_depth = 0
    for step in range(n_steps):
        child[:] = 0
        for i in range(n_patterns):
            outcome, node = outcomes[step, i], current_node[i]
            if outcome >= 0:
                if child[node, outcome] == 0:
                    child[node, outcome] = len(parent) - chunk_offset
                    parent.append(chunk_offset + node if node else 0)
                    factor.append(2 * step + outcome)
                current_node[i] = child[node, outcome]
                n_active += node == 0
                depth[i] += 1
                max_depth = max(max_depth, depth[i])
        n_nodes = len(parent) - 1 - chunk_offset
        is_full = n_nodes > max(8, min(_MAX_NODES, n_active // min_patterns_per_node))
        if is_full or max_depth == _MAX_DEPTH or step == n_steps - 1:
            for i in range(n_patterns):
                if current_node[i]:
                    terminal_patterns.append(np.int32(i))
                    terminal_nodes.append(np.int32(chunk_offset + current_node[i]))
                    n_terminals[i] += 1
                current_node[i] = depth[i] = 0
            chunk_offset += n_nodes
            n_active = max_depth = 0

    offsets = np.zeros(n_patterns + 1, np.int64)
    for i in range(n_patterns):
        offsets[i + 1] = offsets[i] + max(1, -(-n_terminals[i] // UNROLL)) * UNROLL
    nodes = np.zeros(offsets[-1], np.int32)
    for index in range(len(terminal_nodes)):
        pattern = terminal_patterns[index]
        n_terminals[pattern] -= 1
        nodes[offsets[pattern] + n_terminals[pattern]] = terminal_nodes[index]
    return Patterns(np.array(parent), np.array(factor), offsets, nodes, prior_index)
