"""The marginal objective under partial mastery: accelerated EM over quadrature nodes.

A person's latent group at each step is further missing data, so the M-step of the success probabilities is
the binary one. After them, a parameter vector holds a `CopulaVector`. Its means and covariances have no prior
at a mode, only the bound on each standard deviation. Its coefficients have their Normal prior.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple, override

import numpy as np
from scipy import special

from bayescdm.arrays import Floats
from bayescdm.inference.covariance.copula_derivatives import differentiate_copula
from bayescdm.inference.covariance.copula_vector import CopulaVector, NodeParameters
from bayescdm.inference.covariance.derivatives import ModelDerivatives
from bayescdm.inference.covariance.quadrature import QuadratureRule
from bayescdm.inference.optimization.objective import Objective, pack_probabilities
from bayescdm.kernels.em.acceleration import OptimizeResult, run_accelerated_em
from bayescdm.kernels.em.iteration import project_group_probabilities, update_group_probabilities
from bayescdm.kernels.em.m_step import initialize_coefficients
from bayescdm.kernels.likelihood.mixture import compute_expected_counts, compute_log_likelihoods
from bayescdm.kernels.likelihood.patterns import Patterns, encode_patterns
from bayescdm.kernels.steps.prior import compute_log_mode_prior
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.conditional_means import ConditionalMeans

# On the objective. Each stage has more nodes, so a smaller quadrature error and a smaller tolerance.
_INITIAL_TOLERANCE, _COARSE_TOLERANCE, _FINAL_TOLERANCE = 0.1, 0.01, 1e-4
_MAX_ITERATIONS = 2000
_N_REPORTED_NODES = 1 << 16
_MIN_INFORMATION = 1e-3  # gives a scale to an attribute without information
_BLOCK_ENTRIES, _MIN_BLOCK_ROWS = 2**17, 64  # class priors times nodes, which then stay in the cache


class _Block(NamedTuple):
    """The response patterns of some of a subgroup's rows."""

    patterns: Patterns
    pattern_counts: Floats
    terms: Floats  # (rows, R) whitened


class _Stage(NamedTuple):
    """A quadrature rule, and each subgroup's blocks."""

    rule: QuadratureRule
    blocks: list[list[_Block]]


class _SubgroupCounts(NamedTuple):
    """The result of one subgroup's E-step."""

    log_likelihood: float
    group_counts: Floats  # (G, 2) failures and successes, over their probabilities
    gradient: Floats  # (m,) in the local entries
    information: Floats  # (K,) of the complete data, about each attribute's probit


@dataclass(frozen=True, eq=False)
class PartialMasteryObjective(Objective):
    """The objective of a model whose structure is a `GaussianCopula` or `ConditionalMeans`."""

    optimum_tolerance = 1.0  # the coarse quadrature error between two runs to one optimum

    @cached_property
    def _layout(self) -> CopulaVector:
        return CopulaVector(ConditionalMeans.from_structure(self.model.structural, self.model.data))

    @property
    def _n_attributes(self) -> int:
        return len(self.model.q.attributes)

    @property
    def _n_coarse_nodes(self) -> int:
        return 1 << min(5 + self._n_attributes, 10)

    @property
    def _n_fine_nodes(self) -> int:
        return 1 << min(8 + self._n_attributes, 14)

    @property
    @override
    def n_parameters(self) -> int:
        return self.model.measurement.n_parameters + len(self._layout)

    @property
    @override
    def iteration_cost(self) -> int:
        n_node_terms = 50 * len(self.pseudo_counts) * len(self._layout.local_index) + 20 * len(
            self._layout.terms
        )
        return (len(self.model.encoded.patterns.nodes) + n_node_terms) * self._n_coarse_nodes

    @override
    def pack(self, values: Values) -> Floats:
        return np.append(pack_probabilities(values["probability"]), self._layout.pack(values))

    @override
    def unpack(self, vector: Floats) -> dict[str, Floats]:
        steps, structural = np.split(vector, [self.pseudo_counts.size])
        return {"probability": steps[1::2] ** 2} | self._layout.unpack(structural)

    @override
    def create_start(self, probability: Floats, rng: np.random.Generator | None) -> Floats:
        size = self._n_attributes
        mu, sd, corr = (
            (rng.normal(0, 0.5, size), *rng.uniform((0.7, 0), (2, 0.8))) if rng else (np.zeros(size), 1, 0.5)
        )
        cov = min(sd, self.model.structural.priors.max_sd) ** 2 * (corr + (1 - corr) * np.eye(size))
        structure = self._layout.structure
        copies = structure.stack_copies([{"mu": mu, "cov": cov}] * len(structure.copies))
        coefficient = np.zeros((self._layout.n_terms, size))
        return self.pack({"probability": probability, "coefficient": coefficient, **copies})

    @override
    def optimize_coarse(self, start: Floats) -> OptimizeResult:
        result = self._maximize(start, self._n_coarse_nodes, _INITIAL_TOLERANCE)
        result = self._maximize(result.parameters, 2 * self._n_coarse_nodes, _COARSE_TOLERANCE)
        return self._evaluate_precisely(result, 4 * self._n_fine_nodes)

    @override
    def refine_optimum(self, start: Floats) -> OptimizeResult:
        result = self._maximize(start, self._n_fine_nodes, _FINAL_TOLERANCE)
        return self._evaluate_precisely(result, max(_N_REPORTED_NODES, 16 * self._n_fine_nodes))

    @override
    def differentiate(self, values: Values) -> ModelDerivatives:
        return differentiate_copula(
            self.model, self._layout, values, min(self._n_fine_nodes, 4096), self.prior
        )

    def _split_patterns(self, n_nodes: int) -> list[list[_Block]]:
        """Split each subgroup's patterns into blocks that have few class priors."""
        encoded, terms, structure = self.model.encoded, self._layout.terms, self._layout.structure
        if len(terms) == 1:
            return [[_Block(encoded.patterns, encoded.pattern_counts, terms)]]
        order = np.argsort(encoded.patterns.prior_index, kind="stable")
        prior_index, size = (
            encoded.patterns.prior_index[order],
            max(_BLOCK_ENTRIES // n_nodes, _MIN_BLOCK_ROWS),
        )

        def create_block(start: int, stop: int) -> _Block:
            index = order[slice(*np.searchsorted(prior_index, [start, stop]))]
            patterns = encode_patterns(encoded.outcomes[index], encoded.patterns.prior_index[index] - start)
            return _Block(patterns, encoded.pattern_counts[index], terms[start:stop])

        offsets = np.searchsorted(structure.require_rows().subgroup, np.arange(len(structure.copies) + 1))
        return [
            [create_block(start, min(start + size, stop)) for start in range(first, stop, size)]
            for first, stop in pairwise(offsets)
        ]

    def _evaluate_precisely(self, result: OptimizeResult, n_nodes: int) -> OptimizeResult:
        """Recompute the objective on more nodes than the optimization used."""
        probability, n_rule_nodes = (
            self.unpack(result.parameters)["probability"],
            min(n_nodes, _N_REPORTED_NODES),
        )
        parameters = self._layout.compute_node_parameters(result.parameters[self.pseudo_counts.size :])
        blocks = self._split_patterns(n_rule_nodes)

        def iter_log_likelihoods(rule: QuadratureRule) -> Iterator[Floats]:
            for subgroup, subgroup_blocks in enumerate(blocks):
                copula = parameters.select(subgroup)
                mastery = special.ndtr(rule.compute_probits(copula))
                success = rule.measurement.polynomials.evaluate(probability, mastery.T)
                for block in subgroup_blocks:
                    yield compute_log_likelihoods(
                        block.patterns, success, rule.compute_priors(copula, block.terms)
                    )

        rules = (
            QuadratureRule.from_model(self.model, n_rule_nodes, seed)
            for seed in range(n_nodes // n_rule_nodes)
        )
        by_seed = [np.concatenate(list(iter_log_likelihoods(rule))) for rule in rules]
        counts = np.concatenate([block.pattern_counts for block in chain.from_iterable(blocks)])
        total = float(counts @ special.logsumexp(by_seed, axis=0, b=1 / len(by_seed)))
        return result._replace(
            log_likelihood=total, objective=total + result.objective - result.log_likelihood
        )

    def _maximize(self, start: Floats, n_nodes: int, tolerance: float) -> OptimizeResult:
        stage = _Stage(QuadratureRule.from_model(self.model, n_nodes), self._split_patterns(n_nodes))
        coefficients, offset = initialize_coefficients(self.constraints.layout), self.pseudo_counts.size
        result: OptimizeResult = run_accelerated_em.py_func(  # type: ignore[attr-defined]
            self._project, self._run_em_step, stage, coefficients, offset, start, tolerance, _MAX_ITERATIONS
        )
        return result

    def _project(self, stage: _Stage, vector: Floats, information: Floats, coefficients: Floats) -> None:
        project_group_probabilities(
            self.constraints, self.effect_weight_power, vector, information, coefficients
        )
        self._layout.clip_sds(vector[self.pseudo_counts.size :])

    def _run_e_step(
        self,
        rule: QuadratureRule,
        blocks: list[_Block],
        probability: Floats,
        parameters: NodeParameters,
        jacobian: NodeParameters,
    ) -> _SubgroupCounts:
        mastery, success, d_success = rule.evaluate(probability, parameters)
        log_likelihood, gradient = 0.0, np.zeros(len(jacobian.mu))
        outcome_counts = np.zeros((len(success), 2, len(rule.weights)))
        for patterns, pattern_counts, terms in blocks:
            priors = rule.compute_priors(parameters, terms)
            expected = compute_expected_counts(patterns, pattern_counts, success, priors)
            log_likelihood += expected.log_likelihood
            outcome_counts += expected.outcome_counts
            if self._layout.n_terms:
                priors *= -np.bincount(patterns.prior_index, pattern_counts)[:, None]
                priors += expected.class_counts
                gradient += rule.sum_tilt_gradients(jacobian, terms, priors).sum(axis=1)
        ratios = outcome_counts / np.stack([1 - success, success], axis=1)
        membership = rule.compute_membership(mastery)
        steps = zip(self.model.measurement.latent_groups, ratios, strict=True)
        precision = outcome_counts.sum(axis=1) / (success * (1 - success))
        return _SubgroupCounts(
            log_likelihood,
            np.vstack([membership[rows] @ ratio.T for (rows, _), ratio in steps]),
            gradient + rule.propagate_gradient(jacobian, d_success, ratios[:, 1] - ratios[:, 0]),
            np.einsum("ksc,ksc,sc->k", d_success, d_success, precision),
        )

    def _run_em_step(
        self, stage: _Stage, vector: Floats, coefficients: Floats, target: Floats, information: Floats
    ) -> tuple[float, float]:
        layout, offset, power = self._layout, self.pseudo_counts.size, self.effect_weight_power
        probability, structural = vector[1:offset:2] ** 2, vector[offset:]
        parameters = layout.compute_node_parameters(structural)
        jacobian = layout.differentiate_node_parameters(structural)
        by_subgroup = (
            self._run_e_step(stage.rule, blocks, probability, parameters.select(g), jacobian.select(g))
            for g, blocks in enumerate(stage.blocks)
        )
        log_likelihoods, counts, gradients, by_attribute = map(np.array, zip(*by_subgroup, strict=True))
        group_counts = counts.sum(axis=0) * vector[:offset].reshape(-1, 2) ** 2
        update_group_probabilities(
            self.constraints, group_counts, self.pseudo_counts, power, coefficients, target, information
        )

        # An attribute's parameters share one scale, so that rescaling its row is the projection.
        information[offset:] = layout.sum_local(by_attribute[:, layout.local_attribute]) + _MIN_INFORMATION
        gradient, start = layout.sum_local(gradients), layout.coefficient_start
        prior_precision = self.prior * layout.coefficient_precision
        gradient[start:] -= prior_precision @ structural[start:]
        information[offset + start :] += np.diagonal(prior_precision)
        target[offset:] = structural + np.clip(gradient / information[offset:], -1, 1)
        layout.clip_sds(target[offset:])
        log_prior = compute_log_mode_prior(self.constraints.layout, self.pseudo_counts, power, probability)
        log_prior -= float(structural[start:] @ prior_precision @ structural[start:]) / 2
        return log_likelihoods.sum() + log_prior, log_likelihoods.sum()
