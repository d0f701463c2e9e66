"""The correlations between attributes on the probit scale: the copula's, or the tetrachoric ones."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.parameters import Values
from bayescdm.tables import INTERVAL_PROB, repeat_by_occasion, summarize_quantity

_EMPTY_CELL = 1e-7  # a smaller proportion of a two-by-two table is 0 but for an optimizer's tolerance
_MIN_THRESHOLD = 1e-100  # Owen's formula divides by each threshold
_MAX_ENTRIES, _MIN_DRAWS = 2**22, 256  # draws times class prior entries, which sets the number of draws
_BATCH_SIZE = 32  # draws per matrix product


@track_progress("Computing correlations")
def tabulate_correlations(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate each pair of attributes, in the order of the upper triangle, but not two levels of one."""
    attributes = np.array(estimates.model.q.attributes)
    first, second = np.triu_indices(len(attributes), 1)
    quantity = partial(_ESTIMATORS[estimates.model.spec.space.mastery], estimates)
    summary = summarize_quantity(estimates, quantity, prob, (-1, 1))
    labels = {"attribute": attributes[first], "other_attribute": attributes[second]}
    table = repeat_by_occasion(estimates.model, pd.DataFrame(labels, dtype="str")).join(summary)
    index = estimates.model.q.levels.attribute_index
    is_pair = np.resize(index[first] != index[second], len(table))
    return table.take(np.flatnonzero(is_pair)).reset_index(drop=True)


def solve_tetrachoric(first: Floats, second: Floats, both: Floats) -> Floats:
    """Find the correlation of two normals that exceed their thresholds with these probabilities.

    An empty cell of the two-by-two table gives 1 or -1, and a constant variable gives 0.
    """
    from scipy.optimize.elementwise import find_root

    is_nested = np.minimum(first, second) - both < _EMPTY_CELL
    is_exclusive = np.minimum(both, 1 - first - second + both) < _EMPTY_CELL
    correlation = np.where(np.isnan(both), np.nan, 1.0 * is_nested - is_exclusive)
    is_interior = ~(is_nested | is_exclusive | np.isnan(both))
    h, k = (special.ndtri(margin[is_interior]) for margin in (first, second))
    h, k = (np.where(threshold == 0, _MIN_THRESHOLD, threshold) for threshold in (h, k))
    offset = ((first + second) / 2 - both)[is_interior] - (h * k < 0) / 2

    def compute_residual(angle: Floats, h: Floats, k: Floats, offset: Floats) -> Floats:
        """Owen's formula for the bivariate normal distribution function at sin(angle), less ``both``."""
        sine, cosine = np.sin(angle), np.cos(angle)
        return np.asarray(
            offset
            - special.owens_t(h, (k - sine * h) / (h * cosine))
            - special.owens_t(k, (h - sine * k) / (k * cosine))
        )

    correlation[is_interior] = np.sin(
        find_root(compute_residual, (-np.pi / 2, np.pi / 2), args=(h, k, offset)).x
    )
    return correlation


def _compute_tetrachoric(estimates: Estimates, values: Values) -> Floats:
    """Compute the (draws, pairs) correlations, from the mean of the persons' class priors."""
    model, value_sets = estimates.model, replace(estimates, values=dict(values))
    attributes, class_priors, _ = model.structural.compute_support(estimates.get_draw(0), 0, 0)
    counts = np.bincount(model.prior_index, model.data.weights, len(class_priors))
    weights = counts if counts.any() else None  # a fit that was saved without responses has no persons
    first, second = np.triu_indices(attributes.shape[1], 1)
    indicators = np.hstack([attributes, attributes[:, first] * attributes[:, second]])

    def compute_population_prior(index: int) -> Floats:
        support = model.structural.compute_support(value_sets.get_draw(index), 0, 0)
        if model.data.occasions:  # each row is the population at one occasion
            return support.class_priors
        return np.asarray(np.average(support.class_priors, axis=0, weights=weights, keepdims=True))

    # The delta method needs every row of the covariance factor.
    max_draws = max(_MAX_ENTRIES // class_priors.size, _MIN_DRAWS)
    indices = value_sets.select_draws(len(value_sets) if estimates.covariance_factor else max_draws)
    batches = itertools.batched(map(compute_population_prior, indices), _BATCH_SIZE)
    rates, both = np.hsplit(
        np.vstack([np.vstack(batch) @ indicators for batch in batches]), [attributes.shape[1]]
    )
    return solve_tetrachoric(rates[:, first], rates[:, second], both).reshape(len(indices), -1)


def _select_copula_correlations(_: Estimates, values: Values) -> Floats:
    corr = values["corr"]
    return corr[..., *np.triu_indices(corr.shape[-1], 1)].reshape(len(corr), -1)


_ESTIMATORS: dict[str, Callable[[Estimates, Values], Floats]] = {
    "binary": _compute_tetrachoric,
    "partial": _select_copula_correlations,
}
