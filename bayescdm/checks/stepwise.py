"""The stepwise Wald method (Ma and de la Torre, 2020): add and drop a step's attributes by significance.

Given a person's other responses, the success probability is linear in the latent groups' probabilities:

    P(success) = sum over latent groups of P(group | the other responses) * probability[group]

So each candidate's probabilities, and their covariance, come from one weighted regression. That departs
from the paper, as do a stricter level for new attributes and a final test against the current ones.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.checks.common import MIN_VARIANCE, get_sampling_weights
from bayescdm.checks.discrimination import AttributeSet, StepDiscrimination, add_attribute
from bayescdm.data.survey import SurveyDesign
from bayescdm.kernels.tolerances import TINY
from bayescdm.spec.latent_groups import compute_membership
from bayescdm.spec.model import Mixture, Model

_MIN_GROUP_COUNT = 1.0  # expected persons in a latent group that is compared
_MIN_PROBABILITY = 0.02  # bounds a person's inverse-variance weight in the regression
_MAX_PVAF_LOSS = 0.01
_MAX_TESTED_ATTRIBUTES = 8  # at once
_MAX_CANDIDATES = 4  # in a round: those with the highest GDI
_RANK_TOLERANCE = 1e-12  # an eigenvalue of a contrast's covariance, relative to the largest


@dataclass(frozen=True, eq=False)
class StepRegression:
    """The N persons who attempted one step."""

    attributes: Floats  # (C, K) the support
    posterior: Floats  # (N, C) given their other responses
    outcome: Floats
    sampling_weights: Floats
    variance: Floats  # of each outcome, under the fit
    persons: Ints
    survey: SurveyDesign | None

    @classmethod
    def from_step(cls, model: Model, mixture: Mixture, step: int, persons: Ints, posterior: Floats) -> Self:
        """Select the ``persons`` who attempted ``step``, and divide it out of their (N, C) ``posterior``."""
        q, item = model.q, model.q.step_item[step]
        has_attempted = model.data.scores[persons, item] >= q.step_number[step] - 1
        persons, posterior = persons[has_attempted], posterior[has_attempted]
        n_passed = model.data.scores[persons, item] - (q.step_number[step] - 1)  # from this step on
        # The item's later steps are divided out too: attempting one reveals that this one was passed.
        success = mixture.success_probability[step : np.searchsorted(q.step_item, item, side="right")]
        ones = np.ones((1, mixture.n_points))
        likelihood = np.vstack([ones, success]).cumprod(axis=0) * np.vstack([1 - success, ones])
        posterior /= np.maximum(likelihood, TINY)[n_passed]
        posterior /= posterior.sum(axis=1, keepdims=True)
        outcome = (n_passed > 0).astype(float)
        p = np.clip(posterior @ mixture.success_probability[step], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        return cls(
            mixture.support.attributes,
            posterior,
            outcome,
            get_sampling_weights(model.data)[persons],
            p * (1 - p),
            persons,
            model.data.design,
        )

    def compute_p_values(self, attributes: AttributeSet) -> dict[int, float]:
        """For each of ``attributes``, test that it changes no probability, given the others."""
        design = self.posterior @ compute_membership(self.attributes.T[list(attributes)]).T
        has_data = design.sum(axis=0) >= _MIN_GROUP_COUNT
        weighted = design.T * (self.sampling_weights / self.variance)
        influence = np.linalg.pinv(weighted @ design, rcond=MIN_VARIANCE, hermitian=True) @ weighted
        probability, covariance = influence @ self.outcome, (influence * self.variance) @ influence.T
        if self.survey and self.survey.is_complex:
            rows = np.zeros((len(self.survey.weights), len(probability)))
            residual = (self.outcome - design @ probability) / np.maximum(self.sampling_weights, TINY)
            rows[self.persons] = (influence * residual).T
            factor = self.survey.compute_covariance_factor(rows)
            covariance = factor @ factor.T
        groups, p_values = np.arange(len(has_data)), {}
        for bit, attribute in enumerate(attributes):
            unmastered = groups[(groups >> bit & 1 == 0) & has_data & has_data[groups | 1 << bit]]
            contrast = np.eye(len(groups))[unmastered | 1 << bit] - np.eye(len(groups))[unmastered]
            variances, directions = np.linalg.eigh(contrast @ covariance @ contrast.T)
            mask = variances > _RANK_TOLERANCE * variances.max(initial=0)
            statistic = ((contrast @ probability @ directions[:, mask]) ** 2 / variances[mask]).sum()
            if self.survey and mask.any():
                statistic = np.nan_to_num(self.survey.correct_wald_statistic(statistic, mask.sum()))
            p_values[attribute] = float(special.chdtrc(mask.sum(), statistic)) if mask.any() else 1.0
        return p_values


def select_stepwise(
    step: StepDiscrimination, regression: StepRegression, cutoff: float, alphas: Floats
) -> AttributeSet:
    """From the best single attribute, add the significant one with the highest GDI until PVAF >= ``cutoff``.

    ``alphas`` (K,) holds each attribute's significance level.
    """

    @cache
    def filter_significant(attributes: AttributeSet) -> AttributeSet:
        return tuple(
            k for k, p_value in regression.compute_p_values(attributes).items() if p_value < alphas[k]
        )

    selected = step.best_by_size[0]
    for _ in step.best_by_size[1:_MAX_TESTED_ATTRIBUTES]:
        if step.compute_pvaf(selected) >= cutoff:
            break
        extended = {k: add_attribute(selected, k) for k in range(len(alphas)) if k not in selected}
        ranked = sorted(extended, key=lambda k: -step.compute_gdi(extended[k]))[:_MAX_CANDIDATES]
        if (added := next((k for k in ranked if k in filter_significant(extended[k])), None)) is None:
            break
        selected = filter_significant(extended[added])
    # A greedy search can err, so the current and the selected attributes are then tested together.
    union = tuple(sorted({*selected, *step.current}))
    if selected == step.current or len(union) > _MAX_TESTED_ATTRIBUTES:
        return step.current
    suggested = tuple(sorted((set(step.current) & set(selected)) | set(filter_significant(union))))
    # A nonsignificant test is no evidence against an attribute, so a change must also preserve the PVAF.
    preserves_pvaf = (
        suggested and step.compute_pvaf(suggested) >= step.compute_pvaf(step.current) - _MAX_PVAF_LOSS
    )
    return suggested if preserves_pvaf else step.current
