"""The search for the best forms of one length: by enumeration, or by exchanges from a linear program."""

import bisect
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.bank.evaluation import FormEvaluator
from bayescdm.bank.programs import Constraints, Separation, select_disjoint_rows, solve_maximin
from bayescdm.spec.estimates import Estimates

_MAX_ENUMERATED_FORMS = 5000
_MAX_ENUMERATED_ENTRIES = 2**28  # forms times response patterns times support points
_MAX_EXCHANGE_POINTS = 4096  # with more support points, the linear program's solution is final
_N_STARTS = 12  # short forms have many local optima, and are fast to evaluate
_MAX_RESTART_ENTRIES = 2**14  # response patterns times support points
_MAX_PASSES = 3  # over a form's items; the noise of the simulation could make exchanges cycle
_N_CANDIDATES = 24  # for each exchange
_MIN_GAIN = 1e-5
_SWAPS_PER_FORM = 2
_BALANCE_TOLERANCE = 0.005  # about the simulation's error
_TIE_BREAK_WEIGHT = 1e-3  # of the mean accuracy, beside the shortfall from a target


@dataclass(frozen=True, eq=False)
class FormSearch:
    """Maximizes the profile accuracy of forms of ``n_items``, or under partial mastery the mean reliability.

    With a ``target``, it minimizes the attributes' total shortfall from that accuracy instead.
    """

    estimates: Estimates
    evaluator: FormEvaluator
    n_items: int
    target: float | None = None

    def find_forms(self, constraints: Constraints) -> list[Ints] | None:
        """Find the forms whose worst is best, or return None if no forms satisfy ``constraints``."""
        if self.is_enumerable(constraints):
            return self._enumerate_forms(constraints)
        forms = solve_maximin(self._separation, constraints, self.n_items)
        n_points, rng = len(self.evaluator.truth.prior), np.random.default_rng(self.evaluator.seed)
        if not forms or n_points > _MAX_EXCHANGE_POINTS:
            return forms
        is_small = sum(map(self.evaluator.count_patterns, forms)) * n_points <= _MAX_RESTART_ENTRIES
        best, best_value = forms, -np.inf
        for _ in range(_N_STARTS if is_small else 1):
            self._exchange_items(forms, constraints)
            self._balance_forms(forms, constraints)
            if (value := float(self._evaluate_forms(forms).min())) > best_value:
                best, best_value = forms, value
            forms = _perturb_forms(best, constraints, rng)
        return best

    def order_items(self, form: Ints) -> Ints:
        """Order ``form`` greedily, so that each item is the best addition to those before it."""
        ordered = form[:0]
        while len(remaining := np.setdiff1d(form, ordered)):
            candidates = self._separation.rank_additions(ordered, remaining)[:_N_CANDIDATES]
            ordered = np.append(ordered, candidates[self._compute_objective(ordered, candidates).argmax()])
        return ordered

    @cached_property
    def _separation(self) -> Separation:
        return Separation.from_bank(self.estimates.as_posterior, self.evaluator.truth, self.n_items)

    def _compute_objective(self, items: Ints, candidates: Ints) -> Floats:
        """Compute the objective of ``items`` plus each one of ``candidates``."""
        evaluator = self.evaluator
        if self.target is not None:
            [accuracy] = evaluator.evaluate_additions(items, candidates, [evaluator.sum_correct_attributes])
            shortfall = np.maximum(self.target - accuracy, 0).sum(axis=1)
            return np.asarray(
                np.where(shortfall > 0, _TIE_BREAK_WEIGHT, 1) * accuracy.min(axis=1) - shortfall
            )
        if self.estimates.model.spec.space.is_discrete:
            return evaluator.evaluate_additions(items, candidates, [evaluator.sum_correct_profiles])[0][:, 0]
        [error] = evaluator.evaluate_additions(items, candidates, [evaluator.sum_squared_errors])
        return np.asarray(evaluator.compute_reliability(error).mean(axis=1))

    def _evaluate_forms(self, forms: list[Ints]) -> Floats:
        return np.concatenate([self._compute_objective(form[:-1], form[-1:]) for form in forms])

    def is_enumerable(self, constraints: Constraints) -> bool:
        """Return whether `find_forms` evaluates every form."""
        n_free, bank = self.n_items - len(constraints.required), self.evaluator.truth
        n_forms = math.comb(len(constraints.optional), n_free)
        longest = constraints.optional[np.argsort(-bank.q.max_scores[constraints.optional])[:n_free]]
        n_patterns = self.evaluator.count_patterns(np.concatenate([constraints.required, longest]))
        n_entries = n_forms * min(n_patterns, 2 * self.evaluator.n_persons) * len(bank.prior)
        return n_forms == 1 or (n_forms <= _MAX_ENUMERATED_FORMS and n_entries <= _MAX_ENUMERATED_ENTRIES)

    def _enumerate_forms(self, constraints: Constraints) -> list[Ints] | None:
        required, optional, n_forms = constraints.required, constraints.optional, constraints.n_forms
        if self.n_items == len(required):
            return None if constraints.count_missing(required).any() else [required] * n_forms
        choices, values = list[tuple[int, ...]](), list[float]()
        for prefix in itertools.combinations(optional[:-1].tolist(), self.n_items - len(required) - 1):
            items = np.array([*required, *prefix], np.int64)
            candidates = constraints.select_completions(items, optional[optional > max(prefix, default=-1)])
            if len(candidates):
                choices += [(*prefix, candidate) for candidate in candidates]
                values += self._compute_objective(items, candidates).tolist()
        ranked = np.array(choices, np.int64)[np.argsort(np.negative(values), kind="stable")]

        def has_disjoint_forms(count: int) -> bool:
            return n_forms == 1 or select_disjoint_rows(ranked[: count + 1], n_forms) is not None

        if (worst := bisect.bisect_left(range(len(ranked)), True, key=has_disjoint_forms)) == len(ranked):
            return None
        rows = select_disjoint_rows(ranked[: worst + 1], n_forms)
        return [np.concatenate([required, choice]) for choice in ranked[rows]]

    def _exchange_items(self, forms: list[Ints], constraints: Constraints) -> None:
        """Replace each item in turn by the best unused one, in place. The forms take turns."""
        positions = list(itertools.product(range(len(constraints.required), self.n_items), forms))
        n_unchanged = 0
        for position, form in positions * _MAX_PASSES:
            others = np.delete(form, position)
            unused = constraints.select_completions(others, np.setdiff1d(constraints.optional, forms))
            shortlist = self._separation.rank_additions(others, unused)[:_N_CANDIDATES]
            values = self._compute_objective(others, np.append(form[position], shortlist))
            n_unchanged += 1
            if values.max() > values[0] + _MIN_GAIN:
                form[position], n_unchanged = shortlist[values.argmax() - 1], 1
            if n_unchanged == len(positions):
                return

    def _balance_forms(self, forms: list[Ints], constraints: Constraints) -> None:
        """Swap items between the worst form and the best, in place, while that raises the lower objective."""
        start = len(constraints.required)

        def evaluate_swaps(form: Ints, donor: Ints) -> Floats:
            """Return the objective with each optional item of ``form`` replaced by each one of ``donor``."""
            rows = []
            for others in (np.delete(form, position) for position in range(start, self.n_items)):
                is_valid = np.isin(donor[start:], constraints.select_completions(others, donor[start:]))
                rows.append(np.where(is_valid, self._compute_objective(others, donor[start:]), -np.inf))
            return np.array(rows)

        for _ in range(_SWAPS_PER_FORM * (len(forms) - 1)):
            values = self._evaluate_forms(forms)
            if np.ptp(values) < _BALANCE_TOLERANCE:
                return
            worst, best = forms[values.argmin()], forms[values.argmax()]
            lower = np.minimum(evaluate_swaps(worst, best), evaluate_swaps(best, worst).T)
            if lower.max() < values.min() + _MIN_GAIN:
                return
            in_worst, in_best = np.add(np.unravel_index(lower.argmax(), lower.shape), start)
            worst[in_worst], best[in_best] = best[in_best], worst[in_worst]


def _perturb_forms(forms: list[Ints], constraints: Constraints, rng: np.random.Generator) -> list[Ints]:
    """Return copies with about half of the optional items replaced at random, within ``constraints``."""
    forms = [form.copy() for form in forms]
    for form in forms:
        positions = rng.permutation(np.arange(len(constraints.required), len(form)))
        for position in positions[: len(positions) // 2 + 1]:
            unused = np.setdiff1d(constraints.optional, forms)
            if len(candidates := constraints.select_completions(np.delete(form, position), unused)):
                form[position] = rng.choice(candidates)
    return forms
