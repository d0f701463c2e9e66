"""Every public callable documents its parameters and its return value in NumPy style."""

import inspect
import re
import typing

import pytest

import bayescdm as cdm
from bayescdm.bank.session import AdaptiveTest
from bayescdm.models import DiagnosticModel
from bayescdm.results.bank import BankMethods
from bayescdm.results.forms import AdaptiveSimulation
from bayescdm.results.plots import FitPlots

# Users receive instances of these classes, and do not call them.
RESULT_CLASSES = (cdm.Fit, cdm.Posterior, cdm.Mode, cdm.Selection, cdm.Criterion, cdm.Truth)
CLASSES_WITH_METHODS = (
    DiagnosticModel,
    FitPlots,
    BankMethods,
    AdaptiveTest,
    AdaptiveSimulation,
    *RESULT_CLASSES,
)


def list_public_callables():
    exports = {name: getattr(cdm, name) for name in cdm.__all__}
    exports |= {f"datasets.{name}": getattr(cdm.datasets, name) for name in ("ecpe", "fraction", "timss11")}
    methods = {
        f"{cls.__name__}.{name}": member
        for cls in CLASSES_WITH_METHODS
        for name, member in vars(cls).items()
        if inspect.isfunction(member) and not name.startswith("_")
    }
    return {
        name: member
        for name, member in (exports | methods).items()
        if callable(member) and member not in (*RESULT_CLASSES, cdm.ConvergenceWarning)
    }


def list_section_entries(docstring, title):
    """Return the unindented lines of a section: its names or types, without their descriptions."""
    section = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+$|\Z)", docstring, re.MULTILINE | re.DOTALL)
    return re.findall(r"^\S.*", section[1], re.MULTILINE) if section else []


CALLABLES = list_public_callables()


def test_functions_constructors_and_methods_are_collected():
    assert {"read", "DINA", "DiagnosticModel.sample", "Fit.score", "FitPlots.trace"} <= set(CALLABLES)


@pytest.mark.parametrize("name", CALLABLES)
def test_every_parameter_is_documented(name):
    documented = {
        parameter.strip("* ")
        for entry in list_section_entries(inspect.getdoc(CALLABLES[name]), "Parameters")
        for parameter in entry.partition(":")[0].split(",")
    }
    parameters = inspect.signature(CALLABLES[name]).parameters
    expected = set(parameters) - {"self"}
    if "keywords" in expected - documented:  # **keywords: Unpack[TypedDict] may be documented key by key
        [keyword_type] = typing.get_args(parameters["keywords"].annotation)
        expected = expected - {"keywords"} | set(keyword_type.__annotations__)
    assert documented == expected


@pytest.mark.parametrize("name", [name for name, member in CALLABLES.items() if not inspect.isclass(member)])
def test_the_return_value_is_documented_unless_it_is_none(name):
    returns_value = inspect.signature(CALLABLES[name]).return_annotation is not None
    assert bool(list_section_entries(inspect.getdoc(CALLABLES[name]), "Returns")) == returns_value
