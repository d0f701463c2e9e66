"""The ranking of fits of the same responses."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.comparison.agreement import align_persons
from bayescdm.comparison.criteria import compute_criteria, compute_sum_error
from bayescdm.errors import InputError
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.kernels.tolerances import TINY
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates

MIN_ELPD_LEAD, MIN_STANDARD_ERRORS = 4, 2  # minima of a clear lead, in elpd and in standard errors
MIN_AIC_LEAD = 10

_STACKING_OPTIONS = {"ftol": 1e-15, "gtol": 1e-10}  # the objective is nearly flat where models are similar


class Conclusion(Enum):
    """What a ranking shows."""

    CLEAR = auto()
    CLOSE = auto()
    CRITERIA_DISAGREE = auto()


class Ranking(NamedTuple):
    """A row per fit with the best first, what that shows, and the evidence in sentences."""

    table: pd.DataFrame
    conclusion: Conclusion
    evidence: str

    @property
    def verdict(self) -> str:
        """The conclusion and its evidence."""
        opening = {
            Conclusion.CLEAR: f"{self.table.index[0]} is clearly best:",
            Conclusion.CLOSE: f"{self.table.index[0]} ranks first, but not clearly:",
            Conclusion.CRITERIA_DISAGREE: "The criteria disagree.",
        }
        return f"{opening[self.conclusion]} {self.evidence}"


@track_progress("Comparing")
def rank_fits(fits: Mapping[str, Estimates]) -> Ranking:
    """Rank posteriors by LOO, or modes by AIC."""
    align_persons(fits)
    name_by_kind = {estimates.kind: name for name, estimates in reversed(list(fits.items()))}
    if len(name_by_kind) > 1:
        raise InputError(
            f"{name_by_kind['posterior']!r} is a posterior and {name_by_kind['mode']!r} is a mode, and they "
            "share no criterion. Call sample() on every model, or find_mode() on every one."
        )
    ranking = _RANKERS[next(iter(name_by_kind))](fits)
    table, evidence = ranking.table, ranking.evidence
    table["converged"] = [fits[name].converged for name in table.index]
    if unconverged := list(table.index[~table["converged"]]):
        evidence += f" Do not rely on this yet: {', '.join(map(str, unconverged))} did not converge."
    return Ranking(table.rename_axis("model"), ranking.conclusion, evidence)


def _rank_posteriors(fits: Mapping[str, Estimates]) -> Ranking:
    ids = next(iter(fits.values())).model.data.person_ids.map(str)
    criteria = {name: compute_criteria(fit)["loo"].elpd_i for name, fit in fits.items()}
    elpd = {name: x.to_numpy()[x.index.map(str).get_indexer(ids)] for name, x in criteria.items()}
    names, rows = sorted(fits, key=lambda name: -elpd[name].sum()), {}
    weights = _compute_stacking_weights(np.column_stack([elpd[name] for name in names]))
    for name, weight in zip(names, weights, strict=True):
        dic, waic, loo = (compute_criteria(fits[name])[kind] for kind in ("dic", "waic", "loo"))
        difference = elpd[name] - elpd[names[0]]
        rows[name] = {
            "elpd_loo": loo.elpd,
            "se": loo.se,
            "elpd_diff": difference.sum(),
            "dse": compute_sum_error(difference),
            "weight": weight,
            "waic": waic.deviance,
            "dic": dic.deviance,
            "p_loo": loo.p,
            "p_waic": waic.p,
            "p_dic": dic.p,
            "n_high_k": loo.n_high_k,
            "integration_error": loo.integration_error,
        }
    table = pd.DataFrame.from_dict(rows, orient="index")
    others = table.iloc[1:]
    error = np.hypot(
        others["dse"], np.hypot(others["integration_error"], table["integration_error"].iloc[0]) / 2
    )
    close = others[-others["elpd_diff"] < np.maximum(MIN_ELPD_LEAD, MIN_STANDARD_ERRORS * error)]
    second = (close if len(close) else others).iloc[0]
    evidence = (
        f"it leads {second.name} by {abs(second['elpd_diff']):,.1f} in elpd, with a standard error of "
        f"{second['dse']:,.1f}."
    )
    if n_high_k := table["n_high_k"].max():
        evidence += (
            f" The leave-one-out figure is unreliable for up to {n_high_k} of the persons (high Pareto k)."
        )
    return Ranking(table, Conclusion.CLOSE if len(close) else Conclusion.CLEAR, evidence)


def _compute_stacking_weights(elpd: Floats) -> Floats:
    """Compute the mixture of models that best predicts left-out persons, from (persons, models) elpd."""
    from scipy import optimize

    density, n_models = special.softmax(elpd, axis=1), elpd.shape[1]

    def compute_loss(weights: Floats) -> tuple[float, Floats]:
        # Adding the sum of the weights makes them total 1 at the optimum, without a constraint.
        mixture = np.maximum(density @ weights, TINY)
        return weights.sum() - np.log(mixture).mean(), 1 - (density.T / mixture).mean(axis=1)

    start, bounds = np.full(n_models, 1 / n_models), [(0, None)] * n_models
    weights = optimize.minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=_STACKING_OPTIONS
    ).x  # type: ignore[call-overload]
    return np.asarray(weights / weights.sum())


def _rank_modes(fits: Mapping[str, Optimum]) -> Ranking:
    rows = {
        name: {
            "loglik": optimum.log_likelihood,
            "n_parameters": optimum.objective.n_parameters,
            "n_identified": optimum.objective.n_identified,
            "aic": optimum.aic,
            "bic": optimum.bic,
        }
        for name, optimum in fits.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").sort_values("aic", kind="stable")
    table = table.assign(
        aic_diff=table["aic"] - table["aic"].min(), bic_diff=table["bic"] - table["bic"].min()
    )
    lead, best_by_bic = table["aic_diff"].iloc[1], table["bic"].idxmin()
    evidence = f"it leads {table.index[1]} by {lead:,.1f} in AIC."
    if best_by_bic == table.index[0]:
        return Ranking(table, Conclusion.CLOSE if lead < MIN_AIC_LEAD else Conclusion.CLEAR, evidence)
    evidence = (
        f"AIC prefers {table.index[0]}: {evidence} BIC prefers {best_by_bic}, by "
        f"{table['bic_diff'].iloc[0]:,.1f}."
    )
    return Ranking(table, Conclusion.CRITERIA_DISAGREE, evidence)


_RANKERS: dict[str, Callable[[Any], Ranking]] = {"posterior": _rank_posteriors, "mode": _rank_modes}
