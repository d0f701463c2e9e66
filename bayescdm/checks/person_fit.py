"""The fit of each person: whether any attribute values explain their responses."""

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.checks.common import (
    compute_point_mixture,
    count_simulated_persons,
    create_rng,
    find_respondents,
    iter_replicates,
    require_responses,
)
from bayescdm.checks.result import SIGNIFICANCE_LEVEL, CheckResult, Status
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON
from bayescdm.progress import track_progress
from bayescdm.scoring.posteriors import TIE_TOLERANCE, iter_posteriors
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Mixture
from bayescdm.validation import Seed

_FLAG_LEVEL = 0.01
_BLOCK_RESPONSES = 2**21


def check_person_fit(estimates: Estimates, random_seed: Seed = None) -> CheckResult:
    """Tabulate each person's ``lz``. Its p-value comes from simulated persons with the same missingness."""
    data, rng = require_responses(estimates, "person fit"), create_rng(estimates, random_seed)
    model, mixture = estimates.model, compute_point_mixture(estimates)
    persons = rng.choice(find_respondents(data), count_simulated_persons(mixture))
    with track_progress("Checking person fit"):
        replicates = iter_replicates(model, estimates.point_estimate, persons, rng, _BLOCK_RESPONSES)
        simulated = [
            _compute_lz(mixture, data.q.compute_outcomes(scores), model.prior_index[block])
            for block, scores in replicates
        ]
        reference = np.sort(np.concatenate(simulated))
        encoded = model.encoded
        lz = _compute_lz(mixture, encoded.outcomes, encoded.patterns.prior_index)[encoded.pattern_index]
    p_value = np.where(
        np.isnan(lz), np.nan, (np.searchsorted(reference, lz + TIE_TOLERANCE) + 1) / (len(persons) + 1)
    )
    table = pd.DataFrame({"lz": lz, "p_value": p_value, "flagged": p_value <= _FLAG_LEVEL}, data.persons)
    table.attrs["n_simulated"] = len(persons)

    # The critical value is an estimate too, so the count is compared with that among the simulated persons.
    n_flagged, n_tested = int(table["flagged"].sum()), int(table["p_value"].count())
    n_trials = n_flagged + int(_FLAG_LEVEL * len(persons))
    noun = "tests taken" if data.occasions else "persons"
    summary = f"Unusual responses come from {n_flagged:,} of {n_tested:,} {noun} ({n_flagged / n_tested:.1%})"
    if special.bdtrc(n_flagged - 1, n_trials, n_tested / (n_tested + len(persons))) > SIGNIFICANCE_LEVEL:
        return CheckResult(
            table, Status.PASSED, f"{summary}, which chance explains: it gives {_FLAG_LEVEL:.0%}."
        )
    message = (
        f"{summary}, where chance gives {_FLAG_LEVEL:.0%}. Some may have answered at random, or in a way "
        "that the model leaves out."
    )
    return CheckResult(table, Status.FAILED, message, "misfit")


def _compute_lz(mixture: Mixture, outcomes: Ints, prior_index: Ints) -> Floats:
    """Standardize each log-likelihood, averaging its deviation and variance over the posterior."""
    p, logit = mixture.success_probability, special.logit(mixture.success_probability)
    features = np.vstack([(1 - p) * logit, -p * logit, p * (1 - p) * logit**2]).T
    lz = np.full(len(outcomes), np.nan)
    for rows, posterior in iter_posteriors(mixture, outcomes, prior_index):
        if_passed, if_failed, variance = np.split(posterior @ features, 3, axis=1)
        is_passed, is_failed = outcomes[rows] == 1, outcomes[rows] == 0
        sd = np.sqrt((variance * (is_passed | is_failed)).sum(axis=1) + PROBABILITY_EPSILON)
        lz[rows] = (if_passed * is_passed + if_failed * is_failed).sum(axis=1) / sd
    return np.where((outcomes >= 0).any(axis=1), lz, np.nan)
