"""Ordinal attributes in words, for feedback sheets."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bayescdm.data.levels import Levels


def name_skills(levels: Levels, names: Mapping[str, str]) -> list[str]:
    """Name each indicator for readers. ``names`` may have the indicator, or its attribute."""
    skills = []
    for indicator, index, level in zip(levels.indicators, levels.attribute_index, levels.level, strict=True):
        attribute = levels.names[index]
        name = names.get(attribute, attribute)
        skills.append(names.get(indicator, f"{name} (level {level})" if attribute in levels.chains else name))
    return skills


def describe_levels(verdicts: pd.DataFrame, levels: Levels, names: Mapping[str, str]) -> pd.DataFrame:
    """Add two columns to a table of verdicts by person and indicator.

    ``is_implied`` marks a verdict that follows from one on another level. ``level_summary`` states the levels
    that the verdicts leave possible, in the row of an ordinal attribute's level 1.
    """
    shape = (-1, len(levels.indicators))
    is_yes, is_no = ((verdicts["verdict"] == verdict).to_numpy().reshape(shape) for verdict in ("yes", "no"))
    is_implied = (is_yes & ~levels.select_highest(is_yes)) | (is_no & ~levels.select_lowest(is_no))
    summaries = np.full(is_yes.shape, "", dtype=object)
    for attribute, chain in levels.chains.items():
        lowest = (is_yes * levels.level)[:, chain].max(axis=1)
        highest = np.where(is_no, levels.level - 1, len(chain))[:, chain].min(axis=1)
        summaries[:, chain[0]] = [
            f"{names.get(attribute, attribute)}: {_describe_range(low, high, len(chain))}"
            for low, high in zip(lowest.tolist(), highest.tolist(), strict=True)
        ]
    return verdicts.assign(is_implied=is_implied.ravel(), level_summary=summaries.ravel())


def _describe_range(lowest: int, highest: int, maximum: int) -> str:
    if lowest == highest:
        return f"{lowest} of {maximum}"
    if highest - lowest == maximum:
        return "undecided"
    return f"{lowest} {'or' if highest == lowest + 1 else 'to'} {highest} of {maximum}"
