"""The default attribute structure against ``saturated``, on simulated data with eight attributes.

python -m benchmarks.structures
"""

import numpy as np
import pandas as pd
from scipy import stats

import bayescdm as cdm
from bayescdm.spec.space import decode_profiles, encode_profiles
from bayescdm.studies.common import MASTERY_THRESHOLD, compute_rmse

N_ATTRIBUTES = 8
N_PROFILES = 2**N_ATTRIBUTES
IDENTITY = np.eye(N_ATTRIBUTES)
Q = np.vstack([IDENTITY, *(IDENTITY + np.roll(IDENTITY, shift, axis=1) for shift in (1, 3))])


def simulate_correlated_proportions(rng: np.random.Generator) -> np.ndarray:
    """Threshold normals with correlation .5 at base rates from .15 to .85. No structure is exactly this."""
    normals = rng.multivariate_normal(np.zeros(N_ATTRIBUTES), 0.5 + 0.5 * IDENTITY, 2_000_000)
    codes = encode_profiles(normals < stats.norm.ppf(np.linspace(0.15, 0.85, N_ATTRIBUTES)))
    return np.bincount(codes, minlength=N_PROFILES) / len(codes)


def compare_structures(name: str, proportions: np.ndarray, n_persons: int, n_replications: int) -> None:
    true_rates = proportions @ decode_profiles(np.arange(N_PROFILES), N_ATTRIBUTES)
    tables = []
    for seed in range(n_replications):
        data, truth = cdm.simulate(
            Q, n_persons, guess=0.15, slip=0.15, proportions=proportions, random_seed=seed
        )
        for structure in ("auto", "saturated"):
            fit = cdm.DINA(data, structure=structure).sample(random_seed=seed, cores=1, progressbar=False)
            rates = fit.base_rates(prob=0.9)
            is_mastered = fit.persons()[list(data.q.attributes)] > MASTERY_THRESHOLD
            measures = {
                "error": rates["estimate"] - true_rates,
                "covered": (rates["lower"] < true_rates) & (true_rates < rates["upper"]),
                "accuracy": (is_mastered == truth.mastery).mean(),
            }
            tables.append(pd.DataFrame(measures).assign(structure=structure, converged=fit.converged))
    for structure, table in pd.concat(tables).groupby("structure"):
        print(
            f"{name:13} {structure:10} worst bias {table['error'].groupby(level=0).mean().abs().max():.3f}",
            f"rmse {compute_rmse(table['error']):.4f} coverage {table['covered'].mean():.1%}",
            f"accuracy {table['accuracy'].mean():.2%} converged {table['converged'].mean():.0%}",
            flush=True,
        )


def main() -> None:
    rng = np.random.default_rng(0)
    compare_structures("correlated", simulate_correlated_proportions(rng), n_persons=536, n_replications=20)
    compare_structures("unstructured", rng.dirichlet(np.ones(N_PROFILES)), n_persons=5000, n_replications=4)


if __name__ == "__main__":
    main()
