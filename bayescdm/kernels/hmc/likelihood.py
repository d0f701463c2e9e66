"""The log-likelihood of a block of persons at given probits, and its gradient.

P(success at a step) = sum over its terms of coefficient * product of Phi(probit)
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.jit import jit_inline
from bayescdm.kernels.simd.float32 import VectorPointer, add_to_sum, fill_lanes
from bayescdm.kernels.simd.vectors import (
    Vector,
    clip_above,
    clip_below,
    multiply_lanes,
    select_by_sign,
    split_exponent,
    sum_lanes,
)

_MIN_LIKELIHOOD = 1e-7  # a smaller float32 likelihood is rounding error
_MAX_PROBIT = 4.9  # Phi is within 5e-7 of its limit, and larger values produce denormal products
_D1, _D2, _D3 = 0.0498673470, 0.0211410061, 0.0032776263
_D4, _D5, _D6 = 0.0000380036, 0.0000488906, 0.0000053830


class PolynomialTerms(NamedTuple):
    """M distinct products of masteries, of which product 0 is the constant 1, and T terms that use them.

    The indices are uint32, for which Numba omits the check for negative indices.
    """

    parent: Ints  # (M,) product m is product parent[m] times the mastery of attribute[m]
    attribute: Ints  # (M,)
    offsets: Ints  # (S + 1,) the index of each step's first term, which is its constant
    product: Ints  # (T,)
    entry_offsets: Ints  # (T + 1,) a term's coefficient is the sum over its E entries in the next two
    latent_group: Ints  # (E,) an entry is sign * probability[latent_group]
    sign: Floats  # (E,)


@jit_inline
def approximate_normal_cdf(x: Vector) -> tuple[Vector, Vector]:
    """Return Phi(x) to 1e-6, and its derivative, without exp (Abramowitz and Stegun, 26.2.19)."""
    t = clip_above(_MAX_PROBIT, abs(x))
    base = 1 / (1 + t * (_D1 + t * (_D2 + t * (_D3 + t * (_D4 + t * (_D5 + t * _D6))))))
    derivative = _D1 + t * (2 * _D2 + t * (3 * _D3 + t * (4 * _D4 + t * (5 * _D5 + t * (6 * _D6)))))
    tail = base * base
    tail *= tail
    tail *= tail
    tail *= tail * 0.5
    return select_by_sign(x, 1 - tail, tail), 16 * derivative * base * tail


@jit_inline
def compute_step_likelihood(
    terms: PolynomialTerms, coefficients: Floats, products: VectorPointer, step: int, sign: Vector
) -> Vector:
    """Return the probability of a success where ``sign`` is 1, of a failure where it is -1, or else 1 / 2."""
    # The last term is outside the loop, since it is DINA's only nonconstant one.
    first, last = terms.offsets[step], np.uint64(terms.offsets[step + 1] - 1)
    excess = coefficients[last] * products[terms.product[last]] + (coefficients[first] - 0.5)
    for term in range(first + 1, terms.offsets[step + 1] - 1):
        excess += coefficients[term] * products[terms.product[term]]
    return clip_below(_MIN_LIKELIHOOD, 0.5 + sign * excess)


@jit_inline
def differentiate_likelihood(
    terms: PolynomialTerms,
    coefficients: Floats,
    steps: Ints,
    signs: VectorPointer,
    mastery: VectorPointer,
    d_mastery: VectorPointer,
    d_coefficients: VectorPointer,
    products: VectorPointer,
    with_density: bool,
) -> float:
    """Add the gradient to ``d_mastery`` (K,) and the T sums ``d_coefficients``; return the log-likelihood.

    ``steps`` are those at which a person has an outcome. ``signs`` (S,) is 1 for a success, -1 for a failure
    and 0 otherwise. ``products`` (2 M,) is overwritten. The result is 0 unless ``with_density`` is true.
    """
    n_products = len(terms.parent)
    d_products, products[0], products[n_products] = products + n_products, 1, 0
    for index in range(1, n_products):
        products[index], d_products[index] = (
            products[terms.parent[index]] * mastery[terms.attribute[index]],
            0,
        )

    mantissa, total_exponent = fill_lanes(1), fill_lanes(0)  # of the likelihood, which would underflow
    for index in range(len(steps)):
        step = steps[index]
        first, last = terms.offsets[step], terms.offsets[step + 1] - 1
        slope, row = coefficients[np.uint64(last)], terms.product[np.uint64(last)]
        likelihood = compute_step_likelihood(terms, coefficients, products, step, signs[step])
        score = signs[step] / likelihood
        add_to_sum(d_coefficients, first, score)
        add_to_sum(d_coefficients, last, score * products[row])
        d_products[row] += score * slope
        for term in range(first + 1, last):
            add_to_sum(d_coefficients, term, score * products[terms.product[term]])
            d_products[terms.product[term]] += score * coefficients[term]
        if with_density:
            mantissa, exponent = split_exponent(mantissa * likelihood)
            total_exponent += exponent

    for index in range(n_products - 1, 0, -1):
        parent, k = terms.parent[index], terms.attribute[index]
        d_mastery[k] += d_products[index] * products[parent]
        d_products[parent] += d_products[index] * mastery[k]
    return compute_log_product(mantissa, total_exponent) if with_density else 0.0


@jit_inline
def compute_log_product(mantissa: Vector, exponent: Vector) -> float:
    """Return the logarithm of the product over lanes of ``mantissa * 2 ** exponent``."""
    return math.log(multiply_lanes(mantissa)) + math.log(2) * sum_lanes(exponent)
