"""Populations in which each person's probits are normal around their own mean: moments and shared nodes."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.data.limits import require_memory
from bayescdm.spec.structural.base import LatentSupport
from bayescdm.spec.structural.copula import COVARIANCE_JITTER, NODE_SCALE, create_normal_nodes

_MAX_NODE_DISTANCE = 2.0  # of any person's mean from the center of the nodes, in their added SDs
# Of the added variance to the residual one. Along an axis with a larger ratio, as at a mode with a singular
# covariance, a few nodes would have all of a person's weight. The residual variance is raised instead.
_MAX_VARIANCE_RATIO = 64.0


class DesignMoments(NamedTuple):
    """The weighted moments of a dense or sparse design matrix with P columns."""

    mean: Floats  # (P,)
    mean_products: Any  # (P, P), sparse if the matrix is

    @classmethod
    def from_matrix(cls, matrix: Any, shares: Floats) -> Self:
        """Compute the moments of (U, P) rows, whose (U,) ``shares`` sum to 1."""
        return cls(matrix.T @ shares, matrix.T @ (matrix * shares[:, None]))

    def summarize_products(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the (draws, K) mean and the (draws, K, K) covariance of ``matrix @ coefficients``."""
        n_draws, n_columns, size = coefficients.shape
        products = self.mean_products @ coefficients.swapaxes(0, 1).reshape(n_columns, -1)
        mean = self.mean @ coefficients
        cov = coefficients.mT @ products.reshape(n_columns, n_draws, size).swapaxes(0, 1)
        return mean, (cov + cov.mT) / 2 - mean[:, None] * mean[..., None]


class NodeProposal(NamedTuple):
    """The normal distribution of the nodes of persons who share a residual covariance.

    Its *coordinates* make both that covariance and the nodes' diagonal.
    """

    center: Floats  # (K,)
    to_coordinates: Floats  # (K, K) from probits less the center
    from_standard: Floats  # (K, K) from standard normal nodes to probits less the center
    residual_variances: Floats  # (K,) by coordinate
    node_variances: Floats  # (K,) by coordinate

    @classmethod
    def from_moments(cls, center: Floats, residual_cov: Floats, added_cov: Floats, offsets: Floats) -> Self:
        """Cover means that have the covariance ``added_cov``, and each of ``center + offsets`` (any, K)."""
        factor = np.linalg.cholesky(residual_cov + COVARIANCE_JITTER * np.eye(len(center)))
        inverse = np.linalg.inv(factor)
        added, axes = np.linalg.eigh(inverse @ added_cov @ inverse.T)
        to_coordinates = inverse.T @ axes
        distances = np.abs(offsets @ to_coordinates).max(axis=0, initial=0)
        added = np.maximum(added, (distances / _MAX_NODE_DISTANCE) ** 2)
        residual = np.maximum(added / _MAX_VARIANCE_RATIO, 1)
        # The symmetric square root keeps each node nearly fixed from draw to draw.
        from_standard = (axes * np.sqrt(residual + added)) @ axes.T @ factor.T
        return cls(center, to_coordinates, from_standard, residual, NODE_SCALE**2 * (residual + added))

    def compute_coordinates(self, probits: Floats) -> Floats:
        """Convert (..., K) probits."""
        return (probits - self.center) @ self.to_coordinates

    def compute_log_densities(self, probits: Floats) -> Floats:
        """Compute the nodes' log density at (C, K) probits, up to a constant that all proposals share."""
        squares = self.compute_coordinates(probits) ** 2 @ (1 / self.node_variances)
        return np.asarray(-squares / 2 - np.linalg.slogdet(self.from_standard).logabsdet)


def compute_shared_support(
    proposals: Sequence[NodeProposal], means: Sequence[Floats], n_nodes: int, seed: int
) -> LatentSupport:
    """Create nodes for everyone, with a class prior for each row of each proposal's (any, K) ``means``.

    Each proposal contributes an equal part of the nodes. A class prior holds importance weights against the
    mixture of all proposals, so that similar subgroups use each other's nodes.
    """
    row_offsets = np.cumsum([0, *map(len, means)])
    require_memory(
        16 * row_offsets[-1] * n_nodes, "Integrating over each person's prior", "Fit fewer persons."
    )
    parts = np.array_split(create_normal_nodes(len(proposals[0].center), n_nodes, seed)[0], len(proposals))
    pairs = list(zip(proposals, parts, strict=True))
    probits = np.vstack([proposal.center + nodes @ proposal.from_standard for proposal, nodes in pairs])
    log_mixture = np.logaddexp.reduce(
        [proposal.compute_log_densities(probits) + np.log(len(x)) for proposal, x in pairs if len(x)]
    )
    priors = np.empty((row_offsets[-1], n_nodes))
    for proposal, proposal_means, (start, stop) in zip(proposals, means, pairwise(row_offsets), strict=True):
        nodes, precisions = proposal.compute_coordinates(probits), 1 / proposal.residual_variances
        np.matmul(proposal.compute_coordinates(proposal_means) * precisions, nodes.T, out=priors[start:stop])
        priors[start:stop] -= nodes**2 @ precisions / 2 + log_mixture
    priors -= priors.max(axis=1, keepdims=True)
    np.exp(priors, out=priors)
    priors /= priors.sum(axis=1, keepdims=True)
    return LatentSupport(special.ndtr(probits), priors, probits)
