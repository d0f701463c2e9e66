"""The benchmarks' data: the reference data sets, and simulated assessments of any shape."""

from pathlib import Path

import numpy as np

import bayescdm as cdm
from bayescdm.cli.arguments import DATASETS

SIMULATED_DIRECTORY = Path(__file__).parents[1] / "tests" / "reference" / "simulated"


def load_dataset(name: str) -> cdm.Assessment:
    """Load a bundled data set, or a simulated one from ``SIMULATED_DIRECTORY``."""
    if name in DATASETS:
        return DATASETS[name]()
    if name == "levels":  # five attributes with the levels 0 to 2
        q = build_q_matrix(15, 5)
        return simulate_data(np.vstack([q * (1 + (q.cumsum(axis=1) == n)) for n in (1, 2)]), 3000, levels=3)
    return cdm.read(SIMULATED_DIRECTORY / f"{name}_responses.csv", SIMULATED_DIRECTORY / f"{name}_q.csv")


def build_q_matrix(n_items: int, n_attributes: int) -> np.ndarray:
    """Cycle through rows that require one attribute, then rows that require two."""
    identity = np.eye(n_attributes)
    rows = np.vstack([identity, *(identity + np.roll(identity, shift, axis=1) for shift in (1, 2))])
    return np.resize(rows.clip(max=1), (n_items, n_attributes))


def simulate_data(q, n_persons: int, seed: int = 1, **keywords) -> cdm.Assessment:
    """Simulate responses with guess = slip = 0.2."""
    return cdm.simulate(q, n_persons, guess=0.2, slip=0.2, random_seed=seed, **keywords)[0]


def simulate_booklets(n_persons: int, n_attributes: int) -> cdm.Assessment:
    """Simulate 180 items in 20 blocks, of which each person takes three."""
    complete = simulate_data(build_q_matrix(180, n_attributes), n_persons)
    first_block = np.random.default_rng(1).integers(20, size=(n_persons, 1))
    block_offset = (np.arange(180) // 9 - first_block) % 20
    return cdm.Assessment(complete.responses.where(np.isin(block_offset, (0, 1, 3))), complete.q)
