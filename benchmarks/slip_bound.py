"""A lower bound on the error of slip in the CAP recovery study, from the Fisher information.

    python -m benchmarks.slip_bound

It is the mean absolute error of a normal, unbiased estimator at the Cramer-Rao bound, clipped at 0.
"""

import numpy as np
from scipy import special, stats

from bayescdm.studies.cap import GUESS, SLIP, simulate_condition
from bayescdm.studies.common import load_published_table

N_PERSONS = 2000
N_SIMULATED_PERSONS = 6000
N_ATTRIBUTES = 5
FINITE_DIFFERENCE_STEP = 1e-5  # its truncation error is far below the Monte Carlo error


def estimate_information(n_items: int) -> np.ndarray:
    """Estimate one person's information about the slips, the guesses, mu and the Cholesky factor of cov."""
    data, _ = simulate_condition(np.random.default_rng(1), N_ATTRIBUTES, 0.0, N_SIMULATED_PERSONS, n_items)
    responses, lower_indices = data.scores.astype(float), np.tril_indices(N_ATTRIBUTES)
    nodes = stats.qmc.MultivariateNormalQMC(np.zeros(N_ATTRIBUTES), rng=1).random(4096)

    def compute_eta(copula_parameters: np.ndarray) -> np.ndarray:
        mu, cholesky_factor = copula_parameters[:N_ATTRIBUTES], np.zeros((N_ATTRIBUTES, N_ATTRIBUTES))
        cholesky_factor[lower_indices] = copula_parameters[N_ATTRIBUTES:]
        return np.exp(special.log_ndtr(mu + nodes @ cholesky_factor.T) @ data.q.required.T)

    true_parameters = np.append(np.zeros(N_ATTRIBUTES), np.eye(N_ATTRIBUTES)[lower_indices])
    eta, total_effect = compute_eta(true_parameters), 1 - GUESS - SLIP
    p = GUESS + total_effect * eta
    posterior = special.softmax(responses @ special.logit(p).T + np.log1p(-p).sum(axis=1), axis=1)

    def compute_score(p_derivative: np.ndarray) -> np.ndarray:
        return responses * (posterior @ (p_derivative / (p * (1 - p)))) - posterior @ (p_derivative / (1 - p))

    copula_derivatives = [
        total_effect * (compute_eta(true_parameters + perturbation) - eta) / FINITE_DIFFERENCE_STEP
        for perturbation in FINITE_DIFFERENCE_STEP * np.eye(len(true_parameters))
    ]
    copula_scores = [compute_score(derivative).sum(axis=1) for derivative in copula_derivatives]
    scores = np.column_stack([compute_score(-eta), compute_score(1 - eta), *copula_scores])
    return scores.T @ scores / N_SIMULATED_PERSONS


def main() -> None:
    published = load_published_table("cap_recovery").query(
        f"n_attributes == {N_ATTRIBUTES} and n_persons == {N_PERSONS} and rho == 0 and parameter == 'slip'"
    )
    normal_quantiles = special.ndtri(np.arange(0.5, 1000) / 1000)[:, None]
    for n_items, published_error in zip(published["n_items"], published["abse"], strict=True):
        slip_sd = np.sqrt(np.diag(np.linalg.inv(N_PERSONS * estimate_information(n_items)))[:n_items])
        bound = np.abs(np.maximum(slip_sd * normal_quantiles, -SLIP)).mean()
        print(f"{n_items} items: bound {bound:.3f}, published {published_error}")


if __name__ == "__main__":
    main()
