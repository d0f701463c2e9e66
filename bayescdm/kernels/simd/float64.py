"""Vectors of eight float64, which are loaded from and stored to contiguous arrays."""

from typing import Any

from llvmlite import ir
from numba import types

from bayescdm.kernels.intrinsics import define_intrinsic
from bayescdm.kernels.simd.vectors import (
    VectorType,
    build_shuffle,
    build_vector,
    define_broadcast,
    define_memory_access,
)

SIMD_WIDTH = 8
FLOAT64_VECTOR = VectorType(types.float64, SIMD_WIDTH)

broadcast_scalar = define_broadcast(FLOAT64_VECTOR)
load_vector, store_vector = define_memory_access(FLOAT64_VECTOR, 1)


@define_intrinsic
def extract_lane(_: Any, vector: Any, lane: Any) -> Any:
    """Return ``vector[lane]``."""
    return types.float64(vector, types.intp), lambda _, builder, __, args: builder.extract_element(*args)


@define_intrinsic
def append_lane(_: Any, vector: Any, scalar: Any) -> Any:
    """Return ``np.append(vector[1:], scalar)``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = build_shuffle(builder, args[0], range(1, SIMD_WIDTH + 1))
        return builder.insert_element(shifted, args[1], ir.IntType(32)(SIMD_WIDTH - 1))

    return vector(vector, types.float64), generate_code


def _build_mask(context: Any, builder: Any, comparison: str, left: Any, right: Any) -> Any:
    """Emit an integer with a bit for each lane in which ``left <comparison> right``."""
    mask = builder.bitcast(builder.fcmp_ordered(comparison, left, right), ir.IntType(SIMD_WIDTH))
    return builder.zext(mask, context.get_value_type(types.intp))


@define_intrinsic
def find_positive_lane(_: Any, vector: Any) -> Any:
    """Return the first lane with a positive value, or at least ``SIMD_WIDTH`` if there is none."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _build_mask(context, builder, ">", args[0], ir.Constant(vector.llvm_type, None))
        return builder.cttz(mask, ir.IntType(1)(0))

    return types.intp(vector), generate_code


@define_intrinsic
def draw_lane(_: Any, vector: Any, uniform: Any) -> Any:
    """Draw a lane with probability proportional to its value, by inverting the CDF at ``uniform``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        prefix_sums, quantile = args[0], build_vector(context, builder, vector, types.float64, args[1])
        for shift in (1, 2, 4):
            sources = [lane - shift if lane >= shift else SIMD_WIDTH for lane in range(SIMD_WIDTH)]
            prefix_sums = builder.fadd(prefix_sums, build_shuffle(builder, prefix_sums, sources))
        threshold = builder.fmul(build_shuffle(builder, prefix_sums, [SIMD_WIDTH - 1] * SIMD_WIDTH), quantile)
        return builder.ctpop(_build_mask(context, builder, "<", prefix_sums, threshold))

    return types.intp(vector, types.float64), generate_code
