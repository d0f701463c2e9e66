"""Plots of base rates by level, of their differences, and of coefficients."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescdm.data.limits import require_at_most
from bayescdm.reporting.formatting import format_numbers, format_points
from bayescdm.reporting.plots import canvas
from bayescdm.reporting.terms import MasteryTerms
from bayescdm.tables import INTERVAL_PROB

_INTERVAL = f"{INTERVAL_PROB:.0%} interval"
_HEADING_HEIGHT, _ENTRY_HEIGHT = 1.4, 1.1  # in rows
_MAX_ROWS = 2_000
_MAX_NAMED_CLUSTERS = 30
_N_EXTREMES = 3


def create_grouped_rows(
    title: str,
    table: pd.DataFrame,
    headings: Iterable[str],
    labels: Iterable[str],
    texts: Sequence[str],
    ax: Axes | None,
) -> tuple[Figure, Axes]:
    """Draw a labelled interval for each row of ``table``, under its heading."""
    require_at_most(len(table), _MAX_ROWS, "rows to plot", "Plot one column, or merge its levels.")
    table = table.assign(
        heading=list(headings), label=[canvas.wrap_label(label) for label in labels], text=texts
    )
    groups = [(canvas.wrap_label(name, 36), rows) for name, rows in table.groupby("heading", sort=False)]
    heights = [
        np.append(
            canvas.compute_row_heights([heading], _HEADING_HEIGHT),
            canvas.compute_row_heights(rows["label"].tolist(), _ENTRY_HEIGHT),
        )
        for heading, rows in groups
    ]
    total = float(np.concatenate(heights).sum())
    figure, axes = canvas.create_axes(title, 0.85 + canvas.ROW_HEIGHT * total, ax)
    top, centers = 0.0, []
    for (heading, _), sizes in zip(groups, heights, strict=True):
        y = top + sizes.cumsum() - sizes / 2
        axes.axhspan(top + 0.1, top + sizes[0] - 0.1, color=canvas.GRID_COLOR, linewidth=0, zorder=2.5)
        axes.text(0.02, y[0], heading, transform=axes.get_yaxis_transform(), va="center", weight="bold")
        top += sizes.sum()
        centers.append(y[1:])
    rows, y = pd.concat(rows for _, rows in groups), np.concatenate(centers)
    axes.set_ylim(total + 0.1, -0.1)
    canvas.set_row_labels(axes, y, rows["label"])
    canvas.draw_intervals(axes, y, rows)
    canvas.draw_row_texts(axes, y, rows["text"].tolist())
    return figure, axes


def _label_attributes(table: pd.DataFrame) -> "pd.Series[str]":
    return table["attribute"] + (", " + table["occasion"].astype(str) if "occasion" in table else "")


@canvas.apply_style
def plot_level_rates(
    table: pd.DataFrame, column: str, terms: MasteryTerms, *, ax: Axes | None = None
) -> Figure:
    """Plot a table of base rates that is indexed by level and attribute."""
    levels, attributes = (table.index.get_level_values(name) for name in ("level", "attribute"))
    title, texts = f"{terms.rate_title} by {column}", format_numbers(table["estimate"])
    figure, axes = create_grouped_rows(title, table, attributes, levels, texts, ax)
    canvas.set_unit_axis(axes, f"{terms.rate_axis}, with {_INTERVAL}")
    return figure


@canvas.apply_style
def plot_contrasts(
    table: pd.DataFrame, comparisons: Sequence[str], terms: MasteryTerms, *, ax: Axes | None = None
) -> Figure:
    """Plot a table of contrasts in percentage points. ``comparisons`` describes each row."""
    points, texts = 100 * table[["estimate", "lower", "upper"]], list(map(format_points, table["estimate"]))
    figure, axes = create_grouped_rows(
        f"Differences in {terms.rate}", points, comparisons, _label_attributes(table), texts, ax
    )
    axes.axvline(0, **canvas.REFERENCE_LINE)
    axes.set_xlabel(f"Percentage points, with {_INTERVAL}")
    return figure


@canvas.apply_style
def plot_coefficients(table: pd.DataFrame, scale: str, *, ax: Axes | None = None) -> Figure:
    """Plot a table of coefficients."""
    texts = format_numbers(table["estimate"])
    figure, axes = create_grouped_rows(
        f"Effects on the {scale}", table, table["term"], _label_attributes(table), texts, ax
    )
    axes.axvline(0, **canvas.REFERENCE_LINE)
    axes.set_xlabel(f"Coefficient (numbers per SD), with {_INTERVAL}")
    return figure


@canvas.apply_style
def plot_clusters(
    table: pd.DataFrame, contrasts: pd.DataFrame, title: str, label: str, *, ax: Axes | None = None
) -> Figure:
    """Draw a caterpillar plot of ``table`` for each attribute, colored by the sign of its ``contrasts``.

    Both have the columns ``attribute`` and ``level``. The reference line is where a contrast is 0.
    """
    keys = ["attribute", "level"]
    merged = table.merge(contrasts, on=keys, suffixes=("", "_contrast"))
    groups, is_named = (
        merged.groupby("attribute", sort=False),
        merged["level"].nunique() <= _MAX_NAMED_CLUSTERS,
    )
    figure, grid = canvas.create_grid(
        title, 0.7 + (2.0 if is_named else 1.7) * len(groups), ax, n_rows=len(groups)
    )
    for [axes], (attribute, unsorted) in zip(grid, groups, strict=True):
        rows, width = unsorted.sort_values("estimate"), float(np.clip(150 / len(unsorted), 0.3, 1.4))
        x, is_below, is_above = np.arange(len(rows)), rows["upper_contrast"] < 0, rows["lower_contrast"] > 0
        for name, (mask, color, marker) in {
            "clearly below": (is_below, canvas.RED, "v"),
            "not clearly different": (~is_below & ~is_above, canvas.GREY, "o"),
            "clearly above": (is_above, canvas.BLUE, "^"),
        }.items():
            axes.vlines(x[mask], rows["lower"][mask], rows["upper"][mask], color, linewidth=width, alpha=0.55)
            axes.plot(
                x[mask], rows["estimate"][mask], marker, color=color, markersize=1 + 2 * width, label=name
            )
        axes.axhline((rows["estimate"] - rows["estimate_contrast"]).mean(), **canvas.REFERENCE_LINE)
        names = [canvas.wrap_label(level, 14, 1) for level in rows["level"]]
        axes.set_xticks(
            x[: len(x) * is_named], names[: len(x) * is_named], rotation=90, fontsize=canvas.scale_font(7)
        )
        if not is_named:
            lowest, highest = ", ".join(names[:_N_EXTREMES]), ", ".join(names[: -_N_EXTREMES - 1 : -1])
            extremes = canvas.wrap_label(f"Lowest: {lowest}. Highest: {highest}", 60)
            axes.set_xlabel(extremes, fontsize=canvas.scale_font(7.5))
        axes.set(
            xlim=(-1, len(x)), ylabel=label, ylim=_pad_range(merged["lower"].min(), merged["upper"].max())
        )
        axes.grid(axis="y", color=canvas.GRID_COLOR)
        if ax is None or len(groups) > 1:
            axes.set_title(canvas.wrap_label(attribute, 50), loc="left", fontsize="medium", weight="bold")
    return figure


def _pad_range(low: float, high: float) -> tuple[float, float]:
    return low - 0.03 * (high - low), high + 0.03 * (high - low)
