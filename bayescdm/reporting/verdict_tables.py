"""Tables that show their ``attrs["verdict"]``. A table derived from one is a plain DataFrame."""

from typing import Any, cast

import pandas as pd

from bayescdm.checks.result import CheckResult
from bayescdm.display import ReadableSeries, ReadableTable
from bayescdm.reporting.formatting import wrap_text


class _WithVerdict:
    attrs: dict[Any, Any]

    def _get_caption(self) -> str:
        return wrap_text(self.attrs.get("verdict", ""))


class VerdictTable(_WithVerdict, ReadableTable):
    """A DataFrame with its verdict beneath it."""


class VerdictSeries(_WithVerdict, ReadableSeries):
    """A Series with its verdict beneath it."""


def attach_verdict(table: pd.DataFrame, **attrs: object) -> pd.DataFrame:
    """Return a copy of ``table`` with these ``attrs`` added. A Series stays a Series."""
    copy: Any = (VerdictSeries if table.ndim == 1 else VerdictTable)(table.copy())
    copy.attrs = table.attrs | attrs
    return cast(pd.DataFrame, copy)


def publish_check(result: CheckResult) -> pd.DataFrame:
    """Return a check's table, with its status and message in the ``attrs`` ``passed`` and ``verdict``."""
    return attach_verdict(result.table, passed=result.status.value, verdict=result.message)
