"""Partial mastery over occasions as the arguments of the HMC kernels, to which an occasion is a subgroup."""

from functools import cached_property
from typing import cast, override

import numpy as np
from scipy import special

from bayescdm.arrays import Floats, Ints
from bayescdm.data.occasions import Panel
from bayescdm.inference.mcmc.hmc_model import HMCModel, StoredPosition
from bayescdm.kernels.hmc.effects import EffectDesign
from bayescdm.kernels.simd.float32 import N_LANES
from bayescdm.spec.parameters import Values
from bayescdm.spec.structural.autoregressive import AutoregressiveCopula
from bayescdm.spec.structural.conditional_means import ConditionalMeans


class OccasionHMCModel(HMCModel):
    """Every person has a lane at every occasion, without outcomes if they missed it."""

    @property
    def _copula(self) -> AutoregressiveCopula:
        return cast(AutoregressiveCopula, self.model.structural)

    @property
    def _panel(self) -> Panel:
        return self._copula.require_persons().panel

    @cached_property
    @override
    def structural(self) -> ConditionalMeans:
        return self._copula.pooled_copies

    @property
    @override
    def n_autocorrelations(self) -> int:
        return (len(self._subgroup_sizes) - 1) * len(self.attribute_index)

    @cached_property
    @override
    def _subgroup_sizes(self) -> Ints:
        return np.full(len(self._copula.occasions.labels), len(self._panel.ids))

    @cached_property
    @override
    def lane_index(self) -> Ints:
        """(R,): persons are sorted by what they answered, so that blocks can skip missing steps."""
        panel, rows = self._panel, self._panel.row_index
        _, booklet = np.unique(np.packbits(self.model.data.scores >= 0, axis=1), axis=0, return_inverse=True)
        rank = np.argsort(np.lexsort(np.where(rows < 0, -1, booklet[rows]).T))
        return np.asarray(N_LANES * self._subgroup_offsets[panel.occasion_index] + rank[panel.person_index])

    @cached_property
    def _row_terms(self) -> Floats:
        """(rows, T R): the terms in the columns of their occasion, and zeros elsewhere."""
        panel, terms, term_index = self._copula.require_persons()
        row_terms = terms[term_index[panel.person_index], panel.occasion_index]
        return (np.eye(terms.shape[1])[panel.occasion_index, :, None] * row_terms[:, None]).reshape(
            len(row_terms), -1
        )

    @override
    def _create_design(self) -> EffectDesign:
        priors, no_clusters = self._copula.priors, np.empty((0, N_LANES), np.uint32)
        terms = self._arrange_blocks(self._row_terms)
        return EffectDesign(terms, no_clusters, 0, priors.coefficient_sd, priors.cluster_sd, is_relative=True)

    @override
    def convert_draws(self, draws: StoredPosition) -> dict[str, Floats]:
        values = self._copula.name_copies(draws.mu, draws.factor @ draws.factor.mT)
        if self._copula.covariates.terms:
            values["coefficient"] = draws.effects.reshape(*draws.mu.shape[:2], -1, draws.mu.shape[2])
        return values | {"probability": draws.probability, "autocorrelation": draws.autocorrelation}

    @override
    def compute_mastery(self, values: Values, latent: Floats) -> Floats:
        index = self._panel.occasion_index
        probits = values["mu"][:, index] + values["sd"][:, index] * self._select_lanes(latent)
        if "coefficient" in values:
            probits += self._row_terms @ values["coefficient"].reshape(len(latent), -1, probits.shape[2])
        return special.ndtr(probits)
