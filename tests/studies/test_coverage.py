import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.studies.coverage import build_sections


@pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning")
@pytest.mark.parametrize("rule", ["dina", "dino"])
def test_the_default_intervals_cover_tied_truths(rule):
    q = np.vstack([np.eye(3)] * 4 + [np.ones((20, 3))])
    data, _ = cdm.simulate(q, 5000, rules=rule, guess=0.2, slip=0.2, random_seed=1)
    items = cdm.GDINA(data).sample(300, chains=2, random_seed=1).items()[12:]
    for name in "guess", "slip":
        assert ((items[f"{name}_lower"] < 0.2) & (items[f"{name}_upper"] > 0.2)).mean() >= 0.8
        assert items[name].mean() == pytest.approx(0.2, abs=0.008)


@pytest.mark.slow
def test_the_study_reports_every_step_size(tmp_path):
    where = {"truth": ["unused", "cap-dina"], "n_persons": 100}
    summary = cdm.run_study("coverage", where=where, replications=2, out=tmp_path, workers=1).summary
    cells = summary.query("measure == 'guess_coverage'")
    assert cells.groupby("truth")["n_required"].size().to_dict() == {"cap-dina": 3, "unused": 5}
    assert cells["estimate"].mean() > 0.8
    assert "Coverage runs from" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("n_persons", "tone"), [(100, "good"), (300, "caution")])
def test_the_target_depends_on_the_sample_size(n_persons, tone):
    cell = {"truth": "dina", "n_persons": n_persons, "n_required": 3, "measure": "slip_coverage"}
    summary = pd.DataFrame([cell | {"estimate": 0.82, "mc_error": 0.01, "replications": 100}])
    assert build_sections(summary, summary)[0].findings[0].tone == tone
