"""The optimizers, and the mode that they return."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from bayescdm.arrays import Bools
from bayescdm.data.assessment import Assessment
from bayescdm.errors import InputError
from bayescdm.inference.covariance.estimators import (
    Covariance,
    Estimator,
    estimate_covariance,
    estimate_default_covariance,
    expand_covariance,
)
from bayescdm.inference.covariance.information import BOUNDARY_TOLERANCE, InformationMatrices, is_on_boundary
from bayescdm.inference.dispatch import Algorithm, select_algorithm
from bayescdm.inference.mcmc.draws import Draws, SamplerConfig
from bayescdm.inference.optimization.binary import BinaryObjective
from bayescdm.inference.optimization.conditional import ConditionalObjective
from bayescdm.inference.optimization.markov import MarkovObjective
from bayescdm.inference.optimization.objective import Objective
from bayescdm.inference.optimization.partial_mastery import PartialMasteryObjective
from bayescdm.inference.sampling import sample_posterior
from bayescdm.inference.survey.composition import append_composition_rows
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.conditional_means import ConditionalMeans
from bayescdm.spec.structural.conditional_profiles import ConditionalProfiles
from bayescdm.spec.structural.copula import GaussianCopula
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.markov import MarkovStructure

# With this many persons per parameter, parameter uncertainty changes accuracy by less than .01.
_PERSONS_PER_PARAMETER = 20
_POSTERIOR_DRAWS, _POSTERIOR_TUNE = 150, 300  # per chain

_REMEDY = ("Sample the posterior instead.",)
_OPTIMIZERS: list[Algorithm[Callable[[Model, bool], Objective]]] = [
    Algorithm("EM", BinaryObjective, DirichletStructure, _REMEDY, supports_weights=True),
    Algorithm("EM", ConditionalObjective, ConditionalProfiles, _REMEDY, supports_weights=True),
    Algorithm("EM", MarkovObjective, MarkovStructure, _REMEDY),
    Algorithm(
        "EM", PartialMasteryObjective, (GaussianCopula, ConditionalMeans), _REMEDY, supports_weights=True
    ),
]


def create_objective(model: Model, prior: bool) -> Objective:
    """Create the objective of the optimizer that supports ``model``."""
    return select_algorithm(_OPTIMIZERS, model)(model, prior)


@dataclass(frozen=True, eq=False, kw_only=True)
class Optimum(Estimates):
    """The best mode found, as a single draw.

    Attributes
    ----------
    log_objective
        ``log_likelihood`` plus the log Beta and Dirichlet densities, without their normalizers.
    n_starts, n_best
        The starts tried, and how many of them reached this objective.
    requested_estimator
        The covariance estimator, if not the default.
    saved_factor
        The covariance factor, if it need not be computed.
    saved_posterior
        `as_posterior`, for a mode that was saved without its responses.
    """

    kind = "mode"

    log_likelihood: float
    log_objective: float
    reached_tolerance: bool
    n_starts: int
    n_best: int
    requested_estimator: Estimator | None = None
    saved_factor: Values | None = None
    saved_posterior: Draws | None = None

    @cached_property
    def objective(self) -> Objective:
        """The function that was maximized."""
        return create_objective(self.model, self.prior)

    @property
    @override
    def converged(self) -> bool:
        return self.reached_tolerance

    @property
    @override
    def convergence_detail(self) -> str:
        if not self.converged:
            return "the objective was still increasing at the iteration limit. Try a simpler rule."
        hint = " A higher one may exist: try more starts=." if self.n_best == 1 < self.n_starts else ""
        return f"{self.n_best} of {self.n_starts} starts reached the best mode.{hint}"

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        self.require_unweighted("AIC")
        return 2 * (self.objective.n_identified - self.log_likelihood)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        self.require_unweighted("BIC")
        n_respondents = max(self.provenance.screening.n_respondents, 1)
        return float(np.log(n_respondents)) * self.objective.n_identified - 2 * self.log_likelihood

    @property
    def estimator(self) -> Estimator:
        """The estimator of `covariance_factor`."""
        return self.requested_estimator or self._covariance[0]

    @property
    @override
    def covariance_factor(self) -> Values:
        return self._covariance[1] if self.saved_factor is None else self.saved_factor

    @cached_property
    def _covariance(self) -> tuple[Estimator, Values]:
        """The estimator and its factor. The information matrices are larger, so they are not retained."""
        self.require_data("another covariance estimator")
        with track_progress("Computing standard errors"):
            information = self.objective.compute_information(self.get_draw(0))
            covariance = self._estimate_covariance(information)
            return covariance.estimator, append_composition_rows(
                self, expand_covariance(information, covariance)
            )

    def _estimate_covariance(self, information: InformationMatrices) -> Covariance:
        if self.requested_estimator is None:
            return estimate_default_covariance(information)
        if covariance := estimate_covariance(information, self.requested_estimator):
            return covariance
        raise InputError(
            f"The {self.requested_estimator.name} information is not positive definite at this mode, so it "
            "gives no standard errors. That is common on a boundary, or with unidentified parameters. "
            f"Leave covariance= out to use {estimate_default_covariance(information).estimator.name}."
        )

    @cached_property
    @override
    def as_posterior(self) -> Estimates:
        # Standard errors would not do: in a small sample the mode lies on boundaries, where they are 0.
        if self.provenance.screening.n_respondents >= _PERSONS_PER_PARAMETER * self.objective.n_identified:
            return self
        if self.saved_posterior:
            return self.saved_posterior
        data = self.require_data("the uncertainty of a mode from so small a sample")
        unweighted = self.model.with_data(
            Assessment.from_scores(
                data.scores, data.q, data.persons, person_data=data.person_data, occasions=data.occasions
            )
        )
        config = SamplerConfig(seed=self.seed, draws=_POSTERIOR_DRAWS, tune=_POSTERIOR_TUNE, progressbar=None)
        return sample_posterior(unweighted, "auto", config)

    @override
    def drop_standard_errors(self) -> Self:
        return replace(self, saved_factor={})

    def find_boundary_steps(self) -> Bools:
        """Return the (S,) mask of steps with a probability of 0 or 1, or with an active order constraint."""
        groups, layout = self.model.measurement.latent_groups, self.model.measurement.layout
        p = self.values["probability"][0]
        is_active = is_on_boundary(p)
        if self.prior:
            is_constrained = ((layout.kind == StepKind.MONOTONE) | (layout.n_effects > 1))[groups.step_index]
            is_tied = (layout.predecessors >= 0) & (p[:, None] - p[layout.predecessors] < BOUNDARY_TOLERANCE)
            is_active |= is_constrained & is_tied.any(axis=1)
            is_active[groups.full_mastery_index] |= (
                p[groups.full_mastery_index] - p[groups.no_mastery_index] < BOUNDARY_TOLERANCE
            )
        return np.logical_or.reduceat(is_active, groups.no_mastery_index)
