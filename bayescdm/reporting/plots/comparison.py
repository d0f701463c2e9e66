"""Plots of model comparison and rule selection."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayescdm.errors import InputError
from bayescdm.reporting.formatting import format_number
from bayescdm.reporting.plots import canvas

STEP_HEIGHT = 1.8  # rows for the markers of one step

_MIN_P_VALUE = 1e-4  # smaller p-values are drawn at this one


@canvas.apply_style
def plot_ranking(table: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plot each model's distance from the best."""
    if not isinstance(table, pd.DataFrame) or not {"elpd_diff", "aic_diff"} & set(table.columns):
        raise InputError("plot_comparison takes the table that cdm.compare returns.")
    converged = table.get("converged", [True] * len(table))
    names = [
        str(name) if is_converged else f"{name} (not converged)"
        for name, is_converged in zip(table.index, converged, strict=True)
    ]
    figure, [panel] = canvas.create_labelled_panels("Distance from the best model", names, ax, min_height=2)
    axes, y = panel.axes, panel.y
    if "elpd_diff" in table:
        difference, margin = table["elpd_diff"], 2 * table["dse"]
        canvas.draw_intervals(
            axes,
            y,
            pd.DataFrame(
                {"estimate": difference, "lower": difference - margin, "upper": difference + margin}
            ),
        )
        canvas.draw_row_texts(axes, y, [format_number(value, 1) if value else "best" for value in difference])
        axes.set_xlabel("Difference in elpd, \N{PLUS-MINUS SIGN} 2 standard errors\n(higher is better)")
    else:
        axes.plot(table["aic_diff"], y - 0.3, "o", color=canvas.BLUE, label="AIC")
        axes.plot(table["bic_diff"], y + 0.3, "s", color=canvas.ORANGE, label="BIC")
        axes.set_xlabel("Points above the lowest (lower is better)")
    axes.axvline(0, zorder=1, **canvas.REFERENCE_LINE)
    axes.locator_params(axis="x", nbins=5)
    return figure


@canvas.apply_style
def plot_rule_probabilities(
    probabilities: pd.DataFrame, single_panel: bool = False, *, ax: Axes | None = None
) -> Figure:
    """Plot a heat map with a row per step and a column per rule. A rule that is no candidate has a dash."""
    figure, panels = canvas.create_labelled_panels(
        "Rule probabilities", probabilities.index, ax, label_width=18, single_panel=single_panel
    )
    x = np.arange(probabilities.shape[1])
    for axes, rows, y, heights in panels:
        table = probabilities.iloc[rows]
        edges = np.append(x, len(x)) - 0.5, np.append(0, np.cumsum(heights))
        axes.pcolormesh(*edges, table, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1)
        for (row, column), value in np.ndenumerate(table):
            text, color = format_number(value), "white" if value > 0.6 else canvas.TEXT_COLOR
            font = {"ha": "center", "va": "center", "size": canvas.scale_font(7.5), "color": color}
            axes.text(column, float(y[row]), text, font, in_layout=False)
        canvas.draw_row_texts(axes, y, list(map(str, table.idxmax(axis=1))))
        axes.set_xticks(x, table.columns)
        axes.tick_params(labeltop=True, labelbottom=False)
        axes.set_xlabel("Posterior probability, and the likeliest rule")
        axes.grid(False)
        canvas.remove_frame(axes)
    return figure


@canvas.apply_style
def plot_rule_tests(
    decisions: pd.DataFrame,
    p_values: pd.DataFrame,
    test: str,
    alpha: float,
    single_panel: bool = False,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Plot the deciding test's ``p_values``, beside the rule in each row of ``decisions``."""
    if decisions.empty:
        raise InputError(
            "No step requires two attributes, so no rule was tested and there is nothing to plot."
        )
    p_values = p_values.reindex(decisions.index).clip(lower=_MIN_P_VALUE)
    figure, panels = canvas.create_labelled_panels(
        f"Rule tests: {test}",
        decisions.index,
        ax,
        min_height=STEP_HEIGHT,
        label_width=18,
        single_panel=single_panel,
    )
    offsets = np.linspace(-0.65, 0.65, p_values.shape[1] + 2)[1:-1]
    for panel in panels:
        axes, steps = panel.axes, decisions.iloc[panel.rows]
        for rule, color, marker, offset in zip(
            p_values, canvas.COLORS, canvas.MARKERS, offsets, strict=False
        ):
            p, is_selected = p_values[rule].to_numpy()[panel.rows], (steps["rule"] == rule).to_numpy()
            axes.plot(
                p[~is_selected],
                panel.y[~is_selected] + offset,
                marker,
                color=color,
                markerfacecolor="white",
                label=rule,
            )
            axes.plot(p[is_selected], panel.y[is_selected] + offset, marker, color=color, markersize=6)
        axes.hlines(
            np.cumsum(panel.heights), _MIN_P_VALUE / 2, 1.5, canvas.GRID_COLOR, linewidth=0.6, zorder=0
        )
        canvas.draw_row_texts(axes, panel.y, list(steps["rule"] + np.where(steps["undecided"], "?", "")))
        axes.set(xscale="log", xlim=(_MIN_P_VALUE / 2, 1.5), xlabel="p-value (filled: chosen; ?: undecided)")
        axes.set_xticks(
            [_MIN_P_VALUE, 0.005, 0.05, 1], ["\N{LESS-THAN OR EQUAL TO}0.0001", "0.005", "0.05", "1"]
        )
        axes.axvline(alpha, zorder=1, **canvas.REFERENCE_LINE)
        axes.minorticks_off()
    canvas.add_legend(figure, 5, ax)
    return figure
