"""Converged fits over several occasions, against the first occasion alone and against plain PyMC.

    python -m benchmarks.growth [RESPONSES Q] [--attributes 4] [--occasions 2] [--seeds 3] [--plain-draws 500]

Every run takes one thread. RESPONSES has the column ``occasion``. Without files, 1,000 persons answer six
items for each attribute, and forget nothing. The comparison with plain PyMC fits DINA.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayescdm as cdm
from benchmarks.predictors import measure_fit, measure_pymc_model
from benchmarks.timing import time_call
from models import dina_transitions


def simulate_panel(n_attributes: int, n_occasions: int) -> cdm.Assessment:
    identity = np.eye(n_attributes, dtype=int)
    q = np.vstack([identity] * 4 + [identity | np.roll(identity, shift, axis=1) for shift in (1, 2)])
    return cdm.simulate(q, 1000, guess=0.15, slip=0.15, occasions=n_occasions, learning=0.2, random_seed=1)[0]


def measure_median(model, n_seeds: int) -> pd.Series:
    model.sample(progressbar=False, draws=4, tune=2, chains=1)  # compiles
    return pd.DataFrame([measure_fit(model, seed + 1) for seed in range(n_seeds)]).median()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--attributes", type=int, default=4)
    parser.add_argument("--occasions", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3, help="runs of each job, whose median is printed")
    parser.add_argument("--plain-draws", type=int, default=0, help="per chain")
    arguments = parser.parse_args()
    threadpool_limits(1)
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    if arguments.files:
        data = cdm.read(*arguments.files, occasion="occasion")
    else:
        data = simulate_panel(arguments.attributes, arguments.occasions)
    first = cdm.Assessment.from_scores(data.scores[data.panel.occasion_index == 0], data.q)
    model_type = cdm.DINA if arguments.plain_draws else cdm.GDINA
    row = measure_median(model_type(data), arguments.seeds)
    row["times_one_occasion"] = row["seconds"] / measure_median(model_type(first), arguments.seeds)["seconds"]
    model_type(simulate_panel(3, 2)).find_mode(starts=1)  # compiles
    row["mode_seconds_per_start"] = time_call(lambda: model_type(data).find_mode(starts=1, cores=1))[1]
    if arguments.plain_draws:
        rows = data.panel.row_index
        plain = dina_transitions.build(
            np.where(rows[..., None] < 0, -1, data.scores[rows]), 1 * data.q.required
        )
        row = pd.concat([row, pd.Series(measure_pymc_model(plain, arguments.plain_draws))])
        row["times_plain"] = row["ess_per_second"] / row["plain_ess_per_second"]
    print(*(f"{name}={value:.4g}" for name, value in row.items()))


if __name__ == "__main__":
    main()
