"""Survey designs, and the covariance that they give to a weighted sum over persons."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.text import format_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type SparseMatrix = csr_array  # evaluated lazily: reading responses does not import SciPy

MIN_DEGREES_OF_FREEDOM = 3  # Student's t has no variance below this

_RANK_TOLERANCE = 1e-6  # a relative eigenvalue; smaller ones come from the rounding of replicate weights


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """Persons who were sampled independently, with unequal probabilities. Subclasses add their dependence.

    Attributes
    ----------
    weights
        (N,), with a mean of 1.
    is_complex
        Whether the design has more than weights.
    """

    is_complex: ClassVar[bool] = False

    weights: Floats

    @property
    def degrees_of_freedom(self) -> float:
        """The number of independent contrasts from which a variance is estimated."""
        return math.inf

    @property
    def description(self) -> str:
        """The design in counts, with nothing about any person. It is empty if there are only weights."""
        return ""

    def is_equal(self, other: "SurveyDesign | None") -> bool:
        """Return whether ``other`` is the same design."""
        return type(other) is type(self) and all(
            np.array_equal(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)
        )

    def compute_covariance_factor(self, influence: Floats, row_index: Ints | None = None) -> Floats:
        """Compute a factor F of the covariance ``F @ F.T`` of ``weights @ influence`` over repeated samples.

        The covariance is multiplied by the variance of Student's t on `degrees_of_freedom`, so that a normal
        95% interval is that of t.

        Parameters
        ----------
        influence : (N, M) float array
            Each person's scores or influence values, not multiplied by the weight. They need not be centered.
        row_index : (N,) int array, optional
            Each person's row of ``influence``, if persons share rows.

        Returns
        -------
        (M, R) float array
            R is at most M.

        Examples
        --------
        The standard error of a weighted mean, whose influence values are ``x / N``:

        >>> design, x = SurveyDesign(np.array([0.5, 0.5, 1.5, 1.5])), np.array([[0.0], [1.0], [0.0], [1.0]])
        >>> np.linalg.norm(design.compute_covariance_factor(x / 4), axis=1).round(2)
        array([0.28])
        """
        deviations = self.compute_deviations(influence, row_index) * math.sqrt(self._t_variance)
        if len(deviations) <= deviations.shape[1]:
            return deviations.T
        variances, axes = np.linalg.eigh(_compute_unit_gram(deviations))
        return np.asarray(np.linalg.norm(deviations, axis=0)[:, None] * axes * np.sqrt(variances.clip(0)))

    def compute_deviations(self, influence: Floats, row_index: Ints | None = None) -> Floats:
        """Compute rows whose outer products sum to the covariance, without the factor of Student's t.

        They are linear in ``influence``, so its columns can be passed in blocks.
        """
        n_persons = len(self.weights)
        row_index = np.arange(n_persons) if row_index is None else row_index
        selection = build_sum_matrix(row_index, np.ones(n_persons), len(influence)).T.tocsr()
        return self._contrast_totals(
            selection, influence - self.weights @ selection @ influence / self.weights.sum()
        )

    def correct_wald_statistic(self, statistic: float, n_restrictions: int) -> float:
        """Convert a Wald statistic to the chi-squared value that has the p-value of Hotelling's F test.

        ``statistic`` is from `compute_covariance_factor`. The result is NaN if there are more restrictions
        than degrees of freedom.
        """
        from scipy import special

        if math.isinf(df := self.degrees_of_freedom):
            return statistic
        t_squared, denominator_df = statistic * self._t_variance, df - n_restrictions + 1
        if denominator_df < 1:
            return math.nan
        p_value = special.fdtrc(
            n_restrictions, denominator_df, t_squared * denominator_df / (df * n_restrictions)
        )
        return float(special.chdtri(n_restrictions, p_value)) if p_value else t_squared

    @property
    def _t_variance(self) -> float:
        return 1 / (1 - 2 / self.degrees_of_freedom)

    def _contrast_totals(self, selection: SparseMatrix, rows: Floats) -> Floats:
        """Return `compute_deviations` of the centered values ``selection @ rows``, which are by person."""
        return np.asarray(np.sqrt(self.weights**2 @ selection)[:, None] * rows)


@dataclass(frozen=True, eq=False)
class ClusterDesign(SurveyDesign):
    """Primary sampling units (PSUs), drawn with replacement within strata.

    Attributes
    ----------
    stratum_index, psu_index
        (N,), each numbered from 0 without gaps. A PSU lies in one stratum.
    """

    is_complex = True

    stratum_index: Ints
    psu_index: Ints

    @cached_property
    def _psu_stratum(self) -> Ints:
        stratum = np.empty(self.psu_index.max() + 1, np.int64)
        stratum[self.psu_index] = self.stratum_index
        return stratum

    @cached_property
    def _psu_counts(self) -> Ints:
        return np.bincount(self._psu_stratum)

    @property
    @override
    def degrees_of_freedom(self) -> float:
        return len(self._psu_stratum) - len(self._psu_counts)

    @property
    @override
    def description(self) -> str:
        n_psus, n_strata = len(self._psu_stratum), len(self._psu_counts)
        units = "persons" if n_psus == len(self.weights) else "primary sampling units"
        text = f"{n_psus:,} {units}" + (f" in {n_strata:,} strata" if n_strata > 1 else "")
        if n_single := (self._psu_counts == 1).sum():
            text += f" ({n_single:,} with a single unit, which is compared with the overall mean)"
        return text

    @override
    def _contrast_totals(self, selection: SparseMatrix, rows: Floats) -> Floats:
        totals = build_sum_matrix(self.psu_index, self.weights) @ selection @ rows
        counts = self._psu_counts[self._psu_stratum]
        # A stratum's only PSU stays centered on the overall mean, which overstates its variance.
        means = build_sum_matrix(self._psu_stratum, (counts > 1) / counts) @ totals
        return np.asarray(
            (totals - means[self._psu_stratum]) * np.sqrt(counts / np.maximum(counts - 1, 1))[:, None]
        )


@dataclass(frozen=True, eq=False)
class ReplicateDesign(SurveyDesign):
    """Replicate weights. An estimate's change under each is taken to first order, so nothing is refitted.

    Attributes
    ----------
    replicate_weights
        (N, R), with an overall mean of 1.
    method
        The name of the replication method.
    scale
        The factor by which the sum over replicates of the squared changes is multiplied.
    """

    is_complex = True

    replicate_weights: Floats
    method: str
    scale: float

    @property
    def _weight_changes(self) -> Floats:
        """(R, N), without the part that only rescales all weights."""
        return np.asarray(
            self.replicate_weights.T - np.outer(self.replicate_weights.mean(axis=0), self.weights)
        )

    @cached_property
    @override
    def degrees_of_freedom(self) -> float:
        changes = self._weight_changes
        eigenvalues = np.linalg.eigvalsh(changes @ changes.T)
        return int((eigenvalues > _RANK_TOLERANCE * max(eigenvalues[-1], 1)).sum())

    @property
    @override
    def description(self) -> str:
        replicates = format_count(self.replicate_weights.shape[1], "replicate weight")
        return f"{replicates} ({self.method}, variance scale {self.scale:.4g})"

    @override
    def _contrast_totals(self, selection: SparseMatrix, rows: Floats) -> Floats:
        return np.asarray(math.sqrt(self.scale) * self._weight_changes @ selection @ rows)


def build_sum_matrix(group_index: Ints, weights: Floats, n_groups: int | None = None) -> SparseMatrix:
    """Return the matrix that sums weighted rows by group."""
    from scipy.sparse import csr_array

    shape = n_groups or group_index.max() + 1, len(weights)
    return csr_array((weights, (group_index, np.arange(len(weights)))), shape)


def _compute_unit_gram(matrix: Floats) -> Floats:
    """Return the Gram matrix of the columns at unit length, so that rounding spares the small ones."""
    gram = matrix.T @ matrix
    norms = np.sqrt(np.diagonal(gram))
    norms = np.where(norms > 0, norms, 1)
    return np.asarray(gram / norms / norms[:, None])
