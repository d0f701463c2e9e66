"""Progress bars."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
_DELAY_SECONDS = 2.0  # a call that returns sooner shows no bar
_REFRESH_SECONDS = 0.5


def _is_interactive() -> bool:
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


def _is_notebook() -> bool:
    """Whether a kernel is running whose front end can update an output, which Spyder's console cannot."""
    if "ipykernel" not in sys.modules or "spyder_kernels" in sys.modules:
        return False
    return hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def _select_format(total: int) -> str:
    return _BAR_FORMAT if total > 1 else "{desc} {elapsed}"


def create_progress_bar(total: int, enabled: bool | None, description: str = "Sampling") -> Any:
    """Create a tqdm bar. If ``enabled`` is None, it is shown in terminals and notebooks."""
    from tqdm import tqdm

    bar_class: Any = tqdm
    if _is_notebook():
        from bayescdm.notebook_bar import NotebookBar

        bar_class = NotebookBar
    if enabled is None:
        enabled = _is_interactive()
    return bar_class(
        total=total,
        desc=description,
        bar_format=_select_format(total),
        disable=not enabled,
        leave=False,
        mininterval=0.3,
    )


@dataclass(eq=False)
class Progress:
    """The units of work of one call. Its ``total`` may change while it runs."""

    description: str
    total: int
    n_completed: int = 0

    def count_calls[Job, Result](self, function: Callable[[Job], Result]) -> Callable[[Job], Result]:
        """Wrap ``function`` so that each call completes one unit."""

        def run_job(job: Job) -> Result:
            result = function(job)
            self.n_completed += 1
            return result

        return run_job

    def count_items[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield ``items``, each of which completes one unit."""
        for item in items:
            yield item
            self.n_completed += 1


_ACTIVE: list[Progress] = []  # the main thread's nested blocks, outermost first


@contextmanager
def track_progress(description: str, total: int = 1) -> Iterator[Progress]:
    """Show a bar in terminals and notebooks, once the block or decorated function has run for a while.

    Nested blocks share one bar, which shows the innermost. Worker threads and processes show none. A thread
    draws the bar, so that its clock runs during a kernel.
    """
    progress, is_finished = Progress(description, total), threading.Event()
    is_worker = threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process()
    if is_worker or not _is_interactive():
        yield progress
        return
    thread = None if _ACTIVE else threading.Thread(target=_display_progress, args=[is_finished], daemon=True)
    _ACTIVE.append(progress)
    try:
        if thread:
            thread.start()
        yield progress
    finally:
        _ACTIVE.remove(progress)
        is_finished.set()
        if thread:
            thread.join()


def _display_progress(is_finished: threading.Event) -> None:
    if is_finished.wait(_DELAY_SECONDS) or not (blocks := _ACTIVE.copy()):
        return
    with create_progress_bar(1, True, blocks[0].description) as bar:
        while blocks:
            bar.total, bar.n = blocks[-1].total, min(blocks[-1].n_completed, blocks[-1].total)
            bar.bar_format = _select_format(bar.total)
            bar.set_description_str(": ".join(dict.fromkeys(blocks[index].description for index in (0, -1))))
            blocks = [] if is_finished.wait(_REFRESH_SECONDS) else _ACTIVE.copy()
