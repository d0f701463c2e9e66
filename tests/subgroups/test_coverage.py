"""Bias and coverage of differences by columns that the model does not name."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayescdm as cdm
from tests.subgroup_cases import ATTRIBUTES, compute_true_rates, simulate_sample

pytestmark = pytest.mark.slow

EFFECT = np.array([0.7, 0.4, 0.0])
N_PLAUSIBLE_VALUES = 10


def fit_model(data, method, seed):
    if method == "posterior":
        return cdm.DINA(data).sample(draws=150, tune=100, chains=2, cores=1, random_seed=seed)
    return (cdm.CAPDINA if method == "partial" else cdm.DINA)(data).find_mode(
        starts=1, cores=1, random_seed=seed
    )


def regress_plausible_values(fit, x, seed):
    """Regress each draw on ``x`` with robust standard errors, and pool by Rubin's rules."""
    values = fit.plausible_values(N_PLAUSIBLE_VALUES, random_seed=seed)[ATTRIBUTES].to_numpy()
    values = values.reshape(N_PLAUSIBLE_VALUES, len(x), -1)
    centered = x - x.mean()
    influence = centered / (centered @ centered)
    slopes = influence @ values
    residuals = values - values.mean(axis=1, keepdims=True) - centered[:, None] * slopes[:, None]
    within, between = (influence**2 @ residuals**2).mean(axis=0), slopes.var(axis=0, ddof=1)
    between *= 1 + 1 / N_PLAUSIBLE_VALUES
    df = (N_PLAUSIBLE_VALUES - 1) * (1 + within / between) ** 2
    estimate, margin = slopes.mean(axis=0), stats.t.ppf(0.975, df) * np.sqrt(within + between)
    return pd.DataFrame({"estimate": estimate, "lower": estimate - margin, "upper": estimate + margin})


def assert_calibrated(name, tables):
    """Require a bias below .02 for each attribute, and a coverage of 90% to 98%."""
    table = pd.concat(tables)
    bias = (table["estimate"] - table["truth"]).groupby(level=0).mean()
    coverage = table["truth"].between(table["lower"], table["upper"]).mean()
    print(f"{name}: {len(tables)} replications, bias {bias.round(3).tolist()}, coverage {coverage:.3f}")
    assert bias.abs().max() < 0.02
    assert 0.90 <= coverage <= 0.98


@pytest.mark.parametrize(
    ("method", "size", "n_replications"),
    [("mode", 300, 100), ("mode", 30, 300), ("posterior", 30, 200), ("partial", 300, 160)],
)
def test_differences_between_subgroups(method, size, n_replications):
    contrasts, regressions, is_partial = [], [], method == "partial"
    truth = compute_true_rates(EFFECT, is_partial) - compute_true_rates(0, is_partial)
    for seed in range(n_replications):
        x = 1.0 * (np.arange(800) < size)
        sample = simulate_sample(x[:, None] * EFFECT, {"x": x}, np.random.default_rng(seed), is_partial)
        fit = fit_model(sample.data, method, seed)
        contrasts.append(fit.contrasts("x").assign(truth=truth))
        regressions.append(regress_plausible_values(fit, x, seed).assign(truth=truth))
    assert_calibrated("contrasts", contrasts)
    assert_calibrated("plausible values", regressions)


@pytest.mark.parametrize(("method", "n_replications"), [("mode", 100), ("partial", 30)])
def test_effects_of_a_strong_covariate(method, n_replications):
    effect, is_partial = np.array([1.5, 1.0, 0.5]), method == "partial"
    grid = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)[:, None]
    above, at, below = (compute_true_rates((grid + shift) * effect, is_partial) for shift in (0.5, 0, -0.5))
    contrasts, regressions = [], []
    for seed in range(n_replications):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(800)
        fit = fit_model(simulate_sample(x[:, None] * effect, {"x": x}, rng, is_partial).data, method, seed)
        contrasts.append(fit.contrasts("x").assign(truth=(above - below).mean(axis=0)))
        regressions.append(regress_plausible_values(fit, x, seed).assign(truth=(grid * at).mean(axis=0)))
    assert_calibrated("contrasts", contrasts)
    assert_calibrated("plausible values", regressions)


def simulate_school_effects(rng):
    return 0.4 * rng.standard_normal((50, 1)) + 0.2 * rng.standard_normal((50, 3))


def test_differences_of_50_schools_of_20():
    contrasts, school = [], np.repeat(np.arange(50), 20)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        effects = simulate_school_effects(rng)
        fit = fit_model(simulate_sample(effects[school], {"school": school}, rng).data, "mode", seed)
        rates = compute_true_rates(effects)
        table = fit.contrasts("school").assign(truth=(rates - rates.mean(axis=0)).T.ravel())
        contrasts.append(table.set_index("attribute"))
    assert_calibrated("contrasts", contrasts)


def test_differences_in_a_weighted_cluster_sample():
    """The column is a school's, and persons of the abler kind are undersampled."""
    contrasts, school = [], np.repeat(np.arange(50), 20)
    x, sd = school % 2, np.sqrt(1 + 0.4**2 + 0.2**2)
    shifts, shares = np.array([[-0.5], [0.5]]), np.array([0.25, 0.75])
    with_effect, without = (
        shares @ stats.norm.cdf(stats.norm.ppf(compute_true_rates(shifts + effect)) / sd)
        for effect in (EFFECT, 0)
    )
    for seed in range(150):
        rng = np.random.default_rng(seed)
        kind = rng.integers(2, size=len(school))
        total = simulate_school_effects(rng)[school] + x[:, None] * EFFECT + shifts[kind]
        columns = {"x": x, "school": school, "weight": shares[kind]}
        data = simulate_sample(total, columns, rng, weights="weight", psu="school").data
        contrasts.append(fit_model(data, "mode", seed).contrasts("x").assign(truth=with_effect - without))
    assert_calibrated("contrasts", contrasts)
