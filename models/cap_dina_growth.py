"""CAP-DINA over occasions in plain PyMC. The items are the same at every occasion.

probit(mastery[t]) = mu[t] + terms[t] @ coefficient[t] + sd[t] * latent[t]
latent[t] = autocorrelation[t] * latent[t - 1] + sqrt(1 - autocorrelation[t] ** 2) * innovation[t]
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from models.cap_dina import add_copula, add_responses
from models.cap_dina_regression import add_subgroups


def build(responses: np.ndarray, q: np.ndarray, terms: np.ndarray | None = None) -> pm.Model:
    """``responses`` is (occasions, persons, items), with -1 for missing, and ``terms`` the same by term."""
    (n_occasions, n_persons, n_items), size = responses.shape, q.shape[1]
    with pm.Model() as model:
        # The occasions have the prior of equal subgroups: a mean, SDs and the innovations' correlations.
        mu, factor = add_subgroups(*add_copula(size), np.ones(n_occasions), size)
        sd = pt.sqrt((factor**2).sum(axis=-1))
        innovation = pm.Normal("z", shape=(n_occasions, n_persons, size)) @ (factor / sd[..., None]).mT

        autocorrelation = pm.Uniform("autocorrelation", -1, 1, shape=(n_occasions - 1, size))
        latent = [innovation[0]]
        for t in range(n_occasions - 1):
            latent.append(
                autocorrelation[t] * latent[t] + pt.sqrt(1 - autocorrelation[t] ** 2) * innovation[t + 1]
            )
        probits = mu[:, None] + sd[:, None] * pt.stack(latent)
        if terms is not None:
            shape = n_occasions, terms.shape[2], size
            probits += terms @ pm.Normal("coefficient", 0, 1.5 * sd[0], shape=shape)
        add_responses(responses.reshape(-1, n_items), q, probits.reshape((-1, size)))
    return model
