"""The objective for binary attributes with subgroups or covariates."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.inference.covariance.conditional_derivatives import differentiate_conditional
from bayescdm.inference.covariance.derivatives import ClassPartition, ModelDerivatives
from bayescdm.inference.optimization.binary import BinaryObjective
from bayescdm.inference.optimization.objective import pack_probabilities
from bayescdm.kernels.em.regression import Regression
from bayescdm.kernels.likelihood.patterns import encode_patterns
from bayescdm.kernels.likelihood.separator import Factorization
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles
from bayescdm.spec.structural.dirichlet import DirichletStructure


@dataclass(frozen=True, eq=False)
class ConditionalObjective(BinaryObjective):
    """Each subgroup has one population's parameters. With ``prior``, the coefficients' Normal prior enters.

    The parameter vector has the coefficients of the terms' principal components, which converge faster.
    """

    @property
    def _conditional(self) -> ConditionalProfiles:
        return cast(ConditionalProfiles, self.model.structural)

    @property
    @override
    def _structure(self) -> DirichletStructure:
        return self._conditional.base

    @property
    @override
    def _partition(self) -> ClassPartition:
        if self._structure.has_dirichlet or not self._n_coefficients:
            return super()._partition
        profile_index = np.arange(self._structure.space.n_profiles)  # covariates act on profiles
        return ClassPartition(profile_index, profile_index)

    @property
    @override
    def _n_subgroups(self) -> int:
        return len(self._conditional.copy_sizes)

    @property
    def _coefficient_precision(self) -> float:
        return self.prior / self._conditional.priors.coefficient_sd**2

    @cached_property
    def _components(self) -> tuple[Floats, Floats]:
        """The (R,) sums of squares and (R, R) loadings of the terms' principal components."""
        rows = self._conditional.require_rows()
        return np.linalg.eigh((rows.terms.T * rows.weights) @ rows.terms)

    @override
    def _create_factorization(self, latent_group_index: Ints) -> Factorization | None:
        return None

    @override
    def _create_regression(self) -> Regression | None:
        if not self._n_coefficients:
            return None
        rows, encoded, class_index = (
            self._conditional.require_rows(),
            self.model.encoded,
            self._partition.class_index,
        )
        is_member, prior_index = (
            rows.subgroup[:, None] == np.arange(self._n_subgroups),
            encoded.patterns.prior_index,
        )
        sums_of_squares, loadings = self._components
        subgroup_outcomes = np.where(is_member, np.int8(1), np.int8(-1))[prior_index]
        return Regression(
            patterns=encode_patterns(np.hstack([encoded.outcomes, subgroup_outcomes]), prior_index),
            design=np.hstack([is_member, rows.terms @ loadings]),
            sums_of_squares=sums_of_squares,
            precision=self._coefficient_precision,
            profiles=np.array(self._structure.space.profiles, np.float64, order="C"),
            latent_group_index=self.model.measurement.latent_groups.index_by_profile,
            class_fraction=1 / np.bincount(class_index)[class_index],
        )

    def _split_subgroups(self, values: Values) -> list[dict[str, Floats]]:
        """Unlike `ConditionalStructure.split_copies`, this admits a mode, which has no concentration."""
        structure = self._conditional
        names = [p.name for p in structure.copied_parameters if structure.copy_prefix + p.name in values]
        return [
            {name: structure.get_copies(values, name)[index] for name in names}
            for index in range(self._n_subgroups)
        ]

    @override
    def pack(self, values: Values) -> Floats:
        populations = map(self._pack_population, self._split_subgroups(values))
        coefficients = (
            [(self._components[1].T @ values["coefficient"]).ravel()] if self._n_coefficients else []
        )
        return np.concatenate([pack_probabilities(values["probability"]), *populations, *coefficients])

    @override
    def unpack(self, vector: Floats) -> dict[str, Floats]:
        steps, populations, coefficients = np.split(
            vector, [self.pseudo_counts.size, len(vector) - self._n_coefficients]
        )
        copies = [self._unpack_population(part) for part in np.split(populations, self._n_subgroups)]
        values = {"probability": steps[1::2] ** 2} | self._conditional.stack_copies(copies)
        if self._n_coefficients:
            values["coefficient"] = self._components[1] @ coefficients.reshape(
                -1, len(self.model.q.attributes)
            )
        return values

    @override
    def differentiate(self, values: Values) -> ModelDerivatives:
        subgroups = [
            self._differentiate_population({**copy, "probability": values["probability"]}, size)
            for copy, size in zip(self._split_subgroups(values), self._conditional.copy_sizes, strict=True)
        ]
        return differentiate_conditional(
            self.model, self._partition, subgroups, values, self._coefficient_precision
        )
