"""The persons' scores as a teacher reads them in a spreadsheet."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools
from bayescdm.errors import InputError
from bayescdm.kernels.likelihood.patterns import find_distinct_rows
from bayescdm.scoring.base import Scorer
from bayescdm.scoring.verdicts import tabulate_verdicts

_DECIMALS = 3
_VERDICT_COLUMNS = {"mastered": ["yes"], "not_yet": ["no"], "not_enough_evidence": ["unsure", "untested"]}


def build_person_table(scorer: Scorer) -> pd.DataFrame:
    """Join the input's other columns, the skills in words, and the rounded scores."""
    data, scores = scorer.data, scorer.score_persons()
    shape = (data.n_rows, len(data.q.attributes))
    masks, levels = {}, data.q.levels
    with suppress(InputError):  # format 1 lacks the parameter draws of a mode without its responses
        verdicts = tabulate_verdicts(replace(scorer, is_conditional=False))[
            "verdict"
        ]  # as on feedback sheets
        masks = {
            column: verdicts.isin(values).to_numpy().reshape(shape)
            for column, values in _VERDICT_COLUMNS.items()
        }
        masks |= {
            "mastered": levels.select_highest(masks["mastered"]),
            "not_yet": levels.select_lowest(masks["not_yet"]),
        }
    # A spreadsheet reads the profile 010 as the number 10.
    masks["profile_skills"] = levels.select_highest(levels.parse_profiles(scores["profile"].tolist()))

    def list_skills(mask: Bools) -> list[str]:
        representatives, index = find_distinct_rows(mask.astype(np.int8))
        names = [", ".join(np.array(data.q.attributes)[row]) for row in mask[representatives]]
        return [names[row] for row in index]

    skills = pd.DataFrame({column: list_skills(mask) for column, mask in masks.items()}, data.persons)
    results = pd.concat([skills, scores.round(_DECIMALS)], axis=1)
    # Result columns keep their names, so that programs can select them.
    person_data = data.person_data.rename(columns=lambda name: f"{name} (input)" if name in results else name)
    return pd.concat([person_data, results], axis=1)
