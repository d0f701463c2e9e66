"""The joint log density of a partial-mastery model, and its gradient by reverse-mode differentiation."""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import compute_dot, copy_vector
from bayescdm.kernels.hmc.autoregression import add_autocorrelation_prior, constrain_autoregression
from bayescdm.kernels.hmc.copula import (
    CopulaPrior,
    constrain_copula,
    invert_factor,
    propagate_copula_gradient,
)
from bayescdm.kernels.hmc.effects import (
    ClusterValues,
    EffectDesign,
    constrain_effects,
    propagate_effect_gradient,
    set_offsets,
)
from bayescdm.kernels.hmc.likelihood import PolynomialTerms
from bayescdm.kernels.hmc.persons import (
    OFFSET,
    Outcomes,
    SharedValues,
    count_shared_gradients,
    set_latent,
    sum_over_persons,
)
from bayescdm.kernels.hmc.pooling import (
    CommonCopula,
    Copulas,
    PoolingPrior,
    constrain_copies,
    propagate_pooling_gradient,
)
from bayescdm.kernels.hmc.transport import SITE_WEIGHT_POWER, compute_site_weight
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_template
from bayescdm.kernels.simd.float32 import N_LANES
from bayescdm.kernels.steps.layout import StepLayout
from bayescdm.kernels.steps.transforms import constrain_steps, propagate_step_gradient


class Boundaries(NamedTuple):
    """Where each part of the global parameters starts. The common copula's starts at 0."""

    steps: int
    autocorrelations: int  # (G - 1, K) if the subgroups are occasions, and otherwise empty
    pooling: int
    effects: int


class DensityData(NamedTuple):
    """The constant arguments of the log density. One population is one subgroup without effects."""

    outcomes: Outcomes
    terms: PolynomialTerms
    layout: StepLayout
    prior: CopulaPrior
    pooling: PoolingPrior
    design: EffectDesign
    boundaries: Boundaries


class Position(NamedTuple):
    """The parameters, the gradient of the log density, and the values that the parameters determine."""

    global_parameters: Floats  # the unconstrained vectors of the parts in `Boundaries`
    global_gradient: Floats
    persons: Floats  # (rows, blocks, K, L) float32, with the rows of `sum_over_persons`
    probability: Floats  # by latent group
    copulas: Copulas
    effects: Floats  # (R + J, K) the coefficients, then the cluster effects


class Sites(NamedTuple):
    """The parameters of the transport map."""

    values: Floats  # (blocks, 2, K, L) float32: the precisions, then the shifts
    half_weight_offset: Floats  # (G, K) see `compute_site_weight`


@jit_template
def compute_log_density(
    data: DensityData, position: Position, sites: Sites, workspace: Floats, with_density: bool
) -> float:
    """Set the other fields of ``position`` from its global and whitened parameters.

    Return the log density up to a constant, which is meaningless unless ``with_density`` is true. Padding
    lanes count as persons with no outcomes.
    """
    parameters, gradient, copulas = position.global_parameters, position.global_gradient, position.copulas
    steps_start, steps_end, pooling_start, effects_start = data.boundaries
    (n_subgroups, size), n_terms, has_offsets = (
        copulas.mu.shape,
        len(data.terms.product),
        len(position.effects) > 0,
    )
    mu, factor = constrain_copula(data.prior, parameters[:steps_start])
    common = CommonCopula(mu, factor, np.empty(size))
    for k in range(size):
        common.log_sd[k] = math.log(compute_dot(factor[k], factor[k])) / 2
    steps = constrain_steps(data.layout, parameters[steps_start:steps_end])
    copy_vector(steps.probability, position.probability)
    pooled = constrain_copies(data.pooling, common, parameters[pooling_start:], copulas)
    clusters = ClusterValues(mu, factor)  # unused without offsets
    if has_offsets:
        n_coefficients = data.design.terms.shape[1]
        clusters = constrain_effects(
            n_coefficients, common.log_sd, parameters[effects_start:], position.effects
        )
        set_offsets(data.design, position.effects, position.persons[OFFSET])

    coefficients, log_density = _compute_coefficients(data.terms, steps.probability), 0.0
    d_shared, d_probability = (
        np.empty(count_shared_gradients(n_terms, size)),
        np.zeros(len(steps.probability)),
    )
    d_copulas = Copulas(np.zeros((n_subgroups, size)), np.zeros((n_subgroups, size, size)))
    autoregressive, offsets = parameters[steps_end:pooling_start], sites.half_weight_offset
    for g in range(len(autoregressive) // size):
        shared = _compute_shared_values(coefficients, copulas, offsets, autoregressive, g, has_offsets)
        set_latent(data.outcomes, shared, position.persons, sites.values, workspace)
    for index in range(n_subgroups):
        g = n_subgroups - 1 - index if len(autoregressive) else index
        shared = _compute_shared_values(coefficients, copulas, offsets, autoregressive, g, has_offsets)
        log_density += sum_over_persons(
            data.outcomes,
            data.terms,
            shared,
            position.persons,
            sites.values,
            workspace,
            d_shared,
            with_density,
        )
        _propagate_to_probability(data.terms, d_shared, d_probability)
        n_persons = N_LANES * (data.outcomes.subgroup_offsets[g + 1] - data.outcomes.subgroup_offsets[g])
        log_density += _propagate_to_copula(
            shared, copulas.factor[g], n_persons, d_shared[n_terms:], d_copulas.factor[g]
        )
        copy_vector(d_shared[n_terms : n_terms + size], d_copulas.mu[g])
        log_density += add_autocorrelation_prior(
            shared.autoregression, d_shared[-size:], gradient[steps_end + (g - 1) * size :]
        )

    d_common = CommonCopula(np.zeros(size), np.zeros((size, size)), np.zeros(size))
    if has_offsets:
        log_density += propagate_effect_gradient(
            data.design,
            parameters[effects_start:],
            position.effects,
            clusters,
            common.log_sd,
            position.persons[OFFSET],
            d_common.log_sd,
            gradient[effects_start:],
        )
    log_density += propagate_pooling_gradient(
        data.pooling, common, pooled, copulas, d_copulas, d_common, gradient[pooling_start:]
    )
    log_density += propagate_step_gradient(data.layout, steps, d_probability, gradient[steps_start:steps_end])
    log_prior, d_copula = propagate_copula_gradient(
        data.prior, parameters[:steps_start], mu, factor, d_common.mu, d_common.factor
    )
    copy_vector(d_copula, gradient)
    return log_density + log_prior


@jit_helper
def _compute_coefficients(terms: PolynomialTerms, probability: Floats) -> Floats:
    coefficients = np.empty(len(terms.product))
    for term in range(len(terms.product)):
        total = 0.0
        for entry in range(terms.entry_offsets[term], terms.entry_offsets[term + 1]):
            total += terms.sign[entry] * probability[terms.latent_group[entry]]
        coefficients[term] = total
    return coefficients


@jit_inline
def _propagate_to_probability(terms: PolynomialTerms, d_coefficients: Floats, d_probability: Floats) -> None:
    for term in range(len(terms.product)):
        for entry in range(terms.entry_offsets[term], terms.entry_offsets[term + 1]):
            d_probability[terms.latent_group[entry]] += terms.sign[entry] * d_coefficients[term]


@jit_helper
def _compute_shared_values(
    coefficients: Floats,
    copulas: Copulas,
    half_weight_offset: Floats,
    autoregressive: Floats,
    subgroup: int,
    has_offsets: bool,
) -> SharedValues:
    mu, factor = copulas.mu[subgroup], copulas.factor[subgroup]
    size, (inverse, precision) = len(mu), invert_factor(factor)
    shared = SharedValues(
        coefficients=coefficients,
        mu=mu,
        sd=np.empty(size),
        site_weight=np.empty(size),
        inverse_factor=inverse,
        precision=precision,
        subgroup=subgroup,
        has_offsets=has_offsets,
        autoregression=constrain_autoregression(
            autoregressive[max(subgroup - 1, 0) * size : subgroup * size]
        ),
        has_next_occasion=subgroup * size < len(autoregressive),
    )
    for k in range(size):
        shared.sd[k] = math.sqrt(compute_dot(factor[k], factor[k]))
        shared.site_weight[k] = compute_site_weight(mu[k], shared.sd[k], half_weight_offset[subgroup, k])
    for k in range(size):
        for j in range(size):
            inverse[k, j] *= shared.sd[j]
            precision[k, j] *= shared.sd[k] * shared.sd[j]
    return shared


@jit_inline
def _propagate_to_copula(
    shared: SharedValues, factor: Floats, n_persons: int, d_shared: Floats, d_factor: Floats
) -> float:
    """Return the log determinant term of the persons' prior, and set ``d_factor``, which must be zero.

    ``d_shared`` is that of `sum_over_persons` from mu on. Its first K entries become the total gradient in
    mu.
    """
    size, log_density = len(factor), 0.0
    # In the correlation matrix's factor, the gradient is precision @ (-2 d_precision) @ inverse_factor.T.
    for m in range(size):
        for j in range(size):
            product = 0.0
            for i in range(j + 1):
                product += d_shared[(3 + max(m, i)) * size + min(m, i)] * shared.inverse_factor[j, i]
            for k in range(j, size):
                d_factor[k, j] += shared.precision[m, k] * product
    for k in range(size):
        log_density += n_persons * math.log(shared.inverse_factor[k, k])
        d_factor[k, k] -= n_persons * shared.inverse_factor[k, k]
        mu, sd, weight = shared.mu[k], shared.sd[k], shared.site_weight[k]
        d_log_probit = (
            -2 * SITE_WEIGHT_POWER * weight * (1 - weight) * d_shared[2 * size + k]
        )  # of the base rate
        d_shared[k] += d_log_probit / mu if mu else 0.0
        d_sd = (
            d_shared[size + k]
            - d_log_probit * sd / (1 + sd * sd)
            - compute_dot(d_factor[k], factor[k]) / (sd * sd)
        )
        for j in range(k + 1):
            d_factor[k, j] = (d_factor[k, j] + d_sd * factor[k, j]) / sd
    return log_density
