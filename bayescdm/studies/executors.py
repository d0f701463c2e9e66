"""Execution of jobs in this process, in a local process pool, on a Dask cluster or on any executor."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager

from bayescdm.errors import InputError, Option
from bayescdm.threads import count_available_cores

_MAX_WINDOWS_WORKERS = 61  # ProcessPoolExecutor rejects more
_WORKER_HINT = (
    "Worker processes require a module-level function, and a script that starts the study under "
    "`if __name__ == '__main__':`. In a notebook, pass ",
    Option("workers", 1),
    ".",
)


def run_jobs[Result](
    jobs: Sequence[Callable[[], Result]], workers: int | None, executor: Executor | str | None
) -> Generator[Result]:
    """Yield the jobs' results in order of completion. Closing the generator cancels the pending jobs."""
    n_workers = min(workers or count_available_cores(), len(jobs))
    if sys.platform == "win32":
        n_workers = min(n_workers, _MAX_WINDOWS_WORKERS)
    if not jobs or (executor is None and n_workers == 1):
        yield from (job() for job in jobs)
    elif isinstance(executor, Executor):
        yield from _submit_jobs(executor, jobs)
    else:
        with _open_process_pool(n_workers, jobs[0]) if executor is None else _open_dask(executor) as pool:
            yield from _submit_jobs(pool, jobs)


def _submit_jobs[Result](executor: Executor, jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    pending = {executor.submit(job) for job in jobs}
    try:
        for future in as_completed(pending):
            pending.remove(future)  # frees the result once the caller has saved it
            yield future.result()
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def _open_process_pool(n_workers: int, first_job: object) -> Iterator[Executor]:
    try:
        pickle.dumps(first_job)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(f"The function cannot be pickled for a worker ({error}). ", *_WORKER_HINT) from None
    try:
        # Forking a process that has threads can deadlock.
        with ProcessPoolExecutor(n_workers, multiprocessing.get_context("spawn"), _initialize_worker) as pool:
            yield pool
    except BrokenProcessPool:
        raise InputError(
            "A worker process terminated abruptly. If it ran out of memory, reduce ",
            Option("workers"),
            ". ",
            *_WORKER_HINT,
        ) from None


def _initialize_worker() -> None:
    """Make the worker exit on SIGINT, and when its parent is killed."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_wait_for_parent_exit, daemon=True).start()


def _wait_for_parent_exit() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


@contextmanager
def _open_dask(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client

        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except ImportError:
        raise InputError("A scheduler requires Dask. Install it with: pip install distributed") from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot connect to a Dask scheduler at {address!r} ({error}). Set ",
            Option("executor"),
            " to the address that the scheduler printed.",
        ) from None
    with client:
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]
