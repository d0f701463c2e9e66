"""Binary attributes that depend on person columns.

P(profile | person i) is proportional to proportions[subgroup of i][profile] * exp(profile @ eta[i])
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast, override

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import require_at_most
from bayescdm.data.predictors import PersonRows
from bayescdm.errors import Option
from bayescdm.kernels.likelihood.tilting import TiltDesign, create_tilt_design, sum_class_priors
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.parameters import ParameterSpec, Tensor, Values
from bayescdm.spec.structural.base import StructuralModel
from bayescdm.spec.structural.conditional import ConditionalStructure
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.discrete import (
    MAX_STORED_PROFILES,
    DiscreteStructure,
    fill_unstored_proportions,
)

# The prior SDs of a subgroup's deviations in the intercepts, as fractions of ``intercept_sd``. Subgroups
# differ more in their general level than in single attributes. Narrower ones bias a small subgroup.
_COMMON_DEVIATION, _SPECIFIC_DEVIATION = 1.25, 0.75


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalProfiles(ConditionalStructure, DiscreteStructure):
    """The base is a `DirichletStructure`. The subgroups' intercepts have a joint prior, which pools them."""

    replaceable_variables = ()

    base: DirichletStructure

    def __post_init__(self) -> None:
        if self.predictors.has_linear_predictor:
            require_at_most(
                self.space.n_profiles,
                MAX_STORED_PROFILES,
                "profiles for covariates or clusters to act on",
                "Remove profiles with ",
                Option("hierarchy"),
                ", or compare subgroups with ",
                Option("subgroup"),
                ".",
            )

    @property
    def dirichlet_copies(self) -> tuple[DirichletStructure, ...]:
        """`copies`, with their type."""
        return cast(tuple[DirichletStructure, ...], self.copies)

    @cached_property
    def intercept_cov(self) -> Floats:
        """(G K, G K): the prior covariance of all subgroups' intercepts.

        Their mean over persons has the prior of one population's. A small subgroup is therefore centered near
        the others, and not on a base rate of one half.
        """
        shares, identity = np.array(self.copy_sizes) / self.n_persons, np.eye(len(self.space.attributes))
        centering = np.eye(len(shares)) - shares
        deviations = np.kron(
            centering @ centering.T, _COMMON_DEVIATION**2 + _SPECIFIC_DEVIATION**2 * identity
        )
        return np.asarray(
            self.priors.intercept_sd**2 * (np.kron(np.ones_like(centering), identity) + deviations)
        )

    @property
    @override
    def population_parameters(self) -> tuple[ParameterSpec, ...]:
        return tuple(replace(parameter, is_derived=True) for parameter in self.marginalize().parameters)

    @override
    def marginalize(self) -> StructuralModel:
        return DirichletStructure("saturated", self.space, self.priors, self.n_persons, has_dirichlet=True)

    def create_design(self, rows: PersonRows, segment: Ints) -> TiltDesign:
        """Arrange ``rows`` for the kernels."""
        return create_tilt_design(
            self.space.profiles, rows.subgroup, rows.cluster, rows.terms, rows.weights, segment
        )

    def _sum_class_priors(
        self, values: Values, rows: PersonRows, segment: Ints, variants: Sequence[Values] = ()
    ) -> tuple[Floats, Floats]:
        proportions = np.stack(
            [self.get_copies(variant, "proportions", 1) for variant in variants or [values]], 1
        )
        absent = np.zeros((len(proportions), 0, len(self.space.attributes)))
        arrays = (proportions, values.get("coefficient", absent), values.get("cluster_effect", absent))
        return sum_class_priors(
            self.create_design(rows, segment), segment.max() + 1, *(np.array(x, order="C") for x in arrays)
        )

    @override
    def summarize_population(self, values: Values) -> dict[str, Floats]:
        rows = self.require_rows()
        if self.predictors.has_linear_predictor:
            totals = self._sum_class_priors(values, rows, rows.subgroup)[0][:, 0]
        else:
            totals = rows.weights @ values["subgroup_proportions"]
        return {"proportions": totals / rows.weights.sum()}

    @override
    def average_base_rates(self, values: Values, rows: PersonRows, segment: Ints) -> Floats:
        if self.predictors.has_linear_predictor:
            totals = self._sum_class_priors(values, rows, segment)[1][:, 0]
        else:
            weights = (segment == np.arange(segment.max() + 1)[:, None]) * rows.weights
            totals = weights @ (values["subgroup_proportions"] @ self._attributes)[:, rows.subgroup]
        return np.asarray(totals / np.maximum(np.bincount(segment, rows.weights), TINY)[:, None])

    @override
    def average_shifted_rates(self, values: Values, rows: PersonRows, shifts: Floats) -> Floats:
        variants = [self.shift_copies(values, shift) for shift in shifts.swapaxes(0, 1)]
        totals = self._sum_class_priors(values, rows, np.zeros_like(rows.subgroup), variants)[1]
        return np.asarray(totals[:, :, 0] / rows.weights.sum())

    @override
    def shift_copies(self, values: Values, shift: Floats) -> dict[str, Floats]:
        name, tilts = f"{self.copy_prefix}proportions", np.exp(shift @ self._attributes.T)
        return {name: values[name] * (tilts[:, None] if self.copy_dims else tilts)}  # the kernel normalizes

    @override
    def compute_class_priors(self, values: Values) -> Floats:
        if (rows := self.rows) is None:
            return super().compute_class_priors(values)
        proportions = self.get_copies(values, "proportions")
        if not self.predictors.has_linear_predictor:
            return proportions[rows.subgroup]
        # With the rows along the last axis, NumPy's reductions over a few profiles are vectorized.
        predictors = self._attributes @ self.compute_linear_predictors(values, rows).T
        predictors += np.log(np.maximum(proportions, TINY)).T[:, rows.subgroup]
        return np.ascontiguousarray(special.softmax(predictors, axis=0).T)

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Bools:
        if self.predictors.has_linear_predictor:
            return self.draw_from_person_priors(values, prior_index, rng)
        return super().draw_attributes(values, prior_index, rng)

    @override
    def expand_values(self, values: Values, stored_profiles: Ints) -> dict[str, Floats]:
        copies = zip(self.copies, self.split_copies(values), strict=True)
        expanded = self.stack_copies(
            [copy.expand_values(copy_values, stored_profiles) for copy, copy_values in copies]
        )
        expected = np.asarray(self.copy_sizes) @ expanded["subgroup_proportions"]
        proportions = fill_unstored_proportions(values["proportions"], stored_profiles, expected)
        return {**values, **expanded, "proportions": proportions}

    @override
    def draw_copies(self, rng: np.random.Generator) -> list[dict[str, Floats]]:
        intercepts = np.linalg.cholesky(self.intercept_cov) @ rng.standard_normal(len(self.intercept_cov))
        return [
            copy.draw_given_intercept(intercept, rng)
            for copy, intercept in zip(
                self.dirichlet_copies, np.split(intercepts, len(self.copies)), strict=True
            )
        ]

    @override
    def compute_copy_log_priors(self, values: Values) -> dict[str, Floats]:
        log_priors = super().compute_copy_log_priors(values)
        if self.base.has_intercepts:
            flat = self.get_copies(values, "intercept", 1).reshape(-1, len(self.intercept_cov))
            log_priors["intercept"] = -(flat * np.linalg.solve(self.intercept_cov, flat.T).T).sum(axis=1) / 2
        return log_priors

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        from bayescdm.distributions.effects import add_linear_predictors
        from bayescdm.distributions.population import add_copied_proportions, tilt_proportions

        rows, priors = self.require_rows(), self.priors
        proportions = add_copied_proportions(
            [copy.population for copy in self.dirichlet_copies],
            self.copy_sizes,
            self.intercept_cov,
            self.copy_prefix,
            self.copy_dims,
        )
        if not self.predictors.has_linear_predictor:
            return proportions
        eta = add_linear_predictors(self.predictors, rows, priors.coefficient_sd, priors.cluster_sd)
        return tilt_proportions(proportions, rows.subgroup, eta, self.space.profiles)

    @override
    def format_copy_priors(self) -> list[str]:
        lines, sd = super().format_copy_priors(), self.priors.intercept_sd
        if not self.predictors.subgroup:
            return lines
        pooled = (
            f"intercept = Normal(0, {sd:g}) in the population, plus centered deviations of Normal(0, "
            f"{_COMMON_DEVIATION * sd:g}) in all attributes and "
            f"Normal(0, {_SPECIFIC_DEVIATION * sd:g}) in each"
        )
        return [pooled if line.startswith("intercept ~") else line for line in lines]
