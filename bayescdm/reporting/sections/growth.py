"""The population over time: growth, learning and forgetting, and how person columns change them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from bayescdm import growth, tables
from bayescdm.arrays import Floats
from bayescdm.reporting import plots
from bayescdm.reporting.disclosure import MIN_REPORTED_SIZE, find_withheld_levels
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_intervals, format_percent, format_points
from bayescdm.reporting.sections.attributes import format_level_table
from bayescdm.reporting.sections.subgroups import describe_comparisons, scale_to_points
from bayescdm.reporting.terms import WITH_INTERVALS, get_terms
from bayescdm.spec.estimates import Estimates
from bayescdm.subgroups import differences
from bayescdm.subgroups.differences import Breakdown, Column
from bayescdm.text import format_count, format_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PLOTTED_ROWS = 40
_MAX_PRINTED_ROWS = 30


def _has_transitions(estimates: Estimates) -> bool:
    return "learning" in estimates.model.spec.parameters


def tabulate_transitions(estimates: Estimates) -> pd.DataFrame:
    """Tabulate the kinds of transition that the model permits."""
    kinds = tuple(kind for kind in growth.KINDS if kind in estimates.model.spec.parameters) or growth.KINDS
    return tables.tabulate_measure(estimates, growth.create_transition_measure(estimates.model, kinds))


def plot_rates(estimates: Estimates, by: Column | None, ax: "Axes | None" = None) -> "Figure":
    """Plot the base rates over time, for the population or for each level of ``by``."""
    growth.require_occasions(estimates.model, "A plot of growth")
    terms = get_terms(estimates.model)
    if by is None:
        return plots.growth.plot_growth(tables.tabulate_base_rates(estimates).reset_index(), "", terms, ax=ax)
    breakdown = differences.create_level_breakdown(estimates, by)
    return plots.growth.plot_growth(
        breakdown.tabulate_rates().reset_index(), breakdown.factor.column, terms, ax=ax
    )


def _spread_columns(
    table: pd.DataFrame, keys: list[str], headings: "pd.Series[str]", digits: int
) -> pd.DataFrame:
    """Format the intervals, with a row per value of ``keys`` and a column per heading."""
    cells = table[keys].assign(heading=headings.to_numpy(), cell=format_intervals(table, digits=digits))
    wide = cells.pivot_table("cell", keys, "heading", aggfunc="first", sort=False)
    return wide.rename_axis(columns=None).reset_index(allow_duplicates=True)


def _label_intervals(table: pd.DataFrame) -> "pd.Series[str]":
    return table["from_occasion"].astype(str) + " to " + table["to_occasion"].astype(str)


def _format_rates(estimates: Estimates) -> Table:
    rates = tables.tabulate_base_rates(estimates).reset_index()
    frame = _spread_columns(rates, ["attribute"], rates["occasion"].astype(str), 2)
    return Table(frame, f"{get_terms(estimates.model).rate_title} by occasion")


def _format_transitions(table: pd.DataFrame) -> Table:
    frame = _spread_columns(
        table.assign(occasions=_label_intervals(table)), ["occasions", "attribute"], table["kind"], 2
    )
    return Table(frame, "The proportion of non-masters who gained an attribute, and of masters who lost it")


def _list_effects(estimates: Estimates) -> list[tuple[Breakdown, pd.DataFrame]]:
    """Tabulate each of the model's columns' effect on learning, or on growth, without the withheld levels."""
    measure = growth.create_measure(estimates.model, "learning" if _has_transitions(estimates) else "growth")
    effects = []
    for breakdown in differences.list_model_breakdowns(estimates, measure):
        shown = _list_shown_levels(breakdown)
        table = breakdown.tabulate_contrasts(shown[0] if shown and breakdown.kind == "levels" else None)
        effects.append((breakdown, table[table["level"].isin(shown)]))
    return effects


def _list_shown_levels(breakdown: Breakdown) -> list[str]:
    withheld = find_withheld_levels(breakdown.factor)
    return [level for level in breakdown.factor.levels if level not in withheld]


def _format_effects(estimates: Estimates, effects: list[tuple[Breakdown, pd.DataFrame]]) -> Table:
    table = pd.concat(rows.assign(comparison=describe_comparisons(part, rows)) for part, rows in effects)
    frame = _spread_columns(scale_to_points(table), ["comparison", "attribute"], _label_intervals(table), 1)
    subject = "the rate of learning" if _has_transitions(estimates) else "growth"
    return Table(frame, f"Differences in {subject}, in percentage points")


def format_tables(estimates: Estimates) -> list[Table]:
    """Format the population's tables, for a printed summary."""
    parts = [_format_rates(estimates)]
    if _has_transitions(estimates):
        parts.append(_format_transitions(tabulate_transitions(estimates)))
    if effects := [effect for effect in _list_effects(estimates) if len(effect[1])]:
        parts.append(_format_effects(estimates, effects))
    return [
        Table(part.frame.head(_MAX_PRINTED_ROWS), f"{part.caption}: the first {_MAX_PRINTED_ROWS}")
        if len(part.frame) > _MAX_PRINTED_ROWS
        else part
        for part in parts
    ]


def _add_intervals(table: Table, collapsed: bool = True) -> Table:
    return Table(table.frame, f"{table.caption}, {WITH_INTERVALS}", collapsed)


def _find_clear_signs(table: pd.DataFrame) -> Floats:
    """Return each estimate's sign, or 0 if chance could give it among this many rows (Bonferroni)."""
    threshold = -special.ndtri((1 - tables.INTERVAL_PROB) / 2 / len(table))
    return np.where(table["estimate"].abs() > threshold * table["sd"], np.sign(table["estimate"]), 0)


def _describe_signs(table: pd.DataFrame, names: "pd.Series[str]", higher: str, lower: str) -> str:
    """Name the rows that clearly differ from 0, with their estimates in percentage points."""
    signs = _find_clear_signs(table)
    parts = {higher: signs > 0, lower: signs < 0}
    entries = names + " (" + table["estimate"].map(format_points) + " points)"
    return " and ".join(
        f"{verb} for {format_list(entries[mask], 6)}" for verb, mask in parts.items() if mask.any()
    )


def _build_growth_section(estimates: Estimates) -> Section:
    terms, size = get_terms(estimates.model), len(estimates.model.q.attributes)
    changes = tables.tabulate_measure(estimates, growth.create_growth_measure(estimates.model))
    overall = changes.tail(size)
    span, signs = (
        _label_intervals(overall).iloc[0],
        _describe_signs(overall, overall["attribute"], "rose", "fell"),
    )
    headline = (
        f"From occasion {span}, the {terms.rate} {signs}."
        if signs
        else f"From occasion {span}, no {terms.rate} clearly changed."
    )
    findings = [
        Finding(
            headline, "This assumes that items which all occasions share have not become easier or harder."
        )
    ]
    figures = [plot_rates(estimates, None)]
    frame = _spread_columns(scale_to_points(changes), ["attribute"], _label_intervals(changes), 1)
    parts = [_format_rates(estimates), Table(frame, "Growth, in percentage points")]
    if _has_transitions(estimates):
        transitions = tabulate_transitions(estimates)
        parts.append(_format_transitions(transitions))
        figures += (
            [plots.growth.plot_transitions(transitions)] if len(transitions) <= _MAX_PLOTTED_ROWS else []
        )
        findings.append(_summarize_transitions(transitions))
    caption = (
        "The rates describe everyone who took part, and include estimates for those who missed an occasion."
    )
    levels = [format_level_table(estimates)] if estimates.model.q.levels.chains else []
    return Section("Growth", [Plots(figures, caption), *map(_add_intervals, parts), *levels], findings)


def _summarize_transitions(table: pd.DataFrame) -> Finding:
    ranges = {
        kind: " to ".join(dict.fromkeys(map(format_percent, rates.agg(["min", "max"]))))
        for kind, rates in table.groupby("kind")["estimate"]
    }
    detail = "The model assumes that no attribute is lost."
    if "forgetting" in ranges:
        detail = f"Of those who had one, {ranges['forgetting']} lost it."
    return Finding(
        f"From one occasion to the next, {ranges['learning']} of those who lacked an attribute gained it.",
        detail,
    )


def _build_effect_section(estimates: Estimates, breakdown: Breakdown, table: pd.DataFrame) -> Section:
    (column, levels, _), shown = breakdown.factor, _list_shown_levels(breakdown)
    title, notes = f"Growth by {column}", [breakdown.note]
    if len(shown) < len(levels):
        notes.append(
            f"This leaves out {format_count(len(levels) - len(shown), 'level')}, so that no result can be "
            "read "
            f"or derived for fewer than {MIN_REPORTED_SIZE} persons."
        )
    if len(shown) < 2:
        return Section(
            title, notes[-1:], [Finding(f"The levels of {column} are too small to compare.", notes[-1])]
        )
    blocks: list[Block] = [
        _add_intervals(_format_effects(estimates, [(breakdown, table)]), len(table) > _MAX_PRINTED_ROWS)
    ]
    if len(shown) <= plots.growth.MAX_LEVELS:
        stored = next(
            part for part in differences.list_model_breakdowns(estimates) if part.factor.column == column
        )
        rates = stored.tabulate_rates().loc[shown].reset_index()
        figure = plots.growth.plot_growth(rates, column, get_terms(estimates.model))
        blocks.insert(0, Plots([figure], " ".join(notes).strip()))
    else:
        blocks += filter(None, notes)
    subject = "Learning" if _has_transitions(estimates) else "Growth"
    return Section(title, blocks, [_summarize_effects(subject, breakdown, table)])


def _summarize_effects(subject: str, breakdown: Breakdown, table: pd.DataFrame) -> Finding:
    column, n_clear = breakdown.factor.column, np.count_nonzero(_find_clear_signs(table))
    if not n_clear:
        return Finding(
            f"{subject} does not clearly differ by {column}.",
            "Among this many comparisons, chance could give the differences found.",
        )
    detail = (
        f"Chance does not explain {n_clear} of {format_count(len(table), 'difference')}. A difference is an "
        f"effect of {column} only if that was assigned at random."
    )
    if len(breakdown.factor.levels) > 2:
        return Finding(f"{subject} differs between some levels of {column}.", detail)
    names = table["attribute"]
    if table["to_occasion"].nunique() > 1:
        names = names + " from " + _label_intervals(table)
    signs = _describe_signs(table, names, "is higher", "is lower")
    return Finding(f"{subject} ({describe_comparisons(breakdown, table)[0]}) {signs}.", detail)


def build_sections(estimates: Estimates) -> list[Section]:
    """Build the section on growth, and one for each of the model's columns."""
    effects = (_build_effect_section(estimates, *effect) for effect in _list_effects(estimates))
    return [_build_growth_section(estimates), *effects]
