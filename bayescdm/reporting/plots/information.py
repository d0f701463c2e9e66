"""Plots of item information, standard errors, and the accuracy of adaptive tests."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayescdm.reporting.formatting import format_number
from bayescdm.reporting.plots import canvas

_MAX_LABELLED_COLUMNS = 9  # narrower cells have no room for a number
_MAX_TICK_CHARACTERS = 40  # of all column labels side by side; longer ones are rotated
_LINE_STYLES = ("-", "--", ":")
_MAX_STANDARD_ERROR = 1.0  # the whole range of mastery


@canvas.apply_style
def plot_information(
    table: pd.DataFrame, description: str, single_panel: bool = False, *, ax: Axes | None = None
) -> Figure:
    """Plot a heat map of the information table."""
    figure, panels = canvas.create_labelled_panels(
        description, table.index, ax, label_width=18, single_panel=single_panel
    )
    x, largest = np.arange(table.shape[1]), float(table.to_numpy().max()) or 1.0
    labels = [canvas.wrap_label(name, 18, 2) for name in table.columns]
    is_rotated = len(labels) * max(map(len, labels)) > _MAX_TICK_CHARACTERS
    if is_rotated and ax is None:
        figure.set_figheight(figure.get_figheight() + canvas.measure_width(labels))
    for axes, rows, y, heights in panels:
        values = table.iloc[rows].to_numpy()
        edges = np.append(x, len(x)) - 0.5, np.append(0, np.cumsum(heights))
        mesh = axes.pcolormesh(
            *edges, values, cmap="Blues", vmin=0, vmax=largest, edgecolors="white", linewidth=1
        )
        for (row, column), value in np.ndenumerate(values if len(x) <= _MAX_LABELLED_COLUMNS else []):
            color = "white" if value > 0.6 * largest else canvas.TEXT_COLOR
            font = {"ha": "center", "va": "center", "size": canvas.scale_font(7.5), "color": color}
            axes.text(column, float(y[row]), format_number(value), font, in_layout=False)
        axes.axvline(0.5, color="white", linewidth=5)
        axes.set_xticks(x, labels, rotation=90 * is_rotated)
        axes.tick_params(labeltop=True, labelbottom=False)
        axes.grid(False)
        canvas.remove_frame(axes)
    if len(x) > _MAX_LABELLED_COLUMNS:
        figure.colorbar(mesh, cax=panels[-1].axes.inset_axes((1.03, 0, 0.04, 1)))
    return figure


@canvas.apply_style
def plot_curves(curves: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot each attribute's standard error against its degree of mastery."""
    attributes = curves.index.unique("attribute")
    figure, axes = canvas.create_axes("Standard error by degree of mastery", 2.8 + 0.15 * len(attributes), ax)
    styles = cycle((color, line) for line in _LINE_STYLES for color in canvas.COLORS)
    for attribute, marker, (color, line) in zip(attributes, cycle(canvas.MARKERS), styles, strict=False):
        errors = curves["standard_error"].xs(attribute)
        suffix = "" if errors.min() < _MAX_STANDARD_ERROR else f" (above {_MAX_STANDARD_ERROR:g})"
        label = " " + canvas.wrap_label(attribute, 26, 2) + suffix  # a leading underscore would hide it
        axes.plot(errors, color=color, linestyle=line, marker=marker, markevery=5, label=label)
    canvas.set_unit_axis(axes, "Degree of mastery")
    axes.set(
        ylim=(0, min(1.1 * curves["standard_error"].max(), _MAX_STANDARD_ERROR)), ylabel="Standard error"
    )
    axes.grid(color=canvas.GRID_COLOR)
    canvas.add_legend(figure, 2, ax)
    return figure


@canvas.apply_style
def plot_accuracy(accuracy: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot the profile's accuracy and the attributes' mean accuracy against the mean length."""
    figure, axes = canvas.create_axes("Accuracy by test length", 3.4, ax)
    for test, color, marker in ("adaptive", canvas.BLUE, "o"), ("fixed", canvas.ORANGE, "s"):
        length, profile, *attributes = accuracy.xs(test).to_numpy().T
        axes.plot(length, np.mean(attributes, axis=0), "--", color=color, label=f"{test}: mean attribute")
        axes.plot(length, profile, color=color, marker=marker, markersize=3, label=f"{test}: whole profile")
    axes.set(xlabel="Mean number of items", ylabel="Proportion classified correctly", ylim=(None, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(color=canvas.GRID_COLOR)
    canvas.add_legend(figure, 2, ax)
    return figure
