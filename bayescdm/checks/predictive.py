"""Predictive checks: the data against replicates drawn from the fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.checks.common import (
    MIN_VARIANCE,
    create_rng,
    find_first_steps,
    find_respondents,
    iter_replicates,
    require_responses,
    sample_respondents,
)
from bayescdm.checks.moments import MCAR_NOTE, ObservedMoments, report_misfit
from bayescdm.checks.result import SIGNIFICANCE_LEVEL, CheckResult, Status
from bayescdm.data.limits import require_memory
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError
from bayescdm.kernels.diagnostics.odds_ratios import compute_odds_ratios
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.tables import INTERVAL_PROB, compute_quantile_levels
from bayescdm.threads import map_threads
from bayescdm.validation import Seed, require_count

TOTAL_SCORE, ITEM_SCORE, ODDS_RATIO = "total score", "item score", "odds ratio"
DEFAULT_DRAWS = 500
MAX_PAIRED_ITEMS = 300

_MAX_RESPONSES = 500_000  # in one replicate; above that, a random sample of persons is checked
_MIN_SAMPLED_PERSONS = 2000
_BLOCK_ENTRIES = 2**20  # replicates times statistics that are compared at a time


def check_replicates(
    estimates: Estimates, draws: int = DEFAULT_DRAWS, random_seed: Seed = None
) -> CheckResult:
    """Tabulate the proportion with each total score and item score, and each pair's odds ratio.

    A mode's replicates are a parametric bootstrap without refitting.
    """
    require_count("draws", draws, round(2 / SIGNIFICANCE_LEVEL))  # with fewer, no p-value reaches the level
    data, rng = require_responses(estimates, "a predictive check"), create_rng(estimates, random_seed)
    if data.weights is not None:
        raise InputError(
            "Predictive checks do not apply to weighted data: a replicate would have to repeat the survey's "
            "sampling. model_fit() and item_fit() allow for the weights."
        )
    persons = sample_respondents(data, max(_MAX_RESPONSES // len(data.q.items), _MIN_SAMPLED_PERSONS), rng)
    statistics = _Statistics(data.q, data.scores[persons])
    table = statistics.create_labels()
    require_memory(10 * draws * len(table), f"Keeping {draws:,} replicates", "Ask for fewer with draws=.")

    values = np.empty((1 + draws, len(table)))  # the data, then each replicate
    values[0] = statistics.evaluate(statistics.observed)
    indices, generators = np.resize(estimates.select_draws(draws), draws), rng.spawn(draws)

    def simulate_statistics(replicate: int) -> None:
        draw = estimates.get_draw(indices[replicate])
        blocks = iter_replicates(estimates.model, draw, persons, generators[replicate], _MAX_RESPONSES)
        values[1 + replicate] = statistics.evaluate(np.concatenate([scores for _, scores in blocks]))

    with track_progress("Simulating replicates", draws) as progress:
        map_threads(progress.count_calls(simulate_statistics), range(draws))
    table = table.join(
        _compare_replicates(values, (table["statistic"] == ODDS_RATIO).to_numpy(), len(persons))
    )
    has_pairs = len(data.q.items) <= MAX_PAIRED_ITEMS
    violates_mcar = has_pairs and ObservedMoments.from_data(data).violates_mcar
    notes = {
        f"A random {len(persons):,} of the persons were checked.": len(persons) < len(find_respondents(data)),
        f"Odds ratios are left out above {MAX_PAIRED_ITEMS} items.": not has_pairs,
        MCAR_NOTE: violates_mcar,
    }
    table.attrs.update(draws=draws, n_persons=len(persons), note=" ".join(filter(notes.get, notes)))

    flagged = table[table["p_adjusted"] <= SIGNIFICANCE_LEVEL].sort_values("z", key=np.abs, ascending=False)
    if flagged.empty:
        message = f"Replicates from the fit resemble the data on all {len(table):,} statistics checked."
        return CheckResult(table, Status.PASSED, message)
    worst = flagged.iloc[0]
    description = {
        TOTAL_SCORE: f"the share with a total score of {worst['score']}",
        ITEM_SCORE: f"the share who score {worst['score']} on {worst['item']}",
        ODDS_RATIO: f"the odds ratio of {worst['item']} and {worst['other_item']}",
    }[worst["statistic"]]
    message = (
        f"The fit does not reproduce {len(flagged):,} of {len(table):,} statistics. The furthest off is "
        f"{description}: {worst['observed']:.3g}, where {worst['expected']:.3g} is expected."
    )
    return report_misfit(table, message, violates_mcar)


@dataclass(frozen=True, eq=False)
class _Statistics:
    """The statistics of any (N, J) scores that have the missingness of ``observed``."""

    q: QMatrix
    observed: Ints

    @cached_property
    def _is_observed(self) -> Floats:
        return (self.observed >= 0).astype(np.float32)

    @cached_property
    def _n_observed(self) -> Floats:
        return np.asarray(self._is_observed.sum(axis=0))

    @cached_property
    def _n_totals(self) -> int:
        return int((self._is_observed @ self.q.max_scores).max()) + 1

    @cached_property
    def _categories(self) -> tuple[Ints, Ints]:
        """The item and the score of each positive score of each observed item."""
        mask = self._n_observed[self.q.step_item] > 0
        return self.q.step_item[mask], self.q.step_number[mask].astype(np.int8)

    @cached_property
    def _thresholds(self) -> Ints:
        """(J,): the lowest score that counts as high, chosen to split the persons most evenly."""
        q = self.q
        imbalance = np.abs(
            2 * (self.observed[:, q.step_item] >= q.step_number).sum(axis=0) - self._n_observed[q.step_item]
        )
        return np.asarray(q.step_number[np.lexsort((imbalance, q.step_item))][find_first_steps(q)], np.int8)

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """The pairs of items that were observed together."""
        is_observed = self._is_observed if len(self.q.items) <= MAX_PAIRED_ITEMS else self._is_observed[:, :0]
        first, second = np.array(np.nonzero(np.triu(is_observed.T @ is_observed, 1)))
        return first, second

    def create_labels(self) -> pd.DataFrame:
        items, (item, score) = np.array(self.q.items), self._categories
        first, second = self._pairs
        parts: list[dict[str, object]] = [
            {"statistic": TOTAL_SCORE, "item": "", "other_item": "", "score": np.arange(self._n_totals)},
            {"statistic": ITEM_SCORE, "item": items[item], "other_item": "", "score": score},
            {"statistic": ODDS_RATIO, "item": items[first], "other_item": items[second], "score": np.nan},
        ]
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True).astype({"score": "Int64"})

    def evaluate(self, scores: Ints) -> Floats:
        item, score = self._categories
        totals = np.bincount(np.maximum(scores, 0).sum(axis=1, dtype=np.int32), minlength=self._n_totals)
        counts = (scores.take(item, axis=1) == score).sum(axis=0, dtype=np.int32)
        ratios = compute_odds_ratios(np.ascontiguousarray(scores), self._thresholds, *self._pairs)
        return np.concatenate([totals / len(scores), counts / self._n_observed[item], ratios])


def _compare_replicates(values: Floats, is_ratio: Bools, n_persons: int) -> pd.DataFrame:
    """Compare the first row with the others. All are standardized together, so they stay exchangeable."""
    size = max(_BLOCK_ENTRIES // len(values), 1)
    blocks = [slice(start, start + size) for start in range(0, len(is_ratio), size)]
    tables, maxima = zip(*(_compare_block(values[:, b], is_ratio[b], n_persons) for b in blocks), strict=True)
    table: pd.DataFrame = pd.concat(tables, ignore_index=True)
    max_z = np.sort(np.max(maxima, axis=0))
    p_adjusted = 1 - np.searchsorted(max_z, table["z"].abs()) / len(values)
    return table.assign(p_adjusted=np.maximum(p_adjusted, table["p_value"]))


def _compare_block(values: Floats, is_ratio: Bools, n_persons: int) -> tuple[pd.DataFrame, Floats]:
    """Return the table of some statistics, and each row's largest absolute z among them."""
    # Variance-stabilizing transforms: the log of a ratio, and Anscombe's arcsine of a proportion.
    stabilized, n_proportions = values.copy(), (~is_ratio).sum()
    np.log(values[:, n_proportions:], out=stabilized[:, n_proportions:])
    stabilized[:, :n_proportions] = np.arcsin(
        np.sqrt((values[:, :n_proportions] * n_persons + 0.375) / (n_persons + 0.75))
    )
    # Without a lower bound on the SD, one person at a rare score would be flagged.
    min_sd = np.where(is_ratio, MIN_VARIANCE, 0.5 / np.sqrt(n_persons))
    z = (stabilized - stabilized.mean(axis=0)) / np.maximum(stabilized.std(axis=0), min_sd)
    p_value = np.minimum(
        2 * np.minimum((values >= values[0]).mean(axis=0), (values <= values[0]).mean(axis=0)), 1
    )
    lower, upper = np.quantile(values[1:], compute_quantile_levels(INTERVAL_PROB), axis=0)
    columns = {
        "observed": values[0],
        "expected": np.where(is_ratio, np.exp(stabilized[1:].mean(axis=0)), values[1:].mean(axis=0)),
        "lower": lower,
        "upper": upper,
        "z": z[0],
        "p_value": p_value,
    }
    return pd.DataFrame(columns), np.abs(z).max(axis=1)
