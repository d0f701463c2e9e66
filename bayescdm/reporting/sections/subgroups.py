"""Differences between subgroups, along covariates and among clusters, in percentage points."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd
from scipy import special

from bayescdm.reporting import plots
from bayescdm.reporting.disclosure import MIN_REPORTED_SIZE, find_withheld_coords, find_withheld_levels
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_intervals, format_points
from bayescdm.reporting.terms import MAX_PLOTTED_ROWS, WITH_INTERVALS, MasteryTerms, get_terms
from bayescdm.spec.estimates import Estimates
from bayescdm.subgroups import differences
from bayescdm.subgroups.differences import Breakdown, Column
from bayescdm.tables import INTERVAL_PROB
from bayescdm.text import format_count, format_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SUMMARY_COLUMNS = ["estimate", "sd", "lower", "upper"]
_MAX_PRINTED_ROWS = 30


def build_sections(estimates: Estimates, by: Sequence[Column] = ()) -> list[Section]:
    """Build a section for each of the model's columns and of ``by``, and one for any coefficients."""
    requested = [differences.create_breakdown(estimates, column) for column in by]
    stored, terms = differences.list_model_breakdowns(estimates), get_terms(estimates.model)
    breakdowns = [*stored, *(part for part in requested if part.is_reestimated)]
    sections = [_build_section(part, terms, estimates.provenance.n_persons) for part in breakdowns]
    return sections + _build_coefficient_sections(estimates)


def describe_comparisons(breakdown: Breakdown, contrasts: pd.DataFrame) -> list[str]:
    """Say what each row of ``contrasts`` compares."""
    column, pairs = breakdown.factor.column, zip(contrasts["level"], contrasts["reference"], strict=True)
    if breakdown.kind == "number":
        return [f"{column}: one SD higher"] * len(contrasts)
    return [f"{column}: {level} minus {reference}" for level, reference in pairs]


def format_contrast_tables(estimates: Estimates) -> list[Table]:
    """Format the differences by the model's subgroups and covariates, for a printed summary."""
    frames = [
        _format_contrasts(part, part.tabulate_contrasts())
        for part in differences.list_model_breakdowns(estimates)
        if part.kind != "clusters"
    ]
    if not frames:
        return []
    frame, caption = (
        pd.concat(frames),
        f"Differences in {get_terms(estimates.model).rate}, in percentage points",
    )
    if (
        estimates.model.structural.get_predictors().covariates
        and estimates.model.structural.get_predictors().columns[1:]
    ):
        caption += " (a covariate's with the other columns held fixed)"
    suffix = f": the first {_MAX_PRINTED_ROWS}" if len(frame) > _MAX_PRINTED_ROWS else ""
    return [Table(frame.head(_MAX_PRINTED_ROWS), caption + suffix)]


def plot_rates(breakdown: Breakdown, terms: MasteryTerms, ax: "Axes | None") -> "Figure":
    """Plot the base rates at every level."""
    rates, column = breakdown.tabulate_rates(), breakdown.factor.column
    if breakdown.kind != "clusters":
        return plots.subgroups.plot_level_rates(rates, column, terms, ax=ax)
    title = f"{terms.rate_title} by {column}, shrunken"
    return plots.subgroups.plot_clusters(
        rates.reset_index(), breakdown.tabulate_contrasts(), title, terms.rate_axis, ax=ax
    )


def plot_contrasts(
    breakdowns: Sequence[Breakdown], reference: object, terms: MasteryTerms, ax: "Axes | None"
) -> "Figure":
    """Plot the differences by each column, but by clusters only if there is no other."""
    if parts := [
        (part, part.tabulate_contrasts(reference)) for part in breakdowns if part.kind != "clusters"
    ]:
        comparisons = [text for part, table in parts for text in describe_comparisons(part, table)]
        return plots.subgroups.plot_contrasts(
            pd.concat(table for _, table in parts), comparisons, terms, ax=ax
        )
    table = scale_to_points(breakdowns[0].tabulate_contrasts(reference))
    subtracted = "the population's" if reference is None else f"that of {reference}"
    title = f"{terms.rate_title} by {breakdowns[0].factor.column}, minus {subtracted}"
    return plots.subgroups.plot_clusters(table, table, title, "Percentage points", ax=ax)


def scale_to_points(table: pd.DataFrame) -> pd.DataFrame:
    """Convert proportions to percentage points."""
    return table.assign(**{name: 100 * table[name] for name in _SUMMARY_COLUMNS})


def _format_contrasts(breakdown: Breakdown, contrasts: pd.DataFrame) -> pd.DataFrame:
    frame = contrasts.assign(
        comparison=describe_comparisons(breakdown, contrasts),
        difference=format_intervals(scale_to_points(contrasts), digits=1),
    )
    return frame[["comparison", "attribute", "difference"]].iloc[
        pd.factorize(frame["level"])[0].argsort(kind="stable")
    ]


def _build_section(breakdown: Breakdown, terms: MasteryTerms, n_persons: int) -> Section:
    column, levels, _ = breakdown.factor
    title, withheld = f"Mastery by {column}", find_withheld_levels(breakdown.factor, n_persons)
    shown = [level for level in levels if level not in withheld]
    notes = [breakdown.note]
    if withheld:
        notes.append(
            f"This leaves out {format_count(len(withheld), 'level')} of {len(levels):,}, so that no result "
            f"can be read or derived for fewer than {MIN_REPORTED_SIZE} persons."
        )
    if len(shown) < 2:
        return Section(
            title, notes[-1:], [Finding(f"The levels of {column} are too small to compare.", notes[-1])]
        )
    if breakdown.is_reestimated:
        notes.append(
            f"The model does not name {column}. These results come from a latent regression on it, and their "
            "intervals include the uncertainty in the item parameters."
        )
    contrasts = breakdown.tabulate_contrasts(shown[0] if breakdown.kind == "levels" else None)
    contrasts = contrasts[contrasts["level"].isin(shown)]
    rates = breakdown.tabulate_rates().loc[shown]
    build = _build_clusters if breakdown.kind == "clusters" else _build_levels
    blocks, finding = build(breakdown, rates, contrasts, terms)
    return Section(title, [*blocks, *filter(None, [" ".join(notes).strip()])], [finding])


def _format_rates(breakdown: Breakdown, rates: pd.DataFrame, terms: MasteryTerms) -> Table:
    column, levels, sizes = breakdown.factor
    shown = list(rates.index.unique("level"))
    cells = pd.Series(format_intervals(rates), rates.index).unstack().loc[shown, list(breakdown.attributes)]
    counts = pd.Series(sizes, levels, name="persons")[shown]
    frame = pd.concat([counts, cells], axis=1).reset_index(names=column, allow_duplicates=True)
    adjusted = ", adjusted" if breakdown.adjusted_for else ""
    return Table(frame, f"{terms.rate_title} by {column}{adjusted}, {WITH_INTERVALS}", collapsed=True)


def _build_levels(
    breakdown: Breakdown, rates: pd.DataFrame, contrasts: pd.DataFrame, terms: MasteryTerms
) -> tuple[list[Block], Finding]:
    caption = f"Differences in {terms.rate}, in percentage points, {WITH_INTERVALS}"
    blocks: list[Block] = [Table(_format_contrasts(breakdown, contrasts), caption, collapsed=True)]
    figures = []
    if len(rates) <= MAX_PLOTTED_ROWS:
        figures.append(
            plots.subgroups.plot_contrasts(contrasts, describe_comparisons(breakdown, contrasts), terms)
        )
    if breakdown.kind == "levels":
        blocks.append(_format_rates(breakdown, rates, terms))
        if figures and not breakdown.adjusted_for:
            figures.append(plots.subgroups.plot_level_rates(rates, breakdown.factor.column, terms))
    if figures:
        blocks.insert(0, Plots(figures, f"{caption}. They describe the persons, and do not show a cause."))
    return blocks, _assess_contrasts(breakdown, contrasts, terms)


def _assess_contrasts(breakdown: Breakdown, contrasts: pd.DataFrame, terms: MasteryTerms) -> Finding:
    """A difference is clear if it is significant after Bonferroni's adjustment for the column's rows."""
    column, sizes = breakdown.factor.column, contrasts["estimate"].abs()
    is_clear = sizes > -special.ndtri((1 - INTERVAL_PROB) / 2 / len(contrasts)) * contrasts["sd"]
    row = contrasts.loc[[(sizes[is_clear] if is_clear.any() else sizes).idxmax()]].iloc[0]
    size, direction = f"{100 * abs(row['estimate']):.0f}", "higher" if row["estimate"] > 0 else "lower"
    subject, against = (
        (f"With one SD more of {column}", "")
        if breakdown.kind == "number"
        else (f"Where {column} is {row['level']}", f" than where it is {row['reference']}")
    )
    points = "percentage point" if size == "1" else "percentage points"
    statement = f"{subject}, the {terms.rate} of {row['attribute']} is {size} {points} {direction}{against}."
    detail = (
        f"The {INTERVAL_PROB:.0%} interval is {format_points(row['lower'])} to {format_points(row['upper'])}."
    )
    if breakdown.adjusted_for:
        detail += f" That is with {format_list(breakdown.adjusted_for)} held fixed."
    if not is_clear.any():
        return Finding(f"No difference by {column} is clear.", f"The largest estimate: {statement} {detail}")
    if len(contrasts) > 1:
        verb = "are" if is_clear.sum() > 1 else "is"
        detail += (
            f" Of {len(contrasts):,} differences, {is_clear.sum():,} {verb} clear, allowing for their number."
        )
    return Finding(statement, detail)


def _build_clusters(
    breakdown: Breakdown, rates: pd.DataFrame, contrasts: pd.DataFrame, terms: MasteryTerms
) -> tuple[list[Block], Finding]:
    column, table = breakdown.factor.column, rates.reset_index()
    figures = [
        plots.subgroups.plot_clusters(rows, contrasts, f"{terms.rate_title} by {column}", terms.rate_axis)
        for _, rows in table.groupby("attribute", sort=False)
    ]
    caption = (
        f"Each level of {column}, from the lowest to the highest, with its {INTERVAL_PROB:.0%} interval. The "
        "dashed line is the population. Levels whose intervals overlap cannot be ranked."
    )
    deciles = table.groupby("attribute")["estimate"].quantile(pd.Index([0.1, 0.9])).unstack()
    spreads = deciles[0.9] - deciles[0.1]
    headline = (
        f"By {column}, the {terms.rate} of {spreads.idxmax()} varies by {100 * spreads.max():.0f} percentage "
        "points among the middle 80%."
    )
    below, above = (
        contrasts[mask].sort_values("estimate")["level"].unique()
        for mask in (contrasts["upper"] < 0, contrasts["lower"] > 0)
    )
    names = f" (from the lowest: {format_list(below, 5)})" if len(below) else ""
    detail = (
        f"Clearly below the population in some attribute: {len(below):,} of {table['level'].nunique():,}"
        f"{names}. Clearly above it: {len(above):,}."
    )
    return [Plots(figures, caption), _format_rates(breakdown, rates, terms)], Finding(headline, detail)


def _build_coefficient_sections(estimates: Estimates) -> list[Section]:
    predictors = estimates.model.structural.get_predictors()
    if not predictors.has_linear_predictor:
        return []
    table = differences.tabulate_coefficients(estimates)
    table = table[~table["term"].isin(find_withheld_coords(estimates)["term"])]
    if table.empty:
        return []
    frame = table[["attribute", "term"]].assign(coefficient=format_intervals(table))
    text = differences.describe_coefficients(estimates, set(table["term"]))
    return [Section("Coefficients", [text, Table(frame, f"Coefficients, {WITH_INTERVALS}", collapsed=True)])]
