"""The objective for binary attributes."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.inference.covariance.derivatives import (
    ClassPartition,
    ModelDerivatives,
    differentiate_free_proportions,
    differentiate_higher_order,
    select_classes,
)
from bayescdm.inference.optimization.objective import Objective, pack_probabilities
from bayescdm.kernels.em.acceleration import OptimizeResult, maximize_objective
from bayescdm.kernels.em.iteration import EMProblem
from bayescdm.kernels.em.regression import Regression
from bayescdm.kernels.likelihood.separator import Factorization, find_separator
from bayescdm.kernels.likelihood.tree_size import select_e_step_patterns
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.dirichlet import DirichletStructure

COARSE_TOLERANCE, FINAL_TOLERANCE = 1e-4, 1e-8  # on the objective: to distinguish optima, and to report one

_ITERATIONS_PER_CALL = 500  # Python handles Ctrl-C between calls
_MAX_CALLS = 20
_ISOTONIC_COST = 30  # in multiplications of an E-step, per squared number of a step's latent groups
# The minimum size of an active set, the iterations on all classes between sets, and the maximum sets.
_MIN_ACTIVE_CLASSES, _FULL_ITERATIONS, _MAX_ACTIVE_SETS = 512, 10, 100
# Where iterations on all classes are factorized, and so cheap, sets are smaller and are replaced sooner.
_MIN_ACTIVE_COUNT, _N_ENTERING_CLASSES, _ACTIVE_ITERATIONS = 1e-3, 100, 25


def maximize(problem: EMProblem, start: Floats, tolerance: float) -> OptimizeResult:
    """Run accelerated EM until the objective is within about ``tolerance`` of a local maximum."""
    n_active = max(2 * len(problem.pattern_counts), _MIN_ACTIVE_CLASSES)
    has_flat_prior = problem.population.concentration < np.inf and not problem.class_pseudo_counts.any()
    if has_flat_prior and not problem.regression and len(problem.latent_group_index) > 4 * n_active:
        return _maximize_on_active_sets(problem, start, tolerance, n_active)
    n_iterations = 0
    for _ in range(_MAX_CALLS):
        result = maximize_objective(problem, start, tolerance, _ITERATIONS_PER_CALL)
        start, n_iterations = result.parameters, n_iterations + result.n_iterations
        if result.converged:
            break
    return result._replace(n_iterations=n_iterations)


def _maximize_on_active_sets(
    problem: EMProblem, vector: Floats, tolerance: float, n_active: int
) -> OptimizeResult:
    """Alternate between the ``n_active`` largest classes and a few iterations on all of them.

    A maximum has no more nonempty classes than there are patterns.
    """
    offset, n_iterations, active_objective = problem.pseudo_counts.size, 0, -np.inf
    for n_remaining in range(_MAX_ACTIVE_SETS, -1, -1):
        result = maximize_objective(problem, vector, tolerance, _FULL_ITERATIONS)
        n_iterations += result.n_iterations
        converged = result.objective < active_objective + max(10 * tolerance, COARSE_TOLERANCE)
        if converged or not n_remaining:
            break
        proportions = result.parameters[offset:].reshape(problem.n_subgroups, -1) ** 2
        counts, size = proportions.sum(axis=0) * problem.pattern_counts.sum(), n_active
        if problem.factorization:
            size = min(n_active, int((counts > _MIN_ACTIVE_COUNT).sum()) + _N_ENTERING_CLASSES)
        active = np.sort(np.argsort(counts, kind="stable")[-size:])
        index = np.append(
            np.arange(offset), offset + active + len(counts) * np.arange(len(proportions))[:, None]
        )
        restricted = problem._replace(
            latent_group_index=problem.latent_group_index[active],
            class_pseudo_counts=problem.class_pseudo_counts[active],
            factorization=None,
        )
        if problem.factorization and n_remaining > _MAX_ACTIVE_SETS // 2:
            result = maximize_objective(restricted, result.parameters[index], tolerance, _ACTIVE_ITERATIONS)
        else:
            result = maximize(restricted, result.parameters[index], tolerance)
        vector, active_objective = np.zeros(len(vector)), result.objective if result.converged else -np.inf
        vector[index] = result.parameters
        n_iterations += result.n_iterations * size // len(problem.latent_group_index)
    return result._replace(converged=converged, n_iterations=n_iterations)


@dataclass(frozen=True, eq=False)
class BinaryObjective(Objective):
    """With free proportions, the profiles of an equivalence class divide its proportion equally."""

    @property
    def _structure(self) -> DirichletStructure:
        return cast(DirichletStructure, self.model.structural)

    @property
    def _partition(self) -> ClassPartition:
        return ClassPartition(*self.model.measurement.equivalence_classes)

    @property
    def _n_subgroups(self) -> int:
        return 1

    def _create_factorization(self, latent_group_index: Ints) -> Factorization | None:
        profiles, outcomes = (
            self._structure.space.profiles[self._partition.representatives],
            self.model.encoded.outcomes,
        )
        separator = find_separator(self.model.q.required, profiles, latent_group_index, len(outcomes))
        return separator.encode_outcomes(outcomes) if separator else None

    def _create_regression(self) -> Regression | None:
        return None

    @cached_property
    def problem(self) -> EMProblem:
        """The kernels' description of the objective."""
        representatives, class_index = self._partition
        per_profile = self._structure.priors.proportions - 1 if self.has_structural_prior else 0.0
        latent_group_index = self.model.measurement.latent_groups.index_by_profile[representatives]
        return EMProblem(
            patterns=select_e_step_patterns(self.model.encoded, len(representatives)),
            pattern_counts=self.model.encoded.pattern_counts,
            constraints=self.constraints,
            latent_group_index=latent_group_index,
            class_index=class_index,
            population=self._structure.population,
            pseudo_counts=self.pseudo_counts,
            class_pseudo_counts=per_profile * np.bincount(class_index),
            effect_weight_power=self.effect_weight_power,
            n_subgroups=self._n_subgroups,
            factorization=self._create_factorization(latent_group_index),
            regression=self._create_regression(),
        )

    @property
    @override
    def has_structural_prior(self) -> bool:
        return self.prior and not self._structure.has_intercepts

    @property
    def _n_coefficients(self) -> int:
        return len(self.model.structural.get_predictors().terms) * len(self.model.q.attributes)

    @property
    @override
    def n_parameters(self) -> int:
        structure, space = self._structure, self._structure.space
        n_structural = (
            space.n_profiles - 1 if structure.has_dirichlet else len(space.attributes) + structure.has_ability
        )
        return self.model.measurement.n_parameters + self._n_subgroups * n_structural + self._n_coefficients

    @property
    @override
    def n_identified(self) -> int:
        measurement = self.model.measurement
        n_structural = (
            self._n_subgroups * (len(measurement.equivalence_classes[0]) - 1) + self._n_coefficients
        )
        return min(self.n_parameters, measurement.n_parameters + n_structural)

    @property
    @override
    def iteration_cost(self) -> int:
        layout = self.constraints.layout
        sizes = np.diff(layout.offsets)[(layout.kind == StepKind.MONOTONE) & self.prior]
        e_step_cost = len(self.model.encoded.patterns.nodes) * len(self.problem.latent_group_index)
        return e_step_cost + _ISOTONIC_COST * int(sizes @ sizes)

    def _pack_population(self, values: Values) -> Floats:
        if self._structure.has_dirichlet:
            return np.sqrt(np.bincount(self._partition.class_index, values["proportions"]))
        return np.append(values["intercept"], values.get("slope", 0.0))

    def _unpack_population(self, vector: Floats) -> dict[str, Floats]:
        if self._structure.has_dirichlet:
            class_index = self._partition.class_index
            return {"proportions": (vector**2 / np.bincount(class_index))[class_index]}
        hyperparameters = {"intercept": vector[:-1], "slope": np.asarray(vector[-1])}
        proportions = self._structure.compute_mean(hyperparameters)
        return {"proportions": proportions} | self._structure.select_hyperparameters(hyperparameters)

    @override
    def pack(self, values: Values) -> Floats:
        return np.append(pack_probabilities(values["probability"]), self._pack_population(values))

    @override
    def unpack(self, vector: Floats) -> dict[str, Floats]:
        steps, structural = np.split(vector, [self.pseudo_counts.size])
        return {"probability": steps[1::2] ** 2} | self._unpack_population(structural)

    @override
    def create_start(self, probability: Floats, rng: np.random.Generator | None) -> Floats:
        n_profiles, n_attributes = self._structure.space.profiles.shape
        values: Values = {
            "proportions": rng.dirichlet(np.full(n_profiles, 2.0))
            if rng
            else np.full(n_profiles, 1 / n_profiles),
            "intercept": np.asarray(rng.normal(size=n_attributes)) if rng else np.zeros(n_attributes),
            "slope": np.asarray(1.0),
        }
        populations = np.tile(self._pack_population(values), self._n_subgroups)
        return np.concatenate([pack_probabilities(probability), populations, np.zeros(self._n_coefficients)])

    @override
    def optimize_coarse(self, start: Floats) -> OptimizeResult:
        return maximize(self.problem, start, COARSE_TOLERANCE)

    @override
    def refine_optimum(self, start: Floats) -> OptimizeResult:
        return maximize(self.problem, start, FINAL_TOLERANCE)

    @override
    def optimize_nested(self, start: Floats) -> OptimizeResult:
        return self.optimize_coarse(start)

    def _differentiate_population(self, values: Values, n_persons: int) -> tuple[Ints, ModelDerivatives]:
        """Return the classes that are one population's support, and their derivatives."""
        model, partition = self.model, self._partition
        if not self._structure.has_dirichlet:
            classes: Ints = np.arange(len(partition.representatives))
            return classes, differentiate_higher_order(model, partition, self._structure.population, values)
        proportions = np.bincount(partition.class_index, values["proportions"])
        classes = select_classes(proportions, n_persons, len(model.encoded.pattern_counts))
        return classes, differentiate_free_proportions(
            model, classes, n_persons, self.problem.class_pseudo_counts, values
        )

    @override
    def differentiate(self, values: Values) -> ModelDerivatives:
        return self._differentiate_population(values, self.model.data.n_rows)[1]
