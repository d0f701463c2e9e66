"""Parameter metadata, from which tables, diagnostics and saved files are derived."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Floats

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

type Tensor = TensorVariable  # evaluated lazily, so that only building a PyMC model imports PyTensor
type Factories = Mapping[str, Callable[[], Tensor]]  # by the name of the PyMC variable that each creates
type Values = Mapping[str, Floats]
type Coords = Mapping[str, Sequence[str]]
type Bounds = tuple[float, float]

UNIT_INTERVAL, POSITIVE, UNBOUNDED = (0.0, 1.0), (0.0, np.inf), (-np.inf, np.inf)
# A rarer profile or rule is visited too seldom for its effective sample size to be informative.
MIN_MONITORED_PROPORTION = 0.01


def monitor_all(mean: Floats) -> Bools:
    """Select every entry of a parameter."""
    return np.ones(mean.shape, bool)


def monitor_common(mean: Floats) -> Bools:
    """Select the entries whose posterior ``mean`` is at least ``MIN_MONITORED_PROPORTION``."""
    return mean >= MIN_MONITORED_PROPORTION


def monitor_upper_triangle(mean: Floats, offset: int = 1) -> Bools:
    """Select the entries of symmetric matrices from the diagonal at ``offset`` on."""
    return np.triu(np.ones(mean.shape, bool), offset)


@dataclass(frozen=True)
class ParameterSpec:
    """The metadata of one model parameter.

    Attributes
    ----------
    name, dims
        The name, and the dimensions after chain and draw.
    bounds
        The range of each entry.
    estimator
        The point estimator: the mean, or the median for a heavy-tailed posterior.
    monitor
        Maps the posterior mean to a mask of the entries on which convergence is assessed.
    is_derived
        Whether the part's ``derive_values`` computes it, so that samplers need not store it.
    is_internal
        Whether it only encodes other quantities, so that no table, diagnostic or ``idata`` shows it.
    formula
        Computes a vector from one set of the part's other values, if samplers store it although it follows
        from them.
    """

    name: str
    dims: tuple[str, ...] = ()
    bounds: Bounds = UNIT_INTERVAL
    estimator: Callable[..., Any] = np.mean
    monitor: Callable[[Floats], Bools] = monitor_all
    is_derived: bool = False
    is_internal: bool = False
    formula: Callable[[Values], Floats] | None = None

    def label_entries(self, coords: Coords) -> list[str]:
        """Return a label for each entry, such as ``guess[E1]``."""
        entries = itertools.product(*(coords[dim] for dim in self.dims))
        return [f"{self.name}[{', '.join(entry)}]" if entry else self.name for entry in entries]

    def flatten_draws(self, values: Values) -> Floats:
        """Return this parameter's draws as (draws, entries)."""
        return values[self.name].reshape(len(values[self.name]), -1)


class Quantity(NamedTuple):
    """Rows of ``Fit.distribution``: a function of the parameters, labelled by attribute."""

    name: str
    compute: Callable[[Values], Floats]  # returns (draws, rows)
    bounds: Bounds
    estimator: Callable[..., Any]
    attribute: Sequence[str]
    other_attribute: Sequence[str] | str = ""
