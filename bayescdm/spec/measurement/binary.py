"""The measurement model for binary attributes."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from bayescdm.arrays import Bools, Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.kernels.steps.layout import gather_step_probabilities
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.parameters import Tensor
from bayescdm.spec.space import encode_profiles
from bayescdm.spec.structural.base import LatentSupport


@dataclass(frozen=True, eq=False, kw_only=True)
class BinaryMeasurement(MeasurementModel):
    """A profile has the success probability of its latent group. The support is the set of all profiles."""

    @cached_property
    def _profile_codes(self) -> Ints:
        return encode_profiles(self.latent_groups.space.profiles)

    @override
    def compute_support_probability(self, probability: Floats, support: LatentSupport) -> Floats:
        return gather_step_probabilities(np.array(probability), self.latent_groups.index_by_profile)

    @override
    def compute_person_probability(self, probability: Floats, attributes: Bools) -> Floats:
        codes, inverse = np.unique(encode_profiles(attributes), return_inverse=True)
        profile_index = np.searchsorted(self._profile_codes, codes)
        return probability[self.latent_groups.index_by_profile[profile_index]][inverse]

    @override
    def add_pymc_responses(
        self, data: Assessment, prior_index: Ints, probability: Tensor, latent: Tensor
    ) -> None:
        import pytensor.tensor as pt

        from bayescdm.distributions.linear_predictor import is_linear_softmax
        from bayescdm.distributions.markov import add_path_responses
        from bayescdm.distributions.responses import add_marginal_responses

        group_index = self.latent_groups.index_by_profile
        if data.occasions:
            add_path_responses(data, len(group_index), probability[group_index.T], latent)
            return
        representatives, class_index = self.equivalence_classes
        # The likelihood needs one support point per class, unless its kernel computes the priors.
        if len(representatives) < len(group_index) and not is_linear_softmax(latent):
            group_index = group_index[representatives]
            latent = pt.zeros((latent.shape[0], len(representatives)))[:, class_index].inc(latent)
        success_probability = probability[group_index.T.ravel()].reshape(group_index.T.shape)
        add_marginal_responses(data, prior_index, success_probability, latent)
