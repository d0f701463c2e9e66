"""Gibbs sampling for binary attributes with covariates or clusters."""

from functools import partial
from typing import Any, cast, override

import numpy as np
from numpy.typing import NDArray

from bayescdm.arrays import Floats
from bayescdm.data.limits import require_memory
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.mcmc.gibbs import SubgroupChain
from bayescdm.inference.mcmc.gibbs_state import ChainState, GibbsInputs
from bayescdm.inference.mcmc.schedule import COUNT_OUTCOMES, Move, Scope, list_rule_moves, list_step_moves
from bayescdm.kernels.arrays import allocate_aligned
from bayescdm.kernels.gibbs import effect_moves, effects, hyperparameters, proportions, regression
from bayescdm.kernels.gibbs.clusters import reflect_vectors
from bayescdm.kernels.gibbs.leapfrog import create_trajectory
from bayescdm.kernels.gibbs.regression import (
    ClusterState,
    EffectPriors,
    EffectSampler,
    Preconditioner,
    Regression,
    Subgroups,
)
from bayescdm.kernels.hmc.cluster_factor import constrain_cluster_factor
from bayescdm.kernels.likelihood.tilting import TiltParameters
from bayescdm.kernels.simd.blocks import BLOCK_WIDTH
from bayescdm.spec.model import Model
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles

_DEFAULT_TUNE = 150
_WINDOW_ENDS = (0.04, 0.1, 0.2, 0.4, 0.7)  # fractions of the warm-up at which the preconditioner is updated
_CURVATURE_PERIOD = 8  # sweeps
_MAX_FREE_PROPORTIONS = 256  # of all subgroups; with more, HMC moves only the base rates
_MIN_CLUSTER_CURVATURE = 1e-3
_INITIAL_SD = 0.3
_SWEEP_COST = 100  # multiplications per person and profile, about

_extend = partial(Move, scope=Scope.EXTENDED)
_TABULATE_LIKELIHOODS = _extend(regression.tabulate_likelihoods)
_DENSITY, _ADD_CURVATURE = _extend(effects.evaluate_density), _extend(effect_moves.add_curvature)
_FACTORIZE = _extend(effect_moves.update_preconditioner)


class RegressionChain(SubgroupChain):
    """Each sweep updates the class priors by HMC given the steps, and then draws profiles and steps."""

    _extension: tuple[Regression, EffectSampler]
    _further_moves = (_DENSITY, _ADD_CURVATURE, _FACTORIZE)

    def __init__(
        self, model: Model, config: SamplerConfig, inputs: GibbsInputs, rng: np.random.Generator
    ) -> None:
        self._conditional, self._n_warm_up = cast(ConditionalProfiles, model.structural), 0
        super().__init__(model, config, inputs, rng)
        self.tune = _DEFAULT_TUNE if config.tune is None else config.tune
        self._window_ends = {int(fraction * self.tune) for fraction in _WINDOW_ENDS}
        self._warm_up_moves = self._tabulate_moves(self._list_moves(is_adapting=True))
        self._curvature_moves = self._tabulate_moves([_TABULATE_LIKELIHOODS, _ADD_CURVATURE])
        self._factorization_moves = self._tabulate_moves([_FACTORIZE])
        self._extension[1].trajectory.density_address[:] = self._find_address(_DENSITY)
        # The first sweeps fit the steps to the initial class priors, so that the curvature is meaningful.
        initial = [
            _TABULATE_LIKELIHOODS,
            _extend(regression.draw_tilted_profiles, 0),
            *self._list_step_moves(),
        ]
        self._run_sweeps(self._tabulate_moves(initial), _CURVATURE_PERIOD)
        self._n_curvatures = 0
        self._update_preconditioner()

    @property
    def _moves_all_proportions(self) -> bool:
        """Whether HMC suffices for a Dirichlet. Under a sparse one, log proportions have too long a tail."""
        structure = self._structure
        is_small = len(self._inputs.structures) * structure.space.n_profiles <= _MAX_FREE_PROPORTIONS
        return is_small and not structure.has_intercepts and structure.priors.proportions >= 1

    @override
    def _create_state(self) -> ChainState:
        structure, predictors = self._structure, self._conditional.predictors
        (n_profiles, size), n_persons = structure.space.profiles.shape, self._model.data.n_rows
        n_clusters = len(predictors.cluster.levels) if predictors.cluster else 0
        require_memory(
            8 * n_persons * n_profiles * self._config.chains,
            "Storing each chain's likelihoods",
            "Use fewer chains.",
        )
        shapes: dict[str, tuple[int, ...]] = {
            "coefficient": (len(predictors.terms), size),
            "cluster_effect": (n_clusters, size),
            "cluster_vector": (size * (size + 1) // 2 * bool(n_clusters),),
        }
        has_exposure = structure.has_dirichlet and not self._moves_all_proportions
        state = ChainState(self._model, self._inputs, self._rng, shapes, has_exposure)
        state.current["proportions"] = state.alpha / state.alpha.sum(axis=1, keepdims=True)
        for name, shape in shapes.items():
            state.current[name] = self._rng.normal(0, _INITIAL_SD, shape)
        state.current["cluster_vector"][:size] += np.log(structure.priors.cluster_sd / 2)
        regression = self._create_regression(state)
        self._extension = regression, self._create_sampler(state.current, regression.parameters)
        return state

    def _create_regression(self, state: ChainState) -> Regression:
        rows = self._model.prior_index[self._inputs.person_order]
        persons, current = self._conditional.require_rows().select_rows(rows), state.current
        design = self._conditional.create_design(
            persons._replace(weights=np.ones(len(rows))), persons.subgroup
        )
        n_blocks, n_profiles = len(design.weights), self._structure.space.n_profiles
        hyperparameters = current["intercept"], current["slope"], current["log_concentration"]
        return Regression(
            design,
            allocate_aligned(n_blocks * n_profiles, BLOCK_WIDTH).reshape(n_blocks, n_profiles, BLOCK_WIDTH),
            TiltParameters(current["proportions"], current["coefficient"], current["cluster_effect"]),
            Subgroups(*hyperparameters, state.alpha, state.profile_counts, state.exposure),
        )

    def _create_sampler(self, current: NDArray[Any], parameters: TiltParameters) -> EffectSampler:
        structure, profiles = self._structure, self._structure.space.profiles
        basis = np.eye(len(profiles))[1:] if self._moves_all_proportions else profiles.T
        if structure.has_dirichlet:
            by_subgroup = [np.zeros((len(parameters.proportions), len(basis)))]
        else:
            by_subgroup = [
                current["intercept"],
                *([np.log(current["slope"])] if structure.has_ability else []),
            ]
        cluster_effects, n_clusters = parameters.cluster_effect.T.flatten(), len(parameters.cluster_effect)
        reflect_vectors(cluster_effects, profiles.shape[1])
        position = np.concatenate(
            [parameters.coefficient.ravel(), np.column_stack(by_subgroup).ravel(), cluster_effects]
        )
        n_shared, size = len(position) - len(cluster_effects), profiles.shape[1] * bool(n_clusters)
        shapes = (n_shared, len(position)), (size, size, n_clusters)
        return EffectSampler(
            priors=EffectPriors(
                structure.priors.coefficient_sd,
                structure.priors.cluster_sd,
                self._inputs.intercept_precision,
                np.array(basis, np.float64, order="C"),
                np.array(self._conditional.copy_sizes) / 2,
            ),
            preconditioner=Preconditioner(*map(np.zeros, shapes * 2)),
            trajectory=create_trajectory(position),
            proposal=TiltParameters(*map(np.copy, parameters)),
            clusters=ClusterState(current["cluster_vector"], np.zeros((size, size)), cluster_effects),
            curvature=np.zeros((n_shared + size, len(position))),
        )

    def _list_cluster_moves(self, is_adapting: bool) -> list[Move]:
        """List the update of the covariance. Its period keeps the factorization cheaper than the sweeps."""
        if not self._conditional.predictors.cluster:
            return []
        shared = self._extension[1].preconditioner.shared
        sweep_cost = _SWEEP_COST * self._extension[0].likelihood.size
        period = 1 + len(shared) * shared.size // sweep_cost
        return [
            _extend(effect_moves.update_cluster_covariance, int(is_adapting), period),
            _FACTORIZE._replace(period=period),
        ]

    def _list_step_moves(self) -> list[Move]:
        return [COUNT_OUTCOMES, *list_step_moves(self._model.measurement)]

    @override
    def _list_moves(self, is_adapting: bool = False) -> list[Move]:
        structure, has_exposure = self._structure, self._state.exposure.size > 0
        before_rules = [_TABULATE_LIKELIHOODS, _extend(regression.store_tilted_responsibilities)]
        moves = [
            *list_rule_moves(self._model, self._schedule, before_rules, []),
            _TABULATE_LIKELIHOODS,
            *self._list_cluster_moves(is_adapting),
            _extend(effect_moves.update_effects, int(is_adapting)),
            _extend(regression.draw_tilted_profiles, int(has_exposure)),
        ]
        if has_exposure:
            moves += [_extend(regression.update_tilted_urn)]
            if structure.has_intercepts:
                n_attributes = len(structure.space.attributes)
                moves += [
                    Move(hyperparameters.update_hyperparameters, n_attributes),
                    Move(proportions.update_alpha),
                ]
            moves += [Move(proportions.draw_stored_proportions)]
        return moves + self._list_step_moves()

    @override
    def run_warm_up(self, n_iterations: int) -> None:
        for _ in range(n_iterations):
            self._run_sweeps(self._warm_up_moves, 1)
            self._n_warm_up += 1
            if self._n_warm_up in self._window_ends:
                self._update_preconditioner()
            elif self._n_warm_up % _CURVATURE_PERIOD == 0 and self._n_warm_up < max(self._window_ends):
                self._add_curvature()

    def _add_curvature(self) -> None:
        self._run_sweeps(self._curvature_moves, 1)
        self._n_curvatures += 1

    def _update_preconditioner(self) -> None:
        self._add_curvature()
        sampler = self._extension[1]
        shared, by_cluster = sampler.preconditioner[:2]
        curvature, n_shared = np.nan_to_num(sampler.curvature / self._n_curvatures), len(shared)
        shared[:] = curvature[:n_shared]
        shared[:, :n_shared] = _make_positive_definite(shared[:, :n_shared], effect_moves.MIN_CURVATURE)
        blocks = curvature[n_shared:, n_shared:].reshape(by_cluster.shape)
        by_cluster[:] = _make_positive_definite(blocks.T, _MIN_CLUSTER_CURVATURE).T
        self._run_sweeps(self._factorization_moves, 1)
        sampler.curvature[:] = sampler.trajectory.n_adaptations[:] = self._n_curvatures = 0

    @override
    def _name_parameters(self, by_subgroup: dict[str, Floats], draws: NDArray[Any]) -> dict[str, Floats]:
        conditional, size = self._conditional, len(self._structure.space.attributes)
        values = {
            conditional.copy_prefix + name: array if conditional.copy_dims else array[:, 0]
            for name, array in by_subgroup.items()
            if name != "base_rate"
        }
        if conditional.predictors.covariates:
            values["coefficient"] = draws["coefficient"]
        if conditional.predictors.cluster:
            factors = np.array([constrain_cluster_factor(vector, size) for vector in draws["cluster_vector"]])
            sd = np.linalg.norm(factors, axis=2)
            corr = factors @ factors.mT / sd[..., None] / sd[:, None]
            corr[:, np.eye(size, dtype=bool)] = 1
            values |= {"cluster_sd": sd, "cluster_corr": corr, "cluster_effect": draws["cluster_effect"]}
        return values


def _make_positive_definite(matrices: Floats, min_eigenvalue: float) -> Floats:
    """Drop the signs of the eigenvalues, since a Hessian away from a mode can be indefinite."""
    eigenvalues, axes = np.linalg.eigh((matrices + matrices.mT) / 2)
    return np.asarray(axes * np.maximum(np.abs(eigenvalues), min_eigenvalue)[..., None, :] @ axes.mT)
