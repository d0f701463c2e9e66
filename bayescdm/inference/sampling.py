"""The samplers, in order of preference."""

from collections.abc import Callable

from bayescdm.errors import InputError, Option
from bayescdm.inference.dispatch import Algorithm, select_algorithm
from bayescdm.inference.mcmc.binary import sample_gibbs
from bayescdm.inference.mcmc.draws import Draws, SamplerConfig
from bayescdm.inference.mcmc.hmc import sample_hmc
from bayescdm.inference.survey.sampling import sample_weighted
from bayescdm.spec.model import Model
from bayescdm.spec.structural.autoregressive import AutoregressiveCopula
from bayescdm.spec.structural.base import StructuralModel
from bayescdm.spec.structural.conditional_means import ConditionalMeans
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles
from bayescdm.spec.structural.copula import GaussianCopula
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.markov import MarkovStructure
from bayescdm.validation import resolve_choice


def _sample_nuts(model: Model, config: SamplerConfig) -> Draws:
    from bayescdm.inference.pymc.nuts import sample_nuts  # importing PyMC takes seconds

    return sample_nuts(model, config)


_USE_DEFAULT = ("Leave out ", Option("sampler"), " to use the default.")
SAMPLERS: dict[str, Algorithm[Callable[[Model, SamplerConfig], Draws]]] = {
    "gibbs": Algorithm(
        "Gibbs",
        sample_gibbs,
        (DirichletStructure, ConditionalProfiles, MarkovStructure),
        _USE_DEFAULT,
        supports_rule_averaging=True,
    ),
    "hmc": Algorithm(
        "HMC", sample_hmc, (GaussianCopula, ConditionalMeans, AutoregressiveCopula), _USE_DEFAULT
    ),
    "nuts": Algorithm(
        "NUTS", _sample_nuts, StructuralModel, ("Only Gibbs averages over rules.",), supports_weights=True
    ),
}


def sample_posterior(model: Model, sampler: str, config: SamplerConfig) -> Draws:
    """Run the named sampler or, for ``"auto"``, the first that supports the model."""
    name = resolve_choice("sampler", sampler, ["auto", *SAMPLERS])
    if model.data.n_persons == 0:
        raise InputError("This model was saved without its responses. Create it from the data to sample it.")
    if config.keep_mastery and not model.structural.person_parameters:
        raise InputError(
            "keep_mastery= is for partial mastery. For draws of profiles, use plausible_values()."
        )
    algorithms = list(SAMPLERS.values()) if name == "auto" else [SAMPLERS[name]]
    if model.data.design:
        return sample_weighted(model, algorithms, config)
    return select_algorithm(algorithms, model)(model, config)
