"""The configuration and the output of every sampler."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayescdm.inference.mcmc.convergence import Convergence, ParameterChains, assess_convergence
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import ParameterSpec, Values
from bayescdm.threads import count_available_cores
from bayescdm.validation import require_count

if TYPE_CHECKING:
    import xarray as xr

type Records = Mapping[str, NDArray[Any]]

MIN_DRAWS = 4  # per chain, so that each half has a variance

# ArviZ's names for nutpie's statistics.
NUTPIE_STATS = {
    "diverging": "diverging",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "acceptance_rate": "mean_tree_accept",
    "energy": "energy",
    "lp": "logp",
}

_ROUNDING = 1e-13  # relative


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """Without ``draws``, sampling continues until convergence. Without ``tune``, the sampler chooses.

    ``min_draws`` is the least number per chain, when Gibbs or HMC continues until convergence.
    """

    seed: int
    draws: int | None = None
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    progressbar: bool | None = False
    keep_mastery: bool = False
    min_draws: int = 0

    def __post_init__(self) -> None:
        for name, minimum in {"draws": MIN_DRAWS, "tune": 0, "chains": 1, "cores": 1}.items():
            require_count(name, getattr(self, name), minimum, optional=name != "chains")

    @property
    def n_threads(self) -> int:
        """The number of chains that run at once."""
        return min(self.chains, self.cores or count_available_cores())


@dataclass(frozen=True, eq=False, kw_only=True)
class Draws(Estimates):
    """Posterior draws from finished chains.

    Attributes
    ----------
    person_values, stats
        Any stored person parameters, and the sampler's statistics under ArviZ's names: (chain, draw, ...).
    tune, thin
        The iterations per chain that were discarded at the start, and the iterations per stored draw.
    is_imported
        Whether the user ran the sampler, so that ``seed`` is only that of the checks.
    extra_variables
        The draws of the variables that the user added in PyMC, as (chain, draw, ...).
    user_log_priors
        The (chain, draw) log density of each prior that the user stated.
    prior_draws
        Draws from the prior of a model that the user extended, if it can be sampled.
    unscaled_diagnostics
        The `Convergence.table` of the chains as they were sampled, if a survey design has rescaled them.
    """

    kind = "posterior"

    sampler: str
    n_chains: int
    tune: int
    thin: int = 1
    person_values: Values = field(default_factory=dict)
    stats: Records = field(default_factory=dict)
    n_threads: int = 1
    is_imported: bool = False
    extra_variables: "xr.Dataset | None" = None
    user_log_priors: Records = field(default_factory=dict)
    prior_draws: "Draws | None" = None
    unscaled_diagnostics: pd.DataFrame | None = None

    @classmethod
    def from_records(cls, model: Model, records: Records, **fields: Any) -> Self:
        """Split (chain, draw, ...) arrays into parameters, person parameters and sampler statistics."""
        values = model.spec.add_derived_values(records)
        person_values = {
            p.name: records[p.name] for p in model.structural.person_parameters if p.name in records
        }
        return cls(
            model=model,
            values={name: draws.reshape(-1, *draws.shape[2:]) for name, draws in values.items()},
            n_chains=len(records["probability"]),
            person_values=person_values,
            stats={name: records[name] for name in records if name not in values | person_values},
            **fields,
        )

    @property
    def n_draws(self) -> int:
        """The number of draws per chain."""
        return len(self) // self.n_chains

    @property
    def chain_values(self) -> Values:
        """The parameters as (chain, draw, ...)."""
        return {
            name: draws.reshape(self.n_chains, -1, *draws.shape[1:]) for name, draws in self.values.items()
        }

    @property
    def public_values(self) -> Values:
        """The parameters that are not internal."""
        parameters = self.model.spec.parameters
        return {name: draws for name, draws in self.values.items() if not parameters[name].is_internal}

    def add_variables(self, variables: "xr.Dataset") -> Self:
        """Return a copy whose extra variables include the numeric ``variables`` that have draws."""
        names = [
            name
            for name, x in variables.items()
            if {"chain", "draw"} <= set(x.dims) and x.dtype.kind in "biuf"
        ]
        if not names:
            return self
        added = variables[names].transpose("chain", "draw", ...).drop_vars(["chain", "draw"], errors="ignore")
        extra = added if self.extra_variables is None else self.extra_variables.assign(added.data_vars)
        return replace(self, extra_variables=extra)

    def iter_extra_chains(self) -> Iterator[ParameterChains]:
        """Yield the labelled entries of each of ``extra_variables``."""
        for name, array in (self.extra_variables or {}).items():
            coords = {str(dim): list(map(str, array[dim].to_numpy())) for dim in array.dims[2:]}
            entries = np.moveaxis(array.to_numpy().astype(float).reshape(*array.shape[:2], -1), -1, 0)
            # The diagonal of a correlation matrix varies only by rounding, whose R-hat means nothing.
            is_constant = np.ptp(entries, axis=(1, 2)) <= _ROUNDING * np.abs(entries).max(axis=(1, 2))
            entries[is_constant] = entries[is_constant, :1, :1]
            labels = ParameterSpec(str(name), tuple(coords)).label_entries(coords)
            yield ParameterChains(labels, entries, np.ones(len(labels), bool))

    def iter_parameter_chains(self) -> Iterator[ParameterChains]:
        """Yield the labelled entries of each parameter, then of each extra variable."""
        coords = self.coords
        for name, draws in self.public_values.items():
            parameter = self.model.spec.parameters[name]
            entries = np.moveaxis(draws.reshape(self.n_chains, self.n_draws, -1), -1, 0)
            is_monitored = parameter.monitor(draws.mean(axis=0)).ravel()
            yield ParameterChains(parameter.label_entries(coords), entries, is_monitored)
        yield from self.iter_extra_chains()

    @cached_property
    def convergence(self) -> Convergence:
        """R-hat, effective sample sizes and divergences."""
        convergence = assess_convergence(list(self.iter_parameter_chains()), self.stats, self.n_threads)
        table = convergence.table
        if (sampled := self.unscaled_diagnostics) is not None:
            table = pd.concat([sampled, table[~table.index.isin(sampled.index)]])
        return replace(convergence, table=table, is_imported=self.is_imported)

    @property
    @override
    def converged(self) -> bool:
        return self.convergence.converged

    @property
    @override
    def convergence_detail(self) -> str:
        return self.convergence.detail
