"""Plots of the population: base rates, profiles, and the distribution of partial mastery."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayescdm import tables
from bayescdm.arrays import Floats, Ints
from bayescdm.errors import InputError
from bayescdm.reporting.formatting import format_number, format_numbers, format_percent
from bayescdm.reporting.plots import canvas
from bayescdm.reporting.terms import get_terms, require_partial_mastery
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.structural.copula import compute_sds

_BIN_EDGES = np.linspace(0, 1, 11)


@canvas.apply_style
def plot_base_rates(estimates: Estimates, *, ax: Axes | None = None) -> Figure:
    """Plot each attribute's population mean."""
    table, terms = tables.tabulate_base_rates(estimates), get_terms(estimates.model)
    figure, [panel] = canvas.create_labelled_panels(terms.rate_title, table.index, ax, min_height=1.5)
    canvas.draw_intervals(panel.axes, panel.y, table)
    canvas.draw_row_texts(panel.axes, panel.y, format_numbers(table["estimate"]))
    canvas.set_unit_axis(panel.axes, f"{terms.rate_axis}, with {tables.INTERVAL_PROB:.0%} interval")
    return figure


@canvas.apply_style
def plot_profiles(estimates: Estimates, max_count: int = 10, *, ax: Axes | None = None) -> Figure:
    """Plot the commonest profiles: the attributes of each, beside its proportion."""
    table = tables.tabulate_proportions(estimates).nlargest(max_count, "estimate")
    levels = estimates.model.q.levels
    attributes = levels.names
    names = [canvas.wrap_label(name, 24, 2 if len(attributes) <= 12 else 1) for name in attributes]
    height = 0.8 + 1.2 * canvas.ROW_HEIGHT * len(table) + max(canvas.measure_width(names), 0.3)
    grid_width = min(0.25 * len(attributes), 2.8)
    figure, [[grid, bars]] = canvas.create_grid(
        "The commonest profiles", height, ax, width_ratios=[grid_width, 3.8 - grid_width]
    )
    for axes in grid, bars:
        axes.set(ylim=(len(table) - 0.5, -0.5), yticks=[])
    digits = levels.compute_levels(levels.parse_profiles(table.index))
    (_draw_levels if levels.chains else _draw_mastery)(grid, digits)
    grid.set_xticks(range(len(names)), names, rotation=90, fontsize=canvas.scale_font(8), linespacing=0.95)
    grid.set_xlim(-0.5, len(names) - 0.5)
    canvas.remove_frame(grid)
    y = np.arange(len(table), dtype=float)
    bars.barh(y, table["estimate"], 0.7, color=canvas.SKY)
    canvas.draw_intervals(bars, y, table, canvas.TEXT_COLOR, marker="none")
    canvas.draw_row_texts(bars, y, [format_percent(proportion) for proportion in table["estimate"]])
    canvas.set_row_labels(bars, [], [])
    bars.locator_params(axis="x", nbins=3)
    bars.xaxis.set_major_formatter(lambda proportion, _: f"{100 * proportion:g}%")
    bars.set_xlabel("Share of persons")

    return figure


def _draw_mastery(axes: Axes, digits: Ints) -> None:
    for label, digit, fill_color in ("mastered", 1, canvas.TEXT_COLOR), ("not mastered", 0, "white"):
        row, column = np.nonzero(digits == digit)
        axes.plot(column, row, "o", color=canvas.GREY, markerfacecolor=fill_color, markersize=7, label=label)


def _draw_levels(axes: Axes, digits: Ints) -> None:
    for (row, column), level in np.ndenumerate(digits):
        style = {"color": canvas.TEXT_COLOR, "weight": "bold"} if level else {"color": canvas.GREY}
        axes.text(column, row, str(level), style, ha="center", va="center", size=canvas.scale_font(8.5))
    axes.set_ylabel("Level")


def compute_mastery_histogram(estimates: Estimates) -> Floats:
    """Compute the (..., K, 10) population proportion in each tenth of mastery, averaged over the draws."""
    mu, sd = estimates.values["mu"], compute_sds(estimates.values)
    cdf = special.ndtr((special.ndtri(_BIN_EDGES) - mu[..., None]) / sd[..., None])
    return np.asarray(np.diff(cdf.mean(axis=0)))


@canvas.apply_style
def plot_mastery(estimates: Estimates, *, ax: Axes | None = None) -> Figure:
    """Plot a histogram for each attribute, since the density may be infinite at 0 and 1."""
    model = require_partial_mastery(estimates.model, "A distribution of mastery")
    proportions, row_height = compute_mastery_histogram(estimates), 3.4
    labels = list(model.q.attributes)
    if occasions := model.data.occasions:
        labels = [f"{attribute} ({occasion})" for attribute in labels for occasion in occasions.labels]
        proportions = proportions.swapaxes(0, 1).reshape(len(labels), -1)
    figure, [panel] = canvas.create_labelled_panels(
        "How mastery is spread, in % of persons", labels, ax, min_height=row_height
    )
    for baseline, row in zip(panel.y + 0.45 * row_height, proportions, strict=True):
        bar_heights = 0.65 * row_height * row / proportions.max()
        panel.axes.bar(_BIN_EDGES[:-1] + 0.05, -bar_heights, 0.092, baseline, color=canvas.BLUE)
        for center, bar_height, proportion in zip(_BIN_EDGES + 0.05, bar_heights, row, strict=False):
            panel.axes.text(
                center,
                baseline - bar_height - 0.1,
                f"{100 * proportion:.0f}",
                ha="center",
                fontsize=canvas.scale_font(7.5),
            )
    canvas.set_unit_axis(panel.axes, "Degree of mastery")
    panel.axes.grid(False)
    return figure


@canvas.apply_style
def plot_correlations(model: Model, pairs: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot the table of correlations as a lower triangle."""
    attributes = model.q.attributes
    if pairs.empty:
        raise InputError("Correlations require two attributes, and this model has one.")
    labels = [canvas.wrap_label(f"{name} ({index})", 20, 2) for index, name in enumerate(attributes, 1)]
    size = len(labels)
    figure, axes = canvas.create_axes(get_terms(model).correlation_title, 0.7 + 0.32 * max(size, 5), ax)
    edges, lower_triangle = np.arange(size + 1) - 0.5, np.full((size, size), np.nan)
    rows, columns = (
        pd.Index(attributes).get_indexer(pd.Index(pairs[key])) for key in ("other_attribute", "attribute")
    )
    lower_triangle[rows, columns] = pairs["estimate"]
    axes.pcolormesh(
        edges, edges, lower_triangle, cmap="RdBu", vmin=-1, vmax=1, edgecolors="white", linewidth=1
    )
    font = {"ha": "center", "va": "center", "fontsize": canvas.scale_font(8.5 if size <= 7 else 6.5)}
    for row, column in np.argwhere(np.isfinite(lower_triangle)).tolist():
        value = lower_triangle[row, column]
        text = format_number(value, 2 if size <= 12 else 1).replace("0.", ".")
        axes.text(column, row, text, font, color="white" if abs(value) > 0.6 else canvas.TEXT_COLOR)
    for index in range(size):
        axes.text(index, index, f"({index + 1})", font, color=canvas.GREY)
    axes.set(xticks=[], ylim=(size - 0.5, -0.5))
    axes.set_yticks(range(size), labels)
    canvas.remove_frame(axes)
    return figure
