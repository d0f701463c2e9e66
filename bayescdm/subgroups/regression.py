"""Latent regression at given item parameters: the mode of a tilt's coefficients, and its Laplace covariance.

Newton's method uses the observed information, which is the features' prior covariance less their posterior
covariance (Louis's identity). Clusters are normal random effects, and are eliminated by a Schur complement.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.kernels.likelihood.patterns import Patterns, encode_patterns
from bayescdm.scoring.base import Scorer, count_nodes
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.base import LatentSupport
from bayescdm.subgroups.tilting import Coefficients, Design, RowBlock, TiltFamily

# Prior SDs, for features with an SD near 1. The first shrinks a level of 30 persons by a few percent.
_TERM_SD = 1.5
_QUADRATIC_SD = 2.0  # up to 3 attributes; more have many products, on which the data say little
_MAX_WEAK_TERMS = 10  # more terms than this share their total prior variance
_CLUSTER_VARIANCE = 0.1  # the prior mode of each eigenvalue of the clusters' covariance

_MAX_ITERATIONS, _MAX_HALVINGS, _COVARIANCE_ITERATIONS = 40, 12, 30
_MAX_TABLE_ENTRIES = 2**24  # draws times steps times support points
_MIN_PROBABILITY = 1e-6  # keeps log-likelihoods finite
_MAX_STEP = 2.0  # in any coefficient, since the information vanishes where a prior saturates
_TOLERANCE = 1e-3  # of the Newton decrement: the remaining step is below .03 standard errors


class _Derivatives(NamedTuple):
    log_likelihood: float
    gradient: Coefficients
    fixed_information: Floats  # (P, P)
    cross_information: Floats  # (J, K, P)
    cluster_information: Floats  # (J, K, K) with negative eigenvalues set to 0


class LaplaceCovariance(NamedTuple):
    """fixed = ``factor @ z``, and cluster j = ``cluster_factor[j] @ z[j] - regression[j] @ fixed``."""

    factor: Floats  # (P, P)
    regression: Floats  # (J, K, P)
    cluster_factor: Floats  # (J, K, K)

    def multiply_gradient(self, gradient: Coefficients) -> Coefficients:
        """Compute the Newton step of ``gradient``."""
        reduced = gradient.fixed - np.tensordot(gradient.cluster, self.regression, 2)
        return self.transform_noise(
            reduced @ self.factor, np.einsum("jk,jkl->jl", gradient.cluster, self.cluster_factor)
        )

    def transform_noise(self, fixed_noise: Floats, cluster_noise: Floats) -> Coefficients:
        """Convert standard normal noise to a deviation with this covariance."""
        fixed = self.factor @ fixed_noise
        conditional = np.einsum("jkl,jl->jk", self.cluster_factor, cluster_noise)
        return Coefficients(fixed, conditional - self.regression @ fixed)


class RegressionMode(NamedTuple):
    """The mode of the coefficients, and the covariance around it."""

    coefficients: Coefficients
    covariance: LaplaceCovariance
    cluster_precision: Floats  # (K, K)
    log_posterior: float


def create_population_model(scorer: Scorer) -> Model:
    """Bind the fitted model to the scorer's persons, with one class prior for all of them."""
    structural = scorer.estimates.model.structural.select_scoring_model(scorer.data, False)
    if structural.get_person_design():
        changes: dict[str, Any] = {"design": None}
        structural = replace(structural, **changes)
    return Model(replace(scorer.estimates.model.spec, structural=structural), scorer.data)


def draw_around_mode(mode: Estimates, count: int, rng: np.random.Generator) -> Floats:
    """Draw the latent groups' probabilities from the normal distribution of a mode's standard errors."""
    factor = np.nan_to_num(mode.covariance_factor["probability"])
    factor, groups = factor[factor.any(axis=1)], mode.model.measurement.latent_groups
    shape = count, len(factor)
    if len(factor) < 2 * len(groups.sizes):  # the steps' own factors share rows, so each needs its own noise
        deviations = np.hstack([rng.standard_normal(shape) @ factor[:, rows] for rows, _ in groups])
    else:
        deviations = rng.standard_normal(shape) @ factor
    return np.asarray((mode.values["probability"] + deviations).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


@dataclass(frozen=True, eq=False)
class LatentRegression:
    """The regression of the attributes on ``design``, around the population at ``values``."""

    model: Model
    values: Values
    design: Design
    weights: Floats  # (N,) of each person's log-likelihood

    @classmethod
    def from_scorer(cls, scorer: Scorer, design: Design, weights: Floats) -> Self:
        """Create the regression of the scorer's persons, at the point estimate of its fit."""
        return cls(create_population_model(scorer), scorer.estimates.point_estimate, design, weights)

    @cached_property
    def family(self) -> TiltFamily:
        """The class priors."""
        return TiltFamily.from_support(self._compute_support(2))

    @cached_property
    def _coarse_family(self) -> TiltFamily:
        """Fewer nodes suffice for a change in the gradient, since most of their error cancels in it."""
        return self.family.with_support(self._compute_support(8))

    def _compute_support(self, divisor: int) -> LatentSupport:
        return self.model.structural.compute_support(self.values, count_nodes(self.model) // divisor, 0)

    @cached_property
    def blocks(self) -> list[tuple[RowBlock, Patterns]]:
        """The persons' predictors and responses."""
        return self._create_blocks(self.family)

    @cached_property
    def _coarse_blocks(self) -> list[tuple[RowBlock, Patterns]]:
        is_same = self._coarse_family.shape == self.family.shape
        return self.blocks if is_same else self._create_blocks(self._coarse_family)

    def _create_blocks(self, family: TiltFamily) -> list[tuple[RowBlock, Patterns]]:
        q, scores = self.model.q, self.model.data.scores
        return [
            (block, encode_patterns(q.compute_outcomes(scores[block.persons]), block.row_index))
            for block in self.design.iter_blocks(*family.shape)
        ]

    @cached_property
    def prior_sds(self) -> Floats:
        """(P,): the SDs of the fixed coefficients' normal prior."""
        n_terms, size = self.design.terms.shape[1], self.family.shape[1]
        term_sd = _TERM_SD * np.sqrt(min(1, _MAX_WEAK_TERMS / n_terms))
        # Correlated binary attributes share a change in spread among all products, and whitened ones do not.
        quadratic_sd = _QUADRATIC_SD * min(1, 3 / size) ** (3 if self.model.spec.space.is_discrete else 1)
        return np.repeat([term_sd, quadratic_sd], [n_terms * size, size * (size + 1) // 2])

    @cached_property
    def _success_probability(self) -> Floats:
        return self.compute_success_probability(self.values["probability"], self.family)

    def compute_success_probability(self, probability: Floats, family: TiltFamily) -> Floats:
        """Compute the (S, C) success probabilities at the support of ``family``."""
        return self.model.measurement.compute_support_probability(probability, family.support)

    def _create_zeros(self) -> Coefficients:
        cluster = np.zeros((self.design.n_clusters, self.family.shape[1]))
        return Coefficients(np.zeros(len(self.prior_sds)), cluster)

    def _add_gradient(self, gradient: Coefficients, block: RowBlock, residuals: Floats) -> None:
        """Add the rows' (U, K + Q) derivatives in eta and gamma."""
        linear, quadratic = self.family.split_features(residuals)
        gradient.fixed[:] += np.append(block.terms.T @ linear, quadratic.sum(axis=0))
        gradient.cluster[block.clusters] += block.membership @ linear

    def _compute_derivatives(self, coefficients: Coefficients) -> _Derivatives:
        family, gradient, log_likelihood = self.family, self._create_zeros(), 0.0
        linear, quadratic = family.split_features(family.features)
        (n_points, size), n_terms = family.shape, self.design.terms.shape[1]
        pair_index = np.zeros((size, size), np.int64)
        pair_index[np.triu_indices(size)] = pair_index.T[np.triu_indices(size)] = range(quadratic.shape[1])
        # For each term and then each cluster, the information between its K coefficients and the fixed ones.
        cross = np.zeros((n_terms + self.design.n_clusters, size, len(self.prior_sds)))
        by_cluster = np.zeros((self.design.n_clusters, size, size))
        total_excess, quadratic_information = np.zeros(n_points), np.zeros((quadratic.shape[1],) * 2)
        for block, patterns in self.blocks:
            weights, priors = self.weights[block.persons], family.compute_priors(block, coefficients)
            mixture = family.create_mixture(priors, self._success_probability)
            log_likelihood += float(weights @ mixture.compute_log_likelihoods(patterns))
            posteriors, row_weights = (
                mixture.compute_posteriors(patterns),
                np.bincount(block.row_index, weights),
            )
            excess = row_weights[:, None] * priors - block.sum_by_row(weights, posteriors)
            moments = excess @ family.features
            self._add_gradient(gradient, block, -moments)

            prior_means, means = priors @ family.features, posteriors @ family.features
            outer = (means[:, :size, None] * means[:, None]).reshape(len(means), -1)
            products = block.sum_by_row(weights, outer).reshape(len(priors), size, -1)
            products -= (row_weights[:, None] * prior_means[:, :size])[:, :, None] * prior_means[:, None]
            eta_information = moments[:, size:][:, pair_index] + products[..., :size]
            by_term = (block.terms[:, None, :, None] * eta_information[:, :, None]).reshape(
                len(priors), size, -1
            )
            third_moments = (block.sum_by_effect(excess)[:, None] * linear.T) @ quadratic
            cross[np.append(np.arange(n_terms), n_terms + block.clusters)] += np.dstack(
                [block.sum_by_effect(by_term), third_moments + block.sum_by_effect(products[..., size:])]
            )
            by_cluster[block.clusters] += block.sum_by_effect(eta_information)[n_terms:]
            total_excess += excess.sum(axis=0)
            quadratic_information += (means[:, size:].T * weights) @ means[:, size:]
            quadratic_information -= (prior_means[:, size:].T * row_weights) @ prior_means[:, size:]
        upper = cross[:n_terms].reshape(n_terms * size, -1)
        corner = quadratic_information + (quadratic.T * total_excess) @ quadratic
        information = np.vstack([upper, np.hstack([upper[:, len(upper) :].T, corner])])
        eigenvalues, axes = np.linalg.eigh(by_cluster)
        by_cluster = axes * eigenvalues.clip(0)[:, None] @ axes.mT
        return _Derivatives(log_likelihood, gradient, information, cross[n_terms:], by_cluster)

    def _invert_information(self, derivatives: _Derivatives, cluster_precision: Floats) -> LaplaceCovariance:
        cluster_cov = np.linalg.inv(derivatives.cluster_information + cluster_precision)
        regression, sds = cluster_cov @ derivatives.cross_information, self.prior_sds
        explained = np.tensordot(derivatives.cross_information, regression, ((0, 1), (0, 1)))
        eigenvalues, axes = np.linalg.eigh((derivatives.fixed_information - explained) * sds * sds[:, None])
        # The likelihood is not concave everywhere. The absolute value keeps a step there short and uphill.
        factor = sds[:, None] * axes / np.sqrt(1 + np.abs(eigenvalues))
        return LaplaceCovariance(factor, regression, np.linalg.cholesky(cluster_cov))

    @cached_property
    def mode(self) -> RegressionMode:
        """The mode, at which the clusters' covariance maximizes their approximate marginal posterior."""
        coefficients = self._create_zeros()
        precision: Floats = np.eye(self.family.shape[1]) / _CLUSTER_VARIANCE
        derivatives = self._compute_derivatives(coefficients)

        for iteration in range(_MAX_ITERATIONS):
            if iteration and self.design.n_clusters:
                precision = _update_cluster_precision(precision, coefficients.cluster, derivatives)
            covariance = self._invert_information(derivatives, precision)
            penalty = Coefficients(coefficients.fixed / self.prior_sds**2, coefficients.cluster @ precision)
            gradient = derivatives.gradient.add_step(penalty, -1)
            step = covariance.multiply_gradient(gradient)
            if iteration and sum(map(np.vdot, gradient, step)) < _TOLERANCE * (1 + self.design.n_clusters):
                break
            objective = derivatives.log_likelihood + self._compute_log_prior(coefficients, precision)
            length = _MAX_STEP / max(np.abs(part).max(initial=_MAX_STEP) for part in step)
            for halvings in range(_MAX_HALVINGS):
                proposal = coefficients.add_step(step, length / 2**halvings)
                proposed = self._compute_derivatives(proposal)
                if proposed.log_likelihood + self._compute_log_prior(proposal, precision) >= objective:
                    coefficients, derivatives = proposal, proposed
                    break
            else:
                break
        log_posterior = derivatives.log_likelihood + self._compute_log_prior(coefficients, precision)
        return RegressionMode(coefficients, covariance, precision, log_posterior)

    def _compute_log_prior(self, coefficients: Coefficients, cluster_precision: Floats) -> float:
        fixed, cluster = coefficients
        return (
            -float(np.sum((fixed / self.prior_sds) ** 2) + np.sum(cluster @ cluster_precision * cluster)) / 2
        )

    def draw_coefficients(self, rng: np.random.Generator) -> Coefficients:
        """Draw from the Laplace approximation, but nearer the mode where the posterior falls faster than it.

        The likelihood of a weakly measured attribute is flat on one side of the mode, and steep on the other.
        """
        mode, noise = self.mode, [rng.standard_normal(part.shape) for part in self.mode.coefficients]
        deviation, expected_drop = (
            mode.covariance.transform_noise(*noise),
            sum(map(np.vdot, noise, noise)) / 2,
        )
        draw = mode.coefficients.add_step(deviation)
        drop = mode.log_posterior - self._compute_log_prior(draw, mode.cluster_precision)
        for block, patterns in self.blocks:
            mixture = self.family.create_mixture(
                self.family.compute_priors(block, draw), self._success_probability
            )
            drop -= float(self.weights[block.persons] @ mixture.compute_log_likelihoods(patterns))
        return mode.coefficients.add_step(deviation, np.sqrt(expected_drop / max(drop, expected_drop)))

    def compute_item_steps(self, probabilities: Floats) -> list[Coefficients]:
        """Compute the Newton step from the mode under each draw of the latent groups' ``probabilities``."""
        batch_size = max(_MAX_TABLE_ENTRIES // self._success_probability.size, 1)
        batches = itertools.batched([self.values["probability"], *probabilities], batch_size)
        baseline, *totals = (total for batch in batches for total in self._sum_posterior_features(batch))
        return [self.mode.covariance.multiply_gradient(total.add_step(baseline, -1)) for total in totals]

    def _sum_posterior_features(self, probabilities: Sequence[Floats]) -> list[Coefficients]:
        """Compute the part of the gradient at the mode that depends on the item parameters."""
        family, totals = self._coarse_family, [self._create_zeros() for _ in probabilities]
        tables = [self.compute_success_probability(probability, family) for probability in probabilities]
        for block, patterns in self._coarse_blocks:
            priors = family.compute_priors(block, self.mode.coefficients)
            for total, table in zip(totals, tables, strict=True):
                mixture = family.create_mixture(priors, table)
                counts = mixture.compute_expected_counts(patterns, self.weights[block.persons]).class_counts
                self._add_gradient(total, block, counts @ family.features)
        return totals

    def compute_person_scores(self) -> Floats:
        """Compute each person's weighted (N, P) gradient in the fixed coefficients, at the mode."""
        family, scores = self.family, np.empty((len(self.weights), len(self.prior_sds)))
        for block, patterns in self.blocks:
            priors = family.compute_priors(block, self.mode.coefficients)
            posteriors = family.create_mixture(priors, self._success_probability).compute_posteriors(patterns)
            residuals = posteriors @ family.features - (priors @ family.features)[block.row_index]
            scores[block.persons] = family.expand_features(block.terms[block.row_index], residuals)
        return scores * self.weights[:, None]


def _update_cluster_precision(precision: Floats, effects: Floats, derivatives: _Derivatives) -> Floats:
    """Run EM on the normal approximation of each cluster's likelihood.

    Each eigenvalue v of the covariance has the log prior ``(log(v) - v / _CLUSTER_VARIANCE) / 2``. It
    excludes an estimate of 0, under which the clusters' intervals would have no width.
    """
    information, count = derivatives.cluster_information, len(effects) - 1
    shifts = derivatives.gradient.cluster[..., None] + information @ effects[..., None]
    for _ in range(_COVARIANCE_ITERATIONS):
        covariances = np.linalg.inv(information + precision)
        means = (covariances @ shifts)[..., 0]
        squares, axes = np.linalg.eigh(means.T @ means + covariances.sum(axis=0))
        variances = 2 * squares / (count + np.sqrt(count**2 + 4 * squares / _CLUSTER_VARIANCE))
        precision = axes / variances @ axes.T
    return precision
