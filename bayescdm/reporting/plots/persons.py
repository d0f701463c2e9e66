"""Plots of persons: one profile, or a whole class."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescdm.reporting.plots import canvas
from bayescdm.reporting.terms import MasteryTerms
from bayescdm.scoring.verdicts import DEFAULT_CERTAINTY
from bayescdm.text import format_count

_MAX_LABELLED_PERSONS = 60
_MAX_BINS = 500
_WITHHELD_LABELS = {"untested": "not tested", "unmeasured": "not measured", "indirect": "no direct evidence"}


@canvas.apply_style
def plot_person(mastery: pd.DataFrame, terms: MasteryTerms, *, ax: Axes | None = None) -> Figure:
    """Plot one person's rows of the verdict table."""
    figure, [panel] = canvas.create_labelled_panels(
        f"Person {mastery.index[0][0]}", mastery.index.get_level_values(1), ax, min_height=1.5
    )
    axes, is_shown = panel.axes, (mastery["withheld"] == "").to_numpy()
    canvas.draw_intervals(axes, panel.y[is_shown], mastery[is_shown], markersize=6)
    texts = (
        mastery["estimate"].map(terms.format_score).where(is_shown, mastery["withheld"].map(_WITHHELD_LABELS))
    )
    canvas.draw_row_texts(axes, panel.y, list(texts))
    canvas.set_unit_axis(axes, terms.score_axis)
    if terms.is_probability:
        axes.axvspan(
            1 - DEFAULT_CERTAINTY,
            DEFAULT_CERTAINTY,
            color=canvas.GRID_COLOR,
            alpha=0.6,
            linewidth=0,
            label="not enough evidence",
        )
    return figure


@canvas.apply_style
def plot_persons(mastery: pd.DataFrame, terms: MasteryTerms, *, ax: Axes | None = None) -> Figure:
    """Plot a heat map of persons by attributes, highest first. Very many persons are averaged in bins."""
    ordered = mastery.iloc[np.argsort(-mastery.mean(axis=1).to_numpy(), kind="stable")]
    is_labelled, (n_persons, n_attributes) = len(ordered) <= _MAX_LABELLED_PERSONS, ordered.shape
    cells = ordered.groupby(np.arange(n_persons) * min(n_persons, _MAX_BINS) // n_persons).mean().to_numpy()
    names = [canvas.wrap_label(name, 24, 3) for name in ordered.columns]
    labels = [canvas.wrap_label(name, 24, 2) for name in ordered.index] if is_labelled else [str(n_persons)]
    width = max(canvas.PANEL_WIDTH, 1.2 + canvas.measure_width(labels) + 0.45 * n_attributes)
    width = ax.bbox.width / ax.figure.dpi if ax else width
    is_rotated = canvas.measure_width(names) * n_attributes > width - 0.9 - canvas.measure_width(labels)
    height = (
        max(1.2, 1.1 * canvas.ROW_HEIGHT * float(canvas.compute_row_heights(labels).max()) * n_persons)
        if is_labelled
        else 3.6
    )
    title = f"Mastery of {format_count(n_persons, 'person')}, strongest first"
    figure, axes = canvas.create_axes(
        title, 0.8 + height + (canvas.measure_width(names) if is_rotated else 0), ax, width
    )
    extent = (-0.5, n_attributes - 0.5, n_persons + 0.5, 0.5)
    image = axes.imshow(cells, "Blues", aspect="auto", interpolation="nearest", vmin=0, vmax=1, extent=extent)
    figure.colorbar(image, ax=axes, label=terms.score_scale, aspect=8 * height)
    axes.set_xticks(range(n_attributes), names, rotation=90 if is_rotated else 0)
    axes.tick_params(labeltop=True, labelbottom=False)
    canvas.remove_frame(axes)
    if np.isnan(cells).any():
        axes.set(facecolor=canvas.HIGHLIGHT_COLOR, xlabel="Yellow: no direct evidence")
    axes.set_ylabel("Person" if is_labelled else "Rank")
    if is_labelled:
        axes.set_yticks(range(1, n_persons + 1), labels)
        for (row, column), value in np.ndenumerate(cells):
            text, color = terms.format_score(value), "white" if value > 0.6 else canvas.TEXT_COLOR
            axes.text(
                column,
                row + 1,
                text,
                ha="center",
                va="center",
                size=canvas.scale_font(7.5),
                color=color,
                in_layout=False,
            )
    return figure
