"""Every check, and its section of the report, on degenerate data."""

import numpy as np
import pytest

import bayescdm as cdm
from bayescdm.data.qmatrix import parse_q
from bayescdm.reporting.document import Table
from bayescdm.reporting.sections.checks import build_sections

pytestmark = pytest.mark.filterwarnings("ignore::bayescdm.errors.ConvergenceWarning", "error::RuntimeWarning")

Q = parse_q([[1, 0], [0, 1]] * 4 + [[1, 1]] * 2, max_score={"I9": 3})


def simulate_degenerate_data(q=Q, n_persons=300, weights=None):
    """Include missing responses, a person with none, a constant item and an unobserved item."""
    scores = cdm.simulate(q, n_persons, random_seed=1)[0].scores.copy()
    scores[:, 0], scores[:, 1] = 1, -1
    scores[np.random.default_rng(1).random(scores.shape) < 0.2] = -1
    scores[0] = -1
    return cdm.Assessment.from_scores(scores, q, [f"pupil{i}" for i in range(n_persons)], weights)


def find_mode(model):
    return model.find_mode(starts=1, random_seed=1)


FITS = {
    "mode": lambda: find_mode(cdm.GDINA(simulate_degenerate_data())),
    "posterior": lambda: cdm.GDINA(simulate_degenerate_data()).sample(100, chains=1, random_seed=1),
    "hierarchy": lambda: find_mode(
        cdm.GDINA(simulate_degenerate_data(), "llm", hierarchy=[("A1", "A2")], structure="higher-order")
    ),
    "one attribute": lambda: find_mode(cdm.DINA(simulate_degenerate_data(parse_q([[1]] * 7)))),
    "partial mastery": lambda: cdm.CAPDINA(simulate_degenerate_data(parse_q([[1]] * 7))).sample(
        50, tune=100, chains=1, random_seed=1
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_the_report_has_every_check_and_no_person_id(name):
    fit = FITS[name]()
    sections = build_sections(fit.estimates)
    assert sum(len(section.findings) for section in sections) == 9
    text = " ".join(
        block.frame.to_string() if isinstance(block, Table) else str(block)
        for section in sections
        for block in section.blocks
    )
    assert text.count("skipped") == (len(fit.model.q.attributes) == 1)  # the dimensionality check
    assert "pupil" not in text
    assert " nan" not in text
    assert list(fit.item_fit()["p_value"].isna()[:3]) == [True, True, False]
    assert fit.person_fit()["p_value"].isna()["pupil0"]
    assert not fit.validate_q()["changed"][:2].any()


@pytest.mark.parametrize(("n_persons", "n_items"), [(3, 4), (50, 1)])
def test_tiny_data_skip_only_m2(n_persons, n_items):
    data, _ = cdm.simulate([[1]] * n_items, n_persons, random_seed=1)
    assert build_sections(find_mode(cdm.DINA(data)).estimates)[1].blocks[0].startswith("M2 was skipped")


def test_one_attribute_leaves_no_q_matrix_to_validate():
    assert FITS["one attribute"]().validate_q().attrs["passed"] is None


def test_replicates_keep_the_missing_responses():
    fit = FITS["mode"]()
    table, scores = fit.ppc(), fit.model.data.scores[1:]
    totals = table.query("statistic == 'total score'")
    assert totals["expected"] @ totals["score"] == pytest.approx(scores.clip(0).sum(axis=1).mean(), abs=0.1)
    assert "I2" not in {*table["item"], *table["other_item"]}
    cells = np.bincount((scores[:, 2:4] @ [1, 2])[(scores[:, 2:4] >= 0).all(axis=1)]) + 0.5
    observed = table.query("item == 'I3' and other_item == 'I4'")["observed"].item()
    assert observed == pytest.approx(cells[0] * cells[3] / cells[1] / cells[2])


@pytest.mark.parametrize("check", ["ppc", "person_fit", "reliability"])
def test_results_are_reproducible_unless_the_seed_changes(check):
    run_check = getattr(find_mode(cdm.DINA(simulate_degenerate_data(n_persons=100))), check)
    assert run_check().equals(run_check())
    assert not run_check().equals(run_check(random_seed=2))


def test_weights_count_as_copies_in_estimates_and_are_rejected_by_ppc():
    weights = 1 + np.arange(600) % 2
    data = simulate_degenerate_data(n_persons=600, weights=weights)
    replicated = cdm.Assessment.from_scores(data.scores.repeat(weights, axis=0), Q)
    weighted, unweighted = (find_mode(cdm.DINA(assessment)) for assessment in (data, replicated))
    assert weighted.model_fit()["srmsr"] == pytest.approx(unweighted.model_fit()["srmsr"], rel=1e-3)
    assert list(weighted.reliability()["accuracy"]) == pytest.approx(
        list(unweighted.reliability()["accuracy"]), rel=1e-3
    )
    with pytest.raises(cdm.InputError, match="weighted"):
        weighted.ppc()
    assert any(
        "skipped. Predictive checks do not apply" in str(block)
        for block in build_sections(weighted.estimates)[1].blocks
    )


def test_a_fit_saved_without_responses_says_what_was_skipped(tmp_path):
    FITS["mode"]().save(tmp_path / "fit.nc", responses=False)
    design, fit, *_, prior = build_sections(cdm.load(tmp_path / "fit.nc").estimates)
    assert all("saved without its responses" in block for block in fit.blocks)
    assert design.findings[0].tone == "good"
    assert "guess[I2]" in prior.findings[0].detail


@pytest.mark.parametrize(
    ("check", "keywords"),
    [
        ("ppc", {"draws": 5}),
        ("ppc", {"random_seed": -1}),
        ("validate_q", {"method": "x"}),
        ("validate_q", {"cutoff": 95}),
    ],
)
def test_invalid_options_are_rejected_by_name(check, keywords):
    with pytest.raises(cdm.InputError, match=next(iter(keywords))):
        getattr(FITS["mode"](), check)(**keywords)
