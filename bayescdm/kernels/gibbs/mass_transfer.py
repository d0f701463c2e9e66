"""A partially collapsed Gibbs update of the proportions and the persons' profiles, for few profiles.

Given sampled profiles, the split of mass between two weakly identified profiles mixes slowly. With the
persons' profiles marginalized, that split is a scalar that slice sampling updates in O(N).
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.arrays import add_scaled
from bayescdm.kernels.gibbs.profiles import compute_responsibilities, draw_all_profiles, draw_by_inversion
from bayescdm.kernels.gibbs.proportions import draw_proportions
from bayescdm.kernels.gibbs.slice_sampling import sample_slice
from bayescdm.kernels.gibbs.state import GibbsContext
from bayescdm.kernels.jit import jit_inline, jit_move
from bayescdm.kernels.special import compute_log_power
from bayescdm.kernels.steps.layout import gather_step_probabilities

MIN_TRANSFER_ALPHA = 0.999  # 1, up to rounding: below that, a sampled proportion can be too near 0

_FACTORS_PER_LOG = 64


class _Transfer(NamedTuple):
    """A transfer of mass from the source profile to the target multiplies a likelihood by 1 + mass * gain."""

    gain: Floats  # (N,) padded with zeros to a multiple of _FACTORS_PER_LOG
    target_proportion: float
    source_proportion: float
    target_alpha: float
    source_alpha: float


@jit_inline
def _compute_transfer_log_density(mass: float, transfer: _Transfer) -> float:
    log_density = compute_log_power(transfer.target_proportion + mass, transfer.target_alpha - 1)
    log_density += compute_log_power(transfer.source_proportion - mass, transfer.source_alpha - 1)
    for start in range(0, len(transfer.gain) if mass else 0, _FACTORS_PER_LOG):
        product = 1.0
        for i in range(np.uint64(start), np.uint64(start + _FACTORS_PER_LOG)):
            product *= 1 + mass * transfer.gain[i]
        log_density += math.log(product)
    return log_density


@jit_inline
def _is_sparse(alpha: Floats) -> bool:
    is_sparse = False
    for c in range(len(alpha)):
        is_sparse |= alpha[c] < MIN_TRANSFER_ALPHA
    return is_sparse


@jit_move
def update_sparse_profiles(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Draw the profiles from the Polya urn, if `update_proportions_and_profiles` does not apply."""
    if _is_sparse(context.state.alpha):
        draw_all_profiles(context, rng)


@jit_move
def update_proportions_and_profiles(context: GibbsContext, _: int, rng: np.random.Generator) -> None:
    """Draw the proportions, transfer mass between neighboring profiles, then draw every person's profile.

    The transfers cover all attributes but a random one. It does nothing under a sparse Dirichlet.
    """
    data, alpha, neighbors = context.data, context.state.alpha, context.population.neighbors
    if _is_sparse(alpha):
        return
    success_probability = gather_step_probabilities(context.state.steps.probability, data.latent_group_index)
    profile_index, profile_counts = context.state.assignment
    n_persons, (n_profiles, n_attributes) = len(profile_index), neighbors.shape
    proportions = draw_proportions(alpha, profile_counts, rng)
    likelihood = compute_responsibilities(data, success_probability, np.ones(n_profiles))
    marginal, gain = np.zeros(n_persons), np.zeros(-(-n_persons // _FACTORS_PER_LOG) * _FACTORS_PER_LOG)
    for c in range(n_profiles):
        add_scaled(likelihood[c], proportions[c], marginal)

    skipped_attribute = int(rng.random() * n_attributes) if n_attributes > 1 else -1
    for attribute in range(n_attributes):
        for source in range(n_profiles):
            target = neighbors[source, attribute]
            if target < source or attribute == skipped_attribute:
                continue
            target_likelihood, source_likelihood = likelihood[target], likelihood[source]
            for i in range(n_persons):
                gain[i] = (target_likelihood[i] - source_likelihood[i]) / marginal[i]
            transfer = _Transfer(gain, proportions[target], proportions[source], alpha[target], alpha[source])
            bounds, width = (-proportions[target], proportions[source]), 2 / math.sqrt(n_persons)
            mass = sample_slice(_compute_transfer_log_density, transfer, 0.0, bounds, width, rng)
            proportions[target] += mass
            proportions[source] -= mass
            for i in range(n_persons):
                marginal[i] *= 1 + mass * gain[i]

    draw_by_inversion(likelihood, 0, proportions, marginal, context.state.assignment, rng)
