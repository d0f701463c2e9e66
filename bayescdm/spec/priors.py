"""The hyperparameters of the priors."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError
from bayescdm.spec.rules import assign_to_steps

STEP_PRIORS = ("guess", "slip", "group")  # which can differ by step, in the order of ``prior_shapes``
UNIFORM = (1.0, 1.0)

type Shapes = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Hyperparameters of the fixed prior families. For another family, extend ``model.build()``.

    Parameters
    ----------
    slip
        The two shapes of each step's Beta prior on slip. A dict gives them by item or by (item, step), and
        the other steps keep (1, 1).
    guess
        The same for guess, whose prior is truncated to (0, 1 - slip).
    group
        The same for the other groups of a ``gdina`` step with ``monotone=False``.
    shares
        The Dirichlet concentration of an additive rule's main effects, as fractions of the total effect.
    proportions
        The Dirichlet concentration of each profile under the ``saturated`` structure.
    intercept_sd, slope_sd
        The Normal prior on each attribute's log odds, and the half-Normal on the higher-order slope.
    concentration_sd
        The Normal prior on the log concentration of the ``pooled`` structure. It is centered on the log of
        the number of profiles or of persons, whichever is smaller.
    mu_scale, mu_df
        The multivariate t prior on the probit-scale means of partial mastery.
    cov_scale, cov_df
        The inverse Wishart prior on their covariance: ``cov_scale`` times the identity, and by default as
        many degrees of freedom as attributes.
    max_sd
        The probit-scale standard deviation at which that prior is truncated.
    coefficient_sd, cluster_sd
        The Normal prior on each coefficient of a covariate, and the half-Normal on the SD of cluster effects.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> model = cdm.DINA(cdm.datasets.ecpe(), priors=cdm.Priors(slip=(2, 10)))
    >>> model.priors.slip
    (2.0, 10.0)
    >>> model = cdm.DINA(cdm.datasets.ecpe(), priors=cdm.Priors(guess={"E1": (5, 15), "E2": (5, 10)}))
    """

    slip: Shapes | Mapping[Any, Shapes] = field(default=UNIFORM, hash=False)
    guess: Shapes | Mapping[Any, Shapes] = field(default=UNIFORM, hash=False)
    group: Shapes | Mapping[Any, Shapes] = field(default=UNIFORM, hash=False)
    shares: float = 1.0
    proportions: float = 1.0
    intercept_sd: float = 2.0
    slope_sd: float = 2.0
    concentration_sd: float = 2.0
    mu_scale: float = 1.0
    mu_df: float = 1.0
    cov_scale: float = 1.0
    cov_df: float | None = None
    max_sd: float = 10.0
    coefficient_sd: float = 1.5
    cluster_sd: float = 1.0

    def __post_init__(self) -> None:
        for name, default in _list_defaults().items():
            value, is_pair = getattr(self, name), name in STEP_PRIORS
            if is_pair and hasattr(value, "items"):
                value = {
                    _normalize_key(key): _parse_numbers(f"{name}[{key!r}]", shapes, is_pair)
                    for key, shapes in value.items()
                }
            elif value is not None or default is not None:
                value = _parse_numbers(name, value, is_pair)
            object.__setattr__(self, name, value)

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{html.escape(str(getattr(self, name)))}</td>"
            f"<td>{'default' if getattr(self, name) == default else ''}</td></tr>"
            for name, default in _list_defaults().items()
        )
        return f"<b>Priors</b><table>{rows}</table>"


def resolve_prior_shapes(priors: Priors, q: QMatrix) -> Floats:
    """Return the (S, 3, 2) shapes of each step's `STEP_PRIORS`."""
    shapes = np.empty((len(q.required), len(STEP_PRIORS), 2))
    for index, name in enumerate(STEP_PRIORS):
        value = getattr(priors, name)
        is_by_step = isinstance(value, Mapping)
        shapes[:, index] = assign_to_steps(q, value, UNIFORM, f"The {name} prior") if is_by_step else value
    return shapes


def _list_defaults() -> dict[str, Any]:
    return {entry.name: entry.default for entry in fields(Priors)}


def _normalize_key(key: object) -> str | tuple[str, int]:
    if not isinstance(key, tuple):
        return str(key)
    if len(key) != 2 or not isinstance(key[1], Integral):
        raise InputError(f"Priors has the key {key!r}, but requires an item or a pair such as ('I15', 2).")
    return str(key[0]), int(key[1])


def _parse_numbers(name: str, value: Any, is_pair: bool) -> Shapes | float:
    numbers = list(value) if isinstance(value, tuple | list | np.ndarray) else [value]
    is_positive = all(isinstance(number, Real) and 0 < float(number) < math.inf for number in numbers)
    if not is_positive or len(numbers) != 1 + is_pair:
        expected = "two positive numbers, such as (2, 10)" if is_pair else "one positive number"
        by_item = " Only slip, guess and group can differ by item." if isinstance(value, Mapping) else ""
        raise InputError(f"Priors has {name}={value!r}, but requires {expected}.{by_item}")
    return (float(numbers[0]), float(numbers[1])) if is_pair else float(numbers[0])
