"""The tests of a rule selection, and the chosen model against the saturated one."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayescdm.checks.result import SIGNIFICANCE_LEVEL
from bayescdm.comparison.agreement import tabulate_agreement
from bayescdm.reporting import plots
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_number, format_p_value
from bayescdm.reporting.sections.estimation import format_mode_statistics
from bayescdm.reporting.sections.rule_probabilities import tabulate_by_step
from bayescdm.reporting.terms import MAX_PLOTTED_ROWS, describe_rules
from bayescdm.selection.procedure import RuleSelection
from bayescdm.spec.rules import SATURATED
from bayescdm.text import format_count, format_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def select_tested_steps(selection: RuleSelection) -> pd.DataFrame:
    """Return the decisions at the steps where rules differ, indexed by step label."""
    model = selection.chosen.model
    return selection.decisions.set_axis(list(model.q.step_labels))[model.measurement.latent_groups.sizes > 2]


def _tabulate_p_values(selection: RuleSelection) -> pd.DataFrame:
    """Return the deciding test's adjusted p-values, by tested step and rule."""
    table = selection.table[selection.table["test"] == selection.tests[0]]
    tested = select_tested_steps(selection)
    p_values = table.pivot_table("p_adjusted", ["item", "step"], "rule", dropna=False, sort=False)
    return p_values.reindex(pd.MultiIndex.from_frame(tested[["item", "step"]])).set_axis(tested.index)


def plot_tests(selection: RuleSelection, rows: slice | None = None, ax: "Axes | None" = None) -> "Figure":
    """Plot every tested step, or these ``rows`` of them in one panel."""
    decisions, alpha = select_tested_steps(selection).iloc[rows or slice(None)], selection.decision_rule.alpha
    return plots.comparison.plot_rule_tests(
        decisions,
        _tabulate_p_values(selection),
        selection.tests[0],
        alpha,
        single_panel=rows is not None,
        ax=ax,
    )


def list_findings(selection: RuleSelection) -> list[Finding]:
    """Report the chosen rules, and how far they can be relied on."""
    tested, noun = select_tested_steps(selection), selection.chosen.model.q.step_noun
    findings = [
        Finding(f"The {name} model did not converge, so do not rely on these tests.", "", "alarm")
        for name, optimum in {"saturated": selection.saturated, "chosen": selection.chosen}.items()
        if not optimum.converged
    ]
    if tested.empty:
        return [*findings, Finding("There is nothing to select.", f"All rules coincide at every {noun}.")]
    n_reduced, counts = (tested["rule"] != SATURATED.name).sum(), tested["rule"].value_counts()
    headline = f"A simpler rule will do for {n_reduced} of {format_count(len(tested), noun)} tested."
    candidates, chosen = selection.table["rule"].unique(), (f"{rule} for {n}" for rule, n in counts.items())
    findings.append(Finding(headline, f"Tested: {format_list(candidates)}. Chosen: {format_list(chosen)}."))
    if rejections := selection.backward_rejections:
        labels = selection.chosen.model.q.step_labels
        names = format_list([f"{h.rule.name} at {labels[h.step]}" for h in rejections], 8)
        detail = (
            "The tests lift the order constraints, and there an attribute then lowers the chance of passing. "
            "Against a monotone alternative the rule would be retained. Check the key and the Q-matrix."
        )
        findings.append(
            Finding(f"Rejected only because the {noun} runs backward: {names}.", detail, "caution")
        )
    if n_reduced:
        findings.append(_compare_with_saturated(selection.comparison))
    if undecided := list(tested.index[tested["undecided"]]):
        detail = (
            "Rules that contradict each other were both retained, so the choice there is weakly supported."
        )
        findings.append(Finding(f"The data cannot decide at {format_list(undecided, 8)}.", detail, "caution"))
    if disputed := list(tested.index[tested[list(selection.tests)].nunique(axis=1) > 1]):
        findings.append(
            Finding(
                f"The tests disagree at {format_list(disputed, 8)}.",
                f"The {selection.tests[0]} test decided.",
            )
        )
    return findings


def _compare_with_saturated(comparison: "pd.Series[float]") -> Finding:
    size = (
        f"It has {comparison['n_parameters_chosen']:,.0f} parameters in place of "
        f"{comparison['n_parameters_saturated']:,.0f}."
    )
    if pd.isna(comparison["p_value"]):
        return Finding("The chosen model is smaller than the saturated one.", size)
    aic, bic = (
        "chosen" if comparison[f"{name}_chosen"] <= comparison[f"{name}_saturated"] else "saturated"
        for name in ("aic", "bic")
    )
    criteria = (
        f"AIC and BIC both prefer the {aic} model."
        if aic == bic
        else f"AIC prefers the {aic} model, and BIC the {bic}."
    )
    detail = (
        f"{size} {criteria} The likelihood ratio {format_number(comparison['statistic'], 1)} on "
        f"{comparison['df']:.0f} df has a p-value of {format_p_value(comparison['p_value'])}."
    )
    if comparison["p_value"] < SIGNIFICANCE_LEVEL:
        return Finding("Taken whole, the chosen model fits worse than the saturated one.", detail, "caution")
    return Finding("The chosen model fits about as well as the saturated one.", detail, "good")


def build_sections(selection: RuleSelection) -> list[Section]:
    """Build the section on the tests, if any step was tested."""
    if (tested := select_tested_steps(selection)).empty:
        return []
    noun, test = selection.chosen.model.q.step_noun, selection.tests[0]
    caption = (
        f"A small p-value rejects a rule, and the dashed line marks {selection.decision_rule.alpha:g}. The "
        "chosen rule stands on the right, with a question mark where the data cannot decide. A rule may be "
        f"retained only because few persons attempted the {noun}."
    )
    if len(tested) > MAX_PLOTTED_ROWS:
        caption += f" These are the first {MAX_PLOTTED_ROWS}."
    panels = plots.canvas.split_into_panels(
        np.full(min(len(tested), MAX_PLOTTED_ROWS), plots.comparison.STEP_HEIGHT)
    )
    p_values = _tabulate_p_values(selection)
    decisions = pd.concat(
        [tested["rule"].rename("chosen"), p_values.map(format_p_value).add_prefix("p, "), tested["attempts"]],
        axis=1,
    )
    if selection.posterior is not None:
        probabilities = tabulate_by_step(selection.posterior)
        modal = probabilities.idxmax(axis=1) + probabilities.max(axis=1).map(" ({:.2f})".format)
        decisions["likeliest rule (probability)"] = modal.reindex(tested.index, fill_value="")
    blocks: list[Block] = [
        describe_rules([SATURATED.name, *p_values.columns]),
        Plots([plot_tests(selection, panel) for panel in panels], caption),
        Table(decisions.reset_index(names=noun), f"The {test} test's p-values, after any adjustment."),
    ]
    if (tested["note"] != "").any():
        blocks.append(Table(tested.loc[tested["note"] != "", ["note"]].reset_index(names=noun), "Cautions."))
    if len(selection.tests) > 1:
        by_test = tested[list(selection.tests)].reset_index(names=noun)
        blocks.append(Table(by_test, "The rule that each test alone would choose", collapsed=True))
    table = selection.table[selection.table["test"] == test]
    statistics = table[[*dict.fromkeys(["item", noun]), "rule", "statistic", "df"]].assign(
        p=table["p_value"].map(format_p_value)
    )
    blocks.append(
        Table(statistics, f"The {test} test's statistics, with unadjusted p-values", collapsed=True)
    )
    return [Section("Rules", blocks)]


def build_comparison_section(selection: RuleSelection) -> Section:
    """Build the section that compares the chosen model with the saturated one."""
    modes = {"saturated": selection.saturated, "chosen": selection.chosen}
    table = pd.DataFrame(
        [{"model": name} | format_mode_statistics(optimum) for name, optimum in modes.items()]
    )
    attribute, profile = tabulate_agreement(modes).iloc[0]
    text = (
        f"The saturated model has gdina at every {selection.chosen.model.q.step_noun}. The two models "
        f"agree on {attribute:.1%} of mastery decisions, and give the same whole profile to {profile:.1%} "
        "of persons."
    )
    return Section("Chosen against saturated", [text, Table(table)])
