"""Convergence diagnostics, and the run length that they require."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numba import float64, int64
from scipy import special

from bayescdm.arrays import Bools, Floats
from bayescdm.kernels.diagnostics import rhat_ess
from bayescdm.threads import map_threads

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENCE_RATE = 0.01

_MULTIMODAL_RHAT = 1.1  # above this, the chains probably occupy different modes
_LONG_RUN = 2000  # iterations per chain, beyond which an assessment costs little by comparison
_BLOCK_SIZE = 16  # parameters sorted at a time

RHAT_ESS_JOB = (rhat_ess.compute_rhat_ess, (float64[:, ::1], int64[:, ::1], float64[::1], int64))


class ParameterChains(NamedTuple):
    """The E scalar entries of one parameter."""

    labels: list[str]
    draws: Floats  # (E, chain, draw)
    is_monitored: Bools


@dataclass(frozen=True, eq=False)
class Convergence:
    """``table`` has, by entry, ``r_hat``, ``ess_bulk``, ``ess_tail``, ``is_monitored`` and ``passed``."""

    table: pd.DataFrame
    n_divergences: int
    n_at_max_depth: int
    n_chains: int
    n_draws: int  # in all chains
    is_imported: bool = False  # from ``pm.sample``, which does not continue until convergence

    @property
    def monitored(self) -> pd.DataFrame:
        """The rows on which convergence is assessed."""
        return self.table[self.table["is_monitored"]]

    @property
    def r_hat(self) -> float:
        """The largest R-hat."""
        return float(self.monitored["r_hat"].max(skipna=False))

    @property
    def ess(self) -> float:
        """The smallest bulk or tail effective sample size."""
        return float(self.monitored[["ess_bulk", "ess_tail"]].to_numpy().min())

    @property
    def has_mixed(self) -> bool:
        """Whether every monitored entry meets the limits on R-hat and effective sample size."""
        return bool(self.monitored["passed"].all())

    @property
    def converged(self) -> bool:
        """Whether several chains have mixed, with few divergences."""
        return (
            self.has_mixed and self.n_chains > 1 and self.n_divergences <= MAX_DIVERGENCE_RATE * self.n_draws
        )

    @property
    def _run_length_factors(self) -> Floats:
        """The factor by which each entry requires a longer run: ESS grows, and R-hat - 1 shrinks."""
        table = self.monitored
        ess = np.minimum(table["ess_bulk"], table["ess_tail"])
        return np.nan_to_num(np.maximum(MIN_ESS / ess, (table["r_hat"] - 1) / (MAX_RHAT - 1)), nan=1e9)

    def select_worst(self, count: int) -> pd.DataFrame:
        """Return the monitored entries that are furthest from the limits."""
        return self.monitored.iloc[np.argsort(-self._run_length_factors, kind="stable")[:count]]

    def compute_next_length(self, length: int) -> int:
        """Compute the chain length at which to assess again. A long run grows in smaller steps."""
        bounds = (1.3, 2) if length < _LONG_RUN else (1.15, 1.5)
        return math.ceil(length * np.clip(1.1 * self._run_length_factors.max(), *bounds))

    @property
    def detail(self) -> str:
        """The worst diagnostics and, if they fail, the likely cause and the remedy."""
        sentences = [
            f"R-hat is at most {self.r_hat:.3f} and the effective sample size is at least {self.ess:,.0f}."
        ]
        if n_failed := (~self.monitored["passed"]).sum():
            sentences += [
                f"Of {len(self.monitored)} parameters, {n_failed} miss R-hat <= {MAX_RHAT} or ESS >= "
                f"{MIN_ESS}; the worst: {', '.join(self.select_worst(min(n_failed, 4)).index)}.",
                self._describe_cause(),
            ]
        if self.n_chains == 1:
            sentences.append("One chain cannot show convergence: run at least two.")
        if self.n_divergences:
            sentences.append(f"{self.n_divergences} of {self.n_draws:,} transitions diverged.")
        if self.n_divergences > MAX_DIVERGENCE_RATE * self.n_draws:
            option = "target_accept" if self.is_imported else "tune"
            sentences.append(
                f"So many can bias the results: try a larger {option}=, stronger priors or another sampler."
            )
        if self.n_at_max_depth:
            sentences.append(
                f"{self.n_at_max_depth} transitions hit the maximum tree depth, which slows mixing."
            )
        return " ".join(sentences)

    def _describe_cause(self) -> str:
        if self.n_draws < 2 * MIN_ESS:
            remedy = (
                "sample more draws" if self.is_imported else "leave out draws= to sample until it converges"
            )
            return f"The run is too short: {remedy}."
        if self.r_hat > _MULTIMODAL_RHAT:
            return (
                "The chains disagree, so they may sit in different modes. The model's check() finds the "
                "usual causes: reverse-keyed items, and attributes that are never measured alone. If you "
                "passed monotone=False, leave it out. Otherwise try a simpler rule or stronger priors."
            )
        draws = "larger" if self.is_imported else "left out or larger"
        return (
            "The chains agree but move slowly, as they do for a weakly identified parameter. "
            f"Sample for longer, with draws= {draws}, or try a simpler rule or stronger priors."
        )


def compute_rhat_ess(draws: Floats, cores: int = 1) -> Floats:
    """Compute the (E, 3) R-hat, bulk ESS and tail ESS of (E, chain, draw) values."""
    n_chains, n_draws = draws.shape[1:]
    halves = np.r_[: n_draws // 2, (n_draws + 1) // 2 : n_draws]  # of equal length
    size = n_chains * len(halves)
    normal_scores = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))

    def compute_block(start: int) -> Floats:
        block = np.ascontiguousarray(draws[start : start + _BLOCK_SIZE, :, halves]).reshape(-1, size)
        return rhat_ess.compute_rhat_ess(block, block.argsort(axis=1), normal_scores, 2 * n_chains)

    return np.concatenate(map_threads(compute_block, range(0, len(draws), _BLOCK_SIZE), cores))


def assess_convergence(
    parameters: Sequence[ParameterChains], stats: Mapping[str, Any], cores: int
) -> Convergence:
    """Compute the diagnostics of every entry, and count the sampler's failures in ``stats``."""
    table = pd.concat(
        pd.DataFrame(compute_rhat_ess(draws, cores), labels, ["r_hat", "ess_bulk", "ess_tail"]).assign(
            is_monitored=is_monitored
        )
        for labels, draws, is_monitored in parameters
    ).rename_axis("parameter")
    table["passed"] = (table["r_hat"] <= MAX_RHAT) & (table[["ess_bulk", "ess_tail"]] >= MIN_ESS).all(axis=1)
    n_divergences, n_at_max_depth = (
        int(np.sum(stats.get(name, 0))) for name in ("diverging", "reached_max_treedepth")
    )
    _, n_chains, n_draws = parameters[0].draws.shape
    return Convergence(table, n_divergences, n_at_max_depth, n_chains, n_chains * n_draws)
