"""The modes of models that split different sets of items, each started from a neighbor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.dif.split_models import SplitModels
from bayescdm.inference.optimization.objective import Objective
from bayescdm.inference.optimization.optimum import create_objective
from bayescdm.progress import track_progress
from bayescdm.spec.parameters import Values
from bayescdm.threads import map_threads

type ItemSet = frozenset[int]

_MAX_RESTARTS = 20
_MIN_SUSPECT_GAIN = 3.0  # in the log-likelihood; a larger one could come from another local optimum


class Refit(NamedTuple):
    """The mode of the model that splits ``items``. It does not retain the model, which is large."""

    items: ItemSet
    values: Values
    group_index: Ints  # (H, G) in ``values["probability"]``
    log_likelihood: float
    log_objective: float
    converged: bool

    @property
    def probability(self) -> Floats:
        """(H, G): each subgroup's success probabilities."""
        return self.values["probability"][self.group_index]


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighborSearch(ABC):
    """Finds the modes in which sets of items have separate parameters, and remembers the best of each."""

    cores: int | None
    _best: dict[ItemSet, Refit] = field(default_factory=dict)

    @property
    @abstractmethod
    def degrees_of_freedom(self) -> Ints:
        """(J,): the parameters that splitting an item adds, or 0 if it cannot be tested."""

    @property
    @abstractmethod
    def item_index(self) -> Ints:
        """(G,): the item of each column of `Refit.probability`."""

    @abstractmethod
    def create_objective(self, items: ItemSet) -> Objective:
        """Create the objective of the model that splits ``items``."""

    @abstractmethod
    def _optimize(self, items: ItemSet, start: Refit | None, objective: Objective) -> Refit: ...

    def maximize(
        self, items: ItemSet, start: Refit | None = None, objective: Objective | None = None
    ) -> Refit:
        """Find a mode from ``start``, or from the examined fit. Return the best one of ``items`` so far."""
        refit = self._optimize(items, start, objective or self.create_objective(items))
        if items not in self._best or refit.log_objective > self._best[items].log_objective:
            self._best[items] = refit
        return self._best[items]

    def find_base(self, items: ItemSet) -> Refit:
        """Return a mode of ``items``, from the nearest set that has one."""
        nearest = min(self._best.values(), key=lambda refit: len(refit.items ^ items), default=None)
        return nearest if nearest and nearest.items == items else self.maximize(items, nearest)

    def fit_neighbors(self, items: ItemSet) -> tuple[Refit, dict[int, Refit]]:
        """Return the mode of ``items``, and for each testable item the mode with its status reversed.

        A neighbor can reach a higher optimum of the other parameters, which would pass for DIF. The base is
        therefore restarted from the neighbors that are far above it, until none improves it.
        """
        base, tested = self.find_base(items), np.flatnonzero(self.degrees_of_freedom).tolist()
        for _ in range(_MAX_RESTARTS):
            neighbors = self._fit_from(base, tested)
            suspects = [
                refit
                for item, refit in neighbors.items()
                if refit.log_likelihood > base.log_likelihood + (0 if item in items else _MIN_SUSPECT_GAIN)
            ]
            objective = self.create_objective(items)
            best = max(
                (self.maximize(items, refit, objective) for refit in suspects),
                key=lambda refit: refit.log_objective,
                default=base,
            )
            if best.log_objective < base.log_objective + objective.optimum_tolerance:
                break
            base = best
        return base, neighbors

    def _fit_from(self, base: Refit, tested: list[int]) -> dict[int, Refit]:
        with track_progress("Testing items", len(tested)) as progress:
            fit_neighbor = progress.count_calls(partial(self.maximize, start=base))
            item_sets = [base.items ^ {item} for item in tested]
            return dict(zip(tested, map_threads(fit_neighbor, item_sets, self.cores), strict=True))


@dataclass(frozen=True, eq=False)
class Refits(NeighborSearch):
    """The modes in which items have one copy for each subgroup."""

    models: SplitModels
    prior: bool

    @property
    @override
    def degrees_of_freedom(self) -> Ints:
        return self.models.degrees_of_freedom

    @property
    @override
    def item_index(self) -> Ints:
        groups = self.models.shared.measurement.latent_groups
        return groups.q.step_item[groups.step_index]

    @override
    def create_objective(self, items: ItemSet) -> Objective:
        return create_objective(self.models.create_model(self.models.create_split(items)), self.prior)

    @override
    def _optimize(self, items: ItemSet, start: Refit | None, objective: Objective) -> Refit:
        models, split = self.models, self.models.create_split(items)
        if start:
            vector = objective.pack(
                {**start.values, "probability": models.merge_probability(split, start.probability)}
            )
        else:
            probability = np.tile(models.initial_probability, (len(models.factor.levels), 1))
            vector = objective.create_start(models.merge_probability(split, probability), None)
        result = objective.optimize_nested(vector)
        return Refit(
            items,
            objective.unpack(result.parameters),
            models.index_latent_groups(split),
            result.log_likelihood,
            result.objective,
            result.converged,
        )
