"""The effects of covariates and clusters in PyMC."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayescdm.data.predictors import PersonRows, Predictors


def add_linear_predictors(
    predictors: Predictors, rows: PersonRows, coefficient_sd: float, cluster_sd: float
) -> TensorVariable:
    """Add ``coefficient`` and the cluster effects, of which one must exist, and return the (U, K) eta."""
    parts = []
    if predictors.covariates:
        coefficient = pm.Normal("coefficient", 0, coefficient_sd, dims=("term", "attribute"))
        parts.append(pt.dot(rows.terms, coefficient))
    if predictors.cluster:
        parts.append(_add_cluster_effects(cluster_sd)[rows.cluster])
    return sum(parts[1:], parts[0])


def _add_cluster_effects(prior_sd: float) -> TensorVariable:
    size, dims = len(pm.modelcontext(None).coords["attribute"]), ("cluster", "attribute")
    sd = pm.HalfNormal("cluster_sd", prior_sd, dims="attribute")
    factor = _add_correlation_factor(size)
    pm.Deterministic("cluster_corr", factor @ factor.T, dims=("attribute", "other_attribute"))
    standard = pm.Normal("cluster_standard", dims=dims)
    return pm.Deterministic("cluster_effect", standard @ factor.T * sd, dims=dims)


def _add_correlation_factor(size: int) -> TensorVariable:
    """Add LKJ(1) correlations through canonical partial correlations, and return the Cholesky factor."""
    row, column = np.tril_indices(size, -1)
    partial = pt.as_tensor(np.eye(size))
    if size > 1:
        shape = (size - column) / 2
        partial = partial[row, column].set(2 * pm.Beta("cluster_partial_corr", shape, shape) - 1)
    log_remainder = pt.log1p(-((partial * np.tri(size, k=-1)) ** 2)) @ np.tri(size, k=-1).T
    return partial * pt.exp(log_remainder / 2)
