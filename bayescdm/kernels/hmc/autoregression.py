"""The dependence of a block's standardized probits on those of the same persons at the previous occasion.

    latent = autocorrelation * previous + scale * innovation,  scale = sqrt(1 - autocorrelation^2)

The transport map yields the innovation, so the sites, which are functions of ``latent``, are conditioned on
``previous``. The gradient from later occasions counts as part of an occasion's likelihood. Its sites then
approximate the backward message too, and the maps of all occasions together are a simulation smoother.

The unconstrained parameters are the inverse hyperbolic tangents of the autocorrelations.
"""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.jit import jit_helper, jit_inline
from bayescdm.kernels.simd.float32 import VectorPointer, add_to_sum


class Autoregression(NamedTuple):
    """An occasion's dependence on the previous one. Both arrays are empty if there is none."""

    autocorrelation: Floats  # (K,)
    scale: Floats  # (K,)


@jit_helper
def constrain_autoregression(unconstrained: Floats) -> Autoregression:
    """Transform one occasion's parameters."""
    result = Autoregression(np.empty(len(unconstrained)), np.empty(len(unconstrained)))
    for k in range(len(unconstrained)):
        result.autocorrelation[k] = math.tanh(unconstrained[k])
        result.scale[k] = 1 / math.cosh(unconstrained[k])
    return result


@jit_inline
def add_autocorrelation_prior(
    autoregression: Autoregression, d_likelihood: Floats, gradient: Floats
) -> float:
    """Return the log Jacobian of the Uniform(-1, 1) prior, and set the start of ``gradient``."""
    log_prior = 0.0
    for k in range(len(autoregression.scale)):
        log_prior += 2 * math.log(autoregression.scale[k])
        gradient[k] = d_likelihood[k] - 2 * autoregression.autocorrelation[k]
    return log_prior


@jit_inline
def condition_sites(
    autoregression: Autoregression, previous: VectorPointer, sites: VectorPointer, conditioned: VectorPointer
) -> None:
    """Set ``conditioned`` to the K precisions and K shifts of ``sites`` as functions of the innovation."""
    (autocorrelation, scale), size = autoregression, len(autoregression.scale)
    for k in range(size):
        conditioned[k] = sites[k] * (scale[k] * scale[k])
        conditioned[size + k] = scale[k] * (sites[size + k] - sites[k] * autocorrelation[k] * previous[k])


@jit_inline
def differentiate_autoregression(
    autoregression: Autoregression,
    site_weight: Floats,
    sites: VectorPointer,
    d_conditioned: VectorPointer,
    previous: VectorPointer,
    innovation: VectorPointer,
    d_latent: VectorPointer,
    d_previous: VectorPointer,
    sums: VectorPointer,
    sum_offset: int,
) -> None:
    """Set ``d_previous``, and add the gradient in the unconstrained vector to K ``sums`` at ``sum_offset``.

    ``d_conditioned`` is the gradient in the result of `condition_sites` times ``site_weight``.
    """
    size = len(autoregression.scale)
    for k in range(size):
        autocorrelation, scale = autoregression.autocorrelation[k], autoregression.scale[k]
        d_precision, d_shift = site_weight[k] * d_conditioned[k], site_weight[k] * d_conditioned[size + k]
        d_mean = d_latent[k] - d_shift * sites[k] * scale
        d_scale = d_latent[k] * innovation[k] + d_precision * sites[k] * (2 * scale)
        d_scale += d_shift * (sites[size + k] - sites[k] * autocorrelation * previous[k])
        d_previous[k] = autocorrelation * d_mean
        add_to_sum(sums, sum_offset + k, scale * (scale * d_mean * previous[k] - autocorrelation * d_scale))
