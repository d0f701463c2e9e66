"""A partial-mastery model over occasions as the arguments of the particle kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.hmc.likelihood import PolynomialTerms
from bayescdm.kernels.likelihood import particles as kernels
from bayescdm.kernels.simd.float32 import N_LANES, allocate_vectors
from bayescdm.progress import track_progress
from bayescdm.spec.measurement.partial_mastery import PartialMasteryMeasurement
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.autoregressive import AutoregressiveCopula, Recursion
from bayescdm.spec.structural.copula import create_sobol_normals
from bayescdm.threads import map_threads


class KernelValues(NamedTuple):
    """One set of parameter values, and what every block of persons requires of them."""

    values: Values
    coefficients: Floats
    recursion: Recursion


class FilterNoise(NamedTuple):
    """The random numbers of one filter. Persons share them, so that no result depends on the others."""

    normals: Floats  # (T, B, K, L) float32
    uniforms: Floats  # (T,), or (N, T) by person


class PersonBlock(NamedTuple):
    """N persons, at all T occasions."""

    persons: Ints
    signs: Ints  # (N, T, S) as in `StateSpace`


@dataclass(frozen=True, eq=False)
class ParticleModel:
    """``model`` has an `AutoregressiveCopula`."""

    model: Model

    @property
    def structural(self) -> AutoregressiveCopula:
        """The structural model."""
        return cast(AutoregressiveCopula, self.model.structural)

    @cached_property
    def row_index(self) -> Ints:
        """(N, T): each person's row at each occasion, or -1."""
        return self.structural.require_persons().panel.row_index

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of occasions and of attributes."""
        return len(self.structural.occasions.labels), len(self.model.q.attributes)

    @cached_property
    def _terms(self) -> PolynomialTerms:
        polynomials = cast(PartialMasteryMeasurement, self.model.measurement).polynomials
        return polynomials.create_kernel_terms(np.arange(self.shape[1]))

    def convert_values(self, values: Values) -> KernelValues:
        """Convert one set of parameter values."""
        polynomials = cast(PartialMasteryMeasurement, self.model.measurement).polynomials
        coefficients = polynomials.compute_term_coefficients(values["probability"])
        return KernelValues(values, coefficients, self.structural.create_recursion(values))

    def create_noise(self, n_particles: int, seed: int) -> FilterNoise:
        """Create scrambled Sobol points, whose successive runs spread each particle's offspring evenly."""
        n_occasions, size = self.shape
        normals = create_sobol_normals(n_occasions * size, n_particles, seed).astype(np.float32)
        blocks = normals.reshape(-1, N_LANES, n_occasions, size).transpose(2, 0, 3, 1)
        return FilterNoise(blocks.copy(), np.random.default_rng(seed).random(n_occasions))

    def create_block(self, persons: Ints) -> PersonBlock:
        """Encode the responses of these persons."""
        rows = self.row_index[persons]
        outcomes = self.model.q.compute_outcomes(self.model.data.scores[rows.ravel()])
        signs = np.array([-1, 1, 0], np.int8)[outcomes].reshape(*rows.shape, -1)
        return PersonBlock(persons, np.ascontiguousarray(signs * (rows[..., None] >= 0)))

    def map_blocks(
        self, function: Callable[[PersonBlock], Floats], persons: Ints, block_size: int, description: str
    ) -> Floats:
        """Apply ``function`` to blocks of ``persons``, and concatenate the results."""
        blocks = np.array_split(persons, -(-len(persons) // max(block_size, 1)))

        def compute_block(block: Ints) -> Floats:
            return function(self.create_block(block))

        with track_progress(description, len(blocks)) as progress:
            return np.concatenate(map_threads(progress.count_calls(compute_block), blocks))

    def create_space(self, block: PersonBlock, draw: KernelValues) -> kernels.StateSpace:
        """Combine persons and parameter values."""
        means = self.structural.compute_means(draw.values, block.persons)
        return kernels.StateSpace(self._terms, draw.coefficients, block.signs, means, *draw.recursion)


def filter_paths(space: kernels.StateSpace, noise: FilterNoise, n_paths: int) -> tuple[Floats, Floats]:
    """Return the (N,) log-likelihoods, and (N, T, K, ``n_paths``) posterior draws of the residuals."""
    n_occasions, n_blocks, size, _ = noise.normals.shape
    particles = kernels.Particles(
        residual=allocate_vectors(n_occasions, n_blocks, size),
        likelihood=allocate_vectors(n_blocks, 2),
        ancestors=np.zeros((n_occasions, n_blocks * N_LANES + 1), np.int32),
        cumulative_weight=np.empty(n_blocks * N_LANES),
    )
    paths = np.empty((*space.mean.shape, n_paths), np.float32)
    uniforms = np.broadcast_to(noise.uniforms, paths.shape[:2]).copy()
    workspace = allocate_vectors(kernels.count_workspace_vectors(space))
    return kernels.filter_paths(space, noise.normals, uniforms, particles, workspace, paths), paths


def whiten_paths(space: kernels.StateSpace, paths: Floats) -> Floats:
    """Convert (N, T, K, P) residuals to the noise that yields them, as `evaluate_paths` takes it."""
    noise = np.linalg.inv(space.factor) @ (paths - space.slope[..., None] * np.roll(paths, 1, axis=1))
    blocks = allocate_vectors(len(paths), paths.shape[3] // N_LANES, *space.slope.shape)
    blocks[:] = np.moveaxis(noise.reshape(*paths.shape[:3], -1, N_LANES), 3, 1)
    return blocks


def evaluate_paths(space: kernels.StateSpace, noise: Floats) -> Floats:
    """Return the float32 (2, N, P) mantissas and binary exponents of the likelihoods of ``noise``."""
    likelihood = np.empty((2, *noise.shape[:2], N_LANES), np.float32)
    kernels.evaluate_paths(space, noise, allocate_vectors(kernels.count_workspace_vectors(space)), likelihood)
    return likelihood.reshape(2, len(noise), -1)
