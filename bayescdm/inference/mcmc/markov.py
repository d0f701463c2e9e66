"""Gibbs sampling for binary attributes over several occasions."""

from functools import partial
from typing import Any, cast, override

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from bayescdm.arrays import Floats
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.mcmc.gibbs import GibbsChain
from bayescdm.inference.mcmc.gibbs_state import ChainState, GibbsInputs
from bayescdm.inference.mcmc.schedule import COUNT_OUTCOMES, Move, Scope, list_rule_moves, list_step_moves
from bayescdm.kernels.gibbs.leapfrog import create_trajectory
from bayescdm.kernels.markov import moves
from bayescdm.kernels.markov.complete_data import TransitionCounts, add_information
from bayescdm.kernels.markov.moves import TransitionSampler
from bayescdm.kernels.markov.operators import Transitions
from bayescdm.spec.model import Model
from bayescdm.spec.paths import create_paths, get_chain
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.markov import MarkovStructure
from bayescdm.spec.structural.markov_prior import PERSISTENCE_MEAN, PERSISTENCE_SD

_DEFAULT_TUNE = 150
_WINDOW_ENDS = (0.15, 0.65)  # fractions of the warm-up at which the basis is updated
_INFORMATION_PERIOD = 15  # sweeps
_LOG_ZERO = -1000.0  # its exponential is 0, and so is its product with a count of 0
_INITIAL_SPREAD = 0.3  # of the prior's

_extend = partial(Move, scope=Scope.EXTENDED)
_DENSITY = _extend(moves.evaluate_transition_density)


def _tabulate_priors(structure: MarkovStructure) -> tuple[Floats, Floats]:
    """Return the (T, D) prior means of the log parameters, and (T, F, D) roots of their covariances.

    A fixed parameter has a column of zeros, and an occasion with fewer than F free ones has rows of zeros.
    """
    size, n_coefficients = len(structure.space.attributes), len(structure.covariates.terms)
    means, roots = [], []
    for t, is_possible in enumerate(structure.is_possible):
        prior, has_persistence = structure.weight_priors[t > 0], structure.has_persistence and t > 0
        is_free = is_possible & (np.arange(is_possible.shape[1]) < structure.codes[-1])
        log_weights = np.where(is_possible, 0, _LOG_ZERO)
        log_weights[is_free] = prior.mean
        log_loss = -PERSISTENCE_MEAN * has_persistence if structure.has_forgetting else _LOG_ZERO
        means.append(np.r_[log_weights.ravel(), np.full(size, log_loss), np.zeros(n_coefficients * size)])
        weight_root = np.zeros((len(prior.cov), is_free.size))
        weight_root[:, is_free.ravel()] = np.linalg.cholesky(prior.cov).T
        roots.append(
            linalg.block_diag(
                weight_root,
                PERSISTENCE_SD * np.eye(size * has_persistence, size),
                structure.priors.coefficient_sd * np.eye(n_coefficients * size),
            )
        )
    n_free = max(map(len, roots))
    return np.array(means), np.array([np.pad(root, ((0, n_free - len(root)), (0, 0))) for root in roots])


class MarkovChain(GibbsChain):
    """Each sweep draws whole paths, then each occasion's parameters by HMC, and then the steps."""

    _extension: TransitionSampler
    _further_moves = (_DENSITY,)

    @staticmethod
    @override
    def create_inputs(model: Model) -> GibbsInputs:
        """To the moves of the steps, the rows are one population."""
        pooled = cast(DirichletStructure, model.structural.marginalize())
        return GibbsInputs.from_subgroups(
            model, [pooled], np.zeros_like(model.prior_index), np.eye(len(model.q.attributes))
        )

    def __init__(
        self, model: Model, config: SamplerConfig, inputs: GibbsInputs, rng: np.random.Generator
    ) -> None:
        self._markov, self._n_warm_up = get_chain(model), 0
        super().__init__(model, config, inputs, rng)
        self.tune = _DEFAULT_TUNE if config.tune is None else config.tune
        self._window_ends = {int(fraction * self.tune) for fraction in _WINDOW_ENDS}
        self._warm_up_moves = self._tabulate_moves(self._list_moves(is_adapting=True))
        self._extension.trajectories.density_address[:] = self._find_address(_DENSITY)
        self._run_sweeps(self._tabulate_moves([_extend(moves.update_paths)]), 1)
        self._information, self._n_summed = np.zeros(()), 0
        self._update_basis()

    @override
    def _create_state(self) -> ChainState:
        structure, paths = self._markov, create_paths(self._model)
        prior_mean, basis = _tabulate_priors(structure)
        state = ChainState(self._model, self._inputs, self._rng, {"log_parameters": prior_mean.shape})
        position = self._rng.normal(0, _INITIAL_SPREAD, basis.shape[:2])
        state.current["log_parameters"] = prior_mean + np.vecmat(position, basis)
        rows, n_occasions = structure.require_persons().panel.row_index, len(prior_mean)
        self._extension = TransitionSampler(
            paths=paths,
            row_index=np.where(rows < 0, -1, np.argsort(self._inputs.person_order)[rows]),
            n_occasions=n_occasions - (rows[:, ::-1] >= 0).argmax(axis=1),
            profile_index=np.searchsorted(structure.codes, np.arange(len(structure.indicators))),
            counts=TransitionCounts(
                np.zeros((n_occasions, len(paths.terms), len(structure.indicators))),
                np.zeros_like(prior_mean),
            ),
            transitions=self._split_parameters(np.zeros_like(prior_mean)),
            log_parameters=state.current["log_parameters"],
            prior_mean=prior_mean,
            n_free=basis.any(axis=2).sum(axis=1),
            basis=basis,
            prior_precision=np.ones_like(position),
            trajectories=create_trajectory(position),
            work=np.zeros((2, prior_mean.shape[1])),
        )
        return state

    def _split_parameters(self, log_parameters: Floats) -> Transitions:
        """Convert (..., T, D) log parameters."""
        shape, size = self._markov.is_possible.shape[1:], len(self._markov.space.attributes)
        weights, loss_odds, coefficient = np.split(log_parameters, np.cumsum([np.prod(shape), size]), axis=-1)
        return Transitions(
            np.exp(weights).reshape(*weights.shape[:-1], *shape),
            np.exp(loss_odds),
            coefficient.reshape(*weights.shape[:-1], coefficient.shape[-1] // size, size).copy(),
        )

    @override
    def _list_moves(self, is_adapting: bool = False) -> list[Move]:
        return [
            _extend(moves.update_paths),
            _extend(moves.update_transitions, int(is_adapting)),
            COUNT_OUTCOMES,
            *list_rule_moves(self._model, self._schedule, [], []),
            *list_step_moves(self._model.measurement),
        ]

    @override
    def run_warm_up(self, n_iterations: int) -> None:
        for _ in range(n_iterations):
            self._run_sweeps(self._warm_up_moves, 1)
            self._n_warm_up += 1
            if self._n_warm_up in self._window_ends:
                self._update_basis()
            elif self._n_warm_up % _INFORMATION_PERIOD == 0 and self._n_warm_up < max(self._window_ends):
                self._add_information()

    def _add_information(self) -> None:
        sampler = self._extension
        if not self._n_summed:
            self._information = np.zeros((*sampler.prior_mean.shape, sampler.prior_mean.shape[1]))
        add_information(
            sampler.counts,
            sampler.paths.terms,
            sampler.log_parameters,
            sampler.transitions,
            self._information,
        )
        self._n_summed += 1

    def _update_basis(self) -> None:
        """Diagonalize both the prior and the mean information, and keep the current parameters."""
        self._add_information()
        sampler = self._extension
        for t, size in enumerate(sampler.n_free):
            basis, precision = sampler.basis[t, :size], sampler.prior_precision[t, :size]
            position = sampler.trajectories.position[t, :size]
            root, whitened = basis / np.sqrt(precision)[:, None], position * np.sqrt(precision)
            information, axes = np.linalg.eigh(root @ self._information[t] @ root.T / self._n_summed)
            precision[:] = 1 / (1 + np.maximum(information, 0))
            basis[:] = np.sqrt(precision)[:, None] * (axes.T @ root)
            position[:] = whitened @ axes / np.sqrt(precision)
        sampler.trajectories.n_adaptations[:] = self._n_summed = 0

    @override
    def _name_parameters(self, by_subgroup: dict[str, Floats], draws: NDArray[Any]) -> dict[str, Floats]:
        return self._markov.name_parameters(self._split_parameters(draws["log_parameters"]))
