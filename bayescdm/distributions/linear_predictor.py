"""Recognition of a multinomial logistic regression in a user's graph, for which the likelihood has a kernel.

A tensor with a row per person is *linear* if it equals ``design @ coefficients``, where the design is a
function of the data alone and the coefficients have no row per person.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.special import Softmax

from bayescdm.distributions.rows import match_row_lookup, unwrap_node

MAX_TERMS = 48  # with more, multiplying by a dense design costs more than the general graph


class LinearSoftmax(OpFromGraph):  # type: ignore[misc]
    """softmax(design @ coefficients). The type marks it for the likelihood."""


class _Linear(NamedTuple):
    design: TensorVariable  # (N, R)
    coefficients: TensorVariable  # (R, width), where a width of 1 broadcasts
    n_terms: int


class _NotLinearError(Exception):
    """The graph has an operation that is not known to keep it linear, or has too many terms."""


def is_linear_softmax(tensor: TensorVariable) -> bool:
    """Return whether `mark_linear_softmax` has marked ``tensor``."""
    return bool(tensor.owner) and isinstance(tensor.owner.op, LinearSoftmax)


def mark_linear_softmax(proportions: TensorVariable, n_persons: int) -> TensorVariable:
    """Return (N, C) ``proportions`` as a `LinearSoftmax` if they provably are one, or else unchanged."""
    node = unwrap_node(proportions)
    if proportions.ndim != 2 or not (node and isinstance(node.op, Softmax) and node.op.axis == (1,)):
        return proportions
    try:
        design, coefficients, _ = _decompose(node.inputs[0], n_persons)
    except _NotLinearError:
        return proportions
    inputs = [pt.dmatrix(), pt.dmatrix()]
    operation = LinearSoftmax(inputs, [pt.special.softmax(inputs[0] @ inputs[1], axis=1)], inline=False)
    return operation(design.astype("float64"), coefficients.astype("float64"))


def _create_linear(design: TensorVariable, coefficients: TensorVariable, n_terms: int) -> _Linear:
    if n_terms > MAX_TERMS:
        raise _NotLinearError
    return _Linear(design, coefficients, n_terms)


def _decompose(tensor: TensorVariable, n_persons: int) -> _Linear:
    """Decompose a matrix, or a vector as one column, whose first axis is the persons' or is broadcast."""
    if tensor.ndim > 2:
        raise _NotLinearError
    if tensor.type.broadcastable[0]:
        return _Linear(pt.ones((n_persons, 1)), pt.atleast_2d(tensor), 1)
    if not rvs_in_graph([tensor]):
        design = tensor if tensor.ndim == 2 else tensor[:, None]
        width = design.eval(mode=Mode("py", None)).shape[1]
        return _create_linear(design, pt.as_tensor(np.eye(width)), width)
    node = unwrap_node(tensor)
    assert node is not None  # it depends on a random variable
    operation = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    if isinstance(operation, Elemwise):
        return _decompose_elementwise(operation.scalar_op, node.inputs, n_persons)
    if isinstance(operation, DimShuffle) and tuple(operation.new_order) in ((0, "x"), (0,), (0, 1)):
        return _decompose(node.inputs[0], n_persons)
    if isinstance(operation, Dot):
        left = _decompose(node.inputs[0], n_persons)
        return left._replace(coefficients=left.coefficients @ node.inputs[1])
    if lookup := match_row_lookup(tensor):  # indicator terms
        rows, index = lookup
        n_rows = int(index.max()) + 1
        indicators = pt.eq(index[:, None], np.arange(n_rows))
        return _create_linear(indicators, rows[:n_rows] if rows.ndim == 2 else rows[:n_rows, None], n_rows)
    raise _NotLinearError


def _decompose_elementwise(
    operation: scalar.ScalarOp, inputs: list[TensorVariable], n_persons: int
) -> _Linear:
    if operation == scalar.true_div and inputs[1].type.broadcastable[0]:
        operation, inputs = scalar.mul, [inputs[0], 1 / inputs[1]]
    if operation not in (scalar.add, scalar.sub, scalar.neg, scalar.mul):
        raise _NotLinearError
    operands = [_decompose(operand, n_persons) for operand in inputs]
    if operation in (scalar.sub, scalar.neg):
        operands[-1] = operands[-1]._replace(coefficients=-operands[-1].coefficients)
    result, *others = operands
    for other in others:
        result = _multiply(result, other) if operation == scalar.mul else _add(result, other)
    return result


def _add(first: _Linear, second: _Linear) -> _Linear:
    zeros = pt.zeros_like(first.coefficients[:1] + second.coefficients[:1])  # broadcasts a width of 1
    return _create_linear(
        pt.concatenate([first.design, second.design], axis=1),
        pt.concatenate([first.coefficients + zeros, second.coefficients + zeros]),
        first.n_terms + second.n_terms,
    )


def _multiply(first: _Linear, second: _Linear) -> _Linear:
    """The product has a term for each pair of terms."""
    left, right = np.indices((first.n_terms, second.n_terms)).reshape(2, -1)
    return _create_linear(
        first.design[:, left] * second.design[:, right],
        first.coefficients[left] * second.coefficients[right],
        len(left),
    )
