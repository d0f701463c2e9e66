"""DINA with subgroups, covariates and clusters in plain PyMC, with the profiles summed out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def build(
    responses: np.ndarray,
    q: np.ndarray,
    subgroup: np.ndarray | None = None,
    covariates: np.ndarray | None = None,
    cluster: np.ndarray | None = None,
) -> pm.Model:
    """``subgroup`` and ``cluster`` number each person's from 0. ``covariates`` is (persons, terms), centered.

    ``responses`` is (persons, items), with -1 or NaN for missing. ``q`` is (items, attributes).
    """
    (n_items, n_attributes), n_persons = q.shape, len(responses)
    profiles = np.arange(2**n_attributes)[:, None] >> np.arange(n_attributes) & 1
    is_capable = (profiles >= q[:, None]).all(axis=2)  # (items, profiles)
    is_correct, is_incorrect = (responses == 1).astype(float), (responses == 0).astype(float)
    subgroup = np.zeros(n_persons, int) if subgroup is None else subgroup

    with pm.Model() as model:
        slip = pm.Beta("slip", 1, 1, shape=n_items)
        guess = pm.Uniform("guess", 0, 1 - slip)  # Beta(1, 1), truncated
        proportions = pm.Dirichlet("subgroup_proportions", np.ones((subgroup.max() + 1, len(profiles))))

        eta = []
        if covariates is not None:
            coefficient = pm.Normal("coefficient", 0, 1.5, shape=(covariates.shape[1], n_attributes))
            eta.append(pt.dot(covariates, coefficient))
        if cluster is not None:
            factor, _, sd = pm.LKJCholeskyCov("cluster_cov", 1, n_attributes, pm.HalfNormal.dist(1))
            pm.Deterministic("cluster_sd", sd)
            standard = pm.Normal("cluster_standard", shape=(cluster.max() + 1, n_attributes))
            eta.append(pm.Deterministic("cluster_effect", standard @ factor.T)[cluster])
        log_prior = pt.log(proportions)[subgroup]
        if eta:
            log_prior = pt.special.log_softmax(log_prior + sum(eta) @ profiles.T, axis=1)

        p = pt.where(is_capable, 1 - slip[:, None], guess[:, None])
        joint = is_correct @ pt.log(p) + is_incorrect @ pt.log1p(-p) + log_prior
        pm.Potential("responses", pt.logsumexp(joint, axis=1))
    return model
