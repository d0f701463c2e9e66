"""Time and memory as functions of the number of persons.

    python -m benchmarks.scale [JOB ...]

Each job runs in a separate process, which isolates its peak memory. Times are CPU seconds.
"""

import resource
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import bayescdm as cdm
from benchmarks.datasets import build_q_matrix, simulate_booklets, simulate_data
from benchmarks.timing import measure_cpu_seconds, time_call

Q = build_q_matrix(40, 6)


def time_sweep(data: cdm.Assessment, n_sweeps: int) -> float:
    """Return the CPU seconds per Gibbs sweep, excluding a run's fixed cost."""
    model = cdm.DINA(data, structure="saturated")

    def time_run(tune: int) -> float:
        return measure_cpu_seconds(lambda: model.sample(4, tune=tune, chains=1, random_seed=1))

    time_run(0)  # imports, compilation and encoding the responses
    return (time_run(n_sweeps) - time_run(0)) / n_sweeps


def time_binary_model(n_persons: int) -> dict[str, float]:
    warmup_fit = cdm.DINA(simulate_data(Q, 50)).sample(20, random_seed=1)  # imports and compilation
    warmup_fit.persons()
    warmup_fit.loo()
    data = simulate_data(Q, n_persons)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "responses.csv")
        data.responses.to_csv(path)
        read_seconds = measure_cpu_seconds(lambda: cdm.read(path, data.q))
    fit = cdm.DINA(data).sample(250, tune=30, chains=2, random_seed=1)
    return {
        "read": read_seconds,
        "sweep": time_sweep(data, 10**7 // n_persons),
        "persons": measure_cpu_seconds(fit.persons),
        "loo": measure_cpu_seconds(fit.loo),
    }


def time_scoring(n_persons: int) -> dict[str, float]:
    fit = cdm.DINA(simulate_data(Q, 5000)).sample(random_seed=1)
    new_data = simulate_data(Q, n_persons, seed=2)
    return {"score": measure_cpu_seconds(lambda: fit.score(new_data))}


def time_booklets(n_persons: int) -> dict[str, float]:
    """Compare booklets of 27 items out of 180 with complete responses to 27."""
    return {
        "complete": time_sweep(simulate_data(build_q_matrix(27, 6), n_persons), 1000),
        "booklets": time_sweep(simulate_booklets(n_persons, 6), 1000),
    }


def time_partial_mastery(n_persons: int) -> dict[str, float]:
    """A short run suffices, since memory does not grow with the number of draws."""
    model = cdm.CAPDINA(simulate_data(build_q_matrix(20, 3), n_persons, cov=0.5 + 0.5 * np.eye(3)))
    fit, sampling_seconds = time_call(lambda: model.sample(100, tune=60, random_seed=1))
    return {"sample": sampling_seconds, "loo": measure_cpu_seconds(fit.loo)}


JOBS = {
    "persons-10k": partial(time_binary_model, 10_000),
    "persons-100k": partial(time_binary_model, 100_000),
    "booklets": partial(time_booklets, 5_000),
    "score-1m": partial(time_scoring, 1_000_000),
    "cap-20k": partial(time_partial_mastery, 20_000),
}


def run_job(name: str) -> dict[str, float]:
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    return JOBS[name]() | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in sys.argv[1:] or JOBS:
            metrics = pool.submit(run_job, name).result()
            print(name, *(f"{metric}={value:.3g}" for metric, value in metrics.items()), flush=True)


if __name__ == "__main__":
    main()
