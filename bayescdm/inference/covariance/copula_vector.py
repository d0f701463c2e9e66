"""The structural parameters of partial mastery as one vector, and the quadrature nodes that it places.

The vector holds each subgroup's mu and the lower triangle of a factor L, then the (R, K) coefficients B of
the whitened terms. With E = B.T @ B, the covariance that the terms explain, a subgroup has

    cov = L @ L.T + floor(E),    probits = mu + factor @ node,    factor @ factor.T = cov + inflation * E

for standard normal nodes. Without covariates ``factor`` is L, which can be singular, as is common at a mode.
With them, importance weights give each person's prior, and the floor keeps those spread over many nodes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.conditional_means import ConditionalMeans
from bayescdm.spec.structural.copula import COVARIANCE_JITTER

FINITE_DIFFERENCE_STEP = 1e-5

_INFLATION = 1.5  # of E in the nodes, which then cover persons with extreme covariates
_EXPLAINED_FLOOR, _VARIANCE_FLOOR = 1 / 16, 1e-4  # floor(E) = _EXPLAINED_FLOOR * E + _VARIANCE_FLOOR * I


class NodeParameters(NamedTuple):
    """What places and weights one subgroup's nodes, with any leading axes.

    A person's log prior is the node's log weight + terms @ slopes @ node - node @ curvature @ node / 2.
    """

    mu: Floats  # (K,)
    factor: Floats  # (K, K)
    slopes: Floats  # (R, K)
    curvature: Floats  # (K, K)

    def select(self, index: int) -> "NodeParameters":
        """Index the first axis."""
        return NodeParameters._make(array[index] for array in self)


@dataclass(frozen=True, eq=False)
class CopulaVector:
    """The layout of the vector for ``structure``, whose M entries give each subgroup m *local* ones."""

    structure: ConditionalMeans

    @property
    def n_attributes(self) -> int:
        """K."""
        return len(self.structure.space.attributes)

    @property
    def n_terms(self) -> int:
        """R."""
        return len(self.structure.predictors.terms)

    @property
    def _n_by_subgroup(self) -> int:
        return self.n_attributes * (self.n_attributes + 3) // 2

    @property
    def coefficient_start(self) -> int:
        """The index of the first coefficient."""
        return len(self.structure.copies) * self._n_by_subgroup

    def __len__(self) -> int:
        return self.coefficient_start + self.n_terms * self.n_attributes

    @cached_property
    def local_index(self) -> Ints:
        """(G, m): the entries of each subgroup's mu and L, then those of the coefficients."""
        by_subgroup = np.arange(self.coefficient_start).reshape(-1, self._n_by_subgroup)
        return np.hstack(
            [by_subgroup, np.tile(np.arange(self.coefficient_start, len(self)), (len(by_subgroup), 1))]
        )

    @cached_property
    def local_attribute(self) -> Ints:
        """(m,): the attribute to which each local entry belongs."""
        attributes = np.arange(self.n_attributes)
        rows = np.tril_indices(self.n_attributes)[0]
        return np.concatenate([attributes, rows, np.tile(attributes, self.n_terms)])

    @cached_property
    def whitening(self) -> Floats:
        """(R, R): converts terms to uncorrelated ones with unit variance, and B to the coefficients."""
        rows = self.structure.require_rows()
        variances, axes = np.linalg.eigh(rows.terms.T * (rows.weights / rows.weights.sum()) @ rows.terms)
        return np.asarray(axes / np.sqrt(np.maximum(variances, COVARIANCE_JITTER)))

    @cached_property
    def terms(self) -> Floats:
        """(U, R): the whitened terms of each row."""
        return self.structure.require_rows().terms @ self.whitening

    @cached_property
    def coefficient_precision(self) -> Floats:
        """(R K, R K): of B, under the Normal prior on the coefficients."""
        precision = self.whitening.T @ self.whitening / self.structure.priors.coefficient_sd**2
        return np.kron(precision, np.eye(self.n_attributes))

    def sum_local(self, by_subgroup: Floats) -> Floats:
        """Add (G, m) values into the (M,) entries."""
        return np.bincount(self.local_index.ravel(), by_subgroup.ravel())

    def _split_local(self, local: Floats) -> tuple[Floats, Floats, Floats]:
        """Split (..., m) entries into mu, L and B."""
        size, shape = self.n_attributes, local.shape[:-1]
        factor = np.zeros((*shape, size, size))
        factor[..., *np.tril_indices(size)] = local[..., size : self._n_by_subgroup]
        return (
            local[..., :size],
            factor,
            local[..., self._n_by_subgroup :].reshape(*shape, self.n_terms, size),
        )

    def _compute_floor(self, whitened: Floats) -> Floats | float:
        if not self.n_terms:
            return 0.0
        return _EXPLAINED_FLOOR * whitened.mT @ whitened + _VARIANCE_FLOOR * np.eye(self.n_attributes)

    def pack(self, values: Values) -> Floats:
        """Convert one set of values. A covariance below the floor is raised to it."""
        size, structure = self.n_attributes, self.structure
        coefficient = values["coefficient"] if self.n_terms else np.zeros((0, size))
        whitened = np.linalg.solve(self.whitening, coefficient)
        variances, axes = np.linalg.eigh(structure.get_copies(values, "cov") - self._compute_floor(whitened))
        factor = np.linalg.cholesky(axes * np.maximum(variances, COVARIANCE_JITTER)[:, None] @ axes.mT)
        by_subgroup = np.hstack([structure.get_copies(values, "mu"), factor[:, *np.tril_indices(size)]])
        return np.append(by_subgroup, whitened)

    def unpack(self, vector: Floats) -> dict[str, Floats]:
        """Convert a vector with any leading axes to the parameters that are not derived."""
        mu, factor, whitened = self._split_local(vector[..., self.local_index])
        cov = factor @ factor.mT * (1 - 10 * COVARIANCE_JITTER) + COVARIANCE_JITTER * np.eye(
            self.n_attributes
        )
        cov += self._compute_floor(whitened)
        copies = [{"mu": mu[..., g, :], "cov": cov[..., g, :, :]} for g in range(len(self.local_index))]
        values = self.structure.stack_copies(copies, vector.ndim - 1)
        return values | ({"coefficient": self.whitening @ whitened[..., 0, :, :]} if self.n_terms else {})

    def clip_sds(self, vector: Floats) -> None:
        """Give each L a nonnegative diagonal and rows no longer than ``max_sd``, in place."""
        size = self.n_attributes
        _, factor, _ = self._split_local(vector[self.local_index])
        factor = np.where(np.eye(size, dtype=bool), np.abs(factor), factor)
        factor /= np.maximum(np.linalg.norm(factor, axis=2, keepdims=True) / self.structure.priors.max_sd, 1)
        vector[self.local_index[:, size : self._n_by_subgroup]] = factor[:, *np.tril_indices(size)]

    def _compute_local_parameters(self, local: Floats) -> NodeParameters:
        mu, factor, whitened = self._split_local(local)
        if not self.n_terms:
            return NodeParameters(mu, factor, whitened, np.zeros_like(factor))
        cov = factor @ factor.mT + self._compute_floor(whitened)
        factor = np.linalg.cholesky(cov + _INFLATION * whitened.mT @ whitened)
        means, identity = np.linalg.solve(factor, whitened.mT).mT, np.eye(self.n_attributes)
        precision = np.linalg.inv(identity - _INFLATION * means.mT @ means)  # of a person's node
        return NodeParameters(mu, factor, means @ precision, precision - identity)

    def compute_node_parameters(self, vector: Floats) -> NodeParameters:
        """Compute each subgroup's parameters, along a leading axis."""
        return self._compute_local_parameters(vector[self.local_index])

    def differentiate_node_parameters(self, vector: Floats) -> NodeParameters:
        """Compute their derivatives in the local entries by central differences, with leading axes (G, m)."""
        local = vector[self.local_index][:, None]
        steps = FINITE_DIFFERENCE_STEP * np.eye(local.shape[-1])
        both = self._compute_local_parameters(np.stack([local + steps, local - steps]))
        return NodeParameters._make((upper - lower) / (2 * FINITE_DIFFERENCE_STEP) for upper, lower in both)
