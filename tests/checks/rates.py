"""The rejection rate of each check: on data from the fitted model, and with an injected fault.

python -m tests.checks.rates [replications] [scenario ...]
"""

import sys

import numpy as np
import pandas as pd

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q

N_PERSONS = 1000
Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [1, 0, 1], [0, 1, 1]] * 2)


def fit_booklets(rng: np.random.Generator) -> cdm.Mode:
    """Fit the design of TIMSS 2011: 4,668 persons, each with two of 14 blocks from 174 items."""
    data, _ = cdm.simulate(
        np.resize(Q, (174, 3)), 4668, guess=0.2, slip=0.2, structure="higher-order", random_seed=rng
    )
    block_offset = (np.arange(174) * 14 // 174 - np.arange(4668)[:, None]) % 14
    scores = np.where(block_offset < 2, data.scores, -1)
    return cdm.DINA(cdm.Assessment.from_scores(scores, data.q)).find_mode(starts=1, random_seed=rng)


def fit_scenario(scenario: str, rng: np.random.Generator) -> cdm.Mode | cdm.Posterior:
    if scenario == "booklets":
        return fit_booklets(rng)
    rows = np.tile(Q, (2, 1)) if scenario.endswith("30 items") else Q
    q, weights = parse_q(rows, max_score=2 if scenario == "partial credit" else None), None
    rules = {"I10": "dino"} | {f"I{j}": "dina" for j in range(11, 16)} if scenario == "wrong rule" else "dina"
    attributes = {"cov": 1 + np.eye(3)} if scenario == "partial mastery" else {"structure": "higher-order"}
    n_persons = 200 if scenario == "200 persons" else N_PERSONS
    data, truth = cdm.simulate(q, n_persons, rules=rules, guess=0.2, slip=0.2, random_seed=rng, **attributes)
    scores = data.scores.copy()
    match scenario:
        case "missing":
            scores[rng.random(scores.shape) < 0.3] = -1
        case "weights":
            weights = rng.lognormal(0, 0.4, N_PERSONS) * (1 + truth.mastery.iloc[:, 0].to_numpy())
        case "wrong Q entry":
            q = parse_q(np.vstack([Q[:9], [1, 0, 0], Q[10:]]))
        case "dependent pair":
            scores[:, 1] = np.where(rng.random(N_PERSONS) < 0.3, scores[:, 0], scores[:, 1])
        case "random responders" | "random responders, 30 items":
            scores[:100] = rng.random((100, len(rows))) < 0.5
        case "routing":
            scores[scores[:, 0] == 0, 9:] = -1
    data = cdm.Assessment.from_scores(scores, q, weights=weights)
    model = {"partial mastery": cdm.CAPDINA, "G-DINA": cdm.GDINA}.get(scenario, cdm.DINA)(data)
    if scenario == "posterior":
        return model.sample(500, chains=1, random_seed=rng)
    return model.find_mode(starts=1, random_seed=rng)


def run_checks(fit: cdm.Mode | cdm.Posterior) -> dict[str, float]:
    """Return whether each check fails, and the proportions of items, persons and steps that are flagged."""
    tables = {
        "M2": fit.model_fit(),
        "items": fit.item_fit(),
        "persons": fit.person_fit(),
        "wald": fit.validate_q("wald"),
        "pvaf": fit.validate_q("pvaf"),
    }
    if fit.model.data.weights is None:
        tables["ppc"] = fit.ppc(draws=100)
    return {name: table.attrs["passed"] is False for name, table in tables.items()} | {
        "each item": (tables["items"]["p_value"] <= 0.05).mean(),
        "each person": tables["persons"]["flagged"].mean(),
        "each step, wald": tables["wald"]["changed"].mean(),
        "each step, pvaf": tables["pvaf"]["changed"].mean(),
    }


NULL_SCENARIOS = (
    "correct",
    "posterior",
    "G-DINA",
    "200 persons",
    "missing",
    "booklets",
    "weights",
    "partial credit",
    "partial mastery",
)
FAULT_SCENARIOS = (
    "wrong Q entry",
    "dependent pair",
    "wrong rule",
    "random responders",
    "random responders, 30 items",
)
NON_MCAR_SCENARIOS = ("routing",)  # the model is correct, but missingness depends on the responses

if __name__ == "__main__":
    n_replications = int(sys.argv[1]) if sys.argv[1:] else 100
    for scenario in sys.argv[2:] or NULL_SCENARIOS + FAULT_SCENARIOS + NON_MCAR_SCENARIOS:
        runs = [
            run_checks(fit_scenario(scenario, np.random.default_rng(seed))) for seed in range(n_replications)
        ]
        print(scenario, pd.DataFrame(runs).mean().round(3).to_dict(), flush=True)
