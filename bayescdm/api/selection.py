"""Selecting a rule for each step."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast, override

import pandas as pd

from bayescdm.comparison.agreement import tabulate_agreement
from bayescdm.display import ReadableSeries, ReadableTable
from bayescdm.errors import InputError
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.inference.optimization.search import find_optimum
from bayescdm.models import DiagnosticModel
from bayescdm.reporting.sections.rule_tests import plot_tests
from bayescdm.reporting.summaries import Summarized, Summary, summarize_selection
from bayescdm.results.fit import Fit
from bayescdm.results.mode import Mode
from bayescdm.selection.procedure import DEFAULT_RULES, RuleSelection, create_saturated_model, run_selection
from bayescdm.spec.model import Model
from bayescdm.validation import Seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Summarized):
    """The result of `select_rules`.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> selection = cdm.select_rules(cdm.GDINA(cdm.datasets.ecpe()))
    >>> selection.chosen.n_parameters < selection.saturated.n_parameters
    True
    """

    result: RuleSelection

    @override
    def _summarize(self) -> Summary:
        return summarize_selection(self.result)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each test of each reduced rule, at each step that requires two attributes or more."""
        return ReadableTable(self.result.table.copy())

    @property
    def decisions(self) -> pd.DataFrame:
        """A row per step: its ``rule``, whether that is ``undecided``, and each test's choice."""
        return ReadableTable(self.result.decisions.copy())

    @property
    def rules(self) -> dict[tuple[str, int], str]:
        """The chosen rule by item and step, as ``rules=`` takes it."""
        return self.chosen.rules

    @property
    def model(self) -> DiagnosticModel:
        """The model with the chosen rules, ready to sample."""
        return cast(DiagnosticModel, self.chosen.model)

    @cached_property
    def saturated(self) -> Mode:
        """The mode with ``gdina`` at every step."""
        return _create_mode(self.result.saturated)

    @cached_property
    def chosen(self) -> Mode:
        """The mode with the chosen rules."""
        return _create_mode(self.result.chosen)

    @cached_property
    def comparison(self) -> pd.Series:
        """The chosen model against the saturated one: the LR test, AIC, BIC and classification agreement."""
        agreement = tabulate_agreement(
            {"chosen": self.chosen.estimates, "saturated": self.saturated.estimates}
        )
        return ReadableSeries({**self.result.comparison, **agreement.iloc[0].add_suffix("_agreement")})


def select_rules(
    fit: Fit | DiagnosticModel,
    test: str | Iterable[str] | None = None,
    rules: str | Iterable[str] = DEFAULT_RULES,
    *,
    alpha: float = 0.05,
    adjust: str | None = None,
    decide: str = "simplest",
    random_seed: Seed = 0,
    cores: int | None = None,
) -> Selection:
    """Test each step of the saturated model against reduced rules, and choose among those retained.

    Parameters
    ----------
    fit : Fit or model
        A `Mode`, or a model or `Posterior` whose mode is found first. The report of a posterior that was
        sampled with ``rules="auto"`` shows its rule probabilities beside the tests.
    test : str or list of str, optional
        ``"lr"``, ``"two-step-lr"``, ``"wald-{opg,louis,sandwich}-{complete,incomplete}"``, a list of which
        the first decides, or ``"all"``. The default is ``"lr"``, or with survey weights a sandwich Wald
        test.
    rules : list of str, default ("dina", "dino", "acdm")
        The reduced rules to test.
    alpha : float, default 0.05
        The significance level.
    adjust : {"holm", "bonferroni", "bh", "by"}, optional
        The adjustment for multiple tests, over all steps and rules.
    decide : {"simplest", "largest-p"}
        Which retained rule to choose.
    random_seed : int or Generator, default 0
        For the starts, if a mode has to be found.
    cores : int, optional
        The number of threads. By default, one per core. The result does not depend on it.

    Returns
    -------
    Selection
        The tests, the chosen rules, and both models' modes.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> selection = cdm.select_rules(cdm.GDINA(cdm.datasets.ecpe()))
    >>> selection.rules["E1", 1]
    'acdm'
    """
    estimates, model = (fit.estimates, fit.model) if isinstance(fit, Fit) else (None, fit)
    if not isinstance(model, Model):
        raise InputError(
            f"select_rules takes a model or a fit, not a {type(fit).__name__}. Pass cdm.GDINA(data)."
        )
    if estimates is not None:
        estimates.require_data("rule selection")
    optimum = (
        fit.estimates
        if isinstance(fit, Mode)
        else find_optimum(create_saturated_model(model), random_seed=random_seed, cores=cores)
    )
    result = run_selection(
        optimum, test=test, rules=rules, alpha=alpha, adjust=adjust, decide=decide, cores=cores
    )
    return Selection(replace(result, posterior=estimates if model.measurement.candidates else None))


def plot_selection(selected: Selection, *, ax: "Axes | None" = None) -> "Figure":
    """Plot the deciding test's p-value for each rule at each step, beside the rule chosen.

    Parameters
    ----------
    selected : Selection
        The result of `select_rules`.
    ax : Axes, optional
        The axes to draw in. By default, those of a new figure.

    Returns
    -------
    Figure
        The plot.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> selection = cdm.select_rules(cdm.GDINA(cdm.datasets.ecpe()))
    >>> figure = cdm.plot_selection(selection)
    """
    if not isinstance(selected, Selection):
        raise InputError("plot_selection takes what cdm.select_rules returns.")
    return plot_tests(selected.result, ax=ax)


def _create_mode(optimum: Optimum) -> Mode:
    return Mode(
        replace(optimum, model=DiagnosticModel(optimum.model.spec, optimum.model.data, optimum.model))
    )
