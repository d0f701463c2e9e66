"""Exposure control by item eligibility: each examinee draws the items that they may be given.

An item's probability of being eligible is the limit divided by its rate of use when it is. Those rates come
from a simulation, so sessions share no counts and can run in separate processes.
"""

import numpy as np

from bayescdm.arrays import Bools, Floats
from bayescdm.bank.item_bank import get_bank
from bayescdm.bank.selection import AdaptiveBatch, StoppingRule
from bayescdm.checks.common import create_rng
from bayescdm.errors import InputError, Option
from bayescdm.progress import track_progress
from bayescdm.spec.estimates import Estimates
from bayescdm.validation import require_proportion

_N_BATCHES, _BATCH_SIZE = 40, 200
_DECAY_BATCHES = 4  # counts decay by this over the batch number, since limiting an item promotes others
_N_STANDARD_ERRORS = 1.5  # added to each rate, so that the simulation's error rarely breaks the limit
_MAX_FORCED_SHARE = 0.05  # of the limit, by which an item's uses for lack of an eligible one may exceed it


def compute_eligibility(
    estimates: Estimates, rule: StoppingRule, is_available: Bools, max_exposure: float | None
) -> Floats:
    """Compute the (J,) eligibility probabilities. They depend only on the arguments, and are cached."""
    if max_exposure is None:
        return np.ones(len(is_available))
    require_proportion("max_exposure", max_exposure, 0.25)
    key = compute_eligibility, rule, is_available.tobytes(), max_exposure
    if key not in estimates.memo:
        estimates.memo[key] = _calibrate_eligibility(estimates, rule, is_available, max_exposure)
    return np.asarray(estimates.memo[key])


def _calibrate_eligibility(
    estimates: Estimates, rule: StoppingRule, is_available: Bools, max_exposure: float
) -> Floats:
    bank, rng = get_bank(estimates), create_rng(estimates)
    points = bank.draw_points(_N_BATCHES * _BATCH_SIZE, rng)
    scores = bank.draw_scores(points, rng)
    eligibility, counts, recent_uses = np.ones(len(is_available)), np.zeros((2, len(is_available))), []
    with track_progress("Calibrating item exposure", _N_BATCHES) as progress:
        for number, block in progress.count_items(enumerate(np.split(scores, _N_BATCHES), 1)):
            is_eligible = rng.random(block.shape) < eligibility
            batch = AdaptiveBatch(bank, rule, np.broadcast_to(is_available, block.shape), is_eligible)
            batch.replay_scores(block)
            is_used = batch.scores >= 0
            counts *= number / (number + _DECAY_BATCHES)
            counts += is_eligible.sum(axis=0), (is_used & is_eligible).sum(axis=0)
            rate = (counts[1] + max_exposure) / (counts[0] + 1)
            rate += _N_STANDARD_ERRORS * np.sqrt(rate * (1 - rate) / (counts[0] + 1))
            eligibility = np.minimum(max_exposure / np.minimum(rate, 1), 1)
            recent_uses.append([is_used.mean(axis=0), (is_used & ~is_eligible).mean(axis=0)])
    exposure, forced = np.mean(recent_uses[_N_BATCHES // 2 :], axis=0)
    if forced.max() > _MAX_FORCED_SHARE * max_exposure:
        raise InputError(
            Option("max_exposure", max_exposure),
            f" cannot be met: tests of {exposure.sum():.1f} items on average exhaust the eligible ones among "
            f"{is_available.sum():,}. Raise it, or lower ",
            Option("max_items"),
            ".",
        )
    return eligibility
