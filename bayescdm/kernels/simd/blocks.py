"""Vectors of 32 float64, the rows of an array with that last axis.

They span several registers. That hides the latency of short dependent loops, and amortizes their indexing.
"""

from numba import types

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.simd.vectors import Vector, VectorType, define_broadcast, define_memory_access

BLOCK_WIDTH = 32
_BLOCK = VectorType(types.float64, BLOCK_WIDTH)

fill_block = define_broadcast(_BLOCK)
load_block, store_block = define_memory_access(_BLOCK, BLOCK_WIDTH)


@jit_inline
def add_to_block(array: Floats, row: int, vector: Vector) -> None:
    """Add ``vector`` to a row."""
    store_block(array, row, load_block(array, row) + vector)


@jit_helper
def allocate_blocks(n_rows: int) -> Floats:
    """Return (n_rows, BLOCK_WIDTH) zeros."""
    blocks: Floats = allocate_aligned(n_rows, BLOCK_WIDTH)
    for row in range(n_rows):
        store_block(blocks, row, fill_block(0.0))
    return blocks
