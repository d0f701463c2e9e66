"""What models, fits and selections show in a terminal and in a notebook. None scores any person."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bayescdm.reporting.description import (
    describe_data,
    describe_model,
    describe_predictors,
    describe_sample,
    describe_split_items,
    format_model_name,
)
from bayescdm.reporting.document import Finding, Table
from bayescdm.reporting.formatting import capitalize_first, wrap_text
from bayescdm.reporting.sections import (
    attributes,
    estimation,
    growth,
    linking,
    rule_probabilities,
    rule_tests,
    steps,
    subgroups,
    validity,
)
from bayescdm.selection.procedure import RuleSelection
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.tables import INTERVAL_PROB

_N_WEAKEST_STEPS = 5
_MAX_RULE_ROWS = 30


class Summary(NamedTuple):
    """A title, findings, labelled lines of text, and tables."""

    title: str
    findings: Sequence[Finding]
    fields: Mapping[str, list[str]]
    tables: Sequence[Table]


class Summarized(ABC):
    """An object that shows a summary: text in a terminal, and HTML in a notebook."""

    @abstractmethod
    def _summarize(self) -> Summary: ...

    def __repr__(self) -> str:
        summary = self._summarize()
        lines = [
            summary.title,
            *(wrap_text(f"{finding.headline} {finding.detail}") for finding in summary.findings),
        ]
        margin = max(map(len, summary.fields), default=0) + 4
        for name, entries in summary.fields.items():
            lines += [
                wrap_text(entry, ("" if index else f"  {name}").ljust(margin))
                for index, entry in enumerate(entries)
            ]
        for table in summary.tables:
            lines += ["", table.caption, textwrap.indent(_align_columns(table.frame), "  ")]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from bayescdm.reporting.rendering import render_template

        return render_template("summary.html", summary=self._summarize())


def _align_columns(frame: pd.DataFrame) -> str:
    rows = [list(frame.columns), *frame.astype(str).to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _truncate_rules(frame: pd.DataFrame, caption: str) -> Table:
    return Table(
        frame.head(_MAX_RULE_ROWS),
        f"{caption} (the first {_MAX_RULE_ROWS})" if len(frame) > _MAX_RULE_ROWS else caption,
    )


def summarize_model(model: Model) -> Summary:
    """Summarize the data, rules, attributes and priors."""
    fields = describe_model(model) | linking.describe_anchors(model)
    return Summary(f"{capitalize_first(format_model_name(model))} model", (), fields, ())


def _format_population(estimates: Estimates) -> list[Table]:
    caption = f"Attributes ({INTERVAL_PROB:.0%} intervals)" if len(estimates) > 1 else "Attributes"
    tables = [Table(attributes.format_attribute_table(estimates), caption)]
    tables += subgroups.format_contrast_tables(estimates)
    if len(estimates.model.q.attributes) > 1:
        tables.append(attributes.DEPENDENCE_SUMMARIES[estimates.model.spec.space.mastery](estimates))
    return tables


def summarize_fit(estimates: Estimates) -> Summary:
    """Summarize convergence, the population and the weakest steps."""
    findings = validity.list_findings(estimates)
    model, estimates = estimates.model, estimates.drop_standard_errors()
    tables = growth.format_tables(estimates) if model.data.occasions else _format_population(estimates)
    tables[1:1] = linking.format_gap_tables(estimates)
    if model.measurement.candidates:
        tables.append(
            _truncate_rules(rule_probabilities.format_probabilities(estimates), "Rule probabilities")
        )
    weakest = steps.tabulate_steps(estimates).nsmallest(_N_WEAKEST_STEPS, "discrimination")
    return Summary(
        f"{capitalize_first(format_model_name(model))} {estimates.kind}",
        [*findings, estimation.assess_convergence(estimates), *attributes.list_binary_findings(estimates)],
        {
            "data": [describe_sample(estimates)],
            **describe_predictors(model),
            **linking.describe_anchors(model),
            **({"dif": lines} if (lines := describe_split_items(model)) else {}),
            **estimation.get_presenter(estimates).summarize(),
        },
        [
            *tables,
            Table(steps.format_step_table(model, weakest), f"Least discriminating {model.q.step_noun}s"),
        ],
    )


def summarize_selection(selection: RuleSelection) -> Summary:
    """Summarize the chosen rules."""
    model, tested = selection.chosen.model, rule_tests.select_tested_steps(selection)
    frame = tested[["rule", "note"] if tested["note"].any() else ["rule"]].reset_index(
        names=model.q.step_noun
    )
    fields = {"data": [describe_data(model)], "tests": [", ".join(selection.tests)]}
    tables = [_truncate_rules(frame, "Chosen rules")] if len(frame) else []
    return Summary(
        "Rule selection",
        [*validity.list_findings(selection.saturated), *rule_tests.list_findings(selection)],
        fields,
        tables,
    )
