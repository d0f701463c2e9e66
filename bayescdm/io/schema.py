"""The schema of a saved fit. Every key is written out here, so that no rename can change the format."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayescdm.data.assessment import Assessment
from bayescdm.data.coding import Coding
from bayescdm.data.occasions import Occasions
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.screening import Screening, screen_responses
from bayescdm.data.splitting import get_source_q, get_split, parse_dif, select_split_factor
from bayescdm.inference.covariance.estimators import ESTIMATORS
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.optimization.optimum import Optimum
from bayescdm.io.anchors import decode_anchors, encode_anchors
from bayescdm.io.datatree import convert_draws, create_dataset, drop_person_variables
from bayescdm.io.predictors import decode_person_data, decode_predictors, encode_predictors
from bayescdm.io.survey import decode_design, decode_diagnostics, encode_diagnostics
from bayescdm.spec.customization import apply_person_design, apply_user_priors
from bayescdm.spec.estimates import Estimates, Provenance
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import UserPriors, create_spec
from bayescdm.spec.priors import Priors
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.person_specific import COEFFICIENTS, PersonSpecificStructure

FORMAT_VERSION = 4  # increment it with any change to the schema, and keep reading the older ones

# These keys are the public keywords of `Priors` and `read`.
_PRIOR_KEYS = (
    *("slip", "guess", "group", "shares", "proportions", "intercept_sd", "slope_sd", "concentration_sd"),
    *("mu_scale", "mu_df", "cov_scale", "cov_df", "max_sd", "coefficient_sd", "cluster_sd"),
)
_CODING_KEYS = ("missing", "omitted", "key", "options", "ignore", "points")
_PRIOR_PREFIX = "stored_prior/"  # of the groups of `Draws.prior_draws`

type Json = dict[str, Any]


class Encoded(NamedTuple):
    """The arrays of a fit by netCDF group, and the entries of its ``fit`` attribute."""

    groups: dict[str, xr.Dataset]
    metadata: Json


def _encode_prior(value: Any) -> Any:
    """Encode priors by step as pairs, since a JSON object cannot have an (item, step) as a key."""
    return {"by_step": list(value.items())} if isinstance(value, dict) else value


def _decode_prior(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key if isinstance(key, str) else tuple(key): shapes for key, shapes in value["by_step"]}


def _has_user_design(model: Model) -> bool:
    return isinstance(model.structural, PersonSpecificStructure)


def encode_model(model: Model, include_key: bool) -> Json:
    """Encode the ``model`` attribute."""
    q, measurement, user_priors = get_source_q(model.q), model.measurement, model.spec.user_priors
    occasions = model.data.occasions
    return {
        "q": {"items": q.items, "attributes": q.attributes, "step_item": q.step_item, "required": q.required},
        "coding": {key: getattr(model.data.coding, key) for key in _CODING_KEYS}
        | ({} if include_key else {"key": ()}),
        "ignored_columns": model.data.ignored_columns,
        "rules": measurement.rules,
        "candidates": [rules if rules[1:] else () for rules in measurement.rule_options]
        if measurement.candidates
        else (),
        "monotone": measurement.monotone,
        "priors": {key: _encode_prior(getattr(measurement.priors, key)) for key in _PRIOR_KEYS},
        "mastery": model.spec.space.mastery,
        **({"structure": "auto"} if _has_user_design(model) else model.structural.get_options()),
        "occasions": occasions and {"column": occasions.column, "labels": occasions.labels},
        "predictors": encode_predictors(model.structural.get_predictors()),
        "dif": split.items if (split := get_split(model.q)) else (),
        "hierarchy": model.spec.space.hierarchy,
    } | (
        {"user_priors": {"replaced": user_priors.replaced, "lines": user_priors.lines}} if user_priors else {}
    )


def decode_model(encoded: Json, tree: xr.DataTree, metadata: Json) -> Model:
    """Invert `encode_model`, and restore any responses."""
    q = QMatrix(
        items=tuple(encoded["q"]["items"]),
        attributes=tuple(encoded["q"]["attributes"]),
        step_item=np.array(encoded["q"]["step_item"]),
        required=np.array(encoded["q"]["required"], dtype=bool),
    )
    predictors = decode_predictors(encoded.get("predictors", {}))
    occasions = (
        Occasions(entry["column"], tuple(entry["labels"])) if (entry := encoded.get("occasions")) else None
    )
    factor = select_split_factor(predictors.subgroup, occasions)
    if split := parse_dif(q, factor, encoded.get("dif")):
        q = split.q
    scores, persons = np.zeros((0, len(q.items)), np.int8), None
    if "responses" in tree.children.get("observed_data", ()):
        scores, names = tree["observed_data/responses"].to_numpy(), metadata["id_names"]
        levels = [tree["ids"][str(level)].to_numpy() for level in range(len(names))]
        persons = pd.Index(levels[0], name=names[0])
        if occasions:
            occasion_index = pd.Index(occasions.labels).get_indexer(pd.Index(levels[1]).astype(str))
            persons = occasions.label_rows(persons, occasion_index)
        elif levels[1:]:
            persons = pd.MultiIndex.from_arrays(levels, names=names)
    person_data = (
        decode_person_data(predictors, tree["person_data"].dataset) if "person_data" in tree else None
    )
    data = Assessment.from_scores(
        scores,
        q,
        persons,
        None,
        Coding(**encoded["coding"]),
        tuple(encoded["ignored_columns"]),
        person_data,
        decode_design(tree),
        occasions,
    )
    candidates = encoded["candidates"] or [()] * len(q.step_keys)
    spec = create_spec(
        q,
        {
            key: options or rule
            for key, options, rule in zip(q.step_keys, candidates, encoded["rules"], strict=True)
        },
        mastery=encoded["mastery"],
        structure=encoded.get("structure", "auto"),
        hierarchy=encoded.get("hierarchy"),
        priors=Priors(**{key: _decode_prior(value) for key, value in encoded["priors"].items()}),
        monotone=encoded["monotone"],
        n_persons=metadata["n_persons"],
        predictors=predictors,
        occasions=occasions,
        transitions=encoded.get("transitions"),
        forgetting=encoded.get("forgetting", True),
    )
    if user_priors := encoded.get("user_priors"):
        spec = apply_user_priors(
            spec, UserPriors(tuple(user_priors["replaced"]), tuple(user_priors["lines"]))
        )
    return (
        Model(spec, data).with_anchors(decode_anchors(tree, spec.measurement.latent_groups)).with_data(data)
    )


def _encode_draws(draws: Draws, include_persons: bool = True) -> Encoded:
    run = {"sampler": draws.sampler, "seed": draws.seed, "tune": draws.tune, "thin": draws.thin}
    groups = convert_draws(draws) | encode_diagnostics(draws, include_persons)
    if not include_persons:
        groups["posterior"] = drop_person_variables(groups["posterior"], draws)
    metadata: Json = {"run": run}
    if draws.is_imported:
        groups |= _encode_extension(draws, include_persons)
        metadata["imported"] = {"person_priors": _has_user_design(draws.model)}
    if draws.prior_draws:
        prior = _encode_draws(draws.prior_draws, include_persons).groups
        groups |= {_PRIOR_PREFIX + name: dataset for name, dataset in prior.items()}
    return Encoded(groups, metadata)


def _encode_extension(draws: Draws, include_persons: bool) -> dict[str, xr.Dataset]:
    """Encode what an imported fit has beyond its parameters and extra variables."""
    groups = {}
    if draws.user_log_priors:
        groups["user_log_prior"] = xr.Dataset(
            {name: (("chain", "draw"), array) for name, array in draws.user_log_priors.items()}
        )
    if include_persons and (design := draws.model.structural.get_person_design()):
        groups["person_design"] = xr.Dataset(
            {
                "matrix": (("row", "term"), design.matrix),
                "prior_index": ("person", design.prior_index),
                "coefficients": (("chain", "draw", "term", "column"), draws.chain_values[COEFFICIENTS]),
            }
        )
    return groups


def _encode_optimum(optimum: Optimum, include_persons: bool) -> Encoded:
    """A mode is stored as one chain of one draw."""
    groups = {
        "posterior": create_dataset(optimum, {name: array[None] for name, array in optimum.values.items()}),
        "deviations": create_dataset(optimum, optimum.covariance_factor, ("direction",)),
    }
    search = {
        "loglik": optimum.log_likelihood,
        "objective": optimum.log_objective,
        "converged": optimum.converged,
        "prior": optimum.prior,
        "n_starts": optimum.n_starts,
        "n_best": optimum.n_best,
        "seed": optimum.seed,
    }
    metadata: Json = {"optimum": search, "covariance": optimum.estimator.name}
    # Without the responses, these draws could not be sampled again.
    draws = (
        optimum.as_posterior
        if optimum.model.data.n_persons and not include_persons
        else optimum.saved_posterior
    )
    if isinstance(draws, Draws):
        encoded = _encode_draws(draws)
        groups["parameter_draws"], metadata["run"] = encoded.groups["posterior"], encoded.metadata["run"]
    return Encoded(groups, metadata)


_ENCODERS: dict[str, Callable[[Any, bool], Encoded]] = {"posterior": _encode_draws, "mode": _encode_optimum}


def encode_estimates(estimates: Estimates, include_persons: bool) -> Encoded:
    """Encode a fit, without its model and its data."""
    encoded, provenance = _ENCODERS[estimates.kind](estimates, include_persons), estimates.provenance
    metadata = {
        "n_persons": provenance.n_persons,
        "weighted": provenance.is_weighted,
        "versions": provenance.versions,
        "monotone_prior": provenance.monotone_prior,
        "n_respondents": provenance.screening.n_respondents,
        "effective_size": provenance.screening.effective_size,
        "reversed_items": provenance.screening.reversed_items,
        "unmeasured_attributes": provenance.screening.unmeasured_attributes,
    }
    if provenance.survey_design is not None:
        metadata["survey_design"] = provenance.survey_design
    groups = encoded.groups | encode_anchors(estimates.model.measurement.anchors)
    return Encoded(groups, metadata | encoded.metadata)


def _decode_provenance(model: Model, metadata: Json) -> Provenance:
    n_persons = metadata["n_persons"]
    if "n_respondents" in metadata:
        screening = Screening(
            metadata["n_respondents"],
            metadata["effective_size"],
            tuple(metadata["reversed_items"]),
            tuple(metadata["unmeasured_attributes"]),
        )
    else:  # format 1
        screening = screen_responses(model.data) if model.data.n_persons else Screening(n_persons, n_persons)
    monotone_prior = metadata.get("monotone_prior", "uniform")
    return Provenance(
        n_persons,
        metadata["weighted"],
        metadata["versions"],
        screening,
        monotone_prior,
        metadata.get("survey_design"),
    )


def decode_estimates(model: Model, tree: xr.DataTree, metadata: Json) -> Estimates:
    """Invert `encode_estimates`."""

    def read_group(group: str) -> dict[str, Any]:
        variables = tree[group].to_dataset().data_vars if f"/{group}" in tree.groups else {}
        return {str(name): array.to_numpy() for name, array in variables.items()}

    def decode_imported_draws(prefix: str) -> Draws:
        spec, design, records = model.spec, None, read_group(f"{prefix}posterior")
        if arrays := read_group(f"{prefix}person_design"):
            design = PersonDesign.from_data(arrays["matrix"], arrays["prior_index"], model.data)
            records[COEFFICIENTS] = arrays["coefficients"]
        if metadata["imported"]["person_priors"]:
            spec = apply_person_design(spec, design)
        builtin_names = {
            *spec.parameters,
            *(parameter.name for parameter in spec.structural.person_parameters),
        }
        extra = tree[f"{prefix}posterior"].to_dataset()[
            [name for name in records if name not in builtin_names]
        ]
        draws = Draws.from_records(
            Model(spec, model.data),
            records,
            **{key: metadata["run"][key] for key in ("sampler", "seed", "tune", "thin")},
            saved_provenance=provenance,
            is_imported=True,
            extra_variables=extra.drop_vars(["chain", "draw"]) if extra.data_vars else None,
            user_log_priors=read_group(f"{prefix}user_log_prior"),
        )
        return replace(draws, stats=read_group(f"{prefix}sample_stats"))

    def decode_draws(group: str) -> Draws:
        records, labels, stored_profiles = read_group(group), model.spec.space.profile_labels, None
        if "proportions" in records and records["proportions"].shape[-1] < len(labels):
            stored_profiles = pd.Index(labels).get_indexer(pd.Index(tree[f"{group}/profile"].to_numpy()))
        return Draws.from_records(
            model,
            records | read_group("sample_stats"),
            sampler=metadata["run"]["sampler"],
            seed=metadata["run"]["seed"],
            tune=metadata["run"]["tune"],
            thin=metadata["run"]["thin"],
            stored_profiles=stored_profiles,
            unscaled_diagnostics=decode_diagnostics(tree),
            saved_provenance=provenance,
        )

    provenance = _decode_provenance(model, metadata)
    if search := metadata.get("optimum"):
        posterior = read_group("posterior")
        return Optimum(
            model=model,
            values={name: posterior[name][0] for name in model.spec.parameters if name in posterior},
            seed=search["seed"],
            saved_provenance=provenance,
            log_likelihood=search["loglik"],
            log_objective=search["objective"],
            reached_tolerance=search["converged"],
            prior=search["prior"],
            n_starts=search["n_starts"],
            n_best=search["n_best"],
            requested_estimator=ESTIMATORS[metadata["covariance"]],
            saved_factor=read_group("deviations"),
            saved_posterior=decode_draws("parameter_draws") if "parameter_draws" in tree else None,
        )
    if "imported" not in metadata:
        return decode_draws("posterior")
    has_prior = f"/{_PRIOR_PREFIX}posterior" in tree.groups
    prior_draws = decode_imported_draws(_PRIOR_PREFIX) if has_prior else None
    return replace(
        decode_imported_draws(""), prior_draws=prior_draws, unscaled_diagnostics=decode_diagnostics(tree)
    )
