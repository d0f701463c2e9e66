"""Conversion of a trace of a built model to `Draws`."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.printing import str_for_dist
from pytensor.graph import ancestors
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Ints
from bayescdm.distributions.rows import split_rows
from bayescdm.errors import InputError
from bayescdm.inference.mcmc.draws import MIN_DRAWS, NUTPIE_STATS, Draws, Records
from bayescdm.inference.pymc.build import BuildRecord
from bayescdm.inference.pymc.evaluation import (
    Graphs,
    Point,
    build_log_priors,
    create_evaluator,
    iter_prior_draws,
)
from bayescdm.inference.pymc.factorization import RowFactorizer
from bayescdm.inference.pymc.replacement import require_valid_values
from bayescdm.inference.pymc.verification import (
    find_free_ancestors,
    find_verified_build,
    list_user_potentials,
)
from bayescdm.inference.survey.coordinates import Coordinates, unconstrain_variable
from bayescdm.inference.survey.rescaling import rescale_draws
from bayescdm.progress import track_progress
from bayescdm.spec.customization import apply_person_design, apply_user_priors, get_person_specific_type
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import ModelSpec, UserPriors
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.person_specific import COEFFICIENTS
from bayescdm.text import format_list

N_PRIOR_DRAWS = 500

_SAMPLE_DIMS = ("chain", "draw")
_BATCH_SIZE = 32  # draws of every person's prior that are in memory at once
_LOG_PRIOR_PREFIX = "log_prior/"  # no PyMC name has a slash
_RENAMED_PREFIX = "user_"  # of a user's variable that has the name of one of the fit's


def import_trace(model: Model, idata: Any, keep_mastery: bool) -> Draws:
    """Verify that ``idata`` is a trace of a build of ``model``, and convert it."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InputError(
            f"idata is a {type(idata).__name__} without a posterior group. Pass the result of pm.sample()."
        )
    posterior = idata["posterior"].to_dataset()
    if "chain" not in posterior.dims or posterior.sizes.get("draw", 0) < MIN_DRAWS:
        raise InputError(
            f"idata.posterior has the sizes {dict(posterior.sizes)}, but requires the dimensions chain and "
            f"draw, with at least {MIN_DRAWS} draws. To select one chain, write idata.sel(chain=[0])."
        )
    if posterior.attrs.get("inference_library") == "bayescdm":
        raise InputError(
            "idata is that of a fit, not a PyMC trace. Use that fit, or cdm.load() for its file."
        )
    with track_progress("Importing the trace"):
        converter = _Converter(*find_verified_build(model, idata))
        posterior = converter.select_variables(posterior)
        stats = _convert_stats(idata, posterior)
        person_names = [p.name for p in model.structural.person_parameters if keep_mastery]
        if missing := [name for name in person_names if name not in posterior]:
            raise InputError(
                f"keep_mastery=True requires {missing[0]!r} in idata. Sample without var_names=."
            )
        draws = replace(
            converter.convert_posterior(posterior),
            sampler=_identify_sampler(posterior, stats),
            tune=int(posterior.attrs.get("tuning_steps", 0)),
            stats=stats,
            person_values={name: posterior[name].to_numpy().copy() for name in person_names},
            prior_draws=converter.draw_prior(posterior),
        )
    return (
        rescale_draws(draws, extra=_unconstrain_extra(draws, converter.built)) if model.data.design else draws
    )


def _unconstrain_extra(draws: Draws, built: pm.Model) -> dict[str, Coordinates]:
    """Transform the user's continuous variables. Only a free variable's constraint is known."""
    transforms = {variable.name: getattr(x, "name", "") for variable, x in built.rvs_to_transforms.items()}
    coordinates = {}
    for name, array in (draws.extra_variables or {}).items():
        if array.dtype.kind == "f" and np.isfinite(array).all():
            values = array.to_numpy().astype(float).reshape(len(draws), *array.shape[2:])
            transform = transforms.get(name, transforms.get(str(name).removeprefix(_RENAMED_PREFIX), ""))
            coordinates[str(name)] = unconstrain_variable(values, transform)
    return coordinates


def _identify_sampler(posterior: xr.Dataset, stats: Records) -> str:
    library = posterior.attrs.get("inference_library")
    if library in ("nutpie", "numpyro", "blackjax"):
        return str(library)
    return "pymc-nuts" if "tree_depth" in stats else "pymc"


def _convert_stats(idata: xr.DataTree, posterior: xr.Dataset) -> Records:
    """Return the statistics of NUTS, under ArviZ's names."""
    if "sample_stats" not in idata.children:
        return {}
    stats = idata["sample_stats"].to_dataset()
    if not set(_SAMPLE_DIMS) <= set(stats.dims):
        return {}
    stats = stats.sel({dim: posterior[dim] for dim in _SAMPLE_DIMS})  # the posterior alone can be thinned
    if "diverging" in stats:  # each of several NUTS steps has its own
        stats["diverging"] = stats["diverging"].any(set(stats["diverging"].dims) - set(_SAMPLE_DIMS))
    found = {name: stats.get(name, stats.get(nutpie_name)) for name, nutpie_name in NUTPIE_STATS.items()}
    return {
        name: x.to_numpy().copy() for name, x in found.items() if x is not None and x.dims == _SAMPLE_DIMS
    }


@dataclass(frozen=True, eq=False)
class _Converter:
    """Converts draws of a verified PyMC model."""

    built: pm.Model
    record: BuildRecord

    @cached_property
    def _potentials(self) -> list[TensorVariable]:
        return list_user_potentials(self.built, self.record)

    @cached_property
    def _user_variables(self) -> list[TensorVariable]:
        """The user's free variables on which the posterior of the model's parameters depends."""
        used = find_free_ancestors(self.built, [*self.record.replaced.values(), *self._potentials])
        return [v for v in self.built.free_RVs if v in used and v.name not in self.record.builtin]

    @cached_property
    def _spec(self) -> ModelSpec:
        """The description of the model, without any priors by person."""
        # PyMC would print hyperparameters in its internal parameterization, such as a scale for a rate.
        lines = []
        for variable in self._user_variables:
            parents, family = self._format_parents(variable), str_for_dist(variable, include_params=False)
            lines.append(f"{family} given {parents}" if parents else family)
        for name, tensor in self.record.replaced.items():
            if tensor not in self._user_variables:
                parents, scope = (
                    self._format_parents(tensor),
                    " by person" if name == self._varying_name else "",
                )
                lines.append(
                    f"{name}{scope} as a function of {parents}" if parents else f"{name}{scope} fixed"
                )
        lines += [f"the potential {potential.name}" for potential in self._potentials]
        user_priors = UserPriors(tuple(self.record.replaced), tuple(lines)) if lines else None
        return apply_user_priors(self.record.model.spec, user_priors)

    def _format_parents(self, tensor: TensorVariable) -> str:
        """Name the free variables on which ``tensor`` depends directly."""
        others = [variable for variable in self.built.free_RVs if variable is not tensor]
        parents = set(ancestors([tensor], blockers=others))
        return format_list([variable.name for variable in others if variable in parents], len(others))

    @cached_property
    def _varying_name(self) -> str | None:
        """The name of the variable that has a row per person, if any has."""
        parameters = self.record.model.spec.parameters
        names = (name for name, x in self.record.replaced.items() if x.ndim > len(parameters[name].dims))
        return next(names, None)

    @cached_property
    def _graphs(self) -> tuple[Graphs, Ints]:
        """The parameters by name, and each person's row of the one that varies by person."""
        names = [name for name, parameter in self._spec.parameters.items() if not parameter.is_derived]
        graphs = {name: self.record.builtin.get(name) for name in names} | self.record.replaced
        row_index: Ints = np.zeros(0, np.int64)
        if name := self._varying_name:
            graphs[name], row_index = split_rows(graphs[name], self.record.model.data.n_rows)
        return graphs, row_index

    def select_variables(self, posterior: xr.Dataset) -> xr.Dataset:
        """Select the untransformed variables, with chain and draw first, and verify their labels."""
        for dim, labels in self.record.model.spec.coords.items():
            if dim in posterior.indexes and list(map(str, posterior.indexes[dim])) != labels:
                raise InputError(
                    f"idata.posterior has other labels along {dim!r} than the model. Pass the trace without "
                    "selecting or sorting along that dimension."
                )
        names = [
            name
            for name, array in posterior.data_vars.items()
            if set(_SAMPLE_DIMS) <= set(array.dims) and not str(name).endswith("__")
        ]
        return posterior[names].transpose(*_SAMPLE_DIMS, ...)

    def convert_posterior(self, posterior: xr.Dataset) -> Draws:
        """Convert the trace. What it lacks is computed from its free variables."""
        graphs, shape = self._graphs[0], tuple(posterior.sizes[dim] for dim in _SAMPLE_DIMS)
        stored = [
            name for name in graphs if name in posterior and self.built.named_vars.get(name) is graphs[name]
        ]
        outputs = {name: graphs[name] for name in graphs if name not in stored}
        if self._spec.user_priors:
            terms = {potential.name: potential.sum() for potential in self._potentials}
            terms |= build_log_priors(self.built, self._user_variables)
            outputs |= {_LOG_PRIOR_PREFIX + name: term for name, term in terms.items()}
        evaluate = create_evaluator(self.built, outputs, is_compiled=True) if outputs else lambda _: {}
        arrays = {str(name): array.to_numpy() for name, array in posterior.data_vars.items()}

        def iter_points() -> Iterator[Point]:
            for index in np.ndindex(shape):
                point = {name: array[index] for name, array in arrays.items()}
                yield {name: point[name] for name in stored} | dict(evaluate(point))

        model, records = self._collect_draws(iter_points(), shape)
        log_priors = {
            name.removeprefix(_LOG_PRIOR_PREFIX): records.pop(name)
            for name in outputs
            if name.startswith(_LOG_PRIOR_PREFIX)
        }
        draws = self._create_draws(model, records, posterior)
        return replace(draws, user_log_priors=log_priors)

    def draw_prior(self, posterior: xr.Dataset) -> Draws | None:
        """Draw from an extended prior, if possible. A fit does not keep the PyMC model to do so later."""
        names = [name for name in self._list_extra_names(posterior) if name in self.built.named_vars]
        has_potentials = self._potentials or self._spec.measurement.anchors  # forward sampling ignores them
        if has_potentials or not (names or self._spec.user_priors):
            return None
        outputs = {**self._graphs[0], **{f"/{name}": self.built[name] for name in names}}
        try:
            model, records = self._collect_draws(iter_prior_draws(outputs, N_PRIOR_DRAWS), (1, N_PRIOR_DRAWS))
        except (RuntimeError, ValueError):  # the prior is improper, has no generator, or leaves the domain
            return None
        variables = {name: (posterior[name].dims, records.pop(f"/{name}")) for name in names}
        labels = posterior.drop_vars(_SAMPLE_DIMS, errors="ignore").coords
        return self._create_draws(model, records, xr.Dataset(variables, labels))

    def _collect_draws(self, points: Iterable[Point], shape: tuple[int, ...]) -> tuple[Model, dict[str, Any]]:
        """Stack the points to (chain, draw, ...), with any priors by person in factorized form."""
        spec, data, row_index = self._spec, self.record.model.data, self._graphs[1]
        structure_type, batches = get_person_specific_type(spec), []
        factorizer = RowFactorizer(row_index.max(initial=0) + 1, int(np.prod(shape)))
        for group in itertools.batched(points, _BATCH_SIZE):
            batch = {name: np.array([point[name] for point in group]) for name in group[0]}
            if not np.isfinite(batch["probability"]).all():
                raise InputError("idata has draws that are NaN, as an interrupted run does. Drop them.")
            for name in self.record.replaced:
                require_valid_values(name, batch[name], "in some draws")
            if self._varying_name:
                rows = batch.pop(self._varying_name)[:, : row_index.max() + 1]
                factorizer.add_draws(structure_type.apply_link(rows))
            batches.append(batch)
        values = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        if self._varying_name:
            design, design_index, values[COEFFICIENTS] = factorizer.get_factorization()
            used_rows, prior_index = np.unique(design_index[row_index], return_inverse=True)
            person_design = PersonDesign.from_data(design[used_rows], prior_index, data)
            spec = apply_person_design(spec, person_design)
            shares = np.bincount(prior_index, data.weights) / data.n_rows
            values |= structure_type.summarize_population(values, person_design.matrix, shares)
        return self.record.model.with_spec(spec), {
            name: x.reshape(*shape, *x.shape[1:]) for name, x in values.items()
        }

    def _list_extra_names(self, variables: xr.Dataset) -> list[str]:
        """List the user's variables, except those that the fit's own parameters represent."""
        represented = {*self.record.builtin, *self.record.replaced}
        if self.record.replaced.get(self._varying_name or "") in self.built.free_RVs:
            represented.remove(self._varying_name or "")
        return [str(name) for name in variables.data_vars if name not in represented]

    def _create_draws(self, model: Model, records: Records, variables: xr.Dataset) -> Draws:
        names = self._list_extra_names(variables)
        extra = variables[names].rename(
            {name: _RENAMED_PREFIX + name for name in names if name in model.spec.parameters}
        )
        draws = Draws.from_records(model, records, sampler="pymc", seed=0, tune=0, is_imported=True)
        return draws.add_variables(extra.copy(deep=True))
