"""A Hamiltonian trajectory on the density of a partial-mastery model.

The *global* parameters have a dense mass matrix, except any long tail of subgroups' or clusters' parameters,
whose mass is diagonal. The person-level *local* parameters are whitened, and have unit mass. A Metropolis
correction makes the chain exact for the density as computed, rounding included.
"""

from typing import NamedTuple

from bayescdm.arrays import Floats
from bayescdm.kernels.hmc.partial_mastery import DensityData, Position, Sites, compute_log_density
from bayescdm.kernels.hmc.persons import D_WHITENED
from bayescdm.kernels.intrinsics import borrow_arrays
from bayescdm.kernels.jit import jit_helper, jit_inline, jit_kernel
from bayescdm.kernels.simd.float32 import N_LANES, fill_lanes, view_vectors
from bayescdm.kernels.simd.vectors import sum_lanes

# This three-stage splitting integrator has a far smaller energy error than three leapfrog steps (Blanes,
# Casas and Sanz-Serna, 2014).
N_STAGES = 3
_KICKS = (6 * 0.11888010966548, 3 * 0.38111989033452, 3 * 0.38111989033452)
_DRIFTS = (3 * 0.29619504261126, 3 * 0.40760991477748, 3 * 0.29619504261126)


class Dynamics(NamedTuple):
    """The adapted values and float32 buffers of one chain.

    The P global parameters, and the first D of them, are padded with zeros to whole vectors.
    """

    sites: Sites
    inverse_mass: Floats  # (D, padded D)
    diagonal_inverse_mass: Floats  # (P - D,)
    global_momentum: Floats  # (P,)
    global_velocity: Floats  # (padded P,)
    local_momentum: Floats  # (blocks, K, L)
    workspace: Floats


@jit_helper
def _integrate_stage(
    dynamics: Dynamics, source: Position, target: Position, kick: float, drift: float
) -> None:
    """Add ``kick`` times the gradient to the momenta, then ``drift`` times the velocity to the parameters."""
    momentum, n_dense = dynamics.global_momentum, len(dynamics.inverse_mass)
    n_vectors = dynamics.inverse_mass.shape[1] // N_LANES
    for index in range(len(momentum)):
        momentum[index] += kick * source.global_gradient[index]
    for column in range(n_vectors):
        velocity = fill_lanes(0)
        for row in range(n_dense):
            velocity += view_vectors(dynamics.inverse_mass)[row * n_vectors + column] * momentum[row]
        view_vectors(dynamics.global_velocity)[column] = velocity
    for index in range(n_dense, len(momentum)):
        dynamics.global_velocity[index] = dynamics.diagonal_inverse_mass[index - n_dense] * momentum[index]
    for index in range(len(momentum)):
        target.global_parameters[index] = (
            source.global_parameters[index] + drift * dynamics.global_velocity[index]
        )
    local_momentum, whitened = view_vectors(dynamics.local_momentum), view_vectors(source.persons)
    row_length = dynamics.local_momentum.size // N_LANES
    for index in range(row_length):
        local_momentum[index] += kick * whitened[D_WHITENED * row_length + index]
        view_vectors(target.persons)[index] = whitened[index] + drift * local_momentum[index]


@jit_inline
def _compute_kinetic_energy(dynamics: Dynamics) -> float:
    total, local_momentum = 0.0, view_vectors(dynamics.local_momentum)
    for index in range(len(dynamics.global_momentum)):
        total += dynamics.global_momentum[index] * dynamics.global_velocity[index]
    for index in range(dynamics.local_momentum.size // N_LANES):
        total += sum_lanes(local_momentum[index] * local_momentum[index])
    return total / 2


@jit_kernel
def integrate_trajectory(
    data: DensityData, dynamics: Dynamics, start: Position, end: Position, step_size: float, n_gradients: int
) -> tuple[float, float]:
    """Integrate from ``start`` to ``end``, and return the log density there and the change in kinetic energy.

    ``n_gradients`` is a multiple of ``N_STAGES``, and ``step_size`` is the integration time per gradient.
    """
    data, dynamics, source, end = borrow_arrays((data, dynamics, start, end))
    _integrate_stage(dynamics, source, end, 0.0, 0.0)  # sets the velocity
    initial_energy, log_density = _compute_kinetic_energy(dynamics), 0.0
    for stage in range(n_gradients):
        kick = _KICKS[stage % N_STAGES] if stage else _KICKS[0] / 2
        _integrate_stage(dynamics, source, end, kick * step_size, _DRIFTS[stage % N_STAGES] * step_size)
        log_density = compute_log_density(
            data, end, dynamics.sites, dynamics.workspace, stage == n_gradients - 1
        )
        source = end
    _integrate_stage(dynamics, end, end, _KICKS[0] / 2 * step_size, 0.0)
    return log_density, _compute_kinetic_energy(dynamics) - initial_energy
