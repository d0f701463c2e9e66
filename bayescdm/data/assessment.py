"""Responses together with their Q-matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayescdm.arrays import Floats
from bayescdm.data.coding import Coding
from bayescdm.data.normalization import format_quoted_list
from bayescdm.data.occasions import Occasions, Panel
from bayescdm.data.person_data import align_person_data
from bayescdm.data.qmatrix import QMatrix, copy_read_only
from bayescdm.data.repeated import parse_responses
from bayescdm.data.responses import ParsedResponses, ReadKeywords
from bayescdm.data.survey import SurveyDesign
from bayescdm.data.tables import Source
from bayescdm.data.weights import scale_weights
from bayescdm.errors import InputError
from bayescdm.text import format_count, format_list


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Assessment:
    """Validated, scored responses and their Q-matrix.

    Parameters
    ----------
    responses : DataFrame, array or path
        One row per person and one column per item, matched to ``q`` by name; or one row per person and item.
        A list of such tables has one per occasion, labelled 1, 2, ...; a dict has them by label.
    q : DataFrame, array or path, optional
        The items, an optional ``step`` column, and a 0/1 column per attribute or a column of skill names.
        Omit it if ``responses`` is a workbook or a long table that contains the Q-matrix.
    id : str or False, optional
        The column of person ids, inferred by default. False numbers the rows.
    weights : str or array, optional
        Sampling weights, or their column.
    strata, psu : str, optional
        The columns of a survey's strata, and of its primary sampling units, which are nested within strata.
    replicate_weights : list of str, optional
        The columns of replicate weights, instead of ``strata`` and ``psu``. ``*`` matches any text.
    replicate_method : {"jackknife", "fay", "bootstrap"}, optional
        How the replicate weights were made.
    fay_rho : float, default 0.5
        The coefficient of Fay's method. 0 gives balanced repeated replication.
    replicate_scale : float, optional
        The factor on the replicates' sum of squared differences, if not the method's.
    missing, omitted : code or list of codes, optional
        Codes for a missing response, and codes that score 0.
    key : dict, sequence, path or False, optional
        The correct answers, for items whose cells contain the selected option. By default, a key sheet, key
        column or key row applies if the cells are not scores. False states that they are scores.
    options : list, optional
        Every option of the keyed items, if not A to E, 1 to 5, true and false, or yes and no.
    max_score : int or dict, optional
        The maximum score of partial-credit items that have one row in ``q``.
    points : number or dict, optional
        The value of a correct response, for one-step items whose cells contain 0 or that value.
    ignore : list of str or True, optional
        Extra columns to exclude although they resemble items.
    ignore_rows : list of str or False, optional
        The labels of all rows that are not persons, inferred by default. False keeps every row.
    long : three column names or False, optional
        The person, item and score columns of a long table, if their names do not identify them.
    attempt : {"first", "last"}, optional
        Which of a person's repeated rows to keep, within each occasion.
    attempt_order : str or False, optional
        The column of numbers or ISO 8601 times that orders the attempts. False selects row order.
    merge_ids : bool, optional
        Whether ids that differ only in letter case, spacing or leading zeros are one person.
    occasion : str, optional
        The column of time points, for repeated measurements.
    occasion_order : list, optional
        The occasions from first to last, if their labels do not show the order. It also labels a list of
        tables.
    attributes : list of str, optional
        The Q-matrix's attribute columns, or its column of skill names.
    levels : dict or int, optional
        The number of levels of each ordinal attribute: 3 means 0, 1 and 2. Its entries in ``q`` are the level
        required. One number applies to every attribute that has an entry above 1.
    q_items : list of str, optional
        The item names, in row order, of a Q-matrix that has none.
    header, q_header : bool, optional
        Whether the response file and the Q-matrix file have a header row, inferred by default.
    encoding, q_encoding : str, optional
        The encoding of text files without a byte-order mark (UTF-8 by default), and that of ``q`` if it
        differs.
    sheet, q_sheet, key_sheet : str, optional
        The worksheets or R objects that contain the responses, the Q-matrix and the key.

    Attributes
    ----------
    scores : (N, J) int8 array
        In the Q-matrix's item order, with -1 for a missing response.
    q : QMatrix
        The Q-matrix.
    persons : Index
        The person ids. With occasions, a row is one person at one occasion, and has both labels.
    occasions : Occasions or None
        The ``column`` of occasions, and their ``labels`` in the order of time.
    weights : (N,) float array or None
        Sampling weights, scaled to sum to N.
    design : SurveyDesign or None
        The weights with any strata, PSUs or replicate weights. It is None only if ``weights`` is.
    coding : Coding
        The mapping from response codes to scores.
    ignored_columns : tuple of str
        The input columns that are not items, ids or part of the survey design.
    person_data : DataFrame
        The values of those columns and of any strata and PSUs, indexed like ``persons``. For a long table,
        only the columns that are constant within each person.
    inferences : dict
        What was inferred about the input's layout, by title. Printing the assessment shows it.

    Examples
    --------
    >>> responses = pd.DataFrame({"id": ["ann", "bo"], "E1": [1, 9], "E2": [0, 1]})
    >>> q = pd.DataFrame({"item": ["E1", "E2"], "add": [1, 1], "carry": [0, 1]})
    >>> Assessment(responses, q, missing=9).scores.tolist()
    [[1, 0], [-1, 1]]
    """

    scores: NDArray[np.int8]
    q: QMatrix
    persons: pd.Index
    weights: Floats | None
    coding: Coding
    ignored_columns: tuple[str, ...]
    person_data: pd.DataFrame
    inferences: Mapping[str, str]
    design: SurveyDesign | None
    occasions: Occasions | None

    def __init__(
        self,
        responses: Source | ParsedResponses,
        q: QMatrix | Source | None = None,
        **keywords: Unpack[ReadKeywords],
    ) -> None:
        if not isinstance(responses, ParsedResponses):
            responses = parse_responses(responses, q, Coding(), allow_subset=False, **keywords)
        for name, value in _validate_responses(responses)._asdict().items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_scores(
        cls,
        scores: ArrayLike,
        q: QMatrix,
        persons: Any = None,
        weights: ArrayLike | None = None,
        coding: Coding | None = None,
        ignored_columns: tuple[str, ...] = (),
        person_data: pd.DataFrame | None = None,
        design: SurveyDesign | None = None,
        occasions: Occasions | None = None,
    ) -> Self:
        """Create an assessment from a score matrix, without parsing.

        Parameters
        ----------
        scores : (N, J) int array
            In the item order of ``q``, with -1 for a missing response. N may be 0.
        q : QMatrix
            The Q-matrix.
        persons : Index or sequence, optional
            The person ids. The default is 0 to N - 1.
        weights : (N,) array, optional
            Sampling weights, on any scale.
        coding : Coding, optional
            The coding to apply to new examinees' responses.
        ignored_columns : tuple of str, optional
            The input columns that are not items, ids or weights.
        person_data : DataFrame, optional
            One row per person, indexed by id, or in row order with the default index.
        design : SurveyDesign, optional
            The survey design of the same persons, instead of ``weights``.
        occasions : Occasions, optional
            The occasions of repeated measurements. ``persons`` then has the id and the occasion of each row.

        Returns
        -------
        Assessment
            An assessment with read-only copies of the arrays.

        Examples
        --------
        >>> from bayescdm.data.qmatrix import parse_q
        >>> Assessment.from_scores([[1, -1]], parse_q([[1], [1]])).n_persons
        1
        """
        ids = pd.RangeIndex(np.shape(scores)[0]) if persons is None else persons
        ids = ids.copy() if isinstance(ids, pd.Index) else pd.Index(ids)
        return cls(
            ParsedResponses(
                np.asarray(scores),
                q,
                ids,
                weights,
                coding or Coding(),
                tuple(ignored_columns),
                align_person_data(person_data, ids),
                {},
                design,
                occasions,
            ),
        )

    @property
    def n_persons(self) -> int:
        """The number of persons, with or without responses."""
        return len(self.person_ids)

    @property
    def person_ids(self) -> pd.Index:
        """The distinct ids, in the order of their first rows."""
        return self.panel.ids if self.panel else self.persons

    @property
    def n_rows(self) -> int:
        """The number of rows of ``scores``: one for each person, or for each person and occasion."""
        return len(self.scores)

    @cached_property
    def panel(self) -> Panel | None:
        """The person and the occasion of each row, if there are occasions and rows."""
        return Panel.from_labels(self.occasions, self.persons) if self.occasions and self.n_rows else None

    @property
    def responses(self) -> pd.DataFrame:
        """The scores by person and item, with NA for a missing response."""
        columns = (pd.arrays.IntegerArray(column.copy(), column < 0) for column in self.scores.T)
        return pd.DataFrame(dict(zip(self.q.items, columns, strict=True)), index=self.persons)

    def _describe(self) -> dict[str, str]:
        """Return the rows of the printed summary, by title."""
        q, is_missing = self.q, self.scores < 0
        steps = f" in {len(q.step_item):,} steps" if len(q.step_item) > len(q.items) else ""
        summary = {
            "Assessment": f"{format_count(self.n_persons, 'person')}, {format_count(len(q.items), 'item')}"
            f"{steps}, {format_count(len(q.levels.names), 'attribute')} ({', '.join(q.levels.descriptions)})"
        }
        if panel := self.panel:
            column, labels = panel.occasions
            sizes = np.bincount(panel.occasion_index, minlength=len(labels)).tolist()
            counts = (
                f"{label} ({format_count(n, 'person')})" for label, n in zip(labels, sizes, strict=True)
            )
            summary[f"Occasions in {column!r}"] = format_list(counts)
            summary["At every occasion"] = format_count(
                int((panel.row_index >= 0).all(axis=1).sum()), "person"
            )
        summary |= self.inferences
        if is_missing.any():
            summary["Missing"] = (
                f"{format_count(int(is_missing.sum()), 'response')} ({is_missing.mean():.1%})"
            )
        if self.weights is not None and self.n_persons:
            summary["Weights"] = f"from {self.weights.min():.3g} to {self.weights.max():.3g}"
        if self.design and self.design.is_complex:
            summary["Survey design"] = self.design.description
        items, is_empty = np.array(q.items), is_missing.all(axis=0)
        is_constant = ~is_empty & ((self.scores == self.scores.max(axis=0, initial=0)) | is_missing).all(
            axis=0
        )
        name_lists = {
            "Persons with no responses": [
                "{} at {}".format(*label) if self.panel else label
                for label in self.persons[is_missing.all(axis=1)]
            ],
            "Items with no responses": items[is_empty] if self.n_persons else (),
            "Items with a constant score": items[is_constant] if self.n_persons > 1 else (),
            "Items with an unused intermediate score": [
                item
                for item, n_steps, column in zip(q.items, q.max_scores, self.scores.T, strict=True)
                if n_steps > 1 and n_steps in column and not np.isin(np.arange(1, n_steps), column).all()
            ],
            "Other columns": self.ignored_columns,
        }
        return summary | {
            title: format_quoted_list(names, 12) for title, names in name_lists.items() if len(names)
        }

    def __repr__(self) -> str:
        return "\n  ".join(f"{title}: {text}" for title, text in self._describe().items())

    def _repr_html_(self) -> str:
        summary = pd.DataFrame(self._describe().items()).to_html(header=False, index=False, border=0)
        step_counts = pd.DataFrame(
            [self.q.required.sum(axis=0)], ["steps that require it"], list(self.q.attributes)
        )
        # The classes stop notebooks from typesetting a name such as $x$.
        return f'<div class="tex2jax_ignore mathjax_ignore">{summary}{step_counts.to_html(border=0)}</div>'


def _validate_responses(parsed: ParsedResponses) -> ParsedResponses:
    """Validate the scores and weights, and replace them with read-only arrays."""
    scores, expected_shape = parsed.scores, (len(parsed.persons), len(parsed.q.items))
    if scores.shape != expected_shape:
        raise InputError(
            f"scores has shape {scores.shape}, but the persons and items imply {expected_shape}."
        )
    if scores.size and not (scores.min() >= -1 and (scores.max(axis=0) <= parsed.q.max_scores).all()):
        raise InputError(
            "scores must be from 0 to each item's number of steps, or -1 for a missing response."
        )
    design, weights = parsed.design, parsed.design.weights if parsed.design else parsed.weights
    if weights is not None:
        weights = copy_read_only(scale_weights(weights, parsed.persons), np.float64)
        design = replace(design, weights=weights) if design else SurveyDesign(weights)
    if parsed.occasions and len(scores):
        column, labels = parsed.occasions
        codes = Panel.from_labels(parsed.occasions, parsed.persons).occasion_index
        values = pd.Categorical.from_codes(codes, pd.Index(labels), ordered=True)
        parsed = parsed._replace(person_data=parsed.person_data.assign(**{column: values}))
    return parsed._replace(scores=copy_read_only(scores, np.int8), weights=weights, design=design)
