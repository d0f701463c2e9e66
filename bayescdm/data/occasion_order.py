"""Inference of the order in time of occasion labels. Alphabetical order is never used."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cmp_to_key
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd

from bayescdm.data.normalization import is_number, normalize_cell

_DATE = re.compile(r"(?<!\d)(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})(?!\d)")
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%y %m %d", "%d %m %y", "%m %d %y")
_YEAR = re.compile(r"(?<![\d.])(?:19|20)\d\d(?!\d)")
_SCHOOL_YEAR = re.compile(r"(?:19|20)\d\d ?[^\w\s,] ?\d\d")
# Dates that are also numbers, such as 15032024, 3.2024 and 3.24, do not sort as numbers.
_NUMERIC_DATE = re.compile(r"\d{1,4}(19|20)\d\d|\d\d?\.((19|20)\d\d?|[1-3]\d)")
_LEADING_YEAR = re.compile(r"(y|yr|year|g|grade)[\W_]*\d")
_COUNTDOWN = re.compile(r"before|prior|\d[\W_]*(day|week|wk|mo|year|yr)")
_TOKEN = re.compile(r"(?:(?<!\S)-)?\d+(?:\.\d+)?|[^\W\d_]+")
_STAGES = (
    r"screening",
    r"baseline|bl",
    r"pre|prior|before|initial|start|begin(ning)?|entry|boy",
    r"mid(dle|term|point|year)?|interim|intermediate|during|moy",
    r"post|after|final|end(line|term)?|exit|eoy",
    r"followup|fu|delayed|retention|maintenance",
)
_LAST_INITIAL_STAGE = 2
_STAGE_SUFFIX = r"(test|assessment|survey|intervention|treatment|training)?"
_NUMERALS = (
    "one|first|i", "two|second|ii", "three|third|iii", "four|fourth|iv", "five|fifth|v", "six|sixth|vi",
    "seven|seventh|vii", "eight|eighth|viii", "nine|ninth|ix", "ten|tenth",
)  # fmt: skip
_MONTHS = (
    "jan(uary)?", "feb(ruary)?", "mar(ch)?", "apr(il)?", "may", "june?", "july?", "aug(ust)?",
    "sep(t|tember)?", "oct(ober)?", "nov(ember)?", "dec(ember)?",
)  # fmt: skip
_SCHOOL_YEAR_START = 7  # August: without a year, months on both sides of it have two plausible orders
_DAYS_BY_UNIT = {"days?": 1.0, "weeks?|wks?": 7.0, "months?|mos?": 365.25 / 12, "years?|yrs?": 365.25}


class _Position(NamedTuple):
    """What a label states about its time."""

    year: int | None
    month: int | None
    stage: int | None
    numbers: tuple[float, ...]  # a duration is in days
    words: tuple[str, ...]  # the rest of the label
    has_calendar_year: bool  # and not a school year such as 2024/25
    has_leading_year: bool  # as in "Y1 T3", so the first of ``numbers`` is the most significant


def sort_occasions(labels: Sequence[str]) -> list[str] | None:
    """Sort distinct labels in the order of time, or return None if they do not determine it."""
    if len(labels) < 2:
        return list(labels)
    tokens = list(map(normalize_cell, labels))
    if all(map(is_number, tokens)):
        are_dates = all(map(_NUMERIC_DATE.fullmatch, tokens))
        return None if are_dates else _sort_by_keys(labels, list(map(float, tokens)))
    if any(map(_DATE.search, labels)):
        return _sort_dates(labels)
    if any(re.search(r"\d/\d", label) and not _YEAR.search(label) for label in labels):
        return None  # 3/4 is in March or in April
    positions = dict(zip(labels, map(_parse_position, tokens), strict=True))

    def compare_labels(first: str, second: str) -> int:
        return _precedes(positions[second], positions[first]) - _precedes(positions[first], positions[second])

    ordered = sorted(labels, key=cmp_to_key(compare_labels))
    return ordered if all(compare_labels(*pair) < 0 for pair in pairwise(ordered)) else None


def _sort_by_keys(labels: Sequence[str], keys: Sequence[Any]) -> list[str] | None:
    label_by_key = dict(zip(keys, labels, strict=True))
    return [label_by_key[key] for key in sorted(keys)] if len(label_by_key) == len(labels) else None


def _sort_dates(labels: Sequence[str]) -> list[str] | None:
    """Sort dates if every format that fits them all gives the same order."""
    times = pd.to_datetime(pd.Series(labels), format="ISO8601", errors="coerce", utc=True)
    if times.notna().all():
        return _sort_by_keys(labels, times.tolist())
    texts = [" ".join(match.groups()) if (match := _DATE.search(label)) else "" for label in labels]
    orders = []
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            dates: list[date] = [datetime.strptime(text, date_format) for text in texts]
            orders.append(_sort_by_keys(labels, dates))
    return orders[0] if orders and orders.count(orders[0]) == len(orders) else None


def _find_pattern(word: str, patterns: Sequence[str], suffix: str = "") -> int | None:
    return next((i for i, pattern in enumerate(patterns) if re.fullmatch(f"({pattern}){suffix}", word)), None)


def _parse_position(text: str) -> _Position:
    year = int(match[0]) if (match := _YEAR.search(text)) else None
    has_calendar_year = year is not None and not _SCHOOL_YEAR.search(text)
    text = _YEAR.sub("_0_", text, count=1)  # after a space, the hyphen of 2024-03 would be a minus sign
    text = re.sub(r"follow[\W_]+up", "followup", text)
    months, stages, units, numbers, words = [], [], [], [], []
    for token in _TOKEN.findall(re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)):
        if is_number(token):
            numbers.append(float(token))
        elif (index := _find_pattern(token, _NUMERALS)) is not None:
            numbers.append(index + 1)
        elif (index := _find_pattern(token, _MONTHS)) is not None:
            months.append(index)
        elif (index := _find_pattern(token, _STAGES, _STAGE_SUFFIX)) is not None:
            stages.append(index)
        elif (index := _find_pattern(token, list(_DAYS_BY_UNIT))) is not None:
            units.append(list(_DAYS_BY_UNIT.values())[index])
        elif not re.fullmatch(_STAGE_SUFFIX, token):
            words.append(token)
    stage = max(stages, default=None)  # "delayed post-test"
    if len(units) == len(numbers) == 1:
        # "2 weeks pre" precedes "1 week pre", but "week 1 pre" precedes "week 2 pre".
        sign = -1 if stage == _LAST_INITIAL_STAGE and _COUNTDOWN.search(text) else 1
        numbers, words = [sign * numbers[0] * units[0]], [*words, "days"]
    month, has_leading_year = min(months, default=None), bool(_LEADING_YEAR.match(text))
    return _Position(year, month, stage, tuple(numbers), tuple(words), has_calendar_year, has_leading_year)


def _precedes(first: _Position, second: _Position) -> bool:
    """Return whether ``first`` is certainly earlier. False in both directions means that it is unknown."""
    if first.year and second.year and first.year != second.year:
        return first.year < second.year
    if first.stage is not None and second.stage is not None and first.stage != second.stage:
        return first.stage < second.stage and _have_equal_periods(first, second)
    if first.stage != second.stage:  # "baseline" precedes "week 6", but "post" may not
        return first.stage is not None and first.stage <= _LAST_INITIAL_STAGE and _is_count(first, second)
    if first.month is not None and second.month is not None and first.month != second.month:
        if first.has_calendar_year and second.has_calendar_year:
            return first.month < second.month
        is_one_term = (first.month < _SCHOOL_YEAR_START) == (second.month < _SCHOOL_YEAR_START)
        return first.month < second.month and is_one_term and _is_at_most(first, second)  # "Mar-25"
    are_comparable = (first.month, first.words) == (second.month, second.words)
    return are_comparable and first.numbers != second.numbers and _is_at_most(first, second)


def _is_at_most(first: _Position, second: _Position) -> bool:
    """Compare the numbers of two labels. In "Q4 19" and "Q1 20", the most significant one is unknown."""
    pairs = zip(first.numbers, second.numbers, strict=False)
    is_determined = (first.has_leading_year and second.has_leading_year) or all(a <= b for a, b in pairs)
    return is_determined and first.numbers <= second.numbers


def _have_equal_periods(first: _Position, second: _Position) -> bool:
    """Return False if "pre 2" could follow "post 1", as it does when each unit has both tests."""
    are_numbered = first.numbers and second.numbers and first.words == second.words
    return not are_numbered or _is_at_most(first, second)


def _is_count(origin: _Position, later: _Position) -> bool:
    return not origin.numbers and bool(later.numbers) and min(later.numbers) > 0
