"""Covariance estimators at a mode."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayescdm.arrays import Floats, Ints
from bayescdm.errors import InputError
from bayescdm.inference.covariance.derivatives import UNIFORM_PRECISION
from bayescdm.inference.covariance.information import DiagonalBlock, InformationMatrices, is_infinite_on_link
from bayescdm.spec.measurement.anchors import Anchors
from bayescdm.spec.parameters import Values
from bayescdm.validation import resolve_choice

_MIN_EIGENVALUE = 1e-10  # of a nonsingular matrix with a unit diagonal
_MIN_DIAGONAL = 1e-12  # gives a scale to a parameter without information
MAX_NARROW_PARAMETERS = 200  # free step parameters; a test with more is wide
_MIN_MODAL_PROBABILITY = 0.99  # on average; at .95, blockwise errors can be 15% too small


class Estimator(NamedTuple):
    """A covariance estimator.

    An ``"incomplete"`` one treats steps and structure separately, each with the other fixed. A ``"bounded"``
    one adds the information in the parameters' ranges, and always exists. A ``"blockwise"`` one is bounded,
    and treats each step and the structure separately, at a cost that is linear in the steps.
    """

    information: str  # "opg", "louis" or "sandwich"
    scope: str  # "complete", "incomplete", "bounded" or "blockwise"

    @property
    def name(self) -> str:
        """The public name."""
        return f"{self.information}-{self.scope}"

    @property
    def is_sandwich(self) -> bool:
        """Whether it is valid with survey weights."""
        return self.information == "sandwich"


ESTIMATORS = {
    estimator.name: estimator
    for estimator in (
        *(
            Estimator(kind, scope)
            for kind in ("opg", "louis", "sandwich")
            for scope in ("complete", "incomplete")
        ),
        *(Estimator(kind, scope) for scope in ("bounded", "blockwise") for kind in ("opg", "sandwich")),
    )
}


class Covariance(NamedTuple):
    """The covariance ``factor @ factor.T`` of the G probabilities and the M structural parameters.

    Under a blockwise estimator, that product holds only within a step, and within the structure.
    """

    estimator: Estimator
    factor: Floats  # (G + M, R)
    fixes_empty_classes: bool  # whether the proportions that are 0 were fixed there


def resolve_estimator(name: object, is_weighted: bool) -> Estimator:
    """Look up an estimator, and check that it applies."""
    estimator = ESTIMATORS[resolve_choice("covariance", name, ESTIMATORS)]
    if is_weighted and not estimator.is_sandwich:
        raise InputError(
            f"The {estimator.name} covariance does not apply to weighted data: it treats weights as "
            "frequencies. Use sandwich-complete or sandwich-incomplete, or leave it out."
        )
    return estimator


def estimate_covariance(information: InformationMatrices, estimator: Estimator) -> Covariance | None:
    """Return None if the information is not positive definite, even with empty classes fixed at 0."""
    if estimator.scope == "bounded":
        return _estimate_bounded(information, estimator)
    if estimator.scope == "blockwise":
        return _estimate_blockwise(information, estimator)
    is_nonempty, n_free = information.is_nonempty, information.step_parameters.jacobian.shape[1]
    factors, fixes_empty_classes = [], False
    for index in np.split(np.arange(len(is_nonempty)), [n_free] if estimator.scope == "incomplete" else []):
        factor = _factorize_block(information, estimator, index)
        if factor is None and not is_nonempty[index].all():
            factor = _factorize_block(information, estimator, index[is_nonempty[index]])
            fixes_empty_classes = True
        if factor is None:
            return None
        factors.append(factor)
    return Covariance(estimator, information.jacobian @ np.hstack(factors), fixes_empty_classes)


def estimate_default_covariance(information: InformationMatrices) -> Covariance:
    """Use a complete estimator, or the bounded one if that fails or exceeds a parameter's range.

    A wide test whose responses determine the persons' classes takes the blockwise one. The information
    between its blocks is then 0, and its estimate would only add noise that inflates every variance.
    """
    kind = "opg" if information.model.data.weights is None else "sandwich"
    if _is_wide(information) and _has_known_classes(information):
        return _estimate_blockwise(information, Estimator(kind, "blockwise"))
    covariance = estimate_covariance(information, Estimator(kind, "complete"))
    precision = np.append(
        np.full(len(information.probability), UNIFORM_PRECISION), information.derivatives.min_precision
    )
    # No distribution on an interval has more than 3 times the uniform variance.
    if covariance is None or ((covariance.factor**2).sum(axis=1) * precision).max() > 3:
        return _estimate_bounded(information, Estimator(kind, "bounded"))
    return covariance


def expand_covariance(information: InformationMatrices, covariance: Covariance) -> Values:
    """Convert a covariance to `Estimates.covariance_factor`.

    Of a wide test, only the covariances within each step and within the structure are kept.
    """
    derivatives, groups = information.derivatives, information.model.measurement.latent_groups
    # The delta method gives 0 at an infinite predictor. Use the SD of a rate of 0 in n trials: about 1 / n.
    boundary_sd = is_infinite_on_link(information.probability, information.link) / np.sqrt(
        UNIFORM_PRECISION + information.trial_counts**2
    )
    boundary_sd = np.append(boundary_sd, np.zeros(len(derivatives.is_empty)))

    def append_boundary_columns(rows: slice) -> Floats:
        sd = boundary_sd[rows]
        return np.hstack(
            [covariance.factor[rows], sd[:, None] * (np.arange(len(sd))[:, None] == np.flatnonzero(sd))]
        )

    if _is_wide(information):
        blocks = map(append_boundary_columns, [*(rows for rows, _ in groups), slice(len(groups), None)])
        factor = _stack_factors(np.linalg.qr(block.T, mode="r").T for block in blocks)
    else:
        factor = append_boundary_columns(slice(None))
    if anchors := information.model.measurement.anchors:
        factor = np.hstack([factor, _propagate_anchor_errors(information, covariance.estimator, anchors)])
    steps, structural = np.split(factor, [len(groups)])
    rows = {"probability": steps.T.copy(), **derivatives.apply_jacobian(structural)}
    masks = {"probability": information.step_parameters.is_unidentified, **derivatives.is_unidentified}
    for name, mask in masks.items():
        np.copyto(rows[name], np.nan, where=mask)
    return {
        "guess": rows["probability"][:, groups.no_mastery_index],
        "slip": -rows["probability"][:, groups.full_mastery_index],
        **rows,
    }


def _propagate_anchor_errors(
    information: InformationMatrices, estimator: Estimator, anchors: Anchors
) -> Floats:
    """Return the (G + M, R) factor of the error that the held anchors' earlier estimates cause.

    A change d in the anchors moves the free parameters by -inv(I[free, free]) @ I[free, anchors] @ d.
    """
    errors = np.pad(anchors.factorize_covariance(), ((0, len(information.derivatives.is_empty)), (0, 0)))
    if estimator.scope == "blockwise":  # the information between blocks is 0
        return errors
    full = replace(information, model=information.model.with_anchors(None))
    is_held = np.repeat(anchors.step_mask, np.diff(full.step_parameters.offsets))
    held, free = np.flatnonzero(is_held), np.flatnonzero(full.is_nonempty)
    free, matrix = np.setdiff1d(free, held), full.opg + full.boundary_information.toarray()
    changes = np.linalg.lstsq(full.jacobian[:, held].toarray(), errors)[0]
    scale, free_matrix = _normalize_diagonal(matrix[np.ix_(free, free)])
    solution = np.linalg.lstsq(free_matrix, scale[:, None] * matrix[np.ix_(free, held)] @ changes)[0]
    return np.asarray(errors - full.jacobian[:, free] @ (scale[:, None] * solution))


def _is_wide(information: InformationMatrices) -> bool:
    return bool(information.step_parameters.jacobian.shape[1] > MAX_NARROW_PARAMETERS)


def _has_known_classes(information: InformationMatrices) -> bool:
    is_discrete = information.model.spec.space.is_discrete
    return is_discrete and information.mean_modal_probability >= _MIN_MODAL_PROBABILITY


def _stack_factors(factors: Iterable[Floats]) -> Floats:
    """Stack the factors of diagonal blocks in shared columns, padded with zeros."""
    factors = list(factors)
    stacked, row = np.zeros((sum(map(len, factors)), max(factor.shape[1] for factor in factors))), 0
    for factor in factors:
        stacked[row : row + len(factor), : factor.shape[1]] = factor
        row += len(factor)
    return stacked


def _estimate_bounded(information: InformationMatrices, estimator: Estimator) -> Covariance:
    return Covariance(
        estimator, _factorize_bounded(information, estimator), not information.is_nonempty.all()
    )


def _estimate_blockwise(information: InformationMatrices, estimator: Estimator) -> Covariance:
    factors = (_factorize_bounded(block, estimator) for block in information.iter_diagonal_blocks())
    return Covariance(estimator, _stack_factors(factors), not information.is_nonempty.all())


def _factorize_bounded(information: InformationMatrices | DiagonalBlock, estimator: Estimator) -> Floats:
    index = np.flatnonzero(information.is_nonempty)
    block = np.ix_(index, index)
    matrix = (information.opg + information.boundary_information.toarray())[block]
    if (factor := _factorize_inverse(matrix)) is None:
        scale, matrix = _normalize_diagonal(matrix)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        factor = scale[:, None] * eigenvectors / np.sqrt(np.maximum(eigenvalues, np.finfo(float).eps))
    if estimator.is_sandwich:
        factor = _factorize_sandwich(
            factor, (information.score_variance + information.boundary_information.toarray())[block]
        )
    jacobian = information.jacobian if information.is_nonempty.all() else information.jacobian[:, index]
    return np.asarray(jacobian @ factor)


def _factorize_block(information: InformationMatrices, estimator: Estimator, index: Ints) -> Floats | None:
    """Return a covariance factor of these free parameters, with zero rows for the others."""
    block = np.ix_(index, index)
    # Linearly dependent scores mean that the model is not identified, whatever rounding does to the Hessian.
    factor = _factorize_inverse(information.opg[block])
    if factor is not None and estimator.information != "opg":
        factor = _factorize_inverse(information.louis[block])
    if factor is None:
        return None
    padded = np.zeros((len(information.opg), len(index)))
    padded[index] = (
        _factorize_sandwich(factor, information.score_variance[block]) if estimator.is_sandwich else factor
    )
    return padded


def _normalize_diagonal(matrix: Floats) -> tuple[Floats, Floats]:
    """Return a scale for each parameter, and the scaled matrix, which has a unit diagonal."""
    scale = 1 / np.sqrt(np.maximum(np.diagonal(matrix), _MIN_DIAGONAL))
    return scale, matrix * scale * scale[:, None]


def _factorize_inverse(matrix: Floats) -> Floats | None:
    """Return R with R @ R.T the inverse, or None unless ``matrix`` is positive definite."""
    scale, matrix = _normalize_diagonal(matrix)
    upper, status = lapack.dpotrf(matrix.astype(np.float64, copy=False))
    if status:
        return None
    factor = lapack.dtrtri(upper)[0] if len(upper) else upper
    return np.asarray(factor * scale[:, None]) if (factor**2).sum() < 1 / _MIN_EIGENVALUE else None


def _factorize_sandwich(factor: Floats, score_variance: Floats) -> Floats:
    """Return a factor of V @ score_variance @ V, from a ``factor`` of V."""
    middle = factor.T @ score_variance @ factor
    try:
        return factor @ np.linalg.cholesky(middle)
    except np.linalg.LinAlgError:  # only the prior informs some direction
        eigenvalues, eigenvectors = np.linalg.eigh(middle)
        return np.asarray(factor @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))
