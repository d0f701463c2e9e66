"""LLVM intrinsics: population count, borrowed references and indirect calls."""

from collections.abc import Callable
from typing import Any, cast

from numba import types
from numba.extending import intrinsic


def define_intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Apply Numba's ``intrinsic``, which has no type annotations."""
    return cast(Callable[..., Any], intrinsic(typer))


@define_intrinsic
def count_set_bits(_: Any, word: Any) -> Any:
    """Return the population count of an integer."""
    return word(word), lambda _, builder, __, args: builder.ctpop(*args)


@define_intrinsic
def borrow_arrays(_: Any, argument: Any) -> Any:
    """Return a kernel's argument with reference counting disabled for every array in it.

    The kernel's caller keeps the arrays alive. Numba otherwise updates an atomic reference count for every
    array of a tuple at each call that receives the tuple.
    """

    def clear_meminfo(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
        if isinstance(value_type, types.Array):
            field = context.data_model_manager[value_type].get_field_position("meminfo")
            return builder.insert_value(value, value.type.elements[field](None), field)
        if isinstance(value_type, types.BaseTuple):
            for field, field_type in enumerate(value_type):
                borrowed = clear_meminfo(context, builder, field_type, builder.extract_value(value, field))
                value = builder.insert_value(value, borrowed, field)
        return value

    return argument(argument), lambda context, builder, _, args: clear_meminfo(
        context, builder, argument, *args
    )


@define_intrinsic
def call_address(_: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    """Call the compiled function at ``address``. It must take these three argument types, and return None."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, argument_types = context.call_conv, signature.args[1:]
        function = builder.inttoptr(
            args[0], convention.get_function_type(types.none, argument_types).as_pointer()
        )
        status, _ = convention.call_function(builder, function, types.none, argument_types, args[1:])
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(address, first, second, third), generate
