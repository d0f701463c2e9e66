"""The step prior in PyMC. Steps of one kind share a variable, which keeps the graph small."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayescdm.arrays import Bools, Ints
from bayescdm.distributions.monotone import add_monotone_effects
from bayescdm.kernels.steps.layout import LinkCode, StepKind, StepLayout
from bayescdm.kernels.tolerances import PROBABILITY_EPSILON

_NONLINEAR_LINKS = {LinkCode.LOGIT: (pm.math.logit, pt.sigmoid), LinkCode.LOG: (pt.log, pt.exp)}


def add_probability(
    layout: StepLayout,
    steps: Sequence[str],
    groups: Sequence[str],
    factories: Mapping[str, Callable[[], TensorVariable]],
) -> TensorVariable:
    """Add the step parameters and the (G,) ``probability``. ``factories`` can create slip and guess."""
    guess_shapes, slip_shapes, group_shapes = layout.prior_shapes.transpose(1, 2, 0)
    step_index = np.repeat(np.arange(len(steps)), np.diff(layout.offsets))
    is_intermediate = ~np.isin(np.arange(len(groups)), [layout.offsets[:-1], layout.offsets[1:] - 1])

    def select_groups(step_mask: Bools) -> Ints:
        return np.flatnonzero(step_mask[step_index] & is_intermediate)

    def add_group_dim(index: Ints) -> str:
        pm.modelcontext(None).add_coord("inner_group", [groups[group] for group in index])
        return "inner_group"

    slip = factories["slip"]() if "slip" in factories else pm.Beta("slip", *slip_shapes, dims="step")
    if "guess" in factories:
        guess = factories["guess"]()
    elif (guess_shapes == 1).all():  # the same distribution, without the cost of a Beta CDF
        guess = pm.Uniform("guess", 0, 1 - slip, dims="step")
    else:
        # PyMC starts at the untruncated mean unless it exceeds the bound. Equality has no density.
        upper = (1 - slip) * (1 - PROBABILITY_EPSILON)
        guess = pm.Truncated("guess", pm.Beta.dist(*guess_shapes), lower=0, upper=upper, dims="step")

    fixed_effect = layout.features[:, 0].copy()  # a rule with one effect has no random weights
    fixed_effect[layout.offsets[1:] - 1] = 1
    effect = pt.as_tensor(fixed_effect)
    if len(index := select_groups(layout.kind == StepKind.MONOTONE)):
        effect = effect[index].set(add_monotone_effects(layout, index, add_group_dim(index)))
    for n in np.unique(layout.n_effects[layout.n_effects > 1]):
        step_mask, dims = layout.n_effects == n, (f"step_with_{n}_shares", f"share_of_{n}")
        pm.modelcontext(None).add_coords(
            {dims[0]: np.array(steps)[step_mask].tolist(), dims[1]: range(1, n + 1)}
        )
        index, weights = (
            select_groups(step_mask),
            pm.Dirichlet(f"shares_{n}", np.full(n, layout.effect_concentration), dims=dims),
        )
        weights = weights[(np.cumsum(step_mask) - 1)[step_index[index]]]
        effect = effect[index].set((weights * layout.features[index, :n]).sum(axis=1))

    lower, upper = guess[step_index], (1 - slip)[step_index]
    probability = (1 - effect) * lower + effect * upper
    for code, (link, inverse) in _NONLINEAR_LINKS.items():
        if len(index := select_groups(layout.link == code)):
            predictor = (1 - effect[index]) * link(lower[index]) + effect[index] * link(upper[index])
            probability = probability[index].set(inverse(predictor))
    if len(index := select_groups(layout.kind == StepKind.UNCONSTRAINED)):
        probability = probability[index].set(
            pm.Beta("inner_probability", *group_shapes[:, step_index[index]], dims=add_group_dim(index))
        )
    probability = pm.Deterministic("probability", probability, dims="group")
    if len(index := np.flatnonzero(layout.anchor_counts.any(axis=1))):
        (failures, successes), anchored = layout.anchor_counts[index].T, probability[index]
        pm.Potential("anchors", (failures * pt.log1p(-anchored) + successes * pt.log(anchored)).sum())
    return probability
