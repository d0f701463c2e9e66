"""Verdicts on each person's attributes. A firm one requires evidence from that person's own responses."""

import math

import numpy as np
import pandas as pd

from bayescdm.scoring.base import Scorer

DEFAULT_CERTAINTY = 0.8  # the probability, for or against, at which mastery is stated
MIN_BAYES_FACTOR = 1.5  # of the person's own responses, in favor of a firm verdict


def tabulate_verdicts(
    scorer: Scorer, certainty: float = DEFAULT_CERTAINTY, cutoff: float = 0.5
) -> pd.DataFrame:
    """Tabulate `Scorer.assess_mastery` with parameter uncertainty, by person and attribute.

    It adds the ``attempted`` and ``passed`` steps, the ``verdict`` (yes, no, unsure or untested), and the
    reason for which the probability is ``withheld``, if it is:

    - untested: the person attempted no step that requires the attribute.
    - unmeasured: the test does not measure the attribute.
    - indirect: the probability reaches ``certainty`` only through other persons or other attributes.

    For an ordinal attribute, a yes applies to the levels below it too, and a no to the levels above it.
    """
    data, estimates = scorer.data, scorer.estimates
    table = type(scorer)(estimates.as_posterior, data).assess_mastery(cutoff)
    outcomes, required = data.q.compute_outcomes(data.scores), data.q.required.astype(np.float32)
    attempted, passed = ((mask @ required).astype(int).ravel() for mask in (outcomes >= 0, outcomes == 1))
    is_unmeasured = np.isin(data.q.attributes, estimates.provenance.screening.unmeasured_attributes)

    is_high, is_low = table["probability"] >= certainty, table["probability"] <= 1 - certainty
    favors_mastery = (table["log_bayes_factor"] >= math.log(MIN_BAYES_FACTOR)) & (passed > 0)
    favors_nonmastery = (table["log_bayes_factor"] <= -math.log(MIN_BAYES_FACTOR)) & (passed < attempted)
    is_indirect = (is_high & ~favors_mastery) | (is_low & ~favors_nonmastery)
    withheld = np.select(
        [attempted == 0, np.tile(is_unmeasured, data.n_rows), is_indirect],
        ["untested", "unmeasured", "indirect"],
        "",
    )
    verdict = np.select(
        [attempted == 0, withheld != "", is_high, is_low], ["untested", "unsure", "yes", "no"], "unsure"
    )
    for firm, implies in {"yes": data.q.levels.is_above, "no": data.q.levels.is_above.T}.items():
        is_implied = ((verdict == firm).reshape(-1, len(implies)) @ implies).ravel() & (
            withheld != "unmeasured"
        )
        verdict[is_implied], withheld[is_implied] = firm, ""
    return table.assign(attempted=attempted, passed=passed, verdict=verdict, withheld=withheld).set_axis(
        pd.MultiIndex.from_product([data.persons.to_flat_index(), data.q.attributes])
    )
