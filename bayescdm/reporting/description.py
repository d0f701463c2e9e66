"""A model's name, data, rules and priors in words."""

from collections import Counter, defaultdict

from bayescdm.data.factors import Factor
from bayescdm.data.splitting import get_source_q, get_split, merge_copies
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.kernels.steps.prior import INCREMENT_DF
from bayescdm.reporting.disclosure import find_withheld_levels
from bayescdm.reporting.terms import get_terms
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.priors import STEP_PRIORS
from bayescdm.spec.rules import SATURATED
from bayescdm.text import format_count, format_list

_MAX_NAMED_LEVELS = 8
_MONOTONE_PRIORS = {
    "increments": f"other probabilities monotone, with logit increments ~ multivariate t({INCREMENT_DF:g})",
    "uniform": (
        "other probabilities uniform from guess to 1 - slip, monotone (with a fixed rule and more than 8 "
        "probabilities, within a band whose edges are uniform)"
    ),
}


def format_model_name(model: Model) -> str:
    """Return the name in the literature, such as ``"sequential G-DINA"``."""
    measurement, rules = model.measurement, set(model.measurement.rules)
    if len(rules) > 1:
        rules = {
            rule
            for rule, size in zip(measurement.rules, measurement.latent_groups.sizes, strict=True)
            if size > 2
        }
    qualifier = "rule-averaged " if measurement.candidates else "" if len(rules) == 1 else "mixed-rule "
    family = "G-DINA" if qualifier else rules.pop().upper().replace("GDINA", "G-DINA")
    name = f"{qualifier}{get_terms(model).name_prefix}{family}"
    return f"sequential {name}" if model.q.step_noun == "step" else name


def describe_data(model: Model) -> str:
    """Describe the size of the data."""
    data, q = merge_copies(model.data), get_source_q(model.q)
    text = f"{data.n_persons:,} persons, {len(q.items)} items"
    if model.q.step_noun == "step":
        text += f" in {len(q.required)} steps"
    if (data.scores < 0).any():
        text += f", {(data.scores < 0).mean():.1%} blank"
    return text if data.weights is None else f"{text}, weighted"


def describe_split_items(model: Model) -> list[str]:
    """Name any items that differ by subgroup."""
    if not (split := get_split(model.q)):
        return []
    return [f"separate parameters for each level of {split.factor.column}: {format_list(split.items, 20)}"]


def describe_sample(estimates: Estimates) -> str:
    """Describe the data of a fit, which may have been saved without them."""
    if estimates.model.data.n_persons:
        return describe_data(estimates.model)
    return (
        f"{estimates.provenance.n_persons:,} persons (saved without their responses), "
        f"{len(get_source_q(estimates.model.q).items)} items"
    )


def describe_attributes(model: Model, template: str) -> str:
    """Fill in one of the templates of `MasteryTerms`."""
    space = model.spec.space
    return template.format(
        attributes=format_count(len(model.q.levels.names), get_terms(model).attribute_noun),
        names=format_list(model.q.levels.descriptions, 16),
        n_profiles=space.n_profiles,
        structure=model.spec.structure_name
        + " transition" * (space.is_discrete and bool(model.data.occasions)),
    )


def list_prerequisites(model: Model) -> list[str]:
    """List the hierarchy's pairs in words, but for those between the levels of one attribute."""
    pairs = (pair for pair in model.spec.space.hierarchy if pair not in model.q.levels.hierarchy)
    return [f"{dependent} needs {prerequisite}" for prerequisite, dependent in pairs]


def _format_beta_prior(model: Model, name: str) -> str:
    """Return the most common prior of the steps, followed by each other one with its steps."""
    steps = defaultdict[str, list[str]](list)
    shapes = model.measurement.prior_shapes[:, STEP_PRIORS.index(name)]
    for label, (a, b) in zip(model.q.step_labels, shapes, strict=True):
        steps[f"Beta({a:g}, {b:g})"].append(label)
    common, *others = sorted(steps, key=lambda prior: -len(steps[prior]))
    exceptions = format_list(f"{prior} for {format_list(steps[prior])}" for prior in others)
    return f"{common} (but {exceptions})" if others else common


def list_priors(model: Model, monotone_prior: str = "increments") -> list[str]:
    """List the priors that apply, one per line."""
    layout, priors = model.measurement.layout, model.measurement.priors
    candidate_sets = dict.fromkeys(rules for rules in model.measurement.rule_options if len(rules) > 1)
    user_priors, replaced = model.spec.user_priors, model.spec.replaced_variables
    endpoints = {
        "slip": f"slip ~ {_format_beta_prior(model, 'slip')}",
        "guess": f"guess ~ {_format_beta_prior(model, 'guess')}, truncated to (0, 1 - slip)",
    }
    lines = [
        *(user_priors.lines if user_priors else ()),
        *(line for name, line in endpoints.items() if name not in replaced),
        *(f"auto: {', '.join(rules)} equally likely" for rules in candidate_sets),
    ]
    if StepKind.MONOTONE in layout.kind:
        lines.append(f"{SATURATED.name}: {_MONOTONE_PRIORS[monotone_prior]}")
    if StepKind.UNCONSTRAINED in layout.kind:
        lines.append(
            f"{SATURATED.name}: other probabilities ~ {_format_beta_prior(model, 'group')}, not monotone"
        )
    if layout.n_effects.max() > 1 or candidate_sets:
        lines.append(
            f"additive rules: shares of the gap from guess to 1 - slip ~ Dirichlet({priors.shares:g})"
        )
    return lines + model.structural.format_remaining_priors(replaced)


def _describe_factor(factor: Factor) -> str:
    """Name the levels and their sizes, unless there are many or some are withheld from reports."""
    if len(factor.levels) > _MAX_NAMED_LEVELS or find_withheld_levels(factor):
        return f"{factor.column} ({format_count(len(factor.levels), 'level')})"
    levels = (
        f"{level}: {format_count(size, 'person')}"
        for level, size in zip(factor.levels, factor.sizes, strict=True)
    )
    return f"{factor.column} ({'; '.join(levels)})"


def describe_predictors(model: Model) -> dict[str, list[str]]:
    """Describe the occasions, subgroups, covariates and clusters that the model has, in lines of text."""
    predictors, occasions = model.structural.get_predictors(), model.data.occasions
    fields = {
        "occasions": [f"{occasions.column}: {', '.join(occasions.labels)}"] if occasions else [],
        "subgroups": [_describe_factor(predictors.subgroup)] if predictors.subgroup else [],
        "covariates": [
            _describe_factor(part.factor)
            if part.factor
            else f"{part.column} (mean {part.centers[0]:.4g}, SD {part.scale:.4g})"
            for part in predictors.covariates
        ],
        "clusters": [_describe_factor(predictors.cluster)] if predictors.cluster else [],
    }
    return {name: lines for name, lines in fields.items() if lines}


def describe_model(model: Model) -> dict[str, list[str]]:
    """Describe the data, rules, attributes and priors, in lines of text."""
    rule_counts, prerequisites = Counter(model.measurement.rule_labels), list_prerequisites(model)
    return {
        "data": [describe_data(model)],
        "rules": [
            ", ".join(
                f"{rule} ({format_count(count, model.q.step_noun)})"
                for rule, count in rule_counts.most_common()
            ),
            *describe_split_items(model),
        ],
        "attributes": [
            ", ".join(model.q.levels.descriptions),
            describe_attributes(model, get_terms(model).attribute_summary),
            *([f"hierarchy: {', '.join(prerequisites)}"] if prerequisites else []),
        ],
        **describe_predictors(model),
        "priors": list_priors(model),
    }
