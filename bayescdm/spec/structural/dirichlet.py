"""The family of built-in structures for binary attributes: proportions ~ Dirichlet(concentration * mean)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.errors import InputError
from bayescdm.kernels.likelihood.mixture import add_posteriors
from bayescdm.kernels.likelihood.patterns import encode_patterns
from bayescdm.kernels.likelihood.population import (
    Population,
    compute_mastery_given_ability,
    compute_mean_proportions,
)
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.parameters import POSITIVE, UNBOUNDED, ParameterSpec, Tensor, Values
from bayescdm.spec.space import find_neighbors
from bayescdm.spec.structural.base import N_PRIOR_DRAWS
from bayescdm.spec.structural.discrete import DiscreteStructure, fill_unstored_proportions
from bayescdm.validation import broadcast_by_label, reject_options

# Evenly spaced nodes stay accurate at steep slopes, where Gauss-Hermite nodes are too far apart.
_ABILITY_NODES = np.linspace(-5.0, 5.0, 40)
_PROPORTION_SUM_TOLERANCE = 1e-3  # admits proportions that were rounded to three decimals
_CONCENTRATION = ParameterSpec("concentration", (), POSITIVE, np.median)


@dataclass(frozen=True, eq=False, kw_only=True)
class DirichletStructure(DiscreteStructure):
    """One member of the family.

    Attributes
    ----------
    has_intercepts
        Each attribute has a log odds of mastery. Otherwise the mean is uniform.
    has_ability
        One standard normal ability raises the log odds of every attribute.
    has_dirichlet
        The proportions vary around the mean, with a concentration that is learned if the mean is. Otherwise
        they equal the mean.
    """

    has_intercepts: bool = False
    has_ability: bool = False
    has_dirichlet: bool = False

    @property
    def hyperparameters(self) -> tuple[ParameterSpec, ...]:
        """The parameters that are learned beside the proportions."""
        is_learned = {
            ParameterSpec("intercept", ("attribute",), UNBOUNDED): self.has_intercepts,
            ParameterSpec("slope", (), POSITIVE): self.has_ability,
            _CONCENTRATION: self.has_intercepts and self.has_dirichlet,
        }
        return tuple(parameter for parameter in is_learned if is_learned[parameter])

    @property
    @override
    def parameters(self) -> tuple[ParameterSpec, ...]:
        proportions, *others = super().parameters
        formula = None if self.has_dirichlet else self.compute_mean
        return (replace(proportions, formula=formula), *others, *self.hyperparameters)

    @property
    def concentration(self) -> float:
        """The fixed concentration, or the median of its prior."""
        if not self.has_dirichlet:
            return math.inf
        if not self.has_intercepts:
            return self.priors.proportions * self.space.n_profiles
        # The data cannot distinguish more pseudo-counts than persons from infinitely many.
        return float(min(self.space.n_profiles, self.n_persons or math.inf))

    @cached_property
    def population(self) -> Population:
        """The kernels' description of the structure."""
        abilities = _ABILITY_NODES if self.has_ability else np.zeros(1)
        density = np.exp(-(abilities**2) / 2)
        return Population(
            patterns=encode_patterns(self.space.states),
            states=self.space.states,
            neighbors=find_neighbors(self.space.profiles).astype(np.int32),
            minimal_profiles=self.space.profiles.argmax(axis=0),
            uniform_base_rates=self.space.profiles.mean(axis=0),
            abilities=abilities,
            ability_weights=density / density.sum(),
            intercept_sd=self.priors.intercept_sd * self.has_intercepts,
            slope_sd=self.priors.slope_sd * self.has_ability,
            concentration=self.concentration,
            concentration_sd=self.priors.concentration_sd * (_CONCENTRATION in self.hyperparameters),
        )

    def compute_mean(self, values: Values) -> Floats:
        """Compute the (C,) mean of the proportions, given the hyperparameters."""
        intercept, slope = np.array(values.get("intercept", np.zeros(0))), float(values.get("slope", 0.0))
        return compute_mean_proportions(self.population, intercept, slope)

    def select_hyperparameters(self, values: Values) -> dict[str, Floats]:
        """Return the entries of ``values`` that this structure learns."""
        return {parameter.name: values[parameter.name] for parameter in self.hyperparameters}

    @override
    def expand_values(self, values: Values, stored_profiles: Ints) -> dict[str, Floats]:
        proportions = fill_unstored_proportions(
            values["proportions"], stored_profiles, self.compute_mean(values)
        )
        return {**values, "proportions": proportions}

    @override
    def compute_trait_moments(self, values: Values) -> Floats | None:
        if self.has_dirichlet or not self.has_ability:
            return None
        population, abilities = self.population, self.population.abilities
        mastery = compute_mastery_given_ability(
            abilities, np.array(values["intercept"]), float(values["slope"])
        )
        posterior = np.zeros((self.space.n_profiles, len(abilities)))
        add_posteriors(population.patterns, mastery, population.ability_weights[None], posterior)
        return np.asarray(posterior @ abilities[:, None] ** [1, 2])

    def _draw_hyperparameters(self, rng: np.random.Generator) -> Values:
        """Draw all hyperparameters. One that is not learned has an SD of 0, and so takes its fixed value."""
        population = self.population
        return {
            "intercept": rng.normal(0, population.intercept_sd, len(self.space.attributes)),
            "slope": np.abs(rng.normal(0, population.slope_sd, ())),
            "concentration": self.concentration * rng.lognormal(0, population.concentration_sd, ()),
        }

    @override
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        return self._draw_proportions(self._draw_hyperparameters(rng), rng)

    def draw_given_intercept(self, intercept: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Like `draw_prior`, but with these values for any intercepts."""
        return self._draw_proportions({**self._draw_hyperparameters(rng), "intercept": intercept}, rng)

    def _draw_proportions(self, values: Values, rng: np.random.Generator) -> dict[str, Floats]:
        mean = self.compute_mean(values)
        proportions = rng.dirichlet(values["concentration"] * mean) if self.has_dirichlet else mean
        return {"proportions": proportions} | self.select_hyperparameters(values)

    @override
    def estimate_prior_sds(self, rng: np.random.Generator) -> dict[str, Floats]:
        # Given the hyperparameters a base rate is Beta, so the Dirichlet is integrated out exactly.
        n_draws = int(np.clip(2**21 // self.space.n_profiles, 100, N_PRIOR_DRAWS))
        draws = [self._draw_hyperparameters(rng) for _ in range(n_draws if self.has_intercepts else 1)]
        rates = np.array([self.compute_mean(values) @ self._attributes for values in draws])
        concentration = np.array([[values["concentration"]] for values in draws])
        variance = rates.var(axis=0) + (rates * (1 - rates) / (concentration + 1)).mean(axis=0)
        return {"base_rate": np.sqrt(variance)}

    @override
    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        from scipy import stats

        priors = self.priors
        if not self.has_intercepts:
            log_product = np.log(np.maximum(values["proportions"], TINY)).sum(axis=1)
            if priors.proportions != 1 and values["proportions"].shape[1] < self.space.n_profiles:
                raise InputError("The log prior requires every proportion, and this fit stores only some.")
            return {"proportions": (priors.proportions - 1) * log_product}
        log_priors: dict[str, Floats] = {
            "intercept": stats.norm.logpdf(values["intercept"], 0, priors.intercept_sd).sum(axis=1)
        }
        if self.has_ability:
            log_priors["slope"] = stats.halfnorm.logpdf(values["slope"], 0, priors.slope_sd)
        if self.has_dirichlet:
            log_priors["log_concentration"] = stats.norm.logpdf(
                np.log(values["concentration"]), math.log(self.concentration), priors.concentration_sd
            )
        return log_priors

    @override
    def create_true_values(self, options: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        supported = [parameter.name for parameter in self.hyperparameters] or ["proportions"]
        reject_options(options, supported, f"structure={self.name!r}")
        if "proportions" in options:
            proportions = broadcast_by_label("proportions", options["proportions"], self.coords["profile"], 0)
            if proportions.min() < 0 or abs(proportions.sum() - 1) > _PROPORTION_SUM_TOLERANCE:
                raise InputError(
                    f"proportions must be at least 0 and sum to 1, but sum to {proportions.sum():g}."
                )
            return {"proportions": proportions / proportions.sum()}
        values = {
            "intercept": broadcast_by_label("intercept", options.get("intercept", 0), self.space.attributes),
            "slope": broadcast_by_label("slope", options.get("slope", 1.5), ["slope"])[0] * self.has_ability,
            "concentration": np.float64(self.concentration),
        }
        proportions = self.compute_mean(values)
        if _CONCENTRATION in self.hyperparameters:
            proportions = rng.dirichlet(self.concentration * proportions)
        return {"proportions": proportions} | self.select_hyperparameters(values)

    @override
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        from bayescdm.distributions.population import add_proportions

        return add_proportions(self.population, data.n_rows)[None]

    @override
    def format_priors(self) -> list[str]:
        priors = self.priors
        if not self.has_intercepts:
            return [f"proportions ~ Dirichlet({priors.proportions:g})"]
        lines = [
            f"logit P(mastery) = intercept{' + slope * ability' if self.has_ability else ''}",
            f"intercept ~ Normal(0, {priors.intercept_sd:g})",
        ]
        if self.has_ability:
            lines += [f"slope ~ HalfNormal({priors.slope_sd:g})", "ability ~ Normal(0, 1)"]
        if self.has_dirichlet:
            lines += [
                "proportions ~ Dirichlet(concentration * the proportions that these imply)",
                f"log concentration ~ Normal(log {self.concentration:g}, {priors.concentration_sd:g})",
            ]
        return lines
