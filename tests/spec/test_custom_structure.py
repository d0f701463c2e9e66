"""A structural model with a per-person prior and a new parameter, defined in this file alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from bayescdm.scoring.persons import create_scorer
from bayescdm.spec.model_spec import FAMILIES
from bayescdm.spec.parameters import UNBOUNDED, ParameterSpec
from bayescdm.spec.structural.discrete import DiscreteStructure

pytestmark = pytest.mark.slow  # compiling its PyMC model takes half a minute

Q = np.array([[1, 0], [0, 1], [1, 1]] * 4)
TRUE_SHIFT = 1.2


@dataclass(frozen=True, eq=False)
class ShiftedStructure(DiscreteStructure):
    """Persons whose id starts with "t" have their log odds of every attribute raised by ``shift``."""

    @property
    def parameters(self):
        return (*super().parameters, ParameterSpec("shift", bounds=UNBOUNDED))

    def compute_prior_index(self, data):
        return np.array([str(person).startswith("t") for person in data.persons], np.int64)

    def compute_class_priors(self, values):
        log_odds_shift = np.outer([0, 1], self.space.profiles.sum(axis=1)) * values["shift"]
        return special.softmax(np.log(values["proportions"]) + log_odds_shift, axis=1)

    def draw_prior(self, rng):
        return {"proportions": rng.dirichlet(np.ones(self.space.n_profiles)), "shift": rng.normal(0, 2, ())}

    def add_pymc_variables(self, data):
        import pymc as pm

        proportions = pm.Dirichlet("proportions", np.ones(self.space.n_profiles), dims="profile")
        log_odds_shift = np.outer([0, 1], self.space.profiles.sum(axis=1)) * pm.Normal("shift", 0, 2)
        return pm.math.softmax(pm.math.log(proportions) + log_odds_shift, axis=1)

    def format_priors(self):
        return ["proportions ~ Dirichlet(1)", "shift ~ Normal(0, 2)"]


@pytest.fixture(scope="module")
def fit():
    def simulate_responses(prefix, intercept, seed):
        data, _ = cdm.simulate(Q, 300, structure="independent", intercept=intercept, random_seed=seed)
        return data.responses.rename(index=lambda number: f"{prefix}{number}")

    responses = pd.concat([simulate_responses("c", -0.5, 1), simulate_responses("t", TRUE_SHIFT - 0.5, 2)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES["binary"].structures, "shifted", ShiftedStructure)
        yield cdm.DINA(cdm.Assessment(responses, Q), structure="shifted").sample(random_seed=1)


def enumerate_joint(fit, responses):
    """Return the (draws, persons, profiles) joint probabilities, from the definition of the model."""
    draws = fit.idata.posterior.to_dataset().stack(sample=("chain", "draw")).transpose("sample", ...)
    profiles = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    is_capable = (profiles[:, None] >= Q).all(axis=2)
    p = np.where(is_capable, 1 - draws["slip"].values[:, None], draws["guess"].values[:, None])
    scores = responses.to_numpy(float)
    likelihood = np.exp(scores @ np.log(p).mT + (1 - scores) @ np.log1p(-p).mT)
    shift = draws["shift"].values[:, None] * responses.index.str.startswith("t")
    prior = draws["proportions"].values[:, None] * np.exp(shift[..., None] * profiles.sum(axis=1))
    return likelihood * prior / prior.sum(axis=2, keepdims=True)


def test_nuts_is_selected_and_recovers_the_new_parameter(fit):
    row = fit.summary().loc["shift"]
    assert fit.diagnostics()[["sampler", "converged"]].tolist() == ["nuts", True]
    assert row["lower"] < TRUE_SHIFT < row["upper"] < row["lower"] + 0.7
    assert row["ess_bulk"] >= fit.diagnostics()["ess_bulk"]


def test_scores_use_each_persons_prior(fit):
    joint = enumerate_joint(fit, fit.model.data.responses)
    joint = joint[fit.estimates.select_draws(create_scorer(fit.estimates).n_draws)]  # scores use a subset
    posterior = (joint / joint.sum(axis=2, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose(fit.persons()["A1"], posterior[:, [1, 3]].sum(axis=1), atol=1e-9)
    new = fit.score(pd.DataFrame({"I1": [1, 1]}, pd.Index(["c0", "t0"], name="id")))
    assert new.loc["t0", "A2"] > new.loc["c0", "A2"] + 0.15


def test_loo_equals_importance_sampling_on_the_enumerated_likelihood(fit):
    likelihood = enumerate_joint(fit, fit.model.data.responses).sum(axis=2)
    assert fit.loo().elpd == pytest.approx(-np.log((1 / likelihood).mean(axis=0)).sum(), abs=0.5)


def test_the_fit_is_saved_and_reported(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = cdm.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(fit.summary())
    assert loaded.persons().equals(fit.persons())
    cdm.report(loaded, tmp_path / "report.html")
    assert "shift ~ Normal(0, 2)" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert fit.checks().loc[["ppc", "person_fit", "validate_q"], "passed"].all()


def test_unsupported_algorithms_raise_input_error(fit):
    with pytest.raises(cdm.InputError, match=r"Gibbs does not support .* the shifted structure"):
        fit.model.sample(sampler="gibbs")
    with pytest.raises(cdm.InputError, match=r"EM does not support .* Sample the posterior"):
        fit.model.find_mode()
