"""Likelihood-ratio and Wald tests of the hypothesis that subgroups share an item's parameters."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.linalg import lapack

from bayescdm.arrays import Floats, Ints
from bayescdm.dif.refits import ItemSet, NeighborSearch, Refit, Refits
from bayescdm.inference.covariance.estimators import Estimator, estimate_covariance
from bayescdm.inference.covariance.information import InformationMatrices
from bayescdm.inference.optimization.objective import Objective
from bayescdm.multiple_testing import adjust_p_values
from bayescdm.spec.rules import RULES

_MAX_ROUNDS = 10
_MIN_PROBABILITY = 0.01  # keeps a logit finite
_MIN_TRIALS = 1.0  # in a subgroup's latent group, for its probability to enter a Wald test


class ItemTests(NamedTuple):
    """A chi-squared statistic for each of J items, or NaN."""

    statistic: Floats
    df: Floats
    base: Refit
    probability: Floats  # (H, G) each item's, from the mode in which it is split
    converged: bool

    @property
    def p_value(self) -> Floats:
        """(J,)."""
        return np.asarray(special.chdtrc(self.df, self.statistic))

    @property
    def p_adjusted(self) -> Floats:
        """(J,): by Holm's method."""
        return adjust_p_values(self.p_value, "holm")


type Test[Search] = Callable[[Search, ItemSet], ItemTests]  # of every item, with the others in this set split


def purify_anchors[Search](refits: Search, test: Test[Search], alpha: float) -> tuple[ItemTests, int, bool]:
    """Split the flagged items and test again. Return the last tests, the rounds, and whether they settled."""
    visited = [frozenset[int]()]
    while True:
        tests = test(refits, visited[-1])
        flagged = frozenset(np.flatnonzero(tests.p_adjusted <= alpha).tolist())
        if flagged in visited or len(visited) == _MAX_ROUNDS:
            return tests, len(visited), flagged == visited[-1]
        visited.append(flagged)


def _gather_probability(refits: NeighborSearch, base: Refit, neighbors: dict[int, Refit]) -> Floats:
    item_index, probability = refits.item_index, base.probability
    for item in neighbors.keys() - base.items:
        is_item = item_index == item
        probability[:, is_item] = neighbors[item].probability[:, is_item]
    return probability


def compute_likelihood_ratios(refits: NeighborSearch, items: ItemSet) -> ItemTests:
    """Compare the modes in which each item is split and shared."""
    (base, neighbors), statistic = (
        refits.fit_neighbors(items),
        np.full(len(refits.degrees_of_freedom), np.nan),
    )
    for item, neighbor in neighbors.items():
        gain = 2 * (neighbor.log_likelihood - base.log_likelihood)
        statistic[item] = max(-gain if item in items else gain, 0)
    converged = all(refit.converged for refit in (base, *neighbors.values()))
    probability = _gather_probability(refits, base, neighbors)
    return ItemTests(statistic, refits.degrees_of_freedom.astype(float), base, probability, converged)


def compute_unanchored_wald(refits: Refits) -> ItemTests:
    """Compare the copies at the mode in which every item is split."""
    items = frozenset(range(refits.models.n_items))
    objective = refits.create_objective(items)
    base = refits.maximize(items, None, objective)
    statistic, df = np.array(_compute_wald(refits, objective, base, sorted(items))).T
    return ItemTests(statistic, df, base, base.probability, base.converged)


def compute_anchored_wald(refits: Refits, items: ItemSet) -> ItemTests:
    """Compare each item's copies at the mode in which it and ``items`` are split."""
    (base, neighbors), results = refits.fit_neighbors(items), np.tile([np.nan, 0], (refits.models.n_items, 1))
    free = [(refit, [item]) for item, refit in neighbors.items() if item not in items]
    for refit, tested in [*free, *([(base, sorted(items))] if items else [])]:
        results[tested] = _compute_wald(refits, refits.create_objective(refit.items), refit, tested)
    converged = all(refit.converged for refit in (base, *neighbors.values()))
    return ItemTests(
        results[:, 0], results[:, 1], base, _gather_probability(refits, base, neighbors), converged
    )


def _compute_wald(
    refits: Refits, objective: Objective, refit: Refit, items: Iterable[int]
) -> list[tuple[float, int]]:
    """Return the statistic and the degrees of freedom of each of these split ``items``."""
    shared, information = refits.models.shared, objective.compute_information(refit.values)
    estimate, factor = _estimate_probabilities(information)
    trials, pairs = (
        information.trial_counts[refit.group_index],
        [list[tuple[int, int]]() for _ in shared.q.items],
    )
    for step, (rows, profiles) in enumerate(shared.measurement.latent_groups):
        if (item := shared.q.step_item[step]) in refit.items:
            rule_design = RULES[shared.measurement.rules[step]].build_design(profiles)
            pairs[item] += _list_pairs(rule_design, trials[:, rows], refit.group_index[:, rows])
    results = []
    for item in items:
        first, second = np.array(pairs[item], np.int64).reshape(-1, 2).T
        contrast = estimate[first] - estimate[second]
        d_contrast = factor[first] - factor[second]
        statistic = np.nan
        if len(contrast):
            _, solution, status = lapack.dposv(d_contrast @ d_contrast.T, contrast)
            statistic = np.nan if status else float(contrast @ solution)
        if (design := shared.data.design) and np.isfinite(statistic):
            statistic = design.correct_wald_statistic(statistic, len(contrast))
        results.append((statistic, len(contrast)))
    return results


def _estimate_probabilities(information: InformationMatrices) -> tuple[Floats, Floats]:
    """Return the success probabilities on the scale of the test, and a factor of their covariance.

    R GDINA's test takes them as they are, with the OPG of the steps alone. With a sandwich, that scale flags
    an item in 8% to 13% of samples without DIF, so every other case takes logits and a complete covariance.
    """
    model, p = information.model, information.probability
    kind = "sandwich" if model.data.design else "opg"
    is_plain = kind == "opg" and model.spec.space.is_discrete
    covariance = estimate_covariance(information, Estimator(kind, "incomplete" if is_plain else "complete"))
    covariance = covariance or estimate_covariance(information, Estimator(kind, "bounded"))
    assert covariance
    if is_plain:
        return p, covariance.factor
    p = p.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return special.logit(p), covariance.factor[: len(p)] / (p * (1 - p))[:, None]


def _list_pairs(rule_design: Floats, trials: Floats, group_index: Ints) -> list[tuple[int, int]]:
    """List the latent groups whose equality in successive subgroups makes a step's copies equal.

    The probabilities of linearly independent rows of the design determine a rule's parameters on any link.
    Latent groups that the rule ties pool their (H, latent groups) ``trials``.
    """
    is_tied = (rule_design[:, None] == rule_design).all(axis=2)
    pooled, groups = trials @ is_tied, sorted(set(is_tied.argmax(axis=0).tolist()))
    if len(groups) > rule_design.shape[1]:  # pivoting prefers the rows with many trials
        scale = np.sqrt(pooled.min(axis=0) + _MIN_TRIALS)
        groups = linalg.qr(rule_design.T * scale, mode="r", pivoting=True)[1][: rule_design.shape[1]].tolist()
    return [
        pair
        for group in groups
        for pair in pairwise(group_index[pooled[:, group] >= _MIN_TRIALS, group].tolist())
    ]
