"""The derivatives of the latent support, which are all that the information matrices need of a model.

The parameters are the success probabilities of G latent groups, then M structural parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.limits import require_memory
from bayescdm.errors import Option
from bayescdm.kernels.em.iteration import MAX_SLOPE
from bayescdm.kernels.likelihood.population import Population, compute_mastery_given_ability
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values

MIN_EXPECTED_COUNT = 0.01  # persons; a class or latent group with fewer counts as empty
UNIFORM_PRECISION = 12.0  # 1 / the variance of Uniform(0, 1)

_MAX_EMPTY_CLASSES = 1000  # more are always fixed at 0
_MIN_SLOPE = 1e-3  # at 0, the derivative of the proportions in the slope vanishes


class PersonPriors(ABC):
    """Class priors that differ between persons. ``rows`` (n,) are prior indices, which may repeat."""

    @abstractmethod
    def compute_priors(self, rows: Ints) -> Floats:
        """Compute the (C, n) class priors."""

    @abstractmethod
    def compute_scores(self, rows: Ints, posterior: Floats) -> Floats:
        """Compute the (M, n) means of the gradient of the log prior, under the (C, n) ``posterior``."""

    @abstractmethod
    def iter_gradients(self, rows: Ints) -> Iterator[Floats]:
        """Yield the (M, n) gradient of the log prior of each support point in turn."""

    @abstractmethod
    def sum_curvature(self, rows: Ints, counts: Floats) -> Floats:
        """Compute the (M, M) sum of the prior's Hessian over the prior, weighted by the (C, n) ``counts``."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelDerivatives:
    """C support points, and their derivatives.

    Attributes
    ----------
    success_probability, class_prior
        (S, C) and (C,).
    membership
        (G, C): the derivative of the step's success probability in each latent group's.
    d_log_prior, d_success_probability
        (M, C), and (M, S, C) if the support points depend on the parameters.
    person_priors
        If given, the information matrices use it in place of ``class_prior`` and ``d_log_prior``.
    compute_hessian_term
        Maps the log-likelihood's gradient in ``success_probability``, and the expected class counts, to the
        (G + M, M) part of its Hessian that comes from second derivatives of the support.
    prior_information
        (M, M), or 0.
    min_precision
        (M,): 1 / the variance of each parameter without data.
    is_empty
        (M,): the proportions that are 0.
    apply_jacobian
        Maps (M, R) directions to the changes in the model's parameters, each (R, ...).
    is_unidentified
        For some of those parameters, the entries that the data cannot determine.
    """

    success_probability: Floats
    class_prior: Floats
    membership: Floats
    d_log_prior: Floats
    d_success_probability: Floats | None = None
    person_priors: PersonPriors | None = None
    compute_hessian_term: Callable[[Floats, Floats], Floats] | None = None
    prior_information: Floats | float = 0.0
    min_precision: Floats
    is_empty: Bools
    apply_jacobian: Callable[[Floats], dict[str, Floats]]
    is_unidentified: Mapping[str, Bools] = field(default_factory=dict)


class _AbilityNode(NamedTuple):
    joint: Floats  # (C,) the probability of each profile and this ability
    scores: Floats  # (M, C) the gradient of its logarithm
    design: Floats  # (M, K) the derivatives of the log odds
    variance: Floats  # (K, C) of mastery


class ClassPartition(NamedTuple):
    """D classes of profiles that share their success probabilities."""

    representatives: Ints  # (D,)
    class_index: Ints  # (C,)


def differentiate_higher_order(
    model: Model, partition: ClassPartition, population: Population, values: Values
) -> ModelDerivatives:
    """Differentiate the classes in the intercepts and any slope."""
    representatives, class_index = partition
    profiles = model.spec.space.profiles
    slope = float(values.get("slope", 0.0))
    size = profiles.shape[1] + (slope >= _MIN_SLOPE)
    class_prior = np.maximum(np.bincount(class_index, values["proportions"]), TINY)
    is_mastered, is_unmastered = population.states.T == 1, population.states.T == 0
    mastery = compute_mastery_given_ability(population.abilities, np.array(values["intercept"]), slope)

    def iter_nodes() -> Iterator[_AbilityNode]:
        for ability, weight, p in zip(
            population.abilities, population.ability_weights, mastery.T, strict=True
        ):
            joint = weight * np.exp(np.log(p) @ is_mastered + np.log1p(-p) @ is_unmastered)
            design = np.vstack([np.eye(len(p)), np.full(len(p), ability)])[:size]
            scores = design @ (is_mastered * (1 - p[:, None]) - is_unmastered * p[:, None])
            yield _AbilityNode(joint, scores, design, (is_mastered | is_unmastered) * (p * (1 - p))[:, None])

    def compute_hessian_term(_: Floats, class_counts: Floats) -> Floats:
        term = np.zeros((len(values["probability"]) + size, size))
        for joint, scores, design, variance in iter_nodes():
            counts = joint * (class_counts / class_prior)[class_index]
            term[-size:] += (scores * counts) @ scores.T - (design * (variance @ counts)) @ design.T
        return term

    def apply_jacobian(directions: Floats) -> dict[str, Floats]:
        return {
            "proportions": directions.T @ jacobian,
            "base_rate": directions.T @ (jacobian @ profiles),
            "intercept": directions[: profiles.shape[1]].T,
            **({"slope": directions[-1].copy()} if "slope" in values else {}),
        }

    jacobian = sum((node.joint * node.scores for node in iter_nodes()), np.zeros((size, len(profiles))))
    group_index = model.measurement.latent_groups.index_by_profile[representatives]
    return ModelDerivatives(
        success_probability=values["probability"][group_index.T],
        class_prior=class_prior,
        membership=build_membership(group_index, len(values["probability"])),
        d_log_prior=np.array([np.bincount(class_index, row) for row in jacobian]) / class_prior,
        compute_hessian_term=compute_hessian_term,
        min_precision=np.full(size, UNIFORM_PRECISION / MAX_SLOPE**2),
        is_empty=np.zeros(size, bool),
        apply_jacobian=apply_jacobian,
        is_unidentified={"slope": np.array(slope < _MIN_SLOPE)} if "slope" in values else {},
    )


def select_classes(proportions: Floats, n_persons: int, n_patterns: int) -> Ints:
    """Return the support of free ``proportions``, from the largest class down. It omits many empty ones."""
    is_empty = proportions * n_persons < MIN_EXPECTED_COUNT
    classes = np.argsort(-proportions, kind="stable")
    return classes[~is_empty[classes]] if is_empty.sum() > min(_MAX_EMPTY_CLASSES, n_patterns) else classes


def differentiate_free_proportions(
    model: Model, classes: Ints, n_persons: int, class_pseudo_counts: Floats, values: Values
) -> ModelDerivatives:
    """Differentiate these equivalence ``classes`` in their proportions, with the first as the reference."""
    representatives, class_index = model.measurement.equivalence_classes
    class_sizes, proportions = np.bincount(class_index), np.bincount(class_index, values["proportions"])
    is_empty = proportions * n_persons < MIN_EXPECTED_COUNT
    require_memory(
        64 * len(classes) ** 2 + 32 * len(classes) * len(values["probability"]),
        f"The covariance of {len(classes):,} proportions",
        "Use ",
        Option("structure", "higher-order"),
        ", or sample the posterior.",
    )
    class_prior = np.maximum(proportions[classes], TINY)
    d_log_prior = np.vstack([np.full(len(classes) - 1, -1.0), np.eye(len(classes) - 1)]).T / class_prior
    mastery = np.column_stack(
        [np.bincount(class_index, column) / class_sizes for column in model.spec.space.profiles.T]
    )

    def apply_jacobian(directions: Floats) -> dict[str, Floats]:
        by_class = np.vstack([-directions.sum(axis=0), directions])
        by_profile = np.zeros((directions.shape[1], len(class_sizes)))
        by_profile[:, classes] = by_class.T / class_sizes[classes]
        return {
            "proportions": by_profile.take(class_index, axis=1),
            "base_rate": by_class.T @ mastery[classes],
        }

    # The data do not determine how a class divides among its profiles.
    is_tied, counts = (class_sizes > 1) & ~is_empty, class_pseudo_counts[classes]
    group_index = model.measurement.latent_groups.index_by_profile[representatives[classes]]
    return ModelDerivatives(
        success_probability=values["probability"][group_index.T],
        class_prior=class_prior,
        membership=build_membership(group_index, len(values["probability"])),
        d_log_prior=d_log_prior,
        prior_information=(d_log_prior * counts) @ d_log_prior.T if counts.any() else 0.0,
        min_precision=np.full(len(classes) - 1, UNIFORM_PRECISION),
        is_empty=is_empty[classes[1:]],
        apply_jacobian=apply_jacobian,
        is_unidentified={
            "proportions": is_tied[class_index],
            "base_rate": (mastery[is_tied] % 1 > 0).any(axis=0),
        },
    )


def build_membership(group_index: Ints, n_groups: int) -> Floats:
    """Convert the (C, S) latent groups of the support points to (G, C) indicators."""
    membership = np.zeros((n_groups, len(group_index)))
    membership[group_index, np.arange(len(group_index))[:, None]] = 1
    return membership
