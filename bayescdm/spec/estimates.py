"""Estimated parameter values: the draws of a posterior, or a mode as a single draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, wraps
from importlib.metadata import version
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.screening import Screening, screen_responses
from bayescdm.errors import InputError
from bayescdm.spec.model import Mixture, Model
from bayescdm.spec.parameters import Values


class Provenance(NamedTuple):
    """What a fit records of its sample and software, even when it is saved without responses."""

    n_persons: int
    is_weighted: bool
    versions: dict[str, str]
    screening: Screening
    monotone_prior: str = "increments"  # or "uniform", in a posterior that was saved in format 1
    survey_design: str | None = None  # the description; None without weights, or in format 2 and below


@cache
def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in ("bayescdm", "numba", "numpy", "pymc", "nutpie", "arviz")}


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimates(ABC):
    """Equally weighted sets of parameter values. Tables, scores and checks are functions of these.

    Attributes
    ----------
    values
        The model's parameters, each with a leading axis of draws, chain after chain.
    prior
        Whether the priors and the order constraints applied.
    stored_profiles
        The profiles that ``proportions`` covers, if not all.
    saved_provenance
        The provenance of a loaded fit.
    """

    kind: ClassVar[str]  # "posterior" or "mode"

    model: Model
    values: Values
    seed: int
    prior: bool = True
    stored_profiles: Ints | None = None
    saved_provenance: Provenance | None = None
    memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.values["probability"])

    @property
    @abstractmethod
    def converged(self) -> bool:
        """Whether the algorithm met its convergence criteria."""

    @property
    @abstractmethod
    def convergence_detail(self) -> str:
        """The evidence for `converged`, and the remedy if it is false."""

    @property
    def message(self) -> str:
        """The convergence status and its detail."""
        return f"{'Converged' if self.converged else 'Not converged'}: {self.convergence_detail}"

    @property
    def covariance_factor(self) -> Values:
        """For the delta method, R rows of each parameter. It is empty if the draws carry the uncertainty.

        A linear function f has the variance sum(f(row) ** 2). NaN marks what has no standard error.
        """
        return {}

    @property
    def as_posterior(self) -> "Estimates":
        """Estimates whose draws carry the uncertainty of the parameters, for statements about persons."""
        return self

    def drop_standard_errors(self) -> Self:
        """Return estimates whose tables skip the covariance matrix, which can take seconds."""
        return self

    @cached_property
    def provenance(self) -> Provenance:
        """What the fit records of its sample and software."""
        data = self.model.data
        return self.saved_provenance or Provenance(
            data.n_persons,
            data.weights is not None,
            _get_versions(),
            screen_responses(data),
            survey_design=data.design.description if data.design else None,
        )

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels of the dimensions of `values`."""
        coords = self.model.spec.coords
        if self.stored_profiles is not None:
            coords["profile"] = [coords["profile"][index] for index in self.stored_profiles]
        return coords

    @cached_property
    def point_estimate(self) -> Values:
        """One set of values that represents all draws."""
        means = {name: draws.mean(axis=0) for name, draws in self.values.items()}
        return self._expand_values(means | self.model.structural.compute_point_estimate(self.values))

    def get_draw(self, index: int) -> Values:
        """Return one set of values, with a proportion for every profile."""
        return self._expand_values({name: draws[index] for name, draws in self.values.items()})

    def select_draws(self, max_count: int) -> Ints:
        """Return the indices of at most ``max_count`` evenly spaced draws."""
        return np.linspace(0, len(self), min(max_count, len(self)), endpoint=False).astype(int)

    def compute_mixture(self, index: int, n_nodes: int = 4096, seed: int = 0) -> Mixture:
        """Evaluate the model at one draw."""
        return self.model.compute_mixture(self.get_draw(index), n_nodes, seed)

    def require_data(self, purpose: str) -> Assessment:
        """Return the calibration data, or raise `InputError` if the fit was saved without them."""
        if not self.model.data.n_persons:
            raise InputError(
                f"This fit was saved without its responses, and {purpose} requires them. "
                "Its tables still work, and so does score(responses)."
            )
        return self.model.data

    def require_unweighted(self, purpose: str) -> None:
        """Raise `InputError` if the sample has survey weights."""
        if self.provenance.is_weighted:
            raise InputError(
                f"{purpose} does not apply with survey weights or a survey design: their sum of "
                "log-likelihoods is not a likelihood. Compare the models without weights=, strata= and "
                "psu=, or test rules with the sandwich Wald test."
            )

    def require_one_occasion(self, purpose: str, remedy: str) -> None:
        """Raise `InputError` if persons were measured repeatedly."""
        if self.model.data.occasions:
            raise InputError(
                f"{purpose} treats the rows of the data as independent, and a person's occasions are not. "
                f"{remedy}"
            )

    def _expand_values(self, values: dict[str, Floats]) -> Values:
        if self.stored_profiles is None:
            return values
        return self.model.structural.expand_values(values, self.stored_profiles)


def cache_on_estimates[Result](function: Callable[[Estimates], Result]) -> Callable[[Estimates], Result]:
    """Memoize ``function`` on its argument, so that the result is freed with the fit. Do not mutate it."""

    @wraps(function)
    def get_result(estimates: Estimates) -> Result:
        if get_result not in estimates.memo:
            estimates.memo[get_result] = function(estimates)
        return cast(Result, estimates.memo[get_result])

    return get_result
