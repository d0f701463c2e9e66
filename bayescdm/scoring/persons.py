"""The scorer of a fit, for its own persons or for new ones."""

from typing import Unpack

import pandas as pd

from bayescdm.data.assessment import Assessment
from bayescdm.data.reading import read_new_responses
from bayescdm.data.responses import ReadKeywords
from bayescdm.data.tables import Source
from bayescdm.errors import InputError
from bayescdm.scoring.autoregressive import AutoregressiveScorer
from bayescdm.scoring.base import Scorer
from bayescdm.scoring.binary import BinaryScorer
from bayescdm.scoring.markov import MarkovScorer
from bayescdm.scoring.partial_mastery import PartialMasteryScorer
from bayescdm.spec.estimates import Estimates, cache_on_estimates
from bayescdm.validation import require_flag

# By the kind of mastery, and by whether there are occasions.
_SCORERS: dict[tuple[str, bool], type[Scorer]] = {
    ("binary", False): BinaryScorer,
    ("binary", True): MarkovScorer,
    ("partial", False): PartialMasteryScorer,
    ("partial", True): AutoregressiveScorer,
}


def create_scorer(
    estimates: Estimates,
    responses: Assessment | Source | None = None,
    conditional: bool = False,
    **keywords: Unpack[ReadKeywords],
) -> Scorer:
    """Create the scorer of the fitted responses, or of new ``responses`` read in the same way."""
    if responses is not None:
        fitted = estimates.model.data
        data = read_new_responses(responses, estimates.model.q, fitted.coding, fitted.occasions, **keywords)
    elif keywords:
        raise InputError(f"{next(iter(keywords))}= says how to read new responses. Pass responses= too.")
    else:
        data = estimates.require_data("scoring its persons")
    return _SCORERS[estimates.model.spec.space.mastery, bool(estimates.model.data.occasions)](
        estimates, data, require_flag("conditional", conditional)
    )


@cache_on_estimates
def score_fitted_persons(estimates: Estimates) -> pd.DataFrame:
    """Score the calibration sample."""
    return create_scorer(estimates).score_persons()
