"""Every check of a fit, under its public name."""

from collections.abc import Callable
from typing import cast

import pandas as pd

from bayescdm.checks import (
    anchors,
    design,
    dimensionality,
    item_fit,
    model_fit,
    person_fit,
    predictive,
    prior_influence,
    q_validation,
    reliability,
)
from bayescdm.checks.result import CheckResult, Status
from bayescdm.errors import InputError
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

CHECKS: dict[str, Callable[[Estimates], CheckResult]] = {
    "design": lambda estimates: design.check_design(estimates.model),
    "model_fit": model_fit.check_model_fit,
    "ppc": predictive.check_replicates,
    "item_fit": item_fit.check_item_fit,
    "person_fit": person_fit.check_person_fit,
    "dimensionality": dimensionality.check_dimensionality,
    "reliability": reliability.check_reliability,
    "validate_q": q_validation.validate_q_matrix,
    "prior_influence": prior_influence.check_prior_influence,
    "anchors": anchors.check_anchors,
}


def list_checks(estimates: Estimates) -> list[str]:
    """List the names of the checks of a fit. Only a linked one has the check of anchors."""
    return [name for name in CHECKS if name != "anchors" or estimates.model.measurement.anchors]


def run_check(name: str, estimates: Estimates) -> CheckResult:
    """Run a check under its default options, once per fit. Do not mutate the result."""
    if (key := ("check", name)) not in estimates.memo:  # not keyed on the function, which may not pickle
        with track_progress(f"Checking {name}"):
            estimates.memo[key] = CHECKS[name](estimates)
    return cast(CheckResult, estimates.memo[key])


def run_or_skip_check(name: str, estimates: Estimates) -> CheckResult:
    """Run a check. One that does not apply gives an inconclusive result without a table."""
    try:
        return run_check(name, estimates)
    except InputError as error:
        return CheckResult(None, Status.INCONCLUSIVE, str(error), "not_applicable")


@track_progress("Running the checks")
def summarize_checks(estimates: Estimates) -> CheckResult:
    """Tabulate whether each check ``passed``, with NA if it was inconclusive, and its ``verdict``."""
    names = list_checks(estimates)
    results = [run_or_skip_check(name, estimates) for name in names]
    rows = [(r.status.value, f"Skipped. {r.message}" if r.table is None else r.message) for r in results]
    table = pd.DataFrame(rows, pd.Index(names, name="check"), ["passed", "verdict"]).astype(
        {"passed": "boolean"}
    )
    message = f"Of {table['passed'].count()} checks that could judge, {table['passed'].sum()} passed."
    if failed := list(table.index[~table["passed"].fillna(True)]):
        return CheckResult(table, Status.FAILED, f"{message} See {format_list(failed)}.", failed[0])
    return CheckResult(table, Status.PASSED, message)
