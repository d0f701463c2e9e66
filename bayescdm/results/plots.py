"""The plots of a fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np

from bayescdm.arrays import Ints
from bayescdm.bank.information import tabulate_curves, tabulate_information
from bayescdm.checks.q_validation import tabulate_mesas
from bayescdm.checks.registry import run_check
from bayescdm.correlations import tabulate_correlations
from bayescdm.data.assessment import Assessment
from bayescdm.data.responses import ReadKeywords
from bayescdm.data.tables import Source
from bayescdm.errors import InputError
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.reporting import plots
from bayescdm.reporting.changes import select_latest_verdicts
from bayescdm.reporting.formatting import wrap_text
from bayescdm.reporting.sections import estimation, growth, persons, rule_probabilities, steps, subgroups
from bayescdm.reporting.terms import get_terms
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import DEFAULT_CERTAINTY, tabulate_verdicts
from bayescdm.spec.estimates import Estimates
from bayescdm.subgroups import differences
from bayescdm.subgroups.differences import Column
from bayescdm.text import format_list
from bayescdm.validation import ensure_list, require_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class FitPlots:
    """The plots of a fit. A notebook shows one that ends a cell, and ``savefig`` writes it to a file.

    With ``ax``, a plot is drawn in those axes, with the current fonts, and their figure is returned.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> fit = cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)
    >>> fit.plot.items().savefig("items.png", dpi=200)
    >>> from matplotlib.figure import Figure
    >>> figure = Figure((7, 3), layout="constrained")
    >>> left, right = figure.subplots(1, 2)
    >>> fit.plot.base_rates(ax=left) is fit.plot.correlations(ax=right) is figure
    True
    """

    _estimates: Estimates

    def items(
        self, items: str | Iterable[str] | None = None, *, sort: bool = False, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot guess and 1 - slip.

        Parameters
        ----------
        items : str or list of str, optional
            The items to show. By default, all.
        sort : bool, default False
            Whether to put the least discriminating step first.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.items(sort=True)
        """
        rows = steps.tabulate_steps(self._estimates).iloc[self._find_steps(items)]
        return plots.steps.plot_items(rows.sort_values("discrimination") if sort else rows, ax=ax)

    def probabilities(
        self, items: str | Iterable[str] | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot each latent group's probability of passing.

        Parameters
        ----------
        items : str or list of str, optional
            The items to show. By default, all.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.probabilities(["E1", "E3"])
        """
        return plots.steps.plot_probabilities(self._estimates, self._find_steps(items), ax=ax)

    def information(
        self, items: str | Iterable[str] | None = None, *, kind: str = "mutual", ax: "Axes | None" = None
    ) -> "Figure":
        """Plot `Fit.information` as a heat map, with the most informative item first.

        Parameters
        ----------
        items : str or list of str, optional
            The items to show. By default, all.
        kind : {"mutual", "cdi", "fisher"}
            The measure of information.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.information(kind="cdi")
        """
        table = tabulate_information(self._estimates, kind)
        rows = table.iloc[np.unique(self._estimates.model.q.step_item[self._find_steps(items)])]
        rows = rows.sort_values(table.columns[0], ascending=False, kind="stable")
        return plots.information.plot_information(rows, table.attrs["description"], ax=ax)

    def information_curves(
        self, items: str | Iterable[str] | None = None, *, dif_level: object = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot the standard errors of `Fit.information_curves`, under partial mastery.

        Parameters
        ----------
        items : str or list of str, optional
            The items of the test. By default, all.
        dif_level : str, optional
            For a fit with ``dif=``, the level whose item parameters apply.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> data, truth = cdm.simulate([[1]] * 8, n_persons=200, partial_mastery=True, random_seed=1)
        >>> figure = cdm.CAPDINA(data).find_mode(random_seed=1).plot.information_curves()
        """
        return plots.information.plot_curves(tabulate_curves(self._estimates, items, None, dif_level), ax=ax)

    def rules(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the posterior probabilities as a heat map of steps by rules, after ``rules="auto"``.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = cdm.GDINA(fit.model.data, rules={"E1": "auto"}).sample(random_seed=1).plot.rules()
        """
        return plots.comparison.plot_rule_probabilities(
            rule_probabilities.tabulate_by_step(self._estimates), ax=ax
        )

    def base_rates(self, *, by: Column | None = None, ax: "Axes | None" = None) -> "Figure":
        """Plot the proportion of masters of each attribute, or the mean degree of mastery.

        Parameters
        ----------
        by : str or Series, optional
            A person column, as for `Fit.base_rates`. Clusters get a caterpillar plot for each attribute.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.base_rates()
        """
        if self._estimates.model.data.occasions:
            return self.growth(by=by, ax=ax)
        if by is None:
            return plots.attributes.plot_base_rates(self._estimates, ax=ax)
        breakdown = differences.create_level_breakdown(self._estimates, by)
        return subgroups.plot_rates(breakdown, get_terms(self._estimates.model), ax)

    def growth(self, *, by: Column | None = None, ax: "Axes | None" = None) -> "Figure":
        """Plot each attribute's base rate at each occasion.

        Parameters
        ----------
        by : str, optional
            The model's ``subgroup``, whose levels get their own lines.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = growth_fit.plot.growth()
        """
        return growth.plot_rates(self._estimates, by, ax)

    def transitions(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the proportions who gain and who lose each attribute between occasions.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = growth_fit.plot.transitions()
        """
        return plots.growth.plot_transitions(growth.tabulate_transitions(self._estimates), ax=ax)

    def contrasts(
        self, column: Column | None = None, *, reference: object = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot the differences in base rate, in percentage points.

        Parameters
        ----------
        column : str or Series, optional
            As for `Fit.contrasts`. By default, the model's subgroups and covariates, or else its clusters.
        reference : object, optional
            The level that is subtracted.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> import pandas as pd
        >>> figure = fit.plot.contrasts(pd.Series(["first", "second"] * 1461))
        """
        breakdowns = differences.select_breakdowns(self._estimates, column, reference)
        return subgroups.plot_contrasts(breakdowns, reference, get_terms(self._estimates.model), ax)

    def coefficients(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the effects of the model's ``covariates``, and the SD of its clusters' effects.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> responses = fit.model.data.responses.head(200).assign(age=range(200))
        >>> model = cdm.DINA(cdm.Assessment(responses, fit.model.q), covariates=["age"])
        >>> figure = model.sample(random_seed=1).plot.coefficients()
        """
        table = differences.tabulate_coefficients(self._estimates)
        return plots.subgroups.plot_coefficients(table, differences.get_effect_scale(self._estimates), ax=ax)

    def profiles(self, n: int = 10, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the commonest profiles, and their proportions.

        Parameters
        ----------
        n : int, default 10
            The number of profiles.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.profiles(5)
        """
        require_count("n", n, 1)
        self._require_one_occasion("proportions()")
        return plots.attributes.plot_profiles(self._estimates, n, ax=ax)

    def person(
        self, id: object, responses: Assessment | Source | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot one person's mastery.

        Parameters
        ----------
        id : object
            The person's id.
        responses : path, DataFrame, array or Assessment, optional
            New responses, read as by `score`. By default, the fitted ones.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.person(fit.model.data.persons[0])
        """
        scorer = persons.select_persons(create_scorer(self._estimates, responses), [id])
        verdicts = select_latest_verdicts(scorer, tabulate_verdicts(scorer), DEFAULT_CERTAINTY, 0.5)
        return plots.persons.plot_person(verdicts, get_terms(scorer.model), ax=ax)

    def persons(
        self,
        ids: Iterable[object] | None = None,
        responses: Assessment | Source | None = None,
        *,
        ax: "Axes | None" = None,
        **keywords: Unpack[ReadKeywords],
    ) -> "Figure":
        """Plot a class as a heat map. Up to 60 persons are named.

        Parameters
        ----------
        ids : list, optional
            The persons to show. By default, all.
        responses : path, DataFrame, array or Assessment, optional
            New responses, read as by `score`. By default, the fitted ones.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.
        **keywords
            Those of `Assessment`, for new responses.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.persons(fit.model.data.persons[:25])
        """
        scorer = persons.select_persons(create_scorer(self._estimates, responses, **keywords), ids)
        return plots.persons.plot_persons(
            persons.tabulate_supported_scores(scorer), get_terms(scorer.model), ax=ax
        )

    def mastery(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the population distribution of each attribute, under partial mastery.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> data, truth = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 4, 200, partial_mastery=True, random_seed=1)
        >>> figure = cdm.CAPDINA(data).find_mode(random_seed=1).plot.mastery()
        """
        self._require_one_occasion("distribution()")
        return plots.attributes.plot_mastery(self._estimates, ax=ax)

    def correlations(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the correlations between attributes, which are tetrachoric for binary ones.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.correlations()
        """
        self._require_one_occasion("correlations()")
        pairs = tabulate_correlations(self._estimates.drop_standard_errors())
        return plots.attributes.plot_correlations(self._estimates.model, pairs, ax=ax)

    def surface(
        self, item: str, step: int = 1, *, attributes: Sequence[str] | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot a step's probability over degrees of mastery, under partial mastery.

        Parameters
        ----------
        item : str
            The item's name.
        step : int, default 1
            The step's number within the item.
        attributes : list of str, optional
            One or two attributes: by default, the step's first. Any others are fixed at full mastery.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> data, truth = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 4, 200, partial_mastery=True, random_seed=1)
        >>> figure = cdm.CAPDINA(data).find_mode(random_seed=1).plot.surface("I3")
        """
        names = None if attributes is None else ensure_list(attributes)
        return plots.steps.plot_surface(self._estimates, self._find_step(item, step), names, ax=ax)

    def total_scores(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the predictive check of the total scores.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.total_scores()
        """
        return plots.checks.plot_total_scores(run_check("ppc", self._estimates).table, ax=ax)

    def odds_ratios(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the predictive check of the pairs of items that the fit reproduces worst.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.odds_ratios()
        """
        return plots.checks.plot_odds_ratios(run_check("ppc", self._estimates).table, ax=ax)

    def mesa(self, item: str, step: int = 1, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the proportion of a step's variance that each set of attributes accounts for.

        Parameters
        ----------
        item : str
            The item's name.
        step : int, default 1
            The step's number within the item.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.mesa("E3")
        """
        index = self._find_step(item, step)
        [candidates] = tabulate_mesas(
            self._estimates, run_check("validate_q", self._estimates).table, [index]
        )
        return plots.checks.plot_mesa(candidates, self._estimates.model.q.step_labels[index], ax=ax)

    def prior_influence(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot each parameter's posterior SD over its prior SD.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.prior_influence()
        """
        return plots.checks.plot_prior_influence(run_check("prior_influence", self._estimates).table, ax=ax)

    def convergence(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot every parameter's R-hat against its effective sample size.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.convergence()
        """
        return plots.convergence.plot_convergence(self._draws.convergence, ax=ax)

    def trace(
        self, parameters: str | Iterable[str] | None = None, *, n: int = 4, ax: "Axes | None" = None
    ) -> "Figure":
        """Plot traces and rank histograms.

        Parameters
        ----------
        parameters : str or list of str, optional
            Row labels of ``summary()``. By default, the parameters that mix worst.
        n : int, default 4
            The number of parameters, if ``parameters`` is not given.
        ax : Axes, optional
            The axes to draw in. By default, those of a new figure.

        Returns
        -------
        Figure
            The plot.

        Examples
        --------
        >>> figure = fit.plot.trace(["guess[E1]", "base_rate[lexical]"])
        """
        require_count("n", n, 1)
        worst = estimation.list_worst_parameters(self._draws.convergence, n)
        return plots.convergence.plot_traces(
            self._draws, worst if parameters is None else _parse_names(parameters, "parameters"), ax=ax
        )

    def __repr__(self) -> str:
        names = [f"{name}()" for name in vars(FitPlots) if not name.startswith("_")]
        return wrap_text(format_list(names, len(names)), "Plots: ")

    @property
    def _draws(self) -> Draws:
        if not isinstance(self._estimates, Draws):
            raise InputError("A mode has no chains to plot. Read its message, or call sample().")
        return self._estimates

    def _require_one_occasion(self, table: str) -> None:
        if self._estimates.model.data.occasions:
            raise InputError(f"This plot shows one occasion. See plot.growth(), or the table of {table}.")

    def _find_step(self, item: str, step: int) -> int:
        indices = self._find_steps([item])
        if step not in range(1, len(indices) + 1):
            raise InputError(f"step is {step!r}, but the steps of {item!r} are 1 to {len(indices)}.")
        return int(indices[int(step) - 1])

    def _find_steps(self, items: str | Iterable[str] | None) -> Ints:
        q = self._estimates.model.q
        names = q.items if items is None else _parse_names(items, "items")
        if unknown := [name for name in names if name not in q.items]:
            raise InputError(
                f"There is no item {unknown[0]!r}. Use the Q-matrix's names, such as {q.items[0]!r}."
            )
        return np.concatenate([np.flatnonzero(q.step_item == q.items.index(name)) for name in names])


def _parse_names(value: str | Iterable[str], argument: str) -> list[str]:
    if not (names := ensure_list(value)):
        raise InputError(f"{argument} is empty. Name some, or leave it out.")
    return list(map(str, names))
