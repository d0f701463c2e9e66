"""Degrees of mastery that depend on person columns.

    probit(mastery of person i) ~ MVN(mu[subgroup of i] + eta[i], cov[subgroup of i])

``mu``, ``cov`` and ``corr`` are the moments of the probits in the whole population, and ``explained_cov`` is
the covariance of eta.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast, override

import numpy as np
from scipy import sparse, special

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.predictors import PersonRows, Predictors
from bayescdm.kernels.hmc.pooling import PoolingPrior
from bayescdm.kernels.likelihood.probit_rates import ProbitParameters, ProbitRows, sum_base_rates
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.parameters import POSITIVE, ParameterSpec, Quantity, Tensor, Values
from bayescdm.spec.structural.base import LatentSupport, StructuralModel
from bayescdm.spec.structural.conditional import ConditionalStructure
from bayescdm.spec.structural.copula import COVARIANCE_JITTER, GaussianCopula, compute_sds
from bayescdm.spec.structural.normal_mixture import DesignMoments, NodeProposal, compute_shared_support

# The prior SDs of a subgroup's deviations in the probits of its base rates, as fractions of ``mu_scale``.
# Subgroups differ more in their general level than in single attributes.
_COMMON_DEVIATION, _SPECIFIC_DEVIATION = 0.75, 0.5
_ADDED_WISHART_DF = 10  # to the number of attributes; SDs then differ between subgroups by about a fifth
_EXPLAINED_INFLATION = 2.0  # of the covariance of eta in the nodes, which then cover it to about 3 SDs


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalMeans(ConditionalStructure):
    """The base is a `GaussianCopula`. The subgroups' copies have the joint prior of `PoolingPrior`."""

    base: GaussianCopula

    @classmethod
    def from_structure(cls, structural: StructuralModel, data: Assessment) -> Self:
        """Return ``structural`` itself or, for one population, the equivalent model without predictors."""
        if isinstance(structural, cls):
            return structural
        base, fields = (
            cast(GaussianCopula, structural),
            (structural.name, structural.space, structural.priors),
        )
        return cls(*fields, data.n_rows, base=base, predictors=Predictors(), rows=None).bind_persons(data)

    @property
    @override
    def copy_prefix(self) -> str:
        return super().copy_prefix if self.predictors.columns else ""

    @cached_property
    def pooling(self) -> PoolingPrior:
        """The kernels' description of the joint prior."""
        sizes, scale = np.array(self.copy_sizes), self.priors.mu_scale
        return PoolingPrior(
            shares=sizes / sizes.sum(),
            reference=int(sizes.argmax()),
            common_sd=_COMMON_DEVIATION * scale,
            specific_sd=_SPECIFIC_DEVIATION * scale,
            wishart_df=float(len(self.space.attributes) + _ADDED_WISHART_DF),
        )

    @property
    @override
    def population_parameters(self) -> tuple[ParameterSpec, ...]:
        parameters = {p.name: replace(p, is_derived=True) for p in self.base.parameters}
        explained = [replace(parameters["cov"], name="explained_cov", estimator=np.mean)]
        return (
            *parameters.values(),
            ParameterSpec("base_rate", ("attribute",), is_derived=True),
            *(explained if self.predictors.has_linear_predictor else []),
        )

    @override
    def marginalize(self) -> StructuralModel:
        """Return the normal distribution that has the population's moments."""
        return self.base

    def _get_effects(self, values: Values) -> tuple[Floats, Floats]:
        """Return draws of the coefficients and the cluster effects. Without clusters, one effect is 0."""
        zeros = np.zeros_like(self.get_copies(values, "mu", 1)[:, :1])
        return values.get("coefficient", zeros[:, :0]), values.get("cluster_effect", zeros)

    @cached_property
    def _design_moments(self) -> DesignMoments:
        """The moments of the subgroup indicators, the terms and the cluster indicators."""
        rows, cluster = self.require_rows(), self.predictors.cluster
        subgroups, clusters = (
            sparse.eye_array(size, format="csr")[index]
            for size, index in [
                (len(self.copies), rows.subgroup),
                (len(cluster.levels) if cluster else 1, rows.cluster),
            ]
        )
        matrix = sparse.hstack([subgroups, sparse.csr_array(rows.terms), clusters], "csr")
        return DesignMoments.from_matrix(matrix, rows.weights / rows.weights.sum())

    @override
    def summarize_population(self, values: Values) -> dict[str, Floats]:
        moments, n_copies = self._design_moments, len(self.copies)
        coefficients = np.concatenate([self.get_copies(values, "mu", 1), *self._get_effects(values)], axis=1)
        mu, cov = moments.summarize_products(coefficients)
        cov += (moments.mean[:n_copies, None, None] * self.get_copies(values, "cov", 1)).sum(axis=1)
        summary = {"mu": mu, "cov": cov, **self.base.derive_values({"cov": cov})}
        if self.predictors.has_linear_predictor:
            coefficients[:, :n_copies] = 0
            summary["explained_cov"] = moments.summarize_products(coefficients)[1]
        return summary

    @override
    def average_base_rates(self, values: Values, rows: PersonRows, segment: Ints) -> Floats:
        inverse_scale = 1 / _compute_scales(self.get_copies(values, "cov", 1))
        totals = sum_base_rates(
            ProbitRows(rows.subgroup, rows.cluster, rows.terms, rows.weights, segment),
            ProbitParameters(self.get_copies(values, "mu", 1), inverse_scale, *self._get_effects(values)),
        )
        return np.asarray(totals / np.maximum(np.bincount(segment, rows.weights), TINY)[:, None])

    @override
    def shift_copies(self, values: Values, shift: Floats) -> dict[str, Floats]:
        name = f"{self.copy_prefix}mu"
        return {name: values[name] + (shift[:, None] if self.copy_dims else shift)}

    def _compute_row_means(self, values: Values, rows: PersonRows) -> Floats:
        return self.get_copies(values, "mu")[rows.subgroup] + self.compute_linear_predictors(values, rows)

    @override
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        """The nodes depend on ``values`` alone, so a person's result does not depend on the other rows."""
        if (rows := self.rows) is None:
            return self.base.compute_support(values, n_nodes, seed)
        predictors, size = self.predictors, len(self.space.attributes)
        explained_cov: Floats = np.zeros((size, size))
        if predictors.has_linear_predictor:
            explained_cov = {**values, **self.derive_values(values)}["explained_cov"]
        # A rare level, or one cluster, can be far outside that covariance.
        offsets = [values.get("cluster_effect", np.zeros((0, size)))] + [
            covariate.setting_terms @ values["coefficient"][terms]
            for covariate, terms in zip(predictors.covariates, predictors.term_slices, strict=True)
        ]
        proposals = [
            NodeProposal.from_moments(mu, cov, _EXPLAINED_INFLATION * explained_cov, np.vstack(offsets))
            for mu, cov in zip(self.get_copies(values, "mu"), self.get_copies(values, "cov"), strict=True)
        ]
        boundaries = np.searchsorted(rows.subgroup, np.arange(1, len(proposals)))
        means = np.split(self._compute_row_means(values, rows), boundaries)
        return compute_shared_support(proposals, means, n_nodes, seed)

    @override
    def compute_point_estimate(self, values: Values) -> dict[str, Floats]:
        copies = [
            {"cov": self.base.compute_point_estimate(draws | self.base.derive_values(draws))["cov"]}
            for draws in self.split_copies(values, 1)
        ]
        population = self.base.compute_point_estimate(values)
        return super().compute_point_estimate(values) | population | self.stack_copies(copies)

    @override
    def list_quantities(self, values: Values) -> list[Quantity]:
        # The prior bounds a residual SD, and not the population's.
        quantities = self.base.list_quantities(values)
        return [q._replace(bounds=POSITIVE) if q.name == "sd" else q for q in quantities]

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Floats:
        if self.rows is None:
            return self.base.draw_attributes(values, prior_index, rng)
        rows = self.rows.select_rows(prior_index)
        probits = self._compute_row_means(values, rows)
        for subgroup, cov in enumerate(self.get_copies(values, "cov")):
            persons = np.flatnonzero(rows.subgroup == subgroup)
            probits[persons] += rng.multivariate_normal(np.zeros(len(cov)), cov, len(persons), method="eigh")
        return special.ndtr(probits)

    @override
    def draw_copies(self, rng: np.random.Generator) -> list[dict[str, Floats]]:
        from scipy import stats

        common, pooling = self.base.draw_prior(rng), self.pooling
        shape, df = (len(self.copies), len(common["mu"])), pooling.wishart_df
        cov = stats.wishart.rvs(df, common["cov"] / df, shape[0], rng).reshape(*shape, -1)
        cov[pooling.reference] = common["cov"]
        deviations = rng.standard_normal(shape) @ np.linalg.cholesky(self._deviation_cov).T
        probits = common["mu"] / _compute_scales(common["cov"]) + deviations - pooling.shares @ deviations
        return [
            {"mu": b * _compute_scales(copy_cov), "cov": copy_cov}
            for b, copy_cov in zip(probits, cov, strict=True)
        ]

    @property
    def _deviation_cov(self) -> Floats:
        pooling = self.pooling
        return pooling.common_sd**2 + pooling.specific_sd**2 * np.eye(len(self.space.attributes))

    @override
    def compute_copy_log_priors(self, values: Values) -> dict[str, Floats]:
        pooling, size = self.pooling, len(self.space.attributes)
        cov = self.get_copies(values, "cov", 1) + COVARIANCE_JITTER * np.eye(size)
        scales, df, reference = _compute_scales(cov), pooling.wishart_df, pooling.reference
        probits = self.get_copies(values, "mu", 1) / scales
        common = {"mu": pooling.shares @ probits * scales[:, reference], "cov": cov[:, reference]}
        log_priors = self.base.compute_log_priors(common)
        deviations = probits - probits.mean(axis=1, keepdims=True)
        squares = (deviations @ np.linalg.inv(self._deviation_cov) * deviations).sum(axis=(1, 2))
        log_jacobian = -np.log(np.delete(scales, reference, axis=1)).sum(axis=(1, 2))
        others, reference_cov = np.delete(cov, reference, axis=1), cov[:, [reference]]
        wishart = (df - size - 1) * np.linalg.slogdet(others).logabsdet - df * (
            np.linalg.slogdet(reference_cov).logabsdet
            + np.linalg.trace(np.linalg.solve(reference_cov, others))
        )
        return {
            "mu": log_priors["mu"] - squares / 2 + log_jacobian,
            "cov": log_priors["cov"] + wishart.sum(axis=1) / 2,
        }

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        from bayescdm.distributions.copula import add_conditional_mastery
        from bayescdm.distributions.effects import add_linear_predictors

        rows, priors, eta = self.require_rows(), self.priors, None
        if self.predictors.has_linear_predictor:
            eta = add_linear_predictors(self.predictors, rows, priors.coefficient_sd, priors.cluster_sd)
        return add_conditional_mastery(self.base.prior, self.pooling, rows, eta, self.copy_prefix)

    @override
    def format_priors(self) -> list[str]:
        lines, pooling, subgroup = super().format_priors(), self.pooling, self.predictors.subgroup
        if not subgroup:
            return lines
        common, df = self.base.format_priors(), pooling.wishart_df
        return [
            *common,
            f"for each level of {subgroup.column}, the probits of the base rates are those of mu and cov, "
            f"plus centered deviations of Normal(0, {pooling.common_sd:g}) in all attributes and "
            f"Normal(0, {pooling.specific_sd:g}) in each",
            f"the largest level has cov, and each other one Wishart(cov / {df:g}, df={df:g})",
            *lines[len(common) :],
        ]


def _compute_scales(cov: Floats) -> Floats:
    """Compute the divisors that turn ``mu`` into the probits of the base rates."""
    return np.asarray(np.hypot(1, compute_sds({"cov": cov})))
