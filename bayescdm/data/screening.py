"""What the responses show without a model: their effective size, reversed items and unmeasured attributes."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats
from bayescdm.data.assessment import Assessment
from bayescdm.data.weights import compute_design_effect

_REVERSED_LEVEL = 0.01  # for all items together
_MIN_ASSOCIATION_Z = 2.7  # independent responses exceed it about once in 100, given the statistic's skewness
_MAX_RESPONSES = 2**22  # above this, evenly spaced persons are used
_MIN_NORM = 1e-9  # of a statistic's terms; it is 0 for constant responses


class Screening(NamedTuple):
    """A summary of a sample that holds nothing about any one person.

    Attributes
    ----------
    n_respondents, effective_size
        The number of persons with a response, and that number divided by the design effect of their weights.
    reversed_items
        The items that correlate negatively with those that share their attributes.
    unmeasured_attributes
        The attributes whose items show no positive association.
    """

    n_respondents: int
    effective_size: float
    reversed_items: tuple[str, ...] = ()
    unmeasured_attributes: tuple[str, ...] = ()


def screen_responses(data: Assessment) -> Screening:
    """Summarize the responses. An order-constrained fit hides both kinds of fault as weak discrimination."""
    q, has_response = data.q, (data.scores >= 0).any(axis=1)
    n_respondents = (
        len(np.unique(data.panel.person_index[has_response])) if data.panel else int(has_response.sum())
    )
    if not n_respondents:
        return Screening(0, 0.0, (), q.attributes)
    design_effect = 1.0 if data.weights is None else compute_design_effect(data.weights[has_response])
    scores = data.scores[:: 1 + data.scores.size // _MAX_RESPONSES]
    is_observed = scores >= 0
    means = (scores * is_observed).sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)
    centered = is_observed * (scores - means)
    required = np.logical_or.reduceat(q.required, np.flatnonzero(q.step_number == 1)).astype(float)
    is_reversed = _find_reversed(centered, required)
    is_unmeasured = _find_unmeasured(centered * np.where(is_reversed, -1, 1), required)
    return Screening(
        n_respondents,
        n_respondents / design_effect,
        tuple(np.array(q.items)[is_reversed].tolist()),
        tuple(np.array(q.attributes)[is_unmeasured].tolist()),
    )


def _find_reversed(centered: Floats, required: Floats) -> Bools:
    # Each item times the sum of the other items, weighted by the attributes that they share.
    products = centered * (centered @ required @ required.T - centered * required.sum(axis=1))
    z = products.sum(axis=0) / np.maximum(np.linalg.norm(products, axis=0), _MIN_NORM)
    return np.asarray(special.ndtr(z) * len(z) < _REVERSED_LEVEL)


def _find_unmeasured(centered: Floats, required: Floats) -> Bools:
    """Test the sum of the covariances of each attribute's items against its variance under independence."""

    def sum_pair_products(values: Floats) -> Floats:
        total, partners = values @ required, values @ required
        # An attribute's only item is paired with all other items.
        partners[:, required.sum(axis=0) == 1] = values.sum(axis=1, keepdims=True)
        n_orders = np.minimum(required.sum(axis=0), 2).clip(1)
        return np.asarray((total * partners - values**2 @ required).sum(axis=0) / n_orders)

    variance = np.maximum(sum_pair_products(centered**2), _MIN_NORM)
    return np.asarray(sum_pair_products(centered) / np.sqrt(variance) < _MIN_ASSOCIATION_Z)
