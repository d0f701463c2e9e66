"""Tables with a readable view in a terminal and a notebook. A table derived from one is a plain DataFrame."""

import re
import textwrap
from abc import abstractmethod
from contextlib import AbstractContextManager
from html import escape
from typing import Any, ClassVar, override

import pandas as pd

_DECIMALS, _PANDAS_PRECISION = 3, 6
_MAX_COLUMNS, _MAX_PROSE_ROWS = 20, 60  # the defaults of pandas in a notebook
_LINE_WIDTH, _MIN_PROSE_WIDTH = 100, 40
_PROSE_COLUMNS = frozenset({"detail", "note", "verdict"})


def _set_display_options() -> AbstractContextManager[None]:
    """Show whole texts and fixed-point numbers, unless the user has set a format for numbers."""
    is_default = pd.get_option("display.precision") == _PANDAS_PRECISION
    number_format = f"{{:z.{_DECIMALS}f}}".format if is_default else None
    return pd.option_context(
        "display.max_columns",  # at 0, a terminal drops the middle columns, such as guess and slip
        _MAX_COLUMNS if pd.get_option("display.max_columns") == 0 else pd.get_option("display.max_columns"),
        "display.max_colwidth",
        None,
        "display.float_format",
        pd.get_option("display.float_format") or number_format,
    )


def align_prose(markup: str, table: pd.DataFrame) -> str:
    """Left-align the cells in the HTML of a ``table`` that has sentences. Notebooks align right."""
    if _PROSE_COLUMNS.isdisjoint(table.columns):
        return markup
    return re.sub("<(t[dh])>", r'<\1 style="text-align: left">', markup)


def _format_text(view: pd.DataFrame | pd.Series) -> str:
    """Format as pandas does, except that a short table's column of sentences comes last and is wrapped."""
    prose = list(_PROSE_COLUMNS.intersection(view.columns)) if isinstance(view, pd.DataFrame) else []
    if len(prose) != 1 or not 0 < len(view) <= _MAX_PROSE_ROWS or view.shape[-1] == 1:
        return repr(view)
    lines = view.drop(columns=prose).to_string().split("\n")
    texts = [*prose, *[""] * (len(lines) - len(view) - 1), *map(str, view[prose[0]])]
    indent = max(map(len, lines)) + 2
    width = max(_LINE_WIDTH - indent, _MIN_PROSE_WIDTH)
    return "\n".join(
        (line.ljust(indent) + ("\n" + " " * indent).join(textwrap.wrap(text, width))).rstrip()
        for line, text in zip(lines, texts, strict=True)
    )


class _Readable:
    """Shows `_build_view`, with `_get_caption` beneath it."""

    def _build_view(self: Any) -> Any:
        return pd.DataFrame(self) if self.ndim == 2 else pd.Series(self)

    def _get_caption(self) -> str:
        return ""

    def __repr__(self) -> str:
        with _set_display_options():
            return f"{_format_text(self._build_view())}\n\n{self._get_caption()}".rstrip()

    def _repr_html_(self) -> str | None:
        view = self._build_view()
        table = view.to_frame("") if view.ndim == 1 else view
        with _set_display_options():
            markup = table._repr_html_()
        caption = f"<p>{escape(self._get_caption())}</p>" if self._get_caption() else ""
        # The classes stop MathJax from typesetting a name such as $x$.
        return markup and (
            f'<div class="tex2jax_ignore mathjax_ignore">{align_prose(markup, table)}{caption}</div>'
        )


class _TableType(type):
    """Lets ``assert_frame_equal(plain, readable)`` pass, which requires ``isinstance(left, type(right))``."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, pd.DataFrame)


class ReadableTable(_Readable, pd.DataFrame, metaclass=_TableType):
    """A DataFrame that shows three decimals and whole texts."""


class AnnotatedTable(ReadableTable):
    """A table that shows ``attrs["note"]`` beneath it."""

    @override
    def _get_caption(self) -> str:
        return textwrap.fill(self.attrs.get("note", ""), _LINE_WIDTH)


def annotate_table(table: pd.DataFrame, note: str, **attrs: Any) -> AnnotatedTable:
    """Return ``table`` with a ``note`` and further ``attrs``."""
    annotated = AnnotatedTable(table)
    annotated.attrs.update(attrs.items(), note=note)
    return annotated


class ReadableSeries(_Readable, pd.Series):
    """A Series that shows three decimals and whole texts."""


class PivotedTable(ReadableTable):
    """A long table that is shown in wide form, unless its layout was changed in place."""

    _LAYOUT: ClassVar[tuple[str | None, ...]]  # the names of the index's levels, then the columns
    _CAPTION: ClassVar[str]

    @abstractmethod
    def pivot_wide(self) -> pd.DataFrame:
        """Return the wide form."""

    @property
    def _has_layout(self) -> bool:
        return (*self.index.names, *self.columns) == self._LAYOUT and not self.empty

    @override
    def _build_view(self) -> Any:
        return self.pivot_wide() if self._has_layout else super()._build_view()

    @override
    def _get_caption(self) -> str:
        return self._CAPTION if self._has_layout else ""
