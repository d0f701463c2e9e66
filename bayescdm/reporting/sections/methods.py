"""A methods paragraph for a paper."""

from collections import Counter
from collections.abc import Mapping

from bayescdm.comparison.ranking import MIN_AIC_LEAD, MIN_ELPD_LEAD
from bayescdm.data.splitting import get_source_q, merge_copies
from bayescdm.reporting.description import (
    describe_attributes,
    describe_predictors,
    describe_split_items,
    format_model_name,
    list_prerequisites,
    list_priors,
)
from bayescdm.reporting.document import Section
from bayescdm.reporting.sections import linking
from bayescdm.reporting.sections.estimation import get_presenter
from bayescdm.reporting.terms import get_terms
from bayescdm.selection.procedure import RuleSelection
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.text import format_count, format_list

_PACKAGES = {"numba": "Numba", "numpy": "NumPy", "pymc": "PyMC", "arviz": "ArviZ"}
_STRUCTURE_CITATIONS = {"higher-order": " (de la Torre & Douglas, 2004)"}
_PREDICTOR_METHODS = {
    "subgroups": "Each subgroup of {} had its own distribution of attributes.",
    "covariates": "The attributes were regressed on {}, with terms centred and numeric ones standardised.",
    "clusters": "The clusters of {} had correlated normal effects on the attributes.",
}
_OCCASION_METHODS = {
    "occasions": "Persons were measured at several occasions ({}), and their scores use all that they "
    "attended.",
    "subgroups": "The subgroups of {} had an effect on each attribute at each occasion.",
}
_FAIR_SCORING = "Persons were scored under the whole population's distribution, whatever these columns."
_WEIGHT_SCALES = {
    "mode": "a mean of 1",
    "posterior": "sum to the effective sample size, which gives a pseudo-posterior",
}
_RANKING_METHODS = {
    "mode": (
        f"Models were ranked by AIC, with BIC beside it. A lead of {MIN_AIC_LEAD} points counts as clear."
    ),
    "posterior": "Models were ranked by their expected log predictive density (elpd) for a new person, "
    "estimated by Pareto-smoothed leave-one-out cross-validation (Vehtari et al., 2017). This, WAIC and DIC "
    "take the person as the unit, with the attributes summed or integrated out. A lead counts as clear if it "
    f"is at least {MIN_ELPD_LEAD} and at least twice its standard error.",
}


def build_fit_section(estimates: Estimates) -> Section:
    """Describe one fit."""
    return Section(
        "Methods", [f"{_describe_data(estimates)} {_describe_fit(estimates)} {_describe_software(estimates)}"]
    )


def build_comparison_section(fits: Mapping[str, Estimates]) -> Section:
    """Describe a ranking, and each of its fits."""
    first = next(iter(fits.values()))
    software = " ".join(dict.fromkeys(map(_describe_software, fits.values())))
    paragraphs = [f"{name}. {_describe_fit(estimates)}" for name, estimates in fits.items()]
    return Section(
        "Methods", [f"{_describe_data(first)} {_RANKING_METHODS[first.kind]} {software}", *paragraphs]
    )


def build_selection_section(selection: RuleSelection) -> Section:
    """Describe a rule selection."""
    saturated, rule = selection.saturated, selection.decision_rule
    deciding, *others = selection.tests
    tests = (
        f"At each {saturated.model.q.step_noun} that requires two attributes or more, the saturated rule "
        f"was tested against {format_list(selection.table['rule'].unique()) or 'no other rule'} by the "
        f"{deciding} test (Ma & de la Torre, 2019), with any order constraints lifted, at the level "
        f"{rule.alpha:g}, "
        f"{'unadjusted' if rule.adjustment == 'none' else f'after the {rule.adjustment} adjustment'}. It "
        "was kept if every reduced rule was rejected, and otherwise replaced by the retained rule with the "
        "largest "
        f"p-value{' among those with the fewest parameters' if rule.preference == 'simplest' else ''}."
    )
    if others:
        tests += f" The other tests ({format_list(others)}) were run for comparison only."
    text = (
        f"{_describe_data(saturated)} {_describe_fit(saturated.drop_standard_errors())} {tests} "
        f"{_describe_software(saturated)}"
    )
    averaging = (
        [] if selection.posterior is None else [f"Rule probabilities. {_describe_fit(selection.posterior)}"]
    )
    return Section("Methods", [text, *averaging])


def _describe_data(estimates: Estimates) -> str:
    q, is_missing = get_source_q(estimates.model.q), merge_copies(estimates.model.data).scores < 0
    steps = f", scored in {len(q.required):,} ordered steps" if estimates.model.q.step_noun == "step" else ""
    missing = (
        f" Blank responses ({is_missing.mean():.1%}) were left out of the likelihood."
        if is_missing.any()
        else ""
    )
    split = "".join(f" These items had {text}." for text in describe_split_items(estimates.model))
    return (
        f"The data are the responses of {format_count(estimates.provenance.n_persons, 'person')} to "
        f"{format_count(len(q.items), 'item')}{steps}.{missing}{split}"
    )


def _describe_fit(estimates: Estimates) -> str:
    lines = list_priors(estimates.model, estimates.provenance.monotone_prior)
    priors = f" The priors were: {'; '.join(lines)}." if estimates.prior else ""
    if estimates.model.spec.user_priors:
        priors += _describe_user_priors(estimates.model)
    link = linking.describe_method(estimates)
    text = f"{_describe_model(estimates.model)}{priors}{link} {get_presenter(estimates).describe_method()}"
    return text + _describe_weights(estimates) if estimates.provenance.is_weighted else text


def _describe_weights(estimates: Estimates) -> str:
    design = estimates.provenance.survey_design
    is_rescaled = estimates.kind == "posterior" and design is not None
    sentences = [
        f"Each person's log-likelihood was multiplied by a survey weight, scaled to "
        f"{_WEIGHT_SCALES[estimates.kind]}.",
        *["Its draws were rescaled to the design-based covariance of its mean, by linearization."]
        * is_rescaled,
        f"Variances allow for the design, which has {design}."
        if design
        else "Clusters and strata were not modelled.",
    ]
    return " " + " ".join(sentences)


def _describe_user_priors(model: Model) -> str:
    replaced = format_list(model.spec.replaced_variables)
    subject = f"The priors of {replaced} were" if replaced else "Further terms of the prior were"
    text = f" {subject} the user's own, specified in PyMC."
    if model.structural.get_person_design():
        text += (
            " Each person's scores and likelihood use that person's own prior, and the population's "
            "parameters summarize those priors."
        )
    return text


def _describe_model(model: Model) -> str:
    rules, noun = Counter(model.measurement.rule_labels), model.q.step_noun
    citations = [
        "Junker & Sijtsma, 2001" if set(rules) == {"dina"} else "de la Torre, 2011",
        *(["Ma & de la Torre, 2016"] if noun == "step" else []),
        *get_terms(model).citations,
    ]
    text = f"We fitted the {format_model_name(model)} model ({'; '.join(citations)})"
    if len(rules) > 1 or model.measurement.candidates:
        text += (
            f", with {format_list(f'{rule} at {format_count(n, noun)}' for rule, n in rules.most_common())}"
        )
    if model.measurement.candidates:
        text += ", where auto means that the rule was a parameter of the sampler"
    attributes = describe_attributes(model, get_terms(model).attribute_methods) + _STRUCTURE_CITATIONS.get(
        model.structural.name, ""
    )
    prerequisites = format_list(list_prerequisites(model), 120)
    text += f". {attributes}, in which {prerequisites}." if prerequisites else f". {attributes}."
    templates = _PREDICTOR_METHODS | (_OCCASION_METHODS if model.data.occasions else {})
    sentences = [
        templates[name].format(format_list(lines, 100)) for name, lines in describe_predictors(model).items()
    ]
    has_columns = model.structural.get_predictors().columns
    return " ".join([text, *sentences, *([_FAIR_SCORING] if has_columns else [])])


def _describe_software(estimates: Estimates) -> str:
    versions = estimates.provenance.versions
    others = format_list(
        f"{_PACKAGES.get(name, name)} {version}" for name, version in versions.items() if name != "bayescdm"
    )
    return f"The software was bayescdm {versions['bayescdm']}, with {others}."
