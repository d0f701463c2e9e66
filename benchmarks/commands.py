"""Wall-clock seconds of whole processes on ECPE, and the speedup from using every core.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import bayescdm as cdm

FIT_COMMAND = "-m bayescdm fit --dataset ecpe --model dina --seed 1"
COMMANDS = {
    "import": "-c __import__('bayescdm')",
    "--help": "-m bayescdm --help",
    "fit": FIT_COMMAND,
    "fit --out": f"{FIT_COMMAND} --out fit --overwrite",
    "score": "-m bayescdm score fit/fit.nc responses.csv",
    "select": "-m bayescdm select --dataset ecpe --seed 1",
    "compare": "-m bayescdm compare --dataset ecpe --model dina --model gdina --seed 1",
    "study": "-m bayescdm study selection --where n_persons=1000 --replications 1 --out study",
}


def measure_wall_seconds(function, n_repeats: int) -> float:
    """Return the minimum over ``n_repeats`` calls."""
    durations = []
    for _ in range(n_repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def time_commands(data: cdm.Assessment, directory: str) -> None:
    def run_python(command: str, **keywords) -> None:
        arguments = [sys.executable, *command.split()]
        subprocess.run(arguments, cwd=directory, capture_output=True, check=True, **keywords)

    data.responses.to_csv(f"{directory}/responses.csv")
    for name, command in COMMANDS.items():
        n_repeats = 1 if name == "study" else 3  # a second run would resume the completed study
        print(f"{name:22}{measure_wall_seconds(partial(run_python, command), n_repeats):6.2f}", flush=True)
    empty_cache_environment = os.environ | {"NUMBA_CACHE_DIR": f"{directory}/cache"}
    seconds = measure_wall_seconds(partial(run_python, FIT_COMMAND, env=empty_cache_environment), 1)
    print(f"{'fit, first run':22}{seconds:6.2f}")


def time_parallel_calls(data: cdm.Assessment) -> None:
    calls = {
        "Gibbs": partial(cdm.GDINA(data).sample, progressbar=False),
        "partial mastery": partial(cdm.CAPDINA(data).sample, 200, progressbar=False),
        "find_mode": cdm.GDINA(cdm.datasets.fraction()).find_mode,
        "plan": lambda cores, **keywords: cdm.plan(data.q, [500], replications=20, workers=cores, **keywords),
    }
    for name, call in calls.items():
        parallel_seconds = measure_wall_seconds(partial(call, random_seed=1, cores=None), 2)
        serial_seconds = measure_wall_seconds(partial(call, random_seed=1, cores=1), 2)
        print(
            f"{name:22}{serial_seconds:6.2f} on one core, {parallel_seconds:.2f} on {os.cpu_count()}",
            flush=True,
        )


def main() -> None:
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    data = cdm.datasets.ecpe()
    with tempfile.TemporaryDirectory() as directory:
        time_commands(data, directory)
    time_parallel_calls(data)


if __name__ == "__main__":
    main()
