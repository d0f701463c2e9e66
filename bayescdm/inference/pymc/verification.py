"""Verification that a trace was sampled under a model's own likelihood.

A trace does not contain its model. So it is matched with a recorded build, by its id and by the log density
that the sampler reported, and then the graph of that build is inspected.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.backends.arviz import find_constants
from pymc.logprob.utils import ParameterValueError
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors
from pytensor.tensor import TensorVariable

from bayescdm.errors import InputError
from bayescdm.inference.pymc.build import BUILD_ID, BuildRecord, assemble_parts, list_builds
from bayescdm.inference.pymc.evaluation import create_density_evaluator
from bayescdm.spec.model import Model
from bayescdm.text import format_list

_N_PROBES = 7  # draws at which the log density is recomputed
_DENSITY_TOLERANCE = {"atol": 1e-4, "rtol": 1e-10}  # rounding in the transforms, and in the sum over persons
_CHANGED_LIKELIHOOD = (
    "The likelihood is then not this model's, and its scores and criteria would be wrong. Analyze the trace "
    "with ArviZ, or state the information as a prior in a function given to build()."
)


def find_verified_build(model: Model, idata: xr.DataTree) -> tuple[pm.Model, BuildRecord]:
    """Return the build of ``model`` from which ``idata`` was sampled, or raise `InputError`."""
    _require_same_data(model, idata)
    build_id = _get_group(idata, "constant_data").get(BUILD_ID)
    builds = list_builds()
    identified = [build for build in builds if build_id is not None and build[1].build_id == build_id.item()]
    if identified and (difference := _find_difference(model, identified[0][1].model)):
        raise InputError(f"idata was sampled from a model with {difference}. Pass the model that was built.")
    posterior, failure = _get_group(idata, "posterior"), None
    for built, record in _iter_candidates(model, identified, builds):
        is_identified = bool(identified) and built is identified[0][0]
        if missing := [variable.name for variable in built.free_RVs if variable.name not in posterior]:
            if is_identified:
                failure = (
                    f"idata lacks the free variables {format_list(missing)}. Sample the complete model "
                    "again, without var_names=."
                )
        elif (log_density := _get_log_density(built, idata)) is None:
            if is_identified:
                _require_same_constants(built, idata)
                return _require_builtin_likelihood(built, record)
        elif _reproduces_density(built, posterior, log_density):
            return _require_builtin_likelihood(built, record)
        elif is_identified:
            failure = (
                "The log density in idata is not that of the built model: the draws, the model or its data "
                "were changed after sampling. Sample again."
            )
    raise InputError(
        failure
        or "idata does not match any build() of this model: its likelihood, data, Q-matrix or priors "
        "differ, or it lacks the sampler's log density. Sample the result of model.build() itself, not a "
        "copy. For a NUTS trace from another process, first repeat that call of build() and any additions "
        "to its result."
    )


def find_free_ancestors(built: pm.Model, graphs: Iterable[TensorVariable]) -> set[TensorVariable]:
    """Return the free variables on which ``graphs`` depend."""
    return set(ancestors(graphs)) & set(built.free_RVs)


def list_user_potentials(built: pm.Model, record: BuildRecord) -> list[TensorVariable]:
    """List the potentials that a user added."""
    return [term for term in built.potentials if record.builtin.get(term.name) is not term]


def _get_group(idata: xr.DataTree, name: str) -> xr.Dataset:
    return idata.children[name].to_dataset() if name in idata.children else xr.Dataset()


def _iter_candidates(
    model: Model, identified: list[tuple[pm.Model, BuildRecord]], builds: list[tuple[pm.Model, BuildRecord]]
) -> Iterator[tuple[pm.Model, BuildRecord]]:
    yield from identified
    for built, record in builds:
        if not (identified and built is identified[0][0]) and not _find_difference(model, record.model):
            yield built, record
    yield assemble_parts(model, {})


def _compare_persons(actual: Iterable[Any], expected: Iterable[Any]) -> str | None:
    actual, expected = list(map(str, actual)), list(map(str, expected))
    if actual == expected:
        return None
    return "the persons in another order" if sorted(actual) == sorted(expected) else "other persons"


def _require_same_data(model: Model, idata: xr.DataTree) -> None:
    """Compare what the trace itself records. A trace from ``nutpie.sample`` has no observed data."""
    observed, difference = _get_group(idata, "observed_data"), None
    if added := [str(name) for name in observed.data_vars if name != "responses"]:
        raise InputError(f"idata has the observed variable {added[0]!r}. {_CHANGED_LIKELIHOOD}")
    for group in observed, _get_group(idata, "posterior"):
        if "person" in group.indexes:
            difference = difference or _compare_persons(group.indexes["person"], model.data.persons)
    if "responses" in observed and not np.array_equal(observed["responses"], model.data.scores):
        difference = difference or "other responses"
    if difference:
        raise InputError(f"idata was sampled from data with {difference}. Pass the model that was built.")


def _require_same_constants(built: pm.Model, idata: xr.DataTree) -> None:
    recorded = _get_group(idata, "constant_data")
    for name, value in find_constants(built).items():
        if name not in recorded or not np.array_equal(
            np.ravel(value), np.ravel(recorded[name]), equal_nan=True
        ):
            raise InputError(
                f"The model's data {name!r} changed after sampling. Restore them with pm.set_data()."
            )


def _find_difference(first: Model, second: Model) -> str | None:
    """Name the first respect in which two models differ."""
    if first is second:
        return None
    comparisons = {
        "another Q-matrix": first.q == second.q,
        "other responses": np.array_equal(first.data.scores, second.data.scores),
        "other weights": np.array_equal(first.data.weights, second.data.weights),  # type: ignore[arg-type]
        "another survey design": not first.data.design or first.data.design.is_equal(second.data.design),
        "another kind of mastery": first.spec.space.mastery == second.spec.space.mastery,
        "other rules": first.measurement.rule_options == second.measurement.rule_options,
        "another value of monotone=": first.measurement.monotone == second.measurement.monotone,
        "another hierarchy": first.spec.space.hierarchy == second.spec.space.hierarchy,
        "another structure": first.structural.name == second.structural.name,
        "other structural parameters": first.spec.parameters.keys() == second.spec.parameters.keys(),
        "other person columns": first.structural.get_predictors() == second.structural.get_predictors(),
        "other priors": first.measurement.priors == second.measurement.priors,
        "other anchors": np.array_equal(
            first.measurement.layout.anchor_counts, second.measurement.layout.anchor_counts
        ),
    }
    differences = (name for name, is_equal in comparisons.items() if not is_equal)
    return next(differences, None) or _compare_persons(first.data.persons, second.data.persons)


def _get_log_density(built: pm.Model, idata: xr.DataTree) -> xr.DataArray | None:
    """Return the log density of each draw. With several step methods, it is that of an intermediate point."""
    stats = _get_group(idata, "sample_stats")
    log_density = stats.get("lp", stats.get("logp"))
    is_compound = built.discrete_value_vars or ("accepted" in stats and "tree_depth" in stats)
    if log_density is None or is_compound or "nstep_in" in stats or log_density.ndim != 2:
        return None
    return log_density


def _reproduces_density(built: pm.Model, posterior: xr.Dataset, log_density: xr.DataArray) -> bool:
    """Most probes must agree. At a draw within rounding of a bound, the transform cannot be inverted."""
    evaluate, n_equal = create_density_evaluator(built), 0
    variables = posterior[[variable.name for variable in built.free_RVs]]
    chains, draws = (posterior[dim].to_numpy() for dim in ("chain", "draw"))
    for probe, index in enumerate(np.linspace(0, len(draws) - 1, _N_PROBES).astype(int)):
        labels = {"chain": chains[probe % len(chains)], "draw": draws[index]}
        try:
            actual, expected = evaluate(variables.sel(labels)), log_density.sel(labels).item()  # type: ignore[arg-type]
        except (ParameterValueError, AssertionError, IndexError, KeyError, TypeError, ValueError):
            continue  # the draw does not have the shapes, or lie in the support, of this model
        n_equal += bool(np.isclose(actual, expected, **_DENSITY_TOLERANCE))  # type: ignore[call-overload]
    return n_equal > _N_PROBES / 2


def _require_builtin_likelihood(built: pm.Model, record: BuildRecord) -> tuple[pm.Model, BuildRecord]:
    """A potential counts as a prior if it involves the items alone or the population alone."""
    responses = record.builtin["responses"]
    if added := [variable.name for variable in built.observed_RVs if variable is not responses]:
        raise InputError(f"The sampled model has the observed variable {added[0]!r}. {_CHANGED_LIKELIHOOD}")
    terms = {*built.basic_RVs, *built.potentials, *built.deterministics}
    if removed := [name for name, variable in record.builtin.items() if variable not in terms]:
        raise InputError(f"The sampled model lacks the variable {removed[0]!r}. {_CHANGED_LIKELIHOOD}")
    items, population = (find_free_ancestors(built, [x]) for x in (built["probability"], record.latent))
    by_person = {variable for name, variable in record.builtin.items() if _has_person_dim(built, name)}
    for potential in list_user_potentials(built, record):
        inputs = set(ancestors([potential]))
        if (
            inputs & by_person
            or (inputs & (items - population) and inputs & (population - items))
            or _reads_person_data(built, potential, record.model.data.n_rows)
        ):
            raise InputError(
                f"The sampled model has the Potential {potential.name!r}, which involves the persons, or "
                f"both the items and the population. {_CHANGED_LIKELIHOOD}"
            )
    return built, record


def _has_person_dim(built: pm.Model, name: str) -> bool:
    return "person" in built.named_vars_to_dims.get(name, ())


def _reads_person_data(built: pm.Model, potential: TensorVariable, n_persons: int) -> bool:
    """Whether the expression itself, apart from the model's variables, has data with an entry per person."""
    for variable in ancestors([potential], blockers=[*built.basic_RVs, *built.deterministics]):
        if isinstance(variable, Constant | SharedVariable):
            value = variable.data if isinstance(variable, Constant) else variable.get_value(borrow=True)
            if n_persons in np.shape(value):
                return True
    return False
