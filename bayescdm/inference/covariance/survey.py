"""The middle of the sandwich estimator under a survey design."""

from collections.abc import Iterator

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.limits import require_memory
from bayescdm.data.survey import SurveyDesign


def factorize_score_variance(design: SurveyDesign, blocks: Iterator[Floats], pattern_index: Ints) -> Floats:
    """Return a factor of the gradient's variance, from successive (parameters, patterns) blocks of scores."""
    first = next(blocks)
    require_memory(
        24 * len(first) * (int(pattern_index.max()) + 1),
        f"The design-based covariance of {len(first):,} parameters",
        "Use simpler rules, or analyze subsets of the items.",
    )
    return design.compute_covariance_factor(
        np.vstack([first.T, *(block.T for block in blocks)]), pattern_index
    )
