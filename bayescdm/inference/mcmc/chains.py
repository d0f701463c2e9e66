"""Runs chains in parallel until they converge."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import ClassVar, Self

import numpy as np

from bayescdm.arrays import Ints
from bayescdm.data.limits import require_memory
from bayescdm.errors import Option
from bayescdm.inference.mcmc.draws import Draws, Records, SamplerConfig
from bayescdm.progress import create_progress_bar
from bayescdm.spec.model import Model
from bayescdm.threads import map_threads

_INITIAL_DRAWS = 500  # per chain, at the first assessment
_MAX_STORED_DRAWS = 2_000  # per chain; a longer run is thinned
_DISCARDED_FRACTION = 0.1  # of a long run, as further warm-up
_CALL_SECONDS = 0.1  # a kernel cannot be interrupted, so this is the latency of Ctrl-C


class Chain(ABC):
    """One chain with its own random stream. Its draws do not depend on how its work is split into calls."""

    sampler: ClassVar[str]
    max_iterations: ClassVar[int]
    tune: int
    thin: int = 1  # the initial iterations per draw

    @abstractmethod
    def run_warm_up(self, n_iterations: int) -> None:
        """Advance without storing draws."""

    @abstractmethod
    def draw(self, n_draws: int, thin: int) -> Records:
        """Advance, and return parameters and sampler statistics with a leading axis of draws."""

    def adapt(self, draws: Draws) -> None:  # noqa: B027  (optional)
        """Adjust to all chains' ``draws`` before the run is extended. The posterior must stay invariant."""

    @classmethod
    def select_stored_profiles(cls, chains: Sequence[Self]) -> Ints | None:
        """After warm-up, select the profiles whose proportions all chains store. None means all."""
        return None


def run_chains(
    model: Model, create_chain: Callable[[np.random.Generator], Chain], config: SamplerConfig
) -> Draws:
    """Create a chain per random stream, warm up, and sample ``config.draws`` or until convergence."""
    chains = [create_chain(rng) for rng in np.random.default_rng(config.seed).spawn(config.chains)]
    first = chains[0]
    n_discarded, thin, length = (
        0,
        first.thin,
        first.thin * (config.draws or max(_INITIAL_DRAWS, config.min_draws)),
    )
    with closing(_ChainExecutor(config, first.tune + length)) as executor:
        executor.advance([chain.run_warm_up for chain in chains], first.tune, 1)
        stored_profiles = first.select_stored_profiles(chains)
        records = _stack_records(model, config, [[chain.draw(1, thin)] for chain in chains])
        require_memory(
            3 * sum(array.nbytes for array in records.values()) * (config.draws or _MAX_STORED_DRAWS),
            "Storing the draws",
            "Ask for fewer with ",
            Option("draws"),
            ", or leave out keep_mastery=True." if config.keep_mastery else ".",
        )
        while True:
            n_new = math.ceil((length - n_discarded) / thin) - records["probability"].shape[1]
            new = _stack_records(
                model,
                config,
                executor.advance([partial(chain.draw, thin=thin) for chain in chains], n_new, thin),
            )
            records = {name: np.concatenate([records[name], new[name]], axis=1) for name in records}
            draws = Draws.from_records(
                model,
                records,
                sampler=first.sampler,
                seed=config.seed,
                tune=first.tune + n_discarded,
                thin=thin,
                stored_profiles=stored_profiles,
                n_threads=config.n_threads,
            )
            convergence = draws.convergence
            if config.draws or length >= first.max_iterations or convergence.has_mixed:
                return draws
            next_length = min(convergence.compute_next_length(length), first.max_iterations)
            executor.extend(next_length - length, f"R-hat {convergence.r_hat:.3f}, ESS {convergence.ess:.0f}")
            length = next_length
            for chain in chains:
                chain.adapt(draws)
            stride = math.ceil((length - n_discarded) / thin / _MAX_STORED_DRAWS)
            n_dropped = max(0, int(_DISCARDED_FRACTION * length) - first.tune - n_discarded) // thin
            n_dropped += (draws.n_draws - n_dropped) % stride
            records = {name: array[:, n_dropped + stride - 1 :: stride] for name, array in records.items()}
            n_discarded, thin = n_discarded + n_dropped * thin, thin * stride


def _stack_records(model: Model, config: SamplerConfig, batches: list[list[Records]]) -> Records:
    """Combine each chain's successive records into arrays of (chain, draw, ...).

    Averages over the persons' priors are derived here, so that extending a run does not repeat them.
    """

    def combine_batches(chain: list[Records]) -> Records:
        records = {name: np.concatenate([batch[name] for batch in chain]) for name in chain[0]}
        return records | model.structural.derive_values(records)

    chains = map_threads(combine_batches, batches, config.cores)
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}


class _ChainExecutor:
    """Threads that advance chains in short calls, under one progress bar."""

    def __init__(self, config: SamplerConfig, n_iterations: int) -> None:
        self._n_chains = config.chains
        self._pool = ThreadPoolExecutor(config.n_threads)
        self._bar = create_progress_bar(config.chains * n_iterations, config.progressbar)
        self._is_stopped = False

    def close(self) -> None:
        """Stop every chain after its current call."""
        self._is_stopped = True
        self._pool.shutdown(cancel_futures=True)
        self._bar.close()

    def extend(self, n_iterations: int, status: str) -> None:
        """Reset the bar, since one with a growing total would move backward."""
        self._bar.set_description_str("Sampling longer", refresh=False)
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.reset(self._n_chains * n_iterations)

    def advance[Result](
        self, functions: Sequence[Callable[[int], Result]], n_units: int, unit_iterations: int
    ) -> list[list[Result]]:
        """Call each function on batch sizes that sum to ``n_units``, and return its results."""

        def run_batches(function: Callable[[int], Result]) -> list[Result]:
            results, n_done, size = [], 0, 1
            while n_done < n_units and not self._is_stopped:
                size, start_time = min(size, n_units - n_done), time.perf_counter()
                results.append(function(size))
                n_done += size
                self._bar.update(size * unit_iterations)
                size = max(
                    1, int(size * _CALL_SECONDS / max(time.perf_counter() - start_time, _CALL_SECONDS / 8))
                )
            return results

        return list(self._pool.map(run_batches, functions))
