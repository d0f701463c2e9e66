"""The verdicts of persons who were tested repeatedly: the latest, and the change since the one before."""

import numpy as np
import pandas as pd

from bayescdm.scoring.base import Scorer


def select_latest_verdicts(
    scorer: Scorer, verdicts: pd.DataFrame, certainty: float, cutoff: float
) -> pd.DataFrame:
    """Reduce `tabulate_verdicts` to each person's last occasion. Without occasions, it is unchanged.

    It adds the ``occasion``, the ``previous_occasion`` and ``previous_verdict``, and the ``change``:
    "gained" or "lost" if both verdicts are firm and the change itself reaches ``certainty``, or else "".
    """
    if not (panel := scorer.data.panel):
        return verdicts
    attributes, labels = scorer.data.q.attributes, np.array(panel.occasions.labels)
    latest = np.setdiff1d(np.arange(scorer.data.n_rows), panel.previous_row)
    latest = latest[np.argsort(panel.person_index[latest])]
    previous, cells = panel.previous_row[latest], np.arange(len(verdicts)).reshape(-1, len(attributes))
    by_row = verdicts["verdict"].to_numpy(str)[cells]
    before, now = np.where(previous[:, None] < 0, "", by_row[previous]), by_row[latest]
    changes = type(scorer)(scorer.estimates.as_posterior, scorer.data).compute_changes(cutoff)
    is_learned, is_forgotten = (probability[latest] >= certainty for probability in changes)
    is_gained, is_lost = (
        is_learned & (before == "no") & (now == "yes"),
        is_forgotten & (before == "yes") & (now == "no"),
    )
    table: pd.DataFrame = verdicts.iloc[cells[latest].ravel()]
    return table.assign(
        occasion=labels[panel.occasion_index[latest]].repeat(len(attributes)),
        previous_occasion=labels[panel.occasion_index[previous]].repeat(len(attributes)),
        previous_verdict=before.ravel(),
        change=np.select([is_gained, is_lost], ["gained", "lost"], "").ravel(),
    ).set_axis(pd.MultiIndex.from_product([panel.ids, attributes]))
