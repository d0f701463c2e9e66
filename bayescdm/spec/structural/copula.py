"""The structural model of partial mastery: probit(mastery) ~ MVN(mu, cov)."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, override

import numpy as np
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.errors import InputError
from bayescdm.kernels.hmc.copula import CopulaPrior, draw_covariance_factor
from bayescdm.spec.parameters import (
    UNBOUNDED,
    Factories,
    ParameterSpec,
    Quantity,
    Tensor,
    Values,
    monitor_upper_triangle,
)
from bayescdm.spec.structural.base import LatentSupport, StructuralModel
from bayescdm.validation import broadcast_by_label, reject_options

COVARIANCE_JITTER = 1e-10  # keeps cov positive definite at a mode with a correlation of exactly 1
NODE_SCALE = 1.08  # the overdispersion of the quadrature nodes

_PAIR_DIMS = ("attribute", "other_attribute")
_CORRELATION_BOUNDS = (-1.0, 1.0)


def create_sobol_normals(n_dimensions: int, n_points: int, seed: int) -> Floats:
    """Create (n_points, n_dimensions) scrambled Sobol points of a standard normal."""
    from scipy.stats import qmc

    return special.ndtri(qmc.Sobol(n_dimensions, rng=seed, bits=52).random(n_points))


@lru_cache(maxsize=32)
def create_normal_nodes(n_dimensions: int, n_nodes: int, seed: int) -> tuple[Floats, Floats]:
    """Create (n_nodes, n_dimensions) scrambled Sobol nodes for a standard normal, and their weights.

    Gauss-Hermite nodes are too sparse where a large SD makes mastery nearly a step function. Another ``seed``
    gives an independent rule, which measures the error. The nodes are overdispersed and reweighted, to cover
    persons in the tails. ``n_nodes`` is a power of 2.
    """
    normal = create_sobol_normals(n_dimensions, n_nodes, seed)
    nodes = NODE_SCALE * normal
    return nodes, special.softmax((normal**2 - nodes**2).sum(axis=1) / 2)


def compute_sds(values: Values) -> Floats:
    """Compute the probit-scale standard deviations, for values with any leading axes."""
    return np.asarray(np.sqrt(np.diagonal(values["cov"], axis1=-2, axis2=-1)))


def _flatten_correlations(values: Values) -> Floats:
    return values["corr"][:, *np.triu_indices(values["corr"].shape[1], 1)]


@dataclass(frozen=True, eq=False)
class GaussianCopula(StructuralModel):
    """Degrees of mastery whose probits are multivariate normal."""

    replaceable_variables = ("mu", "cov")

    def __post_init__(self) -> None:
        if self.prior.cov_df <= self.prior.n_attributes - 1:
            raise InputError(
                f"Priors has cov_df={self.prior.cov_df:g}, but {self.prior.n_attributes} attributes require "
                f"more than {self.prior.n_attributes - 1}. Raise it, or leave it out."
            )

    @property
    def prior(self) -> CopulaPrior:
        """The kernels' description of the prior."""
        priors, size = self.priors, len(self.space.attributes)
        cov_df = priors.cov_df or float(size)
        return CopulaPrior(size, priors.mu_scale, priors.mu_df, priors.cov_scale, cov_df, priors.max_sd)

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        # Only upper triangles are monitored, since the matrices are symmetric.
        return (
            ParameterSpec("mu", ("attribute",), UNBOUNDED, np.median),
            ParameterSpec(
                "cov",
                _PAIR_DIMS,
                UNBOUNDED,
                np.median,
                monitor=partial(monitor_upper_triangle, offset=0),
            ),
            ParameterSpec(
                "corr",
                _PAIR_DIMS,
                _CORRELATION_BOUNDS,
                monitor=monitor_upper_triangle,
                is_derived=True,
            ),
        )

    @property
    @override
    def person_parameters(self) -> tuple[ParameterSpec, ...]:
        return (ParameterSpec("mastery", ("person", "attribute")),)

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        return {dim: list(self.space.attributes) for dim in _PAIR_DIMS}

    @override
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        size = len(self.space.attributes)
        nodes, weights = create_normal_nodes(size, n_nodes, seed)
        probits = (
            values["mu"] + nodes @ np.linalg.cholesky(values["cov"] + COVARIANCE_JITTER * np.eye(size)).T
        )
        return LatentSupport(special.ndtr(probits), weights[None], probits)

    @override
    def derive_values(self, values: Values) -> dict[str, Floats]:
        sd = compute_sds(values)
        corr = values["cov"] / sd[..., None] / sd[..., None, :]
        corr[..., np.eye(sd.shape[-1], dtype=bool)] = 1
        return {"corr": corr}

    @override
    def compute_base_rates(self, values: Values) -> Floats:
        return special.ndtr(values["mu"] / np.hypot(1, compute_sds(values)))

    @override
    def compute_point_estimate(self, values: Values) -> dict[str, Floats]:
        # Entrywise medians need not be positive definite, but the mean correlation matrix is.
        estimate = super().compute_point_estimate(values)
        sd = compute_sds(estimate)
        return estimate | {"cov": estimate["corr"] * np.outer(sd, sd)}

    @override
    def list_quantities(self, values: Values) -> list[Quantity]:
        attributes = list(self.space.attributes)
        first, second = ([attributes[k] for k in index] for index in np.triu_indices(len(attributes), 1))
        return [
            *super().list_quantities(values),
            Quantity("sd", compute_sds, (0, self.priors.max_sd), np.median, attributes),
            Quantity("corr", _flatten_correlations, _CORRELATION_BOUNDS, np.mean, first, second),
        ]

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Floats:
        return special.ndtr(
            rng.multivariate_normal(values["mu"], values["cov"], len(prior_index), method="eigh")
        )

    @override
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        prior = self.prior
        scale = np.full(prior.n_attributes, prior.cov_scale)
        factor = draw_covariance_factor(rng, scale, prior.cov_df, prior.max_sd)
        if np.isnan(factor).any():
            raise InputError(
                f"Priors has max_sd={prior.max_sd:g}, which truncates nearly all of the prior on cov, so "
                "that it cannot be simulated. Raise max_sd, or lower cov_scale."
            )
        mu_sd = prior.mu_scale / np.sqrt(rng.chisquare(prior.mu_df) / prior.mu_df)
        return {"mu": mu_sd * rng.standard_normal(prior.n_attributes), "cov": factor @ factor.T}

    @override
    def estimate_prior_sds(self, rng: np.random.Generator) -> dict[str, Floats]:
        # The prior is exchangeable, so all attributes and pairs are pooled.
        values = self._stack_prior_draws(rng)
        draws = {"base_rate": self.compute_base_rates(values), "corr": _flatten_correlations(values)}
        return {name: np.full(array.shape[1], array.std()) for name, array in draws.items() if array.size}

    @override
    def create_true_values(self, options: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        reject_options(options, ["mu", "cov"], "partial mastery")
        size = len(self.space.attributes)
        cov = np.atleast_2d(np.asarray(options.get("cov", np.eye(size)), dtype=np.float64))
        if cov.shape != (size, size) or not np.allclose(cov, cov.T) or np.linalg.eigvalsh(cov)[0] <= 0:
            raise InputError(f"cov must be a symmetric, positive definite matrix with {size} rows.")
        return {"mu": broadcast_by_label("mu", options.get("mu", 0), self.space.attributes), "cov": cov}

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        return self.add_replaced_variables(data, {})[0]

    @override
    def add_replaced_variables(self, data: Assessment, factories: Factories) -> tuple[Tensor, Ints]:
        from bayescdm.distributions.copula import add_mastery

        return add_mastery(self.prior, factories), self.compute_prior_index(data)

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        from scipy import stats

        prior, size = self.prior, self.prior.n_attributes
        mu = stats.multivariate_t(np.zeros(size), prior.mu_scale**2 * np.eye(size), prior.mu_df)
        eigenvalues = np.maximum(np.linalg.eigvalsh(values["cov"]), COVARIANCE_JITTER)
        inverse_wishart = (prior.cov_df + size + 1) * np.log(eigenvalues) + prior.cov_scale / eigenvalues
        return {"mu": np.atleast_1d(mu.logpdf(values["mu"])), "cov": -inverse_wishart.sum(axis=1) / 2}

    @override
    def format_remaining_priors(self, replaced: Collection[str]) -> list[str]:
        lines = zip(self.replaceable_variables, self.format_priors(), strict=True)
        return [line for name, line in lines if name not in replaced]

    @override
    def format_priors(self) -> list[str]:
        prior = self.prior
        mu, cov = ("I" if scale == 1 else f"{scale:g} I" for scale in (prior.mu_scale**2, prior.cov_scale))
        return [
            f"mu ~ MvStudentT(df={prior.mu_df:g}, 0, {mu})",
            f"cov ~ InverseWishart({cov}, df={prior.cov_df:g}), every SD below {prior.max_sd:g}",
        ]
