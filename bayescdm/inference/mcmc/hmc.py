"""Hamiltonian Monte Carlo for partial mastery."""

from functools import partial
from typing import override

import numpy as np

from bayescdm.inference.mcmc.adaptation import AdaptiveHMC
from bayescdm.inference.mcmc.chains import Chain, run_chains
from bayescdm.inference.mcmc.draws import Draws, Records, SamplerConfig
from bayescdm.inference.mcmc.hmc_model import HMCModel, StoredPosition
from bayescdm.inference.mcmc.hmc_occasions import OccasionHMCModel
from bayescdm.inference.mcmc.hmc_transition import HMCState
from bayescdm.kernels.hmc.persons import LATENT
from bayescdm.spec.model import Model


def sample_hmc(model: Model, config: SamplerConfig) -> Draws:
    """Sample a model whose structure is a `GaussianCopula`, `ConditionalMeans` or `AutoregressiveCopula`."""
    kernel_model = OccasionHMCModel(model) if model.data.occasions else HMCModel(model)
    return run_chains(model, partial(HMCChain, kernel_model, config), config)


class HMCChain(Chain):
    """A chain over the structural parameters, the steps and every person's standardized probits."""

    sampler = "hmc"
    max_iterations = 30_000

    def __init__(self, model: HMCModel, config: SamplerConfig, rng: np.random.Generator) -> None:
        self._model, self._keep_mastery = model, config.keep_mastery
        self.tune = 300 if config.tune is None else config.tune
        self._state = HMCState(model.data, model.draw_start(rng), rng)
        self._hmc = AdaptiveHMC(self._state, model.initial_sds, self.tune)

    @override
    def run_warm_up(self, n_iterations: int) -> None:
        for _ in range(n_iterations):
            self._hmc.advance()

    @override
    def draw(self, n_draws: int, thin: int) -> Records:
        stats, positions, latent = [], [], []
        for _ in range(n_draws):
            stats.append([self._hmc.advance() for _ in range(thin)][-1])
            position = self._state.position
            positions.append(self._model.copy_parameters(position))
            if self._keep_mastery:
                latent.append(position.persons[LATENT].copy())
        records = self._model.convert_draws(StoredPosition(*map(np.array, zip(*positions, strict=True))))
        # Otherwise every assessment of convergence would average over the persons again for all draws.
        records |= self._model.model.structural.derive_values(records)
        if self._keep_mastery:
            records["mastery"] = self._model.compute_mastery(records, np.array(latent)).astype(np.float32)
        return records | {
            "acceptance_rate": np.array([transition.acceptance_rate for transition in stats]),
            "diverging": np.array([transition.diverging for transition in stats]),
            "n_steps": np.array([transition.n_steps for transition in stats]),
        }
