"""The result of sampling."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, override

import numpy as np
import pandas as pd

from bayescdm import tables
from bayescdm.arrays import Ints
from bayescdm.checks.common import create_rng
from bayescdm.comparison.criteria import Criterion, compute_conditional_dic, compute_criteria
from bayescdm.comparison.pointwise import compute_pointwise_log_likelihood
from bayescdm.display import ReadableSeries, ReadableTable
from bayescdm.errors import ConvergenceWarning, InputError
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.results.fit import Fit
from bayescdm.spec.model import Model
from bayescdm.validation import Seed, require_count, require_flag

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fit):
    """Draws from a model's posterior. It has every table of `Fit`.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> posterior = cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1)
    >>> posterior.idata.posterior["guess"].dims
    ('chain', 'draw', 'step')
    """

    estimates: Draws

    @classmethod
    def from_idata(cls, model: Model, idata: "xr.DataTree", *, keep_mastery: bool = False) -> Self:
        """Convert a PyMC trace of ``model.build()`` to a fit.

        The trace is verified against the built model. One from another likelihood, other data or another
        Q-matrix raises `InputError`. In a new process, repeat the call of ``build`` first, if it had
        arguments.

        Parameters
        ----------
        model : DINA, GDINA, CAPDINA or CAPGDINA
            The model that was built.
        idata : DataTree
            The result of ``pm.sample``, or a selection of its chains and draws.
        keep_mastery : bool, default False
            Under partial mastery, whether to keep every draw of every person's mastery in ``idata``.

        Returns
        -------
        Posterior
            The fit, with any variables that were added to the model. If its draws have not converged, a
            `ConvergenceWarning` says why.

        Examples
        --------
        >>> import pymc as pm
        >>> model = cdm.DINA(cdm.datasets.ecpe())
        >>> built = model.build(slip=lambda: pm.Beta("slip", 1, pm.Gamma("b", 4, 1), dims="step"))
        >>> fit = cdm.Posterior.from_idata(model, pm.sample(model=built))  # doctest: +SKIP
        >>> fit.summary().index[-1]  # doctest: +SKIP
        'b'
        """
        if not isinstance(model, Model):
            raise InputError(
                f"model is a {type(model).__name__}. Pass the model whose build() was sampled, such as "
                "cdm.DINA(data)."
            )
        model.measurement.require_fixed_rules("A PyMC trace")
        model.spec.require_builtin_priors("from_idata()", "Pass the model whose build() was sampled.")
        from bayescdm.inference.pymc.traces import import_trace

        draws = import_trace(model, idata, require_flag("keep_mastery", keep_mastery))
        if not draws.converged:
            warnings.warn(draws.message, ConvergenceWarning, stacklevel=2)
        return cls(draws)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws, the sampler's statistics and the responses (-1 for missing), for ArviZ.

        Groups and variables that are assigned to it are kept and saved. The fit's own are read-only.
        """
        from bayescdm.io.datatree import convert_fit
        from bayescdm.io.editing import FitTree

        return FitTree.from_groups(convert_fit(self.estimates))

    @override
    def _extract_additions(self) -> dict[str, "xr.Dataset"]:
        """Return what has been added to ``idata``, and warn if the fit's own variables have been changed."""
        if "idata" not in vars(self):
            return {}
        from bayescdm.io.datatree import convert_fit
        from bayescdm.io.editing import extract_additions, list_changed_variables, warn_of_changes

        original = convert_fit(self.estimates)
        warn_of_changes(list_changed_variables(self.idata, original))
        return extract_additions(self.idata, original)

    def summary(self, prob: float = tables.INTERVAL_PROB) -> pd.DataFrame:
        """Tabulate every parameter, then any variables that were added in PyMC or to ``idata.posterior``.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of each interval.

        Returns
        -------
        DataFrame
            A row per parameter, with ``estimate``, ``sd``, ``lower`` and ``upper``, then ``r_hat``,
            ``ess_bulk`` and ``ess_tail``.

        Examples
        --------
        >>> posterior.summary().loc["guess[E1]", "estimate"].round(1).item()
        0.7
        """
        draws = self.estimates
        if added := self._extract_additions().get("posterior"):
            draws = draws.add_variables(added)
        parts = [tables.tabulate_parameters(replace(draws, values=draws.public_values), prob)]
        for labels, entries, _ in draws.iter_extra_chains():
            columns = entries.reshape(len(labels), -1).T
            table = tables.summarize_quantity(draws, lambda _, columns=columns: columns, prob)  # type: ignore[misc]
            parts.append(table.set_axis(labels))
        diagnostics = draws.convergence.table[["r_hat", "ess_bulk", "ess_tail"]]
        return ReadableTable(pd.concat([pd.concat(parts).rename_axis("parameter"), diagnostics], axis=1))

    def diagnostics(self) -> pd.Series:
        """Summarize convergence.

        Returns
        -------
        Series
            The status, the worst R-hat and effective sample sizes, divergences, and the run's settings.

        Examples
        --------
        >>> bool(posterior.diagnostics()["r_hat"] <= 1.01)
        True
        """
        draws, convergence = self.estimates, self.estimates.convergence
        return ReadableSeries(
            {
                "converged": convergence.converged,
                "r_hat": convergence.r_hat,
                "ess_bulk": convergence.monitored["ess_bulk"].min(),
                "ess_tail": convergence.monitored["ess_tail"].min(),
                "worst": convergence.select_worst(1).index[0],
                "divergences": convergence.n_divergences,
                "at_max_tree_depth": convergence.n_at_max_depth,
                "sampler": draws.sampler,
                "chains": draws.n_chains,
                "draws": draws.n_draws,
                "tune": draws.tune,
                "thin": draws.thin,
                "random_seed": None if draws.is_imported else draws.seed,
                "message": draws.message,
            }
        )

    def rule_probabilities(self) -> pd.DataFrame:
        """Tabulate the posterior probability of each rule, after ``rules="auto"``.

        Returns
        -------
        DataFrame
            A row per candidate ``rule`` of each step that averages over rules, with its ``probability``.

        Examples
        --------
        >>> averaged = cdm.GDINA(cdm.datasets.ecpe(), rules={"E1": ["dina", "dino"]}).sample(random_seed=1)
        >>> averaged.rule_probabilities()["rule"].tolist()
        ['dina', 'dino']
        """
        return tables.tabulate_rule_probabilities(self.estimates)

    def dic(self) -> Criterion:
        """Compute the deviance information criterion, with the attributes summed or integrated out.

        Returns
        -------
        Criterion
            The criterion, with each person's contribution.

        Examples
        --------
        >>> round(posterior.dic().deviance, -2)
        85800.0
        """
        return compute_criteria(self.estimates)["dic"]

    def conditional_dic(self) -> Criterion:
        """Compute the CAP paper's DIC, which counts each person's attributes as parameters.

        It does not measure prediction for new persons, so do not rank models by it.

        Returns
        -------
        Criterion
            The criterion, with each person's contribution.

        Examples
        --------
        >>> posterior.conditional_dic().p > 1000
        True
        """
        return compute_conditional_dic(self.estimates)

    def waic(self) -> Criterion:
        """Compute the widely applicable information criterion, with the person as the unit.

        Returns
        -------
        Criterion
            The criterion, with each person's contribution.

        Examples
        --------
        >>> round(posterior.waic().deviance, -2)
        85800.0
        """
        return compute_criteria(self.estimates)["waic"]

    def loo(self) -> Criterion:
        """Cross-validate by leaving out each person, with Pareto-smoothed importance sampling.

        Returns
        -------
        Criterion
            The criterion, with each person's contribution.

        Examples
        --------
        >>> round(posterior.loo().elpd, -2)
        -42900.0
        """
        return compute_criteria(self.estimates)["loo"]

    def add_log_likelihood(self) -> "xr.DataTree":
        """Add each person's log-likelihood under every draw to ``idata``, for ``az.loo`` and ``az.compare``.

        Returns
        -------
        DataTree
            ``idata``, with the group ``log_likelihood``.

        Examples
        --------
        >>> posterior.add_log_likelihood().log_likelihood["responses"].dims
        ('chain', 'draw', 'person')
        """
        from bayescdm.io.datatree import create_dataset

        draws = self.estimates
        values = {
            "responses": compute_pointwise_log_likelihood(draws).reshape(draws.n_chains, draws.n_draws, -1)
        }
        self.idata["log_likelihood"] = create_dataset(
            draws, values, ids=draws.model.data.person_ids, responses=("person",)
        )
        return self.idata

    def add_prior(self, draws: int = 500, *, random_seed: Seed = None) -> "xr.DataTree":
        """Add the prior to ``idata``, for ArviZ's plots of the prior and its power scaling.

        Parameters
        ----------
        draws : int, default 500
            The number of draws from the prior. A model that was extended in PyMC has at most 500.
        random_seed : int or Generator, optional
            The seed of the simulation. By default, the fit's.

        Returns
        -------
        DataTree
            ``idata``, with the groups ``log_prior``, ``prior`` and ``prior_predictive``. The last requires
            the responses, and has the variables of `add_posterior_predictive`. The dimension ``group`` is
            renamed ``latent_group``, because ``az.plot_prior_posterior`` reserves that name.

        Examples
        --------
        >>> posterior.add_prior(100).prior["guess"].shape
        (1, 100, 28)
        """
        from bayescdm.io.editing import apply_group_alias
        from bayescdm.results import arviz_groups

        require_count("draws", draws, 1)
        posterior, rng = self.estimates, create_rng(self.estimates, random_seed)
        self.idata["log_prior"] = arviz_groups.create_log_prior(posterior)
        if (prior := arviz_groups.draw_prior(posterior, draws, rng)) is None:
            warnings.warn(
                "Only log_prior was added. The prior cannot be simulated: it is improper, has a Potential "
                "or anchors, or gives values outside the parameters' ranges.",
                stacklevel=2,
            )
            return self.idata
        self.idata["prior"] = apply_group_alias(arviz_groups.convert_prior(prior, draws, posterior))
        self.idata["posterior"] = apply_group_alias(self.idata["posterior"].to_dataset())
        if posterior.model.data.n_persons:
            self._add_replicates("prior_predictive", prior, np.arange(draws), rng)
        return self.idata

    def add_posterior_predictive(
        self, draws: int | None = None, *, random_seed: Seed = None
    ) -> "xr.DataTree":
        """Add replicated responses to ``idata``, for ArviZ's predictive plots.

        Parameters
        ----------
        draws : int, optional
            The number of evenly spaced draws per chain. By default, all. Each takes a byte per response.
        random_seed : int or Generator, optional
            The seed of the simulation. By default, the fit's.

        Returns
        -------
        DataTree
            ``idata``, with the group ``posterior_predictive``. It has ``responses``, with -1 where the data
            are missing, and each person's ``total_score``, which ``observed_data`` gains too.

        Examples
        --------
        >>> posterior.add_posterior_predictive(25).posterior_predictive["total_score"].shape
        (4, 25, 2922)
        """
        require_count("draws", draws, 1, optional=True)
        n_draws = self.estimates.n_draws
        if draws and draws > n_draws:
            raise InputError(
                f"draws={draws} exceeds this fit's {n_draws:,} draws per chain. Leave it out to use all."
            )
        positions = np.linspace(0, n_draws, draws or n_draws, endpoint=False).astype(int)
        self._add_replicates(
            "posterior_predictive", self.estimates, positions, create_rng(self.estimates, random_seed)
        )
        return self.idata

    def _add_replicates(self, group: str, draws: Draws, positions: Ints, rng: np.random.Generator) -> None:
        from bayescdm.io.datatree import convert_data
        from bayescdm.results.arviz_groups import compute_total_scores, create_replicates

        self.idata[group] = create_replicates(draws, positions, rng)
        self.idata["observed_data/total_score"] = compute_total_scores(
            convert_data(draws)["observed_data"]["responses"]
        )
