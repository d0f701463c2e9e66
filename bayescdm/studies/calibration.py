"""Simulation-based calibration: a true value drawn from the prior has a uniform rank in the posterior."""

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.data.qmatrix import parse_q
from bayescdm.multiple_testing import adjust_p_values
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_p_value
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import FAMILIES, ModelSpec, create_spec
from bayescdm.spec.parameters import Values
from bayescdm.spec.priors import Priors
from bayescdm.spec.rules import AUTO, RULES
from bayescdm.spec.simulation import simulate_assessment
from bayescdm.studies.common import N_CHAINS, sample_model
from bayescdm.studies.design import Study
from bayescdm.studies.report import format_estimates, format_headers
from bayescdm.text import format_list

N_PERSONS = 100
N_DRAWS = 99  # a quarter of the effective sample size of a converged run, so nearly independent
ALPHA = 0.005  # per model, so that the family-wise error rate over all models is about 5%
MIN_REPLICATIONS = 50  # below this, the test has almost no power

_POLYNOMIAL_DEGREE = 4
_TIE_DECIMALS = 12  # proportions that differ from 0 only by rounding error must tie
_COPULA_PRIORS = Priors(mu_scale=0.5, mu_df=10, cov_scale=5, cov_df=8, max_sd=3)  # lighter tails
_Q = pd.DataFrame(
    [
        ("I1", 1, 1, 0, 0),
        ("I2", 1, 0, 1, 0),
        ("I3", 1, 0, 0, 1),
        ("I4", 1, 1, 1, 0),
        ("I5", 1, 0, 0, 1),
        ("I5", 2, 1, 0, 1),
        ("I6", 1, 0, 1, 1),
        ("I7", 1, 1, 1, 1),
    ],
    columns=["item", "step", "A1", "A2", "A3"],
)


def create_condition_spec(rule: str, structure: str) -> ModelSpec:
    """Create the model of one condition."""
    if structure in FAMILIES["partial"].structures:
        return create_spec(parse_q(_Q), rule, mastery="partial", priors=_COPULA_PRIORS, n_persons=N_PERSONS)
    return create_spec(parse_q(_Q), rule, structure=structure, n_persons=N_PERSONS)


def rank_true_values(rng: np.random.Generator, rule: str, structure: str) -> pd.DataFrame:
    """Run one replication: rank each true value from 0 to ``N_DRAWS``, breaking ties at random."""
    spec = create_condition_spec(rule, structure)
    data, truth = simulate_assessment(spec, spec.draw_prior(rng), N_PERSONS, rng)
    model = Model(spec, data)
    fit = sample_model(model, rng)
    draws = [fit.get_draw(index) for index in fit.select_draws(N_DRAWS)]
    table = _compute_test_quantities(model, [truth.values, *draws]).round(_TIE_DECIMALS)
    true_values, sampled_values = table.to_numpy()[0], table.to_numpy()[1:]
    if np.isnan(sampled_values).any():
        raise FloatingPointError("The posterior draws contain NaN.")
    n_ties = (sampled_values == true_values).sum(axis=0)
    ranks = (sampled_values < true_values).sum(axis=0) + rng.integers(n_ties + 1)
    return pd.DataFrame({"parameter": table.columns, "rank": ranks, "converged": fit.converged})


def _compute_test_quantities(model: Model, draws: list[Values]) -> pd.DataFrame:
    """Tabulate each distinct parameter, and the log-likelihood, which detects ignored data."""
    values = model.spec.add_derived_values(
        {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
    )
    n_attributes = len(model.q.attributes)
    is_distinct = {
        "probability": model.measurement.has_intermediate_probability,
        "cov": np.eye(n_attributes, dtype=bool),
        "corr": np.tri(n_attributes, k=-1, dtype=bool),
    }
    tables = []
    for name, array in values.items():
        labels = model.spec.parameters[name].label_entries(model.spec.coords)
        table = pd.DataFrame(array.reshape(len(draws), -1), columns=labels)
        tables.append(table.loc[:, is_distinct[name].ravel()] if name in is_distinct else table)
    log_likelihoods = [
        model.encoded.pattern_counts
        @ model.compute_mixture(draw, n_nodes=256).compute_log_likelihoods(model.encoded.patterns)
        for draw in draws
    ]
    return pd.concat(tables, axis=1).assign(loglik=np.array(log_likelihoods))


def compute_uniformity_p_value(ranks: Floats) -> float:
    """Apply Neyman's smooth test of uniformity to (replications, parameters) ranks.

    Under uniformity, polynomials of the rank that are orthogonal to a constant have mean 0: the first detects
    bias, and the second wrong dispersion. They are averaged within a replication, whose ranks are dependent.
    """
    monomials = np.vander(np.linspace(-1, 1, N_DRAWS + 1), _POLYNOMIAL_DEGREE + 1, increasing=True)
    scores = np.linalg.qr(monomials).Q[ranks.astype(int), 1:].mean(axis=1)
    sums_of_squares, directions = np.linalg.eigh(scores.T @ scores)
    # A sample without extreme ranks underestimates the variance. That of independent ranks is a safe floor.
    sums_of_squares = np.maximum(sums_of_squares, len(ranks) / ranks.shape[1] / (N_DRAWS + 1))
    statistic = np.sum((scores.sum(axis=0) @ directions) ** 2 / sums_of_squares)
    return float(special.chdtrc(_POLYNOMIAL_DEGREE, statistic))


def summarize_ranks(results: pd.DataFrame) -> pd.DataFrame:
    """Test each parameter, and each variable such as ``slip`` as a whole, to detect a small shared bias."""
    tables = []
    for (rule, structure), rows in results.groupby(["rule", "structure"], sort=False):
        ranks = rows.pivot(index="replication", columns="parameter", values="rank")
        parameters = rows["parameter"].drop_duplicates()
        parameter_sets = {
            variable: list(labels)
            for variable, labels in parameters.groupby(_get_variable_names(parameters), sort=False)
        } | {label: [label] for label in parameters}
        table = pd.DataFrame(
            {"rule": rule, "structure": structure, "parameter": name, **_compute_statistics(ranks[labels])}
            for name, labels in parameter_sets.items()
        )
        table["p_adjusted"] = adjust_p_values(table["p_value"].to_numpy(), "holm")
        is_uniform = table["p_adjusted"] >= ALPHA if len(ranks) >= MIN_REPLICATIONS else None
        tables.append(table.assign(uniform=is_uniform))
    return pd.concat(tables, ignore_index=True).astype({"uniform": "boolean"})


def _get_variable_names(parameter_labels: "pd.Series[str]") -> "pd.Series[str]":
    """Map ``slip[I1]`` to ``slip``. Saved results contain only the labels."""
    return parameter_labels.str.replace(r"\[.*", "", regex=True)


def _compute_statistics(ranks: pd.DataFrame) -> dict[str, object]:
    """A calibrated sampler has a mean normalized rank of 0.5, and its 90% intervals a coverage of 0.9."""
    normalized_ranks = (ranks + 0.5) / (N_DRAWS + 1)
    mean_rank = normalized_ranks.mean(axis=1)
    coverage = ((normalized_ranks - 0.5).abs() < 0.45).mean(axis=1)
    return {
        "replications": len(ranks),
        "mean_rank": mean_rank.mean(),
        "mean_rank_mc_error": mean_rank.sem(),
        "coverage": coverage.mean(),
        "coverage_mc_error": coverage.sem(),
        "p_value": compute_uniformity_p_value(ranks.to_numpy()),
    }


def build_sections(summary: pd.DataFrame, results: pd.DataFrame) -> list[Section]:
    """Build the report's section, with rank histograms and a table for each model."""
    from bayescdm.studies.plots import plot_rank_histograms

    ranks = results.assign(variable=_get_variable_names(results["parameter"]))
    blocks: list[Block] = [
        f"Each replication draws parameters from the prior, simulates {N_PERSONS} persons, and ranks the "
        f"truth among {N_DRAWS} posterior draws. A sound sampler gives uniform ranks: a mean of 0.5, and 90% "
        "intervals with a coverage of 0.9. Brackets hold one Monte Carlo error. The copula is CAP-DINA's "
        "(Shu et al., 2023).",
        Plots(
            [plot_rank_histograms(name, rows, N_DRAWS) for name, rows in _group_by_model(ranks).items()],
            "A slope shows bias, a U a posterior that is too narrow, and a hump one that is too wide.",
        ),
    ]
    for name, rows in _group_by_model(summary).items():
        table = rows[["parameter"]].assign(
            mean_rank=format_estimates(rows["mean_rank"], rows["mean_rank_mc_error"]),
            coverage=format_estimates(rows["coverage"], rows["coverage_mc_error"]),
            p_value=rows["p_value"].map(format_p_value),
            p_adjusted=rows["p_adjusted"].map(format_p_value),
        )
        blocks.append(Table(format_headers(table), name, collapsed=True))
    return [Section("Ranks", blocks, _build_findings(summary))]


def _build_findings(summary: pd.DataFrame) -> list[Finding]:
    models = _group_by_model(summary)
    untested = [name for name, rows in models.items() if rows["uniform"].isna().any()]
    failed = [name for name, rows in models.items() if not rows["uniform"].all()]
    passed = [name for name in models if name not in untested + failed]
    method = f"Each model is tested at {ALPHA}, after Holm's adjustment over its parameters."
    candidates = [
        (failed, Finding(f"Ranks are not uniform for {format_list(failed)}.", method, "alarm")),
        (passed, Finding(f"Ranks are consistent with uniform for {format_list(passed)}.", method, "good")),
        (
            untested,
            Finding(
                f"No verdict on {format_list(untested)}.",
                f"It takes {MIN_REPLICATIONS} replications.",
                "caution",
            ),
        ),
    ]
    return [finding for names, finding in candidates if names]


def _group_by_model(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {
        f"{rule} ({structure})": rows
        for (rule, structure), rows in table.groupby(["rule", "structure"], sort=False)
    }


CALIBRATION = Study(
    name="calibration",
    conditions=[
        *({"rule": rule, "structure": "saturated"} for rule in [*RULES, AUTO]),
        *(
            {"rule": "dina", "structure": structure}
            for family in FAMILIES.values()
            for structure in family.structures
            if structure != "saturated"
        ),
    ],
    replicate=rank_true_values,
    n_replications=200,
    settings={"chains": N_CHAINS, "number of persons": N_PERSONS, "number of draws": N_DRAWS},
    summarize=summarize_ranks,
    build_sections=build_sections,
)
