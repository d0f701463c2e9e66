"""Functions that several checks share."""

from collections.abc import Iterator

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError
from bayescdm.scoring.base import count_nodes
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Mixture, Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.simulation import draw_responses
from bayescdm.validation import Seed, resolve_seed

MIN_PROBABILITY = 1e-6  # at 0 and 1, variances vanish and logits are infinite
MIN_VARIANCE = 1e-10  # a smaller variance, or relative eigenvalue, is rounding error

_MIN_NODES, _MAX_NODES = 256, 4096  # quadrature nodes at the point estimate
_MAX_PRIOR_ENTRIES = 2**25  # class priors times nodes
_STREAM = 2**20  # separate from the random streams that the fit derived from its seed


def create_rng(estimates: Estimates, random_seed: Seed = None) -> np.random.Generator:
    """Create a generator that by default depends on the fit alone."""
    return np.random.default_rng(
        [resolve_seed(estimates.seed if random_seed is None else random_seed), _STREAM]
    )


def require_responses(estimates: Estimates, purpose: str) -> Assessment:
    """Return the calibration data, which must contain a response."""
    data = estimates.require_data(purpose)
    if not (data.scores >= 0).any():
        raise InputError(f"Every response is missing, and {purpose} requires some. Fit data with responses.")
    return data


def require_independent_rows(estimates: Estimates, purpose: str) -> Assessment:
    """Like `require_responses`, for a check that has no form for occasions."""
    estimates.require_one_occasion(
        purpose[0].upper() + purpose[1:], "Run it on a fit of one occasion's responses."
    )
    return require_responses(estimates, purpose)


def get_sampling_weights(data: Assessment) -> Floats:
    """Return the survey weights, or ones."""
    return np.ones(data.n_rows) if data.weights is None else data.weights


def find_respondents(data: Assessment) -> Ints:
    """Return the indices of the persons with a response."""
    return np.flatnonzero((data.scores >= 0).any(axis=1))


def sample_respondents(data: Assessment, max_count: int, rng: np.random.Generator) -> Ints:
    """Return the respondents, or a sorted random sample of ``max_count`` of them."""
    persons = find_respondents(data)
    return persons if len(persons) <= max_count else np.sort(rng.choice(persons, max_count, replace=False))


def compute_point_mixture(estimates: Estimates, model: Model | None = None) -> Mixture:
    """Evaluate ``model``, by default the fitted one, at the point estimate."""
    model = model or estimates.model
    memory_limit = 2 ** int(np.log2(_MAX_PRIOR_ENTRIES / (model.prior_index.max(initial=0) + 1)))
    n_nodes = min(count_nodes(model), _MAX_NODES, max(memory_limit, _MIN_NODES))
    support, success = model.compute_mixture(estimates.point_estimate, n_nodes)
    return Mixture(support, np.clip(success, MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def compute_population_prior(estimates: Estimates, mixture: Mixture) -> Floats:
    """Average the class priors over the persons."""
    priors, model = mixture.support.class_priors, estimates.model
    counts = np.bincount(model.prior_index, model.data.weights, len(priors))
    return np.asarray(counts / counts.sum() @ priors)


def apply_missing_mask(scores: Ints, observed: Ints) -> Ints:
    """Set ``scores`` to missing wherever ``observed`` is."""
    return np.where(observed < 0, np.int8(-1), scores)


def iter_replicates(
    model: Model, values: Values, persons: Ints, rng: np.random.Generator, block_responses: int
) -> Iterator[tuple[Ints, Ints]]:
    """Yield blocks of ``persons``, and new scores for them that have their missing responses."""
    size = max(block_responses // len(model.q.items), 1)
    attributes = model.structural.draw_row_attributes(values, model.prior_index, persons, rng)
    for block in (slice(start, start + size) for start in range(0, len(persons), size)):
        scores = draw_responses(model.spec, values, attributes[block], rng)
        yield persons[block], apply_missing_mask(scores, model.data.scores[persons[block]])


def find_first_steps(q: QMatrix) -> Ints:
    """Return the (J,) index of each item's first step."""
    return np.flatnonzero(q.step_number == 1)


def count_simulated_persons(mixture: Mixture) -> int:
    """Return how many persons to simulate and score: fewer where each costs more."""
    return int(np.clip(2**30 // mixture.success_probability.size, 2000, 40_000))
