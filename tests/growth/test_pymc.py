"""The built model of several occasions, against the plain statement and against Gibbs."""

import numpy as np
import pymc as pm
import pytest

import bayescdm as cdm
from models import dina_transitions
from tests.growth_cases import Q, read_panel, simulate_panel


def test_the_built_density_equals_the_plain_one():
    data, rng = read_panel(simulate_panel(30, 1, dropout=0.3).responses), np.random.default_rng(1)
    model, rows = cdm.DINA(data, covariates=["age"]), data.panel.row_index
    _, terms, term_index = model.structural.persons
    built = model.build()
    plain = dina_transitions.build(
        np.where(rows[..., None] < 0, -1, data.scores[rows]), Q.to_numpy(), terms[term_index]
    )
    point = {name: rng.normal(size=x.shape) for name, x in plain.initial_point().items()}
    log_ratios = point["log_ratios"]
    renamed = point | {
        "initial_weights_log_ratios": log_ratios[:1],
        "transition_weights_log_ratios": log_ratios[1:],
    }
    actual = built.compile_logp(mode="FAST_COMPILE")({x.name: renamed[x.name] for x in built.value_vars})
    assert actual == pytest.approx(plain.compile_logp(mode="FAST_COMPILE")(point))


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"subgroup": "arm"}, {"transitions": "saturated", "forgetting": False}])
def test_a_pymc_trace_agrees_with_gibbs(keywords):
    model = cdm.DINA(read_panel(simulate_panel(200, 1, dropout=0.3).responses), **keywords)
    built = model.build()
    imported = cdm.Posterior.from_idata(
        model, pm.sample(500, tune=500, chains=2, cores=1, model=built, random_seed=1)
    )
    actual, expected = imported.transitions(), model.sample(random_seed=1).transitions()
    assert ((actual["estimate"] - expected["estimate"]).abs() <= 0.25 * expected["sd"]).all()
    np.testing.assert_allclose(actual["sd"], expected["sd"], rtol=0.25)
    replicates = pm.draw(built["responses"], random_seed=1)
    assert ((replicates < 0) == (model.data.scores < 0)).all()
