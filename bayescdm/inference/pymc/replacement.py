"""Validation of the variables that a user's functions create in place of built-in ones."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Floats
from bayescdm.errors import InputError
from bayescdm.inference.pymc.evaluation import compute_initial_point, create_evaluator, substitute_values
from bayescdm.spec.parameters import ParameterSpec

_TOLERANCE = 1e-6  # admits sums and products that were rounded to single precision


def _is_probability(value: Floats) -> bool:
    return bool(((value >= 0) & (value <= 1)).all())


def _is_simplex(value: Floats) -> bool:
    return bool((value >= 0).all() and (np.abs(value.sum(axis=-1) - 1) < _TOLERANCE).all())


def _is_covariance(value: Floats) -> bool:
    return np.allclose(value, value.mT, rtol=_TOLERANCE) and bool((np.linalg.eigvalsh(value) > 0).all())


class _Constraint(NamedTuple):
    description: str
    is_satisfied: Callable[[Floats], bool]
    can_be_scalar: bool = False
    can_vary_by_person: bool = False


_PROBABILITY = _Constraint("lie between 0 and 1", _is_probability, can_be_scalar=True)
_CONSTRAINTS = {
    "slip": _PROBABILITY,
    "guess": _PROBABILITY,
    "proportions": _Constraint("be at least 0 and sum to 1", _is_simplex, can_vary_by_person=True),
    "mu": _Constraint("be finite", lambda _: True, can_be_scalar=True, can_vary_by_person=True),
    "cov": _Constraint("be a symmetric, positive definite matrix", _is_covariance),
}


def require_valid_values(name: str, value: Floats, location: str) -> None:
    """Raise `InputError` unless ``value``, with any leading axes, is in the domain of ``name``."""
    constraint = _CONSTRAINTS[name]
    if not (np.isfinite(value).all() and constraint.is_satisfied(value)):
        raise InputError(
            f"{name} must {constraint.description}, but does not {location}, where its entries run from "
            f"{value.min():g} to {value.max():g}. Change the function given as {name}=."
        )


def add_user_variable(built: pm.Model, parameter: ParameterSpec, function: Any) -> TensorVariable:
    """Call ``function``, and validate its result: the value of ``parameter``, or one for each person."""
    name, constraint = parameter.name, _CONSTRAINTS[parameter.name]
    tensor = _call_function(name, function)
    if built.named_vars.get(name, tensor) is not tensor:
        raise InputError(
            f"The model has a variable named {name!r}, but the function given as {name}= returns another. "
            "Return that variable, or rename it."
        )
    if rvs_in_graph(list(substitute_values(built, {name: tensor})[1].values())):
        raise InputError(
            f"The result of {name}= depends on a random variable that is not a free variable of this model. "
            "Create each inside the function, with a name and without .dist() or observed=."
        )
    value = create_evaluator(built, {name: tensor})(compute_initial_point(built))[name]
    options = [parameter.dims, *([("person", *parameter.dims)] if constraint.can_vary_by_person else [])]
    shapes = [tuple(len(built.coords[dim]) for dim in dims) for dims in options]
    if value.shape not in shapes and not (constraint.can_be_scalar and value.ndim == 0):
        expected = " or ".join(
            f"{shape} for dims={dims}" for shape, dims in zip(shapes, options, strict=True)
        )
        raise InputError(f"The result of {name}= has the shape {value.shape}, but must have {expected}.")
    require_valid_values(name, value, "at the model's initial point")
    if value.ndim == 0:
        tensor = pt.broadcast_to(tensor, shapes[0])
    if tensor.dtype != "float64":
        tensor = tensor.astype("float64")
    # A trace would hold a variable with a row per person for every draw.
    if name not in built.named_vars and tensor.ndim == len(parameter.dims):
        tensor = pm.Deterministic(name, tensor, dims=parameter.dims)
    return tensor


def _call_function(name: str, function: Any) -> TensorVariable:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        raise InputError(
            f"{name}= is a {type(function).__name__} that cannot be called without arguments. Pass a "
            f"function that creates the variable and returns it: {name}=lambda: ..."
        ) from None
    result = function()
    try:
        if result is not None and not isinstance(result, tuple):
            return pt.as_tensor(result, allow_xtensor_conversion=True)
    except (TypeError, ValueError, NotImplementedError):
        pass
    raise InputError(
        f"The function given as {name}= returns a {type(result).__name__}. End it by returning one tensor."
    )
