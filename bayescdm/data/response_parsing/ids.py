"""Inference and validation of person ids."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescdm.arrays import Ints
from bayescdm.data import patterns
from bayescdm.data.normalization import find_matching_names, is_named_like, to_label, to_labels
from bayescdm.data.response_parsing.attempts import ATTEMPT_REMEDY, OCCASION_REMEDY
from bayescdm.data.tables import has_custom_index
from bayescdm.errors import InputError, Option

_N_SAMPLE_ROWS = 2_000  # rows from which the form of a column's values is inferred
_ACCOUNT_HEADER = r"username|login|email(address)?"
# In order of preference. Such a column is the id only if its values are unique.
_SECONDARY_HEADERS = (
    r"no|nr|code|(roll|seat|matriculation)(no|nr|number)",
    r"(student|pupil|person|candidate|participant|full)?name",
    _ACCOUNT_HEADER,
    r".*id",
)
_SURNAME_HEADER = r"(student|recipient)?(surname|lastname|familyname)|last|nachname|apellidos?"
_GIVEN_NAME_HEADER = r"(student|recipient)?(firstname|givenname|forename)|first|vorname"
_NON_ID_HEADER = (
    r".*(timestamp|date|duration.*)|time(taken)?|(started|completed)(on|at)?|ipaddress|progress|age"
    r"|(total|raw|sum)?(score|points|marks)|total|grade[\d/]*|weight"
)
_TIMESTAMP = r"(?:^|[ T])\d\d?:\d\d|^\d{4}[-/]\d\d[-/]\d\d$|^\d\d?[-/.]\d\d?[-/.]\d{4}$"
_MEASUREMENT = r"^-?\d*[.,]\d*[1-9]\d*$|^[\d.,]+ (?:/ \d+|%)$|^[\d.,]+%$"


def infer_id_column(table: pd.DataFrame, candidates: list[int], first_item_column: int) -> int | None:
    """Return the id column: one with an id header, or else a column of unique names or codes."""
    if any(table.index.names) or not pd.api.types.is_integer_dtype(table.index):
        return None
    header = list(table.columns)
    named = [index for index in candidates if is_named_like(header[index], patterns.PERSON_HEADER)]
    counts = {
        index: len(set(to_labels(table.iloc[:, index]).unique()) - {""}) for index in named if len(named) > 1
    }

    def rank_named_column(index: int) -> tuple[int, bool, int, str]:
        name = header[index]
        return -counts.get(index, 0), not is_named_like(name, patterns.ID_HEADER), len(name), name

    best = min(named, key=rank_named_column, default=None)
    # Moodle exports an "ID number" column even where no one has one.
    if has_custom_index(table) or (best is not None and (to_labels(table.iloc[:, best]) != "").any()):
        return best
    has_surname = bool(find_matching_names(header, _SURNAME_HEADER))
    excluded = "|".join([_NON_ID_HEADER, _SURNAME_HEADER, *([_GIVEN_NAME_HEADER] if has_surname else [])])
    eligible = {}
    for index in candidates:
        ranks = [
            rank for rank, pattern in enumerate(_SECONDARY_HEADERS) if is_named_like(header[index], pattern)
        ]
        if not is_named_like(header[index], excluded) and (ranks or index < first_item_column):
            # A named column takes precedence over R's unnamed row names.
            eligible[index] = (
                (ranks[0], header[index]) if ranks else (len(_SECONDARY_HEADERS) + (not header[index]), "")
            )
    for index in sorted(eligible, key=eligible.__getitem__):
        allow_duplicates = index == 0 or is_named_like(header[index], _ACCOUNT_HEADER)
        if is_id_like(
            table.iloc[:, index], allow_duplicates=allow_duplicates, allow_empty=index < first_item_column
        ):
            return index
    return best


def is_id_like(column: pd.Series, *, allow_duplicates: bool = False, allow_empty: bool = False) -> bool:
    """Return whether a column's values distinguish persons, and are neither times nor measurements.

    The options tolerate a minority of duplicates or empty cells, so that `validate_ids` reports them.
    """
    labels = to_labels(column)
    labels = labels[labels != ""]
    if len(labels) <= (len(column) // 2 if allow_empty else len(column) - 1):
        return False
    sample = labels.iloc[:_N_SAMPLE_ROWS]
    if sample.str.contains(_MEASUREMENT).any() or sample.str.contains(_TIMESTAMP).mean() > 0.5:
        return False
    return labels.nunique() > len(labels) / 2 if allow_duplicates else labels.is_unique


def merge_id_variants(labels: pd.Index, merge_ids: bool | None) -> tuple[Ints, pd.Index]:
    """Map distinct labels to persons. Labels that differ in case, spacing or leading zeros need a choice."""
    if merge_ids is False:
        return np.arange(len(labels)), labels
    index, keys = pd.factorize(np.array([_normalize_id(label) for label in labels.tolist()], dtype=object))
    if len(keys) == len(labels):
        return index, labels
    if merge_ids is None:
        first, second = sorted(labels[index == index[pd.Index(index).duplicated().argmax()]])[:2]
        raise InputError(
            f"The ids {first!r} and {second!r} could be one person or two. Pass ",
            Option("merge_ids", True),
            " to ignore letter case, spacing and leading zeros in ids, or ",
            Option("merge_ids", False),
            " to keep them apart.",
        )
    return index, pd.Index(pd.Series(labels).groupby(index).min())


def validate_ids(
    person_ids: pd.Index, row_numbers: Sequence[int] | Ints, location: str, occasion: str | None = None
) -> None:
    """Reject ids that are empty or duplicated. ``occasion`` is the label that these rows share."""
    remedy = (
        "select another column with ",
        Option("id"),
        ", or number the rows with ",
        Option("id", False),
        ".",
    )
    if person_ids.nlevels == 1 and (rows := np.flatnonzero(person_ids.isna() | person_ids.isin([""]))).size:
        raise InputError(
            f"Row {row_numbers[rows[0]]} of the responses has no id in {location}. Delete the row if it is "
            "not a person. Otherwise add its id, ",
            *remedy,
        )
    if not person_ids.is_unique:
        duplicate = person_ids[int(person_ids.duplicated().argmax())]
        rows = np.flatnonzero(person_ids.isin([duplicate]))
        scope = f" at occasion {occasion!r}" if occasion else ""
        raise InputError(
            f"The id {to_label(duplicate)!r} in {location} is repeated{scope}, in rows "
            f"{row_numbers[rows[0]]} and {row_numbers[rows[1]]} of the responses. ",
            *ATTEMPT_REMEDY,
            *(() if occasion else OCCASION_REMEDY),
            " If they are different persons, ",
            *remedy,
        )


def _normalize_id(label: str) -> str:
    text = "".join(unicodedata.normalize("NFKC", label).casefold().split())
    return number[1] if (number := re.fullmatch(r"0*(\d+?)(?:\.0+)?", text)) else text
