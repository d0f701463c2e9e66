"""Formatting of numbers and lines for readers."""

import textwrap
from collections.abc import Iterable

import numpy as np
import pandas as pd

MISSING = "\N{EN DASH}"


def capitalize_first(text: str) -> str:
    """Capitalize the first character, and leave the rest."""
    return text[:1].upper() + text[1:]


def format_number(value: float, digits: int = 2) -> str:
    """Format with thousands separators, or as a dash if not finite."""
    return f"{value:z,.{digits}f}" if np.isfinite(value) else MISSING


def format_numbers(values: Iterable[float], digits: int = 2) -> list[str]:
    """Apply `format_number` to each of ``values``."""
    return [format_number(value, digits) for value in values]


def format_percent(proportion: float) -> str:
    """Format as a percentage, but never 0% or 100%, which would claim certainty."""
    if np.isnan(proportion):
        return MISSING
    return "<1%" if proportion < 0.01 else ">99%" if proportion > 0.99 else f"{proportion:.0%}"


def format_points(difference: float) -> str:
    """Format a difference of proportions in percentage points, with its sign."""
    return f"{100 * difference:+z.1f}" if np.isfinite(difference) else MISSING


def format_p_value(value: float) -> str:
    """Format to three decimals."""
    return "<0.001" if value < 0.001 else format_number(value, 3)


def format_intervals(table: pd.DataFrame, name: str = "estimate", digits: int = 2) -> list[str]:
    """Format each row as ``0.70 (0.68 to 0.73)``, or as the estimate alone if it has no SD."""
    prefix = "" if name == "estimate" else f"{name}_"
    rows = table[[name, f"{prefix}sd", f"{prefix}lower", f"{prefix}upper"]].to_numpy(float)
    return [
        f"{format_number(estimate, digits)} ({format_number(lower, digits)} to "
        f"{format_number(upper, digits)})"
        if sd > 0
        else format_number(estimate, digits)
        for estimate, sd, lower, upper in rows
    ]


def format_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Format every value as text."""

    def format_cell(value: object) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, float | np.floating):
            return format_number(float(value))
        return f"{value:,}" if isinstance(value, int | np.integer) else str(value)

    return frame.astype(object).map(format_cell)


def wrap_text(text: str, prefix: str = "") -> str:
    """Wrap for a terminal. Lines after the first are indented to the width of ``prefix``."""
    return textwrap.fill(
        text,
        100,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )
