"""Each person's log-likelihood over all of their occasions, under partial mastery.

A particle filter's error is independent between draws, and would count as effective parameters. So the
filters run only at the point estimate, and their paths serve every draw by importance sampling:

    p(y | draw) = p(y | estimate) * E[p(y | noise, draw) / p(y | noise, estimate)]

The expectation is over the posterior of the standard normal noise at the estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.comparison.log_likelihood import Integrator, LogLikelihoods
from bayescdm.comparison.thinning import MeanShift
from bayescdm.scoring.base import count_nodes
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.particles import (
    FilterNoise,
    KernelValues,
    ParticleModel,
    PersonBlock,
    evaluate_paths,
    filter_paths,
    whiten_paths,
)

_N_FILTERS = 8  # independent ones, whose spread measures the error
_N_PATHS = 128  # of each filter
_MIN_PARTICLES, _MAX_PARTICLES = 2**13, 2**15
_N_DRAWS = 400
_BLOCK_ENTRIES = 2**19  # persons times occasions times attributes times paths
_MAX_LOG_RATIO = 100  # binary, within the range of float32


@dataclass(frozen=True, eq=False)
class ParticleIntegrator(Integrator):
    """``n_points`` is the number of particles in each filter."""

    @classmethod
    @override
    def from_estimates(cls, estimates: Estimates) -> Self:
        return cls(estimates, min(max(4 * count_nodes(estimates.model), _MIN_PARTICLES), _MAX_PARTICLES))

    @override
    def select_draws(self) -> Ints:
        return self.estimates.select_draws(_N_DRAWS)

    @cached_property
    def _particles(self) -> ParticleModel:
        return ParticleModel(self.estimates.model)

    def _integrate_block(
        self, block: PersonBlock, draws: list[KernelValues], noises: list[FilterNoise]
    ) -> LogLikelihoods:
        particles = self._particles
        space = particles.create_space(block, particles.convert_values(self.estimates.point_estimate))
        by_filter, paths = zip(*(filter_paths(space, noise, _N_PATHS) for noise in noises), strict=True)
        noise = whiten_paths(space, np.concatenate(paths, axis=3))
        mantissa, exponent = evaluate_paths(space, noise)
        shares = special.softmax(np.transpose(by_filter), axis=1)
        ratios, errors = np.empty((len(shares), len(draws))), np.zeros_like(shares)
        for index, draw in enumerate(draws):
            ratio, log_ratio = evaluate_paths(particles.create_space(block, draw), noise)
            log_ratio -= exponent
            ratio /= mantissa
            ratio *= np.exp2(log_ratio.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO, out=log_ratio), out=log_ratio)
            parts = shares * ratio.reshape(*shares.shape, -1).mean(axis=2)
            ratios[:, index] = parts.sum(axis=1)
            errors += (_N_FILTERS * parts / ratios[:, [index]] - 1) / len(draws)
        # The logarithm of an unbiased estimate is too low by half its variance, which adds up over persons.
        log_mean = special.logsumexp(by_filter, axis=0) - np.log(_N_FILTERS)
        by_draw = (log_mean + errors.var(axis=1, ddof=1) / (2 * _N_FILTERS))[:, None] + np.log(ratios)
        return LogLikelihoods(by_draw, log_mean + shares.var(axis=1, ddof=1) * _N_FILTERS / 2, errors)

    @override
    def map_persons(
        self,
        summarize: Callable[[LogLikelihoods], Floats],
        draws: Ints,
        block_size: int,
        description: str,
        mean_shift: MeanShift | None = None,
        persons: Ints | slice = slice(None),
    ) -> Floats:
        assert mean_shift is None  # only discrete spaces are thinned
        particles = self._particles
        converted = [particles.convert_values(self.estimates.get_draw(index)) for index in draws]
        noises = [particles.create_noise(self.n_points, seed) for seed in range(_N_FILTERS)]
        size = _BLOCK_ENTRIES // (int(np.prod(particles.shape)) * _N_FILTERS * _N_PATHS)
        return particles.map_blocks(
            lambda block: summarize(self._integrate_block(block, converted, noises)),
            np.arange(len(particles.row_index))[persons],
            min(size, block_size),
            description,
        )
