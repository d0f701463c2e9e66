"""A model description without data: a measurement model times a structural model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.data.occasions import Occasions
from bayescdm.data.predictors import Predictors
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError, Option
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.measurement.binary import BinaryMeasurement
from bayescdm.spec.measurement.partial_mastery import PartialMasteryMeasurement
from bayescdm.spec.parameters import ParameterSpec, Values
from bayescdm.spec.priors import Priors
from bayescdm.spec.rules import RuleChoice, resolve_rules
from bayescdm.spec.space import LatentSpace, Mastery, parse_hierarchy
from bayescdm.spec.structural.autoregressive import AutoregressiveCopula
from bayescdm.spec.structural.base import StructuralModel
from bayescdm.spec.structural.conditional import ConditionalStructure
from bayescdm.spec.structural.conditional_means import ConditionalMeans
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles
from bayescdm.spec.structural.copula import GaussianCopula
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.longitudinal import LongitudinalStructure
from bayescdm.spec.structural.markov import MarkovStructure
from bayescdm.validation import resolve_choice

# Dirichlet(1) adds one pseudo-count per profile. Its bias is negligible up to this many per person.
_MAX_PRIOR_SAMPLE_RATIO = 0.02

type StructureFactory = Callable[[str, LatentSpace, Priors, int], StructuralModel]


class Family(NamedTuple):
    """The parts that are defined on one kind of latent space."""

    measurement: type[MeasurementModel]
    structures: dict[str, StructureFactory]
    conditional: type[ConditionalStructure]
    longitudinal: dict[
        str, Callable[..., LongitudinalStructure]
    ]  # by ``transitions``; the first is the default


FAMILIES: dict[Mastery, Family] = {
    "binary": Family(
        BinaryMeasurement,
        {
            "saturated": partial(DirichletStructure, has_dirichlet=True),
            "independent": partial(DirichletStructure, has_intercepts=True),
            "higher-order": partial(DirichletStructure, has_intercepts=True, has_ability=True),
            "pooled": partial(DirichletStructure, has_intercepts=True, has_ability=True, has_dirichlet=True),
        },
        ConditionalProfiles,
        dict.fromkeys(("attribute", "saturated"), MarkovStructure),
    ),
    "partial": Family(
        PartialMasteryMeasurement,
        {"copula": GaussianCopula},
        ConditionalMeans,
        {"autoregressive": AutoregressiveCopula},
    ),
}


class UserPriors(NamedTuple):
    """The priors that a user stated in PyMC. Only their description remains in a fit."""

    replaced: tuple[str, ...]  # the keywords of ``build``, such as "slip"
    lines: tuple[str, ...]  # in statistical notation


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A measurement model and a structural model on one latent space."""

    measurement: MeasurementModel
    structural: StructuralModel
    user_priors: UserPriors | None = None

    @property
    def space(self) -> LatentSpace:
        """The latent space."""
        return self.structural.space

    @cached_property
    def parameters(self) -> dict[str, ParameterSpec]:
        """The item and population parameters by name, in the order of every table."""
        return {p.name: p for p in self.measurement.parameters + self.structural.parameters}

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels of the parameters' dimensions."""
        return self.measurement.coords | self.structural.coords

    @property
    def replaced_variables(self) -> tuple[str, ...]:
        """The variables whose priors are the user's."""
        return self.user_priors.replaced if self.user_priors else ()

    @property
    def structure_name(self) -> str:
        """The name of the structural model, or ``"custom"`` if the proportions are the user's."""
        return "custom" if "proportions" in self.replaced_variables else self.structural.name

    def require_builtin_priors(self, purpose: str, remedy: str) -> None:
        """Raise `InputError` if any prior is the user's."""
        if self.user_priors:
            raise InputError(
                f"{purpose} requires the built-in priors, and this fit's were specified in PyMC. {remedy}"
            )

    def add_derived_values(self, values: Values) -> dict[str, Floats]:
        """Return the parameters in ``values`` and those derived from them, with any leading axes."""
        merged = {**values, **self.measurement.derive_values(values), **self.structural.derive_values(values)}
        return {name: np.asarray(merged[name], order="C") for name in self.parameters if name in merged}

    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Draw one set of parameter values from the prior."""
        return self.measurement.draw_prior(rng) | self.structural.draw_prior(rng)


def create_spec(
    q: QMatrix,
    rules: RuleChoice,
    *,
    mastery: Mastery = "binary",
    structure: str = "auto",
    hierarchy: Iterable[Iterable[str]] | None = None,
    priors: Priors | None = None,
    monotone: bool = True,
    n_persons: int = 0,
    predictors: Predictors | None = None,
    occasions: Occasions | None = None,
    transitions: str | None = None,
    forgetting: bool = True,
) -> ModelSpec:
    """Validate the arguments of a model constructor, and assemble the parts.

    With ``predictors``, the structural model has no persons until `StructuralModel.bind_persons` is called.
    """
    family, priors = FAMILIES[mastery], priors or Priors()
    space = LatentSpace(q.attributes, mastery, parse_hierarchy(hierarchy, q.attributes))
    if q.levels.chains and not space.is_discrete:
        raise InputError(
            f"Partial mastery is a degree from 0 to 1, which has no levels, but "
            f"{next(iter(q.levels.chains))!r} is ordinal. Fit GDINA or DINA, or use a Q-matrix of 0 and 1 "
            "without ",
            Option("levels"),
            ".",
        )
    groups = LatentGroups(q, space)
    measurement = family.measurement(
        latent_groups=groups, rule_options=resolve_rules(groups, rules), priors=priors, monotone=monotone
    )
    if occasions:
        _require_default_structure(structure)
        name = resolve_choice(
            "transitions", transitions or next(iter(family.longitudinal)), family.longitudinal
        )
        fields = {
            "occasions": occasions,
            "predictors": predictors or Predictors(),
            "has_forgetting": forgetting,
        }
        return ModelSpec(measurement, family.longitudinal[name](name, space, priors, n_persons, **fields))
    if transitions or not forgetting:
        keyword = Option("transitions") if transitions else Option("forgetting")
        raise InputError(keyword, " requires several occasions. Read the data with ", Option("occasion"), ".")
    name = resolve_choice("structure", structure, ["auto", *family.structures])
    subgroup = predictors.subgroup if predictors else None
    if name == "auto":
        name = _select_structure(family, space, subgroup.sizes if subgroup else (n_persons,))
    structural = family.structures[name](name, space, priors, n_persons)
    if predictors and predictors.columns:
        structural = family.conditional(
            name, space, priors, n_persons, base=structural, predictors=predictors, rows=None
        )
    return ModelSpec(measurement, structural)


def _require_default_structure(structure: str) -> None:
    if structure != "auto":
        raise InputError(
            Option("structure"),
            " does not apply with occasions, whose distributions are pooled by a log-linear prior. Leave "
            "it out, "
            "and see ",
            Option("transitions"),
            ".",
        )


def _select_structure(family: Family, space: LatentSpace, subgroup_sizes: tuple[int, ...]) -> str:
    """Select the structure whose prior does not bias the smallest subgroup."""
    default = next(iter(family.structures))
    if "pooled" not in family.structures or space.n_profiles <= _MAX_PRIOR_SAMPLE_RATIO * min(subgroup_sizes):
        return default
    if space.n_profiles > 2:
        return "pooled"
    # Two profiles have one free proportion, which leaves only the subgroups to pool.
    return "independent" if subgroup_sizes[1:] else default
