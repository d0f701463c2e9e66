"""Thread-level parallelism. Kernels release the GIL, so threads suffice."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def count_available_cores() -> int:
    """Count the cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threads[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], cores: int | None = None
) -> list[Result]:
    """Apply ``function`` to each job on up to ``cores`` threads, and return the results in order."""
    jobs = list(jobs)
    n_threads = min(len(jobs), cores or count_available_cores())
    if n_threads <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(n_threads) as executor:
        return list(executor.map(function, jobs))
