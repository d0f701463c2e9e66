"""The E-step and the information of a Markov chain of profiles, by person.

The M structural parameters are on the linear scale, on which 0 is a regular point: the weights, less the
largest of each row, then any odds of loss, then the coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, override

import numpy as np

from bayescdm.arrays import Bools, Floats
from bayescdm.errors import InputError
from bayescdm.inference.covariance.derivatives import (
    MIN_EXPECTED_COUNT,
    UNIFORM_PRECISION,
    ModelDerivatives,
    build_membership,
)
from bayescdm.inference.covariance.information import (
    InformationMatrices,
    PatternPosteriors,
    require_matrix_memory,
)
from bayescdm.kernels.em.iteration import MAX_SLOPE
from bayescdm.kernels.likelihood.mixture import ExpectedCounts
from bayescdm.kernels.markov.filtering import Messages, Paths
from bayescdm.kernels.markov.operators import Transitions
from bayescdm.kernels.markov.summaries import compute_messages
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.paths import create_paths, get_chain, split_paths
from bayescdm.spec.structural.markov import MarkovStructure

_BLOCK_ENTRIES = 2**20  # persons times occasions times profiles
_SCORE_ENTRIES = 2**22  # of the largest array by person
_FINITE_DIFFERENCE_STEP = 1e-7


class PathBlock(NamedTuple):
    """Some persons, and their (T, n, 2, S) indicators of failure and success."""

    paths: Paths
    outcomes: Floats


def split_blocks(model: Model, max_persons: int | None = None) -> list[PathBlock]:
    """Divide the persons into blocks whose messages take tens of megabytes."""
    paths, outcomes = create_paths(model), model.encoded.outcomes
    indicators = np.zeros((len(outcomes) + 1, 2, outcomes.shape[1]))  # the last is that of a missed occasion
    indicators[:-1] = outcomes[:, None] == np.arange(2)[:, None]
    size = max_persons or _BLOCK_ENTRIES // (paths.terms.shape[1] * len(paths.latent_group_index))
    return [
        PathBlock(part, indicators[part.pattern_index[part.persons].T]) for part in split_paths(paths, size)
    ]


class PathStatistics(NamedTuple):
    """The gradient in the log weights, the log odds of loss and the coefficients is observed less expected.

    Both have a leading axis of the persons, or of size 1 for their sum.
    """

    log_likelihood: float
    posterior: Floats  # (T, n, W)
    observed: Transitions
    expected: Transitions

    @classmethod
    def from_paths(
        cls,
        chain: MarkovStructure,
        paths: Paths,
        probability: Floats,
        transitions: Transitions,
        by_person: bool,
    ) -> Self:
        """Run the forward and backward passes."""
        (n_occasions, _, width), has = transitions.weights.shape, chain.indicators
        arrays = np.empty((len(Messages._fields) - 1, n_occasions, len(paths.persons), width))
        log_likelihood = compute_messages(paths, probability, transitions, arrays).sum()
        tilted, inverse_normalizer, source, target, posterior = arrays
        codes = np.arange(width)
        products = np.where(has > 0, transitions.loss_odds[1:, None], 1).prod(axis=2)
        matrices = products[:, codes[:, None] & ~codes] * (
            transitions.weights[1:] if chain.is_saturated else 1
        )
        terms = paths.terms[paths.term_index[paths.persons]].swapaxes(0, 1)

        def sum_products(left: Floats, right: Floats) -> Floats:
            """Multiply (T, n, A) and (T, n, B) arrays to (n or 1, T, A, B)."""
            return np.asarray(
                np.einsum("tna,tnb->ntab", left, right) if by_person else (left.mT @ right)[None]
            )

        def sum_statistics(first: Floats, left: Floats, right: Floats) -> Transitions:
            """Sum over the distribution ``first`` (n, W), and then the pairs left[a] * matrix * right[b]."""
            pairs = sum_products(left, right) * matrices
            weights = np.zeros((len(pairs), *transitions.weights.shape))
            weights[:, 0, 0] = first if by_person else first.sum(axis=0)
            weights[:, 1:] = pairs if chain.is_saturated else pairs.sum(axis=2, keepdims=True)
            losses = np.zeros((len(pairs), *transitions.loss_odds.shape))
            losses[:, 1:] = ((pairs @ (1 - has)) * has).sum(axis=2)
            if not terms.size:
                return Transitions(weights, losses, np.zeros((len(pairs), *transitions.coefficient.shape)))
            marginals = np.concatenate([first[None], (left @ matrices) * right])
            return Transitions(weights, losses, sum_products(terms, marginals @ has))

        first, previous = tilted[0] * inverse_normalizer[0], posterior[:-1] * inverse_normalizer[1:]
        if not (by_person or terms.size):  # everyone has the same matrices, so their sums suffice
            previous, tilted = previous.sum(axis=1, keepdims=True), tilted[:, :1]
        observed = sum_statistics(posterior[0], source[1:], target[1:])
        return cls(float(log_likelihood), posterior, observed, sum_statistics(first, previous, tilted[1:]))

    def count_outcomes(self, block: PathBlock) -> Floats:
        """Return the (S, 2, W) expected failures and successes."""
        outcomes = block.outcomes.reshape(-1, block.outcomes[0, 0].size)
        counts = outcomes.T @ self.posterior.reshape(len(outcomes), -1)
        return np.asarray(counts.reshape(2, -1, counts.shape[1]).swapaxes(0, 1))


def flatten_transitions(transitions: Transitions) -> Floats:
    """Join the fields, and keep any leading axes."""
    shape = transitions.loss_odds.shape[:-2]
    return np.concatenate([np.reshape(field, (*shape, -1)) for field in transitions], axis=-1)


def unflatten_transitions(vectors: Floats, like: Transitions) -> Transitions:
    """Invert `flatten_transitions`, given one set of transitions with the same shapes."""
    parts = np.split(vectors, np.cumsum([field.size for field in like[:-1]]), axis=-1)
    return Transitions(
        *(
            np.ascontiguousarray(part).reshape(*vectors.shape[:-1], *field.shape)
            for part, field in zip(parts, like, strict=True)
        )
    )


def find_variable_entries(chain: MarkovStructure) -> Transitions:
    """Return masks of the entries that are not fixed."""
    n_occasions, size = len(chain.occasions.labels), len(chain.space.attributes)
    has_loss_odds = np.outer(np.arange(n_occasions) > 0, np.full(size, chain.has_persistence))
    masks: tuple[Bools, ...] = (
        chain.is_possible,
        has_loss_odds,
        np.ones((n_occasions, len(chain.covariates.terms), size), bool),
    )
    return Transitions(*masks)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class PathInformation(InformationMatrices):
    """The outer products of the persons' scores, each summed over their occasions."""

    transitions: Transitions | None = None
    is_free: Bools | None = None

    @classmethod
    def from_values(
        cls, model: Model, values: Values, pseudo_counts: Floats, effect_weight_power: float, precision: float
    ) -> Self:
        """Create the matrices at a mode. ``precision`` is that of the coefficients' prior, or 0."""
        chain, probability = get_chain(model), values["probability"]
        transitions, masks = chain.create_transitions(values), find_variable_entries(chain)
        weights, vector = transitions.weights, flatten_transitions(transitions)
        is_largest = np.arange(weights.shape[2]) == weights.argmax(axis=2)[..., None]
        is_free = flatten_transitions(masks._replace(weights=masks.weights * ~is_largest)) > 0
        is_coefficient = (np.arange(len(vector)) >= len(vector) - transitions.coefficient.size)[is_free]

        def apply_jacobian(directions: Floats) -> dict[str, Floats]:
            displaced = np.tile(vector, (1 + len(directions), 1))
            displaced[1:, is_free] += _FINITE_DIFFERENCE_STEP * np.eye(len(directions))
            draws = chain.name_parameters(unflatten_transitions(displaced, transitions))
            return {
                name: np.tensordot(directions.T, (x[1:] - x[0]) / _FINITE_DIFFERENCE_STEP, 1)
                for name, x in (draws | chain.derive_values(draws)).items()
            }

        group_index = model.measurement.latent_groups.index_by_profile
        derivatives = ModelDerivatives(
            success_probability=probability[group_index.T],
            class_prior=np.full(len(group_index), np.nan),
            membership=build_membership(group_index, len(probability)),
            d_log_prior=np.zeros((0, len(group_index))),
            prior_information=np.diag(precision * is_coefficient),
            min_precision=UNIFORM_PRECISION / np.where(is_coefficient, MAX_SLOPE**2, 1),
            is_empty=~is_coefficient & (vector[is_free] * model.data.n_persons < MIN_EXPECTED_COUNT),
            apply_jacobian=apply_jacobian,
        )
        return cls(model, probability, derivatives, pseudo_counts, effect_weight_power, transitions, is_free)

    def _run_passes(self, block: PathBlock, by_person: bool) -> PathStatistics:
        assert self.transitions
        return PathStatistics.from_paths(
            get_chain(self.model), block.paths, np.array(self.probability), self.transitions, by_person
        )

    @cached_property
    @override
    def _expected(self) -> ExpectedCounts:
        counts = sum(
            self._run_passes(block, False).count_outcomes(block) for block in split_blocks(self.model)
        )
        return ExpectedCounts(np.nan, np.take(counts, get_chain(self.model).codes, axis=2), np.zeros((1, 0)))

    @cached_property
    @override
    def mean_modal_probability(self) -> float:
        return 0.0  # so the default estimator is never blockwise

    def _compute_person_scores(self, block: PathBlock) -> Floats:
        """Return the (G + M, n) gradient of each person's log-likelihood."""
        assert self.transitions
        statistics, codes = self._run_passes(block, True), get_chain(self.model).codes
        step_scores = sum(
            self._compute_scores(
                PatternPosteriors(slice(0), codes[:0], passed, failed, posterior[:, codes].T)
            )
            for (failed, passed), posterior in zip(
                block.outcomes.transpose(0, 2, 3, 1), statistics.posterior, strict=True
            )
        )
        weights, loss_odds, coefficient = self.transitions
        scale = flatten_transitions(Transitions(weights, loss_odds, np.ones_like(coefficient)))
        residuals = flatten_transitions(statistics.observed) - flatten_transitions(statistics.expected)
        return np.vstack([step_scores, (residuals / np.maximum(scale, TINY))[:, self.is_free].T])

    @override
    def _sum_score_products(self, parameter_slices: Sequence[slice]) -> list[Floats]:
        chain, sizes = get_chain(self.model), [part.stop - part.start for part in parameter_slices]
        require_matrix_memory(max(sizes))
        sums = [np.zeros((1, size, size)) for size in sizes]
        n_entries = len(chain.occasions.labels) * len(chain.indicators) ** 2
        for block in split_blocks(self.model, max(_SCORE_ENTRIES // n_entries, 16)):
            scores = self.jacobian.T @ self._compute_person_scores(block)
            for total, part in zip(sums, parameter_slices, strict=True):
                total += scores[part] @ scores[part].T
        return sums

    @cached_property
    @override
    def louis(self) -> Floats:
        raise InputError("With occasions, only the opg estimators are available. Leave covariance= out.")
