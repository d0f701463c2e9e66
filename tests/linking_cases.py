"""Two cohorts from fixed truths, simulated without bayescdm. Profiles are thresholded correlated normals."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import bayescdm as cdm

ROWS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
EARLIER_RATES, LATER_RATES = np.array([0.35, 0.45, 0.55]), np.array([0.60, 0.55, 0.50])
TRUE_GAP = LATER_RATES - EARLIER_RATES

_CORRELATION, _PARTIAL_SD = 0.5, 1.5
_LINKS = {"llm": (special.logit, special.expit), "rrum": (np.log, np.exp)}


class Design(NamedTuple):
    """Each form has the first ``n_anchors`` items of one bank, and ``n_unique`` items of its own."""

    rule: str = "dina"
    sizes: tuple[int, int] = (1000, 1000)
    n_anchors: int = 6
    n_unique: int = 12
    drift: float = 0.0  # added to every success probability of I1 in the later cohort, up to .98
    error_range: tuple[float, float] = (0.1, 0.25)  # of guess and slip
    is_partial: bool = False


def _compute_group_probability(rule, required, mastered, guess, slip):
    fraction = mastered @ required / required.sum()
    effect = {"dina": fraction == 1, "dino": fraction > 0, "gdina": fraction**2}.get(rule, fraction)
    link, inverse = _LINKS.get(rule, (np.positive, np.positive))
    return inverse(link(guess) + effect * (link(1 - slip) - link(guess)))


def _simulate_cohort(design, cohort, rng):
    n_items, rates = design.n_anchors + 2 * design.n_unique, (EARLIER_RATES, LATER_RATES)[cohort]
    guess, slip = np.random.default_rng(0).uniform(*design.error_range, (2, n_items))
    items = np.r_[
        : design.n_anchors, design.n_anchors + cohort * design.n_unique + np.arange(design.n_unique)
    ]
    normals = rng.multivariate_normal(
        np.zeros(3), _CORRELATION + (1 - _CORRELATION) * np.eye(3), design.sizes[cohort]
    )
    scores = {}
    for item in items:
        if design.is_partial:  # an attribute is applied to each item with the probability of its mastery
            probits = special.ndtri(rates) * np.hypot(1, _PARTIAL_SD) + _PARTIAL_SD * normals
            mastered = probits > rng.standard_normal(probits.shape)
        else:
            mastered = normals < special.ndtri(rates)
        p = _compute_group_probability(design.rule, ROWS[item % len(ROWS)], mastered, guess[item], slip[item])
        p = np.minimum(p + design.drift * cohort * (item == 0), 0.98)
        scores[f"I{item + 1}"] = (rng.random(len(p)) < p).astype(int)
    q = pd.DataFrame(ROWS[items % len(ROWS)], list(scores), ["a", "b", "c"])
    return cdm.Assessment(pd.DataFrame(scores), q)


def simulate_cohorts(design, seed):
    """Return the assessments of the earlier and the later cohort."""
    rng = np.random.default_rng([seed, 21])
    return _simulate_cohort(design, 0, rng), _simulate_cohort(design, 1, rng)
