"""Step layouts built from their definition, so that kernel tests need no model."""

import numpy as np

from bayescdm.kernels.steps.layout import LinkCode, StepKind, StepLayout, StepPriors

FLAT_PRIORS = StepPriors((1.0, 1.0), (1.0, 1.0), (1.0, 1.0), 1.0)
KINDS = {"gdina": StepKind.MONOTONE, "unconstrained": StepKind.UNCONSTRAINED}
LINKS = {"llm": LinkCode.LOGIT, "rrum": LinkCode.LOG}


def enumerate_profiles(n_attributes, hierarchy=()):
    """Return the profiles in which, for each pair in ``hierarchy``, the second requires the first."""
    profiles = np.arange(2**n_attributes)[:, None] >> np.arange(n_attributes) & 1
    return profiles[[all(row[first] >= row[second] for first, second in hierarchy) for row in profiles]]


def build_layout(rules, profiles, priors=FLAT_PRIORS):
    """Return a layout with one step per rule, each with ``profiles`` as its latent groups."""
    n_groups, n_attributes = profiles.shape
    offsets = n_groups * np.arange(len(rules) + 1)
    features, n_effects = np.zeros((offsets[-1], n_attributes)), np.zeros(len(rules), np.int64)
    predecessors, successors = np.full((2, *features.shape), -1)
    single_features = {"dina": profiles.all(axis=1)[:, None], "dino": profiles.any(axis=1)[:, None]}
    for step, (rule, start) in enumerate(zip(rules, offsets[:-1], strict=True)):
        if rule not in KINDS:
            columns = single_features.get(rule, profiles)
            n_effects[step] = columns.shape[1]
            features[start : start + n_groups, : n_effects[step]] = columns
        for k, unit in enumerate(np.eye(n_attributes)):
            lower, upper = start + np.argwhere((profiles[:, None] + unit == profiles).all(axis=2)).T
            predecessors[upper, k], successors[lower, k] = lower, upper
    return StepLayout(
        offsets=offsets,
        kind=np.array([KINDS.get(rule, StepKind.LINEAR) for rule in rules]),
        link=np.array([LINKS.get(rule, LinkCode.IDENTITY) for rule in rules]),
        n_effects=n_effects,
        features=features,
        predecessors=predecessors,
        successors=successors,
        logit_center=np.tile(-np.log((1 - profiles).sum(axis=1).clip(1)), len(rules)),
        prior_shapes=np.tile(priors[:3], (len(rules), 1, 1)),
        effect_concentration=priors.effect_weights,
        anchor_counts=np.zeros((offsets[-1], 2)),
        held_probability=np.zeros(offsets[-1]),
    )
