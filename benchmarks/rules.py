"""Bayesian rule selection against LR selection and the saturated model, on the selection paper's design.

    python -m benchmarks.rules [--replications N] [--out DIR]

The twelve multi-attribute steps get dina, dino and acdm, four each, at random. wrong_rules is the proportion
whose most probable or selected rule is not the true one. Samplers run two chains of 500 draws, which suffices
for these averages. "same candidates" averages over the four rules that LR selection can return.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import bayescdm as cdm
from bayescdm.studies.common import MASTERY_THRESHOLD, load_q_matrix

CONDITIONS = {"n_persons": [500, 1000, 2000], "g": [0.1, 0.2, 0.3]}
TRUE_RULES = ["dina", "dino", "acdm"]


def compare_methods(rng: np.random.Generator, n_persons: int, g: float) -> pd.DataFrame:
    warnings.simplefilter("ignore", cdm.ConvergenceWarning)
    q = load_q_matrix("qc_k5_j23")
    steps = [key for key, required in zip(q.step_keys, q.required, strict=True) if required.sum() > 1]
    true_rules = dict(zip(steps, rng.permutation(np.resize(TRUE_RULES, len(steps))), strict=True))
    data, truth = cdm.simulate(q, n_persons, rules=true_rules, guess=g, slip=g, random_seed=rng)
    rules_by_method = {
        "auto": "auto",
        "same candidates": ["gdina", *TRUE_RULES],
        "lr": cdm.select_rules(cdm.GDINA(data), random_seed=rng, cores=1).rules,
        "saturated": "gdina",
    }
    rows = []
    for method, rules in rules_by_method.items():
        fit = cdm.GDINA(data, rules).sample(500, tune=100, chains=2, cores=1, random_seed=rng)
        is_correct = (fit.persons()[list(q.attributes)] > MASTERY_THRESHOLD) == truth.mastery
        rows.append(
            {
                "method": method,
                "wrong_rules": np.mean([fit.rules[step] != true_rules[step] for step in steps]),
                "profile_accuracy": is_correct.all(axis=1).mean(),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replications", type=int, default=20)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", default="results/rules")
    results = cdm.run_study(compare_methods, CONDITIONS, **vars(parser.parse_args())).results
    for measure in "wrong_rules", "profile_accuracy":
        for factors in list(CONDITIONS), ["g"]:
            table = results.pivot_table(measure, factors, "method", ["mean", "sem"], margins=True)
            print(f"\n{measure}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
