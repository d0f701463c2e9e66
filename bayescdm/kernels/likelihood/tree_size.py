"""Smaller prefix trees for an E-step over many classes, whose node tables would exceed the cache."""

import numpy as np

from bayescdm.kernels.likelihood.patterns import Patterns, Responses, _build_prefix_tree

_MAX_CACHED_ENTRIES = 2**18  # tree nodes times classes: the E-step's two tables then take 4 MB
_UNCACHED_NODE_COST = 16  # beyond that, in reads of a terminal node


def select_e_step_patterns(responses: Responses, n_classes: int) -> Patterns:
    """Return the encoding of the same patterns for which an E-step over ``n_classes`` costs least."""
    patterns = responses.patterns
    if len(patterns.parent) * n_classes <= _MAX_CACHED_ENTRIES:
        return patterns
    outcomes = np.array(responses.outcomes.T, dtype=np.int8, order="C")
    candidates = [_build_prefix_tree(outcomes, patterns.prior_index, ratio) for ratio in (16, 64, 256)]
    return min(
        patterns, *candidates, key=lambda tree: len(tree.nodes) + _UNCACHED_NODE_COST * len(tree.parent)
    )
