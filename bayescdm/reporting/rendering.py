"""The HTML templates, with autoescaping."""

import re
from functools import cache

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from bayescdm.display import align_prose
from bayescdm.reporting import formatting
from bayescdm.text import format_list

_NUMERIC_CELL = re.compile(rf"[<>]?-?[\d,.]+%?(?: \(.*\))?|{formatting.MISSING}|")


def render_template(template: str, **values: object) -> str:
    """Render a file of ``templates/``."""
    return _create_environment().get_template(template).render(values)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("bayescdm.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "align_prose": align_prose,
        "format_cells": formatting.format_cells,
        "find_numeric_columns": _find_numeric_columns,
        "format_percent": formatting.format_percent,
        "format_list": format_list,
    }
    return environment


def _find_numeric_columns(cells: pd.DataFrame) -> list[bool]:
    """Return which columns are numeric, and so align right. The first labels its row, even with digits."""
    return [
        index > 0 and all(map(_NUMERIC_CELL.fullmatch, column))
        for index, (_, column) in enumerate(cells.items())
    ]
