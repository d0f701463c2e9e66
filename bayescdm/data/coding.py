"""The mapping from response codes to scores."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayescdm.data.normalization import (
    DECLARED_MISSING,
    format_quoted_list,
    is_number,
    normalize_cell,
    to_label,
)
from bayescdm.data.qmatrix import QMatrix, index_by_item
from bayescdm.errors import InputError, Option
from bayescdm.validation import ensure_list

# Intermediate values of a score matrix. An empty cell later becomes missing, or 0 under omitted="".
INVALID_CELL, EMPTY_CELL = -2, -3

_SCORE_WITH_MAXIMUM = re.compile(r"(\d+[.,]\d\d|--) / \d+")
_DEFAULT_OPTION_SETS = (
    tuple("abcde"),
    tuple("12345"),
    ("t", "f"),
    ("true", "false"),
    ("y", "n"),
    ("yes", "no"),
)


@dataclass(frozen=True)
class Coding:
    """The codes of a response file, stored so that later files are scored in the same way.

    Parameters
    ----------
    missing, omitted : code or list of codes, optional
        Codes for a missing response, and codes that score 0.
    key : dict or (item, correct answers) pairs, optional
        The answer key.
    options : list, optional
        The options of the keyed items. Empty selects the default sets, such as A to E.
    ignore : list of str, optional
        Columns that are known not to be items.
    points : dict or (item, points) pairs, optional
        The value of a correct response, for one-step items whose cells contain 0 or that value.

    Examples
    --------
    >>> coding = Coding(missing=[9, "99.0"])
    >>> coding.missing, Coding(**coding.to_dict()) == coding
    (('9', '99'), True)
    """

    missing: Any = ()
    omitted: Any = ()
    key: Any = ()
    options: Any = ()
    ignore: Any = ()
    points: Any = ()

    def __post_init__(self) -> None:
        for name in "missing", "omitted", "options":
            object.__setattr__(self, name, normalize_codes(getattr(self, name)))
        object.__setattr__(
            self, "key", tuple((item, normalize_codes(answers)) for item, answers in dict(self.key).items())
        )
        object.__setattr__(
            self, "ignore", tuple(map(to_label, () if self.ignore is None else ensure_list(self.ignore)))
        )
        object.__setattr__(
            self, "points", tuple((item, normalize_cell(value)) for item, value in dict(self.points).items())
        )
        if shared_codes := set(self.missing) & set(self.omitted):
            raise InputError(
                f"{format_quoted_list(sorted(shared_codes))} is in both ",
                Option("missing"),
                " and ",
                Option("omitted"),
                ". Remove it from one.",
            )

    def to_dict(self) -> dict[str, Any]:
        """Convert the coding to JSON-compatible values.

        Returns
        -------
        dict
            The fields. ``Coding(**fields)`` restores the coding.
        """
        return asdict(self)

    @cached_property
    def _answers_by_item(self) -> dict[str, tuple[str, ...]]:
        return dict(self.key)

    @cached_property
    def _points_by_item(self) -> dict[str, str]:
        return dict(self.points)

    @cached_property
    def valid_options(self) -> set[str]:
        """The tokens that are an answer to a keyed item."""
        correct_answers = {answer for _, answers in self.key for answer in answers}
        default_sets = [options for options in _DEFAULT_OPTION_SETS if correct_answers & set(options)]
        return correct_answers.union(*([self.options] if self.options else default_sets))

    def build_score_map(self, item: str, max_score: int) -> dict[str, int]:
        """Map each valid token of an item to its score.

        Parameters
        ----------
        item : str
            The item's name.
        max_score : int
            The item's number of steps.

        Returns
        -------
        dict
            The score of each normalized token, or -1 for a missing response.
        """
        if item in self._answers_by_item:
            fixed_scores = dict.fromkeys(self._answers_by_item[item], 1)
            default_scores = dict.fromkeys(self.valid_options, 0)
        elif item in self._points_by_item:
            fixed_scores, default_scores = {"0": 0, self._points_by_item[item]: 1}, {}
        else:
            fixed_scores = {str(score): score for score in range(max_score + 1)}
            default_scores = {"false": 0, "true": 1} if max_score == 1 else {}
        declared_scores = dict.fromkeys(self.missing, -1) | dict.fromkeys(self.omitted, 0)
        if conflicts := [
            code for code, score in declared_scores.items() if fixed_scores.get(code, score) != score
        ]:
            raise InputError(
                Option("missing" if conflicts[0] in self.missing else "omitted"),
                f" lists {conflicts[0]!r}, which is a valid response to item {item!r}. Remove it from "
                "the list, or recode the file so that the two differ.",
            )
        return {"": -1, DECLARED_MISSING: -1} | default_scores | fixed_scores | declared_scores

    def score_column(self, column: pd.Series, item: str, max_score: int) -> NDArray[np.int8]:
        """Score one item's column.

        Parameters
        ----------
        column : Series
            The item's raw cells.
        item : str
            The item's name.
        max_score : int
            The item's number of steps.

        Returns
        -------
        (N,) int8 array
            The scores, with -1 for a missing response, ``EMPTY_CELL`` or ``INVALID_CELL``.
        """
        score_map = self.build_score_map(item, max_score) | {"": EMPTY_CELL}
        normalize = normalize_cell if item in self._answers_by_item else normalize_score
        cell_index, cells = pd.factorize(column)  # NaN has index -1, which selects the last entry
        cell_scores = [score_map.get(normalize(cell), INVALID_CELL) for cell in cells.tolist()]
        return np.array([*cell_scores, EMPTY_CELL], dtype=np.int8)[cell_index]


def normalize_score(cell: Any) -> str:
    """Normalize a cell, and reduce a Google Forms score such as "1.00 / 1" to the points earned."""
    token = normalize_cell(cell)
    return normalize_cell(match[1]) if (match := _SCORE_WITH_MAXIMUM.fullmatch(token)) else token


def normalize_codes(values: Any) -> tuple[str, ...]:
    """Return the distinct normalized tokens of one code or of a list of codes."""
    if isinstance(values, Mapping):
        raise InputError(f"Expected one code or a list of codes, not {values!r}.")
    return tuple(dict.fromkeys(map(normalize_cell, () if values is None else ensure_list(values))))


def parse_points(points: Any, q: QMatrix, keyed_items: Collection[str]) -> dict[str, str]:
    """Return the token of a correct response by item. A scalar applies to each unkeyed one-step item."""
    is_eligible = [
        n_steps == 1 and item not in keyed_items for item, n_steps in zip(q.items, q.max_scores, strict=True)
    ]
    if np.isscalar(points):
        points = dict.fromkeys(compress(q.items, is_eligible), points)
    token_by_item = {}
    for index, value in index_by_item(points, q.items, "points").items():
        if not is_number(token := normalize_cell(value)) or float(token) <= 0:
            raise InputError(
                Option("points"), f" is {value!r} for item {q.items[index]!r}, but must be a positive number."
            )
        if not is_eligible[index]:
            raise InputError(
                Option("points"),
                f" names item {q.items[index]!r}, which has several steps or an answer key. Omit that item.",
            )
        token_by_item[q.items[index]] = token
    return token_by_item
