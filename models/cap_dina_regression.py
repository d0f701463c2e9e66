"""CAP-DINA with subgroups, covariates and clusters in plain PyMC.

probit(mastery) ~ MVN(mu[subgroup] + terms @ coefficient + cluster_effect[cluster], cov[subgroup])
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from models.cap_dina import add_copula, add_responses


def build(
    responses: np.ndarray,
    q: np.ndarray,
    subgroup: np.ndarray | None = None,
    terms: np.ndarray | None = None,
    cluster: np.ndarray | None = None,
) -> pm.Model:
    """``subgroup`` and ``cluster`` are indices from 0. ``terms`` is (persons, terms), centered and scaled."""
    size = q.shape[1]
    with pm.Model() as model:
        mu, factor = add_copula(size)
        if subgroup is not None:
            mu, factor = (
                copies[subgroup] for copies in add_subgroups(mu, factor, np.bincount(subgroup), size)
            )
        probits = mu + (factor * pm.Normal("z", shape=(len(responses), size))[:, None]).sum(axis=-1)
        if terms is not None:
            probits += terms @ pm.Normal("coefficient", 0, 1.5, shape=(terms.shape[1], size))
        if cluster is not None:
            sd = pm.HalfNormal("cluster_sd", 1, shape=size)
            corr_factor = pm.LKJCorr("cluster_corr_factor", n=size, eta=1) if size > 1 else pt.ones((1, 1))
            standard = pm.Normal("cluster_standard", shape=(cluster.max() + 1, size))
            probits += pm.Deterministic("cluster_effect", standard @ corr_factor.T * sd)[cluster]
        add_responses(responses, q, probits)
    return model


def add_subgroups(
    mu: pt.TensorVariable, factor: pt.TensorVariable, counts: np.ndarray, size: int
) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    """Return each subgroup's mean and Cholesky factor, which are pooled toward ``mu`` and ``factor``."""
    # The largest subgroup has cov, and any other Wishart(cov / df, df), by Bartlett's decomposition.
    df, lower, factors = size + 10, np.tril_indices(size, -1), []
    for index in range(len(counts)):
        bartlett = pt.eye(size)
        if index != counts.argmax():
            bartlett = pt.diag(pt.sqrt(pm.ChiSquared(f"diagonal_{index}", df - np.arange(size)) / df))
            bartlett = bartlett[lower].set(pm.Normal(f"lower_{index}", 0, df**-0.5, shape=len(lower[0])))
        factors.append(factor @ bartlett)
    factors = pt.stack(factors)
    pm.Deterministic("subgroup_cov", factors @ factors.mT)

    # The probits of the base rates deviate from the common ones, in all attributes and in each.
    deviation_factor = np.linalg.cholesky(0.75**2 + 0.5**2 * np.eye(size))
    deviation = (deviation_factor @ pm.ZeroSumNormal("deviation", shape=(size, len(counts)))).T
    probits = mu / pt.sqrt(1 + (factor**2).sum(axis=-1)) + deviation - counts / counts.sum() @ deviation
    return pm.Deterministic("subgroup_mu", probits * pt.sqrt(1 + (factors**2).sum(axis=-1))), factors
