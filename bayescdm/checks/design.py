"""Whether the Q-matrix and the data can identify the model. This needs no fit."""

import numpy as np
import pandas as pd

from bayescdm.arrays import Bools, Ints
from bayescdm.checks.identifiability import (
    Condition,
    check_completeness,
    check_identifiability,
    check_step_counts,
    format_attributes,
)
from bayescdm.checks.result import CheckResult, Status
from bayescdm.data.screening import screen_responses
from bayescdm.data.splitting import find_repeated_steps
from bayescdm.spec.model import Model
from bayescdm.text import format_list

_NO_RESPONSES = dict.fromkeys(
    ["seen", "varied", "forward", "measured"], Condition(None, "There are no responses.")
)


def check_design(model: Model) -> CheckResult:
    """Tabulate whether each condition ``passed``, with NA where it does not apply, and the ``detail``."""
    data, attrs = model.data, {}
    # A step that no one attempted identifies nothing. Without persons, the design alone is checked.
    is_attempted = (
        (model.encoded.outcomes >= 0).any(axis=0) if data.n_persons else np.ones(len(data.q.required), bool)
    )
    is_counted = is_attempted & ~find_repeated_steps(data.q)  # a person takes one copy of a split item
    rows = {
        "complete": check_completeness(model, is_attempted),
        "enough steps": check_step_counts(model, is_counted),
        "identifiable": Condition(None, "Gu and Xu's conditions are for binary attributes."),
        "distinguishable": Condition(None, "Partial mastery has no profiles."),
        **(_check_responses(model, is_attempted) if data.n_persons else _NO_RESPONSES),
    }
    if model.spec.space.is_discrete:
        class_index: Ints = np.zeros(model.spec.space.n_profiles, np.int64)
        if is_attempted.any():
            _, class_index = model.measurement.find_equivalence_classes(is_attempted)
        attrs["n_classes"] = int(class_index.max()) + 1
        rows |= {
            "identifiable": check_identifiability(model, is_counted),
            "distinguishable": _check_classes(model, class_index),
        }
    if rows["identifiable"].passed and not rows["complete"].passed:
        rows["complete"] = Condition(None, f"{rows['complete'].detail} General rules do not require that.")
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="check")).astype(
        {"passed": "boolean"}
    )
    table.attrs.update(attrs)

    if failed := [name for name, condition in rows.items() if condition.passed is False]:
        reason = "forward" if "forward" in failed else failed[0]
        names = ", ".join(
            f"enough {data.q.step_noun}s" if name == "enough steps" else name for name in failed
        )
        summary = f"The design fails {len(failed)} of {table['passed'].count()} checks ({names})."
        return CheckResult(table, Status.FAILED, f"{summary} {rows[reason].detail}", reason)
    message = "The Q-matrix and the data pass every check of the design that applies."
    if rows["identifiable"].passed is None:
        message += f" Identifiability was not judged. {rows['identifiable'].detail}"
    return CheckResult(table, Status.PASSED, message)


def _check_classes(model: Model, class_index: Ints) -> Condition:
    profiles, sizes = model.spec.space.profiles, np.bincount(class_index)
    if len(sizes) == len(profiles):
        return Condition(True, f"The {model.q.step_noun}s tell all {len(profiles):,} profiles apart.")
    is_ambiguous = np.array([(np.bincount(class_index, column) % sizes).any() for column in profiles.T])
    return Condition(
        False,
        f"The {len(profiles):,} profiles form only {len(sizes):,} distinguishable classes. For some persons, "
        f"the responses cannot determine {format_attributes(model, is_ambiguous)}.",
    )


def _check_responses(model: Model, is_attempted: Bools) -> dict[str, Condition]:
    outcomes, labels = model.encoded.outcomes, np.array(model.q.step_labels)
    is_constant = is_attempted & ~((outcomes == 0).any(axis=0) & (outcomes == 1).any(axis=0))
    unattempted, constant = format_list(labels[~is_attempted], 6), format_list(labels[is_constant], 6)
    screening = screen_responses(model.data)
    reversed_items = format_list(screening.reversed_items, 6)
    unmeasured = format_list(screening.unmeasured_attributes, 6)
    return {
        "seen": Condition(False, f"No one attempted {unattempted}.")
        if unattempted
        else Condition(True, f"Someone attempted every {model.q.step_noun}."),
        "varied": Condition(False, f"Everyone has the same outcome on {constant}.")
        if constant
        else Condition(True, f"No {model.q.step_noun} has one outcome for everyone."),
        "forward": Condition(
            False, f"Those who do well on related items do worse on {reversed_items}. Check the key."
        )
        if reversed_items
        else Condition(True, "No item runs against those that share its attributes."),
        "measured": Condition(False, f"The items of {unmeasured} are no more related than chance allows.")
        if unmeasured
        else Condition(True, "Each attribute's items are positively related."),
    }
