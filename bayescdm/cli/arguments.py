"""The syntax of the commands and their options. It imports no large library, so that ``--help`` is fast."""

import argparse
import csv
import io
import shlex
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import bayescdm as cdm
from bayescdm.errors import Option

# The lambdas defer the import of `datasets`, which loads pandas.
DATASETS: dict[str, Callable[[], "cdm.Assessment"]] = {
    "ecpe": lambda: cdm.datasets.ecpe(),
    "fraction": lambda: cdm.datasets.fraction(),
    "timss11": lambda: cdm.datasets.timss11(),
}

_FLAG_NAMES = {"executor": "scheduler", "random_seed": "seed"}  # where they differ from the Python keyword
_MODELS_HELP = (
    "dina, dino, acdm, llm, rrum or gdina; auto to average over them; "
    "or one with the prefix cap- for partial mastery, such as cap-dina"
)
_FILES_HELP = "one response file per occasion, in the order of time or as LABEL=FILE"
_EXIT_CODES_HELP = "exit codes: 0 success, 2 bad input, 3 a fit did not converge"
_FACTORS_HELP = """factors for --where:
  selection             n_persons, g, true_rule
  cap-recovery          n_attributes, rho, n_persons, n_items
  cap-misspecification  the same, and true_model
  calibration           rule, structure
  coverage              truth, n_persons"""


def format_option(option: Option) -> str:
    """Format an option of an error message as the arguments that `build_parser` parses to its value."""
    name = _FLAG_NAMES.get(option.name, option.name.replace("_", "-"))
    match option.value:
        case _ if not option.has_value:
            return f"--{name}"
        case False:
            return f"--no-{name}"
        case True:
            return "--ignore-all" if name == "ignore" else f"--{name}"
        case tuple(values):
            words = list(map(str, values))
        case list(values):
            words = [_join_commas(values)]
        case dict(values):
            words = [_join_commas(f"{key}={value}" for key, value in values.items())]
        case value:
            words = [str(value)]
    return shlex.join([f"--{name}", *words])


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of every command."""
    parser = argparse.ArgumentParser(
        prog="bayescdm",
        description="Bayesian cognitive diagnosis: who has mastered what, and which model to trust.",
        epilog=f"example:\n  bayescdm fit --dataset ecpe --model dina --out results\n\n{_EXIT_CODES_HELP}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayescdm {cdm.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, description: str, *examples: str, usage: str = "(RESPONSES... [Q] | --dataset NAME)"
    ) -> argparse.ArgumentParser:
        example_lines = "".join(f"  bayescdm {name} {example}\n" for example in examples)
        return subparsers.add_parser(
            name,
            help=description,
            description=description,
            usage=f"bayescdm {name} {usage} [options]",
            epilog=f"examples:\n{example_lines}\n{_EXIT_CODES_HELP}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    fit = add_command(
        "fit",
        "fit one model",
        "responses.csv q.csv --model dina --out results",
        "answers.xlsx q.csv --key key.csv --missing 9 --model cap-dina",
        "responses.csv q.csv --subgroup gender --cluster school --by language --out results",
        "--dataset ecpe --hierarchy lexical cohesive --hierarchy cohesive morphosyntactic",
    )
    fit.add_argument("--model", default="gdina", help=f"{_MODELS_HELP} (default: gdina)")
    fit.add_argument(
        "--rules",
        dest="rules_path",
        type=Path,
        metavar="CSV",
        help="item, step and rule columns, as select writes them",
    )
    for name, content in {"responses": "anything about persons", "key": "the answer key"}.items():
        fit.add_argument(
            f"--no-save-{name}",
            dest=f"save_{name}",
            action="store_false",
            help=f"save fit.nc without {content}",
        )

    compare = add_command(
        "compare",
        "rank models of the same responses",
        "responses.csv q.csv --model dina --model cap-dina --out results",
    )
    compare.add_argument(
        "--model", action="append", help=f"two or more of {_MODELS_HELP} (default: dina and gdina)"
    )

    select = add_command(
        "select",
        "choose a rule for each step",
        "responses.csv q.csv --out results",
        "--dataset ecpe --test all --rule dina --rule rrum",
    )
    select.add_argument(
        "--test", action="append", help="lr (default), two-step-lr, wald-opg-complete, ..., or all"
    )
    select.add_argument(
        "--rule",
        dest="rules",
        action="append",
        metavar="RULE",
        help="a reduced rule to test (default: dina, dino and acdm)",
    )
    select.add_argument("--alpha", type=float, default=0.05, help="the significance level (default: 0.05)")
    select.add_argument("--adjust", help="for multiple tests: holm, bonferroni, bh or by (default: none)")
    select.add_argument("--decide", default="simplest", help="simplest (default) or largest-p")
    select.add_argument(
        "--probabilities", action="store_true", help="also sample each rule's posterior probability"
    )

    dif = add_command(
        "dif",
        "find items that work differently in subgroups",
        "responses.csv q.csv --subgroup gender --out results",
        "responses.csv q.csv --subgroup language --model dina --method posterior",
        usage="RESPONSES [Q] --subgroup COLUMN",
    )
    dif.add_argument("--subgroup", metavar="COLUMN", help="the levels to compare, unless there are occasions")
    dif.add_argument("--model", default="gdina", help="as for fit, but not auto (default: gdina)")
    dif.add_argument("--method", help="lr (default), wald (default with weights) or posterior")
    dif.add_argument("--alpha", type=float, default=0.05, help="for all items together (default: 0.05)")
    dif.add_argument("--no-purify", dest="purify", action="store_false", help="keep flagged items as anchors")
    _add_model_options(dif)

    score = add_command(
        "score",
        "score new examinees with a saved fit",
        "results/fit.nc new.csv --out scores",
        usage="FIT RESPONSES...",
    )
    score.add_argument("fit", type=Path, metavar="FIT", help="a saved fit, such as results/fit.nc")
    score.add_argument("responses", type=Path, metavar="RESPONSES", help="responses to any of its items")
    score.add_argument("files", nargs="*", type=Path, metavar="FILE", help=_FILES_HELP)
    score.add_argument(
        "--conditional", action="store_true", help="use each person's subgroup, covariates and cluster"
    )

    assemble = add_command(
        "assemble",
        "assemble short or parallel forms from a saved fit",
        "results/fit.nc --n-items 12 --n-forms 2 --min-per-attribute 3 --out forms",
        "results/fit.nc --accuracy 0.85 --exclude E2,E8",
        usage="FIT (--n-items N | --accuracy X)",
    )
    _add_assembly_options(assemble)

    study = add_command(
        "study",
        "run or resume a simulation study",
        "calibration --out calibration",
        "selection --where n_persons=2000,4000 --where g=0.1 --replications 250 --out selection",
        usage="NAME --out DIR",
    )
    _add_study_options(study)

    for command in fit, compare, select:
        _add_model_options(command)
        _add_predictor_options(command, has_by=command is fit)
    for command in fit, compare:
        _add_sampling_options(command)
    _add_linking_options(fit)
    for command in fit, compare, select, dif, score:
        _add_reading_options(command, has_q=command is not score)
    for command in fit, compare, select, dif, score, assemble:
        group = command.add_argument_group("output")
        group.add_argument(
            "--out", type=Path, metavar="DIR", help="the output directory (default: only print)"
        )
        group.add_argument("--overwrite", action="store_true", help="replace existing results in DIR")
        if command in (fit, score):
            group.add_argument(
                "--feedback", action="store_true", help="also write feedback.html, a page for each person"
            )
            group.add_argument("--xlsx", action="store_true", help="also write persons.xlsx")
    return parser


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "responses",
        nargs="?",
        type=Path,
        metavar="RESPONSES",
        help="CSV, TSV, xlsx, SPSS, Stata, R or Parquet",
    )
    parser.add_argument(
        "q", nargs="?", type=Path, metavar="Q", help="the Q-matrix, unless RESPONSES contains it"
    )
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help=f"{_FILES_HELP}; Q comes last")
    parser.add_argument("--dataset", choices=DATASETS, help="bundled data, instead of the files")
    parser.add_argument("--structure", help="auto (default), saturated, independent, higher-order or pooled")
    parser.add_argument(
        "--hierarchy", nargs=2, action="append", metavar=("A", "B"), help="attribute B requires A"
    )
    parser.add_argument("--transitions", help="with occasions: attribute (default) or saturated")
    parser.add_argument(
        "--no-forgetting",
        dest="forgetting",
        action="store_const",
        const=False,
        help="no attribute is ever lost",
    )
    parser.add_argument(
        "--no-monotone", dest="monotone", action="store_false", help="allow non-monotone gdina steps"
    )
    parser.add_argument(
        "--seed", "--random-seed", dest="random_seed", type=int, metavar="N", help="makes a run reproducible"
    )
    parser.add_argument("--cores", type=int, metavar="N", help="threads (default: one per core)")


def _add_predictor_options(parser: argparse.ArgumentParser, has_by: bool) -> None:
    group = parser.add_argument_group("person columns")
    as_list: dict[str, Any] = {"action": "extend", "type": _split_commas, "metavar": "COLUMNS"}
    group.add_argument("--subgroup", metavar="COLUMN", help="each level has its own distribution")
    group.add_argument("--covariates", help="predictors of mastery, such as age,gender", **as_list)
    group.add_argument("--cluster", metavar="COLUMN", help="schools or classes, as random effects")
    group.add_argument(
        "--dif",
        action="extend",
        type=_split_commas,
        metavar="ITEMS",
        help="items that differ by subgroup or occasion",
    )
    if has_by:
        group.add_argument("--by", help="also compare mastery by these, outside the model", **as_list)


def _add_linking_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("linking")
    group.add_argument("--anchor", type=Path, metavar="FILE", help="an earlier cohort's fit.nc, to link to")
    group.add_argument(
        "--drift",
        action="extend",
        type=_split_commas,
        metavar="ITEMS",
        help="shared items to free, or none (default: those that drifted)",
    )


def _add_sampling_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling")
    group.add_argument("--mode", action="store_true", help="find the posterior mode, and do not sample")
    group.add_argument("--sampler", choices=["auto", "gibbs", "hmc", "nuts"])
    group.add_argument("--draws", type=int, metavar="N", help="per chain (default: until converged)")
    group.add_argument("--tune", type=int, metavar="N", help="warm-up iterations per chain")
    group.add_argument("--chains", type=int, metavar="N", help="(default: 4)")


def _add_reading_options(parser: argparse.ArgumentParser, has_q: bool) -> None:
    group = parser.add_argument_group("reading")
    as_list: dict[str, Any] = {"action": "extend", "type": _split_commas}
    group.add_argument("--id", metavar="COLUMN", help="the person ids (default: detected)")
    group.add_argument("--no-id", dest="id", action="store_const", const=False, help="number the rows")
    group.add_argument("--weights", metavar="COLUMN", help="survey weights")
    group.add_argument("--strata", metavar="COLUMN", help="the survey's strata")
    group.add_argument("--psu", metavar="COLUMN", help="its primary sampling units, within strata")
    group.add_argument("--replicate-weights", metavar="COLUMNS", help="such as 'W_FSTR*'", **as_list)
    group.add_argument("--replicate-method", metavar="NAME", help="jackknife, fay or bootstrap")
    group.add_argument("--fay-rho", type=float, metavar="X", help="Fay's coefficient (default: 0.5)")
    group.add_argument("--replicate-scale", type=float, metavar="X", help="the replicates' variance factor")
    group.add_argument("--missing", metavar="CODES", help="missing-response codes, such as 9,99", **as_list)
    group.add_argument("--omitted", metavar="CODES", help="codes that are scored 0", **as_list)
    group.add_argument("--key", type=Path, metavar="FILE", help="each item's correct answer")
    group.add_argument(
        "--no-key", dest="key", action="store_const", const=False, help="the responses are scores"
    )
    group.add_argument("--options", metavar="ANSWERS", help="every option of the keyed items", **as_list)
    ignore = group.add_mutually_exclusive_group()
    ignore.add_argument("--ignore", metavar="COLUMNS", help="extra columns that are not items", **as_list)
    ignore.add_argument(
        "--ignore-all", dest="ignore", action="store_const", const=True, help="ignore every extra column"
    )
    group.add_argument(
        "--long", nargs=3, metavar=("PERSON", "ITEM", "SCORE"), help="the columns of a long table"
    )
    group.add_argument("--no-long", dest="long", action="store_const", const=False, help="one row per person")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether RESPONSES has one")
    group.add_argument("--ignore-rows", metavar="LABELS", help="the rows that are not persons", **as_list)
    group.add_argument(
        "--no-ignore-rows", dest="ignore_rows", action="store_const", const=False, help="keep every row"
    )
    group.add_argument(
        "--points",
        type=partial(_parse_by_item, float),
        metavar="N",
        help="for a correct response: 3, or I5=2,I9=3",
    )
    group.add_argument("--occasion", metavar="COLUMN", help="the time points of repeated measurements")
    group.add_argument("--occasion-order", metavar="LABELS", help="such as fall,winter,spring", **as_list)
    group.add_argument("--attempt", choices=["first", "last"], help="which repeated row to keep")
    group.add_argument("--attempt-order", metavar="COLUMN", help="the times or numbers of the attempts")
    group.add_argument(
        "--no-attempt-order",
        dest="attempt_order",
        action="store_const",
        const=False,
        help="use the row order",
    )
    group.add_argument(
        "--merge-ids",
        action=argparse.BooleanOptionalAction,
        help="whether ids such as ann and Ann are one person",
    )
    group.add_argument("--encoding", metavar="NAME", help="of text files (default: utf-8)")
    group.add_argument("--key-sheet", metavar="NAME", help="the answer key's worksheet")
    group.add_argument("--sheet", metavar="NAME", help="the responses' worksheet")
    if has_q:
        group.add_argument("--q-sheet", metavar="NAME", help="the Q-matrix's worksheet")
        group.add_argument("--q-header", action=argparse.BooleanOptionalAction, help="whether Q has one")
        group.add_argument("--q-encoding", metavar="NAME", help="of Q, if it differs")
        group.add_argument("--q-items", metavar="NAMES", help="of the rows of a Q without names", **as_list)
        group.add_argument(
            "--attributes", metavar="COLUMNS", help="the attribute columns, or the skill column", **as_list
        )
        group.add_argument(
            "--levels",
            type=partial(_parse_by_item, int),
            metavar="N",
            help="of ordinal attributes, counting level 0: 3, or slope=3,area=4",
        )
        group.add_argument(
            "--max-score",
            type=partial(_parse_by_item, int),
            metavar="N",
            help="of partial-credit items: 2, or I5=2,I9=3",
        )


def _add_assembly_options(parser: argparse.ArgumentParser) -> None:
    as_list: dict[str, Any] = {"action": "extend", "type": _split_commas, "metavar": "ITEMS"}
    parser.add_argument("fit", type=Path, metavar="FIT", help="a saved fit, such as results/fit.nc")
    parser.add_argument("--n-items", type=int, metavar="N", help="the length of a form")
    parser.add_argument("--accuracy", type=float, metavar="X", help="or the target for every attribute")
    parser.add_argument("--require", help="items that every form has", **as_list)
    parser.add_argument("--exclude", help="items that no form has", **as_list)
    parser.add_argument(
        "--min-per-attribute",
        type=partial(_parse_by_item, int),
        default=0,
        metavar="N",
        help="items that require each attribute: 3, or add=3,carry=2",
    )
    parser.add_argument("--n-forms", type=int, default=1, metavar="N", help="parallel forms (default: 1)")
    parser.add_argument("--dif-level", metavar="LEVEL", help="whose item parameters apply, after --dif")
    parser.add_argument(
        "--seed", "--random-seed", dest="random_seed", type=int, metavar="N", help="(default: the fit's)"
    )


def _add_study_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"{_FACTORS_HELP}\n\n{parser.epilog}, or a replication failed"
    parser.add_argument(
        "name", metavar="NAME", help="selection, cap-recovery, cap-misspecification, calibration or coverage"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the output directory; a later run resumes it"
    )
    parser.add_argument("--replications", type=int, metavar="N", help="per condition (default: the study's)")
    parser.add_argument(
        "--where",
        type=_parse_filter,
        action="append",
        metavar="FACTOR=LEVELS",
        help="run only these conditions",
    )
    parser.add_argument(
        "--seed", "--random-seed", dest="random_seed", type=int, default=0, metavar="N", help="(default: 0)"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="local processes (default: one per core)")
    parser.add_argument("--scheduler", dest="executor", metavar="ADDRESS", help="run on this Dask cluster")


def _split_commas(text: str) -> list[str]:
    """Split a list, in which an entry that contains a comma is quoted as in CSV."""
    return [part.strip() for part in next(csv.reader([text], skipinitialspace=True)) or [""]]


def _join_commas(values: Iterable[object]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(values)
    return line.getvalue()


def _parse_by_item(number_type: Callable[[str], float], text: str) -> float | dict[str, float]:
    try:
        if "=" not in text:
            return number_type(text)
        entries = (entry.rpartition("=") for entry in _split_commas(text))
        return {item: number_type(score) for item, _, score in entries}
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a valid number nor a list such as I5=2,I9=3"
        ) from None


def _parse_filter(text: str) -> tuple[str, list[str | float]]:
    factor, separator, levels = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not a factor and levels, such as n_persons=1000,2000")
    return factor.strip(), [_parse_level(level) for level in _split_commas(levels)]


def _parse_level(text: str) -> str | float:
    for number_type in int, float:
        with suppress(ValueError):
            return number_type(text)
    return text
