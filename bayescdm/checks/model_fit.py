"""The fit of the whole model: M2, RMSEA and SRMSR."""

import math

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.checks.common import find_respondents, get_sampling_weights
from bayescdm.checks.m2 import compute_residuals, compute_rms
from bayescdm.checks.moments import report_misfit
from bayescdm.checks.result import SIGNIFICANCE_LEVEL, CheckResult, Status
from bayescdm.data.weights import compute_design_effect
from bayescdm.spec.estimates import Estimates


def check_model_fit(estimates: Estimates) -> CheckResult:
    """Compute ``m2``, ``df``, ``p_value``, ``rmsea`` with its 90% interval, ``srmsr``, and a ``note``."""
    residuals, data = compute_residuals(estimates), estimates.model.data
    (m2, df), weights = residuals.tests.overall, get_sampling_weights(data)[find_respondents(data)]
    effective_size = len(weights) / compute_design_effect(weights) / residuals.tests.design_effect
    noncentrality = {
        "rmsea": np.maximum(m2 - df, 0),
        "rmsea_lower": _solve_noncentrality(m2, df, 0.95),
        "rmsea_upper": _solve_noncentrality(m2, df, 0.05),
    }
    rmseas = {name: math.sqrt(value / (effective_size * df)) for name, value in noncentrality.items()}
    p_value, srmsr = float(special.chdtrc(df, m2)), float(compute_rms(residuals.correlations))
    table = pd.Series(
        {"m2": m2, "df": df, "p_value": p_value, **rmseas, "srmsr": srmsr, "note": residuals.note}
    )
    if np.isnan(m2):
        remainder = f", and SRMSR is {srmsr:.3f}" if math.isfinite(srmsr) else ""
        return CheckResult(
            table, Status.INCONCLUSIVE, f"M2 was skipped{remainder}. {residuals.note}", "no_statistic"
        )
    test = f"M2 = {m2:,.1f} on {df:,} df, {'p < 0.001' if p_value < 0.001 else f'p = {p_value:.3f}'}"
    sizes = f"RMSEA {table['rmsea']:.3f}, SRMSR {srmsr:.3f}"
    if p_value > SIGNIFICANCE_LEVEL:
        return CheckResult(table, Status.PASSED, f"There is no evidence of misfit ({test}; {sizes}).")
    message = f"The model does not fit exactly ({test}; {sizes})."
    return report_misfit(table, message, residuals.violates_mcar)


def _solve_noncentrality(m2: float, df: float, cdf: float) -> float:
    """Return the noncentrality under which the distribution function at ``m2`` is ``cdf``."""
    return 0.0 if special.chdtr(df, m2) <= cdf else float(special.chndtrinc(m2, df, cdf))
