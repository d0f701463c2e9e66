"""The elements of a page. Every ``str`` is plain text, and is escaped when the page is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Tone = Literal["good", "note", "caution", "alarm"]


@dataclass(frozen=True)
class Finding:
    """A conclusion in plain words, for the top of a page. An ``"alarm"`` goes before all others."""

    headline: str
    detail: str = ""
    tone: Tone = "note"


@dataclass(frozen=True, eq=False)
class Table:
    """The columns of ``frame``, without its index. Floats get two decimals; pass text for other formats.

    A ``collapsed`` table opens on a click, and always in print.
    """

    frame: pd.DataFrame
    caption: str = ""
    collapsed: bool = False


@dataclass(frozen=True, eq=False)
class Plots:
    """Figures that share a caption, each `canvas.PANEL_WIDTH` wide: side by side, or stacked on a phone."""

    figures: Sequence["Figure"]
    caption: str


type Block = str | Table | Plots  # a str is a paragraph


@dataclass(frozen=True, eq=False)
class Section:
    """Evidence under one heading, and the findings that it supports."""

    title: str
    blocks: Sequence[Block]
    findings: Sequence[Finding] = ()
    model_name: str = ""  # the model that it describes, on a page about several
