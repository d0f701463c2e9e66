"""Converged fits with subgroups, five covariates and clusters, against one population and plain PyMC.

    python -m benchmarks.predictors [DATASET] [--model dina] [--seeds 3] [--plain-draws 500]

Every run takes one thread. The columns are invented, and correlate with the persons' scores; a data set's own
``school`` is used if it has one. Effective samples per second are those of ``benchmarks.samplers``.
"""

import argparse
import warnings

import arviz as az
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayescdm as cdm
from benchmarks.datasets import load_dataset
from benchmarks.timing import time_call
from models import dina_regression

CORRELATIONS = {"x1": 0.4, "x2": 0.2, "x3": 0.1, "x4": 0.0, "x5": 0.0}
CLUSTER_SIZE = 25
MODELS = {"dina": cdm.DINA, "gdina": cdm.GDINA, "cap-dina": cdm.CAPDINA}
JOBS = {
    "one population": {},
    "subgroup": {"subgroup": "gender"},
    "covariates": {"covariates": list(CORRELATIONS)},
    "cluster": {"cluster": "school"},
}


def add_columns(data: cdm.Assessment) -> cdm.Assessment:
    rng, responses = np.random.default_rng(0), data.responses.astype(float)
    score = (responses - responses.mean()).mean(axis=1)

    def draw_column(correlation):
        return correlation * score / score.std() + rng.normal(size=len(score))

    columns = pd.DataFrame({name: draw_column(correlation) for name, correlation in CORRELATIONS.items()})
    columns["gender"] = np.where(draw_column(0.2) > 0, "girl", "boy")
    columns["school"] = data.person_data.get("school", (draw_column(0.4).rank() - 1) // CLUSTER_SIZE)
    return cdm.Assessment.from_scores(data.scores, data.q, data.persons, person_data=columns)


def measure_plain_speed(data: cdm.Assessment, job: str, n_draws: int) -> dict[str, float]:
    columns = data.person_data
    covariates = columns[list(CORRELATIONS)]
    arguments = {
        "subgroup": pd.factorize(columns["gender"], sort=True)[0],
        "covariates": ((covariates - covariates.mean()) / covariates.std(ddof=0)).to_numpy(),
        "cluster": pd.factorize(columns["school"], sort=True)[0],
    }
    model = dina_regression.build(data.scores, data.q.required.astype(int), **{job: arguments[job]})
    return measure_pymc_model(model, n_draws)


def measure_pymc_model(model, n_draws: int) -> dict[str, float]:
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    options = {"draws": n_draws, "chains": 4, "cores": 1, "progress_bar": False, "save_warmup": False}
    trace, seconds = time_call(lambda: nutpie.sample(compiled, seed=1, **options))
    names = ["guess", "slip", "subgroup_proportions", "coefficient", "cluster_sd", "cluster_effect"]
    names += ["log_ratios", "persistence"]
    table = az.summary(trace, var_names=[name for name in names if name in trace.posterior], round_to="none")
    return {"plain_ess_per_second": table["ess_bulk"].min() / seconds, "plain_r_hat": table["r_hat"].max()}


def measure_fit(model, seed: int) -> dict[str, float]:
    fit, seconds = time_call(lambda: model.sample(random_seed=seed, cores=1, progressbar=False))
    ess = fit.estimates.convergence.monitored["ess_bulk"].min()
    return {"seconds": seconds, "ess_per_second": ess / seconds, "converged": float(fit.converged)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", nargs="?", default="ecpe")
    parser.add_argument("--model", default="dina", choices=list(MODELS))
    parser.add_argument("--seeds", type=int, default=3, help="runs of each job, whose median is printed")
    parser.add_argument("--plain-draws", type=int, default=0, help="per chain; plain PyMC fits DINA")
    arguments = parser.parse_args()
    threadpool_limits(1)
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    data, baseline = add_columns(load_dataset(arguments.dataset)), None
    for job, columns in JOBS.items():
        model = MODELS[arguments.model](data, **columns)
        model.sample(progressbar=False, draws=4, tune=2, chains=1)  # compiles
        row = pd.DataFrame([measure_fit(model, seed + 1) for seed in range(arguments.seeds)]).median()
        baseline = baseline or row["seconds"]
        row["times_one_population"] = row["seconds"] / baseline
        if columns and arguments.plain_draws:
            row = pd.concat([row, pd.Series(measure_plain_speed(data, job, arguments.plain_draws))])
            row["times_plain"] = row["ess_per_second"] / row["plain_ess_per_second"]
        print(f"{job:15}", *(f"{name}={value:.4g}" for name, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
