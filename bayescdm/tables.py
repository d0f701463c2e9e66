"""Tables of parameters, for posteriors and modes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.data.qmatrix import QMatrix
from bayescdm.display import PivotedTable
from bayescdm.errors import InputError, Option
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.measurement.polynomials import build_effect_contrasts
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import UNBOUNDED, UNIT_INTERVAL, Bounds, Values
from bayescdm.spec.rules import LINKS, RULES
from bayescdm.spec.structural.copula import compute_sds
from bayescdm.validation import require_proportion, resolve_choice

INTERVAL_PROB = 0.95
_BINARY_SD = 5.0  # at this probit-scale SD, four persons in five have a mastery below .1 or above .9

_BINARY_SD_FRACTION = 0.9  # of max_sd: an SD that is this near its bound counts as binary too
_FINITE_DIFFERENCE_STEP = 1e-7  # in standard errors, for the delta method
_LINK_EPSILON = 1e-10  # keeps the logit and log of a probability finite


def compute_quantile_levels(prob: float) -> tuple[float, float]:
    """Return the quantile levels of the equal-tailed interval with probability ``prob``."""
    require_proportion("prob", prob, INTERVAL_PROB)
    return (1 - prob) / 2, (1 + prob) / 2


@dataclass(frozen=True, eq=False)
class _PerturbedValues(Mapping[str, Floats]):
    """A mode's values plus a small multiple of each covariance row. Only what is read is computed."""

    estimates: Estimates

    @override
    def __getitem__(self, name: str) -> Floats:
        rows = self.estimates.covariance_factor[name]
        return np.ascontiguousarray(self.estimates.values[name] + _FINITE_DIFFERENCE_STEP * rows)

    @override
    def __iter__(self) -> Iterator[str]:
        return iter(self.estimates.covariance_factor)

    @override
    def __len__(self) -> int:
        return len(self.estimates.covariance_factor)


def compute_deviations(estimates: Estimates, quantity: Callable[[Values], Floats]) -> Floats:
    """Compute (R, entries) rows whose outer products sum to the covariance of ``quantity``."""
    draws = quantity(estimates.values)
    if estimates.covariance_factor:
        return (quantity(_PerturbedValues(estimates)) - draws) / _FINITE_DIFFERENCE_STEP
    return np.asarray((draws - draws.mean(axis=0)) / np.sqrt(max(len(draws) - 1, 1)))


def summarize_quantity(
    estimates: Estimates,
    quantity: Callable[[Values], Floats],
    prob: float = INTERVAL_PROB,
    bounds: Bounds = UNIT_INTERVAL,
    estimator: Callable[..., Any] = np.mean,
) -> pd.DataFrame:
    """Tabulate ``estimate``, ``sd``, ``lower`` and ``upper`` of a function from draws to (draws, entries).

    A posterior has equal-tailed intervals. A mode has the delta method's, clipped to ``bounds``.
    """
    sd: Floats
    levels, draws = compute_quantile_levels(prob), quantity(estimates.values)
    if estimates.covariance_factor:
        sd = np.linalg.norm(compute_deviations(estimates, quantity), axis=0)
        lower, upper = np.clip(draws + special.ndtri(levels)[:, None] * sd, *bounds)
    else:
        sd = draws.std(axis=0, ddof=1) if len(draws) > 1 else np.full(draws.shape[1], np.nan)
        lower, upper = np.quantile(draws, levels, axis=0)
    return pd.DataFrame({"estimate": estimator(draws, axis=0), "sd": sd, "lower": lower, "upper": upper})


@track_progress("Summarizing")
def tabulate_parameters(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate every scalar parameter, labelled as in ArviZ."""
    coords, parameters = estimates.coords, map(estimates.model.spec.parameters.__getitem__, estimates.values)
    return pd.concat(
        summarize_quantity(estimates, p.flatten_draws, prob, p.bounds, p.estimator).set_axis(
            p.label_entries(coords)
        )
        for p in parameters
    ).rename_axis("parameter")


def label_steps(q: QMatrix, steps: Ints | slice = slice(None)) -> pd.DataFrame:
    """Create the ``item`` and ``step`` columns of a table with a row for each of ``steps``."""
    items = pd.array([q.items[item] for item in q.step_item[steps]], "str")
    return pd.DataFrame({"item": items, "step": q.step_number[steps]})


def tabulate_items(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate each step's rule, guess, slip and discrimination."""
    table = label_steps(estimates.model.q).assign(rule=select_modal_rules(estimates))
    quantities: dict[str, tuple[Callable[[Values], Floats], Bounds]] = {
        "guess": (itemgetter("guess"), UNIT_INTERVAL),
        "slip": (itemgetter("slip"), UNIT_INTERVAL),
        "discrimination": (lambda values: 1 - values["slip"] - values["guess"], (-1, 1)),
    }
    for name, (quantity, bounds) in quantities.items():
        columns = [name, f"{name}_sd", f"{name}_lower", f"{name}_upper"]
        table[columns] = summarize_quantity(estimates, quantity, prob, bounds)
    return table


class RuleProbabilityTable(PivotedTable):
    """A row per candidate rule of each step, shown as steps by rules."""

    _LAYOUT = (None, "item", "step", "rule", "probability")
    _CAPTION = "Shown by rule. The table has the columns item, step, rule and probability."

    @override
    def pivot_wide(self) -> pd.DataFrame:
        keys = ["item", "step"] if (self["step"] > 1).any() else ["item"]
        wide = self.pivot_table("probability", keys, "rule", sort=False)
        return wide[sorted(wide.columns, key=lambda rule: [*RULES, rule].index(rule))]


def tabulate_rule_probabilities(estimates: Estimates) -> RuleProbabilityTable:
    """Tabulate each candidate of each step that averages over rules."""
    if not estimates.model.measurement.candidates:
        raise InputError(
            "No step of this model averages over rules. Under cdm.GDINA(data, rules='auto'), the steps that "
            "require two to five attributes do, and no others."
        )
    steps, rules = zip(*estimates.model.measurement.candidates, strict=True)
    table = label_steps(estimates.model.q, np.array(steps))
    return RuleProbabilityTable(table.assign(rule=rules, probability=estimates.values["rule"].mean(axis=0)))


def select_modal_rules(estimates: Estimates) -> list[str]:
    """Return each step's fixed rule, or its most probable one."""
    measurement = estimates.model.measurement
    rules = list(measurement.rules)
    if measurement.candidates:
        # In ascending order of probability, so that each step's last assignment is its mode.
        for index in np.argsort(estimates.values["rule"].mean(axis=0), kind="stable"):
            step, rules[step] = measurement.candidates[index]
    return rules


def tabulate_probabilities(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate each latent group's success probability."""
    groups = estimates.model.measurement.latent_groups
    labels = label_steps(groups.q, groups.step_index).assign(group=groups.profile_labels)
    return labels.join(summarize_quantity(estimates, itemgetter("probability"), prob))


def tabulate_effects(
    estimates: Estimates, link: str = "identity", prob: float = INTERVAL_PROB
) -> pd.DataFrame:
    """Tabulate the probabilities as an intercept, main effects and interactions on a ``link``."""
    apply_link = LINKS[resolve_choice("link", link, LINKS)].apply
    groups = estimates.model.measurement.latent_groups
    contrasts = [(rows, build_effect_contrasts(profiles)) for rows, profiles in groups]

    def compute_effects(values: Values) -> Floats:
        predictor = apply_link(np.clip(values["probability"], _LINK_EPSILON, 1 - _LINK_EPSILON))
        return np.hstack([predictor[:, rows] @ matrix.T for rows, matrix in contrasts])

    terms = [
        ":".join(np.array(groups.q.attributes)[required][profile]) or "intercept"
        for required, profiles in zip(groups.q.required, groups.reduced_profiles, strict=True)
        for profile in profiles
    ]
    labels = label_steps(groups.q, groups.step_index).assign(term=terms)
    return labels.join(summarize_quantity(estimates, compute_effects, prob, UNBOUNDED))


class Measure(NamedTuple):
    """E quantities of a population, which each subgroup and each setting of a covariate has too.

    ``compute(values, prefix)`` reads the parameters whose names start with ``prefix``, such as ``subgroup_``.
    Its result has their leading axes, and then flattens to the rows of ``labels``.
    """

    labels: pd.DataFrame
    compute: Callable[[Values, str], Floats]
    bounds: Bounds = UNIT_INTERVAL


def repeat_by_occasion(model: Model, labels: pd.DataFrame) -> pd.DataFrame:
    """Repeat the rows for each occasion, if the model has any, under a first column ``occasion``."""
    occasions = model.data.occasions
    return occasions.table_labels.to_frame(index=False).merge(labels, how="cross") if occasions else labels


def create_index(labels: pd.DataFrame) -> pd.Index:
    """Convert columns to an index whose codes ascend, so that pandas selects quickly and keeps the order."""
    if labels.shape[1] == 1:
        return labels.set_index(labels.columns[0]).index
    codes, levels = zip(*(pd.factorize(labels[name]) for name in labels), strict=True)
    return pd.MultiIndex(levels, codes, names=list(labels))


def join_labels(index: pd.Index) -> list[str]:
    """Convert labels with any number of levels to text, such as ``"pre, add"``."""
    return [", ".join(map(str, row)) for row in index.to_frame().itertuples(index=False)]


def create_rate_measure(model: Model) -> Measure:
    """The base rates, by any occasion and by attribute."""
    labels = repeat_by_occasion(model, pd.DataFrame({"attribute": model.q.attributes}))
    return Measure(labels, lambda values, prefix: values[f"{prefix}base_rate"])


def tabulate_measure(estimates: Estimates, measure: Measure, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate a measure of the whole population."""

    def compute(values: Values) -> Floats:
        return measure.compute(values, "").reshape(-1, len(measure.labels))

    return measure.labels.join(summarize_quantity(estimates, compute, prob, measure.bounds))


def tabulate_proportions(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate each stored profile's proportion."""
    if "proportions" not in estimates.values:
        raise InputError("Partial mastery has no profile proportions. See distribution() and base_rates().")
    labels = repeat_by_occasion(estimates.model, pd.DataFrame({"profile": estimates.coords["profile"]}))
    quantity = estimates.model.spec.parameters["proportions"].flatten_draws
    return summarize_quantity(estimates, quantity, prob).set_axis(create_index(labels))


def tabulate_all_proportions(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate `tabulate_proportions`, and as ``other`` the total of any profiles that were not stored."""
    table = tabulate_proportions(estimates, prob)
    if estimates.stored_profiles is not None:
        remainder = summarize_quantity(
            estimates,
            lambda values: np.maximum(1 - values["proportions"].sum(axis=1, keepdims=True), 0),
            prob,
        )
        table.loc["other"] = remainder.iloc[0]
    return table


def tabulate_base_rates(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate each attribute's population mean: the proportion of masters, or the mean degree."""
    index = create_index(create_rate_measure(estimates.model).labels)
    return summarize_quantity(estimates, estimates.model.structural.compute_base_rates, prob).set_axis(index)


def tabulate_level_proportions(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate the proportion of persons at each level of each ordinal attribute."""
    if not (chains := estimates.model.q.levels.chains):
        raise InputError(
            "This model has no ordinal attributes. See base_rates(), or read the Q-matrix with ",
            Option("levels"),
            ".",
        )

    def compute_proportions(values: Values) -> Floats:
        rates = values["base_rate"]
        parts = [-np.diff(rates[..., chain], prepend=1, append=0) for chain in chains.values()]
        return np.concatenate(parts, axis=-1).reshape(len(rates), -1)

    rows = [(name, level) for name, chain in chains.items() for level in range(len(chain) + 1)]
    labels = repeat_by_occasion(estimates.model, pd.DataFrame(rows, columns=["attribute", "level"]))
    return summarize_quantity(estimates, compute_proportions, prob).set_axis(create_index(labels))


def tabulate_distribution(estimates: Estimates, prob: float = INTERVAL_PROB) -> pd.DataFrame:
    """Tabulate the quantities that summarize the structural model."""
    tables = [
        pd.DataFrame(
            {
                "parameter": quantity.name,
                "attribute": quantity.attribute,
                "other_attribute": quantity.other_attribute,
            }
        ).join(summarize_quantity(estimates, quantity.compute, prob, quantity.bounds, quantity.estimator))
        for quantity in estimates.model.structural.list_quantities(estimates.values)
    ]
    return pd.concat(tables, ignore_index=True)


def find_effectively_binary(estimates: Estimates) -> tuple[str, ...]:
    """Find the attributes whose probit-scale SD is so large that few persons lie between 0 and 1."""
    if "cov" not in estimates.values:
        return ()
    threshold = min(_BINARY_SD, _BINARY_SD_FRACTION * estimates.model.structural.priors.max_sd)
    is_binary = np.atleast_2d(np.median(compute_sds(estimates.values), axis=0) >= threshold).all(axis=0)
    return tuple(np.array(estimates.model.q.attributes)[is_binary].tolist())
