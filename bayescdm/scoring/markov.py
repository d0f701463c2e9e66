"""Scores for binary attributes over several occasions. Each uses all of that person's occasions."""

from collections.abc import Callable
from functools import cached_property
from typing import override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.markov.filtering import Paths
from bayescdm.kernels.markov.operators import Transitions
from bayescdm.kernels.markov.summaries import add_summaries, draw_paths
from bayescdm.progress import track_progress
from bayescdm.scoring.binary import BinaryScorer
from bayescdm.scoring.posteriors import PatternBlock
from bayescdm.spec.parameters import Values
from bayescdm.spec.paths import create_paths, get_chain, split_paths
from bayescdm.threads import map_threads

_BLOCK_ENTRIES = 2**15  # persons times occasions times profiles
_MIN_BLOCK_SIZE = 256  # persons; each block tabulates every draw again


class MarkovScorer(BinaryScorer):
    """Smooths by the forward and backward passes."""

    @cached_property
    def _row_index(self) -> Ints:
        return get_chain(self.model).require_persons().panel.row_index

    @cached_property
    def _kernel_draws(self) -> tuple[Floats, Transitions]:
        indices = self.estimates.select_draws(self.n_draws)
        values = {name: draws[indices] for name, draws in self.estimates.values.items()}
        return values["probability"], get_chain(self.model).create_transitions(values)

    def _map_rows(self, summarize: Callable[[Ints, Floats, Floats], Floats], n_retained: int) -> Floats:
        """Summarize some rows from their (n, C) posteriors, and their (n, ``n_retained``) retention."""
        chain, paths, is_attended = get_chain(self.model), create_paths(self.model), self._row_index >= 0
        (probability, draws), shape = self._kernel_draws, (is_attended.shape[1], len(chain.indicators))
        weights = np.full(len(is_attended), 1 / len(probability))

        def compute_block(block: Paths) -> tuple[Ints, Floats]:
            posterior = np.zeros((1, len(block.persons), *shape))
            retention = np.zeros((1, len(block.persons), n_retained, shape[0]))
            add_summaries(block, probability, draws, weights, is_attended, posterior, retention)
            mask = is_attended[block.persons]
            rows = self._row_index[block.persons][mask]
            return rows, summarize(rows, posterior[0, mask][:, chain.codes], retention[0].mT[mask])

        blocks = split_paths(paths, max(_BLOCK_ENTRIES // (shape[0] * shape[1]), _MIN_BLOCK_SIZE))
        with track_progress("Scoring", len(blocks)) as progress:
            rows, results = zip(*map_threads(progress.count_calls(compute_block), blocks), strict=True)
        return np.concatenate(results)[np.argsort(np.concatenate(rows))]

    @override
    def map_posteriors(
        self, summarize: Callable[[Floats, PatternBlock], Floats], is_uniform: bool = False
    ) -> Floats:
        if is_uniform:  # the evidence of each occasion's own responses
            return super().map_posteriors(summarize, is_uniform)
        model = self.model

        def summarize_rows(rows: Ints, posterior: Floats, _: Floats) -> Floats:
            block = PatternBlock(model.q.compute_outcomes(model.data.scores[rows]), model.prior_index[rows])
            return summarize(posterior, block)

        return self._map_rows(summarize_rows, 0)

    @override
    def compute_predictions(self, predict: Callable[[Floats], Floats]) -> Floats:
        return self._predict_from_mean_posteriors(predict)

    @override
    def draw_attributes(self, values: Values, rng: np.random.Generator) -> Floats:
        chain, probability = get_chain(self.model), np.array(values["probability"])
        codes = draw_paths(create_paths(self.model), probability, chain.create_transitions(values), rng)
        panel = chain.require_persons().panel
        return chain.indicators[codes[panel.person_index, panel.occasion_index]]

    @override
    def compute_changes(self, cutoff: float) -> tuple[Floats, Floats]:
        panel, profiles = get_chain(self.model).require_persons().panel, self.model.spec.space.profiles
        table = self._map_rows(
            lambda _, posterior, retained: np.hstack([posterior @ profiles, retained]), profiles.shape[1]
        )
        mastery, retained = np.hsplit(table, 2)
        earlier = np.where(panel.previous_row[:, None] < 0, np.nan, mastery[panel.previous_row])
        return (mastery - retained + 0 * earlier).clip(0, 1), (earlier - retained).clip(0, 1)
