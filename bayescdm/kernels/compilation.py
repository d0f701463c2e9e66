"""Compilation of several kernels on two cores. Numba's compiler has a global lock, so it takes a process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any, override

from numba.core import event

from bayescdm.threads import count_available_cores

type Job = tuple[Any, tuple[Any, ...]]  # a kernel, and the Numba types of its arguments


def compile_kernels(jobs: Sequence[Job], cores: int | None) -> None:
    """Load or compile each kernel, from the first.

    If one is not cached, a worker process compiles them from the last, into the disk cache. The worker only
    saves time: whatever it has not finished, or cannot save, is compiled here.
    """
    with ExitStack() as stack:
        pending = [job for job in jobs if job[1] not in job[0].overloads]
        if len(pending) > 1 and min(cores or 2, count_available_cores()) > 1:
            stack.enter_context(event.install_listener("numba:compile", _WorkerStarter(pending, stack)))
        while pending:
            kernel, signature = pending.pop(0)
            kernel.compile(signature)


class _WorkerStarter(event.Listener):  # type: ignore[misc]
    """Starts the worker at the first compilation. Loading from the disk cache emits no event."""

    def __init__(self, pending: list[Job], stack: ExitStack) -> None:
        self._pending, self._stack, self._has_started = pending, stack, False

    @override
    def on_start(self, compilation: Any) -> None:
        if self._has_started or not self._pending:
            return
        self._has_started = True
        jobs = [(kernel.__module__, kernel.__name__, signature) for kernel, signature in self._pending[::-1]]
        with suppress(OSError):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            self._stack.callback(worker.wait)
            self._stack.callback(worker.kill)
            assert worker.stdin is not None
            with worker.stdin:
                pickle.dump(jobs, worker.stdin)

    @override
    def on_end(self, compilation: Any) -> None:
        pass


if __name__ == "__main__":
    for module_name, name, signature in pickle.load(sys.stdin.buffer):
        getattr(import_module(module_name), name).compile(signature)
