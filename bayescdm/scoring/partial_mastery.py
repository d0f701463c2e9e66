"""Scores for degrees of mastery."""

from collections.abc import Callable
from dataclasses import replace
from typing import override

import numpy as np
import pandas as pd
from scipy import ndimage, sparse, special

from bayescdm.arrays import Floats, Ints
from bayescdm.scoring.base import Scorer, count_nodes
from bayescdm.spec.model import Mixture
from bayescdm.spec.parameters import Values
from bayescdm.spec.space import label_profiles
from bayescdm.spec.structural.copula import GaussianCopula
from bayescdm.tables import INTERVAL_PROB, compute_quantile_levels
from bayescdm.validation import require_proportion

N_BINS = 240
_BIN_RANGE = 4.4  # of asinh(probit), so that the bins are narrow near 0, and reach 40
_BIN_EDGES = np.sinh(np.linspace(-_BIN_RANGE, _BIN_RANGE, N_BINS + 1))
_SMOOTHING_BINS = 3.0


class PartialMasteryScorer(Scorer):
    """Integrates over mastery on quasi-random nodes."""

    @property
    @override
    def n_points(self) -> int:
        return count_nodes(self.model)

    @property
    @override
    def n_draws(self) -> int:
        return max(32, 2**17 // self.n_points)

    def compute_moments(self) -> Floats:
        """Compute each row's K posterior means of mastery, then those of its square."""
        return self.compute_expectations(_stack_moments)

    def summarize_histograms(self, cutoff: float, summarize: Callable[[Floats], Floats]) -> Floats:
        """Summarize blocks of rows of `compute_moments`, P(mastery > ``cutoff``) and the K histograms."""
        n_attributes = len(self.data.q.attributes)

        def build_features(mixture: Mixture, values: Values) -> sparse.csr_array:
            assert mixture.support.probits is not None
            bins = find_bins(mixture.support.probits) + N_BINS * np.arange(n_attributes)
            offsets = np.arange(0, bins.size + 1, n_attributes)
            histogram = sparse.csr_array(
                (np.ones(bins.size), bins.ravel(), offsets), (len(bins), N_BINS * n_attributes)
            )
            dense = np.hstack([_stack_moments(mixture, values), mixture.support.attributes > cutoff])
            return sparse.csr_array(sparse.hstack([sparse.csr_array(dense), histogram]))

        return self.compute_expectations(build_features, summarize)

    def label_degrees(self) -> pd.Index:
        """Label each attribute of each row."""
        attributes = pd.Index(self.data.q.attributes, name="attribute")
        return pd.MultiIndex.from_product([self.person_index, attributes])

    @override
    def score_attributes(self) -> pd.DataFrame:
        attributes = list(self.data.q.attributes)
        mean, sd = _split_moments(self.compute_moments())
        table = pd.DataFrame(mean, columns=attributes).assign(profile=label_profiles(mean > 0.5))
        return pd.concat([table, pd.DataFrame(sd, columns=attributes).add_suffix("_sd")], axis=1)

    @override
    def summarize_mastery(self, cutoff: float, prob: float) -> pd.DataFrame:
        require_proportion("cutoff", cutoff, 0.5)
        levels, n_attributes = compute_quantile_levels(prob), len(self.data.q.attributes)

        def summarize_block(means: Floats) -> Floats:
            moments, p_above, histogram = np.split(means, [2 * n_attributes, 3 * n_attributes], axis=1)
            mean, sd = _split_moments(moments)
            histogram = histogram.reshape(len(means), n_attributes, N_BINS)
            mode, lower, upper = special.ndtr(
                [_find_mode(histogram), *(_find_quantile(histogram, p) for p in levels)]
            )
            return np.stack([mean, mode, sd, lower, upper, p_above], axis=-1)

        summary = self.summarize_histograms(cutoff, summarize_block).reshape(-1, 6)
        return pd.DataFrame(
            summary, self.label_degrees(), ["mean", "mode", "sd", "lower", "upper", "p_above"]
        )

    @override
    def assess_mastery(self, cutoff: float) -> pd.DataFrame:
        names = {"p_above": "probability", "mean": "estimate", "lower": "lower", "upper": "upper"}
        table, values = self.summarize_mastery(cutoff, INTERVAL_PROB), self.estimates.values
        shape = len(self.estimates), len(self.data.q.attributes)
        standard_normal = {"mu": np.zeros(shape), "cov": np.tile(np.eye(shape[1]), (shape[0], 1, 1))}
        model, structural = self.estimates.model, self.model.structural
        model = model.with_structure(GaussianCopula("copula", structural.space, structural.priors, 0))
        uniform = PartialMasteryScorer(  # with occasions, this is the evidence of each one's own responses
            replace(self.estimates, model=model, values={**values, **standard_normal}), self.data
        )
        p_above = uniform.compute_expectations(lambda mixture, _: 1.0 * (mixture.support.attributes > cutoff))
        evidence = special.logit(p_above.clip(0, 1)) - special.logit(1 - cutoff)
        return table[list(names)].rename(columns=names).assign(log_bayes_factor=evidence.ravel())

    @override
    def get_plug_in_features(self, mixture: Mixture) -> Floats:
        return mixture.support.attributes

    @override
    def compute_plug_in_probability(self, feature_means: Floats) -> Floats:
        probability = self.estimates.point_estimate["probability"]
        return self.model.measurement.compute_person_probability(probability, feature_means)


def find_bins(probits: Floats) -> Ints:
    """Return each probit's index in a histogram."""
    position = (np.arcsinh(probits) + _BIN_RANGE) * (N_BINS / (2 * _BIN_RANGE))
    return np.asarray(position.clip(0, N_BINS - 1), np.int64)


def _stack_moments(mixture: Mixture, _: Values) -> Floats:
    return np.hstack([mixture.support.attributes, mixture.support.attributes**2])


def _split_moments(moments: Floats) -> tuple[Floats, Floats]:
    """Return the means and SDs."""
    mean, mean_square = np.split(moments, 2, axis=1)
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 0))


def _find_quantile(histogram: Floats, level: float) -> Floats:
    cumulative = histogram.cumsum(axis=-1)
    index = (cumulative < level).sum(axis=-1, keepdims=True).clip(max=histogram.shape[-1] - 1)
    excess = (np.take_along_axis(cumulative, index, -1) - level) / np.take_along_axis(histogram, index, -1)
    return np.asarray(_BIN_EDGES[index + 1] - excess * np.diff(_BIN_EDGES)[index])[..., 0]


def _find_mode(histogram: Floats) -> Floats:
    """On the probit scale, since the density of mastery is infinite at 0 and 1 once a variance exceeds 1."""
    density = ndimage.gaussian_filter1d(histogram / np.diff(_BIN_EDGES), _SMOOTHING_BINS, axis=-1)
    return np.asarray((_BIN_EDGES[:-1] + _BIN_EDGES[1:]) / 2)[density.argmax(axis=-1)]
