"""Validation of the arguments that many calls share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.errors import InputError

type Seed = int | np.random.Generator | None


def require_count(name: str, value: object, minimum: int, optional: bool = False) -> None:
    """Raise `InputError` unless ``value`` is an integer >= ``minimum``, or None if ``optional``."""
    is_valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum
    if not (is_valid or (optional and value is None)):
        raise InputError(f"{name} is {value!r}, but must be a whole number of at least {minimum}.")


def require_proportion(name: str, value: object, example: float) -> None:
    """Raise `InputError` unless 0 < ``value`` < 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} is {value!r}, but must lie between 0 and 1, such as {example}.")


def resolve_choice(kind: str, value: object, choices: Collection[str]) -> str:
    """Return the entry of ``choices`` that equals ``value``, ignoring case, hyphens and underscores."""
    for choice in choices:
        if _normalize_choice(choice) == _normalize_choice(str(value)):
            return choice
    raise InputError(f"There is no {kind} called {value!r}. Choose from {', '.join(choices)}.")


def _normalize_choice(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")


def ensure_list(value: Any) -> list[Any]:
    """Convert an iterable to a list, and wrap a scalar or a string in one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def reject_options(options: Mapping[str, object], supported: Collection[str], context: str) -> None:
    """Raise `InputError` for the first of ``options`` that is set but not ``supported`` with ``context``."""
    for name, value in options.items():
        if value is not None and name not in supported:
            raise InputError(f"{name}= does not apply with {context}. Leave out one of them.")


def broadcast_by_label(name: str, value: Any, labels: Sequence[str], default: float | None = None) -> Floats:
    """Convert a scalar, a sequence or a mapping by label to one finite number for each of ``labels``."""
    examples = f"{', '.join(labels[:6])}, ..."
    if isinstance(value, dict) or (
        isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)
    ):
        value = {str(label): number for label, number in value.items()}
        if unknown := sorted(value.keys() - set(labels)):
            raise InputError(f"{name} names {unknown[0]!r}, which is not one of {examples}")
        value = [value.get(label, default) for label in labels]
    try:
        numbers = np.broadcast_to(np.asarray(value, dtype=np.float64), len(labels)).copy()
    except (TypeError, ValueError):
        numbers = np.full(1, np.nan)
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} must be one number, or {len(labels)}: one for each of {examples}")
    return numbers


def require_flag(name: str, value: object) -> bool:
    """Return ``value`` as a bool. Other types are rejected, since the string ``"False"`` is truthy."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r}, but must be True or False.")
    return bool(value)


def resolve_seed(random_seed: Seed) -> int:
    """Return an integer seed, so that an unseeded run can be recorded and repeated."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**31))
    require_count("random_seed", random_seed, 0)
    return int(random_seed)
