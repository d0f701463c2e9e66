"""Numba decorators with the options that all kernels share, and the key of their disk cache."""

import ast
import signal
import zlib
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, cast, override

import numba
from numba.core import event
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from bayescdm.progress import create_progress_bar

# Sums may be reassociated, so that they vectorize. Infinities and NaN keep their IEEE semantics.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "nsz", "reassoc"},
    "nogil": True,
    "no_cfunc_wrapper": True,
}
_IMPORT_ROOT = Path(__file__).parents[2]
_KERNEL_PREFIX = f"{__package__}."


def _get_source_path(module_name: str) -> Path:
    return _IMPORT_ROOT / f"{module_name.replace('.', '/')}.py"


@cache
def _read_source(module_name: str) -> str:
    return _get_source_path(module_name).read_text(encoding="utf-8")


@cache
def _find_imports(module_name: str) -> frozenset[str]:
    """Return the bayescdm modules, packages excluded, that ``module_name`` imports directly."""
    # Parsing whole files would slow every import. Two blank lines end the last block that has an import.
    head, keyword, tail = _read_source(module_name).rpartition("import ")
    names = set[str]()
    for node in ast.walk(ast.parse(head + keyword + tail.partition("\n\n\n")[0])):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), module_name.rpartition(".")[0])
            names.update([parent], (f"{parent}.{alias.name}" for alias in node.names))
    return frozenset(
        name for name in names if name.startswith("bayescdm.") and _get_source_path(name).is_file()
    )


def compute_source_checksum(module_name: str) -> int:
    """Return the CRC-32 of a bayescdm module's source and of the kernel modules that it imports.

    Imports are followed transitively. ``module_name`` is a dotted name, inside or outside ``kernels``.
    """
    visited, pending = set[str](), {module_name}
    while pending:
        visited |= pending
        pending = set[str]().union(*map(_find_imports, pending)) - visited
    names = sorted(name for name in visited if name == module_name or name.startswith(_KERNEL_PREFIX))
    return zlib.crc32("".join(map(_read_source, names)).encode())


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Defers Ctrl-C until a call has returned.

    Numba runs Python code to convert a result. An interrupt there raises ``SystemError``, or crashes.
    """

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Only the main thread receives signals, and a compilation must stay interruptible.
        # An embedding program's own handler reads as None, and could not be restored.
        if current_thread() is not main_thread() or not (self.overloads and signal.getsignal(signal.SIGINT)):
            return super().__call__(*args, **keywords)
        signals: list[int] = []
        handler = signal.signal(signal.SIGINT, lambda number, _: signals.append(number))
        try:
            return super().__call__(*args, **keywords)
        finally:
            signal.signal(signal.SIGINT, handler)
            if signals:
                signal.raise_signal(signal.SIGINT)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point on its first call and cache it on disk. It releases the GIL."""
    # Numba invalidates its cache only on edits to the function's own file, and would keep stale callees.
    function.__qualname__ += f"_{compute_source_checksum(function.__module__):08x}"
    kernel = numba.njit(cache=True, **_OPTIONS)(function)
    kernel.__class__ = _Kernel
    return cast(Function, kernel)


def jit_move[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache a kernel that others call by `get_address`, and so never optimize again."""
    function.__qualname__ += f"_{compute_source_checksum(function.__module__):08x}"
    return cast(Function, numba.njit(cache=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def get_address(move: Any, signature: tuple[Any, ...]) -> int:
    """Return the address of a `jit_move` that is compiled for these argument types, for ``call_address``."""
    result = move.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, without the Python wrapper, which is slow to compile."""
    return cast(Function, register_jitable(forceinline=False, **_OPTIONS)(function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a helper into hot loops. It has no reference counting, so cannot allocate or return arrays."""
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function))


def jit_template[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function at the Numba IR level, so that it is never compiled on its own.

    The callers of a higher-order function can be cached only in this way. For a short function that calls
    large ones, it also saves compile time, because LLVM optimizes all callees again for each compiled caller.
    """
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Shows progress while a kernel compiles. Loading from the disk cache emits no event."""

    def __init__(self) -> None:
        self._depth = 0
        self._bar: Any = None

    @override
    def on_start(self, compilation: Any) -> None:
        if not self._depth and str(compilation.data["dispatcher"].__module__).startswith(_KERNEL_PREFIX):
            name = compilation.data["dispatcher"].__name__.strip("_")
            self._bar = create_progress_bar(0, None, f"Compiling {name} for this machine")
            self._bar.bar_format = "{desc}: {n} functions, {elapsed}"
        self._depth += 1

    @override
    def on_end(self, compilation: Any) -> None:
        self._depth -= 1
        if self._bar is not None:
            self._bar.update()
            if not self._depth:
                self._bar.close()
                self._bar = None


event.register("numba:compile", _CompilationListener())
