"""The fit of each item: its part of M2, and its residual correlations."""

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.checks.m2 import compute_residuals, compute_rms
from bayescdm.checks.moments import report_misfit
from bayescdm.checks.result import SIGNIFICANCE_LEVEL, CheckResult, Status
from bayescdm.multiple_testing import adjust_p_values
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list


def check_item_fit(estimates: Estimates) -> CheckResult:
    """Tabulate the decrease in M2 without each item's moments, and the item's worst residual correlation."""
    residuals, items = compute_residuals(estimates), np.array(estimates.model.q.items)
    correlations, tests = residuals.correlations, residuals.tests
    statistic, df = np.array(tests.items, float).T
    p_value = np.asarray(special.chdtrc(df, statistic), float)
    worst = np.array(list(map(_find_worst_pair, tests.z, correlations)))
    residual = correlations[np.arange(len(items)), worst]
    columns = {
        "statistic": statistic,
        "df": pd.array(df, dtype="Int64"),
        "p_value": p_value,
        "p_adjusted": adjust_p_values(p_value, "holm"),
        "srmsr": compute_rms(correlations, axis=1),
        "worst_pair": np.where(np.isnan(residual), "", items[worst]),
        "residual": residual,
    }
    table = pd.DataFrame(columns, pd.Index(items, name="item"))
    table.attrs["note"] = residuals.note
    if not (n_tested := table["p_value"].count()):
        return CheckResult(
            table, Status.INCONCLUSIVE, f"No item could be tested. {residuals.note}".strip(), "no_statistic"
        )
    flagged = table[table["p_adjusted"] <= SIGNIFICANCE_LEVEL].sort_values(
        ["p_value", "statistic"], ascending=[True, False]
    )
    if flagged.empty:
        return CheckResult(table, Status.PASSED, f"None of the {n_tested} items tested shows misfit.")
    message = (
        f"Misfit shows in {len(flagged)} of {n_tested} items, the clearest first: "
        f"{format_list(flagged.index, 6)}."
    )
    return report_misfit(table, message, residuals.violates_mcar)


def _find_worst_pair(z: Floats, correlations: Floats) -> int:
    distance = np.abs(z if np.isfinite(z).any() else correlations)
    return int(np.where(np.isnan(distance + correlations), -1, distance).argmax())
