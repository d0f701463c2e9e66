"""The items or steps: guess, slip, and the latent groups between them."""

import numpy as np
import pandas as pd

from bayescdm import tables
from bayescdm.data.splitting import get_split
from bayescdm.reporting import plots
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_intervals
from bayescdm.reporting.parameter_names import describe_latent_groups
from bayescdm.reporting.terms import (
    MAX_PLOTTED_ROWS,
    MIN_DISCRIMINATION,
    MIN_LOG_ODDS_RATIO,
    WITH_INTERVALS,
    find_weak_steps,
    list_required_attributes,
)
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.text import format_count, format_list

_MAX_LISTED_GROUPS = 3_000


def tabulate_steps(estimates: Estimates) -> pd.DataFrame:
    """Return the item table, indexed by step label."""
    return tables.tabulate_items(estimates).set_axis(list(estimates.model.q.step_labels))


def format_step_table(model: Model, rows: pd.DataFrame) -> pd.DataFrame:
    """Format rows of `tabulate_steps`."""
    rules = (
        {"rule": list(rows["rule"])}
        if len({*model.measurement.rules, *model.measurement.rule_labels}) > 1
        else {}
    )
    intervals = {name: format_intervals(rows, name) for name in ("guess", "slip", "discrimination")}
    return pd.DataFrame({model.q.step_noun: rows.index} | rules | intervals)


def build_section(estimates: Estimates) -> Section:
    """Build the section."""
    model, rows = estimates.model, tabulate_steps(estimates)
    noun = model.q.step_noun
    caption = (
        f"Guess is the chance of passing with none of the attributes that the {noun} requires, and 1 "
        "\N{MINUS SIGN} slip is the chance with all of them. The gap is its discrimination: the wider, the "
        f"more the {noun} tells."
    )
    if noun == "step":
        caption += (
            " An item with partial credit is a sequence of steps, each reached by passing the one before."
        )
    plotted = rows
    if len(rows) > MAX_PLOTTED_ROWS:
        plotted = rows.nsmallest(MAX_PLOTTED_ROWS, "discrimination")
        caption += f" These are the {MAX_PLOTTED_ROWS} weakest."
    panels = plots.canvas.split_into_panels(
        plots.canvas.compute_row_heights(list(map(plots.canvas.wrap_label, plotted.index)))
    )
    requires = [", ".join(list_required_attributes(model, step)) for step in range(len(rows))]
    blocks: list[Block] = [
        Plots([plots.steps.plot_items(plotted.iloc[panel], single_panel=True) for panel in panels], caption),
        Table(
            format_step_table(model, rows).assign(requires=requires),
            f"Every {noun}, {WITH_INTERVALS}",
            collapsed=True,
        ),
        *_build_group_blocks(estimates),
    ]
    return Section(f"{noun.capitalize()}s", blocks, _list_findings(model, rows))


def _build_group_blocks(estimates: Estimates) -> list[Block]:
    """Cover the steps at which guess and slip are not the only probabilities."""
    model, groups = estimates.model, estimates.model.measurement.latent_groups
    blocks: list[Block] = []
    steps = np.unique(groups.step_index[model.measurement.has_intermediate_probability])
    n_groups = groups.sizes[steps].sum()
    if 0 < n_groups <= MAX_PLOTTED_ROWS:
        panels = plots.canvas.split_into_panels(groups.sizes[steps] + 1 + plots.steps.HEADING_PADDING)
        figures = [
            plots.steps.plot_probabilities(estimates, steps[panel], single_panel=True) for panel in panels
        ]
        caption = (
            "Where some of the attributes may help without the rest. A row has a digit for each attribute in "
            "its heading, 1 if it is mastered."
        )
        blocks.append(Plots(figures, caption))
    if n_groups > _MAX_LISTED_GROUPS:
        blocks.append(
            f"The {n_groups:,} combinations of required attributes are too many to list. The fit's "
            "probabilities() has them all."
        )
    elif n_groups:
        rows = tables.tabulate_probabilities(estimates)[np.isin(groups.step_index, steps)]
        labels = np.array(model.q.step_labels)[groups.step_index[rows.index]]
        frame = pd.DataFrame(
            {
                model.q.step_noun: labels,
                "mastered": np.array(describe_latent_groups(model), object)[rows.index],
                "probability": format_intervals(rows),
            }
        )
        blocks.append(Table(frame, f"Passing by attributes mastered, {WITH_INTERVALS}", collapsed=True))
    return blocks


def _list_findings(model: Model, rows: pd.DataFrame) -> list[Finding]:
    q, scores = model.q, model.data.scores
    # A fit without its responses has no record of unattempted steps.
    is_unattempted = (scores.max(axis=0, initial=-1)[q.step_item] < q.step_number - 1) & (len(scores) > 0)
    discrimination = rows["discrimination"][~is_unattempted].sort_values()
    noun, threshold = model.q.step_noun, f"{100 * MIN_DISCRIMINATION:.0f} percentage points"
    odds = f"{np.exp(MIN_LOG_ODDS_RATIO):.1f} times"
    cause = "Having every required attribute, rather than none, raises"
    if weak := list(discrimination.index[find_weak_steps(rows)[discrimination.index]]):
        headline = (
            f"{len(weak)} of {format_count(len(rows), noun)} {'are' if weak[1:] else 'is'} weak: "
            f"{format_list(weak, 8)}."
        )
        detail = (
            f"{cause} the estimated chance of passing by less than {threshold}, and its odds less than "
            f"{odds}. Review the content and the Q-matrix there."
        )
        findings = [Finding(headline, detail, "caution")]
    else:
        findings = [
            Finding(
                f"No {noun} is weak.",
                f"{cause} each estimated chance of passing by at least {threshold}, or its odds {odds}.",
                "good",
            )
        ]
    if negative := list(discrimination.index[discrimination < 0]):
        detail = (
            "Persons with none of the required attributes pass more often than those with all. Check the key."
        )
        findings.append(Finding(f"Running backward: {format_list(negative)}.", detail, "caution"))
    if split := get_split(q):
        headline = f"The parameters of {format_list(split.items, 8)} differ by {split.factor.column}."
        detail = (
            "The model was specified so. Such an item is listed once for each level, and the same answer to "
            "it can count differently toward a person's result."
        )
        findings.append(Finding(headline, detail))
    if is_unattempted.any():
        headline = f"Nobody attempted {format_list(rows.index[is_unattempted])}."
        findings.append(Finding(headline, "The figures there do not come from the data.", "caution"))
    return findings
