"""Running a study: the replications that are not yet saved, then the tables and the report."""

import itertools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import bayescdm
from bayescdm.data.limits import require_at_most
from bayescdm.errors import InputError, Option
from bayescdm.io.writing import write_atomically, write_csv
from bayescdm.progress import create_progress_bar
from bayescdm.studies import calibration, cap, coverage, report, selection
from bayescdm.studies.design import (
    Condition,
    Conditions,
    ReplicationFunction,
    Study,
    create_study,
    filter_conditions,
    serialize_condition,
)
from bayescdm.studies.executors import run_jobs
from bayescdm.studies.replication import Outcome, run_replication
from bayescdm.studies.store import Store
from bayescdm.validation import require_count

MAX_REPLICATIONS = 1_000_000  # over all conditions

BUNDLED_STUDIES = {
    study.name: study
    for study in (
        selection.SELECTION,
        cap.RECOVERY,
        cap.MISSPECIFICATION,
        calibration.CALIBRATION,
        coverage.COVERAGE,
    )
}

_DATABASE_FILE, _REPORT_FILE = "study.sqlite", "report.html"
_TABLE_FILES: dict[str, Callable[["StudyResults"], pd.DataFrame | None]] = {
    "results.csv": lambda tables: tables.results,
    "replications.csv": lambda tables: tables.replications,
    "counts.csv": lambda tables: tables.counts,
    "summary.csv": lambda tables: tables.summary,
}


@dataclass(frozen=True, eq=False, repr=False)
class StudyResults:
    """The tables that `run_study` returns. Each has a column per factor.

    Parameters
    ----------
    results : DataFrame
        The rows that each ``replication`` returned.
    replications : DataFrame
        A row per replication: how often it was ``redrawn``, whether it ``failed`` and with what ``error``,
        whether a fit was ``unconverged``, and its ``cpu_seconds``.
    counts : DataFrame
        A row per condition: the number of ``replications``, the sums of ``redrawn``, ``failed`` and
        ``unconverged``, and the mean of ``cpu_seconds``.
    summary : DataFrame or None
        For a bundled study, each estimate with its Monte Carlo error and the published value.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> def draw_mean(rng, size):
    ...     return {"mean": rng.normal(size=size).mean()}
    >>> study = cdm.run_study(draw_mean, {"size": [10, 20]}, replications=3, workers=1)
    >>> study.counts[["size", "replications", "failed"]].to_numpy().tolist()
    [[10, 3, 0], [20, 3, 0]]
    """

    results: pd.DataFrame
    replications: pd.DataFrame
    counts: pd.DataFrame
    summary: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return self.counts.to_string(index=False, float_format="{:.2f}".format)


def run_study(
    study: str | ReplicationFunction | Study,
    conditions: Conditions | None = None,
    *,
    replications: int | None = None,
    where: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    random_seed: int = 0,
    workers: int | None = None,
    executor: Executor | str | None = None,
    progressbar: bool | None = None,
) -> StudyResults:
    """Run a simulation study.

    Parameters
    ----------
    study : str or callable
        ``"selection"``, ``"cap-recovery"``, ``"cap-misspecification"``, ``"calibration"`` or ``"coverage"``;
        or a function
        ``replicate(rng, **condition)`` that returns a dict or a DataFrame. It may raise
        `bayescdm.studies.Redraw` to be called again.
    conditions : dict or list of dict, optional
        For a function: a dict of each factor's levels, which are crossed, or one dict per condition.
    replications : int, optional
        The number per condition. By default, the bundled study's number, or 100 for a function. With 0,
        the saved results are only tabulated.
    where : dict, optional
        Run only the conditions with these levels, such as ``{"n_persons": [1000, 2000]}``.
    out : path-like, optional
        The output directory. Each replication is saved when it completes, and a later call runs only the
        missing and failed ones. The tables and the report are written there, and cover every saved one.
    random_seed : int, default 0
        A replication's result depends only on this seed, its condition and its number.
    workers : int, optional
        The number of local processes. By default, one per core. With 1, everything runs in this process.
    executor : concurrent.futures.Executor or str, optional
        An executor, or the address of a Dask scheduler, to use instead of local processes.
    progressbar : bool, optional
        By default, shown in terminals and notebooks.

    Returns
    -------
    StudyResults
        The tables ``results``, ``replications``, ``counts`` and ``summary``. If a replication failed, a
        ``UserWarning`` gives the first error.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> def simulate_mean_score(rng, guess):
    ...     data, _ = cdm.simulate([[1]] * 5, 100, guess=guess, random_seed=rng)
    ...     return {"mean_score": data.scores.mean()}
    >>> study = cdm.run_study(simulate_mean_score, {"guess": [0.1, 0.3]}, replications=3, workers=1)
    >>> list(study.results.columns), len(study.results)
    (['guess', 'replication', 'mean_score'], 6)
    """
    design = _resolve_study(study, conditions)
    selected = filter_conditions(design.conditions, where or {})
    require_count("replications", replications, 0, optional=True)
    require_count("random_seed", random_seed, 0)
    require_count("workers", workers, 1, optional=True)
    if not isinstance(executor, Executor | str | None):
        raise InputError(f"executor is a {type(executor).__name__}. Pass an Executor, or a Dask address.")
    if workers is not None and executor is not None:
        raise InputError(Option("workers"), " does not apply with ", Option("executor"), ". Omit one.")
    n_replications = design.n_replications if replications is None else replications
    require_at_most(
        n_replications * len(selected), MAX_REPLICATIONS, "replications", "Run the study in parts."
    )
    output_directory = None if out is None else _prepare_output_directory(Path(out).expanduser())
    seed = int(random_seed)
    settings = {  # saved studies depend on these keys
        "study": design.name,
        "seed": seed,
        "list of factors": sorted(design.factors),
        "version": bayescdm.__version__,
        **design.settings,
    }

    with closing(Store(output_directory and output_directory / _DATABASE_FILE, settings)) as store:
        successful_keys = store.get_successful_keys()
        jobs = [
            partial(run_replication, design.replicate, seed, condition, replication)
            for replication, condition in itertools.product(range(1, n_replications + 1), selected)
            if (serialize_condition(condition), replication) not in successful_keys
        ]
        with closing(run_jobs(jobs, workers, executor)) as outcomes:
            _save_outcomes(store, outcomes, len(jobs), progressbar)
        tables = _tabulate_study(design, store.iter_outcomes())

    if output_directory is not None:
        _write_outputs(design, tables, seed, output_directory)
    if errors := tables.replications.query("failed")["error"].tolist():
        warnings.warn(
            f"{len(errors)} of {len(tables.replications)} replications failed. First error: {errors[0]}",
            stacklevel=2,
        )
    return tables


def _resolve_study(study: object, conditions: Conditions | None) -> Study:
    if callable(study):
        return create_study(study, {} if conditions is None else conditions)
    if conditions is not None:
        raise InputError("A bundled study defines its conditions. Filter them with ", Option("where"), ".")
    if isinstance(study, Study):
        return study
    if str(study) not in BUNDLED_STUDIES:
        raise InputError(f"There is no study called {study!r}. Choose from {', '.join(BUNDLED_STUDIES)}.")
    return BUNDLED_STUDIES[str(study)]


def _prepare_output_directory(directory: Path) -> Path:
    existing_files = [name for name in (_REPORT_FILE, *_TABLE_FILES) if (directory / name).exists()]
    if existing_files and not (directory / _DATABASE_FILE).exists():
        raise InputError(
            f"{directory} contains {', '.join(existing_files)}, but no saved study. Choose another ",
            Option("out"),
            ".",
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory} ({error.strerror}). Choose another ", Option("out"), "."
        ) from None
    return directory


def _save_outcomes(store: Store, outcomes: Iterable[Outcome], n_jobs: int, progressbar: bool | None) -> None:
    n_failed = 0
    with create_progress_bar(n_jobs, progressbar if n_jobs else False) as bar:
        bar.bar_format = "{n:,}/{total:,} |{bar}| {elapsed}, {remaining} left{postfix}"
        for outcome in outcomes:
            store.save_outcome(outcome)
            n_failed += bool(outcome.error)
            bar.set_postfix_str(f"{n_failed} failed", refresh=False)
            bar.update()


def _tabulate_study(study: Study, outcomes: Iterable[Outcome]) -> StudyResults:
    """Combine ``outcomes``, which are grouped by condition, into tables sorted by the factors' levels."""
    tables_by_levels = {}
    for key, condition_outcomes in itertools.groupby(outcomes, lambda outcome: outcome.condition_key):
        condition = {factor: json.loads(key)[factor] for factor in study.factors}
        sort_key = tuple((isinstance(level, str), level) for level in condition.values())  # numbers first
        tables_by_levels[sort_key, key] = _tabulate_condition(condition, condition_outcomes)
    if not tables_by_levels:
        raise InputError("No replication is saved or requested. Set ", Option("replications"), " above 0.")
    parts = [tables_by_levels[levels] for levels in sorted(tables_by_levels)]
    frames = [part.results for part in parts if len(part.results)]
    results = pd.concat(frames or [pd.DataFrame(columns=[*study.factors, "replication"])], ignore_index=True)
    return StudyResults(
        results=results,
        replications=pd.concat([part.replications for part in parts], ignore_index=True),
        counts=pd.concat([part.counts for part in parts], ignore_index=True),
        summary=study.summarize(results) if study.summarize and frames else None,
    )


def _tabulate_condition(condition: Condition, outcomes: Iterable[Outcome]) -> StudyResults:
    result_rows, replication_rows = [], []
    for outcome in outcomes:
        labels = condition | {"replication": outcome.replication}
        rows = outcome.deserialize_rows()
        result_rows += [labels | row for row in rows]
        replication_rows.append(
            {
                **labels,
                "redrawn": outcome.n_redraws,
                "failed": bool(outcome.error),
                "unconverged": not all(row.get("converged", True) for row in rows),
                "cpu_seconds": outcome.cpu_seconds,
                "error": outcome.error,
            }
        )
    replications = pd.DataFrame(replication_rows)
    counts = {
        **condition,
        "replications": len(replications),
        **{column: replications[column].sum() for column in ("redrawn", "failed", "unconverged")},
        "cpu_seconds": replications["cpu_seconds"].mean(),
    }
    return StudyResults(pd.DataFrame(result_rows), replications, pd.DataFrame([counts]))


def _write_outputs(study: Study, tables: StudyResults, seed: int, output_directory: Path) -> None:
    for file_name, get_table in _TABLE_FILES.items():
        if (table := get_table(tables)) is not None:
            write_csv(table, output_directory / file_name, index=False)
    sections = (
        study.build_sections(tables.summary, tables.results)
        if study.build_sections and tables.summary is not None
        else []
    )
    page = report.render_study(study.name, seed, sections, tables.counts, tables.replications)
    with write_atomically(output_directory / _REPORT_FILE) as temporary_path:
        temporary_path.write_text(page, "utf-8")
