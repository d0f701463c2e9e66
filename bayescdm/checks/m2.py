"""M2: a test of the items' mean scores and mean products (Maydeu-Olivares, 2013; Ma, 2020).

With residuals r, their covariance V and the Jacobian D of the expected moments in the parameters,

    M2 = r' C r,    C = inv(V) - inv(V) D pinv(D' inv(V) D) D' inv(V)

C projects out the span of D, so any consistent point estimate serves as well as a mode. In a cluster sample,
each statistic is divided by its mean design effect (the first-order correction of Rao and Scott).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayescdm.arrays import Floats, Ints
from bayescdm.checks.common import (
    compute_point_mixture,
    compute_population_prior,
    get_sampling_weights,
    require_independent_rows,
)
from bayescdm.checks.moments import MCAR_NOTE, MIN_PERSONS, ItemMoments, ObservedMoments
from bayescdm.data.limits import require_at_most, require_memory
from bayescdm.data.splitting import blank_copies, find_copies
from bayescdm.errors import InputError
from bayescdm.inference.covariance.information import InformationMatrices
from bayescdm.inference.optimization.optimum import create_objective
from bayescdm.kernels.likelihood.patterns import find_distinct_rows
from bayescdm.spec.estimates import Estimates, cache_on_estimates

MAX_MOMENTS = 7260  # those of 120 items that were all given together
MAX_STRUCTURAL_PARAMETERS = 4096
MAX_CORRELATED_ITEMS = 3000

_RANK_TOLERANCE = 1e-11  # a singular value of the Jacobian, relative to the largest
_MIN_COLUMN_NORM = 1e-9  # a smaller column of the Jacobian is rounding error, and is not scaled up
_MIN_RESIDUAL_FRACTION = 1e-7  # of a direction's variance that the parameters must leave, for it to be tested
_BLOCK_SIZE = 512  # rows of a large matrix at a time
_MOMENT_BLOCK_SIZE = 64  # moments whose values by person are in memory at a time
_SYRK: Any = linalg.blas.dsyrk  # these skip the half of the work that a triangle saves
_TRMM: Any = linalg.blas.dtrmm
_SIZE_REMEDY = "SRMSR and ppc() still apply."


class ChiSquared(NamedTuple):
    """A statistic and its degrees of freedom, or NaN."""

    statistic: float = np.nan
    df: float = np.nan


class M2Tests(NamedTuple):
    """M2, and its decomposition."""

    overall: ChiSquared
    items: list[ChiSquared]  # the decrease in M2 when an item's moments are omitted
    z: Floats  # (J, J) the signed square root of the decrease when one pair's is
    design_effect: float = 1.0  # of clusters, by which M2 was divided


class Residuals(NamedTuple):
    """What model fit and item fit both report."""

    correlations: Floats  # (J, J) observed minus expected, or NaN
    tests: M2Tests
    note: str  # on omitted moments, or why M2 was skipped
    violates_mcar: bool = False


@cache_on_estimates
def compute_residuals(estimates: Estimates) -> Residuals:
    """Compute the residual correlations and, where it is feasible, M2."""
    data = require_independent_rows(estimates, "a test of fit")
    require_at_most(len(data.q.items), MAX_CORRELATED_ITEMS, "items to correlate", "Use ppc() instead.")
    # The moments of a split item describe one subgroup, and the expected ones the whole population.
    observed, mixture = ObservedMoments.from_data(blank_copies(data)), compute_point_mixture(estimates)
    expected = ItemMoments(data.q, mixture.success_probability)
    correlations = observed.compute_correlations()
    correlations -= expected.compute_correlations(compute_population_prior(estimates, mixture))
    try:
        tests = _MomentSystem(_compute_information(estimates, observed), observed).run_tests()
    except InputError as error:
        skipped = M2Tests(
            ChiSquared(), [ChiSquared()] * len(correlations), np.broadcast_to(np.nan, correlations.shape)
        )
        return Residuals(correlations, skipped, str(error))
    is_copy = find_copies(data.q)
    notes = (
        ["The items that differ by subgroup are not tested, but ppc() covers them."] if is_copy.any() else []
    )
    is_shared = ~is_copy & ~is_copy[:, None]
    if n_apart := np.triu(is_shared & (observed.n_persons == 0), 1).sum():
        notes.append(f"The {n_apart:,} pairs of items that no one saw together are not tested.")
    if n_omitted := np.triu(is_shared & ~observed.is_usable).sum() - n_apart:
        notes.append(
            f"Left out: {n_omitted:,} moments of constant items, or that fewer than {MIN_PERSONS} persons "
            "saw."
        )
    if observed.violates_mcar:
        notes.append(MCAR_NOTE)
    return Residuals(correlations, tests, " ".join(notes), observed.violates_mcar)


def _compute_information(estimates: Estimates, observed: ObservedMoments) -> InformationMatrices:
    model, n_moments = estimates.model, int(np.triu(observed.is_usable).sum())
    require_at_most(n_moments, MAX_MOMENTS, "means and products of items for M2", _SIZE_REMEDY)
    # Anchors are estimates too, so their directions are projected out.
    model = model.with_anchors(None).with_structure(model.structural.marginalize())
    objective = create_objective(model.with_rules(model.measurement.rules), prior=False)
    n_structural = objective.n_identified - model.measurement.n_parameters
    require_at_most(
        n_structural,
        MAX_STRUCTURAL_PARAMETERS,
        "free proportions for M2",
        f"Use structure='higher-order'. {_SIZE_REMEDY}",
    )
    if not n_moments:
        raise InputError(f"M2 requires items that vary, and that {MIN_PERSONS} persons saw.")
    require_memory(12 * n_moments**2, "M2", _SIZE_REMEDY)
    return objective.compute_information(estimates.point_estimate)


@dataclass(frozen=True, eq=False)
class _MomentSystem:
    """The M usable moments. The pair of an item with itself stands for its mean."""

    information: InformationMatrices
    observed: ObservedMoments

    @cached_property
    def _items(self) -> ItemMoments:
        return ItemMoments(self.information.model.q, self.information.derivatives.success_probability)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        first, second = np.nonzero(np.triu(self.observed.is_usable))
        return first, second

    def _select_moments(self, item: int) -> tuple[Ints, Floats]:
        """Return the moments that involve ``item``, and the (moments, C) means of their other factors."""
        first, second = self._pairs
        rows = np.flatnonzero((first == item) | (second == item))
        other = first[rows] + second[rows] - item
        return rows, np.where((other == item)[:, None], 1.0, self._items.mean[other])

    def _compute_conditional_means(self, points: slice) -> Floats:
        """Return the (M, points) means of the moments."""
        (first, second), mean = self._pairs, self._items.mean[:, points]
        return np.asarray(mean[first] * np.where((first == second)[:, None], 1.0, mean[second]))

    @cached_property
    def expected(self) -> Floats:
        prior = self.information.derivatives.class_prior
        return np.asarray(
            sum(
                self._compute_conditional_means(points) @ prior[points]
                for points in _split_blocks(len(prior))
            )
        )

    @cached_property
    def residual(self) -> Floats:
        is_mean, observed = np.equal(*self._pairs), self.observed
        return (
            np.where(is_mean, observed.mean[self._pairs], observed.mean_product[self._pairs]) - self.expected
        )

    def compute_jacobian(self) -> Floats:
        """Return the (M, free parameters) Jacobian of the expected moments."""
        model, derivatives = self.information.model, self.information.derivatives
        prior = derivatives.class_prior
        d_prior = derivatives.d_log_prior * prior
        d_groups = np.zeros((len(self.expected), len(derivatives.membership)))
        d_structural = np.zeros((len(self.expected), len(d_prior)))
        for points in _split_blocks(len(prior)):
            d_structural += self._compute_conditional_means(points) @ d_prior[:, points].T
        for step, (columns, _) in enumerate(model.measurement.latent_groups):
            rows, other_mean = self._select_moments(model.q.step_item[step])
            d_success = other_mean * (self._items.mean_derivative[step] * prior)
            d_groups[rows, columns] = d_success @ derivatives.membership[columns].T
            if derivatives.d_success_probability is not None:
                d_structural[rows] += d_success @ derivatives.d_success_probability[:, step].T
        return np.hstack([d_groups @ self.information.step_parameters.jacobian, d_structural])

    def compute_covariance(self) -> Floats:
        """Return the (M, M) covariance. Given a support point, moments covary only through a shared item."""
        model, prior = self.information.model, self.information.derivatives.class_prior
        first, second = self._pairs
        if model.data.weights is not None:  # in a variance, each person counts by their squared weight
            squares = np.bincount(model.encoded.pattern_index, model.data.weights**2)
            prior = self.information.compute_expected_counts(squares).class_counts[0] / squares.sum()
        covariance, variance = np.zeros((len(first), len(first))), self._items.variance
        for points in _split_blocks(len(prior)):
            between = (self._compute_conditional_means(points) - self.expected[:, None]) * np.sqrt(
                prior[points]
            )
            _SYRK(1.0, between.T, beta=1.0, c=covariance.T, trans=True, overwrite_c=True)
        for item in range(len(variance)):
            rows, other_mean = self._select_moments(item)
            covariance[np.ix_(rows, rows)] += (other_mean * (variance[item] * prior)) @ other_mean.T
        covariance[np.diag_indices(len(first))] += ((variance * prior) @ variance.T)[first, second] * (
            first != second
        )
        for block, overlap in self._iter_overlaps():  # dsyrk has filled the lower triangle only
            covariance[block, : block.stop] *= overlap
            covariance[: block.start, block] = covariance[block, : block.start].T
            lower = np.tril(covariance[block, block])
            covariance[block, block] = lower + np.tril(lower, -1).T
        return covariance

    def _iter_overlaps(self) -> Iterator[tuple[slice, Floats]]:
        """Yield the factor from one person's covariance to that of two means over overlapping samples.

        Each block of rows extends to the diagonal.
        """
        data, (first, second) = self.information.model.data, self._pairs
        representatives, booklet = find_distinct_rows((data.scores >= 0).view(np.int8))
        squared_weights = np.bincount(booklet, get_sampling_weights(data) ** 2)
        is_observed = np.array(data.scores[representatives].T >= 0, order="C")
        total_weight = self.observed.total_weight[self._pairs]
        for rows in _split_blocks(len(first)):
            columns = slice(rows.stop)
            overlap = np.zeros((len(first[rows]), len(first[columns])))
            for booklets in _split_blocks(len(squared_weights)):
                has_moment = is_observed[first[columns], booklets] & is_observed[second[columns], booklets]
                overlap += (has_moment[rows] * squared_weights[booklets]) @ has_moment.T
            overlap /= total_weight[rows, None]
            overlap /= total_weight[columns]
            yield rows, overlap

    def compute_design_deviations(self) -> Floats:
        """Return an (M, R) factor of the moments' design-based covariance. R is 0 without clusters."""
        data, (first, second) = self.information.model.data, self._pairs
        if not data.design or data.design.degrees_of_freedom > data.n_rows / 2:
            return np.zeros((len(first), 0))
        require_memory(64 * len(first) * int(data.design.degrees_of_freedom), "M2", _SIZE_REMEDY)
        means, parts = self.residual + self.expected, []
        for block in _split_blocks(len(first), _MOMENT_BLOCK_SIZE):
            left, right = data.scores[:, first[block]], data.scores[:, second[block]]
            products = left * np.where(first[block] == second[block], 1.0, right)
            centered = np.where((left >= 0) & (right >= 0), products - means[block], 0)
            parts.append(data.design.compute_deviations(centered).T)
        return np.asarray(np.vstack(parts) / self.observed.total_weight[self._pairs][:, None])

    def run_tests(self) -> M2Tests:
        (first, second), whitening = self._pairs, _invert_cholesky(self.compute_covariance())
        jacobian = _TRMM(1.0, whitening, self.compute_jacobian(), lower=True)
        jacobian_basis = linalg.orth(
            jacobian / np.maximum(np.linalg.norm(jacobian, axis=0), _MIN_COLUMN_NORM), _RANK_TOLERANCE
        )
        if (df := len(first) - jacobian_basis.shape[1]) < 1:
            raise InputError(
                f"M2 has no degrees of freedom: the parameters can fit all {len(first):,} moments."
            )
        projected = whitening @ np.column_stack([self.residual, self.compute_design_deviations()])
        projected -= jacobian_basis @ (jacobian_basis.T @ projected)
        # C r, and the factor of C = inv(V) - correction @ correction.T
        weighted_residual = whitening.T @ projected
        correction = _TRMM(1.0, whitening, jacobian_basis, lower=True, trans_a=True)

        items, z = [], np.full(self.observed.is_usable.shape, np.nan)
        for item in range(len(z)):
            rows, _ = self._select_moments(item)
            columns = whitening[:, rows]
            precision = columns.T @ columns
            block = precision - correction[rows] @ correction[rows].T
            items.append(_test_subset(weighted_residual[rows], block, precision))
            is_free = np.diagonal(block) > _MIN_RESIDUAL_FRACTION * np.diagonal(precision)
            other = (first + second - item)[rows[is_free]]
            z[item, other] = weighted_residual[rows[is_free], 0] / np.sqrt(np.diagonal(block)[is_free])
        np.fill_diagonal(z, np.nan)
        squares = (projected**2).sum(axis=0)
        design_effect = _estimate_design_effect(squares, df)
        return M2Tests(ChiSquared(float(squares[0] / design_effect), df), items, z, design_effect)


def _estimate_design_effect(squares: Floats, df: int) -> float:
    """``squares`` has a quadratic form of the residuals, then of each of the design's deviations."""
    return float(squares[1:].sum() / df) if len(squares) > 1 else 1.0


def _split_blocks(length: int, size: int | None = None) -> list[slice]:
    size = size or _BLOCK_SIZE
    return [slice(start, start + size) for start in range(0, length, size)]


def _invert_cholesky(covariance: Floats) -> Floats:
    """Return W with W' W the inverse of ``covariance``, whose memory it reuses."""
    try:
        factor = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise InputError("M2 is undefined: under the fit, some moments determine others.") from None
    return np.asarray(linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0])


def _test_subset(weighted_residual: Floats, block: Floats, precision: Floats) -> ChiSquared:
    """Return some moments' part of M2, over the directions that the parameters do not span."""
    fractions, directions = linalg.eigh(block, precision)
    if not (is_free := fractions > _MIN_RESIDUAL_FRACTION).any():
        return ChiSquared()
    squares, df = (
        ((weighted_residual.T @ directions[:, is_free]) ** 2 / fractions[is_free]).sum(axis=1),
        int(is_free.sum()),
    )
    return ChiSquared(float(squares[0] / _estimate_design_effect(squares, df)), df)


def compute_rms(values: Floats, axis: int | None = None) -> Floats:
    """Compute the root mean square of the values that are not NaN, or NaN if there are none."""
    is_finite = np.isfinite(values)
    count = is_finite.sum(axis=axis)
    return np.asarray(np.sqrt(np.sum(values**2, axis=axis, where=is_finite) / np.where(count, count, np.nan)))
