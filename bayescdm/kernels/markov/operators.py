"""The transition matrices of T occasions, as operators on vectors of W profiles.

    P(b | a) is proportional to weights[t, a, b] * exp(terms[t] @ coefficient[t] @ b)
                                * product of loss_odds[t, k] over the attributes k that a has and b lacks

Profiles are indexed by their codes, and W is at least 8. One that does not exist has the weight 0.
If ``weights`` has one row for all a, the matrix is a Kronecker product between two diagonals. Its *low* three
attributes then form one dense factor, and each other attribute is a butterfly pass, so a step costs K * W.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.simd.float64 import SIMD_WIDTH, broadcast_scalar, load_vector, store_vector
from bayescdm.kernels.simd.vectors import Vector

FORWARD, BACKWARD = 0, 1  # ``vector @ matrix``, and ``matrix @ vector``

_MAX_LOG_ODDS = 60.0  # so that the odds of ten attributes have a finite product


class Transitions(NamedTuple):
    """The parameters of the chain, or D draws of them along a leading axis. It starts from profile 0."""

    weights: Floats  # (T, 1, W) or (T, W, W)
    loss_odds: Floats  # (T, K)
    coefficient: Floats  # (T, R, K)


class Operators(NamedTuple):
    """The factors of the unnormalized matrices that all persons share."""

    dense: Floats  # (T, 2, L, L) the factor of the low attributes, and its transpose
    loss_products: Floats  # (T, W) by the set of attributes that are lost
    column_weights: Floats  # (T, W)


@jit_helper
def select_draw(draws: Transitions, index: int) -> Transitions:
    """Return one draw."""
    return Transitions(draws.weights[index], draws.loss_odds[index], draws.coefficient[index])


@jit_helper
def create_operators(transitions: Transitions) -> Operators:
    """Factorize the matrices."""
    weights, loss_odds, _ = transitions
    n_occasions, n_rows, width = weights.shape
    size = max(n_rows, SIMD_WIDTH)
    dense, products = np.empty((n_occasions, 2, size, size)), np.ones((n_occasions, width))
    column_weights = np.ones((n_occasions, width))
    for t in range(n_occasions):
        for k in range(loss_odds.shape[1]):
            for c in range(1 << k):
                products[t, c + (1 << k)] = products[t, c] * loss_odds[t, k]
        for a in range(size):
            for b in range(size):
                entry = products[t, a & ~b] * (weights[t, a, b] if n_rows > 1 else 1.0)
                dense[t, FORWARD, a, b] = dense[t, BACKWARD, b, a] = entry
        for c in range(width if n_rows == 1 or t == 0 else 0):
            column_weights[t, c] = weights[t, 0, c]
    return Operators(dense, products, column_weights)


@jit_inline
def apply_operator(operators: Operators, t: int, direction: int, vector: Floats, out: Floats) -> None:
    """Set ``out`` to the product of ``vector`` and the matrix of occasion ``t``, without its diagonals."""
    size, width = operators.dense.shape[2], len(out)
    offset = (2 * t + direction) * size * size
    start = 0
    while start < width:
        column = 0
        while column < size:
            total = broadcast_scalar(0.0)
            for row in range(size):
                entries = load_vector(operators.dense, offset + row * size + column)
                total += entries * vector[np.uint64(start + row)]
            store_vector(out, start + column, total)
            column += SIMD_WIDTH
        start += size
    while size < width:
        odds = operators.loss_products[t, size]
        down, up = (odds, 1.0) if direction == FORWARD else (1.0, odds)
        c = 0
        while c < width:
            without, with_attribute = load_vector(out, c), load_vector(out, c + size)
            store_vector(out, c, without + with_attribute * down)
            store_vector(out, c + size, without * up + with_attribute)
            c += SIMD_WIDTH
            c += c & size
        size *= 2


@jit_inline
def compute_odds(terms: Floats, coefficient: Floats, k: int) -> float:
    """Return the factor by which (R,) ``terms`` raise the odds of attribute ``k``."""
    log_odds = 0.0
    for term in range(len(terms)):
        log_odds += terms[term] * coefficient[term, k]
    return math.exp(min(log_odds, _MAX_LOG_ODDS)) if len(terms) else 1.0


@jit_inline
def multiply_lanes(left: Floats, right: Floats, scale: float, out: Floats) -> Vector:
    """Set ``out = scale * left * right``, and return its lane sums."""
    lane_sums, c = broadcast_scalar(0.0), 0
    while c < len(out):
        product = load_vector(left, c) * load_vector(right, c) * scale
        store_vector(out, c, product)
        lane_sums += product
        c += SIMD_WIDTH
    return lane_sums
