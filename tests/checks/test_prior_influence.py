import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

Q = parse_q([[1, 0], [0, 1]] * 3 + [[1, 1]] * 2)


def test_prior_sds_match_closed_forms():
    data, _ = cdm.simulate(Q, 500, random_seed=1)
    table = cdm.DINA(data).find_mode(random_seed=1).prior_influence()
    # slip is uniform, guess a product of two uniforms, and a base rate Beta(2, 2).
    expected = {"slip": (1 / 12) ** 0.5, "guess": (7 / 144) ** 0.5, "base_rate": (1 / 20) ** 0.5}
    assert table.groupby("kind")["prior_sd"].mean().to_dict() == pytest.approx(expected, rel=0.02)
    assert table.attrs["passed"]


@pytest.mark.parametrize("structure", ["saturated", "higher-order", "pooled", None])
def test_without_responses_every_ratio_is_one(structure):
    data, rules = cdm.Assessment.from_scores(np.full((2, 8), -1), Q), {"I7": "llm"}
    model = cdm.GDINA(data, rules, structure=structure) if structure else cdm.CAPGDINA(data, rules)
    table = model.sample(3000, chains=1, random_seed=1).prior_influence()
    assert table["ratio"].between(0.85, 1.15).all()


def test_an_unobserved_item_is_mostly_prior():
    scores = cdm.simulate(Q, 500, random_seed=1)[0].scores.copy()
    scores[:, 7] = -1
    model = cdm.DINA(cdm.Assessment.from_scores(scores, Q))
    for fit in model.find_mode(random_seed=1), model.sample(500, chains=1, random_seed=1):
        assert set(fit.prior_influence().query("mostly_prior").index) == {"guess[I8]", "slip[I8]"}


def test_a_mode_without_priors_is_rejected(unconstrained_modes):
    with pytest.raises(cdm.InputError, match="prior=False"):
        unconstrained_modes["ecpe"].prior_influence()
