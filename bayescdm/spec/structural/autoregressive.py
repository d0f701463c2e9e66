"""Degrees of mastery whose probits form a first-order autoregression over the occasions.

    probit(mastery[t]) = mu[t] + terms[t] @ coefficient[t] + sd[t] * latent[t]
    latent[t] = autocorrelation[t] * latent[t - 1] + sqrt(1 - autocorrelation[t] ** 2) * innovation[t]
    innovation[t] ~ MVN(0, innovation_corr[t]),  and latent = innovation at the first occasion

So every entry of ``latent`` is standard normal. ``cov`` and ``corr`` are the moments of the probits in the
whole population, the effects of the terms included.

The prior SD of the coefficients is proportional to ``sd[0]``. The data identify ``coefficient / sd``, so
under a fixed one, each of the many small coefficients would favor a larger ``sd``, and with it more growth.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import Factor
from bayescdm.data.limits import MAX_PARTIAL_ATTRIBUTES, MAX_PARTIAL_OCCASIONS, require_at_most
from bayescdm.data.predictors import Predictors
from bayescdm.errors import InputError, Option
from bayescdm.kernels.likelihood.probit_rates import ProbitParameters, ProbitRows, sum_base_rates
from bayescdm.spec.parameters import UNBOUNDED, ParameterSpec, Tensor, Values, monitor_upper_triangle
from bayescdm.spec.structural.base import LatentSupport, StructuralModel
from bayescdm.spec.structural.conditional_means import ConditionalMeans
from bayescdm.spec.structural.copula import COVARIANCE_JITTER, GaussianCopula, compute_sds
from bayescdm.spec.structural.longitudinal import LongitudinalStructure
from bayescdm.spec.structural.normal_mixture import NodeProposal, compute_shared_support
from bayescdm.validation import broadcast_by_label, reject_options

_TRUE_GROWTH, _TRUE_AUTOCORRELATION = 0.5, 0.7  # the defaults of `simulate`


class Recursion(NamedTuple):
    """residual[t] = slope[t] * residual[t - 1] + factor[t] @ noise[t], with any leading axes."""

    slope: Floats  # (T, K), with zeros at the first occasion
    factor: Floats  # (T, K, K) lower triangular


@dataclass(frozen=True, eq=False)
class _PooledOccasions(GaussianCopula):
    """A random person at a random occasion."""

    @override
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        support = _compute_occasion_support(values, n_nodes, seed)
        return support._replace(class_priors=support.class_priors.mean(axis=0, keepdims=True))


def _compute_occasion_support(values: Values, n_nodes: int, seed: int) -> LatentSupport:
    """Compute a class prior for each occasion: the normal distribution that has the population's moments."""
    mu, cov = values["mu"], values["cov"]
    proposals = [NodeProposal.from_moments(*pair, 0 * cov[0], mu[:0]) for pair in zip(mu, cov, strict=True)]
    return compute_shared_support(proposals, list(mu[:, None]), n_nodes, seed)


def _scale_correlations(corr: Floats, sd: Floats) -> Floats:
    return corr * sd[..., None] * sd[..., None, :]


@dataclass(frozen=True, eq=False, kw_only=True)
class AutoregressiveCopula(LongitudinalStructure):
    """The occasions' means, SDs and innovation correlations are pooled as those of equal subgroups are."""

    def __post_init__(self) -> None:
        if not self.has_forgetting:
            raise InputError(Option("forgetting"), " applies only to binary attributes. Leave it out.")
        size, n_occasions = len(self.space.attributes), len(self.occasions.labels)
        context = "for partial mastery over time"
        require_at_most(size, MAX_PARTIAL_ATTRIBUTES, f"attributes {context}", "Use fewer.")
        require_at_most(n_occasions, MAX_PARTIAL_OCCASIONS, f"occasions {context}", "Use fewer.")
        self.pooled_copies  # noqa: B018  (validates the priors)

    @cached_property
    def pooled_copies(self) -> ConditionalMeans:
        """The model whose subgroups have the prior of these occasions. The first is its reference."""
        (column, labels), fields = self.occasions, ("copula", self.space, self.priors, self.n_persons)
        predictors = Predictors(subgroup=Factor(column, labels, (1,) * len(labels)))
        return ConditionalMeans(*fields, base=GaussianCopula(*fields), predictors=predictors, rows=None)

    @property
    @override
    def rate_parameters(self) -> tuple[ParameterSpec, ...]:
        return (ParameterSpec("base_rate", ("occasion", "attribute"), is_derived=True),)

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        _, cov, corr = (replace(p, dims=("occasion", *p.dims)) for p in self.pooled_copies.base.parameters)
        return (
            *self.rate_parameters,
            ParameterSpec("mu", ("occasion", "attribute"), UNBOUNDED, np.median),
            ParameterSpec("sd", ("occasion", "attribute"), (0, np.inf), np.median),
            ParameterSpec("autocorrelation", ("transition", "attribute"), corr.bounds),
            ParameterSpec("innovation_corr", corr.dims, corr.bounds, monitor=monitor_upper_triangle),
            replace(cov, is_derived=True),
            corr,
            *self.effect_parameters,
        )

    @property
    @override
    def person_parameters(self) -> tuple[ParameterSpec, ...]:
        return self.pooled_copies.base.person_parameters

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        return super().coords | self.pooled_copies.base.coords

    def name_copies(self, mu: Floats, cov: Floats) -> dict[str, Floats]:
        """Convert the (..., T, K) means and (..., T, K, K) covariances of `pooled_copies` to parameters."""
        corr = self.pooled_copies.base.derive_values({"cov": cov})["corr"]
        return {"mu": mu, "sd": compute_sds({"cov": cov}), "innovation_corr": corr}

    def _pad_autocorrelation(self, values: Values) -> Floats:
        return np.concatenate([0 * values["sd"][..., :1, :], values["autocorrelation"]], axis=-2)

    def _compute_moments(self, values: Values) -> tuple[Floats, Floats]:
        """Return the slopes of `Recursion`, and the covariances of what is added to them."""
        sd, autocorrelation = values["sd"], self._pad_autocorrelation(values)
        added = _scale_correlations(values["innovation_corr"], sd * np.sqrt(1 - autocorrelation**2))
        return autocorrelation * sd / np.roll(sd, 1, axis=-2), added

    def create_recursion(self, values: Values) -> Recursion:
        """Convert values with any leading axes. Without `is_conditional`, it starts from the population."""
        slope, added = self._compute_moments(values)
        if not self.is_conditional:
            added[..., 0, :, :] = values["cov"][..., 0, :, :]
        return Recursion(slope, np.linalg.cholesky(added + COVARIANCE_JITTER * np.eye(slope.shape[-1])))

    def compute_means(self, values: Values, persons: Ints | slice) -> Floats:
        """Compute the (N, T, K) mean probits of some of the persons."""
        _, terms, term_index = self.require_persons()
        terms = terms[term_index[persons]]
        coefficient = values["coefficient"] if terms.shape[2] else values["mu"][:, None][:, :0]
        return np.asarray(values["mu"] + np.einsum("ntr,trk->ntk", terms, coefficient), order="C")

    @override
    def summarize_histories(self, values: Values, terms: Floats, counts: Floats) -> dict[str, Floats]:
        mu, shares, zeros = values["mu"], counts / counts.sum(), np.zeros(len(counts), np.int64)
        coefficient = values.get("coefficient", mu[:, :, None][:, :, :0])
        (slope, cov), inverse_scale = self._compute_moments(values), 1 / np.hypot(1, values["sd"])
        rates = np.empty_like(mu)
        for t in range(mu.shape[1]):
            cov[:, t] += _scale_correlations(cov[:, t - 1], slope[:, t])
            rates[:, [t]] = sum_base_rates(
                ProbitRows(zeros, zeros, terms[:, t], shares, zeros),
                ProbitParameters(mu[:, [t]], inverse_scale[:, [t]], coefficient[:, t], 0 * mu[:, :1]),
            )
        centered = terms - np.tensordot(shares, terms, 1)
        cov += coefficient.mT @ np.einsum("u,utr,uts->trs", shares, centered, centered) @ coefficient
        return {"base_rate": rates, "cov": cov, **self.pooled_copies.base.derive_values({"cov": cov})}

    @override
    def compute_point_estimate(self, values: Values) -> dict[str, Floats]:
        # Entrywise medians need not be positive definite, but the mean correlation matrix is.
        estimate = super().compute_point_estimate(values)
        return estimate | {"cov": _scale_correlations(estimate["corr"], compute_sds(estimate))}

    @override
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        return _compute_occasion_support({**values, **self.derive_values(values)}, n_nodes, seed)

    @override
    def marginalize(self) -> StructuralModel:
        return _PooledOccasions("copula", self.space, self.priors, self.n_persons)

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Floats:
        """Draw each row on its own, from the normal distribution that has its occasion's moments."""
        cov, size = {**values, **self.derive_values(values)}["cov"], len(self.space.attributes)
        factor = np.linalg.cholesky(cov + COVARIANCE_JITTER * np.eye(size))[prior_index]
        noise = rng.standard_normal((len(prior_index), size, 1))
        return np.asarray(special.ndtr(values["mu"][prior_index] + (factor @ noise)[..., 0]))

    @override
    def draw_histories(self, values: Values, rng: np.random.Generator) -> Floats:
        probits, residual = self.compute_means(values, slice(None)), np.zeros(1)
        for t, (slope, factor) in enumerate(zip(*self.create_recursion(values), strict=True)):
            residual = slope * residual + rng.standard_normal(probits[:, t].shape) @ factor.T
            probits[:, t] += residual
        return special.ndtr(probits)

    @override
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        copies = self.pooled_copies.draw_copies(rng)
        values = self.name_copies(*(np.array([copy[name] for copy in copies]) for name in ("mu", "cov")))
        (n_occasions, size), n_terms = values["mu"].shape, len(self.covariates.terms)
        values["autocorrelation"] = rng.uniform(-1, 1, (n_occasions - 1, size))
        if n_terms:
            values["coefficient"] = rng.normal(
                0, self.priors.coefficient_sd * values["sd"][0], (n_occasions, n_terms, size)
            )
        return values

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        cov = _scale_correlations(values["innovation_corr"], values["sd"])
        log_priors = self.pooled_copies.compute_copy_log_priors(
            {"subgroup_mu": values["mu"], "subgroup_cov": cov}
        )
        if "coefficient" in values:
            sd = self.priors.coefficient_sd * values["sd"][:, :1, None]
            by_entry = -((values["coefficient"] / sd) ** 2) / 2 - np.log(sd)
            log_priors["coefficient"] = by_entry.sum(axis=(1, 2, 3))
        return log_priors

    @override
    def create_true_values(self, options: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        """``cov`` is that of every occasion's innovations. Covariates act on the later occasions."""
        context = "partial mastery over occasions"
        reject_options(options, ["mu", "cov", "autocorrelation", "coefficients"], context)
        attributes, labels = self.space.attributes, self.occasions.labels
        rows = options.get("mu", _TRUE_GROWTH * np.arange(len(labels)))
        if isinstance(rows, Mapping):
            rows = {str(label): row for label, row in rows.items()}
            rows = [rows[label] for label in labels] if rows.keys() == set(labels) else None
        rows = rows.tolist() if isinstance(rows, np.ndarray) else rows
        if not isinstance(rows, list | tuple) or len(rows) != len(labels):
            raise InputError(
                f"With occasions, mu must be a list or a dict with an entry for each of {', '.join(labels)}. "
                "An entry is one number, or one for each attribute."
            )
        mu = np.array([broadcast_by_label("Each entry of mu", row, attributes) for row in rows])
        base_options = {name: options[name] for name in options.keys() & {"cov"}}
        cov = self.pooled_copies.base.create_true_values(base_options, rng)["cov"]
        requested = options.get("autocorrelation", _TRUE_AUTOCORRELATION)
        autocorrelation = broadcast_by_label("autocorrelation", requested, attributes)
        if np.abs(autocorrelation).max() > 1:
            raise InputError(f"autocorrelation is {requested!r}, but must be from -1 to 1.")
        values = self.name_copies(mu, np.tile(cov, (len(labels), 1, 1)))
        values["autocorrelation"] = np.tile(autocorrelation, (len(labels) - 1, 1))
        if self.covariates.terms:
            values["coefficient"] = self.create_true_coefficients(options)
        return values

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        from bayescdm.distributions.copula import add_autoregressive_mastery

        copies, coefficient_sd = self.pooled_copies, self.priors.coefficient_sd
        return add_autoregressive_mastery(
            copies.base.prior, copies.pooling, self.require_persons(), coefficient_sd
        )

    @override
    def format_priors(self) -> list[str]:
        pooling, (mu, cov) = self.pooled_copies.pooling, self.pooled_copies.base.format_priors()
        lines = [
            mu,
            cov,
            "at each occasion, the probits of the base rates are those of mu and cov, plus centered "
            f"deviations of Normal(0, {pooling.common_sd:g}) in all attributes and "
            f"Normal(0, {pooling.specific_sd:g}) in each",
            "sd and innovation_corr are those of cov at the first occasion, and of Wishart(cov / "
            f"{pooling.wishart_df:g}, df={pooling.wishart_df:g}) at each later one",
            "autocorrelation ~ Uniform(-1, 1)",
        ]
        if self.covariates.terms:
            sd = self.priors.coefficient_sd
            lines.append(
                f"coefficient ~ Normal(0, {sd:g} times the first sd), on the {self.space.effect_scale}"
            )
        return lines
