"""The Numba type of a SIMD vector, and the operations that all element types and widths share.

Vectors have arithmetic operators, ``abs`` and ``math.sqrt``, and a scalar operand is broadcast. Code on them
reads like code for one lane.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from bayescdm.kernels.intrinsics import define_intrinsic

type Vector = Any

LANE_INDEX = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    """``n_lanes`` floating-point numbers of the Numba type ``element``."""

    def __init__(self, element: Any, n_lanes: int) -> None:
        self.element, self.n_lanes = element, n_lanes
        super().__init__(name=f"{element}x{n_lanes}")

    @property
    def llvm_type(self) -> Any:
        """The type of the vector in LLVM."""
        return ir.VectorType(
            ir.FloatType() if self.element == types.float32 else ir.DoubleType(), self.n_lanes
        )


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm_type))


def build_shuffle(builder: Any, vector: Any, lanes: Iterable[int]) -> Any:
    """Emit ``vector[lanes]``, where the index after the last lane selects 0."""
    indices = list(lanes)
    mask = ir.Constant(ir.VectorType(LANE_INDEX, len(indices)), indices)
    return builder.shuffle_vector(vector, ir.Constant(vector.type, None), mask)


def build_vector(context: Any, builder: Any, kind: VectorType, value_type: Any, value: Any) -> Any:
    """Emit ``value`` as a vector of type ``kind``, by broadcasting it if it is a scalar."""
    if value_type == kind:
        return value
    scalar = context.cast(builder, value, value_type, kind.element)
    vector = builder.insert_element(ir.Constant(kind.llvm_type, None), scalar, LANE_INDEX(0))
    return build_shuffle(builder, vector, [0] * kind.n_lanes)


def build_reduction(builder: Any, instruction: str, vector: Any, n_lanes: int) -> Any:
    """Combine the halves of ``vector`` until ``n_lanes`` remain."""
    while (half := vector.type.count // 2) >= n_lanes:
        halves = (build_shuffle(builder, vector, range(start, start + half)) for start in (0, half))
        vector = getattr(builder, instruction)(*halves)
    return vector


def define_broadcast(kind: VectorType) -> Callable[[Any], Vector]:
    """Define the function that returns a vector of type ``kind`` with its argument in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return build_vector(context, builder, kind, signature.args[0], args[0])

    return define_intrinsic(lambda _, scalar: (kind(scalar), generate_code))


def define_memory_access(kind: VectorType, stride: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Define ``load(array, index)`` and ``store(array, index, vector)``, at the offset ``stride * index``."""

    def build_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        offset = builder.mul(args[1], context.get_constant(types.intp, stride))
        return builder.bitcast(builder.gep(array.data, [offset]), kind.llvm_type.as_pointer())

    def generate_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(build_pointer(context, builder, signature, args), align=8)

    def generate_store(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], build_pointer(context, builder, signature, args), align=8)

    @define_intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        return kind(array, types.intp), generate_load

    @define_intrinsic
    def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
        return types.none(array, types.intp, vector), generate_store

    return load, store


def define_operation(function: Any, build: Callable[..., Any], n_operands: int) -> None:
    """Implement ``function`` on vectors as ``build(builder, *vectors)``."""

    def infer_type(*operands: Any) -> VectorType | None:
        kinds = {operand for operand in operands if isinstance(operand, VectorType)}
        return kinds.pop() if len(kinds) == 1 else None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, operands = signature.return_type, zip(signature.args, args, strict=True)
        return build(builder, *(build_vector(context, builder, kind, *operand) for operand in operands))

    if n_operands == 1:
        type_callable(function)(lambda _: lambda operand: infer_type(operand))
        lower_builtin(function, VectorType)(generate_code)
        return
    type_callable(function)(lambda _: lambda left, right: infer_type(left, right))
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *pair)(generate_code)


def _define_arithmetic(name: str, instruction: str) -> None:
    for function in getattr(operator, name), getattr(operator, f"i{name}"):
        define_operation(
            function, lambda builder, *pair: getattr(builder, instruction)(*pair, flags=["contract"]), 2
        )


def _call_llvm(builder: Any, name: str, vector: Any) -> Any:
    signature, suffix = ir.FunctionType(vector.type, [vector.type]), vector.type.element.intrinsic_name
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{vector.type.count}{suffix}"
    )
    return builder.call(function, [vector])


def _build_select(builder: Any, comparison: str, left: Any, right: Any) -> Any:
    """Emit ``left if left <comparison> right else right``. A NaN in ``right`` propagates."""
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def clip_below(bound: Any, vector: Vector) -> Vector:
    """Return max(bound, vector) in each lane. Like the next function, it exists only in kernels."""


def clip_above(bound: Any, vector: Vector) -> Vector:
    """Return min(bound, vector) in each lane."""


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_arithmetic(_name, _instruction)
define_operation(operator.neg, lambda builder, vector: builder.fneg(vector), 1)
define_operation(abs, lambda builder, vector: _call_llvm(builder, "fabs", vector), 1)
define_operation(math.sqrt, lambda builder, vector: _call_llvm(builder, "sqrt", vector), 1)
define_operation(clip_below, lambda builder, *pair: _build_select(builder, ">", *pair), 2)
define_operation(clip_above, lambda builder, *pair: _build_select(builder, "<", *pair), 2)


@define_intrinsic
def select_by_sign(_: Any, vector: Any, if_positive: Any, otherwise: Any) -> Any:
    """Return ``np.where(vector > 0, if_positive, otherwise)``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_positive = builder.fcmp_ordered(">", args[0], ir.Constant(vector.llvm_type, None))
        return builder.select(is_positive, *args[1:])

    return vector(vector, vector, vector), generate_code


@define_intrinsic
def split_exponent(_: Any, vector: Any) -> Any:
    """Return the mantissas in [1, 2) and the binary exponents of positive normal numbers."""
    limits = np.finfo(vector.element.name)
    integers = ir.VectorType(ir.IntType(limits.bits), vector.n_lanes)
    shift, bias = (ir.Constant(integers, [n] * vector.n_lanes) for n in (limits.nmant, limits.maxexp - 1))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], integers)
        exponent = builder.sub(builder.lshr(bits, shift), bias)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), vector.llvm_type)
        return context.make_tuple(
            builder, signature.return_type, [mantissa, builder.sitofp(exponent, vector.llvm_type)]
        )

    return types.UniTuple(vector, 2)(vector), generate_code


def _define_reduction(instruction: str) -> Callable[[Vector], float]:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.extract_element(build_reduction(builder, instruction, args[0], 1), LANE_INDEX(0))
        return context.cast(builder, result, signature.args[0].element, types.float64)

    return define_intrinsic(lambda _, vector: (types.float64(vector), generate_code))


sum_lanes, multiply_lanes = _define_reduction("fadd"), _define_reduction("fmul")
