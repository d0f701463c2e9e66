"""The ranking of several fits, and the agreement of their classifications."""

from collections.abc import Mapping

import pandas as pd

from bayescdm import tables
from bayescdm.comparison.agreement import tabulate_agreement
from bayescdm.comparison.ranking import Conclusion, Ranking
from bayescdm.reporting import plots
from bayescdm.reporting.document import Finding, Plots, Section, Table, Tone
from bayescdm.reporting.formatting import capitalize_first, format_intervals, format_numbers
from bayescdm.reporting.terms import WITH_INTERVALS
from bayescdm.spec.estimates import Estimates

# Each column's heading and number of decimals.
_COLUMNS = {
    "elpd_loo": ("elpd", 1),
    "elpd_diff": ("difference", 1),
    "dse": ("its SE", 1),
    "weight": ("weight", 2),
    "waic": ("WAIC", 1),
    "dic": ("DIC", 1),
    "p_loo": ("effective parameters", 1),
    "n_parameters": ("parameters", 0),
    "loglik": ("log-likelihood", 1),
    "aic": ("AIC", 1),
    "bic": ("BIC", 1),
}
# The captions of the plot and of the table.
_CAPTIONS = {
    "posterior": (
        "The elpd measures how well a model predicts the responses of a person whom it has not seen. A "
        "model whose line reaches the dashed one cannot be told from the best.",
        "Best first. Lower WAIC and DIC are better. The weights mix the models into the best predictor.",
    ),
    "mode": (
        "AIC and BIC weigh a model's fit against its size. BIC charges more for each parameter.",
        "Best first. Lower AIC and BIC are better.",
    ),
}
_AGREEMENT_CAPTIONS = {
    "attribute": "The same decision. A decision is one person's mastery of one attribute, cut at one half.",
    "profile": "The same whole profile.",
}


def assess_ranking(ranking: Ranking) -> Finding:
    """Report the conclusion."""
    best, is_reliable = ranking.table.index[0], ranking.table["converged"].all()
    headline = {
        Conclusion.CLEAR: f"{best} is clearly best." if is_reliable else f"{best} ranks first for now.",
        Conclusion.CLOSE: f"{best} ranks first, but not clearly.",
        Conclusion.CRITERIA_DISAGREE: "The criteria disagree.",
    }[ranking.conclusion]
    tone: Tone = "good" if is_reliable and ranking.conclusion is Conclusion.CLEAR else "caution"
    return Finding(headline, capitalize_first(ranking.evidence), tone)


def build_section(table: pd.DataFrame, kind: str) -> Section:
    """Build the ranking of estimates of this ``kind``."""
    columns = {
        heading: format_numbers(table[name], digits)
        for name, (heading, digits) in _COLUMNS.items()
        if name in table
    }
    frame = pd.DataFrame({"model": table.index.map(str)} | columns)
    plot_caption, table_caption = _CAPTIONS[kind]
    return Section(
        "Ranking",
        [
            Plots([plots.comparison.plot_ranking(table)], plot_caption),
            Table(frame, table_caption),
            "A ranking does not show that any of the models fits well.",
        ],
    )


def build_agreement_sections(fits: Mapping[str, Estimates]) -> list[Section]:
    """Build the section on agreement, unless the models have different attributes."""
    if len({frozenset(fit.model.q.attributes) for fit in fits.values()}) > 1:
        return []
    pairs = tabulate_agreement(fits)
    (first, second), (attribute, profile) = pairs.index[0], pairs.iloc[0]
    finding = Finding(
        f"{first} and {second} agree on {attribute:.1%} of mastery decisions.",
        f"They give the same whole profile to {profile:.1%} of persons.",
    )
    matrices = pairs.pivot_wide().map("{:.1%}".format)
    index = tables.tabulate_base_rates(fits[first]).index
    attributes = tables.join_labels(index)
    rates = [format_intervals(tables.tabulate_base_rates(fit).loc[index]) for fit in fits.values()]
    blocks = [
        *(
            Table(pd.DataFrame(matrices[column]).reset_index(names="model", allow_duplicates=True), caption)
            for column, caption in _AGREEMENT_CAPTIONS.items()
        ),
        Table(
            pd.DataFrame([attributes, *rates], ["attribute", *map(str, fits)]).T,
            f"Base rates, or mean degrees of partial mastery, {WITH_INTERVALS}.",
        ),
    ]
    return [Section("Agreement", blocks, [finding])]
