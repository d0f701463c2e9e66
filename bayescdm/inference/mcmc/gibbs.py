"""Gibbs sampling for binary attributes, in one population or in subgroups that share their steps."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, cast, override

import numpy as np
from numba import typeof
from numpy.typing import NDArray

from bayescdm.arrays import Floats, Ints
from bayescdm.inference.mcmc.chains import Chain
from bayescdm.inference.mcmc.convergence import RHAT_ESS_JOB
from bayescdm.inference.mcmc.draws import Draws, Records, SamplerConfig
from bayescdm.inference.mcmc.gibbs_state import ChainState, GibbsInputs
from bayescdm.inference.mcmc.schedule import Move, Schedule, Scope, list_moves
from bayescdm.kernels.compilation import compile_kernels
from bayescdm.kernels.gibbs.sweep import EXTENDED, pack_context, run_sweeps
from bayescdm.kernels.jit import get_address
from bayescdm.spec.model import Model
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES


class GibbsChain(Chain):
    """Each chain starts from random rules, so that R-hat detects chains that do not mix over rules."""

    sampler = "gibbs"
    max_iterations = 200_000

    _extension: Any = ()  # the further record of `Scope.EXTENDED`
    _further_moves: ClassVar[tuple[Move, ...]] = ()  # outside the sweep; they are compiled together with it

    @staticmethod
    def create_inputs(model: Model) -> GibbsInputs:
        """Create what all chains share."""
        structure = cast(DirichletStructure, model.structural)
        intercept_cov = structure.priors.intercept_sd**2 * np.eye(len(structure.space.attributes))
        return GibbsInputs.from_subgroups(model, [structure], model.prior_index, intercept_cov)

    def __init__(
        self, model: Model, config: SamplerConfig, inputs: GibbsInputs, rng: np.random.Generator
    ) -> None:
        self._model, self._config, self._inputs, self._rng = model, config, inputs, rng
        self._structure = inputs.structures[0]
        self._schedule = Schedule.from_sample_size(model.data.n_rows)
        self._visit_counts = np.zeros(model.spec.space.n_profiles)
        is_truncated = model.spec.space.n_profiles > MAX_STORED_PROFILES
        self.thin = 8 if is_truncated else 1  # storing a draw costs several sweeps there
        # A run that continues until convergence discards more as it grows, so it can start with less.
        default_tune = 1_000 if is_truncated else 200 if config.draws else 50
        self.tune = default_tune if config.tune is None else config.tune
        self._state = self._create_state()
        self._set_moves(self._list_moves())

    def _create_state(self) -> ChainState:
        return ChainState(self._model, self._inputs, self._rng, {})

    def _list_moves(self) -> list[Move]:
        return list_moves(self._model, self._structure, self._schedule)

    def _set_moves(self, moves: Sequence[Move]) -> None:
        self._moves = self._tabulate_moves(moves)

    def _tabulate_moves(self, moves: Sequence[Move]) -> Ints:
        """Compile all that the run needs, and return the table that ``run_sweeps`` takes."""
        contexts, matrix = self._state.contexts, np.empty((0, 0), np.int64)
        arguments = (contexts[-1], self._extension), matrix, matrix, 0, matrix.ravel(), matrix, self._rng
        types = tuple(map(typeof, arguments))
        signatures = {
            scope: (types[0] if scope == Scope.EXTENDED else types[0][0], types[3], types[-1])
            for scope in Scope
        }
        jobs = dict.fromkeys((move.kernel, signatures[move.scope]) for move in (*moves, *self._further_moves))
        compile_kernels(
            [(run_sweeps, types), (pack_context, (types[0][0],)), *jobs, RHAT_ESS_JOB], self._config.cores
        )
        self._pack_contexts()
        indices = {
            Scope.SUBGROUP: range(len(contexts) - 1),
            Scope.SAMPLE: [len(contexts) - 1],
            Scope.EXTENDED: [EXTENDED],
        }
        rows = [
            (get_address(kernel, signatures[scope]), argument, period, index)
            for kernel, argument, period, scope in moves
            for index in indices[scope]
        ]
        return np.array(rows, np.int64)

    def _find_address(self, move: Move) -> int:
        return int(self._tabulate_moves([move])[0, 0])

    def _pack_contexts(self) -> None:
        self._packed = np.array(list(map(pack_context, self._state.contexts)))

    @override
    def run_warm_up(self, n_iterations: int) -> None:
        if len(self._visit_counts) <= MAX_STORED_PROFILES:
            self._run_sweeps(self._moves, n_iterations)
            return
        for _ in range(n_iterations):
            self._run_sweeps(self._moves, 1)
            self._visit_counts += self._state.profile_counts.sum(axis=0)

    @classmethod
    @override
    def select_stored_profiles(cls, chains: Sequence[Self]) -> Ints | None:
        counts = np.sum(
            [chain._visit_counts + chain._state.profile_counts.sum(axis=0) for chain in chains], axis=0
        )
        if len(counts) <= MAX_STORED_PROFILES:
            return None
        stored_profiles = np.sort(np.argsort(-counts, kind="stable")[:MAX_STORED_PROFILES])
        for chain in chains:
            chain._state.set_stored_profiles(stored_profiles)
            chain._pack_contexts()
        return stored_profiles

    @override
    def draw(self, n_draws: int, thin: int) -> Records:
        draws = self._run_sweeps(self._moves, n_draws * thin, n_draws)
        candidate_steps = [step for step, _ in self._model.measurement.candidates]
        indicators = 1.0 * (draws["rule_index"][:, candidate_steps] == np.arange(len(candidate_steps)))
        hyperparameters = {
            "intercept": draws["intercept"],
            "slope": draws["slope"],
            "concentration": np.exp(draws["log_concentration"]),
        }
        by_subgroup = {"proportions": draws["proportions"], "base_rate": draws["base_rate"]}
        return {
            "probability": draws["probability"],
            **self._name_parameters(
                by_subgroup | self._structure.select_hyperparameters(hyperparameters), draws
            ),
            **({"rule": indicators} if candidate_steps else {}),
        }

    def _name_parameters(self, by_subgroup: dict[str, Floats], draws: NDArray[Any]) -> dict[str, Floats]:
        """Convert the (draw, subgroup, ...) values, and any further fields, to the structure's parameters."""
        return {name: array[:, 0] for name, array in by_subgroup.items()}

    @override
    def adapt(self, draws: Draws) -> None:
        self._schedule = self._schedule.adapt(draws)
        self._set_moves(self._list_moves())

    def _run_sweeps(self, moves: Ints, n_sweeps: int, n_draws: int = 0) -> NDArray[Any]:
        current = self._state.current
        words = current[None].view(np.int64)
        draws = np.empty((n_draws, len(words)), np.int64)
        run_sweeps(
            (self._state.contexts[-1], self._extension),
            self._packed,
            moves,
            n_sweeps,
            words,
            draws,
            self._rng,
        )
        return draws.view(current.dtype)[:, 0]


class SubgroupChain(GibbsChain):
    """The chain of a `ConditionalProfiles` that has only subgroups."""

    @staticmethod
    @override
    def create_inputs(model: Model) -> GibbsInputs:
        structure = cast(ConditionalProfiles, model.structural)
        subgroup = structure.require_rows().subgroup[model.prior_index]
        return GibbsInputs.from_subgroups(
            model, structure.dirichlet_copies, subgroup, structure.intercept_cov
        )

    @override
    def _name_parameters(self, by_subgroup: dict[str, Floats], draws: NDArray[Any]) -> dict[str, Floats]:
        return {f"subgroup_{name}": array for name, array in by_subgroup.items()}
