"""The variables that replace built-in ones, against the likelihood in plain PyTensor."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.graph import ancestors, rewrite_graph
from scipy import special

import bayescdm as cdm
from bayescdm.kernels.likelihood.mixture import accumulate_expected_counts
from bayescdm.kernels.likelihood.patterns import merge_responses
from bayescdm.kernels.likelihood.softmax import accumulate_softmax_counts

PROFILES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
SUBGROUP = np.arange(40) % 3


def softmax(logits):
    return pm.math.softmax(logits, axis=1)


# Functions of the (N,) covariate and (3, 4) coefficients, and whether the regression kernel applies.
PROPORTIONS = {
    "constant": (lambda x, b: pm.math.softmax(b[0], axis=0), False),
    "lookup": (lambda x, b: softmax(b)[SUBGROUP], False),
    "nonlinear": (lambda x, b: softmax(pt.tanh(x[:, None] * b[0])), False),
    "product": (
        lambda x, b: softmax(b[0] - pt.outer(pt.as_tensor(x), b[1]) / b[2, 0] * (1 + x * b[2, 1])[:, None]),
        True,
    ),
    "matrix": (lambda x, b: softmax(-(np.c_[x, x**2] @ b[:2, :2]) @ PROFILES.T + b[SUBGROUP]), True),
    "data": (lambda x, b: softmax(pm.Data("x", x)[:, None] * b[0]), True),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "product")) for name in PROPORTIONS]
)
def test_the_density_and_gradient_equal_the_plain_likelihood(name, small_data, covariate):
    create, is_regression = PROPORTIONS[name]
    weights = np.linspace(1, 2, 40) if name == "matrix" else None
    data = cdm.Assessment.from_scores(small_data.scores, small_data.q, weights=weights)
    tensors = []

    def create_proportions():
        tensors.append(create(covariate, pm.Normal("b", 1, 1, shape=(3, 4))))
        return tensors[0]

    built = cdm.DINA(data).build(guess=lambda: pm.Beta("guess", 2, 8), proportions=create_proportions)
    p = pt.where(
        (data.q.required[:, None] <= PROFILES).all(axis=2), 1 - built["slip"][:, None], built["guess"]
    )
    joint = (data.scores == 1) @ pt.log(p) + (data.scores == 0) @ pt.log1p(-p) + pt.log(tensors[0])
    exponents = 1 if weights is None else weights * weights.sum() / (weights**2).sum()
    [expected] = built.replace_rvs_by_values([(exponents * pt.logsumexp(joint, axis=1)).sum()])
    with pytensor.config.change_flags(cxx=""):
        actual = rewrite_graph(built.datalogp, include=["canonicalize"])
    operations = {type(variable.owner.op).__name__ for variable in ancestors([actual]) if variable.owner}
    assert ("_TotalSoftmaxLogLikelihood" in operations) == is_regression
    outputs = [
        output for total in (actual, expected) for output in (total, *pt.grad(total, built.value_vars))
    ]
    rng = np.random.default_rng(1)
    point = [rng.normal(size=shape) for shape in [6, (), (3, 4)]]
    results = pytensor.function(built.value_vars, outputs, mode=Mode("py", None))(*point)
    for first, second in zip(results[:4], results[4:], strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(("n_classes", "scale"), [(2, 1), (8, 30), (19, 1), (19, 300), (600, 1)])
def test_the_regression_kernel_equals_the_general_e_step(n_classes, scale):
    rng = np.random.default_rng(n_classes)
    responses = merge_responses(rng.integers(-1, 2, (150, 60), np.int8), rng.integers(100, size=150))
    counts, probability = rng.choice([1, 1, 2.5], 150), rng.uniform(0.05, 0.95, (60, n_classes))
    design, coefficients = rng.normal(size=(100, 3)), rng.normal(0, scale, (3, n_classes))
    priors = special.softmax(design @ coefficients, axis=1)
    expected = accumulate_expected_counts(responses.patterns, counts, probability, priors)
    actual = accumulate_softmax_counts(responses.patterns, counts, probability, design, coefficients)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-11)
    np.testing.assert_allclose(actual.outcome_counts, expected.outcome_counts, atol=1e-8)
    residuals = expected.class_counts - expected.class_counts.sum(axis=1, keepdims=True) * priors
    np.testing.assert_allclose(actual.d_coefficients, design.T @ residuals, atol=1e-8)


@pytest.mark.parametrize(
    ("model_type", "keywords", "message"),
    [
        (cdm.DINA, {"mu": lambda: 0}, "mu= does not apply with binary mastery"),
        (cdm.CAPDINA, {"proportions": lambda: 0}, "takes slip=, guess=, mu= and cov="),
        (cdm.DINA, {"slip": 0.1}, "slip= is a float"),
        (cdm.DINA, {"slip": lambda model: 0.1}, "cannot be called without arguments"),
        (cdm.DINA, {"slip": lambda: None}, "returns a NoneType"),
        (cdm.DINA, {"slip": lambda: pm.Beta.dist(1, 1)}, "not a free variable"),
        (cdm.DINA, {"slip": lambda: pm.Beta("slip", 1, 1) / 2}, "returns another"),
        (cdm.DINA, {"slip": lambda: pm.Beta("slip", 1, 1, shape=5)}, r"shape \(5,\), but must have \(6,\)"),
        (cdm.DINA, {"guess": lambda: pm.Normal("guess", -1)}, "guess must lie between 0 and 1"),
        (cdm.DINA, {"proportions": lambda: pm.Beta("p", 1, 1, shape=(40, 4))}, "sum to 1"),
        (cdm.CAPDINA, {"cov": lambda: np.tri(2)}, "symmetric, positive definite"),
    ],
)
def test_bad_functions_are_refused(small_data, model_type, keywords, message):
    with pytest.raises(cdm.InputError, match=message):
        model_type(small_data).build(**keywords)
