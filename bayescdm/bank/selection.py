"""The rules of an adaptive test, applied to many persons at once: which item is next, and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.bank.item_bank import ItemBank
from bayescdm.errors import InputError, Option
from bayescdm.validation import require_count

DEFAULT_CERTAINTY = 0.95

_TIE_TOLERANCE = 1e-9  # bits; the first of equally informative items is selected, whatever the rounding
_PRIORITY = 10.0  # bits; more than any item's information, as an item has at most 101 scores
_SCREENING_MARGIN = 0.1  # the largest difference expected between the bank's probabilities and the scores

type MasteryFunction = Callable[[Ints], Floats]  # the (persons, K) probabilities that scores would give


@dataclass(frozen=True)
class StoppingRule:
    """A test ends after ``max_items``, or after ``min_items`` once every attribute reaches ``certainty``."""

    max_items: int | None = None
    min_items: int = 0
    certainty: float | None = DEFAULT_CERTAINTY

    def __post_init__(self) -> None:
        require_count("max_items", self.max_items, 1, optional=True)
        require_count("min_items", self.min_items, 0)
        if self.max_items is not None and self.min_items > self.max_items:
            raise InputError(
                Option("min_items", self.min_items), " exceeds ", Option("max_items", self.max_items),
                ". Lower the first, or raise the second.",
            )  # fmt: skip
        if self.certainty is not None and not (isinstance(self.certainty, Real) and 0.5 < self.certainty < 1):
            raise InputError(
                f"certainty is {self.certainty!r}, but must lie between 0.5 and 1, such as "
                f"{DEFAULT_CERTAINTY}, or be None for a fixed length."
            )

    def is_certain(self, probability: Floats, margin: float = 0) -> Bools:
        """Return whether every entry in a row of ``probability`` is within ``margin`` of being decided."""
        if self.certainty is None:
            return np.zeros(len(probability), bool)
        return np.asarray(np.maximum(probability, 1 - probability).min(axis=1) >= self.certainty - margin)


class AdaptiveBatch:
    """The tests of N persons in progress.

    An item that is not eligible for a person is selected only if no other is available.
    """

    def __init__(self, bank: ItemBank, rule: StoppingRule, is_available: Bools, is_eligible: Bools) -> None:
        self.bank, self.rule = bank, rule
        self.is_available, self.is_eligible = is_available.copy(), is_eligible  # (N, J)
        self.scores = np.full(is_available.shape, -1, np.int8)
        self.n_items = np.zeros(len(is_available), np.int64)  # including skipped ones
        self._log_joint = np.tile(bank.log_prior, (len(is_available), 1))
        self._is_untested = np.ones((len(is_available), len(bank.q.attributes)), bool)

    def compute_posteriors(self, persons: Ints) -> Floats:
        """Compute the (persons, C) posteriors."""
        return special.softmax(self._log_joint[persons], axis=1)

    def select_items(self, persons: Ints, compute_mastery: MasteryFunction | None = None) -> Ints:
        """Return each person's next item, or -1 if the test is over.

        ``compute_mastery`` decides for the persons who are close to stopping. Without it, the bank does.
        """
        bank, rule, n_items = self.bank, self.rule, self.n_items[persons]
        posterior, is_available = self.compute_posteriors(persons), self.is_available[persons]
        is_over = ~is_available.any(axis=1) | (n_items >= (rule.max_items or np.inf))
        probability = posterior @ bank.is_mastered
        is_close = ~is_over & rule.is_certain(probability, _SCREENING_MARGIN)
        if compute_mastery and is_close.any():
            probability[is_close] = compute_mastery(persons[is_close])
        priority = bank.compute_mutual_information(posterior) + _PRIORITY * self.is_eligible[persons]
        # The population and the other attributes alone must not decide an attribute that can still be tested.
        certain = np.flatnonzero(is_close & rule.is_certain(probability))
        is_needed = self._is_untested[persons[certain]] @ bank.item_attributes.T & is_available[certain]
        priority[certain] += 2 * _PRIORITY * is_needed
        is_over[certain] = ~is_needed.any(axis=1) & (n_items[certain] >= rule.min_items)
        priority[~is_available] = -1
        items = (priority >= priority.max(axis=1, keepdims=True) - _TIE_TOLERANCE).argmax(axis=1)
        return np.where(is_over, -1, items)

    def record_scores(self, persons: Ints, items: Ints, scores: Ints) -> None:
        """Record one score for each of ``persons``, with -1 for a skipped item."""
        self.scores[persons, items], self.is_available[persons, items] = scores, False
        self.n_items[persons] += 1
        bank, is_answered = self.bank, scores >= 0
        persons, items, scores = persons[is_answered], items[is_answered], scores[is_answered]
        self._log_joint[persons] += bank.log_score_probability[bank.offsets[items] + scores]
        self._is_untested[persons] &= ~bank.item_attributes[items]

    def replay_scores(self, scores: Ints, compute_mastery: MasteryFunction | None = None) -> Ints:
        """Run every test on complete (N, J) ``scores``. Return the items in order, padded with -1."""
        persons, columns = np.arange(len(scores)), []
        while len(persons):
            columns.append(np.full(len(scores), -1))
            columns[-1][persons] = items = self.select_items(persons, compute_mastery)
            persons, items = persons[items >= 0], items[items >= 0]
            self.record_scores(persons, items, scores[persons, items])
        return np.column_stack(columns)[:, :-1]
