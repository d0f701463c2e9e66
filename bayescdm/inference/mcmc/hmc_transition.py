"""The state of one partial-mastery chain, and its Metropolis-corrected HMC transition."""

import math
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.hmc.partial_mastery import DensityData, Position, Sites
from bayescdm.kernels.hmc.persons import LATENT, N_STATE_ROWS, WHITENED, count_workspace_vectors
from bayescdm.kernels.hmc.pooling import Copulas
from bayescdm.kernels.hmc.trajectory import N_STAGES, Dynamics, integrate_trajectory
from bayescdm.kernels.hmc.transport import compute_site_weight
from bayescdm.kernels.simd.float32 import N_LANES, allocate_vectors

_MAX_MEAN_GRADIENTS = 340  # per trajectory
# Parameters beside those of one population. A dense mass matrix costs their square, and draws to estimate.
_MAX_ADDED_DENSE = 96
_MAX_ENERGY_ERROR = 1000.0  # a larger one is a divergence


class TransitionStats(NamedTuple):
    """The sampler statistics of one transition, under ArviZ's names."""

    acceptance_rate: float
    diverging: bool
    n_steps: int


class HMCState:
    """A position, a mass matrix and a transport map. The persons start at a draw from their prior."""

    def __init__(self, data: DensityData, global_parameters: Floats, rng: np.random.Generator) -> None:
        self._data, self._rng = data, rng
        n_blocks, size, n_global = len(data.outcomes.signs), data.prior.n_attributes, len(global_parameters)
        n_subgroups, n_effects = (
            len(data.pooling.shares),
            data.design.terms.shape[1] + data.design.n_clusters,
        )
        self.position, self._proposal = (
            Position(
                global_parameters=global_parameters.copy(),
                global_gradient=np.zeros(n_global),
                persons=allocate_vectors(N_STATE_ROWS, n_blocks, size),
                probability=np.empty(data.layout.offsets[-1]),
                copulas=Copulas(np.empty((n_subgroups, size)), np.zeros((n_subgroups, size, size))),
                effects=np.empty((n_effects, size)),
            )
            for _ in range(2)
        )
        self.n_dense = n_dense = min(n_global, data.boundaries.pooling + _MAX_ADDED_DENSE)
        self._dynamics = Dynamics(
            sites=Sites(allocate_vectors(n_blocks, 2, size), np.ones((n_subgroups, size))),
            inverse_mass=allocate_vectors(n_dense, math.ceil(n_dense / N_LANES)).reshape(n_dense, -1),
            diagonal_inverse_mass=np.ones(n_global - n_dense, np.float32),
            global_momentum=np.zeros(n_global, np.float32),
            global_velocity=allocate_vectors(math.ceil(n_global / N_LANES)).ravel(),
            local_momentum=allocate_vectors(n_blocks, size),
            workspace=allocate_vectors(count_workspace_vectors(data.terms, size)),
        )
        rng.standard_normal(dtype=np.float32, out=self.position.persons[WHITENED])
        self.set_inverse_mass(np.eye(n_dense), np.ones(n_global - n_dense))
        self.update_density()

    def update_density(self) -> None:
        """Recompute ``log_density`` and the rest of ``position`` from the global and whitened parameters."""
        for array in self._dynamics.global_momentum, self._dynamics.local_momentum:
            array.fill(0)  # a divergence can leave NaN
        self.log_density, _ = integrate_trajectory(
            self._data, self._dynamics, self.position, self.position, 0.0, 1
        )

    def set_inverse_mass(self, covariance: Floats, variances: Floats) -> None:
        """Set the inverse mass of the first ``n_dense`` global parameters, and that of the others."""
        self._dynamics.diagonal_inverse_mass[:] = variances
        self._dynamics.inverse_mass[:, : len(covariance)] = covariance
        self._momentum_factor = np.linalg.inv(np.linalg.cholesky(covariance)).T

    def set_sites(self, precision: Floats, shift: Floats, half_weight_offset: Floats) -> None:
        """Set the (blocks, K, L) sites of the transport map. Every person's mastery stays the same."""
        self._dynamics.sites.values[:] = np.stack([precision, shift], axis=1)
        self._dynamics.sites.half_weight_offset[:] = half_weight_offset
        (mu, factor), persons = self.position.copulas, self.position.persons
        sd, n_blocks = np.linalg.norm(factor, axis=2), np.diff(self._data.outcomes.subgroup_offsets)
        weight = compute_site_weight(mu, sd, half_weight_offset).repeat(n_blocks, axis=0)[..., None]
        factor, precision, shift = factor / sd[..., None], weight * precision, weight * shift
        # At a later occasion the map yields the innovation: see ``kernels.hmc.autoregression``.
        boundaries, latent = self._data.boundaries, persons[LATENT].astype(np.float64)
        unconstrained = self.position.global_parameters[boundaries.autocorrelations : boundaries.pooling]
        unconstrained = unconstrained.reshape(-1, mu.shape[1], 1).repeat(n_blocks[0], axis=0)
        later, scale = slice(len(latent) - len(unconstrained), None), 1 / np.cosh(unconstrained)
        mean = np.tanh(unconstrained) * latent[: len(unconstrained)]
        latent[later] = (latent[later] - mean) / scale
        shift[later] = scale * (shift[later] - precision[later] * mean)
        precision[later] *= scale**2
        # The map's lower triangular S is inverse(upper).T, for the person's precision = upper @ upper.T.
        prior_precision = np.linalg.inv(factor @ factor.mT).repeat(n_blocks, axis=0)[:, None]
        total = prior_precision + precision.mT[..., None] * np.eye(mu.shape[1])
        upper = np.linalg.cholesky(total[..., ::-1, ::-1])[..., ::-1, ::-1]
        whitened = upper.mT @ latent.mT[..., None] - np.linalg.solve(upper, shift.mT[..., None])
        persons[WHITENED] = whitened[..., 0].mT
        self.update_density()

    def run_transition(self, step_size: float, integration_time: float) -> TransitionStats:
        """Propose the end of a trajectory whose random duration has about the mean ``integration_time``."""
        rng, dynamics = self._rng, self._dynamics
        standard, n_dense = rng.standard_normal(len(dynamics.global_momentum)), self.n_dense
        dynamics.global_momentum[:n_dense] = self._momentum_factor @ standard[:n_dense]
        dynamics.global_momentum[n_dense:] = standard[n_dense:] / np.sqrt(dynamics.diagonal_inverse_mass)
        rng.standard_normal(dtype=np.float32, out=dynamics.local_momentum)
        mean_gradients = min(integration_time / step_size, _MAX_MEAN_GRADIENTS)
        n_gradients = N_STAGES * (int(mean_gradients / N_STAGES * (0.5 + rng.random())) + 1)
        # An occasional smaller step size escapes regions of high curvature, where the usual one is unstable.
        step_size *= 1.1 - 0.2 * rng.random() if rng.random() < 0.9 else rng.random()
        log_density, kinetic_change = integrate_trajectory(
            self._data, dynamics, self.position, self._proposal, step_size, n_gradients
        )
        energy_error = kinetic_change + self.log_density - log_density
        diverging = not math.isfinite(energy_error) or energy_error > _MAX_ENERGY_ERROR
        acceptance_rate = 0.0 if diverging else math.exp(-max(energy_error, 0.0))
        if rng.random() < acceptance_rate:
            self.position, self._proposal, self.log_density = self._proposal, self.position, log_density
        return TransitionStats(acceptance_rate, diverging, n_gradients)
