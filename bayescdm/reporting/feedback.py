"""Feedback for a teacher: a class overview, then a sheet for each person."""

from collections.abc import Mapping
from numbers import Real

from bayescdm.data.limits import require_at_most
from bayescdm.errors import InputError
from bayescdm.progress import track_progress
from bayescdm.reporting.changes import select_latest_verdicts
from bayescdm.reporting.levels import describe_levels, name_skills
from bayescdm.reporting.rendering import render_template
from bayescdm.reporting.terms import get_terms
from bayescdm.scoring.base import Scorer
from bayescdm.scoring.verdicts import tabulate_verdicts
from bayescdm.text import format_count, format_list

MAX_SHEETS = 5_000

_VERDICTS = {"yes": "Mastered", "unsure": "Not enough evidence", "no": "Not yet", "untested": "Not tested"}


@track_progress("Writing feedback")
def render_feedback(
    scorer: Scorer, names: Mapping[str, str], certainty: float, cutoff: float, title: str | None
) -> str:
    """Render the sheets of the scorer's persons."""
    data, attributes = scorer.data, scorer.data.q.attributes
    require_at_most(data.n_persons, MAX_SHEETS, "feedback sheets", "Choose a class with ids= or responses=.")
    if not (isinstance(certainty, Real) and 0.5 < float(certainty) < 1):
        raise InputError(f"certainty is {certainty!r}, but must lie between 0.5 and 1, such as 0.8.")
    levels = data.q.levels
    if unknown := [name for name in names if name not in (*attributes, *levels.names)]:
        raise InputError(
            f"names has {unknown[0]!r}, which is not an attribute. Choose from {format_list(attributes, 16)}."
        )

    table = select_latest_verdicts(scorer, tabulate_verdicts(scorer, certainty, cutoff), certainty, cutoff)
    n_attributes = len(attributes)
    table, skill_names = describe_levels(table, levels, names), name_skills(levels, names)
    table["skill"] = skill_names * data.n_persons
    probability, is_binary = table["probability"], get_terms(scorer.model).is_probability
    # An "unsure" probability of 79.6% must not round to "80%", which the legend defines as mastered.
    margin = min(0.01, certainty - 0.5)
    table["probability"] = probability.clip(1 - certainty + margin, certainty - margin).where(
        table["verdict"] == "unsure", probability
    )
    screening = scorer.estimates.provenance.screening
    rows = table.to_dict("records")
    skills = [
        (
            rows[k]["skill"],
            table["verdict"].iloc[k::n_attributes].value_counts().reindex(list(_VERDICTS), fill_value=0),
        )
        for k in range(n_attributes)
    ]
    n_unmastered = max(counts["no"] for _, counts in skills)
    return render_template(
        "feedback.html",
        title=title or "Feedback",
        subtitle=f"{format_count(data.n_persons, 'learner')}, {format_count(len(levels.names), 'skill')}",
        converged=scorer.estimates.converged,
        persons=[
            (person, rows[n_attributes * index : n_attributes * (index + 1)])
            for index, person in enumerate(data.person_ids)
        ],
        has_occasions=bool(data.occasions),
        skills=skills,
        n_unmastered=n_unmastered,
        unmeasured_skills=[skill_names[attributes.index(name)] for name in screening.unmeasured_attributes],
        reversed_items=screening.reversed_items,
        priority_skills=[skill for skill, counts in skills if counts["no"] == n_unmastered > 0],
        verdicts=_VERDICTS
        | ({} if is_binary else {"yes": "Mostly mastered" if cutoff >= 0.5 else "Under way"}),
        is_binary=is_binary,
        certainty=certainty,
        cutoff=cutoff,
        question_noun="question parts" if scorer.model.q.step_noun == "step" else "questions",
    )
