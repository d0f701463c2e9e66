"""Posterior expectations for each person, averaged over the uncertainty in the parameters.

The draws and nodes depend on the fit alone, so a person's result never depends on who else is scored.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import require_memory
from bayescdm.errors import InputError
from bayescdm.kernels.likelihood.patterns import find_distinct_rows
from bayescdm.progress import track_progress
from bayescdm.scoring.posteriors import (
    PatternBlock,
    compute_block_size,
    draw_support_points,
    iter_posteriors,
    map_patterns,
)
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Mixture, Model
from bayescdm.spec.parameters import Values
from bayescdm.validation import require_count

_BATCH_POINTS = 128  # draws with fewer support points share one matrix product
_MAX_CACHED_BYTES = 3e8
_MAX_PRIOR_ENTRIES = 2**23  # class priors times nodes, for one block of persons

type Features = Callable[[Mixture, Values], Any]  # returns a dense or sparse (C, F) matrix
type AttributeSampler = Callable[[Values, np.random.Generator], Floats]  # as `Scorer.draw_attributes`


def count_nodes(model: Model) -> int:
    """Return the quadrature nodes per draw: more as attributes and steps make the posteriors narrower."""
    n_steps, n_attributes = model.q.required.shape
    return int(2 ** min(7 + n_attributes + 2 * (n_steps > 50), 15))


@dataclass(frozen=True, eq=False)
class Scorer(ABC):
    """Scores the persons in ``data`` under ``estimates``. Each kind of latent space has a subclass.

    Unless ``is_conditional``, everyone has the whole population's distribution, whatever their predictors.
    """

    estimates: Estimates
    data: Assessment
    is_conditional: bool = False

    @cached_property
    def model(self) -> Model:
        """The fitted model, bound to the persons who are scored."""
        spec = self.estimates.model.spec
        structural = spec.structural.select_scoring_model(self.data, self.is_conditional)
        return Model(replace(spec, structural=structural), self.data)

    @property
    @abstractmethod
    def n_points(self) -> int:
        """The number of support points per draw."""

    @property
    @abstractmethod
    def n_draws(self) -> int:
        """The number of draws that scores average over: fewer where each costs more."""

    @abstractmethod
    def score_attributes(self) -> pd.DataFrame:
        """Tabulate each person's attributes, their profile, and the uncertainty of both."""

    def summarize_mastery(self, cutoff: float, prob: float) -> pd.DataFrame:
        """Tabulate the posterior of each person's degree of mastery, if the space has degrees."""
        raise InputError(
            "With binary attributes there are no degrees of mastery. See persons(), or fit CAPDINA."
        )

    @abstractmethod
    def assess_mastery(self, cutoff: float) -> pd.DataFrame:
        """Tabulate, by person and attribute, the ``probability`` of mastery and an ``estimate``.

        A degree counts as mastery above ``cutoff``, and has an interval from ``lower`` to ``upper``.
        ``log_bayes_factor`` is the responses' evidence for mastery, under a uniform prior on the attributes.
        """

    def compute_changes(self, cutoff: float) -> tuple[Floats, Floats]:
        """Compute each row's (R, K) probabilities of having gained, and of having lost, each attribute.

        The change is since that person's previous row, and is NaN at their first.
        """
        raise NotImplementedError("Only a scorer of several occasions has changes.")

    def get_plug_in_features(self, mixture: Mixture) -> Floats:
        """Return the (C, F) features whose posterior means stand for a person's attributes."""
        return mixture.success_probability.T

    def compute_plug_in_probability(self, feature_means: Floats) -> Floats:
        """Convert the persons' means of those features to (N, S) success probabilities."""
        return feature_means

    def format_plausible_values(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert drawn attribute values to their public form."""
        return table

    @track_progress("Scoring")
    def score_persons(self) -> pd.DataFrame:
        """Tabulate `score_attributes`, and what each person's responses cover."""
        data, q = self.data, self.data.q
        is_measured = np.zeros((data.n_rows, len(q.attributes)), np.int8)
        for item, number, required in zip(q.step_item, q.step_number, q.required, strict=True):
            is_measured[:, required] |= data.scores[:, item, None] >= number - 1
        representatives, index = find_distinct_rows(is_measured)
        names = pd.array(
            [", ".join(np.array(q.attributes)[row == 0]) for row in is_measured[representatives]], "str"
        )
        table = self.score_attributes().assign(
            n_responses=(data.scores >= 0).sum(axis=1), unmeasured=names[index]
        )
        return table.set_axis(data.persons)

    def draw_attributes(self, values: Values, rng: np.random.Generator) -> Floats:
        """Draw every person's (N, K) attributes from their posterior at one set of parameter values."""
        model, attributes = self.model, np.empty((self.data.n_rows, len(self.data.q.attributes)))
        n_nodes, seed = 4 * count_nodes(model), int(rng.integers(2**31))
        size = _MAX_PRIOR_ENTRIES // n_nodes
        size = size if model.prior_index.max(initial=0) >= size else max(len(attributes), 1)
        for persons in (slice(start, start + size) for start in range(0, len(attributes), size)):
            structural, prior_index = model.structural.select_priors(model.prior_index[persons])
            mixture = model.with_structure(structural).compute_mixture(values, n_nodes, seed)
            outcomes = model.q.compute_outcomes(self.data.scores[persons])
            for rows, posterior in iter_posteriors(mixture, outcomes, prior_index):
                attributes[persons][rows] = mixture.support.attributes[draw_support_points(posterior, rng)]
        return attributes

    def draw_plausible_values(
        self, n: int, rng: np.random.Generator, draw_attributes: AttributeSampler | None = None
    ) -> pd.DataFrame:
        """Tabulate ``n`` draws of every person's attributes. Within a draw, all share the parameters."""
        require_count("n", n, 1)
        model, shape = self.estimates.model, (n, self.data.n_rows, len(self.data.q.attributes))
        require_memory(n * shape[1] * (16 * shape[2] + 80), "The plausible values", "Ask for fewer.")
        values = np.empty(shape)
        indices = rng.choice(len(self.estimates), n, replace=n > len(self.estimates))
        with track_progress("Drawing plausible values", n) as progress:
            for draw, index in enumerate(progress.count_items(indices)):
                values[draw] = (draw_attributes or self.draw_attributes)(self.estimates.get_draw(index), rng)
        rows = self.data.persons if self.data.occasions else self.person_index
        labels = pd.concat({draw + 1: pd.Series(0, rows) for draw in range(n)}, names=["draw"]).index
        return self.format_plausible_values(
            pd.DataFrame(values.reshape(-1, shape[2]), labels, model.q.attributes)
        )

    @property
    def person_index(self) -> pd.Index:
        """The ids as one named level."""
        return self.data.persons.to_flat_index().rename(self.data.persons.name or "person")

    def _iter_features(self, model: Model, features: Features) -> Iterator[tuple[Mixture, Any]]:
        """Yield each draw's mixture and features. Each has its own nodes, so a mode is repeated."""
        for seed, index in enumerate(np.resize(self.estimates.select_draws(self.n_draws), self.n_draws)):
            values = self.estimates.get_draw(int(index))
            mixture = model.compute_mixture(values, self.n_points, seed)
            yield mixture, features(mixture, values)

    def compute_expectations(
        self, features: Features, finalize: Callable[[Floats], Floats] = np.asarray
    ) -> Floats:
        """Compute each person's posterior mean of ``features``, and apply ``finalize`` to each block."""
        model, cached = self.model, None
        is_small = 8 * self.n_draws * self.n_points * len(self.data.q.required) <= _MAX_CACHED_BYTES
        if is_small and not model.structural.has_person_priors:
            cached = list(self._iter_features(model, features))

        def compute_block(block: PatternBlock) -> Floats:
            total: Any = 0.0
            restricted, patterns = block.restrict_model(model)
            draws = cached or self._iter_features(restricted, features)
            for batch in itertools.batched(draws, max(_BATCH_POINTS // self.n_points, 1)):
                posteriors = [mixture.compute_posteriors(patterns) for mixture, _ in batch]
                matrices = [matrix for _, matrix in batch]
                total += (
                    np.hstack(posteriors) @ np.vstack(matrices) if batch[1:] else posteriors[0] @ matrices[0]
                )
            return finalize(total / self.n_draws)

        return map_patterns(model, compute_block, compute_block_size(self.n_points))

    def compute_predictions(self, predict: Callable[[Floats], Floats]) -> Floats:
        """Compute each person's posterior mean of ``predict``, a function of (S, C) success probabilities."""
        return self.compute_expectations(lambda mixture, _: predict(mixture.success_probability))
