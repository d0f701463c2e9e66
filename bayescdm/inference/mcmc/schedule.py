"""The moves of a Gibbs sweep, chosen by what a model contains."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np

from bayescdm.arrays import Ints
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.mcmc.gibbs_state import has_responsibilities
from bayescdm.kernels.gibbs import (
    attributes,
    crp_tables,
    hyperparameters,
    mass_transfer,
    profiles,
    proportions,
    rules,
    steps,
)
from bayescdm.kernels.gibbs.profiles import MAX_ENUMERATED_PROFILES
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.model import Model
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES

_MAX_TRANSFER_PROFILES, _MAX_TRANSFER_PERSONS = 16, 10_000
_MIN_SLOWDOWN = 6  # the ratio of a typical ESS to a slow one
_SLOW_RANGE = 2  # a parameter limits the run if its ESS is at most this multiple of the smallest
_CANDIDATE_RATE = 32  # the mean number of random profiles that a person can move to
_MAX_SMALL_SAMPLE = 2_000


class Scope(Enum):
    """The first argument of a move."""

    SUBGROUP = auto()  # each subgroup's context in turn
    SAMPLE = auto()  # the whole sample's context
    EXTENDED = auto()  # that, and the chain's further record


class Move(NamedTuple):
    """A `jit_move`, and the rest of its row of the table that ``run_sweeps`` takes."""

    kernel: Callable[..., Any]
    argument: int = steps.ALL_STEPS
    period: int = 1
    scope: Scope = Scope.SUBGROUP


COUNT_OUTCOMES = Move(profiles.count_outcomes, scope=Scope.SAMPLE)


@dataclass(frozen=True)
class Schedule:
    """The choices that depend on how a posterior mixes. Every schedule leaves the posterior invariant.

    Attributes
    ----------
    has_transfers
        Whether mass is transferred between profiles, where there are few. It triples the cost of a large
        sample's sweep, and pays only if the proportions mix slowly.
    flip_period
        The sweeps per update of single persons' attributes, where CRP tables are updated too. In a small
        sample, either the tables are small or few profiles are occupied, and the other moves nearly suffice.
    rule_period
        The sweeps per update of the rules, which costs about six. It is 6 unless they limit the run.
    slow_attributes
        The attributes that are updated repeatedly, with their steps. That about doubles the cost of a sweep.
    """

    has_transfers: bool
    flip_period: int = 4
    rule_period: int = 2
    slow_attributes: frozenset[int] = frozenset()

    @classmethod
    def from_sample_size(cls, n_persons: int) -> Self:
        """Create the schedule of a run's first draws."""
        return cls(n_persons <= _MAX_TRANSFER_PERSONS, 16 if n_persons <= _MAX_SMALL_SAMPLE else 4)

    def adapt(self, draws: Draws) -> Self:
        """Return the schedule that spends more on what mixes far slower in ``draws`` than the rest."""
        ess, parameters = draws.convergence.table["ess_bulk"], draws.model.spec.parameters
        rate_ess, proportion_ess, rule_ess = (
            ess[parameters[name].label_entries(draws.coords) if name in parameters else []]
            for name in ("base_rate", "proportions", "rule")
        )
        monitored = draws.convergence.monitored["ess_bulk"]
        is_limiting = monitored < _SLOW_RANGE * monitored.min()
        is_slow = (rate_ess < rate_ess.max() / _MIN_SLOWDOWN) & is_limiting[rate_ess.index]
        needs_transfers = ess.median() > _MIN_SLOWDOWN * min(rate_ess.min(), proportion_ess.min())
        return replace(
            self,
            has_transfers=self.has_transfers or bool(needs_transfers),
            rule_period=2 if is_limiting.filter(rule_ess.index).any() else 6,
            slow_attributes=self.slow_attributes.union(np.flatnonzero(is_slow).tolist()),
        )

    def count_repeats(self, groups: LatentGroups) -> Ints:
        """Return each attribute's further updates per sweep, from its share of the latent groups."""
        sizes = groups.sizes @ groups.q.required
        is_slow = np.isin(np.arange(len(sizes)), list(self.slow_attributes))
        costs = np.maximum(sizes / sizes.sum(), 1 / len(sizes)) / 2  # as fractions of a sweep
        return np.where(is_slow, np.rint(1 / costs / max(len(self.slow_attributes), 1)), 0).astype(np.int64)


def list_moves(model: Model, structure: DirichletStructure, schedule: Schedule) -> list[Move]:
    """List the moves of one sweep, where each subgroup has a ``structure`` of its own."""
    measurement = model.measurement
    n_profiles, is_enumerated = (
        structure.space.n_profiles,
        structure.space.n_profiles <= MAX_ENUMERATED_PROFILES,
    )
    step_updates = [COUNT_OUTCOMES, *list_step_moves(measurement)]
    moves = list_rule_moves(
        model, schedule, [Move(profiles.store_responsibilities)], [Move(profiles.draw_from_responsibilities)]
    )
    if schedule.has_transfers and structure.has_dirichlet and n_profiles <= _MAX_TRANSFER_PROFILES:
        # Exactly one of the two applies, by the current alpha.
        moves += [Move(mass_transfer.update_proportions_and_profiles)]
        if structure.has_intercepts or structure.priors.proportions < mass_transfer.MIN_TRANSFER_ALPHA:
            moves += [Move(mass_transfer.update_sparse_profiles)]
    elif is_enumerated:
        moves += [Move(profiles.update_all_profiles)]
    elif structure.has_dirichlet:
        period = schedule.flip_period if structure.has_intercepts else 1
        moves += [
            Move(profiles.update_among_candidates, _CANDIDATE_RATE),
            *(
                Move(attributes.update_person_attribute, k, period)
                for k in range(len(structure.space.attributes))
            ),
        ]
    storage = [Move(proportions.draw_remainder, period=0)] * (n_profiles > MAX_STORED_PROFILES)
    storage += [Move(proportions.draw_stored_proportions, period=0)]
    if not structure.has_intercepts:
        return moves + step_updates + storage

    moves += [*step_updates, Move(crp_tables.draw_crp_tables)]
    for k, n_repeats in enumerate(schedule.count_repeats(measurement.latent_groups).tolist()):
        update = Move(crp_tables.update_table_attribute, k)
        repeat = [*list_step_moves(measurement, k), update]
        moves += [update, *repeat * n_repeats]
    moves += [Move(crp_tables.assign_table_profiles)]
    if structure.has_ability or structure.has_dirichlet:  # a slope or a concentration
        moves += [Move(hyperparameters.update_hyperparameters, 0)]
    return [
        *moves,
        Move(proportions.update_alpha, period=int(is_enumerated)),
        *list_step_moves(measurement),
        *storage,
    ]


def list_rule_moves(model: Model, schedule: Schedule, before: list[Move], after: list[Move]) -> list[Move]:
    """List the update of any rules. ``before`` sets the responsibilities, and ``after`` draws from them."""
    update = [Move(rules.update_rules, scope=Scope.SAMPLE)] if model.measurement.candidates else []
    moves = before + update + after if has_responsibilities(model) else update
    return [move._replace(period=schedule.rule_period) for move in moves]


def list_step_moves(measurement: MeasurementModel, attribute: int = steps.ALL_STEPS) -> list[Move]:
    """List the moves of the steps that require ``attribute``, for every rule that a step can take."""
    layouts = [measurement.layout, *measurement.candidate_layouts.values()]
    kinds = np.concatenate([layout.kind for layout in layouts])
    is_used = {
        steps.update_monotone_steps: StepKind.MONOTONE in kinds,
        steps.update_unconstrained_steps: StepKind.UNCONSTRAINED in kinds,
        steps.update_additive_steps: max(layout.n_effects.max() for layout in layouts) > 1,
        steps.update_endpoints: True,
    }
    return [Move(kernel, attribute, scope=Scope.SAMPLE) for kernel in is_used if is_used[kernel]]
