"""Conditions for identifiability: Gu and Xu (2019) for DINA, and Gu and Xu (2021) for general rules."""

from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools
from bayescdm.spec.model import Model
from bayescdm.text import format_list

_MIN_STEPS = 3
_TWO_LEVEL_RULES = ("dina", "dino")  # they are duals, so one set of conditions serves both


class Condition(NamedTuple):
    """A row of the design check. ``passed`` is None where the condition does not apply."""

    passed: bool | None
    detail: str


def format_attributes(model: Model, mask: Bools) -> str:
    """List the attributes in ``mask``."""
    return format_list(np.array(model.q.attributes)[mask], 6)


def check_completeness(model: Model, steps: Bools) -> Condition:
    """Check that each attribute has one of these ``steps`` that requires it alone."""
    profiles, required = model.spec.space.profiles, model.q.required[steps]
    closures = [profiles[column].all(axis=0) for column in profiles.T]  # an attribute and its prerequisites
    is_isolated = np.array(
        [(required[:, k] & (required <= row).all(axis=1)).any() for k, row in enumerate(closures)]
    )
    exception = ", but for its prerequisites" if model.spec.space.hierarchy else ""
    noun = model.q.step_noun
    if is_isolated.all():
        return Condition(True, f"Every attribute is required alone by some {noun}{exception}.")
    return Condition(
        False,
        f"No {noun} measures these attributes alone{exception}: {format_attributes(model, ~is_isolated)}.",
    )


def check_step_counts(model: Model, steps: Bools) -> Condition:
    """Check that enough of these ``steps`` require each attribute."""
    count = f"{_MIN_STEPS} {model.q.step_noun}s"
    if (has_too_few := model.q.required[steps].sum(axis=0) < _MIN_STEPS).any():
        return Condition(False, f"Fewer than {count} measure {format_attributes(model, has_too_few)}.")
    return Condition(True, f"At least {count} measure each attribute.")


def check_identifiability(model: Model, steps: Bools) -> Condition:
    """Check Gu and Xu's conditions on these ``steps``, for binary attributes."""
    if model.spec.space.hierarchy:
        return Condition(None, "Gu and Xu's conditions are for attributes without a hierarchy.")
    first_steps, (passed, detail) = steps & (model.q.step_number == 1), _check_as_items(model, steps)
    if (first_steps == steps).all():
        return Condition(passed, detail)
    if not passed:
        return Condition(False, f"{detail} Each step is counted as an item.")
    # One item's steps are not separate evidence: three steps give 4 outcomes, where three items give 8.
    if (condition := _check_as_items(model, first_steps)).passed:
        return Condition(True, f"{condition.detail} The items' first steps suffice.")
    return Condition(
        None,
        "Gu and Xu's conditions hold only if later steps count as items, which overstates their information.",
    )


def _check_as_items(model: Model, steps: Bools) -> Condition:
    required, rules = model.q.required[steps], np.array(model.measurement.rules)[steps]
    is_multi_attribute = required.sum(axis=1) > 1
    if set(rules[is_multi_attribute]) in [set(), *({rule} for rule in _TWO_LEVEL_RULES)]:
        return _check_dina(model, steps)
    if has_generic_partition(required, ~is_multi_attribute | ~np.isin(rules, _TWO_LEVEL_RULES)):
        return Condition(
            True,
            "Gu and Xu's conditions for general rules hold, so almost all parameter values are identified.",
        )
    return Condition(
        False,
        f"Gu and Xu's sufficient conditions for general rules fail: the {model.q.step_noun}s do not form two "
        "sets that each give every attribute one of its own, and a rest that measures them all again.",
    )


def _check_dina(model: Model, steps: Bools) -> Condition:
    """Necessary and sufficient: complete, three steps each, and distinct columns beside the identity."""
    prefix, required = "Gu and Xu's necessary conditions for DINA fail:", model.q.required[steps]
    if not check_completeness(model, steps).passed:
        return Condition(False, f"{prefix} the Q-matrix is not complete.")
    if not check_step_counts(model, steps).passed:
        return Condition(False, f"{prefix} an attribute has too few {model.q.step_noun}s.")
    identity_rows = (required & (required.sum(axis=1, keepdims=True) == 1)).argmax(axis=0)
    columns = np.delete(required, identity_rows, axis=0).T
    if (is_duplicate := (columns[:, None] == columns).all(axis=2).sum(axis=1) > 1).any():
        return Condition(
            False,
            f"{prefix} but for one {model.q.step_noun} each, "
            f"{format_attributes(model, is_duplicate)} always come together.",
        )
    return Condition(True, "Gu and Xu's necessary and sufficient conditions for DINA hold.")


def has_generic_partition(required: Bools, is_eligible: Bools) -> bool:
    """Return whether each attribute can be matched to two eligible steps, and has an unmatched one too.

    The unmatched steps depend on the matching, so this is solved exactly as an integer program.
    """
    from scipy import optimize, sparse

    rows, counts = np.unique(np.column_stack([required, is_eligible]), axis=0, return_counts=True)
    required, is_eligible = rows[:, :-1], rows[:, -1:]
    (row, attribute), (n_rows, n_attributes) = np.nonzero(required & is_eligible), required.shape
    # The variables count the steps of each distinct row that are matched to an attribute, then the unmatched.
    by_row = sparse.eye_array(n_rows, format="csc")[:, np.append(row, np.arange(n_rows))]
    matched = np.hstack([np.eye(n_attributes)[:, attribute], np.zeros((n_attributes, n_rows))])
    unmatched = np.hstack([np.zeros((n_attributes, len(row))), required.T])
    constraints = [
        optimize.LinearConstraint(by_row, ub=counts),
        optimize.LinearConstraint(matched, lb=2),
        optimize.LinearConstraint(unmatched, lb=1),
    ]
    n_variables = matched.shape[1]
    return bool(
        optimize.milp(np.zeros(n_variables), integrality=[1] * n_variables, constraints=constraints).success
    )
