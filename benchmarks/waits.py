"""The longest waits, as speedups over another installed version.

    python -m benchmarks.waits OLD_PYTHON [JOB ...] [--data DIRECTORY]

Each figure is the median over seeds of one process's CPU seconds, except for ``first-run``, which is wall
time. A run that does not converge, or that exceeds the timeout, counts as infinitely long.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import jobs
from benchmarks.timing import time_call

ENVIRONMENT = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def measure_seconds(python: str, job: str, seed: int, arguments: argparse.Namespace) -> float:
    command = [python, jobs.__file__, job, str(seed), str(arguments.data.resolve())]
    with tempfile.TemporaryDirectory() as directory:
        caches = {"NUMBA_CACHE_DIR": directory, "PYTENSOR_FLAGS": f"base_compiledir={directory}"}
        environment = ENVIRONMENT | (caches if job.startswith("first") else {})
        start_time = time.perf_counter()
        try:
            output, cpu_seconds = time_call(
                lambda: subprocess.check_output(command, env=environment, timeout=arguments.timeout)
            )
        except subprocess.SubprocessError:
            return math.inf
        if job == "first-run":
            return time.perf_counter() - start_time
    return cpu_seconds if job in jobs.PROCESS_JOBS else float(output.split()[-1])


def main() -> None:
    names = [*jobs.PROCESS_JOBS, *jobs.CALL_JOBS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old_python", help="the interpreter of an environment with the other version")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(names))
    parser.add_argument("--data", type=Path, default=Path("data"), help="has the timss07 and mcmi files")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=1200, help="wall seconds per run")
    arguments = parser.parse_intermixed_args()
    print(f"{'job':22}{'old':>9}{'new':>9}{'speedup':>9}")
    for job in arguments.jobs or names:
        seeds = range(1, arguments.seeds + 1)
        if job == "nuts":  # fills the caches
            for python in arguments.old_python, sys.executable:
                measure_seconds(python, job, 0, arguments)
        old, new = (
            statistics.median(measure_seconds(python, job, seed, arguments) for seed in seeds)
            for python in (arguments.old_python, sys.executable)
        )
        print(f"{job:22}{old:9.1f}{new:9.1f}{old / new:9.1f}", flush=True)


if __name__ == "__main__":
    main()
