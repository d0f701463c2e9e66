"""Effective samples per CPU second of the extension notebook's models, against the same in plain PyMC.

    python -m benchmarks.extensions [JOB ...] [--seeds 3]

Both sides run nutpie under its defaults on one thread, with 4 chains of 1,000 draws. The metric is the
minimum bulk ESS over all free variables, divided by CPU seconds including warm-up and excluding compilation.
"""

import argparse
from functools import partial

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

import bayescdm as cdm
from benchmarks.timing import time_call

PROFILES = np.arange(16)[:, None] >> np.arange(4) & 1


def simulate_data() -> tuple[cdm.Assessment, np.ndarray]:
    """Simulate the notebook's responses and covariate."""
    rng = np.random.default_rng(1)
    q = np.tile(PROFILES[[1, 2, 4, 8, 3, 6, 12, 9]], (3, 1))
    data, truth = cdm.simulate(q, 1500, guess=0.2, slip=rng.beta(6, 34, 24), random_seed=1)
    practice = truth.mastery.to_numpy() @ [1.0, 0.5, 0.5, 0.0] + rng.normal(size=1500)
    return data, practice - practice.mean()


def create_slip():
    mean = pm.Beta("slip_mean", 2, 8)
    concentration = pm.LogNormal("slip_concentration", 3, 1)
    return pm.Beta("slip", mean * concentration, (1 - mean) * concentration, dims="step")


def create_proportions(practice: np.ndarray):
    baseline = pm.Dirichlet("baseline", np.ones(16), dims="profile")
    effect = pm.Normal("effect", 0, 1.5, dims="attribute")
    return pm.math.softmax(pm.math.log(baseline) + practice[:, None] * (PROFILES @ effect), axis=1)


def build_plain_model(data: cdm.Assessment, slip=None, proportions=None) -> pm.Model:
    """Build ``models/dina.py`` with the same functions in place of its priors."""
    is_capable, is_correct = (data.q.required[:, None] <= PROFILES).all(axis=2), data.scores.astype(float)
    with pm.Model(coords={"step": data.q.items, "profile": range(16), "attribute": range(4)}) as model:
        slip = slip() if slip else pm.Beta("slip", 1, 1, dims="step")
        guess = pm.Uniform("guess", 0, 1 - slip, dims="step")
        proportions = (
            proportions() if proportions else pm.Dirichlet("proportions", np.ones(16), dims="profile")
        )
        p = pt.where(is_capable, 1 - slip[:, None], guess[:, None])
        joint = is_correct @ pt.log(p) + (1 - is_correct) @ pt.log1p(-p) + pt.log(proportions)
        pm.Potential("responses", pt.logsumexp(joint, axis=1))
    return model


def summarize_run(compiled_model, names: list[str], seed: int) -> pd.DataFrame:
    options = {"draws": 1000, "chains": 4, "cores": 1, "progress_bar": False, "save_warmup": False}
    trace, seconds = time_call(lambda: nutpie.sample(compiled_model, seed=seed, **options))
    return az.summary(trace, var_names=names, round_to="none").reset_index(drop=True).assign(seconds=seconds)


def compute_metrics(built: pd.DataFrame, plain: pd.DataFrame) -> dict[str, float]:
    speed, plain_speed = (table["ess_bulk"].min() / table["seconds"][0] for table in (built, plain))
    z_scores = (built["mean"] - plain["mean"]) / np.hypot(built["mcse_mean"], plain["mcse_mean"])
    return {
        "seconds": built["seconds"][0],
        "plain_seconds": plain["seconds"][0],
        "ess_per_second": speed,
        "plain_ess_per_second": plain_speed,
        "times_plain": speed / plain_speed,
        "r_hat": max(built["r_hat"].max(), plain["r_hat"].max()),
        "worst_z": z_scores.abs().max(),
    }


def main() -> None:
    data, practice = simulate_data()
    jobs = {
        "hierarchical": {"slip": create_slip},
        "covariate": {"proportions": partial(create_proportions, practice)},
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(jobs))
    parser.add_argument("--seeds", type=int, default=3, help="runs of each side; the median is printed last")
    arguments = parser.parse_args()
    threadpool_limits(1)
    for job in arguments.jobs or jobs:
        models = cdm.DINA(data).build(**jobs[job]), build_plain_model(data, **jobs[job])
        names = [variable.name for variable in models[0].free_RVs]
        compiled_models, rows = list(map(nutpie.compile_pymc_model, models)), []
        for seed in range(1, arguments.seeds + 1):
            rows.append(compute_metrics(*(summarize_run(each, names, seed) for each in compiled_models)))
            print_metrics(f"{job} seed {seed}", rows[-1])
        print_metrics(f"{job} median", pd.DataFrame(rows).median())


def print_metrics(label: str, metrics) -> None:
    print(f"{label:20}", *(f"{name}={value:.4g}" for name, value in metrics.items()), flush=True)


if __name__ == "__main__":
    main()
