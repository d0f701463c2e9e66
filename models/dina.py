"""DINA in plain PyMC, with the profiles summed out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(responses: np.ndarray, q: np.ndarray) -> pm.Model:
    """``responses`` is (persons, items), with -1 or NaN for missing. ``q`` is (items, attributes)."""
    n_items, n_attributes = q.shape
    profiles = np.arange(2**n_attributes)[:, None] >> np.arange(n_attributes) & 1
    is_capable = (profiles >= q[:, None]).all(axis=2)  # (items, profiles)
    is_correct, is_incorrect = (responses == 1).astype(float), (responses == 0).astype(float)

    with pm.Model() as model:
        slip = pm.Beta("slip", 1, 1, shape=n_items)
        guess = pm.Uniform("guess", 0, 1 - slip)  # Beta(1, 1), truncated
        proportions = pm.Dirichlet("proportions", np.ones(len(profiles)))
        pm.Deterministic("probability", pt.stack([guess, 1 - slip], axis=1))

        p = pt.where(is_capable, 1 - slip[:, None], guess[:, None])
        joint = is_correct @ pt.log(p) + is_incorrect @ pt.log1p(-p) + pt.log(proportions)
        pm.Potential("responses", pt.logsumexp(joint, axis=1))
    return model
