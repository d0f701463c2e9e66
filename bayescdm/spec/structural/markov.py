"""Binary attributes whose profiles form a Markov chain over the occasions.

At the first occasion P(b) is proportional to ``initial_weights[b] * exp(b @ eta)``. Afterwards P(b | a) is
proportional to that exponential times

    "attribute":  transition_weights[b] * exp(sum_k persistence[k] * a[k] * b[k])
    "saturated":  transition_weights[a, b]

Each transition has its own parameters, and each occasion its own eta = terms @ coefficient.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import MAX_CHAIN_ATTRIBUTES, MAX_SATURATED_ATTRIBUTES, require_at_most
from bayescdm.errors import InputError, Option
from bayescdm.kernels.likelihood.patterns import encode_patterns
from bayescdm.kernels.markov.filtering import Paths
from bayescdm.kernels.markov.operators import Transitions
from bayescdm.kernels.markov.summaries import add_summaries, draw_paths
from bayescdm.kernels.simd.float64 import SIMD_WIDTH
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.parameters import UNBOUNDED, ParameterSpec, Tensor, Values, monitor_common
from bayescdm.spec.space import decode_profiles, encode_profiles
from bayescdm.spec.structural import markov_prior
from bayescdm.spec.structural.base import StructuralModel
from bayescdm.spec.structural.dirichlet import DirichletStructure
from bayescdm.spec.structural.discrete import MAX_MONITORED_PROFILES, DiscreteStructure
from bayescdm.spec.structural.longitudinal import LongitudinalStructure
from bayescdm.spec.structural.markov_prior import PERSISTENCE_MEAN, PERSISTENCE_SD, WeightPrior
from bayescdm.validation import broadcast_by_label, reject_options

_TRUE_LEARNING = 0.3  # the default of `simulate`
_RATE_EPSILON = 1e-9  # keeps a true rate's log odds finite


def _monitor_possible(mean: Floats) -> Bools:
    return mean > 0


@dataclass(frozen=True, eq=False)
class _PooledOccasions(DirichletStructure):
    """A random person at a random occasion."""

    @override
    def compute_class_priors(self, values: Values) -> Floats:
        return np.asarray(values["proportions"].mean(axis=0, keepdims=True))


@dataclass(frozen=True, eq=False, kw_only=True)
class MarkovStructure(LongitudinalStructure, DiscreteStructure):
    """``name`` is the kind of transitions."""

    replaceable_variables = ()

    def __post_init__(self) -> None:
        size = len(self.space.attributes)
        require_at_most(size, MAX_CHAIN_ATTRIBUTES, "attributes for a model with occasions", "Use fewer.")
        if self.is_saturated:
            remedy = ("Use ", Option("transitions", "attribute"), ".")
            require_at_most(size, MAX_SATURATED_ATTRIBUTES, "attributes for saturated transitions", *remedy)

    @property
    def is_saturated(self) -> bool:
        """Whether each previous profile has its own row of weights."""
        return self.name == "saturated"

    @property
    def has_persistence(self) -> bool:
        """Whether ``persistence`` is a parameter."""
        return self.has_forgetting and not self.is_saturated

    @property
    @override
    def rate_parameters(self) -> tuple[ParameterSpec, ...]:
        changes = ("learning", "forgetting")[: 1 + self.has_forgetting]
        return (
            ParameterSpec("base_rate", ("occasion", "attribute"), is_derived=True),
            *(ParameterSpec(name, ("transition", "attribute"), is_derived=True) for name in changes),
        )

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        monitor = monitor_common if self.space.n_profiles > MAX_MONITORED_PROFILES else _monitor_possible
        rows = ("previous_profile",) * self.is_saturated
        return (
            ParameterSpec("proportions", ("occasion", "profile"), monitor=monitor, is_derived=True),
            *self.rate_parameters,
            ParameterSpec("initial_weights", ("profile",), monitor=monitor),
            ParameterSpec("transition_weights", ("transition", *rows, "profile"), monitor=monitor),
            *[ParameterSpec("persistence", ("transition", "attribute"), UNBOUNDED)] * self.has_persistence,
            *self.effect_parameters,
        )

    @property
    @override
    def coords(self) -> dict[str, list[str]]:
        dims = ["profile", "previous_profile"][: 1 + self.is_saturated]
        return super().coords | dict.fromkeys(dims, self.space.profile_labels)

    @cached_property
    def codes(self) -> Ints:
        """(C,): each profile's index in the kernels' vectors."""
        return encode_profiles(self.space.profiles)

    @cached_property
    def indicators(self) -> Floats:
        """(W, K): the attributes of each entry of those vectors."""
        size = len(self.space.attributes)
        return 1.0 * decode_profiles(np.arange(max(1 << size, SIMD_WIDTH)), size)

    @cached_property
    def weight_priors(self) -> tuple[WeightPrior, WeightPrior]:
        """The priors of the initial weights, and of each transition's."""
        profiles, sd = self.space.profiles, self.priors.intercept_sd
        initial = markov_prior.create_profile_prior(profiles, sd)
        if not self.is_saturated:
            return initial, initial
        return initial, markov_prior.create_matrix_prior(profiles, sd, self.has_forgetting)

    def expand_weights(self, initial: Floats, later: Floats) -> Floats:
        """Arrange (..., C) and (..., T - 1, A, C) arrays as ``Transitions.weights``, with zeros elsewhere."""
        width = len(self.indicators)
        weights = np.zeros((*later.shape[:-3], len(self.occasions.labels), width**self.is_saturated, width))
        weights[..., 0, 0, self.codes] = initial
        weights[..., 1:, self._row_codes[:, None], self.codes] = later
        return weights

    @property
    def _row_codes(self) -> Ints:
        return self.codes if self.is_saturated else self.codes[:1]

    @cached_property
    def is_possible(self) -> Bools:
        """Which entries of ``Transitions.weights`` are positive."""
        return self.expand_weights(np.ones(len(self.codes)), 1.0 * self.weight_priors[1].is_possible) > 0

    def create_transitions(self, values: Values) -> Transitions:
        """Convert values with any leading axes for the kernels."""
        initial = values["initial_weights"] if self.is_conditional else values["proportions"][..., 0, :]
        later = values["transition_weights"]
        weights = self.expand_weights(initial, later if self.is_saturated else later[..., None, :])
        shape, size = weights.shape[:-2], len(self.space.attributes)
        loss_odds = np.full((*shape, size), float(self.has_forgetting))
        if self.has_persistence:
            loss_odds[..., 1:, :] = np.exp(-values["persistence"])
        has_terms = self.is_conditional and "coefficient" in values
        coefficient = np.array(values["coefficient"], order="C") if has_terms else np.zeros((*shape, 0, size))
        return Transitions(weights, loss_odds, coefficient)

    def name_parameters(self, transitions: Transitions) -> dict[str, Floats]:
        """Invert `create_transitions`."""
        weights, loss_odds, coefficient = transitions
        weights = weights / np.maximum(weights.sum(axis=-1, keepdims=True), TINY)
        later = weights[..., 1:, self._row_codes[:, None], self.codes]
        values = {
            "initial_weights": weights[..., 0, 0, self.codes],
            "transition_weights": later if self.is_saturated else later[..., 0, :],
        }
        if self.has_persistence:
            values["persistence"] = -np.log(np.maximum(loss_odds[..., 1:, :], TINY))
        return values | ({"coefficient": coefficient} if coefficient.size else {})

    def _create_empty_paths(self, terms: Floats, term_index: Ints) -> Paths:
        """Create the paths of persons without responses, whose posterior is the prior."""
        return Paths(
            encode_patterns(np.full((1, 1), -1)),
            np.full((len(term_index), terms.shape[1]), -1),
            terms,
            term_index,
            np.argsort(term_index, kind="stable"),
            np.zeros((len(self.indicators), 1), np.int32),
        )

    @override
    def summarize_histories(self, values: Values, terms: Floats, counts: Floats) -> dict[str, Floats]:
        draws, paths = self.create_transitions(values), self._create_empty_paths(terms, np.arange(len(terms)))
        (n_draws, n_occasions, size), shares = draws.loss_odds.shape, counts / counts.sum()
        proportions = np.zeros((n_draws, 1, n_occasions, len(self.indicators)))
        retention = np.zeros((n_draws, 1, size * self.has_forgetting, n_occasions))
        is_reference = np.ones(paths.pattern_index.shape, bool)
        add_summaries(paths, np.zeros((n_draws, 1)), draws, shares, is_reference, proportions, retention)
        rates = proportions[:, 0] @ self.indicators
        earlier, later = rates[:, :-1], rates[:, 1:]
        retained = retention[:, 0].mT[:, 1:] if self.has_forgetting else earlier
        changes = {
            "learning": (later - retained) / np.maximum(1 - earlier, TINY),
            "forgetting": 1 - retained / np.maximum(earlier, TINY),
        }
        return {"proportions": proportions[:, 0][..., self.codes], "base_rate": rates} | {
            rate.name: changes[rate.name].clip(0, 1) for rate in self.rate_parameters[1:]
        }

    @override
    def marginalize(self) -> StructuralModel:
        return _PooledOccasions("saturated", self.space, self.priors, self.n_persons, has_dirichlet=True)

    @override
    def draw_histories(self, values: Values, rng: np.random.Generator) -> Bools:
        paths = self._create_empty_paths(*self.require_persons()[1:])
        return self.indicators[draw_paths(paths, np.zeros(1), self.create_transitions(values), rng)] > 0

    @override
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        n_occasions, size = len(self.occasions.labels), len(self.space.attributes)
        initial, *later = (
            self.weight_priors[t > 0].compute_weights(
                self.weight_priors[t > 0].mean + factor @ rng.standard_normal(len(factor))
            )
            for t, factor in enumerate(self._prior_factors[:1] + self._prior_factors[1:] * (n_occasions - 1))
        )
        transitions = Transitions(
            self.expand_weights(initial[0], np.array(later)),
            np.exp(-rng.normal(PERSISTENCE_MEAN, PERSISTENCE_SD, (n_occasions, size))),
            rng.normal(0, self.priors.coefficient_sd, (n_occasions, len(self.covariates.terms), size)),
        )
        return self.name_parameters(transitions)

    @cached_property
    def _prior_factors(self) -> list[Floats]:
        return [np.linalg.cholesky(prior.cov) for prior in self.weight_priors]

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        (initial, later), weights = self.weight_priors, values["transition_weights"]
        by_transition = later.compute_log_density(weights.reshape(-1, *later.is_possible.shape))
        log_priors = {
            "initial_weights": initial.compute_log_density(values["initial_weights"][:, None]),
            "transition_weights": by_transition.reshape(len(weights), -1).sum(axis=1),
        }
        normals = {
            "persistence": (PERSISTENCE_MEAN, PERSISTENCE_SD),
            "coefficient": (0, self.priors.coefficient_sd),
        }
        return log_priors | {
            name: -(((values[name] - mean) / sd) ** 2).reshape(len(weights), -1).sum(axis=1) / 2
            for name, (mean, sd) in normals.items()
            if name in values
        }

    @override
    def create_true_values(self, options: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        """Attributes change independently. Covariates act on the transitions, not on the start."""
        reject_options(options, ["proportions", "learning", "forgetting", "coefficients"], "occasions")
        attributes, n_occasions = self.space.attributes, len(self.occasions.labels)
        first = {name: options[name] for name in options.keys() & {"proportions"}}
        initial = DirichletStructure.create_true_values(self.marginalize(), first, rng)["proportions"]  # type: ignore[arg-type]
        log_odds = {}
        for name, default in {"learning": _TRUE_LEARNING, "forgetting": 0}.items():
            rates = broadcast_by_label(name, options.get(name, default), attributes)
            if rates.min() < 0 or rates.max() > 1:
                raise InputError(f"{name} is {options[name]!r}, but must be from 0 to 1.")
            log_odds[name] = special.logit(rates.clip(_RATE_EPSILON, 1 - _RATE_EPSILON))
        coefficient = self.create_true_coefficients(options)
        later = np.tile(np.exp(self.space.profiles @ log_odds["learning"]), (n_occasions - 1, 1, 1))
        loss_odds = np.tile(np.exp(log_odds["learning"] + log_odds["forgetting"]), (n_occasions, 1))
        return self.name_parameters(Transitions(self.expand_weights(initial, later), loss_odds, coefficient))

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        import pymc as pm

        from bayescdm.distributions.markov import add_weights, build_factors

        dims, profiles = (
            {parameter.name: parameter.dims for parameter in self.parameters},
            self.space.profiles,
        )
        initial, later = (
            add_weights(name, prior.is_free, prior.mean, prior.cov, dims[name])
            for name, prior in zip(("initial_weights", "transition_weights"), self.weight_priors, strict=True)
        )
        is_lost = profiles[:, None] & ~profiles
        eta: Any = np.zeros((len(self.occasions.labels), data.n_persons, profiles.shape[1]))
        losses: Any = 1.0 * (self.has_forgetting | ~is_lost.any(axis=2))
        if self.has_persistence:
            persistence = pm.Normal("persistence", PERSISTENCE_MEAN, PERSISTENCE_SD, dims=dims["persistence"])
            losses = pm.math.exp(-(persistence[:, None, None] * is_lost).sum(axis=3))
        if self.covariates.terms:
            _, terms, term_index = self.require_persons()
            coefficient = pm.Normal("coefficient", 0, self.priors.coefficient_sd, dims=dims["coefficient"])
            eta = (terms[term_index].swapaxes(0, 1)[..., None] * coefficient[:, None]).sum(axis=2)
        return build_factors(
            initial, (later if self.is_saturated else later[:, None]) * losses, eta, profiles
        )

    @override
    def format_priors(self) -> list[str]:
        lines = [
            "log initial_weights and log transition_weights ~ log-linear normal, with main effects of "
            f"Normal(0, {self.priors.intercept_sd:g}) and smaller interactions",
            f"persistence ~ Normal({PERSISTENCE_MEAN:g}, {PERSISTENCE_SD:g}), as a log odds ratio"
            if self.has_forgetting
            else "no attribute is lost",
        ]
        if self.covariates.terms:
            lines.append(
                f"coefficient ~ Normal(0, {self.priors.coefficient_sd:g}), on the log odds of mastery"
            )
        return lines
