"""Comparing fits."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from bayescdm.comparison.agreement import tabulate_agreement
from bayescdm.comparison.ranking import rank_fits
from bayescdm.reporting import plots
from bayescdm.reporting.verdict_tables import attach_verdict
from bayescdm.results.fit import Fit, get_named_estimates

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def compare(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Rank posteriors, or modes, of the same responses. Their Q-matrices may differ.

    Parameters
    ----------
    fits : dict of str to Fit
        Fits of the same responses, by name.

    Returns
    -------
    DataFrame
        A row per name, best first. ``attrs["verdict"]`` says whether the first is clearly best. Posteriors
        are ranked by ``elpd_loo``, with ``elpd_diff`` from the best and its standard error ``dse``, the
        stacking ``weight``, ``waic`` and ``dic`` as deviances, and the effective parameters of each. Modes
        are ranked by ``aic``, with ``loglik`` and ``bic``.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> data = cdm.datasets.ecpe()
    >>> fits = {"DINA": cdm.DINA(data).find_mode(), "G-DINA": cdm.GDINA(data).find_mode()}
    >>> cdm.compare(fits).index[0]
    'G-DINA'
    """
    ranking = rank_fits(get_named_estimates(fits))
    return attach_verdict(ranking.table, verdict=ranking.verdict)


def agreement(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Measure how far fits agree on the persons' classifications.

    Parameters
    ----------
    fits : dict of str to Fit
        Fits of the same responses, by name.

    Returns
    -------
    DataFrame
        A row per pair of fits: the proportions of equal ``attribute`` decisions and of equal whole
        profiles. A decision is a probability or a mean degree of mastery, thresholded at one half. It
        is shown as a matrix for each column.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> data = cdm.datasets.ecpe()
    >>> fits = {"DINA": cdm.DINA(data).find_mode(), "G-DINA": cdm.GDINA(data).find_mode()}
    >>> cdm.agreement(fits).shape
    (1, 2)
    """
    return tabulate_agreement(get_named_estimates(fits))


def plot_comparison(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Figure":
    """Plot each model's distance from the best.

    Parameters
    ----------
    table : DataFrame
        The result of `compare`.
    ax : Axes, optional
        The axes to draw in. By default, those of a new figure.

    Returns
    -------
    Figure
        The plot.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> data = cdm.datasets.ecpe()
    >>> fits = {"DINA": cdm.DINA(data).find_mode(), "G-DINA": cdm.GDINA(data).find_mode()}
    >>> figure = cdm.plot_comparison(cdm.compare(fits))
    """
    return plots.comparison.plot_ranking(table, ax=ax)
