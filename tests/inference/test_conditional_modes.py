"""Modes with subgroups and covariates, against the objective by enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayescdm as cdm
from tests.mode_cases import (
    MIXED_RULES,
    REFERENCE_DIRECTORY,
    Q,
    ReferenceObjective,
    create_binary_model,
    estimate_curvature,
    estimate_jacobian,
    load_dataset,
    simulate_data,
)
from tests.oracle import compute_likelihoods


def simulate_with_columns(n_persons, weights=None, seed=0):
    """The columns depend on the first items' scores, and so on the attributes."""
    data, rng = simulate_data(n_persons, seed, low=0.25, high=0.9), np.random.default_rng(seed)
    x, y, z = np.maximum(data.scores[:, :3], 0).T + rng.normal(size=(3, n_persons))
    columns = pd.DataFrame({"x": x, "y": y + x, "region": np.array(list("nsw"))[np.digitize(z, [0, 1])]})
    return cdm.Assessment.from_scores(data.scores, Q, weights=weights, person_data=columns)


class ConditionalReference:
    """A vector has the steps' coefficients, each subgroup's parameters, and the covariates' coefficients."""

    def __init__(self, model):
        self.model, self.structure = model, model.structural
        self.single = ReferenceObjective(model.with_structure(self.structure.base))
        self.rows, self.profiles = self.structure.rows, model.spec.space.profiles
        self.n_step_parameters = self.single.split_indices[-1]
        self.n_coefficients = self.rows.terms.shape[1] * self.profiles.shape[1]

    def pack(self, values):
        prefix, n_subgroups = self.structure.copy_prefix, len(self.structure.copy_sizes)
        names = [name.removeprefix(prefix) for name in values if name.startswith(prefix)]
        vectors = [
            self.single.pack(
                {**values, **{name: self.structure.get_copies(values, name)[h] for name in names}}
            )
            for h in range(n_subgroups)
        ]
        parts = [vector[self.n_step_parameters :] for vector in vectors[1:]]
        return np.concatenate([vectors[0], *parts, np.ravel(values.get("coefficient", []))])

    def split(self, vector):
        steps, populations, flat = np.split(
            vector, [self.n_step_parameters, len(vector) - self.n_coefficients]
        )
        vectors = [np.append(steps, part) for part in np.split(populations, len(self.structure.copy_sizes))]
        return vectors, flat.reshape(-1, self.profiles.shape[1])

    def compute_person_priors(self, vector):
        vectors, coefficient = self.split(vector)
        baseline = np.array([self.single.unpack(own)["proportions"] for own in vectors])
        log_odds = np.log(baseline)[self.rows.subgroup] + self.rows.terms @ coefficient @ self.profiles.T
        return special.softmax(log_odds, axis=1)[self.rows.row_index]

    def compute_log_likelihoods(self, vector):
        probability = self.single.unpack(self.split(vector)[0][0])["probability"]
        likelihoods = compute_likelihoods(
            Q.compute_outcomes(self.model.data.scores), probability[self.single.groups.index_by_profile.T]
        )
        return np.log((likelihoods * self.compute_person_priors(vector)).sum(axis=1))

    def evaluate(self, vector):
        (vectors, coefficient), priors, weights = (
            self.split(vector),
            self.model.priors,
            self.model.data.weights,
        )
        log_prior = (
            sum(map(self.single.compute_log_prior, vectors))
            - (coefficient**2).sum() / 2 / priors.coefficient_sd**2
        )
        return np.sum(self.compute_log_likelihoods(vector) * (1 if weights is None else weights)) + log_prior

    def compute_base_rates(self, vector):
        return np.average(self.compute_person_priors(vector) @ self.profiles, 0, self.model.data.weights)


CASES = {
    "subgroups": {
        "subgroup": "region",
        "rules": MIXED_RULES,
        "priors": cdm.Priors(proportions=3),
        "monotone": False,
    },
    "higher-order subgroups": {"subgroup": "region", "rules": "llm", "structure": "higher-order"},
    "both": {
        "subgroup": "region",
        "covariates": ["x", "y"],
        "rules": "acdm",
        "priors": cdm.Priors(proportions=3),
    },
    "hierarchy": {
        "covariates": ["region"],
        "rules": "llm",
        "structure": "higher-order",
        "hierarchy": [("a", "b")],
    },
    "weighted": {"subgroup": "region", "covariates": ["y"], "rules": "dina", "structure": "independent"},
}


@pytest.mark.parametrize("case", CASES)
def test_the_mode_and_its_covariance_equal_their_definitions(case):
    weights = np.random.default_rng(0).uniform(0.3, 3, 2000) if case == "weighted" else None
    model = create_binary_model(simulate_with_columns(2000, weights), **CASES[case])
    mode, reference = model.find_mode(starts=1), ConditionalReference(model)
    vector = reference.pack(mode.estimates.get_draw(0))
    assert mode.n_parameters == len(vector)
    assert mode.estimates.log_objective == pytest.approx(reference.evaluate(vector), abs=1e-6)
    assert np.abs(estimate_jacobian(reference.evaluate, vector)).max() < 0.02

    def compute_directions(estimator):
        """Return the rows of the covariance factor, as changes in the vector and in the base rates."""
        values, factor = (
            mode.estimates.get_draw(0),
            mode.with_covariance(estimator).estimates.covariance_factor,
        )
        assert factor.keys() == values.keys()
        shifted = [
            {name: values[name] + 1e-6 * factor[name][row] for name in values} for row in range(len(vector))
        ]
        # With weights, further rows hold the error in the persons' predictors, which moves no parameter.
        assert not factor["probability"][len(vector) :].any()
        return (np.array(list(map(reference.pack, shifted))) - vector) / 1e-6, factor["base_rate"][
            : len(vector)
        ]

    if weights is None:
        directions, d_base_rate = compute_directions("louis-complete")
        for unit in np.linalg.qr(np.random.default_rng(1).normal(size=(len(vector), 6)))[0].T:
            assert estimate_curvature(reference.evaluate, vector, unit @ directions) == pytest.approx(
                1, abs=1e-3
            )
    else:
        directions, d_base_rate = compute_directions("sandwich-complete")
        # With H the Hessian, H @ covariance @ H is the variance of the gradient.
        unit = np.random.default_rng(1).normal(size=len(vector)) / 1000
        gradients = [
            estimate_jacobian(reference.evaluate, vector + sign * unit / 10, 1e-5) for sign in (1, -1)
        ]
        scores = estimate_jacobian(reference.compute_log_likelihoods, vector)
        expected = np.linalg.norm(unit @ scores * model.data.weights)
        assert np.linalg.norm(directions @ np.subtract(*gradients) * 5) == pytest.approx(expected, rel=1e-2)
    np.testing.assert_allclose(
        d_base_rate, directions @ estimate_jacobian(reference.compute_base_rates, vector), atol=1e-5
    )


def test_subgroup_modes_are_compared_selected_and_saved(tmp_path):
    data = simulate_with_columns(600)
    single, mode = (
        create_binary_model(data, **keywords).find_mode(starts=1) for keywords in ({}, {"subgroup": "region"})
    )
    assert mode.n_parameters - single.n_parameters == 14
    assert mode.aic < single.aic
    selection = cdm.select_rules(mode, test=["lr", "wald-opg-complete"], rules=["acdm"])
    assert set(selection.rules.values()) == {"gdina", "acdm"}
    mode.save(tmp_path / "mode.nc")
    pd.testing.assert_frame_equal(cdm.load(tmp_path / "mode.nc").summary(), mode.summary())


def test_the_prior_keeps_the_coefficient_of_a_separating_covariate_finite():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    responses = pd.DataFrame((rng.random((200, 12)) < np.where(x > 0, 0.9, 0.1)[:, None]) * 1).add_prefix("I")
    q = pd.DataFrame({"item": responses.columns, "skill": 1})
    model = cdm.DINA(cdm.Assessment(responses.assign(x=x), q), covariates=["x"])
    mode, unpenalized = (model.find_mode(prior=prior, starts=1) for prior in (True, False))
    assert (
        3
        < mode.estimates.values["coefficient"].item()
        < 10
        < unpenalized.estimates.values["coefficient"].item()
    )
    assert np.isfinite(mode.summary().to_numpy()).all()


def test_clusters_have_no_mode():
    with pytest.raises(cdm.InputError, match=r"clusters \('region'\) has no mode"):
        cdm.DINA(simulate_with_columns(100), cluster="region").find_mode()


@pytest.mark.parametrize("rule", ["dina", "gdina"])
def test_subgroup_modes_equal_those_of_r_gdina(rule):
    expected = pd.read_csv(REFERENCE_DIRECTORY / "gdina" / "group_fits.csv", index_col="rule").loc[rule]
    mode = cdm.GDINA(load_dataset("dif"), rule, subgroup="group").find_mode(prior=False, starts=1)
    assert mode.n_parameters == expected["n_parameters"]
    assert mode.loglik == pytest.approx(expected["loglik"], abs=0.002)
