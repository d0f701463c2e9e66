"""The sequential G-DINA model in plain PyMC, with the profiles summed out.

A score of y passes steps 1 to y and fails step y + 1. A step with r attributes has 2^r latent groups.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

LINKS = {"llm": (pm.math.logit, pt.sigmoid), "rrum": (pt.log, pt.exp)}


def build(
    responses: np.ndarray,
    q: np.ndarray,
    item: np.ndarray | None = None,
    rules: str | Sequence[str] = "gdina",
    monotone: bool = True,
) -> pm.Model:
    """``responses`` is (persons, items), with -1 or NaN for missing. ``q`` is (steps, attributes).

    ``item`` gives each step's column of ``responses``, in ascending order. By default each item is one step.
    """
    is_passed, is_failed = compute_outcomes(responses, np.arange(len(q)) if item is None else item)
    profiles = enumerate_profiles(q.shape[1])
    group_index = np.array([profiles[:, row > 0] @ 2 ** np.arange(row.sum()) for row in q])
    group_index += compute_group_offsets(q)[:, None]  # (steps, profiles)

    with pm.Model() as model:
        p = add_group_probabilities(q, rules, monotone)[group_index]
        proportions = pm.Dirichlet("proportions", np.ones(len(profiles)))
        joint = is_passed @ pt.log(p) + is_failed @ pt.log1p(-p) + pt.log(proportions)
        pm.Potential("responses", pt.logsumexp(joint, axis=1))
    return model


def enumerate_profiles(n_attributes: int) -> np.ndarray:
    """Return all 0/1 profiles. The first column changes fastest."""
    return np.arange(2**n_attributes)[:, None] >> np.arange(n_attributes) & 1


def compute_group_offsets(q: np.ndarray) -> np.ndarray:
    """Return the index in ``probability`` of each step's first latent group."""
    n_groups = 2 ** q.sum(axis=1)
    return np.cumsum(n_groups) - n_groups


def compute_outcomes(responses: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (persons, steps) indicators of passed steps and of failed steps."""
    n_earlier = np.arange(len(item)) - np.searchsorted(item, item)
    return (responses[:, item] > n_earlier).astype(float), (responses[:, item] == n_earlier).astype(float)


def add_group_probabilities(q: np.ndarray, rules: str | Sequence[str], monotone: bool) -> pt.TensorVariable:
    """Add the step priors. Steps with the same rule and number of attributes share a variable."""
    slip = pm.Beta("slip", 1, 1, shape=len(q))
    guess = pm.Uniform("guess", 0, 1 - slip)  # Beta(1, 1), truncated
    n_required = q.sum(axis=1)
    step_rules = np.where(n_required == 1, "dina", rules)
    probability = pt.zeros(np.sum(2**n_required))
    for rule, r in sorted(set(zip(step_rules.tolist(), n_required.tolist(), strict=True))):
        steps = np.flatnonzero((step_rules == rule) & (n_required == r))
        name, low, high = f"{rule}_{r}", guess[steps, None], 1 - slip[steps, None]
        if rule == "gdina" and not monotone:
            block = pt.concatenate([low, pm.Beta(name, 1, 1, shape=(len(steps), 2**r - 2)), high], axis=1)
        else:
            link, inverse = LINKS.get(rule, (pt.identity, pt.identity))
            effect = add_normalized_effects(name, rule, len(steps), r)
            block = inverse(link(low) + effect * (link(high) - link(low)))
        probability = probability[compute_group_offsets(q)[steps, None] + np.arange(2**r)].set(block)
    return pm.Deterministic("probability", probability)


def add_normalized_effects(name: str, rule: str, n_steps: int, r: int) -> pt.TensorVariable | np.ndarray:
    """Add each latent group's effect, from 0 (guess) to 1 (1 - slip) on the rule's link scale."""
    if rule == "dina":
        return enumerate_profiles(r).min(axis=1)
    if rule == "dino":
        return enumerate_profiles(r).max(axis=1)
    if rule != "gdina":
        return pm.Dirichlet(name, np.ones((n_steps, r))) @ enumerate_profiles(r).T

    # Each effect is an increment over its largest predecessor. The prior is centered on equal main effects,
    # and its shared term and heavy tails give mass to ties, such as those of DINA and DINO.
    center = -np.log(r - enumerate_profiles(r)[1:-1].sum(axis=1))
    logit = pm.MvStudentT(name, nu=4, mu=center, scale=np.eye(2**r - 2) + 5**2, shape=(n_steps, 2**r - 2))
    effects = [pt.zeros(n_steps)]
    for group in range(1, 2**r - 1):
        lower = pt.max([effects[group - 2**k] for k in range(r) if group >> k & 1], axis=0)
        effects.append(lower + (1 - lower) * pt.sigmoid(logit[:, group - 1]))
    return pt.stack([*effects, pt.ones(n_steps)], axis=1)
