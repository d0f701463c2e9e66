"""What a posterior and a mode both offer."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack, cast, override

import numpy as np
import pandas as pd

from bayescdm import growth, tables
from bayescdm.bank.pool import ItemNames
from bayescdm.checks import person_fit, predictive, q_validation, registry, reliability
from bayescdm.checks.result import SIGNIFICANCE_LEVEL
from bayescdm.correlations import tabulate_correlations
from bayescdm.data.assessment import Assessment
from bayescdm.data.responses import ReadKeywords
from bayescdm.data.tables import Source
from bayescdm.display import ReadableTable
from bayescdm.errors import InputError
from bayescdm.linking.gap import tabulate_gap
from bayescdm.reporting.summaries import Summarized, Summary, summarize_fit
from bayescdm.reporting.verdict_tables import publish_check
from bayescdm.results.bank import BankMethods
from bayescdm.results.growth import GrowthMethods
from bayescdm.results.plots import FitPlots
from bayescdm.scoring.persons import create_scorer, score_fitted_persons
from bayescdm.scoring.prediction import predict_scores
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.subgroups import differences
from bayescdm.subgroups.differences import Column
from bayescdm.subgroups.plausible_values import ColumnChoice, tabulate_plausible_values
from bayescdm.validation import Seed, require_flag, resolve_choice, resolve_seed


@dataclass(frozen=True, eq=False, repr=False)
class Fit(BankMethods, GrowthMethods, Summarized):
    """A fitted model: a `Posterior` or a `Mode`.

    In every table, ``estimate`` is the posterior mean or the mode, ``sd`` is the posterior standard
    deviation or the standard error, and ``lower`` and ``upper`` bound an interval.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> fit = cdm.DINA(cdm.datasets.ecpe()).find_mode(random_seed=1)
    >>> fit.base_rates()["estimate"].round(1).to_dict()
    {'morphosyntactic': 0.5, 'cohesive': 0.6, 'lexical': 0.6}
    """

    estimates: Estimates

    @override
    def _summarize(self) -> Summary:
        return summarize_fit(self.estimates)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self.estimates.model

    @property
    def plot(self) -> FitPlots:
        """The plots, such as ``fit.plot.items()``. Each returns a Matplotlib figure."""
        return FitPlots(self.estimates)

    @property
    def converged(self) -> bool:
        """Whether the results can be reported. If not, ``message`` says why."""
        return self.estimates.converged

    @property
    def message(self) -> str:
        """The convergence status, in words."""
        return self.estimates.message

    @property
    def effectively_binary(self) -> tuple[str, ...]:
        """Under partial mastery, the attributes on which nearly everyone lies close to 0 or 1."""
        return tables.find_effectively_binary(self.estimates)

    @property
    def rules(self) -> dict[tuple[str, int], str]:
        """Each step's rule by item and step, as ``rules=`` takes it: the most probable, if averaged."""
        return dict(zip(self.model.q.step_keys, tables.select_modal_rules(self.estimates), strict=True))

    def items(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the item parameters.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per step: its ``rule``, and ``guess``, ``slip`` and ``discrimination`` (1 - slip - guess),
            each with its ``_sd``, ``_lower`` and ``_upper``.

        Examples
        --------
        >>> list(fit.items().columns[:7])
        ['item', 'step', 'rule', 'guess', 'guess_sd', 'guess_lower', 'guess_upper']
        """
        return ReadableTable(tables.tabulate_items(self.estimates, prob))

    def probabilities(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the probability of passing each step, given which of its attributes are mastered.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per latent ``group``, with ``estimate``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> fit.probabilities().query("item == 'E1'")["group"].tolist()
        ['00', '10', '01', '11']
        """
        return ReadableTable(tables.tabulate_probabilities(self.estimates, prob))

    def effects(self, link: str = "identity", prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the probabilities as an intercept, main effects and interactions.

        Parameters
        ----------
        link : {"identity", "logit", "log"}
            The scale of the effects. The logit gives the LCDM's parameters.
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per step and ``term``, with ``estimate``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> fit.effects("logit").query("item == 'E1'")["term"].tolist()
        ['intercept', 'morphosyntactic', 'cohesive', 'morphosyntactic:cohesive']
        """
        return ReadableTable(tables.tabulate_effects(self.estimates, link, prob))

    def proportions(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the population proportion of each profile.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per profile, with ``estimate``, ``sd``, ``lower`` and ``upper``. Above 1,024 profiles, a
            posterior has the commonest, and their remainder as ``other``.

        Examples
        --------
        >>> fit.proportions()["estimate"].idxmax()
        '111'
        """
        return ReadableTable(tables.tabulate_all_proportions(self.estimates, prob))

    def base_rates(self, prob: float = tables.INTERVAL_PROB, *, by: Column | None = None) -> pd.DataFrame:
        """Tabulate the proportion of masters of each attribute, or the mean degree of mastery.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.
        by : str or Series, optional
            A person column, whose levels get their own rows. If the model does not name it, each level's
            distribution is estimated now, and more than 20 levels are shrunken toward their mean.

        Returns
        -------
        DataFrame
            A row per attribute, or per ``level`` and ``attribute``, with ``estimate``, ``sd``, ``lower``
            and ``upper``. Occasions add the index level ``occasion``.

        Examples
        --------
        >>> list(fit.base_rates().columns)
        ['estimate', 'sd', 'lower', 'upper']
        """
        if isinstance(prob, str):
            raise InputError(f"prob is {prob!r}, but must be a number. For a column, pass by={prob!r}.")
        if by is not None:
            return differences.tabulate_level_rates(self.estimates, by, prob)
        return ReadableTable(tables.tabulate_base_rates(self.estimates, prob))

    def level_proportions(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the proportion of persons at each level of the ordinal attributes.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``attribute`` and ``level``, with ``estimate``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> data, truth = cdm.simulate([[1], [2]] * 5, levels=3, random_seed=1)
        >>> cdm.DINA(data).find_mode(random_seed=1).level_proportions()["estimate"].round(1).tolist()
        [0.3, 0.3, 0.3]
        """
        return ReadableTable(tables.tabulate_level_proportions(self.estimates, prob))

    def contrasts(
        self,
        column: Column | None = None,
        *,
        of: str = "base_rate",
        reference: object = None,
        prob: float = tables.INTERVAL_PROB,
    ) -> pd.DataFrame:
        """Tabulate the differences in base rate between the levels of a person column.

        A numeric column gives the difference per SD. For one of the model's ``covariates``, the model's
        other columns are held fixed. Any other column is adjusted for nothing.

        Parameters
        ----------
        column : str or Series, optional
            The model need not name it. By default, each column that the model names.
        of : {"base_rate", "growth", "learning", "forgetting"}
            With occasions, what is compared. ``"learning"`` gives an intervention's effect on learning.
        reference : object, optional
            The level that is subtracted. By default the first, or for clusters the population, ``"(all)"``.
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``attribute`` and ``level``, with ``reference``, ``estimate``, ``sd``, ``lower`` and
            ``upper``. Without ``column``, the table starts with a ``column`` column.

        Examples
        --------
        >>> import pandas as pd
        >>> table = fit.contrasts(pd.Series(["first", "second"] * 1461))
        >>> table.loc[0, ["attribute", "level", "reference"]].tolist()
        ['morphosyntactic', 'second', 'first']
        """
        measure = growth.create_measure(self.model, of)
        return differences.tabulate_contrasts(self.estimates, column, reference, prob, measure)

    def cohort_gap(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate this cohort's base rates minus those of the earlier fit that ``anchor`` named.

        The interval allows for both samples, and for the error in the anchors that they share.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per attribute, with ``estimate``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> later = cdm.Assessment(fit.model.data.responses.head(500), fit.model.q)
        >>> list(cdm.DINA(later, anchor=fit).find_mode(random_seed=1).cohort_gap().columns)
        ['estimate', 'sd', 'lower', 'upper']
        """
        return tabulate_gap(self.estimates, prob)

    def coefficients(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the effects of the model's ``covariates``, and the SD of its clusters' effects.

        They are on the log odds of mastery given the other attributes, or on its probit under partial
        mastery. A numeric term is per SD of its column. `contrasts` are easier to interpret.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``attribute`` and ``term``, with ``estimate``, ``sd``, ``lower`` and ``upper``. The
            clusters' term is ``sd(school)``, after their column.

        Examples
        --------
        >>> responses = fit.model.data.responses.head(200).assign(age=range(200))
        >>> model = cdm.DINA(cdm.Assessment(responses, fit.model.q), covariates=["age"])
        >>> model.sample(random_seed=1).coefficients()["term"].tolist()
        ['age', 'age', 'age']
        """
        return differences.tabulate_coefficients(self.estimates, prob)

    def distribution(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the structural parameters: under partial mastery, ``mu``, ``sd`` and ``corr``.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``parameter`` and ``attribute``, with ``estimate``, ``sd``, ``lower`` and ``upper``.
            The posteriors of ``mu``, ``sd`` and ``concentration`` have heavy tails, so their estimates are
            medians.

        Examples
        --------
        >>> fit.distribution()["parameter"].tolist()
        ['base_rate', 'base_rate', 'base_rate']
        """
        return ReadableTable(tables.tabulate_distribution(self.estimates, prob))

    def correlations(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the population correlations between attributes, on the probit scale.

        Under partial mastery they are ``corr``. For binary attributes they are the tetrachoric correlations
        of the profile proportions, so a prerequisite and its dependent correlate at 1.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``attribute`` and ``other_attribute``, with ``estimate``, ``sd``, ``lower`` and
            ``upper``. One attribute gives no rows.

        Examples
        --------
        >>> fit.correlations()["estimate"].round(1).tolist()
        [0.9, 0.9, 0.9]
        """
        return ReadableTable(tabulate_correlations(self.estimates, prob))

    def persons(self, *, conditional: bool = False) -> pd.DataFrame:
        """Score the persons who were fitted.

        Parameters
        ----------
        conditional : bool, default False
            Whether each person's prior uses their subgroup, covariates and cluster. By default it is the
            whole population's, so that the same answers get the same result.

        Returns
        -------
        DataFrame
            A row per person, in input order. Each attribute's column has the probability of mastery, or the
            mean degree. ``profile`` is the most probable profile, or the mean degrees thresholded at one
            half. ``tied_profiles`` counts the others that no step distinguishes from it; under partial
            mastery, each attribute's ``_sd`` replaces that and ``profile_probability``. ``theta`` and
            ``theta_sd`` are the higher-order ability. ``n_responses`` counts the responses that are not
            missing, and ``unmeasured`` names the attributes that none of the attempted steps requires.
            An ordinal attribute has the probability of each level or more, such as ``slope>=2``, the mean
            level ``slope``, and the most probable level ``slope_level``.

        Examples
        --------
        >>> list(fit.persons().columns[:5])
        ['morphosyntactic', 'cohesive', 'lexical', 'profile', 'profile_probability']
        """
        if require_flag("conditional", conditional):
            return ReadableTable(create_scorer(self.estimates, conditional=True).score_persons())
        return ReadableTable(score_fitted_persons(self.estimates).copy())

    def score(
        self, responses: Assessment | Source, *, conditional: bool = False, **keywords: Unpack[ReadKeywords]
    ) -> pd.DataFrame:
        """Score new examinees, who may have taken any of the items, in any order.

        Parameters
        ----------
        responses : path, DataFrame, array or Assessment
            The fitted data's codes and answer key apply.
        conditional : bool, default False
            Whether each person's prior uses their subgroup, covariates and cluster. By default it is the
            whole population's, so that the same answers get the same result.
        **keywords
            Those of `Assessment`, for new responses.

        Returns
        -------
        DataFrame
            The columns of `persons`.

        Examples
        --------
        >>> fit.score({"E4": 1, "E5": 1, "E6": 1})["unmeasured"].tolist()
        ['morphosyntactic, cohesive']
        """
        return ReadableTable(
            create_scorer(self.estimates, responses, conditional, **keywords).score_persons()
        )

    def predict(
        self,
        responses: Assessment | Source | None = None,
        *,
        conditional: bool = False,
        **keywords: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Predict each person's score on every item, including the items that they did not answer.

        A prediction is the expected score on a new attempt, given all of that person's responses. For a
        right-or-wrong item it is the probability of a right answer.

        Parameters
        ----------
        responses : path, DataFrame, array or Assessment, optional
            New responses, read as by `score`. By default, the fitted ones.
        conditional : bool, default False
            Whether each person's prior uses their subgroup, covariates and cluster. By default it is the
            whole population's, so that the same answers get the same result.
        **keywords
            Those of `Assessment`, for new responses.

        Returns
        -------
        DataFrame
            A row per person, in input order, and a column per item.

        Examples
        --------
        >>> fit.predict().shape
        (2922, 28)
        >>> fit.predict({"E4": 1, "E5": 1, "E6": 1})["E9"].round(1).item()
        0.8
        """
        return ReadableTable(
            predict_scores(create_scorer(self.estimates, responses, conditional, **keywords))
        )

    def mastery(
        self,
        responses: Assessment | Source | None = None,
        *,
        cutoff: float = 0.5,
        prob: float = tables.INTERVAL_PROB,
        conditional: bool = False,
        **keywords: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Summarize the posterior of each degree of mastery, under partial mastery.

        Parameters
        ----------
        responses : path, DataFrame, array or Assessment, optional
            New responses, read as by `score`. By default, the fitted ones.
        cutoff : float, default 0.5
            The threshold of ``p_above``.
        prob : float, default 0.95
            The probability of each interval.
        conditional : bool, default False
            Whether each person's prior uses their subgroup, covariates and cluster. By default it is the
            whole population's, so that the same answers get the same result.
        **keywords
            Those of `Assessment`, for new responses.

        Returns
        -------
        DataFrame
            A row per person and attribute: ``mean``, ``mode`` (on the probit scale, transformed back),
            ``sd``, ``lower``, ``upper`` and ``p_above``, the probability that mastery exceeds ``cutoff``.

        Examples
        --------
        >>> data, truth = cdm.simulate([[1]] * 8, n_persons=200, partial_mastery=True, random_seed=1)
        >>> cdm.CAPDINA(data).find_mode(random_seed=1).mastery(cutoff=0.8).shape
        (200, 6)
        """
        return ReadableTable(
            create_scorer(self.estimates, responses, conditional, **keywords).summarize_mastery(cutoff, prob)
        )

    def plausible_values(
        self,
        n: int = 5,
        responses: Assessment | Source | None = None,
        *,
        condition_on: ColumnChoice = True,
        random_seed: Seed = None,
        **keywords: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Draw every person's profile or mastery jointly, for secondary analysis.

        Parameters
        ----------
        n : int, default 5
            The number of draws.
        responses : path, DataFrame, array or Assessment, optional
            New responses, read as by `score`. By default, the fitted ones.
        condition_on : bool, str or list of str, default True
            The person columns by which the values can be analyzed without bias. True selects all but ids,
            free text, survey design columns and functions of the responses. The model's own always apply.
        random_seed : int or Generator, optional
            Without it, each call gives new draws.
        **keywords
            Those of `Assessment`, for new responses.

        Returns
        -------
        DataFrame
            A row per draw and person, and a column per attribute. ``attrs["conditioned_on"]`` lists the
            columns that were used, and ``attrs["skipped"]`` gives the reason for each other one.

        Examples
        --------
        >>> fit.plausible_values(2, random_seed=1).shape
        (5844, 4)
        """
        rng = np.random.default_rng(resolve_seed(random_seed))
        scorer = create_scorer(self.estimates, responses, **keywords)
        return tabulate_plausible_values(scorer, n, condition_on, rng)

    def checks(self) -> pd.DataFrame:
        """Run every check.

        Returns
        -------
        DataFrame
            A row per check: whether it ``passed``, or NA if it was inconclusive, and its ``verdict``.

        Examples
        --------
        >>> bool(fit.checks().loc["design", "passed"])
        True
        """
        return publish_check(registry.summarize_checks(self.estimates))

    def check(self, name: str) -> pd.DataFrame | pd.Series:
        """Run one check under its default options. Most also have a method, which takes options.

        Parameters
        ----------
        name : str
            A row label of `checks`.

        Returns
        -------
        DataFrame or Series
            The check's table. ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> fit.check("item_fit").equals(fit.item_fit())
        True
        """
        return publish_check(
            registry.run_check(resolve_choice("check", name, registry.CHECKS), self.estimates)
        )

    def ppc(self, *, draws: int = predictive.DEFAULT_DRAWS, random_seed: Seed = None) -> pd.DataFrame:
        """Compare total scores, item scores and item pairs' odds ratios with replicated data.

        Parameters
        ----------
        draws : int, default 500
            The number of replicates.
        random_seed : int or Generator, optional
            The seed of the simulation. By default, the fit's.

        Returns
        -------
        DataFrame
            A row per statistic: ``observed``; the replicates' ``expected``, ``lower`` and ``upper``; ``z``;
            a two-sided ``p_value``; and ``p_adjusted``, the proportion of replicates with any statistic as
            extreme. ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> fit.ppc(draws=100)["statistic"].value_counts().to_dict()
        {'odds ratio': 378, 'total score': 29, 'item score': 28}
        """
        return publish_check(predictive.check_replicates(self.estimates, draws, random_seed))

    def model_fit(self) -> pd.Series:
        """Test the whole model with the limited-information statistic M2.

        Returns
        -------
        Series
            ``m2``, ``df``, ``p_value``, ``rmsea`` with its 90% interval, ``srmsr``, and a ``note``.
            ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> bool(fit.model_fit()["rmsea"] < 0.03)
        True
        """
        return cast(pd.Series, self.check("model_fit"))

    def dimensionality(self) -> pd.Series:
        """Test whether the attributes predict the responses better than one continuous ability.

        Returns
        -------
        Series
            The expected log predictive densities ``elpd_attributes`` and ``elpd_ability``, their difference
            ``elpd_diff`` and its standard error ``dse``. ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> fit.dimensionality().attrs["passed"]
        False
        """
        return cast(pd.Series, self.check("dimensionality"))

    def item_fit(self) -> pd.DataFrame:
        """Test each item by its part of M2.

        Returns
        -------
        DataFrame
            A row per item: ``statistic``, ``df``, ``p_value``, Holm's ``p_adjusted``, ``srmsr``, and the
            ``worst_pair`` with its ``residual`` correlation. ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> len(fit.item_fit())
        28
        """
        return cast(pd.DataFrame, self.check("item_fit"))

    def person_fit(self, *, random_seed: Seed = None) -> pd.DataFrame:
        """Test whether the model explains each person's responses.

        Parameters
        ----------
        random_seed : int or Generator, optional
            The seed of the simulation. By default, the fit's.

        Returns
        -------
        DataFrame
            A row per person: the standardized log-likelihood ``lz``, its ``p_value``, and ``flagged`` at
            .01. ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> bool(fit.person_fit()["flagged"].mean() < 0.05)
        True
        """
        return publish_check(person_fit.check_person_fit(self.estimates, random_seed))

    def reliability(
        self, *, items: ItemNames | None = None, dif_level: object = None, random_seed: Seed = None
    ) -> pd.DataFrame:
        """Estimate the reliability of the persons' scores, or that of any form in the population.

        Parameters
        ----------
        items : str or list of str, optional
            The items of a form that everyone takes. Under partial mastery, its table also has ``accuracy``.
        dif_level : str, optional
            With ``items`` and a fit with ``dif=``, the level whose item parameters apply.
        random_seed : int or Generator, optional
            The seed of the simulation. By default, the fit's.

        Returns
        -------
        DataFrame
            A row per attribute, then the whole ``profile``: ``accuracy``, ``consistency`` and
            ``reliability``. Partial mastery has ``reliability`` and ``sem``. ``attrs["verdict"]`` states
            the conclusion.

        Examples
        --------
        >>> fit.reliability().index[-1]
        'profile'
        """
        if items is not None or dif_level is not None:
            return self._check_form(items, dif_level, random_seed)
        return publish_check(reliability.check_reliability(self.estimates, random_seed))

    def validate_q(
        self,
        method: str = "wald",
        *,
        cutoff: float = q_validation.PVAF_CUTOFF,
        alpha: float = SIGNIFICANCE_LEVEL,
    ) -> pd.DataFrame:
        """Suggest changes to the Q-matrix, without making any.

        Parameters
        ----------
        method : {"wald", "pvaf"}
            ``"wald"`` adds and drops attributes by tests. ``"pvaf"`` takes the smallest set that reaches
            ``cutoff``, and has far more false positives.
        cutoff : float, default 0.95
            The proportion of the variance in a step's success rate that its attributes should account for.
        alpha : float, default 0.05
            The significance level for keeping an attribute. For adding one, it is divided by the number of
            zeros in the Q-matrix.

        Returns
        -------
        DataFrame
            A row per step: its ``current`` and ``suggested`` attributes, and the PVAF of each.
            ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> list(fit.validate_q().columns[:4])
        ['item', 'step', 'current', 'suggested']
        """
        return publish_check(q_validation.validate_q_matrix(self.estimates, method, cutoff, alpha))

    def prior_influence(self) -> pd.DataFrame:
        """Find the estimates that are mostly prior.

        Returns
        -------
        DataFrame
            A row per parameter: its ``sd``, its ``prior_sd``, their ``ratio``, and whether it is
            ``mostly_prior``. ``attrs["verdict"]`` states the conclusion.

        Examples
        --------
        >>> bool(fit.prior_influence()["mostly_prior"].any())
        False
        """
        return cast(pd.DataFrame, self.check("prior_influence"))

    def save(self, path: str | os.PathLike[str], *, responses: bool = True, key: bool = True) -> None:
        """Write one netCDF file that `load` and ArviZ open.

        Parameters
        ----------
        path : str or path
            The file, which is written atomically. An existing file is replaced only if it is a saved fit.
        responses : bool, default True
            If False, the file has nothing about any person, and still gives tables and scores.
        key : bool, default True
            If False, the file has no answer key. Pass ``key=`` to `score` to read answers with it.

        Examples
        --------
        >>> fit.save("fit.nc", responses=False)
        >>> cdm.load("fit.nc").items().equals(fit.items())
        True
        """
        from bayescdm.io.netcdf import SavedFit, save_fit

        fit = SavedFit(self.estimates, self._extract_additions())
        save_fit(fit, path, require_flag("responses", responses), require_flag("key", key))

    def _extract_additions(self) -> dict[str, Any]:
        """Return the datasets that the user has added, by group, to be saved with the estimates."""
        return {}


def get_estimates(fit: object, name: str = "fit") -> Estimates:
    """Return the estimates of an argument that must be a `Fit`."""
    if not isinstance(fit, Fit):
        raise InputError(f"{name} is a {type(fit).__name__}, not a fit. Call sample() or find_mode() first.")
    return fit.estimates


def get_named_estimates(fits: object) -> dict[str, Estimates]:
    """Return the estimates of an argument that must map names to fits."""
    if not isinstance(fits, Mapping):
        raise InputError("Give the fits by name, in a dict such as {'DINA': fit, 'CAP-DINA': other}.")
    return {name: get_estimates(fit, repr(name)) for name, fit in fits.items()}
