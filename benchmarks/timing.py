"""CPU timing."""

import resource
import time


def time_call(function):
    """Return the result of ``function()``, and the CPU seconds of this process and its awaited children."""
    start_time = _get_cpu_seconds()
    return function(), _get_cpu_seconds() - start_time


def measure_cpu_seconds(function) -> float:
    """Like `time_call`, but discard the result."""
    return time_call(function)[1]


def _get_cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
