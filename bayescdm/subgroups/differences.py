"""Tables of base rates by level, of their differences, and of a model's coefficients."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data.factors import Factor, get_person_column
from bayescdm.data.normalization import format_quoted_list, match_names, to_label
from bayescdm.data.person_data import align_person_data
from bayescdm.display import annotate_table
from bayescdm.errors import InputError
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.parameters import Values
from bayescdm.subgroups.columns import MAX_FIXED_LEVELS, Levels, encode_levels, parse_numbers
from bayescdm.subgroups.reestimation import NormalRates, estimate_level_rates, estimate_shifted_rates
from bayescdm.tables import INTERVAL_PROB, Measure, create_index, create_rate_measure, summarize_quantity
from bayescdm.text import format_list

POPULATION = "(all)"  # the default reference of clusters

_SHIFTS = ("-0.5 SD", "+0.5 SD")

type Column = str | pd.Series


class _StoredRates(NamedTuple):
    """A measure at some levels of the parameters with ``prefix``. It has the methods of `NormalRates`."""

    estimates: Estimates
    measure: Measure
    prefix: str
    levels: slice = slice(None)

    def _compute_levels(self, values: Values) -> Floats:
        rates = self.measure.compute(values, self.prefix)[:, self.levels]
        return rates.reshape(*rates.shape[:2], -1)

    def summarize_levels(self, prob: float) -> pd.DataFrame:
        return summarize_quantity(
            self.estimates, lambda values: _flatten(self._compute_levels(values)), prob, self.measure.bounds
        )

    def summarize_differences(self, reference_index: int | None, prob: float) -> pd.DataFrame:
        def compute_differences(values: Values) -> Floats:
            rates = self._compute_levels(values)
            if reference_index is None:
                return _flatten(rates - _flatten(self.measure.compute(values, ""))[:, None])
            return _flatten(rates - rates[:, [reference_index]])

        return summarize_quantity(self.estimates, compute_differences, prob, (-1, 1))


def _flatten(draws: Floats) -> Floats:
    return draws.reshape(len(draws), -1)


@dataclass(frozen=True, eq=False)
class Breakdown:
    """The base rates at each level of one column. A number has two levels, one SD apart.

    Attributes
    ----------
    adjusted_for
        The other columns, which are held fixed.
    """

    attributes: tuple[str, ...]
    factor: Factor
    kind: Literal["levels", "clusters", "number"]
    rates: _StoredRates | NormalRates
    adjusted_for: tuple[str, ...] = ()

    @property
    def is_reestimated(self) -> bool:
        """Whether the rates come from a regression after the fit."""
        return isinstance(self.rates, NormalRates)

    @property
    def note(self) -> str:
        """What a reader of the tables must know."""
        column = self.factor.column
        sentences = {
            f"Differences are per SD of {column}, from half an SD below each person's value to half above.": (
                self.kind == "number"
            ),
            f"The levels of {column} are shrunken toward their mean.": self.kind == "clusters",
            f"Differences in {column} are adjusted for {format_list(self.adjusted_for)}.": self.adjusted_for,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    @property
    def _labels(self) -> pd.DataFrame:
        """The labels of the rates, by level and then by entry."""
        entries = pd.DataFrame({"attribute": self.attributes})
        if isinstance(self.rates, _StoredRates):
            entries = self.rates.measure.labels
        return pd.DataFrame({"level": self.factor.levels}).merge(entries, how="cross")

    def tabulate_rates(self, prob: float = INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the rates, indexed by level and by entry."""
        return self.rates.summarize_levels(prob).set_axis(create_index(self._labels))

    def tabulate_contrasts(self, reference: object = None, prob: float = INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate each other level's difference from ``reference``, by entry and then by level."""
        levels, index, labels = self.factor.levels, self._find_reference(reference), self._labels
        table = labels[[*labels.columns[1:], "level"]].assign(
            reference=POPULATION if index is None else levels[index]
        )
        table = table.join(self.rates.summarize_differences(index, prob))
        rows = np.arange(len(table)).reshape(len(levels), -1)
        return table.take(rows[np.arange(len(levels)) != index].T.ravel()).reset_index(drop=True)

    def _find_reference(self, reference: object) -> int | None:
        column, levels, _ = self.factor
        if reference is None:
            return None if self.kind == "clusters" else 0
        if self.kind == "number":
            raise InputError(
                f"{column!r} is numeric in the model, so it has no levels. Leave reference= out."
            )
        if to_label(reference) == POPULATION and not self.adjusted_for:
            return None
        if (index := match_names([reference], levels)[0]) is None:
            raise InputError(
                f"reference is {to_label(reference)!r}, which is not a level of {column!r}. Choose from "
                f"{format_quoted_list(levels, 12)}."
            )
        return index


def list_model_breakdowns(estimates: Estimates, measure: Measure | None = None) -> list[Breakdown]:
    """List the breakdowns that a fit stores: by its subgroups, covariates and clusters."""
    predictors, attributes = estimates.model.structural.get_predictors(), estimates.model.q.attributes
    measure, breakdowns, start = measure or create_rate_measure(estimates.model), [], 0
    if predictors.subgroup:
        rates = _StoredRates(estimates, measure, "subgroup_")
        breakdowns.append(Breakdown(attributes, predictors.subgroup, "levels", rates))
    for covariate in predictors.covariates:
        factor = covariate.factor or _create_shift_factor(estimates, covariate.column)
        rates = _StoredRates(
            estimates, measure, "adjusted_", slice(start, start := start + len(factor.levels))
        )
        others = tuple(column for column in predictors.columns if column != covariate.column)
        breakdowns.append(
            Breakdown(attributes, factor, "levels" if covariate.factor else "number", rates, others)
        )
    if predictors.cluster:
        rates = _StoredRates(estimates, measure, "cluster_")
        breakdowns.append(Breakdown(attributes, predictors.cluster, "clusters", rates))
    return breakdowns


def _create_shift_factor(estimates: Estimates, column: str) -> Factor:
    return Factor(column, _SHIFTS, (estimates.provenance.n_persons,) * 2)


def _find_model_breakdown(estimates: Estimates, column: Column, measure: Measure | None) -> Breakdown | None:
    breakdowns = list_model_breakdowns(estimates, measure) if isinstance(column, str) else []
    index = match_names([column], [part.factor.column for part in breakdowns])[0] if breakdowns else None
    return None if index is None else breakdowns[index]


def _read_column(estimates: Estimates, column: Column) -> pd.Series:
    """Return a person column, or align a Series with the fitted persons."""
    name = column.name if isinstance(column, pd.Series) else column
    estimates.require_one_occasion(
        "A breakdown by a column that is not the model's subgroup", f"Fit the model with subgroup={name!r}."
    )
    data = estimates.require_data(
        f"estimating base rates by {name!r}" if isinstance(name, str) else "a breakdown"
    )
    if isinstance(column, pd.Series):
        return align_person_data(column.to_frame(str(name or "group")), data.persons).iloc[:, 0]
    try:
        return get_person_column(data, column)
    except InputError as error:
        if not estimates.saved_provenance:
            raise
        raise InputError(
            f"{error} A saved fit keeps only the columns that its model names. Pass the values as a Series."
        ) from None


def _memoize_rates(
    estimates: Estimates, values: Floats | Ints, estimate: Callable[[], NormalRates]
) -> NormalRates:
    """The key is the column's content, since ``person_data`` can be changed in place."""
    key = NormalRates, values.dtype.kind, hashlib.sha256(values.tobytes()).digest()
    if key not in estimates.memo:
        estimates.memo[key] = estimate()
    return cast(NormalRates, estimates.memo[key])


def encode_comparable_levels(column: pd.Series) -> Levels:
    """Read a column as levels, or raise `InputError` if it has one level, or nearly one for each person."""
    levels, numbers = encode_levels(column), parse_numbers(column)
    n_levels = len(levels.factor.levels)
    if n_levels < 2:
        raise InputError(f"Every person has the same value in {column.name!r}. Choose another column.")
    is_continuous = numbers is not None and n_levels > MAX_FIXED_LEVELS and np.nansum(numbers % 1) > 0
    if is_continuous or 2 * n_levels > len(column):
        remedy = (
            "Choose a column whose levels several persons share."
            if numbers is None
            else "See contrasts() for its effect per SD, or pass ranges, such as by=pd.qcut(values, 4)."
        )
        raise InputError(
            f"{column.name!r} has {n_levels:,} distinct values among {len(column):,} persons. {remedy}"
        )
    return levels


def _estimate_levels(estimates: Estimates, column: pd.Series) -> Breakdown:
    levels = encode_comparable_levels(column)
    n_levels = len(levels.factor.levels)
    rates = _memoize_rates(estimates, levels.codes, lambda: estimate_level_rates(estimates, levels))
    kind: Literal["levels", "clusters"] = "clusters" if n_levels > MAX_FIXED_LEVELS else "levels"
    return Breakdown(estimates.model.q.attributes, levels.factor, kind, rates)


def create_level_breakdown(estimates: Estimates, column: Column, measure: Measure | None = None) -> Breakdown:
    """Return the base rates of the persons at each level of ``column``, adjusted for nothing."""
    stored = _find_model_breakdown(estimates, column, measure)
    if stored and stored.kind != "number" and not stored.adjusted_for:
        return stored
    return _estimate_levels(estimates, _read_column(estimates, column))


def create_breakdown(
    estimates: Estimates, column: Column, has_reference: bool = False, measure: Measure | None = None
) -> Breakdown:
    """Return the model's breakdown by ``column``, or else estimate one. A reference implies levels."""
    if stored := _find_model_breakdown(estimates, column, measure):
        return stored
    values = _read_column(estimates, column)
    if has_reference or (numbers := parse_numbers(values)) is None:
        return _estimate_levels(estimates, values)
    rates = _memoize_rates(estimates, numbers, lambda: estimate_shifted_rates(estimates, numbers))
    return Breakdown(
        estimates.model.q.attributes, _create_shift_factor(estimates, str(values.name)), "number", rates
    )


def tabulate_level_rates(
    estimates: Estimates, column: Column, prob: float = INTERVAL_PROB, measure: Measure | None = None
) -> pd.DataFrame:
    """Tabulate the base rates at each level of ``column``. ``attrs["sizes"]`` counts the levels' persons."""
    breakdown = create_level_breakdown(estimates, column, measure)
    sizes = dict(zip(breakdown.factor.levels, breakdown.factor.sizes, strict=True))
    return annotate_table(breakdown.tabulate_rates(prob), breakdown.note, sizes=sizes)


def select_breakdowns(
    estimates: Estimates, column: Column | None, reference: object = None, measure: Measure | None = None
) -> list[Breakdown]:
    """Return the breakdown by ``column``, or by each of the model's columns if it is None."""
    if column is not None:
        return [create_breakdown(estimates, column, reference is not None, measure)]
    if reference is not None:
        raise InputError("reference= is a level of one column. Name that column, as in contrasts('gender').")
    if breakdowns := list_model_breakdowns(estimates, measure):
        return breakdowns
    raise InputError("The model names no person column. Pass one, as in contrasts('gender').")


def tabulate_contrasts(
    estimates: Estimates,
    column: Column | None,
    reference: object = None,
    prob: float = INTERVAL_PROB,
    measure: Measure | None = None,
) -> pd.DataFrame:
    """Tabulate the differences by ``column``, or by each of the model's columns if it is None."""
    breakdowns = select_breakdowns(estimates, column, reference, measure)
    parts = {part.factor.column: part.tabulate_contrasts(reference, prob) for part in breakdowns}
    table = pd.concat(parts, names=["column", None]).reset_index("column", drop=column is not None)
    return annotate_table(
        table.reset_index(drop=True), " ".join(part.note for part in breakdowns if part.note)
    )


def get_effect_scale(estimates: Estimates) -> str:
    """Return what the coefficients are added to, or raise `InputError` if the model has none."""
    if not estimates.model.spec.parameters.keys() & {"coefficient", "cluster_sd"}:
        raise InputError(
            "The model has no coefficients. Fit it with covariates= or cluster=, or see contrasts()."
        )
    return estimates.model.spec.space.effect_scale


def describe_coefficients(estimates: Estimates, terms: Collection[str]) -> str:
    """State the scale of these terms' coefficients."""
    space, predictors = estimates.model.spec.space, estimates.model.structural.get_predictors()
    given = " and the other attributes" if space.is_discrete and space.attributes[1:] else ""
    given += (
        ", now and at the previous occasion" if space.is_discrete and estimates.model.data.occasions else ""
    )
    sentences = [f"Effects on the {get_effect_scale(estimates)}, given the other terms{given}."]
    for part in predictors.covariates:
        if set(part.terms) & set(terms):
            unit = (
                f"against its level {part.factor.levels[0]}" if part.factor else f"per SD ({part.scale:.4g})"
            )
            sentences.append(f"The effect of {part.column} is {unit}.")
    if predictors.cluster:
        sentences.append(f"The term sd({predictors.cluster.column}) is the SD of the clusters' effects.")
    return " ".join(sentences)


def tabulate_coefficients(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate the covariates' coefficients and the clusters' SD, by attribute and then by term."""
    model, predictors = estimates.model, estimates.model.structural.get_predictors()
    terms, parameters = list(model.spec.coords.get("term", ())), model.spec.parameters
    note = describe_coefficients(estimates, terms)
    terms += [f"sd({predictors.cluster.column})"] if predictors.cluster else []
    parts = [
        summarize_quantity(estimates, parameter.flatten_draws, prob, parameter.bounds)
        for parameter in map(parameters.get, ("coefficient", "cluster_sd"))
        if parameter
    ]
    labels = create_rate_measure(model).labels.merge(pd.DataFrame({"term": terms}), how="cross")
    order = np.arange(len(labels)).reshape(-1, len(terms), len(model.q.attributes)).mT.ravel()
    return annotate_table(labels.join(pd.concat(parts).iloc[order].reset_index(drop=True)), note)
