"""The measurement model: a rule for each step, and the prior of the success probabilities."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.errors import InputError
from bayescdm.kernels.likelihood.patterns import find_distinct_rows
from bayescdm.kernels.steps.layout import StepKind, StepLayout, StepValues, copy_step_layout
from bayescdm.kernels.steps.prior import draw_probabilities
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.spec.measurement.anchors import Anchors
from bayescdm.spec.parameters import Factories, ParameterSpec, Tensor, Values, monitor_common
from bayescdm.spec.priors import UNIFORM, Priors, resolve_prior_shapes
from bayescdm.spec.rules import AUTO, RULES, SATURATED, RuleOptions
from bayescdm.spec.structural.base import N_PRIOR_DRAWS, LatentSupport

_N_PRIOR_BATCHES = 20  # bounds the memory of the draws


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasurementModel(ABC):
    """The sequential G-DINA family. A subclass maps attribute values to success probabilities."""

    replaceable_variables: ClassVar[tuple[str, ...]] = ("slip", "guess")  # by a user's function, in PyMC

    latent_groups: LatentGroups
    rule_options: RuleOptions
    priors: Priors
    monotone: bool
    anchors: Anchors | None = None
    prior_shapes: Floats = field(init=False)

    def __post_init__(self) -> None:
        # Not cached lazily, so that a prior for an unknown item is refused when the model is created.
        shapes = resolve_prior_shapes(self.priors, self.latent_groups.q)
        if self.anchors:  # the earlier estimates already contain a prior
            shapes[self.anchors.step_mask] = UNIFORM
        object.__setattr__(self, "prior_shapes", shapes)

    @cached_property
    def rules(self) -> tuple[str, ...]:
        """Each step's rule. A step that averages over rules has the saturated one, which nests them all."""
        return tuple(SATURATED.name if others else rule for rule, *others in self.rule_options)

    @property
    def rule_labels(self) -> tuple[str, ...]:
        """Each step's rule, or ``"auto"`` if it averages over rules."""
        return tuple(AUTO if others else rule for rule, *others in self.rule_options)

    @cached_property
    def candidates(self) -> list[tuple[int, str]]:
        """The (step, rule) pairs of the steps that average over rules."""
        return [(step, rule) for step, rules in enumerate(self.rule_options) if rules[1:] for rule in rules]

    @property
    def parameters(self) -> tuple[ParameterSpec, ...]:
        """The parameters. ``rule`` is 1 for the candidate that a step is using."""
        return (
            ParameterSpec("guess", ("step",), is_derived=True),
            ParameterSpec("slip", ("step",), is_derived=True),
            ParameterSpec("probability", ("group",)),
            *([ParameterSpec("rule", ("candidate",), monitor=monitor_common)] if self.candidates else []),
        )

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels of the parameters' dimensions."""
        steps = list(self.latent_groups.q.step_labels)
        candidates = [f"{steps[step]}|{rule}" for step, rule in self.candidates]
        return {"step": steps, "group": self.latent_groups.labels, "candidate": candidates}

    @cached_property
    def layout(self) -> StepLayout:
        """The kernels' description of the steps."""
        return self.build_layout(self.rules)

    @cached_property
    def candidate_layouts(self) -> dict[str, StepLayout]:
        """For each rule among `candidates`, the layout in which every step has it."""
        return {
            rule: self.build_layout([rule] * len(self.rules))
            for rule in {rule for _, rule in self.candidates}
        }

    def build_layout(self, rules: Sequence[str]) -> StepLayout:
        """Build the kernels' description of the steps under other ``rules``."""
        groups = self.latent_groups
        kind = np.full(len(rules), StepKind.MONOTONE if self.monotone else StepKind.UNCONSTRAINED, np.int64)
        link, n_effects = np.zeros((2, len(rules)), np.int64)
        features = np.zeros(groups.attribute_matrix.shape)
        anchor_counts: Floats = np.zeros((len(groups), 2))
        held_probability: Floats = np.zeros(len(groups))
        if anchors := self.anchors:
            anchor_counts = anchors.expand_groups(anchors.earlier.counts)
            held_probability = anchors.expand_groups(anchors.earlier.held_probability) * anchors.is_held
        saturated = StepLayout(
            groups.offsets,
            kind,
            link,
            n_effects,
            features,
            *groups.covers,
            -np.log(np.maximum(groups.n_missing, 1)),
            self.prior_shapes,
            self.priors.shares,
            anchor_counts,
            held_probability,
        )
        return self.restrict_layout(saturated, dict(enumerate(rules)))

    def restrict_layout(self, saturated: StepLayout, rules: Mapping[int, str]) -> StepLayout:
        """Return a copy of a ``saturated`` layout in which some steps have these ``rules``."""
        layout = copy_step_layout(saturated)
        for step, name in rules.items():
            profiles = self.latent_groups.reduced_profiles[step]
            rule = RULES["dina" if len(profiles) == 2 else name]  # with two latent groups all rules coincide
            if rule.features is not None:
                columns = rule.features(profiles)
                layout.kind[step], layout.link[step] = StepKind.LINEAR, rule.link.code
                layout.n_effects[step] = columns.shape[1]
                layout.features[layout.offsets[step] : layout.offsets[step + 1], : columns.shape[1]] = columns
        return layout

    @property
    def step_parameter_counts(self) -> Ints:
        """(S,): the number of free parameters of each step."""
        n_effects = self.layout.n_effects
        return np.where(n_effects, n_effects + 1, self.latent_groups.sizes)

    @property
    def is_held(self) -> Bools:
        """(S,): whether a mode holds a step at its earlier estimates."""
        return self.layout.held_probability[self.latent_groups.no_mastery_index] > 0

    @property
    def n_parameters(self) -> int:
        """The number of free parameters of a mode."""
        return int(self.step_parameter_counts[~self.is_held].sum())

    @property
    def has_intermediate_probability(self) -> Bools:
        """(G,): whether a latent group's success probability is neither guess nor 1 - slip."""
        groups = self.latent_groups
        return np.asarray(groups.is_intermediate & (self.layout.n_effects[groups.step_index] != 1))

    def find_equivalence_classes(self, steps: Bools | slice = slice(None)) -> tuple[Ints, Ints]:
        """Partition the profiles into classes with equal success probabilities at these ``steps``.

        Returns one representative profile per class, and each profile's class.
        """
        layout, groups = self.layout, self.latent_groups
        feature_code = layout.features @ (1 << np.arange(layout.features.shape[1]))
        code = np.where(layout.n_effects[groups.step_index], feature_code, np.arange(len(groups)))
        return find_distinct_rows(code.astype(np.int32)[groups.index_by_profile[:, steps]])

    @cached_property
    def equivalence_classes(self) -> tuple[Ints, Ints]:
        """`find_equivalence_classes` over all steps."""
        return self.find_equivalence_classes()

    def require_fixed_rules(self, purpose: str) -> None:
        """Raise `InputError` if a step averages over rules."""
        if self.candidates:
            raise InputError(
                f"{purpose} requires one rule for each step: only the Gibbs sampler averages over rules. "
                "Name the rules, for example with rules=fit.rules."
            )

    def derive_values(self, values: Values) -> dict[str, Floats]:
        """Compute guess and slip, for values with any leading axes."""
        probability, groups = values["probability"], self.latent_groups
        return {
            "guess": probability[..., groups.no_mastery_index],
            "slip": 1 - probability[..., groups.full_mastery_index],
        }

    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Draw the success probabilities, and any rule indicators, from their prior without the anchors."""
        rules = [str(rng.choice(names)) for names in self.rule_options]
        endpoints = _compute_endpoints(self.prior_shapes, rng.random((2, 1, len(rules))))
        layout = self.build_layout(rules)
        values = {"probability": draw_probabilities(layout, StepValues.allocate(layout), endpoints, rng)[0]}
        if self.candidates:
            values["rule"] = np.array([rules[step] == rule for step, rule in self.candidates], float)
        return values

    def estimate_prior_sds(self, rng: np.random.Generator) -> Floats:
        """Estimate the (G,) prior SDs of the success probabilities, under `rules`."""
        sums, values = np.zeros((2, len(self.latent_groups))), StepValues.allocate(self.layout)
        strata = (np.arange(N_PRIOR_DRAWS)[:, None] + 0.5) / N_PRIOR_DRAWS
        # Steps with one prior share their draws of the endpoints, whose quantile function is slow.
        shapes, shape_index = np.unique(self.prior_shapes, axis=0, return_inverse=True)
        quantiles = np.stack([rng.permutation(strata), strata])
        for batch in np.array_split(quantiles, _N_PRIOR_BATCHES, axis=1):
            endpoints = _compute_endpoints(shapes, batch).take(shape_index, axis=1)
            draws = draw_probabilities(self.layout, values, endpoints, rng)
            sums += draws.sum(axis=0), (draws**2).sum(axis=0)
        return np.asarray(np.sqrt(sums[1] / N_PRIOR_DRAWS - (sums[0] / N_PRIOR_DRAWS) ** 2))

    def add_pymc_variables(self, factories: Factories) -> Tensor:
        """Add the parameters to the current PyMC model, and return the (G,) success probabilities."""
        from bayescdm.distributions.steps import add_probability

        return add_probability(self.layout, self.coords["step"], self.coords["group"], factories)

    @abstractmethod
    def compute_support_probability(self, probability: Floats, support: LatentSupport) -> Floats:
        """Compute the (S, C) success probabilities at the support points, from the (G,) ``probability``."""

    @abstractmethod
    def compute_person_probability(self, probability: Floats, attributes: Any) -> Floats:
        """Compute the (N, S) success probabilities of persons with these (N, K) ``attributes``."""

    @abstractmethod
    def add_pymc_responses(
        self, data: Assessment, prior_index: Ints, probability: Tensor, latent: Tensor
    ) -> None:
        """Add the observed ``responses``. ``latent`` comes from `StructuralModel.add_pymc_variables`."""


def _compute_endpoints(prior_shapes: Floats, quantiles: Floats) -> Floats:
    """Convert (2, D, S) quantiles of the guess and slip priors to (D, S, 2) values of guess and 1 - slip."""
    (guess_a, guess_b), (slip_a, slip_b), _ = prior_shapes.transpose(1, 2, 0)
    upper = 1 - special.betaincinv(slip_a, slip_b, quantiles[1])
    guess = special.betaincinv(guess_a, guess_b, quantiles[0] * special.betainc(guess_a, guess_b, upper))
    return np.dstack([guess, upper])
