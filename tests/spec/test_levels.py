"""Ordinal attributes."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.cli import main
from bayescdm.data.qmatrix import parse_q
from bayescdm.errors import Option
from bayescdm.kernels.likelihood.mixture import compute_expected_counts
from bayescdm.kernels.likelihood.tree_size import select_e_step_patterns

LEVELS = {"slope": 3, "area": 4}
ROWS = [[1, 0, 0], [2, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 2], [0, 0, 3], [1, 1, 0], [2, 0, 1], [0, 1, 2]]
Q = pd.DataFrame(ROWS * 3, columns=["slope", "carry", "area"])
PROFILES = np.array(list(itertools.product(range(3), range(2), range(4))))


@pytest.fixture(scope="module")
def simulated():
    return cdm.simulate(Q, 600, levels=LEVELS, guess=0.15, slip=0.15, random_seed=1)


@pytest.fixture(scope="module")
def mode(simulated):
    return cdm.DINA(simulated[0]).find_mode(random_seed=1, cores=1)


def test_the_likelihood_and_the_scores_equal_enumeration_over_levels(simulated, mode):
    data, truth = simulated
    items, labels = mode.items(), ["".join(map(str, profile)) for profile in PROFILES]
    success = np.where((PROFILES[:, None] >= Q.to_numpy()).all(axis=2), 1 - items["slip"], items["guess"])
    prior = mode.proportions().loc[labels, "estimate"].to_numpy()
    joint = np.where(data.scores[:, None] == 1, success, 1 - success).prod(axis=2) * prior
    posterior, persons = joint / joint.sum(axis=1, keepdims=True), mode.persons()
    assert mode.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert mode.n_parameters == 2 * len(Q) + len(PROFILES) - 1
    is_level = PROFILES[:, 2, None] == np.arange(4)
    np.testing.assert_allclose(persons["area"], posterior @ PROFILES[:, 2])
    np.testing.assert_allclose(persons["area>=2"], posterior @ (PROFILES[:, 2] >= 2), atol=1e-12)
    np.testing.assert_array_equal(persons["area_level"], (posterior @ is_level).argmax(axis=1))
    np.testing.assert_array_equal(persons["profile"], np.array(labels)[posterior.argmax(axis=1)])
    np.testing.assert_allclose(mode.level_proportions().loc["area", "estimate"], prior @ is_level)
    assert (persons["profile"] == truth.profiles).mean() > 0.75
    assert (persons["area_level"] == truth.levels["area"]).mean() > 0.85
    assert len(mode.correlations()) == 2 * 1 + 2 * 3 + 1 * 3


@pytest.mark.slow
def test_level_proportions_are_by_occasion(tmp_path):
    data, truth = cdm.simulate(Q, 400, levels=LEVELS, occasions=2, random_seed=1)
    fit = cdm.DINA(data).find_mode(starts=1, cores=1)
    table = fit.level_proportions()
    assert len(fit.correlations()) == 2 * 11
    cdm.report(fit, tmp_path / "report.html")
    assert "The share of persons at each level" in (tmp_path / "report.html").read_text()
    cdm.feedback(fit, tmp_path / "sheets.html", ids=[1, 2])
    assert (tmp_path / "sheets.html").read_text().count("Levels reached") == 2
    for (occasion, attribute, level), estimate in table["estimate"].items():
        observed = (truth.levels.xs(occasion, level="occasion")[attribute] == level).mean()
        assert estimate == pytest.approx(observed, abs=0.04)


def test_every_layout_gives_the_same_q_matrix(simulated):
    data = simulated[0]
    named = Q.set_axis(list(data.q.items)).rename_axis("item")
    long = data.responses.head(2).reset_index().melt("person", var_name="item", value_name="score")
    pd.testing.assert_frame_equal(data.q.to_frame()[list(Q)], Q)
    for q, keywords in [
        (data.q.to_frame(), {}),
        (named.T, {}),
        (named.astype(object).replace(0, ""), {}),
        (named.assign(booklet=1), {"attributes": list(Q)}),
    ]:
        assert cdm.read(data.responses.head(2), q, levels=LEVELS, **keywords).q == data.q
    embedded = cdm.read(long.join(named, "item"), levels=LEVELS, attributes=list(Q))
    assert embedded.q == data.q
    scalar = parse_q(named.iloc[[0, 1, 2]].drop(columns="area").assign(max_score=2), levels=3)
    assert scalar.attributes == ("slope>=1", "slope>=2", "carry")


def test_a_level_without_the_keyword_is_refused_with_the_remedy():
    with pytest.raises(cdm.InputError, match="has '2' for item 'I2' under 'slope'") as error:
        parse_q(Q)
    assert Option("levels", LEVELS) in error.value.args


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"slope": 3}, "under 'area'"),
        ({"slope": 2, "area": 4}, "under 'slope'"),
        (3, "'area' the 3 levels 0 to 2, but row 6 of the Q-matrix has '3'"),
        (4, "'slope' the 4 levels 0 to 3, but no item requires level '3'"),
        ({"slop": 3}, "levels= names 'slop'"),
        ({"slope": 11}, "from 2 to 10"),
        ([3, 2, 4], "from 2 to 10"),
    ],
)
def test_invalid_levels_are_refused(levels, message):
    with pytest.raises(cdm.InputError, match=message):
        parse_q(Q, levels=levels)


def test_what_would_break_a_chain_is_refused(simulated, mode):
    data = simulated[0]
    with pytest.raises(cdm.InputError, match="Partial mastery"):
        cdm.CAPDINA(data)
    with pytest.raises(cdm.InputError, match="two levels of one attribute"):
        mode.validate_q()
    with pytest.raises(cdm.InputError, match="such as 'slope>=2'"):
        cdm.DINA(data, hierarchy=[("slope", "carry")])
    with pytest.raises(cdm.InputError, match="cycle"):
        cdm.DINA(data, hierarchy=[("slope>=2", "slope>=1")])
    assert cdm.DINA(data, hierarchy=[("slope>=2", "carry")]).spec.space.n_profiles == 16


def test_a_sheet_states_levels_and_applies_a_verdict_along_the_chain(mode, tmp_path):
    answers = pd.DataFrame(np.nan, ["ann", "bo"], list(mode.model.q.items))
    answers.loc["ann", ["I2", "I11", "I20"]] = 1  # slope at level 2; no item at level 1
    answers.loc["ann", ["I4", "I13", "I22"]] = 0  # area at level 1; no item above it
    answers.loc["bo", ["I1", "I10", "I19"]] = 1  # slope at level 1
    cdm.feedback(mode, tmp_path / "sheets.html", responses=answers, names={"slope": "Slope"})
    _, ann, bo = re.sub("<.*?>", "", (tmp_path / "sheets.html").read_text()).split("Learner: ")
    assert "Slope: 2 of 2; area: 0 of 3." in ann
    assert "Doing well in: Slope (level 2)." in ann
    assert "Work next on: area (level 1)." in ann
    assert ann.count("Not tested") == 1  # carry
    assert "Slope: 1 or 2 of 2; area: undecided." in bo


def test_a_fit_that_is_saved_without_responses_scores_in_levels(simulated, mode, tmp_path):
    mode.save(tmp_path / "fit.nc", responses=False)
    pd.testing.assert_frame_equal(cdm.load(tmp_path / "fit.nc").score(simulated[0]), mode.persons())


@pytest.mark.slow
def test_the_command_line_saves_a_fit_that_scores_in_levels(simulated, mode, tmp_path):
    data = simulated[0]
    data.responses.to_csv(tmp_path / "responses.csv")
    data.q.to_frame().to_csv(tmp_path / "q.csv", index=False)
    files = [str(tmp_path / name) for name in ("responses.csv", "q.csv")]
    options = [
        "--levels",
        "slope=3,area=4",
        "--model",
        "dina",
        "--mode",
        "--seed",
        "1",
        "--no-save-responses",
    ]
    assert main(["fit", *files, *options, "--out", str(tmp_path / "out")]) == 0
    scores = cdm.load(tmp_path / "out" / "fit.nc").score(data)
    pd.testing.assert_frame_equal(scores, mode.persons())
    table = pd.read_csv(tmp_path / "out" / "persons.csv", dtype={"profile": str})
    assert set(table.loc[table["profile"] == "213", "profile_skills"]) == {"slope>=2, carry, area>=3"}
    assert "The share of persons at each level" in (tmp_path / "out" / "report.html").read_text()


def test_a_smaller_prefix_tree_gives_the_same_e_step(simulated):
    responses, rng = cdm.DINA(simulated[0]).encoded, np.random.default_rng(0)
    smaller = select_e_step_patterns(responses, 10_000)
    assert len(smaller.parent) < len(responses.patterns.parent)
    arguments = responses.pattern_counts, rng.random((len(Q), 9)), rng.dirichlet(np.ones(9), 1)
    expected, actual = (compute_expected_counts(tree, *arguments) for tree in (responses.patterns, smaller))
    for first, second in zip(expected, actual, strict=True):
        np.testing.assert_allclose(first, second)
