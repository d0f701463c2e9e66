"""One trajectory of Hamiltonian Monte Carlo, as a move within a Gibbs sweep."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.arrays import compute_dot, copy_vector
from bayescdm.kernels.intrinsics import call_address
from bayescdm.kernels.jit import jit_template

WITH_VALUE = 1  # the lowest bit of a density's argument: whether it must set ``log_density``

_MAX_LEAPFROG_STEPS = 32
_TARGET_ACCEPTANCE = 0.8
_MAX_ENERGY_ERROR = 1000.0  # a larger one, or NaN, is a divergence


class Trajectory(NamedTuple):
    """The state of the sampler. Scalars are arrays, so that kernels can update them."""

    position: Floats
    gradient: Floats
    log_density: Floats  # (1,)
    step_size: Floats  # (1,)
    n_adaptations: Ints  # (1,) since the preconditioner changed
    density_address: Ints  # (1,) of the move that sets ``gradient`` and ``log_density`` from ``position``


def create_trajectory(position: Floats) -> Trajectory:
    """Create the state at ``position`` (..., F). Any leading axes are those of independent samplers."""
    shape = (*position.shape[:-1], 1)
    step_size = np.full(shape, max(position.shape[-1], 1) ** -0.25)
    return Trajectory(
        position, np.zeros_like(position), np.zeros(shape), step_size, *np.zeros((2, *shape), np.int64)
    )


@jit_template
def run_trajectory(
    kick: Callable[..., None],
    drift: Callable[..., None],
    preconditioner: Any,
    state: Trajectory,
    contexts: Any,
    argument: int,
    mean_duration: float,
    is_adapting: int,
    rng: np.random.Generator,
) -> bool:
    """Run a trajectory of random duration, and return whether its end, evaluated last, was accepted.

    A ``mean_duration`` of pi / 2 gives independent draws of a standard normal, and more over-relaxes them.
    ``kick(preconditioner, gradient, scale, momentum)`` and ``drift(preconditioner, momentum, scale,
    position)`` add a multiple of their second argument to their last. If ``is_adapting``, tune the step size.
    """
    position, address = state.position, state.density_address[0]
    start, momentum = position.copy(), np.empty(len(position))
    for index in range(len(momentum)):
        momentum[index] = rng.standard_normal()
    call_address(address, contexts, np.int64(argument + WITH_VALUE), rng)
    initial_energy = compute_dot(momentum, momentum) / 2 - state.log_density[0]
    duration = mean_duration * (0.6 + 0.8 * rng.random())
    n_steps = min(int(duration / state.step_size[0] + rng.random()), _MAX_LEAPFROG_STEPS - 1) + 1
    # An occasional smaller step size escapes regions of high curvature, where the usual one is unstable.
    step_size = state.step_size[0] * (1.0 if rng.random() < 0.9 else rng.random())
    for step in range(n_steps):
        kick(preconditioner, state.gradient, step_size if step else step_size / 2, momentum)
        drift(preconditioner, momentum, step_size, position)
        call_address(address, contexts, argument + WITH_VALUE * (step == n_steps - 1), rng)
    kick(preconditioner, state.gradient, step_size / 2, momentum)
    energy_error = compute_dot(momentum, momentum) / 2 - state.log_density[0] - initial_energy
    acceptance_rate = math.exp(-max(energy_error, 0.0)) if energy_error < _MAX_ENERGY_ERROR else 0.0
    is_accepted = rng.random() < acceptance_rate
    if not is_accepted:
        copy_vector(start, position)
    if is_adapting:
        state.n_adaptations[0] += 1
        state.step_size[0] *= math.exp((acceptance_rate - _TARGET_ACCEPTANCE) / state.n_adaptations[0] ** 0.7)
    return is_accepted
