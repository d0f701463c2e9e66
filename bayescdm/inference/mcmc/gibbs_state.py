"""The read-only inputs of the Gibbs sampler, and a chain's initial state."""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.gibbs.profiles import MAX_ENUMERATED_PROFILES
from bayescdm.kernels.gibbs.rule_proposals import RuleCandidates, tabulate_rule_candidates
from bayescdm.kernels.gibbs.state import (
    Assignment,
    CrpTables,
    GibbsContext,
    GibbsData,
    GibbsState,
    Hyperparameters,
    InterceptPrior,
)
from bayescdm.kernels.likelihood.patterns import Responses, merge_responses
from bayescdm.kernels.steps.layout import StepKind, StepLayout, StepValues
from bayescdm.kernels.tolerances import MIN_PRODUCT
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.model import Model
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES

_MAX_RESPONSIBILITIES = 2**24  # persons times profiles


class GibbsInputs(NamedTuple):
    """What all chains share. Persons are ordered by subgroup, and then by pattern to read it sequentially."""

    data: GibbsData
    subgroup_data: list[GibbsData]
    candidates: RuleCandidates
    structures: Sequence[DirichletStructure]  # by subgroup
    intercept_precision: Floats  # (G K, G K)
    person_order: Ints

    @classmethod
    def from_subgroups(
        cls, model: Model, structures: Sequence[DirichletStructure], subgroup: Ints, intercept_cov: Floats
    ) -> Self:
        """Create the inputs, given each person's ``subgroup``."""
        measurement = model.measurement
        layouts = [measurement.candidate_layouts[rule] for _, rule in measurement.candidates]
        candidates = tabulate_rule_candidates(
            layouts, [step for step, _ in measurement.candidates], measurement.layout
        )
        encoded = _merge_patterns(model, slice(None)) if model.prior_index.any() else model.encoded
        order = np.lexsort([encoded.pattern_index, subgroup])
        data = _create_data(model, encoded._replace(pattern_index=encoded.pattern_index[order]))
        parts = np.split(order, np.bincount(subgroup).cumsum()[:-1])
        subgroup_data = (
            [_create_data(model, _merge_patterns(model, part)) for part in parts] if parts[1:] else [data]
        )
        return cls(data, subgroup_data, candidates, structures, np.linalg.inv(intercept_cov), order)


def _merge_patterns(model: Model, persons: Ints | slice) -> Responses:
    scores = model.data.scores[persons]
    return merge_responses(model.q.compute_outcomes(scores), np.zeros(len(scores), np.int64))


def _create_data(model: Model, encoded: Responses) -> GibbsData:
    required = model.q.required
    attribute, step = np.nonzero(required.T)
    return GibbsData(
        patterns=encoded.patterns,
        outcomes=_create_indicators(encoded.outcomes),
        pattern_index=encoded.pattern_index,
        latent_group_index=model.measurement.latent_groups.index_by_profile,
        usage_offsets=np.searchsorted(attribute, np.arange(required.shape[1] + 1)),
        usages=np.column_stack([step, required.cumsum(axis=1)[step, attribute] - 1]),
    )


def _create_indicators(outcomes: Ints) -> Ints:
    """Convert (P, S) outcomes to the format of ``GibbsData.outcomes``."""
    n_patterns, n_steps = outcomes.shape
    indicators = np.zeros((n_patterns, 8 * math.ceil(n_steps / 4)), np.uint8)
    for outcome in range(2):
        indicators[:, outcome : 2 * n_steps : 2] = outcomes == outcome
    return indicators


def _draw_initial_steps(groups: LatentGroups, layout: StepLayout, rng: np.random.Generator) -> StepValues:
    """Draw monotone step values that are overdispersed relative to any posterior."""
    step_index, n_steps = groups.step_index, len(layout.kind)
    features = np.where(
        layout.kind[step_index, None] == StepKind.LINEAR, layout.features, groups.attribute_matrix
    )
    effect, effect_weights = groups.normalize_effects(
        features, rng.gamma(2, size=(n_steps, features.shape[1]))
    )
    guess, slip = rng.uniform(0.05, 0.4, size=(2, n_steps))[:, step_index]
    lower = np.append(effect, 0)[layout.predecessors].max(axis=1)
    logit, index = (
        np.zeros(len(effect)),
        (layout.kind[step_index] == StepKind.MONOTONE) & groups.is_intermediate,
    )
    logit[index] = np.log((effect - lower)[index] / (1 - effect)[index])
    return StepValues(guess + effect * (1 - slip - guess), effect, effect_weights, logit)


def has_responsibilities(model: Model) -> bool:
    """Return whether rules are updated with the profiles summed out, for which rows must be independent."""
    n_profiles = model.spec.space.n_profiles
    is_small = (
        n_profiles <= MAX_ENUMERATED_PROFILES and model.data.n_rows * n_profiles <= _MAX_RESPONSIBILITIES
    )
    return is_small and bool(model.measurement.candidates) and not model.data.occasions


class ChainState:
    """The arrays of one chain, and the contexts through which moves see them.

    Attributes
    ----------
    current
        One record of all that a draw stores. The contexts' arrays are views of its fields.
    contexts
        Each subgroup's, and last the whole sample's. For one population those are the same.
    """

    def __init__(
        self,
        model: Model,
        inputs: GibbsInputs,
        rng: np.random.Generator,
        extra_shapes: dict[str, tuple[int, ...]],
        has_exposure: bool = False,
    ) -> None:
        measurement, first = model.measurement, inputs.structures[0]
        (n_profiles, n_attributes), n_subgroups = first.space.profiles.shape, len(inputs.structures)
        choices = rng.integers(list(map(len, measurement.rule_options)))
        # The kernel rewrites the layout as the rules change, so each chain builds its own.
        layout = measurement.build_layout(
            [rules[choice] for rules, choice in zip(measurement.rule_options, choices, strict=True)]
        )
        shapes = {
            "probability": (len(measurement.latent_groups),),
            "proportions": (n_subgroups, min(n_profiles, MAX_STORED_PROFILES)),
            **dict.fromkeys(("base_rate", "intercept"), (n_subgroups, n_attributes)),
            **dict.fromkeys(("slope", "log_concentration"), (n_subgroups,)),
            **extra_shapes,
        }
        fields = [(name, np.float64, shape) for name, shape in shapes.items()]
        self.current: NDArray[Any] = np.zeros((), [*fields, ("rule_index", np.int64, (len(choices),))])
        current = self.current

        profile_index = rng.integers(n_profiles, size=model.data.n_rows)
        current["rule_index"] = inputs.candidates.offsets[:-1] + choices
        current["intercept"] = rng.normal(size=(n_subgroups, n_attributes)) * first.has_intercepts
        current["slope"] = rng.uniform(0.5, 2.5, n_subgroups) * first.has_ability
        current["log_concentration"] = [math.log(structure.concentration) for structure in inputs.structures]
        steps = _draw_initial_steps(measurement.latent_groups, layout, rng)
        current["probability"] = steps.probability

        offsets = np.cumsum([0, *(len(data.pattern_index) for data in inputs.subgroup_data)]).tolist()
        persons = list(starmap(slice, pairwise(offsets)))
        self.profile_counts = np.array(
            [np.bincount(profile_index[part], minlength=n_profiles) for part in persons], float
        )
        self.alpha = np.array(
            list(map(_compute_alpha, inputs.structures, current["intercept"], current["slope"]))
        )
        self.exposure = np.zeros((n_subgroups, n_profiles * has_exposure))
        shared = {
            "steps": steps._replace(probability=current["probability"]),
            "rule_index": current["rule_index"],
            "n_sweeps": np.zeros(1, np.int64),
            "stored_profiles": np.arange(n_profiles),
            "counts": np.zeros((len(steps.probability), 2)),
            "proposal": StepValues.allocate(layout),
            "responsibilities": np.zeros((n_profiles * has_responsibilities(model), len(profile_index))),
        }
        self.contexts = []
        for index, (data, part) in enumerate(zip(inputs.subgroup_data, persons, strict=True)):
            entry = slice(index, index + 1)
            state = GibbsState(
                assignment=Assignment(profile_index[part], self.profile_counts[index]),
                hyperparameters=Hyperparameters(
                    current["intercept"][index], current["slope"][entry], current["log_concentration"][entry]
                ),
                intercept_prior=_condition_intercepts(
                    inputs.intercept_precision, current["intercept"], index
                ),
                first_person=part.start,
                alpha=self.alpha[index],
                exposure=self.exposure[index],
                proportions=current["proportions"][index],
                base_rate=current["base_rate"][index],
                remainder=np.zeros(1),
                remainder_mastered=np.zeros(n_attributes),
                tables=_allocate_tables(data),
                **shared,  # type: ignore[arg-type]
            )
            self.contexts.append(
                GibbsContext(data, layout, inputs.structures[index].population, inputs.candidates, state)
            )
        # The moves of the whole sample read only the size of ``profile_counts``.
        state = self.contexts[0].state._replace(assignment=Assignment(profile_index, self.profile_counts[0]))
        self.contexts.append(self.contexts[0]._replace(data=inputs.data, state=state))

    def set_stored_profiles(self, profiles: Ints) -> None:
        """Restrict the proportions that are stored."""
        self.contexts = [
            context._replace(state=context.state._replace(stored_profiles=profiles))
            for context in self.contexts
        ]


def _compute_alpha(structure: DirichletStructure, intercept: Floats, slope: Floats) -> Floats:
    n_profiles = structure.space.n_profiles
    means = (
        structure.compute_mean({"intercept": intercept, "slope": slope})
        if structure.has_intercepts
        else np.full(n_profiles, 1 / n_profiles)
    )
    return np.asarray(
        np.maximum(means * (structure.concentration if structure.has_dirichlet else 1), MIN_PRODUCT)
    )


def _condition_intercepts(precision: Floats, intercepts: Floats, subgroup: int) -> InterceptPrior:
    rows = slice(subgroup * intercepts.shape[1], (subgroup + 1) * intercepts.shape[1])
    cross_precision = precision[rows].copy()
    cross_precision[:, rows] = 0
    return InterceptPrior(precision[rows, rows].copy(), cross_precision, intercepts.reshape(-1))


def _allocate_tables(data: GibbsData) -> CrpTables:
    table_index, profile, ability_node, row_table = np.zeros((4, len(data.pattern_index)), np.int64)
    n_tables, n_rows = np.zeros((2, 1), np.int64)
    row_outcomes = np.zeros((len(data.pattern_index), data.outcomes.shape[1]), np.uint8)
    return CrpTables(table_index, profile, ability_node, n_tables, row_outcomes, row_table, n_rows)
