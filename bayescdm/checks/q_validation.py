"""Whether the data support each row of the Q-matrix. Changes are suggested, and none is made."""

import numpy as np
import pandas as pd

from bayescdm.checks.common import (
    compute_point_mixture,
    create_rng,
    require_independent_rows,
    sample_respondents,
)
from bayescdm.checks.discrimination import AttributeSet, iter_discriminations
from bayescdm.checks.result import SIGNIFICANCE_LEVEL, CheckResult, Status
from bayescdm.checks.stepwise import StepRegression, select_stepwise
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError
from bayescdm.progress import track_progress
from bayescdm.scoring.posteriors import iter_posteriors
from bayescdm.spec.estimates import Estimates
from bayescdm.tables import label_steps
from bayescdm.text import format_list
from bayescdm.validation import require_proportion, resolve_choice

PVAF_CUTOFF = 0.95

_MAX_ENTRIES = 2**25  # persons times support points in the Wald tests; above that, persons are sampled


def validate_q_matrix(
    estimates: Estimates, method: str = "wald", cutoff: float = PVAF_CUTOFF, alpha: float = SIGNIFICANCE_LEVEL
) -> CheckResult:
    """Tabulate each step's ``current`` and ``suggested`` attributes, and the PVAF of both.

    ``alpha`` is the level for keeping an attribute. For adding one, it is divided by the Q-matrix's zeros.
    """
    method = resolve_choice("method", method, ("pvaf", "wald"))
    require_proportion("cutoff", cutoff, PVAF_CUTOFF)
    require_proportion("alpha", alpha, SIGNIFICANCE_LEVEL)
    if estimates.model.q.levels.chains:
        raise InputError(
            "Q-matrix validation does not apply to ordinal attributes: it adds and drops single entries, and "
            "could give an item two levels of one attribute. Fit each candidate Q-matrix, and compare them."
        )
    data = require_independent_rows(estimates, "Q-matrix validation")
    model, mixture = estimates.model, compute_point_mixture(estimates)
    q, profiles = data.q, model.spec.space.profiles
    persons = sample_respondents(
        data, _MAX_ENTRIES // max(mixture.success_probability.shape), create_rng(estimates)
    )
    alphas = np.where(q.required, alpha, alpha / max(int((~q.required).sum()), 1))
    if method == "wald":
        outcomes, posterior = (
            q.compute_outcomes(data.scores[persons]),
            np.empty((len(persons), mixture.n_points)),
        )
        for block, block_posterior in iter_posteriors(mixture, outcomes, model.prior_index[persons]):
            posterior[block] = block_posterior
    rows = []
    with track_progress("Validating the Q-matrix", len(alphas)) as progress:
        for index, step in enumerate(progress.count_items(iter_discriminations(estimates))):
            if np.isnan(step.compute_pvaf(step.current)):
                suggested = step.current
            elif method == "wald":
                suggested = select_stepwise(
                    step,
                    StepRegression.from_step(model, mixture, index, persons, posterior),
                    cutoff,
                    alphas[index],
                )
            else:
                suggested = next(best for best in step.best_by_size if step.compute_pvaf(best) >= cutoff)
            # Under a hierarchy, a row may list the prerequisites or omit them.
            if (
                profiles[:, list(suggested)].all(axis=1) == profiles[:, list(step.current)].all(axis=1)
            ).all():
                suggested = step.current
            rows.append(
                {
                    "current": _format_row(q, step.current),
                    "suggested": _format_row(q, suggested),
                    "changed": suggested != step.current,
                    "add": ", ".join(q.attributes[k] for k in suggested if k not in step.current),
                    "drop": ", ".join(q.attributes[k] for k in step.current if k not in suggested),
                    "pvaf_current": step.compute_pvaf(step.current),
                    "pvaf_suggested": step.compute_pvaf(suggested),
                }
            )
    table = label_steps(q).join(pd.DataFrame(rows))
    table.attrs.update(method=method, cutoff=cutoff)
    if len(q.attributes) == 1:
        return CheckResult(
            table,
            Status.INCONCLUSIVE,
            "With one attribute, the Q-matrix has no alternative.",
            "one_attribute",
        )
    if not len(changed := np.array(q.step_labels)[table["changed"]]):
        return CheckResult(table, Status.PASSED, "The data suggest no change to the Q-matrix.")
    message = (
        f"The data suggest other attributes for {len(changed)} of {len(table)} {q.step_noun}s: "
        f"{format_list(changed, 6)}. Change a row only where the item's content agrees."
    )
    return CheckResult(table, Status.FAILED, message, "changes_suggested")


def tabulate_mesas(estimates: Estimates, validation: pd.DataFrame, steps: list[int]) -> list[pd.DataFrame]:
    """For each of ``steps``, tabulate the best ``candidate`` of each size, the current and the suggested."""
    discriminations, tables = list(iter_discriminations(estimates)), []
    for index in steps:
        step = discriminations[index]
        suggested = tuple(k for k, bit in enumerate(validation["suggested"].iloc[index]) if bit == "1")
        candidates = sorted(
            {*step.best_by_size, step.current, suggested}, key=lambda c: (len(c), step.compute_gdi(c))
        )
        columns = {
            "candidate": [_format_row(estimates.model.q, candidate) for candidate in candidates],
            "pvaf": list(map(step.compute_pvaf, candidates)),
            "best": [candidate in step.best_by_size for candidate in candidates],
            "current": [candidate == step.current for candidate in candidates],
            "suggested": [candidate == suggested != step.current for candidate in candidates],
        }
        tables.append(pd.DataFrame(columns))
    return tables


def _format_row(q: QMatrix, attributes: AttributeSet) -> str:
    return "".join("1" if k in attributes else "0" for k in range(len(q.attributes)))
