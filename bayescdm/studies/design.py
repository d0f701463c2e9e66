"""The definition of a study: its conditions, and the function that runs one replication."""

import hashlib
import inspect
import itertools
import json
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.errors import InputError, Option
from bayescdm.reporting.document import Section
from bayescdm.validation import ensure_list

type Condition = dict[str, Any]
type Conditions = Mapping[str, Any] | Iterable[Mapping[str, Any]]
type ReplicationFunction = Callable[..., pd.DataFrame | Mapping[str, Any]]

# The result tables have these columns in addition to one per factor.
_RESERVED_NAMES = ("replication", "replications", "redrawn", "failed", "unconverged", "error", "cpu_seconds")


class Redraw(Exception):  # noqa: N818  (a documented name, and a request rather than an error)
    """Raised by a replication to discard its data and be called again with the same, advanced generator.

    Parameters
    ----------
    *args : object
        The reason. It is recorded as the replication's error if the limit of 100 redraws is exceeded.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> def draw_positive(rng):
    ...     if (value := rng.normal()) <= 0:
    ...         raise Redraw("the value is not positive")
    ...     return {"value": value}
    >>> study = cdm.run_study(draw_positive, replications=10, workers=1)
    >>> bool(study.results["value"].min() > 0), bool(study.replications["redrawn"].any())
    (True, True)
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    """A simulation design, and the functions that summarize and report its results.

    Attributes
    ----------
    replicate
        Called as ``replicate(rng, **condition)``. Returns a table, or one row as a dict.
    settings
        Any other values on which the results depend. Results saved with other values are rejected.
    summarize
        Computes the summary table from the rows of all replications.
    build_sections
        Builds the report's sections from the summary table and those rows.
    """

    name: str
    conditions: Sequence[Condition]
    replicate: ReplicationFunction
    n_replications: int = 100
    settings: Mapping[str, Any] = field(default_factory=dict)
    summarize: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    build_sections: Callable[[pd.DataFrame, pd.DataFrame], list[Section]] | None = None

    @property
    def factors(self) -> list[str]:
        """The keys of every condition."""
        return list(self.conditions[0])


def create_study(replicate: ReplicationFunction, conditions: Conditions) -> Study:
    """Create a user's study. The function's name, source and ``partial`` arguments identify its results."""
    function, digest = replicate, hashlib.sha256()
    if isinstance(function, partial):
        digest.update(pickle.dumps((function.args, function.keywords)))
        function = function.func
    with suppress(OSError, TypeError):  # a function defined in the REPL has no source
        digest.update(inspect.getsource(function).encode())
    return Study(
        name=getattr(function, "__name__", type(function).__name__),
        conditions=parse_conditions(conditions),
        replicate=replicate,
        settings={"function": digest.hexdigest()[:12]},
    )


def parse_conditions(conditions: Conditions) -> list[Condition]:
    """Validate and deduplicate conditions. A dict of levels expands to their Cartesian product."""
    if isinstance(conditions, Mapping):
        combinations = itertools.product(*map(ensure_list, conditions.values()))
        conditions = [dict(zip(conditions, levels, strict=True)) for levels in combinations]
    rows = ensure_list(conditions)
    if not rows or not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
        raise InputError(
            "conditions must be a dict of levels, such as {'n_persons': [500, 1000]}, "
            "or a list of dicts with the same keys."
        )
    parsed = [{factor: _parse_level(factor, row[factor]) for factor in rows[0]} for row in rows]
    return list({serialize_condition(condition): condition for condition in parsed}.values())


def _parse_level(factor: object, level: object) -> str | int | float:
    if not isinstance(factor, str) or factor in _RESERVED_NAMES:
        raise InputError(
            f"A factor cannot be called {factor!r}. Use a string other than {', '.join(_RESERVED_NAMES)}."
        )
    level = level.item() if isinstance(level, np.generic) else level
    if not isinstance(level, str | int | float):
        raise InputError(
            f"Factor {factor!r} has a level of type {type(level).__name__}. Use a string or a number, "
            "and map it to any other object inside the function."
        )
    return level


def serialize_condition(condition: Condition) -> str:
    """Return the JSON key that identifies a condition in seeds and on disk. 1 and 1.0 are the same level."""
    integer_levels = {
        factor: int(level)
        for factor, level in condition.items()
        if isinstance(level, float) and level.is_integer()
    }
    return json.dumps(condition | integer_levels, sort_keys=True)


def filter_conditions(conditions: Sequence[Condition], where: Mapping[str, Any]) -> list[Condition]:
    """Return the conditions in which every factor of ``where`` has one of the requested levels."""
    selected = list(conditions)
    for factor, levels in where.items():
        if factor not in conditions[0]:
            raise InputError(f"There is no factor called {factor!r}. Choose from {', '.join(conditions[0])}.")
        valid_levels = list(dict.fromkeys(condition[factor] for condition in conditions))
        requested_levels = ensure_list(levels)
        if unknown := [level for level in requested_levels if level not in valid_levels]:
            raise InputError(
                f"Factor {factor!r} has no level {unknown[0]!r}. "
                f"Choose from {', '.join(map(str, valid_levels))}."
            )
        selected = [condition for condition in selected if condition[factor] in requested_levels]
    if not selected:
        raise InputError(f"No condition matches {dict(where)}. Remove a factor from ", Option("where"), ".")
    return selected
