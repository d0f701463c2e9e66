"""Effective samples per CPU second of each sampler, against plain PyMC (``models/`` under nutpie).

    python -m benchmarks.samplers [JOB ...] [--sampler plain stan jags auto nuts]

Each sampler runs on one thread. The metric is the minimum bulk ESS over the reported parameters, divided by
CPU seconds including warm-up and excluding compilation. It is valid only if R-hat is at most 1.01 and the
means agree with plain PyMC's. The peers take many minutes per job, so their results are saved in ``--cache``.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayescdm as cdm
from benchmarks import peers
from benchmarks.datasets import load_dataset
from benchmarks.timing import measure_cpu_seconds, time_call
from models import cap_dina, cap_gdina, dina, sequential_gdina

SAMPLERS = ("plain", "stan", "jags", "auto", "nuts")
REPORTED_VARIABLES = ("guess", "slip", "probability", "proportions", "mu", "cov")


@dataclass(frozen=True)
class Job:
    dataset: str
    rule: str
    n_plain_draws: int  # per chain: about what plain PyMC needs to converge
    partial_mastery: bool = False
    monotone: bool = True

    def build_plain_model(self, data):
        scores, q = np.asarray(data.scores), data.q.required.astype(int)
        if self.rule == "dina":
            return (cap_dina if self.partial_mastery else dina).build(scores, q)
        module = cap_gdina if self.partial_mastery else sequential_gdina
        return module.build(scores, q, data.q.step_item, self.rule, self.monotone)

    def create_model(self, data):
        if self.partial_mastery:
            return cdm.CAPGDINA(data, self.rule, monotone=self.monotone)
        return cdm.GDINA(data, self.rule, monotone=self.monotone, structure="saturated")


JOBS = {
    "ecpe-dina": Job("ecpe", "dina", n_plain_draws=2500),
    "seq_k5-gdina": Job("seq_k5", "gdina", n_plain_draws=1000),
    "seq_k5-gdina-free": Job("seq_k5", "gdina", n_plain_draws=1000, monotone=False),
    "cap_k3-cap-dina": Job("cap_k3", "dina", n_plain_draws=3000, partial_mastery=True),
    "cap_k5-cap-dina": Job("cap_k5", "dina", n_plain_draws=3000, partial_mastery=True),
    "ecpe-cap-dina": Job("ecpe", "dina", n_plain_draws=3000, partial_mastery=True),
    "cap_k3-cap-acdm": Job("cap_k3", "acdm", n_plain_draws=2000, partial_mastery=True),
}
EXTERNAL_PEERS = {
    ("ecpe-dina", "stan"): partial(peers.sample_stan_dina, n_draws=2000),
    ("cap_k3-cap-dina", "jags"): partial(peers.sample_jags_cap_dina, n_draws=2500),
}


def summarize_run(run: peers.SamplerRun) -> pd.DataFrame:
    names = [name for name in REPORTED_VARIABLES if name in run.posterior]
    table = az.summary(run.posterior, var_names=names, round_to="none")
    table["variable"] = [label.split("[")[0] for label in table.index]
    return table.assign(seconds=run.sampling_seconds, compiling=run.compilation_seconds)


def run_peer(job_name: str, sampler: str, cache_directory: Path) -> pd.DataFrame:
    job, path = JOBS[job_name], cache_directory / f"{job_name}-{sampler}.csv"
    if not path.exists():
        data = load_dataset(job.dataset)
        if sampler == "plain":
            run = peers.sample_plain_pymc(
                job.build_plain_model(data), job.n_plain_draws, len(data.q.required)
            )
        else:
            run = EXTERNAL_PEERS[job_name, sampler](data)
        summarize_run(run).to_csv(path)
    return pd.read_csv(path, index_col=0)


def run_bayescdm(job: Job, sampler: str, seed: int) -> pd.DataFrame:
    data = load_dataset(job.dataset)  # reading the files is not timed for any sampler

    def sample_model(**options):
        model = job.create_model(data)
        return model.sample(sampler=sampler, cores=1, random_seed=seed, progressbar=False, **options)

    def compile_sampler():
        with warnings.catch_warnings(action="ignore"):
            sample_model(draws=4, tune=4)

    compilation_seconds = measure_cpu_seconds(compile_sampler)
    recompilation_seconds = measure_cpu_seconds(compile_sampler)
    fit, sampling_seconds = time_call(sample_model)
    if sampler == "nuts":  # nutpie recompiles in every run
        sampling_seconds -= recompilation_seconds
    return summarize_run(peers.SamplerRun(fit.idata.posterior, sampling_seconds, compilation_seconds))


def compute_ess_per_second(summary: pd.DataFrame) -> float:
    return summary["ess_bulk"].min() / summary["seconds"].iloc[0]


def compute_metrics(summary: pd.DataFrame, plain_summary: pd.DataFrame) -> dict[str, float]:
    # Samplers may store a reduced rule's latent groups differently. Its guess and slip determine them.
    actual, expected = (
        table[table["variable"] != "probability"].reset_index() for table in (summary, plain_summary)
    )
    z_scores = (actual["mean"] - expected["mean"]) / np.hypot(actual["mcse_mean"], expected["mcse_mean"])
    return {
        "compiling": summary["compiling"].iloc[0],
        "seconds": summary["seconds"].iloc[0],
        "r_hat": summary["r_hat"].max(),
        "ess": summary["ess_bulk"].min(),
        "ess_per_second": compute_ess_per_second(summary),
        "times_plain": compute_ess_per_second(summary) / compute_ess_per_second(plain_summary),
        "worst_z": z_scores.abs().max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--sampler", dest="samplers", nargs="+", default=SAMPLERS, choices=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=3, help="runs of sampler auto; the median is printed")
    parser.add_argument("--cache", type=Path, default=Path("results/peers"))
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    threadpool_limits(1)
    is_installed = peers.detect_installed_peers()
    for job_name in arguments.jobs or JOBS:
        job, plain_summary = JOBS[job_name], run_peer(job_name, "plain", arguments.cache)
        for sampler in arguments.samplers:
            if sampler == "auto":
                summaries = [run_bayescdm(job, sampler, seed) for seed in range(1, arguments.seeds + 1)]
            elif sampler == "nuts" and not job.partial_mastery:
                summaries = [run_bayescdm(job, sampler, 1)]
            elif sampler == "plain" or ((job_name, sampler) in EXTERNAL_PEERS and is_installed[sampler]):
                summaries = [run_peer(job_name, sampler, arguments.cache)]
            else:
                continue
            medians = pd.DataFrame(compute_metrics(summary, plain_summary) for summary in summaries).median()
            metrics = " ".join(f"{name}={value:.4g}" for name, value in medians.items())
            print(f"{job_name:18} {sampler:6} {metrics}", flush=True)


if __name__ == "__main__":
    main()
