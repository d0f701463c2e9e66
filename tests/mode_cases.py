"""Small models for the tests of modes, and their objective by direct enumeration."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from bayescdm.spec.rules import RULES
from tests.oracle import compute_likelihoods

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"

Q_ROWS = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]]
Q = parse_q(pd.DataFrame(Q_ROWS, columns=list("abc")), max_score={"I1": 2, "I10": 2})
MIXED_RULES = {("I10", 1): "dina", ("I10", 2): "llm", "I11": "acdm", "I12": "rrum"}


@cache
def load_dataset(name):
    if name in ("ecpe", "fraction"):
        return getattr(cdm.datasets, name)()
    directory = REFERENCE_DIRECTORY / "simulated"
    return cdm.read(directory / f"{name}_responses.csv", directory / f"{name}_q.csv")


def create_binary_model(data, rules="gdina", structure="saturated", **keywords):
    """Create a `GDINA` model whose default structure does not depend on the sample size."""
    return cdm.GDINA(data, rules, structure=structure, **keywords)


@cache
def find_unconstrained_mode(name):
    """Return the maximum likelihood `Mode` of the saturated model for a data set."""
    return create_binary_model(load_dataset(name)).find_mode(prior=False, random_seed=1)


def simulate_data(n_persons, seed=0, *, q=Q, low=0.15, high=0.85, partial=False, ordered=False, weights=None):
    """Simulate additive steps on correlated attributes, with 10% of the responses missing.

    Success probabilities range from ``low`` to ``high``. If ``ordered``, attribute k + 1 requires k.
    """
    rng = np.random.default_rng(seed)
    probit = 0.6 * rng.normal(size=(n_persons, 1)) + 0.8 * rng.normal(size=(n_persons, len(q.attributes)))
    mastery = special.ndtr(1.5 * probit) if partial else (probit > 0) * 1.0
    if ordered:
        mastery = np.sort(mastery)[:, ::-1]
    success_probability = low + (high - low) * mastery @ (q.required.T / q.required.sum(axis=1))
    is_passed = rng.random(success_probability.shape) < success_probability
    scores = np.column_stack(
        [is_passed[:, q.step_item == j].cumprod(axis=1).sum(axis=1) for j in range(len(q.items))]
    )
    scores = np.where(rng.random(scores.shape) < 0.1, -1, scores)
    return cdm.Assessment.from_scores(scores, q, weights=weights)


def compute_person_log_likelihoods(model, values, n_nodes=4096):
    mixture, outcomes = model.compute_mixture(values, n_nodes), model.q.compute_outcomes(model.data.scores)
    success_probability = np.clip(mixture.success_probability, 1e-15, 1 - 1e-15)
    return np.log(compute_likelihoods(outcomes, success_probability) @ mixture.support.class_priors[0])


def compute_log_beta_kernel(x, shapes):
    return np.sum((shapes[0] - 1) * np.log(x) + (shapes[1] - 1) * np.log1p(-x))


class ReferenceObjective:
    """A binary model as a function of a vector: each rule's coefficients, then the structure's parameters."""

    def __init__(self, model):
        self.model, self.groups, self.rules = model, model.measurement.latent_groups, model.measurement.rules
        self.links = [RULES[rule].link for rule in self.rules]
        self.designs = [
            RULES[rule].build_design(profiles)
            for rule, profiles in zip(self.rules, self.groups.reduced_profiles, strict=True)
        ]
        self.split_indices = np.cumsum([design.shape[1] for design in self.designs])

    def pack(self, values):
        coefficients = [
            np.linalg.pinv(design) @ link.apply(values["probability"][rows])
            for (rows, _), design, link in zip(self.groups, self.designs, self.links, strict=True)
        ]
        if self.model.structural.has_dirichlet:
            return np.concatenate([*coefficients, values["proportions"][1:]])
        return np.hstack([*coefficients, values["intercept"], values.get("slope", [])])

    def unpack(self, vector):
        *coefficients, structural = np.split(vector, self.split_indices)
        steps = zip(self.designs, self.links, coefficients, strict=True)
        values = {"probability": np.concatenate([link.invert(design @ beta) for design, link, beta in steps])}
        if self.model.structural.has_dirichlet:
            return values | {"proportions": np.append(1 - structural.sum(), structural)}
        population = self.model.structural.population
        intercept, slope = np.split(structural, [len(self.model.q.attributes)])
        mastery = special.expit(intercept[:, None] + slope.sum() * population.abilities)
        state = population.states[..., None]
        factors = np.select([state == 1, state == 0], [mastery, 1 - mastery], 1.0)
        return values | {"proportions": factors.prod(axis=1) @ population.ability_weights}

    def compute_log_prior(self, vector):
        measurement, values = self.model.measurement, self.unpack(vector)
        priors, p = measurement.priors, np.clip(values["probability"], 1e-15, 1 - 1e-15)
        total = compute_log_beta_kernel(p[self.groups.no_mastery_index], priors.guess)
        total += compute_log_beta_kernel(1 - p[self.groups.full_mastery_index], priors.slip)
        coefficients = np.split(vector, self.split_indices)[:-1]
        for (rows, _), rule, beta in zip(self.groups, self.rules, coefficients, strict=True):
            if rule == "gdina" and not measurement.monotone:
                total += compute_log_beta_kernel(p[rows][1:-1], priors.group)
            elif rule != "gdina" and priors.shares != 1:
                total += (priors.shares - 1) * np.log(np.maximum(beta[1:] / beta[1:].sum(), 1e-300)).sum()
        if self.model.structural.name == "saturated":
            total += (priors.proportions - 1) * np.log(np.maximum(values["proportions"], 1e-300)).sum()
        return total

    def evaluate(self, vector):
        """Compute the weighted log-likelihood plus the log prior."""
        weights = self.model.data.weights
        by_person = compute_person_log_likelihoods(self.model, self.unpack(vector))
        return (by_person.sum() if weights is None else weights @ by_person) + self.compute_log_prior(vector)

    def compute_slack(self, vector):
        """Compute the slack of each inequality constraint, which is at least 0 at a feasible ``vector``."""
        values = self.unpack(vector)
        p, differences = values["probability"], []
        for (rows, profiles), rule in zip(self.groups, self.rules, strict=True):
            n_mastered = profiles.sum(axis=1)
            covers = (profiles[:, None] <= profiles).all(axis=2) & (n_mastered[:, None] + 1 == n_mastered)
            is_monotone = self.model.measurement.monotone or rule != "gdina"
            lower, upper = np.nonzero(covers) if is_monotone else ([0], [-1])
            differences.append(p[rows][upper] - p[rows][lower])
        return np.concatenate([p, 1 - p, values["proportions"], *differences])


def estimate_jacobian(function, vector, step_size=1e-6):
    """Return central differences, with a row for each entry of ``vector``."""
    steps = step_size * np.eye(len(vector))
    return np.array([function(vector + step) - function(vector - step) for step in steps]) / (2 * step_size)


def estimate_curvature(function, vector, direction, step_size=0.02):
    """Return minus the second derivative along a ``direction`` whose length is about one standard error."""
    step = step_size * direction
    return (2 * function(vector) - function(vector + step) - function(vector - step)) / step_size**2
