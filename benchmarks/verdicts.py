"""Firm verdicts and claimed accuracy against the truth, and firm verdicts on noise."""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd

import bayescdm as cdm
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import DEFAULT_CERTAINTY, tabulate_verdicts
from tests.truths import simulate_dina, simulate_noise

METHODS = {
    "posterior": lambda model: model.sample(300, random_seed=1, cores=1, progressbar=False),
    "mode": lambda model: model.find_mode(random_seed=1, cores=1),
}


def measure_fit(method: str, error_rate: float, n_persons: int, seed: int) -> dict[str, float]:
    """Fit G-DINA to one data set, which is noise if ``error_rate`` is .5."""
    data, mastery = simulate_dina(n_persons, seed, error_rate)
    fit = METHODS[method](cdm.GDINA(simulate_noise(n_persons, seed) if error_rate == 0.5 else data))
    verdict = tabulate_verdicts(create_scorer(fit.estimates))["verdict"].to_numpy().reshape(mastery.shape)
    probability = fit.persons()[list(data.q.attributes)].to_numpy()
    return {
        "firm": np.isin(verdict, ["yes", "no"]).mean(),
        "firm and right": (verdict == np.where(mastery, "yes", "no")).mean(),
        "firm by probability": (np.maximum(probability, 1 - probability) >= DEFAULT_CERTAINTY).mean(),
        "claimed accuracy": fit.reliability()["accuracy"].iloc[:-1].mean(),
        "actual accuracy": ((probability > 0.5) == mastery).mean(),
    }


def main() -> None:
    """Print the means over replications."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--replications", type=int, default=40, help="at 25 and 100 persons; a tenth at 1,000"
    )
    n_replications, rows = parser.parse_args().replications, {}
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    for condition in itertools.product(METHODS, [0.1, 0.2, 0.5], [25, 100, 1000]):
        seeds = range(max(n_replications // (10 if condition[2] == 1000 else 1), 1))
        rows[condition] = pd.DataFrame(measure_fit(*condition, seed) for seed in seeds).mean()
    table = pd.DataFrame(rows).T.rename_axis(["fit", "guess = slip", "persons"])
    table.insert(1, "right", table.pop("firm and right") / table["firm"])
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
