"""Whether the attributes predict the responses better than one continuous ability."""

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.checks.common import MIN_PROBABILITY, find_respondents, require_independent_rows
from bayescdm.checks.result import CheckResult, Status
from bayescdm.comparison.criteria import compute_criteria, compute_sum_error
from bayescdm.comparison.pointwise import compute_pointwise_log_likelihood
from bayescdm.errors import InputError
from bayescdm.inference.optimization.optimum import create_objective
from bayescdm.kernels.likelihood.patterns import Responses, merge_responses
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Mixture
from bayescdm.spec.structural.base import LatentSupport

MIN_STANDARD_ERRORS = 2.0

_ABILITIES = np.linspace(-5, 5, 41)
_PRIOR_MEAN, _PRIOR_PRECISION = np.array([0.0, 1.0]), 1 / 3**2  # of a step's intercept and slope
_TOLERANCE, _MAX_ITERATIONS = 0.01, 500  # EM stops at this increase in log-likelihood


def check_dimensionality(estimates: Estimates) -> CheckResult:
    """Compare the expected log predictive density with that of a sequential two-parameter logistic model."""
    data = require_independent_rows(estimates, "the dimensionality check")
    estimates.require_unweighted("The dimensionality check")
    if len(data.q.levels.names) == 1:
        raise InputError("The dimensionality check requires two attributes or more.")
    persons = find_respondents(data)
    responses = merge_responses(data.q.compute_outcomes(data.scores[persons]), np.zeros_like(persons), None)
    attributes, ability = _estimate_elpd(estimates)[persons], _estimate_ability_elpd(responses)
    lead, error = float(np.sum(attributes - ability)), compute_sum_error(attributes - ability)
    table = pd.Series(
        {"elpd_attributes": attributes.sum(), "elpd_ability": ability.sum(), "elpd_diff": lead, "dse": error}
    )
    evidence = f"(a difference of {lead:+,.1f} in elpd, with a standard error of {error:,.1f})"
    if lead > MIN_STANDARD_ERRORS * error:
        message = f"The attributes predict the responses better than one continuous ability {evidence}."
        return CheckResult(table, Status.PASSED, message)
    comparison = "better than" if lead < -MIN_STANDARD_ERRORS * error else "about as well as"
    message = (
        f"One continuous ability predicts the responses {comparison} the attributes {evidence}. Profiles may "
        "then reflect overall ability, and not distinct skills."
    )
    return CheckResult(table, Status.FAILED, message, "unidimensional")


def _estimate_elpd(estimates: Estimates) -> Floats:
    """Return each person's elpd: by leave-one-out or, for a mode of a large sample, by AIC."""
    if len(posterior := estimates.as_posterior) > 1:
        return compute_criteria(posterior)["loo"].elpd_i.to_numpy()
    penalty = create_objective(estimates.model, estimates.prior).n_identified
    log_likelihood: Floats = compute_pointwise_log_likelihood(estimates)[0]
    return log_likelihood - penalty / estimates.provenance.screening.n_respondents


def _estimate_ability_elpd(responses: Responses) -> Floats:
    """Fit logit(success) = intercept + slope * ability by EM, and return each person's elpd by AIC."""
    support = LatentSupport(_ABILITIES[:, None], special.softmax(-(_ABILITIES**2) / 2)[None])
    design = np.column_stack([np.ones_like(_ABILITIES), _ABILITIES])
    coefficients, log_likelihood = np.tile(_PRIOR_MEAN, (responses.outcomes.shape[1], 1)), -np.inf
    for _ in range(_MAX_ITERATIONS):
        p = special.expit(coefficients @ design.T).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        counts = Mixture(support, p).compute_expected_counts(responses.patterns, responses.pattern_counts)
        trials, successes = counts.outcome_counts.sum(axis=1), counts.outcome_counts[:, 1]
        information = (trials * p * (1 - p))[:, None] * design.T @ design
        covariance = np.linalg.inv(information + _PRIOR_PRECISION * np.eye(2))
        if abs(counts.log_likelihood - log_likelihood) < _TOLERANCE:
            break
        gradient = (successes - trials * p) @ design - _PRIOR_PRECISION * (coefficients - _PRIOR_MEAN)
        coefficients += (covariance @ gradient[..., None])[..., 0].clip(-1, 1)
        log_likelihood = counts.log_likelihood
    n_effective = np.einsum("sij,sji->", covariance, information)
    by_person = Mixture(support, p).compute_log_likelihoods(responses.patterns)[responses.pattern_index]
    return np.asarray(by_person - n_effective / len(by_person))
