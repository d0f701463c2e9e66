"""The Gibbs chain that suits a model's predictors."""

from functools import partial

from bayescdm.inference.mcmc.chains import run_chains
from bayescdm.inference.mcmc.draws import Draws, SamplerConfig
from bayescdm.inference.mcmc.gibbs import GibbsChain, SubgroupChain
from bayescdm.inference.mcmc.markov import MarkovChain
from bayescdm.inference.mcmc.regression import RegressionChain
from bayescdm.spec.model import Model


def _select_chain(model: Model) -> type[GibbsChain]:
    predictors = model.structural.get_predictors()
    if model.data.occasions:
        return MarkovChain
    if predictors.has_linear_predictor:
        return RegressionChain
    return SubgroupChain if predictors.subgroup else GibbsChain


def sample_gibbs(model: Model, config: SamplerConfig) -> Draws:
    """Sample a `DirichletStructure`, `ConditionalProfiles` on one, or a `MarkovStructure`."""
    chain_type = _select_chain(model)
    return run_chains(model, partial(chain_type, model, config, chain_type.create_inputs(model)), config)
