"""The responses of a model with a `MarkovStructure`, as the kernels take them."""

from typing import cast

import numpy as np

from bayescdm.kernels.likelihood.tree_size import select_e_step_patterns
from bayescdm.kernels.markov.filtering import Paths
from bayescdm.spec.model import Model
from bayescdm.spec.structural.markov import MarkovStructure


def get_chain(model: Model) -> MarkovStructure:
    """Return the structural model, with its type."""
    return cast(MarkovStructure, model.structural)


def create_paths(model: Model) -> Paths:
    """Create the paths of all persons."""
    chain, encoded = get_chain(model), model.encoded
    panel, terms, term_index = chain.require_persons()
    rows, by_profile = panel.row_index, model.measurement.latent_groups.index_by_profile
    latent_group_index = np.zeros((len(chain.indicators), by_profile.shape[1]), np.int32)
    latent_group_index[chain.codes] = by_profile
    return Paths(
        select_e_step_patterns(encoded, len(chain.indicators)),
        np.where(rows < 0, -1, encoded.pattern_index[rows]),
        terms,
        term_index,
        np.argsort(term_index, kind="stable"),
        latent_group_index,
    )


def split_paths(paths: Paths, max_persons: int) -> list[Paths]:
    """Divide the persons into blocks."""
    n_blocks = -(-len(paths.persons) // max(max_persons, 1))
    return [paths._replace(persons=persons) for persons in np.array_split(paths.persons, n_blocks)]
