"""The report of a study, and the tables that its sections share."""

import math
from collections.abc import Sequence

import pandas as pd

from bayescdm.reporting.document import Finding, Section, Table
from bayescdm.reporting.formatting import MISSING, format_number
from bayescdm.reporting.pages import render_page
from bayescdm.text import format_count

MAX_EXPANDED_ROWS = 12  # a longer table is collapsed

_MAX_LISTED_ERRORS = 20


def render_study(
    name: str, seed: int, sections: list[Section], counts: pd.DataFrame, replications: pd.DataFrame
) -> str:
    """Render the study's ``sections`` as HTML, followed by the replication counts and errors."""
    tables = [
        Table(
            format_headers(counts),
            "Each condition, with the mean CPU seconds of a replication",
            collapsed=len(counts) > MAX_EXPANDED_ROWS,
        )
    ]
    if len(errors := replications.query("failed")["error"].value_counts().head(_MAX_LISTED_ERRORS)):
        tables.append(Table(errors.reset_index(), "The commonest errors"))
    return render_page(
        f"Simulation study: {name}",
        f"{format_count(len(counts), 'condition')}, {format_count(len(replications), 'replication')}, "
        f"seed {seed}",
        [_summarize_failures(replications)],
        [*sections, Section("Replications", tables)],
    )


def _summarize_failures(replications: pd.DataFrame) -> Finding:
    n_failed, n_unconverged, n_redrawn = replications[["failed", "unconverged", "redrawn"]].sum()
    detail = f"{format_count(n_redrawn, 'data set') if n_redrawn else 'No data set'} had to be redrawn."
    if n_unconverged:
        detail += (
            f" The results include {format_count(n_unconverged, 'replication')} with a fit that did not "
            "converge."
        )
    if n_failed:
        return Finding(
            f"{n_failed:,} of {len(replications):,} replications failed, and are left out.", detail, "alarm"
        )
    return Finding("No replication failed.", detail, "caution" if n_unconverged else "good")


def format_headers(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the underscores in column names with spaces."""
    return table.rename(columns=lambda name: str(name).replace("_", " "))


def format_estimates(estimates: "pd.Series[float]", mc_errors: "pd.Series[float]") -> list[str]:
    """Format each estimate as ``0.052 (±0.007)``, or as ``0.052`` if its error is undefined."""
    return [
        f"{format_number(estimate, 3)} (\N{PLUS-MINUS SIGN}{format_number(mc_error, 3)})"
        if math.isfinite(mc_error)
        else format_number(estimate, 3)
        for estimate, mc_error in zip(estimates, mc_errors, strict=True)
    ]


def pivot_estimates(summary: pd.DataFrame, row_keys: Sequence[str], column_key: str) -> pd.DataFrame:
    """Pivot to an estimate column for each level of ``column_key``, and a published one where it exists."""
    cells = summary.assign(text=format_estimates(summary["estimate"], summary["mc_error"]))
    columns = {}
    for level, rows in cells.set_index(list(row_keys)).groupby(column_key, sort=False):
        columns[level] = rows["text"]
        if "published" in rows and rows["published"].notna().any():
            columns[f"published {level}"] = rows["published"].map(lambda value: format_number(value, 3))
    return format_headers(pd.concat(columns, axis=1).fillna(MISSING).reset_index())
