"""Each person's log-likelihood under each draw, with the attributes summed or integrated out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.comparison.thinning import MeanShift
from bayescdm.kernels.likelihood.separator import Separator, compute_factorized_log_likelihoods
from bayescdm.scoring.posteriors import PatternBlock, find_model_separator, map_patterns
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.parameters import Values

_MIN_NODES, _MAX_NODES, _MAX_FINE_NODES = 2**9, 2**14, 2**17
_MAX_ADDED_VARIANCE = 0.1  # between draws, summed over persons, that quadrature error may add
_N_PROBE_PERSONS, _N_PROBE_DRAWS = 500, 6  # the sample on which that variance is measured
_N_CONTROL_DRAWS = 12  # draws that are integrated again on independent, finer nodes
_REFINEMENT = 16  # fine nodes per coarse node
_MAX_PRIOR_ENTRIES = 2**23  # class priors times support points, in one block


class LogLikelihoods(NamedTuple):
    """The marginal log-likelihoods of P response patterns."""

    by_draw: Floats  # (P, draws)
    at_point_estimate: Floats  # (P,)
    errors: Floats  # (P, control draws) independent estimates of the integration error that was removed


@dataclass(frozen=True, eq=False)
class Integrator:
    """Sums over profiles exactly, or integrates over mastery in two stages.

    Every draw uses the same coarse nodes, so a person's error is nearly constant across draws. A few control
    draws are then integrated on finer, independent nodes, which removes that error and measures the rest.
    """

    estimates: Estimates
    n_points: int
    separator: Separator | None = None

    @classmethod
    def from_estimates(cls, estimates: Estimates) -> Self:
        """Double the coarse nodes until the error that varies from draw to draw is negligible."""
        model, n_persons = estimates.model, estimates.model.data.n_rows
        if model.spec.space.is_discrete:
            return cls(estimates, model.spec.space.n_profiles, find_model_separator(model))
        persons = np.linspace(0, n_persons - 1, min(_N_PROBE_PERSONS, n_persons)).astype(int)
        block = PatternBlock(model.q.compute_outcomes(model.data.scores[persons]), model.prior_index[persons])
        model, probes = block.restrict_model(model)
        n_nodes = _MIN_NODES
        while n_nodes < _MAX_NODES:
            first, second = (
                [
                    model.compute_mixture(estimates.get_draw(i), n_nodes, seed).compute_log_likelihoods(
                        probes
                    )
                    for i in estimates.select_draws(_N_PROBE_DRAWS)
                ]
                for seed in (0, 1)
            )
            if np.subtract(first, second).var(axis=0).mean() / 2 * n_persons < _MAX_ADDED_VARIANCE:
                break
            n_nodes *= 2
        return cls(estimates, n_nodes)

    @property
    def _n_fine_points(self) -> int:
        return min(_REFINEMENT * self.n_points, _MAX_FINE_NODES)

    def limit_block_size(self, size: int) -> int:
        """Reduce the patterns per block, where each can have its own weights on the fine nodes."""
        model, limit = self.estimates.model, _MAX_PRIOR_ENTRIES // self._n_fine_points
        return min(size, limit) if model.prior_index.max() >= limit else size

    def select_draws(self) -> Ints:
        """Select up to 2,000 evenly spaced draws: fewer where each has many support points."""
        return self.estimates.select_draws(int(np.clip(2**20 // self.n_points, 400, 2000)))

    def integrate(
        self, block: PatternBlock, draws: Ints, mean_shift: MeanShift | None = None
    ) -> LogLikelihoods:
        """Compute the log-likelihoods of a block's patterns under these ``draws``."""
        estimates, n_fine = self.estimates, self._n_fine_points
        factorization = self.separator.encode_outcomes(block.outcomes) if self.separator else None
        model, patterns = (estimates.model, None) if factorization else block.restrict_model(estimates.model)

        def evaluate(values: Values, n_nodes: int, seed: int) -> Floats:
            if factorization:
                prior = model.structural.compute_support(values, 0, 0).class_priors[0]
                return compute_factorized_log_likelihoods(
                    factorization, np.array(values["probability"]), prior
                )
            assert patterns is not None
            return model.compute_mixture(values, n_nodes, seed).compute_log_likelihoods(patterns)

        by_draw = np.empty((len(draws), len(block.outcomes)))
        for row, index in enumerate(draws):
            by_draw[row] = evaluate(estimates.get_draw(index), self.n_points, 0)
        if mean_shift:
            mean_shift.correct_draws(by_draw, lambda values: evaluate(values, self.n_points, 0))
        if estimates.model.spec.space.is_discrete:
            return LogLikelihoods(
                by_draw.T, evaluate(estimates.point_estimate, 0, 0), np.zeros((by_draw.shape[1], 2))
            )
        controls = enumerate(np.linspace(0, len(draws) - 1, _N_CONTROL_DRAWS).astype(int), 1)
        errors = np.array(
            [by_draw[row] - evaluate(estimates.get_draw(draws[row]), n_fine, seed) for seed, row in controls]
        )
        by_draw -= errors.mean(axis=0)
        at_point_estimate = np.mean(
            [evaluate(estimates.point_estimate, n_fine, seed) for seed in range(1, 5)], axis=0
        )
        return LogLikelihoods(by_draw.T, at_point_estimate, errors.T)

    def map_persons(
        self,
        summarize: Callable[[LogLikelihoods], Floats],
        draws: Ints,
        block_size: int,
        description: str,
        mean_shift: MeanShift | None = None,
        persons: Ints | slice = slice(None),
    ) -> Floats:
        """Summarize the log-likelihoods a block at a time, and return a row for each of ``persons``."""
        return map_patterns(
            self.estimates.model,
            lambda block: summarize(self.integrate(block, draws, mean_shift)),
            self.limit_block_size(block_size),
            description,
            persons,
        )
