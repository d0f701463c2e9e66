"""What all plots share: the style, labelled rows, and output for notebooks and pages."""

import io
import math
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from matplotlib import font_manager, rcParams, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from bayescdm.arrays import Floats
from bayescdm.data.limits import require_at_most
from bayescdm.errors import InputError
from bayescdm.progress import track_progress

PANEL_WIDTH = 4.3  # inches; text at this width is still legible on a phone
ROW_HEIGHT = 0.18  # inches for a line of text
_MAX_ROWS = 2_000

# Okabe and Ito's colors, which stay distinct under color blindness. Shapes differ too, for printing in grey.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
COLORS, MARKERS = (BLUE, ORANGE, GREEN, PINK, SKY, RED), "os^Dv<"
TEXT_COLOR, GREY, GRID_COLOR, HIGHLIGHT_COLOR = "#1f2933", "#7b8794", "#e4e7eb", "#fdf0d5"

REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
_FONT = "DejaVu Sans"
_FONT_SIZE = 8.5
_MAX_PANELS = 4
_INSET_GAPS = (0.35, 0.5)  # inches between the columns, and between the rows, of a grid in a user's axes
_MAX_LEGEND_LENGTH = 24  # characters of the labels that fit on one line below a user's axes
_LEGEND_OFFSET = 3.4  # font sizes from a user's axes to the legend, for the ticks and the x label
_STYLE = {
    "font.family": _FONT,
    "font.size": _FONT_SIZE,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a name such as $x_1$ is not a formula
    "axes.edgecolor": GREY,
    "axes.labelcolor": TEXT_COLOR,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": _FONT_SIZE,
    "figure.titlesize": 10,
    "figure.titleweight": "bold",
    "grid.color": GRID_COLOR,
    "legend.frameon": False,
    "legend.handletextpad": 0.3,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.0,
    "lines.markersize": 4.5,
}
# In a user's axes, the fonts and the colors of text are the user's.
_EMBEDDED_STYLE = {
    key: value for key, value in _STYLE.items() if key.startswith(("legend.", "lines.", "text.parse_math"))
}


class Panel(NamedTuple):
    """Axes with labelled rows. Heights and positions are in units of ``ROW_HEIGHT``."""

    axes: Axes
    rows: slice  # of the figure's rows
    y: Floats  # the center of each row
    heights: Floats


class Plot(Figure):
    """A figure outside pyplot's registry, so that it is garbage-collected and a notebook shows it once."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=200)
        return image.getvalue(), {"width": round(100 * self.get_figwidth())}


def apply_style[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Draw in the package style, with fallback fonts for any script and a legend of the labelled artists.

    If ``draw`` gets the keyword ``ax``, the rest of that figure is left as it is.
    """

    @wraps(draw)
    def draw_styled(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        if not isinstance(ax := keywords.get("ax"), Axes | None):
            raise InputError(
                f"ax has the type {type(ax).__name__}, but must be one Matplotlib Axes, such as ax=axes[0] "
                "after figure, axes = plt.subplots(1, 2)."
            )
        existing = {(text, text.get_text()) for text in ax.findobj(Text)} if ax else set()
        with track_progress("Plotting"), style.context(_EMBEDDED_STYLE if ax else ["default", _STYLE]):
            figure = draw(*arguments, **keywords)
            if not (ax.get_legend() if ax else figure.legends):
                add_legend(figure, ax=ax)
            for text in (ax or figure).findobj(Text):  # this also creates the ticks, inside the style context
                if (text, text.get_text()) not in existing:
                    _set_verbatim(text)
        return figure

    return draw_styled


def _set_verbatim(text: Text) -> None:
    if "$" in text.get_text():  # the title and ticks of a user's axes predate the style context
        text.set_parse_math(False)
    if not text.get_text().isascii():
        families = map(_find_font_family, text.get_text().replace("\n", ""))
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *families])))


def scale_font(size: float) -> float:
    """Scale a font size of the package style to the current one."""
    return float(size * rcParams["font.size"] / _FONT_SIZE)


@cache
def _find_font_family(character: str) -> str:
    families = (
        family for family, path in _list_fonts() if font_manager.get_font(path).get_char_index(ord(character))
    )
    return next(families, _FONT)


@cache
def _list_fonts() -> list[tuple[str, str]]:
    """List the regular fonts, sans serif first. Last Resort has only a placeholder for every character."""
    paths = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
    }
    return sorted(paths.items(), key=lambda font: (font[0] != _FONT, "Sans" not in font[0], font[0]))


def to_svg(figure: Figure) -> str:
    """Render a reproducible ``<svg>`` element with real text, for which the browser finds the fonts."""
    buffer = io.StringIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "bayescdm"}
    with style.context(["default", _STYLE, settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = buffer.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", re.sub(r">\s+<", "><", svg[svg.index("<svg") :]))


def create_figure(title: str, height: float, width: float = PANEL_WIDTH) -> Figure:
    """Create an empty figure with a title. Sizes are in inches."""
    heading = wrap_label(title, round(10.5 * width))
    figure = Plot((width, height + ROW_HEIGHT * heading.count("\n")), layout="constrained")
    figure.suptitle(heading, x=0.04 / width, ha="left")
    return figure


def create_grid(
    title: str,
    height: float,
    ax: Axes | None,
    *,
    width: float = PANEL_WIDTH,
    n_rows: int = 1,
    width_ratios: Sequence[float] = (1,),
) -> tuple[Figure, list[list[Axes]]]:
    """Create rows of axes: in a new figure of this size in inches, or within a user's ``ax``."""
    if ax is None:
        figure = create_figure(title, height, width)
        grid = figure.subplots(n_rows, len(width_ratios), width_ratios=width_ratios, squeeze=False)
        return figure, grid.tolist()
    figure = cast(Figure, ax.get_figure(root=True))
    ax.set_title(wrap_label(title, 60))
    if n_rows == len(width_ratios) == 1:
        rows = [[ax]]
    else:
        ax.set_axis_off()
        x_gap, y_gap = np.array(_INSET_GAPS) * figure.dpi / ax.bbox.size
        widths = np.array(width_ratios) / sum(width_ratios) * max(1 - x_gap * (len(width_ratios) - 1), 0.5)
        lefts = (np.cumsum(widths) - widths) + np.linspace(0, 1 - widths.sum(), len(widths))
        # Several rows each have a title, for which the top one leaves half a gap.
        row_height = max(1 - y_gap * (n_rows - 0.5), 0.5) / n_rows if n_rows > 1 else 1
        bottoms = np.linspace(1 - row_height - y_gap / 2, 0, n_rows) if n_rows > 1 else [0]
        rows = [
            [
                ax.inset_axes((left, bottom, size, row_height))
                for left, size in zip(lefts, widths, strict=True)
            ]
            for bottom in bottoms
        ]
    for axes in chain.from_iterable(rows):
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
    return figure, rows


def create_axes(
    title: str, height: float, ax: Axes | None, width: float = PANEL_WIDTH
) -> tuple[Figure, Axes]:
    """Create a figure with one axes, or prepare a user's ``ax``."""
    figure, [[axes]] = create_grid(title, height, ax, width=width)
    return figure, axes


def wrap_label(name: object, width: int = 24, max_lines: int = 4) -> str:
    """Wrap a name. Above ``max_lines`` its middle is elided, since names often differ at the end."""
    text = str(name)
    if any(unicodedata.east_asian_width(character) == "W" for character in text):
        width = round(0.6 * width)
    lines = textwrap.wrap(text, width)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = ["\N{HORIZONTAL ELLIPSIS}" + textwrap.wrap(text[::-1], width - 1)[0][::-1]]
    return "\n".join(lines)


def compute_row_heights(labels: Sequence[str], min_height: float = 1) -> Floats:
    """Compute each label's row height, in units of ``ROW_HEIGHT``."""
    return np.array([max(min_height, 1 + 0.8 * label.count("\n")) for label in labels], float)


def measure_width(labels: Sequence[str]) -> float:
    """Estimate the width of the longest line, in inches."""
    return 0.067 * max(len(line) for label in labels for line in label.split("\n"))


def split_rows(sizes: Floats, n_parts: int) -> list[slice]:
    """Split rows into consecutive parts of about equal total size."""
    cumulative = np.cumsum(sizes)
    boundaries = np.searchsorted(cumulative - sizes / 2, np.linspace(0, cumulative[-1], n_parts + 1))
    return [slice(start, stop) for start, stop in pairwise(np.unique(boundaries).tolist())]


def split_into_panels(sizes: Floats) -> list[slice]:
    """Split rows into panels that fit on a page, and pair up on a wide screen."""
    return split_rows(sizes, 1 if sizes.sum() <= 16 else 2 * math.ceil(sizes.sum() / 64))


def require_rows(n_rows: int) -> None:
    """Raise `InputError` above ``_MAX_ROWS``."""
    require_at_most(n_rows, _MAX_ROWS, "rows to plot", "Name fewer with items=.")


def create_panels(
    title: str, heights: Floats, single_panel: bool, ax: Axes | None
) -> tuple[Figure, list[Panel]]:
    """Create a figure for rows of these ``heights``, in several panels if there are many."""
    require_rows(len(heights))
    slices = split_rows(heights, 1 if single_panel or ax else min(math.ceil(heights.sum() / 45), _MAX_PANELS))
    max_height = max(float(heights[rows].sum()) for rows in slices)
    height, width = 1.15 + ROW_HEIGHT * max_height, PANEL_WIDTH * len(slices)
    figure, [columns] = create_grid(title, height, ax, width=width, width_ratios=[1] * len(slices))
    for axes in columns:
        axes.set_ylim(max_height + 0.1, -0.1)
    return figure, [
        Panel(axes, rows, np.cumsum(heights[rows]) - heights[rows] / 2, heights[rows])
        for axes, rows in zip(columns, slices, strict=True)
    ]


def create_labelled_panels(
    title: str,
    names: Iterable[object],
    ax: Axes | None,
    *,
    min_height: float = 1,
    label_width: int = 24,
    single_panel: bool = True,
) -> tuple[Figure, list[Panel]]:
    """Create a figure with a labelled row for each of ``names``."""
    labels = [wrap_label(name, label_width) for name in names]
    figure, panels = create_panels(title, compute_row_heights(labels, min_height), single_panel, ax)
    for panel in panels:
        set_row_labels(panel.axes, panel.y, labels[panel.rows])
    return figure, panels


def set_row_labels(axes: Axes, y: Iterable[float], labels: Iterable[str]) -> None:
    """Label the rows at ``y``, hide the left spine and ticks, and show vertical grid lines."""
    axes.set_yticks(list(y), labels)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color=GRID_COLOR)


def remove_frame(axes: Axes) -> None:
    """Hide every spine and tick mark."""
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def set_unit_axis(axes: Axes, label: str) -> None:
    """Make the x axis run from 0 to 1."""
    axes.set(xlim=(-0.02, 1.02), xlabel=label)
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])


def draw_intervals(
    axes: Axes, y: Floats, table: pd.DataFrame, color: str = BLUE, marker: str = "o", **marker_style: Any
) -> None:
    """Draw a marker at each ``estimate``, on a line from ``lower`` to ``upper``."""
    segments = np.column_stack([table["lower"], table["upper"], np.full(len(y), np.nan)])
    axes.plot(segments.ravel(), np.repeat(y, 3), color=color, linewidth=1.4, solid_capstyle="butt")
    axes.plot(table["estimate"], y, linestyle="none", color=color, marker=marker, **marker_style)


def draw_row_texts(axes: Axes, y: Floats, texts: Sequence[str]) -> None:
    """Add a column of text to the right of the panel."""
    for center, text in zip(y, texts, strict=True):
        axes.text(1.02, center, text, transform=axes.get_yaxis_transform(), va="center")


def add_legend(figure: Figure, n_columns: int = 4, ax: Axes | None = None) -> None:
    """Add one legend below all panels, or below a user's ``ax``, if any artist has a label."""
    panels = cast(list[Axes], [ax, *ax.child_axes] if ax else figure.axes)
    entries = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries and ax:
        ax.legend(
            entries.values(),
            entries,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=panels[-1].transAxes,
            borderaxespad=_LEGEND_OFFSET,
            borderpad=0,
            ncols=1 if ax.child_axes else 2 if len("".join(entries)) > _MAX_LEGEND_LENGTH else n_columns,
        )
    elif entries:
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=n_columns, borderpad=0)
