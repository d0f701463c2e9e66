"""Partial mastery under any rule, with partial credit, in plain PyMC.

p = sum over groups of probability[group] * prod_k mastery[k] ** group[k] * (1 - mastery[k]) ** (1 - group[k])
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from models.cap_dina import add_mastery_probits
from models.sequential_gdina import (
    add_group_probabilities,
    compute_group_offsets,
    compute_outcomes,
    enumerate_profiles,
)


def build(
    responses: np.ndarray,
    q: np.ndarray,
    item: np.ndarray | None = None,
    rules: str | Sequence[str] = "gdina",
    monotone: bool = True,
) -> pm.Model:
    """The arguments are those of ``sequential_gdina.build``."""
    is_passed, is_failed = compute_outcomes(responses, np.arange(len(q)) if item is None else item)

    # Steps with the same row of q have the same latent groups, whose membership is computed once.
    distinct_rows, row_index = np.unique(q, axis=0, return_inverse=True)
    is_mastered = np.concatenate(
        [enumerate_profiles(row.sum()) @ np.eye(len(row))[row > 0] for row in distinct_rows]
    )
    is_unmastered = np.repeat(distinct_rows, 2 ** distinct_rows.sum(axis=1), axis=0) - is_mastered
    step = np.repeat(np.arange(len(q)), 2 ** q.sum(axis=1))
    index_in_step = np.arange(len(step)) - compute_group_offsets(q)[step]
    distinct_group_index = compute_group_offsets(distinct_rows)[row_index[step]] + index_in_step

    with pm.Model() as model:
        probability = add_group_probabilities(q, rules, monotone)
        coefficients = pt.zeros((len(is_mastered), len(q)))[distinct_group_index, step].set(probability)
        probit = add_mastery_probits(len(responses), q.shape[1])
        log_mastery, log_nonmastery = (pm.logcdf(pm.Normal.dist(), x) for x in (probit, -probit))
        p = pt.exp(log_mastery @ is_mastered.T + log_nonmastery @ is_unmastered.T) @ coefficients
        pm.Potential("responses", pt.log(pt.where(is_passed, p, pt.where(is_failed, 1 - p, 1))).sum(axis=1))
    return model
