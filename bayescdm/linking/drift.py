"""Likelihood-ratio tests of the hypothesis that an anchor has the same parameters in both cohorts.

The anchors' pseudo-counts stand for the earlier cohort's responses, so each test allows for the uncertainty
of both. A freed item fits its pseudo-counts and the new responses with separate parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from scipy import special

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.factors import get_person_column
from bayescdm.data.predictors import Predictors
from bayescdm.data.splitting import select_split_factor
from bayescdm.dif.item_tests import ItemTests, compute_likelihood_ratios, purify_anchors
from bayescdm.dif.refits import ItemSet, NeighborSearch, Refit
from bayescdm.inference.optimization.objective import Objective
from bayescdm.inference.optimization.optimum import create_objective
from bayescdm.inference.optimization.search import create_initial_probability
from bayescdm.linking.earlier import fit_rule_probabilities
from bayescdm.multiple_testing import adjust_p_values
from bayescdm.spec.measurement.anchors import Anchors, DriftTests
from bayescdm.spec.model import Model
from bayescdm.spec.model_spec import create_spec
from bayescdm.spec.priors import Priors
from bayescdm.spec.structural.discrete import MAX_STORED_PROFILES

DRIFT_LEVEL = 0.05  # of the tests of all anchors together

_N_EFFECT_NODES = 1024  # of a continuous space


def compute_p_values(tests: DriftTests) -> tuple[Floats, Floats]:
    """Return each item's p-value, and that after Holm's adjustment."""
    p_values = special.chdtrc(tests.df, tests.statistic)
    return p_values, adjust_p_values(p_values, "holm")


def find_drifted_items(tests: DriftTests) -> Bools:
    """Return which items differ between the cohorts."""
    return compute_p_values(tests)[1] <= DRIFT_LEVEL


def run_drift_tests(model: Model, anchors: Anchors, rules: list[str]) -> DriftTests:
    """Test each anchor against the others, then again without the flagged ones, until those are stable."""
    # The statistics are divided by Kish's design effect, which must not discount the earlier cohort.
    design_effect = 1.0 if model.data.weights is None else float(np.mean(model.data.weights**2))
    earlier = anchors.earlier._replace(counts=anchors.earlier.counts * design_effect)
    refits = _DriftRefits(
        _create_test_model(model, rules),
        replace(anchors, earlier=earlier, is_held=False),
        design_effect,
        cores=None,
    )
    tests, _, _ = purify_anchors(refits, compute_likelihood_ratios, DRIFT_LEVEL)
    effect_size, change = refits.compute_effects(tests)
    return DriftTests(
        *np.where(np.isnan(tests.statistic), np.nan, [tests.statistic, tests.df, effect_size, change])
    )


def _create_test_model(model: Model, rules: list[str]) -> Model:
    """Create a model that has a mode, and whose structure cannot cause a misfit that would pass for drift.

    Each row of the data is one person. The only predictor is the occasion or else the subgroup, since those
    determine who takes which item.
    """
    space, data = model.spec.space, model.data
    factor = select_split_factor(model.structural.get_predictors().subgroup, data.occasions, data.panel)
    has_free_proportions = space.is_discrete and space.n_profiles <= MAX_STORED_PROFILES
    spec = create_spec(
        model.q,
        dict(zip(model.q.step_keys, rules, strict=True)),
        mastery=space.mastery,
        structure="saturated" if has_free_proportions else "auto",
        hierarchy=space.hierarchy,
        priors=Priors(max_sd=model.measurement.priors.max_sd),
        monotone=model.measurement.monotone,
        n_persons=data.n_rows,
        predictors=Predictors(factor),
    )
    columns = get_person_column(data, factor.column).reset_index(drop=True).to_frame() if factor else None
    rows = Assessment.from_scores(data.scores, data.q, None, data.weights, person_data=columns)
    return Model(spec, rows).with_data(rows)


@dataclass(frozen=True, eq=False)
class _DriftRefits(NeighborSearch):
    """The modes in which sets of anchors are freed. A refit's log-likelihood is that of both cohorts."""

    model: Model
    anchors: Anchors
    design_effect: float

    @property
    @override
    def item_index(self) -> Ints:
        return self.model.q.step_item[self.anchors.groups.step_index]

    @cached_property
    @override
    def degrees_of_freedom(self) -> Ints:
        encoded = self.model.encoded
        is_tested = (encoded.outcomes[encoded.pattern_counts > 0] >= 0).any(axis=0) & self.anchors.step_mask
        by_step = self.model.measurement.step_parameter_counts * is_tested
        return np.bincount(self.model.q.step_item, by_step).astype(np.int64)

    @cached_property
    def _earlier_log_likelihoods(self) -> Floats:
        """(J,): the maximum of the log-likelihood of each item's pseudo-counts."""
        counts = self.anchors.expand_groups(self.anchors.earlier.counts)
        p = fit_rule_probabilities(self.model.measurement.layout, counts, is_ordered=True)
        return np.bincount(self.item_index, special.xlogy(counts, np.column_stack([1 - p, p])).sum(axis=1))

    @override
    def create_objective(self, items: ItemSet) -> Objective:
        is_freed = self.anchors.is_freed | np.isin(np.arange(len(self.model.q.items)), list(items))
        return create_objective(self.model.with_anchors(replace(self.anchors, is_freed=is_freed)), True)

    @override
    def _optimize(self, items: ItemSet, start: Refit | None, objective: Objective) -> Refit:
        anchors = self.anchors
        if start:
            vector = objective.pack(start.values)
        else:
            probability = create_initial_probability(anchors.groups, None)
            probability[anchors.group_index] = anchors.earlier.held_probability[anchors.earlier_index]
            vector = objective.create_start(probability, None)
        result = objective.optimize_nested(vector)
        total = result.objective + float(self._earlier_log_likelihoods[list(items)].sum())
        group_index = np.arange(len(anchors.groups))[None]
        values = objective.unpack(result.parameters)
        return Refit(items, values, group_index, total / self.design_effect, total, result.converged)

    def compute_effects(self, tests: ItemTests) -> tuple[Floats, Floats]:
        """Compute the (J,) ``effect_size`` and ``change`` of `DriftTests`, over the new cohort."""
        model, structural, values = self.model, self.model.structural, tests.base.values
        support = structural.marginalize().compute_support(
            {**values, **structural.derive_values(values)}, _N_EFFECT_NODES, 0
        )
        current, earlier = (
            model.measurement.compute_support_probability(probability, support)
            for probability in (
                tests.probability[0],
                self.anchors.expand_groups(self.anchors.earlier.held_probability),
            )
        )
        size, change = (
            part @ support.class_priors[0] for part in (np.abs(current - earlier), current - earlier)
        )
        largest = np.lexsort([size, model.q.step_item])[np.cumsum(model.q.max_scores) - 1]
        return size[largest], change[largest]
