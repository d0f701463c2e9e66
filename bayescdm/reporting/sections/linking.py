"""The link to an earlier fit: the gap between the cohorts, and the anchors."""

import pandas as pd

from bayescdm.checks.registry import run_check
from bayescdm.checks.result import Status
from bayescdm.linking.gap import tabulate_gap
from bayescdm.reporting.document import Block, Finding, Section, Table
from bayescdm.reporting.formatting import format_number, format_p_value, format_points
from bayescdm.reporting.terms import get_terms
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.tables import INTERVAL_PROB
from bayescdm.text import format_count, format_list

_MAX_NAMED_ITEMS = 8
_ANCHOR_METHODS = {
    "posterior": "Their priors were multiplied by binomial pseudo-counts that match the earlier estimates "
    "and their SDs.",
    "mode": "They were held at the earlier estimates, whose uncertainty the standard errors include.",
}


def describe_anchors(model: Model) -> dict[str, list[str]]:
    """Name any anchors and freed items, as a field of a summary."""
    if not (anchors := model.measurement.anchors):
        return {}
    items, freed = anchors.list_items(anchors.is_anchor), anchors.list_items(anchors.is_freed)
    lines = [
        f"{format_count(len(items), 'item')} from a fit of "
        f"{format_count(anchors.earlier.n_persons, 'person')}: {format_list(items, _MAX_NAMED_ITEMS)}",
        *([f"freed for drift: {format_list(freed, _MAX_NAMED_ITEMS)}"] if freed else []),
    ]
    return {"anchors": lines}


def describe_method(estimates: Estimates) -> str:
    """Write the sentences of the methods paragraph, with a leading space."""
    if not (anchors := estimates.model.measurement.anchors):
        return ""
    freed = anchors.list_items(anchors.is_freed)
    return (
        f" The fit was linked to an earlier one of {format_count(anchors.earlier.n_persons, 'person')} by "
        f"{format_count(int(anchors.is_anchor.sum()), 'anchor item')}. {_ANCHOR_METHODS[estimates.kind]} "
        "Shared items were tested for drift by likelihood ratios, with Holm's adjustment and iterative "
        f"purification, and {format_list(freed, 100) or 'none'} had new parameters."
    )


def list_findings(estimates: Estimates) -> list[Finding]:
    """Name any drifted items."""
    if not estimates.model.measurement.anchors:
        return []
    result = run_check("anchors", estimates)
    if result.status is Status.FAILED:
        return [Finding("The link to the earlier cohort is in doubt.", result.message, "alarm")]
    return [Finding("Drifted items were freed.", result.message)] if result.table["drifted"].any() else []


def format_gap_tables(estimates: Estimates) -> list[Table]:
    """Format the gap of a linked fit."""
    if not estimates.model.measurement.anchors:
        return []
    gap = tabulate_gap(estimates)
    frame = gap.index.to_frame(index=False).assign(difference=list(map(format_points, gap["estimate"])))
    if gap["sd"].notna().any():
        bounds = zip(gap["lower"].map(format_points), gap["upper"].map(format_points), strict=True)
        frame[f"{INTERVAL_PROB:.0%} interval"] = [f"{lower} to {upper}" for lower, upper in bounds]
    rate = get_terms(estimates.model).rate
    return [Table(frame, f"This cohort's {rate} minus the earlier one's, in percentage points")]


def build_sections(estimates: Estimates) -> list[Section]:
    """Build the section of a linked fit."""
    if not (lines := describe_anchors(estimates.model)):
        return []
    text = f"The cohorts are linked by {'; '.join(lines['anchors'])}."
    return [Section("The earlier cohort", [text, *format_gap_tables(estimates)])]


def build_drift_evidence(table: pd.DataFrame, estimates: Estimates) -> list[Block]:
    """Format the table of the check of anchors."""
    frame = pd.DataFrame(
        {
            "item": table.index,
            "change": list(map(format_points, table["change"])),
            "effect size": [format_number(100 * size, 1) for size in table["effect_size"]],
            "adjusted p": list(map(format_p_value, table["p_adjusted"])),
            "drifted": list(table["drifted"]),
            "anchor": list(table["anchor"]),
        }
    )
    caption = (
        "The change in each shared item's chance of success for persons with the same attributes, in "
        "percentage points. The effect size ignores its direction."
    )
    return [Table(frame, caption, collapsed=not table["drifted"].any())]
