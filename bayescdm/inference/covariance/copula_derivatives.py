"""The derivatives of a quadrature support in the entries of a `CopulaVector`.

The support holds each subgroup's own nodes in turn.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from scipy import linalg

from bayescdm.arrays import Floats, Ints
from bayescdm.data.limits import require_memory
from bayescdm.inference.covariance.copula_vector import FINITE_DIFFERENCE_STEP, CopulaVector, NodeParameters
from bayescdm.inference.covariance.derivatives import UNIFORM_PRECISION, ModelDerivatives, PersonPriors
from bayescdm.inference.covariance.quadrature import QuadratureRule
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values

_HESSIAN_STEP = 1e-4  # of a gradient that has the rounding error of finite differences itself
_MIN_SUBGROUP_NODES = 512


@dataclass(frozen=True, eq=False)
class _Support(PersonPriors):
    """All subgroups' nodes at one ``vector``."""

    rule: QuadratureRule
    layout: CopulaVector
    vector: Floats

    @cached_property
    def parameters(self) -> NodeParameters:
        return self.layout.compute_node_parameters(self.vector)

    @cached_property
    def jacobian(self) -> NodeParameters:
        return self.layout.differentiate_node_parameters(self.vector)

    @cached_property
    def point_slices(self) -> list[slice]:
        n_nodes = len(self.rule.weights)
        return [slice(g * n_nodes, (g + 1) * n_nodes) for g in range(len(self.layout.local_index))]

    def iter_neighbors(self) -> Iterator[tuple["_Support", "_Support"]]:
        """Yield the supports one step above and below in each entry."""
        for step in _HESSIAN_STEP * np.eye(len(self.vector)):
            yield replace(self, vector=self.vector + step), replace(self, vector=self.vector - step)

    def _iter_members(self, rows: Ints) -> Iterator[tuple[int, Ints, Floats]]:
        """Yield each subgroup, the indices of its members in ``rows``, and their terms."""
        subgroup = self.layout.structure.require_rows().subgroup[rows]
        for g in np.unique(subgroup).tolist():
            members = np.flatnonzero(subgroup == g)
            yield g, members, self.layout.terms[rows[members]]

    @override
    def compute_priors(self, rows: Ints) -> Floats:
        priors = np.zeros((len(rows), self.point_slices[-1].stop))
        for g, members, terms in self._iter_members(rows):
            priors[members, self.point_slices[g]] = self.rule.compute_priors(self.parameters.select(g), terms)
        return priors.T

    def _sum_tilt_gradients(self, rows: Ints, weights: Floats) -> Floats:
        sums = np.zeros((len(self.vector), len(rows)))
        for g, members, terms in self._iter_members(rows):
            sums[self.layout.local_index[g, :, None], members] = self.rule.sum_tilt_gradients(
                self.jacobian.select(g), terms, weights.T[members, self.point_slices[g]]
            )
        return sums

    @override
    def compute_scores(self, rows: Ints, posterior: Floats) -> Floats:
        return self._sum_tilt_gradients(rows, posterior - self.compute_priors(rows) * posterior.sum(axis=0))

    @override
    def iter_gradients(self, rows: Ints) -> Iterator[Floats]:
        """A person's counts are 0 at the nodes of another subgroup, so any gradient serves there."""
        mean = self._sum_tilt_gradients(rows, self.compute_priors(rows))
        terms, ones = self.layout.terms[rows], np.ones((len(rows), 1))
        for g, index in enumerate(self.layout.local_index):
            jacobian = self.jacobian.select(g)
            for node in range(len(self.rule.weights)):
                gradient = -mean
                gradient[index] += self.rule.sum_tilt_gradients(jacobian, terms, ones, slice(node, node + 1))
                yield gradient

    @override
    def sum_curvature(self, rows: Ints, counts: Floats) -> Floats:
        if not self.layout.n_terms:
            return np.zeros((len(self.vector),) * 2)
        ratios = counts / np.maximum(self.compute_priors(rows), TINY)

        def sum_gradients(support: _Support) -> Floats:
            return np.asarray(support.compute_scores(rows, ratios * support.compute_priors(rows)).sum(axis=1))

        differences = [sum_gradients(upper) - sum_gradients(lower) for upper, lower in self.iter_neighbors()]
        return np.column_stack(differences) / (2 * _HESSIAN_STEP)

    def propagate_gradient(self, probability: Floats, gradient: Floats) -> Floats:
        """Convert an (S, C) ``gradient`` in the success probabilities to all G + M parameters."""
        rule, d_groups, d_local = self.rule, np.zeros(len(probability)), []
        for g, points in enumerate(self.point_slices):
            mastery, _, d_success = rule.evaluate(probability, self.parameters.select(g))
            by_group = gradient[rule.measurement.latent_groups.step_index, points]
            d_groups += np.einsum("gc,gc->g", rule.compute_membership(mastery), by_group)
            d_local.append(rule.propagate_gradient(self.jacobian.select(g), d_success, gradient[:, points]))
        return np.append(d_groups, self.layout.sum_local(np.array(d_local)))


def differentiate_copula(
    model: Model, layout: CopulaVector, values: Values, n_nodes: int, has_prior: bool
) -> ModelDerivatives:
    """Differentiate about ``n_nodes`` points at ``values``. ``has_prior`` adds that of the coefficients."""
    probability, vector, (n_subgroups, _) = (
        values["probability"],
        layout.pack(values),
        layout.local_index.shape,
    )
    n_subgroup_nodes = max(n_nodes >> (n_subgroups.bit_length() - 1), min(n_nodes, _MIN_SUBGROUP_NODES))
    rule = QuadratureRule.from_model(model, n_subgroup_nodes)
    support, shape = _Support(rule, layout, vector), (len(model.q.required), n_subgroups * n_subgroup_nodes)
    require_memory(
        8 * len(vector) * shape[0] * shape[1],
        f"The covariance of {len(vector):,} structural parameters",
        "Sample the posterior instead.",
    )
    d_success, successes, memberships = np.zeros((len(vector), *shape)), [], []
    for g, points in enumerate(support.point_slices):
        mastery, success, by_probit = rule.evaluate(probability, support.parameters.select(g))
        for entry, d_probits in zip(
            layout.local_index[g], rule.compute_probits(support.jacobian.select(g)), strict=True
        ):
            d_success[entry, :, points] = np.einsum("ksc,kc->sc", by_probit, d_probits)
        successes.append(success)
        memberships.append(rule.compute_membership(mastery))

    def compute_hessian_term(gradient: Floats, _: Floats) -> Floats:
        differences = [
            upper.propagate_gradient(probability, gradient) - lower.propagate_gradient(probability, gradient)
            for upper, lower in support.iter_neighbors()
        ]
        return np.column_stack(differences) / (2 * _HESSIAN_STEP)

    def apply_jacobian(directions: Floats) -> dict[str, Floats]:
        steps = FINITE_DIFFERENCE_STEP * np.eye(len(vector))
        neighbors = layout.unpack(np.stack([vector + steps, vector - steps]))
        return {
            name: np.tensordot(directions.T, (upper - lower) / (2 * FINITE_DIFFERENCE_STEP), 1)
            for name, (upper, lower) in (neighbors | model.structural.derive_values(neighbors)).items()
        }

    return ModelDerivatives(
        success_probability=np.hstack(successes),
        class_prior=np.tile(rule.weights, n_subgroups) / n_subgroups,
        membership=np.hstack(memberships),
        d_log_prior=np.zeros((len(vector), shape[1])),
        d_success_probability=d_success,
        person_priors=support if len(layout.terms) > 1 else None,
        compute_hessian_term=compute_hessian_term,
        prior_information=linalg.block_diag(
            np.zeros((layout.coefficient_start,) * 2), has_prior * layout.coefficient_precision
        ),
        min_precision=np.full(len(vector), UNIFORM_PRECISION / (2 * model.structural.priors.max_sd) ** 2),
        is_empty=np.zeros(len(vector), bool),
        apply_jacobian=apply_jacobian,
    )
