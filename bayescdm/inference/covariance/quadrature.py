"""A partial-mastery model on fixed standard normal nodes, and the gradients in one subgroup's parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.inference.covariance.copula_vector import NodeParameters
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON, TINY
from bayescdm.spec.latent_groups import compute_membership
from bayescdm.spec.measurement.partial_mastery import PartialMasteryMeasurement
from bayescdm.spec.model import Model
from bayescdm.spec.structural.copula import create_normal_nodes

_MAX_SQUARED_PROBIT = 400  # beyond this, the normal density would make products denormal
_MIN_LOG_WEIGHT = -200  # relative to a person's largest; the same


class NodeValues(NamedTuple):
    """A model at C quadrature nodes."""

    mastery: Floats  # (K, C)
    success_probability: Floats  # (S, C)
    d_success_probability: Floats  # (K, S, C) in each attribute's probit


@dataclass(frozen=True, eq=False)
class QuadratureRule:
    """The nodes that `NodeParameters` place and weight. ``jacobian`` is their derivative in m entries."""

    measurement: PartialMasteryMeasurement
    nodes: Floats  # (K, C)
    weights: Floats

    @classmethod
    def from_model(cls, model: Model, n_nodes: int, seed: int = 0) -> Self:
        """Take the nodes that `Model.compute_mixture` uses for one population."""
        nodes, weights = create_normal_nodes(len(model.q.attributes), n_nodes, seed)
        return cls(cast(PartialMasteryMeasurement, model.measurement), nodes.T.copy(), weights)

    @cached_property
    def _node_products(self) -> Floats:
        """(K K, C): the derivatives of the log prior in the curvature."""
        return -(self.nodes[:, None] * self.nodes).reshape(-1, len(self.weights)) / 2

    def compute_probits(self, parameters: NodeParameters) -> Floats:
        """Compute the (..., K, C) probits. They are linear, so a jacobian gives their derivatives."""
        return parameters.mu[..., None] + parameters.factor @ self.nodes

    def compute_priors(self, parameters: NodeParameters, terms: Floats) -> Floats:
        """Compute the (n, C) class priors of persons with these (n, R) whitened terms."""
        if not terms.shape[1]:
            return np.tile(self.weights, (len(terms), 1))
        priors = terms @ parameters.slopes @ self.nodes
        priors += np.log(self.weights) + parameters.curvature.ravel() @ self._node_products
        priors -= priors.max(axis=1, keepdims=True)
        np.exp(np.maximum(priors, _MIN_LOG_WEIGHT, out=priors), out=priors)
        priors /= priors.sum(axis=1, keepdims=True)
        return priors

    def sum_tilt_gradients(
        self, jacobian: NodeParameters, terms: Floats, weights: Floats, points: slice = slice(None)
    ) -> Floats:
        """Return the (m, n) sums of the gradient of the unnormalized log prior, under (n, points) weights."""
        products = terms[:, :, None] * (weights @ self.nodes[:, points].T)[:, None]
        slopes, curvature = (x.reshape(len(x), -1) for x in (jacobian.slopes, jacobian.curvature))
        by_slopes = slopes @ products.reshape(len(terms), slopes.shape[1]).T
        return np.asarray(by_slopes + curvature @ (self._node_products[:, points] @ weights.T))

    def propagate_gradient(self, jacobian: NodeParameters, d_success: Floats, gradient: Floats) -> Floats:
        """Convert an (S, C) ``gradient`` in the success probabilities to the (m,) one through the probits."""
        d_probits = np.einsum("ksc,sc->kc", d_success, gradient)
        by_factor = np.tensordot(jacobian.factor, d_probits @ self.nodes.T)
        return np.asarray(jacobian.mu @ d_probits.sum(axis=1) + by_factor)

    def compute_membership(self, mastery: Floats) -> Floats:
        """Compute the (G, C) membership probabilities of the latent groups."""
        return np.vstack(
            [compute_membership(mastery[row]) for row in self.measurement.latent_groups.q.required]
        )

    def evaluate(self, probability: Floats, parameters: NodeParameters) -> NodeValues:
        """Evaluate the model at the nodes."""
        polynomials = self.measurement.polynomials
        probits = self.compute_probits(parameters)
        mastery = special.ndtr(probits)
        density = np.exp(-np.minimum(probits**2, _MAX_SQUARED_PROBIT) / 2) / np.sqrt(2 * np.pi)
        coefficients = polynomials.compute_coefficients(probability)
        products = polynomials.compute_products(mastery.T)
        has_attribute = np.zeros((len(mastery), len(products)), bool)
        for index in range(1, len(products)):
            has_attribute[:, index] = has_attribute[:, polynomials.parent[index]]
            has_attribute[polynomials.attribute[index], index] = True
        pairs = zip(has_attribute, density / np.maximum(mastery, TINY), strict=True)
        derivatives = [
            coefficients[:, mask] @ products[mask] * d_log_mastery for mask, d_log_mastery in pairs
        ]
        success = np.clip(coefficients @ products, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        return NodeValues(mastery, success, np.array(derivatives))
