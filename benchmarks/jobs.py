"""The jobs that users wait longest for. ``python jobs.py JOB SEED DATA_DIRECTORY`` prints one job's seconds.

It uses only the public API, and imports no other benchmark, so that any installed version can run it.
"""

import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np

import bayescdm as cdm

SIMULATED_DIRECTORY = Path(__file__).parents[1] / "tests" / "reference" / "simulated"


def load_data(name: str, q_name: str = "q") -> cdm.Assessment:
    """Load bundled data, or ``NAME_responses.csv`` and ``NAME_q.csv`` from the data directory."""
    if name in ("ecpe", "fraction"):
        return getattr(cdm.datasets, name)()
    directory = SIMULATED_DIRECTORY if name.startswith("seq") else Path(sys.argv[3])
    return cdm.read(directory / f"{name}_responses.csv", directory / f"{name}_{q_name}.csv")


def simulate_data(
    n_persons: int, n_items: int, n_attributes: int, width: int = 2, **keywords
) -> cdm.Assessment:
    """Simulate items that require one attribute, and twice as many that require ``width``."""
    identity = np.eye(n_attributes)
    blocks = [sum(np.roll(identity, shift * k, axis=1) for k in range(width)) for shift in (1, 2)]
    q = np.resize(np.vstack([identity, *blocks]).clip(max=1), (n_items, n_attributes))
    keywords = keywords or {"structure": "higher-order"}
    return cdm.simulate(q, n_persons, guess=0.2, slip=0.2, random_seed=1, **keywords)[0]


def sample_model(model, seed: int, **keywords) -> cdm.Posterior:
    fit = model.sample(random_seed=seed, cores=1, progressbar=False, **keywords)
    if not fit.converged:
        raise RuntimeError(fit.message)
    return fit


def find_mode(model, seed: int) -> cdm.Mode:
    return model.find_mode(random_seed=seed, cores=1)


def run_notebook(seed: int) -> None:
    data = load_data("ecpe")
    fit = sample_model(cdm.DINA(data), seed)
    fit.loo()
    cdm.report(fit, "report.html")
    cdm.select_rules(find_mode(cdm.GDINA(data), seed))
    sample_model(cdm.CAPDINA(data), seed)
    sample_model(cdm.GDINA(data, "auto"), seed)
    sample_model(cdm.DINA(data), seed, sampler="nuts")


def prepare_sampling(create_model, seed: int):
    model = create_model()
    model.sample(4, tune=2, chains=1, progressbar=False)
    return partial(sample_model, model, seed)


def load_mode_kernels() -> None:
    """Many profiles have kernels of their own."""
    for data in load_data("ecpe"), simulate_data(1000, 30, 10):
        cdm.GDINA(data).find_mode(starts=1, random_seed=1, cores=1).persons()


def prepare_persons(seed: int):
    load_mode_kernels()
    return create_wide_dina().sample(32, tune=200, random_seed=seed, progressbar=False).persons


def prepare_mode(create_model, seed: int):
    load_mode_kernels()
    return partial(find_mode, create_model(), seed)


def prepare_call(function, create_model, seed: int):
    """Time ``function`` of a mode."""
    load_mode_kernels()
    function(find_mode(cdm.GDINA(simulate_data(1000, 12, 2)), seed))
    return partial(function, find_mode(create_model(), seed))


def create_wide_dina(n_items: int = 48, n_attributes: int = 16):
    return cdm.DINA(simulate_data(1000, n_items, n_attributes))


def create_large_dina():
    return cdm.DINA(simulate_data(100_000, 30, 4))


def create_dispersed_cap_dina():
    sd = np.array([1.3, 3, 5, 4])
    return cdm.CAPDINA(simulate_data(2000, 20, 4, cov=(np.eye(4) + 1) / 2 * np.outer(sd, sd)))


MODELS = {
    "gdina-timss07": lambda: cdm.GDINA(load_data("timss07")),
    "gdina-seq_k7": lambda: cdm.GDINA(load_data("seq_k7")),
    "gdina-fraction": lambda: cdm.GDINA(load_data("fraction")),
    "dina-timss07-q15": lambda: cdm.DINA(load_data("timss07", "q15")),
    "auto-fraction": lambda: cdm.GDINA(load_data("fraction"), "auto"),
    "cap-ecpe": lambda: cdm.CAPDINA(load_data("ecpe")),
    "cap-timss07": lambda: cdm.CAPDINA(load_data("timss07")),
    "cap-fraction": lambda: cdm.CAPDINA(load_data("fraction")),
    "cap-large-sds": create_dispersed_cap_dina,
    "sample-100k": create_large_dina,
    # Nothing was tuned on these.
    "dina-mcmi": lambda: cdm.DINA(load_data("mcmi")),
    "cap-mcmi": lambda: cdm.CAPDINA(load_data("mcmi")),
    "gdina-40k": lambda: cdm.GDINA(simulate_data(40_000, 18, 3)),
}
# Each of these times a whole process. The first two start with empty caches.
PROCESS_JOBS = {
    "first-run": lambda seed: cdm.DINA(load_data("ecpe")).sample(random_seed=seed, progressbar=False),
    "first-notebook": run_notebook,
    "nuts": lambda seed: sample_model(cdm.DINA(load_data("ecpe")), seed, sampler="nuts"),
}
# Each of these loads its kernels, and returns the call to time.
CALL_JOBS = {
    **{name: partial(prepare_sampling, create_model) for name, create_model in MODELS.items()},
    "loo-100k": lambda seed: create_large_dina().sample(500, random_seed=seed, progressbar=False).loo,
    "mode-k16": partial(prepare_mode, create_wide_dina),
    "persons-k16": prepare_persons,
    "mode-10-per-step": partial(prepare_mode, lambda: cdm.GDINA(simulate_data(1000, 20, 10, width=10))),
    "select-k10": partial(prepare_call, cdm.select_rules, lambda: cdm.GDINA(simulate_data(1000, 40, 10))),
    **{
        f"{name}-{n_items}-items": partial(prepare_call, function, partial(create_wide_dina, n_items, 4))
        for name, function, sizes in [
            ("save", lambda fit: fit.save("fit.nc"), (1000, 2000)),
            ("report", lambda fit: cdm.report(fit, "report.html"), (300, 2000)),
        ]
        for n_items in sizes
    },
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    job, random_seed = sys.argv[1], int(sys.argv[2])
    with tempfile.TemporaryDirectory() as output_directory, chdir(output_directory):
        call = partial(PROCESS_JOBS[job], random_seed) if job in PROCESS_JOBS else CALL_JOBS[job](random_seed)
        start_time = time.process_time()
        call()
        print(time.process_time() - start_time)
