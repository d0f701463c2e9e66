"""The objective for binary attributes over several occasions.

After the steps, the parameter vector has the square roots of the weights and of the odds of loss, and then
the coefficients. The roots take a step of iterative scaling, and the coefficients a diagonal Newton step.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from bayescdm.arrays import Bools, Floats
from bayescdm.inference.covariance.derivatives import ModelDerivatives
from bayescdm.inference.covariance.information import InformationMatrices
from bayescdm.inference.covariance.markov import (
    PathBlock,
    PathInformation,
    PathStatistics,
    find_variable_entries,
    flatten_transitions,
    split_blocks,
    unflatten_transitions,
)
from bayescdm.inference.optimization.binary import COARSE_TOLERANCE, FINAL_TOLERANCE
from bayescdm.inference.optimization.objective import Objective, pack_probabilities
from bayescdm.kernels.em.acceleration import OptimizeResult, run_accelerated_em
from bayescdm.kernels.em.iteration import (
    MIN_PROPORTION,
    project_group_probabilities,
    update_group_probabilities,
)
from bayescdm.kernels.em.m_step import initialize_coefficients
from bayescdm.kernels.em.regression import MAX_COEFFICIENT
from bayescdm.kernels.markov.operators import Transitions
from bayescdm.kernels.steps.prior import compute_log_mode_prior
from bayescdm.spec.parameters import Values
from bayescdm.spec.paths import get_chain
from bayescdm.spec.structural.markov import MarkovStructure

_MAX_ITERATIONS = 10_000
_MIN_EXPOSURE = 0.01  # persons; keeps a row that nobody starts from where it is
_INITIAL_LOSS_ODDS = 0.2


@dataclass(frozen=True, eq=False)
class MarkovObjective(Objective):
    """The weights are free. With ``prior``, the coefficients' Normal prior enters."""

    @property
    def _chain(self) -> MarkovStructure:
        return get_chain(self.model)

    @cached_property
    def _blocks(self) -> list[PathBlock]:
        return split_blocks(self.model)

    @cached_property
    def _masks(self) -> Transitions:
        return find_variable_entries(self._chain)

    @cached_property
    def _is_variable(self) -> Bools:
        return flatten_transitions(self._masks) > 0

    @cached_property
    def _roots(self) -> slice:
        """The structural entries of the vector that are square roots."""
        offset = self.pseudo_counts.size
        return slice(offset, offset + int(self._is_variable.sum()) - self._masks.coefficient.size)

    @property
    def _coefficient_precision(self) -> float:
        return self.prior / self._chain.priors.coefficient_sd**2

    @property
    def _damping(self) -> int:
        """The number of blocks that step at once, and would otherwise overshoot together."""
        return 1 + self._chain.has_persistence + bool(self._masks.coefficient.size)

    @cached_property
    def _coefficient_information(self) -> Floats:
        """Bound the complete-data information by its row sums, for attributes that correlate at one half."""
        _, terms, term_index = self._chain.require_persons()
        products = np.einsum("u,utr,uts->trs", np.bincount(term_index), terms, terms)
        size = len(self.model.q.attributes)
        information = np.abs(products).sum(axis=2) * (size + 1) / 8 + _MIN_EXPOSURE
        return np.asarray(np.repeat(information, size) + self._coefficient_precision)

    @property
    @override
    def n_parameters(self) -> int:
        n_rows = self._chain.is_possible.any(axis=2).sum()
        return self.model.measurement.n_parameters + int(self._is_variable.sum() - n_rows)

    @property
    @override
    def iteration_cost(self) -> int:
        n_occasions, width = len(self._chain.occasions.labels), len(self._chain.indicators)
        return self.model.data.n_persons * n_occasions * width * (width + len(self.model.q.required))

    def _pack_transitions(self, probability: Floats, transitions: Transitions) -> Floats:
        weights, loss_odds, coefficient = transitions
        roots = flatten_transitions(Transitions(np.sqrt(weights), np.sqrt(loss_odds), coefficient))
        return np.append(pack_probabilities(probability), roots[self._is_variable])

    def _unpack_transitions(self, vector: Floats) -> Transitions:
        entries = np.zeros(len(self._is_variable))
        entries[self._is_variable] = vector[self._roots.start :]
        weights, loss_odds, coefficient = unflatten_transitions(entries, self._masks)
        fixed = float(self._chain.has_forgetting)
        return Transitions(weights**2, np.where(self._masks.loss_odds, loss_odds**2, fixed), coefficient)

    @override
    def pack(self, values: Values) -> Floats:
        return self._pack_transitions(values["probability"], self._chain.create_transitions(values))

    @override
    def unpack(self, vector: Floats) -> dict[str, Floats]:
        probability = vector[1 : self._roots.start : 2] ** 2
        return {"probability": probability} | self._chain.name_parameters(self._unpack_transitions(vector))

    @override
    def create_start(self, probability: Floats, rng: np.random.Generator | None) -> Floats:
        is_possible, loss_mask, coefficient_mask = self._masks
        weights = is_possible * (rng.gamma(2, size=is_possible.shape) if rng else 1.0)
        start = Transitions(weights, loss_mask * _INITIAL_LOSS_ODDS, np.zeros(coefficient_mask.shape))
        return self._pack_transitions(probability, start)

    def _project(self, _: None, vector: Floats, information: Floats, coefficients: Floats) -> None:
        project_group_probabilities(
            self.constraints, self.effect_weight_power, vector, information, coefficients
        )
        roots, is_possible = vector[self._roots], self._chain.is_possible
        np.maximum(np.abs(roots), np.sqrt(4 * MIN_PROPORTION / information[self._roots]), out=roots)
        row_index = np.nonzero(is_possible.reshape(-1, is_possible.shape[2]))[0]
        weights = roots[: len(row_index)]
        weights /= np.sqrt(np.bincount(row_index, weights**2))[row_index]
        vector[self._roots.stop :] = vector[self._roots.stop :].clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)

    def _run_em_step(
        self, _: None, vector: Floats, coefficients: Floats, target: Floats, information: Floats
    ) -> tuple[float, float]:
        roots, probability = self._roots, vector[1 : self._roots.start : 2] ** 2
        transitions, log_likelihood = self._unpack_transitions(vector), 0.0
        counts, statistics = np.zeros_like(self.pseudo_counts), np.zeros((2, len(self._is_variable)))
        for block in self._blocks:
            sums = PathStatistics.from_paths(self._chain, block.paths, probability, transitions, False)
            log_likelihood += sums.log_likelihood
            statistics += [flatten_transitions(part)[0] for part in (sums.observed, sums.expected)]
            np.add.at(counts, block.paths.latent_group_index.T, sums.count_outcomes(block).mT)
        power = self.effect_weight_power
        update_group_probabilities(
            self.constraints, counts, self.pseudo_counts, power, coefficients, target, information
        )

        (observed, expected), current = statistics[:, self._is_variable], vector[roots]
        exposure = expected[: len(current)] / current**2 + _MIN_EXPOSURE
        scaled = np.sqrt((observed[: len(current)] + _MIN_EXPOSURE * current**2) / exposure)
        target[roots] = current + (scaled - current) / self._damping
        information[roots] = 4 * exposure * self._damping

        effects, precision = vector[roots.stop :], self._coefficient_precision
        information[roots.stop :] = self._coefficient_information * self._damping
        score = (observed - expected)[len(current) :] - precision * effects
        target[roots.stop :] = effects + (score / information[roots.stop :]).clip(-1, 1)
        log_prior = compute_log_mode_prior(self.constraints.layout, self.pseudo_counts, power, probability)
        return log_likelihood + log_prior - precision * float(effects @ effects) / 2, log_likelihood

    def _maximize(self, start: Floats, tolerance: float) -> OptimizeResult:
        coefficients = initialize_coefficients(self.constraints.layout)
        result: OptimizeResult = run_accelerated_em.py_func(  # type: ignore[attr-defined]
            self._project,
            self._run_em_step,
            None,
            coefficients,
            self._roots.stop,
            start,
            tolerance,
            _MAX_ITERATIONS,
        )
        return result

    @override
    def optimize_coarse(self, start: Floats) -> OptimizeResult:
        return self._maximize(start, COARSE_TOLERANCE)

    @override
    def refine_optimum(self, start: Floats) -> OptimizeResult:
        return self._maximize(start, FINAL_TOLERANCE)

    @override
    def optimize_nested(self, start: Floats) -> OptimizeResult:
        return self.optimize_coarse(start)

    @override
    def differentiate(self, values: Values) -> ModelDerivatives:
        return self.compute_information(values).derivatives

    @override
    def compute_information(self, values: Values) -> InformationMatrices:
        return PathInformation.from_values(
            self.model, values, self.pseudo_counts, self.effect_weight_power, self._coefficient_precision
        )
