"""The result of a check."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

SIGNIFICANCE_LEVEL = 0.05  # of every test behind a status


class Status(Enum):
    """The value is the public ``passed``."""

    PASSED = True
    FAILED = False
    INCONCLUSIVE = None


@dataclass(frozen=True, eq=False)
class CheckResult:
    """A table, and the conclusion from it.

    Attributes
    ----------
    table
        A DataFrame or a Series, or None if the check was skipped.
    reason
        A code for why the check did not pass. Code branches on this, never on ``message``.
    """

    table: Any
    status: Status
    message: str
    reason: str = ""
