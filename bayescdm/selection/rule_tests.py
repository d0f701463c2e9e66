"""Tests of a reduced rule at one step, against the saturated model without order constraints."""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from bayescdm.arrays import Floats
from bayescdm.data.normalization import format_quoted_list
from bayescdm.inference.covariance.derivatives import MIN_EXPECTED_COUNT
from bayescdm.inference.covariance.estimators import Covariance
from bayescdm.inference.covariance.information import (
    BOUNDARY_TOLERANCE,
    InformationMatrices,
    is_infinite_on_link,
    is_on_boundary,
)
from bayescdm.inference.optimization.binary import (
    COARSE_TOLERANCE,
    FINAL_TOLERANCE,
    BinaryObjective,
    maximize,
)
from bayescdm.inference.optimization.objective import create_constraints
from bayescdm.kernels.em.acceleration import OptimizeResult
from bayescdm.kernels.em.iteration import EMProblem, run_restricted_step
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.progress import track_progress
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.rules import RULES, Rule
from bayescdm.threads import map_threads

LR, TWO_STEP_LR = "lr", "two-step-lr"
NESTING_TOLERANCE = 0.005  # a restricted fit this far above the saturated one shows a local optimum

_BATCH_SIZE = 6  # refits between checks for a higher optimum; fixed, so that results do not depend on threads
_MAX_RESTARTS = 100
_MIN_TRIALS = 5  # in a latent group, for the chi-squared approximation
_MIN_REPORTED_DECREASE = 0.05
_RANK_TOLERANCE = 1e-9  # a singular value of a 0/1 design below this is zero


class Hypothesis(NamedTuple):
    """The null hypothesis that a step follows a rule: ``restriction @ link(probabilities) = 0``."""

    step: int
    rule: Rule
    restriction: Floats  # (df, the step's latent groups)


class SkipReason(Enum):
    """Why a test has no statistic. The values are message templates."""

    NO_RESTRICTION = "under the hierarchy this rule restricts nothing"
    EMPTY_GROUP = "no attempt by anyone with the attribute pattern {}"
    SINGULAR_MATRIX = "{} is not positive definite"
    INFINITE_PREDICTOR = "a probability is infinite on the {} scale"
    FEW_UNITS = "the survey design has fewer degrees of freedom than the {} restrictions"
    NOT_NESTED = "the restricted fit is above the best saturated one found"
    NOT_CONVERGED = "a fit did not converge"


class Statistic(NamedTuple):
    """A chi-squared statistic, or NaN and the reason."""

    value: float
    note: str = ""
    skip_reason: SkipReason | None = None


def _skip_test(reason: SkipReason, detail: str = "") -> Statistic:
    return Statistic(np.nan, f"no test: {reason.value.format(detail)}", reason)


def list_hypotheses(groups: LatentGroups, rules: tuple[str, ...]) -> list[Hypothesis]:
    """List every rule at every step that requires two attributes or more."""
    restrictions: dict[tuple[str, bytes, int], Floats] = {}
    hypotheses = []
    for step, profiles in enumerate(groups.reduced_profiles):
        for name in rules if profiles.shape[1] > 1 else ():
            if (key := (name, profiles.tobytes(), len(profiles))) not in restrictions:
                basis, singular_values, _ = np.linalg.svd(RULES[name].build_design(profiles))
                restrictions[key] = basis[:, (singular_values > _RANK_TOLERANCE).sum() :].T
            hypotheses.append(Hypothesis(step, RULES[name], restrictions[key]))
    return hypotheses


def build_restricted_problem(saturated: BinaryObjective, rules: dict[int, str]) -> EMProblem:
    """Restrict some steps of the saturated objective to these ``rules``, without order constraints."""
    layout = saturated.model.measurement.restrict_layout(saturated.constraints.layout, rules)
    return saturated.problem._replace(constraints=create_constraints(layout, is_ordered=False))


@dataclass(frozen=True, eq=False)
class SaturatedFit:
    """A mode of the saturated model without order constraints, from which every test starts."""

    objective: BinaryObjective
    result: OptimizeResult
    _two_step_cache: dict[tuple[int, str], OptimizeResult] = field(default_factory=dict)

    @classmethod
    def from_start(cls, objective: BinaryObjective, start: Floats) -> Self:
        """Maximize from ``start``."""
        return cls(objective, maximize(build_restricted_problem(objective, {}), start, FINAL_TOLERANCE))

    @cached_property
    def information(self) -> InformationMatrices:
        """The information matrices at the mode."""
        return self.objective.compute_information(self.objective.unpack(self.result.parameters))

    @property
    def _groups(self) -> LatentGroups:
        return self.objective.model.measurement.latent_groups

    def _get_rows(self, step: int) -> slice:
        return slice(*self._groups.offsets[step : step + 2])

    def get_skipped_statistic(self, hypothesis: Hypothesis) -> Statistic | None:
        """Return a skipped `Statistic` if no test of ``hypothesis`` can be run, and otherwise None."""
        if not len(hypothesis.restriction):
            return _skip_test(SkipReason.NO_RESTRICTION)
        rows = self._get_rows(hypothesis.step)
        if (is_empty := self.information.trial_counts[rows] < MIN_EXPECTED_COUNT).any():
            return _skip_test(
                SkipReason.EMPTY_GROUP,
                format_quoted_list(np.array(self._groups.profile_labels[rows])[is_empty], 4),
            )
        return None

    def list_warnings(self, step: int) -> list[str]:
        """List what makes this step's tests less reliable."""
        rows = self._get_rows(step)
        p, trials = self.information.probability, self.information.trial_counts
        warnings = ["on a boundary, so chi-squared is approximate"] if is_on_boundary(p[rows]).any() else []
        if MIN_EXPECTED_COUNT <= trials[rows].min() < _MIN_TRIALS:
            warnings.append(
                f"one attribute pattern has only {trials[rows].min():.2g} expected attempts, so chi-squared "
                "is approximate"
            )
        return [*warnings, *filter(None, [self.describe_reversal(step)])]

    def describe_reversal(self, step: int) -> str:
        """Describe how this step violates its order constraints, if it does."""
        rows, labels = self._get_rows(step), self._groups.profile_labels
        p, has_data = self.information.probability, self.information.trial_counts >= 1
        predecessors = self._groups.covers[0][rows]
        is_comparable = (predecessors >= 0) & has_data[predecessors] & has_data[rows, None]
        decrease = np.where(is_comparable, p[predecessors] - p[rows, None], 0)
        group, attribute = np.unravel_index(decrease.argmax(), decrease.shape)
        if p[rows][0] > p[rows][-1] + BOUNDARY_TOLERANCE and has_data[rows][[0, -1]].all():
            return "runs backward without the order constraints: guess is above 1 - slip"
        if decrease.max() <= _MIN_REPORTED_DECREASE:
            return ""
        return (
            f"runs backward without the order constraints: attribute pattern {labels[rows][group]} is "
            f"{decrease.max():.2f} below {labels[predecessors[group, attribute]]}"
        )

    def maximize_ordered(self, step: int | None) -> float:
        """Return the objective's maximum when that step is monotone, and every guess is below 1 - slip."""
        layout = self.objective.constraints.layout
        kind = np.where(layout.kind == StepKind.MONOTONE, StepKind.UNCONSTRAINED, layout.kind)
        if step is not None:
            kind[step] = StepKind.MONOTONE
        problem = self.objective.problem._replace(
            constraints=create_constraints(layout._replace(kind=kind), True)
        )
        return maximize(problem, self.result.parameters, COARSE_TOLERANCE).objective

    def compute_wald(self, hypothesis: Hypothesis, covariance: Covariance | None) -> Statistic:
        """Compute the Wald statistic, by the delta method on the rule's link."""
        if covariance is None:
            return _skip_test(SkipReason.SINGULAR_MATRIX, "the information matrix")
        rows, link = self._get_rows(hypothesis.step), hypothesis.rule.link
        p = self.information.probability[rows]
        if is_infinite_on_link(p, link.code).any():
            return _skip_test(SkipReason.INFINITE_PREDICTOR, link.name)
        design, n_restrictions = self.objective.model.data.design, len(hypothesis.restriction)
        if design and design.degrees_of_freedom < n_restrictions:
            return _skip_test(SkipReason.FEW_UNITS, str(n_restrictions))
        factor = (hypothesis.restriction / link.inverse_derivative(p)) @ covariance.factor[rows]
        contrast = hypothesis.restriction @ link.apply(p)
        _, solution, status = lapack.dposv(factor @ factor.T, contrast)
        if status:
            return _skip_test(SkipReason.SINGULAR_MATRIX, "the covariance of its probabilities")
        statistic = float(contrast @ solution)
        return Statistic(
            design.correct_wald_statistic(statistic, n_restrictions) if design else statistic,
            "empty profiles were held at 0" if covariance.fixes_empty_classes else "",
        )

    def refit_step(self, hypothesis: Hypothesis) -> OptimizeResult:
        """Refit that step alone to this mode's expected counts. The parameters are one EM step further on."""
        if (key := (hypothesis.step, hypothesis.rule.name)) not in self._two_step_cache:
            problem = build_restricted_problem(self.objective, dict([key]))
            trial_counts = self.information.trial_counts + problem.pseudo_counts.sum(axis=1)
            self._two_step_cache[key] = run_restricted_step(problem, self.result.parameters, trial_counts)
        return self._two_step_cache[key]

    def refit_model(self, hypothesis: Hypothesis) -> OptimizeResult:
        """Refit every parameter under ``hypothesis``."""
        problem = build_restricted_problem(self.objective, {hypothesis.step: hypothesis.rule.name})
        return maximize(problem, self.refit_step(hypothesis).parameters, COARSE_TOLERANCE)

    def compute_likelihood_ratio(self, restricted: OptimizeResult) -> Statistic:
        """Compute twice the decrease in the objective."""
        if (decrease := self.result.objective - restricted.objective) < -NESTING_TOLERANCE:
            return _skip_test(SkipReason.NOT_NESTED)
        if not (restricted.converged and self.result.converged):
            return _skip_test(SkipReason.NOT_CONVERGED)
        return Statistic(2 * max(decrease, 0.0))


def refit_until_nested(
    fit: SaturatedFit, hypotheses: list[Hypothesis], tests: tuple[str, ...], cores: int | None
) -> tuple[SaturatedFit, dict[int, OptimizeResult]]:
    """Restart the saturated fit from any restricted fit above it, until none is.

    Returns the last saturated fit and, if LR is among ``tests``, the best refit of each testable hypothesis.
    """
    refits: dict[int, OptimizeResult] = {}
    pending, n_restarts = list(range(len(hypotheses) if {LR, TWO_STEP_LR} & set(tests) else 0)), 0
    with track_progress("Testing rules", len(pending)) as progress:
        while pending:
            progress.n_completed = progress.total - len(pending)
            batch = [
                index for index in pending[:_BATCH_SIZE] if not fit.get_skipped_statistic(hypotheses[index])
            ]
            last_index, pending = pending[:_BATCH_SIZE][-1], pending[_BATCH_SIZE:]
            results = map_threads(
                fit.refit_model if LR in tests else fit.refit_step, [hypotheses[i] for i in batch], cores
            )
            for index, result in zip(batch, results, strict=True):
                refits[index] = max(result, refits.get(index, result), key=lambda refit: refit.objective)
            best = max(results, key=lambda refit: refit.objective, default=fit.result)
            if best.objective > fit.result.objective + NESTING_TOLERANCE and n_restarts < _MAX_RESTARTS:
                fit, n_restarts = SaturatedFit.from_start(fit.objective, best.parameters), n_restarts + 1
                pending = [(last_index + 1 + index) % len(hypotheses) for index in range(len(hypotheses))]
    return fit, refits
