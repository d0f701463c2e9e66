"""The part of the log density that is a sum over persons, and its gradient.

    mastery[person] = Phi(mu + offset[person] + sd * latent[person]),  latent ~ Normal(0, correlation matrix)

``latent`` is a transport map of the local parameters. Persons are stored in blocks of L, one in each lane.
An occasion is stored as a subgroup, and all occasions have the same persons in the same lanes.
"""

from typing import NamedTuple

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.hmc.autoregression import Autoregression, condition_sites, differentiate_autoregression
from bayescdm.kernels.hmc.likelihood import PolynomialTerms, approximate_normal_cdf, differentiate_likelihood
from bayescdm.kernels.hmc.transport import (
    TransportBuffers,
    add_latent_prior,
    apply_transport,
    differentiate_transport,
)
from bayescdm.kernels.jit import jit_inline
from bayescdm.kernels.simd.float32 import SUMS_PER_VECTOR, VectorPointer, add_to_sum, read_sum, view_vectors

# The rows of the persons' state. LATENT and the next two are complete only along with the log density.
N_STATE_ROWS = 6
WHITENED, D_WHITENED, LATENT, D_LIKELIHOOD, D_LATENT, OFFSET = range(N_STATE_ROWS)


class Outcomes(NamedTuple):
    """The outcomes of S steps, in blocks."""

    signs: Floats  # (blocks, S, L) float32: 1 success, -1 failure, 0 missing
    observed_steps: Ints  # for each block in turn, the steps at which one of its persons has an outcome
    block_offsets: Ints  # (blocks + 1,) into ``observed_steps``
    subgroup_offsets: Ints  # (G + 1,) each subgroup's first block


class SharedValues(NamedTuple):
    """The quantities that all persons of a subgroup share."""

    coefficients: Floats  # (T,)
    mu: Floats  # (K,)
    sd: Floats  # (K,)
    site_weight: Floats  # (K,)
    inverse_factor: Floats  # (K, K) of the Cholesky factor of the correlation matrix
    precision: Floats  # (K, K) the inverse of the correlation matrix
    subgroup: int
    has_offsets: bool
    autoregression: Autoregression
    has_next_occasion: bool


@jit_inline
def count_shared_gradients(n_terms: int, n_attributes: int) -> int:
    """Return the length of the ``d_shared`` of `sum_over_persons`."""
    return n_attributes * (n_attributes + 4) + n_terms


def count_workspace_vectors(terms: PolynomialTerms, n_attributes: int) -> int:
    """Return a sufficient length for the ``workspace`` of `sum_over_persons`."""
    n_sums = count_shared_gradients(len(terms.product), n_attributes)
    return n_sums + 2 * len(terms.parent) + n_attributes * (2 * n_attributes + 10)


@jit_inline
def _allocate_buffers(start: VectorPointer, size: int) -> tuple[TransportBuffers, VectorPointer]:
    """Return the buffers at ``start``, and the end of them."""
    vectors = start + 2 * size * size
    buffers = TransportBuffers(start, vectors, vectors + size, start + size * size, vectors + 2 * size)
    return buffers, vectors + 4 * size


@jit_inline
def _transport_block(
    shared: SharedValues,
    sites: VectorPointer,
    whitened: VectorPointer,
    previous: VectorPointer,
    buffers: TransportBuffers,
    conditioned: VectorPointer,
) -> tuple[VectorPointer, VectorPointer]:
    """Return the sites that the map used, and ``latent``. ``conditioned`` has room for 3 K vectors."""
    autocorrelation, scale = shared.autoregression
    if len(scale):
        condition_sites(shared.autoregression, previous, sites, conditioned)
        sites = conditioned
    apply_transport(shared.precision, shared.site_weight, sites, whitened, buffers)
    latent = conditioned + 2 * len(scale) if len(scale) else buffers.latent
    for k in range(len(scale)):
        latent[k] = autocorrelation[k] * previous[k] + scale[k] * buffers.latent[k]
    return sites, latent


@jit_inline
def set_latent(
    outcomes: Outcomes, shared: SharedValues, state: Floats, sites: Floats, workspace: Floats
) -> None:
    """Set an occasion's row ``LATENT`` of ``state``, which the next occasion requires."""
    size, row_length = len(shared.mu), len(outcomes.signs) * len(shared.mu)
    first, end = outcomes.subgroup_offsets[shared.subgroup], outcomes.subgroup_offsets[shared.subgroup + 1]
    buffers, conditioned = _allocate_buffers(view_vectors(workspace), size)
    for block in range(first, end):
        whitened, block_sites = view_vectors(state) + block * size, view_vectors(sites) + block * 2 * size
        previous = whitened + (LATENT * row_length - (end - first) * size)
        _, latent = _transport_block(shared, block_sites, whitened, previous, buffers, conditioned)
        for k in range(size):
            whitened[LATENT * row_length + k] = latent[k]


@jit_inline
def sum_over_persons(
    outcomes: Outcomes,
    terms: PolynomialTerms,
    shared: SharedValues,
    state: Floats,
    sites: Floats,
    workspace: Floats,
    d_shared: Floats,
    with_density: bool,
) -> float:
    """Return a subgroup's log density, without the prior's determinant, or 0 unless ``with_density``.

    Update the float32 ``state`` (rows, blocks, K, L) from its first row and ``sites`` (blocks, 2, K, L). Set
    ``d_shared`` to the gradient in the coefficients, mu, sd and the site weights, then -2 times that in the
    precision, of which only the lower triangle is set, then the gradient in the autoregression's parameters.
    Any offsets are replaced by the gradient in them.

    An occasion requires `set_latent` of the previous one, and this function's result for the next one.
    """
    size, (n_blocks, n_steps, _) = len(shared.mu), outcomes.signs.shape
    sums, n_sum_vectors = view_vectors(workspace), len(d_shared) // SUMS_PER_VECTOR + 1
    n_terms, scale = len(shared.coefficients), shared.autoregression.scale
    buffers, mastery = _allocate_buffers(sums + n_sum_vectors, size)
    normal_density, d_latent, products = mastery + size, mastery + 2 * size, mastery + 3 * size
    conditioned, row_length, log_density = products + 2 * len(terms.parent), n_blocks * size, 0.0
    first, end = outcomes.subgroup_offsets[shared.subgroup], outcomes.subgroup_offsets[shared.subgroup + 1]
    for index in range(n_sum_vectors):
        sums[index] = 0
    for block in range(first, end):
        whitened, own_sites = view_vectors(state) + block * size, view_vectors(sites) + block * 2 * size
        previous = whitened + (LATENT * row_length - (end - first) * size)
        d_likelihood = whitened + D_LIKELIHOOD * row_length
        block_sites, latent = _transport_block(shared, own_sites, whitened, previous, buffers, conditioned)
        for k in range(size):
            probit = shared.mu[k] + shared.sd[k] * latent[k]
            if shared.has_offsets:
                probit += whitened[OFFSET * row_length + k]
            mastery[k], normal_density[k] = approximate_normal_cdf(probit)
            d_latent[k] = 0  # the gradient in mastery, until it is converted below
        log_density += differentiate_likelihood(
            terms,
            shared.coefficients,
            outcomes.observed_steps[outcomes.block_offsets[block] : outcomes.block_offsets[block + 1]],
            view_vectors(outcomes.signs) + block * n_steps,
            mastery,
            d_latent,
            sums,
            products,
            with_density,
        )
        for k in range(size):
            d_probit = d_latent[k] * normal_density[k]
            add_to_sum(sums, n_terms + k, d_probit)
            add_to_sum(sums, n_terms + size + k, d_probit * latent[k])
            d_latent[k] = d_probit * shared.sd[k]
            if shared.has_offsets:
                whitened[OFFSET * row_length + k] = d_probit
            if shared.has_next_occasion:
                d_latent[k] += d_likelihood[k]
            if with_density or len(scale):
                d_likelihood[k] = d_latent[k]
        for k in range(len(scale)):
            d_latent[k] *= scale[k]  # now in the innovation
        log_density += add_latent_prior(shared.inverse_factor, buffers, d_latent, with_density)
        differentiate_transport(
            size,
            block_sites,
            whitened,
            buffers,
            d_latent,
            whitened + D_WHITENED * row_length,
            sums,
            n_terms + 2 * size,
            len(scale) > 0,
        )
        differentiate_autoregression(
            shared.autoregression,
            shared.site_weight,
            own_sites,
            buffers.d_sites,
            previous,
            buffers.latent,
            d_likelihood,
            d_likelihood + (first - end) * size,
            sums,
            len(d_shared) - size,
        )
        if with_density:
            for k in range(size):
                whitened[LATENT * row_length + k] = latent[k]
                whitened[D_LATENT * row_length + k] = d_latent[k] * (1 / scale[k] if len(scale) else 1.0)
    for index in range(len(d_shared)):
        d_shared[index] = read_sum(sums, index)
    return log_density
