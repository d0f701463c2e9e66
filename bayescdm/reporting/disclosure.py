"""The levels of a person column that a report withholds, because their results could reveal a person."""

import numpy as np

from bayescdm.data.factors import Factor
from bayescdm.data.panel_terms import merge_subgroup
from bayescdm.spec.estimates import Estimates

MIN_REPORTED_SIZE = 10  # persons


def find_withheld_levels(factor: Factor, n_persons: int = 0) -> set[str]:
    """Find the small levels. If they are small even together, the next smallest joins them.

    Otherwise the population's result less the other levels' would give theirs. ``n_persons`` includes
    those of the small clusters that a fit drops when it is saved without responses.
    """
    order = np.argsort(factor.sizes, kind="stable")
    sizes = np.array(factor.sizes)[order]
    count = int((sizes < MIN_REPORTED_SIZE).sum())
    if 0 < sizes[:count].sum() + max(n_persons - sizes.sum(), 0) < MIN_REPORTED_SIZE:
        count += 1
    return {factor.levels[index] for index in order[:count]}


def find_withheld_coords(estimates: Estimates) -> dict[str, set[str]]:
    """Find the labels of withheld levels in each dimension of a model's parameters."""
    predictors, n_persons = estimates.model.structural.get_predictors(), estimates.provenance.n_persons
    factors = {"subgroup": predictors.subgroup, "cluster": predictors.cluster}
    coords = {dim: find_withheld_levels(factor, n_persons) for dim, factor in factors.items() if factor}
    coords |= {"setting": set(), "term": set()}
    for covariate in (
        merge_subgroup(predictors) if estimates.model.data.occasions else predictors
    ).covariates:
        if factor := covariate.factor:
            levels = find_withheld_levels(factor)
            labels = {
                label
                for label, level in zip(covariate.setting_labels, factor.levels, strict=True)
                if level in levels
            }
            coords["setting"] |= labels
            # Every term is a difference from the first level.
            coords["term"] |= set(covariate.terms) if factor.levels[0] in levels else labels
    return coords
