"""The results of assembling a form, and of simulating an adaptive test."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, ClassVar, Self, override

import pandas as pd

from bayescdm.bank.simulation import SimulatedTests
from bayescdm.display import ReadableSeries, ReadableTable
from bayescdm.reporting import plots
from bayescdm.reporting.formatting import wrap_text
from bayescdm.text import format_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Form:
    """A fixed test from `Fit.assemble`. It can be passed wherever a list of items can.

    Attributes
    ----------
    items : list of str
        The items, in the order of the Q-matrix.
    reliability : DataFrame
        What ``fit.reliability(items=items)`` gives.

    Examples
    --------
    >>> form = fit.assemble(n_items=2)
    >>> len(form.items), list(form.accuracy.index)
    (2, ['morphosyntactic', 'cohesive', 'lexical'])
    """

    items: list[str]
    reliability: pd.DataFrame

    @property
    def accuracy(self) -> pd.Series:
        """The expected classification accuracy, by attribute."""
        return ReadableSeries(self.reliability["accuracy"].drop("profile", errors="ignore"))

    def __iter__(self) -> Iterator[str]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def _format_heading(self) -> str:
        return f"Form of {format_count(len(self.items), 'item')}: {', '.join(self.items)}"

    def __repr__(self) -> str:
        return f"{wrap_text(self._format_heading())}\n\n{self.reliability!r}"

    def _repr_html_(self) -> str:
        heading = f'<p class="tex2jax_ignore mathjax_ignore">{escape(self._format_heading())}</p>'
        return heading + (ReadableTable(self.reliability)._repr_html_() or "")


class AdaptiveSimulation(ReadableTable):
    """A DataFrame with a row per person, from `Fit.simulate_adaptive_test`, and its summaries.

    A table that is derived from it is a plain DataFrame.

    Examples
    --------
    >>> result = fit.simulate_adaptive_test(max_items=2, random_seed=1)
    >>> result.accuracy.index.tolist()
    [('adaptive', 1), ('adaptive', 2), ('fixed', 1), ('fixed', 2)]
    """

    _metadata: ClassVar[list[str]] = ["_tests"]
    _tests: SimulatedTests

    @classmethod
    def _from_tests(cls, tests: SimulatedTests) -> Self:
        table = cls(tests.tabulate_persons())
        table._tests = tests
        return table

    @property
    def accuracy(self) -> pd.DataFrame:
        """By ``test`` (adaptive or fixed) and ``max_items``: ``mean_items``, and each accuracy."""
        return ReadableTable(self._tests.accuracy.copy())

    @property
    def exposure(self) -> pd.Series:
        """By item, the proportion of the persons who were given it."""
        return ReadableSeries(self._tests.compute_exposure())

    @property
    def fixed_form(self) -> list[str]:
        """The items of the fixed test, in order. Its shorter lengths take the first ones."""
        return self._tests.pool.get_names(self._tests.fixed_items)

    def plot_accuracy(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot accuracy against the mean length, for the adaptive test and the fixed form.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.simulate_adaptive_test(max_items=2, random_seed=1).plot_accuracy()
        """
        return plots.information.plot_accuracy(self._tests.accuracy, ax=ax)

    @override
    def _get_caption(self) -> str:
        exposure = self.exposure
        return wrap_text(
            f"The tests have {exposure.sum():.1f} items on average, and use {(exposure > 0).sum():,} of "
            f"{len(exposure):,}. The highest exposure is {exposure.max():.2f}. See .accuracy and .exposure."
        )
