"""The Markov chain of profiles, against enumeration over all paths."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import bayescdm as cdm
from bayescdm.comparison.pointwise import compute_pointwise_log_likelihood
from bayescdm.data.occasions import Occasions
from bayescdm.data.qmatrix import parse_q
from bayescdm.inference.covariance.markov import flatten_transitions, split_blocks, unflatten_transitions
from bayescdm.inference.mcmc.draws import Draws
from bayescdm.inference.optimization.optimum import create_objective
from bayescdm.results.posterior import Posterior


def create_panel(n_attributes, n_occasions, n_persons, rng):
    """Shuffled rows with missed occasions, missing responses, partial credit and a changing covariate."""
    required = np.vstack([np.eye(n_attributes), np.ones((2, n_attributes))]).astype(int)
    table = pd.DataFrame(required).add_prefix("A")
    q = parse_q(
        table.assign(item=[*map(str, range(n_attributes)), "P", "P"], step=[1] * n_attributes + [1, 2])
    )
    is_attended = rng.random((n_persons, n_occasions)) < 0.75
    is_attended[np.arange(n_persons), rng.integers(n_occasions, size=n_persons)] = is_attended[0] = True
    persons, occasion_index = rng.permutation(np.argwhere(is_attended)).T
    occasions = Occasions("wave", tuple("zyxw"[:n_occasions]))
    return cdm.Assessment.from_scores(
        rng.integers(-1, q.max_scores + 1, (len(persons), len(q.items))),
        q,
        occasions.label_rows(pd.Index(persons + 100), occasion_index),
        person_data=pd.DataFrame({"x": rng.normal(size=len(persons))}),
        occasions=occasions,
    )


def enumerate_paths(model, values):
    """Return the (paths, T) profile indices, and each person's (N, paths) prior and likelihood."""
    data, profiles = model.data, 1.0 * model.spec.space.profiles
    rows, n_occasions = data.panel.row_index, len(data.occasions.labels)
    paths = np.array(list(itertools.product(range(len(profiles)), repeat=n_occasions)))
    success = values["probability"][model.measurement.latent_groups.index_by_profile]
    outcomes = data.q.compute_outcomes(data.scores)[:, None]
    by_row = np.where(outcomes < 0, 1, np.where(outcomes == 1, success, 1 - success)).prod(axis=2)
    x = data.person_data["x"].to_numpy()
    x = (x - x.mean()) / x.std()
    prior, likelihood = np.ones((2, len(rows), len(paths)))
    for person, t in np.ndindex(rows.shape):
        known = next(row for row in [*rows[person, t::-1], *rows[person]] if row >= 0)
        eta = (
            x[known] * values["coefficient"][t, 0] if "coefficient" in values else np.zeros(profiles.shape[1])
        )
        weights = values["transition_weights"][t - 1] if t else values["initial_weights"]
        matrix = np.ones((len(profiles), 1)) * weights * np.exp(profiles @ eta)
        if t and "persistence" in values:
            matrix *= np.exp(profiles * values["persistence"][t - 1] @ profiles.T)
        if t and not model.structural.has_forgetting:
            matrix *= (profiles[:, None] <= profiles).all(axis=2)
        prior[person] *= (matrix / matrix.sum(axis=1, keepdims=True))[paths[:, max(t - 1, 0)], paths[:, t]]
        likelihood[person] *= by_row[rows[person, t], paths[:, t]] if rows[person, t] >= 0 else 1
    return paths, prior, likelihood


def create_fit(model, values):
    records = {name: np.array([[value] * 4]) for name, value in values.items()}
    return Posterior(Draws.from_records(model, records, sampler="gibbs", seed=0, tune=0))


MODELS = st.fixed_dictionaries(
    {
        "transitions": st.sampled_from(["attribute", "saturated"]),
        "forgetting": st.booleans(),
        "covariates": st.sampled_from([None, ["x"]]),
        "hierarchy": st.sampled_from([None, [("A1", "A0")]]),
    }
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(MODELS, st.sampled_from([(1, 4), (2, 4), (3, 3), (4, 3), (5, 2)]), st.integers(0, 1000))
def test_likelihoods_scores_and_rates_equal_enumeration(keywords, shape, seed):
    rng = np.random.default_rng(seed)
    data = create_panel(*shape, 6, rng)
    model = cdm.GDINA(data, **keywords | ({"hierarchy": None} if shape[0] == 1 else {}))
    values = model.spec.draw_prior(rng)
    fit, (paths, prior, likelihood) = create_fit(model, values), enumerate_paths(model, values)
    joint, has = prior * likelihood, model.spec.space.profiles[paths]
    np.testing.assert_allclose(compute_pointwise_log_likelihood(fit.estimates)[0], np.log(joint.sum(axis=1)))

    posterior, panel = joint / joint.sum(axis=1, keepdims=True), data.panel
    expected = np.tensordot(posterior, has, 1)[panel.person_index, panel.occasion_index]
    np.testing.assert_allclose(fit.persons(conditional=True)[list(data.q.attributes)], expected, atol=1e-9)

    for (person, occasion), table in fit.learning(conditional=True).groupby(level=[0, 1], observed=True):
        earlier, later = (
            has[:, data.occasions.labels.index(t)] for t in (table["from_occasion"].iloc[0], occasion)
        )
        weights = posterior[panel.ids.get_loc(person)]
        np.testing.assert_allclose(table["learned"], weights @ (later & ~earlier), atol=1e-9)
        np.testing.assert_allclose(table["forgotten"], weights @ (earlier & ~later), atol=1e-9)

    def compute_share(indicator):
        return np.tensordot(prior.mean(axis=0), indicator, 1).ravel()

    earlier, later = has[:, :-1], has[:, 1:]
    rates = [
        compute_share(later & ~earlier) / compute_share(~earlier),
        compute_share(earlier & ~later) / compute_share(earlier),
    ]
    np.testing.assert_allclose(fit.transitions()["estimate"], np.concatenate(rates), atol=1e-8)
    np.testing.assert_allclose(fit.base_rates()["estimate"], compute_share(has), atol=1e-9)


@pytest.mark.parametrize("transitions", ["attribute", "saturated"])
def test_person_scores_equal_finite_differences(transitions):
    rng = np.random.default_rng(1)
    model = cdm.GDINA(create_panel(2, 3, 8, rng), covariates=["x"], transitions=transitions)
    values, chain = model.spec.draw_prior(rng), model.structural
    information, start = (
        create_objective(model, False).compute_information(values),
        chain.create_transitions(values),
    )
    (block,) = split_blocks(model)
    scores = information._compute_person_scores(block)[:, np.argsort(block.paths.persons)]

    def compute_log_likelihoods(displacement):
        steps, free = np.split(displacement, [len(values["probability"])])
        vector = flatten_transitions(start)
        vector[information.is_free] += free
        moved = chain.name_parameters(unflatten_transitions(vector, start))
        _, prior, likelihood = enumerate_paths(model, moved | {"probability": values["probability"] + steps})
        return np.log((prior * likelihood).sum(axis=1))

    steps = 1e-8 * np.eye(len(scores))
    expected = [(compute_log_likelihoods(step) - compute_log_likelihoods(-step)) / 2e-8 for step in steps]
    np.testing.assert_allclose(scores, expected, rtol=1e-3, atol=1e-4)


def test_plausible_paths_have_the_enumerated_distribution():
    rng = np.random.default_rng(2)
    model = cdm.GDINA(create_panel(5, 2, 2, rng))
    values = model.spec.draw_prior(rng)
    paths, prior, likelihood = enumerate_paths(model, values)
    has, joint = model.spec.space.profiles[paths].reshape(len(paths), -1), (prior * likelihood)[0]
    person = model.data.panel.ids[0]
    table = create_fit(model, values).plausible_values(1500, condition_on=False, random_seed=1)
    draws = table.xs(person, level=1).sort_index().iloc[:, :5].to_numpy().reshape(1500, -1)
    np.testing.assert_allclose(draws.T @ draws / 1500, (has.T * joint / joint.sum()) @ has, atol=0.05)


@pytest.mark.parametrize(
    "keywords",
    [
        {"covariates": ["x"]},
        pytest.param({"forgetting": False, "hierarchy": [("A1", "A0")]}, marks=pytest.mark.slow),
        pytest.param({"transitions": "saturated", "covariates": ["x"]}, marks=pytest.mark.slow),
    ],
)
def test_gibbs_equals_importance_sampling(keywords):
    rng = np.random.default_rng(3)
    model = cdm.DINA(create_panel(2, 3, 3, rng), **keywords)
    points = [model.spec.draw_prior(rng) for _ in range(4000)]
    records = {name: np.array([[point[name] for point in points]]) for name in points[0]}
    prior = Draws.from_records(model, records, sampler="prior", seed=0, tune=0)
    weights = special.softmax(compute_pointwise_log_likelihood(prior).sum(axis=1))
    draws = model.sample(2000, chains=2, random_seed=1).estimates
    tolerance = 4.5 * np.sqrt(weights @ weights + 1 / 1000)
    for name, actual in draws.values.items():
        error = np.tensordot(weights, prior.values[name], 1) - actual.mean(axis=0)
        assert (np.abs(error) <= tolerance * actual.std(axis=0) + 1e-9).all(), name
