"""HTML reports and feedback sheets."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Unpack

import pandas as pd

from bayescdm.api.dif import get_dif_result
from bayescdm.api.selection import Selection
from bayescdm.data.assessment import Assessment
from bayescdm.data.responses import ReadKeywords
from bayescdm.data.tables import Source
from bayescdm.errors import InputError
from bayescdm.io.writing import write_atomically
from bayescdm.reporting import pages
from bayescdm.reporting.feedback import render_feedback
from bayescdm.reporting.sections.persons import select_persons
from bayescdm.results.fit import Fit, get_estimates, get_named_estimates
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import DEFAULT_CERTAINTY
from bayescdm.subgroups.differences import Column
from bayescdm.validation import ensure_list, reject_options


def report(
    subject: Fit | Mapping[str, Fit] | Selection | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    by: Column | Iterable[Column] | None = None,
    persons: bool = False,
    checks: bool = True,
    title: str | None = None,
) -> None:
    """Write one self-contained HTML file: findings in plain words, the evidence, and a methods paragraph.

    Parameters
    ----------
    subject : Fit, dict of str to Fit, Selection, or the table of `detect_dif`
        The report of a comparison or a selection also describes the preferred model.
    path : str or path
        The file, which is written atomically.
    by : str, Series or list of them, optional
        Person columns by which to compare mastery, beside those that the model names. Levels with fewer
        than 10 persons are withheld.
    persons : bool, default False
        Whether to add each person's results. Otherwise the report has nothing about any person.
    checks : bool, default True
        Whether to check a single fit's design, fit and reliability, or to test each of several by M2.
    title : str, optional
        The heading.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> fit = cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)
    >>> cdm.report(fit, "report.html", title="Grammar, spring term")
    """
    target = _validate_html_path(path)
    columns = [] if by is None else [by] if isinstance(by, pd.Series) else ensure_list(by)
    if isinstance(subject, Selection):
        page = pages.render_selection(subject.result, title, persons, checks, columns)
    elif isinstance(subject, pd.DataFrame):
        result = get_dif_result(subject)
        reject_options({"by": by, "persons": persons or None}, (), "the table of detect_dif()")
        page = pages.render_dif(result, title)
    elif isinstance(subject, Mapping):
        page = pages.render_comparison(get_named_estimates(subject), title, persons, checks, columns)
    elif isinstance(subject, Fit):
        page = pages.render_fit(subject.estimates, title, persons, checks, columns)
    else:
        raise InputError(
            f"report takes a fit, a dict of fits or a selection, not a {type(subject).__name__}. "
            "Pass what sample(), find_mode(), select_rules() or detect_dif() returns."
        )
    _write_page(page, target)


def feedback(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    responses: Assessment | Source | None = None,
    ids: Iterable[object] | None = None,
    names: Mapping[str, str] | None = None,
    certainty: float = DEFAULT_CERTAINTY,
    cutoff: float = 0.5,
    title: str | None = None,
    **keywords: Unpack[ReadKeywords],
) -> None:
    """Write a class overview and a printable page for each person, in a teacher's words.

    Parameters
    ----------
    fit : Fit
        A posterior or a mode.
    path : str or path
        The file, which is written atomically.
    responses : path, DataFrame, array or Assessment, optional
        New responses, read as by `score`. By default, the fitted ones.
    ids : list, optional
        The persons to include. By default everyone, up to 5,000.
    names : dict of str to str, optional
        The labels of the attributes, such as ``{"lexical": "Choosing words"}``.
    certainty : float, default 0.8
        The probability, for or against, at which mastery is stated. Less is "not enough evidence", and so
        is a probability that the person's own responses do not support.
    cutoff : float, default 0.5
        Under partial mastery, the degree that counts as mastered.
    title : str, optional
        The heading.
    **keywords
        Those of `Assessment`, for new responses.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> fit = cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)
    >>> cdm.feedback(fit, "feedback.html", ids=range(1, 26), names={"lexical": "Choosing words"})
    """
    estimates, target = get_estimates(fit), _validate_html_path(path)
    scorer = select_persons(create_scorer(estimates, responses, **keywords), ids)
    _write_page(render_feedback(scorer, names or {}, certainty, cutoff, title), target)


def _validate_html_path(path: str | os.PathLike[str]) -> Path:
    """Fail before the work is done, and never overwrite a file of another type, such as the responses."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise InputError(f"{str(path)!r} is not the name of an HTML file. Use one such as 'report.html'.")
    if not target.parent.is_dir():
        raise InputError(f"There is no directory {str(target.parent)!r} to write to. Create it first.")
    return target


def _write_page(page: str, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
