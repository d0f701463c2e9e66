"""Time modes and rule selection against R GDINA, in CPU seconds on one thread.

    python -m benchmarks.modes [ecpe seq_k5 seq_k7 fraction]

Both packages fit G-DINA without a prior from one start, R with its defaults. Then bayescdm runs all eight
tests of three rules and refits the selected model, and R runs only its LR test. Compilation is excluded.
Without R GDINA, only bayescdm is timed. R's LR test on seq_k7 takes many minutes.
"""

import argparse
import math
import statistics
import tempfile
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import bayescdm as cdm
from bayescdm.inference.optimization.search import find_optimum
from bayescdm.selection.procedure import run_selection
from benchmarks.datasets import load_dataset
from benchmarks.peers import has_r_package, run_r_script
from benchmarks.timing import measure_cpu_seconds

SELECTION_DATASETS = ("ecpe", "seq_k5", "seq_k7")
DATASETS = (*SELECTION_DATASETS, "fraction", "levels")
N_REPEATS = 5
LOG_LIKELIHOOD_TOLERANCE = 0.01  # a speedup is reported only if the optimum is at most this far below R's

R_SCRIPT = """
suppressMessages(library(GDINA))
arguments <- commandArgs(trailingOnly = TRUE)
responses <- read.csv("responses.csv")
q <- as.matrix(read.csv("q.csv"))
sequential <- max(q[, 2]) > 1
if (!sequential) q <- q[, -(1:2)]
measure_cpu_seconds <- function(expression) sum(system.time(expression)[1:2])
seconds <- numeric(as.integer(arguments[1]))
for (i in seq_along(seconds)) {
  seconds[i] <- measure_cpu_seconds(fit <- GDINA(responses, q, sequential = sequential, verbose = 0))
}
selection <- NA
if (arguments[2] == "True") {
  selection <- measure_cpu_seconds(capture.output(
    modelcomp(fit, method = "LR", models = c("DINA", "DINO", "ACDM"), LR.args = list(LR.approx = FALSE))
  ))
}
cat(format(c(as.numeric(logLik(fit)), median(seconds), selection), digits = 12))
"""


class Timing(NamedTuple):
    log_likelihood: float
    fit_seconds: float
    selection_seconds: float  # NaN without rule selection


def time_repeatedly(function):
    """Return the result of a warm-up call, and the median CPU seconds of ``N_REPEATS`` further calls."""
    return function(), statistics.median(measure_cpu_seconds(function) for _ in range(N_REPEATS))


def time_bayescdm(data: cdm.Assessment, include_selection: bool) -> Timing:
    def fit_model():
        model = cdm.GDINA(data, structure="saturated")  # a new model, so that encoding the responses is timed
        return find_optimum(model, prior=False, starts=1, random_seed=1, cores=1)

    optimum, fit_seconds = time_repeatedly(fit_model)
    selection_seconds = math.nan
    if include_selection:
        _, selection_seconds = time_repeatedly(lambda: run_selection(optimum, test="all", cores=1))
    return Timing(optimum.log_likelihood, fit_seconds, selection_seconds)


def time_r_gdina(data: cdm.Assessment, include_selection: bool) -> Timing:
    with tempfile.TemporaryDirectory() as directory:
        output = run_r_script(R_SCRIPT, data, directory, N_REPEATS, include_selection)
    return Timing(*(float(token.replace("NA", "nan")) for token in output.split()[-3:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", nargs="*", choices=DATASETS)
    has_r_gdina = has_r_package("GDINA")
    for name in parser.parse_args().datasets or DATASETS:
        data, include_selection = load_dataset(name), name in SELECTION_DATASETS
        with threadpool_limits(1):
            timing = time_bayescdm(data, include_selection)
        row = {
            "loglik": timing.log_likelihood,
            "fit": timing.fit_seconds,
            "eight tests": timing.selection_seconds,
        }
        if has_r_gdina:
            r_timing = time_r_gdina(data, include_selection)
            is_comparable = timing.log_likelihood >= r_timing.log_likelihood - LOG_LIKELIHOOD_TOLERANCE
            row |= {
                "R loglik": r_timing.log_likelihood,
                "R fit": r_timing.fit_seconds,
                "R LR test": r_timing.selection_seconds,
                "fit ratio": r_timing.fit_seconds / timing.fit_seconds if is_comparable else math.nan,
                "test ratio": (
                    r_timing.selection_seconds / timing.selection_seconds if is_comparable else math.nan
                ),
            }
        print(name, *(f"{label} {value:.4f}" for label, value in row.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
