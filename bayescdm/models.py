"""The public models."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, override

import pandas as pd

from bayescdm.checks.design import check_design
from bayescdm.data.assessment import Assessment
from bayescdm.data.predictors import Predictors
from bayescdm.data.splitting import merge_copies, parse_dif, select_split_factor, split_responses
from bayescdm.errors import ConvergenceWarning, InputError, Option
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.optimization.search import find_optimum
from bayescdm.inference.sampling import sample_posterior
from bayescdm.linking.procedure import Drift, link_model
from bayescdm.reporting.summaries import Summarized, Summary, summarize_model
from bayescdm.reporting.verdict_tables import publish_check
from bayescdm.results.fit import Fit, get_estimates
from bayescdm.results.mode import Mode
from bayescdm.results.posterior import Posterior
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import ModelSpec, create_spec
from bayescdm.spec.priors import Priors
from bayescdm.spec.rules import RuleChoice
from bayescdm.spec.space import Hierarchy
from bayescdm.validation import Seed, require_flag, resolve_seed

if TYPE_CHECKING:
    import pymc as pm

type Anchor = Fit | str | os.PathLike[str]

_CREATE_AGAIN = "Use the model from which it was built, or create one from the data."


@dataclass(frozen=True, eq=False, repr=False)
class DiagnosticModel(Summarized, Model):
    """An immutable description of data, rules, attributes and priors. The subclasses only construct it."""

    @override
    def _summarize(self) -> Summary:
        return summarize_model(self)

    @property
    def priors(self) -> Priors:
        """The hyperparameters of the priors."""
        return self.measurement.priors

    @property
    def monotone(self) -> bool:
        """Whether one more attribute never lowers a ``gdina`` step's probability."""
        return self.measurement.monotone

    @property
    def rules(self) -> dict[tuple[str, int], str | tuple[str, ...]]:
        """Each step's rule, or its candidates, by item and step."""
        options = (names if len(names) > 1 else names[0] for names in self.measurement.rule_options)
        return dict(zip(self.q.step_keys, options, strict=True))

    @property
    def structure(self) -> str:
        """The attribute structure in use, never ``"auto"``. Under partial mastery it is ``"copula"``."""
        return self.spec.structure_name

    @property
    def hierarchy(self) -> Hierarchy:
        """Pairs of a prerequisite and the attribute that requires it."""
        return self.spec.space.hierarchy

    def check(self) -> pd.DataFrame:
        """Check, before fitting, whether the Q-matrix and the data can identify the model.

        Returns
        -------
        DataFrame
            A row per condition: whether it ``passed``, and the ``detail``. ``attrs["n_classes"]`` counts
            the classes of profiles that the steps distinguish.

        Examples
        --------
        >>> import bayescdm as cdm
        >>> cdm.DINA(cdm.datasets.fraction()).check().attrs["n_classes"]
        58
        """
        return publish_check(check_design(self))

    def build(
        self,
        *,
        slip: Callable[[], Any] | None = None,
        guess: Callable[[], Any] | None = None,
        proportions: Callable[[], Any] | None = None,
        mu: Callable[[], Any] | None = None,
        cov: Callable[[], Any] | None = None,
    ) -> "pm.Model":
        """Build the model in PyMC, to sample or extend. `Posterior.from_idata` converts its trace to a fit.

        Each argument is a function without arguments, which is called inside the model. It creates any
        variables that it needs, and returns the tensor that replaces the built-in variable.

        Parameters
        ----------
        slip, guess : callable, optional
            Returns a probability for each ``step``, or one for all. Only the built-in ``guess`` is
            truncated to (0, 1 - slip).
        proportions : callable, optional
            With binary attributes, returns the proportions by ``profile``, or by ``person`` and ``profile``.
        mu : callable, optional
            Under partial mastery, returns the probit means by ``attribute``, or by ``person`` and
            ``attribute``.
        cov : callable, optional
            Under partial mastery, returns the covariance matrix of the probits about those means.

        Returns
        -------
        pymc.Model
            A model with named dimensions and the responses observed.

        Examples
        --------
        >>> import bayescdm as cdm
        >>> import pymc as pm
        >>> model = cdm.DINA(cdm.datasets.ecpe())
        >>> model.build(slip=lambda: pm.Beta("slip", 1, pm.Gamma("b", 4, 1), dims="step")).free_RVs
        [b, slip, guess, proportions]
        """
        self.measurement.require_fixed_rules("A PyMC model")
        self.spec.require_builtin_priors("build()", _CREATE_AGAIN)
        from bayescdm.inference.pymc.build import build_recorded_model

        functions = {"slip": slip, "guess": guess, "proportions": proportions, "mu": mu, "cov": cov}
        return build_recorded_model(self, {name: f for name, f in functions.items() if f is not None})

    def sample(
        self,
        draws: int | None = None,
        *,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: Seed = None,
        progressbar: bool | None = None,
        sampler: str = "auto",
        keep_mastery: bool = False,
    ) -> Posterior:
        """Draw from the posterior.

        Parameters
        ----------
        draws : int, optional
            Draws per chain. By default, sampling continues until R-hat <= 1.01 and bulk and tail ESS >=
            400, up to 200,000 Gibbs sweeps, 30,000 HMC trajectories or 8,000 NUTS draws per chain.
        tune : int, optional
            Warm-up iterations per chain. By default the sampler chooses.
        chains : int, default 4
            The number of chains, from dispersed starts.
        cores : int, optional
            The number of threads. By default, one per core. The result does not depend on it.
        random_seed : int or Generator, optional
            The same seed gives the same draws.
        progressbar : bool, optional
            By default, shown in terminals and notebooks.
        sampler : {"auto", "gibbs", "hmc", "nuts"}
            ``"auto"`` is Gibbs for binary attributes, and HMC for partial mastery.
        keep_mastery : bool, default False
            Under partial mastery, whether to keep every draw of every person's mastery in ``idata``.

        Returns
        -------
        Posterior
            The draws. If they have not converged, a `ConvergenceWarning` says why.

        Examples
        --------
        >>> import bayescdm as cdm
        >>> cdm.DINA(cdm.datasets.ecpe()).sample(random_seed=1).converged
        True
        """
        self.spec.require_builtin_priors("sample()", _CREATE_AGAIN)
        config = SamplerConfig(
            seed=resolve_seed(random_seed),
            draws=draws,
            tune=tune,
            chains=chains,
            cores=cores,
            progressbar=progressbar,
            keep_mastery=keep_mastery,
        )
        return _warn_if_unconverged(Posterior(sample_posterior(self, sampler, config)))

    def find_mode(
        self,
        *,
        prior: bool = True,
        starts: int | None = None,
        random_seed: Seed = None,
        cores: int | None = None,
    ) -> Mode:
        """Find the posterior mode. Under the default priors, that is order-constrained maximum likelihood.

        Parameters
        ----------
        prior : bool, default True
            If False, the priors and the order constraints are dropped, as in R GDINA.
        starts : int, optional
            The number of starts. By default 4, and up to 40 until 4 agree.
        random_seed : int or Generator, optional
            The same seed gives the same mode.
        cores : int, optional
            The number of threads. By default, one per core. The result does not depend on it.

        Returns
        -------
        Mode
            The best mode found.

        Examples
        --------
        >>> import bayescdm as cdm
        >>> cdm.GDINA(cdm.datasets.ecpe()).find_mode(random_seed=1).n_parameters
        81
        """
        self.spec.require_builtin_priors("find_mode()", _CREATE_AGAIN)
        return _warn_if_unconverged(
            Mode(find_optimum(self, prior=prior, starts=starts, random_seed=random_seed, cores=cores))
        )


class SequentialGDINA(DiagnosticModel):
    """The G-DINA model for binary attributes. An item with partial credit is a sequence of steps.

    Parameters
    ----------
    data : Assessment
        From `read`, `Assessment` or ``datasets``.
    rules : str, list or dict, default "gdina"
        ``"gdina"``, ``"dina"``, ``"dino"``, ``"acdm"``, ``"llm"`` or ``"rrum"``, or a dict of them by item
        or by (item, step). Steps that a dict leaves out keep ``"gdina"``. With ``"auto"``, or a list of
        candidates, the sampler averages over rules: see `Posterior.rule_probabilities`.
    priors : Priors, optional
        Hyperparameters other than the defaults.
    monotone : bool, default True
        Whether one more attribute never lowers a ``gdina`` step's probability.
    structure : str, default "auto"
        ``"saturated"``, ``"independent"``, ``"higher-order"`` or ``"pooled"``. ``"auto"`` is saturated
        while the profiles number at most 2% of the persons in the smallest subgroup, and pooled otherwise.
    hierarchy : list of (str, str), optional
        Pairs of attributes. ``("a", "b")`` says that b requires a.
    subgroup : str, optional
        A column of ``data.person_data``. Each of its levels has its own distribution of attributes.
    covariates : list of str, optional
        Columns that predict the attributes. Text, categories and two-valued numbers are levels.
    cluster : str, optional
        A column of schools or classes, whose effects on the attributes are random.
    dif : list of str, optional
        Items whose parameters differ by ``subgroup``. Each becomes one item per level, such as "I3 (girl)".
        With occasions, they differ by occasion instead.
    transitions : {"attribute", "saturated"}, optional
        With occasions, how a profile depends on the previous one. By default each attribute depends on its
        own past. ``"saturated"`` frees the whole matrix, for up to 5 attributes.
    forgetting : bool, default True
        With occasions, whether an attribute can be lost.
    anchor : Posterior, Mode or path, optional
        A fit of an earlier cohort, whose estimates link the items that both have. See `Fit.cohort_gap`.
    drift : "auto", "none" or list of str, default "auto"
        The shared items that get new parameters. ``"auto"`` selects those that a test finds to have drifted.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> data = cdm.datasets.ecpe()
    >>> model = cdm.SequentialGDINA(data, rules={"E1": "dina"}, hierarchy=[("lexical", "cohesive")])
    >>> model.rules["E1", 1], model.rules["E3", 1], model.structure
    ('dina', 'gdina', 'saturated')
    """

    def __init__(
        self,
        data: Assessment,
        rules: RuleChoice = "gdina",
        *,
        priors: Priors | None = None,
        monotone: bool = True,
        structure: str = "auto",
        hierarchy: Iterable[tuple[str, str]] | None = None,
        subgroup: str | None = None,
        covariates: Iterable[str] | None = None,
        cluster: str | None = None,
        dif: Iterable[str] | None = None,
        transitions: str | None = None,
        forgetting: bool = True,
        anchor: Anchor | None = None,
        drift: Drift = "auto",
    ) -> None:
        columns = subgroup, covariates, cluster
        super().__init__(
            *_create_parts(
                data,
                rules,
                priors,
                monotone,
                columns,
                dif,
                anchor,
                drift,
                structure=structure,
                hierarchy=hierarchy,
                transitions=transitions,
                forgetting=require_flag("forgetting", forgetting),
            )
        )


GDINA = SequentialGDINA


class DINA(SequentialGDINA):
    """`SequentialGDINA` with the ``dina`` rule: passing a step takes every required attribute.

    Parameters
    ----------
    data : Assessment
        From `read`, `Assessment` or ``datasets``.
    priors : Priors, optional
        Hyperparameters other than the defaults.
    monotone : bool, default True
        Whether one more attribute never lowers a ``gdina`` step's probability.
    structure : str, default "auto"
        ``"saturated"``, ``"independent"``, ``"higher-order"`` or ``"pooled"``. ``"auto"`` is saturated
        while the profiles number at most 2% of the persons in the smallest subgroup, and pooled otherwise.
    hierarchy : list of (str, str), optional
        Pairs of attributes. ``("a", "b")`` says that b requires a.
    subgroup : str, optional
        A column of ``data.person_data``. Each of its levels has its own distribution of attributes.
    covariates : list of str, optional
        Columns that predict the attributes. Text, categories and two-valued numbers are levels.
    cluster : str, optional
        A column of schools or classes, whose effects on the attributes are random.
    dif : list of str, optional
        Items whose parameters differ by ``subgroup``. Each becomes one item per level, such as "I3 (girl)".
        With occasions, they differ by occasion instead.
    transitions : {"attribute", "saturated"}, optional
        With occasions, how a profile depends on the previous one. By default each attribute depends on its
        own past. ``"saturated"`` frees the whole matrix, for up to 5 attributes.
    forgetting : bool, default True
        With occasions, whether an attribute can be lost.
    anchor : Posterior, Mode or path, optional
        A fit of an earlier cohort, whose estimates link the items that both have. See `Fit.cohort_gap`.
    drift : "auto", "none" or list of str, default "auto"
        The shared items that get new parameters. ``"auto"`` selects those that a test finds to have drifted.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> cdm.DINA(cdm.datasets.fraction()).structure
    'pooled'
    """

    def __init__(
        self,
        data: Assessment,
        *,
        priors: Priors | None = None,
        monotone: bool = True,
        structure: str = "auto",
        hierarchy: Iterable[tuple[str, str]] | None = None,
        subgroup: str | None = None,
        covariates: Iterable[str] | None = None,
        cluster: str | None = None,
        dif: Iterable[str] | None = None,
        transitions: str | None = None,
        forgetting: bool = True,
        anchor: Anchor | None = None,
        drift: Drift = "auto",
    ) -> None:
        super().__init__(
            data,
            "dina",
            priors=priors,
            monotone=monotone,
            structure=structure,
            hierarchy=hierarchy,
            subgroup=subgroup,
            covariates=covariates,
            cluster=cluster,
            dif=dif,
            transitions=transitions,
            forgetting=forgetting,
            anchor=anchor,
            drift=drift,
        )


class CAPGDINA(DiagnosticModel):
    """Partial mastery under any rule: each attribute is a degree from 0 to 1, under a Gaussian copula.

    Parameters
    ----------
    data : Assessment
        From `read`, `Assessment` or ``datasets``.
    rules : str, list or dict, default "gdina"
        ``"gdina"``, ``"dina"``, ``"dino"``, ``"acdm"``, ``"llm"`` or ``"rrum"``, or a dict of them by item
        or by (item, step). Steps that a dict leaves out keep ``"gdina"``.
    priors : Priors, optional
        Hyperparameters other than the defaults.
    monotone : bool, default True
        Whether one more attribute never lowers a ``gdina`` step's probability.
    subgroup : str, optional
        A column of ``data.person_data``. Each of its levels has its own distribution of attributes.
    covariates : list of str, optional
        Columns that predict the attributes. Text, categories and two-valued numbers are levels.
    cluster : str, optional
        A column of schools or classes, whose effects on the attributes are random.
    dif : list of str, optional
        Items whose parameters differ by ``subgroup``. Each becomes one item per level, such as "I3 (girl)".
    anchor : Posterior, Mode or path, optional
        A fit of an earlier cohort, whose estimates link the items that both have. See `Fit.cohort_gap`.
    drift : "auto", "none" or list of str, default "auto"
        The shared items that get new parameters. ``"auto"`` selects those that a test finds to have drifted.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> cdm.CAPGDINA(cdm.datasets.ecpe(), rules="acdm").rules["E1", 1]
    'acdm'
    """

    def __init__(
        self,
        data: Assessment,
        rules: RuleChoice = "gdina",
        *,
        priors: Priors | None = None,
        monotone: bool = True,
        subgroup: str | None = None,
        covariates: Iterable[str] | None = None,
        cluster: str | None = None,
        dif: Iterable[str] | None = None,
        anchor: Anchor | None = None,
        drift: Drift = "auto",
    ) -> None:
        columns = subgroup, covariates, cluster
        super().__init__(
            *_create_parts(data, rules, priors, monotone, columns, dif, anchor, drift, mastery="partial")
        )


class CAPDINA(CAPGDINA):
    """`CAPGDINA` with the ``dina`` rule: the probability is linear in the product of the masteries.

    Parameters
    ----------
    data : Assessment
        From `read`, `Assessment` or ``datasets``.
    priors : Priors, optional
        Hyperparameters other than the defaults.
    monotone : bool, default True
        Whether one more attribute never lowers a ``gdina`` step's probability.
    subgroup : str, optional
        A column of ``data.person_data``. Each of its levels has its own distribution of attributes.
    covariates : list of str, optional
        Columns that predict the attributes. Text, categories and two-valued numbers are levels.
    cluster : str, optional
        A column of schools or classes, whose effects on the attributes are random.
    dif : list of str, optional
        Items whose parameters differ by ``subgroup``. Each becomes one item per level, such as "I3 (girl)".
    anchor : Posterior, Mode or path, optional
        A fit of an earlier cohort, whose estimates link the items that both have. See `Fit.cohort_gap`.
    drift : "auto", "none" or list of str, default "auto"
        The shared items that get new parameters. ``"auto"`` selects those that a test finds to have drifted.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> cdm.CAPDINA(cdm.datasets.ecpe(), priors=cdm.Priors(max_sd=5)).priors.max_sd
    5.0
    """

    def __init__(
        self,
        data: Assessment,
        *,
        priors: Priors | None = None,
        monotone: bool = True,
        subgroup: str | None = None,
        covariates: Iterable[str] | None = None,
        cluster: str | None = None,
        dif: Iterable[str] | None = None,
        anchor: Anchor | None = None,
        drift: Drift = "auto",
    ) -> None:
        super().__init__(
            data,
            "dina",
            priors=priors,
            monotone=monotone,
            subgroup=subgroup,
            covariates=covariates,
            cluster=cluster,
            dif=dif,
            anchor=anchor,
            drift=drift,
        )


def _create_parts(
    data: object,
    rules: RuleChoice,
    priors: object,
    monotone: object,
    columns: tuple[Any, ...],
    dif: Iterable[str] | None,
    anchor: object,
    drift: Drift,
    **options: Any,
) -> tuple[ModelSpec, Assessment]:
    if not isinstance(data, Assessment):
        raise InputError(
            f"data is a {type(data).__name__}. Pass cdm.Assessment(responses, q) or cdm.read(...)."
        )
    if not isinstance(priors, Priors | None):
        raise InputError(
            f"priors is a {type(priors).__name__}. Pass cdm.Priors(...), such as cdm.Priors(slip=(2, 10))."
        )
    data = merge_copies(data)  # the data of a fit may have split items
    _require_valid_occasions(data)
    predictors = Predictors.from_data(data, *columns)
    if split := parse_dif(data.q, select_split_factor(predictors.subgroup, data.occasions, data.panel), dif):
        data = split_responses(data, split.q)
    spec = create_spec(
        data.q,
        rules,
        priors=priors,
        monotone=require_flag("monotone", monotone),
        n_persons=data.n_persons,
        predictors=predictors,
        occasions=data.occasions,
        **options,
    )
    model = Model(replace(spec, structural=spec.structural.bind_persons(data)), data)
    return link_model(model, None if anchor is None else _read_anchor(anchor), drift), data


def _read_anchor(anchor: object) -> Estimates:
    if isinstance(anchor, str | os.PathLike):
        from bayescdm.io.netcdf import load_fit  # importing xarray takes longer than a small fit

        earlier = load_fit(anchor).estimates
    else:
        earlier = get_estimates(anchor, "anchor")
    if not earlier.converged:
        warnings.warn(
            f"The earlier fit may give wrong anchors. {earlier.message}", ConvergenceWarning, stacklevel=4
        )
    return earlier


def _require_valid_occasions(data: Assessment) -> None:
    if data.occasions and len(data.occasions.labels) < 2:
        raise InputError(
            f"{data.occasions.column!r} has only one occasion. Read the data without ",
            Option("occasion"),
            ".",
        )
    if data.occasions and data.design:
        raise InputError(
            "Survey weights and designs are not available with occasions. Read the data without them, "
            "and pass "
            "the columns that determine the weights in ",
            Option("covariates"),
            ".",
        )


def _warn_if_unconverged[Result: Fit](fit: Result) -> Result:
    if not fit.converged:
        warnings.warn(fit.message, ConvergenceWarning, stacklevel=3)
    return fit
