"""The mixed-integer linear programs of test assembly, and the linear measure of separation that they use."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize, sparse, special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.bank.item_bank import ItemBank, compute_profile_probability
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.space import encode_profiles, find_neighbors

_N_COMMON_PROFILES = 48  # pairs are formed among these, and between these and their neighbors
_PAIRS_PER_ATTRIBUTE = 24
_RELATIVE_GAP = 0.15  # the solution only starts a search on the accuracy itself
_NODE_LIMIT = 20  # of branch and bound; unlike a time limit, it is reproducible
_MIN_PROPORTION = 1e-12


class Constraints(NamedTuple):
    """What each of ``n_forms`` forms must satisfy. Forms share only the ``required`` items."""

    required: Ints
    optional: Ints
    item_attributes: Bools  # (J, K)
    min_counts: Ints  # (K,) of the items that require each attribute
    n_forms: int

    @property
    def max_length(self) -> int:
        """The largest length for which there are enough items."""
        return len(self.required) + len(self.optional) // self.n_forms

    def count_missing(self, items: Ints) -> Ints:
        """Return the (K,) number of further items that each attribute needs, after ``items``."""
        return np.asarray(np.maximum(self.min_counts - self.item_attributes[items].sum(axis=0), 0))

    def select_completions(self, items: Ints, candidates: Ints) -> Ints:
        """Return the ``candidates`` with which ``items`` meet every attribute's minimum."""
        return candidates[(self.item_attributes[candidates] >= self.count_missing(items)).all(axis=1)]


@dataclass(frozen=True, eq=False)
class Separation:
    """The Bhattacharyya distances between the P pairs of profiles that are most often confused.

    The probability of confusing a pair is at most exp(log_weight - distance), and distances add over items.
    """

    distance: Floats  # (J, P)
    log_weight: Floats  # (P,) the mean of the two log proportions
    differs: Bools  # (P, K)

    @classmethod
    def from_bank(cls, estimates: Estimates, bank: ItemBank, n_items: int) -> Self:
        """Select each attribute's pairs that a random form of ``n_items`` separates least."""
        profiles = estimates.model.spec.space.profiles
        proportions = np.bincount(bank.profile_codes, bank.prior, 2 ** profiles.shape[1])
        log_proportions = np.log(proportions[encode_profiles(profiles)] + _MIN_PROPORTION)
        common, neighbors = (
            np.argsort(-log_proportions, kind="stable")[:_N_COMMON_PROFILES],
            find_neighbors(profiles),
        )
        # The commonest profiles may have no neighbor in some attribute, under a hierarchy.
        common = np.union1d(
            common, np.where(neighbors >= 0, log_proportions[:, None], -np.inf).argmax(axis=0)
        )
        partners = np.hstack([np.tile(common, (len(common), 1)), neighbors[common]])
        pairs = np.sort(np.column_stack([common.repeat(partners.shape[1]), partners.ravel()]))
        pairs = np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] < pairs[:, 1])], axis=0)
        used, local_pairs = np.unique(pairs, return_inverse=True)
        roots = np.sqrt(compute_profile_probability(estimates, used))
        overlap = np.add.reduceat(roots[:, local_pairs[:, 0]] * roots[:, local_pairs[:, 1]], bank.offsets)
        distance, log_weight = -np.log(overlap.clip(TINY, 1)), log_proportions[pairs].mean(axis=1)
        order = np.argsort(n_items * distance.mean(axis=0) - log_weight, kind="stable")
        differs = profiles[pairs[:, 0]] ^ profiles[pairs[:, 1]]
        kept = order[(differs[order] & (differs[order].cumsum(axis=0) <= _PAIRS_PER_ATTRIBUTE)).any(axis=1)]
        return cls(distance[:, kept], log_weight[kept], differs[kept])

    def rank_additions(self, items: Ints, candidates: Ints) -> Ints:
        """Order ``candidates`` by their best rank on the error bounds of the profile and each attribute."""
        remaining = special.softmax(self.log_weight - self.distance[items].sum(axis=0))
        terms = np.exp(-self.distance[candidates]) * remaining
        bounds = np.column_stack([terms.sum(axis=1), terms @ self.differs])
        ranks = bounds.argsort(axis=0, kind="stable").argsort(axis=0).astype(float)
        ranks[:, 0] /= self.differs.shape[1]  # the profile's bound fills as many positions as the others
        return candidates[ranks.min(axis=1).argsort(kind="stable")]


def solve_maximin(separation: Separation, constraints: Constraints, n_items: int) -> list[Ints] | None:
    """Find forms that maximize each attribute's smallest margin: a pair's distance less its log weight.

    The variables are an indicator for each form and optional item, then a margin for each attribute, then
    their minimum. The objective is that minimum plus the mean margin. Returns None if it is infeasible.
    """
    required, optional, n_forms = constraints.required, constraints.optional, constraints.n_forms
    pairs, attributes = np.nonzero(separation.differs)
    n_attributes, n_indicators = separation.differs.shape[1], n_forms * len(optional)
    identity, each_form = np.eye(n_attributes), sparse.eye_array(n_forms)
    baseline = separation.distance[required].sum(axis=0) - separation.log_weight
    n_missing, n_free = constraints.count_missing(required), n_items - len(required)
    blocks: Any = [
        [sparse.kron(each_form, np.ones((1, len(optional)))), None, None],
        [sparse.kron(np.ones((1, n_forms)), sparse.eye_array(len(optional))), None, None],
        [sparse.kron(each_form, 1.0 * constraints.item_attributes[optional].T), None, None],
        [
            sparse.kron(each_form, separation.distance[np.ix_(optional, pairs)].T),
            -np.tile(identity[attributes], (n_forms, 1)),
            None,
        ],
        [None, identity, -np.ones((n_attributes, 1))],
    ]
    matrix = sparse.block_array(blocks)
    lower = [[n_free] * n_forms, [0] * len(optional), *[n_missing] * n_forms, *[-baseline[pairs]] * n_forms]
    upper = np.full(matrix.shape[0], np.inf)
    upper[: n_forms + len(optional)] = [n_free] * n_forms + [1] * len(optional)
    cost = np.concatenate([np.zeros(n_indicators), np.full(n_attributes, -1 / n_attributes), [-1]])
    constraint = optimize.LinearConstraint(matrix, np.concatenate([*lower, np.zeros(n_attributes)]), upper)
    is_selected = _solve_program(cost, n_indicators, constraint)
    if is_selected is None:
        return None
    return [np.concatenate([required, optional[row]]) for row in is_selected.reshape(n_forms, -1)]


def select_disjoint_rows(members: Ints, n_rows: int) -> Ints | None:
    """Select ``n_rows`` rows of ``members`` that share no entry, or return None if there are none."""
    incidence = np.zeros((members.max(initial=0) + 2, len(members)))
    incidence[members, np.arange(len(members))[:, None]] = incidence[-1] = 1
    lower, upper = np.zeros(len(incidence)), np.ones(len(incidence))
    lower[-1] = upper[-1] = n_rows
    constraint = optimize.LinearConstraint(sparse.csr_array(incidence), lower, upper)
    is_selected = _solve_program(np.zeros(len(members)), len(members), constraint)
    return None if is_selected is None else np.flatnonzero(is_selected)


def _solve_program(cost: Floats, n_indicators: int, constraint: optimize.LinearConstraint) -> Bools | None:
    """Minimize over binary and then nonnegative variables. Return the binary ones, or None if infeasible."""
    is_binary = np.arange(len(cost)) < n_indicators
    for node_limit in _NODE_LIMIT, None:  # the limit applies only if a solution is found within it
        options: Any = {"mip_rel_gap": _RELATIVE_GAP, "node_limit": node_limit}
        result = optimize.milp(
            cost,
            integrality=is_binary.astype(np.int64),
            bounds=optimize.Bounds(0, np.where(is_binary, 1, np.inf)),
            constraints=constraint,
            options=options,
        )
        if result.x is not None:
            return np.asarray(result.x[:n_indicators] > 0.5)
    return None
