"""Bias and coverage where profiles are thresholded normals, which no fitted model assumes."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from tests.truths import Q

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")]

THRESHOLDS, CORRELATION, ERROR_RATE = np.array([-0.4, 0.0, 0.3]), 0.6, 0.15
SHIFT, SCHOOL_SD = 0.5, 0.45  # on the probit scale


def simulate_data(means, persons, rng):
    shared, specific = rng.standard_normal((len(means), 1)), rng.standard_normal((len(means), 3))
    is_mastered = (
        means[:, None] + CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * specific > THRESHOLDS
    )
    is_capable = (is_mastered[:, None] >= Q).all(axis=2)
    scores = is_capable ^ (rng.random(is_capable.shape) < ERROR_RATE)
    return cdm.Assessment(
        pd.DataFrame(scores.astype(int)).add_prefix("I").join(persons), pd.DataFrame(Q).rename("I{}".format)
    )


def compute_rates(means):
    return special.ndtr(np.asarray(means)[..., None] - THRESHOLDS)


def sample_model(data, rng, **columns):
    return cdm.DINA(data, **columns).sample(300, chains=2, cores=1, random_seed=rng)


def replicate_small_subgroup(rng):
    is_small = np.arange(630) < 30
    data = simulate_data(SHIFT * is_small, pd.DataFrame({"kind": np.where(is_small, "small", "large")}), rng)
    table = sample_model(data, rng, subgroup="kind").contrasts("kind")
    return table.assign(truth=compute_rates(SHIFT) - compute_rates(0), quantity="subgroup of 30")


def replicate_covariate(rng):
    score = rng.standard_normal(1000)
    table = sample_model(
        simulate_data(SHIFT * score, pd.DataFrame({"reading": score}), rng), rng, covariates=["reading"]
    ).contrasts("reading")
    lower, upper = (compute_rates(SHIFT * (score + side * score.std() / 2)).mean(axis=0) for side in (-1, 1))
    return table.assign(truth=upper - lower, quantity="per SD of a covariate")


def replicate_schools(rng):
    school, effects = np.arange(1000) // 20, rng.normal(0, SCHOOL_SD, 50)
    persons = pd.DataFrame({"school": school, "sector": np.where(school % 2, "b", "a")})
    means = effects + SHIFT * (np.arange(50) % 2)
    fit = sample_model(
        simulate_data(means[school], persons, rng), rng, covariates=["sector"], cluster="school"
    )
    scale = np.hypot(1, SCHOOL_SD)
    difference = special.ndtr((SHIFT - THRESHOLDS) / scale) - special.ndtr(-THRESHOLDS / scale)
    sectors = fit.contrasts("sector").assign(truth=difference, quantity="sectors of 50 schools")
    schools = (
        fit.base_rates(by="school")
        .reset_index()
        .assign(truth=compute_rates(means).ravel(), quantity="schools of 20")
    )
    return pd.concat([sectors, schools])


@pytest.mark.parametrize(
    ("replicate", "n_replications"),
    [(replicate_small_subgroup, 150), (replicate_covariate, 150), (replicate_schools, 50)],
)
def test_differences_are_unbiased_and_covered(replicate, n_replications):
    table = pd.concat(map(replicate, np.random.default_rng(1).spawn(n_replications)), ignore_index=True)
    table["error"], table["covered"] = (
        table["estimate"] - table["truth"],
        table["truth"].between(table["lower"], table["upper"]),
    )
    bias = table.groupby(["quantity", "attribute"])["error"].mean()
    coverage = table.groupby("quantity")["covered"].mean()
    print(bias.round(4), coverage.round(3), sep="\n")
    assert bias.abs().max() < 0.02
    assert coverage.between(0.9, 0.98).all()
