"""Adaptive tests of many persons, on simulated or recorded responses, and a fixed form to compare with."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.bank.assembly import Assembler
from bayescdm.bank.evaluation import REPORT_PRECISION
from bayescdm.bank.item_bank import MASTERY_CUTOFF, create_bank, get_bank, marginalize_estimates
from bayescdm.bank.pool import ItemPool
from bayescdm.bank.posterior import create_population_scorer
from bayescdm.bank.programs import Constraints
from bayescdm.bank.search import FormSearch
from bayescdm.bank.selection import AdaptiveBatch, StoppingRule
from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import require_memory
from bayescdm.data.normalization import format_quoted_list
from bayescdm.errors import InputError, Option
from bayescdm.progress import track_progress
from bayescdm.scoring.posteriors import TIE_TOLERANCE, select_modal_points
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.simulation import draw_responses
from bayescdm.spec.space import encode_profiles
from bayescdm.validation import require_count

_BLOCK_ENTRIES = 2**21  # persons times the larger of support points and score rows
_MAX_PARAMETER_DRAWS = 100  # among which the simulated persons are divided
_BYTES_PER_RESPONSE = 16


@dataclass(frozen=True, eq=False)
class Examinees:
    """N persons' scores on all J items, and their (N, K) true attributes if they were simulated."""

    persons: pd.Index
    scores: Ints
    true_attributes: Floats | None = None


def simulate_examinees(estimates: Estimates, n_persons: int, rng: np.random.Generator) -> Examinees:
    """Draw persons from the posterior predictive distribution of the whole population."""
    require_count("n_persons", n_persons, 1)
    n_bytes = _BYTES_PER_RESPONSE * n_persons * len(estimates.model.q.required)
    require_memory(n_bytes, "The simulation", "Lower ", Option("n_persons"), ".")
    posterior = estimates.as_posterior
    spec, parts = marginalize_estimates(posterior).model.spec, []
    draws = posterior.select_draws(min(_MAX_PARAMETER_DRAWS, n_persons))
    for index, prior_index in zip(draws, np.array_split(np.zeros(n_persons, int), len(draws)), strict=True):
        values = posterior.get_draw(index)
        attributes = spec.structural.draw_attributes(values, prior_index, rng)
        parts.append((attributes, draw_responses(spec, values, attributes, rng)))
    attributes, scores = map(np.concatenate, zip(*parts, strict=True))
    return Examinees(pd.RangeIndex(1, n_persons + 1, name="person"), scores, attributes)


def select_examinees(data: Assessment, pool: ItemPool, is_available: Bools) -> Examinees:
    """Take recorded responses, whose split items must all be at the level of ``pool``."""
    has_other_level = (np.delete(data.scores, pool.items, axis=1) >= 0).any(axis=1)
    if pool.dif_level is not None and has_other_level.any():
        raise InputError(
            Option("dif_level", pool.dif_level),
            f" is not the level of the persons {format_quoted_list(data.persons[has_other_level])}. Pass the "
            "responses of one level at a time.",
        )
    if not (data.scores[:, is_available] >= 0).any():
        raise InputError(Option("responses"), " has no score on any available item. Pass some, or omit it.")
    return Examinees(data.persons, data.scores)


def _split_persons(estimates: Estimates, n_persons: int) -> list[Ints]:
    size = max(_BLOCK_ENTRIES // max(get_bank(estimates).score_probability.shape), 1)
    return np.array_split(np.arange(n_persons), -(-n_persons // size))


def administer_tests(
    estimates: Estimates,
    rule: StoppingRule,
    scores: Ints,
    is_available: Bools,
    eligibility: Floats,
    rng: np.random.Generator,
) -> Ints:
    """Return each person's items in order, padded with -1. A missing response makes an item unavailable."""

    def administer_block(block: Ints) -> Ints:
        is_eligible = rng.random(block.shape) < eligibility
        batch = AdaptiveBatch(get_bank(estimates), rule, is_available & (block >= 0), is_eligible)

        def compute_mastery(persons: Ints) -> Floats:
            return create_population_scorer(estimates, batch.scores[persons]).compute_expectations(
                lambda mixture, _: 1.0 * (mixture.support.attributes > MASTERY_CUTOFF)
            )

        is_bank_exact = len(estimates) == 1 and estimates.model.spec.space.is_discrete
        return batch.replay_scores(block, None if is_bank_exact else compute_mastery)

    blocks = _split_persons(estimates, len(scores))
    with track_progress("Simulating adaptive tests", len(blocks)) as progress:
        parts = [administer_block(scores[persons]) for persons in progress.count_items(blocks)]
    width = max(part.shape[1] for part in parts)
    return np.vstack(
        [np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=-1) for part in parts]
    )


@dataclass(frozen=True, eq=False)
class SimulatedTests:
    """The tests that `administer_tests` gave, and their summaries."""

    estimates: Estimates
    pool: ItemPool
    is_available: Bools
    examinees: Examinees
    sequences: Ints  # (N, longest test)
    fixed_form: Ints | None  # None for the best form that is as long as the longest test

    def tabulate_persons(self) -> pd.DataFrame:
        """Score each person on the items that they were given."""
        examinees, scores = self.examinees, np.full_like(self.examinees.scores, -1)
        persons, positions = np.nonzero(self.sequences >= 0)
        given = persons, self.sequences[persons, positions]
        scores[given] = examinees.scores[given]
        table = create_population_scorer(self.estimates, scores).score_attributes()
        table = table[["profile", *table.columns[: list(table).index("profile")]]]  # attributes and levels
        table.insert(0, "n_items", (self.sequences >= 0).sum(axis=1), allow_duplicates=True)
        if examinees.true_attributes is not None:
            labels = self.pool.q.levels.label_profiles(examinees.true_attributes > MASTERY_CUTOFF)
            table.insert(table.shape[1], "true_profile", labels, allow_duplicates=True)
        return table.set_axis(examinees.persons)

    def compute_exposure(self) -> pd.Series:
        """Compute the proportion of the persons who were given each available item."""
        counts = np.bincount(self.sequences[self.sequences >= 0], minlength=len(self.is_available))
        items = np.flatnonzero(self.is_available)
        names = pd.Index(self.pool.get_names(items), name="item")
        return pd.Series(counts[items] / len(self.sequences), names, name="exposure")

    @cached_property
    def fixed_items(self) -> Ints:
        """The fixed form, in the order in which it is administered."""
        if self.fixed_form is not None:
            return self.fixed_form
        item_attributes, optional = (
            get_bank(self.estimates).item_attributes,
            np.flatnonzero(self.is_available),
        )
        min_counts, n_items = np.zeros(item_attributes.shape[1], np.int64), self.sequences.shape[1]
        assembler = Assembler(
            self.estimates, Constraints(optional[:0], optional, item_attributes, min_counts, 1), None
        )
        [form] = assembler.find_best(n_items)
        return FormSearch(self.estimates, assembler.evaluator, n_items).order_items(form)

    @cached_property
    def accuracy(self) -> pd.DataFrame:
        """By test and maximum length: the mean length, and the accuracy of the profile and each attribute."""
        with track_progress("Comparing with a fixed form"):
            fixed = np.broadcast_to(self.fixed_items, (len(self.sequences), len(self.fixed_items)))
            tables = {
                "adaptive": self._tabulate_accuracy(self.sequences),
                "fixed": self._tabulate_accuracy(fixed),
            }
        return pd.concat(tables, names=["test", "max_items"])

    def _tabulate_accuracy(self, sequences: Ints) -> pd.DataFrame:
        bank, totals = (
            get_bank(self.estimates),
            np.zeros((sequences.shape[1], 2 + len(self.pool.q.attributes))),
        )
        for persons, codes, is_mastered, weights in self._iter_references():
            log_joint, n_items = np.tile(bank.log_prior, (len(persons), 1)), 0
            true_rates = np.einsum("nc,nck->nk", weights, is_mastered)
            for total, items in zip(totals, sequences[persons].T, strict=True):
                scores = np.where(items >= 0, self.examinees.scores[persons, items], -1)
                is_given = scores >= 0
                log_joint[is_given] += bank.log_score_probability[(bank.offsets[items] + scores)[is_given]]
                posterior, n_items = special.softmax(log_joint, axis=1), n_items + int(is_given.sum())
                is_master = posterior @ bank.attributes > MASTERY_CUTOFF + TIE_TOLERANCE
                if self.estimates.model.spec.space.is_discrete:
                    profiles = bank.profile_codes[select_modal_points(posterior)]
                else:
                    profiles = encode_profiles(is_master)
                correct = np.where(is_master, true_rates, 1 - true_rates).sum(axis=0)
                total += np.hstack([n_items, (weights * (codes == profiles[:, None])).sum(), correct])
        columns = ["mean_items", "profile", *self.pool.q.attributes]
        return pd.DataFrame(totals / len(sequences), pd.RangeIndex(1, len(totals) + 1), columns)

    def _iter_references(self) -> Iterator[tuple[Ints, Ints, Bools, Floats]]:
        """Yield blocks of persons, and their true profiles' distribution: codes, indicators and weights.

        It is a point mass for a simulated person, and otherwise the posterior given all their responses.
        """
        examinees, blocks = self.examinees, _split_persons(self.estimates, len(self.sequences))
        if examinees.true_attributes is not None:
            for persons in blocks:
                is_mastered = examinees.true_attributes[persons, None] > MASTERY_CUTOFF
                yield persons, encode_profiles(is_mastered), is_mastered, np.ones((len(persons), 1))
            return
        bank, items = (
            create_bank(self.estimates.as_posterior, REPORT_PRECISION.n_nodes),
            np.arange(len(self.is_available)),
        )
        for persons in blocks:
            posterior = bank.compute_posteriors(items, examinees.scores[persons])
            yield persons, bank.profile_codes[None], bank.is_mastered[None], posterior
