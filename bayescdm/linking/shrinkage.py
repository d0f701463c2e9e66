"""Removes from the pseudo-counts what the monotone prior contributed to an earlier posterior.

That prior moves nearly tied latent groups closer. The new posterior applies it too, so counts at the earlier
means would have it twice, which moves an anchor by up to one SD.
"""

from dataclasses import replace

import numpy as np

from bayescdm.data.assessment import Assessment
from bayescdm.inference.mcmc.draws import SamplerConfig
from bayescdm.inference.sampling import sample_posterior
from bayescdm.kernels.steps.layout import StepKind
from bayescdm.spec.measurement.anchors import Anchors
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import create_spec

_N_ITERATIONS = 4
# The seed is fixed, so that equal arguments give equal models.
_CONFIG = SamplerConfig(seed=0, draws=500, tune=50, chains=1, cores=1, progressbar=False)


def remove_shrinkage(model: Model, anchors: Anchors, rules: list[str]) -> Anchors:
    """Shift the counts' proportions until a posterior without responses has the earlier means."""
    q, measurement, earlier = model.q, model.measurement, anchors.earlier
    kind = measurement.build_layout(rules).kind[anchors.groups.step_index]
    if not (is_monotone := kind[anchors.group_index] == StepKind.MONOTONE).any():
        return anchors
    # The step prior is the same under partial mastery, and Gibbs samples it fastest.
    spec = create_spec(
        q,
        dict(zip(q.step_keys, rules, strict=True)),
        structure="saturated",
        hierarchy=model.spec.space.hierarchy,
    )
    blank = Model(spec, Assessment.from_scores(np.full((1, len(q.items)), -1), q))
    n_trials, successes = earlier.counts.sum(axis=1), earlier.counts[:, 1]
    for _ in range(_N_ITERATIONS):
        draws = sample_posterior(blank.with_anchors(anchors), "gibbs", _CONFIG).values["probability"]
        error = earlier.held_probability - draws[:, anchors.group_index].mean(axis=0)
        successes = (successes + is_monotone * error * n_trials).clip(0, n_trials)
        counts = np.column_stack([n_trials - successes, successes])
        anchors = replace(anchors, earlier=earlier._replace(counts=counts))
    return anchors
