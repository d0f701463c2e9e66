"""Ma and de la Torre's study of the eight rule tests: Type I error, and size-adjusted power."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.api.simulation import simulate
from bayescdm.arrays import Floats
from bayescdm.inference.optimization.search import find_optimum
from bayescdm.models import SequentialGDINA
from bayescdm.reporting.document import Finding, Plots, Section, Table
from bayescdm.selection.procedure import run_selection
from bayescdm.selection.rule_tests import SkipReason
from bayescdm.studies.common import load_published_table, load_q_matrix
from bayescdm.studies.design import Redraw, Study, parse_conditions
from bayescdm.studies.report import pivot_estimates

ALPHA = 0.05
MIN_CALIBRATED_RATE, MAX_CALIBRATED_RATE = 0.036, 0.064  # the paper's interval for the Type I error

_N_PUBLISHED_REPLICATIONS = 1000
_MIN_NULL_P_VALUES = 19  # with fewer, even the smallest lies above the 5th percentile
_N_STARTS = 1  # the tests restart from any restricted fit whose objective exceeds the saturated one's
_Z_95 = 1.96
_RATE_DECIMALS = 10  # rounding error must not move a rate on a bound outside the interval
_PUBLISHED_ROUNDING_ERROR = 0.0005  # the paper prints three decimals
_STEP_KEYS = ["n_persons", "g", "n_required", "step"]  # with "test", they identify a cell


def run_rule_tests(rng: np.random.Generator, n_persons: int, g: float, true_rule: str) -> pd.DataFrame:
    """Run one replication: test the true rule, and ``dina`` on ``acdm`` data, at multi-attribute steps."""
    q = load_q_matrix("qc_k5_j23")
    data, _ = simulate(q, n_persons, rules=true_rule, guess=g, slip=g, random_seed=rng)
    model = SequentialGDINA(data, structure="saturated")
    optimum = find_optimum(model, starts=_N_STARTS, random_seed=rng, cores=1)
    rules = ("dina", "acdm") if true_rule == "acdm" else (true_rule,)
    selection = run_selection(optimum, test="all", rules=rules, cores=1)
    if SkipReason.SINGULAR_MATRIX in selection.skip_reasons:
        raise Redraw("an information matrix is not positive definite")
    steps = q.to_frame()[["item", "step"]].assign(n_required=q.required.sum(axis=1))
    table = steps.merge(selection.table[["item", "step", "rule", "test", "statistic", "p_value"]])
    return table.assign(converged=selection.saturated.converged)


def summarize_rejections(results: pd.DataFrame) -> pd.DataFrame:
    """Tabulate a row per cell. Power also requires the cell's results with ``dina`` as the true rule."""
    keys = ["true_rule", "rule", *_STEP_KEYS, "test"]
    p_values_by_key = {
        key: rows.pivot(index="replication", columns="item", values="p_value").to_numpy(float)
        for key, rows in results.groupby(keys, sort=False)
    }
    published_power = (
        load_published_table("selection_power").set_index([*_STEP_KEYS, "test"])["power"].to_dict()
    )
    rows = []
    for key, p_values in p_values_by_key.items():
        true_rule, rule, *cell = key
        null_p_values = p_values_by_key.get((rule, rule, *cell), p_values[:0])
        lacks_cutoff = rule != true_rule and _count_per_step(null_p_values) < _MIN_NULL_P_VALUES
        if lacks_cutoff or not _count_per_step(p_values):
            continue
        estimates = (
            estimate_type_i_error(p_values)
            if rule == true_rule
            else estimate_power(p_values, null_p_values, published_power[tuple(cell)])
        )
        rows.append(
            {
                **dict(zip(keys, key, strict=True)),
                "replications": len(p_values),
                "untested": int(np.isnan(p_values).sum()),
                **estimates,
            }
        )
    columns = ["measure", *keys, "replications", "untested", "estimate", "mc_error"]
    table = pd.DataFrame(rows, columns=[*columns, "published", "margin", "within_margin", "calibrated"])
    return table.sort_values(["measure", "true_rule", "rule", *_STEP_KEYS], ignore_index=True)


def _count_per_step(p_values: Floats) -> int:
    """Count the finite p-values of the step that has the smallest number."""
    return int(np.isfinite(p_values).sum(axis=0).min())


def estimate_type_i_error(p_values: Floats) -> dict[str, Any]:
    """Estimate it from (replications, steps) p-values. ``margin`` is the 95% limit for an exact test."""
    rate, variance = _estimate_rejection_rate(p_values, ALPHA)
    margin = _Z_95 * math.sqrt(ALPHA * (1 - ALPHA) / np.isfinite(p_values).sum())
    return {
        "measure": "type_i_error",
        "estimate": rate,
        "mc_error": math.sqrt(variance),
        "margin": margin,
        "within_margin": abs(rate - ALPHA) <= margin,
        "calibrated": MIN_CALIBRATED_RATE <= round(rate, _RATE_DECIMALS) <= MAX_CALIBRATED_RATE,
    }


def estimate_power(p_values: Floats, null_p_values: Floats, published_power: float) -> dict[str, Any]:
    """Estimate size-adjusted power from (replications, steps) p-values.

    A step's cutoff is the 5th percentile of its ``null_p_values``. ``mc_error`` includes the cutoff's error.
    """
    cutoffs = np.nanquantile(null_p_values, ALPHA, axis=0, method="weibull")
    rate, variance = _estimate_rejection_rate(p_values, cutoffs)
    variance += sum(map(_estimate_cutoff_variance, p_values.T, null_p_values.T)) / len(cutoffs) ** 2
    # Near a power of 1 the estimated variance may be 0, so the binomial variance is a lower bound.
    pooled_rate = (rate + published_power) / 2
    bounded_variance = np.fmax(variance, pooled_rate * (1 - pooled_rate) / np.isfinite(p_values).sum())
    difference_variance = bounded_variance * (1 + len(p_values) / _N_PUBLISHED_REPLICATIONS)
    margin = _Z_95 * math.sqrt(difference_variance) + _PUBLISHED_ROUNDING_ERROR
    return {
        "measure": "power",
        "estimate": rate,
        "mc_error": math.sqrt(variance),
        "published": published_power,
        "margin": margin,
        "within_margin": abs(rate - published_power) <= margin,
    }


def _estimate_rejection_rate(p_values: Floats, cutoffs: Floats | float) -> tuple[float, float]:
    """Return the rate and its variance. Steps share a data set, so the sampling unit is the replication."""
    is_rejected = np.where(np.isnan(p_values), np.nan, p_values < cutoffs)
    rates: pd.Series[float] = pd.DataFrame(is_rejected).mean(axis=1)
    return float(rates.mean()), float(rates.var() / rates.count())


def _estimate_cutoff_variance(p_values: Floats, null_p_values: Floats) -> float:
    """Bootstrap one step's power over ``null_p_values``. An order statistic has exact Beta weights."""
    p_values, null_p_values = (np.sort(array[np.isfinite(array)]) for array in (p_values, null_p_values))
    n = len(null_p_values)
    weights = np.diff(special.betainc(ALPHA * (n + 1), (1 - ALPHA) * (n + 1), np.arange(n + 1) / n))
    powers = np.searchsorted(p_values, null_p_values) / len(p_values)
    return float(weights @ (powers - weights @ powers) ** 2)


def build_sections(summary: pd.DataFrame, _: pd.DataFrame) -> list[Section]:
    """Build a report section for each measure that ``summary`` contains."""
    builders = {"type_i_error": _build_type_i_error_section, "power": _build_power_section}
    return [
        build_section(cells)
        for measure, build_section in builders.items()
        if len(cells := summary[summary["measure"] == measure])
    ]


def _build_type_i_error_section(cells: pd.DataFrame) -> Section:
    means = cells.pivot_table("estimate", "test", "g", sort=False).map("{:.3f}".format)
    return Section(
        "Type I error",
        blocks=[
            "The share of true rules rejected at 0.05, averaged over steps with the same number and as many "
            "required attributes (Ma & de la Torre, 2019). g is both guess and slip. Brackets hold one Monte "
            "Carlo error.",
            Table(means.add_prefix("g = ").reset_index(), "Averaged over all cells"),
            *_tabulate_tests(cells, ["true_rule", *_STEP_KEYS]),
        ],
        findings=[
            Finding(
                f"Type I error is within Monte Carlo error of 5% in {cells['within_margin'].sum():,} of "
                f"{len(cells):,} cells.",
                f"The paper's band, from {MIN_CALIBRATED_RATE} to {MAX_CALIBRATED_RATE}, holds "
                f"{cells['calibrated'].sum():,} cells.",
            )
        ],
    )


def _build_power_section(cells: pd.DataFrame) -> Section:
    from bayescdm.studies.plots import plot_against_published

    labeled = cells.assign(quality="g = " + cells["g"].astype(str))
    return Section(
        "Power",
        blocks=[
            "The share of dina rules rejected on acdm data, below the 5th percentile of the same test's "
            "p-values on dina data. The published figures are the paper's.",
            Plots([plot_against_published("Size-adjusted power", labeled, "quality")], "A mark per cell"),
            *_tabulate_tests(cells, _STEP_KEYS),
        ],
        findings=[
            Finding(
                "Power is within Monte Carlo error of the published figure in "
                f"{cells['within_margin'].sum():,} of {len(cells):,} cells.",
                "Chance alone would leave out up to 5%.",
            )
        ],
    )


def _tabulate_tests(cells: pd.DataFrame, row_keys: list[str]) -> list[Table]:
    return [
        Table(pivot_estimates(rows, row_keys, "test"), str(test), collapsed=True)
        for test, rows in cells.groupby("test", sort=False)
    ]


SELECTION = Study(
    name="selection",
    conditions=parse_conditions(
        {"n_persons": [1000, 2000, 4000], "g": [0.1, 0.2, 0.3], "true_rule": ["dina", "dino", "acdm"]}
    ),
    replicate=run_rule_tests,
    n_replications=_N_PUBLISHED_REPLICATIONS,
    settings={"starts": _N_STARTS},
    summarize=summarize_rejections,
    build_sections=build_sections,
)
