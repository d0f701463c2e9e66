"""A Markov chain of profiles in PyMC, with the paths summed out by the forward pass."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Bools, Floats
from bayescdm.data.assessment import Assessment
from bayescdm.distributions.responses import add_observed, compute_joint_logp, draw_scores, is_in_range


def add_weights(
    name: str, is_free: Bools, mean: Floats, cov: Floats, dims: tuple[str, ...]
) -> TensorVariable:
    """Add rows of weights whose log ratios to the last profile are normal where ``is_free`` (A, C)."""
    coords = pm.modelcontext(None).coords
    shape = tuple(len(coords[dim]) for dim in dims)
    n_copies = int(np.prod(shape)) // is_free.size
    log_ratios = pm.MvNormal(
        f"{name}_log_ratios", mean, chol=np.linalg.cholesky(cov), shape=(n_copies, len(mean))
    )
    fixed = np.tile(np.arange(shape[-1]) == shape[-1] - 1, (n_copies, len(is_free))).astype(np.float64)
    weights = pt.as_tensor(fixed)[:, np.flatnonzero(is_free)].set(pt.exp(log_ratios)).reshape(shape)
    return pm.Deterministic(name, weights / weights.sum(axis=-1, keepdims=True), dims=dims)


def build_factors(
    initial: TensorVariable, matrices: TensorVariable, eta: TensorVariable, profiles: Bools
) -> TensorVariable:
    """Stack (T, C + N, C) factors: each occasion's unnormalized matrix, then the tilts of N persons.

    Every row of the first matrix is ``initial``. ``matrices`` has the others, and ``eta`` is (T, N, K).
    """
    matrices = pt.concatenate([pt.broadcast_to(initial, (1, len(profiles), len(profiles))), matrices])
    tilts = pt.exp(pt.dot(eta, 1.0 * profiles.T))
    return pt.concatenate([matrices, tilts], axis=1)


def add_path_responses(
    data: Assessment, n_profiles: int, success_probability: TensorVariable, factors: TensorVariable
) -> None:
    """Add ``responses``, given `build_factors`. A row's log density is given that person's earlier rows."""
    assert data.panel
    q, panel, rows = data.q, data.panel, data.panel.row_index
    row_order = panel.occasion_index, panel.person_index

    def draw(probability: Any, factors: Any, is_observed: Any, size: Any) -> TensorVariable:
        probability, factors = (
            probability.reshape(probability.shape[-2:]),
            factors.reshape(factors.shape[-3:]),
        )
        path = [np.zeros(len(rows), np.int64)]
        for t in range(rows.shape[1]):
            weights = factors[t][path[-1]] * factors[t, n_profiles:]
            path.append(pm.Categorical.dist(weights / weights.sum(axis=1, keepdims=True)))
        return draw_scores(q, probability.T[pt.stack(path[1:])[row_order]], is_observed)

    def compute_logp(scores: Any, probability: Any, factors: Any, _: Any) -> TensorVariable:
        log_likelihood = compute_joint_logp(q, scores, probability)
        shift = disconnected_grad(log_likelihood.max(axis=1))  # it cancels in the result
        likelihood = pt.concatenate([pt.exp(log_likelihood - shift[:, None]), np.ones((1, n_profiles))])
        filtered, totals = np.tile(np.eye(1, n_profiles), (len(rows), 1)), []
        for t in range(rows.shape[1]):
            matrix, tilts = factors[t, :n_profiles], factors[t, n_profiles:]
            joint = (filtered / (tilts @ matrix.T)) @ matrix * tilts * likelihood[rows[:, t]]
            totals.append(joint.sum(axis=1))
            filtered = joint / totals[-1][:, None]
        return pt.switch(is_in_range(q, scores), pt.log(pt.stack(totals))[row_order] + shift, -np.inf)

    add_observed(data, (success_probability, factors), "(s,c),(t,u,c)", draw, compute_logp)
