"""The tables by person column that ``bayescdm fit`` prints and writes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import pandas as pd

import bayescdm as cdm
from bayescdm.data.factors import get_person_column
from bayescdm.spec.model import Model
from bayescdm.subgroups.columns import parse_numbers
from bayescdm.subgroups.differences import encode_comparable_levels


class SubgroupTables(NamedTuple):
    """The columns that the tables cover: the model's, and those of ``--by``."""

    columns: list[str]
    level_columns: list[str]  # without the numeric ones
    by: list[str]  # those that the model does not name
    has_coefficients: bool

    @classmethod
    def from_model(cls, model: Model, by: Sequence[str]) -> Self:
        """Validate the columns ``by``, so that a bad one fails before the fit."""
        predictors = model.structural.get_predictors()
        requested = {
            str(column.name): column for column in (get_person_column(model.data, name) for name in by)
        }
        added = [name for name in requested if name not in predictors.columns]
        numeric = {part.column for part in predictors.covariates if not part.factor}
        if added and model.data.occasions:
            raise cdm.InputError("With occasions, --by does not apply. Pass the column as --subgroup.")
        for name in added:
            if parse_numbers(requested[name]) is None:
                encode_comparable_levels(requested[name])
            else:
                numeric.add(name)
        columns = [*predictors.columns, *added]
        level_columns = [name for name in columns if name not in numeric]
        if model.data.occasions:  # no regression follows the fit, so only a subgroup has plain rates
            level_columns = [predictors.subgroup.column] if predictors.subgroup else []
        has_coefficients = bool(model.spec.parameters.keys() & {"coefficient", "cluster_sd"})
        return cls(columns, level_columns, added, has_coefficients)

    def list_files(self) -> dict[str, bool]:
        """Map each file to whether this run writes it."""
        return {
            "base_rates.csv": bool(self.level_columns),
            "contrasts.csv": bool(self.columns),
            "coefficients.csv": self.has_coefficients,
        }

    def tabulate_files(self, fit: cdm.Fit) -> dict[str, Callable[[], pd.DataFrame]]:
        """Map each file to the function that computes its table."""

        def stack_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
            return pd.concat(tables, names=["column"]).reset_index("column").reset_index(drop=True)

        return {
            "base_rates.csv": lambda: stack_tables(
                {name: fit.base_rates(by=name).reset_index() for name in self.level_columns}
            ),
            "contrasts.csv": lambda: stack_tables({name: fit.contrasts(name) for name in self.columns}),
            "coefficients.csv": fit.coefficients,
        }
