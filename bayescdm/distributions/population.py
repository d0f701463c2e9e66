"""The distribution of profiles in PyMC: the Dirichlet family, or the proportions of a user."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.distributions.linear_predictor import mark_linear_softmax
from bayescdm.distributions.mixture import build_log_likelihoods
from bayescdm.distributions.rows import split_rows
from bayescdm.kernels.likelihood.patterns import merge_responses
from bayescdm.kernels.likelihood.population import Population
from bayescdm.kernels.tolerances import MIN_PRODUCT

_MAX_MASTERY = 1 - 1e-15  # keeps the probability of non-mastery positive


def add_proportions(population: Population, n_persons: int) -> TensorVariable:
    """Add the hyperparameters, ``base_rate`` and the (C,) ``proportions``."""
    proportions = add_copied_proportions([population], [n_persons])[0]
    _add_base_rate(proportions, population.states > 0)
    return proportions


def add_copied_proportions(
    populations: Sequence[Population],
    sizes: Sequence[int],
    intercept_cov: Floats | None = None,
    prefix: str = "",
    dims: tuple[str, ...] = (),
) -> TensorVariable:
    """Add G subgroups' hyperparameters and (G, C) proportions, with ``prefix`` and the leading ``dims``.

    G is 1 if there are no ``dims``. Otherwise ``intercept_cov`` is the covariance of all G K intercepts.
    """
    population, name = populations[0], f"{prefix}proportions"
    shape = (len(populations),) * len(dims)
    n_profiles, n_persons = len(population.states), np.reshape(sizes, shape)
    if population.intercept_sd:
        mean = pt.exp(_add_log_mean(population, intercept_cov, prefix, dims))
        if population.concentration_sd:
            # Chains start near the median: the mean of so wide a log-normal would fix the proportions.
            location = np.log([copy.concentration for copy in populations]).reshape(shape)
            logarithm = pm.Normal(
                f"{prefix}log_concentration", location, population.concentration_sd, dims=dims or None
            )
            concentration = pm.Deterministic(f"{prefix}concentration", pt.exp(logarithm), dims=dims or None)
            proportions = _add_sparse_dirichlet(concentration[..., None] * mean, n_persons, prefix, dims)
        else:
            proportions = pm.Deterministic(name, mean, dims=(*dims, "profile"))
    elif (alpha := np.full((*shape, n_profiles), population.concentration / n_profiles)).min() < 1:
        proportions = _add_sparse_dirichlet(pt.as_tensor(alpha), n_persons, prefix, dims)
    else:
        proportions = pm.Dirichlet(name, alpha, dims=(*dims, "profile"))
    return proportions if dims else proportions[None]


def tilt_proportions(
    proportions: TensorVariable, subgroup: Ints, eta: TensorVariable, profiles: Bools
) -> TensorVariable:
    """Build the (U, C) class priors of rows with these subgroups and (U, K) linear predictors."""
    indicators = 1.0 * (subgroup[:, None] == np.arange(subgroup.max() + 1))
    logarithm = pt.log(pt.maximum(proportions, MIN_PRODUCT))
    predictors = pt.dot(indicators, logarithm) + pt.dot(eta, 1.0 * profiles.T)
    return mark_linear_softmax(pt.special.softmax(predictors, axis=1), len(subgroup))


def add_class_priors(
    proportions: TensorVariable, profiles: Bools, data: Assessment
) -> tuple[TensorVariable, Ints]:
    """Split (C,) or (N, C) ``proportions`` into (U, C) priors and an (N,) index, and add ``base_rate``."""
    class_priors, prior_index = split_rows(mark_linear_softmax(proportions, data.n_rows), data.n_rows)
    shares = np.bincount(prior_index, data.weights) / data.n_rows
    # A user's proportions can have their own base_rate. A mean over all persons would slow every draw.
    if "base_rate" not in pm.modelcontext(None).named_vars and len(shares) < data.n_rows:
        _add_base_rate((class_priors[: len(shares)] * shares[:, None]).sum(axis=0), profiles)
    return class_priors, prior_index


def _add_base_rate(proportions: TensorVariable, profiles: Bools) -> None:
    pm.Deterministic("base_rate", (proportions[:, None] * profiles).sum(axis=0), dims="attribute")


def _add_log_mean(
    population: Population, intercept_cov: Floats | None, prefix: str, dims: tuple[str, ...]
) -> TensorVariable:
    """A profile is a response pattern, with attributes as steps and abilities as support points."""
    name, n_attributes = f"{prefix}intercept", population.states.shape[1]
    if intercept_cov is None or not dims:
        intercept = pm.Normal(name, 0, population.intercept_sd, dims="attribute")
    else:
        flat = pm.MvNormal(
            f"{name}_flat", np.zeros(len(intercept_cov)), chol=np.linalg.cholesky(intercept_cov)
        )
        intercept = pm.Deterministic(name, flat.reshape((-1, n_attributes)), dims=(*dims, "attribute"))
    log_odds = intercept[..., None]
    if population.slope_sd:
        slope = pm.HalfNormal(f"{prefix}slope", population.slope_sd, dims=dims or None)
        log_odds += slope[..., None, None] * population.abilities
    profiles = merge_responses(population.states, np.zeros(len(population.states), np.int64))
    mastery, weights = (
        pt.minimum(pt.sigmoid(log_odds), _MAX_MASTERY),
        pt.as_tensor(population.ability_weights[None]),
    )
    if not dims:
        return build_log_likelihoods(profiles, mastery, weights)
    n_copies = len(pm.modelcontext(None).coords[dims[0]])
    return pt.stack([build_log_likelihoods(profiles, mastery[index], weights) for index in range(n_copies)])


def _add_sparse_dirichlet(
    shapes: TensorVariable, n_persons: Ints, prefix: str, dims: tuple[str, ...]
) -> TensorVariable:
    """Add Dirichlet proportions that NUTS can sample where the shapes are far below 1.

    ``log_size`` is log(proportions * total), with an independent total ~ Gamma(n_persons + 1). The total does
    not change the distribution of the proportions, and makes the sizes nearly independent in the posterior.
    """
    log_size = pm.CustomDist(
        f"{prefix}log_size",
        shapes,
        n_persons + 1.0,
        dist=_draw_log_size,
        logp=_compute_log_size_logp,
        support_point=_compute_log_size_start,
        signature="(c),()->(c)",
        default_transform=_LogLogTail(),
        dims=(*dims, "profile"),
    )
    return pm.Deterministic(
        f"{prefix}proportions", pt.special.softmax(log_size, axis=-1), dims=(*dims, "profile")
    )


def _draw_log_size(shapes: TensorVariable, total: TensorVariable, size: Any) -> TensorVariable:
    # Gamma(a) = Gamma(a + 1) * Uniform ** (1 / a), whose logarithm cannot underflow.
    log_gamma = pt.log(pm.Gamma.dist(shapes + 1, 1)) - pm.Exponential.dist(1, shape=shapes.shape) / shapes
    return pt.special.log_softmax(log_gamma, axis=-1) + pt.log(pm.Gamma.dist(total, 1))[..., None]


def _compute_log_size_logp(
    value: TensorVariable, shapes: TensorVariable, total: TensorVariable
) -> TensorVariable:
    log_total = pt.logsumexp(value, axis=-1)
    dirichlet = pt.sum(shapes * (value - log_total[..., None]) - pt.gammaln(shapes), axis=-1)
    dirichlet += pt.gammaln(shapes.sum(axis=-1))
    return dirichlet + total * log_total - pt.exp(log_total) - pt.gammaln(total)


def _compute_log_size_start(
    rv: Any, size: Any, shapes: TensorVariable, total: TensorVariable
) -> TensorVariable:
    return pt.zeros_like(shapes) + pt.log(total / shapes.shape[-1])[..., None]


class _LogLogTail(Transform):  # type: ignore[misc]
    """value = -log(log(1 + 1 / size)): log(size) for an occupied profile, log log for an empty one.

    An empty profile's log size has the scale 1 / shape, a funnel. On this scale the shape only shifts it.
    """

    name = "squeezed"
    ndim_supp = 1

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return -pt.log(pt.softplus(-value))

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        rate = pt.exp(-value)
        return -rate - pt.log(-pt.expm1(-rate))

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return -pt.sum(value + pt.log(-pt.expm1(-pt.exp(-value))), axis=-1)
