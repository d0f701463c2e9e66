"""A population's class prior, tilted exponentially by each person's predictors.

    prior[i, c]  proportional to  base[c] * exp(linear[c] @ eta[i] + quadratic[c] @ gamma)
    eta[i] = terms[i] @ beta + cluster_effect[cluster of i]

``linear`` is the profile, or the whitened probits of a quadrature node, and ``quadratic`` holds its pairwise
products. Without them the residual spread would be the population's, which attenuates a strong predictor.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayescdm.arrays import Floats, Ints
from bayescdm.data.survey import build_sum_matrix
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.model import Mixture
from bayescdm.spec.structural.base import LatentSupport

_BLOCK_ENTRIES, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 2**17, 32, 4096
_MIN_RELATIVE_VARIANCE = 1e-6  # of a whitened direction; a correlation of 1 leaves one without spread


class Coefficients(NamedTuple):
    """The parameters of a tilt, or a gradient in them."""

    fixed: Floats  # (P,) beta (R, K) flattened, then gamma
    cluster: Floats  # (J, K)

    def add_step(self, step: "Coefficients", length: float = 1) -> "Coefficients":
        """Return these coefficients plus ``length`` times ``step``."""
        return Coefficients(self.fixed + length * step.fixed, self.cluster + length * step.cluster)


@dataclass(frozen=True, eq=False)
class RowBlock:
    """The U distinct predictor rows of a block of persons."""

    persons: Ints  # (n,)
    row_index: Ints  # (n,)
    terms: Floats  # (U, R)
    clusters: Ints  # the indices of the clusters that occur
    membership: sparse.csr_array  # (those clusters, U)

    def sum_by_row(self, weights: Floats, values: Floats) -> Floats:
        """Sum the persons' weighted (n, M) ``values`` within each row."""
        return np.asarray(build_sum_matrix(self.row_index, weights, len(self.terms)) @ values)

    def sum_by_effect(self, values: Floats) -> Floats:
        """Multiply (U, ...) ``values`` by the transposed design: the terms, then the clusters that occur."""
        flat = values.reshape(len(values), -1)
        return np.vstack([self.terms.T @ flat, self.membership @ flat]).reshape(-1, *values.shape[1:])


class Design(NamedTuple):
    """The predictors of N persons. The first term is the intercept."""

    terms: Floats  # (N, R)
    cluster: Ints  # (N,) 0 without clusters
    n_clusters: int

    @classmethod
    def create(cls, terms: Floats, cluster: Ints | None = None) -> Self:
        """Prepend the intercept to ``terms``."""
        terms = np.column_stack([np.ones(len(terms)), terms])
        if cluster is None:
            return cls(terms, np.zeros(len(terms), np.int64), 0)
        return cls(terms, cluster, int(cluster.max()) + 1)

    def iter_blocks(self, n_points: int, n_attributes: int) -> Iterator[RowBlock]:
        """Split the persons into blocks of bounded memory, in which equal rows are merged."""
        table = pd.DataFrame(np.column_stack([self.cluster, self.terms]))
        keys = table.groupby(list(table)).ngroup().to_numpy()
        width = max(n_points, n_attributes**2 * max(self.terms.shape[1], n_attributes))
        size = np.clip(_BLOCK_ENTRIES // width, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE)
        for persons in np.array_split(np.argsort(keys, kind="stable"), -(-len(keys) // size)):
            _, first, row_index = np.unique(keys[persons], return_index=True, return_inverse=True)
            clusters, cluster_index = np.unique(self.cluster[persons[first]], return_inverse=True)
            membership = build_sum_matrix(cluster_index, np.ones(len(first)), len(clusters))
            present = slice(None if self.n_clusters else 0)
            yield RowBlock(
                persons, row_index, self.terms[persons[first]], clusters[present], membership[present]
            )


@dataclass(frozen=True, eq=False)
class TiltFamily:
    """The class priors on one support. ``center`` and ``scaling`` give its features an SD near 1."""

    support: LatentSupport
    center: Floats  # (K,)
    scaling: Floats  # (K, K)

    @classmethod
    def from_support(cls, support: LatentSupport) -> Self:
        """Create the family around the one class prior of ``support``."""
        prior, size = support.class_priors[0], support.attributes.shape[1]
        if support.probits is None:  # whitening would give a rare profile extreme features
            return cls(support, prior @ support.attributes, 2 * np.eye(size))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(support.probits.T, aweights=prior, ddof=0)))
        sds = np.sqrt(np.maximum(variances, _MIN_RELATIVE_VARIANCE * variances[-1]))
        return cls(support, prior @ support.probits, axes / sds)

    def with_support(self, support: LatentSupport) -> Self:
        """Return the same family on other quadrature nodes."""
        return replace(self, support=support)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of support points and of attributes: C and K."""
        return len(self.support.attributes), len(self.center)

    @cached_property
    def features(self) -> Floats:
        """(C, K + Q): the linear features, then the upper triangle of their products."""
        coordinates = self.support.attributes if self.support.probits is None else self.support.probits
        linear = (coordinates - self.center) @ self.scaling
        first, second = np.triu_indices(len(self.center))
        return np.hstack([linear, linear[:, first] * linear[:, second]])

    def split_features(self, values: Floats) -> list[Floats]:
        """Split (..., K + Q) ``values`` into their linear and quadratic parts."""
        return np.split(values, [len(self.center)], axis=-1)

    def expand_features(self, terms: Floats, values: Floats) -> Floats:
        """Convert (U, K + Q) derivatives in eta and gamma to (U, P) ones in the fixed coefficients."""
        linear, quadratic = self.split_features(values)
        return np.hstack([(terms[:, :, None] * linear[:, None]).reshape(len(terms), -1), quadratic])

    def compute_priors(self, block: RowBlock, coefficients: Coefficients) -> Floats:
        """Compute the (U, C) class priors."""
        linear, quadratic = self.split_features(self.features)
        beta, gamma = np.split(coefficients.fixed, [-quadratic.shape[1]])
        eta = block.terms @ beta.reshape(-1, len(self.center))
        eta += block.membership.T @ coefficients.cluster[block.clusters]
        priors = eta @ linear.T
        priors += np.log(np.maximum(self.support.class_priors[0], TINY)) + quadratic @ gamma
        priors -= priors.max(axis=1, keepdims=True)
        np.exp(priors, out=priors)
        priors /= priors.sum(axis=1, keepdims=True)
        return np.asarray(priors)

    def create_mixture(self, priors: Floats, success_probability: Floats) -> Mixture:
        """Combine (U, C) class priors with the (S, C) success probabilities."""
        return Mixture(self.support._replace(class_priors=priors), success_probability)
