"""The posterior probabilities of the rules."""

import numpy as np
import pandas as pd

from bayescdm import tables
from bayescdm.reporting import plots
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_number
from bayescdm.reporting.terms import MAX_PLOTTED_ROWS, describe_rules
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_count, format_list

_MIN_DECISIVE_PROBABILITY = 0.8


def tabulate_by_step(estimates: Estimates) -> pd.DataFrame:
    """Tabulate a row per step that averages over rules, by label, and a column per rule."""
    model, table = estimates.model, tables.tabulate_rule_probabilities(estimates).pivot_wide()
    labels = dict.fromkeys(model.q.step_labels[step] for step, _ in model.measurement.candidates)
    return table.set_axis(list(labels)).rename_axis(columns=None)


def format_probabilities(estimates: Estimates) -> pd.DataFrame:
    """Format `tabulate_by_step`."""
    table = tabulate_by_step(estimates)
    return (
        table.map(format_number)
        .assign(likeliest=table.idxmax(axis=1))
        .reset_index(names=estimates.model.q.step_noun)
    )


def build_sections(estimates: Estimates | None) -> list[Section]:
    """Build the section, if any step averages over rules."""
    if estimates is None or not estimates.model.measurement.candidates:
        return []
    table = tabulate_by_step(estimates)
    counts = table[table.max(axis=1) >= _MIN_DECISIVE_PROBABILITY].idxmax(axis=1).value_counts()
    by_rule = (
        f": {format_list(f'{rule} at {count}' for rule, count in counts.items())}" if len(counts) else ""
    )
    finding = Finding(
        f"One rule has a probability of {_MIN_DECISIVE_PROBABILITY:.0%} or more at "
        f"{counts.sum() or 'none'} of {format_count(len(table), estimates.model.q.step_noun)}{by_rule}.",
        "The posterior averages over the rules, each by its probability.",
    )
    caption = "Rules that predict nearly the same, as the additive ones often do, share their probability."
    if len(table) > MAX_PLOTTED_ROWS:
        caption += f" These are the first {MAX_PLOTTED_ROWS}."
    panels = plots.canvas.split_into_panels(np.ones(min(len(table), MAX_PLOTTED_ROWS)))
    blocks: list[Block] = [
        describe_rules(list(table.columns)),
        Plots(
            [
                plots.comparison.plot_rule_probabilities(table.iloc[panel], single_panel=True)
                for panel in panels
            ],
            caption,
        ),
        Table(format_probabilities(estimates), "Each rule's posterior probability", collapsed=True),
    ]
    return [Section("Rule probabilities", blocks, [finding])]
