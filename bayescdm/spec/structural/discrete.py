"""The base class of structural models for binary attributes."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.parameters import Factories, ParameterSpec, Tensor, Values, monitor_all, monitor_common
from bayescdm.spec.structural.base import LatentSupport, StructuralModel

MAX_MONITORED_PROFILES = 64  # above this, convergence is assessed on the frequent profiles only
MAX_STORED_PROFILES = 1024  # above this, a sampler stores the proportions of the most frequent only


@dataclass(frozen=True, eq=False)
class DiscreteStructure(StructuralModel):
    """A distribution over profiles, whose parameters include the whole population's ``proportions``."""

    replaceable_variables: ClassVar[tuple[str, ...]] = ("proportions",)

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        monitor = monitor_common if self.space.n_profiles > MAX_MONITORED_PROFILES else monitor_all
        return (
            ParameterSpec("proportions", ("profile",), monitor=monitor),
            ParameterSpec("base_rate", ("attribute",), is_derived=True),
        )

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        return {"attribute": list(self.space.attributes), "profile": self.space.profile_labels}

    @cached_property
    def _attributes(self) -> Floats:
        return self.space.profiles.astype(np.float64)

    def compute_class_priors(self, values: Values) -> Floats:
        """Compute the (U, C) class priors. By default every person has the population's proportions."""
        return np.array(values["proportions"], ndmin=2)

    @override
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        return LatentSupport(self._attributes, self.compute_class_priors(values))

    @override
    def derive_values(self, values: Values) -> dict[str, Floats]:
        # A sampler that stores only some proportions supplies the base rates itself.
        return {} if "base_rate" in values else {"base_rate": values["proportions"] @ self.space.profiles}

    @override
    def compute_base_rates(self, values: Values) -> Floats:
        return values["base_rate"]

    @override
    def add_replaced_variables(self, data: Assessment, factories: Factories) -> tuple[Tensor, Ints]:
        from bayescdm.distributions.population import add_class_priors

        return add_class_priors(factories["proportions"](), self.space.profiles, data)

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Bools:
        profile_index = np.empty(len(prior_index), np.int64)
        for row, prior in enumerate(self.compute_class_priors(values)):
            persons = np.flatnonzero(prior_index == row)
            profile_index[persons] = rng.choice(len(prior), len(persons), p=prior / prior.sum())
        return self.space.profiles[profile_index]

    def draw_from_person_priors(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Bools:
        """Like `draw_attributes`, where few persons share a class prior."""
        selected, local_index = self.select_priors(prior_index)
        cumulative = selected.compute_support(values, 0, 0).class_priors.cumsum(axis=1)[local_index]
        thresholds = rng.random((len(prior_index), 1)) * cumulative[:, -1:]
        return np.asarray(self.space.profiles[(cumulative < thresholds).sum(axis=1)])


def fill_unstored_proportions(stored: Floats, stored_profiles: Ints, expected: Floats) -> Floats:
    """Return all C proportions. The remainder of the ``stored`` ones is divided as ``expected`` (C,) is."""
    proportions = np.array(expected)
    proportions[stored_profiles] = 0
    proportions *= np.maximum(1 - stored.sum(), 0) / np.maximum(proportions.sum(), TINY)
    proportions[stored_profiles] = stored
    return proportions
