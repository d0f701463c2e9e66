"""Scores for degrees of mastery over several occasions. Each uses all of that person's occasions."""

from collections.abc import Callable
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.scoring.base import count_nodes
from bayescdm.scoring.partial_mastery import N_BINS, PartialMasteryScorer, find_bins
from bayescdm.spec.parameters import Values
from bayescdm.spec.particles import FilterNoise, KernelValues, ParticleModel, PersonBlock, filter_paths
from bayescdm.validation import require_proportion

_N_DRAWS, _N_PATHS = 32, 128  # paths are per draw
_MIN_PARTICLES, _MAX_PARTICLES = 2**11, 2**13
_PREDICTION_STRIDE = 4  # an expected score varies less between paths than mastery does
_BLOCK_ENTRIES = 2**21  # persons times occasions times attributes times paths

type Draw = tuple[KernelValues, FilterNoise]


class AutoregressiveScorer(PartialMasteryScorer):
    """Averages over each person's paths from a particle smoother."""

    @property
    @override
    def n_points(self) -> int:
        return min(max(count_nodes(self.model), _MIN_PARTICLES), _MAX_PARTICLES)

    @property
    @override
    def n_draws(self) -> int:
        return _N_DRAWS

    @cached_property
    def _particles(self) -> ParticleModel:
        return ParticleModel(self.model)

    @cached_property
    def _draws(self) -> list[Draw]:
        particles, indices = self._particles, np.resize(self.estimates.select_draws(_N_DRAWS), _N_DRAWS)
        return [
            (
                particles.convert_values(self.estimates.get_draw(index)),
                particles.create_noise(self.n_points, seed),
            )
            for seed, index in enumerate(indices.tolist())
        ]

    def _map_rows(
        self, summarize: Callable[[Floats], Floats], draws: list[Draw], n_paths: int = _N_PATHS
    ) -> Floats:
        """Summarize blocks of (rows, K, paths) probits. A block is sorted by person, then by occasion."""
        particles, row_index = self._particles, self._particles.row_index

        def compute_block(block: PersonBlock) -> Floats:
            is_attended = row_index[block.persons] >= 0
            probits = np.empty((is_attended.sum(), particles.shape[1], len(draws), n_paths), np.float32)
            for index, (draw, noise) in enumerate(draws):
                space = particles.create_space(block, draw)
                uniforms = np.broadcast_to(noise.uniforms, row_index.shape)[block.persons]
                _, paths = filter_paths(space, noise._replace(uniforms=uniforms), n_paths)
                probits[:, :, index] = (paths + space.mean[..., None])[is_attended]
            return summarize(probits.reshape(*probits.shape[:2], -1))

        size = _BLOCK_ENTRIES // (int(np.prod(particles.shape)) * _N_DRAWS * _N_PATHS)
        results = particles.map_blocks(compute_block, np.arange(len(row_index)), size, "Scoring")
        return results[np.argsort(row_index[row_index >= 0])]

    @override
    def compute_moments(self) -> Floats:
        return self._map_rows(_average_moments, self._draws)

    @override
    def summarize_histograms(self, cutoff: float, summarize: Callable[[Floats], Floats]) -> Floats:
        def summarize_rows(probits: Floats) -> Floats:
            n_rows, size, n_paths = probits.shape
            bins = find_bins(probits) + N_BINS * np.arange(n_rows * size).reshape(n_rows, size, 1)
            counts = np.bincount(bins.ravel(), minlength=n_rows * size * N_BINS).reshape(n_rows, -1)
            p_above = (probits > special.ndtri(cutoff)).mean(axis=2)
            return summarize(np.hstack([_average_moments(probits), p_above, counts / n_paths]))

        return self._map_rows(summarize_rows, self._draws)

    @override
    def label_degrees(self) -> pd.Index:
        attributes = self.data.q.attributes
        labels = self.data.persons.repeat(len(attributes)).to_frame(index=False)
        return pd.MultiIndex.from_frame(labels.assign(attribute=np.tile(attributes, self.data.n_rows)))

    @override
    def compute_changes(self, cutoff: float) -> tuple[Floats, Floats]:
        require_proportion("cutoff", cutoff, 0.5)

        def summarize_rows(probits: Floats) -> Floats:
            later = probits > special.ndtri(cutoff)
            earlier = np.roll(later, 1, axis=0)
            return np.hstack([(later & ~earlier).mean(axis=2), (earlier & ~later).mean(axis=2)])

        table = self._map_rows(summarize_rows, self._draws)
        table[self._particles.structural.require_persons().panel.previous_row < 0] = np.nan
        gained, lost = np.hsplit(table, 2)
        return gained, lost

    @override
    def compute_predictions(self, predict: Callable[[Floats], Floats]) -> Floats:
        measurement, n_paths = self.model.measurement, _N_PATHS // _PREDICTION_STRIDE

        def summarize_rows(probits: Floats) -> Floats:
            total = np.zeros(1)
            for (draw, _), draw_probits in zip(self._draws, np.split(probits, _N_DRAWS, axis=2), strict=True):
                mastery = special.ndtr(draw_probits.mT.reshape(-1, draw_probits.shape[1]))
                success = measurement.compute_person_probability(draw.values["probability"], mastery).T
                total = total + predict(success).reshape(len(draw_probits), n_paths, -1).mean(axis=1)
            return total / _N_DRAWS

        return self._map_rows(summarize_rows, self._draws, n_paths)

    @override
    def draw_attributes(self, values: Values, rng: np.random.Generator) -> Floats:
        particles = self._particles
        noise = particles.create_noise(4 * self.n_points, int(rng.integers(2**31)))
        draw = (
            particles.convert_values(values),
            noise._replace(uniforms=rng.random(particles.row_index.shape)),
        )
        return self._map_rows(lambda probits: special.ndtr(probits[..., 0].astype(np.float64)), [draw], 1)


def _average_moments(probits: Floats) -> Floats:
    mastery = special.ndtr(probits).astype(np.float64)
    return np.hstack([mastery.mean(axis=2), (mastery**2).mean(axis=2)])
