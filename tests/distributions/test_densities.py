"""Log densities and gradients, against models/, enumeration and finite differences."""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from bayescdm.distributions.mixture import build_log_likelihoods
from bayescdm.kernels.hmc import copula
from bayescdm.kernels.likelihood.patterns import merge_responses
from models import cap_dina, cap_gdina, dina, sequential_gdina
from tests.mode_cases import create_binary_model, estimate_jacobian

HYPERPARAMETERS = {
    "saturated": set(),
    "independent": {"intercept"},
    "higher-order": {"intercept", "slope"},
    "pooled": {"intercept", "slope", "concentration"},
}


def enumerate_log_likelihoods(model, values, scores=None):
    """Compute each person's log-likelihood by a loop over profiles and items."""
    q, space = model.q, model.spec.space
    probability = dict(zip(model.measurement.latent_groups.labels, values["probability"], strict=True))
    scores = model.data.scores if scores is None else scores
    joint = np.zeros((len(scores), space.n_profiles)) + np.log(values["proportions"])
    for (c, profile), item in itertools.product(enumerate(space.profile_labels), range(len(q.items))):
        success_probability = [
            probability[q.step_labels[step] + "|" + "".join(itertools.compress(profile, q.required[step]))]
            for step in np.flatnonzero(q.step_item == item)
        ]
        score_probability = np.cumprod([1, *success_probability]) * (1 - np.array([*success_probability, 0]))
        joint[:, c] += np.log([*score_probability, 1])[scores[:, item]]
    return special.logsumexp(joint, axis=1)


def assert_enumerated_likelihoods(model, values):
    expected = enumerate_log_likelihoods(model, values)
    np.testing.assert_allclose(values["log_likelihoods"], expected, atol=1e-10)


def build_density(pymc_model):
    """Return the graphs of the log density and of its gradient in each free variable."""
    logp = pymc_model.logp()
    return {"logp": logp} | {f"d_{value.name}": pt.grad(logp, value) for value in pymc_model.value_vars}


def convert_to_plain_names(model, arrays, prefix=""):
    """Rename values or gradients as in models/, which has a variable for each rule and step size."""
    selected = {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
    intermediate_name = "increment_logit" if model.monotone else "inner_probability_logodds__"
    suffix = "" if model.monotone else "_logodds__"
    iterators = {
        name: iter(selected[name])
        for name in selected
        if name == intermediate_name or name.endswith("_simplex__")
    }
    renamed = {}
    for rule, size in zip(model.measurement.rules, model.q.required.sum(axis=1), strict=True):
        if size > 1 and rule == "gdina":
            renamed.setdefault(f"gdina_{size}{suffix}", []).append(
                [next(iterators[intermediate_name]) for _ in range(2**size - 2)]
            )
        elif size > 1 and rule not in ("dina", "dino"):
            renamed.setdefault(f"{rule}_{size}_simplex__", []).append(
                next(iterators[f"shares_{size}_simplex__"])
            )
    common_names = {"slip_logodds__", "guess_interval__", "proportions_simplex__", "mu", "z"} & set(selected)
    return {name: selected[name] for name in common_names} | {
        name: np.array(rows) for name, rows in renamed.items()
    }


def assert_equal_gradients(model, actual, expected):
    for name, gradient in convert_to_plain_names(model, actual, "d_").items():
        np.testing.assert_allclose(gradient, expected[f"d_{name}"], rtol=1e-7, atol=1e-9, err_msg=name)


def get_plain_arguments(model):
    return {
        "responses": np.where(model.data.scores < 0, np.nan, model.data.scores),
        "q": model.q.required.astype(int),
        "item": model.q.step_item,
        "rules": model.measurement.rules,
        "monotone": model.monotone,
    }


def create_dichotomous_data(required, n_persons=8):
    scores = np.random.default_rng(1).integers(-1, 2, (n_persons, len(required)))
    return cdm.Assessment.from_scores(scores, parse_q(np.array(required)))


@pytest.mark.parametrize("monotone", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_rule_equals_plain_pymc_and_enumeration(
    data, rules, monotone, create_evaluator, draw_random_point
):
    model = create_binary_model(data, rules, monotone=monotone)
    pymc_model = model.build()
    point = draw_random_point(pymc_model)
    actual = create_evaluator(pymc_model, **build_density(pymc_model))(point)
    plain_model = sequential_gdina.build(**get_plain_arguments(model))
    expected = create_evaluator(plain_model, **build_density(plain_model))(
        convert_to_plain_names(model, point)
    )
    assert_enumerated_likelihoods(model, actual)
    np.testing.assert_allclose(actual["probability"], expected["probability"])
    assert actual["logp"] == pytest.approx(expected["logp"], abs=1e-9)
    assert_equal_gradients(model, actual, expected)


@pytest.mark.parametrize(
    "required",
    [
        [[1], [1], [1]],
        [[1, 0, 0], [1, 1, 0], [1, 1, 1]],
        [[1, 0], [0, 1], [1, 1], [1, 1]] * 100,
        [[1, 0], [0, 1]] * 1000,
    ],
    ids=["one attribute", "equivalent profiles", "400 items", "2,000 items"],
)
def test_dina_equals_plain_pymc_and_enumeration(required, create_evaluator, draw_random_point):
    model = create_binary_model(create_dichotomous_data(required), "dina")
    pymc_model = model.build()
    point = draw_random_point(pymc_model)
    if len(required) == 400:
        point["slip_logodds__"] -= 9
        point["guess_interval__"] -= 9
    actual = create_evaluator(pymc_model, **build_density(pymc_model))(point)
    plain_model = dina.build(model.data.scores, np.array(required))
    expected = create_evaluator(plain_model, **build_density(plain_model))(point)
    assert len(required) < 400 or np.exp(actual["log_likelihoods"]).max() == 0
    assert_enumerated_likelihoods(model, actual)
    assert actual["logp"] == pytest.approx(expected["logp"], rel=1e-10)
    assert_equal_gradients(model, actual, expected)


def integrate_structure_mean(model, values):
    """Integrate over ability on a finer and wider grid. In a hierarchy, y requires x and x requires w."""
    ability = np.linspace(-8, 8, 201)
    mastery = special.expit(values["intercept"][:, None] + values.get("slope", 0) * ability)
    mean = []
    for w, x, y, z in model.spec.space.profiles:
        factors = np.where(np.array([w, x, y, z])[:, None], mastery, 1 - mastery)
        has_prerequisites = [True, w, x, True] if model.hierarchy else slice(None)
        mean.append(np.average(factors[has_prerequisites].prod(axis=0), weights=stats.norm.pdf(ability)))
    return np.array(mean)


@pytest.mark.parametrize("hierarchy", [(), (("w", "x"), ("x", "y"))])
@pytest.mark.parametrize("name", HYPERPARAMETERS)
def test_structures_equal_enumeration(data, name, hierarchy, create_evaluator, draw_random_point):
    rules = ("gdina", "gdina", "acdm", "gdina") + ("dina",) * 6 if hierarchy else ("dina",) * 10
    model = create_binary_model(data, rules, structure=name, hierarchy=hierarchy)
    pymc_model = model.build()
    point = draw_random_point(pymc_model)
    evaluate = create_evaluator(pymc_model, **build_density(pymc_model))
    values = evaluate(point)
    assert_enumerated_likelihoods(model, values)
    np.testing.assert_allclose(values["base_rate"], values["proportions"] @ model.spec.space.profiles)
    assert values["proportions"].sum() == pytest.approx(1)
    assert HYPERPARAMETERS[name] <= set(values)
    if not model.structural.has_dirichlet:
        np.testing.assert_allclose(values["proportions"], integrate_structure_mean(model, values), atol=1e-5)

    direction = draw_random_point(pymc_model, seed=1)
    logp_plus, logp_minus = (
        evaluate({name: np.asarray(point[name] + step * direction[name]) for name in point})["logp"]
        for step in (1e-6, -1e-6)
    )
    derivative = sum(np.sum(values[f"d_{name}"] * direction[name]) for name in point)
    assert derivative == pytest.approx((logp_plus - logp_minus) / 2e-6, rel=1e-5)


def estimate_log_jacobian(function, point):
    return np.linalg.slogdet(estimate_jacobian(function, point))[1]


@pytest.mark.parametrize("name", ["pooled", "saturated"])
def test_sparse_proportions_are_dirichlet(data, name, create_evaluator, draw_random_point):
    model = create_binary_model(data, "dina", structure=name, priors=cdm.Priors(proportions=0.1))
    pymc_model = model.build()
    evaluate = create_evaluator(pymc_model, prior=pymc_model.logp(pymc_model["log_size"]))
    point = draw_random_point(pymc_model)
    values = evaluate(point)

    def compute_proportions_and_total(unconstrained):
        size = np.exp(evaluate(point | {"log_size_squeezed__": unconstrained})["log_size"])
        return np.append(size[:-1] / size.sum(), size.sum())

    shapes = (
        values["concentration"] * integrate_structure_mean(model, values)
        if name == "pooled"
        else np.full(16, 0.1)
    )
    expected = stats.dirichlet.logpdf(values["proportions"], shapes)
    expected += stats.gamma.logpdf(np.exp(values["log_size"]).sum(), data.n_persons + 1)
    expected += estimate_log_jacobian(compute_proportions_and_total, point["log_size_squeezed__"])
    assert values["prior"] == pytest.approx(expected, abs=1e-3)


def test_a_proportion_that_underflows_leaves_the_gradient_finite(data, create_evaluator, draw_random_point):
    pymc_model = create_binary_model(data, "acdm", structure="pooled").build()
    point = draw_random_point(pymc_model)
    point["log_size_squeezed__"][3] = -12
    values = create_evaluator(pymc_model, **build_density(pymc_model))(point)
    assert values["proportions"][3] == 0
    assert all(np.isfinite(values[f"d_{name}"]).all() for name in point)


def test_custom_priors_are_the_stated_densities(data, rules, create_evaluator, draw_random_point):
    priors = cdm.Priors(slip=(2, 7), guess=(1.5, 4), group=(3, 2), shares=2.5, intercept_sd=0.7, slope_sd=1.3)
    pymc_model = create_binary_model(
        data, rules, priors=priors, monotone=False, structure="higher-order"
    ).build()
    values = create_evaluator(pymc_model, prior=pymc_model.logp(pymc_model.free_RVs, jacobian=False))(
        draw_random_point(pymc_model)
    )
    guess = stats.beta(1.5, 4)
    terms = [
        stats.beta.logpdf(values["slip"], 2, 7),
        guess.logpdf(values["guess"]) - guess.logcdf(1 - values["slip"]),
        stats.beta.logpdf(values["inner_probability"], 3, 2),
        *(stats.dirichlet.logpdf(values[f"shares_{n}"].T, [2.5] * n) for n in (2, 3)),
        stats.norm.logpdf(values["intercept"], scale=0.7),
        stats.halfnorm.logpdf(values["slope"], scale=1.3),
    ]
    assert values["prior"] == pytest.approx(sum(map(np.sum, terms)))


def test_weights_enter_the_posterior_but_not_each_persons_likelihood(
    data, create_evaluator, draw_random_point
):
    weighted = cdm.Assessment.from_scores(data.scores, data.q, weights=np.arange(1.0, 13))
    model = create_binary_model(weighted, "dina")
    pymc_model = model.build()
    values = create_evaluator(pymc_model, likelihood=pymc_model.datalogp)(draw_random_point(pymc_model))
    assert_enumerated_likelihoods(model, values)
    assert values["likelihood"] == pytest.approx(np.arange(1, 13) * 78 / 650 @ values["log_likelihoods"])
    with pytest.raises(cdm.InputError, match="find_mode"):
        cdm.CAPGDINA(weighted, "dina").build()


def test_new_responses_have_their_enumerated_likelihood(data, rules, create_evaluator, draw_random_point):
    model = create_binary_model(data, rules)
    pymc_model = model.build()
    new_scores = np.random.default_rng(5).integers(-1, data.q.max_scores + 1, data.scores.shape)
    out_of_range = new_scores.copy()
    out_of_range[4, 1] = 2
    inputs = {"constant": new_scores, "symbolic": pytensor.shared(new_scores), "out_of_range": out_of_range}
    graphs = pymc_model.replace_rvs_by_values(
        [pm.logp(pymc_model["responses"], value, warn_rvs=False) for value in inputs.values()]
    )
    values = create_evaluator(pymc_model, **dict(zip(inputs, graphs, strict=True)))(
        draw_random_point(pymc_model)
    )
    expected = enumerate_log_likelihoods(model, values, new_scores)
    np.testing.assert_allclose(values["constant"], expected, atol=1e-10)
    np.testing.assert_allclose(values["symbolic"], expected, atol=1e-10)
    np.testing.assert_allclose(
        values["out_of_range"], np.where(np.arange(12) == 4, -np.inf, expected), atol=1e-10
    )


@pytest.mark.parametrize("wrap", [np.asarray, pytensor.shared], ids=["constant", "symbolic"])
def test_new_responses_may_have_another_number_of_persons(data, wrap, create_evaluator, draw_random_point):
    model = create_binary_model(data, "dina")
    pymc_model, scores = model.build(), data.scores[3:8].copy()
    (graph,) = pymc_model.replace_rvs_by_values(
        [pm.logp(pymc_model["responses"], wrap(scores), warn_rvs=False)]
    )
    values = create_evaluator(pymc_model, subset=graph)(draw_random_point(pymc_model))
    np.testing.assert_allclose(values["subset"], enumerate_log_likelihoods(model, values, scores), atol=1e-10)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 70), st.integers(0, 1000))
def test_any_cotangent_gives_the_gradient_of_the_matrix_formula(
    python_mode, n_persons, n_steps, n_points, seed
):
    rng = np.random.default_rng(seed)
    outcomes, cotangent = rng.integers(-1, 2, (n_persons, n_steps)), rng.normal(size=n_persons)
    success_probability, weights = pt.dmatrix(), pt.dvector()
    joint = (
        (outcomes == 1) @ pt.log(success_probability)
        + (outcomes == 0) @ pt.log1p(-success_probability)
        + pt.log(weights)
    )
    point = rng.uniform(0.05, 0.95, (n_steps, n_points)), rng.dirichlet(np.ones(n_points))
    responses = merge_responses(outcomes, np.zeros(n_persons, np.int64))
    graphs = (
        build_log_likelihoods(responses, success_probability, weights[None]),
        pt.log(pt.exp(joint).sum(axis=1)),
    )
    actual, expected = (
        pytensor.function(
            [success_probability, weights],
            [graph, *pt.grad(graph @ cotangent, [success_probability, weights])],
            mode=python_mode,
        )(*point)
        for graph in graphs
    )
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-8, atol=1e-10)


def build_logp_without_covariance_jacobian(pymc_model):
    covariance_variables = [
        pymc_model[name] for name in ("cov_factor", "sd", "corr_factor") if name in pymc_model.named_vars
    ]
    others = [
        term for term in pymc_model.basic_RVs + pymc_model.potentials if term not in covariance_variables
    ]
    return pymc_model.logp(covariance_variables, jacobian=False) + pymc_model.logp(others)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("one attribute", marks=pytest.mark.slow),
        "dina",
        pytest.param("every rule", marks=pytest.mark.slow),
    ],
)
def test_partial_mastery_equals_plain_pymc(
    case, data, rules, create_evaluator, draw_random_point, python_mode
):
    if case == "every rule":
        model = cdm.CAPGDINA(data, rules)
        plain_model = cap_gdina.build(**get_plain_arguments(model))
    else:
        required = [[1, 0, 0], [1, 1, 0], [1, 1, 1]] if case == "dina" else [[1]] * 3
        model = cdm.CAPGDINA(create_dichotomous_data(required), "dina")
        plain_model = cap_dina.build(get_plain_arguments(model)["responses"], np.array(required))
    pymc_model, size = model.build(), len(model.q.attributes)
    evaluate = create_evaluator(
        pymc_model, **build_density(pymc_model), density=build_logp_without_covariance_jacobian(pymc_model)
    )
    evaluate_plain = create_evaluator(
        plain_model, **build_density(plain_model), density=build_logp_without_covariance_jacobian(plain_model)
    )
    differences = []
    for seed in range(3):
        point = draw_random_point(pymc_model, seed)
        point["cov_factor_bounded__"][:size] -= 2
        actual, plain_point = evaluate(point), convert_to_plain_names(model, point)
        sd, factor = np.sqrt(np.diag(actual["cov"])), actual["cov_factor"]
        plain_point["sd_interval__"] = special.logit(sd / 10)
        if size > 1:
            unconstrained = plain_model.rvs_to_transforms[plain_model["corr_factor"]].forward(
                factor / sd[:, None]
            )
            plain_point[plain_model.rvs_to_values[plain_model["corr_factor"]].name] = unconstrained.eval(
                mode=python_mode
            )
        expected = evaluate_plain(plain_point)
        for name in ("cov", "corr", "log_likelihoods"):
            np.testing.assert_allclose(actual[name], expected[name], atol=1e-9)
        assert_equal_gradients(model, actual, expected)
        # The package's density is of the Cholesky factor. That in models/ is of the SDs and corr_factor.
        log_jacobian = np.arange(size) @ np.log(sd) - np.log(np.diag(factor) / sd).sum()
        differences.append(actual["density"] + log_jacobian - expected["density"])
    assert np.ptp(differences) < 1e-8


def test_the_covariance_prior_equals_scipy_and_the_kernel(data, create_evaluator, draw_random_point):
    priors = cdm.Priors(mu_scale=1.7, mu_df=3.5, cov_scale=2.2, cov_df=5.5, max_sd=4)
    model = cdm.CAPGDINA(data, "dina", priors=priors)
    pymc_model = model.build()
    evaluate = create_evaluator(
        pymc_model, prior=pymc_model.logp([pymc_model["mu"], pymc_model["cov_factor"]])
    )
    scipy_differences, kernel_differences = [], []
    for seed in range(3):
        point = draw_random_point(pymc_model, seed)
        values, unconstrained = evaluate(point), point["cov_factor_bounded__"]
        expected = stats.invwishart.logpdf(values["cov"], 5.5, 2.2 * np.eye(4))
        expected += stats.multivariate_t(np.zeros(4), 1.7**2 * np.eye(4), 3.5).logpdf(values["mu"])
        expected += estimate_log_jacobian(
            lambda x, point=point: evaluate(point | {"cov_factor_bounded__": x})["cov"][np.tril_indices(4)],
            unconstrained,
        )
        scipy_differences.append(values["prior"] - expected)

        sd = np.sqrt(np.diag(values["cov"]))
        vector = np.concatenate([np.arcsinh(values["mu"] / sd), unconstrained])
        mu, factor = copula.constrain_copula(model.structural.prior, vector)
        density, _ = copula.propagate_copula_gradient(
            model.structural.prior, vector, mu, factor, np.zeros(4), np.zeros((4, 4))
        )
        kernel_differences.append(values["prior"] + np.log(sd * np.cosh(vector[:4])).sum() - density)
    assert np.ptp(scipy_differences) < 1e-5
    assert np.ptp(kernel_differences) < 1e-8


def test_transforms_invert(data, rules, create_evaluator, draw_random_point):
    for model in (
        cdm.CAPGDINA(data, rules),
        create_binary_model(data, rules, structure="pooled"),
    ):
        pymc_model = model.build()
        variables = [pymc_model[name] for name in ("cov_factor", "log_size") if name in pymc_model.named_vars]
        round_trips = {}
        for variable in variables:
            transform = pymc_model.rvs_to_transforms[variable]
            unconstrained = pymc_model.rvs_to_values[variable]
            round_trips[unconstrained.name] = transform.forward(transform.backward(unconstrained))
        point = draw_random_point(pymc_model)
        values = create_evaluator(pymc_model, **round_trips)(point)
        for name in round_trips:
            np.testing.assert_allclose(values[name], point[name], atol=1e-8)
