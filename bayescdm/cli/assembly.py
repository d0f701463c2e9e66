"""The results of ``bayescdm assemble``."""

from argparse import Namespace
from functools import partial

import pandas as pd

import bayescdm as cdm
from bayescdm.cli.output_directory import open_output_directory
from bayescdm.io.writing import write_csv

_KEYWORDS = (
    "n_items",
    "accuracy",
    "require",
    "exclude",
    "min_per_attribute",
    "n_forms",
    "dif_level",
    "random_seed",
)


def report_forms(fit: cdm.Fit, arguments: Namespace) -> None:
    """Assemble the forms, and print and write them."""
    files = dict.fromkeys(["forms.csv", "reliability.csv", "information.csv"], True)
    with open_output_directory(arguments, files) as write_results:
        forms = dict(enumerate(fit.assemble(**{name: vars(arguments)[name] for name in _KEYWORDS}), 1))
        if not fit.converged:
            print(f"{fit.message}\n")
        print(*forms.values(), sep="\n\n")
        rows = [(number, item) for number, form in forms.items() for item in form.items]
        reliability = {number: pd.DataFrame(form.reliability) for number, form in forms.items()}
        tables = {
            "forms.csv": pd.DataFrame(rows, columns=["form", "item"]),
            "reliability.csv": pd.concat(reliability, names=["form"]),
            "information.csv": fit.information(),
        }
        write_results(
            {name: partial(write_csv, table, encoding="utf-8-sig") for name, table in tables.items()}
        )
