"""Q-matrices that list each item's skills, or that have one row per item-skill pair."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from bayescdm.data import limits, patterns
from bayescdm.data.normalization import (
    find_matching_names,
    format_quoted_list,
    is_named_like,
    is_number,
    normalize_cell,
    normalize_name,
    sort_naturally,
)
from bayescdm.data.q_parsing.attributes import is_metadata_header
from bayescdm.data.q_parsing.table import BOOLEAN_TOKENS, TRUE_TOKENS, QTable
from bayescdm.errors import InputError, Option

_REQUIREMENT_HEADER = r"value|required|q|entry"


def find_skill_columns(table: QTable, attribute_columns: list[int] | None) -> list[int]:
    """Return the columns that contain skill names. The result is empty for a matrix of requirements."""
    header = table.header
    columns = attribute_columns or find_matching_names(header, patterns.SKILL_HEADER + r"\d*")
    if len(columns) == 1:
        tokens = set(table.tokens[:, columns[0]])
        is_code = is_named_like(header[columns[0]], r".*(id|code)s?") and "0" in tokens
        is_skill_header = is_named_like(header[columns[0]], patterns.SKILL_HEADER)
        has_names = not tokens <= BOOLEAN_TOKENS if is_skill_header else not (tokens - {""}) & BOOLEAN_TOKENS
        columns = columns if tokens - {""} and (has_names or (is_code and is_skill_header)) else []
    elif all(header[index][-1:].isdigit() for index in columns) or attribute_columns:
        # Under skill1, skill2, ..., numbers could be requirements or levels, so only text is a skill name.
        tokens = set(table.tokens[:, columns].ravel()) - {""}
        columns = columns if tokens and not any(is_number(t) or t in BOOLEAN_TOKENS for t in tokens) else []
    else:
        columns = [index for index in columns if not table.is_boolean[:, index].all()]
    if attribute_columns or not columns:
        return columns
    items = find_matching_names(header, patterns.ITEM_HEADER) or [int(0 in columns)]
    flags = [
        index
        for index in np.flatnonzero(table.is_boolean.all(axis=0) & (table.labels != "").any(axis=0)).tolist()
        if index not in (*columns, *items, table.step_column)
    ]
    flags = sorted(set(flags) - set(_find_requirement_column(table, items[0])))
    if flags and all(is_metadata_header(header[i]) and set(table.tokens[:, i]) == {"1"} for i in flags):
        raise InputError(
            f"The attributes could be the skills under {header[columns[0]]!r} or the column "
            f"{header[flags[0]]!r}, which may be item metadata. Select them, as in ",
            Option("attributes", [header[index] for index in columns]),
            ".",
        )
    if flags:
        return []  # a matrix with a descriptive column, or a transposed matrix
    if len(columns) > 1 and not header[columns[0]][-1].isdigit():
        raise InputError(
            f"Each of the columns {format_quoted_list(header[index] for index in columns)} could list the "
            "skills. Select one, as in ",
            Option("attributes", [header[columns[-1]]]),
            ".",
        )
    return columns


def expand_skill_lists(table: QTable, item_column: int, skill_columns: list[int]) -> QTable:
    """Convert skill lists or item-skill pairs to a table with one 0/1 column per skill."""
    items = table.labels[:, item_column].tolist()
    steps = [""] * len(items) if table.step_column is None else table.tokens[:, table.step_column].tolist()
    row_keys = list(zip(items, steps, strict=True))
    cells = table.labels[:, skill_columns]
    # Where several rows or columns list an item's skills, a comma is part of a name.
    is_list = len(set(row_keys)) == len(row_keys) and len(skill_columns) == 1
    separator = (
        r"[;|\n]|~~" if not is_list or any(re.search(r"[;|\n]|~~", cell) for cell in cells.flat) else ","
    )
    skills_by_cell = {cell: _split_skills(cell, separator) for cell in set(cells.flat)}
    _reject_indicator_vectors(list(skills_by_cell.values()), table.header[skill_columns[0]])

    spellings = sorted({skill for skills in skills_by_cell.values() for skill in skills}, reverse=True)
    name_by_key = {_normalize_skill(skill): skill for skill in spellings}
    limits.require_at_most(
        len(name_by_key),
        limits.MAX_ATTRIBUTES,
        f"attributes in the column {table.header[skill_columns[0]]!r}",
        f"Merge related attributes, or fit subsets of up to {limits.MAX_ATTRIBUTES} with their items.",
    )
    name_by_spelling = {skill: name_by_key[_normalize_skill(skill)] for skill in spellings}
    requirement_column = _find_requirement_column(table, item_column)
    skills_by_step: dict[tuple[str, str], set[str]] = {key: set() for key in row_keys}
    for row, key in enumerate(row_keys):
        if not requirement_column or table.tokens[row, requirement_column[0]] in TRUE_TOKENS:
            skills_by_step[key].update(
                name_by_spelling[s] for cell in cells[row] for s in skills_by_cell[cell]
            )
    attributes = _order_skills(skills_by_step)
    if separator == ",":
        _reject_split_names(skills_by_cell, list(skills_by_step.values()), name_by_spelling)
    rows = [
        [item, step, *("1" if name in skills else "0" for name in attributes)]
        for (item, step), skills in skills_by_step.items()
    ]
    return QTable(["item", "step", *attributes], np.array(rows, dtype=object))


def _find_requirement_column(table: QTable, item_column: int) -> list[int]:
    """Return the 0/1 column of a table of item, skill and requirement, as a list of at most one index."""
    has_repeated_items = len(set(table.labels[:, item_column])) < len(table.labels)
    columns = find_matching_names(table.header, _REQUIREMENT_HEADER)
    return [index for index in columns if has_repeated_items and table.is_boolean[:, index].all()][:1]


def _split_skills(cell: str, separator: str) -> list[str]:
    if bracketed := re.fullmatch(r"(?:c?\(|[\[{])(.*)[\]})]", cell, re.DOTALL):
        cell, separator = bracketed[1], "[,;]"
    if re.match(r"\s*['\"]", cell):
        parts = [match[2] for match in re.finditer(r"(['\"])(.*?)\1", cell)]
    else:
        parts = re.split(r"[\s,;|_]+" if re.fullmatch(r"[\d\s,;|_]+", cell) else separator, cell)
    return [unicodedata.normalize("NFC", part.strip()) for part in parts if normalize_cell(part)]


def _normalize_skill(skill: str) -> str:
    return normalize_name(skill).rstrip(".")


def _order_skills(skills_by_step: dict[tuple[str, str], set[str]]) -> list[str]:
    """Order numbered skills by number, and others by their first item, so that row order has no effect."""
    names = set().union(*skills_by_step.values())
    if len({re.sub(r"\d+", "#", name) for name in names}) == 1:
        return sort_naturally(names)
    rank = {item: index for index, item in enumerate(sort_naturally({item for item, _ in skills_by_step}))}
    keys = sorted(skills_by_step, key=lambda key: (rank[key[0]], key[1]))
    return list(dict.fromkeys(name for key in keys for name in sorted(skills_by_step[key])))


def _reject_indicator_vectors(skill_lists: Sequence[list[str]], header: str) -> None:
    digits = {"".join(skills) for skills in skill_lists if skills}
    if len(set(map(len, digits))) == 1 and all(re.fullmatch("[01]{2,}", text) for text in digits):
        raise InputError(
            f"The Q-matrix column {header!r} contains values such as {min(digits)!r}, which could be skill "
            "codes or 0/1 requirements. Use one 0/1 column per attribute, or give the skills names."
        )


def _reject_split_names(
    skills_by_cell: dict[str, list[str]], skill_sets: list[set[str]], name_by_spelling: dict[str, str]
) -> None:
    """Reject comma-separated words that never occur apart, because they may be one skill's name."""
    for cell, skills in sorted(skills_by_cell.items()):
        names = {name_by_spelling[skill] for skill in skills}
        is_plain_text = cell[:1].isalpha() and not cell.startswith("c(")
        if (
            len(names) > 1
            and is_plain_text
            and all(names <= other or not names & other for other in skill_sets)
        ):
            raise InputError(
                f"The Q-matrix entry {cell!r} could be one skill or {len(names)}, because its parts never "
                "occur separately. Remove the comma from a name, or separate skills with semicolons."
            )
