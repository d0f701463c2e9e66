"""Condensation rules, which constrain the success probabilities of a step's latent groups."""

from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats
from bayescdm.data.qmatrix import QMatrix
from bayescdm.data.splitting import get_source_q, get_split
from bayescdm.errors import InputError
from bayescdm.kernels.steps.layout import LinkCode
from bayescdm.spec.latent_groups import LatentGroups
from bayescdm.validation import ensure_list, resolve_choice

AUTO = "auto"  # every rule is a candidate
MAX_AVERAGED_GROUPS = 32  # an update of the rules costs the cube of a step's latent groups

type RuleChoice = str | Collection[str] | Mapping[Any, str | Collection[str]]
type RuleOptions = tuple[tuple[str, ...], ...]  # for each step, its one rule or its candidates


@dataclass(frozen=True)
class Link:
    """A link function. ``inverse_derivative`` maps a probability to d probability / d linear predictor."""

    name: str
    code: int
    apply: Callable[[Floats], Floats]
    invert: Callable[[Floats], Floats]
    inverse_derivative: Callable[[Floats], Floats]

    def interpolate(self, endpoints: Floats, effect: Floats) -> Floats:
        """Return the probabilities at a normalized ``effect`` between two ``endpoints`` on this link."""
        lower, upper = self.apply(endpoints)
        return self.invert(lower + effect * (upper - lower))


IDENTITY = Link("identity", LinkCode.IDENTITY, np.positive, np.positive, np.ones_like)
LOGIT = Link("logit", LinkCode.LOGIT, special.logit, special.expit, lambda p: p * (1 - p))
LOG = Link("log", LinkCode.LOG, np.log, np.exp, np.positive)
LINKS = {link.name: link for link in (IDENTITY, LOGIT, LOG)}


@dataclass(frozen=True)
class Rule:
    """A linear predictor on a link: an intercept, plus an effect for each feature of a latent group.

    ``features`` maps reduced profiles to 0/1 columns. Each column is 0 with no mastery, 1 with full mastery,
    and monotone. The saturated rule has None: each of its latent groups has a free probability.
    """

    name: str
    link: Link
    features: Callable[[Bools], Bools] | None

    def build_design(self, profiles: Bools) -> Floats:
        """Build the matrix X of link(probabilities) = X @ coefficients."""
        if self.features is None:
            return np.eye(len(profiles))
        return np.column_stack([np.ones(len(profiles)), self.features(profiles)])


RULES = {
    rule.name: rule
    for rule in (
        Rule("gdina", IDENTITY, None),
        Rule("dina", IDENTITY, lambda profiles: profiles.all(axis=1)[:, None]),
        Rule("dino", IDENTITY, lambda profiles: profiles.any(axis=1)[:, None]),
        Rule("acdm", IDENTITY, lambda profiles: profiles),
        Rule("llm", LOGIT, lambda profiles: profiles),
        Rule("rrum", LOG, lambda profiles: profiles),
    )
}
SATURATED = RULES["gdina"]


def resolve_rules(groups: LatentGroups, choice: RuleChoice) -> RuleOptions:
    """Resolve the ``rules`` argument. A step with two latent groups, or too many, gets a single rule."""
    options = list(_assign_rules(groups.q, choice))
    for step, names in enumerate(options):
        n_groups = groups.sizes[step] if len(names) > 1 else 0
        if n_groups > MAX_AVERAGED_GROUPS and SATURATED.name not in names:
            raise InputError(
                f"Step {groups.q.step_labels[step]!r} has {n_groups} groups, and rule averaging supports at "
                f"most {MAX_AVERAGED_GROUPS}. Give it one rule in a dict, or add {SATURATED.name} to the "
                "candidates."
            )
        if not 2 < n_groups <= MAX_AVERAGED_GROUPS:
            options[step] = names[:1]
    return tuple(options)


def _assign_rules(q: QMatrix, choice: RuleChoice) -> RuleOptions:
    n_steps = len(q.required)
    if hasattr(choice, "items"):
        return tuple(map(_parse_candidates, assign_to_steps(q, choice, SATURATED.name, "rules")))
    if isinstance(choice, str | Set) or not isinstance(choice, Collection):
        return (_parse_candidates(choice),) * n_steps
    options = tuple(map(_parse_candidates, choice))
    are_distinct = len(set(options)) == len(options) > 0 and max(map(len, options)) == 1
    if are_distinct and len(options) == n_steps > 1:
        raise InputError(
            f"rules lists {n_steps} different rules for {n_steps} steps. Pass a set to make them the "
            f"candidates of every step, or a dict such as {{{q.items[0]!r}: {options[0][0]!r}}} to give each "
            "step one."
        )
    if are_distinct:
        return (_parse_candidates(choice),) * n_steps
    if (split := get_split(q)) and len(options) == len(split.source.required):
        return tuple(options[step] for step in split.source_step)
    if len(options) != n_steps:
        raise InputError(
            f"rules lists {len(options)} names, but there are {n_steps} steps. Give one name, one for each "
            "step, different candidates, or a dict such as {'I5': 'dina', ('I15', 3): 'acdm'}."
        )
    return options


def _parse_candidates(names: object) -> tuple[str, ...]:
    if isinstance(names, str) and resolve_choice("rule", names, [*RULES, AUTO]) == AUTO:
        return tuple(RULES)
    requested = {resolve_choice("rule", name, RULES) for name in ensure_list(names) or [names]}
    return tuple(name for name in RULES if name in requested)


def assign_to_steps(q: QMatrix, by_key: Any, default: object, argument: str) -> list[Any]:
    """Expand a dict with the keys of `select_steps` to one value per step. A step's overrides its item's."""
    assigned, item_names = [default] * len(q.required), (get_source_q(q).items, q.items)
    for key, value in sorted(
        by_key.items(), key=lambda entry: [str(entry[0]) not in names for names in item_names]
    ):
        for step in np.flatnonzero(select_steps(q, key, argument)):
            assigned[step] = value
    return assigned


def select_steps(q: QMatrix, key: object, argument: str) -> Bools:
    """Return the (S,) mask of the steps that ``key`` names: an item, an (item, step) pair or a step label."""
    item, step = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
    if str(item) in q.items:
        in_item = q.step_item == q.items.index(str(item))
        mask: Bools = in_item if step is None else in_item & (q.step_number == step)
        if not mask.any():
            raise InputError(
                f"{argument} names step {step!r} of item {item!r}, whose steps are 1 to {in_item.sum()}."
            )
        return mask
    if key in q.step_labels:
        return np.array([label == key for label in q.step_labels])
    if split := get_split(q):  # a split item's name stands for all its copies
        return select_steps(split.source, key, argument)[split.source_step]
    raise InputError(
        f"{argument} names the item {item!r}, which is not in the Q-matrix. Use its item names, such as "
        f"{q.items[0]!r}."
    )
