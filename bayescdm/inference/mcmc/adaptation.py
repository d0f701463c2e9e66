"""HMC warm-up: adaptation of the step size, the metric, the transport map and the integration time."""

import math

import numpy as np

from bayescdm.arrays import Floats
from bayescdm.inference.mcmc.hmc_transition import HMCState, TransitionStats
from bayescdm.kernels.hmc.partial_mastery import Position
from bayescdm.kernels.hmc.persons import D_LATENT, D_LIKELIHOOD, LATENT
from bayescdm.kernels.hmc.transport import compute_squared_offset

_TARGET_ACCEPTANCE = 0.82
_RAMP_FRACTION = 0.1  # of the warm-up, over which trajectories grow to their full length
_WINDOW_ENDS = (0.1, 0.25, 0.5, 0.85)  # fractions of the warm-up at which the metric is re-estimated
_MIN_WINDOW_DRAWS = 10
_INTEGRATION_TIME = 1.0  # in units of the time that the slowest direction takes to travel one SD
_MAX_TIME_GROWTH = 2.0  # per window: an early one contains the transient, which resembles a slow direction
_MIN_VARIANCE = 1e-12  # keeps the metric positive definite if a chain has not moved
_RIDGE = 1e-9  # the same, for the shrinkage target
_HALF_WEIGHT_RATIO = 1.4  # halves the sites about where the normal density at the base rate has halved
_MIN_STEIN_COVARIANCE = 0.5  # of a latent value and minus its gradient, whose expectation is 1


class AdaptiveHMC:
    """Runs the transitions of ``state``, and adapts during the first ``tune`` of them."""

    def __init__(self, state: HMCState, initial_sds: Floats, tune: int) -> None:
        self._state, self._tune, self._n_transitions = state, tune, 0
        state.set_inverse_mass(np.diag(initial_sds[: state.n_dense] ** 2), initial_sds[state.n_dense :] ** 2)
        self._step_size, self._integration_time = 0.05, 1.0
        self._window_ends = {int(fraction * tune) for fraction in _WINDOW_ENDS}
        self._start_window()

    def advance(self) -> TransitionStats:
        """Run one transition."""
        # A long first trajectory would convert the start's excess energy into an excursion far into a tail.
        ramp = min((self._n_transitions + 1) / (_RAMP_FRACTION * self._tune + 1), 1) ** 2
        stats = self._state.run_transition(self._step_size, self._integration_time * ramp)
        self._n_transitions += 1
        if self._n_transitions <= self._tune:
            self._adapt(stats.acceptance_rate)
        return stats

    def _start_window(self) -> None:
        self._draws: list[Floats] = []
        self._gradients: list[Floats] = []
        self._log_step_sizes: list[float] = []
        self._site_estimator = SiteEstimator(self._state.position)

    def _adapt(self, acceptance_rate: float) -> None:
        position = self._state.position
        self._draws.append(position.global_parameters.copy())
        self._gradients.append(position.global_gradient.copy())
        self._site_estimator.add_draw(position)
        n_draws = len(self._draws)
        self._step_size *= math.exp((acceptance_rate - _TARGET_ACCEPTANCE) / n_draws**0.7)
        self._log_step_sizes.append(math.log(self._step_size))
        if self._n_transitions == self._tune:
            self._step_size = math.exp(np.mean(self._log_step_sizes[n_draws // 3 :]))
        elif self._n_transitions in self._window_ends and n_draws >= _MIN_WINDOW_DRAWS:
            draws, gradients, n_dense = np.array(self._draws), np.array(self._gradients), self._state.n_dense
            covariance, slowest_time = _estimate_metric(draws[:, :n_dense], gradients[:, :n_dense])
            self._state.set_inverse_mass(covariance, _estimate_scales(draws, gradients)[n_dense:] ** 2)
            self._state.set_sites(*self._site_estimator.estimate_sites())
            self._integration_time = min(
                _INTEGRATION_TIME * slowest_time, _MAX_TIME_GROWTH * self._integration_time
            )
            self._start_window()


class SiteEstimator:
    """Fits each likelihood gradient by shift - precision * latent, from draws.

    The instrument of the regression is the log posterior's gradient. By Stein's identity, the precision then
    estimates the mean curvature of the log-likelihood. For a Gaussian likelihood two draws give it exactly.
    """

    def __init__(self, position: Position) -> None:
        self._n_draws, self._squared_offset_sum = 0, np.zeros_like(position.copulas.mu)
        self._sums, self._products = np.zeros_like(position.persons[:3]), np.zeros_like(position.persons[:2])

    def add_draw(self, position: Position) -> None:
        """Update the moments."""
        values = position.persons[[LATENT, D_LIKELIHOOD, D_LATENT]]
        self._n_draws += 1
        self._squared_offset_sum += compute_squared_offset(
            position.copulas.mu, np.linalg.norm(position.copulas.factor, axis=2)
        )
        self._sums += values
        self._products += values[:2] * values[2]

    def estimate_sites(self) -> tuple[Floats, Floats, Floats]:
        """Return the arguments of `HMCState.set_sites`."""
        means = self._sums / self._n_draws
        latent_covariance, gradient_covariance = self._products / self._n_draws - means[:2] * means[2]
        precision = np.maximum(gradient_covariance, 0) / np.maximum(-latent_covariance, _MIN_STEIN_COVARIANCE)
        mean_offset = self._squared_offset_sum / self._n_draws
        return precision, means[1] + precision * means[0], _HALF_WEIGHT_RATIO * (mean_offset + 1)


def _estimate_scales(draws: Floats, gradients: Floats) -> Floats:
    """Return the geometric mean of each parameter's marginal and conditional SDs."""
    return np.asarray(((draws.var(axis=0) + _MIN_VARIANCE) / (gradients.var(axis=0) + _MIN_VARIANCE)) ** 0.25)


def _estimate_metric(draws: Floats, gradients: Floats) -> tuple[Floats, float]:
    """Return the inverse mass matrix, and the time that the slowest direction takes to travel one SD.

    The draws give the marginal covariance, and the gradients the precision given the local parameters. Their
    geometric mean (as in nutpie) is exact for a normal posterior from very few draws.
    """
    draws, gradients = draws - draws.mean(axis=0), gradients - gradients.mean(axis=0)
    scale = _estimate_scales(draws, gradients)
    n_draws, size = draws.shape

    def estimate_covariance(rows: Floats) -> Floats:
        covariance, shrinkage = rows.T @ rows / n_draws, size / (size + n_draws)
        return np.asarray((1 - shrinkage) * covariance + shrinkage * np.diag(np.diag(covariance) + _RIDGE))

    precision_sqrt = _compute_matrix_sqrt(estimate_covariance(gradients * scale))
    squared_ratios = precision_sqrt @ estimate_covariance(draws / scale) @ precision_sqrt
    inverse = np.linalg.inv(precision_sqrt)
    covariance = inverse @ _compute_matrix_sqrt(squared_ratios) @ inverse * np.outer(scale, scale)
    return (covariance + covariance.T) / 2, math.sqrt(max(np.linalg.eigvalsh(squared_ratios)[-1], 1))


def _compute_matrix_sqrt(matrix: Floats) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.asarray(eigenvectors * np.maximum(eigenvalues, _MIN_VARIANCE) ** 0.5 @ eigenvectors.T)
