"""A compact form of the draws of a variable that has a row per person.

Such rows are functions of a few covariates, so all draws lie in a subspace of low dimension R:
``rows[draw] = design @ coefficients[draw]``. Memory then grows as (persons + draws) * R, and a saved fit
needs no code of the user's.
"""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.limits import require_memory

TOLERANCE = 1e-7  # the largest error of any entry, on the scale of log odds or probits

_DESIGN_DECIMALS = 10  # rows of the design that agree to this many decimals are merged


class Factorization(NamedTuple):
    """D draws of W values for each of N rows, of which U are distinct."""

    design: Floats  # (U, R)
    row_index: Ints  # (N,)
    coefficients: Floats  # (D, R, W)


class RowFactorizer:
    """Extends an orthonormal basis whenever a batch of draws lies outside its span."""

    def __init__(self, n_rows: int, n_draws: int) -> None:
        self._basis = np.full((n_rows, 1), n_rows**-0.5)
        self._n_draws = n_draws
        self._batches: list[Floats] = []

    def add_draws(self, draws: Floats) -> None:
        """Add (draws, N, W) values."""
        _, n_rows, width = draws.shape
        columns = draws.transpose(1, 0, 2).reshape(n_rows, -1)
        residual = self._remove_span(columns)
        if np.abs(residual).max() > TOLERANCE:
            directions, singular_values, _ = np.linalg.svd(residual, full_matrices=False)
            directions = np.linalg.qr(self._remove_span(directions[:, singular_values > TOLERANCE])).Q
            require_memory(
                24 * (self._basis.shape[1] + directions.shape[1]) * (n_rows + self._n_draws * width),
                "Storing each person's prior",
                "Keep fewer draws, with idata.sel(draw=slice(None, None, 4)).",
            )
            self._basis = np.hstack([self._basis, directions])
        self._batches.append((self._basis.T @ columns).reshape(-1, len(draws), width).transpose(1, 0, 2))

    def get_factorization(self) -> Factorization:
        """Return the factorization of all draws so far."""
        rank = self._basis.shape[1]
        padded = [np.pad(batch, [(0, 0), (0, rank - batch.shape[1]), (0, 0)]) for batch in self._batches]
        _, first_index, row_index = np.unique(
            self._basis.round(_DESIGN_DECIMALS), axis=0, return_index=True, return_inverse=True
        )
        return Factorization(self._basis[first_index], row_index, np.concatenate(padded))

    def _remove_span(self, columns: Floats) -> Floats:
        return np.asarray(columns - self._basis @ (self._basis.T @ columns))
