"""The base class of structural models for persons who are measured at several occasions."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.occasions import Occasions
from bayescdm.data.panel_terms import PanelTerms, merge_subgroup
from bayescdm.data.predictors import Predictors
from bayescdm.errors import InputError
from bayescdm.spec.parameters import UNBOUNDED, ParameterSpec, Quantity, Values
from bayescdm.spec.structural.base import StructuralModel
from bayescdm.validation import broadcast_by_label


@dataclass(frozen=True, eq=False, kw_only=True)
class LongitudinalStructure(StructuralModel):
    """A person's rows depend on each other. Subgroups and covariates have an effect at each occasion.

    A row's class prior is the population's distribution at its occasion. So the `Mixture` of these models
    describes each row on its own, and the product of its likelihoods is not the model's likelihood.

    Attributes
    ----------
    has_forgetting
        Whether an attribute can be lost.
    persons
        None in a fit that was saved without its persons.
    is_conditional
        If False, everyone has the population's first distribution and average covariates.
    """

    occasions: Occasions
    predictors: Predictors
    has_forgetting: bool = True
    persons: PanelTerms | None = None
    is_conditional: bool = True

    @property
    @abstractmethod
    def rate_parameters(self) -> tuple[ParameterSpec, ...]:
        """The derived parameters that each subgroup and setting has too, ``base_rate`` among them."""

    @abstractmethod
    def summarize_histories(self, values: Values, terms: Floats, counts: Floats) -> dict[str, Floats]:
        """Compute the derived parameters of (U,) ``counts`` of persons with (U, T, R) ``terms``."""

    @abstractmethod
    def draw_histories(self, values: Values, rng: np.random.Generator) -> Any:
        """Draw the (N, T, K) attributes of `persons` from the population."""

    @cached_property
    def covariates(self) -> Predictors:
        """The predictors, with any subgroup as a covariate."""
        return merge_subgroup(self.predictors)

    @property
    def effect_parameters(self) -> tuple[ParameterSpec, ...]:
        """The coefficients, and the rates of each subgroup and of each setting of a covariate."""
        dims = {"subgroup_": "subgroup"} if self.predictors.subgroup else {}
        dims |= {"adjusted_": "setting"} if self.predictors.covariates else {}
        coefficient = ParameterSpec("coefficient", ("occasion", "term", "attribute"), UNBOUNDED)
        return (
            *([coefficient] if dims else []),
            *(
                replace(rate, name=prefix + rate.name, dims=(dim, *rate.dims))
                for prefix, dim in dims.items()
                for rate in self.rate_parameters
            ),
        )

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        labels, subgroup = self.occasions.labels, self.predictors.subgroup
        coords = {
            "attribute": list(self.space.attributes),
            "occasion": list(labels),
            "transition": [f"{earlier} to {later}" for earlier, later in pairwise(labels)],
            "term": self.covariates.terms,
            "subgroup": list(subgroup.levels) if subgroup else [],
            "setting": [label for part in self.predictors.covariates for label in part.setting_labels],
        }
        return {dim: entries for dim, entries in coords.items() if entries}

    def create_true_coefficients(self, options: Mapping[str, Any]) -> Floats:
        """Create the (T, R, K) coefficients of `simulate`, which are 0 at the first occasion."""
        attributes, terms, n_occasions = (
            self.space.attributes,
            self.covariates.terms,
            len(self.occasions.labels),
        )
        effects = dict(options.get("coefficients", {}))
        if unknown := sorted(effects.keys() - set(terms)):
            raise InputError(f"coefficients names {unknown[0]!r}, but the terms are {', '.join(terms)}.")
        coefficient = np.zeros((n_occasions, len(terms), len(attributes)))
        for index, term in enumerate(terms):
            name = f"coefficients[{term!r}]"
            coefficient[1:, index] = broadcast_by_label(name, effects.get(term, 0), attributes, 0)
        return coefficient

    def require_persons(self) -> PanelTerms:
        """Return `persons`, or raise `InputError` if the fit was saved without them."""
        if self.persons is None:
            raise InputError("This fit was saved without its persons, which this requires.")
        return self.persons

    @override
    def get_options(self) -> dict[str, Any]:
        return {"transitions": self.name, "forgetting": self.has_forgetting}

    @override
    def get_predictors(self) -> Predictors:
        return self.predictors

    @override
    def bind_persons(self, data: Assessment) -> Self:
        covariates = self.covariates if self.is_conditional else Predictors()
        return replace(self, persons=PanelTerms.from_data(data, covariates) if data.n_persons else None)

    @override
    def select_scoring_model(self, data: Assessment, is_conditional: bool) -> StructuralModel:
        return replace(self, is_conditional=is_conditional).bind_persons(data)

    @override
    def compute_prior_index(self, data: Assessment) -> Ints:
        return data.panel.occasion_index if data.panel else super().compute_prior_index(data)

    @override
    def compute_base_rates(self, values: Values) -> Floats:
        return values["base_rate"].reshape(len(values["base_rate"]), -1)

    @override
    def draw_row_attributes(
        self, values: Values, prior_index: Ints, rows: Ints, rng: np.random.Generator
    ) -> Any:
        panel = self.require_persons().panel
        return self.draw_histories(values, rng)[panel.person_index[rows], panel.occasion_index[rows]]

    @override
    def derive_values(self, values: Values) -> dict[str, Floats]:
        if "base_rate" in values:  # a sampler or a saved fit supplies all that is derived
            return {}
        free = [parameter for parameter in self.parameters if not parameter.is_derived]
        shape = np.shape(values[free[0].name])[: -len(free[0].dims)]
        draws = {
            p.name: np.reshape(values[p.name], (-1, *np.shape(values[p.name])[len(shape) :])) for p in free
        }
        persons = self.require_persons()
        counts = np.bincount(persons.term_index).astype(np.float64)
        derived = self.summarize_histories(draws, persons.terms, counts)
        variants = {"subgroup_": self._iter_subgroups(counts), "adjusted_": self._iter_settings(counts)}
        for prefix, histories in variants.items():
            if parts := [self.summarize_histories(draws, *history) for history in histories]:
                derived |= {
                    prefix + rate.name: np.stack([part[rate.name] for part in parts], axis=1)
                    for rate in self.rate_parameters
                }
        return {name: array.reshape(*shape, *array.shape[1:]) for name, array in derived.items()}

    def _iter_subgroups(self, counts: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield the terms and the counts of each subgroup's persons."""
        terms = self.require_persons().terms
        for level in self.covariates.covariates[0].setting_terms if self.predictors.subgroup else ():
            is_member = (terms[:, 0, : len(level)] == level).all(axis=1)
            yield terms[is_member], counts[is_member]

    def _iter_settings(self, counts: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield everyone's terms and counts, with each covariate at each of its settings."""
        parts = list(zip(self.covariates.covariates, self.covariates.term_slices, strict=True))
        for covariate, columns in parts[bool(self.predictors.subgroup) :]:
            for setting in covariate.setting_terms:
                terms = self.require_persons().terms.copy()
                terms[..., columns] = setting + terms[..., columns] * (covariate.factor is None)
                yield terms, counts

    @override
    def list_quantities(self, values: Values) -> list[Quantity]:
        """Label each parameter that has an entry per attribute and time, such as ``base_rate[pre]``."""

        def create_quantity(parameter: ParameterSpec, index: int, label: str) -> Quantity:
            return Quantity(
                f"{parameter.name}[{label}]",
                lambda values: values[parameter.name][:, index],
                parameter.bounds,
                parameter.estimator,
                self.space.attributes,
            )

        return [
            create_quantity(parameter, index, label)
            for parameter in self.parameters
            if parameter.dims[1:] == ("attribute",)
            for index, label in enumerate(self.coords[parameter.dims[0]])
        ]
