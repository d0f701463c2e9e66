"""The distinct rows of a tensor that has a row per person."""

import numpy as np
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayescdm.arrays import Ints

_ROW_INDEX_LISTS = ((0,), (0, slice(None)))  # rows[index] and rows[index, :]


def unwrap_node(tensor: TensorVariable) -> Apply | None:
    """Return the node that computes ``tensor``, inside any ``pm.Deterministic``."""
    node = tensor.owner
    while node and isinstance(node.op, ViewOp):
        node = node.inputs[0].owner
    return node


def match_row_lookup(tensor: TensorVariable) -> tuple[TensorVariable, Ints] | None:
    """Return the operands of the graph ``rows[index]``, if the index is a constant vector."""
    node = unwrap_node(tensor)
    if node and isinstance(node.op, AdvancedSubtensor) and node.op.idx_list in _ROW_INDEX_LISTS:
        rows, index = node.inputs
        is_row_index = isinstance(index, Constant) and index.ndim == 1 and index.dtype != "bool"
        if is_row_index and index.data.min() >= 0:
            return rows, index.data.astype(np.int64)
    return None


def split_rows(tensor: TensorVariable, n_persons: int) -> tuple[TensorVariable, Ints]:
    """Split a vector, or a matrix with a row per person, into (U, width) rows and each person's row index."""
    if tensor.ndim == 1:
        return tensor[None], np.zeros(n_persons, np.int64)
    return match_row_lookup(tensor) or (tensor, np.arange(n_persons))
