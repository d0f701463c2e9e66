"""Assembles the parts of a model in PyMC, and remembers the models that users have built."""

import secrets
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayescdm.errors import InputError
from bayescdm.inference.pymc.replacement import add_user_variable
from bayescdm.inference.survey.likelihood import get_likelihood_data
from bayescdm.spec.model import Model
from bayescdm.text import format_list

BUILD_ID = "bayescdm_build_id"  # in the ``constant_data`` of a trace

_N_RETAINED_BUILDS = 16  # in ``pm.sample(model=model.build())``, nothing else refers to the PyMC model


class BuildRecord(NamedTuple):
    """What distinguishes the parts of a PyMC model from what a user adds to it."""

    model: Model
    build_id: int
    builtin: dict[str, TensorVariable]  # the named variables that no user's function created
    replaced: dict[str, TensorVariable]  # what each user's function returned
    latent: TensorVariable  # the class priors, or the attributes


_records: WeakKeyDictionary[pm.Model, BuildRecord] = WeakKeyDictionary()
_retained_builds: deque[pm.Model] = deque(maxlen=_N_RETAINED_BUILDS)


def assemble_parts(model: Model, functions: Mapping[str, Any]) -> tuple[pm.Model, BuildRecord]:
    """Build the PyMC model, in which each of ``functions`` creates the variable of its name."""
    measurement, structural, data = model.measurement, model.structural, get_likelihood_data(model)
    supported = (*measurement.replaceable_variables, *structural.replaceable_variables)
    if unsupported := [name for name in functions if name not in supported]:
        has_predictors = structural.get_predictors().columns or data.occasions
        context = (
            "subgroups, covariates, clusters or occasions"
            if has_predictors
            else f"{model.spec.space.mastery} mastery"
        )
        raise InputError(
            f"{unsupported[0]}= does not apply with {context}. This model takes "
            f"{format_list(f'{name}=' for name in supported)}."
        )
    replaced, user_names = dict[str, TensorVariable](), set[str]()

    def create_variable(name: str) -> TensorVariable:
        existing_names = set(built.named_vars)
        replaced[name] = add_user_variable(built, model.spec.parameters[name], functions[name])
        user_names.update(set(built.named_vars) - existing_names)
        return replaced[name]

    factories = {name: partial(create_variable, name) for name in functions}
    # PyMC would convert tuples to a matrix, which cannot label a dimension of its trace.
    persons = data.persons if data.persons.nlevels == 1 else list(map(str, data.persons))
    coords = model.spec.coords | {"person": persons, "item": model.q.items}
    with pm.Model(coords=coords, model=None) as built:
        probability = measurement.add_pymc_variables(factories)
        if functions.keys() & structural.replaceable_variables:
            latent, prior_index = structural.add_replaced_variables(data, factories)
        else:
            latent, prior_index = structural.add_pymc_variables(data), model.prior_index
        measurement.add_pymc_responses(data, prior_index, probability, latent)
    builtin = {name: variable for name, variable in built.named_vars.items() if name not in user_names}
    return built, BuildRecord(model, secrets.randbits(63), builtin, replaced, latent)


def build_pymc_model(model: Model) -> pm.Model:
    """Build the PyMC model, with named dimensions and the responses observed."""
    return assemble_parts(model, {})[0]


def build_recorded_model(model: Model, functions: Mapping[str, Any]) -> pm.Model:
    """Build a PyMC model against which `list_builds` lets a trace be verified."""
    built, record = assemble_parts(model, functions)
    # PyMC stores this in a trace. It is not in named_vars, so a copy of the model lacks it.
    built.data_vars.append(pt.constant(np.int64(record.build_id), name=BUILD_ID))
    _records[built] = record
    _retained_builds.append(built)
    return built


def list_builds() -> list[tuple[pm.Model, BuildRecord]]:
    """List the recorded models that are recent or still in use, the latest first."""
    return list(_records.items())[::-1]
