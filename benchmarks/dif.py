"""Time modes with subgroups and tests of DIF against R GDINA, in CPU seconds on one thread.

    python -m benchmarks.dif

The data have 2,000 persons in two subgroups, 30 items and 5 attributes. Both packages fit without a prior
from one start, R with its defaults, and each time includes every fit that the result requires. The LR test
has all other items as anchors. Compilation is excluded. Without R GDINA, only bayescdm is timed.
"""

import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

import bayescdm as cdm
from benchmarks.datasets import load_dataset
from benchmarks.modes import N_REPEATS, time_repeatedly
from benchmarks.peers import has_r_package, run_r_script

R_SCRIPT = """
suppressMessages(library(GDINA))
responses <- read.csv("responses.csv")
q <- as.matrix(read.csv("q.csv"))[, -(1:2)]
group <- read.csv("group.csv")$group
measure_cpu_seconds <- function(run, n_repeats = as.integer(commandArgs(trailingOnly = TRUE))) {
  median(replicate(n_repeats, sum(system.time(capture.output(run()))[1:2])))
}
cat(
  measure_cpu_seconds(function() GDINA(responses, q, group = group, model = "DINA", verbose = 0)),
  measure_cpu_seconds(function() GDINA(responses, q, group = group, model = "GDINA", verbose = 0)),
  measure_cpu_seconds(function() dif(responses, q, group, "DINA", method = "wald")),
  measure_cpu_seconds(function() dif(responses, q, group, "DINA", method = "LR", anchor.items = "all"), 1)
)
"""


def time_r_gdina(data: cdm.Assessment) -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        data.person_data.to_csv(Path(directory, "group.csv"), index=False)
        return list(map(float, run_r_script(R_SCRIPT, data, directory, N_REPEATS).split()[-4:]))


def main() -> None:
    data = load_dataset("dif")

    def find_mode(rule, **keywords):
        model = cdm.GDINA(data, rule, structure="saturated", **keywords)
        return model.find_mode(prior=False, starts=1, random_seed=1, cores=1)

    jobs = {
        "DINA mode": lambda: find_mode("dina", subgroup="group"),
        "G-DINA mode": lambda: find_mode("gdina", subgroup="group"),
        "Wald test": lambda: cdm.detect_dif(find_mode("dina"), "group", "wald", cores=1),
        "LR test": lambda: cdm.detect_dif(find_mode("dina"), "group", purify=False, cores=1),
        "purified LR test": lambda: cdm.detect_dif(find_mode("dina"), "group", cores=1),
    }
    r_seconds = dict(zip(jobs, time_r_gdina(data) if has_r_package("GDINA") else (), strict=False))
    for name, job in jobs.items():
        with threadpool_limits(1):
            _, seconds = time_repeatedly(job)
        peer = (
            f" | R {r_seconds[name]:.2f} | ratio {r_seconds[name] / seconds:.0f}" if name in r_seconds else ""
        )
        print(f"{name} | {seconds:.3f}{peer}", flush=True)


if __name__ == "__main__":
    main()
