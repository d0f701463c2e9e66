"""Numba implementations for PyTensor's back end."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from pytensor.graph import Op
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable

from bayescdm.arrays import Floats
from bayescdm.kernels.jit import compute_source_checksum


def jit_for_op[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that an Op calls. PyTensor caches it on disk as part of the Op."""
    return cast(Function, numba.njit(error_model="numpy", nogil=True)(function))


def create_implementation(op: Op, *_: Any, **__: Any) -> tuple[Any, int]:
    """Wrap ``op.kernel`` for PyTensor, with a cache version: its own key ignores the kernels' source."""
    kernel = op.kernel

    def call_kernel(*inputs: Any) -> Any:
        return kernel(*inputs)

    return numba_njit(call_kernel), compute_source_checksum(type(op).__module__)


class KernelRV(RandomVariable):  # type: ignore[misc]
    """A random variable whose ``kernel(rng, *parameters)`` returns one draw. Parameters are not batched."""

    dtype = "float64"

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> Floats:
        """Draw in Python mode. The last of ``arguments`` is the batch shape, or None."""
        *parameters, size = arguments
        # PyTensor pads each parameter with leading axes of length 1.
        unpadded = [p[(0,) * (p.ndim - ndim)] for p, ndim in zip(parameters, self.ndims_params, strict=True)]
        draws = np.array([self.kernel(rng, *unpadded) for _ in np.ndindex(size or ())])
        return draws.reshape(*(size or ()), *draws.shape[1:])


numba_core_rv_funcify.register(KernelRV, create_implementation)
