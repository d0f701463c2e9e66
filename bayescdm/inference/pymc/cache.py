"""The disk cache of compiled PyMC models.

Its key is computed without PyMC, which takes longer to import and run than a small fit takes to sample.
"""

import dataclasses
import hashlib
import shutil
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.misc.appdirs import AppDirs

from bayescdm.spec.model import Model

MAX_CACHED_MODELS = 32  # the least recently used are deleted

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_DEPENDENCIES = ("numba", "numpy", "pymc", "pytensor", "scipy")


class _UnknownTypeError(TypeError):
    """A model has a part whose source code the key does not cover."""


def create_cache_directory(model: Model, names: tuple[str, ...]) -> Path | None:
    """Return the directory for ``model`` compiled to store the variables ``names``.

    The result is None if a part of the model is defined outside bayescdm, or if the cache is not writable.
    """
    # The layout covers the rules, which the spec identifies only by name.
    inputs = model.spec, model.measurement.layout, model.data.scores, model.data.weights, names
    try:
        key = hashlib.sha256(f"{_compute_code_digest()} {_describe_value(inputs)}".encode()).hexdigest()
        root = Path(numba.config.CACHE_DIR or AppDirs("numba", False).user_cache_dir, "bayescdm_nuts")
        directory = root / key[:32]
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # compiled code contains the responses
        directory.touch()
    except (_UnknownTypeError, OSError):
        return None
    with suppress(OSError):  # another process may be deleting the same entries
        for stale in sorted(root.iterdir(), key=lambda path: path.stat().st_mtime_ns)[:-MAX_CACHED_MODELS]:
            shutil.rmtree(stale)
    return directory


@cache
def _compute_code_digest() -> str:
    digest = hashlib.sha256(" ".join(map(version, _DEPENDENCIES)).encode())
    for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _describe_value(value: Any) -> Any:
    """Convert ``value`` to nested lists whose ``repr`` identifies it, in every process."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, tuple | list):
        return [_describe_value(item) for item in value]
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("bayescdm."):
        return [type(value), *(_describe_value(getattr(value, f.name)) for f in dataclasses.fields(value))]
    raise _UnknownTypeError(type(value))
