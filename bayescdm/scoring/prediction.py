"""Each person's expected score on every item."""

from functools import partial

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.data.limits import require_memory
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.splitting import get_source_q, select_level_copies
from bayescdm.progress import track_progress
from bayescdm.scoring.base import Scorer

_BYTES_PER_PREDICTION = 24  # the blocks, their concatenation, and its rows by person


def compute_expected_scores(q: QMatrix, success_probability: Floats) -> Floats:
    """Convert (S, C) success probabilities to (C, J) expected scores: the sum over h of P(score >= h)."""
    survival = success_probability[q.step_number == 1]
    expected = survival.copy()
    for number in range(2, q.step_number.max() + 1):
        items = q.step_item[steps := q.step_number == number]
        survival[items] *= success_probability[steps]
        expected[items] += survival[items]
    return np.asarray(expected.T)


@track_progress("Predicting")
def predict_scores(scorer: Scorer) -> pd.DataFrame:
    """Tabulate the posterior predictive mean of a new response, by person and item."""
    data, q = scorer.data, scorer.data.q
    require_memory(
        _BYTES_PER_PREDICTION * data.scores.size, "The predictions", "Pass fewer persons as responses=."
    )
    predictions = scorer.compute_predictions(partial(compute_expected_scores, q))
    items = pd.Index(get_source_q(q).items, name="item")
    return pd.DataFrame(select_level_copies(data, predictions), data.persons, items, copy=False)
