"""Success probabilities at continuous mastery.

    p = sum over groups a of probability[a] * prod_k mastery[k] ** a[k] * (1 - mastery[k]) ** (1 - a[k])

Expanded, that is a multilinear polynomial. Most coefficients vanish under a reduced rule, and steps share
their monomials, so DINA costs one product for each distinct row of the Q-matrix.
"""

from typing import NamedTuple, Self

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.kernels.hmc.likelihood import PolynomialTerms
from bayescdm.kernels.steps.layout import LinkCode, StepLayout
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.parameters import Tensor


def build_effect_contrasts(profiles: Bools) -> Floats:
    """Build the matrix M of effects = M @ probabilities: the Moebius transform of a step's lattice."""
    return np.asarray(np.linalg.inv((profiles[:, None] >= profiles).all(axis=2).astype(float)).round())


class Polynomials(NamedTuple):
    """M distinct products of masteries, of which product 0 is the constant 1, and T terms that use them."""

    parent: Ints  # (M,) each product is this earlier product times the mastery of ``attribute``
    attribute: Ints  # (M,)
    offsets: Ints  # (S + 1,) the index of each step's first term, which is the constant
    product: Ints  # (T,)
    latent_group: Ints  # (T, max groups) a term's coefficient is the sum of sign * probability[latent_group]
    sign: Floats  # (T, max groups)

    @classmethod
    def from_layout(cls, groups: LatentGroups, layout: StepLayout) -> Self:
        """Expand every step, omitting the terms that its rule sets to zero."""
        product_index: dict[tuple[int, ...], int] = {(): 0}
        offsets, product, latent_group, sign = [0], [], [], []
        width = groups.sizes.max()
        for step, (rows, profiles) in enumerate(groups):
            contrasts, is_nonzero = build_effect_contrasts(profiles), np.ones(len(profiles), bool)
            if layout.n_effects[step] and layout.link[step] == LinkCode.IDENTITY:
                is_nonzero[1:] = (contrasts @ layout.features[rows]).any(axis=1)[1:]
            for term in np.flatnonzero(is_nonzero):
                attributes = tuple(np.flatnonzero(groups.q.required[step])[profiles[term]].tolist())
                for length in range(1, len(attributes) + 1):
                    product_index.setdefault(attributes[:length], len(product_index))
                product.append(product_index[attributes])
                latent_group.append(np.minimum(rows.start + np.arange(width), rows.stop - 1))
                sign.append(np.pad(contrasts[term], (0, width - len(profiles))))
            offsets.append(len(product))
        parent = [product_index[attributes[:-1]] for attributes in product_index]
        attribute = [attributes[-1] if attributes else 0 for attributes in product_index]
        return cls(*map(np.array, (parent, attribute, offsets, product, latent_group, sign)))

    @property
    def step_index(self) -> Ints:
        """(T,): each term's step."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def create_kernel_terms(self, attribute_index: Ints) -> PolynomialTerms:
        """Convert for the kernels, in which each attribute has its (K,) ``attribute_index``."""
        is_entry = self.sign != 0
        return PolynomialTerms(
            parent=self.parent.astype(np.uint32),
            attribute=attribute_index[self.attribute].astype(np.uint32),
            offsets=self.offsets.astype(np.uint32),
            product=self.product.astype(np.uint32),
            entry_offsets=np.append(0, is_entry.sum(axis=1).cumsum()).astype(np.uint32),
            latent_group=self.latent_group[is_entry].astype(np.uint32),
            sign=self.sign[is_entry],
        )

    def compute_term_coefficients(self, probability: Floats) -> Floats:
        """Compute the (T,) coefficients from the (G,) ``probability``."""
        return np.asarray((self.sign * probability[self.latent_group]).sum(axis=1))

    def compute_products(self, mastery: Floats) -> Floats:
        """Compute the (M, C) products from (C, K) ``mastery``."""
        products = np.ones((len(self.parent), len(mastery)))
        for index in range(1, len(products)):
            np.multiply(products[self.parent[index]], mastery[:, self.attribute[index]], out=products[index])
        return products

    def compute_coefficients(self, probability: Floats) -> Floats:
        """Compute each step's (S, M) coefficients from the (G,) ``probability``."""
        coefficients = np.zeros((len(self.offsets) - 1, len(self.parent)))
        coefficients[self.step_index, self.product] = self.compute_term_coefficients(probability)
        return coefficients

    def evaluate(self, probability: Floats, mastery: Floats) -> Floats:
        """Compute the (S, C) success probabilities at (C, K) ``mastery``."""
        return np.asarray(
            np.clip(self.compute_coefficients(probability) @ self.compute_products(mastery), 0, 1)
        )

    def build_graph(self, probability: Tensor, mastery: Tensor) -> Tensor:
        """Build the transpose of `evaluate` as a PyTensor graph."""
        import pytensor.tensor as pt

        terms = (self.sign * probability[self.latent_group]).sum(axis=1)
        shape = len(self.parent), len(self.offsets) - 1
        coefficients = pt.zeros(shape)[self.product, self.step_index].set(terms)
        # Each iteration multiplies every product by one more of its masteries, or by the last row of ones.
        rows = pt.concatenate([mastery.T, pt.ones_like(mastery.T[:1])])
        remaining: Ints = np.arange(len(self.parent))
        factors = []
        while remaining.any():
            factors.append(rows[np.where(remaining > 0, self.attribute[remaining], -1)])
            remaining = self.parent[remaining]
        products = pt.mul(*factors) if len(factors) > 1 else factors[0]
        return pt.clip(products.T @ coefficients, 0, 1)
