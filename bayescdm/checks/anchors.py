"""Whether the anchors work alike in both cohorts. They were tested when the model was created."""

from typing import Any

import pandas as pd

from bayescdm.checks.result import CheckResult, Status
from bayescdm.linking.drift import compute_p_values, find_drifted_items
from bayescdm.linking.gap import require_anchors
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_count, format_list

_MAX_NAMED_ITEMS = 12


def check_anchors(estimates: Estimates) -> CheckResult:
    """Tabulate each shared item's test, whether it ``drifted``, and whether it is an ``anchor``."""
    anchors = require_anchors(estimates, "The check of anchors")
    tests, is_drifted = anchors.drift_tests, find_drifted_items(anchors.drift_tests)
    p_value, p_adjusted = compute_p_values(tests)
    columns: dict[str, Any] = {
        "statistic": tests.statistic,
        "df": pd.Series(tests.df).astype("Int64").array,
        "p_value": p_value,
        "p_adjusted": p_adjusted,
        "effect_size": tests.effect_size,
        "change": tests.change,
        "drifted": is_drifted,
        "anchor": anchors.is_anchor,
    }
    index = pd.Index(estimates.model.q.items, name="item")
    table = pd.DataFrame(columns, index)[anchors.is_shared | anchors.is_freed]
    n_tested, n_anchors = table["p_value"].count(), int(anchors.is_anchor.sum())
    if not n_tested:
        return CheckResult(
            table, Status.INCONCLUSIVE, "No anchor was answered, so none was tested.", "untested"
        )
    if not is_drifted.any():
        return CheckResult(table, Status.PASSED, f"No drift was found in {format_count(n_tested, 'anchor')}.")
    names = format_list(anchors.list_items(is_drifted), _MAX_NAMED_ITEMS)
    message = f"Of {format_count(n_tested, 'shared item')}, {names} drifted between the cohorts."
    if (is_drifted & anchors.is_anchor).any():
        message += " As anchors, such items bias the gap. Leave out drift= to free them."
        return CheckResult(table, Status.FAILED, message, "drifted_anchor")
    message += f" Each has new parameters, and the link rests on {format_count(n_anchors, 'anchor')}."
    if 2 * is_drifted.sum() >= n_tested:
        message += " With half or more drifted, the attributes may not mean the same in both cohorts."
        return CheckResult(table, Status.FAILED, message, "widespread_drift")
    return CheckResult(table, Status.PASSED, message)
