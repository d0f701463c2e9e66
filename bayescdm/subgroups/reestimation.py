"""Base rates by a column that the model does not name, from a latent regression on that column.

A rate's variance has a part from the persons, given the item parameters, and a part from those parameters.
Both are propagated by the delta method on the logit scale, which keeps a small level's interval asymmetric.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayescdm import tables
from bayescdm.arrays import Floats, Ints
from bayescdm.data.survey import build_sum_matrix
from bayescdm.data.weights import scale_to_effective_size
from bayescdm.progress import track_progress
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.estimates import Estimates
from bayescdm.subgroups.columns import MAX_FIXED_LEVELS, Levels, standardize_numbers
from bayescdm.subgroups.regression import LatentRegression, draw_around_mode
from bayescdm.subgroups.tilting import Design

_DRAW_BUDGET, _MIN_DRAWS, _MAX_DRAWS = 2**27, 32, 400  # the first is draws times persons times support points
_N_BISECTIONS = 40
_MIN_PROBABILITY = 1e-6  # keeps logits finite


class NormalRates(NamedTuple):
    """The base rates of L levels. Their errors are ``factor @ z``, plus independent ones."""

    rates: Floats  # (L, K)
    factor: Floats  # (L, K, M)
    independent_variance: Floats  # (L, K)
    shares: Floats  # (L,) of the population

    @property
    def variance(self) -> Floats:
        """(L, K): the total variance of each rate."""
        return np.asarray((self.factor**2).sum(axis=-1) + self.independent_variance)

    def average_levels(self, shares: Floats) -> "NormalRates":
        """Return the one level that is a weighted mean of these."""
        parts = (
            shares @ self.rates,
            np.tensordot(shares, self.factor, 1),
            shares**2 @ self.independent_variance,
        )
        return NormalRates(parts[0][None], parts[1][None], parts[2][None], np.ones(1))

    def _compute_margins(self, prob: float) -> Floats:
        """Compute the (2, L, K) distances from each rate to the lower and upper end of its interval."""
        rates = self.rates.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        quantiles = special.ndtri(tables.compute_quantile_levels(prob))[:, None, None]
        logits = special.logit(rates) + quantiles * np.sqrt(self.variance) / (rates * (1 - rates))
        return np.asarray(np.abs(special.expit(logits) - rates))

    def summarize_levels(self, prob: float) -> pd.DataFrame:
        """Tabulate the rates, by level and then by attribute."""
        return _create_table(self.rates, self.variance, *self._compute_margins(prob)).clip(0, 1)

    def summarize_differences(self, reference_index: int | None, prob: float) -> pd.DataFrame:
        """Tabulate each level less one level, or less the population if ``reference_index`` is None.

        The interval combines the two rates' margins, as Newcombe's does for correlated proportions.
        """
        shares = (
            self.shares if reference_index is None else 1.0 * (np.arange(len(self.rates)) == reference_index)
        )
        reference = self.average_levels(shares)
        covariance = (self.factor * reference.factor).sum(axis=-1) + shares[
            :, None
        ] * self.independent_variance
        correlation = covariance / np.maximum(
            np.sqrt(self.variance * reference.variance), np.finfo(float).tiny
        )
        margins, other = self._compute_margins(prob), reference._compute_margins(prob)[::-1]
        margins = np.sqrt((margins**2 + other**2 - 2 * correlation * margins * other).clip(0))
        variance = (self.variance + reference.variance - 2 * covariance).clip(0)
        return _create_table(self.rates - reference.rates, variance, *margins)


def _create_table(estimate: Floats, variance: Floats, below: Floats, above: Floats) -> pd.DataFrame:
    columns = {
        "estimate": estimate,
        "sd": np.sqrt(variance),
        "lower": estimate - below,
        "upper": estimate + above,
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


class _Target(NamedTuple):
    """Rows of predictors, whose class priors are averaged within each of L segments."""

    design: Design
    segment: Ints
    weights: Floats


@track_progress("Estimating base rates by level")
def estimate_level_rates(estimates: Estimates, levels: Levels) -> NormalRates:
    """Estimate each level's base rates. Above `MAX_FIXED_LEVELS`, they are shrunken toward their mean."""
    data, n_levels = estimates.model.data, len(levels.factor.levels)
    if n_levels > MAX_FIXED_LEVELS:
        design = Design.create(np.empty((data.n_rows, 0)), levels.codes)
    else:
        design = Design.create(levels.indicators)
    first = np.unique(levels.codes, return_index=True)[1]
    rows = Design(design.terms[first], design.cluster[first], design.n_clusters)
    totals = np.bincount(levels.codes, data.weights)
    result = _estimate_rates(
        estimates,
        design,
        scale_to_effective_size(data.weights, levels.codes),
        _Target(rows, np.arange(n_levels), np.ones(n_levels)),
        totals / totals.sum(),
    )
    return result._replace(rates=_center_rates(estimates, result))


def _center_rates(estimates: Estimates, result: NormalRates) -> Floats:
    """Shift the logits so that the levels average to the fit's base rates.

    The shift is negligible unless an attribute is so weakly measured that its rate depends on the prior.
    """
    target = tables.tabulate_base_rates(estimates)["estimate"].to_numpy()
    logits, shift = (
        special.logit(result.rates.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)),
        np.zeros_like(target),
    )
    for step in 16 / 2 ** np.arange(_N_BISECTIONS):
        shift += step * np.sign(target - result.shares @ special.expit(logits + shift))
    return np.asarray(special.expit(logits + shift))


@track_progress("Estimating base rates by level")
def estimate_shifted_rates(estimates: Estimates, numbers: Floats) -> NormalRates:
    """Estimate the base rates if everyone's number were half an SD lower, and half an SD higher."""
    data = estimates.model.data
    terms, is_observed = standardize_numbers(numbers, data.weights), ~np.isnan(numbers)
    weights = scale_to_effective_size(data.weights, np.zeros(data.n_rows, np.int64))
    shifted = [terms[is_observed] + shift * np.eye(terms.shape[1])[0] for shift in (-0.5, 0.5)]
    target = _Target(
        Design.create(np.vstack(shifted)),
        np.repeat([0, 1], is_observed.sum()),
        np.tile(weights[is_observed] / weights[is_observed].sum(), 2),
    )
    return _estimate_rates(estimates, Design.create(terms), weights, target, np.full(2, 0.5))


def _estimate_rates(
    estimates: Estimates, design: Design, weights: Floats, target: _Target, shares: Floats
) -> NormalRates:
    regression = LatentRegression.from_scorer(create_scorer(estimates), design, weights)
    covariance, survey = regression.mode.covariance, estimates.model.data.design
    rates, jacobian = _compute_rates(regression, target)
    n_draws = np.clip(_DRAW_BUDGET // (len(weights) * regression.family.shape[0]), _MIN_DRAWS, _MAX_DRAWS)
    if estimates.covariance_factor:
        probabilities = draw_around_mode(estimates, int(n_draws), np.random.default_rng(estimates.seed))
    else:
        probabilities = estimates.values["probability"][estimates.select_draws(int(n_draws))]
    steps = regression.compute_item_steps(probabilities)
    item_changes = jacobian @ np.column_stack([step.fixed for step in steps])
    independent_variance = np.zeros_like(rates)
    if design.n_clusters:  # each is one segment, and its effect enters as the intercept does
        cluster_jacobian = jacobian[..., : rates.shape[1]]
        item_changes += cluster_jacobian @ np.dstack([step.cluster for step in steps])
        independent_variance = ((cluster_jacobian @ covariance.cluster_factor) ** 2).sum(axis=-1)
        jacobian = jacobian - cluster_jacobian @ covariance.regression
    factor: Floats = jacobian @ covariance.factor
    if survey and not design.n_clusters:
        factor, independent_variance = _apply_survey_design(estimates, regression, factor)
    item_factor = (item_changes - item_changes.mean(axis=-1, keepdims=True)) / np.sqrt(max(len(steps) - 1, 1))
    result = NormalRates(rates, np.dstack([factor, item_factor]), independent_variance, shares)
    return _add_population_variance(estimates, result)


def _compute_rates(regression: LatentRegression, target: _Target) -> tuple[Floats, Floats]:
    """Compute the (L, K) rates at the mode, and their (L, K, P) derivatives in the fixed coefficients."""
    family, n_segments = regression.family, int(target.segment.max()) + 1
    attributes, rates = family.support.attributes, np.zeros((n_segments, family.shape[1]))
    jacobian = np.zeros((*rates.shape, len(regression.prior_sds)))
    for block in target.design.iter_blocks(*family.shape):
        priors = family.compute_priors(block, regression.mode.coefficients)
        summation = build_sum_matrix(target.segment[block.persons], target.weights[block.persons], n_segments)
        row_rates, means = priors @ attributes, priors @ family.features
        rates += summation @ row_rates[block.row_index]
        for index, attribute in enumerate(attributes.T):
            covariances = priors @ (attribute[:, None] * family.features) - row_rates[:, [index]] * means
            jacobian[:, index] += (
                summation @ family.expand_features(block.terms, covariances)[block.row_index]
            )
    return rates, jacobian


def _apply_survey_design(
    estimates: Estimates, regression: LatentRegression, factor: Floats
) -> tuple[Floats, Floats]:
    """Replace the Laplace ``factor`` of the rates by the sandwich's. Also return independent variances.

    Those raise each level's variance to that of its effective sample size. A design cannot estimate the
    variance of a level that lies in few primary sampling units.
    """
    survey, root = estimates.model.data.design, regression.mode.covariance.factor
    assert survey
    scores = regression.compute_person_scores() / np.where(survey.weights > 0, survey.weights, 1)[:, None]
    middle = np.hstack([survey.compute_covariance_factor(scores), np.diag(1 / regression.prior_sds)])
    sandwich = factor @ (root.T @ middle)
    return sandwich, ((factor**2).sum(axis=-1) - (sandwich**2).sum(axis=-1)).clip(0)


def _add_population_variance(estimates: Estimates, result: NormalRates) -> NormalRates:
    """Add a common error, so that the levels' mean is as uncertain as the fit's own base rate.

    The missing variance is large only if a mode's covariance is stored by step, without that between steps.
    """
    fitted_variance = tables.tabulate_base_rates(estimates)["sd"].fillna(0).to_numpy() ** 2
    missing_variance = (fitted_variance - result.average_levels(result.shares).variance[0]).clip(0)
    slopes = np.maximum(result.rates * (1 - result.rates), _MIN_PROBABILITY)
    column = slopes / (result.shares @ slopes) * np.sqrt(missing_variance)
    return result._replace(factor=np.dstack([result.factor, column]))
