"""Replication functions at module level, so that worker processes can import them."""

import os
import signal
import threading
from pathlib import Path

from bayescdm.studies import Redraw


def draw_mean(rng, size, label="a"):
    if size == 30 and "STUDY_BLOCKS" in os.environ:
        threading.Event().wait(120)
    if rng.random() < 0.3:
        raise Redraw("rejected at random")
    return {"mean": rng.normal(size=size).mean()}


def run_rule_tests_and_kill_worker_once(rng, **condition):
    from bayescdm.studies.selection import run_rule_tests

    marker_path = Path(os.environ["STUDY_KILL_MARKER"])
    result = run_rule_tests(rng, **condition)
    if condition["true_rule"] == "acdm" and not marker_path.exists():
        marker_path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return result


def exit_process(rng):
    os._exit(1)
