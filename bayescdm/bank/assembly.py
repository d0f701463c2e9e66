"""Test assembly: the best forms of a length, or the shortest that reach a target accuracy."""

import bisect
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.bank.evaluation import SEARCH_PRECISION, FormEvaluator, check_form, create_report_evaluator
from bayescdm.bank.item_bank import get_bank
from bayescdm.bank.pool import ItemNames, ItemPool
from bayescdm.bank.programs import Constraints
from bayescdm.bank.search import FormSearch
from bayescdm.checks.common import create_rng
from bayescdm.checks.result import CheckResult
from bayescdm.data.normalization import format_quoted_list
from bayescdm.errors import InputError, Option
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_count
from bayescdm.validation import Seed, broadcast_by_label, require_count, require_proportion


class AssembledForm(NamedTuple):
    """The items of a form in the order of the Q-matrix, and its reliability."""

    items: list[str]
    reliability: CheckResult


def parse_constraints(
    estimates: Estimates,
    pool: ItemPool,
    require: ItemNames | None = None,
    exclude: ItemNames | None = None,
    min_per_attribute: Any = 0,
    n_forms: int = 1,
) -> Constraints:
    """Validate the arguments of `Fit.assemble` that restrict the forms."""
    require_count("n_forms", n_forms, 1)
    attributes, is_available = pool.q.attributes, pool.find_available(exclude)
    required = pool.find_items(require, "require")
    if conflicts := pool.get_names(required[~is_available[required]]):
        raise InputError(
            Option("require"),
            " and ",
            Option("exclude"),
            f" both name {format_quoted_list(conflicts)}. Remove it from one of them.",
        )
    counts = broadcast_by_label("min_per_attribute", min_per_attribute, attributes, 0)
    if len(invalid := counts[(counts < 0) | (counts % 1 > 0)]):
        raise InputError(
            Option("min_per_attribute"), f" contains {invalid[0]:g}, but must be whole numbers of at least 0."
        )
    optional, item_attributes = (
        np.setdiff1d(np.flatnonzero(is_available), required),
        get_bank(estimates).item_attributes,
    )
    limits = item_attributes[required].sum(axis=0) + item_attributes[optional].sum(axis=0) // n_forms
    for attribute, count, limit in zip(attributes, counts, limits, strict=True):
        if count > limit:
            raise InputError(
                Option("min_per_attribute"),
                f" is {count:g} for {attribute!r}, but each form can have at most {limit} of the items that "
                "require it. Lower the minimum.",
            )
    return Constraints(required, optional, item_attributes, counts.astype(np.int64), n_forms)


@track_progress("Assembling")
def assemble_forms(
    estimates: Estimates,
    pool: ItemPool,
    constraints: Constraints,
    n_items: int | None,
    accuracy: float | None,
    random_seed: Seed = None,
) -> list[AssembledForm]:
    """Assemble forms of ``n_items``, or the shortest that reach ``accuracy`` on every attribute."""
    if (n_items is None) == (accuracy is None):
        raise InputError(
            "Pass either a length, such as ",
            Option("n_items", 12),
            ", or a target for every attribute, such as ",
            Option("accuracy", 0.9),
            ".",
        )
    require_count("n_items", n_items, 1, optional=True)
    if accuracy is not None:
        require_proportion("accuracy", accuracy, 0.9)
    if not constraints.max_length:
        raise InputError(
            Option("n_forms", constraints.n_forms),
            f" exceeds the {len(constraints.optional)} available items. Lower it.",
        )
    if n_items:
        _require_length(constraints, n_items)
    assembler = Assembler(estimates, constraints, random_seed)
    forms = assembler.find_best(n_items) if n_items else assembler.find_shortest(accuracy or 0)
    return [
        AssembledForm(pool.get_names(np.sort(form)), check_form(estimates, assembler.reporter, form))
        for form in forms
    ]


def _require_length(constraints: Constraints, n_items: int) -> None:
    n_required, n_forms = len(constraints.required), constraints.n_forms
    if n_items < n_required:
        raise InputError(
            Option("n_items", n_items), " is less than the ", f"{n_required} items in ", Option("require"),
            ". Raise it, or require fewer.",
        )  # fmt: skip
    if n_items > constraints.max_length:
        n_available = n_required + len(constraints.optional)
        subject = "A form" if n_forms == 1 else f"Each of {n_forms} forms without overlap"
        raise InputError(
            f"{subject} can have at most {constraints.max_length} of the {n_available} available items, not "
            f"{n_items}. Lower ",
            *([Option("n_items"), " or ", Option("n_forms")] if n_forms > 1 else [Option("n_items")]),
            ".",
        )


class Assembler:
    """Searches on one simulated sample, and reports on another, so the search does not bias the figures."""

    def __init__(self, estimates: Estimates, constraints: Constraints, random_seed: Seed) -> None:
        self.estimates, self.constraints = estimates, constraints
        self.reporter = create_report_evaluator(estimates, random_seed)
        rng = create_rng(estimates, self.reporter.seed)
        self.evaluator = FormEvaluator.from_estimates(estimates, SEARCH_PRECISION, rng)

    def find_best(self, n_items: int, target: float | None = None) -> list[Ints]:
        """Find the best forms of ``n_items``."""
        if forms := self._search_forms(n_items, target):
            return forms
        raise InputError(
            f"Forms of {format_count(n_items, 'item')} cannot meet ",
            Option("min_per_attribute"),
            " for all attributes together. Lower it, or allow longer or fewer forms.",
        )

    def find_shortest(self, target: float) -> list[Ints]:
        """Bracket the length by doubling it, and then bisect."""
        constraints = self.constraints
        self._require_accuracy([np.concatenate([constraints.required, constraints.optional])], target)

        @cache
        def find_accurate_forms(n_items: int) -> list[Ints] | None:
            forms = self._search_forms(n_items, target)
            return forms if forms and self._compute_accuracy(forms).min() >= target else None

        lower = upper = max(len(constraints.required), 1)
        while not find_accurate_forms(upper):
            if upper == constraints.max_length:
                self._require_accuracy(self.find_best(upper, target), target)
            lower, upper = upper + 1, min(2 * upper, constraints.max_length)
        n_items = bisect.bisect_left(range(upper), True, lower, key=lambda n: bool(find_accurate_forms(n)))
        return find_accurate_forms(n_items) or []

    def _search_forms(self, n_items: int, target: float | None) -> list[Ints] | None:
        """Few enough forms are ranked by the reported figures themselves."""
        search = FormSearch(self.estimates, self.reporter, n_items, target)
        if not search.is_enumerable(self.constraints):
            search = FormSearch(self.estimates, self.evaluator, n_items, target)
        return search.find_forms(self.constraints)

    def _compute_accuracy(self, forms: list[Ints]) -> Floats:
        """Compute each attribute's lowest accuracy over ``forms``."""
        metrics = [self.reporter.sum_correct_attributes]
        return np.asarray(np.min([self.reporter.evaluate_form(form, metrics)[0] for form in forms], axis=0))

    def _require_accuracy(self, forms: list[Ints], target: float) -> None:
        if (accuracy := self._compute_accuracy(forms)).min() < target:
            attribute, size = self.estimates.model.q.attributes[accuracy.argmin()], len(forms[0])
            subject = f"{len(forms)} forms of {size}" if forms[1:] else f"all {size} available"
            raise InputError(
                Option("accuracy", target),
                f" is out of reach: {subject} items give {np.floor(1000 * accuracy.min()) / 1000:.3f} for "
                f"{attribute!r}. Lower it{', or assemble fewer forms' if forms[1:] else ''}.",
            )
