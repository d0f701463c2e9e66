"""Hamiltonian Monte Carlo on the density of ``effects.py``, and the update of the clusters' covariance."""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector
from bayescdm.kernels.gibbs.clusters import (
    compute_reflected_precision,
    factorize_precisions,
    multiply_information,
    propose_covariance,
    solve_factors,
)
from bayescdm.kernels.gibbs.effects import WITH_CLUSTER_PRIOR, accept_proposal
from bayescdm.kernels.gibbs.leapfrog import WITH_VALUE, run_trajectory
from bayescdm.kernels.gibbs.regression import Preconditioner, RegressionContext
from bayescdm.kernels.hmc.cluster_factor import constrain_cluster_factor
from bayescdm.kernels.intrinsics import call_address
from bayescdm.kernels.jit import jit_helper, jit_move

MIN_CURVATURE = 0.2  # of a shared parameter: about the precision of the weakest default prior

_DURATION = 1.7
_DIFFERENCE_STEP = 1e-5
_N_COVARIANCE_PROPOSALS = 5  # per sweep, since the covariance mixes slowest
_REFERENCE_RATE = 0.2  # of the moving average of the cluster effects, during warm-up


@jit_helper
def _kick(preconditioner: Preconditioner, gradient: Floats, scale: float, momentum: Floats) -> None:
    """Add ``scale`` times the gradient in the whitened parameters to ``momentum``."""
    shared = preconditioner.shared
    for row in range(len(shared)):
        momentum[row] += scale * compute_dot(shared[row], gradient)
    whitened = gradient[len(shared) :].copy()
    solve_factors(preconditioner.cluster, whitened, False)
    add_scaled(whitened, scale, momentum[len(shared) :])


@jit_helper
def _drift(preconditioner: Preconditioner, momentum: Floats, scale: float, position: Floats) -> None:
    """Move the whitened parameters by ``scale * momentum``."""
    shared = preconditioner.shared
    for row in range(len(shared)):
        add_scaled(shared[row], scale * momentum[row], position)
    velocity = momentum[len(shared) :].copy()
    solve_factors(preconditioner.cluster, velocity, True)
    add_scaled(velocity, scale, position[len(shared) :])


@jit_move
def update_effects(contexts: RegressionContext, is_adapting: int, rng: np.random.Generator) -> None:
    """Run one leapfrog trajectory of random duration. If ``is_adapting``, tune the step size."""
    context, (regression, sampler) = contexts
    state, preconditioner = sampler.trajectory, sampler.preconditioner
    if run_trajectory(
        _kick, _drift, preconditioner, state, contexts, WITH_CLUSTER_PRIOR, _DURATION, is_adapting, rng
    ):
        accept_proposal(context.population, regression, sampler)


@jit_move
def update_cluster_covariance(
    contexts: RegressionContext, is_adapting: int, rng: np.random.Generator
) -> None:
    """Accept or reject results of `propose_covariance`. If ``is_adapting``, move the reference."""
    context, (regression, sampler) = contexts
    clusters, address, n_shared = (
        sampler.clusters,
        sampler.trajectory.density_address[0],
        len(sampler.preconditioner.shared),
    )
    effects, information = sampler.trajectory.position[n_shared:], sampler.preconditioner.cluster_information
    start, unconstrained = effects.copy(), clusters.unconstrained.copy()
    for index in range(len(effects) * is_adapting):
        clusters.reference[index] += _REFERENCE_RATE * (effects[index] - clusters.reference[index])
    copy_vector(clusters.reference, effects)
    call_address(address, contexts, np.int64(0), rng)
    shift = multiply_information(information, clusters.reference)
    add_scaled(sampler.trajectory.gradient[n_shared:], 1.0, shift)

    copy_vector(start, effects)
    site_error = -math.inf
    for n_proposals in range(_N_COVARIANCE_PROPOSALS + 1):  # the first pass evaluates the current state
        if n_proposals:
            propose_covariance(sampler.priors.cluster_sd, information, shift, unconstrained, effects, rng)
        call_address(address, contexts, np.int64(WITH_VALUE), rng)
        quadratic_term = compute_dot(multiply_information(information, effects), effects) / 2
        proposal_error = sampler.trajectory.log_density[0] - compute_dot(shift, effects) + quadratic_term
        if proposal_error - site_error > -rng.standard_exponential():
            site_error = proposal_error
            copy_vector(effects, start)
            copy_vector(unconstrained, clusters.unconstrained)
            accept_proposal(context.population, regression, sampler)
        copy_vector(start, effects)
        copy_vector(clusters.unconstrained, unconstrained)


@jit_move
def update_preconditioner(contexts: RegressionContext, _: int, rng: np.random.Generator) -> None:
    """Set the clusters' ``precision``, and factorize the information by eliminating each cluster's block."""
    sampler = contexts[1][1]
    (information, cluster_information, shared, factors), clusters = sampler.preconditioner, sampler.clusters
    precision = compute_reflected_precision(constrain_cluster_factor(clusters.unconstrained, len(factors)))
    copy_vector(precision.ravel(), clusters.precision.ravel())
    factorize_precisions(cluster_information, precision, factors)
    n_shared, cross = len(shared), information[:, len(shared) :].copy()
    lower = np.zeros((n_shared, n_shared))  # the Cholesky factor of the Schur complement
    for row in range(n_shared):
        solve_factors(factors, cross[row], False)
        for column in range(row + 1):
            entry = information[row, column] - compute_dot(cross[row], cross[column])
            entry -= compute_dot(lower[row, :column], lower[column])
            lower[row, column] = (
                entry / lower[column, column] if column < row else math.sqrt(max(abs(entry), MIN_CURVATURE))
            )
        # This row of inverse(lower) @ [I, -cross @ inverse(factors)], by forward substitution.
        shared[row] = 0.0
        shared[row, row] = 1 / lower[row, row]
        add_scaled(cross[row], -1 / lower[row, row], shared[row, n_shared:])
        solve_factors(factors, shared[row, n_shared:], True)
        for column in range(row):
            add_scaled(shared[column], -lower[row, column] / lower[row, row], shared[row])


@jit_move
def add_curvature(contexts: RegressionContext, _: int, rng: np.random.Generator) -> None:
    """Add rows of the negative Hessian to ``curvature``, by finite differences of the gradient.

    The clusters are independent given the shared parameters, so one difference serves all of them.
    """
    sampler = contexts[1][1]
    position, address = sampler.trajectory.position, sampler.trajectory.density_address[0]
    n_shared, n_clusters = len(sampler.preconditioner.shared), len(sampler.proposal.cluster_effect)
    call_address(address, contexts, np.int64(0), rng)
    start, gradient = position.copy(), sampler.trajectory.gradient.copy()
    for row in range(len(sampler.curvature)):
        first = row if row < n_shared else n_shared + (row - n_shared) * n_clusters
        for index in range(first, first + (1 if row < n_shared else n_clusters)):
            position[index] += _DIFFERENCE_STEP
        call_address(address, contexts, np.int64(0), rng)
        for index in range(len(position)):
            sampler.curvature[row, index] += (
                gradient[index] - sampler.trajectory.gradient[index]
            ) / _DIFFERENCE_STEP
        copy_vector(start, position)
