"""``math.log`` and ``math.exp`` of float64 vectors, for which LLVM would call the scalar functions by lane.

Both are accurate to about 1e-14. Importing this module registers them.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.extending import overload

from bayescdm.kernels.intrinsics import define_intrinsic
from bayescdm.kernels.simd.float64 import FLOAT64_VECTOR, SIMD_WIDTH
from bayescdm.kernels.simd.vectors import Vector, clip_above, clip_below, split_exponent

MAX_EXPONENT = 700.0  # ``exp`` clips its argument to this magnitude, so that its result is a normal number

_LOG_2, _SQRT_2, _MANTISSA_BITS = math.log(2), math.sqrt(2), 52
# Adding this rounds a small number to an integer n, and leaves the biased exponent of 2 ** n in the low bits.
_ROUNDING_OFFSET = 1.5 * 2**_MANTISSA_BITS + 1023
_ATANH_SERIES = tuple(2 / n for n in range(15, 0, -2))
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(11, -1, -1))


def _register(function: Callable[[float], float]) -> Callable[[Any], None]:
    def register(implementation: Any) -> None:
        overload(function, jit_options={"forceinline": True, "_nrt": False}, strict=False)(
            lambda vector: implementation if vector == FLOAT64_VECTOR else None
        )

    return register


@define_intrinsic
def _shift_into_exponent(_: Any, vector: Any) -> Any:
    integers = ir.VectorType(ir.IntType(64), SIMD_WIDTH)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shift = ir.Constant(integers, [_MANTISSA_BITS] * SIMD_WIDTH)
        return builder.bitcast(builder.shl(builder.bitcast(args[0], integers), shift), vector.llvm_type)

    return vector(vector), generate_code


@_register(math.log)
def _compute_log(vector: Vector) -> Vector:
    """Sum the series of 2 atanh((m - sqrt 2) / (m + sqrt 2)), for the mantissa m of a positive number."""
    mantissa, exponent = split_exponent(vector)
    ratio = (mantissa - _SQRT_2) / (mantissa + _SQRT_2)
    square, series = ratio * ratio, vector - vector  # NaN unless the argument is finite
    for coefficient in _ATANH_SERIES:
        series = series * square + coefficient
    return ratio * series + (exponent + 0.5) * _LOG_2


@_register(math.exp)
def _compute_exp(vector: Vector) -> Vector:
    """Sum the Taylor series of exp(x - n log 2) for the nearest integer n, and multiply it by 2 ** n."""
    clipped = clip_below(-MAX_EXPONENT, clip_above(MAX_EXPONENT, vector))
    rounded = clipped * (1 / _LOG_2) + _ROUNDING_OFFSET
    remainder = clipped - (rounded - _ROUNDING_OFFSET) * _LOG_2
    series = remainder * _EXP_SERIES[0] + _EXP_SERIES[1]
    for coefficient in _EXP_SERIES[2:]:
        series = series * remainder + coefficient
    return series * _shift_into_exponent(rounded)
