import numpy as np
import pytest
from scipy import optimize, special

import bayescdm as cdm
from bayescdm.studies.common import load_q_matrix
from tests.truths import simulate_dina, simulate_rasch

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")

FITS = {
    "posterior": lambda data: cdm.GDINA(data).sample(200, random_seed=1),
    "mode": lambda data: cdm.GDINA(data).find_mode(random_seed=1),
    "partial mastery": lambda data: cdm.CAPDINA(data).find_mode(starts=1, random_seed=1),
}


@pytest.mark.parametrize("name", FITS)
def test_rasch_data_fail(name):
    assert FITS[name](simulate_rasch(1500, 1)).dimensionality().attrs["passed"] is False


@pytest.mark.parametrize("name", ["posterior", "mode"])
def test_the_selection_design_passes(name):
    data, _ = cdm.simulate(load_q_matrix("qc_k5_j23"), 1000, guess=0.2, slip=0.2, random_seed=1)
    assert FITS[name](data).dimensionality().attrs["passed"] is True


def test_the_baseline_is_the_penalized_maximum_of_a_two_parameter_logistic_model():
    data = simulate_rasch(3000, 2, np.array([[1, 0], [0, 1]] * 3))
    nodes, weights = special.roots_hermitenorm(60)
    patterns, counts = np.unique(data.scores, axis=0, return_counts=True)

    def compute_deviance(vector):
        p = special.expit(vector[:6, None] + vector[6:, None] * nodes)
        return -counts @ np.log(
            np.where(patterns[..., None], p, 1 - p).prod(axis=1) @ weights / weights.sum()
        )

    maximum = -optimize.minimize(compute_deviance, np.repeat([0.0, 1.0], 6)).fun
    mode = cdm.DINA(data).find_mode(random_seed=1)
    table = mode.dimensionality()
    assert table["elpd_ability"] == pytest.approx(maximum - 12, abs=0.2)
    assert table["elpd_attributes"] == pytest.approx(-mode.aic / 2)


@pytest.mark.slow
def test_a_report_praises_neither_reliability_nor_the_q_matrix_of_rasch_data(tmp_path):
    pages = {}
    for name, data in {"rasch": simulate_rasch(1500, 1), "dina": simulate_dina(1500, 1, 0.1)[0]}.items():
        cdm.report(cdm.GDINA(data).find_mode(random_seed=1), tmp_path / "report.html")
        pages[name] = (tmp_path / "report.html").read_text()
    for claim in "measured reliably", "No change to a single row", "attributes predict better":
        assert claim in pages["dina"]
        assert claim not in pages["rasch"]
    assert "do not predict better than one ability" in pages["rasch"]
