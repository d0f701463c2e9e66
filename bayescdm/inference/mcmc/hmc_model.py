"""A partial-mastery model as the arguments of the HMC kernels, and their state as draws."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.kernels.hmc.cluster_factor import constrain_cluster_factor
from bayescdm.kernels.hmc.effects import EffectDesign
from bayescdm.kernels.hmc.partial_mastery import Boundaries, DensityData, Position
from bayescdm.kernels.hmc.persons import Outcomes
from bayescdm.kernels.simd.float32 import N_LANES, allocate_vectors
from bayescdm.kernels.steps.transforms import count_unit_parameters
from bayescdm.spec.measurement.partial_mastery import PartialMasteryMeasurement
from bayescdm.spec.model import Model
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.conditional_means import ConditionalMeans
from bayescdm.spec.structural.copula import compute_sds


def rank_attributes(model: Model) -> Ints:
    """Return each attribute's index in the kernels, where those that more steps measure come first.

    The prior is exchangeable. Partial correlations given a weakly measured attribute would form a funnel.
    """
    required = model.q.required
    step_shares = (required / required.sum(axis=1, keepdims=True)).sum(axis=0)
    return np.argsort(np.argsort(-step_shares, kind="stable"))


class StoredPosition(NamedTuple):
    """The global values of a position, or of several along a leading axis."""

    probability: Floats
    mu: Floats  # (G, K)
    factor: Floats  # (G, K, K)
    effects: Floats  # (R + J, K)
    cluster_vector: Floats  # the argument of `constrain_cluster_factor`, relative to the residual SDs
    autocorrelation: Floats  # (G - 1, K) with occasions, and otherwise (0, K)


@dataclass(frozen=True, eq=False)
class HMCModel:
    """A model in the form that the kernels take, which all chains share."""

    model: Model

    @cached_property
    def structural(self) -> ConditionalMeans:
        """The structural model, in which one population is a special case."""
        return ConditionalMeans.from_structure(self.model.structural, self.model.data)

    @property
    def n_autocorrelations(self) -> int:
        """The number of parameters that link successive occasions."""
        return 0

    @cached_property
    def attribute_index(self) -> Ints:
        """(K,): see `rank_attributes`."""
        return rank_attributes(self.model)

    @cached_property
    def _subgroup_index(self) -> Ints:
        rows = self.structural.require_rows()
        return rows.subgroup[rows.row_index]

    @cached_property
    def _subgroup_sizes(self) -> Ints:
        return np.bincount(self._subgroup_index, minlength=len(self.structural.copies))

    @cached_property
    def _subgroup_offsets(self) -> Ints:
        return np.cumsum([0, *(math.ceil(size / N_LANES) for size in self._subgroup_sizes)])

    @cached_property
    def lane_index(self) -> Ints:
        """(N,): each person's index among the lanes of all blocks. A block holds one subgroup.

        Sorting by pattern lets a booklet's blocks skip its missing steps.
        """
        subgroup = self._subgroup_index
        rank = np.argsort(np.lexsort([self.model.encoded.pattern_index, subgroup]))
        padding = N_LANES * self._subgroup_offsets - np.cumsum([0, *self._subgroup_sizes])
        return np.asarray(rank + padding[subgroup])

    def _arrange_blocks(self, by_person: Floats | Ints) -> Floats:
        """Convert (N, columns) values to float32 (blocks, columns, L), with zeros in the padding."""
        blocks = allocate_vectors(self._subgroup_offsets[-1], by_person.shape[1])
        blocks.mT[*np.divmod(self.lane_index, N_LANES)] = by_person
        return blocks

    def _select_lanes(self, blocks: Floats) -> Floats:
        """Convert (draws, blocks, K, L) values to (draws, N, K), in the model's order of attributes."""
        return blocks.mT[:, *np.divmod(self.lane_index, N_LANES)][..., self.attribute_index]

    def _create_outcomes(self) -> Outcomes:
        encoded = self.model.encoded
        signs = self._arrange_blocks(np.array([-1, 1, 0], np.int8)[encoded.outcomes][encoded.pattern_index])
        block_index, steps = np.nonzero(signs.any(axis=2))
        block_offsets = np.searchsorted(block_index, np.arange(len(signs) + 1))
        return Outcomes(signs, steps.astype(np.uint32), block_offsets, self._subgroup_offsets)

    def _create_design(self) -> EffectDesign:
        rows, priors = self.structural.require_rows(), self.structural.priors
        n_clusters = len(self.structural.coords.get("cluster", ()))
        cluster = self._arrange_blocks(rows.cluster[rows.row_index, None])[:, 0].astype(np.uint32)
        return EffectDesign(
            terms=self._arrange_blocks(rows.terms[rows.row_index]),
            cluster=cluster if n_clusters else cluster[:0],
            n_clusters=n_clusters,
            coefficient_sd=priors.coefficient_sd,
            cluster_sd=priors.cluster_sd,
        )

    @cached_property
    def step_offsets(self) -> Ints:
        """(S + 1,): the index of each step's first logit among the global parameters."""
        layout, size = self.model.measurement.layout, len(self.attribute_index)
        counts = [count_unit_parameters(layout, step) for step in range(len(layout.kind))]
        return np.cumsum([size * (size + 3) // 2, *counts])

    @cached_property
    def data(self) -> DensityData:
        """The constant arguments of the log density."""
        n_copula, steps_end = self.step_offsets[[0, -1]].tolist()
        pooling_start = steps_end + self.n_autocorrelations
        polynomials = cast(PartialMasteryMeasurement, self.model.measurement).polynomials
        effects_start = pooling_start + n_copula * (len(self.structural.copies) - 1)
        return DensityData(
            outcomes=self._create_outcomes(),
            terms=polynomials.create_kernel_terms(self.attribute_index),
            layout=self.model.measurement.layout,
            prior=self.structural.base.prior,
            pooling=self.structural.pooling,
            design=self._create_design(),
            boundaries=Boundaries(n_copula, steps_end, pooling_start, effects_start),
        )

    @cached_property
    def _cluster_factor_slice(self) -> slice:
        size, design = len(self.attribute_index), self.data.design
        start = self.data.boundaries.effects + design.terms.shape[1] * size
        return slice(start, start + (size * (size + 1) // 2 if design.n_clusters else 0))

    @cached_property
    def initial_sds(self) -> Floats:
        """A first guess at each global parameter's scale, from the number of persons who inform it."""
        pooling, boundaries, cluster = (
            self.data.pooling,
            self.data.boundaries,
            self.structural.predictors.cluster,
        )
        precisions = np.full(self._cluster_factor_slice.stop, 1 + self.model.data.n_rows / 16)
        other_sizes = np.delete(self._subgroup_sizes, pooling.reference).repeat(boundaries.steps)
        precisions[boundaries.pooling : boundaries.effects] = pooling.wishart_df + other_sizes / 16
        cluster_sizes = np.repeat(cluster.sizes if cluster else (), len(self.attribute_index))
        return np.asarray(np.append(precisions, 1 + cluster_sizes / 16) ** -0.5)

    def draw_start(self, rng: np.random.Generator) -> Floats:
        """Start near unit SDs, weak correlations, small effects, and a guess and a slip of about .2."""
        size, boundaries = len(self.attribute_index), self.data.boundaries
        start = rng.uniform(-0.7, 0.7, len(self.initial_sds))
        start[size : 2 * size] += special.logit(min(1 / self.data.prior.max_sd, 0.5))
        start[2 * size : boundaries.steps] /= 2
        start[np.add.outer(self.step_offsets[:-1], [0, 1])] += 1.5, -1.0
        start[boundaries.autocorrelations : boundaries.pooling] += 0.7
        start[boundaries.pooling : self._cluster_factor_slice.stop] /= 4
        start[self._cluster_factor_slice][:size] -= 1
        return start

    def copy_parameters(self, position: Position) -> StoredPosition:
        """Copy what `convert_draws` requires, in the model's order of attributes."""
        index, (mu, factor) = self.attribute_index, position.copulas
        cluster_vector = position.global_parameters[self._cluster_factor_slice].copy()
        boundaries = self.data.boundaries
        autocorrelation = np.tanh(
            position.global_parameters[boundaries.autocorrelations : boundaries.pooling]
        )
        return StoredPosition(
            position.probability.copy(),
            mu[:, index],
            factor[:, index],
            position.effects[:, index],
            cluster_vector,
            autocorrelation.reshape(-1, len(index))[:, index],
        )

    def convert_draws(self, draws: StoredPosition) -> dict[str, Floats]:
        """Return the draws of the model's parameters that are not derived."""
        index, structural, n_terms = self.attribute_index, self.structural, self.data.design.terms.shape[1]
        pairs = zip(draws.mu.swapaxes(0, 1), (draws.factor @ draws.factor.mT).swapaxes(0, 1), strict=True)
        copies, effects = [{"mu": mu, "cov": cov} for mu, cov in pairs], draws.effects
        values = {"probability": draws.probability} | structural.stack_copies(copies, 1)
        if structural.predictors.covariates:
            values["coefficient"] = effects[:, :n_terms]
        if structural.predictors.cluster:
            relative = np.array(
                [constrain_cluster_factor(x, len(index))[index] for x in draws.cluster_vector]
            )
            cov = {"cov": relative @ relative.mT}
            values["cluster_sd"] = compute_sds(cov) * compute_sds(copies[structural.pooling.reference])
            values["cluster_corr"] = structural.base.derive_values(cov)["corr"]
            values["cluster_effect"] = effects[:, n_terms:]
        return values

    def compute_mastery(self, values: Values, latent: Floats) -> Floats:
        """Compute the (draws, N, K) mastery from the (draws, blocks, K, L) standardized probits."""
        structural, rows = self.structural, self.structural.require_rows()
        means = structural.get_copies(values, "mu", 1)[:, rows.subgroup]
        means += structural.compute_linear_predictors(values, rows)
        sds = compute_sds({"cov": structural.get_copies(values, "cov", 1)})[:, self._subgroup_index]
        return special.ndtr(means[:, rows.row_index] + sds * self._select_lanes(latent))
