"""The population: base rates, and profiles or the distribution of partial mastery."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayescdm import tables
from bayescdm.correlations import tabulate_correlations
from bayescdm.data.levels import Levels, name_indicator
from bayescdm.reporting import plots
from bayescdm.reporting.description import describe_attributes
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import format_intervals, format_number, format_percent
from bayescdm.reporting.terms import WITH_INTERVALS, get_terms
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

_MAX_INTERVAL_WIDTH = 0.3  # of an informative base rate
_COPULA_HEADINGS = {"mu": "probit mean", "sd": "probit SD"}


def build_section(estimates: Estimates) -> Section:
    """Build the section."""
    rates = tables.tabulate_base_rates(estimates).sort_values("estimate")
    blocks, finding = _BUILDERS[estimates.model.spec.space.mastery](estimates, rates["estimate"])
    if len(estimates.model.q.levels.names) > 1:
        correlation_blocks, sentence = _build_correlations(estimates)
        blocks, finding = blocks + correlation_blocks, replace(finding, detail=f"{finding.detail} {sentence}")
    findings = [finding, *list_binary_findings(estimates)]
    if imprecise := list(rates.index[rates["upper"] - rates["lower"] > _MAX_INTERVAL_WIDTH]):
        detail = (
            f"The {tables.INTERVAL_PROB:.0%} interval of the {get_terms(estimates.model).rate} is wider "
            f"than {_MAX_INTERVAL_WIDTH}."
        )
        findings.append(Finding(f"The data say little about {format_list(imprecise)}.", detail, "caution"))
    if design := estimates.provenance.survey_design:
        findings.append(Finding("The intervals allow for the survey's design.", f"It has {design}."))
    elif estimates.provenance.is_weighted:
        detail = "If persons were sampled in clusters, such as schools, the intervals are too narrow."
        findings.append(
            Finding("The intervals allow for the weights, but not for clusters or strata.", detail)
        )
    return Section("Attributes", blocks, findings)


def list_binary_findings(estimates: Estimates) -> list[Finding]:
    """Report the attributes on which degrees of mastery add nothing."""
    names = tables.find_effectively_binary(estimates)
    detail = (
        "Nearly everyone lies close to no mastery or full mastery there, so degrees of mastery add little."
    )
    return (
        [Finding(f"Mastery is effectively binary for {format_list(names)}.", detail, "caution")]
        if names
        else []
    )


def format_attribute_table(estimates: Estimates) -> pd.DataFrame:
    """Format the base rates, and any probit-scale means and SDs."""
    rates = format_intervals(tables.tabulate_base_rates(estimates))
    copula = {
        _COPULA_HEADINGS[str(name)]: format_intervals(rows)
        for name, rows in tables.tabulate_distribution(estimates).groupby("parameter")
        if name in _COPULA_HEADINGS
    }
    return pd.DataFrame(
        {"attribute": estimates.model.q.attributes, get_terms(estimates.model).rate: rates} | copula
    )


def _format_profiles(estimates: Estimates, count: int) -> pd.DataFrame:
    rows = tables.tabulate_proportions(estimates).nlargest(count, "estimate")
    return pd.DataFrame({"profile": rows.index, "proportion": format_intervals(rows, digits=3)})


def _describe_profile(levels: Levels, profile: str) -> str:
    attributes = levels.names
    if levels.chains:
        return f"levels {', '.join(profile)}" if profile[1:] else f"level {profile}"
    mastered, unmastered = (
        [name for name, bit in zip(attributes, profile, strict=True) if bit == digit] for digit in "10"
    )
    if not mastered or not unmastered:
        return "every attribute" if mastered else "no attribute"
    return (
        f"only {format_list(mastered)}"
        if len(mastered) <= len(unmastered)
        else f"all but {format_list(unmastered)}"
    )


def format_level_table(estimates: Estimates) -> Table:
    """Format the proportion of persons at each level of the ordinal attributes."""
    rows = tables.tabulate_level_proportions(estimates)
    cells = pd.Series(format_intervals(rows), rows.index).unstack(fill_value="")
    order = rows.reset_index("level").index.unique()  # unstack sorts the attributes by name
    frame = cells.reindex(order).add_prefix("level ").rename_axis(columns=None)
    return Table(frame.reset_index(), f"The share of persons at each level, {WITH_INTERVALS}")


def _build_binary(estimates: Estimates, rates: "pd.Series[float]") -> tuple[list[Block], Finding]:
    lowest, highest = map(format_percent, rates.iloc[[0, -1]])
    figures = [plots.attributes.plot_base_rates(estimates)]
    definition = "A base rate is the share of persons who have mastered an attribute."
    if chains := estimates.model.q.levels.chains:
        definition += f" {name_indicator(next(iter(chains)), 2)} means level 2 or above."
    legend = f"Lines are {tables.INTERVAL_PROB:.0%} intervals."
    table = Table(format_attribute_table(estimates), f"Attributes, {WITH_INTERVALS}", collapsed=True)
    if len(rates) == 1:
        return [Plots(figures, f"{definition} {legend}"), table], Finding(
            f"{lowest} of persons have mastered {rates.index[0]}."
        )
    blocks: list[Block] = [
        Plots(
            [*figures, plots.attributes.plot_profiles(estimates)],
            f"{definition} A profile is a combination of mastered attributes. {legend}",
        ),
        table,
        *([format_level_table(estimates)] if chains else []),
        Table(
            _format_profiles(estimates, 20),
            f"The commonest profiles, {WITH_INTERVALS}: a digit for each attribute, in the order above",
            collapsed=True,
        ),
    ]
    first, second = (
        f"{_describe_profile(estimates.model.q.levels, str(profile))} ({format_percent(proportion)})"
        for profile, proportion in tables.tabulate_proportions(estimates)["estimate"].nlargest(2).items()
    )
    headline = (
        f"Mastery runs from {lowest} of persons for {rates.index[0]} to {highest} for {rates.index[-1]}."
    )
    return blocks, Finding(headline, f"The commonest profiles: {first} and {second}.")


def _sort_by_strength(pairs: pd.DataFrame) -> pd.DataFrame:
    return pairs.iloc[np.argsort(-pairs["estimate"].abs().to_numpy(), kind="stable")]


def _format_correlations(pairs: pd.DataFrame) -> pd.DataFrame:
    names = {"attribute": list(pairs["attribute"]), "with": list(pairs["other_attribute"])}
    return pd.DataFrame(names | {"correlation": format_intervals(pairs)})


def _build_correlations(estimates: Estimates) -> tuple[list[Block], str]:
    """Return the blocks on the correlations, and a sentence for the findings."""
    pairs, terms = tabulate_correlations(estimates), get_terms(estimates.model)
    caption = f"{terms.correlation_title}, {WITH_INTERVALS}"
    table = Table(_format_correlations(_sort_by_strength(pairs)), caption, collapsed=True)
    if pairs["sd"].isna().all():
        sentence = "The data do not determine the correlations between attributes."
        return [f"{sentence} Those below are one of many sets that fit equally well.", table], sentence
    figure = plots.attributes.plot_correlations(estimates.model, pairs)
    blocks: list[Block] = [Plots([figure], terms.correlation_caption), table]
    extremes = dict.fromkeys(map(format_number, [pairs["estimate"].min(), pairs["estimate"].max()]))
    summary = describe_attributes(estimates.model, terms.correlation_summary)
    return blocks, f"{summary} {' to '.join(extremes)}."


def _build_partial(estimates: Estimates, rates: "pd.Series[float]") -> tuple[list[Block], Finding]:
    lowest, highest = map(format_number, rates.iloc[[0, -1]])
    detail = "Mastery is a degree from 0 to 1."
    caption = f"{detail} The bars show how the model spreads the population over it."
    blocks: list[Block] = [
        Plots([plots.attributes.plot_mastery(estimates)], caption),
        Table(format_attribute_table(estimates), f"Attributes, {WITH_INTERVALS}"),
    ]
    if len(rates) == 1:
        return blocks, Finding(f"Mean mastery of {rates.index[0]} is {lowest}.", detail)
    headline = f"Mean mastery runs from {lowest} for {rates.index[0]} to {highest} for {rates.index[-1]}."
    return blocks, Finding(headline, detail)


_BUILDERS = {"binary": _build_binary, "partial": _build_partial}

# The few profiles or correlations that a printed summary shows.
DEPENDENCE_SUMMARIES: dict[str, Callable[[Estimates], Table]] = {
    "binary": lambda estimates: Table(_format_profiles(estimates, 5), "Commonest profiles"),
    "partial": lambda estimates: Table(
        _format_correlations(_sort_by_strength(tabulate_correlations(estimates)).head(6)),
        "Strongest correlations",
    ),
}
