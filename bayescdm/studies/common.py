"""Shared by the studies: the bundled files, single-threaded sampling, and Monte Carlo summaries."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from bayescdm.data.qmatrix import QMatrix, parse_q
from bayescdm.inference.mcmc.draws import Draws, SamplerConfig
from bayescdm.inference.sampling import sample_posterior
from bayescdm.spec.model import Model
from bayescdm.validation import resolve_seed

N_CHAINS = 2  # the minimum for a between-chain R-hat, which minimizes the total warm-up
MASTERY_THRESHOLD = 0.5  # above it, a probability or a degree of mastery is classified as mastered

_BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")


@cache
def load_q_matrix(name: str) -> QMatrix:
    """Load the Q-matrix of a published design."""
    return parse_q(_BUNDLED_DIRECTORY / f"{name}.csv")


def load_published_table(name: str) -> pd.DataFrame:
    """Load a table of published results."""
    return pd.read_csv(_BUNDLED_DIRECTORY / f"{name}.csv")


def sample_model(model: Model, rng: np.random.Generator) -> Draws:
    """Run the default sampler on one thread, until it converges or reaches its iteration limit."""
    return sample_posterior(model, "auto", SamplerConfig(seed=resolve_seed(rng), chains=N_CHAINS, cores=1))


def compute_rmse(errors: np.ndarray) -> float:
    """Compute the root mean square of ``errors``."""
    return float(np.sqrt(np.mean(np.square(errors))))


def average_measures(results: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Average ``value`` by ``keys`` and ``measure``, with Monte Carlo errors. An RMSE is averaged squared."""
    values = results["value"].mask(results["measure"].str.endswith("rmse"), results["value"] ** 2)
    groups = results.assign(value=values).groupby([*keys, "measure"], sort=False)["value"]
    table = groups.agg(replications="count", estimate="mean", mc_error="sem").reset_index()
    is_rmse = table["measure"].str.endswith("rmse")
    table.loc[is_rmse, "estimate"] **= 0.5
    table.loc[is_rmse & (table["estimate"] > 0), "mc_error"] /= 2 * table["estimate"]  # the delta method
    return table
