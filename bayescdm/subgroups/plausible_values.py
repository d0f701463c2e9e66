"""Plausible values, conditioned on person columns so that analyses by those columns are not attenuated."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.data.factors import get_person_column
from bayescdm.data.normalization import match_names
from bayescdm.data.weights import scale_to_effective_size
from bayescdm.display import annotate_table
from bayescdm.errors import InputError
from bayescdm.scoring.base import Scorer, count_nodes
from bayescdm.scoring.posteriors import draw_support_points
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.parameters import Values
from bayescdm.subgroups.columns import standardize_numbers
from bayescdm.subgroups.conditioning import Conditioning
from bayescdm.subgroups.regression import LatentRegression, draw_around_mode
from bayescdm.subgroups.tilting import Design
from bayescdm.text import format_list
from bayescdm.validation import ensure_list, require_count

MIN_PERSONS = 50  # for a regression by default; fewer would leave its coefficients to their prior

type ColumnChoice = bool | str | Iterable[str]


def tabulate_plausible_values(
    scorer: Scorer, n: int, condition_on: ColumnChoice, rng: np.random.Generator
) -> pd.DataFrame:
    """Draw plausible values of the scorer's persons, and state the columns on which they are conditioned."""
    require_count("n", n, 1)
    model_columns = scorer.estimates.model.structural.get_predictors().columns
    conditioning = _select_columns(scorer, condition_on)
    columns, skipped = conditioning.columns, conditioning.skipped
    is_fitted = scorer.data is scorer.estimates.model.data
    has_regression = bool(set(columns) - set(model_columns)) or bool(columns and not is_fitted)
    if has_regression:
        table = scorer.draw_plausible_values(
            n, rng, partial(_draw_attributes, scorer.estimates, _create_regression(scorer, conditioning))
        )
    else:
        columns = model_columns if _has_model_columns(scorer) else []
        table = replace(scorer, is_conditional=bool(columns)).draw_plausible_values(n, rng)
    skipped = dict.fromkeys(model_columns, "absent, or with values that the fit does not know") | skipped
    skipped = {name: reason for name, reason in skipped.items() if name not in columns}
    note = f"Conditioned on {format_list(columns, 30) or 'no person column'}."
    if skipped:
        reasons = format_list((f"{name} ({reason})" for name, reason in skipped.items()), 8)
        note += f" Not on {reasons}."
    return annotate_table(table, note, conditioned_on=list(columns), skipped=skipped)


def _select_columns(scorer: Scorer, condition_on: ColumnChoice) -> Conditioning:
    data, predictors = scorer.data, scorer.estimates.model.structural.get_predictors()
    names, conditioning = list(map(str, data.person_data.columns)), Conditioning(data)
    matches = dict(zip(predictors.columns, match_names(predictors.columns, names), strict=True))
    model_names = {names[index]: name for name, index in matches.items() if index is not None}
    if not isinstance(condition_on, bool | str | Iterable) or isinstance(
        condition_on, pd.Series | pd.DataFrame
    ):
        raise InputError(
            f"condition_on has the type {type(condition_on).__name__}, but must be True, False or column "
            "names, such as ['gender', 'school']."
        )
    requested = [] if isinstance(condition_on, bool) else ensure_list(condition_on)
    requested = [str(get_person_column(data, name).name) for name in requested]
    selected = list(dict.fromkeys([*model_names, *(names if condition_on is True else requested)]))
    if data.occasions:
        if unnamed := [name for name in requested if name not in model_names]:
            scorer.estimates.require_one_occasion(
                "A regression after the fit", f"Fit the model with covariates={unnamed!r}."
            )
        others = (name for name in selected if name not in model_names and name != data.occasions.column)
        conditioning.skipped = dict.fromkeys(others, "with occasions, only the model's columns apply")
    elif data.n_rows < MIN_PERSONS and not requested:
        conditioning.skipped = {
            name: f"fewer than {MIN_PERSONS} persons" for name in selected if name not in model_names
        }
    else:
        conditioning.add_columns(
            [get_person_column(data, name).rename(model_names.get(name, name)) for name in selected],
            [*model_names.values(), *requested],
            predictors.cluster.column if predictors.cluster else None,
        )
    return conditioning


def _has_model_columns(scorer: Scorer) -> bool:
    """Return whether the persons have all the model's columns, with levels that it knows."""
    try:
        scorer.estimates.model.structural.bind_persons(scorer.data)
    except InputError:
        return False
    return True


def _create_regression(scorer: Scorer, conditioning: Conditioning) -> LatentRegression:
    data, terms = scorer.data, [np.empty((scorer.data.n_rows, 0)), *conditioning.terms]
    structural = scorer.estimates.model.structural
    if user_design := structural.get_person_design():  # the predictors of a prior that was specified in PyMC
        matrix = user_design.matrix[structural.compute_prior_index(data)]
        terms += [standardize_numbers(column, data.weights) for column in matrix.T if np.ptp(column)]
    design = Design.create(np.hstack(terms), conditioning.cluster)
    return LatentRegression.from_scorer(scorer, design, scale_to_effective_size(data.weights, design.cluster))


def _draw_attributes(
    estimates: Estimates, regression: LatentRegression, values: Values, rng: np.random.Generator
) -> Floats:
    """Fit the regression at one draw of the parameters, and draw its coefficients and (N, K) attributes.

    One Newton step from the point estimate would overshoot where the item parameters are very uncertain.
    """
    if estimates.covariance_factor:
        values = {**values, "probability": draw_around_mode(estimates, 1, rng)[0]}
    regression, model = replace(regression, values=values), regression.model
    coefficients = regression.draw_coefficients(rng)
    support = model.structural.compute_support(
        regression.values, 2 * count_nodes(model), int(rng.integers(2**31))
    )
    family = regression.family.with_support(support)
    success_probability = regression.compute_success_probability(values["probability"], family)
    attributes = np.empty((model.data.n_rows, family.shape[1]))
    for block, patterns in regression.blocks:
        priors = family.compute_priors(block, coefficients)
        posteriors = family.create_mixture(priors, success_probability).compute_posteriors(patterns)
        attributes[block.persons] = support.attributes[draw_support_points(posteriors, rng)]
    return attributes
