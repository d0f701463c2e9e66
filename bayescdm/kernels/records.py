"""LLVM intrinsics that store a tuple in an array, so that a kernel can take any number of tuples."""

from typing import Any

from numba import types

from bayescdm.kernels.intrinsics import define_intrinsic


def _build_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    words = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.bitcast(words.data, context.get_value_type(signature.args[1]).as_pointer())


@define_intrinsic
def count_words(_: Any, record: Any) -> Any:
    """Return the number of 64-bit words that `store_record` writes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.intp, -(-context.get_abi_sizeof(args[0].type) // 8))

    return types.intp(record), generate_code


@define_intrinsic
def store_record(_: Any, words: Any, record: Any) -> Any:
    """Write a tuple to the int64 vector ``words``. Its arrays must be borrowed."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], _build_pointer(context, builder, signature, args))

    return types.none(words, record), generate_code


@define_intrinsic
def load_record(_: Any, words: Any, like: Any) -> Any:
    """Read what `store_record` wrote, which must have the type of ``like``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_build_pointer(context, builder, signature, args))

    return like(words, like), generate_code
