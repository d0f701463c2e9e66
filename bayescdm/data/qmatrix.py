"""The Q-matrix: which attributes each step of each item requires."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayescdm.arrays import Bools, Ints
from bayescdm.data import limits
from bayescdm.data.formats.options import LoadOptions
from bayescdm.data.levels import Levels
from bayescdm.data.normalization import format_quoted_list, match_names, normalize_cell
from bayescdm.data.q_parsing.layouts import QFields, pair_unnamed_items, parse_q_table
from bayescdm.data.q_parsing.levels import LevelCounts
from bayescdm.data.q_parsing.table import QTable, find_q_header
from bayescdm.data.sheets import find_q_sheet
from bayescdm.data.tables import Source, open_source
from bayescdm.errors import InputError, Option

type MaxScore = int | Mapping[Any, int] | Sequence[int] | Ints | pd.Series

# Result tables have these columns in addition to one column per attribute.
_RESERVED_NAMES = frozenset(
    {
        "item",
        "step",
        "person",
        "draw",
        "profile",
        "profile_probability",
        "tied_profiles",
        "n_responses",
        "unmeasured",
        "theta",
        "theta_sd",
    }
)


@dataclass(frozen=True, eq=False, repr=False)
class QMatrix:
    """The attributes that each step requires. `parse_q` builds and validates one.

    Parameters
    ----------
    items, attributes : tuple of str
        The names. An ordinal attribute has one for each level above 0, such as "slope>=2".
    step_item : (S,) int array
        Each step's index in ``items``. Steps are ordered by item, then by step number.
    required : (S, K) bool array
        Whether each step requires each attribute.

    Examples
    --------
    >>> parse_q([[1, 0], [1, 1]], max_score={"I2": 2}).step_labels
    ('I1', 'I2:1', 'I2:2')
    """

    items: tuple[str, ...]
    attributes: tuple[str, ...]
    step_item: Ints
    required: Bools

    def __post_init__(self) -> None:
        object.__setattr__(self, "items", tuple(self.items))
        object.__setattr__(self, "attributes", tuple(self.attributes))
        object.__setattr__(self, "step_item", copy_read_only(self.step_item, np.int64))
        object.__setattr__(self, "required", copy_read_only(self.required, np.bool_))

    @cached_property
    def levels(self) -> Levels:
        """Which of ``attributes`` are the levels of one ordinal attribute."""
        return Levels.from_indicators(self.attributes)

    @cached_property
    def step_number(self) -> Ints:
        """Each step's number within its item, from 1."""
        start_index = np.searchsorted(self.step_item, self.step_item)
        return copy_read_only(np.arange(len(start_index)) - start_index + 1, np.int64)

    @cached_property
    def max_scores(self) -> Ints:
        """Each item's number of steps."""
        return copy_read_only(np.bincount(self.step_item), np.int64)

    @cached_property
    def step_labels(self) -> tuple[str, ...]:
        """Labels such as "E1" for a one-step item, and "I15:3" for a step of a partial-credit item."""
        return tuple(
            self.items[item] if self.max_scores[item] == 1 else f"{self.items[item]}:{number}"
            for item, number in zip(self.step_item, self.step_number, strict=True)
        )

    @property
    def step_noun(self) -> str:
        """The word for a row in messages: "item", unless some item has several steps."""
        return "step" if len(self.required) > len(self.items) else "item"

    @cached_property
    def step_keys(self) -> tuple[tuple[str, int], ...]:
        """Each step's item and number, which are its key in a dict of rules."""
        return tuple(
            zip((self.items[item] for item in self.step_item), self.step_number.tolist(), strict=True)
        )

    def to_frame(self) -> pd.DataFrame:
        """Convert the Q-matrix to a table.

        Returns
        -------
        DataFrame
            One row per step, with ``item``, ``step`` and a column per attribute: 0, 1 or a higher level.

        Examples
        --------
        >>> list(parse_q([[1, 0], [1, 1]]).to_frame())
        ['item', 'step', 'A1', 'A2']
        """
        steps = pd.DataFrame({"item": [self.items[j] for j in self.step_item], "step": self.step_number})
        return steps.join(
            pd.DataFrame(self.levels.compute_levels(self.required), columns=list(self.levels.names))
        )

    def compute_outcomes(self, scores: Ints) -> NDArray[np.int8]:
        """Convert item scores to step outcomes.

        Parameters
        ----------
        scores : (N, J) int array
            The scores, with -1 for a missing response.

        Returns
        -------
        (N, S) int8 array
            1 for a success, 0 for a failure, and -1 for a step that is missing or was not reached.

        Examples
        --------
        >>> parse_q([[1]], max_score=3).compute_outcomes(np.array([[1]])).tolist()
        [[1, 0, -1]]
        """
        margin = np.asarray(scores, dtype=np.int8).take(self.step_item, axis=1)
        margin -= (self.step_number - 1).astype(np.int8)
        return np.sign(margin, out=margin)

    def _get_comparison_key(self) -> tuple[object, ...]:
        return self.items, self.attributes, self.step_item.tobytes(), self.required.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QMatrix) and self._get_comparison_key() == other._get_comparison_key()

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def __repr__(self) -> str:
        return f"QMatrix\n{self.to_frame().to_string(index=False, max_rows=60)}"


def parse_q(
    q: QMatrix | Source,
    max_score: MaxScore | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    columns: Sequence[str] = (),
    levels: LevelCounts | None = None,
) -> QMatrix:
    """Read and validate a Q-matrix.

    Parameters
    ----------
    q : QMatrix, path, DataFrame or array
        The items, an optional ``step`` column, and a 0/1 column per attribute or a column of skill names.
    max_score : int, or one int per item, optional
        Expands a one-row item to that many steps, each with the row's attributes.
    encoding, sheet : str, optional
        The file's text encoding, and its worksheet.
    columns : sequence of str, optional
        The response columns. They show whether ``q`` is transposed, and name its items if it has no names.
    levels : int or dict, optional
        The number of levels of ordinal attributes, including level 0.

    Returns
    -------
    QMatrix
        The validated Q-matrix.

    Examples
    --------
    >>> parse_q(pd.DataFrame({"item": ["E1", "E2"], "add": [1, 1], "carry": [0, 1]})).attributes
    ('add', 'carry')
    """
    if isinstance(q, QMatrix) and levels is not None:
        raise InputError(Option("levels"), " does not apply to a Q-matrix that is already parsed. Omit it.")
    if not isinstance(q, QMatrix):
        options = build_q_options(encoding, None)
        source = open_source(q, options)
        sheet = (
            find_q_sheet(source, (), is_required=True)
            if sheet is None
            else source.resolve_sheet(sheet, "q_sheet")
        )
        fields = parse_q_table(
            QTable.from_frame(source.load_table(sheet or "", options)), columns, levels=levels
        )
        if not fields.has_item_names:
            fields = fields._replace(items=pair_unnamed_items(fields.items, columns, is_ordered=True))
        q = build_q(fields)
    return q if max_score is None else _validate_q(_expand_steps(q, max_score))


def build_q_options(encoding: str | None, header: bool | None) -> LoadOptions:
    """Return the options for loading a Q-matrix table."""
    return LoadOptions(encoding, "q_encoding", find_header=partial(find_q_header, header=header))


def build_q(fields: QFields) -> QMatrix:
    """Build and validate a Q-matrix."""
    return _validate_q(QMatrix(fields.items, fields.attributes, fields.step_item, fields.required))


def index_by_item(values: Any, items: Sequence[str], keyword: str) -> dict[int, Any]:
    """Map item indices to a keyword's values, which are given by item name or in item order."""
    if isinstance(values, pd.Series) and values.index.equals(pd.RangeIndex(len(items))):
        values = values.tolist()
    if not isinstance(values, Mapping | pd.Series):
        if not isinstance(values, Iterable) or len(values := list(values)) != len(items):
            raise InputError(
                Option(keyword), f" needs one value for each of the {len(items)} items, or a dict."
            )
        return dict(enumerate(values))
    value_by_index = {}
    for (name, value), index in zip(values.items(), match_names(values.keys(), items), strict=True):
        if index is None:
            raise InputError(
                Option(keyword), f" names {name!r}, but the Q-matrix's items are {format_quoted_list(items)}."
            )
        if index in value_by_index:
            raise InputError(Option(keyword), f" names item {items[index]!r} twice. Remove one entry.")
        value_by_index[index] = value
    return value_by_index


def copy_read_only(values: Any, dtype: type[np.generic]) -> NDArray[Any]:
    """Return a read-only, C-ordered copy."""
    array = np.array(values, dtype=dtype, order="C")
    array.flags.writeable = False
    return array


def _expand_steps(q: QMatrix, max_score: Any) -> QMatrix:
    repeats = np.ones(len(q.items), dtype=int)
    for index, value in index_by_item(
        [max_score] * len(q.items) if np.isscalar(max_score) else max_score, q.items, "max_score"
    ).items():
        if not normalize_cell(value).isdecimal() or (n_steps := int(normalize_cell(value))) < 1:
            raise InputError(
                Option("max_score"),
                f" is {value!r} for item {q.items[index]!r}, but must be an integer of at least 1.",
            )
        _validate_step_count(n_steps, q.items[index])
        if q.max_scores[index] not in (1, n_steps):
            raise InputError(
                f"Item {q.items[index]!r} has {q.max_scores[index]} steps in the Q-matrix, but ",
                Option("max_score"),
                f" is {n_steps}. Omit it for items whose steps the Q-matrix lists.",
            )
        repeats[index] = n_steps // q.max_scores[index]
    steps = np.repeat(np.arange(len(q.step_item)), repeats[q.step_item])
    return replace(q, step_item=q.step_item[steps], required=q.required[steps])


def _validate_step_count(n_steps: int, item: str) -> None:
    limits.require_at_most(
        n_steps, limits.MAX_STEPS_PER_ITEM, f"steps in item {item!r}", "Merge adjacent score categories."
    )


def _validate_q(q: QMatrix) -> QMatrix:
    limits.require_at_most(
        len(q.attributes),
        limits.MAX_ATTRIBUTES,
        f"attributes ({format_quoted_list(q.attributes, 3)})",
        f"Merge related attributes, or fit subsets of up to {limits.MAX_ATTRIBUTES} with their items. "
        "If these are items, name the Q-matrix's first column 'attribute'.",
    )
    limits.require_at_most(len(q.items), limits.MAX_ITEMS, "items", "Analyze subsets of the items.")
    limits.require_at_most(len(q.step_item), limits.MAX_STEPS, "steps", "Analyze subsets of the items.")
    _validate_step_count(int(q.max_scores.max()), q.items[q.max_scores.argmax()])
    n_required = q.required.sum(axis=1)
    limits.require_at_most(
        int(n_required.max()),
        limits.MAX_ATTRIBUTES_PER_STEP,
        f"attributes required by {q.step_labels[n_required.argmax()]!r}",
        "Keep its most important attributes, or split it into steps.",
    )
    if empty_steps := [step for step, count in zip(q.step_labels, n_required, strict=True) if not count]:
        raise InputError(
            f"The Q-matrix requires no attribute for {format_quoted_list(empty_steps)}. Set one to 1, or "
            "delete the row."
        )
    if unused := [name for name, column in zip(q.attributes, q.required.T, strict=True) if not column.any()]:
        raise InputError(
            f"No item in the Q-matrix requires {format_quoted_list(unused)}. Set it to 1 for an item, or "
            "delete the column."
        )
    level_columns = {f"{name}_level" for name in q.levels.chains}
    if reserved := [name for name in q.levels.names if name in _RESERVED_NAMES | level_columns]:
        raise InputError(
            f"Result tables reserve the column name {format_quoted_list(reserved)}. Rename that attribute."
        )
    for kind, names in ("attribute", q.attributes), ("step", q.step_labels):
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(
                f"The Q-matrix has more than one {kind} named {format_quoted_list(duplicates)}. Rename one."
            )
    return q
