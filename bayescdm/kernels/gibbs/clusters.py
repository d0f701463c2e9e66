"""A normal approximation to each cluster's effects, and the update of their covariance under it.

A *site*, exp(shift[j] @ u - u @ information[j] @ u / 2), approximates the likelihood of cluster j's effects
u. Their conditional precision is then information[j] plus the inverse covariance. Arrays have the J clusters
along their last axis, so that loops over them are vectorized.

The effects are *reflected*, such that the last coordinate is their sum. The data determine that best where
attributes correlate, and a triangular whitening then leaves it nearly fixed when the covariance changes.
"""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector, multiply_vectors
from bayescdm.kernels.hmc.cluster_factor import constrain_cluster_factor, propagate_cluster_gradient
from bayescdm.kernels.hmc.copula import invert_factor
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.tolerances import MIN_PRODUCT

_UPDATES_PER_ENTRY = 3  # more would lower the acceptance rate of the whole proposal
_SHEAR_PROBABILITY = 0.7
_MAX_INCREMENT_SD = 2.0  # on the unconstrained scale, where the prior's SDs are about 1


@jit_inline
def _subtract_products(left: Floats, right: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j] -= left[j] * right[j]


@jit_inline
def _divide_vector(out: Floats, divisor: Floats) -> None:
    for j in range(len(out)):
        out[j] /= divisor[j]


@jit_helper
def reflect_vectors(vectors: Floats, size: int) -> None:
    """Apply to the flat (K, J) ``vectors`` the Householder reflection that makes the last axis constant."""
    n_clusters, entry = len(vectors) // max(size, 1), 1 / math.sqrt(size)
    projection = vectors[(size - 1) * n_clusters :].copy()  # on the normal, which is ``entry`` plus that axis
    for k in range(size):
        add_scaled(vectors[k * n_clusters :], entry, projection)
    for k in range(size):
        scale = -(entry + (k == size - 1)) / (1 + entry)
        add_scaled(projection, scale, vectors[k * n_clusters : (k + 1) * n_clusters])


@jit_helper
def compute_reflected_precision(factor: Floats) -> Floats:
    """Compute the precision of the reflected effects, from the Cholesky ``factor`` of the covariance."""
    precision = invert_factor(factor)[1]
    reflect_vectors(precision.ravel(), len(factor))
    for row in precision:
        reflect_vectors(row, len(factor))
    return precision


@jit_helper
def factorize_precisions(information: Floats, prior_precision: Floats, factors: Floats) -> None:
    """Set ``factors`` (K, K, J) to the lower Cholesky factors of ``information + prior_precision``."""
    for k in range(len(factors)):
        for m in range(k + 1):
            entry, source = factors[k, m], information[k, m]
            for j in range(len(entry)):
                entry[j] = source[j] + prior_precision[k, m]
            for earlier in range(m):
                _subtract_products(factors[k, earlier], factors[m, earlier], entry)
            if m < k:
                _divide_vector(entry, factors[m, m])
        diagonal = factors[k, k]
        for j in range(len(diagonal)):
            diagonal[j] = math.sqrt(diagonal[j])


@jit_helper
def solve_factors(factors: Floats, vectors: Floats, is_transposed: bool) -> None:
    """Multiply the flat (K, J) ``vectors`` in place by the inverses of ``factors``, or their transposes."""
    size, _, n_clusters = factors.shape
    for rank in range(size):
        k = size - 1 - rank if is_transposed else rank
        entry = vectors[k * n_clusters : (k + 1) * n_clusters]
        for m in range(k + 1 if is_transposed else 0, size if is_transposed else k):
            _subtract_products(factors[max(k, m), min(k, m)], vectors[m * n_clusters :], entry)
        _divide_vector(entry, factors[k, k])


@jit_helper
def multiply_information(information: Floats, vectors: Floats) -> Floats:
    """Return ``information[j] @ vectors[j]`` for each cluster, as a flat (K, J) array."""
    size, _, n_clusters = information.shape
    products = np.zeros(size * n_clusters)
    for k in range(size):
        for m in range(size):
            for j in range(n_clusters):
                products[k * n_clusters + j] += information[k, m, j] * vectors[m * n_clusters + j]
    return products


@jit_helper
def _evaluate_marginal(
    prior_sd: float, unconstrained: Floats, information: Floats, factors: Floats, shift: Floats
) -> tuple[float, Floats]:
    """Return the log density with the effects integrated out, and the whitened means. Set ``factors``."""
    factor, means = constrain_cluster_factor(unconstrained, len(factors)), shift.copy()
    factorize_precisions(information, compute_reflected_precision(factor), factors)
    solve_factors(factors, means, False)
    log_density = propagate_cluster_gradient(prior_sd, unconstrained, factor, factor, unconstrained.copy())
    determinants, product = np.ones(factors.shape[2]), 1.0
    for k in range(len(factors)):
        multiply_vectors(determinants, factors[k, k], determinants)
        log_density -= len(determinants) * math.log(factor[k, k])
    for determinant in determinants:
        product *= determinant
        if not MIN_PRODUCT < product < 1 / MIN_PRODUCT:  # one logarithm serves many clusters
            log_density, product = log_density - math.log(product), 1.0
    log_density -= math.log(product)
    return log_density + compute_dot(means, means) / 2, means


@jit_helper
def _compute_total_sd(unconstrained: Floats, size: int) -> float:
    """Return the SD of the sum of a cluster's effects."""
    factor, variance = constrain_cluster_factor(unconstrained, size), 0.0
    for column in range(size):
        variance += float(factor[:, column].sum()) ** 2
    return math.sqrt(variance)


@jit_helper
def _propose_entry(unconstrained: Floats, size: int, n_clusters: int, rng: np.random.Generator) -> Floats:
    """Add a symmetric increment to one entry.

    Where attributes correlate, the data determine the variance of the effects' sum far better than any entry.
    So most proposals then rescale all SDs to keep it, which is a shear with a unit Jacobian.
    """
    proposal, keeps_total = unconstrained.copy(), rng.random() < _SHEAR_PROBABILITY
    # The increment's SD is log-uniform, down to about that of a covariance whose effects are known.
    sd = _MAX_INCREMENT_SD * n_clusters ** (-rng.random() / (4 if keeps_total else 2))
    proposal[int(rng.random() * len(proposal))] += sd * rng.standard_normal()
    if keeps_total:
        shift = math.log(_compute_total_sd(unconstrained, size) / _compute_total_sd(proposal, size))
        for k in range(size):
            proposal[k] += shift
    return proposal


@jit_helper
def propose_covariance(
    prior_sd: float,
    information: Floats,
    shift: Floats,
    unconstrained: Floats,
    effects: Floats,
    rng: np.random.Generator,
) -> None:
    """Update the covariance under the sites, and move the flat (K, J) ``effects`` at fixed whitened values.

    The random-scan Metropolis updates are reversible under the approximate posterior. So the proposal is
    accepted by the change in the sites' error alone, as in the surrogate transitions of Liu (2001).
    """
    (size, _, n_clusters), factors = information.shape, np.empty(information.shape)
    log_density, means = _evaluate_marginal(prior_sd, unconstrained, information, factors, shift)
    whitened = np.zeros(len(effects))
    for k in range(size):
        for j in range(n_clusters):
            for m in range(k, size):
                whitened[k * n_clusters + j] += factors[m, k, j] * effects[m * n_clusters + j]
            whitened[k * n_clusters + j] -= means[k * n_clusters + j]
    for _ in range(_UPDATES_PER_ENTRY * len(unconstrained)):
        proposal = _propose_entry(unconstrained, size, n_clusters, rng)
        proposal_density = _evaluate_marginal(prior_sd, proposal, information, factors, shift)[0]
        if proposal_density - log_density > -rng.standard_exponential():
            log_density = proposal_density
            copy_vector(proposal, unconstrained)
    means = _evaluate_marginal(prior_sd, unconstrained, information, factors, shift)[1]
    for index in range(len(effects)):
        effects[index] = means[index] + whitened[index]
    solve_factors(factors, effects, True)
