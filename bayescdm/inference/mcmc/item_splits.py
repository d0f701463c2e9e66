"""Gibbs sampling with an indicator for each item: whether its parameters differ by subgroup."""

from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import groupby
from typing import Any, override

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayescdm.arrays import Bools, Floats
from bayescdm.data.splitting import ItemSplit, get_source_q
from bayescdm.inference.mcmc.chains import run_chains
from bayescdm.inference.mcmc.draws import Draws, SamplerConfig
from bayescdm.inference.mcmc.gibbs import SubgroupChain
from bayescdm.inference.mcmc.gibbs_state import ChainState, GibbsInputs
from bayescdm.inference.mcmc.schedule import COUNT_OUTCOMES, Move, Scope, list_step_moves
from bayescdm.kernels.gibbs import item_splits
from bayescdm.kernels.gibbs.rule_proposals import tabulate_rule_candidates
from bayescdm.spec.measurement.binary import BinaryMeasurement
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import ParameterSpec, monitor_common

INDICATOR = "dif"
MAX_LATENT_GROUPS = 64  # of a step; a jump costs their cube, and is seldom accepted for more


def _monitor_uncertain(mean: Floats) -> Bools:
    return monitor_common(np.minimum(mean, 1 - mean))


@dataclass(frozen=True, eq=False, kw_only=True)
class _IndicatorMeasurement(BinaryMeasurement):
    """Adds the indicators to the parameters, so that a run continues until they converge too."""

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        return (*super().parameters, ParameterSpec(INDICATOR, ("item",), monitor=_monitor_uncertain))

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        return super().coords | {"item": list(get_source_q(self.latent_groups.q).items)}


class _ItemSplitChain(SubgroupChain):
    """Each chain starts with a random half of the items split."""

    def __init__(
        self,
        model: Model,
        config: SamplerConfig,
        inputs: GibbsInputs,
        splits: item_splits.ItemSplits,
        rng: np.random.Generator,
    ) -> None:
        self._splits = splits
        super().__init__(model, config, inputs, rng)

    @override
    def _create_state(self) -> ChainState:
        shape = self._splits.is_split.shape
        state = ChainState(self._model, self._inputs, self._rng, {INDICATOR: shape})
        state.current[INDICATOR] = self._rng.integers(2, size=shape)
        self._extension = self._splits._replace(is_split=state.current[INDICATOR])
        return state

    @override
    def _list_moves(self) -> list[Move]:
        step_kernels = {move.kernel for move in list_step_moves(self._model.measurement)}
        jump, pool, copy = (
            Move(kernel, scope=Scope.EXTENDED)
            for kernel in (
                item_splits.update_indicators,
                item_splits.pool_shared_counts,
                item_splits.copy_shared_values,
            )
        )
        moves = list[Move]()
        for updates_steps, run in groupby(super()._list_moves(), lambda move: move.kernel in step_kernels):
            moves += [*[pool] * updates_steps, *run, *[copy] * updates_steps]
        moves.insert(moves.index(COUNT_OUTCOMES) + 1, jump)
        return moves

    @override
    def _name_parameters(self, by_subgroup: dict[str, Floats], draws: NDArray[Any]) -> dict[str, Floats]:
        return super()._name_parameters(by_subgroup, draws) | {INDICATOR: draws[INDICATOR]}


def sample_item_splits(model: Model, split: ItemSplit, config: SamplerConfig) -> Draws:
    """Sample a model with subgroups and fixed rules, in which ``split`` has copied every item."""
    measurement, first_copies = model.measurement, split.step_index[0]
    rules = tabulate_rule_candidates(
        [measurement.layout] * len(first_copies), first_copies.tolist(), measurement.layout
    )
    # A jump changes the number of endpoints, so the constants of their Beta priors no longer cancel.
    endpoint_shapes = measurement.prior_shapes[first_copies, :2]
    log_beta = special.betaln(endpoint_shapes[..., 0], endpoint_shapes[..., 1]).sum(axis=1)
    splits = item_splits.ItemSplits(
        np.append(0, split.source.max_scores.cumsum()),
        np.ascontiguousarray(split.step_index.T),
        rules._replace(log_normalizer=rules.log_normalizer - log_beta),
        np.zeros(len(split.source.items)),
    )
    arguments = {field.name: getattr(measurement, field.name) for field in fields(measurement) if field.init}
    model = model.with_spec(replace(model.spec, measurement=_IndicatorMeasurement(**arguments)))
    return run_chains(
        model, partial(_ItemSplitChain, model, config, SubgroupChain.create_inputs(model), splits), config
    )
