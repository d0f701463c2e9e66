"""The measurement model for degrees of mastery."""

from dataclasses import dataclass
from functools import cached_property
from typing import override

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.errors import InputError, Option
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.measurement.polynomials import Polynomials
from bayescdm.spec.parameters import Tensor
from bayescdm.spec.structural.base import LatentSupport


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialMasteryMeasurement(MeasurementModel):
    """The success probability is the mean over latent groups, weighted by their membership probabilities."""

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_fixed_rules("Partial mastery")

    @cached_property
    def polynomials(self) -> Polynomials:
        """The success probabilities as polynomials in the degrees of mastery."""
        return Polynomials.from_layout(self.latent_groups, self.layout)

    @override
    def compute_support_probability(self, probability: Floats, support: LatentSupport) -> Floats:
        return self.polynomials.evaluate(probability, support.attributes)

    @override
    def compute_person_probability(self, probability: Floats, attributes: Floats) -> Floats:
        return self.polynomials.evaluate(probability, attributes).T

    @override
    def add_pymc_responses(
        self, data: Assessment, prior_index: Ints, probability: Tensor, latent: Tensor
    ) -> None:
        from bayescdm.distributions.responses import add_conditional_responses

        if data.weights is not None:
            raise InputError(
                "Partial mastery has no PyMC model with survey weights: a weight would change that person's "
                "posterior of mastery. Use sample() with its default sampler, use find_mode(), or leave out ",
                Option("weights"),
                ".",
            )
        add_conditional_responses(data, self.polynomials.build_graph(probability, latent))
