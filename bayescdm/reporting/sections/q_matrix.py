"""The Q-matrix: the attributes that each item or step requires."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.splitting import get_source_q
from bayescdm.reporting.document import Block, Section, Table
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

_MAX_HEADING_LENGTH = 80  # characters of all the attributes' names; longer ones are numbered
_MAX_EXPANDED_ROWS = 40


def build_section(fits: Mapping[str, Estimates]) -> Section:
    """Build the section, with one table for each distinct Q-matrix."""
    names_by_q: dict[QMatrix, list[str]] = {}
    for name, estimates in fits.items():
        names_by_q.setdefault(get_source_q(estimates.model.q), []).append(name)
    blocks: list[Block] = []
    for q, names in names_by_q.items():
        suffix = f" under {format_list(names)}" if len(names_by_q) > 1 else ""
        blocks += _build_blocks(q, suffix)
    return Section("Q-matrix", blocks)


def _build_blocks(q: QMatrix, suffix: str) -> list[Block]:
    noun = q.step_noun
    headings = labels = list(q.levels.names)
    entries = q.levels.compute_levels(q.required)
    if sum(map(len, headings)) > _MAX_HEADING_LENGTH:
        headings = [f"({number})" for number in range(1, len(headings) + 1)]
        labels = [f"{heading} {name}" for heading, name in zip(headings, q.levels.names, strict=True)]
    counts = (
        f"{count:,} for {label}" for label, count in zip(labels, (entries > 0).sum(axis=0), strict=True)
    )
    frame = pd.DataFrame(np.where(entries, entries.astype(str), ""), list(q.step_labels), headings)
    return [
        f"The number of {noun}s{suffix} is {format_list(counts, len(labels))}.",
        Table(
            frame.reset_index(names=noun, allow_duplicates=True),
            f"The {'levels' if q.levels.chains else 'attributes'} that each {noun} requires{suffix}",
            collapsed=len(frame) > _MAX_EXPANDED_ROWS or bool(suffix),
        ),
    ]
