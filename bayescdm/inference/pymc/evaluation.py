"""Evaluation of a PyMC model's graphs at given values of its free variables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.initial_point import make_initial_point_expression
from pymc.logprob import conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.mode import Mode
from pytensor.graph import graph_replace
from pytensor.tensor import TensorVariable

type Graphs = Mapping[str, TensorVariable]
type Point = Mapping[str, Any]

_INTERPRETED = Mode("py", None)  # for a few evaluations, compiling takes longer than it saves


def _create_inputs(built: pm.Model) -> dict[TensorVariable, TensorVariable]:
    return {variable: variable.type(variable.name) for variable in built.free_RVs}


def _compile_graphs(
    inputs: Sequence[TensorVariable], outputs: Graphs, mode: Mode | None
) -> Callable[[Point], Point]:
    graphs = list(outputs.values())
    function = pm.compile(inputs, graphs, random_seed=0, mode=mode, on_unused_input="ignore")

    def evaluate(point: Point) -> Point:
        with np.errstate(all="ignore"):  # both branches of a switch are evaluated
            results = function(*(np.asarray(point[value.name], value.dtype) for value in inputs))
        return dict(zip(outputs, results, strict=True))

    return evaluate


def substitute_values(built: pm.Model, outputs: Graphs) -> tuple[list[TensorVariable], Graphs]:
    """Return an untransformed input for each free variable, and ``outputs`` as functions of those."""
    inputs = _create_inputs(built)
    graphs = replace_rvs_by_values(list(outputs.values()), rvs_to_values=inputs)
    return list(inputs.values()), dict(zip(outputs, graphs, strict=True))


def create_evaluator(built: pm.Model, outputs: Graphs, is_compiled: bool = False) -> Callable[[Point], Point]:
    """Return the function from the free variables' untransformed values to ``outputs``."""
    return _compile_graphs(*substitute_values(built, outputs), None if is_compiled else _INTERPRETED)


def create_density_evaluator(built: pm.Model) -> Callable[[Point], float]:
    """Return the function from untransformed values to the log density that samplers report as ``lp``."""
    transformed = {}
    for variable in built.free_RVs:
        transform = built.rvs_to_transforms[variable]
        value = transform.forward(variable, *variable.owner.inputs) if transform else variable
        transformed[built.rvs_to_values[variable].name] = value
    transform_point = create_evaluator(built, transformed)
    with pytensor.config.change_flags(cxx=""):  # folding constants would compile C for each operation
        evaluate = _compile_graphs(built.value_vars, {"lp": built.logp()}, _INTERPRETED)
    return lambda point: float(evaluate(transform_point(point))["lp"])


def build_log_priors(built: pm.Model, variables: Iterable[TensorVariable]) -> Graphs:
    """Build the total log density of each of these free ``variables``, on its untransformed scale."""
    inputs = _create_inputs(built)
    with pytensor.config.change_flags(cxx=""):
        densities = conditional_logp(inputs)
    totals = {variable.name: densities[inputs[variable]].sum() for variable in variables}
    graphs = graph_replace(
        list(totals.values()), {value: variable for variable, value in inputs.items()}, strict=False
    )
    return dict(zip(totals, graphs, strict=True))


def compute_initial_point(built: pm.Model) -> Point:
    """Compute the untransformed values from which PyMC starts, without jitter."""
    with pytensor.config.change_flags(cxx=""):
        values = make_initial_point_expression(
            free_rvs=built.free_RVs,
            rvs_to_transforms=built.rvs_to_transforms,
            initval_strategies=built.rvs_to_initial_values,
        )
    outputs = {variable.name: value for variable, value in zip(built.free_RVs, values, strict=True)}
    return _compile_graphs([], outputs, _INTERPRETED)({})


def iter_prior_draws(outputs: Graphs, n_draws: int) -> Iterator[Point]:
    """Yield ``outputs`` at the same ``n_draws`` draws from the prior in every call."""
    draw = _compile_graphs([], outputs, _INTERPRETED)
    return (draw({}) for _ in range(n_draws))
