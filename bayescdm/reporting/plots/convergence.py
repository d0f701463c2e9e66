"""Convergence plots: R-hat against effective sample size, and trace and rank plots."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from bayescdm.data.limits import require_at_most
from bayescdm.data.normalization import find_closest_name
from bayescdm.errors import InputError
from bayescdm.inference.mcmc.convergence import MAX_RHAT, MIN_ESS, Convergence
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.reporting.parameter_names import ParameterNames
from bayescdm.reporting.plots import canvas

_MAX_POINTS = 1_000
_MAX_DRAWS = 250  # of a chain, in a trace
_MAX_TRACES = 30
_N_BINS = 12


@canvas.apply_style
def plot_convergence(convergence: Convergence, *, ax: Axes | None = None) -> Figure:
    """Plot a point for each parameter, or for the worst of very many."""
    table = convergence.select_worst(_MAX_POINTS)
    ess, is_passed = table[["ess_bulk", "ess_tail"]].min(axis=1), table["passed"]
    suffix = f": the worst {len(table):,} parameters" if len(table) < len(convergence.monitored) else ""
    figure, axes = canvas.create_axes(f"Convergence{suffix}", 3.0, ax)
    axes.plot(
        ess[is_passed],
        table["r_hat"][is_passed],
        "o",
        color=canvas.BLUE,
        alpha=0.5,
        label=f"within limits ({is_passed.sum():,})",
    )
    axes.plot(
        ess[~is_passed],
        table["r_hat"][~is_passed],
        "x",
        color=canvas.RED,
        label=f"outside ({(~is_passed).sum():,})",
    )
    axes.axhline(MAX_RHAT, label="limits", **canvas.REFERENCE_LINE)
    axes.axvline(MIN_ESS, **canvas.REFERENCE_LINE)
    axes.set(xscale="log", xlabel="Effective sample size (the lesser of bulk and tail)", ylabel="R-hat")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 4) if high < 20 * low else (1, 3)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.locator_params(axis="y", nbins=5)
    return figure


@canvas.apply_style
def plot_traces(
    posterior: Draws, parameters: Sequence[str], single_panel: bool = False, *, ax: Axes | None = None
) -> Figure:
    """Plot each parameter's traces, and each chain's rank histogram, which is flat if the chains agree."""
    require_at_most(len(parameters), _MAX_TRACES, "parameters to trace", "Name fewer.")
    draws = {
        name: chains
        for parameter in posterior.iter_parameter_chains()
        for name, chains in zip(parameter.labels, parameter.draws, strict=True)
    }
    names = list(draws)
    for name in parameters:
        if name not in names:
            raise InputError(
                f"There is no parameter {name!r}. Try {find_closest_name(name, names) or names[0]!r}."
            )
    n_chains, n_draws = posterior.n_chains, posterior.n_draws
    draw_indices = np.arange(0, n_draws, math.ceil(n_draws / _MAX_DRAWS))
    width = canvas.PANEL_WIDTH * (1 if single_panel else 1.7)
    figure, grid = canvas.create_grid(
        "Traces and ranks, by chain",
        0.7 + 1.2 * len(parameters),
        ax,
        width=width,
        n_rows=len(parameters),
        width_ratios=[2, 1],
    )
    translate = ParameterNames(posterior).translate_text
    for (trace_axes, rank_axes), name in zip(grid, parameters, strict=True):
        chains, row = draws[name], posterior.convergence.table.iloc[names.index(name)]
        percentiles = pd.Series(chains.ravel()).rank(pct=True).to_numpy().reshape(chains.shape)
        counts = np.array([np.histogram(chain, _N_BINS, (0, 1))[0] for chain in percentiles])
        scale = 0.9 / counts.max()
        baselines, edges = np.arange(1, n_chains + 1), np.linspace(0, 1, _N_BINS + 1)
        for chain, color in enumerate(np.resize(canvas.COLORS, n_chains)):
            trace_axes.plot(
                draw_indices + 1, chains[chain, draw_indices], color=color, linewidth=0.6, alpha=0.85
            )
            rank_axes.stairs(
                baselines[chain] + scale * counts[chain],
                edges,
                baseline=baselines[chain],
                fill=True,
                color=color,
            )
        rank_axes.hlines(
            baselines + scale * n_draws / _N_BINS, 0, 1, canvas.TEXT_COLOR, "dashed", linewidth=0.6
        )
        rank_axes.set_yticks(baselines + 0.4, map(str, range(n_chains)))
        rank_axes.set(xticks=[], xlim=(0, 1))
        canvas.remove_frame(rank_axes)
        rank_axes.set_title(f"R-hat {row['r_hat']:.3f}", loc="right", fontsize="medium")
        title = canvas.wrap_label(translate(name).removeprefix("the "), round(8.5 * width))
        trace_axes.set_title(title, loc="left", fontsize="medium")
        trace_axes.set_xlim(1, n_draws)
        trace_axes.locator_params(nbins=4)
    grid[-1][0].set_xlabel("Draw")
    grid[-1][1].set_xlabel("Rank")
    return figure
