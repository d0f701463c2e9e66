"""The sections of the checks: each one's headline and evidence, but no person's results."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayescdm.checks import predictive, q_validation
from bayescdm.checks.registry import list_checks, run_or_skip_check
from bayescdm.checks.result import Status
from bayescdm.reporting import plots
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.formatting import MISSING, format_number, format_numbers, format_p_value
from bayescdm.reporting.sections.linking import build_drift_evidence
from bayescdm.spec.estimates import Estimates
from bayescdm.text import format_list

_MAX_ROWS = 20
_MAX_MESA_PLOTS = 4
_WALD_METHOD = "a variant of the stepwise Wald method (Ma & de la Torre, 2020)"
_M2_CAPTION = (
    "M2 tests the items' mean scores and mean products (Maydeu-Olivares, 2013; Ma, 2020). RMSEA, with its "
    "90% interval, and SRMSR give the size of the misfit. A wrong Q-matrix can still have an RMSEA below "
    "0.05, so use them to compare models."
)
_SD_NAMES = {"posterior": "posterior SD", "mode": "standard error"}


class _Presentation(NamedTuple):
    section: str
    subject: str
    passed_headline: str
    failed_headline: str
    build_evidence: Callable[[Any, Estimates], list[Block]]
    assumes: tuple[str, ...] = ()  # checks whose failure makes a pass of this one meaningless


def build_sections(estimates: Estimates) -> list[Section]:
    """Run every check, and build a section for each topic."""
    return [
        _build_section(title, names, estimates)
        for title, names in groupby(list_checks(estimates), lambda name: _get_presentation(name).section)
    ]


def _get_presentation(name: str) -> _Presentation:
    return _PRESENTATIONS.get(name) or _Presentation(
        "Other checks",
        f"The {name} check",
        f"The {name} check passes.",
        f"The {name} check fails.",
        _build_preview,
    )


def _build_section(title: str, names: Iterable[str], estimates: Estimates) -> Section:
    blocks, findings, skipped = list[Block](), list[Finding](), list[Finding]()
    for name in names:
        result, presentation = run_or_skip_check(name, estimates), _get_presentation(name)
        if result.table is None:
            blocks.append(f"{presentation.subject} was skipped. {result.message}")
        else:
            blocks += [result.message, *presentation.build_evidence(result.table, estimates)]
        is_void = any(
            run_or_skip_check(other, estimates).status is Status.FAILED for other in presentation.assumes
        )
        if result.status is Status.PASSED and is_void:
            blocks.append(
                "That result assumes distinct attributes, which the dimensionality check does not support."
            )
        elif result.status is Status.PASSED:
            findings.append(Finding(presentation.passed_headline, result.message, "good"))
        elif result.status is Status.FAILED:
            findings.append(Finding(presentation.failed_headline, result.message, "caution"))
        else:
            skipped.append(Finding(f"{title}: not checked.", str(blocks[0])))
    return Section(title, blocks, findings or skipped[:1])


def _build_preview(table: pd.DataFrame, estimates: Estimates) -> list[Block]:
    preview = Table(pd.DataFrame(table).head(_MAX_ROWS).reset_index(), "Its first rows", collapsed=True)
    return [] if table.index.equals(estimates.model.data.persons) else [preview]


def _build_design(table: pd.DataFrame, estimates: Estimates) -> list[Block]:
    status = table["passed"].map({True: "passed", False: "failed"}).fillna(MISSING)
    names = table.rename(index={"enough steps": f"enough {estimates.model.q.step_noun}s"}).index
    frame = pd.DataFrame({"check": names, "result": list(status), "detail": list(table["detail"])})
    caption = "Checks of the design, with the conditions of identifiability (Gu & Xu, 2019; Gu & Xu, 2021)"
    return [Table(frame, caption, collapsed=bool(table["passed"].all()))]


def build_absolute_fit_section(fits: Mapping[str, Estimates]) -> Section:
    """Build the section that tests each of several fits against the data. The first is the preferred one."""
    results = {str(name): run_or_skip_check("model_fit", estimates) for name, estimates in fits.items()}
    rows = [
        {"model": name} | _format_model_fit(result.table)
        for name, result in results.items()
        if result.table is not None
    ]
    blocks: list[Block] = [Table(pd.DataFrame(rows), _M2_CAPTION)] if rows else []
    blocks += [
        f"{name}: {result.message}"
        for name, result in results.items()
        if result.status is Status.INCONCLUSIVE
    ]
    blocks.append("A single fit's report also checks its items, its persons and its reliability.")
    (name, result), *_ = results.items()
    finding = {
        Status.PASSED: Finding(f"M2 finds no misfit of {name}.", result.message, "good"),
        Status.FAILED: Finding(f"M2 rejects {name}.", result.message, "caution"),
        Status.INCONCLUSIVE: Finding(f"The fit of {name} was not tested.", result.message),
    }[result.status]
    return Section("Absolute fit", blocks, [finding])


def _format_model_fit(statistics: pd.Series) -> dict[str, str]:
    rmsea, *interval = format_numbers(statistics[["rmsea", "rmsea_lower", "rmsea_upper"]], 3)
    return {
        "M2": format_number(statistics["m2"], 1),
        "df": format_number(statistics["df"], 0),
        "p": format_p_value(statistics["p_value"]),
        "RMSEA": rmsea if rmsea == MISSING else f"{rmsea} ({' to '.join(interval)})",
        "SRMSR": format_number(statistics["srmsr"], 3),
    }


def _build_model_fit(statistics: pd.Series, _: Estimates) -> list[Block]:
    table = Table(
        pd.DataFrame([_format_model_fit(statistics)]), f"{_M2_CAPTION} {statistics['note']}".strip()
    )
    return [] if np.isnan(statistics["m2"]) else [table]


def _build_predictive(table: pd.DataFrame, estimates: Estimates) -> list[Block]:
    figures = [plots.checks.plot_total_scores(table)]
    if (table["statistic"] == predictive.ODDS_RATIO).any():
        figures.append(plots.checks.plot_odds_ratios(table))
    caption = (
        f"The data against {table.attrs['draws']} replicates drawn from the {estimates.kind}, with the same "
        "blanks (Sinharay & Almond, 2007). One point in twenty leaves its bar by chance, so a cross marks "
        f"only those too far out for that. {table.attrs['note']}"
    )
    rows = table.sort_values("z", key=np.abs, ascending=False).head(_MAX_ROWS)
    columns = {
        "statistic": (rows["statistic"] + " " + rows["score"].astype("string").fillna("")).str.strip(),
        "items": [
            format_list(filter(None, pair)) for pair in zip(rows["item"], rows["other_item"], strict=True)
        ],
        "observed": format_numbers(rows["observed"], 3),
        "expected": format_numbers(rows["expected"], 3),
        "z": format_numbers(rows["z"], 1),
        "adjusted p": format_numbers(rows["p_adjusted"], 3),
    }
    return [
        Plots(figures, caption.strip()),
        Table(pd.DataFrame(columns), "The statistics furthest off", collapsed=True),
    ]


def _build_item_fit(table: pd.DataFrame, _: Estimates) -> list[Block]:
    columns = {
        "item": table.index,
        "chi-squared": format_numbers(table["statistic"], 1),
        "df": format_numbers(table["df"].to_numpy(float, na_value=np.nan), 0),
        "adjusted p": list(map(format_p_value, table["p_adjusted"])),
        "SRMSR": format_numbers(table["srmsr"], 3),
        "worst pair": list(table["worst_pair"]),
        "residual correlation": format_numbers(table["residual"], 3),
    }
    return [Table(pd.DataFrame(columns), "Each item's part in M2, with Holm's adjustment", collapsed=True)]


def _build_person_fit(*_: object) -> list[Block]:
    return [
        "Each person's standardised log-likelihood (Cui & Li, 2015) was compared with those of persons "
        "simulated from the fit."
    ]


def _build_dimensionality(_: pd.Series, estimates: Estimates) -> list[Block]:
    return [
        f"The baseline is a two-parameter logistic model of each {estimates.model.q.step_noun}, on one "
        "normal ability. Elpd is the expected log predictive density of new persons' responses: higher is "
        "better."
    ]


def _build_reliability(table: pd.DataFrame, _: Estimates) -> list[Block]:
    caption = (
        "Reliability is the share of an attribute's variance that its scores hold. SEM is their error."
        if "sem" in table
        else "Accuracy is the chance that a classification is right, and consistency the chance that a "
        "parallel test repeats it (Johnson & Sinharay, 2018). Reliability is that of the probability of "
        "mastery."
    )
    return [
        Table(table.rename(index={"profile": "whole profile"}, columns={"sem": "SEM"}).reset_index(), caption)
    ]


def _build_q_validation(table: pd.DataFrame, estimates: Estimates) -> list[Block]:
    changed, q = table[table["changed"]], estimates.model.q
    if changed.empty:
        return [f"Each row was checked by {_WALD_METHOD}."] if len(q.attributes) > 1 else []
    columns = {
        estimates.model.q.step_noun: np.array(q.step_labels)[changed.index],
        "add": changed["add"].replace("", MISSING),
        "drop": changed["drop"].replace("", MISSING),
        "PVAF now": changed["pvaf_current"],
        "PVAF then": changed["pvaf_suggested"],
    }
    steps = list(changed.nsmallest(_MAX_MESA_PLOTS, "pvaf_current").index)
    mesas = zip(steps, q_validation.tabulate_mesas(estimates, table, steps), strict=True)
    return [
        Table(
            pd.DataFrame(columns),
            f"Suggestions by {_WALD_METHOD}. PVAF is the proportion of variance accounted for (de la Torre "
            "& Chiu, 2016).",
        ),
        Plots(
            [plots.checks.plot_mesa(candidates, q.step_labels[step]) for step, candidates in mesas],
            "The right attributes lie at the edge of the plateau, past which more add little. "
            f"The digits stand for {format_list(q.attributes, 16)}.",
        ),
    ]


def _build_prior_influence(table: pd.DataFrame, estimates: Estimates) -> list[Block]:
    sd_name = _SD_NAMES[estimates.kind]
    caption = (
        f"Each estimate's {sd_name} over its prior SD. Past the line, the prior says more than the data."
    )
    if n_unknown := table["ratio"].isna().sum():
        caption += f" Not shown: {n_unknown:,} that the data leave without a standard error."
    rows = table.sort_values("ratio", ascending=False, na_position="first").head(_MAX_ROWS)
    frame = rows[["sd", "prior_sd", "ratio"]].set_axis([sd_name, "prior SD", "ratio"], axis=1).reset_index()
    figures = [Plots([plots.checks.plot_prior_influence(table)], caption)] if n_unknown < len(table) else []
    return [*figures, Table(frame, "The estimates that the data say least about", collapsed=True)]


_PRESENTATIONS = {
    "design": _Presentation(
        "Design",
        "The check of the design",
        "The design passes its checks.",
        "The design has gaps.",
        _build_design,
    ),
    "model_fit": _Presentation(
        "Model fit", "M2", "M2 finds no misfit.", "M2 rejects the model.", _build_model_fit
    ),
    "ppc": _Presentation(
        "Model fit",
        "The predictive check",
        "The predictive checks pass.",
        "Some predictive checks fail.",
        _build_predictive,
    ),
    "item_fit": _Presentation(
        "Model fit", "Item fit", "The items fit.", "Some items fit poorly.", _build_item_fit
    ),
    "person_fit": _Presentation(
        "Model fit", "Person fit", "The persons fit.", "Some persons fit poorly.", _build_person_fit
    ),
    "dimensionality": _Presentation(
        "Dimensionality",
        "The dimensionality check",
        "The attributes predict better than one ability.",
        "The attributes do not predict better than one ability.",
        _build_dimensionality,
    ),
    "reliability": _Presentation(
        "Reliability",
        "Reliability",
        "If the model holds, each attribute is measured reliably.",
        "Some attributes are measured with limited reliability.",
        _build_reliability,
        ("dimensionality",),
    ),
    "validate_q": _Presentation(
        "Q-matrix validation",
        "Validation",
        "No change to a single row of the Q-matrix is suggested.",
        "The Q-matrix deserves a second look.",
        _build_q_validation,
        ("dimensionality",),
    ),
    "prior_influence": _Presentation(
        "Prior influence",
        "This check",
        "The priors matter little.",
        "Some estimates are mostly prior.",
        _build_prior_influence,
    ),
    "anchors": _Presentation(
        "Anchors",
        "The check of anchors",
        "The anchors in use are stable.",
        "Some anchors drifted.",
        build_drift_evidence,
    ),
}
