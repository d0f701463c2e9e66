import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayescdm.kernels.diagnostics.odds_ratios import compute_odds_ratios


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.integers(1, 200), st.integers(2, 6))
def test_odds_ratios_equal_those_of_contingency_tables(n_persons, n_items):
    rng = np.random.default_rng(n_persons)
    scores = rng.integers(-1, 3, (n_persons, n_items), np.int8)
    thresholds = rng.integers(1, 3, n_items, np.int8)
    first_items, second_items = np.triu_indices(n_items, 1)
    expected = []
    for pair in zip(first_items, second_items, strict=True):
        table = np.full((2, 2), 0.5)
        for row in scores[:, pair]:
            table[tuple((row >= thresholds[list(pair)]).astype(int))] += row.min() >= 0
        expected.append(table[0, 0] * table[1, 1] / table[0, 1] / table[1, 0])
    assert compute_odds_ratios(scores, thresholds, first_items, second_items) == pytest.approx(expected)
