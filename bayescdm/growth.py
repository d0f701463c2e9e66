"""Tables of change between occasions: of the population, and of each person."""

import numpy as np
import pandas as pd

from bayescdm.arrays import Floats
from bayescdm.data.occasions import Occasions
from bayescdm.errors import InputError, Option
from bayescdm.scoring.base import Scorer
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.tables import Measure, create_rate_measure
from bayescdm.validation import resolve_choice

KINDS = ("learning", "forgetting")


def require_occasions(model: Model, purpose: str) -> Occasions:
    """Return the occasions, or raise `InputError` if the data have none."""
    if not model.data.occasions:
        raise InputError(
            f"{purpose} requires several occasions. Read the data with ", Option("occasion"), "."
        )
    return model.data.occasions


def _label_intervals(model: Model, starts: list[int], stops: list[int]) -> pd.DataFrame:
    """Label arrays of (intervals, attributes)."""
    labels, attributes = require_occasions(model, "This table").table_labels, model.q.attributes
    return pd.DataFrame(
        {
            "attribute": np.tile(attributes, len(starts)),
            "from_occasion": labels[starts].repeat(len(attributes)),
            "to_occasion": labels[stops].repeat(len(attributes)),
        }
    )


def create_growth_measure(model: Model) -> Measure:
    """The change in base rate from each occasion to the next and, with more than two, from first to last."""
    last = len(require_occasions(model, "Growth").labels) - 1
    starts, stops = [*range(last), 0][: last + (last > 1)], [*range(1, last + 1), last][: last + (last > 1)]

    def compute(values: Values, prefix: str) -> Floats:
        rates = values[f"{prefix}base_rate"]
        return rates[..., stops, :] - rates[..., starts, :]

    return Measure(_label_intervals(model, starts, stops), compute, (-1, 1))


def create_transition_measure(model: Model, kinds: tuple[str, ...] = KINDS) -> Measure:
    """The proportion of non-masters who gain an attribute, and of masters who lose it."""
    n_occasions = len(require_occasions(model, "A table of transitions").labels)
    if "learning" not in model.spec.parameters:
        raise InputError("Partial mastery has no transitions between classes. See growth().")
    labels = _label_intervals(model, [*range(n_occasions - 1)], [*range(1, n_occasions)])

    def compute(values: Values, prefix: str) -> Floats:
        learning, has_forgetting = values[f"{prefix}learning"], "forgetting" in model.spec.parameters
        rates = {
            "learning": learning,
            "forgetting": values[f"{prefix}forgetting"] if has_forgetting else 0 * learning,
        }
        return np.stack([rates[kind] for kind in kinds], axis=-3)

    return Measure(pd.concat([labels.assign(kind=kind) for kind in kinds], ignore_index=True), compute)


def create_measure(model: Model, name: str) -> Measure:
    """Create what ``contrasts(of=name)`` compares."""
    name = resolve_choice("of", name, ["base_rate", "growth", *KINDS])
    if name in KINDS:
        return create_transition_measure(model, (name,))
    return create_growth_measure(model) if name == "growth" else create_rate_measure(model)


def tabulate_person_changes(scorer: Scorer, cutoff: float = 0.5) -> pd.DataFrame:
    """Tabulate `Scorer.compute_changes` by person, occasion and attribute, without first occasions."""
    occasions, data = require_occasions(scorer.model, "learning()"), scorer.data
    assert data.panel
    rows, size = np.flatnonzero(data.panel.previous_row >= 0), len(data.q.attributes)
    learned, forgotten = scorer.compute_changes(cutoff)
    earlier = occasions.table_labels[data.panel.occasion_index[data.panel.previous_row[rows]]]
    table = pd.DataFrame(
        {
            "attribute": np.tile(data.q.attributes, len(rows)),
            "from_occasion": earlier.repeat(size),
            "learned": learned[rows].ravel(),
            "forgotten": forgotten[rows].ravel(),
        },
        data.persons[rows].repeat(size),
    )
    return table.set_index("attribute", append=True)
