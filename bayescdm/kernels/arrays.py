"""Array operations that run or compile faster than Numba's implementations of NumPy."""

from typing import Any

import numpy as np

from bayescdm.kernels.jit import jit_helper, jit_inline

_CACHE_LINE_BYTES = 64


@jit_helper
def allocate_aligned(n_rows: int, n_columns: int, dtype: Any = np.float64) -> Any:
    """Return an uninitialized matrix aligned to a cache line, so that no vector load spans two lines."""
    buffer = np.empty(n_rows * n_columns + _CACHE_LINE_BYTES, dtype)
    offset = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + n_rows * n_columns].reshape(n_rows, n_columns)


@jit_inline
def copy_vector(source: Any, target: Any) -> None:
    """Set ``target[: len(source)] = source``. Numba takes seconds to compile that statement's shape error."""
    for index in range(len(source)):
        target[index] = source[index]


@jit_inline
def add_scaled(source: Any, scale: Any, out: Any) -> None:
    """Set ``out += scale * source[: len(out)]`` without a temporary array."""
    for index in range(len(out)):
        out[index] += scale * source[index]


@jit_inline
def multiply_vectors(left: Any, right: Any, out: Any) -> None:
    """Set ``out = left * right`` without a temporary array."""
    for index in range(len(out)):
        out[index] = left[index] * right[index]


@jit_inline
def compute_dot(left: Any, right: Any) -> float:
    """Return ``left @ right[: len(left)]``, for vectors too short to amortize a BLAS call."""
    result = 0.0
    for index in range(len(left)):
        result += left[index] * right[index]
    return result
