"""The sampling error in the persons' own predictors.

With subgroups or covariates, the population's base rates are weighted means of the persons' prior ones. The
parameters' uncertainty leaves out that another sample would have other persons. In a cluster sample that can
be most of the variance.
"""

from dataclasses import replace

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.survey.likelihood import count_shared_nodes, index_subgroups
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.parameters import Values

_BLOCK_SIZE = 4096  # class priors
_STREAM = 2  # independent of the sampler's and of the rounding's


def compute_composition_factor(estimates: Estimates) -> dict[str, Floats]:
    """Compute rows as in `Estimates.covariance_factor`, for the parameters that are means over persons."""
    model, design = estimates.model, estimates.model.data.design
    if design is None or not model.prior_index.any():
        return {}
    values, prior_index, n_persons = estimates.point_estimate, model.prior_index, model.data.n_rows
    n_priors, rates, proportions = prior_index.max() + 1, [], []
    for rows in np.array_split(np.arange(n_priors), -(-n_priors // _BLOCK_SIZE)):
        structural, local_index = model.structural.select_priors(rows)
        support = structural.compute_support(values, count_shared_nodes(model), 0)
        rates.append((support.class_priors @ support.attributes)[local_index])
        proportions += [support.class_priors[local_index]] if "proportions" in values else []
    influence = {"base_rate": np.vstack(rates) / n_persons}
    if proportions:
        influence["proportions"] = np.vstack(proportions) / n_persons
    if "subgroup_base_rate" in values:
        subgroups = np.zeros(n_priors, np.int64)
        subgroups[prior_index] = index_subgroups(model)
        weights = np.bincount(prior_index, design.weights)[:, None]
        shares = np.eye(subgroups.max() + 1)[subgroups]
        shares /= np.maximum((shares * weights).sum(axis=0), np.finfo(float).tiny)
        means = (shares * weights).T @ np.vstack(rates)
        influence["subgroup_base_rate"] = shares[:, :, None] * (np.vstack(rates) - means[subgroups])[:, None]
    flat = [rows.reshape(n_priors, -1) for rows in influence.values()]
    factor = design.compute_covariance_factor(np.hstack(flat), prior_index)
    parts = np.split(factor, np.cumsum([rows.shape[1] for rows in flat])[:-1])
    return {
        name: part.T.reshape(-1, *values[name].shape) for name, part in zip(influence, parts, strict=True)
    }


def append_composition_rows(mode: Estimates, factor: Values) -> Values:
    """Extend the ``factor`` of a mode's covariance."""
    if not (added := compute_composition_factor(mode)):
        return factor
    n_rows = len(added["base_rate"])
    return {
        name: np.concatenate([rows, added.get(name, np.zeros((n_rows, *rows.shape[1:])))])
        for name, rows in factor.items()
    }


def add_composition_error(draws: Draws) -> Draws:
    """Add an independent normal error to the draws of the means over persons."""
    if not (factor := compute_composition_factor(draws)):
        return draws
    normals = np.random.default_rng([draws.seed, _STREAM]).standard_normal(
        (len(draws), len(factor["base_rate"]))
    )
    values = {
        name: (draws.values[name] + np.tensordot(normals, rows, 1)).clip(0, 1)
        for name, rows in factor.items()
    }
    if "proportions" in values:
        values["proportions"] /= values["proportions"].sum(axis=1, keepdims=True)
        values["base_rate"] = values["proportions"] @ draws.model.spec.space.profiles
    return replace(draws, values={**draws.values, **values})
