"""The interface of a structural model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bayescdm.arrays import Floats, Ints
from bayescdm.data.assessment import Assessment
from bayescdm.data.predictors import Predictors
from bayescdm.errors import InputError
from bayescdm.spec.parameters import Factories, ParameterSpec, Quantity, Tensor, Values
from bayescdm.spec.priors import Priors
from bayescdm.spec.space import LatentSpace
from bayescdm.spec.structural.design import PersonDesign

N_PRIOR_DRAWS = 2000  # estimates a prior SD to about 2%

_BLOCK_SIZE = 50_000  # persons whose class priors are in memory at once


class LatentSupport(NamedTuple):
    """C support points (profiles or quadrature nodes), and U distributions over them.

    A person's distribution is the row of ``class_priors`` that `StructuralModel.compute_prior_index` gives.
    """

    attributes: Floats  # (C, K)
    class_priors: Floats  # (U, C)
    probits: Floats | None = None  # (C, K) continuous attributes, before they round to 0 or 1


@dataclass(frozen=True, eq=False)
class StructuralModel(ABC):
    """The distribution of attributes in the population, and the prior of its parameters.

    Methods that take ``values`` take one set of parameter values, unless they say "draws".

    Attributes
    ----------
    name
        The key in the registry and in saved files.
    n_persons
        The calibration sample size, on which a prior may depend. It is 0 if there is no sample.
    replaceable_variables
        The PyMC variables that a user's function can create.
    has_person_priors
        Whether there can be as many class priors as persons, so that callers must use `select_priors`.
    """

    replaceable_variables: ClassVar[tuple[str, ...]] = ()
    has_person_priors: ClassVar[bool] = False

    name: str
    space: LatentSpace
    priors: Priors
    n_persons: int

    @property
    @abstractmethod
    def parameters(self) -> tuple[ParameterSpec, ...]:
        """The population parameters."""

    @property
    def person_parameters(self) -> tuple[ParameterSpec, ...]:
        """The person parameters that a sampler can store on request."""
        return ()

    @property
    @abstractmethod
    def coords(self) -> dict[str, list[str]]:
        """The labels of the parameters' dimensions."""

    @abstractmethod
    def compute_support(self, values: Values, n_nodes: int, seed: int) -> LatentSupport:
        """Compute the support. ``n_nodes`` and ``seed`` select the quadrature rule of a continuous space."""

    @abstractmethod
    def derive_values(self, values: Values) -> dict[str, Floats]:
        """Compute the derived parameters, for values with any leading axes."""

    @abstractmethod
    def compute_base_rates(self, values: Values) -> Floats:
        """Compute the (draws, K) population mean of each attribute."""

    @abstractmethod
    def draw_attributes(self, values: Values, prior_index: Ints, rng: np.random.Generator) -> Any:
        """Draw (N, K) attributes, boolean or float, for persons with these prior indices."""

    @abstractmethod
    def draw_prior(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Draw the parameters that are not derived from their prior."""

    @abstractmethod
    def add_pymc_variables(self, data: Assessment) -> Tensor:
        """Add the parameters to the current PyMC model.

        Returns the (U, C) class priors of a discrete space, or the (N, K) attributes of a continuous one.
        """

    @abstractmethod
    def format_priors(self) -> list[str]:
        """Return the priors in statistical notation, one per line."""

    def draw_row_attributes(
        self, values: Values, prior_index: Ints, rows: Ints, rng: np.random.Generator
    ) -> Any:
        """Draw the attributes of some ``rows`` of the data, all of whose rows have this ``prior_index``."""
        blocks = np.split(prior_index[rows], range(_BLOCK_SIZE, len(rows), _BLOCK_SIZE))
        return np.concatenate([self.draw_attributes(values, block, rng) for block in blocks])

    def format_remaining_priors(self, replaced: Collection[str]) -> list[str]:
        """Return the lines of `format_priors` that still apply if the variables ``replaced`` are a user's."""
        return [] if set(replaced) & set(self.replaceable_variables) else self.format_priors()

    def add_replaced_variables(self, data: Assessment, factories: Factories) -> tuple[Tensor, Ints]:
        """Like `add_pymc_variables`, but call ``factories``. Also return each person's prior index."""
        raise NotImplementedError(f"The {self.name} structure has no replaceable variables.")

    def compute_log_priors(self, values: Values) -> dict[str, Floats]:
        """Compute the (draws,) log density of each top-level prior, up to a constant."""
        raise InputError(f"The {self.name} structure does not define its log prior.")

    def get_person_design(self) -> PersonDesign | None:
        """Return the design matrix of the persons' own priors, if there is one."""
        return None

    def get_options(self) -> dict[str, Any]:
        """Return the keywords of ``create_spec`` that select this model, given its data and predictors."""
        return {"structure": self.name}

    def get_predictors(self) -> Predictors:
        """Return the person columns on which the distribution depends."""
        return Predictors()

    def bind_persons(self, data: Assessment) -> Self:
        """Return the model whose class priors are those of the persons in ``data``."""
        return self

    def select_scoring_model(self, data: Assessment, is_conditional: bool) -> "StructuralModel":
        """Return the model that scores ``data``. It uses the predictors only if ``is_conditional``."""
        return self

    def select_priors(self, prior_index: Ints) -> tuple["StructuralModel", Ints]:
        """Return a model whose support has at least these class priors, and their indices in it."""
        return self, prior_index

    def marginalize(self) -> "StructuralModel":
        """Return the model of a random person's attributes, which reads the same values."""
        return self

    def compute_prior_index(self, data: Assessment) -> Ints:
        """Compute each person's row of `LatentSupport.class_priors`."""
        return np.zeros(data.n_rows, np.int64)

    def compute_point_estimate(self, values: Values) -> dict[str, Floats]:
        """Reduce draws to one valid set of values."""
        return {p.name: p.estimator(values[p.name], axis=0) for p in self.parameters if p.name in values}

    def expand_values(self, values: Values, stored_profiles: Ints) -> dict[str, Floats]:
        """Expand values that cover only ``stored_profiles`` to all profiles."""
        raise NotImplementedError(f"The {self.name} structure must store every profile.")

    def compute_trait_moments(self, values: Values) -> Floats | None:
        """Compute the (C, 2) first and second moments of a higher-order trait, if the model scores one."""
        return None

    def list_quantities(self, values: Values) -> list[Quantity]:
        """List what summarizes the distribution: by default, its scalar and per-attribute parameters."""
        labels = {(): [""], ("attribute",): list(self.space.attributes)}
        return [
            Quantity(p.name, p.flatten_draws, p.bounds, p.estimator, labels[p.dims])
            for p in self.parameters
            if p.name in values and p.dims in labels
        ]

    def estimate_prior_sds(self, rng: np.random.Generator) -> dict[str, Floats]:
        """Estimate the prior SDs of the base rates, and of other quantities that have a finite one."""
        return {"base_rate": self.compute_base_rates(self._stack_prior_draws(rng)).std(axis=0)}

    def create_true_values(self, options: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Floats]:
        """Create parameter values from the keywords of `simulate`."""
        raise InputError(f"simulate() does not support structure={self.name!r}.")

    def _stack_prior_draws(self, rng: np.random.Generator) -> Values:
        draws = [self.draw_prior(rng) for _ in range(N_PRIOR_DRAWS)]
        values = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
        return values | self.derive_values(values)
