"""Weighted isotonic regression on the lattice of latent groups, by recursive partitioning.

A block of groups is split into those whose optimal probability exceeds the block's pooled proportion, and the
rest. The former are the upper set with the most successes in excess of that proportion. It is the source side
of a minimum cut, found by a maximum flow (Dinic) from the groups in excess to those in deficit.
"""

from typing import Any, NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.intrinsics import count_set_bits
from bayescdm.kernels.jit import jit_inline, jit_kernel

_UNVISITED = -1


class _Network(NamedTuple):
    """The lattice as a flow network. A set of a group's edges is a bit mask of their attributes.

    An edge has infinite capacity upward. Indices are unsigned, so Numba skips its test for negative ones.
    """

    neighbors: Ints  # (G, R)
    flow: Floats  # (G, R) into each group from its predecessors
    excess: Floats  # (G,), as are the rest
    edges: Ints  # within the group's block
    residual_edges: Ints  # outgoing, with capacity left
    admissible_edges: Ints  # incoming, on a shortest path from an excess
    level: Ints  # the length of that path
    queue: Ints
    path: Ints


@jit_inline
def _find_lowest_bit(mask: Any) -> Any:
    return np.uint64(count_set_bits((mask & -mask) - 1))


@jit_inline
def _assign_levels(network: _Network, members: Ints) -> int:
    """Search the residual graph breadth-first. Return how many groups it reaches, or 0 if no deficit.

    In that case, the groups that have a level are the source side of the minimum cut.
    """
    neighbors, _, excess, _, residual_edges, admissible_edges, level, queue, _ = network
    head = tail = 0
    for group in members:
        level[group], admissible_edges[group] = 0 if excess[group] > 0 else _UNVISITED, 0
        queue[tail] = group
        tail += excess[group] > 0
    has_deficit = False
    while head < tail:
        group = queue[head]
        head += 1
        has_deficit |= excess[group] < 0
        mask, next_level = residual_edges[group], level[group] + 1
        while mask:  # the body has no branch, since none could be predicted
            neighbor = neighbors[group, _find_lowest_bit(mask)]
            is_new = level[neighbor] == _UNVISITED
            queue[np.uint64(tail)] = neighbor
            tail += is_new
            level[neighbor] += is_new * (next_level - _UNVISITED)
            admissible_edges[neighbor] |= (level[neighbor] == next_level) * (mask & -mask)
            mask &= mask - 1
    return tail if has_deficit else 0


@jit_inline
def _augment_path(network: _Network, length: int) -> None:
    """Send the most flow from ``path[length]`` to ``path[0]``, over each group's first admissible edge."""
    _, flow, excess, _, residual_edges, admissible_edges, _, _, path = network
    bottleneck = min(excess[path[length]], -excess[path[0]])
    for index in range(length):
        if path[index] < path[index + 1]:
            bottleneck = min(
                bottleneck, flow[path[index + 1], _find_lowest_bit(admissible_edges[path[index]])]
            )
    excess[path[length]] -= bottleneck
    excess[path[0]] += bottleneck
    for index in range(length):
        target, source = path[index], path[index + 1]
        mask = admissible_edges[target]
        k, bit = _find_lowest_bit(mask), mask & -mask
        if source < target:
            flow[target, k] += bottleneck
            residual_edges[target] |= bit
        else:
            flow[source, k] -= bottleneck
            if flow[source, k] <= 0:
                residual_edges[source] &= ~bit
                admissible_edges[target] &= ~bit


@jit_inline
def _add_blocking_flow(network: _Network, n_reached: int) -> None:
    """Saturate every shortest path, by a depth-first search backward from each deficit."""
    neighbors, _, excess, _, _, admissible_edges, _, queue, path = network
    for sink in queue[:n_reached]:
        length, path[0] = 0, sink
        while excess[sink] < 0 and admissible_edges[sink]:
            group = path[length]
            if excess[group] > 0:
                _augment_path(network, length)
                length = 0
            elif admissible_edges[group]:
                length += 1
                path[length] = neighbors[group, _find_lowest_bit(admissible_edges[group])]
            else:
                length -= 1
                admissible_edges[path[length]] &= admissible_edges[path[length]] - 1


@jit_inline
def _reset_block(network: _Network, members: Ints, block: Ints, probability: Floats) -> bool:
    """Drop the edges that leave the block, and clear its flow. Return whether it is monotone."""
    neighbors, flow, _, edges, residual_edges, _, _, _, _ = network
    is_monotone = True
    for group in members:
        mask = edges[group]
        edges[group] = residual_edges[group] = 0
        while mask:
            k = _find_lowest_bit(mask)
            neighbor, flow[group, k] = neighbors[group, k], 0.0
            bit = (block[neighbor] == block[group]) * (mask & -mask)
            edges[group] |= bit
            residual_edges[group] |= (neighbor > group) * bit
            is_monotone &= (bit == 0) | (neighbor < group) | (probability[group] <= probability[neighbor])
            mask &= mask - 1
    return is_monotone


@jit_kernel
def fit_isotonic(predecessors: Ints, successors: Ints, counts: Floats, probability: Floats) -> None:
    """Replace the observed proportions in ``probability`` (G,) by their isotonic regression in each step.

    ``counts`` (G, 2) holds failures and successes. ``predecessors`` and ``successors`` (G, R) are as in
    ``StepLayout``, and the groups are in topological order.
    """
    n_groups, n_attributes = predecessors.shape
    signed, unsigned = np.empty((6, n_groups), np.int64), np.empty((3, n_groups + 1), np.uint32)
    neighbors, excess = np.empty((n_groups, n_attributes), np.uint32), np.empty(n_groups)
    edges, level = signed[0], signed[1]
    network = _Network(
        neighbors,
        np.empty((n_groups, n_attributes)),
        excess,
        edges,
        signed[2],
        signed[3],
        level,
        unsigned[0],
        unsigned[1],
    )
    # A block is order[start : stops[start]], and its members have block[group] == start.
    order, block, stops = unsigned[2], signed[4], signed[5]
    start = 0
    for index in range(n_groups):
        is_minimal, edges[index] = True, 0
        for k in range(n_attributes):
            is_minimal &= predecessors[index, k] < 0
            neighbors[index, k] = adjacent = max(predecessors[index, k], successors[index, k])
            edges[index] |= (adjacent >= 0) << k
        start = index if is_minimal else start
        order[index], block[index], stops[start] = index, start, index + 1

    start = 0
    while start < n_groups:
        members = order[start : stops[start]]
        if _reset_block(network, members, block, probability):
            start = stops[start]
            continue
        successes = n_trials = 0.0
        for group in members:
            successes += counts[group, 1]
            n_trials += counts[group, 0] + counts[group, 1]
        for group in members:
            excess[group] = counts[group, 1] - successes / n_trials * (counts[group, 0] + counts[group, 1])
        n_reached = 1
        while n_reached:
            n_reached = _assign_levels(network, members)
            _add_blocking_flow(network, n_reached)
        split = start
        for index in range(start, stops[start]):
            if level[order[index]] == _UNVISITED:
                order[split], order[index] = order[index], order[split]
                split += 1
        if start < split < stops[start]:
            for index in range(split, stops[start]):
                block[order[index]] = split
            stops[split], stops[start] = stops[start], split
        else:
            for group in members:
                probability[group] = successes / n_trials
            start = stops[start]

    for index in range(n_groups):  # rounding can leave adjacent blocks slightly out of order
        for k in range(n_attributes):
            if predecessors[index, k] >= 0:
                probability[index] = max(probability[index], probability[predecessors[index, k]])
