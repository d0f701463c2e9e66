"""The Gaussian copula in PyMC: probit(mastery) ~ MVN(mu, cov), non-centered."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Floats
from bayescdm.data.panel_terms import PanelTerms
from bayescdm.data.predictors import PersonRows
from bayescdm.distributions.compilation import KernelRV, jit_for_op
from bayescdm.errors import InputError
from bayescdm.kernels.hmc.copula import CopulaPrior, draw_covariance_factor
from bayescdm.kernels.hmc.pooling import PoolingPrior

_PAIR_DIMS = ("attribute", "other_attribute")
_SD_TOLERANCE = 1e-12  # relative; the transform can round an SD to just above max_sd


def add_mastery(prior: CopulaPrior, factories: Mapping[str, Callable[[], TensorVariable]]) -> TensorVariable:
    """Add ``mu``, ``cov``, ``corr`` and the (N, K) ``mastery``. ``factories`` can create the first two."""
    mu = factories["mu"]() if "mu" in factories else _add_mu(prior, "mu")
    if "cov" in factories:
        cov = factories["cov"]()
        factor = pt.linalg.cholesky(cov)
    else:
        factor = _add_cov_factor(prior, "cov_factor")
        cov = pm.Deterministic("cov", factor @ factor.T, dims=_PAIR_DIMS)
    if "corr" not in pm.modelcontext(None).named_vars:  # a factory can have its own
        pm.Deterministic("corr", cov / pt.outer(_compute_sd(factor), _compute_sd(factor)), dims=_PAIR_DIMS)
    return _add_persons(mu, factor)


def add_conditional_mastery(
    prior: CopulaPrior, pooling: PoolingPrior, rows: PersonRows, eta: TensorVariable | None, prefix: str
) -> TensorVariable:
    """Add the copies of ``mu`` and ``cov`` under ``prefix``, and ``mastery``, given the (U, K) ``eta``."""
    if len(pooling.shares) == 1:
        mu, factor = _add_mu(prior, f"{prefix}mu"), _add_cov_factor(prior, f"{prefix}cov_factor")
        pm.Deterministic(f"{prefix}cov", factor @ factor.T, dims=_PAIR_DIMS)
    else:
        mu, factor = _add_pooled_copies(prior, pooling, prefix, "subgroup")
        pm.Deterministic(f"{prefix}cov", factor @ factor.mT, dims=("subgroup", *_PAIR_DIMS))
        mu = pm.Deterministic(f"{prefix}mu", mu, dims=("subgroup", "attribute"))
        mu, factor = (x[rows.subgroup[rows.row_index]] for x in (mu, factor))
    return _add_persons(mu if eta is None else mu + eta[rows.row_index], factor)


def add_autoregressive_mastery(
    prior: CopulaPrior, pooling: PoolingPrior, persons: PanelTerms, coefficient_sd: float
) -> TensorVariable:
    """Add the parameters of ``AutoregressiveCopula``, and each row's ``mastery``."""
    (panel, terms, term_index), dims = persons, ("occasion", "attribute")
    mu, factor = _add_pooled_copies(prior, pooling, "occasion_", "occasion")
    mu, sd = pm.Deterministic("mu", mu, dims=dims), pm.Deterministic("sd", _compute_sd(factor), dims=dims)
    corr_factor = factor / sd[..., None]
    pm.Deterministic("innovation_corr", corr_factor @ corr_factor.mT, dims=("occasion", *_PAIR_DIMS))
    autocorrelation = pm.Uniform("autocorrelation", -1, 1, dims=("transition", "attribute"))
    z = pm.Normal("z", shape=(terms.shape[1], len(panel.ids), prior.n_attributes))
    latent = [z[0] @ corr_factor[0].T]
    for t in range(terms.shape[1] - 1):
        innovation = z[t + 1] @ corr_factor[t + 1].T
        latent.append(autocorrelation[t] * latent[t] + pt.sqrt(1 - autocorrelation[t] ** 2) * innovation)
    probits = mu[:, None] + sd[:, None] * pt.stack(latent)
    if terms.shape[2]:
        coefficient = pm.Normal(
            "coefficient", 0, coefficient_sd * sd[0], dims=("occasion", "term", "attribute")
        )
        probits += (terms[term_index].swapaxes(0, 1)[..., None] * coefficient[:, None]).sum(axis=2)
    mastery = pm.math.invprobit(probits[panel.occasion_index, panel.person_index])
    return pm.Deterministic("mastery", mastery, dims=("person", "attribute"))


def _add_mu(prior: CopulaPrior, name: str) -> TensorVariable:
    origin, chol = np.zeros(prior.n_attributes), prior.mu_scale * np.eye(prior.n_attributes)
    return pm.MvStudentT(name, nu=prior.mu_df, mu=origin, chol=chol, dims="attribute")


def _add_cov_factor(prior: CopulaPrior, name: str) -> TensorVariable:
    return _InverseWishartFactor(
        name,
        np.full(prior.n_attributes, prior.cov_scale),
        prior.cov_df,
        prior.max_sd,
        default_transform=_BoundedRows(prior.n_attributes, prior.max_sd),
        dims=_PAIR_DIMS,
    )


def _add_pooled_copies(
    prior: CopulaPrior, pooling: PoolingPrior, prefix: str, dim: str
) -> tuple[TensorVariable, TensorVariable]:
    """Return the subgroups' (G, K) means and (G, K, K) Cholesky factors, by Bartlett's decomposition."""
    size, n_subgroups, df = prior.n_attributes, len(pooling.shares), pooling.wishart_df
    common_mu, common_factor = _add_mu(prior, "common_mu"), _add_cov_factor(prior, "common_cov_factor")
    others = np.delete(np.arange(n_subgroups), pooling.reference)[:, None]
    diagonal = pm.ChiSquared(f"{prefix}bartlett_diagonal", df - np.arange(size), shape=(len(others), size))
    bartlett = pt.as_tensor(np.tile(np.eye(size), (n_subgroups, 1, 1)))
    bartlett = bartlett[others, *np.diag_indices(size)].set(pt.sqrt(diagonal / df))
    if size > 1:
        row, column = np.tril_indices(size, -1)
        lower = pm.Normal(f"{prefix}bartlett_lower", shape=(len(others), len(row)))
        bartlett = bartlett[others, row, column].set(lower / np.sqrt(df))
    factor = common_factor @ bartlett

    deviation_factor = np.linalg.cholesky(pooling.common_sd**2 + pooling.specific_sd**2 * np.eye(size))
    deviation = (deviation_factor @ pm.ZeroSumNormal(f"{prefix}deviation", dims=("attribute", dim))).T
    probits = common_mu / _compute_scale(common_factor) + deviation - pooling.shares @ deviation
    return probits * _compute_scale(factor), factor


def _add_persons(mean: TensorVariable, factor: TensorVariable) -> TensorVariable:
    """Add ``mastery``. The Cholesky ``factor`` is (K, K), or (N, K, K) by person."""
    z = pm.Normal("z", dims=("person", "attribute"))
    residual = z @ factor.T if factor.ndim == 2 else (factor * z[:, None]).sum(axis=-1)
    return pm.Deterministic("mastery", pm.math.invprobit(mean + residual), dims=("person", "attribute"))


def _compute_scale(factor: TensorVariable) -> TensorVariable:
    return pt.sqrt(1 + pt.sum(factor**2, axis=-1))


def _compute_sd(factor: TensorVariable) -> TensorVariable:
    return pt.sqrt(pt.sum(factor**2, axis=-1))


class _BoundedRows(Transform):  # type: ignore[misc]
    """K values of logit(sd / max_sd), then the partial correlations as inverse hyperbolic tangents."""

    name = "bounded"
    ndim_supp = 2

    def __init__(self, size: int, max_sd: float) -> None:
        self.size, self.max_sd = size, np.float64(max_sd)
        self.lower = np.tril_indices(size, -1)

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        remaining_norm = pt.sqrt(value**2 @ np.tri(self.size))  # of each row, from each entry on
        partial = value[self.lower] / remaining_norm[self.lower]
        return pt.concatenate([pm.math.logit(_compute_sd(value) / self.max_sd), pt.arctanh(partial)])

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        angle = pt.zeros((self.size, self.size))[self.lower].set(value[self.size :])
        remaining_norm = pt.exp(-pt.log(pt.cosh(angle)) @ np.tri(self.size, k=-1).T)
        return (
            self.max_sd
            * pt.sigmoid(value[: self.size, None])
            * remaining_norm
            * (pt.tanh(angle) + np.eye(self.size))
        )

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        # Row k in spherical coordinates: sd^k, times a power of each angle's cosine.
        logit, angle, (row, column) = value[: self.size], value[self.size :], self.lower
        log_sd = np.log(self.max_sd) - pt.softplus(-logit)
        radii = pt.sum(np.arange(1, self.size + 1) * log_sd - pt.softplus(logit))
        return radii - pt.sum((row - column) * pt.log(pt.cosh(angle)))


@jit_for_op
def _draw_factor(rng: np.random.Generator, scale: Floats, df: float, max_sd: float) -> Floats:
    factor = draw_covariance_factor(rng, scale, df, max_sd)
    if np.isnan(factor[0, 0]):
        raise InputError("max_sd truncates nearly all of the prior on cov. Raise max_sd, or lower cov_scale.")
    return factor


class _InverseWishartFactorRV(KernelRV):
    name = "inverse_wishart_factor"
    signature = "(k),(),()->(k,k)"
    _print_name = ("InverseWishartFactor", r"\operatorname{InverseWishartFactor}")
    kernel = staticmethod(_draw_factor)


class _InverseWishartFactor(pm.Continuous):  # type: ignore[misc]
    """The log density omits its normalizing constant, which the truncation makes intractable."""

    rv_op = _InverseWishartFactorRV()

    @classmethod
    def dist(cls, scale: Floats, df: float, max_sd: float, **keywords: Any) -> TensorVariable:
        return super().dist([pt.as_tensor(np.float64(value)) for value in (scale, df, max_sd)], **keywords)

    def support_point(rv: Any, size: Any, scale: Any, df: Any, max_sd: Any) -> TensorVariable:
        return pt.diag(pt.minimum(pt.ones_like(scale), max_sd / 2))

    def logp(value: Any, scale: Any, df: Any, max_sd: Any) -> TensorVariable:
        size = scale.type.shape[0]
        inverse = pt.linalg.solve_triangular(value, pt.diag(pt.sqrt(scale)), lower=True, check_finite=False)
        powers = df + 1 + np.arange(size)  # df + K + 1, minus K - k from the Jacobian of factor @ factor.T
        density = -pt.sum(powers * pt.log(pt.diagonal(value))) - pt.sum(inverse**2) / 2
        return pt.switch(pt.all(_compute_sd(value) <= max_sd * (1 + _SD_TOLERANCE)), density, -np.inf)
