"""NUTS on the PyMC model, by nutpie."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np
import nutpie
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bayescdm.data.limits import require_at_most, require_memory
from bayescdm.errors import Option
from bayescdm.inference.mcmc.draws import NUTPIE_STATS, Draws, SamplerConfig
from bayescdm.inference.pymc.compiled import (
    STORED_VECTOR,
    CompiledModel,
    compile_model,
    estimate_preconditioner,
)
from bayescdm.progress import create_progress_bar
from bayescdm.spec.model import Model
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES
from bayescdm.validation import require_count

DEFAULT_TUNE = 300
INITIAL_DRAWS = 500  # per chain, at the first assessment
MAX_DRAWS = 8000  # per chain

_MAX_PRECONDITIONED = 1500  # parameters; a dense preconditioner costs their square at every gradient
_MAX_SMALL_MODEL = 100  # parameters; once preconditioned, so few need only a short tuning of their scales
_SMALL_MODEL_TUNE = 150
_POLL_SECONDS = 0.02
_N_COPIES = 4  # of the draws: nutpie's, a snapshot, the snapshot as arrays, and the chains stacked


def sample_nuts(model: Model, config: SamplerConfig) -> Draws:
    """Sample by NUTS. Without ``config.draws``, continue until the chains mix or have ``MAX_DRAWS`` each."""
    tune, max_draws = DEFAULT_TUNE if config.tune is None else config.tune, config.draws or MAX_DRAWS
    require_count("tune", tune, 1)  # nutpie requires it
    parameters = [parameter for parameter in model.spec.parameters.values() if not parameter.is_derived]
    parameters += model.structural.person_parameters if config.keep_mastery else ()
    sizes = {dim: len(labels) for dim, labels in model.spec.coords.items()} | {"person": model.data.n_rows}
    shapes = {parameter.name: [sizes[dim] for dim in parameter.dims] for parameter in parameters}
    n_stored = sum(map(math.prod, shapes.values()))
    _require_capacity(sizes.get("profile", 0), n_stored, config, config.chains * (tune + max_draws))
    settings: dict[str, Any] = {"tune": tune, "draws": max_draws}
    pilot_seed, *seeds = np.random.SeedSequence(config.seed).generate_state(1 + config.chains).tolist()
    length = config.draws or INITIAL_DRAWS
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))
        bar = stack.enter_context(
            create_progress_bar(config.chains * (tune + length), config.progressbar, "Compiling")
        )
        compiled = compile_model(model, tuple(shapes), n_stored)
        if not model.structural.person_parameters and len(compiled.support_point) <= _MAX_PRECONDITIONED:
            compiled = _fit_preconditioner(compiled, pilot_seed)
            if len(compiled.support_point) > _MAX_SMALL_MODEL:
                # Scales estimated from gradients too would be too narrow for probabilities near a bound.
                settings["adaptation"] = "draw_diag"
            elif config.tune is None:
                tune = settings["tune"] = _SMALL_MODEL_TUNE
        bar.set_description_str("Sampling")
        chains = [stack.enter_context(closing(_Chain(compiled, seed, settings))) for seed in seeds]
        while True:
            _advance_chains(chains, tune + length, config.n_threads, bar)
            traces = [chain.get_trace() for chain in chains]
            records = _split_variables(_stack_draws(traces, "posterior", STORED_VECTOR, length), shapes)
            records |= {
                name: _stack_draws(traces, "sample_stats", key, length) for name, key in NUTPIE_STATS.items()
            }
            draws = Draws.from_records(model, records, sampler="nuts", seed=config.seed, tune=tune)
            if length == max_draws or (convergence := draws.convergence).has_mixed:
                return draws
            bar.set_postfix_str(f"R-hat {convergence.r_hat:.3f}, ESS {convergence.ess:,.0f}")
            length = min(convergence.compute_next_length(length), max_draws)


def _require_capacity(n_profiles: int, n_stored: int, config: SamplerConfig, n_draws: int) -> None:
    remedy = (
        "Use ",
        Option("sampler", "gibbs"),
        " or the mode, or remove profiles with ",
        Option("hierarchy"),
        ".",
    )
    require_at_most(n_profiles, MAX_STORED_PROFILES, "profiles for NUTS to sum over", *remedy)
    alternative = ", or leave out keep_mastery=True." if config.keep_mastery else "."
    require_memory(
        8 * _N_COPIES * n_stored * n_draws,
        f"Storing up to {n_draws:,} draws",
        "Ask for fewer with ",
        Option("draws"),
        alternative,
    )


def _fit_preconditioner(compiled: CompiledModel, seed: int) -> CompiledModel:
    """Apply a dense preconditioner, estimated from the curvature along a short pilot chain.

    nutpie's low-rank adaptation does that too, but at 170 parameters it costs more than the sampling.
    """
    settings = {"tune": 100, "draws": 24, "maxdepth": 6, "store_unconstrained": True}
    with closing(_Chain(compiled, seed, settings)) as pilot, create_progress_bar(0, enabled=False) as bar:
        _advance_chains([pilot], settings["tune"] + settings["draws"], 1, bar)
        points = pilot.get_trace()["sample_stats"]["unconstrained_draw"].values[0, ::4]
    return replace(compiled, preconditioner=estimate_preconditioner(compiled, points))


def _stack_draws(traces: list[Any], group: str, name: str, length: int) -> NDArray[Any]:
    return np.stack([trace[group][name].values[0, :length] for trace in traces])


def _split_variables(stored: NDArray[Any], shapes: dict[str, list[int]]) -> dict[str, NDArray[Any]]:
    """Split the last axis of (chain, draw, entry) values into variables of these ``shapes``."""
    parts = np.split(stored, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=2)
    return {
        name: part.reshape(*stored.shape[:2], *shapes[name]) for name, part in zip(shapes, parts, strict=True)
    }


class _Chain:
    """A separate nutpie sampler, which can be paused. One sampler would run its chains in sequence.

    Its draws are truncated at fixed lengths, so they do not depend on when it was paused.
    """

    def __init__(self, compiled: CompiledModel, seed: int, settings: dict[str, Any]) -> None:
        self._compiled, self._seed, self._settings = compiled, seed, settings
        self._sampler: Any = None
        self._final_trace: Any = None
        self._is_running = False
        self._n_finished = [0]  # written by nutpie's thread, which must hold no reference to this chain

    @property
    def n_iterations(self) -> int:
        if self._is_running and self._is_finished():
            self._n_finished[0] = self._settings["tune"] + self._settings["draws"]
        return self._n_finished[0]

    def set_running(self, is_running: bool) -> None:
        if is_running and self._sampler is None:
            self._sampler = self._start_sampler()
        elif is_running != self._is_running and not self._is_finished():
            (self._sampler.resume if is_running else self._sampler.pause)()
        self._is_running = is_running

    def get_trace(self) -> Any:
        """Return the draws so far, after tuning, and their statistics."""
        if self._final_trace is None and self._is_finished():
            self._final_trace = self._sampler.wait()  # nutpie returns this only once
        return self._sampler.inspect() if self._final_trace is None else self._final_trace

    def close(self) -> None:
        if self._sampler is not None and not self._is_finished():
            self._sampler.cancel()
        self._is_running = False

    def _is_finished(self) -> bool:
        """Return whether the chain has ended, and re-raise any error that stopped it."""
        try:
            return self._final_trace is not None or bool(self._sampler.is_finished)
        except TimeoutError:  # nutpie's signal that it is still running
            return False

    def _start_sampler(self) -> Any:
        n_finished = self._n_finished

        def record_progress(progress: Sequence[Any]) -> None:
            n_finished[0] = progress[0].finished_draws

        return nutpie.sample(
            self._compiled.create_nutpie_model(),
            chains=1,
            cores=1,
            seed=self._seed,
            blocking=False,
            save_warmup=False,
            progress_bar=False,
            progress_callback=record_progress,
            progress_rate=round(1000 * _POLL_SECONDS),
            **self._settings,
        )


def _advance_chains(chains: list[_Chain], n_iterations: int, n_threads: int, bar: Any) -> None:
    """Run every chain to ``n_iterations``. Polling in Python keeps Ctrl-C responsive."""
    bar.total = len(chains) * n_iterations
    while True:
        active = [chain for chain in chains if chain.n_iterations < n_iterations][:n_threads]
        for chain in chains:
            chain.set_running(chain in active)
        bar.update(sum(min(chain.n_iterations, n_iterations) for chain in chains) - bar.n)
        if not active:
            return
        time.sleep(_POLL_SECONDS)
