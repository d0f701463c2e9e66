"""The functions of a PyMC model that NUTS needs, on one vector of unconstrained parameters."""

from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, clone_replace, rewrite_graph
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Floats


class ModelGraphs:
    """Creates Numba functions of the flat vector of the model's value variables."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model

    @cached_property
    def _support_points(self) -> list[Floats]:
        point = self._model.initial_point(random_seed=0)
        return [point[variable.name] for variable in self._model.value_vars]

    def compute_support_point(self) -> Floats:
        """Return PyMC's initial point, without jitter."""
        return np.concatenate([point.ravel() for point in self._support_points], dtype=np.float64)

    def compile_log_density(self) -> Any:
        """Return a function from the vector to the log density and its gradient."""
        log_density = rewrite_graph(self._model.logp(), include=["canonicalize", "stabilize"])
        return self._compile_outputs([log_density, _flatten(pt.grad(log_density, self._model.value_vars))])

    def compile_variables(self, names: tuple[str, ...]) -> Any:
        """Return a function from the vector to a 1-tuple of the named variables, concatenated."""
        variables = self._model.replace_rvs_by_values([self._model[name] for name in names])
        return self._compile_outputs([_flatten(variables)])

    def _compile_outputs(self, outputs: list[TensorVariable]) -> Any:
        vector, start = pt.vector("vector", shape=self.compute_support_point().shape, dtype="float64"), 0
        # Shared variables, such as the lengths of dimensions, would be further arguments.
        replacements = {
            variable: pt.constant(variable.get_value())
            for variable in ancestors(outputs)
            if isinstance(variable, SharedVariable)
        }
        for variable, point in zip(self._model.value_vars, self._support_points, strict=True):
            entries, start = vector[start : start + point.size], start + point.size
            replacements[variable] = entries.reshape(point.shape).astype(variable.dtype)
        with self._model:
            return pm.compile([vector], clone_replace(outputs, replacements), mode="NUMBA").vm.jit_fn


def _flatten(tensors: list[TensorVariable]) -> TensorVariable:
    return pt.concatenate([tensor.ravel() for tensor in tensors])
