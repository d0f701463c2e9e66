import io
import sys
import threading

import pytest

from bayescdm import progress


class Terminal(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.has_inner_bar = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "Outer: Inner  25%" in text:
            self.has_inner_bar.set()
        return super().write(text)


@pytest.fixture(autouse=True)
def _leave_notebook(monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)


def test_a_slow_call_shows_its_innermost_block_and_stops_on_an_exception(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal(True))
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)

    @progress.track_progress("Outer")
    def run_call():
        with progress.track_progress("Inner", 4) as inner:
            assert inner.count_calls(abs)(-1) == 1
            assert terminal.has_inner_bar.wait(timeout=30)
            raise KeyboardInterrupt

    for _ in range(2):
        terminal.has_inner_bar.clear()
        with pytest.raises(KeyboardInterrupt):
            run_call()


@pytest.mark.parametrize(("is_terminal", "delay"), [(True, 60), (False, 0)])
def test_a_quick_or_redirected_call_prints_nothing(is_terminal, delay, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal(is_terminal))
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    with progress.track_progress("Outer"):
        terminal.has_inner_bar.wait(timeout=0.05)
    assert terminal.getvalue() == ""


def test_a_notebook_shows_all_bars_in_one_output_and_empties_it():
    import nbclient
    import nbformat

    source = """if True:
        from bayescdm.progress import create_progress_bar
        for _ in range(2):
            with create_progress_bar(4, None, "Outer") as outer, create_progress_bar(0, None, "Inner"):
                outer.n = 1
                outer.refresh()
    """
    updates = []

    class RecordingClient(nbclient.NotebookClient):
        def process_message(self, msg, cell, cell_index):
            updates.append(msg["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(msg, cell, cell_index)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for _ in range(2)])
    RecordingClient(notebook).execute()
    assert sum(text.startswith("Outer  25%") and "\nInner" in text for text in updates) == 4
    for cell in notebook.cells:
        assert [output.get("data") for output in cell.outputs] == [{"text/plain": ""}]
