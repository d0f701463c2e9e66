"""CAP-DINA in plain PyMC: mastery is a degree, and probit(mastery) ~ MVN(mu, cov), non-centered."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

MAX_SD = 10


def build(responses: np.ndarray, q: np.ndarray) -> pm.Model:
    """``responses`` is (persons, items), with -1 or NaN for missing. ``q`` is (items, attributes)."""
    with pm.Model() as model:
        add_responses(responses, q, add_mastery_probits(len(responses), q.shape[1]))
    return model


def add_responses(responses: np.ndarray, q: np.ndarray, probits: pt.TensorVariable) -> None:
    """Add guess, slip and the likelihood, given the (persons, attributes) probits of mastery."""
    slip = pm.Beta("slip", 1, 1, shape=len(q))
    guess = pm.Uniform("guess", 0, 1 - slip)  # Beta(1, 1), truncated
    pm.Deterministic("probability", pt.stack([guess, 1 - slip], axis=1))

    eta = pt.exp(pm.logcdf(pm.Normal.dist(), probits) @ q.T)
    p = eta * (1 - slip) + (1 - eta) * guess
    likelihood = pt.where(responses == 1, p, pt.where(responses == 0, 1 - p, 1))
    pm.Potential("responses", pt.log(likelihood).sum(axis=1))


def add_mastery_probits(n_persons: int, n_attributes: int) -> pt.TensorVariable:
    """Add the copula, and return the (persons, attributes) probits."""
    mu, factor = add_copula(n_attributes)
    return mu + pm.Normal("z", shape=(n_persons, n_attributes)) @ factor.T


def add_copula(n_attributes: int) -> tuple[pt.TensorVariable, pt.TensorVariable]:
    """Add mu ~ MvStudentT(1, 0, I) and cov ~ InverseWishart(I, df=K), with every SD below MAX_SD."""
    mu = pm.MvStudentT("mu", nu=1, mu=np.zeros(n_attributes), scale=np.eye(n_attributes))

    # PyMC has no inverse Wishart, so a potential on flat SDs and correlations adds its density and Jacobian.
    sd = pm.Uniform("sd", 0, MAX_SD, shape=n_attributes, initval=np.ones(n_attributes))
    corr_factor = pm.LKJCorr("corr_factor", n=n_attributes, eta=1) if n_attributes > 1 else pt.ones((1, 1))
    factor = sd[:, None] * corr_factor
    inverse = pt.linalg.solve_triangular(factor, np.eye(n_attributes), lower=True)
    log_density = -(2 * n_attributes + 1) * pt.log(pt.diagonal(factor)).sum() - (inverse**2).sum() / 2
    pm.Potential("inverse_wishart", log_density + n_attributes * pt.log(sd).sum())
    pm.Deterministic("cov", factor @ factor.T)
    pm.Deterministic("corr", corr_factor @ corr_factor.T)
    return mu, factor
