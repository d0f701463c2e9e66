"""Wide vectors of float32, with one person in each lane, which are addressed through pointers."""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.intrinsics import define_intrinsic
from bayescdm.kernels.simd.vectors import (
    LANE_INDEX,
    VectorType,
    build_reduction,
    build_vector,
    define_broadcast,
)

# Four registers, over which the cost of loops and indexing is spread. Wider vectors would spill to memory.
N_LANES = 64 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 32
SUMS_PER_VECTOR = 4  # narrow accumulators keep the working set in the L1 cache

type VectorPointer = Any  # supports pointer[index], pointer[index] = vector and pointer + offset

_N_SUM_LANES = N_LANES // SUMS_PER_VECTOR


class _PointerType(types.Type):  # type: ignore[misc]
    pass


_VECTOR, _POINTER = VectorType(types.float32, N_LANES), _PointerType("Float32VectorPointer")
_LLVM_POINTER = _VECTOR.llvm_type.as_pointer()
register_model(_PointerType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_POINTER))

fill_lanes = define_broadcast(_VECTOR)


def allocate_vectors(*shape: int) -> Floats:
    """Return float32 zeros of shape (*shape, N_LANES), aligned to a cache line."""
    vectors = allocate_aligned(math.prod(shape), N_LANES, np.float32)
    vectors.fill(0)
    return np.reshape(vectors, (*shape, N_LANES))


type_callable(operator.add)(lambda _: lambda left, right: _POINTER if left == _POINTER else None)
type_callable(operator.getitem)(lambda _: lambda left, index: _VECTOR if left == _POINTER else None)
type_callable(operator.setitem)(lambda _: lambda left, index, value: types.none if left == _POINTER else None)


@lower_builtin(operator.add, _PointerType, types.Integer)  # type: ignore[untyped-decorator]
def _build_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [context.cast(builder, args[1], signature.args[1], types.intp)])


@lower_builtin(operator.getitem, _PointerType, types.Integer)  # type: ignore[untyped-decorator]
def _build_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_build_address(context, builder, signature, args), align=4)


@lower_builtin(operator.setitem, _PointerType, types.Integer, types.Any)  # type: ignore[untyped-decorator]
def _build_store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = build_vector(context, builder, _VECTOR, signature.args[2], args[2])
    builder.store(vector, _build_address(context, builder, signature, args), align=4)
    return context.get_dummy_value()


@define_intrinsic
def view_vectors(_: Any, array: Any) -> Any:
    """Return a pointer to the vectors of a contiguous float32 array, which the caller must keep alive."""
    if array.dtype != types.float32 or array.layout != "C":
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, _LLVM_POINTER)

    return _POINTER(array), generate_code


def _build_sum_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer = builder.bitcast(args[0], ir.VectorType(ir.FloatType(), _N_SUM_LANES).as_pointer())
    return _build_address(context, builder, signature, (pointer, args[1]))


@define_intrinsic
def add_to_sum(_: Any, sums: Any, index: Any, vector: Any) -> Any:
    """Add all lanes to the accumulator ``index`` of ``sums``. A vector holds ``SUMS_PER_VECTOR`` of them."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _build_sum_address(context, builder, signature, args)
        partial_sums = build_reduction(builder, "fadd", args[2], _N_SUM_LANES)
        builder.store(builder.fadd(builder.load(address, align=4), partial_sums), address, align=4)

    return types.none(_POINTER, index, _VECTOR), generate_code


@define_intrinsic
def read_sum(_: Any, sums: Any, index: Any) -> Any:
    """Return the value of an accumulator of `add_to_sum`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        partial_sums = builder.load(_build_sum_address(context, builder, signature, args), align=4)
        return builder.extract_element(build_reduction(builder, "fadd", partial_sums, 1), LANE_INDEX(0))

    return types.float32(_POINTER, index), generate_code
