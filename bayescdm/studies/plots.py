"""The plots of the bundled studies. Import this module on use, so that workers do not load Matplotlib."""

import math

import pandas as pd
from matplotlib.figure import Figure

from bayescdm.reporting.plots import canvas

_N_COLUMNS, _N_BINS = 4, 10  # of the rank histograms


@canvas.apply_style
def plot_against_published(title: str, summary: pd.DataFrame, series_key: str) -> Figure:
    """Plot the estimates against the published values, with a series for each level of ``series_key``."""
    figure = canvas.create_figure(title, 3.9)
    axes = figure.subplots()
    series = summary.groupby(series_key, sort=False)
    for (label, rows), color, marker in zip(series, canvas.COLORS, canvas.MARKERS, strict=False):
        x, y, margin = rows["published"], rows["estimate"], 2 * rows["mc_error"].fillna(0)
        axes.vlines(x, y - margin, y + margin, color, linewidth=0.8, alpha=0.6)
        axes.plot(x, y, marker, color=color, markersize=3.5, label=str(label))
    minimum = summary["published"].min()
    axes.axline((minimum, minimum), slope=1, color=canvas.GREY, linestyle="--", linewidth=1, zorder=1)
    axes.set(xlabel="Published", ylabel="Ours, \N{PLUS-MINUS SIGN} 2 Monte Carlo errors")
    canvas.add_legend(figure, 3)
    return figure


@canvas.apply_style
def plot_rank_histograms(title: str, results: pd.DataFrame, max_rank: int) -> Figure:
    """Plot a histogram of ``rank`` for each ``variable``, with a line at the count under uniformity."""
    ranks_by_variable = results.groupby("variable", sort=False)["rank"]
    n_rows = math.ceil(ranks_by_variable.ngroups / _N_COLUMNS)
    figure = canvas.create_figure(title, 0.5 + 0.95 * n_rows)
    for index, (variable, ranks) in enumerate(ranks_by_variable, 1):
        axes = figure.add_subplot(n_rows, _N_COLUMNS, index)
        axes.hist(ranks, _N_BINS, range=(-0.5, max_rank + 0.5), color=canvas.SKY, rwidth=0.9)
        axes.axhline(len(ranks) / _N_BINS, color=canvas.TEXT_COLOR, linestyle="--", linewidth=0.8)
        axes.set(title=variable, xticks=[0, max_rank], yticks=[])
        axes.spines["left"].set_visible(False)
    return figure
