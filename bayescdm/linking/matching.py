"""The correspondence between a model's items and those of an earlier fit."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Bools, Ints
from bayescdm.data.normalization import format_quoted_list, match_names
from bayescdm.errors import InputError, Option
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.text import format_count, format_list

_RENAME = "If it is another item, rename it."


class Match(NamedTuple):
    """The shared items among a model's J items with S steps, and the A latent groups of those items."""

    is_shared: Bools  # (J,)
    rules: list[str]  # (S,) the earlier rule where a shared step averages over rules, and otherwise its own
    group_index: Ints  # (A,) in the earlier fit
    attribute_index: Ints  # (K,) in the earlier fit, or -1


def match_items(
    measurement: MeasurementModel, earlier: MeasurementModel, is_candidate: Bools, is_estimated: Bools
) -> Match:
    """Match by name the items in ``is_candidate`` with the earlier ones in ``is_estimated``.

    Raises `InputError` if there is no such item, or if one differs between the two models.
    """
    groups, earlier_groups = measurement.latent_groups, earlier.latent_groups
    q, earlier_q = groups.q, earlier_groups.q
    if groups.space.mastery != earlier_groups.space.mastery:
        raise InputError(
            Option("anchor"),
            f" is a fit with {earlier_groups.space.mastery} mastery, and this model has "
            f"{groups.space.mastery} mastery. Fit both cohorts with the same kind of model.",
        )
    item_index = _match_indices(q.items, earlier_q.items)
    is_shared = is_candidate & (item_index >= 0) & is_estimated[item_index]
    if not is_shared.any():
        raise InputError(
            Option("anchor"),
            f" shares no item with the data. It has estimates of "
            f"{format_quoted_list(compress(earlier_q.items, is_estimated))}, and the items to link are "
            f"{format_quoted_list(compress(q.items, is_candidate))}. Give each shared item one name in both.",
        )
    attribute_index = _match_indices(q.attributes, earlier_q.attributes)
    rules, group_index = list(measurement.rules), list[int]()
    for item in np.flatnonzero(is_shared):
        steps, earlier_steps = (
            np.flatnonzero(q.step_item == item),
            np.flatnonzero(earlier_q.step_item == item_index[item]),
        )
        if len(steps) != len(earlier_steps):
            raise InputError(
                f"Item {q.items[item]!r} has {format_count(len(steps), 'step')}, "
                f"but {len(earlier_steps)} in ",
                Option("anchor"),
                f". Score it in the same way, with the same max_score. {_RENAME}",
            )
        for step, earlier_step in zip(steps.tolist(), earlier_steps.tolist(), strict=True):
            group_index += _match_groups(measurement, earlier, step, earlier_step, attribute_index)
            rules[step] = _match_rule(measurement, earlier, step, earlier_step)
    return Match(is_shared, rules, np.array(group_index), attribute_index)


def _match_indices(names: tuple[str, ...], earlier_names: tuple[str, ...]) -> Ints:
    return np.array([-1 if index is None else index for index in match_names(names, earlier_names)])


def _match_groups(
    measurement: MeasurementModel,
    earlier: MeasurementModel,
    step: int,
    earlier_step: int,
    attribute_index: Ints,
) -> list[int]:
    """Return the earlier index of each latent group of ``step``. The attributes may be in another order."""
    groups, earlier_groups = measurement.latent_groups, earlier.latent_groups
    q, earlier_q = groups.q, earlier_groups.q
    required = attribute_index[q.required[step]]
    if sorted(required) != np.flatnonzero(earlier_q.required[earlier_step]).tolist():
        raise InputError(
            f"{q.step_labels[step]!r} requires {format_list(compress(q.attributes, q.required[step]))}, but "
            f"{format_list(compress(earlier_q.attributes, earlier_q.required[earlier_step]))} in ",
            Option("anchor"),
            f". Give it the same row in both Q-matrices, with the same attribute names. {_RENAME}",
        )
    earlier_profiles = earlier_groups.reduced_profiles[earlier_step]
    is_equal = (groups.reduced_profiles[step][:, None, np.argsort(required)] == earlier_profiles).all(axis=2)
    if not is_equal.any(axis=1).all():
        raise InputError(
            f"{q.step_labels[step]!r} has a latent group that the hierarchy of ",
            Option("anchor"),
            " excludes. Give this model the earlier fit's ",
            Option("hierarchy"),
            ".",
        )
    return list(earlier_groups.offsets[earlier_step] + is_equal.argmax(axis=1))


def _match_rule(
    measurement: MeasurementModel, earlier: MeasurementModel, step: int, earlier_step: int
) -> str:
    """An earlier step that averaged over rules has the saturated one, which nests its estimates."""
    (rule, *others), earlier_rule = measurement.rule_options[step], earlier.rules[earlier_step]
    if others:
        return earlier_rule
    if rule != earlier_rule and measurement.latent_groups.sizes[step] > 2:
        raise InputError(
            f"{measurement.latent_groups.q.step_labels[step]!r} has the rule {rule}, but "
            f"{earlier.rule_labels[earlier_step]} in ",
            Option("anchor"),
            f". Give it the rule {earlier_rule}. {_RENAME}",
        )
    return rule
