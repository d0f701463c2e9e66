import json
import multiprocessing
import os
import sqlite3
import subprocess
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.studies import Redraw
from bayescdm.studies.replication import MAX_REDRAWS
from bayescdm.studies.runner import BUNDLED_STUDIES
from tests.studies.replication_functions import draw_mean, exit_process, run_rule_tests_and_kill_worker_once

SIZE_CONDITIONS = {"size": [10, 20, 30]}
SELECTION_FILTER = {"n_persons": 1000, "g": 0.1, "true_rule": ["dina", "acdm"]}
run_in_process = partial(cdm.run_study, workers=1)


def assert_same_results(actual, expected):
    pd.testing.assert_frame_equal(actual.results, expected.results, check_exact=True)
    assert actual.replications["redrawn"].equals(expected.replications["redrawn"])


@pytest.fixture(scope="module")
def mean_study():
    return run_in_process(draw_mean, SIZE_CONDITIONS, replications=6)


@pytest.fixture(scope="module")
def selection_study():
    # Kernels that this process compiled concurrently with another may round differently from cached ones.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return cdm.run_study("selection", where=SELECTION_FILTER, replications=3, executor=executor)


def test_every_replication_and_seed_has_distinct_random_stream():
    studies = [
        run_in_process(
            lambda rng, size: {"u": rng.random()}, SIZE_CONDITIONS, replications=6, random_seed=seed
        )
        for seed in (0, 1)
    ]
    assert pd.concat(study.results for study in studies)["u"].nunique() == 36


@settings(max_examples=10, derandomize=True, deadline=None)
@given(sizes=st.lists(st.sampled_from(SIZE_CONDITIONS["size"]), min_size=1), replications=st.integers(1, 6))
def test_results_do_not_depend_on_order_or_other_conditions(mean_study, sizes, replications):
    actual = run_in_process(draw_mean, {"size": sizes}, replications=replications).results
    expected = mean_study.results.query("size in @sizes and replication <= @replications")
    assert actual.equals(expected.reset_index(drop=True))


@pytest.mark.slow
def test_results_do_not_depend_on_number_of_workers(selection_study):
    assert_same_results(
        cdm.run_study("selection", where=SELECTION_FILTER, replications=3, workers=2), selection_study
    )


def test_custom_executor_is_used_and_not_shut_down(mean_study):
    with ThreadPoolExecutor(2) as executor:
        assert_same_results(
            cdm.run_study(draw_mean, SIZE_CONDITIONS, replications=6, executor=executor), mean_study
        )
        assert executor.submit(int).result() == 0


def count_saved_outcomes(output_directory):
    path = output_directory / "study.sqlite"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM outcomes").fetchone()[0]
    return 0


def wait_until(predicate, timeout=120):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_killed_study_leaves_no_workers_and_resumes(mean_study, tmp_path):
    script = (
        "import bayescdm as cdm; from tests.studies.replication_functions import draw_mean;"
        f"cdm.run_study(draw_mean, {SIZE_CONDITIONS}, replications=6, workers=2, out={str(tmp_path)!r})"
    )
    environment = os.environ | {"STUDY_BLOCKS": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment
    ) as process:
        try:
            wait_until(lambda: count_saved_outcomes(tmp_path) == 4)  # then both workers block
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert len(workers) >= 2
    wait_until(lambda: all(map(has_exited, workers)))
    assert_same_results(run_in_process(draw_mean, SIZE_CONDITIONS, replications=6, out=tmp_path), mean_study)


@pytest.mark.slow
def test_dask_worker_failure_does_not_change_results(selection_study, tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setenv("STUDY_KILL_MARKER", str(tmp_path / "killed"))
    cluster_options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with LocalCluster(
        n_workers=2, threads_per_worker=1, local_directory=tmp_path, **cluster_options
    ) as cluster:
        study = cdm.run_study(
            run_rule_tests_and_kill_worker_once,
            SELECTION_FILTER,
            replications=3,
            executor=cluster.scheduler_address,
        )
    assert (tmp_path / "killed").exists()
    assert_same_results(study, selection_study)


def test_resumed_study_runs_only_missing_replications(mean_study, tmp_path):
    calls = []

    def draw_and_record_mean(rng, size):
        result = draw_mean(rng, size)
        calls.append(size)
        return result

    run_in_process(draw_and_record_mean, SIZE_CONDITIONS, replications=2, where={"size": 30}, out=tmp_path)
    assert_same_results(
        run_in_process(draw_and_record_mean, SIZE_CONDITIONS, replications=6, out=tmp_path), mean_study
    )
    assert_same_results(
        run_in_process(draw_and_record_mean, SIZE_CONDITIONS, replications=0, out=tmp_path), mean_study
    )
    assert len(calls) == 18
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), mean_study.results)


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        (partial(draw_mean, label="a"), {"random_seed": 1}, "seed is 0, not 1"),
        (partial(draw_mean, label="b"), {}, "function"),
        (exit_process, {}, "study is 'draw_mean'"),
    ],
)
def test_resuming_with_different_settings_is_rejected(function, keywords, message, tmp_path):
    run_in_process(partial(draw_mean, label="a"), SIZE_CONDITIONS, replications=1, out=tmp_path)
    with pytest.raises(cdm.InputError, match=message):
        run_in_process(function, SIZE_CONDITIONS, replications=2, out=tmp_path, **keywords)
    assert count_saved_outcomes(tmp_path) == 3


def test_database_in_released_schema_is_resumed(tmp_path):
    saved_settings = {
        "study": "selection",
        "seed": 0,
        "list of factors": ["g", "n_persons", "true_rule"],
        "version": cdm.__version__,
        "starts": 1,
    }
    row = {"item": "I1", "step": 1, "n_required": 2, "rule": "dina", "test": "lr", "p_value": 0.01}
    key = '{"g": 0.1, "n_persons": 1000, "true_rule": "dina"}'
    with closing(sqlite3.connect(tmp_path / "study.sqlite", autocommit=True)) as connection:
        connection.execute("CREATE TABLE settings (only INTEGER PRIMARY KEY, json TEXT)")
        connection.execute(
            "CREATE TABLE outcomes (condition TEXT, replication INTEGER, redrawn INTEGER, error TEXT, "
            "cpu_seconds REAL, packed BLOB, PRIMARY KEY (condition, replication))"
        )
        connection.execute("INSERT INTO settings VALUES (1, ?)", [json.dumps(saved_settings)])
        packed = zlib.compress(json.dumps([row]).encode())
        connection.execute("INSERT INTO outcomes VALUES (?, 1, 7, '', 0.5, ?)", [key, packed])
    condition = json.loads(key)
    study = run_in_process("selection", where=condition, replications=2, out=tmp_path)
    assert study.results.iloc[0].dropna().to_dict() == condition | {"replication": 1} | row
    assert study.replications["replication"].tolist() == [1, 2]
    assert study.replications.loc[0, ["redrawn", "cpu_seconds"]].tolist() == [7, 0.5]


def test_report_of_another_command_is_not_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("existing")
    with pytest.raises(cdm.InputError, match="no saved study"):
        run_in_process(draw_mean, SIZE_CONDITIONS, out=tmp_path)
    assert (tmp_path / "report.html").read_text() == "existing"


def test_failures_and_redraws_are_counted_and_failures_are_retried(tmp_path):
    raises_error, calls = True, []

    def replicate(rng, kind):
        calls.append(kind)
        if kind == "redraws_always" or (kind == "redraws_twice" and calls.count(kind) <= 2):
            raise Redraw("rejected")
        if kind == "raises" and raises_error:
            raise ValueError("<b>markup</b>")
        return {"converged": kind != "redraws_twice"}

    conditions = {"kind": ["raises", "redraws_always", "redraws_twice"]}
    with pytest.warns(UserWarning, match="2 of 3 replications failed"):
        study = run_in_process(replicate, conditions, replications=1, out=tmp_path)
    counts = study.counts[["redrawn", "failed", "unconverged"]].to_numpy().tolist()
    assert counts == [[0, 1, 0], [MAX_REDRAWS, 1, 0], [2, 0, 1]]
    assert study.results["kind"].tolist() == ["redraws_twice"]
    assert "ValueError: &lt;b&gt;markup" in (tmp_path / "report.html").read_text()
    raises_error = False
    with pytest.warns(UserWarning, match="1 of 3 replications failed"):
        run_in_process(replicate, conditions, replications=1, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        (["selections"], {}, "no study called"),
        (["selection", SIZE_CONDITIONS], {}, "defines its conditions"),
        (["selection"], {"where": {"n": 1}}, "no factor called"),
        (["selection"], {"where": {"g": 0.4}}, "'g' has no level 0.4"),
        (["calibration"], {"where": {"rule": "llm", "structure": "pooled"}}, "No condition"),
        (["selection"], {"replications": 10**6}, "limit"),
        (["selection"], {"replications": 0}, "No replication"),
        (["selection"], {"random_seed": None}, "random_seed"),
        ([draw_mean, [{"size": 1}, {"label": 1}]], {}, "same keys"),
        ([draw_mean, {"size": [[1, 2]]}], {}, "type list"),
        ([draw_mean, {"replication": [1]}], {}, "cannot be called"),
        ([lambda rng: {}], {"workers": 2}, "cannot be pickled"),
        ([exit_process], {"workers": 2}, "worker process terminated"),
    ],
)
def test_invalid_input_raises_input_error(arguments, keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.run_study(*arguments, **keywords)


def test_command_writes_tables_and_report(selection_study, tmp_path, capsys):
    where = ["--where", "n_persons=1000", "--where", "g=0.1", "--where", "true_rule=dina,acdm"]
    command = ["study", "selection", "--out", str(tmp_path), "--replications", "3", "--workers", "1", *where]
    assert main(command) == 0
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary["estimate"].tolist() == pytest.approx(selection_study.summary["estimate"].tolist())
    assert summary["measure"].value_counts().to_dict() == {"type_i_error": 2 * 6 * 8}  # no power cutoff yet
    assert "Category-level model selection" in (tmp_path / "report.html").read_text()
    assert main([*command, "--seed", "5"]) == 2
    assert "seed is 0, not 5" in capsys.readouterr().err


def test_command_help_lists_every_bundled_study_and_factor(capsys):
    with pytest.raises(SystemExit):
        main(["study", "--help"])
    words = set(capsys.readouterr().out.replace(",", " ").split())
    for name, study in BUNDLED_STUDIES.items():
        assert {name, *study.factors} <= words


def test_argument_parser_does_not_import_numpy():
    script = "import sys, bayescdm.cli.arguments; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
