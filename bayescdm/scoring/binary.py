"""Scores for binary attributes."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.data.levels import Levels
from bayescdm.kernels.likelihood.mixture import add_posteriors
from bayescdm.kernels.likelihood.separator import Separator, compute_factorized_log_likelihoods
from bayescdm.scoring.base import Scorer
from bayescdm.scoring.posteriors import (
    PatternBlock,
    compute_block_size,
    find_model_separator,
    map_patterns,
    select_modal_points,
)
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.base import LatentSupport
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES

_MAX_BLOCK_ENTRIES = 2**23  # patterns times profiles


class BinaryScorer(Scorer):
    """Sums over the profiles exactly."""

    @property
    @override
    def n_points(self) -> int:
        return self.model.spec.space.n_profiles

    @property
    @override
    def n_draws(self) -> int:
        return min(len(self.estimates), int(np.clip(2**18 // self.n_points, 128, 1000)))

    @cached_property
    def _separator(self) -> Separator | None:
        return find_model_separator(self.model)

    def _iter_draws(self, model: Model) -> Iterator[tuple[Values, LatentSupport]]:
        for values in map(self.estimates.get_draw, self.estimates.select_draws(self.n_draws)):
            yield values, model.structural.compute_support(values, 0, 0)

    @cached_property
    def _draws(self) -> list[tuple[Values, LatentSupport]]:
        return list(self._iter_draws(self.model))

    def map_posteriors(
        self, summarize: Callable[[Floats, PatternBlock], Floats], is_uniform: bool = False
    ) -> Floats:
        """Summarize each person's posterior over the profiles, under the fitted or a uniform class prior."""
        model, n_profiles, separator = self.model, self.n_points, self._separator
        cached = None if model.structural.has_person_priors else self._draws
        uniform = np.full((1, n_profiles), 1 / n_profiles)

        def sum_posteriors(block: PatternBlock) -> Floats:
            if separator and cached:
                probabilities = [values["probability"] for values, _ in cached]
                priors = [(uniform if is_uniform else support.class_priors)[0] for _, support in cached]
                return separator.sum_posteriors(block.outcomes, probabilities, priors)
            restricted, patterns = block.restrict_model(model)
            posterior, measurement = np.zeros((len(block.outcomes), n_profiles)), model.measurement
            for values, support in cached or self._iter_draws(restricted):
                success_probability = measurement.compute_support_probability(values["probability"], support)
                prior = uniform if is_uniform else support.class_priors
                add_posteriors(patterns, success_probability, prior, posterior)
            return posterior

        def compute_block(block: PatternBlock) -> Floats:
            posterior = sum_posteriors(block)
            posterior /= posterior.sum(axis=1, keepdims=True)
            return summarize(posterior, block)

        return map_patterns(
            model, compute_block, min(compute_block_size(n_profiles), _MAX_BLOCK_ENTRIES // n_profiles)
        )

    def _compute_trait_moments(self) -> Floats:
        """Compute each person's posterior mean of the trait and of its square, shape (N, 2)."""
        compute_moments, separator = self.model.structural.compute_trait_moments, self._separator
        if not separator:
            return self.compute_expectations(lambda _, values: compute_moments(values))

        def compute_block(block: PatternBlock) -> Floats:
            # The mean of a positive feature is a ratio of likelihoods, one with the feature in its prior.
            factorization, total = (
                separator.encode_outcomes(block.outcomes),
                np.zeros((2, len(block.outcomes))),
            )
            for values, support in self._draws:
                prior, moments = support.class_priors[0], np.asarray(compute_moments(values)).T
                shift, probability = moments.min(axis=1, keepdims=True) - 1, np.array(values["probability"])
                baseline, *weighted = (
                    compute_factorized_log_likelihoods(factorization, probability, weights)
                    for weights in (prior, *(prior * feature for feature in moments - shift))
                )
                total += np.exp(np.array(weighted) - baseline) + shift
            return total.T / self.n_draws

        return map_patterns(self.model, compute_block, compute_block_size(1))

    @override
    def compute_predictions(self, predict: Callable[[Floats], Floats]) -> Floats:
        if self.n_points <= MAX_STORED_PROFILES:
            return super().compute_predictions(predict)
        return self._predict_from_mean_posteriors(predict)

    def _predict_from_mean_posteriors(self, predict: Callable[[Floats], Floats]) -> Floats:
        """Average the posteriors and the predictions separately, for one product.

        That omits their covariance over the draws, which is of order 1 / persons, and 0 for a mode.
        """
        mixtures = map(self.estimates.compute_mixture, self.estimates.select_draws(self.n_draws))
        total = sum(predict(mixture.success_probability) for mixture in mixtures)
        return self.map_posteriors(lambda posterior, _: posterior @ total / self.n_draws)

    @override
    def score_attributes(self) -> pd.DataFrame:
        model, space = self.model, self.model.spec.space

        def classify_block(posterior: Floats, _: PatternBlock) -> Floats:
            modal = select_modal_points(posterior)
            return np.column_stack(
                [np.minimum(posterior @ space.profiles, 1), modal, posterior[np.arange(len(modal)), modal]]
            )

        *mastery, modal, probability = self.map_posteriors(classify_block).T
        modal, (_, class_index) = modal.astype(int), model.measurement.equivalence_classes
        table = pd.DataFrame(dict(zip(space.attributes, mastery, strict=True)))
        table = table.join(summarize_levels(table, model.q.levels)).assign(
            profile=pd.array(space.profile_labels, dtype="str")[modal],
            profile_probability=probability,
            tied_profiles=np.bincount(class_index)[class_index[modal]] - 1,
        )
        if model.structural.compute_trait_moments(self.estimates.get_draw(0)) is not None:
            mean, mean_square = self._compute_trait_moments().T
            table["theta"], table["theta_sd"] = mean, np.sqrt(mean_square - mean**2)
        return table

    @override
    def assess_mastery(self, cutoff: float) -> pd.DataFrame:
        profiles, (_, class_index) = (
            self.model.spec.space.profiles,
            self.model.measurement.equivalence_classes,
        )

        def summarize_block(posterior: Floats, _: PatternBlock) -> Floats:
            return np.column_stack([np.minimum(posterior @ profiles, 1), select_modal_points(posterior)])

        fitted, uniform = (self.map_posteriors(summarize_block, is_uniform) for is_uniform in (False, True))
        evidence = special.logit(uniform[:, :-1]) - special.logit(profiles.mean(axis=0))
        # No responses can decide an attribute that differs within the equivalence class of the modal profile.
        n_masters = np.column_stack([np.bincount(class_index, column) for column in profiles.T])
        is_tied = (n_masters % np.bincount(class_index)[:, None] > 0)[class_index[fitted[:, -1].astype(int)]]
        probability = fitted[:, :-1].ravel()
        return pd.DataFrame(
            {"probability": probability, "estimate": probability, "lower": np.nan, "upper": np.nan}
        ).assign(log_bayes_factor=np.where(is_tied, 0, evidence).ravel())

    @override
    def format_plausible_values(self, table: pd.DataFrame) -> pd.DataFrame:
        levels, table = self.data.q.levels, table.astype(int)
        columns = {name: table.iloc[:, chain].sum(axis=1) for name, chain in levels.chains.items()}
        return pd.concat([table, pd.DataFrame(columns, table.index)], axis=1).assign(
            profile=levels.label_profiles(table.to_numpy() > 0)
        )


def summarize_levels(mastery: pd.DataFrame, levels: Levels) -> pd.DataFrame:
    """Tabulate each ordinal attribute's mean and most probable level, from its indicators' probabilities."""
    columns = {}
    for name, chain in levels.chains.items():
        at_least = mastery.iloc[:, chain].to_numpy()
        columns[name] = at_least.sum(axis=1)
        columns[f"{name}_level"] = select_modal_points(-np.diff(at_least, prepend=1, append=0))
    return pd.DataFrame(columns, mastery.index)
