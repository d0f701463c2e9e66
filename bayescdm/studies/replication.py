"""Execution of one replication in a worker."""

import hashlib
import json
import time
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before its threads can be limited)
from threadpoolctl import threadpool_limits

from bayescdm.studies.design import Condition, Redraw, ReplicationFunction, serialize_condition

MAX_REDRAWS = 100


class Outcome(NamedTuple):
    """A completed replication, in the column order of the store. A failure has an ``error`` and no rows."""

    condition_key: str
    replication: int
    n_redraws: int
    error: str
    cpu_seconds: float
    serialized_rows: bytes

    def deserialize_rows(self) -> list[dict[str, Any]]:
        """Return the rows that the replication function returned."""
        return list(json.loads(zlib.decompress(self.serialized_rows)))


def run_replication(
    replicate: ReplicationFunction, seed: int, condition: Condition, replication: int
) -> Outcome:
    """Call ``replicate`` on one thread, and again after each `Redraw`. Other exceptions are recorded."""
    condition_key = serialize_condition(condition)
    condition_hash = int.from_bytes(hashlib.sha256(condition_key.encode()).digest())
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(replication, condition_hash)))
    start_time = time.process_time()
    rows, error = _serialize_rows(pd.DataFrame(), condition), ""
    with threadpool_limits(1):
        for n_redraws in range(MAX_REDRAWS + 1):
            try:
                rows = _serialize_rows(replicate(rng, **condition), condition)
            except Redraw as reason:
                if n_redraws < MAX_REDRAWS:
                    continue
                error = f"Exceeded the limit of {MAX_REDRAWS} redraws: {reason}"
            except Exception as exception:
                error = f"{type(exception).__name__}: {exception}"
            break
    return Outcome(condition_key, replication, n_redraws, error, time.process_time() - start_time, rows)


def _serialize_rows(result: object, condition: Condition) -> bytes:
    """Validate a replication's result and encode it as compressed JSON, which round-trips every float."""
    if isinstance(result, Mapping | pd.Series):
        result = pd.DataFrame([dict(result)])
    if not isinstance(result, pd.DataFrame):
        raise TypeError(f"A replication must return a dict or a DataFrame, not a {type(result).__name__}.")
    if conflicts := [name for name in (*condition, "replication") if name in result]:
        raise ValueError(f"The runner adds the column {conflicts[0]!r}, so a replication must not return it.")
    table = result.reset_index() if any(result.index.names) else result
    return zlib.compress(json.dumps(table.to_dict("records")).encode())
