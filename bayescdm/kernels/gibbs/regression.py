"""Gibbs updates of the profiles, where covariates and clusters tilt each person's prior.

A person's normalizer, Z[i] = sum_c gamma[c] * tilt[i, c], breaks the conjugacy of proportions that are
normalized Gamma(alpha) variables. An auxiliary time[i] ~ Exponential(Z[i]) restores it (Caron and Doucet,
2012): gamma[c] ~ Gamma(alpha[c] + counts[c], 1 + sum_i time[i] * tilt[i, c]). The state's ``exposure`` is
that sum times the concentration, whose scale it then does not determine.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.gibbs.leapfrog import Trajectory
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.jit import jit_move
from bayescdm.kernels.likelihood.tables import compute_joint, tabulate_nodes, tabulate_priors
from bayescdm.kernels.likelihood.tilting import TiltDesign, TiltParameters, compute_tilts, sum_tilts
from bayescdm.kernels.simd.blocks import (
    BLOCK_WIDTH,
    add_to_block,
    allocate_blocks,
    fill_block,
    load_block,
    store_block,
)
from bayescdm.kernels.simd.vectors import select_by_sign, sum_lanes
from bayescdm.kernels.steps.layout import gather_step_probabilities
from bayescdm.kernels.tolerances import MIN_PRODUCT, TINY


class Subgroups(NamedTuple):
    """Arrays whose G rows are the subgroups' own, in their `GibbsState`."""

    intercept: Floats  # (G, K)
    slope: Floats  # (G,)
    log_concentration: Floats  # (G,)
    alpha: Floats  # (G, C)
    profile_counts: Floats  # (G, C)
    exposure: Floats  # (G, C), or (G, 0) without a Dirichlet


class Regression(NamedTuple):
    """A design whose rows are the persons, and the current state."""

    design: TiltDesign
    likelihood: Floats  # (B, C, L), scaled for each person
    parameters: TiltParameters
    subgroups: Subgroups


class EffectPriors(NamedTuple):
    """The constants of the density of the position of an `EffectSampler`."""

    coefficient_sd: float
    cluster_sd: float
    intercept_precision: Floats  # (G K, G K)
    basis: Floats  # (directions, C) along which a Dirichlet's log proportions move
    half_scale_concentration: Floats  # (G,) at which the prior halves the variance along those directions


class Preconditioner(NamedTuple):
    """The mean negative Hessian, without the clusters' prior, and a block triangular root of its inverse.

    There are M shared parameters, and K effects of each of J clusters. Without clusters, K is 0 here.
    """

    shared_information: Floats  # (M, M + K J)
    cluster_information: Floats  # (K, K, J)
    shared: Floats  # (M, M + K J) the change in all parameters, by whitened shared parameter
    cluster: Floats  # (K, K, J) the Cholesky factors of the clusters' conditional precisions


class ClusterState(NamedTuple):
    """The covariance of the cluster effects."""

    unconstrained: Floats  # the argument of `constrain_cluster_factor`
    precision: Floats  # (K, K) of the reflected effects
    reference: Floats  # (K J,) the effects at which the sites are tangent to the likelihood


class EffectSampler(NamedTuple):
    """The state of Hamiltonian Monte Carlo on the parameters of the class priors. See ``effects.py``."""

    priors: EffectPriors
    preconditioner: Preconditioner
    trajectory: Trajectory  # of M + K J parameters
    proposal: TiltParameters  # what ``position`` determines
    clusters: ClusterState
    curvature: Floats  # (M + K, M + K J) sums of rows of the negative Hessian


type RegressionContext = tuple[GibbsContext, tuple[Regression, EffectSampler]]


@jit_move
def tabulate_likelihoods(contexts: RegressionContext, _: int, rng: np.random.Generator) -> None:
    """Set ``likelihood`` from the current steps."""
    context, ((design, likelihood, _parameters, _subgroups), _sampler) = contexts
    data, n_profiles = context.data, likelihood.shape[1]
    success_probability = gather_step_probabilities(context.state.steps.probability, data.latent_group_index)
    node_table = tabulate_nodes(data.patterns, success_probability, 0, n_profiles)
    prior_table = tabulate_priors(data.patterns, np.ones(n_profiles)[None], 0, n_profiles)
    joint = allocate_aligned(1, len(prior_table))[0]
    for block in range(len(likelihood)):
        for lane in range(BLOCK_WIDTH):
            pattern = data.pattern_index[design.row_index[block, lane]]  # padding repeats the last person
            scale = 1 / max(
                sum_lanes(compute_joint(data.patterns, pattern, node_table, prior_table, joint)[0]), TINY
            )
            for c in range(n_profiles):
                likelihood[block, c, lane] = max(scale * joint[c], MIN_PRODUCT)


@jit_move
def store_tilted_responsibilities(contexts: RegressionContext, _: int, rng: np.random.Generator) -> None:
    """Set the state's ``responsibilities``, up to a factor for each person."""
    context, ((design, likelihood, parameters, _subgroups), _sampler) = contexts
    odds, tilts = allocate_blocks(parameters.coefficient.shape[1]), allocate_blocks(likelihood.shape[1])
    for block in range(len(likelihood)):
        compute_tilts(design, block, parameters, odds, tilts)
        for lane in range(BLOCK_WIDTH):
            person = design.row_index[block, lane]
            for c in range(len(tilts) if person >= 0 else 0):
                prior = parameters.proportions[design.subgroup[block], c] * tilts[c, lane]
                context.state.responsibilities[c, person] = prior * likelihood[block, c, lane]


@jit_move
def draw_tilted_profiles(contexts: RegressionContext, with_exposure: int, rng: np.random.Generator) -> None:
    """Draw each person's profile given the proportions, and ``with_exposure`` also the auxiliary times."""
    context, ((design, likelihood, parameters, subgroups), _sampler) = contexts
    proportions, profile_index = parameters.proportions, context.state.assignment.profile_index
    n_subgroups, n_profiles = proportions.shape
    odds, tilts = allocate_blocks(parameters.coefficient.shape[1]), allocate_blocks(n_profiles)
    variates, exposure = allocate_blocks(2), allocate_blocks(n_subgroups * n_profiles)
    subgroups.profile_counts[:] = 0.0
    for block in range(len(likelihood)):
        compute_tilts(design, block, parameters, odds, tilts)
        subgroup, offset, remainder = design.subgroup[block], block * n_profiles, fill_block(0.0)
        for lane in range(BLOCK_WIDTH):
            variates[0, lane] = rng.random()
            variates[1, lane] = (
                rng.standard_exponential() * design.weights[block, lane] if with_exposure else 0.0
            )
        times = load_block(variates, 1) / sum_tilts(tilts, proportions, subgroup)
        for c in range(n_profiles):
            tilt = load_block(tilts, c)
            add_to_block(exposure, subgroup * n_profiles + c, tilt * times)
            remainder += tilt * load_block(likelihood, offset + c) * proportions[subgroup, c]
        # Inverse CDF sampling: count the prefix sums below a uniform fraction of the total.
        remainder, index = remainder * load_block(variates, 0), fill_block(0.0)
        for c in range(n_profiles - 1):
            joint = load_block(tilts, c) * load_block(likelihood, offset + c)
            remainder -= joint * proportions[subgroup, c]
            index += select_by_sign(remainder, fill_block(1.0), fill_block(0.0))
        store_block(variates, 0, index)
        for lane in range(BLOCK_WIDTH):
            person = design.row_index[block, lane]
            if person >= 0:
                profile = profile_index[person] = int(variates[0, lane])
                subgroups.profile_counts[subgroup, profile] += 1
    for subgroup in range(n_subgroups if with_exposure else 0):
        concentration = math.exp(subgroups.log_concentration[subgroup])
        scale = concentration / max(rng.standard_gamma(concentration), MIN_PRODUCT)  # 1 / sum(gamma)
        for c in range(n_profiles):
            total = sum_lanes(load_block(exposure, subgroup * n_profiles + c))
            subgroups.exposure[subgroup, c] = scale * total


@jit_move
def update_tilted_urn(contexts: RegressionContext, _: int, rng: np.random.Generator) -> None:
    """Draw each person's profile with the proportions integrated out, so that empty ones stay reachable."""
    context, ((design, likelihood, parameters, subgroups), _sampler) = contexts
    profile_index, n_profiles = context.state.assignment.profile_index, likelihood.shape[1]
    odds, tilts = allocate_blocks(parameters.coefficient.shape[1]), allocate_blocks(n_profiles)
    scale, urn, previous = np.empty(n_profiles), np.empty(n_profiles), -1
    for block in range(len(likelihood)):
        compute_tilts(design, block, parameters, odds, tilts)
        subgroup = design.subgroup[block]
        alpha, counts = subgroups.alpha[subgroup], subgroups.profile_counts[subgroup]
        for c in range(n_profiles if subgroup != previous else 0):
            scale[c] = 1 / (math.exp(subgroups.log_concentration[subgroup]) + subgroups.exposure[subgroup, c])
            urn[c] = (alpha[c] + counts[c]) * scale[c]
        previous = subgroup
        for lane in range(BLOCK_WIDTH):
            person = design.row_index[block, lane]
            if person < 0:
                break
            profile, total = profile_index[person], 0.0
            counts[profile] -= 1
            urn[profile] = (alpha[profile] + counts[profile]) * scale[profile]
            for c in range(n_profiles):
                tilts[c, lane] *= urn[c] * likelihood[block, c, lane]
                total += tilts[c, lane]
            # The search starts at the current profile, which is usually the result.
            remainder = total * rng.random() - tilts[profile, lane]
            for _ in range(n_profiles - 1):
                if remainder <= 0:
                    break
                profile = profile - 1 if profile else n_profiles - 1
                remainder -= tilts[profile, lane]
            counts[profile] += 1
            urn[profile] = (alpha[profile] + counts[profile]) * scale[profile]
            profile_index[person] = profile
