"""Individual persons, in a report, a plot or a feedback sheet."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from bayescdm.data.assessment import Assessment
from bayescdm.data.limits import require_at_most
from bayescdm.errors import InputError
from bayescdm.reporting import plots
from bayescdm.reporting.document import Block, Finding, Plots, Section, Table
from bayescdm.reporting.terms import get_terms
from bayescdm.scoring.base import Scorer
from bayescdm.scoring.persons import create_scorer
from bayescdm.scoring.verdicts import tabulate_verdicts
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.model import Model
from bayescdm.spec.structural.design import PersonDesign
from bayescdm.spec.structural.person_specific import PersonSpecificStructure
from bayescdm.tables import join_labels
from bayescdm.validation import ensure_list

_MAX_LISTED_PERSONS = 20_000


def select_persons(scorer: Scorer, ids: Iterable[object] | None) -> Scorer:
    """Restrict a scorer to the persons with these ``ids``. None selects everyone."""
    if ids is None:
        return scorer
    data, requested = scorer.data, list(map(str, ensure_list(ids)))
    if not requested:
        raise InputError("ids is empty. Name some persons, or leave it out for everyone.")
    if (rows := data.person_ids.map(str).get_indexer(pd.Index(requested))).min() < 0:
        raise InputError(
            f"There is no person {requested[rows.argmin()]!r}. The first id is {str(data.person_ids[0])!r}."
        )
    if data.panel:
        rows = np.flatnonzero(np.isin(data.panel.person_index, rows))
    selected, estimates = (
        Assessment.from_scores(data.scores[rows], data.q, data.persons[rows], occasions=data.occasions),
        scorer.estimates,
    )
    if design := estimates.model.structural.get_person_design():
        # A design applies to one data set, so the selected persons would count as new ones.
        design = PersonDesign.from_data(design.matrix, scorer.model.prior_index[rows], selected)
        structural = replace(cast(PersonSpecificStructure, estimates.model.structural), design=design)
        model = Model(replace(estimates.model.spec, structural=structural), selected)
        estimates = replace(estimates, model=model, saved_provenance=estimates.provenance)
    return replace(scorer, estimates=estimates, data=selected)


def tabulate_supported_scores(scorer: Scorer) -> pd.DataFrame:
    """Tabulate persons by attributes, with NaN where `tabulate_verdicts` withholds the score."""
    verdicts, data = tabulate_verdicts(scorer), scorer.data
    scores = verdicts["estimate"].where(verdicts["withheld"] == "").to_numpy()
    labels = join_labels(data.persons) if data.occasions else data.persons
    return pd.DataFrame(scores.reshape(data.n_rows, -1), labels, data.q.attributes)


def build_section(estimates: Estimates) -> Section:
    """Build the section that lists every person."""
    require_at_most(
        estimates.provenance.n_persons,
        _MAX_LISTED_PERSONS,
        "persons to list",
        "Write persons() to a file instead.",
    )
    terms, table = get_terms(estimates.model), tabulate_supported_scores(create_scorer(estimates))
    frame = table.set_axis(table.index.map(str)).reset_index(names="person", allow_duplicates=True)
    blocks: list[Block] = [
        Plots([plots.persons.plot_persons(table, terms)], f"Each person's {terms.score}."),
        Table(
            frame,
            f"Every person's {terms.score}, or a dash where their own responses give no evidence",
            collapsed=True,
        ),
    ]
    return Section(
        "Persons",
        blocks,
        [Finding("This report holds each person's results.", "Share it as you would their marks.")],
    )
