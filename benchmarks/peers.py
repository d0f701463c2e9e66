"""Other samplers of the same models, on one thread.

Stan requires ``cmdstanpy`` and CmdStan, and JAGS requires R's ``rjags``.
"""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayescdm.data.assessment import Assessment
from bayescdm.spec.space import LatentSpace
from benchmarks.timing import measure_cpu_seconds, time_call

BENCHMARK_DIRECTORY = Path(__file__).parent

JAGS_SCRIPT = """
suppressMessages(library(rjags))
responses <- as.matrix(read.csv("responses.csv"))
q <- as.matrix(read.csv("q.csv"))[, -(1:2)]
K <- ncol(q)
data <- list(responses = responses, q = q, n_persons = nrow(responses), n_items = nrow(q), K = K,
             zeros = rep(0, K), identity = diag(K))
initialize_chain <- function(chain) list(
  slip = rep(0.15, nrow(q)), guess = rep(0.15, nrow(q)), mu = rep(0, K), precision = diag(K),
  probit = matrix(0, nrow(responses), K), .RNG.name = "base::Mersenne-Twister", .RNG.seed = chain
)
arguments <- commandArgs(trailingOnly = TRUE)
model <- jags.model(arguments[1], data, initialize_chain, n.chains = 2, n.adapt = 1000, quiet = TRUE)
draws <- coda.samples(model, c("guess", "slip", "mu", "cov"), as.integer(arguments[2]), progress.bar = "none")
write.csv(as.matrix(draws), "draws.csv", row.names = FALSE)
"""


class SamplerRun(NamedTuple):
    """Posterior draws, and their cost in CPU seconds."""

    posterior: xr.Dataset | xr.DataTree
    sampling_seconds: float
    compilation_seconds: float


def has_r_package(package: str) -> bool:
    command = ["Rscript", "-e", f"library({package})"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def run_r_script(script: str, data: Assessment, directory: str, *arguments) -> str:
    """Run ``script`` on one thread, with ``responses.csv`` and ``q.csv`` in ``directory``. Return stdout."""
    data.responses.to_csv(Path(directory, "responses.csv"), index=False)
    data.q.to_frame().assign(item=data.q.step_item + 1).to_csv(Path(directory, "q.csv"), index=False)
    Path(directory, "script.R").write_text(script)
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = ["Rscript", "script.R", *map(str, arguments)]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


def detect_installed_peers() -> dict[str, bool]:
    return {"stan": bool(importlib.util.find_spec("cmdstanpy")), "jags": has_r_package("rjags")}


def sample_plain_pymc(model, n_draws: int, n_steps: int) -> SamplerRun:
    import nutpie

    initial_points = jitter_rvs = None
    # Under partial mastery, a chain from the prior's center can reach a mode where all master one attribute.
    if "z" in model.named_vars:
        initial_points = {"slip": np.full(n_steps, 0.15), "guess": np.full(n_steps, 0.15)}
        jitter_rvs = {model["slip"], model["guess"], model["z"]}
    compiled_model, compilation_seconds = time_call(
        lambda: nutpie.compile_pymc_model(model, initial_points=initial_points, jitter_rvs=jitter_rvs)
    )
    options = {"chains": 4, "cores": 1, "seed": 1, "progress_bar": False, "save_warmup": False}
    trace, sampling_seconds = time_call(lambda: nutpie.sample(compiled_model, draws=n_draws, **options))
    return SamplerRun(trace.posterior, sampling_seconds, compilation_seconds)


def sample_stan_dina(data: Assessment, n_draws: int) -> SamplerRun:
    import cmdstanpy

    profiles = LatentSpace(data.q.attributes).profiles
    stan_data = {
        "n_persons": data.n_persons,
        "n_items": len(data.q.items),
        "n_profiles": len(profiles),
        "responses": np.asarray(data.scores, float),
        "eta": (profiles >= data.q.required[:, None]).all(axis=2).astype(float),
    }
    options = {"chains": 4, "parallel_chains": 1, "seed": 1, "iter_warmup": 500, "show_progress": False}
    with tempfile.TemporaryDirectory() as directory:
        source_path = shutil.copy(BENCHMARK_DIRECTORY / "dina.stan", directory)
        model, compilation_seconds = time_call(
            lambda: cmdstanpy.CmdStanModel(stan_file=source_path, stanc_options={"O1": True})
        )
        fit, sampling_seconds = time_call(lambda: model.sample(stan_data, iter_sampling=n_draws, **options))
        return SamplerRun(fit.draws_xr(), sampling_seconds, compilation_seconds)


def sample_jags_cap_dina(data: Assessment, n_draws: int) -> SamplerRun:
    with tempfile.TemporaryDirectory() as directory:
        sampling_seconds = measure_cpu_seconds(
            lambda: run_r_script(JAGS_SCRIPT, data, directory, BENCHMARK_DIRECTORY / "cap_dina.jags", n_draws)
        )
        table = pd.read_csv(Path(directory, "draws.csv"))
    draws = {
        name: (("chain", "draw", f"{name}_entry"), table.filter(like=name).to_numpy().reshape(2, n_draws, -1))
        for name in ("guess", "slip", "mu", "cov")
    }
    return SamplerRun(xr.Dataset(draws), sampling_seconds, compilation_seconds=0.0)
