"""Data whose attributes are thresholded normals, which no structural model of the package assumes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import bayescdm as cdm

ATTRIBUTES = ["add", "carry", "borrow"]
REQUIRED = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [1, 0, 1], [0, 1, 1]] * 2)
Q = pd.DataFrame(REQUIRED, [f"I{j}" for j in range(1, 19)], ATTRIBUTES).rename_axis("item").reset_index()
MEANS = np.array([0.3, 0.0, -0.3])
CORRELATION = 0.6


class Sample(NamedTuple):
    data: cdm.Assessment
    attributes: np.ndarray  # (N, K)


def compute_true_rates(shifts, is_partial=False):
    return special.ndtr((MEANS + shifts) / np.sqrt(1 + is_partial))


def simulate_sample(shifts, columns, rng, is_partial=False, **keywords):
    """Simulate DINA responses with guess = slip = .2, for persons whose normals are higher by ``shifts``."""
    cov = CORRELATION + (1 - CORRELATION) * np.eye(3)
    normals = MEANS + shifts + rng.multivariate_normal(np.zeros(3), cov, len(shifts))
    attributes = special.ndtr(normals) if is_partial else 1.0 * (normals > 0)
    probability = 0.2 + 0.6 * np.prod(attributes[:, None] ** REQUIRED, axis=2)
    responses = pd.DataFrame(1 * (rng.random(probability.shape) < probability), columns=Q["item"].tolist())
    return Sample(
        cdm.Assessment(responses.assign(**columns), Q, id=False, ignore=True, **keywords), attributes
    )
