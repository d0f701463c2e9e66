"""Structural models that depend on person columns.

Each subgroup has its own *copy* of a base structure's parameters. Covariates and clusters add

    eta[i] = terms[i] @ coefficient + cluster_effect[cluster of i]

to person i's log odds or probits. The copies are named ``subgroup_<name>`` and have the leading dimension
``subgroup``. Without subgroups the one copy is ``baseline_<name>``, and describes persons whose eta is 0. The
base structure's own names, such as ``base_rate``, are derived, and describe the whole population.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, groupby
from typing import Any, Self, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.predictors import PersonRows, Predictors
from bayescdm.errors import InputError
from bayescdm.spec.parameters import POSITIVE, UNBOUNDED, ParameterSpec, Values, monitor_upper_triangle
from bayescdm.spec.structural.base import StructuralModel
from bayescdm.validation import broadcast_by_label

_TRUE_CLUSTER_SD = 0.5  # the default of `simulate`


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalStructure(StructuralModel):
    """The part that both latent spaces share.

    Attributes
    ----------
    base
        The structure that is copied.
    rows
        The rows of the predictors that have a class prior. It is None in a fit that was saved without its
        persons, whose support is the population's.
    """

    has_person_priors = True

    base: StructuralModel
    predictors: Predictors
    rows: PersonRows | None

    @property
    @abstractmethod
    def population_parameters(self) -> tuple[ParameterSpec, ...]:
        """The derived parameters that describe the whole population, ``base_rate`` among them."""

    @abstractmethod
    def summarize_population(self, values: Values) -> dict[str, Floats]:
        """Compute draws of `population_parameters`, with or without ``base_rate``."""

    @abstractmethod
    def average_base_rates(self, values: Values, rows: PersonRows, segment: Ints) -> Floats:
        """Compute the (draws, segments, K) weighted mean base rates of ``rows``, by ``segment`` (U,)."""

    @abstractmethod
    def shift_copies(self, values: Values, shift: Floats) -> dict[str, Floats]:
        """Compute the draws of the copies under which every eta is higher by ``shift`` (draws, K)."""

    @property
    def copy_prefix(self) -> str:
        """The start of the names of the copies."""
        return "subgroup_" if self.predictors.subgroup else "baseline_"

    @property
    def copy_dims(self) -> tuple[str, ...]:
        """The leading dimensions of the copies."""
        return ("subgroup",) if self.predictors.subgroup else ()

    @property
    def copy_sizes(self) -> tuple[int, ...]:
        """The number of persons in each of the G subgroups. Without subgroups G is 1."""
        return self.predictors.subgroup.sizes if self.predictors.subgroup else (self.n_persons,)

    @cached_property
    def copies(self) -> tuple[StructuralModel, ...]:
        """The base structure for each subgroup's sample size."""
        return tuple(replace(self.base, n_persons=size) for size in self.copy_sizes)

    @property
    def copied_parameters(self) -> tuple[ParameterSpec, ...]:
        """The base structure's parameters that are not derived."""
        return tuple(parameter for parameter in self.base.parameters if not parameter.is_derived)

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        parameters = [*self.population_parameters]
        if self.predictors.subgroup:
            parameters.append(ParameterSpec("subgroup_base_rate", ("subgroup", "attribute"), is_derived=True))
        parameters += [
            replace(parameter, name=self.copy_prefix + parameter.name, dims=self.copy_dims + parameter.dims)
            for parameter in self.copied_parameters
        ]
        if self.predictors.covariates:
            parameters += [
                ParameterSpec("coefficient", ("term", "attribute"), UNBOUNDED),
                ParameterSpec("adjusted_base_rate", ("setting", "attribute"), is_derived=True),
            ]
        if self.predictors.cluster:
            pair_dims = ("attribute", "other_attribute")
            parameters += [
                ParameterSpec("cluster_sd", ("attribute",), POSITIVE),
                ParameterSpec("cluster_corr", pair_dims, (-1.0, 1.0), monitor=monitor_upper_triangle),
                ParameterSpec("cluster_effect", ("cluster", "attribute"), UNBOUNDED),
                ParameterSpec("cluster_base_rate", ("cluster", "attribute"), is_derived=True),
            ]
        return tuple(parameters)

    @property
    @override
    def person_parameters(self) -> tuple[ParameterSpec, ...]:
        return self.base.person_parameters

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        predictors, coords = self.predictors, self.base.coords
        if predictors.subgroup:
            coords["subgroup"] = list(predictors.subgroup.levels)
        if predictors.covariates:
            coords["term"] = predictors.terms
            coords["setting"] = [label for part in predictors.covariates for label in part.setting_labels]
        if predictors.cluster:
            coords["cluster"] = list(predictors.cluster.levels)
            coords["other_attribute"] = list(self.space.attributes)
        return coords

    def get_copies(self, values: Values, name: str, n_leading: int = 0) -> Floats:
        """Return the copies of ``name``, with an axis of G subgroups after ``n_leading`` axes."""
        array = np.asarray(values[self.copy_prefix + name])
        return array if self.predictors.subgroup else np.expand_dims(array, n_leading)

    def split_copies(self, values: Values, n_leading: int = 0) -> list[dict[str, Floats]]:
        """Return each subgroup's values, under the names of the base structure."""
        arrays = {p.name: self.get_copies(values, p.name, n_leading) for p in self.copied_parameters}
        return [
            {name: np.asarray(array.take(index, n_leading)) for name, array in arrays.items()}
            for index in range(len(self.copies))
        ]

    def stack_copies(self, copies: Sequence[Values], n_leading: int = 0) -> dict[str, Floats]:
        """Invert `split_copies`."""
        return {
            self.copy_prefix + name: np.stack([copy[name] for copy in copies], n_leading)
            if self.predictors.subgroup
            else np.asarray(copies[0][name])
            for name in copies[0]
        }

    def compute_linear_predictors(self, values: Values, rows: PersonRows) -> Floats:
        """Compute the (..., U, K) eta of ``rows``, for values with any leading axes."""
        eta = np.zeros((len(rows.weights), len(self.space.attributes)))
        if self.predictors.covariates:
            eta = eta + rows.terms @ values["coefficient"]
        return eta + values["cluster_effect"][..., rows.cluster, :] if self.predictors.cluster else eta

    def require_rows(self) -> PersonRows:
        """Return `rows`, or raise `InputError` if the fit was saved without them."""
        if self.rows is None:
            raise InputError("This fit was saved without its persons' columns, which this requires.")
        return self.rows

    @override
    def get_predictors(self) -> Predictors:
        return self.predictors

    @override
    def bind_persons(self, data: Assessment) -> Self:
        return replace(self, rows=self.predictors.encode_persons(data) if data.n_persons else None)

    @override
    def select_scoring_model(self, data: Assessment, is_conditional: bool) -> StructuralModel:
        return self.bind_persons(data) if is_conditional else self.marginalize()

    @override
    def compute_prior_index(self, data: Assessment) -> Ints:
        if not data.n_persons:
            return super().compute_prior_index(data)
        row_index = self.require_rows().row_index
        assert len(row_index) == data.n_rows, "other persons require Model.with_data()"
        return row_index

    @override
    def select_priors(self, prior_index: Ints) -> tuple[StructuralModel, Ints]:
        rows, local_index = np.unique(prior_index, return_inverse=True)
        return replace(self, rows=self.rows and self.rows.select_rows(rows)), local_index

    @override
    def compute_base_rates(self, values: Values) -> Floats:
        return values["base_rate"]

    @override
    def derive_values(self, values: Values) -> dict[str, Floats]:
        if "base_rate" in values:  # a sampler or a saved fit supplies all that is derived
            return {}
        first = next(parameter for parameter in self.parameters if not parameter.is_derived)
        shape = np.shape(values[first.name])[: np.ndim(values[first.name]) - len(first.dims)]
        draws = {
            name: np.reshape(array, (-1, *np.shape(array)[len(shape) :]))
            for name, array in values.items()
            if np.size(array) and name in {parameter.name for parameter in self.parameters}
        }
        derived = self._derive_base_rates(draws) | self.summarize_population(draws)
        return {name: array.reshape(*shape, *array.shape[1:]) for name, array in derived.items()}

    def _derive_base_rates(self, values: Values) -> dict[str, Floats]:
        rows = self.require_rows()
        shares = np.bincount(rows.subgroup, rows.weights) / rows.weights.sum()
        if (rates := values.get("subgroup_base_rate")) is None:
            rates = self.average_base_rates(values, rows, rows.subgroup)
        derived = {"base_rate": shares @ rates} | ({"subgroup_base_rate": rates} if self.copy_dims else {})
        if self.predictors.covariates:
            derived["adjusted_base_rate"] = self._compute_adjusted_base_rates(values, rows)
        if self.predictors.cluster:
            derived["cluster_base_rate"] = self.average_base_rates(values, rows, rows.cluster)
        return derived

    def _compute_adjusted_base_rates(self, values: Values, rows: PersonRows) -> Floats:
        """Compute the population's base rates with each covariate at each of its settings, for everyone."""
        coefficient, parts = (
            values["coefficient"],
            zip(self.predictors.covariates, self.predictors.term_slices, strict=True),
        )
        rates = []
        for is_numeric, run in groupby(parts, lambda part: part[0].factor is None):
            # A factor's setting replaces the person's own level. Numeric ones add to it, so share one pass.
            for batch in [list(run)] if is_numeric else batched(run, 1):
                shifts = np.hstack([part.setting_terms @ coefficient[:, terms] for part, terms in batch])
                remaining = np.array(coefficient)
                remaining[:, batch[0][1]] *= is_numeric
                rates.append(self.average_shifted_rates({**values, "coefficient": remaining}, rows, shifts))
        return np.concatenate(rates, axis=1)

    def average_shifted_rates(self, values: Values, rows: PersonRows, shifts: Floats) -> Floats:
        """Compute the mean base rates of ``rows`` under each of the (draws, V, K) ``shifts`` of eta."""
        shifted = ({**values, **self.shift_copies(values, shift)} for shift in shifts.swapaxes(0, 1))
        return np.hstack([self.average_base_rates(x, rows, np.zeros_like(rows.subgroup)) for x in shifted])

    def draw_copies(self, rng: np.random.Generator) -> list[dict[str, Floats]]:
        """Draw each subgroup's values from the prior."""
        return [copy.draw_prior(rng) for copy in self.copies]

    @override
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        size, values = len(self.space.attributes), self.stack_copies(self.draw_copies(rng))
        if self.predictors.covariates:
            values["coefficient"] = rng.normal(
                0, self.priors.coefficient_sd, (len(self.predictors.terms), size)
            )
        # The correlations of a Wishart matrix with K + 1 degrees of freedom are LKJ(1).
        factor = rng.standard_normal((size, size + 1))
        factor /= np.linalg.norm(factor, axis=1, keepdims=True)
        return values | self._draw_clusters(np.abs(rng.normal(0, self.priors.cluster_sd, size)), factor, rng)

    def _draw_clusters(self, sd: Floats, corr_factor: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        if not self.predictors.cluster:
            return {}
        standard = rng.standard_normal((len(self.predictors.cluster.levels), corr_factor.shape[1]))
        corr = corr_factor @ corr_factor.T
        np.fill_diagonal(corr, 1)
        return {"cluster_sd": sd, "cluster_corr": corr, "cluster_effect": standard @ corr_factor.T * sd}

    @override
    def estimate_prior_sds(self, rng: np.random.Generator) -> dict[str, Floats]:
        return {"base_rate": self.base.estimate_prior_sds(rng)["base_rate"]}

    def compute_copy_log_priors(self, values: Values) -> dict[str, Floats]:
        """Compute the copies' part of `compute_log_priors`, under the names of the base structure."""
        parts = [
            copy.compute_log_priors(draws)
            for copy, draws in zip(self.copies, self.split_copies(values, 1), strict=True)
        ]
        return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        log_priors = {self.copy_prefix + name: x for name, x in self.compute_copy_log_priors(values).items()}
        for name, sd in {
            "coefficient": self.priors.coefficient_sd,
            "cluster_sd": self.priors.cluster_sd,
        }.items():
            if name in values:
                log_priors[name] = -((values[name] / sd) ** 2).reshape(len(values[name]), -1).sum(axis=1) / 2
        return log_priors

    @override
    def create_true_values(self, options: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        options, attributes, terms = dict(options), self.space.attributes, self.predictors.terms
        effects = dict(options.pop("coefficients", {})) if terms else {}
        sd = options.pop("cluster_sd", _TRUE_CLUSTER_SD) if self.predictors.cluster else 0
        if unknown := sorted(effects.keys() - set(terms)):
            raise InputError(f"coefficients names {unknown[0]!r}, but the terms are {', '.join(terms)}.")
        levels = self.predictors.subgroup.levels if self.predictors.subgroup else ("",)
        values = self.stack_copies(
            [
                copy.create_true_values(
                    {name: _select_level(x, level, levels) for name, x in options.items()}, rng
                )
                for copy, level in zip(self.copies, levels, strict=True)
            ]
        )
        if terms:
            values["coefficient"] = np.array(
                [
                    broadcast_by_label(f"coefficients[{term!r}]", effects.get(term, 0), attributes, 0)
                    for term in terms
                ]
            )
        if (sd := broadcast_by_label("cluster_sd", sd, attributes)).min() < 0:
            raise InputError(f"cluster_sd contains {sd.min():g}, but must be at least 0.")
        return values | self._draw_clusters(sd, np.eye(len(attributes)), rng)

    def format_copy_priors(self) -> list[str]:
        """Return the copies' lines of `format_priors`."""
        return self.base.format_priors()

    @override
    def format_priors(self) -> list[str]:
        predictors, priors, lines = self.predictors, self.priors, self.format_copy_priors()
        if predictors.subgroup:
            lines = [f"for each level of {predictors.subgroup.column}, {lines[0]}", *lines[1:]]
        if predictors.covariates:
            lines.append(
                f"coefficient ~ Normal(0, {priors.coefficient_sd:g}), on the {self.space.effect_scale}"
            )
        if predictors.cluster:
            lines += [
                f"cluster_effect ~ MvNormal(0, cluster_sd, cluster_corr), on the {self.space.effect_scale}",
                f"cluster_sd ~ HalfNormal({priors.cluster_sd:g})",
                "cluster_corr ~ LKJ(1)",
            ]
        return lines


def _select_level(option: Any, level: str, levels: Sequence[str]) -> Any:
    """Return one subgroup's entry of a dict by level. Any other value applies to every subgroup."""
    if not isinstance(option, Mapping) or set(map(str, option)) != set(levels):
        return option
    return next(value for key, value in option.items() if str(key) == level)
