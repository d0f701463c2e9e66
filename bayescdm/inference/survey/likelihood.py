"""The weighted likelihood: each person's exponent, and each pattern's log-likelihood by draw."""

from collections.abc import Iterator

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import get_person_column
from bayescdm.data.weights import compute_effective_scales
from bayescdm.errors import InputError, Option
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model

_BATCH_SIZE = 128  # draws
_MIN_NODES, _MAX_NODES = 2**9, 2**11  # all draws share the nodes, so most of the quadrature error cancels


def index_subgroups(model: Model) -> Ints:
    """Return each person's subgroup, which is 0 in a model without subgroups."""
    if subgroup := model.structural.get_predictors().subgroup:
        return subgroup.encode_column(get_person_column(model.data, subgroup.column))
    return np.zeros(model.data.n_rows, np.int64)


def compute_weight_scales(model: Model) -> Floats:
    """Compute the (N,) factors under which each subgroup's weights sum to its effective sample size.

    With one factor for all, the prior would outweigh an oversampled subgroup, whose weights are small.
    """
    weights, subgroups = model.data.weights, index_subgroups(model)
    assert weights is not None
    if (cluster := model.structural.get_predictors().cluster) is not None:
        raise InputError(
            Option("cluster", cluster.column),
            " does not apply with survey weights or a survey design: one weight per person does not separate "
            "a cluster's probability of selection from its members'. For the population, leave it out and "
            "read the data with ",
            Option("psu", cluster.column),
            ". For the sampled clusters, read the data without the weights and the design.",
        )
    if not (scales := compute_effective_scales(weights, subgroups)).all():
        raise InputError("Every weight is 0 in one level of ", Option("subgroup"), ". Remove those persons.")
    return scales


def compute_exponents(model: Model) -> Floats:
    """Compute the (N,) powers to which a posterior raises the persons' likelihoods."""
    assert model.data.weights is not None
    return model.data.weights * compute_weight_scales(model)


def get_likelihood_data(model: Model) -> Assessment:
    """Return the responses, with any weights in proportion to `compute_exponents`."""
    data = model.data
    if data.weights is None:
        return data
    return Assessment.from_scores(
        data.scores, data.q, data.persons, compute_exponents(model), person_data=data.person_data
    )


def count_shared_nodes(model: Model) -> int:
    """Count the quadrature nodes that all draws share, in a continuous space."""
    return int(np.clip(2 ** (7 + (len(model.q.attributes) + 1) // 2), _MIN_NODES, _MAX_NODES))


def iter_log_likelihoods(estimates: Estimates, draw_index: Ints) -> Iterator[tuple[slice, Floats]]:
    """Yield slices of ``draw_index``, and their (draws, patterns) log-likelihoods less the first draw's."""
    patterns, n_nodes = estimates.model.encoded.patterns, count_shared_nodes(estimates.model)

    def evaluate(index: int) -> Floats:
        return estimates.compute_mixture(index, n_nodes).compute_log_likelihoods(patterns)

    origin = evaluate(draw_index[0])
    for start in range(0, len(draw_index), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        yield batch, np.array([evaluate(index) - origin for index in draw_index[batch]], np.float32)
