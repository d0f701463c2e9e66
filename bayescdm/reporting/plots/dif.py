"""The plot of differential item functioning."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescdm.reporting.formatting import format_numbers
from bayescdm.reporting.plots import canvas


@canvas.apply_style
def plot_success_rates(
    rates: pd.DataFrame,
    table: pd.DataFrame,
    title: str,
    single_panel: bool = False,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Plot ``rates`` by step and subgroup, beside the ``effect_size`` in each row of ``table``."""
    figure, panels = canvas.create_labelled_panels(
        title, rates.index, ax, label_width=18, single_panel=single_panel
    )
    for axes, rows, y, heights in panels:
        panel_rates, is_flagged = rates.iloc[rows], table["flagged"].to_numpy()[rows]
        axes.hlines(y, panel_rates.min(axis=1), panel_rates.max(axis=1), canvas.GREY, linewidth=1)
        for index, (level, color) in enumerate(zip(panel_rates, cycle(canvas.COLORS))):
            # Colors repeat after six levels, and then pair with other shapes.
            marker = canvas.MARKERS[(index + index // len(canvas.COLORS)) % len(canvas.MARKERS)]
            axes.plot(panel_rates[level], y, marker, color=color, label=canvas.wrap_label(f" {level}", 18, 2))
        for row in np.flatnonzero(is_flagged):
            edges = y[row] - heights[row] / 2, y[row] + heights[row] / 2
            axes.axhspan(*edges, color=canvas.HIGHLIGHT_COLOR, zorder=0, linewidth=0, label="flagged")
        sizes = format_numbers(table["effect_size"].iloc[rows])
        canvas.draw_row_texts(
            axes, y, [size + " *" * flag for size, flag in zip(sizes, is_flagged.tolist(), strict=True)]
        )
        canvas.set_unit_axis(axes, "Chance of passing at equal mastery\n(right: effect size; * flagged)")
    canvas.add_legend(figure, 3, ax)
    return figure
