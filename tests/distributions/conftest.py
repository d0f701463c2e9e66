"""Small models that several tests share, since compiling takes most of the time."""

import numpy as np
import pytensor
import pytest
from pymc.initial_point import make_initial_point_expression
from pytensor.compile.mode import Mode

from bayescdm.data.assessment import Assessment
from bayescdm.data.qmatrix import QMatrix

# item, rule, required attributes
STEPS = [
    (0, "gdina", "1000"),
    (0, "gdina", "1100"),
    (0, "dina", "0110"),
    (1, "gdina", "1110"),
    (2, "dino", "1011"),
    (2, "acdm", "0101"),
    (3, "llm", "1101"),
    (4, "rrum", "0011"),
    (5, "gdina", "1111"),
    (6, "acdm", "0111"),
]


@pytest.fixture(autouse=True)
def _without_c_compiler():
    """Folding constants would otherwise compile C for each new operation."""
    with pytensor.config.change_flags(cxx=""):
        yield


@pytest.fixture(scope="session")
def rules():
    return tuple(rule for _, rule, _ in STEPS)


@pytest.fixture(scope="session")
def data():
    """Partial credit, missing responses, a person with none, and two persons with equal responses."""
    required = np.array([[digit == "1" for digit in digits] for _, _, digits in STEPS])
    q = QMatrix(tuple("ABCDEFG"), tuple("wxyz"), np.array([item for item, _, _ in STEPS]), required)
    scores = np.random.default_rng(0).integers(-1, q.max_scores + 1, (12, len(q.items)))
    scores[0], scores[1] = -1, scores[2]
    return Assessment.from_scores(scores, q)


@pytest.fixture(scope="session")
def python_mode():
    """Evaluates a graph without rewrites or compilation."""
    return Mode("py", None)


@pytest.fixture(scope="session")
def create_evaluator(python_mode):
    """A factory of functions that map a point on the unconstrained scale to a dict of named outputs."""

    def compile_outputs(pymc_model, mode=python_mode, **outputs):
        graphs = {
            name: pymc_model[name]
            for name in pymc_model.named_vars
            if name not in ("responses", "survey_weights")
        }
        graphs = dict(zip(graphs, pymc_model.replace_rvs_by_values(list(graphs.values())), strict=True))
        graphs |= {"log_likelihoods": pymc_model.logp(pymc_model["responses"], sum=False)[0]} | outputs
        function = pymc_model.compile_fn(
            list(graphs.values()), inputs=pymc_model.value_vars, mode=mode, on_unused_input="ignore"
        )
        return lambda point: dict(zip(graphs, function(point), strict=True))

    return compile_outputs


@pytest.fixture(scope="session")
def draw_random_point(python_mode):
    def draw_point(pymc_model, seed=0):
        rng = np.random.default_rng(seed)
        start = make_initial_point_expression(
            free_rvs=pymc_model.free_RVs,
            rvs_to_transforms=pymc_model.rvs_to_transforms,
            initval_strategies={},
            return_transformed=True,
        )
        values = pytensor.function([], start, mode=python_mode)()
        return {
            variable.name: rng.normal(size=value.shape)
            for variable, value in zip(pymc_model.value_vars, values, strict=True)
        }

    return draw_point
