"""Plots of the checks, each drawn from its check's table."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from bayescdm.checks.predictive import MAX_PAIRED_ITEMS, ODDS_RATIO, TOTAL_SCORE
from bayescdm.checks.prior_influence import MAX_SD_RATIO
from bayescdm.checks.q_validation import PVAF_CUTOFF
from bayescdm.checks.result import SIGNIFICANCE_LEVEL
from bayescdm.errors import InputError
from bayescdm.reporting.plots import canvas

_MAX_PAIRS = 12
_MAX_POINTS = 300  # of one kind of parameter
_KIND_NAMES = {"corr": "correlation", "probability": "other chances of passing"}
_REPLICATE_STYLE: dict[str, Any] = {"color": canvas.SKY, "alpha": 0.5, "label": "95% of replicates"}


def _draw_observed(axes: Axes, x: Any, y: Any, p_adjusted: pd.Series, **marker_style: Any) -> None:
    """Draw the observed statistics: crosses where significant, and otherwise dots in ``marker_style``."""
    if (is_consistent := (p_adjusted > SIGNIFICANCE_LEVEL).to_numpy()).any():
        axes.plot(
            x[is_consistent], y[is_consistent], "o", color=canvas.TEXT_COLOR, label="observed", **marker_style
        )
    if (is_flagged := ~is_consistent).any():
        axes.plot(
            x[is_flagged], y[is_flagged], "x", color=canvas.RED, markeredgewidth=1.5, label="beyond chance"
        )


@canvas.apply_style
def plot_total_scores(ppc: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot the proportion with each total score, against the replicates."""
    rows = ppc[ppc["statistic"] == TOTAL_SCORE]
    score = rows["score"].to_numpy(int)
    figure, axes = canvas.create_axes("Total scores", 3.3, ax)
    axes.bar(score, rows["upper"] - rows["lower"], 0.8, rows["lower"], **_REPLICATE_STYLE)
    _draw_observed(axes, score, rows["observed"], rows["p_adjusted"], markersize=3.5)
    axes.set(
        xlabel="Total score",
        ylabel="Share of persons",
        ylim=(0, 1.05 * rows[["observed", "upper"]].to_numpy().max()),
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(lambda proportion, _: f"{100 * proportion:g}%")
    return figure


@canvas.apply_style
def plot_odds_ratios(ppc: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot the pairs of items that lie furthest from the replicates."""
    pairs = ppc[ppc["statistic"] == ODDS_RATIO]
    if pairs.empty:
        raise InputError(
            f"No pair was checked: that requires two items observed together, of at most {MAX_PAIRED_ITEMS}."
        )
    rows = pairs.sort_values("z", key=np.abs, ascending=False).head(_MAX_PAIRS)
    title = (
        f"Odds ratios: the {len(rows)} furthest off of {len(pairs):,}"
        if len(rows) < len(pairs)
        else "Odds ratios"
    )
    figure, [panel] = canvas.create_labelled_panels(title, rows["item"] + " and " + rows["other_item"], ax)
    axes = panel.axes
    axes.barh(panel.y, rows["upper"] - rows["lower"], 0.6, rows["lower"], **_REPLICATE_STYLE)
    _draw_observed(axes, rows["observed"], panel.y, rows["p_adjusted"], markeredgewidth=1.5)
    axes.use_sticky_edges = False
    axes.set(xscale="log", xlabel="Odds ratio")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(
        MaxNLocator(5) if high < 6 * low else LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,))
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return figure


@canvas.apply_style
def plot_mesa(candidates: pd.DataFrame, label: str, *, ax: Axes | None = None) -> Figure:
    """Plot the PVAF of one step's candidate attribute sets."""
    x, pvaf = np.arange(len(candidates)), candidates["pvaf"].to_numpy()
    names, is_best = list(candidates["candidate"]), candidates["best"].to_numpy()
    is_rotated = len(names) * len(names[0]) > 44
    height = 2.5 + (0.07 * len(names[0]) if is_rotated else 0)
    figure, axes = canvas.create_axes(f"Mesa plot of {canvas.wrap_label(label, 60, 2)}", height, ax)
    axes.axhline(PVAF_CUTOFF, label="cutoff", **canvas.REFERENCE_LINE)
    axes.plot(x[~is_best], pvaf[~is_best], "o", color=canvas.GREY)
    axes.plot(x[is_best], pvaf[is_best], "o-", color=canvas.BLUE, label="best of its size")
    for name, (marker, color) in {
        "current": ("s", canvas.TEXT_COLOR),
        "suggested": ("D", canvas.ORANGE),
    }.items():
        if (is_marked := candidates[name].to_numpy()).any():
            axes.plot(
                x[is_marked],
                pvaf[is_marked],
                marker,
                color=color,
                fillstyle="none",
                markersize=10,
                label=name,
            )
    axes.set_xticks(x, names, rotation=90 if is_rotated else 0)
    axes.set(
        xlim=(-0.5, len(x) - 0.5),
        ylim=(-0.05, 1.1),
        xlabel="Attributes required",
        ylabel="Variance accounted for",
    )
    return figure


@canvas.apply_style
def plot_prior_influence(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot each parameter's SD ratio, or the highest of very many, in a row for its kind."""
    kinds = table.dropna(subset="ratio").groupby("kind", sort=False)["ratio"]
    names = [_KIND_NAMES.get(str(kind), str(kind).replace("_", " ")) for kind, _ in kinds]
    figure, [panel] = canvas.create_labelled_panels(
        "What the data leave of the prior's spread", names, ax, min_height=2
    )
    axes = panel.axes
    for center, (_, ratios) in zip(panel.y, kinds, strict=True):
        ratio = ratios.nlargest(_MAX_POINTS).to_numpy()
        # Golden-ratio offsets spread the markers evenly, so that few overlap.
        y = center + (np.arange(len(ratio)) * 0.618 + 0.5) % 1 - 0.5
        is_mostly_prior = ratio > MAX_SD_RATIO
        axes.plot(
            ratio[~is_mostly_prior],
            y[~is_mostly_prior],
            "o",
            color=canvas.BLUE,
            alpha=0.5,
            label="mostly data",
        )
        axes.plot(
            ratio[is_mostly_prior],
            y[is_mostly_prior],
            "x",
            color=canvas.RED,
            markeredgewidth=1.5,
            label="mostly prior",
        )
    axes.axvline(MAX_SD_RATIO, **canvas.REFERENCE_LINE)
    axes.set(xlim=(0, max(1, 1.05 * table["ratio"].max())), xlabel="SD over prior SD")
    return figure
