"""Per-person computations, a block of response patterns at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.likelihood.patterns import Patterns, encode_patterns, find_distinct_rows
from bayescdm.kernels.likelihood.separator import Separator, find_separator
from bayescdm.progress import track_progress
from bayescdm.spec.model import Mixture, Model
from bayescdm.threads import map_threads

TIE_TOLERANCE = 1e-9  # probabilities this close are equal but for rounding

_BLOCK_ENTRIES = 2**17  # patterns times support points
_BLOCK_OUTCOMES = 2**19  # patterns times steps


@dataclass(frozen=True, eq=False)
class PatternBlock:
    """P distinct response patterns."""

    outcomes: Ints  # (P, S)
    prior_index: Ints

    @cached_property
    def patterns(self) -> Patterns:
        """Their encoding for the kernels."""
        return encode_patterns(self.outcomes, self.prior_index)

    def restrict_model(self, model: Model) -> tuple[Model, Patterns]:
        """Return ``model`` with only the class priors of this block, and the patterns that index them."""
        structural, prior_index = model.structural.select_priors(self.prior_index)
        return model.with_structure(structural), self.patterns._replace(prior_index=prior_index)


def compute_block_size(n_points: int) -> int:
    """Compute the number of patterns whose posteriors fit the cache."""
    return max(256, min(_BLOCK_ENTRIES // n_points, 8192))


def map_patterns(
    model: Model,
    function: Callable[[PatternBlock], Floats],
    block_size: int,
    description: str = "Scoring",
    persons: Ints | slice = slice(None),
) -> Floats:
    """Apply ``function`` to blocks of distinct patterns, and return its row for each of ``persons``."""
    scores, prior_index = model.data.scores[persons], model.prior_index[persons]
    keys = np.hstack([scores, prior_index[:, None].view(np.int8)]) if prior_index.any() else scores
    representatives, pattern_index = find_distinct_rows(keys)

    def compute_block(rows: Ints) -> Floats:
        return function(PatternBlock(model.q.compute_outcomes(scores[rows]), prior_index[rows]))

    blocks = np.array_split(representatives, -(-len(representatives) // max(block_size, 1)))
    with track_progress(description, len(blocks)) as progress:
        return np.concatenate(map_threads(progress.count_calls(compute_block), blocks))[pattern_index]


def find_model_separator(model: Model) -> Separator | None:
    """Find the factorization of the likelihood over all profiles, where one is faster."""
    space = model.spec.space
    if not space.is_discrete or model.prior_index.any():
        return None
    group_index = model.measurement.latent_groups.index_by_profile
    return find_separator(model.q.required, space.profiles, group_index, model.data.n_rows)


def iter_posteriors(mixture: Mixture, outcomes: Ints, prior_index: Ints) -> Iterator[tuple[slice, Floats]]:
    """Yield each block of rows of the (N, S) ``outcomes``, and its posteriors over the support."""
    size = min(compute_block_size(mixture.n_points), max(_BLOCK_OUTCOMES // outcomes.shape[1], 256))
    for rows in (slice(start, start + size) for start in range(0, len(outcomes), size)):
        restricted, local_index = mixture.select_priors(prior_index[rows])
        yield rows, restricted.compute_posteriors(encode_patterns(outcomes[rows], local_index))


def draw_support_points(posterior: Floats, rng: np.random.Generator) -> Ints:
    """Draw a support point for each row of ``posterior``."""
    cumulative = posterior.cumsum(axis=1)
    return np.asarray((cumulative < rng.random((len(posterior), 1)) * cumulative[:, -1:]).sum(axis=1))


def select_modal_points(posterior: Floats) -> Ints:
    """Return each row's most probable support point: the first, if several tie."""
    return np.asarray(
        (posterior >= posterior.max(axis=1, keepdims=True) * (1 - TIE_TOLERANCE)).argmax(axis=1)
    )
