"""The methods of a fit that describe change between occasions."""

from typing import Unpack

import pandas as pd

from bayescdm import growth, tables
from bayescdm.data.assessment import Assessment
from bayescdm.data.responses import ReadKeywords
from bayescdm.data.tables import Source
from bayescdm.display import ReadableTable
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.estimates import Estimates
from bayescdm.subgroups.differences import tabulate_level_rates


class GrowthMethods:
    """A part of `Fit`."""

    estimates: Estimates

    def _tabulate_change(self, measure: tables.Measure, by: str | None, prob: float) -> pd.DataFrame:
        if by is None:
            return ReadableTable(tables.tabulate_measure(self.estimates, measure, prob))
        return tabulate_level_rates(self.estimates, by, prob, measure).reset_index()

    def transitions(self, *, by: str | None = None, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate how many gain and lose each attribute, from each occasion to the next.

        Parameters
        ----------
        by : str, optional
            The model's ``subgroup``, whose levels get their own rows.
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``attribute``, ``from_occasion``, ``to_occasion`` and ``kind``, with ``estimate``,
            ``sd``, ``lower`` and ``upper``. ``"learning"`` is the proportion of non-masters who become
            masters, and ``"forgetting"`` that of masters who become non-masters.

        Examples
        --------
        >>> growth_fit.transitions().groupby("kind")["estimate"].mean().round(1).to_dict()
        {'forgetting': 0.0, 'learning': 0.3}
        """
        return self._tabulate_change(growth.create_transition_measure(self.estimates.model), by, prob)

    def growth(self, *, by: str | None = None, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the change in each base rate, from each occasion to the next and from first to last.

        Parameters
        ----------
        by : str, optional
            The model's ``subgroup``, whose levels get their own rows.
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per ``attribute``, ``from_occasion`` and ``to_occasion``, with ``estimate``, ``sd``,
            ``lower`` and ``upper``.

        Examples
        --------
        >>> bool((growth_fit.growth()["lower"] > 0).all())
        True
        """
        return self._tabulate_change(growth.create_growth_measure(self.estimates.model), by, prob)

    def learning(
        self,
        responses: Assessment | Source | None = None,
        *,
        cutoff: float = 0.5,
        conditional: bool = False,
        **keywords: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Tabulate each person's probability of having learned each attribute since their last occasion.

        Parameters
        ----------
        responses : path, DataFrame or Assessment, optional
            New responses, read as by `score`. By default, the fitted ones.
        cutoff : float, default 0.5
            Under partial mastery, the degree above which an attribute counts as mastered.
        conditional : bool, default False
            Whether each person's prior uses their subgroup and covariates, as in `persons`.
        **keywords
            Those of `Assessment`, for new responses.

        Returns
        -------
        DataFrame
            A row per person, occasion after their first, and attribute: ``from_occasion``, the last one that
            they attended, and the probabilities that the attribute was ``learned`` and ``forgotten``.

        Examples
        --------
        >>> list(growth_fit.learning().columns)
        ['from_occasion', 'learned', 'forgotten']
        """
        growth.require_occasions(self.estimates.model, "learning()")
        scorer = create_scorer(self.estimates, responses, conditional, **keywords)
        return ReadableTable(growth.tabulate_person_changes(scorer, cutoff))
