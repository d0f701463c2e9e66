"""Reading responses, to fit a model or to score new examinees with one."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from bayescdm.data.assessment import Assessment
from bayescdm.data.coding import Coding
from bayescdm.data.occasions import Occasions
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.repeated import parse_responses
from bayescdm.data.response_parsing.occasion_labels import find_occasion_column, parse_occasions
from bayescdm.data.responses import ParsedResponses, ReadKeywords
from bayescdm.data.splitting import get_source_q, merge_copies, split_responses
from bayescdm.data.tables import Source
from bayescdm.errors import InputError, Option


def read(
    responses: Source, q: QMatrix | Source | None = None, **keywords: Unpack[ReadKeywords]
) -> Assessment:
    """Read responses and their Q-matrix from text, xlsx, SPSS, Stata, R or Parquet files.

    Parameters
    ----------
    responses : path, DataFrame or array
        One row per person and one column per item, or one row per person and item. A list or dict of such
        tables has one per occasion.
    q : path, DataFrame or array, optional
        The Q-matrix. Omit it if ``responses`` is a workbook or a long table that contains it.
    **keywords
        The keywords of `Assessment`, such as ``id``, ``weights``, ``missing``, ``key`` and ``occasion``.

    Returns
    -------
    Assessment
        The validated scores and the Q-matrix.

    Examples
    --------
    >>> read({"E1": ["A", "C"], "E2": ["B", "B"]}, [[1, 0], [0, 1]], key="AB").scores.tolist()
    [[1, 1], [0, 1]]
    """
    return Assessment(responses, q, **keywords)


def read_new_responses(
    responses: Assessment | Source,
    q: QMatrix,
    coding: Coding | Mapping[str, Any] | None = None,
    occasions: Occasions | None = None,
    **keywords: Unpack[ReadKeywords],
) -> Assessment:
    """Read new examinees' responses to any subset of a calibrated test's items, in any order.

    Parameters
    ----------
    responses : path, DataFrame, array or Assessment
        Items without a column are missing. A dict or Series by item is one person.
    q : QMatrix
        The Q-matrix of the calibration data.
    coding : Coding or dict of its fields, optional
        The coding of the calibration data. It does not apply to an `Assessment`, which is already scored.
    occasions : Occasions, optional
        The occasions of the calibration data. The responses then need their column, and any of their labels.
    **keywords
        The keywords of `Assessment`. They override ``coding``.

    Returns
    -------
    Assessment
        The new examinees' scores, with a column for every item of ``q``.

    Examples
    --------
    >>> from bayescdm.data.qmatrix import parse_q
    >>> read_new_responses({"I2": 1}, parse_q([[1, 0], [0, 1]])).scores.tolist()
    [[-1, 1]]
    """
    for keyword, subject in {"max_score": "steps", "levels": "attributes"}.items():
        if keywords.get(keyword) is not None:
            raise InputError(
                Option(keyword),
                f" does not apply to new examinees, because the fit defines the {subject}. Omit it.",
            )
    if not isinstance(responses, Assessment):
        coding = coding if isinstance(coding, Coding) else Coding(**(coding or {}))
        parsed = parse_responses(
            responses, get_source_q(q), coding, allow_subset=True, known_occasions=occasions, **keywords
        )
        return split_responses(Assessment(parsed), q)
    if occasions and responses.occasions != occasions:
        responses = _match_occasions(responses, occasions, keywords.pop("occasion", None))
    if responses.q == q:
        return responses
    return split_responses(_select_items(merge_copies(responses), get_source_q(q), keywords), q)


def _match_occasions(data: Assessment, occasions: Occasions, column: str | int | None) -> Assessment:
    """Label the rows with the occasions of a fit. Without occasions, ``data`` needs them as a column."""
    name = data.occasions.column if data.occasions else column or occasions
    cells = data.person_data.iloc[:, find_occasion_column(data.person_data, name) or 0]
    _, codes = parse_occasions(cells, np.arange(data.n_rows) + 1, {"occasion": occasions})
    ids = data.persons.get_level_values(0) if data.occasions else data.persons
    persons = occasions.label_rows(ids, codes)
    parsed = ParsedResponses(*(getattr(data, field) for field in ParsedResponses._fields))
    person_data = data.person_data.drop(columns=[cells.name]).set_axis(persons)
    return Assessment(parsed._replace(persons=persons, person_data=person_data, occasions=occasions))


def _select_items(data: Assessment, q: QMatrix, keywords: ReadKeywords) -> Assessment:
    if data.q == q:
        return data
    keywords = {"weights": data.weights, "long": False, "ignore_rows": False, **keywords}
    if data.occasions:  # the index has them
        keywords |= {"occasion": None, "occasion_order": None}
    parsed = parse_responses(data.responses, q, Coding(), allow_subset=True, **keywords)
    rows = data.persons.get_indexer(parsed.persons) if keywords["ignore_rows"] else slice(None)
    person_data = data.person_data.iloc[rows].set_axis(parsed.persons)
    return Assessment(parsed._replace(person_data=person_data, occasions=data.occasions))
