"""The reports of a fit, a comparison and a selection: findings first, then evidence, then methods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bayescdm.comparison.ranking import rank_fits
from bayescdm.dif.procedure import DifResult
from bayescdm.progress import track_progress
from bayescdm.reporting import plots
from bayescdm.reporting.description import describe_data, describe_sample, format_model_name
from bayescdm.reporting.document import Finding, Section
from bayescdm.reporting.formatting import capitalize_first
from bayescdm.reporting.parameter_names import ParameterNames
from bayescdm.reporting.references import list_references
from bayescdm.reporting.rendering import render_template
from bayescdm.reporting.sections import (
    attributes,
    checks,
    dif,
    estimation,
    growth,
    information,
    linking,
    methods,
    persons,
    q_matrix,
    ranking,
    rule_probabilities,
    rule_tests,
    steps,
    subgroups,
    validity,
)
from bayescdm.selection.procedure import RuleSelection
from bayescdm.spec.estimates import Estimates
from bayescdm.subgroups.differences import Column, create_breakdown
from bayescdm.text import format_count


@track_progress("Writing the report")
def render_fit(
    estimates: Estimates,
    title: str | None,
    include_persons: bool,
    include_checks: bool,
    by: Sequence[Column] = (),
) -> str:
    """Render the report of one fit."""
    sections = [
        *_build_population_sections(estimates, by),
        *linking.build_sections(estimates),
        q_matrix.build_section({"": estimates}),
        steps.build_section(estimates),
        *information.build_sections(estimates),
        *rule_probabilities.build_sections(estimates),
        *(checks.build_sections(estimates) if include_checks else []),
        *([persons.build_section(estimates)] if include_persons else []),
        estimation.get_presenter(estimates).build_section(),
        methods.build_fit_section(estimates),
    ]
    sections = list(map(ParameterNames(estimates).translate_section, sections))
    title = title or f"{capitalize_first(format_model_name(estimates.model))} fit"
    return render_page(
        title,
        _format_subtitle(estimates),
        [*validity.list_findings(estimates), _assess_convergence(estimates)],
        sections,
    )


@track_progress("Writing the report")
def render_comparison(
    fits: Mapping[str, Estimates],
    title: str | None,
    include_persons: bool,
    include_checks: bool,
    by: Sequence[Column] = (),
) -> str:
    """Render the report of several fits."""
    result = rank_fits(fits)
    ranked, best = {name: fits[name] for name in result.table.index}, result.table.index[0]
    unconverged = [_assess_convergence(fit, str(name)) for name, fit in ranked.items() if not fit.converged]
    sections = [
        ranking.build_section(result.table, fits[best].kind),
        *([checks.build_absolute_fit_section(ranked)] if include_checks else []),
        *ranking.build_agreement_sections(ranked),
        q_matrix.build_section(ranked),
        *_build_preferred_sections(str(best), fits[best], include_persons, by),
        estimation.build_comparison_section(ranked),
        methods.build_comparison_section(fits),
    ]
    findings = [
        *validity.list_findings(fits[best]),
        *(unconverged or [Finding("Every fit converged.", tone="good")]),
        ranking.assess_ranking(result),
    ]
    return render_page(title or "Model comparison", _format_subtitle(fits[best]), findings, sections)


@track_progress("Writing the report")
def render_selection(
    selection: RuleSelection,
    title: str | None,
    include_persons: bool,
    include_checks: bool,
    by: Sequence[Column] = (),
) -> str:
    """Render the report of a rule selection."""
    findings = rule_tests.list_findings(selection)
    if selection.saturated.converged and selection.chosen.converged:
        findings.insert(0, Finding("The saturated and the chosen model both converged.", tone="good"))
    if selection.posterior is not None and not selection.posterior.converged:
        findings.append(_assess_convergence(selection.posterior, "The fit that averages over rules"))
    modes = {"the chosen model": selection.chosen, "the saturated model": selection.saturated}
    sections = [
        *rule_tests.build_sections(selection),
        *rule_probabilities.build_sections(selection.posterior),
        rule_tests.build_comparison_section(selection),
        *([checks.build_absolute_fit_section(modes)] if include_checks else []),
        q_matrix.build_section(modes),
        *_build_preferred_sections("the chosen model", selection.chosen, include_persons, by),
        methods.build_selection_section(selection),
    ]
    return render_page(
        title or "Rule selection",
        _format_subtitle(selection.chosen),
        [*validity.list_findings(selection.saturated), *findings],
        sections,
    )


@track_progress("Writing the report")
def render_dif(result: DifResult, title: str | None) -> str:
    """Render the report of a search for differential item functioning."""
    title = title or f"Do the items work alike by {result.factor.column}?"
    return render_page(
        title, describe_data(result.model), dif.list_findings(result), dif.build_sections(result)
    )


def render_page(title: str, subtitle: str, leading: Sequence[Finding], sections: Sequence[Section]) -> str:
    """Render any report. Findings are ordered: alarms, ``leading``, then the rest with "good" last."""
    findings = [(finding, section.model_name) for section in sections for finding in section.findings]
    findings.sort(key=lambda entry: (bool(entry[1]), entry[0].tone == "good"))
    return render_template(
        "report.html",
        title=title,
        subtitle=subtitle,
        findings=sorted(
            [*((finding, "") for finding in leading), *findings], key=lambda entry: entry[0].tone != "alarm"
        ),
        sections=sections,
        references=list_references(sections),
        to_svg=plots.canvas.to_svg,
    )


def _assess_convergence(estimates: Estimates, subject: str = "The fit") -> Finding:
    return ParameterNames(estimates).translate_finding(estimation.assess_convergence(estimates, subject))


def _format_subtitle(estimates: Estimates) -> str:
    return f"{describe_sample(estimates)}, {format_count(len(estimates.model.q.levels.names), 'attribute')}"


def _build_population_sections(estimates: Estimates, by: Sequence[Column]) -> list[Section]:
    if not estimates.model.data.occasions:
        return [attributes.build_section(estimates), *subgroups.build_sections(estimates, by)]
    for column in by:
        create_breakdown(estimates, column)  # it refuses any that the model does not name
    return growth.build_sections(estimates)


def _build_preferred_sections(
    name: str, estimates: Estimates, include_persons: bool, by: Sequence[Column]
) -> list[Section]:
    sections = [*_build_population_sections(estimates, by), steps.build_section(estimates)]
    sections += [persons.build_section(estimates)] if include_persons else []
    return [replace(section, title=f"{section.title} under {name}", model_name=name) for section in sections]
