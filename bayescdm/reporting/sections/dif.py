"""The items that work differently in subgroups, and how they were found."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayescdm.arrays import Ints
from bayescdm.dif.procedure import LR, MIN_FLAGGED_PROBABILITY, POSTERIOR, DifResult
from bayescdm.reporting import plots
from bayescdm.reporting.description import format_model_name
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import MISSING, format_numbers, format_p_value, format_percent
from bayescdm.reporting.terms import MAX_PLOTTED_ROWS
from bayescdm.text import format_count, format_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_DESCRIBED_ITEMS = 8
_MIN_REVERSAL = 0.015  # of the effect size over the difference in success rate, which is rounded
_MAX_FLAGGED_FRACTION = 0.5  # above this, the anchors are a minority


def summarize_result(result: DifResult) -> Finding:
    """State which items are flagged."""
    items, column = result.flagged_items, result.factor.column
    tested = format_count(int(result.is_tested.sum()), "item")
    if not items:
        detail = "A small difference can go unnoticed, the more easily the smaller a subgroup is."
        return Finding(
            f"There is no evidence that any of {tested} works differently by {column}.", detail, "good"
        )
    verb = "work" if items[1:] else "works"
    headline = f"{len(items)} of {tested} {verb} differently by {column}: {format_list(items, 12)}."
    detail = (
        "There, persons with the same attributes have different chances of passing. That is a reason to "
        "review an item's content, and not yet proof that it is unfair."
    )
    return Finding(headline, detail, "caution")


def list_findings(result: DifResult) -> list[Finding]:
    """State the conclusion, the largest differences, and how far they can be relied on."""
    findings = (
        [Finding("Do not rely on these results yet.", result.problem, "alarm")] if result.problem else []
    )
    findings.append(summarize_result(result))
    table, is_tested = result.table.set_axis(result.success_rates.index), result.is_tested
    for label, row in (
        table[table["flagged"]]
        .nlargest(_MAX_DESCRIBED_ITEMS, "effect_size")
        .dropna(subset="effect_size")
        .iterrows()
    ):
        rates = result.success_rates.T[str(label)].dropna().sort_values()
        is_reversed = row["effect_size"] - np.ptp(rates.to_numpy()) > _MIN_REVERSAL
        reversal = " The order of the subgroups depends on the attributes mastered." if is_reversed else ""
        findings.append(
            Finding(
                f"{label} differs by {100 * row['effect_size']:.0f} percentage points.",
                f"At equal mastery, {format_percent(rates.iloc[-1])} pass where {result.factor.column} is "
                f"{rates.index[-1]}, and {format_percent(rates.iloc[0])} where it is {rates.index[0]}."
                f"{reversal}",
            )
        )
    if len(result.flagged_items) > _MAX_FLAGGED_FRACTION * is_tested.sum():
        detail = (
            "The subgroups may differ in something that the attributes do not cover. Check the model's fit."
        )
        findings.append(Finding("Most items are flagged.", detail, "caution"))
    if not is_tested.all():
        headline = f"Not tested: {format_list(np.array(result.model.q.items)[~is_tested], 8)}."
        findings.append(Finding(headline, "The subgroups have too few responses there to be compared."))
    return findings


def plot_rates(result: DifResult, rows: Ints | None = None, ax: "Axes | None" = None) -> "Figure":
    """Plot every step, or these ``rows`` in one panel."""
    selected = slice(None) if rows is None else rows
    title = f"{result.model.q.step_noun.capitalize()}s by {result.factor.column}"
    return plots.dif.plot_success_rates(
        result.success_rates.iloc[selected], result.table.iloc[selected], title, rows is not None, ax=ax
    )


def _format_table(result: DifResult) -> pd.DataFrame:
    table = result.table
    columns: dict[str, object] = {result.model.q.step_noun: result.success_rates.index}
    if result.method == POSTERIOR:
        columns["probability of DIF"] = list(map(format_percent, table["probability"]))
    else:
        columns |= {
            "statistic": format_numbers(table["statistic"], 1),
            "df": [str(df or MISSING) for df in table["df"]],
            "adjusted p": list(map(format_p_value, table["p_adjusted"])),
        }
    return pd.DataFrame(
        columns
        | {"effect size": table["effect_size"], "flagged": table["flagged"], "favors": table["favors"]}
    )


def build_sections(result: DifResult) -> list[Section]:
    """Build the evidence and the methods."""
    table, noun, factor = result.table, result.model.q.step_noun, result.factor
    order = np.lexsort([-table["effect_size"].fillna(0), ~table["flagged"]])
    plotted = np.sort(order[:MAX_PLOTTED_ROWS])
    caption = (
        "Each subgroup's chance of passing, if it had the attributes of the whole sample. The effect size is "
        "the mean gap between persons with the same attributes. It exceeds the distance between the markers "
        "where a subgroup gains among masters and loses among the rest."
    )
    if len(plotted) < len(table):
        caption += f" These are the {len(plotted)} {noun}s with the clearest differences."
    figures = [
        plot_rates(result, plotted[rows]) for rows in plots.canvas.split_into_panels(np.ones(len(plotted)))
    ]
    frame, flagged = _format_table(result), order[: table["flagged"].sum()]
    note = " An item's steps are tested together." if noun == "step" else ""
    blocks: list[Block] = [
        *(
            [
                Table(
                    frame.iloc[flagged].drop(columns="flagged"), f"The flagged {noun}s, by effect size.{note}"
                )
            ]
            if len(flagged)
            else []
        ),
        Plots(figures, caption),
        Table(frame, f"Every {noun}", collapsed=True),
        Table(
            pd.DataFrame({"level": factor.levels, "persons": factor.sizes}),
            f"The subgroups by {factor.column}.",
        ),
    ]
    return [Section("Differences between subgroups", blocks), Section("Methods", [_describe_method(result)])]


def _describe_method(result: DifResult) -> str:
    text = (
        f"We examined differential item functioning (DIF) under the {format_model_name(result.model)} model "
        f"(de la Torre, 2011), with a separate distribution of attributes for each level of "
        f"{result.factor.column}."
    )
    if result.method == POSTERIOR:
        return (
            f"{text} In a Gibbs sampler, each item's parameters were either shared, or drawn independently "
            "from their prior for each subgroup. The proportion of items with DIF had a uniform prior. Items "
            f"were flagged above a posterior probability of {MIN_FLAGGED_PROBABILITY:g}. Effect sizes "
            "average over both cases, so they are near 0 where DIF is improbable."
        )
    design = result.model.data.design
    covariance = f"a sandwich covariance ({design.description})" if design else "the outer-product covariance"
    test = "a likelihood-ratio test" if result.method == LR else f"a Wald test with {covariance}"
    anchors = {
        0: "in one fit where every item had separate parameters",
        1: "with all other items as anchors",
    }.get(
        result.n_rounds,
        f"with the items that were not flagged as anchors, purified over {result.n_rounds} rounds",
    )
    return (
        f"{text} Each item's parameters were compared by {test}, {anchors}. The p-values were adjusted by "
        f"Holm's method, and items were flagged at {result.alpha:g}."
    )
