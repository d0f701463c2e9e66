"""Measure test assembly and adaptive tests, in CPU seconds on one thread.

    python -m benchmarks.adaptive

Accuracy is that of the whole profile, for new persons who respond under the true parameters. The simulation
is timed against R's cdcatR, if it is installed or ``CDCATR_SOURCE`` names the directory of its R files. Both
packages replay the same responses on a mode, for 20 items. cdcatR uses its default selection rule, GDI.
"""

import os
import tempfile

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayescdm as cdm
from benchmarks.modes import time_repeatedly
from benchmarks.peers import has_r_package, run_r_script
from benchmarks.timing import time_call
from tests.bank_cases import simulate_bank

N_CALIBRATED, N_NEW, N_REPLAYED, N_RANDOM_FORMS = 2000, 10_000, 500, 20

# foreach runs in this process, so that its CPU time is counted and no transfer to a worker is.
R_SCRIPT = """
source_directory <- Sys.getenv("CDCATR_SOURCE")
if (nzchar(source_directory)) {
  for (name in c("cdcat.R", "helper.R")) source(file.path(source_directory, name))
} else library(cdcatR)
library(foreach)
assignInNamespace("registerDoSNOW", function(cluster) registerDoSEQ(), "doSNOW")
assignInNamespace("makeCluster", function(...) NULL, "parallel")
responses <- as.matrix(read.csv("responses.csv"))
fit <- GDINA::GDINA(responses, as.matrix(read.csv("q.csv"))[, -(1:2)], model = "DINA", verbose = 0)
replayed <- responses[seq_len(as.integer(commandArgs(trailingOnly = TRUE))), ]
seconds <- system.time(
  result <- cdcat(fit, replayed, MAXJ = 20, startRule = "max", n.cores = 1, seed = 1, print.progress = FALSE)
)
stopifnot(sapply(result$est, function(person) length(person$item.usage)) == 20)
cat(sum(seconds[1:2]))
"""


def select_rows(data: cdm.Assessment, rows: slice) -> cdm.Assessment:
    return cdm.Assessment.from_scores(data.scores[rows], data.q, data.persons[rows])


def measure_accuracy(data: cdm.Assessment, truth: cdm.Truth) -> None:
    fit = cdm.DINA(select_rows(data, slice(N_CALIBRATED))).sample(random_seed=1, cores=1, progressbar=False)
    new, rng = select_rows(data, slice(N_CALIBRATED, None)), np.random.default_rng(1)

    def compute_accuracy(scores: pd.DataFrame) -> float:
        return (scores["profile"] == truth.profiles[new.persons]).mean()

    forms = [rng.choice(data.q.items, 20, replace=False) for _ in range(N_RANDOM_FORMS)]
    accuracy = np.mean([compute_accuracy(fit.score(new.responses[items])) for items in forms])
    print(f"20 random items | accuracy {accuracy:.3f}")
    form, seconds = time_call(lambda: fit.assemble(20))
    accuracy, expected = compute_accuracy(fit.score(new.responses[form.items])), form.reliability["accuracy"]
    print(f"20 assembled items | accuracy {accuracy:.3f}, expected {expected['profile']:.3f} | {seconds:.1f}")
    for max_exposure in None, 0.25:
        result = fit.simulate_adaptive_test(new, 10, certainty=None, max_exposure=max_exposure, random_seed=1)
        accuracy, exposure = compute_accuracy(result), result.exposure.max()
        print(f"10 adaptive items | accuracy {accuracy:.3f}, highest exposure {exposure:.3f}")
    form, seconds = time_call(lambda: fit.assemble(accuracy=0.95))
    print(f"shortest form for .95 | {len(form.items)} items | {seconds:.1f}", flush=True)


def time_simulation(data: cdm.Assessment) -> None:
    model, replayed = cdm.DINA(data), select_rows(data, slice(N_REPLAYED))
    fits = {
        "posterior": model.sample(random_seed=1, cores=1, progressbar=False),
        "mode": model.find_mode(random_seed=1, cores=1),
    }
    for name, fit in fits.items():
        _, seconds = time_repeatedly(lambda fit=fit: fit.simulate_adaptive_test(replayed, 20, certainty=None))
        print(f"{N_REPLAYED} tests, {name} | {seconds:.3f}", flush=True)
    if os.environ.get("CDCATR_SOURCE") or has_r_package("cdcatR"):
        with tempfile.TemporaryDirectory() as directory:
            r_seconds = float(run_r_script(R_SCRIPT, data, directory, N_REPLAYED).split()[-1])
        print(f"{N_REPLAYED} tests, cdcatR | {r_seconds:.1f} | ratio to the mode {r_seconds / seconds:.0f}")


def call_timed(method, seconds: dict[str, list[float]], *arguments):
    result, elapsed = time_call(lambda: method(*arguments))
    seconds[method.__name__].append(elapsed)
    return result


def time_selection(name: str, fit: cdm.Fit, data: cdm.Assessment) -> None:
    """Time each call of ten sessions, and resuming the last one."""
    _, startup_seconds = time_call(lambda: fit.start_adaptive_test().select_item())
    seconds = {"select_item": [], "record_response": []}
    for _, scores in data.responses.head(10).iterrows():
        session = fit.start_adaptive_test(30)
        while item := call_timed(session.select_item, seconds):
            call_timed(session.record_response, seconds, item, scores[item])
    _, resume_seconds = time_call(lambda: fit.resume_adaptive_test(session.to_json()).select_item())
    for method, values in seconds.items():
        median, percentile, longest = 1000 * np.percentile(values, [50, 95, 100])
        print(f"{name}, {method} | median {median:.1f} ms, 95% {percentile:.1f} ms, maximum {longest:.1f} ms")
    print(
        f"{name} | resuming {1000 * resume_seconds:.0f} ms | first session {startup_seconds:.2f}", flush=True
    )


def time_large_bank() -> None:
    data, _ = simulate_bank(1000, 8, 500)
    keywords = {"random_seed": 1, "cores": 1}
    time_selection("mode", cdm.DINA(data).find_mode(starts=1, **keywords), data)
    time_selection("posterior", cdm.DINA(data).sample(250, tune=100, progressbar=False, **keywords), data)
    data, _ = simulate_bank(1000, 8, 200, partial_mastery=True)
    fit = cdm.CAPDINA(data).sample(32, tune=32, chains=1, progressbar=False, **keywords)
    time_selection("partial mastery", fit, data)


def main() -> None:
    data, truth = simulate_bank(150, 5, N_CALIBRATED + N_NEW)
    with threadpool_limits(1):
        measure_accuracy(data, truth)
        time_simulation(select_rows(data, slice(N_CALIBRATED)))
        time_large_bank()


if __name__ == "__main__":
    main()
