"""Three public data sets. Their sources and terms are in `data/bundled/NOTICE.md`."""

from pathlib import Path

import pandas as pd

from bayescdm.data.assessment import Assessment
from bayescdm.data.responses import ReadKeywords
from bayescdm.validation import require_flag

_DIRECTORY = Path(__file__).with_name("data") / "bundled"


def ecpe() -> Assessment:
    """Load the grammar section of the Examination for the Certificate of Proficiency in English.

    Returns
    -------
    Assessment
        2,922 persons, 28 items and three attributes (Templin & Hoffman, 2013).

    Examples
    --------
    >>> ecpe().q.attributes
    ('morphosyntactic', 'cohesive', 'lexical')
    """
    return _load_dataset("ecpe")


def fraction() -> Assessment:
    """Load the fraction subtraction test of Tatsuoka (1984, 2002).

    Returns
    -------
    Assessment
        536 persons, 20 items and eight attributes.

    Examples
    --------
    >>> fraction().scores.shape
    (536, 20)
    """
    return _load_dataset("fraction")


def timss11(*, weighted: bool = False) -> Assessment:
    """Load the Austrian sample of TIMSS 2011 grade 4 mathematics (IEA).

    Parameters
    ----------
    weighted : bool, default False
        Whether to apply the survey's weights and jackknife zones. Otherwise they stay in ``person_data``.

    Returns
    -------
    Assessment
        4,668 persons, 174 items in 14 booklets, and three content domains. ``person_data`` has ``school``,
        ``booklet``, ``gender``, ``books`` (at home, from 1 to 5) and ``science`` (a plausible value).

    Examples
    --------
    >>> timss11().person_data["school"].nunique()
    158
    """
    design: ReadKeywords = {"weights": "weight", "strata": "jk_zone", "psu": "jk_half"}
    responses = pd.read_csv(_DIRECTORY / "timss11_responses.csv.gz")
    keywords = design if require_flag("weighted", weighted) else ReadKeywords()
    return Assessment(responses, _DIRECTORY / "timss11_q.csv", **keywords | {"ignore": ["jk_half"]})


def _load_dataset(name: str) -> Assessment:
    return Assessment(_DIRECTORY / f"{name}_responses.csv", _DIRECTORY / f"{name}_q.csv")
