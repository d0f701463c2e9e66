"""The results of ``bayescdm dif``."""

from argparse import Namespace
from functools import partial

import bayescdm as cdm
from bayescdm.cli.arguments import format_option
from bayescdm.cli.output_directory import open_output_directory
from bayescdm.dif.procedure import resolve_method
from bayescdm.errors import Option
from bayescdm.io.writing import write_csv
from bayescdm.models import DiagnosticModel


def report_dif(model: DiagnosticModel, arguments: Namespace) -> bool:
    """Test the items of ``model``, print and write the results, and return whether they converged."""
    if not (arguments.subgroup or model.data.occasions):
        raise cdm.InputError("Name the levels to compare with --subgroup, or the occasions with --occasion.")
    method = resolve_method(arguments.method, model, "mode")
    with open_output_directory(arguments, {"dif.csv": True, "report.html": True}) as write_results:
        keywords = {"random_seed": arguments.random_seed, "cores": arguments.cores}
        mode = model.find_mode(**keywords)
        table = cdm.detect_dif(mode, None, method, alpha=arguments.alpha, purify=arguments.purify, **keywords)
        shown = table.dropna(axis=1, how="all").to_string(index=False, float_format="{:.3f}".format)
        print(f"{shown}\n\n{table.attrs['verdict']}")
        if flagged := table.attrs["flagged"]:
            subgroup = [Option("subgroup", arguments.subgroup)] if arguments.subgroup else []
            options = " ".join(map(format_option, [*subgroup, Option("dif", flagged)]))
            print(f"To give them separate parameters, pass {options} to bayescdm fit.")
        write_results(
            {
                "dif.csv": partial(write_csv, table, encoding="utf-8-sig"),
                "report.html": partial(cdm.report, table),
            }
        )
    return bool(table.attrs["converged"])
