"""Finding items that work differently in subgroups."""

import warnings
from typing import TYPE_CHECKING, ClassVar, override

import pandas as pd

from bayescdm.dif.procedure import DifResult, run_detection
from bayescdm.display import ReadableTable
from bayescdm.errors import ConvergenceWarning, InputError
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.reporting.sections import dif as dif_section
from bayescdm.results.fit import Fit, get_estimates
from bayescdm.validation import Seed, resolve_seed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class DifTable(ReadableTable):
    """The table of `detect_dif`. It is shown without empty columns, above its verdict."""

    _metadata: ClassVar[list[str]] = ["result"]  # pandas stores these as attributes, and pickles them

    result: DifResult

    @override
    def _build_view(self) -> pd.DataFrame:
        return pd.DataFrame(self).dropna(axis=1, how="all") if len(self) else pd.DataFrame(self)

    @override
    def _get_caption(self) -> str:
        return str(self.attrs.get("verdict", ""))


def get_dif_result(table: pd.DataFrame) -> DifResult:
    """Return what an argument that must come from `detect_dif` describes."""
    if not isinstance(
        result := vars(table).get("result") if isinstance(table, pd.DataFrame) else None, DifResult
    ):
        raise InputError(
            f"This {type(table).__name__} is not the table that detect_dif() returned. Pass that table "
            "itself, and not a copy or a part of it."
        )
    return result


def detect_dif(
    fit: Fit,
    subgroup: str | None = None,
    method: str | None = None,
    *,
    alpha: float = 0.05,
    purify: bool = True,
    random_seed: Seed = None,
    cores: int | None = None,
) -> pd.DataFrame:
    """Find the items on which persons with the same attributes fare differently by subgroup.

    The fit's rules, priors and hierarchy are refitted with a distribution of attributes for each subgroup, so
    a difference in mastery is not taken for a difference in an item. Its other predictors are left out.

    Parameters
    ----------
    fit : Fit
        A mode or a posterior, with its responses.
    subgroup : str, optional
        A column of ``person_data`` with two or more levels. By default, the model's ``subgroup``.
    method : {"lr", "wald", "posterior"}, optional
        By default ``"wald"`` with survey weights, ``"posterior"`` for a posterior of binary attributes, and
        otherwise ``"lr"``.
    alpha : float, default 0.05
        For a test, the probability of flagging any item if none has DIF.
    purify : bool, default True
        Whether flagged items leave the anchors, until the set is stable. If False, all other items are each
        item's anchors.
    random_seed : int or Generator, optional
        The seed of the posterior method. By default, the fit's.
    cores : int, optional
        The number of threads. By default, one per core. The result does not depend on it.

    Returns
    -------
    DataFrame
        A row per ``item`` and ``step``. The whole item has a ``statistic``, ``df``, ``p_value`` and Holm's
        ``p_adjusted``, or the posterior ``probability`` of DIF, and is ``flagged`` by ``alpha`` or above a
        probability of one half. The step has an ``effect_size``, the mean absolute difference in success
        probability, and if flagged the level that it ``favors``. ``attrs["verdict"]`` states the conclusion,
        and ``attrs["flagged"]`` lists the items for ``dif=``.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> ecpe = cdm.datasets.ecpe()
    >>> responses = ecpe.responses.assign(form=["A", "B"] * 1461)
    >>> responses.loc[responses.index[:1200:2], "E4"] = 0  # a misprint in many copies of form A
    >>> mode = cdm.DINA(cdm.Assessment(responses, ecpe.q)).find_mode(random_seed=1)
    >>> cdm.detect_dif(mode, "form").attrs["flagged"]
    ['E4']
    """
    estimates = get_estimates(fit)
    if subgroup is None:
        if not (
            factor := estimates.model.data.occasions or estimates.model.structural.get_predictors().subgroup
        ):
            raise InputError("This fit has no subgroups. Name a column, as in detect_dif(fit, 'gender').")
        subgroup = factor.column
    seed = resolve_seed(estimates.seed if random_seed is None else random_seed)
    result = run_detection(
        estimates, subgroup, method, alpha, purify, SamplerConfig(seed=seed, cores=cores, progressbar=None)
    )
    if result.problem:
        warnings.warn(result.problem, ConvergenceWarning, stacklevel=2)
    table = DifTable(result.table.copy())
    table.result = result
    table.attrs = {
        "verdict": f"{dif_section.summarize_result(result).headline} {result.problem}".strip(),
        "flagged": result.flagged_items,
        "method": result.method,
        "converged": not result.problem,
    }
    return table


def plot_dif(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Figure":
    """Plot each subgroup's success rate on each item, for persons with the same attributes.

    Parameters
    ----------
    table : DataFrame
        The result of `detect_dif`.
    ax : Axes, optional
        The axes to draw in. By default, those of a new figure.

    Returns
    -------
    Figure
        The plot. Flagged items are shaded.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> ecpe = cdm.datasets.ecpe()
    >>> data = cdm.Assessment(ecpe.responses.assign(form=["A", "B"] * 1461), ecpe.q)
    >>> figure = cdm.plot_dif(cdm.detect_dif(cdm.DINA(data).find_mode(random_seed=1), "form", "wald"))
    """
    return dif_section.plot_rates(get_dif_result(table), ax=ax)
