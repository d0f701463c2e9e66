"""The words that readers see for the parts of a model."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import pandas as pd
from scipy import special

from bayescdm.errors import InputError
from bayescdm.reporting.formatting import format_number, format_percent
from bayescdm.spec.model import Model
from bayescdm.tables import INTERVAL_PROB

WITH_INTERVALS = f"with {INTERVAL_PROB:.0%} intervals"
MIN_DISCRIMINATION, MIN_LOG_ODDS_RATIO = 0.2, 1.5  # a step is weak if it is below both
MAX_PLOTTED_ROWS = 200  # in a report; its tables list every row

_RULE_DESCRIPTIONS = {
    "gdina": "every combination of attributes has its own chance",
    "dina": "it takes all the attributes",
    "dino": "any one attribute will do",
    "acdm": "each attribute adds to the chance",
    "llm": "each adds to the log odds",
    "rrum": "each multiplies the chance",
}


class MasteryTerms(NamedTuple):
    """The wording for one kind of latent space. Templates are filled by `describe_attributes`."""

    name_prefix: str
    citations: tuple[str, ...]
    attribute_noun: str
    attribute_summary: str
    attribute_methods: str
    rate: str
    rate_title: str
    rate_axis: str
    correlation_title: str
    correlation_caption: str
    correlation_summary: str
    score: str
    score_scale: str
    score_axis: str
    format_score: Callable[[float], str]
    is_probability: bool  # whether a person's score is a probability of mastery


_TERMS = {
    "binary": MasteryTerms(
        name_prefix="",
        citations=(),
        attribute_noun="binary attribute",
        attribute_summary="binary, {n_profiles:,} profiles, {structure} structure",
        attribute_methods="It had {attributes} ({names}), under the {structure} structure",
        rate="base rate",
        rate_title="Base rates",
        rate_axis="Share of masters",
        correlation_title="Tetrachoric correlations",
        correlation_caption="A correlation near 1 means that few persons have the harder attribute without "
        "the easier one. The two may then be one skill, or one may build on the other.",
        correlation_summary="Under the {structure} structure, the attributes correlate at",
        score="probability of mastery",
        score_scale="Probability",
        score_axis="Probability of mastery",
        format_score=format_percent,
        is_probability=True,
    ),
    "partial": MasteryTerms(
        name_prefix="CAP-",
        citations=("Shang et al., 2021", "Shu et al., 2023"),
        attribute_noun="attribute",
        attribute_summary="continuous: probit(mastery) ~ MVN(mu, cov)",
        attribute_methods="Mastery of {attributes} ({names}) was a degree from 0 to 1, whose probits were "
        "normal with mean mu and covariance cov",
        rate="mean mastery",
        rate_title="Mean mastery",
        rate_axis="Degree",
        correlation_title="Correlations, on the probit scale",
        correlation_caption="A correlation near 1 means that two attributes put the persons in nearly the "
        "same order.",
        correlation_summary="The attributes correlate at",
        score="mean degree of mastery",
        score_scale="Degree",
        score_axis=f"Degree of mastery, with {INTERVAL_PROB:.0%} interval",
        format_score=format_number,
        is_probability=False,
    ),
}


_ORDINAL_TERMS = _TERMS["binary"]._replace(
    attribute_noun="attribute",
    attribute_summary="ordinal, {n_profiles:,} profiles, {structure} structure",
    attribute_methods="It had {attributes}, {names}, under the {structure} structure. Each level above 0 "
    "was a binary attribute that requires the level below it",
    rate_axis="Share at this level or above",
)


def get_terms(model: Model) -> MasteryTerms:
    """Return the wording for the model's latent space."""
    return _ORDINAL_TERMS if model.q.levels.chains else _TERMS[model.spec.space.mastery]


def list_required_attributes(model: Model, step: int) -> list[str]:
    """List the attributes that a step requires."""
    return list(compress(model.q.attributes, model.q.required[step]))


def describe_rules(names: list[str]) -> str:
    """Explain these rules in a sentence."""
    descriptions = "; ".join(
        f"under {rule}, {_RULE_DESCRIPTIONS[rule]}" for rule in names if rule in _RULE_DESCRIPTIONS
    )
    return f"A rule says how attributes combine: {descriptions}."


def require_partial_mastery(model: Model, purpose: str) -> Model:
    """Return ``model``, or raise `InputError` if its attributes are binary."""
    if model.spec.space.is_discrete:
        raise InputError(
            f"{purpose} requires partial mastery, and this model's attributes are binary. Fit CAPDINA."
        )
    return model


def find_weak_steps(items: pd.DataFrame) -> "pd.Series[bool]":
    """Return the mask of the weak rows of the item table. A very easy or hard step cannot have a wide gap."""
    log_odds_ratio = -special.logit(items["slip"]) - special.logit(items["guess"])
    return (items["discrimination"] < MIN_DISCRIMINATION) & ~(log_odds_ratio >= MIN_LOG_ODDS_RATIO)
