"""Odds ratios of item pairs, from 2 x 2 contingency tables counted on bit sets of 64 persons."""

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.intrinsics import count_set_bits
from bayescdm.kernels.jit import jit_kernel


@jit_kernel
def compute_odds_ratios(scores: Ints, thresholds: Ints, first_items: Ints, second_items: Ints) -> Floats:
    """Return the odds ratio of each item pair, over the persons with both scores observed.

    ``scores`` (N, items) is -1 where missing, and is dichotomized as ``scores >= thresholds``. The
    Haldane-Anscombe correction adds 0.5 to each cell, which keeps the ratio finite.
    """
    n_persons, n_items = scores.shape
    n_words = -(-n_persons // 64)
    high, low = np.zeros((n_words, n_items), np.int64), np.zeros((n_words, n_items), np.int64)
    for i in range(n_persons):
        score, high_words, low_words = scores[i], high[i >> 6], low[i >> 6]
        for item in range(n_items):
            high_words[item] |= np.int64(score[item] >= thresholds[item]) << (i & 63)
            low_words[item] |= np.int64((score[item] >= 0) & (score[item] < thresholds[item])) << (i & 63)
    high, low, ratios = high.T.copy(), low.T.copy(), np.empty(len(first_items))
    for pair in range(len(first_items)):
        first, second = np.uint64(first_items[pair]), np.uint64(second_items[pair])
        n_both = n_neither = n_first_only = n_second_only = 0
        for word in range(n_words):
            n_both += count_set_bits(high[first, word] & high[second, word])
            n_neither += count_set_bits(low[first, word] & low[second, word])
            n_first_only += count_set_bits(high[first, word] & low[second, word])
            n_second_only += count_set_bits(low[first, word] & high[second, word])
        ratios[pair] = (n_both + 0.5) * (n_neither + 0.5) / ((n_first_only + 0.5) * (n_second_only + 0.5))
    return ratios
