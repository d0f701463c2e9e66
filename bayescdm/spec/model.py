"""A model description bound to data, and the finite mixture that it defines at given parameter values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import QMatrix
from bayescdm.kernels.likelihood import mixture as kernels
from bayescdm.kernels.likelihood.patterns import Patterns, Responses, merge_responses
from bayescdm.spec.measurement.anchors import Anchors
from bayescdm.spec.measurement.base import MeasurementModel
from bayescdm.spec.model_spec import ModelSpec
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.base import LatentSupport, StructuralModel


class Mixture(NamedTuple):
    """C support points, and the success probabilities of S steps at each."""

    support: LatentSupport
    success_probability: Floats  # (S, C)

    @property
    def n_points(self) -> int:
        """The number of support points, C."""
        return len(self.support.attributes)

    def select_priors(self, prior_index: Ints) -> tuple["Mixture", Ints]:
        """Return the mixture with only these class priors, and their indices in it."""
        if len(self.support.class_priors) == 1:
            return self, prior_index
        rows, local_index = np.unique(prior_index, return_inverse=True)
        support = self.support._replace(class_priors=self.support.class_priors[rows])
        return Mixture(support, self.success_probability), local_index

    def compute_log_likelihoods(self, patterns: Patterns) -> Floats:
        """Compute the (P,) marginal log-likelihoods."""
        return kernels.compute_log_likelihoods(patterns, self.success_probability, self.support.class_priors)

    def compute_posteriors(self, patterns: Patterns) -> Floats:
        """Compute each pattern's (P, C) posterior over the support."""
        posterior = np.zeros((len(patterns.prior_index), self.n_points))
        kernels.add_posteriors(patterns, self.success_probability, self.support.class_priors, posterior)
        return posterior

    def compute_expected_counts(self, patterns: Patterns, pattern_counts: Floats) -> kernels.ExpectedCounts:
        """Run the E-step."""
        success_probability = np.ascontiguousarray(self.success_probability)
        return kernels.compute_expected_counts(
            patterns, pattern_counts, success_probability, self.support.class_priors
        )


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A `ModelSpec` and the data to which it applies.

    Attributes
    ----------
    parent
        A model of the same data and structure, whose encoded responses are reused.
    """

    spec: ModelSpec
    data: Assessment
    parent: "Model | None" = None

    @property
    def q(self) -> QMatrix:
        """The Q-matrix."""
        return self.data.q

    @property
    def measurement(self) -> MeasurementModel:
        """The measurement model."""
        return self.spec.measurement

    @property
    def structural(self) -> StructuralModel:
        """The structural model."""
        return self.spec.structural

    @cached_property
    def prior_index(self) -> Ints:
        """(N,): each person's row of the class priors."""
        return self.structural.compute_prior_index(self.data)

    @cached_property
    def encoded(self) -> Responses:
        """The responses, merged on (outcomes, prior index) and encoded for the kernels."""
        if self.parent:
            return self.parent.encoded
        return merge_responses(self.q.compute_outcomes(self.data.scores), self.prior_index, self.data.weights)

    def with_rules(self, rules: Iterable[str]) -> "Model":
        """Return the same model with one fixed rule for each step."""
        measurement = replace(self.measurement, rule_options=tuple((rule,) for rule in rules))
        return Model(ModelSpec(measurement, self.structural), self.data, self)

    def with_anchors(self, anchors: Anchors | None) -> "Model":
        """Return the same model with other anchors, or with none."""
        return Model(
            replace(self.spec, measurement=replace(self.measurement, anchors=anchors)), self.data, self
        )

    def with_spec(self, spec: ModelSpec) -> "Model":
        """Return a model of the same class and data with another description."""
        if spec is self.spec:
            return self
        model = object.__new__(type(self))  # the constructors of the public classes take other arguments
        Model.__init__(model, spec, self.data)
        return model

    def with_data(self, data: Assessment) -> "Model":
        """Return the same model for other persons, who have the columns of its predictors."""
        return Model(replace(self.spec, structural=self.structural.bind_persons(data)), data)

    def with_structure(self, structural: StructuralModel) -> "Model":
        """Return the model of the same data and measurement model under ``structural``."""
        if structural is self.structural:
            return self
        return Model(replace(self.spec, structural=structural), self.data)

    def compute_mixture(self, values: Values, n_nodes: int = 4096, seed: int = 0) -> Mixture:
        """Evaluate the model at one set of values. Only a continuous space uses ``n_nodes`` and ``seed``."""
        support = self.structural.compute_support(values, n_nodes, seed)
        return Mixture(support, self.measurement.compute_support_probability(values["probability"], support))
