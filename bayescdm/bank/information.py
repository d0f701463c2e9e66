"""Each item's information about the attributes: mutual information, the CDI and Fisher information."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from bayescdm.arrays import Floats
from bayescdm.bank.item_bank import (
    compute_profile_probability,
    compute_reach_probability,
    compute_score_offsets,
    get_bank,
)
from bayescdm.bank.pool import ItemNames, ItemPool
from bayescdm.checks.common import MIN_PROBABILITY, find_first_steps
from bayescdm.errors import InputError, Option
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.space import encode_profiles, find_neighbors
from bayescdm.validation import broadcast_by_label, resolve_choice

DESCRIPTIONS = {
    "mutual": "Mutual information, in bits",
    "cdi": "Cognitive diagnostic index",
    "fisher": "Fisher information",
}

_DEGREES = np.linspace(0, 1, 21)
_BLOCK_ENTRIES = 2**21  # score rows times profiles
_RIDGE = 1e-12  # makes a singular information matrix invertible
_MAX_VARIANCE = 1e-3 / _RIDGE  # a larger variance comes from the ridge, and is infinite without it


def tabulate_information(estimates: Estimates, kind: str = "mutual", mastery: Any = None) -> pd.DataFrame:
    """Tabulate a row per item: its overall information, then that about each attribute."""
    kind, q = resolve_choice("kind of information", kind, DESCRIPTIONS), estimates.model.q
    if kind == "fisher":
        gradients = _compute_weighted_gradients(estimates, _resolve_mastery(estimates, mastery)[None])
        by_attribute = np.add.reduceat(gradients[0] ** 2, find_first_steps(q))
        values = np.column_stack([by_attribute.sum(axis=1), by_attribute])
    elif mastery is not None:
        raise InputError(Option("mastery"), f" applies to kind='fisher', not to kind={kind!r}. Omit it.")
    else:
        values = (_compute_cdi if kind == "cdi" else _compute_mutual_information)(estimates)
    overall = "profile" if "overall" in q.attributes else "overall"  # "profile" is a reserved name
    table = pd.DataFrame(values, pd.Index(q.items, name="item"), [overall, *q.attributes])
    table.attrs["description"] = DESCRIPTIONS[kind]
    return table


def tabulate_curves(
    estimates: Estimates, items: ItemNames | None = None, mastery: Any = None, dif_level: object = None
) -> pd.DataFrame:
    """Tabulate a form's Fisher information and standard error along each attribute."""
    q, center = estimates.model.q, _resolve_mastery(estimates, mastery)
    form = ItemPool.from_level(q, dif_level).find_form(items)
    identity, tables = np.eye(len(center)), {}
    for index, attribute in enumerate(q.attributes):
        points = np.where(identity[index], _DEGREES[:, None], center)
        gradients = _compute_weighted_gradients(estimates, points)[:, np.isin(q.step_item, form)]
        information = gradients.mT @ gradients
        variance = np.linalg.inv(information + _RIDGE * identity)[:, index, index]
        columns = {
            "information": information[:, index, index],
            "standard_error": np.sqrt(np.where(abs(variance) < _MAX_VARIANCE, abs(variance), np.inf)),
        }
        tables[attribute] = pd.DataFrame(columns, _DEGREES.round(2))
    return pd.concat(tables, names=["attribute", "degree"])


def _compute_mutual_information(estimates: Estimates) -> Floats:
    bank = get_bank(estimates)
    columns = [bank.compute_mutual_information(bank.prior[None])[0]]
    entropy = bank.compute_entropies((bank.score_probability @ bank.prior)[None])[0]
    for is_mastered in bank.is_mastered.T:
        joint = np.array([is_mastered, ~is_mastered]) * bank.prior
        rates = joint.sum(axis=1)
        conditional = joint @ bank.score_probability.T / np.maximum(rates, TINY)[:, None]
        columns.append(np.maximum(entropy - rates @ bank.compute_entropies(conditional), 0))
    return np.column_stack(columns)


def _compute_cdi(estimates: Estimates) -> Floats:
    """Compute Henson and Douglas's (2005) index: the mean KL divergence over ordered pairs of profiles."""
    profiles, probability = estimates.model.spec.space.profiles, compute_profile_probability(estimates)
    codes, neighbors = encode_profiles(profiles), find_neighbors(profiles)
    n_codes = 2 ** profiles.shape[1]
    distance = np.bitwise_count(np.arange(n_codes))
    spectrum = _transform_hadamard((distance > 0) / np.maximum(distance, 1))

    def sum_over_pairs(values: Floats) -> Floats:
        """Sum over the other profiles with weights 1 / Hamming distance, which is an XOR convolution."""
        padded = np.zeros((len(values), n_codes))
        padded[:, codes] = values
        return np.asarray(_transform_hadamard(_transform_hadamard(padded) * spectrum)[:, codes] / n_codes)

    weights, terms = sum_over_pairs(np.ones((1, len(codes))))[0], []
    for block in np.array_split(probability, -(-len(probability) * n_codes // _BLOCK_ENTRIES)):
        logarithm = np.log(np.maximum(block, TINY))
        columns = [(block * (weights * logarithm - sum_over_pairs(logarithm))).sum(axis=1) / weights.sum()]
        for neighbor in neighbors.T:
            rows = np.flatnonzero(neighbor >= 0)
            columns.append(
                (block[:, rows] * (logarithm[:, rows] - logarithm[:, neighbor[rows]])).mean(axis=1)
            )
        terms.append(np.column_stack(columns))
    return np.maximum(np.add.reduceat(np.vstack(terms), compute_score_offsets(estimates.model.q)), 0)


def _transform_hadamard(values: Floats) -> Floats:
    """Apply the Walsh-Hadamard transform to the last axis, as a Kronecker product of two small matrices."""
    n_rows = 2 ** (values.shape[-1].bit_length() // 2)
    left, right = (linalg.hadamard(size, np.float64) for size in (n_rows, values.shape[-1] // n_rows))
    return np.asarray(left @ values.reshape(-1, len(left), len(right)) @ right).reshape(values.shape)


def _resolve_mastery(estimates: Estimates, mastery: Any) -> Floats:
    """Return the (K,) degrees of mastery. An attribute that is not given is at the population's mean."""
    model = estimates.model
    if model.spec.space.is_discrete:
        raise InputError(
            "Fisher information requires partial mastery, and this model's attributes are binary. Use "
            "information('mutual') or information('cdi'), or fit CAPDINA."
        )
    means = get_bank(estimates).prior @ get_bank(estimates).attributes
    if mastery is None:
        return means
    if isinstance(mastery, dict | pd.Series) and not isinstance(getattr(mastery, "index", 0), pd.RangeIndex):
        mastery = dict(zip(model.q.attributes, means, strict=True)) | dict(mastery)
    degrees = broadcast_by_label("mastery", mastery, model.q.attributes)
    if len(invalid := degrees[(degrees < 0) | (degrees > 1)]):
        raise InputError(f"mastery contains {invalid[0]:g}, but a degree of mastery must be from 0 to 1.")
    return degrees


def _compute_weighted_gradients(estimates: Estimates, mastery: Floats) -> Floats:
    """Compute the (N, S, K) vectors whose outer products are the steps' information at (N, K) ``mastery``.

    Each is sqrt(P(reaching the step) / (p (1 - p))) times the gradient of p. Since p is linear in each
    degree, a derivative is the difference between the degrees 1 and 0.
    """
    model, probability = estimates.model, estimates.point_estimate["probability"]
    n_points, n_attributes = mastery.shape

    def evaluate_endpoint(degree: float) -> Floats:
        points = np.where(np.eye(n_attributes), degree, mastery[:, None]).reshape(-1, n_attributes)
        success = model.measurement.compute_person_probability(probability, points)
        return success.reshape(n_points, n_attributes, -1).mT

    success = model.measurement.compute_person_probability(probability, mastery)
    success = success.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    weights = compute_reach_probability(model.q, success.T).T / (success * (1 - success))
    return np.asarray(np.sqrt(weights)[..., None] * (evaluate_endpoint(1) - evaluate_endpoint(0)))
