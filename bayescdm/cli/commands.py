"""The commands. Each returns whether all its fits converged."""

import csv
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import pandas as pd

import bayescdm as cdm
from bayescdm.cli import growth_tables
from bayescdm.cli.arguments import DATASETS
from bayescdm.cli.assembly import report_forms
from bayescdm.cli.dif import report_dif
from bayescdm.cli.input_files import collect_responses, split_input_files
from bayescdm.cli.output_directory import Writers, open_output_directory
from bayescdm.cli.subgroup_tables import SubgroupTables
from bayescdm.data.limits import require_at_most
from bayescdm.data.responses import ReadKeywords
from bayescdm.io.writing import MAX_XLSX_ROWS, write_csv, write_xlsx
from bayescdm.models import DiagnosticModel
from bayescdm.reporting.description import format_model_name
from bayescdm.reporting.feedback import MAX_SHEETS
from bayescdm.reporting.formatting import wrap_text
from bayescdm.reporting.person_table import build_person_table
from bayescdm.reporting.sections import validity
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.rules import AUTO, RULES
from bayescdm.validation import ensure_list

_SAMPLING_KEYWORDS = ("sampler", "draws", "tune", "chains")
_PREDICTOR_KEYWORDS = ("subgroup", "covariates", "cluster")
_BINARY_KEYWORDS = ("structure", "hierarchy", "transitions", "forgetting")
_MAX_PRINTED_PERSONS = 20

_write_csv = partial(write_csv, encoding="utf-8-sig")


def _write_lazily(tabulate: Callable[[], pd.DataFrame], path: Path) -> None:
    _write_csv(tabulate(), path)


def _run_fit(arguments: Namespace) -> bool:
    model = _create_model(arguments.model, _load_data(arguments), arguments, arguments.rules_path)
    _reject_unused_options([model], arguments)
    tables = SubgroupTables.from_model(model, arguments.by or ())
    files = {
        "fit.nc": True,
        "items.csv": True,
        "report.html": True,
        **tables.list_files(),
        **growth_tables.list_files(model),
        **_list_person_files(arguments, model.data),
    }
    files["rule_probabilities.csv"] = bool(model.measurement.candidates)
    files |= dict.fromkeys(["cohort_gap.csv", "anchors.csv"], bool(model.measurement.anchors))
    with open_output_directory(arguments, files) as write_results:
        fit = _fit_model(model, arguments)
        print(fit)
        for column in tables.by:
            print(f"\nDifferences by {column}\n{fit.contrasts(column)}")
        write_results(
            {
                "fit.nc": partial(fit.save, responses=arguments.save_responses, key=arguments.save_key),
                "items.csv": partial(_write_lazily, fit.items),
                "cohort_gap.csv": partial(_write_lazily, fit.cohort_gap),
                "anchors.csv": lambda path: _write_csv(pd.DataFrame(fit.check("anchors")), path),
                "report.html": partial(cdm.report, fit, by=tables.by),
                "rule_probabilities.csv": lambda path: _write_csv(
                    cast(cdm.Posterior, fit).rule_probabilities(), path
                ),
                **{
                    name: partial(_write_lazily, tabulate)
                    for name, tabulate in (
                        tables.tabulate_files(fit) | growth_tables.tabulate_files(fit)
                    ).items()
                },
                **_create_person_writers(fit, model.data),
            }
        )
    return fit.converged


def _run_compare(arguments: Namespace) -> bool:
    data = _load_data(arguments)
    requested_models = [_create_model(name, data, arguments) for name in arguments.model or ["dina", "gdina"]]
    models = {format_model_name(model): model for model in requested_models}
    if len(models) < 2:
        raise cdm.InputError("There is only one model to compare. Pass --model twice, with different names.")
    if data.weights is not None:
        raise cdm.InputError(
            "Information criteria do not apply with survey weights or a survey design. Compare the models "
            "without --weights, --strata and --psu."
        )
    _reject_unused_options(models.values(), arguments)
    files = dict.fromkeys(["comparison.csv", "agreement.csv", "report.html"], True)
    with open_output_directory(arguments, files) as write_results:
        fits = {name: _fit_model(model, arguments) for name, model in models.items()}
        _print_validity_findings(fits.values())
        for name, fit in fits.items():
            print(f"{name}: {fit.message}")
        table = cdm.compare(fits)
        print(f"\n{table.to_string(float_format='{:.2f}'.format)}\n\n{table.attrs['verdict']}")
        write_results(
            {
                "comparison.csv": partial(_write_csv, table),
                "agreement.csv": lambda path: _write_csv(cdm.agreement(fits), path),
                "report.html": partial(cdm.report, fits),
            }
        )
    return all(fit.converged for fit in fits.values())


def _run_select(arguments: Namespace) -> bool:
    model = _create_model(AUTO if arguments.probabilities else "gdina", _load_data(arguments), arguments)
    files = dict.fromkeys(["tests.csv", "rules.csv", "report.html"], True)
    files["rule_probabilities.csv"] = arguments.probabilities
    with open_output_directory(arguments, files) as write_results:
        keywords = _get_keywords(arguments, ("random_seed", "cores"))
        posterior = model.sample(**keywords) if arguments.probabilities else None
        selection = cdm.select_rules(
            posterior or model,
            "all" if "all" in (arguments.test or ()) else arguments.test,
            **_get_keywords(arguments, ("rules", "alpha", "adjust", "decide", *keywords)),
        )
        print(selection)
        writers: dict[str, Callable[[Path], object]] = {
            "tests.csv": partial(_write_csv, selection.table),
            "rules.csv": partial(_write_csv, selection.decisions),
            "report.html": partial(cdm.report, selection),
        }
        if posterior:
            print(f"\n{posterior}")
            writers["rule_probabilities.csv"] = partial(_write_csv, posterior.rule_probabilities())
        write_results(writers)
    return all(fit.converged for fit in (selection.saturated, selection.chosen, posterior) if fit)


def _run_dif(arguments: Namespace) -> bool:
    model = _create_model(arguments.model, _load_data(arguments), arguments)
    _reject_unused_options([model], arguments)
    return report_dif(model, arguments)


def _run_score(arguments: Namespace) -> bool:
    fit = cdm.load(arguments.fit)
    keywords = _get_keywords(arguments, ReadKeywords.__annotations__)
    if arguments.conditional and not fit.model.structural.get_predictors().columns:
        raise cdm.InputError(
            "--conditional requires a fit with --subgroup, --covariates or --cluster. Omit it."
        )
    data = create_scorer(
        fit.estimates, collect_responses([arguments.responses, *arguments.files]), **keywords
    ).data
    with open_output_directory(arguments, _list_person_files(arguments, data)) as write_results:
        _print_validity_findings([fit])
        if not fit.converged:
            print(f"{fit.message}\n")
        rows = slice(_MAX_PRINTED_PERSONS)
        first_persons = cdm.Assessment.from_scores(
            data.scores[rows],
            data.q,
            data.persons[rows],
            person_data=data.person_data.iloc[rows],
            occasions=data.occasions,
        )
        print(
            fit.score(first_persons, conditional=arguments.conditional).to_string(
                float_format="{:.3f}".format
            )
        )
        if data.n_rows > _MAX_PRINTED_PERSONS:
            print(f"... and {data.n_rows - _MAX_PRINTED_PERSONS:,} more")
        print(f"\nScored {data.n_persons:,} persons with the {format_model_name(fit.model)} fit.")
        write_results(_create_person_writers(fit, data, arguments.conditional))
    return fit.converged


def _run_assemble(arguments: Namespace) -> bool:
    fit = cdm.load(arguments.fit)
    _print_validity_findings([fit])
    report_forms(fit, arguments)
    return fit.converged


def _run_study(arguments: Namespace) -> bool:
    """A failed replication counts as not converged."""
    where: dict[str, list[str | float]] = {}
    for factor, levels in arguments.where or ():
        where.setdefault(factor, []).extend(levels)
    keywords = _get_keywords(arguments, ("replications", "out", "random_seed", "workers", "executor"))
    tables = cdm.run_study(arguments.name, where=where, **keywords)
    print(f"{tables}\n\nWrote the tables and report.html to {arguments.out}")
    return not tables.counts[["failed", "unconverged"]].to_numpy().any()


COMMANDS = {
    "fit": _run_fit,
    "compare": _run_compare,
    "select": _run_select,
    "dif": _run_dif,
    "score": _run_score,
    "assemble": _run_assemble,
    "study": _run_study,
}


def _list_person_files(arguments: Namespace, data: cdm.Assessment) -> dict[str, bool]:
    """Map each file about persons to whether it is requested, and check their limits before any fit."""
    for option, limit in {"feedback": MAX_SHEETS, "xlsx": MAX_XLSX_ROWS}.items():
        if vars(arguments)[option]:
            if arguments.out is None:
                raise cdm.InputError(f"--{option} writes a file, so it requires --out.")
            require_at_most(
                data.n_persons, limit, f"persons for --{option}", "Use bayescdm score on each class."
            )
    return {"persons.csv": True, "persons.xlsx": arguments.xlsx, "feedback.html": arguments.feedback}


def _create_person_writers(fit: cdm.Fit, data: cdm.Assessment, is_conditional: bool = False) -> Writers:
    get_table = cache(lambda: build_person_table(create_scorer(fit.estimates, data, is_conditional)))
    return {
        "persons.csv": lambda path: _write_csv(get_table(), path),
        "persons.xlsx": lambda path: write_xlsx(get_table(), path, "persons"),
        "feedback.html": partial(cdm.feedback, fit, responses=data),
    }


def _print_validity_findings(fits: Iterable[cdm.Fit]) -> None:
    for finding in dict.fromkeys(
        finding for fit in fits for finding in validity.list_findings(fit.estimates)
    ):
        print(wrap_text(f"{finding.headline} {finding.detail}"))


def _get_keywords(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the options among ``names`` that are set, so that the others keep their Python defaults."""
    return {name: value for name in names if (value := vars(arguments).get(name)) is not None}


def _load_data(arguments: Namespace) -> cdm.Assessment:
    keywords = _get_keywords(arguments, ReadKeywords.__annotations__)
    if arguments.dataset:
        if arguments.responses or keywords:
            raise cdm.InputError("--dataset replaces the files and the reading options. Omit it or them.")
        return DATASETS[arguments.dataset]()
    if arguments.responses is None:
        raise cdm.InputError("Pass the responses and the Q-matrix, one file with both, or --dataset ecpe.")
    if keywords.get("ignore") is not True:  # a named column of 0 and 1 would be taken for a stray item
        options = _get_keywords(arguments, (*_PREDICTOR_KEYWORDS, "by")).values()
        if columns := [column for option in options for column in ensure_list(option)]:
            keywords["ignore"] = [*keywords.get("ignore", ()), *columns]
    data = cdm.read(*split_input_files([arguments.responses, arguments.q, *arguments.files]), **keywords)
    print(f"{data}\n", file=sys.stderr)  # what was inferred; the results stay at the top of the output
    return data


def _create_model(
    name: str, data: cdm.Assessment, arguments: Namespace, rules_path: Path | None = None
) -> DiagnosticModel:
    normalized_name = name.lower().replace("-", "").replace("_", "").removeprefix("sequential")
    rule = normalized_name.removeprefix("cap")
    if rule not in (*RULES, AUTO):
        raise cdm.InputError(
            f"There is no model called {name!r}. Choose from {', '.join(RULES)}, "
            f"one of them with the prefix cap-, or {AUTO}."
        )
    rules: Any = dict.fromkeys(data.q.items, rule) | _read_rules(rules_path) if rules_path else rule
    keywords = _get_keywords(arguments, ("monotone", "dif", "anchor", "drift", *_PREDICTOR_KEYWORDS))
    if normalized_name.startswith("cap"):
        return cdm.CAPGDINA(data, rules, **keywords)
    return cdm.GDINA(data, rules, **keywords, **_get_keywords(arguments, _BINARY_KEYWORDS))


def _read_rules(path: Path) -> dict[Any, str]:
    try:
        table = pd.read_csv(
            path, sep=None, engine="python", dtype=str, keep_default_na=False, encoding="utf-8-sig"
        )
        table.columns = table.columns.str.strip().str.lower()
        # Undo the escaping of formulas by write_csv.
        items = table["item"].str.strip().str.replace(r"^'(?=[=+\-@])", "", regex=True)
        keys = zip(items, map(int, table["step"]), strict=True) if "step" in table else items
        return dict(zip(keys, table["rule"], strict=True))
    except (KeyError, ValueError, csv.Error):
        raise cdm.InputError(
            f"{path} must be a CSV file with the columns item, step (optional) and rule."
        ) from None


def _reject_unused_options(models: Iterable[DiagnosticModel], arguments: Namespace) -> None:
    has_binary_model = any(model.spec.space.is_discrete for model in models)
    if _get_keywords(arguments, _BINARY_KEYWORDS) and not has_binary_model:
        raise cdm.InputError(
            "--structure, --hierarchy, --transitions and --no-forgetting apply to binary attributes, not "
            "to partial mastery."
        )
    if vars(arguments).get("mode") and (keywords := _get_keywords(arguments, _SAMPLING_KEYWORDS)):
        raise cdm.InputError(f"--{next(iter(keywords))} does not apply with --mode. Omit one.")


def _fit_model(model: DiagnosticModel, arguments: Namespace) -> cdm.Fit:
    if arguments.mode:
        return model.find_mode(random_seed=arguments.random_seed, cores=arguments.cores)
    return model.sample(**_get_keywords(arguments, ("random_seed", "cores", *_SAMPLING_KEYWORDS)))
