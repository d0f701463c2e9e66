"""The choice of a method, and the table of its results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools
from bayescdm.data.factors import Factor
from bayescdm.dif import item_tests
from bayescdm.dif.refits import Refits
from bayescdm.dif.split_models import Effects, SplitModels
from bayescdm.errors import InputError, Option
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.mcmc.item_splits import INDICATOR, MAX_LATENT_GROUPS, sample_item_splits
from bayescdm.inference.optimization.optimum import create_objective
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.tables import label_steps
from bayescdm.validation import require_count, require_flag, require_proportion, resolve_choice

LR, WALD, POSTERIOR = METHODS = ("lr", "wald", "posterior")
MIN_FLAGGED_PROBABILITY = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class DifResult:
    """The table of ``detect_dif``, and what a report says about it.

    Attributes
    ----------
    model
        The model with subgroups, in which no item is split.
    success_rates
        By step and subgroup: the probability of success, averaged over the pooled population.
    n_rounds
        The rounds of testing against anchors, or 0 if every item was split at once.
    problem
        Why the results cannot be relied on, or "".
    """

    model: Model
    factor: Factor
    method: str
    alpha: float
    table: pd.DataFrame
    success_rates: pd.DataFrame
    n_rounds: int
    problem: str

    @property
    def flagged_items(self) -> list[str]:
        """The items, as ``dif=`` takes them."""
        q = self.model.q
        return [q.items[item] for item in np.unique(q.step_item[self.table["flagged"]])]

    @property
    def is_tested(self) -> Bools:
        """Whether each item has a result."""
        evidence = self.table["probability" if self.method == POSTERIOR else "p_value"].to_numpy()
        return np.asarray(~np.isnan(evidence[self.model.q.step_number == 1]))


def resolve_method(method: object, model: Model, kind: str) -> str:
    """Return the method for a fit of this ``kind``, or raise `InputError` if it does not apply."""
    is_weighted, obstacle = model.data.design is not None, ""
    if model.data.occasions and not model.spec.space.is_discrete:
        raise InputError(
            "detect_dif() compares modes, and partial mastery over occasions has none. Test a fit with "
            "binary attributes, or compare() fits with and without ",
            Option("dif"),
            ".",
        )
    if not model.spec.space.is_discrete:
        obstacle = "binary attributes, and this model has partial mastery"
    elif model.data.occasions:
        obstacle = "independent persons, and this model has occasions"
    elif (size := model.measurement.latent_groups.sizes.max()) > MAX_LATENT_GROUPS:
        obstacle = f"steps with at most {MAX_LATENT_GROUPS} latent groups, and this model has one with {size}"
    if method is None:
        return WALD if is_weighted else POSTERIOR if kind == "posterior" and not obstacle else LR
    name = resolve_choice("method", method, METHODS)
    if is_weighted and name != WALD:
        raise InputError(
            Option("method", name),
            " requires a likelihood, and data with survey weights or a survey design have none. Use ",
            Option("method", WALD),
            ".",
        )
    if name == POSTERIOR and obstacle:
        raise InputError(
            Option("method", name),
            f" requires {obstacle}. Use ",
            Option("method", LR),
            ".",
        )
    return name


def run_detection(
    estimates: Estimates, column: str, method: object, alpha: float, purify: bool, config: SamplerConfig
) -> DifResult:
    """Validate the arguments of ``detect_dif``, and run it."""
    require_proportion("alpha", alpha, 0.05)
    require_flag("purify", purify)
    require_count("cores", config.cores, 1, optional=True)
    estimates.require_data("a test of DIF")
    estimates.model.spec.require_builtin_priors("detect_dif()", "Pass a fit from sample() or find_mode().")
    name, options = (
        resolve_method(method, estimates.model, estimates.kind),
        estimates.model.structural.get_options(),
    )
    # The prior of free proportions would bias a small subgroup, which "auto" pools.
    is_pooled_if_small = name == POSTERIOR and options["structure"] == "saturated"
    models = SplitModels.from_estimates(estimates, column, {} if is_pooled_if_small else options)
    if not models.degrees_of_freedom.any():
        raise InputError(
            f"No item was answered at two levels of {models.factor.column!r}, so none can be compared."
        )
    if name == POSTERIOR:
        columns, effects, problem = _sample_indicators(models, config)
        n_rounds = 0
    else:
        create_objective(models.shared, estimates.prior).require_mode()
        refits = Refits(models, estimates.prior, cores=config.cores)
        columns, effects, problem, n_rounds = _test_items(refits, name, alpha, purify)
    return DifResult(
        model=models.shared,
        factor=models.factor,
        method=name,
        alpha=alpha,
        table=_tabulate_steps(models, columns, effects),
        success_rates=pd.DataFrame(
            effects.success_rate.T, list(models.shared.q.step_labels), list(models.factor.levels)
        ),
        n_rounds=n_rounds,
        problem=problem,
    )


def _test_items(
    refits: Refits, method: str, alpha: float, purify: bool
) -> tuple[dict[str, Any], Effects, str, int]:
    models, problem = refits.models, ""
    # Binary attributes have the same meaning in every subgroup. Degrees of mastery take theirs from anchors.
    if method == WALD and models.shared.spec.space.is_discrete:
        tests, n_rounds = item_tests.compute_unanchored_wald(refits), 0
    else:
        test = item_tests.compute_likelihood_ratios if method == LR else item_tests.compute_anchored_wald
        tests, n_rounds, is_stable = (
            item_tests.purify_anchors(refits, test, alpha) if purify else (test(refits, frozenset()), 1, True)
        )
        if not is_stable:
            problem = "The set of flagged items did not settle, so those near the threshold are uncertain."
    if not tests.converged:
        problem = "A refit did not converge. Try a simpler rule."
    values = {**tests.base.values, **models.shared.structural.derive_values(tests.base.values)}
    columns = {
        "statistic": tests.statistic,
        "df": tests.df,
        "p_value": tests.p_value,
        "p_adjusted": tests.p_adjusted,
        "flagged": tests.p_adjusted <= alpha,
    }
    return columns, models.compute_effects(values, tests.probability), problem, n_rounds


def _sample_indicators(models: SplitModels, config: SamplerConfig) -> tuple[dict[str, Any], Effects, str]:
    split = models.create_split(range(models.n_items))
    draws = sample_item_splits(models.create_model(split), split, config)
    probability = np.where(models.degrees_of_freedom > 0, draws.values[INDICATOR].mean(axis=0), np.nan)
    columns = dict.fromkeys(["statistic", "df", "p_value", "p_adjusted"], np.full(models.n_items, np.nan))
    columns |= {"probability": probability, "flagged": probability > MIN_FLAGGED_PROBABILITY}
    values = draws.point_estimate
    effects = models.compute_effects(values, values["probability"][models.index_latent_groups(split)])
    return columns, effects, "" if draws.converged else draws.message


def _tabulate_steps(models: SplitModels, by_item: dict[str, Any], effects: Effects) -> pd.DataFrame:
    q, rates = models.shared.q, np.nan_to_num(effects.success_rate, nan=-1)
    evidence = {name: column[q.step_item] for name, column in by_item.items()}
    is_flagged = evidence.pop("flagged")
    favored = np.array(models.factor.levels)[rates.argmax(axis=0)]
    columns: dict[str, Any] = {
        **label_steps(q),
        **evidence,
        "effect_size": effects.size,
        "flagged": is_flagged,
    }
    columns["df"] = pd.array(columns["df"], "Int64")
    columns["favors"] = pd.array(np.where(is_flagged & np.isfinite(effects.size), favored, ""), "str")
    return pd.DataFrame(columns)
