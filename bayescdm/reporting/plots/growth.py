"""Plots of change between occasions."""

import math
from itertools import chain, cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescdm.data.limits import require_at_most
from bayescdm.reporting.formatting import format_percent
from bayescdm.reporting.plots import canvas
from bayescdm.reporting.plots.subgroups import create_grouped_rows
from bayescdm.reporting.terms import MasteryTerms
from bayescdm.tables import INTERVAL_PROB

MAX_LEVELS = len(canvas.COLORS)

_PANEL_HEIGHT = 1.25  # inches
_MAX_TICK_WIDTH = 1.5  # inches of labels that fit side by side below a panel
_KIND_HEADINGS = {"learning": "Non-masters who gained it", "forgetting": "Masters who lost it"}


@canvas.apply_style
def plot_growth(rates: pd.DataFrame, column: str, terms: MasteryTerms, *, ax: Axes | None = None) -> Figure:
    """Plot the columns ``occasion``, ``attribute`` and any ``level`` of a table of base rates."""
    rates = rates if column else rates.assign(level="")
    levels, attributes = rates["level"].unique(), rates["attribute"].unique()
    require_at_most(len(levels), MAX_LEVELS, "levels to plot", "See growth(by=), or merge levels.")
    occasions = [canvas.wrap_label(label, 14, 1) for label in rates["occasion"].unique()]
    n_columns = min(len(attributes), 2)
    n_rows = math.ceil(len(attributes) / n_columns)
    is_rotated = len(occasions) * canvas.measure_width(occasions) > _MAX_TICK_WIDTH * (3 - n_columns)
    height = (
        0.7 + n_rows * (_PANEL_HEIGHT + is_rotated * canvas.measure_width(occasions)) + 0.25 * bool(column)
    )
    title = f"{terms.rate_title} over time{f' by {column}' if column else ''}, {INTERVAL_PROB:.0%} intervals"
    figure, grid = canvas.create_grid(title, height, ax, n_rows=n_rows, width_ratios=[1] * n_columns)
    panels, offsets = list(chain.from_iterable(grid)), (np.arange(len(levels)) - (len(levels) - 1) / 2) * 0.05
    for axes in panels[len(attributes) :]:
        axes.remove()
    for axes, (attribute, rows) in zip(panels, rates.groupby("attribute", sort=False), strict=False):
        styles = zip(offsets, cycle(canvas.COLORS), cycle(canvas.MARKERS))
        for (level, line), (offset, color, marker) in zip(
            rows.groupby("level", sort=False), styles, strict=True
        ):
            x = np.arange(len(occasions)) + offset
            label = canvas.wrap_label(level, 24, 1) if column else None
            axes.vlines(x, line["lower"], line["upper"], color=color, linewidth=1.2)
            axes.plot(
                x, line["estimate"], color=color, marker=marker, markersize=3.5, linewidth=1.2, label=label
            )
        axes.set_title(canvas.wrap_label(attribute, 24, 2), fontsize=canvas.scale_font(8.5))
        axes.set_xticks(range(len(occasions)), occasions, rotation=90 * is_rotated)
        axes.set(xlim=(-0.3, len(occasions) - 0.7), ylim=(0, 1), yticks=[0, 0.5, 1])
        axes.grid(axis="y", color=canvas.GRID_COLOR)
    return figure


@canvas.apply_style
def plot_transitions(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot a table of transitions."""
    headings = [
        f"{_KIND_HEADINGS[kind]}, {start} to {stop}"
        for kind, start, stop in table[["kind", "from_occasion", "to_occasion"]].itertuples(index=False)
    ]
    texts = list(map(format_percent, table["estimate"]))
    figure, axes = create_grouped_rows(
        "Learning and forgetting", table, headings, table["attribute"], texts, ax
    )
    canvas.set_unit_axis(axes, f"Proportion, with {INTERVAL_PROB:.0%} interval")
    return figure
