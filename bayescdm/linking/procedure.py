"""The ``anchor`` and ``drift`` arguments of a model constructor."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from bayescdm.arrays import Bools
from bayescdm.data.normalization import format_quoted_list
from bayescdm.data.qmatrix import QMatrix
from bayescdm.errors import InputError, Option
from bayescdm.linking.drift import find_drifted_items, run_drift_tests
from bayescdm.linking.earlier import find_estimated_items, summarize_earlier_fit
from bayescdm.linking.matching import match_items
from bayescdm.linking.shrinkage import remove_shrinkage
from bayescdm.spec.estimates import Estimates
from bayescdm.spec.measurement.anchors import Anchors, DriftTests
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import ModelSpec
from bayescdm.spec.rules import select_steps
from bayescdm.validation import ensure_list

FREE_DRIFTED, FREE_NONE = "auto", "none"  # the values of ``drift`` that are not item names

type Drift = str | Iterable[str]


def link_model(model: Model, earlier: Estimates | None, drift: Drift) -> ModelSpec:
    """Return the description of ``model`` with the anchors that ``earlier`` supplies, if it is given."""
    names = ensure_list(drift)
    is_automatic = names == [FREE_DRIFTED]
    if earlier is None:
        if not is_automatic:
            raise InputError(Option("drift"), " applies to anchors, so it requires ", Option("anchor"), ".")
        return model.spec
    q, measurement = model.q, model.measurement
    is_freed = _select_items(q, [] if is_automatic or names == [FREE_NONE] else names)
    match = match_items(measurement, earlier.model.measurement, ~is_freed, find_estimated_items(earlier))
    is_attempted = (model.encoded.outcomes >= 0).any(axis=0)
    if unlinked := _list_unlinked_attributes(q, match.is_shared, is_attempted):
        raise InputError(
            "No answered item that the data share with ",
            Option("anchor"),
            f" measures {unlinked}, so the cohorts cannot be linked there. The shared items are "
            f"{format_quoted_list(compress(q.items, match.is_shared))}. Add one that measures it, or leave "
            "out the items that require it.",
        )
    anchors = Anchors(
        groups=measurement.latent_groups,
        earlier=summarize_earlier_fit(earlier, measurement, match),
        is_shared=match.is_shared,
        is_freed=is_freed,
        drift_tests=DriftTests.allocate(len(q.items)),
    )
    if earlier.kind == "posterior" and earlier.model.measurement.monotone:
        anchors = remove_shrinkage(model, anchors, match.rules)
    if is_attempted.any():
        anchors = replace(anchors, drift_tests=run_drift_tests(model, anchors, match.rules))
    if is_automatic:
        anchors = replace(anchors, is_freed=find_drifted_items(anchors.drift_tests))
        if unlinked := _list_unlinked_attributes(q, anchors.is_anchor, is_attempted):
            raise InputError(
                f"Every anchor that measures {unlinked} has drifted, so the cohorts cannot be linked there. "
                f"The drifted items are {format_quoted_list(anchors.list_items(anchors.is_freed), 20)}. "
                "Check their keys, or fit without ",
                Option("anchor"),
                ". To keep them as anchors and see their tests, pass ",
                Option("drift", FREE_NONE),
                ".",
            )
    options = zip(anchors.step_mask, match.rules, measurement.rule_options, strict=True)
    rule_options = tuple((rule,) if is_anchor else requested for is_anchor, rule, requested in options)
    return replace(model.spec, measurement=replace(measurement, anchors=anchors, rule_options=rule_options))


def _select_items(q: QMatrix, names: list[str]) -> Bools:
    mask = np.zeros(len(q.items), bool)
    for name in names:
        mask[q.step_item[select_steps(q, name, "drift")]] = True
    return mask


def _list_unlinked_attributes(q: QMatrix, is_anchor: Bools, is_attempted: Bools) -> str:
    """Name the attributes that no attempted step of an anchor requires. Without responses, all count."""
    is_linking = is_anchor[q.step_item] & (is_attempted | ~is_attempted.any())
    names = list(compress(q.attributes, ~q.required[is_linking].any(axis=0)))
    return format_quoted_list(names) if names else ""
