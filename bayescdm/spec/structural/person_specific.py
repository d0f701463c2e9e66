"""Structural models in which each person has their own prior, through a linear predictor.

    binary:           class_priors[u] = softmax(design[u] @ coefficients)
    partial mastery:  probit(mastery) ~ MVN(design[u] @ coefficients, residual_cov)

Persons with equal rows of the design share the prior index u. The other parameters describe the population.
"""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import override

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.errors import InputError
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.parameters import POSITIVE, UNBOUNDED, ParameterSpec, Quantity, Tensor, Values
from bayescdm.spec.structural.base import LatentSupport, StructuralModel
from bayescdm.spec.structural.copula import compute_sds
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.discrete import DiscreteStructure
from bayescdm.spec.structural.normal_mixture import DesignMoments, NodeProposal, compute_shared_support

COEFFICIENTS = "design_coefficient"

_LOG_ZERO = -2000.0  # a linear predictor whose softmax underflows to 0


@dataclass(frozen=True, eq=False, kw_only=True)
class PersonSpecificStructure(StructuralModel):
    """The part that both latent spaces share.

    Attributes
    ----------
    population
        The model whose parameters summarize all persons.
    design
        None in a fit that was saved without its persons. The support is then the population's.
    selected_rows
        The rows of the design for which `compute_support` computes class priors, if not all.
    """

    has_person_priors = True

    population: StructuralModel
    design: PersonDesign | None
    selected_rows: Ints | None = None

    @staticmethod
    @abstractmethod
    def apply_link(rows: Floats) -> Floats:
        """Convert persons' proportions or means, along the last axis, to their linear predictors."""

    @staticmethod
    @abstractmethod
    def summarize_population(values: Values, matrix: Floats, shares: Floats) -> dict[str, Floats]:
        """Compute draws of the population's parameters, given each design row's (U,) share of the persons."""

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        n_terms = self.design.matrix.shape[1] if self.design else 0
        return self.population.coords | {"design_term": list(map(str, range(n_terms)))}

    @override
    def compute_prior_index(self, data: Assessment) -> Ints:
        if not data.n_persons:
            return super().compute_prior_index(data)
        if self.design is None or not self.design.applies_to(data):
            raise InputError(
                "In this fit each person has their own prior, and that of a new person is unknown. Add the "
                "new persons to the data and sample again, or score them with a fit whose prior is the same "
                "for everyone."
            )
        return self.design.prior_index

    @override
    def get_person_design(self) -> PersonDesign | None:
        return self.design

    @override
    def select_priors(self, prior_index: Ints) -> tuple[StructuralModel, Ints]:
        rows, local_index = np.unique(prior_index, return_inverse=True)
        return replace(self, selected_rows=rows), local_index

    @override
    def format_priors(self) -> list[str]:
        return self.population.format_priors()

    @override
    def format_remaining_priors(self, replaced: Collection[str]) -> list[str]:
        return self.population.format_remaining_priors(replaced)

    @override
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        raise NotImplementedError("The prior of the coefficients is defined only in the user's PyMC model.")

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        raise NotImplementedError("The prior of the coefficients is defined only in the user's PyMC model.")

    def _select_rows(self, matrix: Floats) -> Floats:
        return matrix if self.selected_rows is None else matrix[self.selected_rows]


@dataclass(frozen=True, eq=False, kw_only=True)
class PersonSpecificProportions(PersonSpecificStructure, DiscreteStructure):
    """Each person has their own distribution over profiles. ``proportions`` is the mean over persons."""

    @staticmethod
    @override
    def apply_link(rows: Floats) -> Floats:
        # Centering removes the normalizer, which is not linear in the covariates. A zero does not enter it.
        logarithm, is_positive = np.log(np.maximum(rows, TINY)), rows > 0
        centered = logarithm - logarithm.mean(axis=-1, keepdims=True, where=is_positive)
        return np.where(is_positive, centered, _LOG_ZERO)

    @staticmethod
    @override
    def summarize_population(values: Values, matrix: Floats, shares: Floats) -> dict[str, Floats]:
        means = [special.softmax(draw.T @ matrix.T, axis=0) @ shares for draw in values[COEFFICIENTS]]
        return {"proportions": np.array(means)}

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        coefficients = ParameterSpec(COEFFICIENTS, ("design_term", "profile"), UNBOUNDED, is_internal=True)
        return (*super().parameters, coefficients)

    @override
    def compute_class_priors(self, values: Values) -> Floats:
        if self.design is None:
            return super().compute_class_priors(values)
        return special.softmax(self._select_rows(self.design.matrix) @ values[COEFFICIENTS], axis=1)

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Bools:
        return self.draw_from_person_priors(values, prior_index, rng)

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        return {}

    @override
    def marginalize(self) -> StructuralModel:
        return self.population


@dataclass(frozen=True, eq=False, kw_only=True)
class PersonSpecificMeans(PersonSpecificStructure):
    """Each person has their own probit mean. ``mu``, ``cov`` and ``corr`` are the population's moments."""

    @staticmethod
    @override
    def apply_link(rows: Floats) -> Floats:
        return rows

    @staticmethod
    @override
    def summarize_population(values: Values, matrix: Floats, shares: Floats) -> dict[str, Floats]:
        """On input, ``cov`` is the residual covariance."""
        coefficients = values[COEFFICIENTS]
        mu, explained_cov = DesignMoments.from_matrix(matrix, shares).summarize_products(coefficients)
        scales = np.hypot(1, compute_sds(values))
        base_rates = [shares @ special.ndtr(matrix @ draw) for draw in coefficients / scales[:, None]]
        return {
            "mu": mu,
            "cov": values["cov"] + explained_cov,
            "residual_cov": values["cov"],
            "base_rate": np.array(base_rates),
        }

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        parameters = {parameter.name: parameter for parameter in self.population.parameters}
        return (
            *parameters.values(),
            replace(parameters["cov"], name="residual_cov"),
            ParameterSpec("base_rate", ("attribute",)),
            ParameterSpec(COEFFICIENTS, ("design_term", "attribute"), UNBOUNDED, is_internal=True),
        )

    @property
    @override
    def person_parameters(self) -> tuple[ParameterSpec, ...]:
        return self.population.person_parameters

    @override
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        """All persons share the nodes, which cover every mean. Importance weights give each one's prior."""
        if self.design is None:
            return self.population.compute_support(values, n_nodes, seed)
        means = self.design.matrix @ values[COEFFICIENTS]
        center = means.mean(axis=0)
        offsets = means - center
        explained_cov = offsets.T @ offsets / len(offsets)
        proposal = NodeProposal.from_moments(center, values["residual_cov"], explained_cov, offsets)
        return compute_shared_support([proposal], [self._select_rows(means)], n_nodes, seed)

    @override
    def derive_values(self, values: Values) -> dict[str, Floats]:
        return self.population.derive_values(values)

    @override
    def compute_base_rates(self, values: Values) -> Floats:
        return values["base_rate"]

    @override
    def compute_point_estimate(self, values: Values) -> dict[str, Floats]:
        residual = _select_residual(values)
        residual_cov = self.population.compute_point_estimate(residual | self.derive_values(residual))["cov"]
        return self.population.compute_point_estimate(values) | {"residual_cov": residual_cov}

    @override
    def list_quantities(self, values: Values) -> list[Quantity]:
        def compute_residual_sds(draws: Values) -> Floats:
            return compute_sds(_select_residual(draws))

        residual_sd = Quantity(
            "residual_sd", compute_residual_sds, POSITIVE, np.median, self.space.attributes
        )
        return [*self.population.list_quantities(values), residual_sd]

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        return self.population.compute_log_priors({**values, **_select_residual(values)})

    @override
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Floats:
        assert self.design is not None  # compute_prior_index requires it
        means = self.design.matrix[prior_index] @ values[COEFFICIENTS]
        origin = np.zeros(means.shape[1])
        residuals = rng.multivariate_normal(origin, values["residual_cov"], len(means), method="eigh")
        return special.ndtr(means + residuals)

    @override
    def marginalize(self) -> StructuralModel:
        raise InputError("M2 requires normal probits in the population, and here mu varies by person.")


def _select_residual(values: Values) -> dict[str, Floats]:
    return {"cov": values["residual_cov"]}
