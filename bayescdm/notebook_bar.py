"""Progress bars in a notebook, which cannot move the cursor and shows standard error as a warning."""

from typing import Any, ClassVar, override

import IPython.display
from tqdm import tqdm

_WIDTH = 80  # characters


class NotebookBar(tqdm):  # type: ignore[type-arg]
    """All open bars share one output of the running cell, which is empty once they have closed."""

    _lines: ClassVar[dict[int, str]] = {}  # by the id of the bar
    _output: ClassVar[tuple[int, Any] | None] = None  # a cell's execution count, and its display handle

    def __init__(self, **options: Any) -> None:
        super().__init__(ncols=_WIDTH, **options)

    @override
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        """Show this bar, or remove it if ``msg`` is empty. tqdm holds its lock during the call."""
        if msg == "":
            self._lines.pop(id(self), None)
        else:
            self._lines[id(self)] = msg or str(self)
        ipython: Any = IPython  # which has no type annotations here
        bundle, count = {"text/plain": "\n".join(self._lines.values())}, ipython.get_ipython().execution_count
        if self._output and self._output[0] == count:
            self._output[1].update(bundle, raw=True)
        elif self._lines:
            NotebookBar._output = count, ipython.display.display(bundle, raw=True, display_id=True)
