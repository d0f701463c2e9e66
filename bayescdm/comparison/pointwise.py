"""The integrator that suits a model, and the log-likelihood of each person under each draw."""

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.comparison.log_likelihood import Integrator
from bayescdm.comparison.particle_likelihood import ParticleIntegrator
from bayescdm.comparison.path_likelihood import PathIntegrator
from bayescdm.data.limits import require_memory
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.structural.autoregressive import AutoregressiveCopula
from bayescdm.spec.structural.markov import MarkovStructure

_BLOCK_SIZE = 8192  # patterns
_INTEGRATORS: dict[type, type[Integrator]] = {
    MarkovStructure: PathIntegrator,
    AutoregressiveCopula: ParticleIntegrator,
}


def create_integrator(estimates: Estimates) -> Integrator:
    """Create the integrator of a fit's structural model."""
    return _INTEGRATORS.get(type(estimates.model.structural), Integrator).from_estimates(estimates)


def compute_pointwise_log_likelihood(estimates: Estimates) -> Floats:
    """Compute the (draws, persons) log-likelihoods."""
    data, purpose = estimates.require_data("the log-likelihood"), "The pointwise log-likelihood"
    estimates.require_unweighted(purpose)
    require_memory(24 * len(estimates) * data.n_persons, purpose, "Use loo(), which works in blocks.")
    integrator, draws = create_integrator(estimates), np.arange(len(estimates))
    return integrator.map_persons(lambda x: x.by_draw, draws, _BLOCK_SIZE, "Computing the log-likelihood").T
