import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayescdm as cdm
from bayescdm.errors import InputError
from bayescdm.spec.priors import Priors
from tests.mode_cases import (
    MIXED_RULES,
    REFERENCE_DIRECTORY,
    ReferenceObjective,
    compute_person_log_likelihoods,
    create_binary_model,
    estimate_jacobian,
    find_unconstrained_mode,
    load_dataset,
    simulate_data,
)

KINDS = ("opg", "louis", "sandwich")


def compute_standard_errors(factor):
    return np.linalg.norm(factor, axis=0)


@pytest.mark.parametrize("name", ["ecpe", "seq_k5"])
def test_probabilities_and_standard_errors_match_r_gdina(name):
    mode = find_unconstrained_mode(name)
    q, groups = mode.model.q, mode.model.measurement.latent_groups
    keys = zip(
        np.array(q.items)[q.step_item[groups.step_index]],
        q.step_number[groups.step_index],
        groups.profile_labels,
        strict=True,
    )
    reference = pd.read_csv(
        REFERENCE_DIRECTORY / "gdina" / f"{name}_steps.csv", index_col=["item", "step", "group"]
    )
    reference = reference.loc[[(item, step, f"g{group}") for item, step, group in keys]]
    assert mode.estimates.values["probability"][0] == pytest.approx(
        reference["probability"].to_numpy(), abs=2e-4
    )
    for scope in "complete", "incomplete":
        actual = compute_standard_errors(
            mode.with_covariance(f"opg-{scope}").estimates.covariance_factor["probability"]
        )
        assert actual == pytest.approx(reference[f"se_opg_{scope}"].to_numpy(), rel=1e-3)
    assert mode.covariance == "opg-complete"


def estimate_hessian(function, vector, step_size=1e-4):
    """Use second differences along each axis and each pair of axes."""
    steps, value = step_size * np.eye(len(vector)), function(vector)
    second = np.zeros((len(vector),) * 2)
    for j, k in zip(*np.tril_indices(len(vector)), strict=True):
        step = steps[j] + steps[k] * (j != k)
        second[j, k] = second[k, j] = (
            function(vector + step) + function(vector - step) - 2 * value
        ) / step_size**2
    diagonal = np.diagonal(second)
    return np.where(np.eye(len(vector)), second, (second - diagonal - diagonal[:, None]) / 2)


@pytest.mark.parametrize(
    ("keywords", "weighted"),
    [
        ({"rules": MIXED_RULES}, False),
        (
            {
                "rules": MIXED_RULES,
                "priors": Priors(guess=(2, 9), group=(3, 2), shares=3, proportions=4),
                "monotone": False,
            },
            False,
        ),
        ({"rules": "llm", "structure": "higher-order", "hierarchy": (("a", "b"),)}, False),
        ({"rules": "dina", "structure": "independent"}, True),
    ],
    ids=["mixed", "informative", "higher-order", "weighted"],
)
def test_every_estimator_equals_its_definition_by_finite_differences(keywords, weighted):
    weights = np.random.default_rng(0).uniform(0.3, 3, 1500) if weighted else None
    model = create_binary_model(simulate_data(1500, low=0.3, high=0.9, weights=weights), **keywords)
    mode, reference = model.find_mode(starts=1), ReferenceObjective(model)
    vector = reference.pack(mode.estimates.get_draw(0))
    assert (
        0.001
        < reference.unpack(vector)["probability"].min()
        < reference.unpack(vector)["probability"].max()
        < 0.999
    )
    scores = estimate_jacobian(lambda x: compute_person_log_likelihoods(model, reference.unpack(x)), vector)
    score_variance = scores * (model.data.weights**2 if weighted else 1) @ scores.T
    louis, opg = -estimate_hessian(reference.evaluate, vector), score_variance
    if model.priors != Priors():
        opg = score_variance - estimate_hessian(reference.compute_log_prior, vector)
    is_step_parameter = np.arange(len(vector)) < reference.split_indices[-1]
    for kind, scope in itertools.product(["sandwich"] if weighted else KINDS, ["complete", "incomplete"]):
        mask = (is_step_parameter[:, None] == is_step_parameter) | (scope == "complete")
        covariance = np.linalg.inv((opg if kind == "opg" else louis) * mask)
        if kind == "sandwich":
            covariance = covariance @ (score_variance * mask) @ covariance
        factor = mode.with_covariance(f"{kind}-{scope}").estimates.covariance_factor
        jacobian = estimate_jacobian(lambda x: np.concatenate(list(reference.unpack(x).values())), vector)
        actual = np.hstack([factor["probability"], factor["proportions"]])
        np.testing.assert_allclose(
            actual.T @ actual, jacobian.T @ covariance @ jacobian, atol=2e-6, rtol=1e-3
        )
        np.testing.assert_allclose(
            factor["base_rate"], factor["proportions"] @ model.spec.space.profiles, atol=1e-12
        )


@pytest.mark.parametrize("rule", ["gdina", "dina", "acdm", "llm"])
@pytest.mark.parametrize("weighted", [False, True])
def test_default_standard_errors_exist_on_boundaries(rule, weighted):
    data = load_dataset("fraction")
    if weighted:
        data = data.from_scores(data.scores, data.q, weights=np.arange(536) % 4 + 1)
    mode = create_binary_model(data, rule).find_mode(starts=1)
    factor = mode.estimates.covariance_factor
    assert mode.items()["boundary"].any()
    assert ("sandwich" in mode.covariance) == weighted
    for name in "guess", "slip":
        assert (
            (compute_standard_errors(factor[name]) > 1e-4) & (compute_standard_errors(factor[name]) < 0.4)
        ).all()
    assert np.isfinite(compute_standard_errors(factor["probability"])).mean() > 0.9


def test_bounded_errors_equal_complete_ones_in_the_interior_and_are_exponential_on_a_boundary():
    mode = create_binary_model(simulate_data(3000, low=0.3), "dina").find_mode(starts=1)
    complete, bounded = (
        compute_standard_errors(mode.with_covariance(name).estimates.covariance_factor["probability"])
        for name in ("opg-complete", "opg-bounded")
    )
    assert bounded == pytest.approx(complete, rel=0.01)

    data = simulate_data(3000, low=0, high=1)
    mode = create_binary_model(data).find_mode(starts=1)
    n_nonmasters = (data.scores[:, 1] == 0).sum()
    guess_errors = compute_standard_errors(
        mode.with_covariance("opg-bounded").estimates.covariance_factor["guess"]
    )
    assert guess_errors[data.q.step_labels.index("I2")] == pytest.approx(1 / n_nonmasters, rel=0.05)


def test_unidentified_proportions_have_no_standard_error():
    model = create_binary_model(load_dataset("fraction"), "dina")
    mode, class_index = model.find_mode(starts=1), model.measurement.equivalence_classes[1]
    standard_errors, is_singleton = (
        compute_standard_errors(mode.estimates.covariance_factor["proportions"]),
        np.bincount(class_index)[class_index] == 1,
    )
    assert np.isfinite(standard_errors[is_singleton]).all()
    assert np.isnan(standard_errors[~is_singleton & (mode.estimates.values["proportions"][0] > 1e-4)]).all()


def test_an_estimator_that_fails_or_does_not_apply_is_rejected():
    mode = create_binary_model(load_dataset("fraction")).find_mode(starts=1)
    with pytest.raises(InputError, match=r"louis-complete information is not positive definite.*opg-bounded"):
        mode.with_covariance("louis-complete").items()
    with pytest.raises(InputError, match="no covariance called 'hessian'"):
        mode.with_covariance("hessian")
    weighted = create_binary_model(simulate_data(200, weights=np.arange(200) + 1)).find_mode(starts=1)
    with pytest.raises(InputError, match="weighted"):
        weighted.with_covariance("opg-complete")


def test_steps_on_a_boundary_are_flagged():
    def list_boundary_steps(optimum):
        return list(np.array(optimum.model.q.step_labels)[optimum.find_boundary_steps()])

    assert list_boundary_steps(find_unconstrained_mode("ecpe").estimates) == ["E12"]
    monotone = find_unconstrained_mode("ecpe").model.find_mode(starts=1).estimates
    assert "E1" in list_boundary_steps(monotone)
    assert "E1" not in list_boundary_steps(replace(monotone, prior=False))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_wide_test_has_the_standard_errors_of_known_classes(weighted, tmp_path):
    q, weights = np.tile([[1, 0], [0, 1], [1, 1]], (40, 1)), 1 + weighted * (np.arange(300) % 3)
    data, truth = cdm.simulate(q, 300, guess=0.2, slip=0.2, random_seed=1)
    data = data.from_scores(data.scores, data.q, weights=weights if weighted else None)
    mode, mastery = cdm.DINA(data).find_mode(starts=1), truth.mastery.to_numpy()

    def compute_mean_error(values, weights):
        deviations = values - (weights * values).sum(axis=0) / weights.sum(axis=0)
        return np.linalg.norm(weights * deviations, axis=0) / weights.sum(axis=0)

    is_nonmaster = mastery @ q.T < q.sum(axis=1)
    assert mode.covariance == ("sandwich-blockwise" if weighted else "opg-blockwise")
    assert mode.items()["guess_sd"].to_numpy() == pytest.approx(
        compute_mean_error(data.scores, weights[:, None] * is_nonmaster), rel=0.02
    )
    assert mode.base_rates()["sd"].to_numpy() == pytest.approx(
        compute_mean_error(mastery, weights[:, None]), rel=0.02
    )
    assert len(mode.estimates.covariance_factor["probability"]) == 3  # the free proportions
    mode.save(tmp_path / "mode.nc")
    pd.testing.assert_frame_equal(cdm.load(tmp_path / "mode.nc").effects(), mode.effects())


def test_a_wide_test_with_uncertain_classes_keeps_each_block_of_the_joint_covariance():
    data, _ = cdm.simulate(np.tile(np.eye(2), (51, 1)), 1500, guess=0.2, slip=0.2, random_seed=1)
    scores = np.where(np.random.default_rng(1).random(data.scores.shape) < 0.1, data.scores, -1)
    mode = cdm.DINA(data.from_scores(scores, data.q)).find_mode(starts=1)
    information = mode.estimates.objective.compute_information(mode.estimates.get_draw(0))
    joint, rows = np.linalg.inv(information.opg), mode.estimates.covariance_factor["probability"]
    assert (mode.covariance, len(rows)) == ("opg-complete", 3)
    assert rows[:, 6:8].T @ rows[:, 6:8] == pytest.approx(joint[6:8, 6:8])


def test_one_weakly_measured_attribute_of_a_wide_test_rules_out_blockwise_errors():
    error_rate = [0.2] * 100 + [0.13] * 3
    data, _ = cdm.simulate(
        [[1, 0]] * 100 + [[0, 1]] * 3, 4000, guess=error_rate, slip=error_rate, random_seed=1
    )
    mode = cdm.DINA(data).find_mode(starts=1)
    expected = mode.with_covariance("louis-complete").base_rates()["sd"].to_numpy()
    assert mode.base_rates()["sd"].to_numpy() == pytest.approx(expected, rel=0.06)
