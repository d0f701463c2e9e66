"""The result of maximizing."""

from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from bayescdm.display import ReadableTable
from bayescdm.inference.covariance.estimators import resolve_estimator
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.results.fit import Fit
from bayescdm.tables import INTERVAL_PROB, tabulate_parameters


@dataclass(frozen=True, eq=False, repr=False)
class Mode(Fit):
    """A posterior mode or maximum-likelihood estimate. It has every table of `Fit`, with standard errors.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> mode = cdm.DINA(cdm.datasets.ecpe()).find_mode(random_seed=1)
    >>> round(mode.loglik), mode.n_parameters, round(mode.aic)
    (-42841, 63, 85809)
    """

    estimates: Optimum

    @property
    def loglik(self) -> float:
        """The marginal log-likelihood."""
        return self.estimates.log_likelihood

    @property
    def n_parameters(self) -> int:
        """The nominal number of free parameters, which AIC and BIC use."""
        return self.estimates.objective.n_parameters

    @property
    def n_identified(self) -> int:
        """``n_parameters``, less those that only divide a class of indistinguishable profiles."""
        return self.estimates.objective.n_identified

    @property
    def aic(self) -> float:
        """Akaike's information criterion, with ``n_identified`` parameters. Lower is better."""
        return self.estimates.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with ``n_identified`` and the respondents. Lower is better."""
        return self.estimates.bic

    @property
    def n_starts(self) -> int:
        """The number of starts that were tried."""
        return self.estimates.n_starts

    @property
    def n_best(self) -> int:
        """The number of starts that reached this mode."""
        return self.estimates.n_best

    @property
    def covariance(self) -> str:
        """The estimator of the standard errors."""
        return self.estimates.estimator.name

    def with_covariance(self, covariance: str) -> Self:
        """Use another estimator of the standard errors.

        Parameters
        ----------
        covariance : str
            ``"{opg,louis,sandwich}-{complete,incomplete}"`` or ``"{opg,sandwich}-{bounded,blockwise}"``.

        Returns
        -------
        Mode
            The same mode, with those standard errors.

        Examples
        --------
        >>> mode.with_covariance("opg-incomplete").items().shape
        (28, 16)
        """
        estimator = resolve_estimator(covariance, self.estimates.provenance.is_weighted)
        return replace(
            self, estimates=replace(self.estimates, requested_estimator=estimator, saved_factor=None)
        )

    def items(self, prob: float = INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate the item parameters.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            `Fit.items`, and whether each step lies on a ``boundary``, where standard errors are
            approximate.

        Examples
        --------
        >>> bool(mode.items()["boundary"].any())
        False
        """
        return ReadableTable(super().items(prob).assign(boundary=self.estimates.find_boundary_steps()))

    def summary(self, prob: float = INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate every parameter.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per parameter, with ``estimate``, ``sd``, ``lower`` and ``upper``.

        Examples
        --------
        >>> mode.summary().loc["guess[E1]", "estimate"].round(1).item()
        0.7
        """
        return ReadableTable(tabulate_parameters(self.estimates, prob))
