"""SQLite storage of completed replications. Each is committed atomically, so a killed study can resume."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bayescdm.errors import InputError, Option
from bayescdm.studies.replication import Outcome

# Saved studies depend on these table and column names.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS settings (only INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE IF NOT EXISTS outcomes (
    condition TEXT, replication INTEGER, redrawn INTEGER, error TEXT, cpu_seconds REAL, packed BLOB,
    PRIMARY KEY (condition, replication)
);
"""
_LOCK_TIMEOUT_SECONDS = 600  # another run may hold the lock while it reads every outcome


class Store:
    """The outcomes of one study under one set of ``settings``. If ``path`` is None, they stay in memory."""

    def __init__(self, path: Path | None, settings: Mapping[str, Any]) -> None:
        requested = json.loads(json.dumps(settings))  # compared with the saved settings as JSON types
        try:
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True
            )
            self._connection.executescript(_SCHEMA)
            self._connection.execute("INSERT OR IGNORE INTO settings VALUES (1, ?)", [json.dumps(requested)])
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot open {path} ({error}). Choose another ", Option("out"), ".") from None
        saved = json.loads(self._connection.execute("SELECT json FROM settings").fetchone()[0])
        for name in requested | saved:
            if requested.get(name) != saved.get(name):
                self.close()
                raise InputError(
                    f"{path} contains results whose {name} is {saved.get(name)!r}, not "
                    f"{requested.get(name)!r}. Use the same settings to resume, or choose another ",
                    Option("out"),
                    ".",
                )

    def get_successful_keys(self) -> set[tuple[str, int]]:
        """Return the (condition key, replication) of every outcome without an error."""
        return set(self._connection.execute("SELECT condition, replication FROM outcomes WHERE error = ''"))

    def save_outcome(self, outcome: Outcome) -> None:
        """Insert an outcome, replacing any earlier one with the same key."""
        self._connection.execute("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?, ?)", outcome)

    def iter_outcomes(self) -> Iterator[Outcome]:
        """Iterate over the outcomes, ordered by condition key and replication."""
        return map(
            Outcome._make, self._connection.execute("SELECT * FROM outcomes ORDER BY condition, replication")
        )

    def close(self) -> None:
        """Close the connection."""
        self._connection.close()
