"""The choice of an algorithm for a model. Each algorithm declares what it supports."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayescdm.errors import InputError, Option
from bayescdm.spec.model import Model


@dataclass(frozen=True)
class Algorithm[Implementation]:
    """A sampler or an optimizer.

    Attributes
    ----------
    structural_type
        The base class, or classes, of the structural models that it supports.
    remedy
        The end of the error message, if this is the last algorithm to reject a model.
    """

    name: str
    implementation: Implementation
    structural_type: type | tuple[type, ...]
    remedy: tuple[str | Option, ...]
    supports_weights: bool = False
    supports_rule_averaging: bool = False

    def supports_structure(self, model: Model) -> bool:
        """Return whether the algorithm supports the structural model."""
        return isinstance(model.structural, self.structural_type)

    def get_unsupported_feature(self, model: Model) -> str | None:
        """Name the first feature of ``model`` that the algorithm does not support."""
        if not self.supports_structure(model):
            return f"{model.spec.space.mastery} mastery with the {model.structural.name} structure"
        if model.data.weights is not None and not self.supports_weights:
            return "survey weights"
        if model.measurement.candidates and not self.supports_rule_averaging:
            return "rule averaging, and requires one rule for each step, such as rules=fit.rules"
        return None


def select_algorithm[Implementation](
    algorithms: Sequence[Algorithm[Implementation]], model: Model
) -> Implementation:
    """Return the first of ``algorithms`` that supports ``model``, or raise `InputError`."""
    reasons = {}
    # An algorithm for other structural models is named in the error only if all of them are.
    for algorithm in [entry for entry in algorithms if entry.supports_structure(model)] or algorithms:
        if (feature := algorithm.get_unsupported_feature(model)) is None:
            return algorithm.implementation
        reasons[algorithm.name] = f"{algorithm.name} does not support {feature}."
    raise InputError(" ".join(reasons.values()), " ", *algorithm.remedy)
