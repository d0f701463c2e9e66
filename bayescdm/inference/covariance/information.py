"""The information matrices at a mode, in the model's free parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.limits import require_memory
from bayescdm.inference.covariance.derivatives import MIN_EXPECTED_COUNT, UNIFORM_PRECISION, ModelDerivatives
from bayescdm.inference.covariance.survey import factorize_score_variance
from bayescdm.kernels.likelihood.mixture import ExpectedCounts, compute_expected_counts
from bayescdm.kernels.likelihood.residuals import compute_weighted_residuals
from bayescdm.kernels.steps.layout import LinkCode
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.model import Model
from bayescdm.spec.rules import LINKS, RULES

BOUNDARY_TOLERANCE = 1e-5  # a probability this close to 0, to 1 or to an order constraint is on the boundary

_RANK_TOLERANCE = 1e-6  # a singular value of a step's Jacobian below this is zero
_NULL_SPACE_TOLERANCE = 1e-4  # a probability that moves this much along the null space is unidentified
_MIN_LOG_POSTERIOR = -200  # smaller values would make products denormal, and slow
_BLOCK_ENTRIES = 1 << 21  # in the largest array of a block of patterns


def is_on_boundary(probability: Floats) -> Bools:
    """Return which probabilities are 0 or 1."""
    return np.minimum(probability, 1 - probability) < BOUNDARY_TOLERANCE


def is_infinite_on_link(probability: Floats, link: Ints | int) -> Bools:
    """Return which probabilities have an infinite linear predictor, where the delta method fails."""
    return is_on_boundary(probability) & (
        (link == LinkCode.LOGIT) | ((link == LinkCode.LOG) & (probability < 0.5))
    )


class StepParameters(NamedTuple):
    """The B free step parameters that the data identify."""

    jacobian: sparse.csr_array  # (G, B) of the probabilities
    design: sparse.csr_array  # (G, B) of the linear predictors
    is_unidentified: Bools  # (G,) empty latent groups that no rule ties to the others
    offsets: Ints  # (S + 1,) each step's first free parameter


class DiagonalBlock(NamedTuple):
    """The attributes of `InformationMatrices`, for some of the free parameters."""

    jacobian: sparse.csr_array
    opg: Floats
    score_variance: Floats
    boundary_information: sparse.csr_array
    is_nonempty: Bools


class PatternPosteriors(NamedTuple):
    """A block of response patterns, and their posteriors."""

    rows: slice
    prior_index: Ints  # (patterns,)
    is_passed: Floats  # (S, patterns) 0 or 1
    is_failed: Floats
    posterior: Floats  # (C, patterns)


@dataclass(frozen=True, eq=False)
class InformationMatrices:
    """Matrices of shape (B + M, B + M): the free step parameters, then the structural ones."""

    model: Model
    probability: Floats
    derivatives: ModelDerivatives
    pseudo_counts: Floats
    effect_weight_power: float = 0.0

    def compute_expected_counts(self, pattern_counts: Floats) -> ExpectedCounts:
        """Run the E-step on the derivatives' support. The class counts are (1, C), over all persons."""
        if self.derivatives.person_priors:
            return self._sum_block_counts(pattern_counts)
        return compute_expected_counts(
            self.model.encoded.patterns,
            pattern_counts,
            np.array(self.derivatives.success_probability, order="C"),
            self.derivatives.class_prior[None],
        )

    def _sum_block_counts(self, pattern_counts: Floats) -> ExpectedCounts:
        n_steps, n_points = self.derivatives.success_probability.shape
        outcome_counts, class_counts = np.zeros((n_steps, 2, n_points)), np.zeros((1, n_points))
        for block in self._iter_blocks():
            counts = block.posterior * pattern_counts[block.rows]
            outcome_counts[:, 0] += block.is_failed @ counts.T
            outcome_counts[:, 1] += block.is_passed @ counts.T
            class_counts += counts.sum(axis=1)
        return ExpectedCounts(np.nan, outcome_counts, class_counts)  # no caller reads the log-likelihood

    @cached_property
    def _expected(self) -> ExpectedCounts:
        return self.compute_expected_counts(self.model.encoded.pattern_counts)

    @cached_property
    def _gradient(self) -> Floats:
        """(S, C): of the log-likelihood in the success probabilities."""
        counts, success = self._expected.outcome_counts, self.derivatives.success_probability
        return counts[:, 1] / success - counts[:, 0] / (1 - success)

    @property
    def _step_index(self) -> Ints:
        return self.model.measurement.latent_groups.step_index

    def _sum_by_group(self, by_point: Floats) -> Floats:
        return np.asarray(np.einsum("gc,gc->g", self.derivatives.membership, by_point[self._step_index]))

    @property
    def link(self) -> Ints:
        """(G,): the link of each latent group's rule."""
        return self.model.measurement.layout.link[self._step_index]

    @cached_property
    def trial_counts(self) -> Floats:
        """(G,): the expected number of persons in each latent group who attempted its step."""
        return self._sum_by_group(self._expected.outcome_counts.sum(axis=1))

    @cached_property
    def step_parameters(self) -> StepParameters:
        """The free step parameters."""
        measurement, has_data = self.model.measurement, self.trial_counts >= MIN_EXPECTED_COUNT
        jacobians, designs, is_unidentified, is_held = [], [], ~has_data, measurement.is_held
        for step, (rows, profiles) in enumerate(measurement.latent_groups):
            rule = RULES[measurement.rules[step]]
            if is_held[step]:
                design = jacobian = np.zeros((len(profiles), 0))
                is_unidentified[rows] = False
            elif rule.features is None or len(profiles) == 2:
                design = jacobian = np.eye(len(profiles))[:, has_data[rows]]
            elif measurement.layout.n_effects[step] == 1 and rule.link.code == LinkCode.IDENTITY:
                is_tied = measurement.layout.features[rows, :1] == (0, 1)  # to guess, or to 1 - slip
                design = jacobian = is_tied[:, has_data[rows] @ is_tied].astype(np.float64)
                is_unidentified[rows] = ~design.any(axis=1)
            else:
                derivative = rule.link.inverse_derivative(self.probability[rows])[:, None]
                full_design = rule.build_design(profiles)
                _, singular_values, basis = np.linalg.svd(
                    derivative * full_design * has_data[rows, None], full_matrices=False
                )
                design = full_design @ basis[singular_values > _RANK_TOLERANCE].T
                jacobian = derivative * design
                null_jacobian = derivative * full_design @ basis[singular_values <= _RANK_TOLERANCE].T
                is_unidentified[rows] &= (np.abs(null_jacobian) > _NULL_SPACE_TOLERANCE).any(axis=1)
            jacobians.append(jacobian)
            designs.append(design)
        return StepParameters(
            _build_block_diagonal(jacobians),
            _build_block_diagonal(designs),
            is_unidentified,
            np.cumsum([0, *(design.shape[1] for design in designs)]),
        )

    @cached_property
    def jacobian(self) -> sparse.csr_array:
        """(G + M, B + M): of all parameters in the free ones."""
        steps, index = self.step_parameters.jacobian, np.arange(len(self.derivatives.is_empty))
        return sparse.csr_array(
            (
                np.append(steps.data, np.ones(len(index))),
                np.append(steps.indices, steps.shape[1] + index),
                np.append(steps.indptr, steps.indptr[-1] + 1 + index),
            ),
            (steps.shape[0] + len(index), steps.shape[1] + len(index)),
        )

    @cached_property
    def is_nonempty(self) -> Bools:
        """(B + M,): all but the proportions that are 0."""
        return np.append(np.ones(self.step_parameters.jacobian.shape[1], bool), ~self.derivatives.is_empty)

    @cached_property
    def boundary_information(self) -> sparse.csr_array:
        """The information that the parameters' ranges add.

        A probability has at most the variance of a uniform variable. At 0 or 1, where the log-likelihood
        has a nonzero slope, its posterior is exponential with the variance 1 / slope ** 2.
        """
        groups, p = self.model.measurement.latent_groups, self.probability
        n_effects = self.model.measurement.layout.n_effects[groups.step_index]
        # Each step's fractions sum to its number of free parameters.
        fraction = np.where(
            n_effects, (n_effects - 1) / np.maximum(groups.sizes - 2, 1)[groups.step_index], 1.0
        )
        fraction[~groups.is_intermediate] = 1
        slope = np.maximum(self._sum_by_group(self._gradient) * np.sign(p - 0.5), 0) * is_on_boundary(p)
        side = 2 * groups.step_index + (p > 0.5)  # latent groups that a rule ties leave a boundary together
        joint_slope = np.where(n_effects, np.bincount(side, slope)[side], slope)
        precision = np.append(
            UNIFORM_PRECISION * fraction + slope * joint_slope, self.derivatives.min_precision
        )
        return _compute_weighted_gram(self.jacobian, precision)

    def _iter_blocks(self) -> Iterator[PatternPosteriors]:
        derivatives, outcomes = self.derivatives, self.model.encoded.outcomes
        log_success = np.log(derivatives.success_probability.T)
        log_failure = np.log1p(-derivatives.success_probability.T)
        size = max(16, _BLOCK_ENTRIES // max(*derivatives.membership.shape, len(derivatives.is_empty)))
        for start in range(0, len(outcomes), size):
            rows, person_priors = slice(start, start + size), derivatives.person_priors
            prior_index = self.model.encoded.patterns.prior_index[rows]
            prior = (
                person_priors.compute_priors(prior_index)
                if person_priors
                else derivatives.class_prior[:, None]
            )
            is_passed, is_failed = (np.array(code == outcomes[rows].T, float, order="C") for code in (1, 0))
            joint = log_success @ is_passed + log_failure @ is_failed + np.log(np.maximum(prior, TINY))
            posterior = np.exp(np.maximum(joint - joint.max(axis=0), _MIN_LOG_POSTERIOR))
            yield PatternPosteriors(
                rows, prior_index, is_passed, is_failed, posterior / posterior.sum(axis=0)
            )

    def _compute_scores(self, block: PatternPosteriors) -> Floats:
        """Return the (G + M, patterns) gradient of each pattern's log-likelihood."""
        derivatives, step, success = self.derivatives, self._step_index, self.derivatives.success_probability
        step_scores = np.zeros((len(step), block.is_passed.shape[1]))
        if derivatives.person_priors:
            structural_scores = derivatives.person_priors.compute_scores(block.prior_index, block.posterior)
        else:
            structural_scores = derivatives.d_log_prior @ block.posterior
        for indicator, signed_probability in (block.is_passed, success), (block.is_failed, success - 1):
            step_scores += indicator[step] * (
                (derivatives.membership / signed_probability[step]) @ block.posterior
            )
            d_success = () if derivatives.d_success_probability is None else derivatives.d_success_probability
            for row, derivative in enumerate(d_success):
                structural_scores[row] += (
                    indicator * ((derivative / signed_probability) @ block.posterior)
                ).sum(axis=0)
        return np.vstack([step_scores, structural_scores])

    @cached_property
    def mean_modal_probability(self) -> float:
        """The posterior probability of a person's most probable support point, averaged over the persons."""
        modal = np.concatenate([block.posterior.max(axis=0) for block in self._iter_blocks()])
        return float(np.average(modal, weights=self.model.encoded.pattern_counts))

    def _sum_score_products(self, parameter_slices: Sequence[slice]) -> list[Floats]:
        """Sum score @ score.T in diagonal blocks: by the sampling weights, then under any survey design."""
        encoded, weights = self.model.encoded, self.model.data.weights
        counts = [
            encoded.pattern_counts,
            *([] if weights is None else [np.bincount(encoded.pattern_index, weights**2)]),
        ]
        sizes = [part.stop - part.start for part in parameter_slices]
        require_matrix_memory(max(sizes))
        sums = [np.zeros((len(counts), size, size)) for size in sizes]
        for block in self._iter_blocks():
            scores = self.jacobian.T @ self._compute_scores(block)
            for index, pattern_counts in enumerate(counts):
                scaled = scores * np.sqrt(pattern_counts[block.rows])
                for total, part in zip(sums, parameter_slices, strict=True):
                    total[index] += scaled[part] @ scaled[part].T
        if (design := self.model.data.design) and design.is_complex:
            all_scores = (self.jacobian.T @ self._compute_scores(block) for block in self._iter_blocks())
            factor = factorize_score_variance(design, all_scores, encoded.pattern_index)
            for total, part in zip(sums, parameter_slices, strict=True):
                total[-1] = factor[part] @ factor[part].T
        return sums

    @cached_property
    def _score_products(self) -> Floats:
        return self._sum_score_products([slice(0, self.jacobian.shape[1])])[0]

    @property
    def score_variance(self) -> Floats:
        """The variance of the gradient, which is the middle of the sandwich estimator."""
        return np.asarray(self._score_products[-1])

    @cached_property
    def _step_prior_information(self) -> sparse.csr_array:
        """(B, B), block-diagonal."""
        p, (jacobian, design, *_), measurement = (
            self.probability,
            self.step_parameters,
            self.model.measurement,
        )
        (n_failures, n_successes), groups = self.pseudo_counts.T, measurement.latent_groups
        matrix = sparse.csr_array((jacobian.shape[1],) * 2)
        if self.pseudo_counts.any():
            matrix = _compute_weighted_gram(jacobian, n_failures / (1 - p) ** 2 + n_successes / p**2)
            matrix = matrix - self._compute_link_hessian(n_successes / p - n_failures / (1 - p))
        if not self.effect_weight_power:
            return matrix
        curvatures = []
        for step, (rows, profiles) in enumerate(groups):
            step_design = design[rows, slice(*self.step_parameters.offsets[step : step + 2])].toarray()
            curvature, rule = np.zeros((step_design.shape[1],) * 2), RULES[measurement.rules[step]]
            if measurement.layout.n_effects[step] > 1:
                contrasts = np.linalg.pinv(rule.build_design(profiles))[1:]
                effects, d_effects = contrasts @ rule.link.apply(p[rows]), contrasts @ step_design
                d_log_effects, d_log_total = (
                    d_effects / effects[:, None],
                    d_effects.sum(axis=0) / effects.sum(),
                )
                curvature = d_log_effects.T @ d_log_effects - len(effects) * np.outer(
                    d_log_total, d_log_total
                )
            curvatures.append(self.effect_weight_power * curvature)
        return matrix + _build_block_diagonal(curvatures)

    @cached_property
    def opg(self) -> Floats:
        """The outer product of the persons' scores, plus the prior's information."""
        matrix, n_free = np.array(self._score_products[0]), self.step_parameters.jacobian.shape[1]
        matrix[:n_free, :n_free] += self._step_prior_information.toarray()
        matrix[n_free:, n_free:] += self.derivatives.prior_information
        return matrix

    def iter_diagonal_blocks(self) -> Iterator[DiagonalBlock]:
        """Yield each step's block, then the structure's. No larger matrix is formed."""
        groups = self.model.measurement.latent_groups
        rows, columns = (
            list(starmap(slice, pairwise([*offsets, size])))
            for offsets, size in zip(
                (groups.offsets, self.step_parameters.offsets), self.jacobian.shape, strict=True
            )
        )
        for row, part, products in zip(rows, columns, self._sum_score_products(columns), strict=True):
            is_step = row.start < len(groups)
            prior = (
                self._step_prior_information[part, part].toarray()
                if is_step
                else self.derivatives.prior_information
            )
            yield DiagonalBlock(
                self.jacobian[row, part],
                products[0] + prior,
                products[-1],
                self.boundary_information[part, part],
                self.is_nonempty[part],
            )

    @cached_property
    def louis(self) -> Floats:
        """The observed information. For one person, the Hessian of log L is L'' / L - score @ score.T."""
        second_derivatives, n_groups = self._compute_cross_derivatives(), len(self.probability)
        if self.derivatives.compute_hessian_term is not None:
            term = self.derivatives.compute_hessian_term(self._gradient, self._expected.class_counts[0])
            second_derivatives[:, n_groups:] += term
            second_derivatives[n_groups:, :n_groups] += term[:n_groups].T
        matrix = np.asarray(self.opg - self.jacobian.T @ (self.jacobian.T @ second_derivatives).T)
        link_hessian = self._compute_link_hessian(self._sum_by_group(self._gradient)).toarray()
        matrix[: len(link_hessian), : len(link_hessian)] -= link_hessian
        return matrix

    def _compute_link_hessian(self, gradient: Floats) -> sparse.csr_array:
        """Return the (B, B) Hessian that the links' curvature gives a ``gradient`` in the probabilities."""
        p, curvature = self.probability, np.zeros(len(gradient))
        for link in LINKS.values():
            # inverse_derivative is at most quadratic in p, so its central difference is exact.
            difference = (link.inverse_derivative(p + 1) - link.inverse_derivative(p - 1)) / 2
            curvature += (self.link == link.code) * link.inverse_derivative(p) * difference
        return _compute_weighted_gram(self.step_parameters.design, gradient * curvature)

    def _compute_cross_derivatives(self) -> Floats:
        """Return the part of L'' / L from pairs of factors: L is linear in each step and in the prior."""
        derivatives, step, success = self.derivatives, self._step_index, self.derivatives.success_probability
        (n_steps, n_points), n_groups, variance = success.shape, len(step), success * (1 - success)
        require_matrix_memory(size := self.jacobian.shape[0])
        total, jacobian = np.zeros((size, size)), np.zeros((n_steps + 1, size))
        prior_products = np.zeros((size, size - n_groups))
        for block in self._iter_blocks():
            outcomes = np.array(self.model.encoded.outcomes[block.rows].T, order="C")
            counts = block.posterior * self.model.encoded.pattern_counts[block.rows]
            residuals = np.empty((n_steps + 1, outcomes.shape[1]))
            if person_priors := derivatives.person_priors:
                total[n_groups:, n_groups:] += person_priors.sum_curvature(block.prior_index, counts)
                gradients = person_priors.iter_gradients(block.prior_index)
            for c in range(n_points):
                compute_weighted_residuals(outcomes, success[:, c].copy(), counts[c], residuals)
                products = residuals @ residuals.T
                np.fill_diagonal(products, 0)
                jacobian[step, np.arange(n_groups)] = derivatives.membership[:, c] / variance[step, c]
                if derivatives.d_success_probability is not None:
                    jacobian[:-1, n_groups:] = (derivatives.d_success_probability[:, :, c] / variance[:, c]).T
                if person_priors:  # the last row of ``residuals`` has the square roots of the counts
                    by_step = (residuals[:-1] * residuals[-1]) @ next(gradients).T
                    prior_products += jacobian[:-1].T @ by_step
                else:
                    jacobian[-1, n_groups:] = derivatives.d_log_prior[:, c]
                total += jacobian.T @ (products @ jacobian)
        total[:, n_groups:] += prior_products
        total[n_groups:] += prior_products.T
        return total


def require_matrix_memory(size: int) -> None:
    """Raise `InputError` if the information of ``size`` parameters exceeds the available memory."""
    require_memory(80 * size**2, f"The covariance of {size:,} parameters", "Sample the posterior instead.")


def _compute_weighted_gram(matrix: sparse.csr_array, weights: Floats) -> sparse.csr_array:
    """Return ``matrix.T @ diag(weights) @ matrix``."""
    scaled = matrix.copy()
    scaled.data *= np.repeat(weights, np.diff(matrix.indptr))
    return sparse.csr_array(matrix.T @ scaled)


def _build_block_diagonal(blocks: Sequence[Floats]) -> sparse.csr_array:
    """Replace SciPy's ``block_diag``, which takes longer than computing the information matrix."""
    entries, row, column = [], 0, 0
    for block in blocks:
        rows, columns = block.nonzero()
        entries.append((block[rows, columns], row + rows, column + columns))
        row, column = row + len(block), column + block.shape[1]
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, columns, np.searchsorted(rows, np.arange(row + 1))), (row, column))
