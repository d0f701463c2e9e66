"""DIC, WAIC and leave-one-out cross-validation, with the person as the unit."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.comparison.log_likelihood import Integrator, LogLikelihoods
from bayescdm.comparison.pointwise import create_integrator
from bayescdm.comparison.psis import compute_psis_loo
from bayescdm.comparison.thinning import MeanShift, thin_draws
from bayescdm.errors import InputError
from bayescdm.kernels.tolerances import TINY
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.estimates import Estimates, cache_on_estimates
from bayescdm.spec.model import Mixture
from bayescdm.spec.parameters import Values

_BLOCK_ENTRIES = 2**22  # patterns times draws
_CHUNK_ENTRIES = 2**17  # of a block, that are summarized while in cache
_MIN_DRAWS = 50
_MIN_THINNED_PERSONS, _THINNED_DRAWS = 20_000, 250
_MAX_THINNED_VARIANCE, _MAX_THINNED_K = 0.05, 0.5  # a person above either is evaluated under all draws
_MAX_GOOD_K = 0.7  # above this, no practical number of draws makes PSIS reliable
_COLUMNS = ["at_point_estimate", "mean", "variance", "lpd", "elpd_loo", "pareto_k"]


@dataclass(frozen=True, eq=False)
class Criterion:
    """An estimate of how well a model predicts new persons.

    Attributes
    ----------
    kind : str
        ``"dic"``, ``"conditional-dic"``, ``"waic"`` or ``"loo"``.
    elpd_i : Series
        Each person's expected log predictive density.
    p : float
        The effective number of parameters.
    n_draws : int
        The number of posterior draws used.
    integration_error : float
        The standard error of ``deviance`` that is due to integrating over continuous mastery.
    pareto_k : Series or None
        For ``"loo"``, each person's diagnostic. Above ``good_k``, that person's ``elpd_i`` is unreliable.

    Examples
    --------
    >>> posterior.loo().n_high_k
    0
    """

    kind: str
    elpd_i: pd.Series
    p: float
    n_draws: int
    integration_error: float = 0.0
    pareto_k: pd.Series | None = None

    @property
    def elpd(self) -> float:
        """The expected log predictive density. Higher is better."""
        return float(self.elpd_i.sum())

    @property
    def se(self) -> float:
        """The standard error of ``elpd``. That of ``deviance`` is twice this."""
        return compute_sum_error(self.elpd_i.to_numpy())

    @property
    def deviance(self) -> float:
        """-2 * elpd, the usual scale of DIC and WAIC. Lower is better."""
        return -2 * self.elpd

    @property
    def good_k(self) -> float:
        """The largest reliable Pareto k for this number of draws."""
        return min(1 - 1 / math.log10(self.n_draws), _MAX_GOOD_K)

    @property
    def n_high_k(self) -> int:
        """The number of persons whose Pareto k exceeds ``good_k``."""
        return 0 if self.pareto_k is None else int((self.pareto_k > self.good_k).sum())

    def __float__(self) -> float:
        return self.deviance

    def _describe(self) -> tuple[str, dict[str, str]]:
        rows = {
            "deviance": f"{self.deviance:,.1f} (SE {2 * self.se:,.1f})",
            "elpd": f"{self.elpd:,.1f} (SE {self.se:,.1f})",
            "p": f"{self.p:,.1f}",
        }
        if self.integration_error:
            rows["integration error"] = f"{self.integration_error:.2f} deviance points"
        if self.pareto_k is not None:
            rows["Pareto k"] = f"largest {self.pareto_k.max():.2f}, {self.n_high_k} above {self.good_k:.2f}"
        return f"{self.kind.upper()} from {self.n_draws:,} draws of {len(self.elpd_i):,} persons", rows

    def __repr__(self) -> str:
        title, rows = self._describe()
        return "\n  ".join([title, *(f"{name:{max(map(len, rows))}}  {text}" for name, text in rows.items())])

    def _repr_html_(self) -> str:
        title, rows = self._describe()
        return f"<b>{title}</b>{pd.DataFrame(rows.items()).to_html(header=False, index=False, border=0)}"


def compute_sum_error(by_person: Floats) -> float:
    """Compute the standard error of a sum over persons."""
    return math.sqrt(len(by_person) * by_person.var())


@cache_on_estimates
def compute_criteria(estimates: Estimates) -> dict[str, Criterion]:
    """Compute DIC, WAIC and PSIS-LOO in one pass over the draws."""
    data = estimates.require_data("a criterion")
    estimates.require_unweighted("DIC, WAIC or LOO")
    if len(estimates) < _MIN_DRAWS:
        raise InputError(f"Criteria require at least {_MIN_DRAWS} draws, and this fit has {len(estimates)}.")
    integrator = create_integrator(estimates)
    draws = integrator.select_draws()

    if (
        data.n_persons >= _MIN_THINNED_PERSONS
        and len(draws) >= 2 * _THINNED_DRAWS
        and estimates.model.spec.space.is_discrete
    ):
        rows = _summarize_persons(integrator, *thin_draws(estimates, draws, _THINNED_DRAWS))
        variance, pareto_k = (rows[:, _COLUMNS.index(name)] for name in ("variance", "pareto_k"))
        if len(
            influential := np.flatnonzero((variance > _MAX_THINNED_VARIANCE) | (pareto_k > _MAX_THINNED_K))
        ):
            rows[influential] = _summarize_persons(integrator, draws, persons=influential)
    else:
        rows = _summarize_persons(integrator, draws)
    summary, errors = np.split(rows, [len(_COLUMNS)], 1)
    table = pd.DataFrame(summary, data.person_ids, _COLUMNS)
    precision = len(draws), 2 * float(errors.sum(axis=0).std(ddof=1)) / math.sqrt(errors.shape[1])
    p_dic, p_loo = 2 * (table["at_point_estimate"] - table["mean"]), table["lpd"] - table["elpd_loo"]
    return {
        "dic": Criterion("dic", table["at_point_estimate"] - p_dic, float(p_dic.sum()), *precision),
        "waic": Criterion(
            "waic", table["lpd"] - table["variance"], float(table["variance"].sum()), *precision
        ),
        "loo": Criterion("loo", table["elpd_loo"], float(p_loo.sum()), *precision, table["pareto_k"]),
    }


def _compute_log_mean_exp(values: Floats) -> Floats:
    maximum = values.max(axis=1)
    return np.asarray(maximum + np.log(np.exp(values - maximum[:, None]).mean(axis=1)))


def _summarize_persons(
    integrator: Integrator,
    draws: Ints,
    mean_shift: MeanShift | None = None,
    persons: Ints | slice = slice(None),
) -> Floats:
    """Return the ``_COLUMNS`` of each of ``persons``, then their integration errors."""

    def summarize_draws(by_draw: Floats) -> Floats:
        by_draw = np.ascontiguousarray(by_draw)
        elpd, pareto_k = compute_psis_loo(by_draw)
        if mean_shift:  # these ratios need no smoothing, whose bias in a short tail would add up over persons
            elpd = -_compute_log_mean_exp(-by_draw)
        moments = by_draw.mean(axis=1), by_draw.var(axis=1, ddof=1)
        return np.column_stack([*moments, _compute_log_mean_exp(by_draw), elpd, pareto_k])

    def summarize_block(block: LogLikelihoods) -> Floats:
        by_draw, at_point_estimate, errors = block
        chunks = np.array_split(by_draw, 1 + by_draw.size // _CHUNK_ENTRIES)
        return np.column_stack([at_point_estimate, np.vstack(list(map(summarize_draws, chunks))), errors])

    size = _BLOCK_ENTRIES // len(draws)
    return integrator.map_persons(summarize_block, draws, size, "Computing the criteria", mean_shift, persons)


def compute_conditional_dic(estimates: Estimates) -> Criterion:
    """Compute DIC with each person's attributes counted as parameters, as in the CAP paper."""
    data, scorer = estimates.require_data("a criterion"), create_scorer(estimates, conditional=True)
    estimates.require_unweighted("DIC")
    estimates.require_one_occasion("The conditional DIC", "Use the default, marginal one.")
    outcomes = data.q.compute_outcomes(data.scores)
    indicators = np.hstack([outcomes == 0, outcomes == 1])

    def compute_log_terms(success_probability: Floats) -> Floats:
        """Return the (..., 2 S) log probabilities of failing each step, then of passing it."""
        return np.log(np.maximum(np.hstack([1 - success_probability, success_probability]), TINY))

    def build_features(mixture: Mixture, _: Values) -> Floats:
        return np.hstack(
            [compute_log_terms(mixture.success_probability.T), scorer.get_plug_in_features(mixture)]
        )

    expected_terms, feature_means = np.split(
        scorer.compute_expectations(build_features), [indicators.shape[1]], axis=1
    )
    mean = (expected_terms * indicators).sum(axis=1)
    p = 2 * (
        (compute_log_terms(scorer.compute_plug_in_probability(feature_means)) * indicators).sum(axis=1) - mean
    )
    return Criterion("conditional-dic", pd.Series(mean - p / 2, data.persons), float(p.sum()), scorer.n_draws)
