"""The PyMC model as C callbacks for nutpie, with a dense preconditioner as their user data.

``nutpie.compile_pymc_model`` compiles its callbacks again in every process, and stores every free variable,
each person's mastery included.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, override
from uuid import uuid4

import numba
import numpy as np
from numba.core.ccallback import CFunc
from nutpie.compile_pymc import CompiledPyMCModel

from bayescdm.arrays import Floats
from bayescdm.inference.pymc.cache import create_cache_directory
from bayescdm.kernels.arrays import add_scaled, compute_dot, copy_vector
from bayescdm.kernels.jit import jit_helper
from bayescdm.spec.model import Model

STORED_VECTOR = "stored"  # the only variable of nutpie's trace

_COUNT, _VECTOR = numba.uint64, numba.types.CPointer(numba.float64)
_LOG_DENSITY_ARGUMENTS = (_COUNT, _VECTOR, _VECTOR, _VECTOR, _VECTOR)
_EXPAND_ARGUMENTS = (_COUNT, _COUNT, _VECTOR, _VECTOR, _VECTOR)
_SUCCESS, _RECOVERABLE_ERROR, _FATAL_ERROR = 0, 1, -2  # nutpie's status codes

_FINITE_DIFFERENCE_STEP = 1e-6
_MIN_CURVATURE = 0.1  # along an axis; limits the scale of a parameter where the density is flat
_MIN_EIGENVALUE = 0.02  # relative to the curvature along the axes


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """Callbacks of a vector ``whitened``, where PyMC's vector is ``preconditioner @ whitened``.

    An empty ``preconditioner`` is the identity.
    """

    log_density: CFunc
    expand: CFunc
    support_point: Floats
    n_stored: int
    preconditioner: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def create_nutpie_model(self) -> CompiledPyMCModel:
        """Wrap the callbacks for ``nutpie.sample``."""
        return CompiledPyMCModel(
            compiled_logp_func=self.log_density,
            compiled_expand_func=self.expand,
            initial_point_func=self._draw_initial_point,
            user_data=self._pack_user_data(),
            n_expanded=self.n_stored,
            shape_info=([STORED_VECTOR], None, [(self.n_stored,)]),
            _n_dim=len(self.support_point),
            _shapes={STORED_VECTOR: (self.n_stored,)},
            _coords={},
            dims={},
            shared_data={},
            shared_var_keys={},
            logp_func=None,
            expand_func=None,
        )

    def compute_gradients(self, points: Floats) -> Floats:
        """Compute the gradient of the log density at each row of ``points``, or NaN where it fails."""
        callback, user_data, log_density = self.log_density.ctypes, self._pack_user_data(), np.empty(1)
        gradients = np.empty(points.shape)
        for point, gradient in zip(np.ascontiguousarray(points), gradients, strict=True):
            arrays = point, gradient, log_density, user_data
            if callback(len(point), *(np.ctypeslib.as_ctypes(array) for array in arrays)):
                gradient[:] = np.nan
        return gradients

    def _pack_user_data(self) -> Floats:
        return np.append(len(self.preconditioner), self.preconditioner)

    def _draw_initial_point(self, seed: int) -> Floats:
        point = self.support_point + np.random.default_rng(seed).uniform(-1, 1, len(self.support_point))
        return np.linalg.solve(self.preconditioner, point) if self.preconditioner.size else point


def compile_model(model: Model, names: tuple[str, ...], n_stored: int) -> CompiledModel:
    """Compile ``model`` to store the ``n_stored`` entries of the variables ``names``, or load it."""

    @cache
    def create_graphs() -> Any:
        from bayescdm.inference.pymc.build import build_pymc_model  # importing PyMC takes seconds
        from bayescdm.inference.pymc.graphs import ModelGraphs

        return ModelGraphs(build_pymc_model(model))

    evaluate_density: Any = _LazyFunction(lambda: create_graphs().compile_log_density())
    evaluate_variables: Any = _LazyFunction(lambda: create_graphs().compile_variables(names))

    def compute_log_density(size: int, whitened: Any, d_whitened: Any, out: Any, user_data: Any) -> int:
        point = _apply_preconditioner(user_data, numba.carray(whitened, size))
        try:
            log_density, gradient = evaluate_density(point)
        except Exception:
            return _RECOVERABLE_ERROR
        out[0] = log_density.item()
        is_finite = _propagate_gradient(user_data, gradient, numba.carray(d_whitened, size))
        return _SUCCESS if is_finite and math.isfinite(out[0]) else _RECOVERABLE_ERROR

    def expand(size: int, n_stored: int, whitened: Any, out: Any, user_data: Any) -> int:
        point = _apply_preconditioner(user_data, numba.carray(whitened, size))
        try:
            (stored,) = evaluate_variables(point)
        except Exception:
            return _FATAL_ERROR
        if len(stored) != n_stored:
            return _FATAL_ERROR
        copy_vector(stored, numba.carray(out, n_stored))
        return _SUCCESS

    directory = create_cache_directory(model, names)
    return CompiledModel(
        _compile_callback(compute_log_density, _LOG_DENSITY_ARGUMENTS, directory),
        _compile_callback(expand, _EXPAND_ARGUMENTS, directory),
        _load_support_point(lambda: create_graphs().compute_support_point(), directory),
        n_stored,
    )


def estimate_preconditioner(compiled: CompiledModel, points: Floats) -> Floats:
    """Return A such that, with point = A @ whitened, the mean curvature at these points is the identity.

    Of all such matrices it rotates the axes least, so a diagonal mass matrix can still rescale them.
    """
    steps = _FINITE_DIFFERENCE_STEP * np.eye(points.shape[1])
    curvature = np.zeros_like(steps)
    for point, gradient in zip(points, compiled.compute_gradients(points), strict=True):
        curvature += (gradient - compiled.compute_gradients(point + steps)) / _FINITE_DIFFERENCE_STEP
    curvature = np.nan_to_num(curvature + curvature.T, posinf=0, neginf=0) / (2 * len(points))
    scale = 1 / np.sqrt(np.maximum(np.diag(curvature), _MIN_CURVATURE))
    eigenvalues, eigenvectors = np.linalg.eigh(scale[:, None] * curvature * scale)
    return np.asarray(
        scale[:, None]
        * eigenvectors
        / np.sqrt(np.maximum(np.abs(eigenvalues), _MIN_EIGENVALUE))
        @ eigenvectors.T
    )


class _LazyFunction:
    """A Numba function that is created when a caller is compiled, and not when it is loaded from disk."""

    def __init__(self, create_function: Callable[[], Any]) -> None:
        self._get_function = cache(create_function)

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self._get_function())

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        # Numba's cache key includes the pickled closure. The cache directory already identifies the model.
        return tuple, ()


def _compile_callback(
    function: Callable[..., int], arguments: tuple[Any, ...], directory: Path | None
) -> CFunc:
    callback = CFunc(function, (arguments, numba.int64), locals={}, options={"error_model": "numpy"})
    if directory:
        # Numba has no per-function cache directory, and reads the global one only here.
        default_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(directory)
        try:
            callback.enable_caching()
        finally:
            numba.config.CACHE_DIR = default_directory
    callback.compile()
    return callback


def _load_support_point(compute_point: Callable[[], Floats], directory: Path | None) -> Floats:
    if directory is None:
        return compute_point()
    path, temporary_path = directory / "support_point.npy", directory / f"{uuid4().hex}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    point = compute_point()
    with suppress(OSError):
        np.save(temporary_path, point)
        temporary_path.replace(path)
    return point


@jit_helper
def _apply_preconditioner(user_data: Any, whitened: Floats) -> Floats:
    size, point = int(user_data[0]), np.empty(len(whitened))
    entries = numba.carray(user_data, 1 + size * size)
    copy_vector(whitened, point)
    for row in range(size):
        point[row] = compute_dot(whitened, entries[1 + row * size :])
    return point


@jit_helper
def _propagate_gradient(user_data: Any, gradient: Floats, d_whitened: Floats) -> bool:
    """Set ``d_whitened`` to ``gradient @ preconditioner``, and return whether ``gradient`` is finite."""
    size, total = int(user_data[0]), 0.0
    entries = numba.carray(user_data, 1 + size * size)
    for index in range(len(gradient)):
        d_whitened[index] = 0.0 if size else gradient[index]
        total += gradient[index]
    for row in range(size):
        add_scaled(entries[1 + row * size :], gradient[row], d_whitened)
    return math.isfinite(total)
