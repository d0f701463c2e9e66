"""Shu et al.'s studies of CAP-DINA: parameter recovery, and model misspecification."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.api.simulation import simulate
from bayescdm.arrays import Floats
from bayescdm.data.assessment import Assessment
from bayescdm.models import CAPDINA, DINA
from bayescdm.reporting.document import Finding, Plots, Section, Table
from bayescdm.scoring.persons import create_scorer, score_fitted_persons
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.simulation import draw_scores
from bayescdm.studies.common import (
    MASTERY_THRESHOLD,
    N_CHAINS,
    average_measures,
    compute_rmse,
    load_published_table,
    load_q_matrix,
    sample_model,
)
from bayescdm.studies.design import Study, parse_conditions
from bayescdm.studies.report import MAX_EXPANDED_ROWS, pivot_estimates
from bayescdm.tables import INTERVAL_PROB

GUESS = SLIP = 0.1

_N_PUBLISHED_REPLICATIONS = 50
_RECOVERY_LEVELS = {
    "n_attributes": [3, 5],
    "rho": [0.0, 0.8],
    "n_persons": [500, 1000, 1500, 2000],
    "n_items": [15, 20, 30],
}
_LEGEND = (
    "abse is the mean absolute error, and rmse the root mean squared error. Brackets hold one Monte Carlo "
    "error. The published figures are the paper's (Shu et al., 2023)."
)


def simulate_condition(
    rng: np.random.Generator,
    n_attributes: int,
    rho: float,
    n_persons: int,
    n_items: int,
    is_binary: bool = False,
) -> tuple[Assessment, Floats]:
    """Simulate responses and the true (N, K) mastery. Binary attributes threshold the same normals at 0."""
    q = load_q_matrix(f"q_k{n_attributes}_j{n_items}")
    cov = rho + (1 - rho) * np.eye(n_attributes)
    data, truth = simulate(q, n_persons, guess=GUESS, slip=SLIP, cov=cov, random_seed=rng)
    if not is_binary:
        return data, truth.mastery.to_numpy()
    is_mastered = truth.mastery.to_numpy() > MASTERY_THRESHOLD
    ideal_responses = (is_mastered[:, None] >= q.required).all(axis=2)
    scores = draw_scores(q, np.where(ideal_responses, 1 - SLIP, GUESS), rng)
    return Assessment.from_scores(scores, q), is_mastered.astype(float)


def measure_recovery(rng: np.random.Generator, **condition: Any) -> pd.DataFrame:
    """Run one replication: the errors of guess, slip and each attribute's posterior mean and mode."""
    data, true_mastery = simulate_condition(rng, **condition)
    fit = sample_model(CAPDINA(data), rng)
    errors = {(name, "mean"): error for name, error in _compute_item_errors(fit).items()}
    mastery = create_scorer(fit).summarize_mastery(MASTERY_THRESHOLD, INTERVAL_PROB)
    for estimator in "mean", "mode":  # the paper uses the mode
        mastery_errors = mastery[estimator].to_numpy().reshape(true_mastery.shape) - true_mastery
        errors |= {(name, estimator): mastery_errors[:, k] for k, name in enumerate(data.q.attributes)}
    return pd.DataFrame(
        {"parameter": parameter, "estimator": estimator, "measure": measure, "value": value}
        for (parameter, estimator), error in errors.items()
        for measure, value in _summarize_errors(error).items()
    ).assign(converged=fit.converged)


def measure_misspecification(rng: np.random.Generator, true_model: str, **condition: Any) -> pd.DataFrame:
    """Run one replication: fit both models to one data set. DINA's mastery probability serves as a degree."""
    data, true_mastery = simulate_condition(rng, **condition, is_binary=true_model == "dina")
    rows = []
    for name, model in {"cap-dina": CAPDINA(data), "dina": DINA(data, structure="saturated")}.items():
        fit = sample_model(model, rng)
        mastery = score_fitted_persons(fit)[list(data.q.attributes)].to_numpy()
        measures = _summarize_errors(np.concatenate(list(_compute_item_errors(fit).values())), "item_")
        measures["ammr"] = np.mean((mastery > MASTERY_THRESHOLD) == (true_mastery > MASTERY_THRESHOLD))
        if true_model == "cap-dina":
            measures |= _summarize_errors(mastery - true_mastery, "mastery_")
        rows += [
            {"fitted_model": name, "measure": measure, "value": value, "converged": fit.converged}
            for measure, value in measures.items()
        ]
    return pd.DataFrame(rows)


def _compute_item_errors(fit: Estimates) -> dict[str, Floats]:
    return {"guess": fit.point_estimate["guess"] - GUESS, "slip": fit.point_estimate["slip"] - SLIP}


def _summarize_errors(errors: Floats, prefix: str = "") -> dict[str, float]:
    return {f"{prefix}abse": float(np.abs(errors).mean()), f"{prefix}rmse": compute_rmse(errors)}


def _compare_with_published(results: pd.DataFrame, table_name: str, keys: list[str]) -> pd.DataFrame:
    """Average ``results`` by the shared factors and ``keys``, and join the published values."""
    estimates = average_measures(results, [*_RECOVERY_LEVELS, *keys]).astype({"rho": float})
    published = load_published_table(table_name)
    join_keys = [column for column in published if column in estimates]
    published = published.melt(join_keys, var_name="measure", value_name="published")
    table = estimates.merge(published, "left", validate="many_to_one")
    return table.assign(difference=table["estimate"] - table["published"])


def _build_recovery_sections(summary: pd.DataFrame, _: pd.DataFrame) -> list[Section]:
    is_item_parameter = summary["parameter"].isin(["guess", "slip"])
    return [
        _build_section(
            "Guess and slip",
            f"Data from CAP-DINA with guess = slip = {GUESS}, and correlations of rho. {_LEGEND}",
            summary[is_item_parameter],
            ["parameter"],
        ),
        _build_section(
            "Mastery",
            "Each person's posterior mean and mode. The paper gives only the mode, which stands beside both.",
            summary[~is_item_parameter],
            ["parameter", "estimator"],
        ),
    ]


def _build_misspecification_sections(summary: pd.DataFrame, _: pd.DataFrame) -> list[Section]:
    title_by_measure = {
        "item_abse": "Guess and slip",
        "item_rmse": "Guess and slip",
        "ammr": "Classification",
        "mastery_abse": "Mastery",
        "mastery_rmse": "Mastery",
    }
    introductions = {
        "Guess and slip": f"Data from one model, fitted by the same or the other. {_LEGEND}",
        "Classification": "ammr is the share of attributes that match the truth after rounding.",
        "Mastery": "Posterior means. DINA's probability of mastery stands in for a degree.",
    }
    labeled = summary.assign(models=summary["fitted_model"] + " on " + summary["true_model"])
    return [
        _build_section(str(title), introductions[str(title)], rows, ["models"])
        for title, rows in labeled.groupby(labeled["measure"].map(title_by_measure), sort=False)
    ]


def _build_section(title: str, introduction: str, summary: pd.DataFrame, keys: list[str]) -> Section:
    from bayescdm.studies.plots import plot_against_published

    figures = [
        plot_against_published(str(measure).replace("_", " "), rows, keys[-1])
        for measure, rows in summary.groupby("measure", sort=False)
    ]
    cells = pivot_estimates(summary, [*_RECOVERY_LEVELS, *keys], "measure")
    differences = summary["difference"]
    return Section(
        title,
        blocks=[
            introduction,
            Plots(figures, "On the dashed line, our figure equals the published one."),
            Table(cells, "Every condition", collapsed=len(cells) > MAX_EXPANDED_ROWS),
        ],
        findings=[
            Finding(
                f"{title}: ours less the published figure runs from {differences.min():+.3f} to "
                f"{differences.max():+.3f}.",
                f"Ours is the higher in {(differences > 0).sum():,} of {len(differences):,} cells.",
            )
        ],
    )


RECOVERY = Study(
    name="cap-recovery",
    conditions=parse_conditions(_RECOVERY_LEVELS),
    replicate=measure_recovery,
    n_replications=_N_PUBLISHED_REPLICATIONS,
    settings={"chains": N_CHAINS},
    summarize=partial(_compare_with_published, table_name="cap_recovery", keys=["parameter", "estimator"]),
    build_sections=_build_recovery_sections,
)
MISSPECIFICATION = Study(
    name="cap-misspecification",
    conditions=[
        condition | {"true_model": true_model}
        for condition in RECOVERY.conditions
        if (condition["n_attributes"], condition["n_persons"]) in [(3, 500), (5, 1000)]
        for true_model in ("cap-dina", "dina")
    ],
    replicate=measure_misspecification,
    n_replications=_N_PUBLISHED_REPLICATIONS,
    settings={"chains": N_CHAINS},
    summarize=partial(
        _compare_with_published, table_name="cap_misspecification", keys=["true_model", "fitted_model"]
    ),
    build_sections=_build_misspecification_sections,
)
