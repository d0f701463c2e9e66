"""A model with subgroups, and its versions in which some items are split."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import Factor, get_person_column
from bayescdm.data.predictors import Predictors
from bayescdm.data.splitting import (
    ItemSplit,
    find_repeated_steps,
    merge_copies,
    require_splittable,
    select_split_factor,
)
from bayescdm.errors import InputError
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import ModelSpec, create_spec
from bayescdm.spec.parameters import Values
from bayescdm.tables import select_modal_rules

_N_EFFECT_NODES = 1024  # of a continuous space; effect sizes are then accurate to about .001


class Effects(NamedTuple):
    """The success probabilities of H subgroups at S steps, over the pooled distribution of attributes."""

    size: Floats  # (S,) the mean range between the subgroups, or NaN if fewer than two attempted the step
    success_rate: Floats  # (H, S) the mean, or NaN without attempts


def _select_predictors(model: Model, data: Assessment, column: str) -> Predictors:
    """Return ``column`` as the only predictor or, to compare occasions, the model's predictors."""
    if not data.occasions:
        return Predictors.from_data(data, column)
    if get_person_column(data, column).name != data.occasions.column:
        raise InputError(
            f"With occasions, items are compared between the occasions ({data.occasions.column!r}). To "
            "compare "
            f"them by {column!r}, fit one occasion's responses."
        )
    return model.structural.get_predictors()


@dataclass(frozen=True, eq=False)
class SplitModels:
    """The prior index of ``shared`` is the subgroup, or the occasion. Its steps have G latent groups.

    Attributes
    ----------
    initial_probability
        (G,): the estimates of the fit that is examined.
    """

    shared: Model
    initial_probability: Floats

    @classmethod
    def from_estimates(cls, estimates: Estimates, column: str, options: dict[str, Any]) -> Self:
        """Keep a fit's rules, priors and hierarchy, under these ``options`` of the structure."""
        model, data = estimates.model, merge_copies(estimates.require_data("a test of DIF"))
        predictors, is_kept = _select_predictors(model, data, column), ~find_repeated_steps(model.q)
        factor = select_split_factor(predictors.subgroup, data.occasions, data.panel)
        assert factor
        require_splittable(factor)
        rules = np.array(select_modal_rules(estimates))[is_kept].tolist()
        spec = create_spec(
            data.q,
            dict(zip(data.q.step_keys, rules, strict=True)),
            mastery=model.spec.space.mastery,
            occasions=data.occasions,
            **options,
            hierarchy=model.spec.space.hierarchy,
            priors=model.measurement.priors,
            monotone=model.measurement.monotone,
            n_persons=data.n_persons,
            predictors=predictors,
        )
        probability = estimates.values["probability"].mean(axis=0)
        return cls(
            Model(spec, data).with_data(data),
            probability[is_kept[model.measurement.latent_groups.step_index]],
        )

    @cached_property
    def factor(self) -> Factor:
        """The subgroups, or the occasions."""
        data, subgroup = self.shared.data, self.shared.structural.get_predictors().subgroup
        factor = select_split_factor(subgroup, data.occasions, data.panel)
        assert factor
        return factor

    @property
    def n_items(self) -> int:
        """The number of items, J."""
        return len(self.shared.q.items)

    @cached_property
    def has_attempts(self) -> Bools:
        """(H, S): whether anyone in a subgroup attempted a step."""
        encoded = self.shared.encoded
        is_member = (encoded.patterns.prior_index == np.arange(len(self.factor.levels))[:, None]) & (
            encoded.pattern_counts > 0
        )
        return np.array([(encoded.outcomes[rows] >= 0).any(axis=0) for rows in is_member])

    @cached_property
    def degrees_of_freedom(self) -> Ints:
        """(J,): the parameters that splitting an item adds, of the copies that were attempted."""
        by_step = self.shared.measurement.step_parameter_counts * np.maximum(
            self.has_attempts.sum(axis=0) - 1, 0
        )
        return np.bincount(self.shared.q.step_item, by_step).astype(np.int64)

    def create_split(self, items: Collection[int]) -> ItemSplit:
        """Describe the split of these items."""
        return ItemSplit(self.shared.q, self.factor, np.isin(np.arange(self.n_items), list(items)))

    def create_model(self, split: ItemSplit) -> Model:
        """Create the model that ``dif=`` gives."""
        shared = self.shared
        measurement = replace(
            shared.measurement,
            latent_groups=LatentGroups(split.q, shared.spec.space),
            rule_options=tuple(shared.measurement.rule_options[step] for step in split.source_step),
        )
        return Model(
            ModelSpec(measurement, shared.structural), split.split_scores(shared.data, shared.prior_index)
        )

    def index_latent_groups(self, split: ItemSplit) -> Ints:
        """Return (H, G): each subgroup's latent groups in the model of ``split``."""
        groups = self.shared.measurement.latent_groups
        offsets = (
            np.append(0, groups.sizes[split.source_step].cumsum())[split.step_index] - groups.offsets[:-1]
        )
        return np.asarray(offsets[:, groups.step_index] + np.arange(len(groups)))

    def compute_effects(self, values: Values, probability: Floats) -> Effects:
        """Compare the subgroups' (H, G) ``probability`` in the population that ``values`` describe."""
        support = self.shared.structural.marginalize().compute_support(values, _N_EFFECT_NODES, 0)
        success = np.array(
            [self.shared.measurement.compute_support_probability(row, support) for row in probability]
        )
        weights, has_attempts = support.class_priors[0], self.has_attempts[..., None]
        ranges = success.max(axis=0, initial=0, where=has_attempts) - success.min(
            axis=0, initial=1, where=has_attempts
        )
        return Effects(
            np.where(self.has_attempts.sum(axis=0) > 1, ranges @ weights, np.nan),
            np.where(self.has_attempts, success @ weights, np.nan),
        )

    def merge_probability(self, split: ItemSplit, probability: Floats) -> Floats:
        """Convert the subgroups' (H, G) ``probability`` to that of ``split``, by averaging what it shares."""
        index = self.index_latent_groups(split).ravel()
        is_attempted = self.has_attempts[:, self.shared.measurement.latent_groups.step_index]
        weights = np.maximum(is_attempted * np.array(self.factor.sizes)[:, None], TINY).ravel()
        return np.asarray(np.bincount(index, weights * probability.ravel()) / np.bincount(index, weights))
