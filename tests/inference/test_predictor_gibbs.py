"""Gibbs sampling with subgroups, covariates and clusters, against importance sampling from the prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

N_PRIOR_DRAWS = 30_000
Q = np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1]])
NA = np.nan
SCORES = np.array(
    [
        *([1, 1, 1, NA], [1, NA, 1, 1], [NA, 1, NA, 1], [1, 0, NA, NA], [0, NA, NA, NA], [1, NA, NA, NA]),
        *([0, 0, NA, 0], [NA, 0, 0, NA], [0, NA, 0, NA], [NA, 1, NA, 0], [NA, NA, NA, NA]),
    ]
)
PERSONS = pd.DataFrame(
    {
        "gender": list("bbbbbbaaaaa"),
        "age": [3.0, 2, 2, 1, -1, 0, -2, 0, -1, 1, 0],
        "school": list("xxxyyzzzyxz"),
    }
)
DATA = cdm.Assessment.from_scores(np.nan_to_num(SCORES, nan=-1), parse_q(Q), person_data=PERSONS)
STEP_PRIORS = {"guess": (3, 12), "slip": (3, 12)}


def draw_intercepts(shares, rng):
    """Draw the population's intercepts, plus deviations whose mean over persons is 0."""
    shape = (N_PRIOR_DRAWS, len(shares))
    deviations = rng.normal(0, 2.5, (*shape, 1)) + rng.normal(0, 1.5, (*shape, 3))
    return rng.normal(0, 2, (N_PRIOR_DRAWS, 1, 3)) + deviations - (shares @ deviations)[:, None]


def draw_copies(structure, states, sizes, rng):
    """Draw each subgroup's values, with the shape (draws, subgroups, ...)."""
    shape, n_profiles = (N_PRIOR_DRAWS, len(sizes)), len(states)
    if structure == "saturated":
        return {"proportions": rng.dirichlet(np.ones(n_profiles), shape)}
    values = {"intercept": draw_intercepts(sizes / sizes.sum(), rng)}
    slope = np.abs(rng.normal(0, 2, shape)) * (structure != "independent")
    values |= {"slope": slope} if structure != "independent" else {}
    nodes = np.linspace(-5, 5, 40)
    mean = np.zeros((*shape, n_profiles))
    for node, weight in zip(nodes, special.softmax(-(nodes**2) / 2), strict=True):
        logit = values["intercept"] + node * slope[..., None]
        mean += weight * np.exp(logit @ (states == 1).T - np.logaddexp(0, logit) @ (states >= 0).T)
    if structure != "pooled":
        return values | {"proportions": mean}
    concentration = np.minimum(n_profiles, sizes) * rng.lognormal(0, 2, shape)
    alpha = concentration[..., None] * mean
    log_gamma = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
    return values | {"concentration": concentration, "proportions": special.softmax(log_gamma, axis=-1)}


def sample_reference(model, columns, rng, third_rule="dina"):
    """Return prior draws by name, and their likelihoods."""
    states, profiles = model.spec.space.states, model.spec.space.profiles
    subgroup = (PERSONS["gender"] == "b").to_numpy(int) * ("subgroup" in columns)
    copies = draw_copies(model.structure, states, np.bincount(subgroup), rng)
    if "subgroup" in columns:
        values = {f"subgroup_{name}": array for name, array in copies.items()}
    else:
        values = {f"baseline_{name}": array[:, 0] for name, array in copies.items()}
    eta = np.zeros((N_PRIOR_DRAWS, len(PERSONS), 3))
    if "covariates" in columns:
        values["coefficient"] = rng.normal(0, 1.5, (N_PRIOR_DRAWS, 1, 3))
        eta += stats.zscore(PERSONS["age"].to_numpy())[:, None] * values["coefficient"]
    if "cluster" in columns:
        root = rng.standard_normal((N_PRIOR_DRAWS, 3, 4))
        root /= np.linalg.norm(root, axis=2, keepdims=True)
        values["cluster_sd"] = np.abs(rng.standard_normal((N_PRIOR_DRAWS, 3)))
        values["cluster_effect"] = rng.standard_normal(root.shape) @ root.mT * values["cluster_sd"][:, None]
        values["cluster_corr"] = (root @ root.mT)[:, *np.triu_indices(3, 1)]
        eta += values["cluster_effect"][:, pd.factorize(PERSONS["school"])[0]]
    priors = copies["proportions"][:, subgroup] * np.exp(eta @ profiles.T)
    priors /= priors.sum(axis=2, keepdims=True)

    slip = rng.beta(*STEP_PRIORS["slip"], (N_PRIOR_DRAWS, 4))
    guess_prior = stats.beta(*STEP_PRIORS["guess"])
    guess = guess_prior.ppf(rng.random(slip.shape) * guess_prior.cdf(1 - slip))
    is_capable = (profiles[:, None] >= Q).all(axis=2).T
    if third_rule == "dino":
        is_capable[2] = profiles @ Q[2] > 0
    p = np.where(is_capable, 1 - slip[..., None], guess[..., None])
    likelihood = np.exp((SCORES == 1) @ np.log(p) + (SCORES == 0) @ np.log1p(-p))
    weights = (priors * likelihood).sum(axis=2).prod(axis=1)
    values |= {"guess": guess, "slip": slip, "base_rate": priors.mean(axis=1) @ profiles}
    return values, weights


SUBGROUP = {"subgroup": "gender"}
EVERYTHING = {**SUBGROUP, "covariates": ["age"], "cluster": "school"}


@pytest.mark.parametrize(
    ("structure", "columns", "hierarchy"),
    [
        ("pooled", SUBGROUP, ()),
        ("saturated", {"covariates": ["age"], "cluster": "school"}, ()),
        ("pooled", EVERYTHING, [("A1", "A3")]),
        pytest.param("higher-order", EVERYTHING, (), marks=pytest.mark.slow),
        pytest.param("saturated", SUBGROUP, (), marks=pytest.mark.slow),
        pytest.param("independent", SUBGROUP, [("A3", "A1")], marks=pytest.mark.slow),
        pytest.param("independent", {"cluster": "school"}, [("A3", "A1")], marks=pytest.mark.slow),
        pytest.param("pooled", {"covariates": ["age"]}, (), marks=pytest.mark.slow),
    ],
)
def test_predictors_give_the_exact_posterior(structure, columns, hierarchy):
    model = cdm.DINA(
        DATA, structure=structure, hierarchy=hierarchy, priors=cdm.Priors(**STEP_PRIORS), **columns
    )
    chains = dict(model.sample(3000, random_seed=1).estimates.chain_values)
    if "cluster" in columns:
        chains["cluster_corr"] = chains["cluster_corr"][..., *np.triu_indices(3, 1)]
    expected, weights = sample_reference(model, columns, np.random.default_rng(2))
    weights /= weights.sum()
    assert 1 / (weights @ weights) > 250
    for name, reference in expected.items():
        transform = np.log if name.endswith("concentration") else np.asarray
        actual = transform(chains[name]).reshape(4, 3000, -1)
        reference = transform(reference).reshape(N_PRIOR_DRAWS, -1)
        assert oracle.compute_max_z_score(actual, reference, weights) < 4.5, name


@pytest.mark.parametrize("columns", [SUBGROUP, pytest.param({"covariates": ["age"]}, marks=pytest.mark.slow)])
def test_rule_probabilities_equal_the_ratios_of_marginal_likelihoods(columns):
    rng = np.random.default_rng(3)
    rules = {"I1": "dina", "I2": "dina", "I3": ["dina", "dino"], "I4": "dina"}
    model = cdm.GDINA(DATA, rules, structure="saturated", priors=cdm.Priors(**STEP_PRIORS), **columns)
    actual = model.sample(3000, random_seed=1).estimates.chain_values["rule"][..., :1]
    by_rule = [sample_reference(model, columns, rng, rule)[1] for rule in ("dina", "dino")]
    is_dina = np.repeat([[1.0], [0.0]], N_PRIOR_DRAWS, axis=0)
    weights = np.concatenate(by_rule)
    assert oracle.compute_max_z_score(actual, is_dina, weights / weights.sum()) < 4.5
