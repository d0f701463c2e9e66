"""Each person's log-likelihood over all of their occasions, under a Markov chain of profiles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.comparison.log_likelihood import Integrator, LogLikelihoods
from bayescdm.comparison.thinning import MeanShift
from bayescdm.kernels.markov.filtering import Paths
from bayescdm.kernels.markov.summaries import compute_messages
from bayescdm.progress import track_progress
from bayescdm.spec.parameters import Values
from bayescdm.spec.paths import create_paths, get_chain, split_paths
from bayescdm.threads import map_threads


@dataclass(frozen=True, eq=False)
class PathIntegrator(Integrator):
    """Sums over the paths exactly."""

    def _integrate_paths(self, block: Paths, draws: Ints, mean_shift: MeanShift | None) -> LogLikelihoods:
        estimates, chain = self.estimates, get_chain(self.estimates.model)

        def evaluate(values: Values) -> Floats:
            transitions = chain.create_transitions(values)
            return compute_messages(
                block, np.array(values["probability"]), transitions, np.empty((0, 0, 0, 0))
            )

        by_draw = np.array([evaluate(estimates.get_draw(index)) for index in draws])
        if mean_shift:
            mean_shift.correct_draws(by_draw, evaluate)
        return LogLikelihoods(
            by_draw.T, evaluate(estimates.point_estimate), np.zeros((len(block.persons), 2))
        )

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
        paths = create_paths(self.estimates.model)
        selected = paths.persons[np.isin(paths.persons, np.arange(len(paths.persons))[persons])]
        blocks = split_paths(paths._replace(persons=selected), block_size)

        def compute_block(block: Paths) -> Floats:
            return summarize(self._integrate_paths(block, draws, mean_shift))

        with track_progress(description, len(blocks)) as progress:
            return np.concatenate(map_threads(progress.count_calls(compute_block), blocks))[
                np.argsort(selected)
            ]
