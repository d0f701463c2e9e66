"""The options that every file reader takes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from bayescdm.data.formats.header import Rows, find_header_row
from bayescdm.data.limits import MAX_PERSONS
from bayescdm.errors import InputError


@dataclass(frozen=True)
class LoadOptions:
    """How to load one table.

    Parameters
    ----------
    encoding : str, optional
        The text encoding of a file without a byte-order mark. The default is UTF-8.
    encoding_keyword : str
        The keyword that an encoding error names.
    find_header : callable
        Returns the index of the header among the first rows, or None if the table has no header.
    is_long_header : callable
        Returns whether a header denotes a long table, whose rows may outnumber ``MAX_PERSONS``.
    omitted_codes : collection of str
        Codes that score 0, and are therefore preserved although the file declares them missing.
    """

    encoding: str | None = None
    encoding_keyword: str = "encoding"
    find_header: Callable[[Rows], int | None] = find_header_row
    is_long_header: Callable[[Sequence[str]], bool] = lambda _: False
    omitted_codes: Collection[str] = ()

    def validate_row_count(self, name: str, header: Sequence[str], n_rows: int) -> None:
        """Reject a table that has more rows than the person limit allows. ``n_rows`` may be a lower bound."""
        if n_rows > MAX_PERSONS and not self.is_long_header(header):
            raise InputError(
                f"{name} has at least {n_rows:,} rows, and the limit is {MAX_PERSONS:,} persons. Fit a "
                "sample, and score in batches."
            )
