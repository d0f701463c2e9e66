"""Plots of the steps: guess and slip, every group's probability, and the response surface."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescdm import tables
from bayescdm.arrays import Floats, Ints
from bayescdm.errors import InputError
from bayescdm.reporting.plots import canvas
from bayescdm.reporting.terms import find_weak_steps, list_required_attributes, require_partial_mastery
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

HEADING_PADDING = 0.4  # rows
_HEADING_COLOR = "#f1f3f5"
# The color and marker of a latent group, by how many of the step's attributes it has.
_GROUP_STYLES = {"none": (canvas.ORANGE, "o"), "some": (canvas.GREY, "D"), "all": (canvas.BLUE, "s")}
_AXIS_LABEL = f"Probability of passing, with {tables.INTERVAL_PROB:.0%} interval"


@canvas.apply_style
def plot_items(rows: pd.DataFrame, single_panel: bool = False, *, ax: Axes | None = None) -> Figure:
    """Plot guess and 1 - slip, for rows of the item table that are indexed by step label."""
    columns = ["estimate", "lower", "upper"]
    guess = rows[["guess", "guess_lower", "guess_upper"]].set_axis(columns, axis=1)
    upper = 1 - rows[["slip", "slip_upper", "slip_lower"]].set_axis(columns, axis=1)
    is_weak = find_weak_steps(rows).to_numpy()
    figure, panels = canvas.create_labelled_panels(
        "Guess and slip", rows.index, ax, single_panel=single_panel
    )
    for panel in panels:
        axes, y = panel.axes, panel.y
        low, high = guess.iloc[panel.rows], upper.iloc[panel.rows]
        axes.hlines(y, low["estimate"], high["estimate"], canvas.GRID_COLOR, linewidth=5, zorder=1)
        canvas.draw_intervals(axes, y, low, canvas.ORANGE, label="guess")
        canvas.draw_intervals(axes, y, high, canvas.BLUE, marker="s", label="1 \N{MINUS SIGN} slip")
        for center, height in np.column_stack([y, panel.heights])[is_weak[panel.rows]]:
            axes.axhspan(
                center - 0.46 * height,
                center + 0.46 * height,
                color=canvas.HIGHLIGHT_COLOR,
                linewidth=0,
                zorder=0,
                label="weak",
            )
        canvas.set_unit_axis(axes, _AXIS_LABEL)
    return figure


@canvas.apply_style
def plot_probabilities(
    estimates: Estimates, steps: Ints, single_panel: bool = False, *, ax: Axes | None = None
) -> Figure:
    """Plot every latent group of these ``steps``, under a heading that names the required attributes."""
    model, table = estimates.model, tables.tabulate_probabilities(estimates)
    groups = model.measurement.latent_groups
    canvas.require_rows(int(groups.sizes[steps].sum()))
    headings = [
        canvas.wrap_label(
            f"{model.q.step_labels[step]} ({', '.join(list_required_attributes(model, step))})", 52
        )
        for step in steps
    ]
    heights = canvas.compute_row_heights(headings) + HEADING_PADDING
    figure, panels = canvas.create_panels(
        "Passing, by attributes mastered", heights + groups.sizes[steps], single_panel, ax
    )
    table["mastered"] = np.where(
        groups.is_intermediate, "some", np.where(groups.attribute_matrix.any(axis=1), "all", "none")
    )
    for panel in panels:
        axes, y = panel.axes, list[float]()
        for index, top in enumerate(panel.y - panel.heights / 2, panel.rows.start):
            axes.axhspan(top + 0.3, top + heights[index], color=_HEADING_COLOR, linewidth=0, zorder=1)
            axes.text(
                0,
                top + 0.2 + heights[index] / 2,
                headings[index],
                va="center",
                fontsize=canvas.scale_font(8),
                in_layout=False,
            )
            y += list(top + heights[index] + 0.5 + np.arange(groups.sizes[steps[index]]))
        rows = pd.concat(table[groups.step_index == step] for step in steps[panel.rows])
        canvas.set_row_labels(axes, y, rows["group"])
        for name, (color, marker) in _GROUP_STYLES.items():
            mask = (rows["mastered"] == name).to_numpy()
            canvas.draw_intervals(
                axes, np.array(y)[mask], rows[mask], color, marker, label=f"{name} mastered"
            )
        canvas.set_unit_axis(axes, _AXIS_LABEL)
    return figure


@canvas.apply_style
def plot_surface(
    estimates: Estimates, step: int, attributes: Sequence[str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Plot a step's probability over one or two of its attributes, with any others fully mastered."""
    model = require_partial_mastery(estimates.model, "A response surface")
    required, label = list_required_attributes(model, step), model.q.step_labels[step]
    selected = required[:2] if attributes is None else list(attributes)
    if not (set(selected) <= set(required) and len(set(selected)) == len(selected) in (1, 2)):
        raise InputError(
            f"attributes is {selected!r}. Name one or two that {label} requires: {format_list(required)}."
        )
    degrees = np.linspace(0, 1, 41)
    mastery = np.ones((len(degrees) ** len(selected), len(model.q.attributes)))
    for name, grid in zip(selected, np.meshgrid(*[degrees] * len(selected)), strict=True):
        mastery[:, model.q.attributes.index(name)] = grid.ravel()

    def compute_surface(probability: Floats) -> Floats:
        return np.asarray(model.measurement.compute_person_probability(probability, mastery)[:, step])

    title = f"Probability of passing {label}"
    if others := [name for name in required if name not in selected]:
        title += f", with {format_list(others)} fully mastered"
    figure, axes = canvas.create_axes(title, 3.7, ax)
    estimate = compute_surface(estimates.point_estimate["probability"])
    if len(selected) == 1:
        interval = tables.summarize_quantity(
            estimates, lambda values: np.array([*map(compute_surface, values["probability"])])
        )
        axes.fill_between(
            degrees, interval["lower"], interval["upper"], color=canvas.BLUE, alpha=0.2, linewidth=0
        )
        axes.plot(degrees, estimate, color=canvas.BLUE)
        axes.set_ylabel(_AXIS_LABEL)
        axes.grid(color=canvas.GRID_COLOR)
    else:
        contours = axes.contourf(
            degrees, degrees, estimate.reshape(len(degrees), -1), 8, cmap="Blues", vmin=0, vmax=1.5
        )
        axes.clabel(
            axes.contour(contours, colors=canvas.TEXT_COLOR, linewidths=0.6), fontsize=canvas.scale_font(8)
        )
        axes.set_ylabel(canvas.wrap_label(f"Mastery of {selected[1]}", 42))
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=canvas.wrap_label(f"Mastery of {selected[0]}", 48))
    return figure
