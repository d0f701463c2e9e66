"""The objective of a mode: the likelihood times the Beta and Dirichlet densities, under order constraints."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.errors import InputError, Option
from bayescdm.inference.covariance.derivatives import ModelDerivatives
from bayescdm.inference.covariance.information import InformationMatrices
from bayescdm.kernels.em.acceleration import OptimizeResult
from bayescdm.kernels.em.m_step import Constraints
from bayescdm.kernels.steps.layout import StepKind, StepLayout
from bayescdm.kernels.steps.prior import compute_pseudo_counts
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values


def pack_probabilities(probability: Floats) -> Floats:
    """Convert (G,) probabilities to the start of a parameter vector: sqrt(1 - p) and sqrt(p), interleaved."""
    return np.sqrt(np.column_stack([1 - probability, probability])).ravel()


def create_constraints(layout: StepLayout, is_ordered: bool) -> Constraints:
    """Combine the rules in ``layout`` with their order constraints, if ``is_ordered``."""
    is_monotone = np.repeat(layout.kind == StepKind.MONOTONE, np.diff(layout.offsets))[:, None]
    covers = (np.where(is_monotone, cover, -1) for cover in (layout.predecessors, layout.successors))
    return Constraints(layout, is_ordered, *covers)


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    """A model as a function of one parameter vector. Without ``prior``, it is the plain likelihood."""

    model: Model
    prior: bool

    # Coarse optimizations whose objectives differ by less than this found the same optimum.
    optimum_tolerance: ClassVar[float] = 0.02

    @cached_property
    def constraints(self) -> Constraints:
        """The rules and order constraints."""
        return create_constraints(self.model.measurement.layout, self.prior)

    @cached_property
    def pseudo_counts(self) -> Floats:
        """(G, 2): the Beta priors, as failures and successes added to each latent group."""
        counts = compute_pseudo_counts(self.model.measurement.layout)
        return counts if self.prior else np.zeros_like(counts)

    @property
    def effect_weight_power(self) -> float:
        """The exponent of the effect weights in their Dirichlet density."""
        layout = self.model.measurement.layout
        return layout.effect_concentration - 1 if self.prior and layout.n_effects.max() > 1 else 0.0

    @property
    def has_structural_prior(self) -> bool:
        """Whether the structural model's prior enters the objective."""
        return False

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The nominal number of free parameters."""

    @property
    def n_identified(self) -> int:
        """The number of parameters that the data can identify."""
        return self.n_parameters

    @property
    @abstractmethod
    def iteration_cost(self) -> int:
        """The approximate number of multiplications in one iteration."""

    @abstractmethod
    def pack(self, values: Values) -> Floats:
        """Convert values to a parameter vector."""

    @abstractmethod
    def unpack(self, vector: Floats) -> dict[str, Floats]:
        """Convert a parameter vector to values."""

    @abstractmethod
    def create_start(self, probability: Floats, rng: np.random.Generator | None) -> Floats:
        """Create a vector with these probabilities. Its structural part is random if ``rng`` is given."""

    @abstractmethod
    def optimize_coarse(self, start: Floats) -> OptimizeResult:
        """Optimize to a tolerance that distinguishes local optima."""

    @abstractmethod
    def refine_optimum(self, start: Floats) -> OptimizeResult:
        """Optimize to the tolerance that is reported."""

    def optimize_nested(self, start: Floats) -> OptimizeResult:
        """Optimize from the mode of a similar model, to a tolerance that suits their likelihood ratio."""
        return self.refine_optimum(start)

    @abstractmethod
    def differentiate(self, values: Values) -> ModelDerivatives:
        """Compute the derivatives of the support at these values."""

    def compute_information(self, values: Values) -> InformationMatrices:
        """Create the information matrices at these values."""
        return InformationMatrices(
            self.model,
            values["probability"],
            self.differentiate(values),
            self.pseudo_counts,
            self.effect_weight_power,
        )

    def require_mode(self) -> None:
        """Raise `InputError` for clusters, and for a prior whose density is unbounded."""
        if cluster := self.model.structural.get_predictors().cluster:
            raise InputError(
                f"A model with clusters ({cluster.column!r}) has no mode: its density is infinite where "
                "their SD is 0. Sample the posterior, or leave out ",
                Option("cluster"),
                " and pass the column to read() as ",
                Option("psu"),
                ", which corrects the standard errors.",
            )
        priors, layout = self.model.measurement.priors, self.model.measurement.layout
        guess, slip, group = layout.prior_shapes.swapaxes(0, 1)
        shapes = {
            "guess": guess,
            "slip": slip,
            "group": group[layout.kind == StepKind.UNCONSTRAINED],
            "shares": priors.shares if layout.n_effects.max() > 1 else 1,
            "proportions": priors.proportions if self.has_structural_prior else 1,
        }
        for name, shape in shapes.items():
            if self.prior and np.min(shape, initial=1) < 1:
                raise InputError(
                    f"Priors has {name}={getattr(priors, name)!r}. A shape below 1 makes the density "
                    "infinite at a boundary, so the posterior has no mode. Raise it to 1 or more, pass "
                    "prior=False, or sample the posterior."
                )
