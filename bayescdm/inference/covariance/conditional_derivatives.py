"""The derivatives of binary attributes that depend on subgroups and covariates.

The M structural parameters are those of each of H subgroups, then the flattened (R, K) coefficients.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast, override

import numpy as np
from scipy import linalg, special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.limits import require_memory
from bayescdm.data.predictors import PersonRows
from bayescdm.errors import Option
from bayescdm.inference.covariance.derivatives import (
    UNIFORM_PRECISION,
    ClassPartition,
    ModelDerivatives,
    PersonPriors,
    build_membership,
)
from bayescdm.kernels.em.iteration import MAX_SLOPE
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles

_FINITE_DIFFERENCE_STEP = 1e-7


class _Subgroup(NamedTuple):
    """One subgroup's baseline on the C support points of all subgroups."""

    derivatives: ModelDerivatives  # on its own support
    point_index: Ints  # (C,) in its own support, or -1
    parameters: slice
    d_log_baseline: Floats  # (its parameters, C)


@dataclass(frozen=True, eq=False)
class _TiltedPriors(PersonPriors):
    """An exponential family: the gradient of a log prior is a statistic of the point, less its prior mean."""

    person_rows: PersonRows
    subgroups: Sequence[_Subgroup]
    baseline: Floats  # (C, H)
    attributes: Floats  # (C, K)
    coefficient: Floats  # (R, K)

    @cached_property
    def _coefficients(self) -> slice:
        offset = self.subgroups[-1].parameters.stop
        return slice(offset, offset + self.coefficient.size)

    @override
    def compute_priors(self, rows: Ints) -> Floats:
        baseline = self.baseline[:, self.person_rows.subgroup[rows]]
        if not self.coefficient.size:
            return baseline
        log_tilts = self.attributes @ (self.person_rows.terms[rows] @ self.coefficient).T
        return np.asarray(special.softmax(np.log(np.maximum(baseline, TINY)) + log_tilts, axis=0))

    def _sum_statistics(self, rows: Ints, weights: Floats, points: slice = slice(None)) -> Floats:
        """Return the (M, n) sums of the statistics of these ``points``, under (points, n) ``weights``."""
        sums, row_subgroup = np.empty((self._coefficients.stop, len(rows))), self.person_rows.subgroup[rows]
        for index, subgroup in enumerate(self.subgroups):
            np.matmul(
                subgroup.d_log_baseline[:, points],
                weights * (row_subgroup == index),
                out=sums[subgroup.parameters],
            )
        products = self.person_rows.terms[rows].T[:, None] * (self.attributes[points].T @ weights)
        sums[self._coefficients] = products.reshape(-1, len(rows))
        return sums

    @override
    def compute_scores(self, rows: Ints, posterior: Floats) -> Floats:
        return self._sum_statistics(rows, posterior - self.compute_priors(rows))

    @override
    def iter_gradients(self, rows: Ints) -> Iterator[Floats]:
        mean, ones = self._sum_statistics(rows, self.compute_priors(rows)), np.ones((1, len(rows)))
        return (self._sum_statistics(rows, ones, slice(c, c + 1)) - mean for c in range(len(self.baseline)))

    @override
    def sum_curvature(self, rows: Ints, counts: Floats) -> Floats:
        priors, terms, coefficients = (
            self.compute_priors(rows),
            self.person_rows.terms[rows],
            self._coefficients,
        )
        residuals = counts - priors * counts.sum(axis=0)
        half = -self._sum_statistics(rows, residuals) @ self._sum_statistics(rows, priors).T
        for index, (derivatives, point_index, parameters, d_log_baseline) in enumerate(self.subgroups):
            subgroup_residuals = residuals * (self.person_rows.subgroup[rows] == index)
            products = (subgroup_residuals @ terms)[:, :, None] * self.attributes[:, None]
            half[parameters, coefficients] += d_log_baseline @ products.reshape(len(products), -1)
            if derivatives.compute_hessian_term:
                class_counts = np.bincount(point_index, subgroup_residuals.sum(axis=1))
                term = derivatives.compute_hessian_term(np.zeros(0), class_counts)
                half[parameters, parameters] += term[len(derivatives.membership) :] / 2
        for index, column in enumerate(terms.T):
            products = np.einsum(
                "cr,ck,cl->krl", (residuals * column) @ terms, self.attributes, self.attributes
            )
            start = coefficients.start + index * len(products)
            half[start : start + len(products), coefficients] += products.reshape(len(products), -1) / 2
        return np.asarray(half + half.T)


def differentiate_conditional(
    model: Model,
    partition: ClassPartition,
    populations: Sequence[tuple[Ints, ModelDerivatives]],
    values: Values,
    coefficient_precision: float,
) -> ModelDerivatives:
    """Combine each subgroup's classes and derivatives as one population with those of the coefficients."""
    structure, (representatives, class_index) = cast(ConditionalProfiles, model.structural), partition
    coefficient = values.get("coefficient", np.zeros((0, len(model.q.attributes))))
    point_class = np.unique(np.concatenate([classes for classes, _ in populations]))
    profiles, fraction = representatives[point_class], np.ones(len(point_class))
    if coefficient.size:  # covariates distinguish the profiles of a class
        profiles = np.flatnonzero(np.isin(class_index, point_class))
        point_class = class_index[profiles]
        fraction = 1 / np.bincount(class_index)[point_class]

    parts = [derivatives for _, derivatives in populations]
    size = sum(len(part.is_empty) for part in parts) + coefficient.size
    require_memory(
        64 * size**2 + 24 * size * structure.space.n_profiles * len(parts),
        f"The covariance of {size:,} structural parameters",
        "Use ",
        Option("structure", "higher-order"),
        ", or sample the posterior.",
    )
    subgroups, baselines, offset = [], [], 0
    for classes, part in populations:
        index_by_class = np.full(len(representatives), -1)
        index_by_class[classes] = np.arange(len(classes))
        point_index, parameters = (
            index_by_class[point_class],
            slice(offset, offset := offset + len(part.is_empty)),
        )
        subgroups.append(
            _Subgroup(part, point_index, parameters, part.d_log_prior[:, point_index] * (point_index >= 0))
        )
        baselines.append(part.class_prior[point_index] * (point_index >= 0) * fraction)

    attributes = structure.space.profiles[profiles].astype(np.float64)
    group_index = model.measurement.latent_groups.index_by_profile[profiles]
    return ModelDerivatives(
        success_probability=values["probability"][group_index.T],
        class_prior=np.mean(baselines, axis=0),
        membership=build_membership(group_index, len(values["probability"])),
        d_log_prior=np.zeros((0, len(profiles))),
        person_priors=_TiltedPriors(
            structure.require_rows(), subgroups, np.column_stack(baselines), attributes, coefficient
        ),
        prior_information=linalg.block_diag(
            *(part.prior_information + np.zeros((len(part.is_empty),) * 2) for part in parts),
            coefficient_precision * np.eye(coefficient.size),
        ),
        min_precision=np.concatenate(
            [
                *(part.min_precision for part in parts),
                np.full(coefficient.size, UNIFORM_PRECISION / MAX_SLOPE**2),
            ]
        ),
        is_empty=np.concatenate([*(part.is_empty for part in parts), np.zeros(coefficient.size, bool)]),
        apply_jacobian=lambda directions: {
            name: np.tensordot(directions.T, rows, 1)
            for name, rows in _compute_jacobian(structure, subgroups, values, size).items()
        },
        is_unidentified=_find_unidentified(structure, parts),
    )


def _compute_jacobian(
    structure: ConditionalProfiles, subgroups: Sequence[_Subgroup], values: Values, size: int
) -> dict[str, Floats]:
    """Return the (M, ...) derivatives of every parameter: of the derived ones, by finite differences."""
    identity, names = np.eye(size), [parameter.name for parameter in structure.copied_parameters]
    copies = (subgroup.derivatives.apply_jacobian(identity[subgroup.parameters]) for subgroup in subgroups)
    jacobian = structure.stack_copies(
        [{name: copy[name] for name in names if name in copy} for copy in copies], 1
    )
    if "coefficient" in values:
        jacobian["coefficient"] = identity[:, subgroups[-1].parameters.stop :].reshape(
            size, *values["coefficient"].shape
        )
    derived = structure.derive_values(
        {
            name: np.concatenate([values[name][None], values[name] + _FINITE_DIFFERENCE_STEP * rows])
            for name, rows in jacobian.items()
        }
    )
    return jacobian | {name: (x[1:] - x[0]) / _FINITE_DIFFERENCE_STEP for name, x in derived.items()}


def _find_unidentified(structure: ConditionalProfiles, parts: Sequence[ModelDerivatives]) -> dict[str, Bools]:
    """What one subgroup's data do not determine is undetermined in the population too."""
    masks = {
        name: np.array([part.is_unidentified[name] for part in parts]) for name in parts[0].is_unidentified
    }
    merged = {name: mask.any(axis=0) for name, mask in masks.items()}
    candidates = merged | {
        structure.copy_prefix + name: (masks if structure.copy_dims else merged)[name] for name in masks
    }
    if "base_rate" in merged:
        candidates |= dict.fromkeys(["adjusted_base_rate", "coefficient"], merged["base_rate"])
    return {p.name: candidates[p.name] for p in structure.parameters if p.name in candidates}
