"""Responses drawn from a model with known parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.levels import Levels
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.model_spec import ModelSpec
from bayescdm.spec.parameters import Values
from bayescdm.spec.rules import RULES
from bayescdm.validation import broadcast_by_label

_BLOCK_SIZE = 50_000  # persons
_UNSET = -1.0  # marks a latent group whose probability is not overridden


@dataclass(frozen=True, eq=False)
class Truth:
    """The parameters and attributes from which data were simulated.

    Attributes
    ----------
    mastery : DataFrame
        A row per person and a column per attribute: 0 or 1, or a degree of mastery. An ordinal attribute
        has a column for each level above 0, such as ``"slope>=2"``.
    rules, guess, slip : Series
        By step.
    probability : Series
        By group.
    values : dict of str to array
        Every parameter, under the names and in the order of ``fit.idata.posterior``.

    Examples
    --------
    >>> import bayescdm as cdm
    >>> data, truth = cdm.simulate([[1, 0], [0, 1]], n_persons=5, slip=0.2, random_seed=1)
    >>> truth.slip.round(1).tolist()
    [0.2, 0.2]
    """

    mastery: pd.DataFrame
    rules: pd.Series
    guess: pd.Series
    slip: pd.Series
    probability: pd.Series
    values: Values

    @property
    def profiles(self) -> pd.Series:
        """Each person's profile, such as ``"101"``. Degrees of mastery are thresholded at one half."""
        labels = Levels.from_indicators(self.mastery.columns).label_profiles(self.mastery.to_numpy() > 0.5)
        return pd.Series(labels, self.mastery.index, name="profile")

    @property
    def levels(self) -> pd.DataFrame:
        """The digits of `profiles`, with a column per attribute."""
        levels = Levels.from_indicators(self.mastery.columns)
        return pd.DataFrame(levels.compute_levels(self.mastery > 0.5), self.mastery.index, list(levels.names))

    def _repr_html_(self) -> str:
        means = self.mastery.mean().to_frame("mean mastery").T.round(2).to_html(border=0)
        steps = pd.DataFrame({"rule": self.rules, "guess": self.guess, "slip": self.slip}).round(2)
        title = f"<b>The truth behind {len(self.mastery):,} simulated persons</b>"
        tables = means + steps.to_html(border=0, max_rows=10)
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{tables}</div>'  # or notebooks typeset $x$


def draw_scores(q: QMatrix, success_probability: Floats, rng: np.random.Generator) -> Ints:
    """Draw (N, J) scores from each person's (N, S) success probabilities."""
    is_passed = rng.random(success_probability.shape) < success_probability
    scores = is_passed.take(np.flatnonzero(q.step_number == 1), axis=1).view(np.int8)
    for step in np.flatnonzero(q.step_number > 1):
        is_passed[:, step] &= is_passed[:, step - 1]
        scores[:, q.step_item[step]] += is_passed[:, step]
    return scores


def draw_responses(spec: ModelSpec, values: Values, attributes: Any, rng: np.random.Generator) -> Ints:
    """Draw the (N, J) scores of persons with these (N, K) ``attributes``."""
    measurement, blocks = (
        spec.measurement,
        np.split(attributes, range(_BLOCK_SIZE, len(attributes), _BLOCK_SIZE)),
    )
    probabilities = (measurement.compute_person_probability(values["probability"], x) for x in blocks)
    return np.concatenate([draw_scores(measurement.latent_groups.q, p, rng) for p in probabilities])


def simulate_assessment(
    spec: ModelSpec, values: Values, persons: int | Assessment, rng: np.random.Generator
) -> tuple[Assessment, Truth]:
    """Simulate a number of ``persons``, or those of an assessment, and label the true values."""
    spec.require_builtin_priors("A simulation study", "Use a fit from sample() or find_mode().")
    q = spec.measurement.latent_groups.q
    if not isinstance(persons, Assessment):
        if spec.structural.get_predictors().columns or "occasion" in spec.structural.coords:
            raise InputError("A simulation study requires a fit without occasions and person columns.")
        ids: pd.Index = pd.RangeIndex(1, persons + 1, name="person")
        persons = Assessment.from_scores(np.full((persons, len(q.items)), -1, np.int8), q, ids)
    ids, prior_index = persons.persons, spec.structural.compute_prior_index(persons)
    attributes = spec.structural.draw_row_attributes(values, prior_index, np.arange(len(ids)), rng)
    scores = draw_responses(spec, values, attributes, rng)
    coords, values = spec.measurement.coords, spec.add_derived_values(values)
    return Assessment.from_scores(
        scores, q, ids, person_data=persons.person_data, occasions=persons.occasions
    ), Truth(
        mastery=pd.DataFrame(attributes.astype(np.result_type(attributes, int)), ids, spec.space.attributes),
        rules=pd.Series(spec.measurement.rules, coords["step"], name="rule"),
        guess=pd.Series(values["guess"], coords["step"], name="guess"),
        slip=pd.Series(values["slip"], coords["step"], name="slip"),
        probability=pd.Series(values["probability"], coords["group"], name="probability"),
        values=values,
    )


def create_true_probability(
    measurement: MeasurementModel, guess: Any, slip: Any, overrides: Any, rng: np.random.Generator
) -> Floats:
    """Create (G,) success probabilities: equal effects under additive rules, random ones under ``gdina``."""
    coords = measurement.coords
    lower = broadcast_by_label("guess", guess, coords["step"])
    upper = 1 - broadcast_by_label("slip", slip, coords["step"])
    if invalid_steps := np.flatnonzero((lower < 0) | (upper > 1) | (lower > upper)).tolist():
        step = invalid_steps[0]
        raise InputError(
            f"Step {coords['step'][step]!r} has guess {lower[step]:g} and slip {1 - upper[step]:g}. "
            "Both must be at least 0, and their sum at most 1."
        )
    probability = np.empty(len(measurement.latent_groups))
    for step, (rows, profiles) in enumerate(measurement.latent_groups):
        rule = RULES[measurement.rules[step]]
        if rule.features is None:
            order = np.argsort(profiles.sum(axis=1) + rng.random(len(profiles)))
            effect = np.concatenate([[0], np.sort(rng.random(len(profiles) - 2)), [1]])[np.argsort(order)]
        else:
            effect = rule.features(profiles).mean(axis=1)
        endpoints = np.clip([lower[step], upper[step]], PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON)
        probability[rows] = rule.link.interpolate(endpoints, effect)
    if overrides is None:
        return probability
    overrides = broadcast_by_label("probability", overrides, coords["group"], _UNSET)
    if ((overrides > 1) | ((overrides < 0) & (overrides != _UNSET))).any():
        raise InputError("probability contains a value outside 0 to 1.")
    return np.where(overrides == _UNSET, probability, overrides)
